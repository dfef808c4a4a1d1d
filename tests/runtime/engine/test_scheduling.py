"""Catch-up, backfills, waiting on the past, assets, deadlines and callbacks."""

from datetime import UTC, datetime, timedelta

import pytest

from runtime import InvalidInput
from runtime.sdk import DAG, Asset, DeadlineAlert, DeadlineReference, task
from runtime.testing import sandbox
from tests.runtime.engine.helpers import Gate, reaches
from tests.support import eventually


def daily(seen, broken=(), task_options=None, **options):
    @task(**task_options or {})
    async def work(ds=None):
        seen.append(ds[-5:])
        if ds[-5:] in broken:
            raise ValueError(ds)

    options.setdefault("start_date", datetime(2029, 12, 27, tzinfo=UTC))
    with DAG("daily", schedule="@daily", **options) as pipeline:
        work()
    return pipeline


async def test_catch_up_makes_each_run_once_across_restarts(start, clock):
    seen = []
    for _ in range(3):
        async with start(daily(seen, catchup=True, max_active_runs=1)):
            await clock.advance(timedelta(hours=12))
    assert seen == ["12-27", "12-28", "12-29", "12-30", "12-31", "01-01"]


async def test_a_backfill_previews_runs_in_order_and_redoes_what_is_asked(start, clock):
    seen, broken = [], {"12-02"}
    async with start(daily(seen, broken, is_paused_upon_creation=True)) as rt:
        span = "daily", "2029-12-01", "2029-12-03"
        preview = await rt.backfill(*span, dry_run=True)
        assert [date.action for date in preview.dates] == ["create"] * 3
        assert not await rt.list_runs()
        first = await rt.backfill(*span, reverse=True, max_active_runs=1)
        await clock.advance()
        assert seen == ["12-03", "12-02", "12-01"]
        assert (await rt.get_backfill(first.id)).runs == {"success": 2, "failed": 1}
        broken.clear()
        for redo, actions in {"none": "sss", "failed": "srs", "all": "rrr"}.items():
            plan = await rt.backfill(*span, redo=redo)
            await clock.advance()
            assert "".join(date.action[0] for date in plan.dates) == actions
        assert [run.state for run in await rt.list_runs()] == ["success"] * 3
        with pytest.raises(InvalidInput, match="no logical date in that span"):
            await rt.backfill("daily", "2031-01-01", "2031-02-01")


async def test_a_redo_takes_the_backfills_conf_and_without_one_keeps_its_own(start, clock):
    seen = []
    with DAG("daily", schedule="@daily", is_paused_upon_creation=True) as pipeline:

        @task
        async def export(dag_run=None):
            seen.append(dag_run.conf["client"])

        export()
    async with start(pipeline) as rt:
        for conf in ({"client": "all"}, {"client": "acme"}, None):
            await rt.backfill("daily", "2029-12-01", "2029-12-01", redo="all", conf=conf)
            await clock.advance()
        assert [run.conf for run in await rt.list_runs()] == [{"client": "acme"}]
    assert seen == ["all", "acme", "acme"]


async def test_the_schedule_passes_over_a_date_that_a_backfill_took(start, clock):
    seen = []
    pipeline = daily(seen, catchup=True, is_paused_upon_creation=True)
    async with start(pipeline) as rt:
        await rt.backfill("daily", "2029-12-29", "2029-12-30")
        await clock.advance()
    async with start(pipeline) as rt:
        await rt.unpause("daily")
        await clock.advance()
    assert sorted(seen) == ["12-27", "12-28", "12-29", "12-30", "12-31"]


async def test_a_backfill_survives_a_restart_yields_to_current_runs_and_cancels(start):
    gate = Gate()
    with DAG("d", schedule="@daily", max_active_runs=1) as pipeline:
        gate.task("work")
    async with start(pipeline) as rt:
        plan = await rt.backfill("d", "2029-12-01", "2029-12-10", max_active_runs=2)
        await gate.holds(2)
    async with start(pipeline) as rt:
        await rt.trigger("d", run_id="now")
        await gate.holds(3)
        assert (await rt.get_backfill(plan.id)).runs == {"running": 2, "queued": 8}
        await rt.cancel_backfill(plan.id)
        await gate.holds(1)
        assert (await rt.get_backfill(plan.id)).runs == {"cancelled": 10}


async def test_a_run_that_waits_on_the_past_gives_way_to_the_run_it_waits_for(start, clock):
    seen, broken = [], {"12-30"}
    options = {"start_date": datetime(2029, 12, 30, tzinfo=UTC), "max_active_runs": 1}
    async with start(daily(seen, broken, {"depends_on_past": True}, catchup=True, **options)) as rt:
        await clock.advance()
        second, first = await rt.list_runs()
        assert (first.state, second.state) == ("failed", "running")
        blocked = await rt.get_run("daily", second.run_id)
        assert "depends_on_past" in await blocked.why("work")
        broken.clear()
        await rt.clear("daily", first.run_id)
        await blocked.result()
    assert seen == ["12-30", "12-30", "12-31"]


async def test_wait_for_downstream_waits_for_the_task_below_in_the_previous_run(start):
    gate = Gate()

    @task(wait_for_downstream=True)
    async def first():
        pass

    with DAG("d") as pipeline:
        first() >> gate.task("second")
    async with start(pipeline) as rt:
        await rt.trigger("d", logical_date="2029-01-01")
        later = await rt.trigger("d", logical_date="2029-01-02")
        await gate.holds(1)
        assert "previous run" in await later.why("first")
        gate.open()
        await later.result()


async def test_failures_in_a_row_pause_a_dag(start, clock):
    seen, broken = [], {"12-27", "12-28", "12-29"}
    options = {"catchup": True, "max_active_runs": 1, "max_consecutive_failed_dag_runs": 2}
    async with start(daily(seen, broken, **options)) as rt:
        await clock.advance()
        assert (seen, (await rt.get_dag("daily")).paused) == (["12-27", "12-28"], True)


def consumer(schedule, consumed, gate):
    @task
    async def use(triggering_asset_events=None):
        events = triggering_asset_events.values()
        consumed.append(sorted(event.extra.get("n", 0) for each in events for event in each))
        await gate()

    with DAG("consumer", schedule=schedule, max_active_runs=1) as pipeline:
        use()
    return pipeline


async def test_events_during_a_run_are_all_consumed_by_the_next(start, clock):
    gate, consumed, orders = Gate(), [], Asset("s3://shop/orders")
    async with start(consumer(orders, consumed, gate)) as rt:
        await rt.emit_asset_event(orders.uri, {"n": 1})
        await gate.holds(1)
        for number in (2, 3, 4):
            await rt.emit_asset_event(orders.uri, {"n": number})
    gate.open()
    async with start(consumer(orders, consumed, gate)) as rt:
        await eventually(lambda: len(consumed) == 3)
        await clock.advance(3600)
        assert len(await rt.list_runs()) == 2
    assert consumed == [[1], [1], [2, 3, 4]]


async def test_a_condition_on_assets_waits_for_all_that_it_needs(start, clock):
    gate, consumed, (a, b, c) = Gate(), [], (Asset(f"s3://shop/{name}") for name in "abc")
    gate.open()

    @task(outlets=[a])
    async def produce():
        pass

    with DAG("producer") as producer:
        produce()
    async with start(producer, consumer(a & (b | c), consumed, gate)) as rt:
        await (await rt.trigger("producer")).result()
        await clock.advance()
        assert not await rt.list_runs("consumer")
        await rt.emit_asset_event(c.uri, {"n": 7})
        await eventually(lambda: consumed == [[0, 7]])
        assert [event.dag_id for event in await rt.list_asset_events()] == [None, "producer"]


async def test_a_deadline_calls_back_once_and_only_if_the_run_is_late(start, clock):
    gate, late = Gate(), []

    async def alarm(context):
        late.append(context["run_id"])

    deadline = DeadlineAlert(DeadlineReference.DAGRUN_QUEUED_AT, timedelta(minutes=5), alarm)
    with DAG("d", deadline=deadline) as pipeline:
        gate.task("work")
    async with start(pipeline) as rt:
        await rt.trigger("d", run_id="slow")
        await clock.advance(300)
    gate.open()
    async with start(pipeline) as rt:
        await rt.trigger("d", run_id="quick")
        await clock.advance(3600)
    assert late == ["slow"]


async def test_a_callback_that_is_cut_off_runs_again_and_a_failing_one_harms_nothing(start):
    gate = Gate()

    async def fails(context):
        raise ValueError("in a callback")

    async def report(context):
        await gate(context["reason"])

    @task(on_success_callback=fails)
    async def work():
        pass

    with DAG("d", on_success_callback=report) as pipeline:
        work()
    async with start(pipeline) as rt:
        run = await rt.trigger("d")
        await gate.holds(1)
        await reaches(run, "work", "success")
        assert "in a callback" in await eventually(lambda: run.log("work"))
    gate.open()
    for _ in range(2):
        async with start(pipeline, shutdown_grace=30):
            pass
    assert gate.entered == ["success", "success"]


async def test_the_sandbox_replaces_a_body_and_puts_it_back(clock):
    seen, stand_in = [], []
    pipeline = daily(seen)

    async def fake(ds=None):
        stand_in.append(ds)

    async with sandbox(pipeline, clock=clock, replace={"work": fake}):
        await clock.advance()
    async with sandbox(pipeline, clock=clock):
        await clock.advance()
    assert (stand_in, seen) == (["2029-12-31"], ["12-31"])
