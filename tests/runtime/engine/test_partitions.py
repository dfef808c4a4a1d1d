"""DAGs that run once for each partition: in any order, across restarts, and after corrections."""

import asyncio
import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from runtime import Client
from runtime.errors import Conflict, InvalidInput
from runtime.sdk import (
    DAG,
    AllowedKeyMapper,
    Asset,
    AssetAlias,
    CronPartitionTimetable,
    DagDefinitionError,
    DayWindow,
    EmptyOperator,
    FanOutMapper,
    MinimumCount,
    PartitionedAssetTimetable,
    PartitionedAtRuntime,
    PartitionMapper,
    PythonSensor,
    RollupMapper,
    StartOfDayMapper,
    StartOfWeekMapper,
    WeekWindow,
    durable,
    task,
)

pytestmark = pytest.mark.usefixtures("patient")

rates, orders = Asset("rates", "s3://bank/rates"), Asset("orders", "s3://shop/orders")
BY_DAY = RollupMapper(upstream_mapper=StartOfDayMapper(), window=DayWindow())
HOURS = [f"2029-12-01T{hour:02}:00:00" for hour in range(24)]


def consumer(seen, assets=rates & orders, mapper=None, *, dag_id="report", gate=None, outlets=()):
    schedule = PartitionedAssetTimetable(assets=assets, default_partition_mapper=mapper)
    with DAG(dag_id, schedule=schedule) as dag:

        @task(outlets=list(outlets))
        async def use(partition_key, triggering_asset_events):
            events = [event for each in triggering_asset_events.values() for event in each]
            seen.append((partition_key, sum(event.extra.get("n", 0) for event in events)))
            if gate:
                await gate.wait()

        use()
    return dag


def producer(asset, cron="0 0 * * *", **options):
    with DAG(asset.name, schedule=CronPartitionTimetable(cron, **options)) as dag:

        @task(outlets=[asset])
        async def write(partition_key, partition_date):
            return [partition_key, partition_date]

        write()
    return dag


async def emit(rt, clock, asset, key, n=1):
    await rt.emit_asset_event(asset.uri, {"n": n}, partition_key=key)
    await clock.advance()


async def test_a_key_runs_once_all_inputs_have_it_and_again_after_a_correction(start, clock):
    seen = []
    async with start(consumer(seen)) as rt:
        await emit(rt, clock, rates, "dec-1", 1)
        await emit(rt, clock, orders, "dec-4", 40)
        assert await rt.why_partition("report", "dec-1") == "It waits for s3://shop/orders."
    async with start(consumer(seen)) as rt:
        await emit(rt, clock, orders, "dec-1", 10)
        assert seen == [("dec-1", 11)]
        await emit(rt, clock, rates, "dec-1", 2)
        assert seen == [("dec-1", 11), ("dec-1", 12)]
        assert [each.key for each in await rt.list_pending_keys("report")] == ["dec-4"]
        assert "success" in await rt.why_partition("report", "dec-1")
        assert "rates and s3://shop/orders" in await rt.why_partition("report", "dec-9")


@pytest.mark.parametrize("seed", range(2))
async def test_any_order_and_restarts_end_with_the_newest_of_every_input(start, clock, seed):
    chance, seen, newest = random.Random(seed), [], {}
    events = [(asset, key) for asset in (rates, orders) for key in "abcdef"]
    events += chance.choices(events, k=8)
    chance.shuffle(events)
    for part in events[:7], events[7:13], events[13:]:
        async with start(consumer(seen)) as rt:
            for asset, key in part:
                newest[asset, key] = n = chance.randrange(10**6)
                await rt.emit_asset_event(asset.uri, {"n": n}, partition_key=key)
    async with start(consumer(seen)) as rt:
        await clock.advance()
        assert dict(seen) == {key: newest[rates, key] + newest[orders, key] for key in "abcdef"}
        assert len((await rt.list_runs("report")).items) <= 6 + 8


async def test_corrections_during_a_run_share_one_rerun(start, clock):
    seen, gate, clock.patience = [], asyncio.Event(), 0.1
    async with start(consumer(seen, rates, gate=gate)) as rt:
        for n in 1, 2, 3:
            await emit(rt, clock, rates, "a", n)
        assert "run for this key" in await rt.why_partition("report", "a")
        gate.set()
        clock.patience = 60
        await clock.advance()
        assert seen == [("a", 1), ("a", 3)]


async def test_a_correction_that_comes_by_two_ways_causes_one_rerun(start, clock):
    seen = []
    middle = consumer([], rates, dag_id="middle", outlets=[orders])
    async with start(producer(rates), middle, consumer(seen)) as rt:
        for times in 1, 2:
            await rt.trigger("rates", partition_key=HOURS[0])
            await clock.advance()
            assert len(seen) == times
        (run, _) = await rt.list_runs("report")
        assert run.partition_date == datetime(2029, 12, 1, tzinfo=UTC)


@pytest.mark.parametrize("at_once", [256, 2])
async def test_keys_that_a_backfill_holds_run_once_it_is_cancelled(
    start, clock, monkeypatch, at_once
):
    monkeypatch.setattr("runtime.engine.partitions.AT_ONCE", at_once)
    seen, keys, stuck = [], list("abcde"), Asset("stuck")
    with DAG("rates", schedule=PartitionedAtRuntime(), params={"wait": 0}) as slow:
        wait = PythonSensor(task_id="wait", python_callable=lambda params: not params["wait"])
        wait >> task(lambda: None, task_id="write", outlets=[stuck])()
    async with start(slow, consumer(seen, stuck & orders)) as rt:
        for key in keys:
            await emit(rt, clock, orders, key, 1)
        await rt.backfill("rates", partition_keys=keys)
        await clock.advance()
        plan = await rt.backfill("rates", partition_keys=keys, redo="all", conf={"wait": 1})
        for key in keys:
            await emit(rt, clock, orders, key, 2)
        assert "made again" in await rt.why_partition("report", "e")
        assert sorted(seen) == [(key, 1) for key in keys]
        await rt.cancel_backfill(plan.id)
        await clock.advance(1)
        assert sorted(seen[5:]) == [(key, 2) for key in keys]


async def test_a_span_of_dates_is_in_the_zone_of_the_keys(start):
    async with start(consumer([], rates, StartOfDayMapper(timezone="Asia/Tokyo"))) as rt:
        plan = await rt.backfill("report", "2029-12-01", "2029-12-02")
        assert [date.partition_key for date in plan.dates] == ["2029-12-01", "2029-12-02"]
        (run,) = await rt.list_runs("report", since="2029-12-02")
        assert run.partition_key == "2029-12-02"


async def test_a_day_waits_for_its_hours_and_their_backfill_reruns_it_once(start, clock):
    seen = []
    async with start(producer(rates, "0 * * * *"), consumer(seen, rates, BY_DAY)) as rt:
        await rt.backfill("rates", HOURS[0], HOURS[21])
        await clock.advance()
        assert await rt.why_partition("report", "2029-12-01") == (
            f"It waits for s3://bank/rates (22 of 24 have come; missing {HOURS[22]}, {HOURS[23]})."
        )
        plan = await rt.backfill("rates", partition_keys=HOURS[21:])
        assert [date.action for date in plan.dates] == ["skip", "create", "create"]
        await clock.advance()
        assert seen == [("2029-12-01", 0)]
        await rt.backfill("rates", HOURS[0], HOURS[23], redo="all", max_active_runs=2)
        await clock.advance()
        assert len(seen) == 2
        newest = (await rt.list_runs("report")).items[0]
        assert len((await rt.list_starting_events("report", newest.run_id)).items) == 24


async def test_a_late_member_reruns_a_window_that_ran_without_it(start, clock):
    seen, window = [], {"upstream_mapper": StartOfDayMapper(), "window": DayWindow()}
    async with start(
        consumer(seen, rates, RollupMapper(**window, wait_policy=MinimumCount(2)))
    ) as rt:
        for hour in HOURS[:3]:
            await emit(rt, clock, rates, hour)
        assert seen == [("2029-12-01", 2), ("2029-12-01", 3)]


async def test_without_a_window_each_event_is_consumed_once(start, clock):
    seen = []
    async with start(consumer(seen, rates, StartOfDayMapper())) as rt:
        for n, hour in enumerate(HOURS[:3]):
            await emit(rt, clock, rates, hour, 10**n)
        assert [total for _, total in seen] == [1, 10, 100]


async def test_a_backfill_ahead_of_the_schedule_takes_its_partitions(start, clock):
    dag = producer(rates, run_offset=-1, key_format="%Y-%m-%d")
    async with start(dag) as rt:
        await rt.pause("rates")
        await clock.advance_to("2030-01-02T12:00:00Z")
        plan = await rt.backfill("rates", "2029-12-31", "2030-01-05")
        assert [date.partition_key for date in plan.dates] == ["2029-12-31", "2030-01-01"]
    async with start(dag) as rt:
        await rt.unpause("rates")
        await clock.advance_to("2030-01-03T12:00:00Z")
        runs = await rt.list_runs("rates")
        assert [(run.kind, run.partition_key, run.logical_date) for run in runs] == [
            ("scheduled", "2030-01-02", None),
            ("backfill", "2030-01-01", None),
            ("backfill", "2029-12-31", None),
        ]
        (view,) = await rt.list_runs("rates", partition_key="2030-01-02")
        run = await rt.get_run("rates", view.run_id)
        assert await run.xcom("write") == ["2030-01-02", datetime(2030, 1, 2, tzinfo=UTC)]
        assert len((await rt.list_runs("rates", since="2030-01-01")).items) == 2


async def test_a_run_by_hand_takes_what_has_come_for_its_key(start, clock):
    seen = []
    async with start(consumer(seen, mapper=StartOfDayMapper())) as rt:
        await emit(rt, clock, rates, HOURS[0], 1)
        await emit(rt, clock, rates, "2029-12-02T00:00:00", 2)
        await rt.trigger("report", partition_key="2029-12-01")
        await clock.advance()
        await rt.backfill("report", "2029-12-01", "2029-12-03", max_active_runs=1)
        await clock.advance()
        assert seen == [("2029-12-01", 1), ("2029-12-02", 2), ("2029-12-03", 0)]
        assert not await rt.list_pending_keys("report")


async def test_bad_keys_are_refused(start):
    with DAG("plain") as plain:
        EmptyOperator(task_id="a")
    async with start(plain, producer(rates), consumer([])) as rt:
        for call, words in (
            (lambda: rt.trigger("plain", partition_key="a"), "has no partitions"),
            (lambda: rt.backfill("plain", partition_keys=["a"]), "has no partitions"),
            (lambda: rt.why_partition("plain", "a"), "has no partitions"),
            (lambda: rt.trigger("rates", partition_key="monday"), "does not match format"),
            (lambda: rt.backfill("rates", partition_keys=["monday"]), "does not match format"),
            (lambda: rt.backfill("rates", HOURS[0], partition_keys=HOURS), "either"),
            (lambda: rt.backfill("report", HOURS[0], HOURS[1]), "Name the keys"),
            (lambda: rt.trigger("report", partition_key=" "), "1 to 250"),
            (lambda: rt.emit_asset_event("rates", partition_key="a\0"), "1 to 250"),
        ):
            with pytest.raises(InvalidInput, match=words):
                await call()
        await rt.trigger("report", run_id="one", partition_key="a")
        with pytest.raises(Conflict, match="another partition key"):
            await rt.trigger("report", run_id="one", partition_key="b")


async def test_events_that_a_mapper_refuses_are_mapped_by_the_next_version(start, clock):
    seen = []
    async with start(consumer(seen, rates, AllowedKeyMapper(["eu"]))) as rt:
        await emit(rt, clock, rates, "us")
        (refused,) = await rt.list_pending_keys("report")
        assert refused.key is None and "'us'" in refused.why and "allowed keys" in refused.why
    async with start(consumer(seen, rates, AllowedKeyMapper(["eu", "us"]))) as rt:
        await clock.advance()
        assert seen == [("us", 1)]
        assert not await rt.list_pending_keys("report")


async def test_a_new_version_repeats_no_key_and_frees_those_that_waited(start, clock):
    seen = []
    mapper = FanOutMapper(upstream_mapper=StartOfWeekMapper(), window=WeekWindow())
    schedule = {"partition_mapper_config": {rates: mapper}}
    with DAG("report", schedule=PartitionedAssetTimetable(rates & orders, **schedule)) as first:
        EmptyOperator(task_id="use")
    async with start(first) as rt:
        await emit(rt, clock, rates, "2029-12-03T00:00:00")
        await emit(rt, clock, orders, "2029-12-04")
    async with start(consumer(seen, rates, mapper)) as rt:
        await clock.advance()
        assert sorted(key[-2:] for key, _ in seen) == ["03", "05", "06", "07", "08", "09"]


async def test_a_mapper_of_ones_own_that_fails_stops_nothing_else(start, clock):
    class Lower(PartitionMapper):
        def to_downstream(self, key):
            if key == "EXIT":
                raise SystemExit(1)
            return 7 if key == "SEVEN" else key.lower()

    seen = []
    async with start(consumer(seen, rates, Lower())) as rt:
        for key in "EXIT", "SEVEN", "EU":
            await emit(rt, clock, rates, key)
        assert seen == [("eu", 1)]


async def test_events_wait_for_a_scheduler_and_for_the_end_of_a_pause(db, start, clock):
    seen = []
    dags = consumer(seen, Asset.ref(name="rates")), producer(rates)
    async with start(*dags) as rt:
        await rt.pause("report")
    async with Client(db) as client:
        await client.emit_asset_event(rates.uri, {"n": 1}, partition_key="a")
        await client.emit_asset_event("rates", {"n": 2}, partition_key="b")
    async with start(*dags) as rt:
        await clock.advance()
        assert "paused" in await rt.why_partition("report", "a")
        await rt.unpause("report")
        await clock.advance()
        assert sorted(seen) == [("a", 1), ("b", 2)]


async def test_many_keys_wait_in_the_store_and_run_within_the_limits(start, clock):
    with DAG("both", schedule=PartitionedAtRuntime()) as both:

        @task(outlets=[rates, orders])
        async def write(outlet_events):
            outlet_events[rates].add_partitions(map(str, range(700)))
            outlet_events[orders].add_partitions(map(str, range(660, 720)))

        write()
    seen = []
    async with start(both, consumer(seen)) as rt:
        await rt.trigger("both")
        await clock.advance()
        assert sorted(int(key) for key, _ in seen) == list(range(660, 700))
        first = await rt.list_pending_keys("report", limit=600)
        rest = await rt.list_pending_keys("report", after=first.next)
        assert len({each.key for each in (*first, *rest)}) == 680


async def test_a_reference_by_name_is_the_asset_wherever_one_may_stand(start, clock):
    reference = Asset.ref(name="rates")
    with DAG("defines") as defines:
        EmptyOperator(task_id="write", outlets=[rates])
    with DAG("refers") as refers:
        task(lambda: None, task_id="write", outlets=[reference])()
    with DAG("reads", schedule=[reference]) as reads:

        @task(inlets=[reference])
        async def read(inlet_events, triggering_asset_events):
            found = inlet_events[reference], triggering_asset_events[reference]
            return [[event.uri for event in events] for events in found]

        read()
    async with start(defines, refers, reads) as rt:
        await rt.trigger("refers")
        await clock.advance()
        run = await rt.find_run("reads")
        assert await run.xcom("read") == [[rates.uri], [rates.uri]]


@pytest.mark.parametrize(("day", "hours"), [("2029-10-28", 25), ("2029-03-25", 23)])
async def test_a_local_day_waits_for_all_its_hours_whatever_their_offset(start, clock, day, hours):
    seen, berlin = [], ZoneInfo("Europe/Berlin")
    days = StartOfDayMapper(timezone=berlin, input_format="%Y-%m-%dT%H:%M:%S%z")
    mapper = RollupMapper(upstream_mapper=days, window=DayWindow())
    midnight = datetime.fromisoformat(day).replace(tzinfo=berlin).astimezone(UTC)
    keys = [(midnight + timedelta(hours=n)).isoformat() for n in range(hours)]
    late = keys.pop(2)  # In October, the first time that it is two o'clock.
    async with start(consumer(seen, rates, mapper)) as rt:
        for key in keys:
            await rt.emit_asset_event(rates.uri, {"n": 1}, partition_key=key)
        await clock.advance()
        assert f"{hours - 1} of {hours} have come" in await rt.why_partition("report", day)
        await emit(rt, clock, rates, late)
        assert seen == [(day, hours)]


async def test_a_partition_that_a_mapped_task_writes_is_consumed_once_whole(start, clock):
    seen = []
    with DAG("shards", schedule=PartitionedAtRuntime()) as shards:

        @task(outlets=[rates])
        async def write(minutes):
            await durable.sleep(60 * minutes)

        write.expand(minutes=[1, 2, 3])
    async with start(shards, consumer(seen, rates)) as rt:
        for runs in (1, 2):
            await rt.trigger("shards", partition_key="a")
            await clock.advance(150)
            assert "mapped task" in await rt.why_partition("report", "a")
            await clock.advance(60)
            assert len(seen) == runs


async def test_a_repair_has_the_correction_that_a_new_mapper_sends_elsewhere(start, clock):
    seen = []
    async with start(consumer(seen, rates)) as rt:
        await emit(rt, clock, rates, HOURS[5], 1)
        await rt.deploy(consumer(seen, rates, StartOfDayMapper()))
        await emit(rt, clock, rates, HOURS[5], 2)
        await rt.repair()
        await clock.advance()
        assert seen == [(HOURS[5], 1), ("2029-12-01", 2), (HOURS[5], 2)]
        assert (await rt.stale()).runs == []


async def test_a_triggered_key_has_the_date_that_its_schedule_gives_it(start):
    async with start(producer(rates, "30 6 * * *", key_format="%Y-%m-%d")) as rt:
        await rt.trigger("rates", partition_key="2029-12-01")
        (run,) = await rt.list_runs("rates", partition_key="2029-12-01")
        assert run.partition_date == datetime(2029, 12, 1, 6, 30, tzinfo=UTC)


async def test_cleaning_keeps_what_waits_and_deleting_the_dag_does_not(start, clock):
    seen = []
    async with start(consumer(seen)) as rt:
        await emit(rt, clock, rates, "a")
        await clock.advance(86_400)
        await rt.clean("2030-01-01T12:00:00Z")
        await emit(rt, clock, orders, "a")
        await emit(rt, clock, orders, "b")
        assert seen == [("a", 2)]
        await rt.delete_dag("report")
    async with start(consumer(seen)) as rt:
        assert not await rt.list_pending_keys("report")
        await emit(rt, clock, rates, "b")
        assert seen == [("a", 2)]


async def test_a_correction_finds_the_other_inputs_after_its_run_was_cleaned(start, clock):
    seen = []
    async with start(consumer(seen)) as rt:
        await emit(rt, clock, rates, "a", 1)
        await emit(rt, clock, rates, "a", 2)
        await emit(rt, clock, orders, "a", 10)
        await clock.advance(86_400)
        gone = await rt.clean("2030-01-01T12:00:00Z")
        assert (gone["dag_run"], gone["asset_event"]) == (1, 1)
        await emit(rt, clock, orders, "a", 20)
        assert seen == [("a", 12), ("a", 22)]
        await rt.delete_dag("report")
        await clock.advance(86_400)
        assert (await rt.clean("2030-01-02T12:00:00Z"))["asset_event"] == 3


def test_a_schedule_that_could_never_run_is_refused():
    for options, words in (
        ({"partition_mapper_config": {orders: BY_DAY}}, "not among `assets`"),
        ({"default_partition_mapper": StartOfDayMapper}, "is not a mapper"),
        ({"assets": AssetAlias("any")}, "has no partitions"),
    ):
        with pytest.raises(DagDefinitionError, match=words):
            DAG("a", schedule=PartitionedAssetTimetable(**{"assets": rates} | options))
