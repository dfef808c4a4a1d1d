"""One bad row, step, command or file harms only itself."""

import asyncio
import logging
import os
from contextlib import aclosing
from datetime import UTC, datetime, timedelta

import pytest

from runtime import InvalidInput, NotFound, OperationError, RunFailed
from runtime.commands import DeleteDag
from runtime.core.attempts import Attempts
from runtime.core.flow import Flow
from runtime.core.runs import Runs
from runtime.core.schedules import Schedules
from runtime.engine import subscriptions
from runtime.engine.catalog import Catalog
from runtime.engine.dispatcher import Dispatcher
from runtime.loading.warm_tree import WarmTree
from runtime.processes.process import RootForkServer
from runtime.sdk import DAG, Asset, EmptyOperator, SignalSensor, setup, task, teardown
from runtime.sdk.workloads import Succeeded
from runtime.stores.hints import Hints
from runtime.testing import sandbox
from tests.runtime.engine.helpers import Gate, reaches, states
from tests.support import eventually

FILE = """
from datetime import *
from runtime.sdk import DAG, EmptyOperator
with DAG({}): EmptyOperator(task_id="t")
"""
NEW_YEAR = datetime(2030, 1, 1, tzinfo=UTC)


def pipeline(dag_id, **options):
    with DAG(dag_id, **options) as made:

        @task(outlets=[Asset(f"s3://{dag_id}")], retries=1, retry_delay=timedelta(0))
        async def first(ti=None):
            logging.getLogger(__name__).warning("Try %d.", ti.try_number)
            assert ti.try_number > 1
            return [1, 2]

        @task
        async def each(x):
            return x

        each.override(task_id=f"each_{dag_id}").expand(x=first.override(task_id=f"of_{dag_id}")())
    return made


async def forbid(rt, table, condition):
    """Have the database itself refuse rows. The condition begins with a column."""
    db = rt.session.db
    if db.name.startswith("postgres"):
        rule = f"ALTER TABLE {table} ADD CHECK (NOT ({condition})) NOT VALID"
    else:
        rule = (
            f"CREATE TRIGGER rule BEFORE INSERT ON {table} WHEN new.{condition} "
            "BEGIN SELECT raise(ABORT, 'forbidden'); END"
        )
    await db.transact([(rule, ())])


async def succeeds(rt, dag_id):
    run = await rt.trigger(dag_id)
    await run.wait()
    return run.state == "success"


@pytest.mark.parametrize(
    "table", ["task_instance", "attempt", "expansion", "xcom", "task_log", "asset_event"]
)
async def test_any_refused_row_of_a_run_fails_that_run_alone(start, table):
    async with start(pipeline("good"), pipeline("bad")) as rt:
        await forbid(rt, table, "task_id LIKE '%bad'")
        good, bad = await asyncio.gather(rt.trigger("good"), rt.trigger("bad"))
        with pytest.raises(RunFailed, match=f"refuses a row of {table}"):
            await bad.result()
        await good.wait()
        assert await states(good) == {"of_good": "success", "each_good": ["success"] * 2}


async def test_a_command_whose_row_is_refused_gets_an_error_and_its_neighbours_do_not(start):
    async with start(pipeline("d")) as rt:
        await forbid(rt, "dag_run", "run_id = 'bad'")
        asked = [rt.trigger("d", run_id=name) for name in ("a", "bad", "b")]
        a, bad, b = await asyncio.gather(*asked, return_exceptions=True)
        assert isinstance(bad, InvalidInput)
        await asyncio.gather(a.wait(), b.wait())
        assert {(r.run_id, r.state) for r in await rt.list_runs()} == {
            ("a", "success"),
            ("b", "success"),
        }


async def test_a_refused_pool_is_not_set(start):
    async with start(pipeline("d")) as rt:
        await forbid(rt, "pool", "slots = 0")
        with pytest.raises(InvalidInput, match="refuses a row of pool"):
            await rt.set_pool("default_pool", 0)
        assert await succeeds(rt, "d")


async def test_a_refused_version_is_a_load_error_and_the_last_one_stays(start, tmp_path):
    (folder := tmp_path / "dags").mkdir()
    (folder / "old.py").write_text(FILE.format("'old'"))
    async with start(folder) as rt:
        await rt.loaded()
        await forbid(rt, "dag", "description = 'bad'")
        for name in ("old", "new"):
            (folder / f"{name}.py").write_text(FILE.format(f"{name!r}, description='bad'"))

        async def has_both_errors():
            return len(await rt.list_load_errors()) == 2

        await eventually(has_both_errors)
        assert [(dag.dag_id, dag.version) for dag in await rt.list_dags()] == [("old", 1)]
        assert len(await rt.list_versions("old")) == 1
        assert await succeeds(rt, "old")
        with pytest.raises(NotFound):
            await rt.trigger("new")


def break_for_bad(monkeypatch, owner, name):
    """Make a function raise whenever its arguments are about the DAG named bad."""
    original = getattr(owner, name)

    def broken(*arguments, **keywords):
        for each in arguments:
            for step in ("task", "run", "row"):
                each = each if callable(inner := getattr(each, step, each)) else inner
            if getattr(each, "dag_id", None) == "bad":
                raise ZeroDivisionError("unforeseen")
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, name, broken)


STEPS = [
    (Runs, "begin"),
    (Flow, "_record_expansion"),
    (Attempts, "needs"),
    (Attempts, "dispatch"),
    (Attempts, "succeed"),
    (Attempts, "archive"),
]


@pytest.mark.parametrize(("owner", "name"), STEPS)
async def test_a_step_that_raises_fails_its_run_which_a_clear_resumes(monkeypatch, owner, name):
    async with sandbox(pipeline("good"), pipeline("bad", max_active_runs=1)) as rt:
        with monkeypatch.context() as patch:
            break_for_bad(patch, owner, name)
            bad = await rt.trigger("bad")
            assert await succeeds(rt, "good")
            with pytest.raises(RunFailed, match="ZeroDivisionError: unforeseen"):
                await bad.result()
        await rt.clear("bad", run_id=bad.run_id)
        await bad.wait()
        assert bad.state == "success"
        assert await succeeds(rt, "bad")


def with_cluster(done, work):
    with DAG("bad") as made:

        @setup
        async def up():
            done.append("up")

        @teardown
        async def down():
            done.append("down")

        up() >> work() >> EmptyOperator(task_id="after") >> down()
        made.get_task("up") >> made.get_task("down")
    return made


@task(task_id="work", retries=1, retry_delay=0)
async def fails_once(ti=None):
    assert ti.try_number > 1


async def test_a_run_that_is_set_aside_runs_its_teardowns_and_a_clear_resumes_it(
    start, monkeypatch
):
    done = []
    async with start(with_cluster(done, fails_once)) as rt:
        with monkeypatch.context() as patch:
            break_for_bad(patch, Attempts, "fail")
            for rounds in (1, 2):
                run = await rt.trigger("bad")
                with pytest.raises(RunFailed, match="ZeroDivisionError: unforeseen"):
                    await run.result()
                assert done == ["up", "down"] * rounds
        ends = {"up": "success", "work": "failed", "after": "skipped", "down": "success"}
        assert await states(run) == ends
        await rt.clear("bad", run_id=run.run_id)
        await run.wait()
        assert (run.state, done) == ("success", ["up", "down"] * 3)


async def test_teardowns_run_though_the_database_refuses_a_tasks_row(start):
    done = []
    async with start(with_cluster(done, fails_once)) as rt:
        await forbid(rt, "task_instance", "try_number = 2")
        with pytest.raises(RunFailed, match="refuses a row of task_instance"):
            await (await rt.trigger("bad")).result()
    assert done == ["up", "down"]


async def test_teardowns_run_though_recovery_finds_a_damaged_task(start):
    done, gate = [], Gate()
    async with start(made := with_cluster(done, lambda: gate.task("work"))) as rt:
        await reaches(await rt.trigger("bad", run_id="r"), "work", "running")
        await rt.supervisor.drain()
        damage = "UPDATE task_instance SET detail = ? WHERE task_id = 'work'"
        await rt.session.db.transact([(damage, (b"\x01",))])
    async with start(made) as rt:
        with pytest.raises(RunFailed, match="cannot rebuild this run"):
            await (await rt.get_run("bad", "r")).result()
    assert done == ["up", "down"]


async def test_a_run_ends_though_the_scheduler_fails_on_its_teardown_too(start, monkeypatch):
    done, gate = [], Gate()
    async with start(with_cluster(done, lambda: gate.task("work"))) as rt:
        await reaches(run := await rt.trigger("bad"), "work", "running")
        break_for_bad(monkeypatch, Attempts, "succeed")
        gate.open()
        with pytest.raises(RunFailed, match="ZeroDivisionError: unforeseen"):
            await run.result()
        assert done == ["up", "down"] and (await states(run))["down"] == "failed"


async def test_a_schedule_that_raises_shows_at_its_dag_and_is_tried_again(clock, monkeypatch):
    dags = [pipeline(name, schedule="@hourly", start_date=NEW_YEAR) for name in ("good", "bad")]
    with monkeypatch.context() as patch:
        break_for_bad(patch, Schedules, "has_room")
        async with sandbox(*dags, clock=clock) as rt:
            await clock.advance(3600)
            assert "unforeseen" in (await rt.get_dag("bad")).error
            assert {run.dag_id for run in await rt.list_runs()} == {"good"}
            patch.undo()
            await clock.advance(61)
            assert (await rt.get_dag("bad")).error is None
            assert {run.dag_id for run in await rt.list_runs()} == {"good", "bad"}


async def test_a_failure_that_cannot_be_logged_stops_nothing(monkeypatch):
    monkeypatch.setattr(logging.getLogger("runtime.failures"), "filters", [lambda _: 1 / 0])
    async with sandbox(pipeline("d")) as rt:
        assert await succeeds(rt, "d")


async def test_a_command_or_an_observer_that_raises_stops_nothing(monkeypatch):
    async with sandbox(pipeline("good"), pipeline("bad")) as rt:
        rt.observers.append(lambda changes: 1 / 0)
        break_for_bad(monkeypatch, Schedules, "set_paused")
        with pytest.raises(OperationError, match="SetPaused failed on ZeroDivisionError"):
            await rt.pause("bad")
        assert await succeeds(rt, "good")


async def test_a_bad_file_is_an_error_of_its_own(start, tmp_path, monkeypatch):
    files = {
        "good": "'good'",
        os.fsdecode(b"caf\xe9"): "'cafe'",
        "nul": r"'nul', description='D:\0_inbox'",
        "far": "'far', schedule=timedelta(days=3_000_000), start_date=datetime(2020, 1, 1)",
        "bad": "'bad'",
    }
    (folder := tmp_path / "dags").mkdir()
    for name, arguments in files.items():
        (folder / f"{name}.py").write_text(FILE.format(arguments))
    break_for_bad(monkeypatch, Catalog, "_version")
    async with start(folder) as rt:
        await rt.loaded()
        errors = {os.path.basename(e.file): e.message for e in await rt.list_load_errors()}
        assert errors.keys() == {r"caf\udce9.py", "nul.py", "bad.py"}
        assert "not in UTF-8" in errors[r"caf\udce9.py"]
        assert "description holds the character" in errors["nul.py"]
        dags = {dag.dag_id: dag for dag in await rt.list_dags()}
        assert dags.keys() == {"good", "far"}
        assert "year 9999" in dags["far"].error
        assert await succeeds(rt, "good")


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE dag_version SET spec = source WHERE dag_id = 'bad'",
        "UPDATE dag_run SET version = 9 WHERE dag_id = 'bad'",
        "UPDATE task_instance SET task_id = 'unknown' WHERE task_id = 'bad'",
    ],
)
async def test_recovery_sets_aside_a_run_that_it_cannot_rebuild(start, damage):
    gate, dags = Gate(), []
    for name in ("good", "bad"):
        with DAG(name) as made:
            gate.task(name)
        dags.append(made)
    async with start(*dags) as rt:
        for name in ("good", "bad"):
            await reaches(await rt.trigger(name, run_id="r"), name, "running")
        await rt.supervisor.drain()
        await rt.session.db.transact([(damage, ())])
    gate.open()
    async with start(*dags) as rt:
        await (good := await rt.get_run("good", "r")).wait()
        assert good.state == "success"
        [(state, detail)] = await rt.session.db.fetch(
            "SELECT state, detail FROM dag_run WHERE dag_id = 'bad'"
        )
        assert state == "failed"
        assert b"cannot rebuild this run" in detail


async def test_a_change_in_how_runs_are_named_loses_no_run(start, clock, tmp_path):
    file, hourly = tmp_path / "sales.py", "timedelta(hours=1), start_date=datetime(2030, 1, 1)"
    file.write_text(FILE.format(f"'sales', schedule={hourly}"))
    async with start(file, airflow=2) as rt:
        await rt.loaded()
        await clock.advance(3600)
        before = {run.run_id for run in await rt.list_runs()}
    file.write_text(
        "from datetime import *\nfrom airflow import DAG\n"
        f"sales = DAG('sales', catchup=True, schedule_interval={hourly})\n"
    )
    async with start(file, airflow=2) as rt:
        await rt.loaded()
        await clock.advance(2 * 3600)
        assert {run.run_id for run in await rt.list_runs()} - before == {
            "scheduled__2030-01-01T01:00:00+00:00__2",
            "scheduled__2030-01-01T02:00:00+00:00",
        }


async def test_a_wait_for_the_previous_run_that_raises_fails_its_run(monkeypatch):
    async def broken(*arguments, **keywords):
        raise ZeroDivisionError("unforeseen")

    monkeypatch.setattr(subscriptions, "previous_run", broken)
    with DAG("d") as made:
        EmptyOperator(task_id="t", depends_on_past=True)
    async with sandbox(made) as rt:
        with pytest.raises(RunFailed, match="unforeseen"):
            await (await rt.trigger("d", logical_date="2024-01-01")).result()


async def test_a_background_service_that_raises_is_logged_and_started_again(caplog):
    starts = []

    async def watch():
        starts.append(None)
        if len(starts) == 1:
            raise ZeroDivisionError("unforeseen")
        hints.ring()

    hints = Hints(watch)
    async with aclosing(hints.follow()) as rings, asyncio.timeout(20):
        await anext(rings)
        await anext(rings)
    await hints.close()
    assert "unforeseen" in caplog.text


async def test_an_outcome_that_cannot_be_passed_on_fails_its_attempt(monkeypatch):
    original = Dispatcher._report

    def broken(self, dispatch, outcome):
        if isinstance(outcome, Succeeded):
            raise ZeroDivisionError("unforeseen")
        original(self, dispatch, outcome)

    monkeypatch.setattr(Dispatcher, "_report", broken)
    async with sandbox(pipeline("d")) as rt:
        with pytest.raises(RunFailed, match="unforeseen"):
            await (await rt.trigger("d")).result()


async def test_a_refused_signal_wakes_no_task_and_is_not_audited(start):
    with DAG("d") as dag:
        SignalSensor(task_id="paid", name="paid")
    async with start(dag) as rt:
        run = await rt.trigger("d")
        await reaches(run, "paid", "deferred")
        await forbid(rt, "signal", "actor = 'refused'")
        sent = [rt.acting_as("refused").signal("paid", each) for each in ("a", "b")]
        errors = await asyncio.gather(*sent, return_exceptions=True)
        assert [type(error) for error in errors] == [InvalidInput] * 2
        await rt.signal("paid", "stored")
        await run.wait()
        assert await run.xcom("paid") == "stored"
        assert not list(await rt.list_audit(search="refused"))


async def test_a_refused_trigger_is_not_audited(start):
    async with start(pipeline("d")) as rt:
        await forbid(rt, "dag_run", "run_id = 'refused'")
        with pytest.raises(InvalidInput):
            await rt.acting_as("refused").trigger("d", run_id="refused")
        assert not list(await rt.list_audit(search="refused"))


async def test_a_deletion_that_is_sent_again_after_its_commit_succeeds_once(start):
    async with start(pipeline("d")) as rt:
        await rt.delete_dag("d")
        await rt.session.submit(DeleteDag("d", is_emptied=True))  # As if its answer was lost.
        assert [entry.action for entry in await rt.list_audit("d")] == ["delete"]
        with pytest.raises(NotFound):
            await rt.delete_dag("d")


async def test_a_fork_server_that_fails_to_close_is_logged(monkeypatch, caplog):
    really_close = RootForkServer.close

    async def close(self):
        await really_close(self)
        raise OSError("It is stuck.")

    monkeypatch.setattr(RootForkServer, "close", close)
    tree = WarmTree()
    tree.join()
    await tree.server(None, (), patience=60)
    await tree.leave()
    assert "closing a fork server" in caplog.text
    assert "It is stuck." in caplog.text
