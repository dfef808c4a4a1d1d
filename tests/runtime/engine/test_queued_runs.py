"""Runs that start later, and queued runs whose rows have left the leader's memory."""

import asyncio
import gc
import tracemalloc
from datetime import timedelta

import pytest

from runtime.sdk import DAG, DeadlineAlert, DeadlineReference, task
from runtime.testing import sandbox
from tests.runtime.engine.helpers import Gate
from tests.support import eventually

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("patient")]

DAY = 24 * 3600


def reminder(sent, **options):
    with DAG("d", **options) as dag:

        @task
        async def send(dag_run=None):
            sent.append(dag_run.conf.get("to"))

        send()
    return dag


@pytest.mark.parametrize(
    "when",
    [{"run_after": "2030-01-04"}, {"run_after": timedelta(days=3)}, {"logical_date": "2030-01-04"}],
    ids=["moment", "span", "logical date"],
)
async def test_a_run_starts_when_it_is_due_also_after_a_restart(start, clock, when):
    sent = []
    async with start(reminder(sent)) as rt:
        run = await rt.trigger("d", conf={"to": "ann"}, **when)
        assert (await run.why()).startswith("It waits until 2030-01-04T00:00:00+00:00")
        await clock.advance(DAY)
    async with start(reminder(sent)) as rt:
        await rt.loaded()
        run = await rt.get_run("d", run.run_id)
        ending = asyncio.ensure_future(run.wait(60))
        await clock.advance(2 * DAY - 1)
        assert sent == []
        await clock.advance(1)
        await ending
    assert sent == ["ann"]
    assert run.details.started_at == run.details.run_after == run.logical_date


async def test_a_run_that_starts_later_keeps_no_other_run_waiting(start, clock):
    sent = []
    dag = reminder(sent, schedule="@hourly", max_active_runs=1, max_active_runs_per_key=1)
    async with start(dag) as rt:
        await clock.advance(60)
        await rt.trigger("d", conf={"to": "later"}, key="a", run_after="2030-01-01T01:30")
        await rt.trigger("d", conf={"to": "now"}, key="a", run_after="2020-01-01")
        await rt.trigger(
            "d", conf={"to": "ahead"}, logical_date="2031-01-01", run_after="2030-01-01"
        )
        await clock.advance(5400)
    assert sent[-4:] == ["now", "ahead", None, "later"]


async def test_unloaded_runs_can_be_cancelled_marked_and_cleared(start, clock):
    gate = Gate()
    with DAG("d", max_active_runs=1) as dag:
        gate.task("a")
        gate.task("b")
    async with start(dag) as rt:
        runs = {name: await rt.trigger("d", run_id=name) for name in "pqrst"}
        later = await rt.trigger("d", run_id="later", run_after="2030-01-02")
        for run in (runs["q"], runs["t"], later):
            await run.cancel()
            assert run.state == "cancelled"
        await rt.mark("d", "r", "a", "success")
        await rt.clear("d", "s")
        await rt.clear("d", "q")
        assert rt.session.leader.statistics.run_states() == {"running": 1, "queued": 3}
        rt.session.leader.core.validate()
        gate.open()
        await asyncio.gather(*(runs[name].wait(60) for name in "pqrs"))
        await clock.advance(2 * DAY)
    assert [run_id for run_id, _ in gate.entered] == list("ppqqrss")


async def test_a_run_that_is_cancelled_and_cleared_before_its_time_still_waits(start, clock):
    sent = []
    async with start(reminder(sent)) as rt:
        run = await rt.trigger("d", run_id="r", conf={"to": "ann"}, run_after="2030-01-04")
        await run.cancel()
        await clock.advance(DAY)
        await rt.clear("d", "r")
        assert (await run.why()).startswith("It waits until 2030-01-04")
    async with start(reminder(sent)) as rt:
        run = await rt.get_run("d", "r")
        await rt.loaded()
        await clock.advance(2 * DAY)
        await run.result(60)
    assert (sent, run.details.started_at) == (["ann"], run.details.run_after)


async def test_an_unloaded_run_misses_its_deadline_once(start, clock):
    missed = []

    async def late(context):
        missed.append((context["run_id"], clock.now() - began))

    alert = DeadlineAlert(DeadlineReference.DAGRUN_QUEUED_AT, timedelta(minutes=1), late)
    with DAG("d", max_active_runs=1, deadline=alert) as dag:
        Gate().task("a", pool="shut")
    began = clock.now()
    async with start(dag) as rt:
        for name in "pq":
            await rt.trigger("d", run_id=name)
        await rt.trigger("d", run_id="later", run_after=timedelta(minutes=5))
        await clock.advance(600)
    assert sorted(missed) == [("later", 360), ("p", 60), ("q", 60)]


@pytest.mark.parametrize("later", [False, True], ids=["queued", "later"])
async def test_a_run_that_has_not_begun_is_small_whatever_its_conf(clock, later):
    count = 1200
    with DAG("d", max_active_runs=1) as dag:
        Gate().task("a", pool="shut")

    async def fill(keys):
        options = {"conf": {"text": "x" * 10_000}, "run_after": "2031-01-01" if later else None}
        for at in range(0, len(keys), 50):  # So that no buffer of the way in grows.
            asked = (rt.trigger("d", key=f"customer-{n}", **options) for n in keys[at : at + 50])
            await asyncio.gather(*asked)
        await rt.trigger("d")
        await clock.advance()
        gc.collect()

    async with sandbox(dag, clock=clock) as rt:
        await fill(range(-100, 0))
        tracemalloc.start()
        try:
            await fill(range(count))
            files = tracemalloc.take_snapshot().statistics("filename")
        finally:
            tracemalloc.stop()
    # Elsewhere, the first cleaning may be importing its modules, and SQLite keeps statements.
    places = ("/core/", "/codec/", "/operations/", "/session/", "/engine/")
    held = sum(each.size for each in files if any(at in str(each.traceback) for at in places))
    assert 100 < held / count <= 300


async def test_runs_that_start_later_do_not_hide_a_running_one_from_the_overview(start):
    gate = Gate()
    with DAG("d") as dag:
        gate.task("a")
    async with start(dag) as rt:
        await rt.trigger("d", run_id="now")
        await asyncio.gather(*(rt.trigger("d", run_after="2031-01-01") for _ in range(60)))
        overview = await rt.overview()
    assert (overview.counts.running, overview.counts.queued) == (1, 60)
    assert overview.live[0].run_id == "now"


async def test_cleared_runs_leave_memory_and_keep_what_was_not_cleared(start, clock):
    gate, ran = Gate(), []
    with DAG("d", schedule="@hourly", max_active_runs=1) as dag:

        @task
        async def each(x):
            ran.append(x)
            return x

        @task
        async def total(values):
            await gate()
            return sum(values)

        dag.add_result(total(each.expand(x=[1, 2])))
    gate.open()
    async with start(dag) as rt:
        await clock.advance(4.5 * 3600)
        runs = [await rt.get_run("d", row.run_id) for row in (await rt.list_runs("d")).items[::-1]]
        for run in runs:
            await run.wait(30)
        gate.opened.clear()
        ran.clear()
        for run in runs:
            await rt.clear("d", run.run_id, ["total"])
        await gate.holds(1)
        core = rt.supervisor.services.engine.core
        await eventually(lambda: len(core.runs.live) == 1)
        core.validate()
        assert "max_active_runs is 1" in await runs[1].why()
        await runs[2].cancel()
        await rt.mark("d", runs[3].run_id, "total", "failed")
        core.validate()
    async with start(dag) as rt:
        await gate.holds(1)
        assert len(rt.supervisor.services.engine.core.runs.live) == 1
        gate.open()
        runs = [await (await rt.get_run("d", run.run_id)).wait(30) for run in runs]
        assert [run.state for run in runs[:4]] == ["success", "success", "cancelled", "failed"]
        assert await runs[1].result() == 3 and ran == []
        assert (await runs[2].task("total")).state == "cancelled"
        await clock.advance(3600)
        await eventually(lambda: len(ran) == 2)  # Its schedule has room again.
