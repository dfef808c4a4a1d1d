import asyncio
import uuid
from datetime import date
from decimal import Decimal

import pytest

from runtime.sdk import DAG, Connection
from runtime.sdk.operators.sql import SQLOperator
from runtime.testing import sandbox
from runtime.triggers.host import ConnectionData
from runtime.triggers.sql_client import run_sql


def data_of(url):
    return Connection("c", uri=url).to_data()


@pytest.fixture
def connection(db):
    return data_of(db)


@pytest.mark.parametrize(
    ("marks", "parameters"),
    [
        (":n, :text, :n", {"n": 1, "text": "it's; --", "unused": 0}),
        ("%(n)s, %(text)s, %(n)s", {"n": 1, "text": "it's; --"}),
        ("?, ?, ?", [1, "it's; --", 1]),
        ("%s, %s, %s", (1, "it's; --", 1)),
        ("$2, $1, $2", ["it's; --", 1]),
    ],
)
async def test_every_style_of_parameter_binds_on_both(connection, marks, parameters):
    sql = f"SELECT ':n ? $1; %s', {marks} -- :absent ?;"
    assert await run_sql(connection, sql, parameters) == [(":n ? $1; %s", 1, "it's; --", 1)]


async def test_a_script_is_one_transaction_unless_it_autocommits(connection):
    await run_sql(connection, "CREATE TABLE t (n int PRIMARY KEY); /* ; */ -- the end")
    for autocommit, kept in (False, []), (True, [(1,)]):
        with pytest.raises(Exception, match=r"(?i)unique"):
            await run_sql(connection, ["INSERT INTO t VALUES (1)"] * 2, autocommit=autocommit)
        assert await run_sql(connection, "SELECT n FROM t") == kept


async def test_a_cancelled_script_stops_and_commits_nothing(connection):
    await run_sql(connection, "CREATE TABLE t (n int)")
    endless = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT count(*) FROM r"
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.3):
            await run_sql(connection, ["INSERT INTO t VALUES (1)", endless])
    assert await run_sql(connection, "INSERT INTO t VALUES (2); SELECT n FROM t") == [(2,)]


async def test_a_sqlite_trigger_keeps_its_semicolons(sqlite_db):
    script = """CREATE TABLE t (n); CREATE TABLE copies (n);
        CREATE TRIGGER copy AFTER INSERT ON t BEGIN INSERT INTO copies VALUES (new.n); END;
        INSERT INTO t VALUES (:day); SELECT n FROM copies"""
    rows = await run_sql(data_of(sqlite_db), script, {"day": date(2024, 1, 2)})
    assert rows == [("2024-01-02",)]


async def test_postgres_takes_rendered_text_for_any_type(postgres_db):
    values = {"day": "2024-01-02", "n": "1.50", "id": str(uuid.UUID(int=1)), "list": "{1,2}"}
    script = """CREATE TABLE t (day date, n numeric, id uuid, list int[]);
        DO $$ BEGIN PERFORM 1; END $$;
        INSERT INTO t VALUES (:day, :n, :id, :list);
        SELECT day, n, id, list[1:1], n::text FROM t WHERE day = :day::date"""
    [row] = await run_sql(data_of(postgres_db), script, values)
    assert repr(row) == repr((date(2024, 1, 2), Decimal("1.50"), uuid.UUID(int=1), [1], "1.50"))


async def test_it_works_through_a_pooler(pgbouncer_db):
    for number in range(2):
        assert await run_sql(data_of(pgbouncer_db), "SELECT ?", [number]) == [(number,)]


async def test_mistakes_are_named(sqlite_db):
    sqlite = data_of(sqlite_db)
    for connection, sql, message in [
        (ConnectionData("c", "mysql"), "SELECT 1", "type 'mysql'"),
        (ConnectionData("c", "sqlite"), "SELECT 1", "path"),
        (sqlite, "-- nothing", "no statement"),
        (sqlite, "SELECT :b", "parameter :b"),
    ]:
        with pytest.raises(ValueError, match=message):
            await run_sql(connection, sql, {"a": 1})


async def test_trigger_text_is_bound_quoted_or_refused(db, connection, tmp_path):
    text = "\\'); DROP TABLE t; --"
    (tmp_path / "add.sql").write_text("INSERT INTO t VALUES ({{ params.x | quote }});")
    await run_sql(connection, "CREATE TABLE t (v text)")
    with DAG("d", default_args={"conn_id": "c"}, template_searchpath=tmp_path) as dag:
        SQLOperator(task_id="bare", sql="INSERT INTO t VALUES ({{ params.x }})")
        SQLOperator(task_id="in_quotes", sql="SELECT '{{ params.x }}'")
        SQLOperator(
            task_id="safe",
            sql=["add.sql", "INSERT INTO t VALUES (:x)", "SELECT v FROM t"],
            parameters={"x": "{{ params.x }}"},
        )
    async with sandbox(dag) as rt:
        await rt.set_connection("c", db)
        run = await (await rt.trigger("d", conf={"x": text})).wait()
        assert "parameters=" in str((await run.task("bare")).error)
        assert await run.xcom("in_quotes") == [(text,)]
        assert await run.xcom("safe") == [(text,), (text,)]
    assert await run_sql(connection, "SELECT count(*) FROM t") == [(2,)]


async def test_a_listed_parameter_that_no_statement_takes_is_refused(connection):
    with pytest.raises(ValueError, match="uses 1 of its 2 parameters"):
        await run_sql(connection, "SELECT ?; SELECT ?", ["a", "b"])
    assert await run_sql(connection, "SELECT $1; SELECT $2", ["a", "b"]) == [("b",)]


async def test_quoted_percent_signs_are_kept_or_refused(sqlite_db):
    with DAG("d") as dag:
        for name, mark in ("colon", ":a"), ("percent", "%(a)s"):
            sql = "SELECT {{ dag_run.conf.text | quote }}, " + mark
            SQLOperator(task_id=name, conn_id="c", sql=sql, parameters={"a": 1})
    async with sandbox(dag) as rt:
        await rt.set_connection("c", sqlite_db)
        run = await (await rt.trigger("d", conf={"text": "50%%"})).wait()
        assert await run.xcom("colon") == [("50%%", 1)]
        assert "Bind it as a parameter" in (await run.task("percent")).error
