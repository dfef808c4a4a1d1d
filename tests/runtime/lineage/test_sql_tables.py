"""Which tables a text of SQL reads and writes, and when that is not known."""

import sys

import pytest

from runtime.lineage.sql import read_sql


@pytest.mark.parametrize(
    ("text", "reads", "writes"),
    [
        ("SELECT * FROM a JOIN s.B USING (id) WHERE d = '{{ ds }}'", "a s.b", ""),
        ('select * from "Mixed" where x = %(x)s and y = {{ params.y }}; -- done', "Mixed", ""),
        ("WITH c AS (SELECT * FROM a) INSERT INTO t (x) SELECT x FROM c", "a", "t"),
        ("INSERT INTO t WITH c AS (SELECT * FROM a) SELECT x FROM c", "a", "t"),
        ("WITH a AS (SELECT * FROM a) SELECT * FROM a", "a", ""),
        ("WITH RECURSIVE r AS (SELECT 1 UNION SELECT * FROM r) SELECT * FROM r", "", ""),
        ("WITH m AS (DELETE FROM a RETURNING *) INSERT INTO b SELECT * FROM m", "", "a b"),
        ("INSERT INTO t SELECT * FROM t", "t", "t"),
        ("INSERT OR REPLACE INTO t VALUES (?, :b)", "", "t"),
        ("UPDATE t SET x = a.x FROM a WHERE a.id = $1", "a", "t"),
        ("DELETE FROM t USING a WHERE t.id IN (SELECT id FROM b)", "a b", "t"),
        ("MERGE INTO t USING a ON t.i = a.i WHEN MATCHED THEN UPDATE SET x = 1", "a", "t"),
        ("BEGIN; TRUNCATE t, u; DROP TABLE IF EXISTS v; COMMIT", "", "t u v"),
        ("CREATE TABLE t (i int REFERENCES a (i)); CREATE INDEX ix ON t (i)", "", "t"),
        ("CREATE VIEW v AS SELECT * FROM a, generate_series(1, 3)", "a", "v"),
        ("CREATE TEMP TABLE w AS SELECT * FROM a; INSERT INTO t SELECT * FROM w", "a", "t"),
        ("CREATE TEMP TABLE a AS SELECT * FROM a; INSERT INTO t SELECT * FROM a", "a", "t"),
        ("SELECT * FROM a o FOR UPDATE OF o", "a", ""),
        ("SELECT * INTO t FROM a", "a", "t"),
        ("COPY t FROM '/tmp/x'; COPY a TO '/tmp/y'", "a", "t"),
        ("ALTER TABLE a RENAME TO b", "", "a b"),
        ("SELECT * FROM `shop`.`a`", "shop.a", ""),
    ],
)
def test_tables(text, reads, writes):
    found = read_sql(text)
    assert (" ".join(found.reads), " ".join(found.writes), found.problem) == (reads, writes, None)


@pytest.mark.parametrize(
    ("text", "reads", "why"),
    [
        ("CALL tidy('secret')", (), "CALL statement"),
        ("SELEKT all the things, please", (), "not SQL"),
        ("{% if x %}SELECT * FROM a{% endif %}", (), "template decides"),
        ("{{ var.value.query }}", (), "not SQL"),
        ("INSERT INTO t_{{ ds_nodash }} SELECT * FROM a", ("a",), "table's name"),
        ("missing.sql", (), "was not found"),
        ("SELECT " + "(" * 2000, (), "not SQL"),
    ],
    ids=range(7),
)
def test_what_is_not_certain_is_reported_and_not_guessed(text, reads, why, caplog):
    found = read_sql(text)
    assert (found.reads, found.writes) == (reads, ())
    assert why in found.problem
    assert not caplog.text


def test_without_sqlglot_it_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlglot", None)
    assert "dag-runtime[sql]" in read_sql("SELECT * FROM a").problem
