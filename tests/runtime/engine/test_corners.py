"""Features that meet: edits of halted and mapped runs, backfills, new versions and odd values."""

import asyncio
from datetime import timedelta

import pytest

from runtime import InvalidInput, NotFound
from runtime.embedded import SoloRuntime
from runtime.engine import subscriptions
from runtime.executors.base import Executor
from runtime.sdk import (
    DAG,
    ApprovalOperator,
    Asset,
    AssetAlias,
    DeadlineAlert,
    DeadlineReference,
    EmptyOperator,
    ExternalTaskSensor,
    FileSensor,
    SignalSensor,
    task,
)
from runtime.sdk.workloads import Succeeded
from runtime.testing import VirtualClock, sandbox
from tests.runtime.engine.helpers import Gate, history, reaches, states


def fails_while(broken, task_id="flaky", **options):
    @task(task_id=task_id, **options)
    async def flaky():
        if broken:
            raise ValueError("broken")

    return flaky()


@pytest.mark.parametrize("how", ["clear", "mark"])
async def test_mending_a_halted_run_runs_what_the_halt_skipped(start, how):
    broken = [True]
    with DAG("d", fail_fast=True) as pipeline:
        fails_while(broken) >> fails_while([], "load")
    async with start(pipeline) as rt:
        run = await (await rt.trigger("d", run_id="r")).wait()
        broken.clear()
        if how == "clear":
            await rt.clear("d", "r", only_failed=True)
        else:
            await rt.mark("d", "r", "flaky", "success")
        await run.result()
        assert await states(run) == {"flaky": "success", "load": "success"}


@pytest.mark.parametrize("options", [{"fail_fast": True}, {"dagrun_timeout": timedelta(minutes=1)}])
async def test_a_halted_run_stays_failed_while_its_failure_stands(start, clock, options):
    with DAG("d", **options) as pipeline:
        work = fails_while([True]) if "fail_fast" in options else Gate().task("work")
        EmptyOperator(task_id="first") >> work >> EmptyOperator(task_id="last")
    async with start(pipeline) as rt:
        run = await rt.trigger("d", run_id="r")
        await clock.advance(60)
        await rt.clear("d", "r", "first")
        assert (await run.wait()).state == "failed"


def mapped_over(answers, seen, **options):
    @task
    async def items():
        return list(range(answers.pop(0)))

    @task(**options)
    async def each(x, ti=None):
        seen.append((x, ti.try_number, ti.idempotency_key))

    with DAG("d") as pipeline:
        each.expand(x=items())
    return pipeline


async def test_a_mapped_task_that_has_not_begun_follows_its_cleared_source(start, clock):
    async with start(mapped_over([2, 4], [], pool="p")) as rt:
        run = await rt.trigger("d", run_id="r")
        await reaches(run, "items", "success")
        await rt.clear("d", "r", "items")
        await rt.set_pool("p", 1)
        await run.result()
        assert (await states(run))["each"] == ["success"] * 4


@pytest.mark.parametrize("between", [1, None])
async def test_an_index_that_comes_back_keeps_its_history_and_gets_a_new_key(start, between):
    seen = []
    async with start(mapped_over([2, between, 2], seen)) as rt:
        run = await (await rt.trigger("d", run_id="r")).wait()
        for _ in range(2):
            await rt.clear("d", "r")
            await run.wait()
        assert await history(run, "each", 1) == ["success", "success"]
    assert [number for x, number, _ in seen if x == 1] == [1, 2]
    assert len({key for _, _, key in seen}) == len(seen)


async def test_a_backfill_that_redoes_scheduled_runs_does_not_stop_the_schedule(start, clock):
    gate = Gate()

    @task
    async def work(ti=None):
        if ti.try_number > 1:
            await gate()

    with DAG("d", schedule="@hourly", max_active_runs=1) as pipeline:
        work()
    async with start(pipeline) as rt:
        await clock.advance(3 * 3600)
        before = len((await rt.list_runs(state="success")).items)
        plan = await rt.backfill("d", "2030-01-01T00:00", "2030-01-01T01:00", redo="all")
        await clock.advance(3600)
        assert len((await rt.list_runs(state="success")).items) == before - len(plan.dates) + 1


async def test_clearing_a_run_that_met_its_deadline_raises_no_alarm(start, clock):
    late = []

    async def alarm(context):
        late.append(context["run_id"])

    deadline = DeadlineAlert(DeadlineReference.DAGRUN_QUEUED_AT, timedelta(minutes=5), alarm)
    with DAG("d", deadline=deadline) as pipeline:
        fails_while([])
    async with start(pipeline) as rt:
        await (await rt.trigger("d", run_id="r")).result()
        await clock.advance(3600)
        await rt.clear("d", "r")
        await clock.advance(1)
    assert late == []


async def test_an_old_run_does_not_fix_a_tasks_limit_at_its_old_value(start, clock):
    def version(most, before, gate):
        with DAG("d") as pipeline:
            before.task("before") >> gate.task("work", max_active_tis_per_dag=most)
        return pipeline

    before, gate = Gate(), Gate()
    async with start(version(1, before, gate)) as rt:
        await rt.trigger("d")
    before.open()
    async with start(version(3, before, gate)) as rt:
        await clock.advance()
        await rt.trigger("d")
        await rt.trigger("d")
        await clock.advance()
        assert gate.inside == 3


async def test_why_answers_for_a_wait_beyond_the_calendar(start):
    with DAG("d") as pipeline:
        fails_while([True], retries=1, retry_delay=timedelta.max)
    async with start(pipeline) as rt:
        run = await rt.trigger("d")
        await reaches(run, "flaky", "up_for_retry")
        assert "retry" in await run.why("flaky")


async def test_a_backfill_id_out_of_range_is_unknown(start):
    async with start() as rt:
        with pytest.raises(NotFound):
            await rt.cancel_backfill(2**63)
        assert rt.is_leader


@pytest.mark.parametrize(
    "name",
    ["nul\0", "lone\ud800", "".join(map(chr, range(0x4E00, 0x5A00)))],
    ids=["nul", "lone", "long"],
)
@pytest.mark.parametrize("what", ["asset", "xcom"])
async def test_a_name_that_no_database_takes_harms_only_its_task(start, name, what):
    alias = AssetAlias("any")

    @task(outlets=[alias])
    async def odd(outlet_events=None, ti=None):
        if what == "asset":
            outlet_events[alias].add(Asset(name="odd", uri=f"x://{name}"))
        else:
            ti.xcom_push(name, 1)

    with DAG("d") as pipeline:
        odd()
    async with start(pipeline) as rt:
        assert (await (await rt.trigger("d")).wait()).state == "failed"


async def test_a_dag_deleted_with_a_callback_owed_can_come_back(start, clock):
    gate = Gate()

    async def report(context):
        await gate()

    options = {"start_date": "2029-12-31T23:00Z", "catchup": True, "on_success_callback": report}
    with DAG("d", schedule="@hourly", **options) as pipeline:
        EmptyOperator(task_id="only")
    async with start(pipeline) as rt:
        await gate.holds(1)
        await rt.delete_dag("d")
    gate.open()
    async with start(pipeline) as rt:
        await clock.advance(1)
        assert [run.state for run in (await rt.list_runs("d")).items] == ["success"]


@pytest.mark.parametrize(
    "ask",
    [
        lambda rt, run: rt.mark("d", "r", "work", None),
        lambda rt, run: rt.set_pool("p", 1, include_deferred=None),
        lambda rt, run: rt.cancel_backfill("1"),
        lambda rt, run: run.why("work", "0"),
    ],
)
async def test_an_argument_of_the_wrong_type_is_refused_before_the_tick(start, ask):
    with DAG("d") as pipeline:
        Gate().task("work")
    async with start(pipeline) as rt:
        with pytest.raises(InvalidInput):
            await ask(rt, await rt.trigger("d", run_id="r"))
        assert rt.is_leader


async def test_the_virtual_clock_wakes_all_that_sleep_until_one_moment():
    clock = VirtualClock(patience=3600)
    ready = clock.now() + 60

    @task.sensor(mode="poke", poke_interval=60)
    async def waits(x):
        return clock.now() >= ready

    with DAG("d") as pipeline:
        waits.expand(x=[1, 2])
    async with sandbox(pipeline, clock=clock) as rt:
        run = await rt.trigger("d")
        await asyncio.wait_for(clock.advance(60), 30)
        assert (await run.refresh()).state == "success"


@pytest.mark.parametrize("is_mapped", [False, True])
async def test_a_retry_waits_for_an_upstream_that_was_cleared(start, clock, is_mapped):
    gate, seen = Gate(), []

    @task
    async def source(ti=None):
        if ti.try_number > 1:
            await gate()
        return [ti.try_number]

    @task(retries=1, retry_delay=60)
    async def use(x, ti=None):
        seen.append((x, ti.idempotency_key))
        assert ti.try_number > 1

    with DAG("d") as pipeline:
        use.expand(x=source()) if is_mapped else use(source())
    async with start(pipeline) as rt:
        run = await rt.trigger("d", run_id="r")
        await clock.advance(1)
        await rt.clear("d", "r", "source")
        await clock.advance(600)
        gate.open()
        await run.result()
        assert await history(run, "use", 0 if is_mapped else -1) == ["failed", "success"]
    assert seen[1] == (2 if is_mapped else [2], seen[0][1])


async def test_a_cleared_task_that_waits_for_a_slot_waits_for_a_cleared_upstream_too(start, clock):
    gate = Gate()
    with DAG("d") as pipeline:
        gate.task("first") >> gate.task("second", pool="p")
    gate.open()
    async with start(pipeline) as rt:
        await rt.set_pool("p", 1)
        run = await (await rt.trigger("d", run_id="r")).wait()
        gate.opened.clear()
        await rt.set_pool("p", 0)
        await rt.clear("d", "r", "second")
        await rt.clear("d", "r", "first")
        await rt.set_pool("p", 1)
        await clock.advance()
        assert await states(run) == {"first": "running", "second": "none"}


class LosesOne(Executor):
    """Loses the first workload. The second takes ten seconds."""

    has_lost = False

    async def execute(self, workload):
        channel, has_lost, self.has_lost = self.host.channel(workload), self.has_lost, True
        if has_lost:
            await self.host.claim(workload)
        await channel.sleep_until(channel.now() + (10 if has_lost else 10_000))
        return Succeeded()


async def test_time_lost_in_a_queue_does_not_count_toward_the_timeout(start, clock):
    with DAG("d") as pipeline:
        fails_while([], executor="far", execution_timeout=timedelta(seconds=30))
    async with start(pipeline, executors={"far": {"class": LosesOne}}, start_timeout=100) as rt:
        run = await rt.trigger("d")
        await clock.advance(200)
        assert await history(run, "flaky") == ["success"]


async def test_a_cancelled_run_does_not_wait_for_the_past_to_tear_down(start):
    gate, broken = Gate(), [True]
    with DAG("d") as pipeline:
        gate.task("work") >> fails_while(broken, depends_on_past=True).as_teardown()
    gate.open()
    async with start(pipeline) as rt:
        await (await rt.trigger("d", logical_date="2029-01-01")).wait()
        gate.opened.clear()
        run = await rt.trigger("d", logical_date="2029-01-02")
        await run.cancel()
        assert (await run.wait(30)).state == "cancelled"


async def test_runs_that_wait_for_the_past_read_the_store_a_few_times_each(start, monkeypatch):
    reads, previous_run, gate = [], subscriptions.previous_run, Gate()
    monkeypatch.setattr(
        subscriptions, "previous_run", lambda *a, **k: reads.append(a) or previous_run(*a, **k)
    )
    with DAG("d") as pipeline:
        gate.task("work", depends_on_past=True)
    async with start(pipeline) as rt:
        runs = [await rt.trigger("d", logical_date=f"{1900 + n}-01-01") for n in range(60)]
        gate.open()
        await runs[-1].result()
    assert gate.most == 1 and len(reads) < 8 * 60


async def test_a_run_gives_way_to_an_earlier_one_once_its_mapped_task_is_done(start, clock):
    @task(max_active_tis_per_dagrun=1)
    async def each(x):
        await gate()

    gate = Gate()
    with DAG("d", max_active_runs=1) as pipeline:
        each.expand(x=[1, 2])
        fails_while([], depends_on_past=True)
    async with start(pipeline) as rt:
        await rt.trigger("d", run_id="first", logical_date="2029-01-01")
        later = await rt.trigger("d", run_id="later", logical_date="2029-01-03")
        await rt.mark("d", "first", None, "failed")
        await rt.trigger("d", run_id="between", logical_date="2029-01-02")
        await rt.mark("d", "first", None, "success")
        await clock.advance()
        gate.open()
        await later.result(30)


async def test_a_single_run_that_was_stopped_goes_on_when_asked_for_again(db):
    gate = Gate()
    with DAG("d") as pipeline:
        gate.task("work")
    async with SoloRuntime(db, pipeline, shutdown_grace=0) as rt:
        await rt.trigger("d", run_id="r")
        await gate.holds(1)
    gate.open()
    async with SoloRuntime(db, pipeline) as rt:
        await (await rt.trigger("d", run_id="r")).result(30)


async def test_why_names_what_a_trigger_waits_for(start, tmp_path):
    with DAG("d") as pipeline:
        FileSensor(task_id="file", filepath=tmp_path / "*.csv")
        SignalSensor(task_id="signal", name="paid")
        ApprovalOperator(task_id="approval", subject="Ship it?")
        ExternalTaskSensor(task_id="other", external_dag_id="orders")
    expected = {"file": "*.csv'", "signal": "'paid'", "approval": "approve", "other": "'orders'"}
    async with start(pipeline, DAG("orders")) as rt:
        run = await rt.trigger("d", run_id="r")
        for task_id, words in expected.items():
            await reaches(run, task_id, "deferred")
            assert words in await run.why(task_id)
        with pytest.raises(NotFound, match="Did you mean 'approval'"):
            await rt.decide("d", "r", "aproval", True)
