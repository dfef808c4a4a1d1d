"""Schedules recorded from Airflow 3. Where a case is marked suspect, we give the right answer."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from dateutil.relativedelta import relativedelta

from runtime.sdk import timetables
from runtime.sdk.support.dates import to_moment
from runtime.sdk.support.semantics import BY_AIRFLOW_VERSION
from runtime.sdk.timetables.schedule import Schedule

CASES = json.loads(Path(__file__).with_name("schedules.json").read_text())
AIRFLOW_3 = BY_AIRFLOW_VERSION[3]

# The ticks of a trigger timetable, or the boundaries between intervals, in UTC.
RIGHT_RUNS = {
    "ny_gap_no_catchup_interval": "03-08T07:30 03-09T07:30 03-10T07:30 03-11T06:30",
    "ny_gap_no_catchup_trigger": "03-09T07:30 03-10T07:30 03-11T06:30",
    "ny_fold_hour_range_trigger": "11-03T04:00 11-03T04:30 11-03T05:00 11-03T05:30 11-03T06:00 "
    "11-03T06:30 11-03T07:00 11-03T07:30 11-03T08:00",
    "berlin_hourly_weekdays_after_gap_trigger": "03-29T21:00 03-29T22:00 03-31T22:00 03-31T23:00",
    "berlin_hourly_weekdays_after_fold_trigger": "10-25T20:00 10-25T21:00 10-27T23:00 10-28T00:00 "
    "10-28T01:00",
    "ny_hourly_weekdays_after_fold_interval": "11-02T02:00 11-02T03:00 11-04T05:00 11-04T06:00 "
    "11-04T07:00",
    "berlin_fold_no_catchup_interval": "10-25T00:30 10-26T00:30 10-27T01:30 10-28T01:30",
    "lord_howe_gap_hourly_interval": "10-05T13:30 10-05T14:30 10-05T15:30 10-05T16:00 10-05T17:00",
    "lord_howe_fold_hourly_trigger": "04-06T13:00 04-06T14:00 04-06T15:30 04-06T16:30 04-06T17:30 "
    "04-06T18:30",
    "delta_month_zoned": "02-29T23:00 03-31T22:00 04-30T22:00 05-31T22:00 06-30T22:00",
}
RIGHT_MANUAL = {
    "ny_gap_daily_interval": "2024-03-08T07:30 2024-03-09T07:30",
    "ny_gap_no_catchup_interval": "2024-03-08T07:30 2024-03-09T07:30",
    "berlin_fold_every_two_hours_interval": "2024-10-26T20:00 2024-10-26T22:00",
    "berlin_fold_no_catchup_interval": "2024-10-25T00:30 2024-10-26T00:30",
    "lord_howe_gap_hourly_interval": "2024-10-05T14:30 2024-10-05T15:30",
    "sao_paulo_gap_midnight_interval": "2018-11-03T03:00 2018-11-04T03:00",
}

every_case = pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])


def span(value):
    if not isinstance(value, dict):
        return value
    return (relativedelta if {"months", "years"} & set(value) else timedelta)(**value)


def timetable_of(case):
    schedule = span(case["expression"])
    if case["kind"] != "schedule":
        options = {"timezone": case["timezone"]} if case["kind"].startswith("Cron") else {}
        if case.get("interval"):
            options["interval"] = span(case["interval"])
        schedule = getattr(timetables, case["kind"])(schedule, **options)
    return timetables.resolve(schedule, case["timezone"], AIRFLOW_3)


def schedule_of(case):
    zone = case["timezone"]
    spec = timetables.compile_schedule(
        timetable_of(case),
        timezone=zone,
        start_date=case["start_date"] and to_moment(case["start_date"], zone),
        end_date=case["end_date"] and to_moment(case["end_date"], zone),
        catchup=case["catchup"],
        skip_ticks_later_than=None,
    )
    return Schedule(spec, first_stored=to_moment(case["now"], zone))


def text(moment):
    return datetime.fromtimestamp(moment, UTC).isoformat()


@every_case
def test_runs(case):
    schedule, ticks, tick = schedule_of(case), [], None
    while len(ticks) < case["count"] and (
        tick := schedule.next(tick, to_moment(case["now"], "UTC"))
    ):
        ticks.append(tick)

    assert type(timetable_of(case)).__name__ == case["expected"]["timetable"]
    if "runs" not in case.get("suspect", {}):
        runs = [{name: text(at) for name, at in tick._asdict().items()} for tick in ticks]
        assert runs == case["expected"]["runs"]
        return
    right = RIGHT_RUNS[case["name"]].split()
    boundaries = sorted({text(moment)[5:16] for tick in ticks for moment in tick})
    assert len(ticks) == case["count"]
    assert boundaries[: len(right)] == right


@every_case
def test_manual_interval(case):
    tick = schedule_of(case).manual(to_moment(case["manual_at"], "UTC"))
    if "manual" in case.get("suspect", {}):
        assert [text(tick.start)[:16], text(tick.end)[:16]] == RIGHT_MANUAL[case["name"]].split()
    else:
        assert {"start": text(tick.start), "end": text(tick.end)} == case["expected"]["manual"]
