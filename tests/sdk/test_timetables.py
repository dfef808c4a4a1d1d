"""What the engine gets when it asks a schedule for ticks."""

import random
from datetime import UTC, datetime, timedelta, timezone
from itertools import pairwise
from zoneinfo import ZoneInfo

import msgspec
import pytest
from dateutil.relativedelta import FR, relativedelta

from runtime.sdk.exceptions import DagDefinitionError
from runtime.sdk.spec import ScheduleSpec
from runtime.sdk.support.dates import to_moment
from runtime.sdk.support.semantics import NATIVE
from runtime.sdk.timetables import (
    CronDataIntervalTimetable,
    CronTriggerTimetable,
    DagRunInfo,
    DeltaTriggerTimetable,
    EventsTimetable,
    MultipleCronTriggerTimetable,
    Timetable,
    compile_schedule,
    resolve,
)
from runtime.sdk.timetables.schedule import Schedule, Tick

HOUR, DAY = 3600, 86_400


def at(text):
    return to_moment(text, "UTC")


STORED = at("2025-01-01T10:20")


def scheduled(schedule, *, zone="UTC", start=None, catchup=False, skip=None, stored=STORED):
    timetable = resolve(schedule, zone, NATIVE)
    spec = compile_schedule(
        timetable,
        timezone=zone,
        start_date=start and to_moment(start, zone),
        end_date=None,
        catchup=catchup,
        skip_ticks_later_than=skip,
    )
    spec = msgspec.msgpack.decode(msgspec.msgpack.encode(spec), type=ScheduleSpec)
    return Schedule(spec, stored, timetable if spec.is_custom else None)


def ticks(schedule, count, now=STORED):
    found, tick = [], None
    while len(found) < count and (tick := schedule.next(tick, now)):
        found.append(tick)
    return found


class Noon(Timetable):
    """Skips whatever is past, as many hand-written timetables do."""

    def next_dagrun_info(self, *, last_automated_data_interval, restriction):
        after = restriction.earliest.subtract(seconds=1) if restriction.catchup else self.now()
        if last_automated_data_interval:
            after = max(after, last_automated_data_interval.end)
        noon = after.at(12)
        return DagRunInfo.exact(noon if noon > after else noon.add(days=1))


KINDS = {
    "cron": "0 6 * * *",
    "cron trigger": CronTriggerTimetable("0 6 * * *", interval=timedelta(hours=2)),
    "crons": MultipleCronTriggerTimetable("0 6 * * *", "30 18 * * *"),
    "delta": timedelta(hours=7),
    "fraction of a second": timedelta(milliseconds=100),
    "months": relativedelta(months=1),
    "delta trigger": DeltaTriggerTimetable(timedelta(hours=7)),
    "events": EventsTimetable([datetime(2025, month, 9) for month in range(12, 0, -1)]),
    "custom": Noon(),
}


@pytest.mark.parametrize("start", [None, "2020-01-31T09:00", "2025-02-03T09:00"])
@pytest.mark.parametrize("kind", KINDS)
def test_asking_again_as_a_tick_comes_due_gives_the_same_tick(kind, start):
    schedule, last, now = scheduled(KINDS[kind], start=start), None, STORED
    for _ in range(5):
        tick = schedule.next(last, now)
        now = max(now, tick.run_after) + 0.004
        assert schedule.next(last, now) == tick
        assert last is None or tick.start > last.start
        last = tick


@pytest.mark.parametrize("kind", KINDS)
def test_between_and_the_neighbours_agree_with_the_scheduled_runs(kind):
    schedule = scheduled(KINDS[kind])
    runs = ticks(schedule, 6)
    assert list(schedule.between(runs[0].start, runs[-1].start)) == runs
    assert list(schedule.between(runs[2].start + 0.01, runs[4].start)) == runs[3:5]
    for earlier, later in pairwise(runs):
        assert schedule.following(earlier.start) == later.start
        assert schedule.previous(later.start) == earlier.start


@pytest.mark.parametrize("kind", KINDS)
def test_with_no_start_date_nothing_is_due_when_the_dag_is_first_stored(kind):
    assert scheduled(KINDS[kind]).next(None, STORED).run_after > STORED


def test_with_no_start_date_the_first_run_covers_the_interval_under_way():
    day = at("2025-01-01"), at("2025-01-02")
    assert ticks(scheduled("@daily"), 1) == [Tick(day[1], *day)]


def test_catchup_with_no_start_date_goes_back_to_when_the_dag_was_first_stored():
    first = scheduled("@daily", catchup=True).next(None, STORED + 30 * DAY)
    assert first.start == at("2025-01-01")


def test_run_immediately_takes_the_tick_just_missed():
    def first(value):
        return ticks(scheduled(CronTriggerTimetable("0 10 * * *", run_immediately=value)), 1)[0].end

    assert first(True) == first(timedelta(minutes=20)) == at("2025-01-01T10:00")
    assert first(False) == first(timedelta(minutes=19)) == at("2025-01-02T10:00")


@pytest.mark.parametrize("schedule", ["* * * * * *", timedelta(seconds=1)])
def test_without_catchup_a_century_is_jumped(schedule):
    schedule = scheduled(schedule, start="1975-01-01")
    now = at("2125-01-01T00:00:07.5")
    assert schedule.next(schedule.next(None, STORED), now).run_after == now - 0.5


def test_a_timedelta_keeps_its_time_of_day_after_a_pause():
    schedule = scheduled(timedelta(days=1), start="2025-02-01T09:00")
    late = schedule.next(schedule.next(None, STORED), at("2025-03-01T12:00"))
    assert late.run_after == at("2025-03-01T09:00")


@pytest.mark.parametrize("catchup", [False, True])
def test_ticks_later_than_the_limit_are_skipped(catchup):
    schedule = scheduled("* * * * *", start="2000-01-01", catchup=catchup, skip=15)
    assert schedule.next(None, STORED + 15).run_after == STORED
    assert schedule.next(None, STORED + 16).run_after == STORED + 60


def test_catchup_takes_every_tick_within_the_limit():
    schedule = scheduled("@hourly", start="2000-01-01", catchup=True, skip=2 * HOUR)
    assert ticks(schedule, 1)[0].run_after == at("2025-01-01T09:00")


def test_events_before_the_dag_was_stored_need_catchup():
    events = EventsTimetable([datetime(2024, 5, 1), datetime(2025, 5, 1), datetime(2025, 6, 1)])
    assert len(ticks(scheduled(events, catchup=True), 9)) == 3
    assert len(ticks(scheduled(events), 9)) == 2
    assert ticks(scheduled(events), 9, now=at("2026-01-01")) == [Tick.exact(at("2025-06-01"))]


def test_a_manual_run_can_take_the_latest_event():
    events = EventsTimetable([datetime(2024, 5, 1), datetime(2025, 5, 1)], restrict_to_events=True)
    assert scheduled(events, zone="Asia/Tokyo").manual(STORED).start == at("2024-04-30T15:00")


def test_continuous_runs_never_share_a_date_on_a_clock_that_stands_still():
    runs = ticks(scheduled("@continuous"), 4)
    assert runs[0] == Tick.exact(STORED)
    assert all(a.start < b.start and a.run_after < b.run_after for a, b in pairwise(runs))


def test_crons_that_match_together_give_one_run():
    runs = ticks(scheduled(MultipleCronTriggerTimetable("0 */12 * * *", "0 12,13 * * *")), 3)
    assert [(tick.start - at("2025-01-01")) / HOUR for tick in runs] == [12, 13, 24]


def test_a_backfill_before_the_first_run_counts_from_the_start_date():
    schedule = scheduled(timedelta(days=7), start="2024-01-01")
    starts = [tick.start for tick in schedule.between(at("2023-12-25"), at("2024-01-08"))]
    assert starts == [at("2023-12-25"), at("2024-01-01"), at("2024-01-08")]


def test_a_relativedelta_can_name_a_weekday():
    last_friday = relativedelta(months=1, day=31, weekday=FR(-1))
    runs = ticks(scheduled(last_friday, start="2025-01-31", catchup=True), 2)
    assert [tick.end for tick in runs] == [at("2025-02-28"), at("2025-03-28")]


def test_a_fixed_offset_serves_as_a_time_zone():
    timetable = CronTriggerTimetable("0 14 * * *", timezone=timezone(timedelta(hours=2)))
    assert ticks(scheduled(timetable), 1)[0].start == at("2025-01-01T12:00")


def test_a_subclass_of_a_built_in_timetable_is_asked_and_sees_the_runtimes_clock():
    class Late(CronDataIntervalTimetable):
        def next_dagrun_info(self, **arguments):
            info = super().next_dagrun_info(**arguments)
            return info._replace(run_after=info.run_after.add(hours=1))

    [tick] = ticks(scheduled(Late("@daily", "UTC"), start="2020-01-01"), 1)
    assert tick == Tick(at("2025-01-01T01:00"), at("2024-12-31"), at("2025-01-01"))


def test_a_custom_timetable_that_does_not_advance_is_an_error():
    class Stuck(Timetable):
        def next_dagrun_info(self, *, last_automated_data_interval, restriction):
            return DagRunInfo.exact(restriction.earliest)

    with pytest.raises(ValueError, match=r"Stuck gave the logical date .* must be later"):
        ticks(scheduled(Stuck()), 2)


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("0 25 * * *", "out of range"),
        ("daily", "has 1 fields"),
        ("", "has 0 fields"),
        ("@dayly", "no such preset"),
        ("0 0 31 2 *", "no date ever matches"),
        ("R * * * *", "random"),
        ("*/0 * * * *", "not valid"),
        (timedelta(0), "does not advance"),
        (relativedelta(months=-1), "does not advance"),
        (["0 0 * * *"], "MultipleCronTriggerTimetable"),
        (5, "Use a cron expression"),
    ],
)
def test_a_bad_schedule_is_refused(schedule, message):
    with pytest.raises(DagDefinitionError, match=message):
        resolve(schedule, "UTC", NATIVE)


def test_an_unknown_time_zone_is_refused():
    with pytest.raises(DagDefinitionError, match="'Europe/Berln' is not known"):
        CronTriggerTimetable("@daily", timezone="Europe/Berln")


@pytest.mark.parametrize("kind", [CronTriggerTimetable, CronDataIntervalTimetable])
def test_every_minute_of_the_spring_clock_change_gives_each_tick_once(kind):
    zone, midnight = "America/Los_Angeles", at("2023-03-12T08:00")
    schedule = scheduled(kind("20 */4 * * *"), zone=zone, stored=midnight)
    made, last = [], None
    for now in range(int(midnight), int(midnight) + 23 * HOUR, 60):
        tick = schedule.next(last, now)
        if tick.run_after <= now:
            made.append(datetime.fromtimestamp(now, ZoneInfo(zone)).strftime("%H:%M"))
            last = tick
    assert made == ["00:20", "04:20", "08:20", "12:20", "16:20", "20:20"]


CHANGES = [
    ("America/New_York", "2024-03-10T07:00"),
    ("America/New_York", "2024-11-03T06:00"),
    ("Europe/Dublin", "2024-03-31T01:00"),
    ("Europe/Dublin", "2024-10-27T01:00"),
    ("Australia/Lord_Howe", "2024-04-06T15:00"),
    ("Australia/Lord_Howe", "2024-10-05T15:30"),
    ("America/Sao_Paulo", "2018-02-18T02:00"),
    ("America/Sao_Paulo", "2018-11-04T03:00"),
    ("Antarctica/Troll", "2024-03-31T01:00"),
    ("Antarctica/Troll", "2024-10-27T01:00"),
    ("Pacific/Chatham", "2024-09-28T14:00"),
    ("Pacific/Apia", "2011-12-30T10:00"),
    ("Asia/Kathmandu", "2024-06-01T00:00"),
]


def ticks_by_watching_the_clock(zone, minutes, hours, days, since, until):
    """Read the wall clock every five minutes, and note when each matching reading is shown."""
    step, shown, previous = timedelta(minutes=5), {}, None
    for moment in range(since - 2 * DAY, until + DAY, 300):
        reading = datetime.fromtimestamp(moment, ZoneInfo(zone)).replace(tzinfo=None, fold=0)
        skipped = 0 if previous is None else (reading - previous) // step - 1
        for n in range(skipped):
            shown[previous + step * (n + 1)] = [moment + 300 * n]
        shown.setdefault(reading, []).append(moment)
        previous = reading
    expected = set()
    for reading, moments in shown.items():
        if reading.minute in minutes and reading.hour in hours and reading.isoweekday() in days:
            steady = len(hours) == 24 or (len(minutes) > 1 and (reading.hour - 1) % 24 in hours)
            expected.update(moments if steady else moments[-1:])
    return sorted(moment for moment in expected if since <= moment <= until)


@pytest.mark.parametrize(("zone", "change"), CHANGES)
def test_no_tick_is_lost_doubled_or_out_of_order_around_a_clock_change(zone, change):
    chance = random.Random(f"{zone} {change}")
    since, until = int(at(change)) - DAY, int(at(change)) + DAY
    for _ in range(12):
        minutes = chance.sample(range(0, 60, 5), chance.choice([1, 1, 2, 3]))
        hours = chance.choice([range(24), range(0, 24, 2), chance.sample([23, 0, 1, 2, 3, 4], 3)])
        days = chance.choice([range(1, 8), range(1, 8), range(1, 6), [6, 7]])
        minute, hour, day = (",".join(map(str, field)) for field in (minutes, hours, days))
        cron = f"{minute} {hour} * * {day}"
        expected = ticks_by_watching_the_clock(zone, minutes, hours, days, since, until)

        start = datetime.fromtimestamp(since, UTC).isoformat()
        intervals = scheduled(cron, zone=zone, start=start, catchup=True)
        runs = ticks(intervals, len(expected) + 1)
        assert [tick.start for tick in runs if tick.start <= until] == expected, cron
        assert all(a.end == b.start for a, b in pairwise(runs)), cron

        latest = scheduled(CronTriggerTimetable(cron), zone=zone, start=start)
        for earlier, later in pairwise(expected):
            assert latest.previous(later) == earlier, cron
            assert latest.next(None, chance.uniform(earlier, later - 1)).start == earlier, cron
