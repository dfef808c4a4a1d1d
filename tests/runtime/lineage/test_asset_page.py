"""How an asset stands: its neighbours, and its partitions as a calendar or a list."""

from datetime import UTC, datetime, timedelta

import pytest

from runtime.errors import InvalidInput
from runtime.principal import Principal
from runtime.sdk import (
    DAG,
    Asset,
    CronPartitionTimetable,
    PartitionedAssetTimetable,
    StartOfMonthMapper,
    task,
)
from runtime.testing import VirtualClock, sandbox
from tests.support.semantics import semantics

DAY = timedelta(days=1)
raw, clean, report = (Asset(f"s3://lake/{name}") for name in ("raw", "clean", "report"))


def producer(asset, schedule, broken=(), **options):
    with DAG(asset.uri.rpartition("/")[2], schedule=schedule, **options) as dag:

        @task(outlets=[asset])
        async def write(partition_key):
            if partition_key in broken:
                raise ValueError("no file")

        write()
    return dag


def daily(**options):
    return CronPartitionTimetable("0 0 * * *", key_format="%Y-%m-%d", **options)


async def states(rt, asset, **options):
    return {each.key: each.state for each in (await rt.list_partitions(asset.uri, **options)).items}


async def test_days_are_present_failed_missing_or_stale_until_they_are_repaired(db):
    clock, broken = VirtualClock("2030-01-01T12:00:00Z"), {"2030-01-03"}
    dags = (
        producer(raw, daily(), broken, project="lake"),
        producer(clean, PartitionedAssetTimetable(assets=raw), project="lake"),
        producer(report, PartitionedAssetTimetable(assets=clean), project="books"),
    )
    async with sandbox(*dags, clock=clock, db=db) as rt:
        await clock.advance(3 * DAY)
        await rt.pause("*")
        await clock.advance(DAY)
        days = {"2030-01-05": "missing", "2030-01-04": "present"}
        days |= {"2030-01-03": "failed", "2030-01-02": "present"}
        assert list((await states(rt, raw)).items()) == list(days.items())
        found = await rt.list_partitions(raw.uri, state="failed")
        assert (found.grain, found.counts) == ("day", {"present": 2, "failed": 1, "missing": 1})
        assert (await rt.get_run("raw", found.items[0].run_id)).state == "failed"
        assert await states(rt, raw, since="2030-01-04", until="2030-01-04") == {
            "2030-01-04": "present"
        }

        await rt.emit_asset_event(raw.uri, partition_key="2030-01-02")
        await clock.advance()
        days = {"2030-01-04": "present", "2030-01-03": "missing", "2030-01-02": "stale"}
        assert await states(rt, clean) == await states(rt, report) == days
        (stale,) = (await rt.list_partitions(clean.uri, state="stale")).items
        assert "the partition 2030-01-02 of s3://lake/raw" in stale.reasons[0]
        asset = await rt.get_asset(clean.uri)
        assert [(each.dag_id, each.kind) for each in asset.producers + asset.consumers] == [
            ("clean", "outlet"),
            ("report", "schedule"),
        ]
        assert asset.stale_runs == 2

        books = rt.acting_as(Principal("p", projects={"books": "viewer"}))
        asset = await books.get_asset(clean.uri)
        assert (asset.producers, asset.hidden) == ([], 1)
        assert {each.run_id for each in (await books.list_partitions(clean.uri)).items} == {None}
        assert await states(books, raw) == {}

        await rt.repair(clean.uri)
        await clock.advance(60)
        assert await states(rt, report) == days | {"2030-01-02": "present"}


async def test_a_key_that_fails_when_it_is_run_again_is_failed():
    clock, broken = VirtualClock("2030-01-01T12:00:00Z"), set()
    async with sandbox(producer(raw, daily(), broken), clock=clock) as rt:
        await clock.advance(DAY)
        broken.add("2030-01-02")
        await rt.clear("raw", (await rt.find_run("raw", "latest")).run_id)
        await clock.advance(60)
        assert await states(rt, raw) == {"2030-01-02": "failed"}
        await rt.emit_asset_event(raw.uri, partition_key="2030-01-02")
        assert await states(rt, raw) == {"2030-01-02": "present"}


async def test_hours_are_counted_by_the_day_of_their_zone_and_paged_by_months():
    clock = VirtualClock("2030-03-30T22:30:00Z")
    with semantics(refuse_repeated_keys=False):
        hourly = CronPartitionTimetable("0 * * * *", timezone="Europe/Berlin", run_offset=-1)
    async with sandbox(producer(raw, hourly), clock=clock) as rt:
        await rt.emit_asset_event(raw.uri, partition_key="2029-12-31T23:00:00")
        await clock.advance(timedelta(hours=2))
        await rt.pause("raw")
        await clock.advance(DAY)
        found = await rt.list_partitions(raw.uri, limit=2)
        assert (found.grain, found.timezone, found.later) == ("hour", "Europe/Berlin", None)
        assert found.days["2030-03-31"] == {"present": 1, "missing": 22}  # The clocks go forward.
        assert [each.key for each in found.items] == ["2030-04-01T01:00:00", "2030-04-01T00:00:00"]
        assert min(found.days) == "2030-02-01"
        following = await rt.list_partitions(raw.uri, limit=1, after=found.next)
        assert following.items[0].key == "2030-03-31T23:00:00"
        before = await rt.list_partitions(raw.uri, until=found.earlier)
        assert (before.earlier, before.later) == (None, found.since)
        assert before.counts == {"present": 1, "missing": 31 * 24}
        with pytest.raises(InvalidInput, match="later than until"):
            await rt.list_partitions(raw.uri, since="2030-02-01", until="2030-01-01")


async def test_a_month_is_missing_only_once_it_is_over():
    clock = VirtualClock("2030-04-15T00:00:00Z")
    monthly = PartitionedAssetTimetable(assets=raw, default_partition_mapper=StartOfMonthMapper())
    async with sandbox(producer(clean, monthly), clock=clock) as rt:
        await rt.emit_asset_event(raw.uri, partition_key="2030-02-10T00:00:00")
        await clock.advance()
        assert (await rt.list_partitions(clean.uri)).grain == "month"
        assert await states(rt, clean) == {"2030-03": "missing", "2030-02": "present"}


@pytest.mark.parametrize(
    ("keys", "grain", "missing"),
    [
        (["2029-12-29", "2029-12-31"], "day", ["2029-12-30"]),
        (["2029-10", "2029-12"], "month", ["2029-11"]),
        (["2029-12-31T21", "2029-12-31T23"], "hour", ["2029-12-31T22"]),
        (["2029-12-29T06:00:00", "2029-12-31T06:00:00"], "day", ["2029-12-30T06:00:00"]),
        (["2029-12-29", "west"], None, []),
    ],
)
async def test_keys_from_outside_are_times_if_they_look_it(keys, grain, missing):
    async with sandbox(clock=VirtualClock()) as rt:
        for key in keys:
            await rt.emit_asset_event(raw.uri, partition_key=key)
        assert (await rt.list_partitions(raw.uri)).grain == grain
        expected = dict.fromkeys(keys, "present") | dict.fromkeys(missing, "missing")
        assert await states(rt, raw) == expected


async def test_other_keys_are_a_list(db):
    clock = VirtualClock()
    dag = producer(clean, PartitionedAssetTimetable(assets=raw), {"north"})
    async with sandbox(dag, clock=clock, db=db) as rt:
        for key in ("west", "north", "east"):
            await rt.emit_asset_event(raw.uri, partition_key=key)
        await clock.advance()
        first = await rt.list_partitions(clean.uri, limit=2)
        assert [(p.key, p.state) for p in first.items] == [("east", "present"), ("north", "failed")]
        assert await states(rt, clean, after=first.next) == {"west": "present"}
        assert await states(rt, clean, state="failed") == {"north": "failed"}
        with pytest.raises(InvalidInput, match="not taken as times"):
            await rt.list_partitions(clean.uri, since="2030-01-01")


async def test_an_old_partition_makes_nothing_fresh():
    clock = VirtualClock("2030-01-10T12:00:00Z")
    bounded = Asset(raw.uri, fresh_within=DAY)
    async with sandbox(producer(bounded, daily(run_offset=-1)), clock=clock) as rt:

        async def updated():
            await clock.advance(60)
            return (await rt.get_asset(raw.uri)).freshness.updated_at

        await rt.pause("raw")
        await rt.backfill("raw", "2030-01-05", "2030-01-05")
        assert await updated() == datetime(2030, 1, 6, tzinfo=UTC)
        await rt.emit_asset_event(raw.uri, partition_key="2030-01-02")
        assert await updated() == datetime(2030, 1, 6, tzinfo=UTC)
        event = await rt.emit_asset_event(raw.uri, partition_key="2030-01-09")
        assert await updated() == event.at


async def test_the_cause_names_the_partition_that_has_not_come():
    clock = VirtualClock()
    bounded = Asset(report.uri, fresh_within=DAY)
    dags = producer(bounded, PartitionedAssetTimetable(assets=raw & clean)), producer(raw, daily())
    async with sandbox(*dags, clock=clock) as rt:
        await clock.advance(DAY + DAY / 2)
        assert [cause.text for cause in (await rt.get_asset(report.uri)).freshness.causes] == [
            "report waits for s3://lake/clean, for the key 2030-01-02.",
            "No deployed task has s3://lake/clean among its outlets.",
        ]


async def test_a_missing_key_says_what_it_waits_for(db):
    dag = producer(clean, PartitionedAssetTimetable(assets=raw & Asset("rates")))
    async with sandbox(dag, db=db, clock=VirtualClock("2030-01-04T12:00:00Z")) as rt:
        for uri, day in (raw.uri, 1), ("rates", 1), (raw.uri, 2):
            await rt.emit_asset_event(uri, partition_key=f"2030-01-0{day}")
        await rt.clock.advance()
        assert [
            (key.state, key.reasons) for key in (await rt.list_partitions(clean.uri)).items
        ] == [
            ("missing", []),
            ("missing", ["It waits for rates."]),
            ("present", []),
        ]
