"""Trigger text inside a template's own quotes stays text, in real bash, SQLite and PostgreSQL."""

import contextlib
import random
import shlex
import sqlite3

import asyncpg
import pytest

from runtime.sdk import DAG, BashOperator, SQLOperator, task
from runtime.sdk.templating import UnsafeTemplateError, render
from runtime.testing import sandbox
from tests.sdk.test_template_safety import PLAIN_DAG, SHELL_TEXTS, SQL_TEXTS, Run, bash, rendered

TIME = "2026-12-01 06:00:00"
ORDINARY = [TIME, "New York", "O'Brien", "R&D (EU)", '5" disk, 50%', "C:\\new", "$5 #1!"]


def fill(template, text, language="shell"):
    return rendered(template.replace("Q", "{{ params.x }}"), text, language)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("printf %s 'Q'", "Q"),
        ('set -e; printf %s "Q"', "Q"),
        ('printf %s --since="Q"', "--since=Q"),
        ("printf %s '/data/Q.csv' | cat", "/data/Q.csv"),
        ("""v='Q'; printf %s "$v" """, "Q"),
        ("""echo "the message: 'Q'" """, "the message: 'Q'\n"),
        ("{% for v in params.nested.items_ %}printf %s '{{ v }}'{% endfor %}", "Q"),
    ],
)
def test_any_text_is_an_argument_inside_quotes(template, expected, tmp_path):
    texts = ORDINARY + SHELL_TEXTS
    printed = bash("\nprintf '\\0'\n".join(fill(template, text) for text in texts), tmp_path)
    assert printed.split("\0") == [expected.replace("Q", text) for text in texts]


@pytest.mark.parametrize(
    "template",
    [
        "echo Q",
        "bash -c 'Q'",
        "bash -ec 'echo Q'",
        "eval echo 'Q'",
        "ssh host ls 'Q'",
        """ssh host "bash -c 'Q'" """,
        "bash <<EOF\neval 'Q'\nEOF",
        "echo 'Q' | sh",
        'echo "ls Q" > later.sh',
        "c='Q'; $c",
        "$(echo 'Q')",
        "n='Q'; echo $((n))",
        '[[ "Q" -gt 1 ]]',
        'a["Q"]=1',
        "echo $'Q'",
        "sed 's/a/Q/'",
        'tool "select Q"',
        "cat <<EOF\nQ\nEOF",
        "{% filter upper %}echo 'Q'{% endfilter %}",
    ],
)
def test_text_is_refused_where_quotes_do_not_protect(template):
    for text in ["touch ran", *SHELL_TEXTS]:
        with pytest.raises(UnsafeTemplateError, match="came with the trigger"):
            fill(template, text)


@pytest.mark.parametrize("template", ["""bash -c "echo 'Q'" """, "bash <<EOF\necho 'Q'\nEOF"])
def test_only_words_pass_in_quotes_that_are_read_again(template, tmp_path):
    for text in (TIME, "touch ran"):
        assert bash(fill(template, text), tmp_path) == text + "\n"
    for text in SHELL_TEXTS:
        with pytest.raises(UnsafeTemplateError):
            fill(template, text)


def test_no_random_script_runs_what_it_prints(tmp_path):
    chance = random.Random(7)
    atoms = ["'", '"', "'", '"', "`", "\\", "$", "#", " ", "\n", "$(echo ", ")", "(", "${v:-", "}"]
    atoms += ["$((", "))", "<<EOF\n", "\nEOF\n", "; echo ", "a", "[", "]", "$'", "; v=", "; $v"]
    text, scripts = "x $(>ran)'`>ran`\"$(>ran)\n>ran\n\\", []
    while len(scripts) < 150:
        before, after = ("".join(chance.choices(atoms, k=chance.randint(1, 4))) for _ in "ab")
        with contextlib.suppress(UnsafeTemplateError):
            scripts.append(fill("echo {{ " + repr(before) + " }}Q{{ " + repr(after) + " }}", text))
    each = "(eval {}) </dev/null >/dev/null 2>&1; [ -e ran ] && {{ echo {}; rm ran; }}\n"
    quoted = map(shlex.quote, scripts)
    (tmp_path / "all.sh").write_text("".join(each.format(q, q) for q in quoted) + "echo done")
    assert bash(". ./all.sh", tmp_path) == "done\n"


async def test_any_text_is_a_value_inside_a_sql_string(postgres_server):
    with (
        postgres_server.database() as name,
        contextlib.closing(sqlite3.connect(":memory:")) as lite,
    ):
        postgres = await asyncpg.connect(postgres_server.url(name))
        try:
            for text in ORDINARY + SQL_TEXTS:
                sql = fill("""/* it's */ select 'Q', 'a Q b' as "Q" """, text, "sql")
                row = await postgres.fetchrow(sql)
                assert tuple(row) == lite.execute(sql).fetchone() == (text, f"a {text} b")
                assert list(row.keys())[1] == text
            assert await postgres.fetchval(fill("select $$'Q'$$", TIME, "sql")) == f"'{TIME}'"
        finally:
            await postgres.close()


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("select Q", "1 or 1"),
        ("select 1 -- 'Q'", "a\nb"),
        ("execute 'select Q'", "1 or 1"),
        ("do $$ begin execute 'Q'; end $$", "drop table t"),
        ("do $$ select 'Q' $$", "a' b"),
        ("select 'Q'", "a\\"),
        ("select 'Q'", "' a"),
        ("select 'Q', %(a)s", "%(a)s"),
        ("# it's\nselect Q", "1 or 1"),
        ("select q'[Q]'", "]' a"),
    ],
)
def test_sql_that_an_unknown_database_may_read_otherwise_is_refused(template, text):
    template = template.replace("Q", "{{ dag_run.conf.x }}")
    context = {"dag_run": Run(run_id="r", conf={"x": text})}
    with pytest.raises(UnsafeTemplateError):
        render(template, context, dag=PLAIN_DAG, language="sql")


async def test_operators_take_ordinary_input_but_a_function_may_not_paste_it(monkeypatch, tmp_path):
    monkeypatch.setenv("RUNTIME_CONN_DB", f"sqlite:///{tmp_path}/db")
    with DAG("d") as dag:
        BashOperator(task_id="bash", bash_command="echo --name '{{ params.x }}'")
        SQLOperator(task_id="sql", conn_id="db", sql="select '{{ params.x }}'")
        task.bash(task_id="pasted")(lambda name: f'echo "{name}"')("'{{ params.x }}'")
    async with sandbox(dag) as rt:
        run = await (await rt.trigger("d", conf={"x": "O'Brien $(date)"})).wait()
        assert await run.xcom("bash") == "--name O'Brien $(date)"
        assert await run.xcom("sql") == [("O'Brien $(date)",)]
        assert [t.task_id for t in await run.tasks() if t.state == "failed"] == ["pasted"]
