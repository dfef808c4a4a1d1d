"""A command of any size leaves the ticks and the lease to everything else."""

import asyncio
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from runtime import Client, NotRunning
from runtime.engine import pacing
from runtime.sdk import DAG, EmptyOperator, SignalSensor, task
from runtime.stores.queries import runs
from runtime.stores.tables.dags import VERSION
from runtime.stores.tables.runs import RUN, TASK
from tests.runtime.engine.helpers import Gate, reaches, states
from tests.support import eventually

SLICE, LENGTH = 20, 300


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(pacing, "SLICE", SLICE)
    monkeypatch.setattr(runs, "PAGE", 70)


def wide(calls, beside=None, **options):
    with DAG("wide") as made:

        @task(**options)
        async def each(x):
            calls[x] += 1

        @task
        async def last():
            calls["last"] += 1

        each.expand(x=list(range(LENGTH))) >> last()
        if beside:
            beside.task("beside")
    return made


def chain():
    with DAG("chain") as made:
        EmptyOperator(task_id="a") >> EmptyOperator(task_id="b")
    return made


async def test_other_runs_begin_and_end_during_a_mark_and_its_own_loses_no_outcome(start, faults):
    calls, gate, sizes, others, marked_by_then = Counter(), Gate(), [], [], []

    def watch(batch):
        sizes.append(len(batch.puts.get(TASK, ())))
        if sizes[-1] >= SLICE and not others:
            gate.open()
            others.append(asyncio.create_task(rt.trigger("chain")))
        if any("chain" in row and "success" in row for row in batch.puts.get(RUN, ())):
            marked_by_then.append(sum(sizes))

    async with start(wide(calls, gate, pool="closed"), chain()) as rt:
        run = await rt.trigger("wide")
        await reaches(run, "beside", "running")
        faults.after = watch
        marked = await rt.mark("wide", run.run_id, "each", "success")
        await run.wait()
        assert (len(marked), run.state, calls) == (LENGTH, "success", {"last": 1})
        assert len(gate.entered) == 1
        await (await others[0]).result()
        assert marked_by_then[0] < LENGTH
        assert max(sizes) < 2 * SLICE


@pytest.mark.parametrize("commits", [1, 8])
async def test_a_clear_that_a_crash_cuts_short_is_finished_by_the_next_leader(
    start, faults, commits
):
    calls, written = Counter(), []

    def crash(batch):
        written.extend(batch.puts.get(TASK, ()))
        if len(written) > commits * SLICE:
            raise ZeroDivisionError

    made = wide(calls)
    async with start(made) as rt:
        await (await rt.trigger("wide", run_id="r")).wait()
        faults.before = crash
        with pytest.raises(NotRunning):
            await rt.clear("wide", run_id="r")
    faults.clear()
    assert set(calls.values()) == {1}
    async with start(made) as rt:
        await (run := await rt.get_run("wide", "r")).wait()
        assert await states(run) == {"each": ["success"] * LENGTH, "last": "success"}
        assert set(calls.values()) == {2}


@pytest.mark.parametrize("by", ["trigger", "schedule"])
async def test_a_run_is_replaced_though_the_leader_dies_while_it_clears_it(
    start, faults, clock, monkeypatch, by
):
    with DAG("keyed", on_key_conflict="replace") as made:
        SignalSensor.partial(task_id="wait").expand(name=[*map(str, range(5 * SLICE))])
    asked = []

    async def replace_and_crash(batch):
        if any("old" not in row for row in batch.puts.get(RUN, ())):
            faults.clear()
            raise ZeroDivisionError
        if by == "schedule":
            monkeypatch.setattr(clock, "now", lambda: began + 60)
        elif not asked:
            asked.append(asyncio.create_task(rt.trigger("keyed", key="k")))
            await eventually(lambda: engine.inbox.waiting)

    async def all_wait():
        return len(await rt.list_waiting(limit=1000)) == 5 * SLICE

    async with start(made) as rt:
        await rt.trigger("keyed", run_id="old", key="k")
        if by == "schedule":
            await rt.set_schedule("each minute", "keyed", "* * * * *", key="k")
        await eventually(all_wait)
        await clock.advance()
        engine, began, faults.after = rt.session.leader, clock.now(), replace_and_crash
        with suppress(NotRunning):
            await rt.clear("keyed", run_id="old")
        await asyncio.gather(*asked, return_exceptions=True)
        await eventually(rt.supervisor.ended.is_set)
    async with start(made) as rt:
        assert len(await rt.list_runs(key="k")) == 2
        assert (await (await rt.get_run("keyed", "old")).wait(30)).state == "cancelled"


async def test_a_backfill_is_made_and_redone_in_small_commits(start, faults):
    first = datetime(2029, 1, 1, tzinfo=UTC)
    with DAG("daily", schedule="@daily", start_date=first, is_paused_upon_creation=True) as made:
        EmptyOperator(task_id="t")

    async def all_succeeded():
        return [run.state for run in await rt.list_runs(limit=100)] == ["success"] * 40

    async with start(made) as rt:
        sizes = []
        faults.after = lambda batch: sizes.append(len(batch.puts.get(RUN, ())))
        for redo in ("none", "all"):
            await rt.backfill("daily", first, first + timedelta(39), redo=redo, max_active_runs=2)
            await eventually(all_succeeded)
        assert max(sizes) < 10


async def test_many_dags_are_deployed_in_small_commits(start, faults):
    sizes = []
    faults.after = lambda batch: sizes.append(len(batch.puts.get(VERSION, ())))
    async with start(*(DAG(f"d{number}") for number in range(12))) as rt:
        assert len(await rt.list_dags()) == 12
    assert max(sizes) == 2


async def test_a_backfill_that_a_crash_cuts_short_goes_on_as_the_same_one(start, faults, db, clock):
    first, made = datetime(2029, 1, 1, tzinfo=UTC), set()
    with DAG("daily", schedule="@daily", start_date=first, is_paused_upon_creation=True) as daily:
        EmptyOperator(task_id="t")

    def crash(batch):
        made.update(row[0] for row in batch.puts.get(RUN, ()))
        if len(made) > 10:
            faults.clear()
            raise ZeroDivisionError

    async with start(daily) as rt, Client(db, clock=clock) as client:
        faults.before = crash
        await client.backfill("daily", first, first + timedelta(19))
        await eventually(rt.supervisor.ended.is_set)
        assert len(await client.list_backfills()) == 1
        assert len(await client.list_runs(limit=100)) == 20


@pytest.mark.parametrize("crashes", [False, True])
async def test_a_huge_run_is_cancelled_in_small_commits_and_once(start, faults, db, clock, crashes):
    sizes, gate = [], Gate()
    with DAG("waits") as made:
        waits = SignalSensor.partial(task_id="wait").expand(name=[*map(str, range(5 * SLICE))])
        waits >> gate.task("tidy").as_teardown()

    def watch(batch):
        sizes.append(len(batch.puts.get(TASK, ())))
        if crashes and sum(sizes) > 2 * SLICE:
            faults.clear()
            raise ZeroDivisionError

    async def all_wait():
        return len(await rt.list_waiting(limit=1000)) == 5 * SLICE

    async with Client(db, clock=clock) as client:
        async with start(made) as rt:
            await rt.trigger("waits", run_id="r")
            await eventually(all_wait)
            faults.before = watch
            await client.cancel("waits", "r")
            faults.clear()
            assert max(sizes) <= SLICE + 1
            await eventually(lambda: rt.supervisor.ended.is_set() == crashes)
            gate.open()
        async with start(made) as rt:
            run = await (await rt.get_run("waits", "r")).wait()
            assert await states(run) == {"wait": ["cancelled"] * 5 * SLICE, "tidy": "success"}
            assert run.state == "cancelled"
            assert [entry.action for entry in await rt.list_audit()].count("cancel") == 1
