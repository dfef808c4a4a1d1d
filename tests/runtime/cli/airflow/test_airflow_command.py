"""`runtime airflow`: what it prints beside real Airflow, and how it works inside a task."""

import asyncio
import json
import re
import runpy
import shlex
from datetime import UTC, datetime
from pathlib import Path

import pytest

from runtime import Runtime
from runtime.cli import main
from tests.runtime.executors.remote.support import scheduler
from tests.support import free_port
from tests.support.services import Redis, runtime_command

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
RECORDER = runpy.run_path(HERE / "record.py")
PATIENCE = 120

SCRIPTED = """
from datetime import datetime
from pathlib import Path

from airflow import DAG
from airflow.decorators import task
from airflow.operators.bash import BashOperator

with DAG("daily", schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False,
         is_paused_upon_creation=True):
    @task
    def first():
        return 1

    @task
    def second(number, ds=None):
        if Path(__file__).with_name(f"broken-{ds}").exists():
            raise ValueError("It is broken.")

    second(first())

with DAG("script", schedule=None):
    BashOperator(task_id="run", bash_command="set -e; {{ var.value.script }}", %s)
"""


async def deploy(db, folder, major):
    async with Runtime(db, [folder], airflow=major) as rt:
        await rt.loaded()
        assert await rt.list_load_errors() == []


@pytest.mark.parametrize("major", [2, 3])
def test_it_prints_and_exits_as_airflow_did(major, sqlite_db, monkeypatch, capfd, write):
    asyncio.run(deploy(sqlite_db, HERE / "dags", major))
    monkeypatch.setenv("RUNTIME_DB", sqlite_db)
    for name, text in RECORDER["FILES"].items():
        write(name, text)
    capfd.readouterr()
    ours = []
    for line, words, counts in RECORDER["cases"](major):
        code, printed = main(["airflow", *words]), capfd.readouterr().out
        ours.append([line, code, RECORDER["steady"](printed) if counts else None])
    theirs = list(map(json.loads, (HERE / f"airflow{major}.jsonl").read_text().splitlines()))
    differing = [f"{a}\n{b}" for a, b in zip(ours, theirs, strict=True) if a != b]
    assert not differing, "Ours, then Airflow's:\n" + "\n\n".join(differing)


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("webserver", "`airflow webserver` is not supported. `runtime serve`"),
        ("partitions clear -d d", "`airflow partitions` is not supported. A run keeps its key."),
        ("dags show d", "`airflow dags show` is not supported. These are: list,"),
        ("dags backfill d -s 2025-01-01 --mark-success", "does not support --mark-success"),
        ("db clean --clean-before-timestamp 2025-01-01 --dag-ids d", "does not support --dag-ids"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(cli, words, named):
    assert named in cli("airflow", *words.split(), code=2).err


def test_a_deployment_script_checks_migrates_and_finds_broken_files(cli, write):
    write("dags/broken.py", "from airflow import DAG\nraise KeyError('oops')")
    write("dags/fine.py", "from airflow.sdk import DAG\ndag = DAG('fine')")
    cli("airflow", "db", "check")
    cli("airflow", "db", "check-migrations", "-t", 0, code=1)
    cli("airflow", "db", "check", "--db", "postgresql://me@127.0.0.1:1/none", code=1)
    cli("airflow", "db", "migrate")
    [error] = cli("airflow", "dags", "list-import-errors", "-o", "json", code=1).json
    assert "oops" in error["error"]
    assert [dag["dag_id"] for dag in cli("airflow", "dags", "list", "-o", "json").json] == ["fine"]


def test_tests_and_renders_run_in_this_process(command, write):
    write("dags/d.py", SCRIPTED.replace("set -e; {{ var.value.script }}", "echo {{ ds }}") % "")
    two = {"env": {"RUNTIME_AIRFLOW": "2"}}
    words = "script", "run", "2025-03-04"
    assert "echo 2025-03-04" in command("airflow", "tasks", "render", *words, **two).out
    assert "2025-03-04" in command("airflow", "tasks", "test", *words, **two).out
    write("dags/broken-2025-03-04", "")
    command("airflow", "dags", "test", "daily", "2025-03-04", code=1, **two)


async def scripted(rt, script):
    """How a task that runs this script ends, and its log."""
    await rt.set_variable("script", script)
    run = await (await rt.trigger("script")).wait(PATIENCE)
    return run.state, await run.log("run")


@pytest.mark.parametrize("options", ["", "executor='thread'", "env={'A': 'b'}"])
async def test_a_task_backfills_and_clears_without_the_database(sqlite_db, write, options):
    folder = write("dags/d.py", SCRIPTED % options).parent
    async with Runtime(sqlite_db, [folder], airflow=2) as rt:
        await rt.loaded()
        state, log = await scripted(
            rt,
            "! env | grep -i 'sqlite:'; airflow dags backfill daily -s 2025-01-01 -e 2025-01-02; "
            "airflow tasks clear daily -t sec -s 2025-01-02 -y",
        )
        assert state == "success" and "2 success" in log, log
        tries = {}
        for view in await rt.list_runs("daily"):
            run = await (await rt.get_run("daily", view.run_id)).wait(PATIENCE)
            tries[view.logical_date.day] = [task.try_number for task in await run.tasks()]
        assert tries == {1: [1, 1], 2: [1, 2]}
        assert {entry.actor.split()[0] for entry in await rt.list_audit("daily")} == {"script"}


async def test_a_remote_workers_task_has_the_command_too(sqlite_db, write, tmp_path):
    folder = write(tmp_path / "dags/d.py", SCRIPTED % "executor='tested'").parent
    port = free_port()
    with Redis(tmp_path) as broker:
        where = "--broker", broker.url, "--scheduler", f"http://127.0.0.1:{port}"
        celery = {"class": "celery", "broker": broker.url}
        with runtime_command("worker", folder, *where, cwd=tmp_path):
            async with scheduler(sqlite_db, folder, port, celery, airflow=2) as rt:
                await rt.set_variable("api_key", "abc-def-123")
                script = "airflow dags trigger daily -r asked; airflow variables get api_key"
                state, log = await scripted(rt, script)
                assert state == "success" and "***" in log and "abc-def" not in log, log
                await (await rt.get_run("daily", "asked")).wait(PATIENCE)


async def test_a_task_has_the_role_that_the_setting_gives(sqlite_db, write):
    folder = write("dags/d.py", SCRIPTED % "").parent
    script = "airflow variables set a b; python -m airflow pools set few 2 Few"
    for role, expected in ("operator", "failed"), ("admin", "success"):
        async with Runtime(sqlite_db, [folder], airflow=2, task_role=role) as rt:
            await rt.loaded()
            state, log = await scripted(rt, script)
            assert (state, await rt.get_variable("a")) == (expected, "b"), log
            assert ("task_role" in log) == (await rt.list_pools() == []) == (role == "operator")


async def test_a_backfill_that_waits_fails_until_its_failed_tasks_are_rerun(sqlite_db, write):
    def airflow(*words):
        return asyncio.to_thread(main, ["airflow", *words, "--db", sqlite_db])

    folder, broken = write("dags/d.py", SCRIPTED % "").parent, write("dags/broken-2025-01-02", "")
    backfill = "dags", "backfill", "daily", "-s", "2025-01-02"
    async with Runtime(sqlite_db, [folder], airflow=2) as rt:
        await rt.loaded()
        assert await airflow("jobs", "check", "--local") == 0
        assert await airflow("jobs", "check", "--hostname", "another") == 1
        assert await airflow(*backfill) == 1
        broken.unlink()
        assert await airflow(*backfill) == 1
        assert await airflow(*backfill, "--rerun-failed-tasks") == 0
        run = await rt.find_run("daily")
        assert run.logical_date == datetime(2025, 1, 2, tzinfo=UTC)
        assert [task.try_number for task in await run.tasks()] == [1, 2]
        assert await airflow(*backfill, "--reset-dagruns", "--yes") == 0
        assert [task.try_number for task in await run.tasks()] == [2, 3]

        clean = "db", "clean", "--clean-before-timestamp", "2200-01-01", "--yes", "--tables"
        assert await airflow(*clean, "xcom") == 1
        assert await airflow(*clean, "task_instance_history,session") == 0
        assert len(await run.attempts("second")) == 1 and await run.xcom("first") == 1
    assert await airflow(*backfill) == 1  # No scheduler would run it.


def test_the_manuals_commands_run(cli):
    page = (HERE.parents[3] / "docs/airflow-scripts.md").read_text()
    lines = re.findall(r"^runtime (airflow .*)", page, re.MULTILINE)
    printed = [cli(*shlex.split(line)).out for line in lines]
    assert '"pool": "warehouse", "slots": "4"' in "".join(printed)
