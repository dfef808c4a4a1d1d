"""A runtime over a folder that changes: which graph and which code each run gets."""

from datetime import timedelta

import pytest
from cryptography.fernet import Fernet

from runtime import Runtime
from runtime.errors import Conflict
from runtime.sdk import DAG, Asset, EmptyOperator, Label, TaskGroup
from runtime.testing import VirtualClock
from tests.runtime.loading.support import counting, dag_file, until, write

pytestmark = pytest.mark.slow


@pytest.fixture(params=["def", "async def"])
def flow(request, tmp_path):
    """Writes a chain of tasks, given their bodies, to run in a process or on the loop."""

    def write_flow(before="", **bodies):
        lines = ["import asyncio, os, time", "from runtime.sdk import DAG, chain, task", before]
        pause = "time.sleep(0.01)" if request.param == "def" else "await asyncio.sleep(0.01)"
        for name, body in bodies.items():
            if body == "wait":
                body = f"open({str(tmp_path / 'began')!r}, 'w').close()\n    "
                body += f"while not os.path.exists({str(tmp_path / 'go')!r}): {pause}"
            lines.append(f"@task\n{request.param} {name}():\n    {body}")
        lines.append(f"with DAG('flow'):\n    chain({', '.join(f'{name}()' for name in bodies)})")
        return write(tmp_path / "dags/flow.py", "\n".join(lines))

    return write_flow


async def has_version(rt, version):
    async def is_stored():
        return (await rt.get_dag("flow")).version == version

    await until(is_stored)


async def values(run):
    await run.wait(timeout=60)
    assert run.state == "success", [task.error for task in await run.tasks()]
    return {task.task_id: await run.xcom(task.task_id) for task in await run.tasks()}


async def gives(rt, **expected):
    async def is_live():
        return await values(await rt.trigger("flow")) == expected

    await until(is_live)


async def test_a_run_keeps_its_graph_and_its_code(db, flow, tmp_path):
    path = flow(first="wait", removed="return 'old'", kept="return 'old'")
    original = path.read_text()
    async with Runtime(db, tmp_path / "dags") as rt:
        before = await rt.trigger("flow")
        await until((tmp_path / "began").exists)
        flow(first="wait", kept="return 'new'", added="return 'new'")
        await has_version(rt, 2)
        (tmp_path / "go").touch()
        assert await values(before) == {"first": None, "removed": "old", "kept": "old"}
        after = await rt.trigger("flow")
        assert await values(after) == {"first": None, "kept": "new", "added": "new"}
        assert (before.details.version, after.details.version) == (1, 2)
        assert await rt.get_source("flow", 1) == original


async def test_the_same_holds_when_the_file_changes_between_two_runtimes(sqlite_db, flow, tmp_path):
    flow(first="wait", removed="return 'old'")
    async with Runtime(sqlite_db, tmp_path / "dags", shutdown_grace=0) as rt:
        await rt.trigger("flow", run_id="before")
    flow(first="return 'new'", added="return 'new'")
    async with Runtime(sqlite_db, tmp_path / "dags") as rt:
        run = await rt.get_run("flow", "before")
        (tmp_path / "go").touch()
        assert await values(run) == {"first": None, "removed": "old"}


async def test_a_moving_start_date_makes_one_version_and_one_run_a_tick(db, tmp_path):
    clock, tally = VirtualClock("2030-01-01T00:30:00Z"), write(tmp_path / "tally", "")
    before = counting(tally) + (
        "from datetime import UTC, datetime, timedelta\n"
        "from runtime.sdk.protocol import current_channel\n"
        "now = datetime.fromtimestamp(current_channel.get().now(), UTC)"
    )
    arguments = "schedule='@hourly', catchup=True, start_date=now - timedelta(days=1)"
    write(tmp_path / "dags/flow.py", dag_file("flow", before, arguments=arguments))
    async with Runtime(db, tmp_path / "dags", clock=clock, rescan_interval=0.001) as rt:
        await rt.loaded()
        for step in range(1, 11):
            await until(lambda step=step: len(tally.read_text()) >= 10 * step)
            await clock.advance(timedelta(minutes=45))
        assert len(await rt.list_versions("flow")) == 1
        runs = await rt.list_runs("flow")
    first = min(run.logical_date for run in runs)
    assert first.isoformat() == "2029-12-31T01:00:00+00:00"
    assert sorted(run.logical_date for run in runs) == [
        first + timedelta(hours=n) for n in range(31)
    ]


async def test_a_cleared_task_runs_the_fixed_code(sqlite_db, flow, tmp_path):
    flow(only="return 1 / 0")
    async with Runtime(sqlite_db, tmp_path / "dags") as rt:
        run = await (await rt.trigger("flow")).wait(timeout=60)
        assert run.state == "failed"
        flow(only="return 'fixed'")
        await has_version(rt, 2)
        await rt.clear("flow", run.run_id)
        assert await values(await run.refresh()) == {"only": "fixed"}


async def test_tasks_get_an_edited_helper_that_only_their_body_imports(sqlite_db, flow, tmp_path):
    write(tmp_path / "dags/helper.py", "VALUE = 'old'")
    flow(only="import helper; return helper.VALUE")
    async with Runtime(sqlite_db, tmp_path / "dags") as rt:
        await gives(rt, only="old")
        write(tmp_path / "dags/helper.py", "VALUE = 'new'")
        await gives(rt, only="new")


async def test_changing_a_variable_reloads_the_file_that_read_it(db, flow, tmp_path):
    flow(
        "from runtime.sdk import Variable\nMODE = Variable.get('mode', 'unset')", only="return MODE"
    )
    async with Runtime(db, tmp_path / "dags", secret_key=Fernet.generate_key().decode()) as rt:
        await gives(rt, only="unset")
        await rt.set_variable("mode", "fast")
        await gives(rt, only="fast")


async def test_a_broken_file_keeps_its_last_good_version_also_across_a_restart(
    sqlite_db, flow, tmp_path
):
    path = flow(only="return 'good'")
    async with Runtime(sqlite_db, tmp_path / "dags") as rt:
        await rt.loaded()
        write(path, path.read_text() + "\ndef (")
        await until(rt.list_load_errors)
        assert await values(await rt.trigger("flow")) == {"only": "good"}
    async with Runtime(sqlite_db, tmp_path / "dags") as rt:
        assert await values(await rt.trigger("flow")) == {"only": "good"}
        (error,) = await rt.list_load_errors()
        assert (error.file, error.line) == (str(path), len(path.read_text().splitlines()))
        flow(only="return 'mended'")
        await gives(rt, only="mended")
        assert await rt.list_load_errors() == []


async def test_a_deleted_file_retires_its_dag_and_keeps_its_history(sqlite_db, flow, tmp_path):
    path = flow(first="wait", last="return 'done'")
    async with Runtime(sqlite_db, tmp_path / "dags") as rt:
        run = await rt.trigger("flow")
        await until((tmp_path / "began").exists)
        path.unlink()
        await until(lambda: rt.list_dags(retired=True))
        with pytest.raises(Conflict, match="retired"):
            await rt.trigger("flow")
        (tmp_path / "go").touch()
        assert await values(run) == {"first": None, "last": "done"}
        assert [each.run_id for each in await rt.list_runs("flow")] == [run.run_id]
        flow(first="wait", last="return 'done'")
        await until(rt.list_dags)
        assert (await rt.get_dag("flow")).version == 1


async def test_a_file_that_hangs_exits_or_crashes_delays_no_other(sqlite_db, tmp_path):
    bad = {"hangs": "time.sleep(999)", "exits": "sys.exit()", "crashes": "os.abort()"}
    for name, line in bad.items():
        write(tmp_path / f"dags/{name}.py", dag_file(name, f"import os, sys, time; {line}"))
    write(tmp_path / "dags/sound.py", dag_file("sound"))
    async with Runtime(sqlite_db, tmp_path / "dags", import_timeout=999) as rt:
        run = await (await rt.trigger("sound")).wait(timeout=60)
        assert run.state == "success"

        async def both_are_told():
            return len(await rt.list_load_errors()) == 2

        await until(both_are_told)


async def test_an_airflow_file_imports_airflow_and_plugins_inside_a_task(sqlite_db, tmp_path):
    write(tmp_path / "plugins/units.py", "SIZE = 3")
    text = """
        from dataclasses import dataclass
        from airflow.sdk import DAG, task
        @dataclass
        class Box:
            size: int
        @task
        def pack():
            import units
            return Box(units.SIZE)
        @task
        def unpack(box):
            from airflow.exceptions import AirflowException
            return [box == Box(3), AirflowException.__module__]
        with DAG("flow"):
            unpack(pack())
    """
    write(tmp_path / "dags/team/json.py", text)
    async with Runtime(sqlite_db, tmp_path / "dags") as rt:
        run = await rt.trigger("flow")
        await run.result(timeout=60)
        assert await run.xcom("unpack") == [True, "runtime.sdk.exceptions"]


async def test_the_order_in_which_tasks_are_made_is_no_part_of_a_version(sqlite_db):
    for names in ("abc", "cab"):
        with DAG("flow") as dag:
            end = EmptyOperator(task_id="end")
            for name in names:
                with TaskGroup(name):
                    EmptyOperator(task_id="make", outlets=[Asset(name)]) >> Label(name) >> end
        async with Runtime(sqlite_db, [dag]) as rt:
            await rt.loaded()
            assert (await rt.get_dag("flow")).version == 1
