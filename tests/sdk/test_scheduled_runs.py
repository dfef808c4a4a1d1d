"""Timetables on the real engine: which runs come to exist as the virtual clock moves."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from runtime.sdk import (
    DAG,
    Asset,
    AssetOrTimeSchedule,
    AssetWatcher,
    CronTriggerTimetable,
    DagRunInfo,
    EmptyOperator,
    EventsTimetable,
    LatestOnlyOperator,
    Timetable,
    WaitSensor,
)
from runtime.testing import VirtualClock, sandbox
from runtime.triggers import BaseEventTrigger
from tests.triggers.waiting import ended, eventually, running, states

DAY = timedelta(days=1)


class Down(BaseEventTrigger):
    async def run(self):
        raise ConnectionError("the queue is down")
        yield


def scheduled(schedule, **options):
    with DAG("ticks", schedule=schedule, **options) as dag:
        EmptyOperator(task_id="go")
    return dag


async def due(rt, form="%m-%d %H:%M", zone=UTC):
    moments = sorted(run.run_after for run in await rt.list_runs("ticks", limit=1000))
    return [moment.astimezone(zone).strftime(form) for moment in moments]


async def test_the_spring_clock_change_loses_and_doubles_no_run(db):
    zone, clock = ZoneInfo("America/Los_Angeles"), VirtualClock("2023-03-12T00:00:00-08:00")
    dag = scheduled("20 */4 * * *", start_date=datetime(2023, 3, 1, tzinfo=zone))
    async with running(db, clock, dag) as rt:
        await clock.advance(timedelta(hours=23))
        hours = ["11 20", "12 00", "12 04", "12 08", "12 12", "12 16", "12 20"]
        assert await due(rt, "%d %H:%M", zone) == [f"{hour}:20" for hour in hours]


@pytest.mark.parametrize(("limit", "late"), [(None, ["01-20"]), (timedelta(hours=1), [])])
async def test_unpausing_runs_at_most_the_latest_missed_tick(db, limit, late):
    clock = VirtualClock("2030-01-01")
    async with running(db, clock, scheduled("@weekly", skip_ticks_later_than=limit)) as rt:
        await clock.advance_to("2030-01-07")
        await rt.pause("ticks")
        await clock.advance_to("2030-01-22")
        await rt.unpause("ticks")
        await clock.advance_to("2030-01-27")
        assert await due(rt, "%m-%d") == ["01-06", *late, "01-27"]


@pytest.mark.parametrize("catchup", [False, True])
@pytest.mark.parametrize("schedule", ["0 */6 * * *", "@daily", DAY])
async def test_a_moving_start_date_loses_and_repeats_no_run(tmp_path, schedule, catchup):
    """Each restart builds the DAG anew; the runs must be those of one that was built once."""

    async def runs_after(name, spans):
        clock = VirtualClock("2030-01-01T01:00")
        for span in spans:
            start = datetime.fromtimestamp(clock.now(), UTC) - DAY
            dag = scheduled(schedule, start_date=start, catchup=catchup)
            async with running(f"sqlite:///{tmp_path}/{name}.db", clock, dag) as rt:
                await clock.advance(span)
                found = await due(rt), len(await rt.list_versions("ticks"))
            await clock.advance(3600)  # Down for an hour, now and then across a tick.
        return found

    runs, versions = await runs_after("moving", [timedelta(hours=10.5)] * 8)
    assert (runs, versions) == await runs_after("steady", [timedelta(hours=91)])
    assert len(runs) >= 3


@pytest.mark.parametrize(("seen", "edited"), [("2030-01-01", 5), ("2030-01-09", 9)])
async def test_catchup_leaves_out_the_dates_before_a_later_start_date(db, seen, edited):
    def starting(day):
        start = datetime(2030, 1, day, tzinfo=UTC)
        return scheduled("@daily", start_date=start, catchup=True, is_paused_upon_creation=True)

    for today in ("2030-01-01", seen):
        async with running(db, VirtualClock(today), starting(1)):
            pass
    clock = VirtualClock("2030-01-10")
    async with running(db, clock, starting(edited)) as rt:
        await rt.unpause("ticks")
        await clock.advance(3600)
        runs = await rt.list_runs("ticks")
        assert min(run.logical_date for run in runs).day == edited


@pytest.mark.parametrize(("catchup", "days"), [(False, "02 05"), (True, "02 03 04 05")])
async def test_catchup_says_what_becomes_of_ticks_missed_while_down(db, catchup, days):
    clock, dag = VirtualClock("2030-01-01T12:00"), scheduled("@daily", catchup=catchup)
    async with running(db, clock, dag):
        await clock.advance(DAY)
    await clock.advance(3 * DAY)
    async with running(db, clock, dag) as rt:
        await clock.advance()
        assert await due(rt, "%d") == days.split()


class EveryNoon(Timetable):
    def next_dagrun_info(self, *, last_automated_data_interval, restriction):
        noon = self.now().at(12)
        return DagRunInfo.exact(noon if noon > self.now() else noon.add(days=1))


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("@once", ["01-01 06:00"]),
        (timedelta(hours=24), ["01-02 00:00", "01-03 00:00"]),
        (EventsTimetable([datetime(2029, 1, 1), datetime(2030, 1, 2, 9)]), ["01-02 09:00"]),
        (EveryNoon(), ["01-01 12:00", "01-02 12:00"]),
    ],
)
async def test_each_kind_of_schedule_makes_its_runs(schedule, expected):
    clock = VirtualClock("2030-01-01T06:00")
    async with sandbox(scheduled(schedule), clock=clock) as rt:
        await clock.advance(2 * DAY)
        assert await due(rt) == expected


async def test_a_continuous_dag_starts_a_run_when_the_last_has_ended():
    with DAG("ticks", schedule="@continuous") as dag:
        WaitSensor(task_id="work", time_to_wait=10)
    clock = VirtualClock()
    async with sandbox(dag, clock=clock) as rt:
        await clock.advance(timedelta(minutes=35))
        assert await due(rt, "%M") == ["00", "10", "20", "30"]


async def test_asset_or_time_runs_for_both():
    timetable = CronTriggerTimetable("0 9 * * *")
    dag = scheduled(AssetOrTimeSchedule(timetable=timetable, assets=[Asset("orders")]))
    clock = VirtualClock()
    async with sandbox(dag, clock=clock) as rt:
        await rt.emit_asset_event("orders")
        await clock.advance(DAY)
        assert await due(rt, "%H") == ["00", "09"]


@pytest.mark.parametrize("schedule", ["@daily", CronTriggerTimetable("@daily")])
async def test_latest_only_lets_the_newest_and_manual_runs_go_on(schedule):
    with DAG("ticks", schedule=schedule, start_date=datetime(2029, 12, 28), catchup=True) as dag:
        LatestOnlyOperator(task_id="latest") >> EmptyOperator(task_id="publish")
    clock = VirtualClock("2030-01-01T00:00")
    async with sandbox(dag, clock=clock) as rt:
        await clock.advance()
        views = sorted(await rt.list_runs("ticks"), key=lambda view: view.run_after)
        *older, newest = [await states(await rt.get_run("ticks", view.run_id)) for view in views]
        assert {tasks["publish"] for tasks in older} == {"skipped"}
        assert newest["publish"] == "success"
        manual = await rt.trigger("ticks", logical_date="2029-12-28T05:00")
        assert (await ended(manual))["publish"] == "success"


@pytest.mark.parametrize("schedule", ["@daily", DAY])
async def test_a_manual_run_for_a_ticks_date_covers_what_a_backfill_then_skips(db, schedule):
    dag = scheduled(schedule, start_date=datetime(2029, 1, 1), is_paused_upon_creation=True)
    async with running(db, VirtualClock("2030-01-01T00:00:00Z"), dag) as rt:
        await rt.trigger("ticks", logical_date="2029-03-02")
        plan = await rt.backfill("ticks", "2029-03-01", "2029-03-03")
        assert [date.action for date in plan.dates] == ["create", "skip", "create"]
        spans = {(r.data_interval_start.day, r.data_interval_end.day) for r in await rt.list_runs()}
        assert spans == {(1, 2), (2, 3), (3, 4)}
        between = (await rt.trigger("ticks", logical_date="2029-03-10T12:00")).details
        assert between.data_interval_start.day == 9


@pytest.mark.parametrize("new", ["@monthly", "0 6 * * *"])
async def test_a_changed_schedule_goes_on_where_the_old_one_ended(db, new):
    clock, options = VirtualClock("2030-01-10T01:00:00Z"), {"start_date": datetime(2030, 1, 8)}
    async with running(db, clock, scheduled("@daily", catchup=True, **options)) as rt:
        await clock.advance(0)
    async with running(db, clock, scheduled(new, **options)) as rt:
        await clock.advance(timedelta(days=55 if new == "@monthly" else 3))
        runs = sorted((r.data_interval_start, r.data_interval_end) for r in await rt.list_runs())
    assert len(runs) >= 4
    assert [end for _, end in runs[:-1]] == [start for start, _ in runs[1:]]


async def test_an_asset_starts_runs_only_between_the_dags_dates(db):
    clock = VirtualClock("2030-01-01T00:00:00Z")
    dates = {"start_date": datetime(2030, 1, 2), "end_date": datetime(2030, 1, 3, 12)}
    async with running(db, clock, scheduled([Asset("orders")], **dates)) as rt:
        for _ in range(4):
            await rt.emit_asset_event("orders")
            await clock.advance(DAY)
        assert set(await due(rt)) == {"01-02 00:00", "01-03 00:00"}


async def test_a_dag_that_the_leader_does_not_load_is_said_to_be_unscheduled(db, caplog):
    clock = VirtualClock()
    async with running(db, clock, scheduled("@daily")):
        await clock.advance(0)
    async with running(db, clock) as rt:
        await eventually(lambda: "get no scheduled runs" in caplog.text)
        await clock.advance(0)
        assert "does not load its file" in (await rt.get_dag("ticks")).error
    async with running(db, clock, scheduled("@daily")) as rt:
        assert (await rt.get_dag("ticks")).error is None


async def test_a_task_that_a_runs_timeout_cut_off_is_not_done_for_the_next_day(db):
    clock = VirtualClock("2030-01-03T00:00:00Z")
    options = {"start_date": datetime(2030, 1, 1), "catchup": True, "max_active_runs": 1}
    with DAG("ticks", schedule="@daily", dagrun_timeout=60, **options) as dag:
        WaitSensor(task_id="slow", time_to_wait=DAY, depends_on_past=True)
    async with running(db, clock, dag) as rt:
        await clock.advance(90)
        second, first = [await rt.get_run("ticks", run.run_id) for run in await rt.list_runs()]
        assert (first.state, second.state) == ("failed", "running")
        assert await states(second) == {"slow": "none"}


async def test_a_timetable_and_a_watcher_that_fail_are_each_logged_once(db, caplog):
    class Broken(Timetable):
        def next_dagrun_info(self, **_):
            raise KeyError("holiday")

    with DAG(
        "watching", schedule=[Asset("queue", watchers=[AssetWatcher("w", Down())])]
    ) as watching:
        EmptyOperator(task_id="go")
    clock = VirtualClock()
    async with running(db, clock, scheduled(Broken()), watching):
        await eventually(lambda: "The watcher of" in caplog.text)
        await clock.advance(130)
    said = [record.getMessage() for record in caplog.records if record.name == "runtime"]
    assert [sum(words in each for each in said) for words in ("holiday", "is down")] == [1, 1]
