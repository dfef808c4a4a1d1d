"""Sensors that wait for a time, and for a Python function, on the virtual clock."""

from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from runtime.sdk import (
    DAG,
    DagDefinitionError,
    DateTimeSensor,
    DateTimeSensorAsync,
    DayOfWeekSensor,
    PokeReturnValue,
    PythonSensor,
    TimeDeltaSensor,
    TimeDeltaSensorAsync,
    TimeSensor,
    TimeSensorAsync,
    WaitSensor,
    WeekDay,
)
from runtime.testing import VirtualClock, sandbox
from tests.triggers.waiting import states

TUESDAY_NOON = "2030-01-01T12:00:00+09:00"


def in_tokyo(sensor, **options):
    with DAG("waits", start_date=datetime(2020, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo"))) as dag:
        sensor(task_id="wait", **options)
    return dag


@pytest.mark.parametrize(
    ("sensor", "options", "hours"),
    [
        (DateTimeSensor, {"target_time": "{{ logical_date.add(hours=2) }}"}, 2),
        (DateTimeSensor, {"target_time": datetime(2030, 1, 31, 12)}, 720),
        (DateTimeSensorAsync, {"target_time": "{{ ds }}T13:00", "end_from_trigger": True}, 1),
        (TimeSensor, {"target_time": time(15)}, 3),
        (TimeSensorAsync, {"target_time": time(15), "start_from_trigger": True}, 3),
        (TimeDeltaSensor, {"delta": timedelta(hours=4)}, 4),
        (TimeDeltaSensorAsync, {"delta": "{{ 5 * 60 }}"}, 5),
        (WaitSensor, {"time_to_wait": timedelta(hours=6)}, 6),
        (DayOfWeekSensor, {"week_day": ["saturday", WeekDay.THURSDAY]}, 36),
    ],
)
async def test_a_time_sensor_defers_until_exactly_its_moment(sensor, options, hours):
    clock = VirtualClock(TUESDAY_NOON)
    async with sandbox(in_tokyo(sensor, **options), clock=clock) as rt:
        run = await rt.trigger("waits", logical_date=TUESDAY_NOON)
        await clock.advance(hours * 3600 - 1)
        assert await states(run) == {"wait": "deferred"}
        await clock.advance(1)
        assert await states(run) == {"wait": "success"}


@pytest.mark.parametrize(
    ("options", "waiting"),
    [
        ({}, "deferred"),
        ({"deferrable": False}, "up_for_reschedule"),
        ({"mode": "poke"}, "running"),
        ({"mode": "poke", "deferrable": True}, "deferred"),
    ],
)
@pytest.mark.parametrize(("soft_fail", "end"), [(False, "failed"), (True, "skipped")])
async def test_a_timeout_means_the_same_however_a_sensor_waits(options, waiting, soft_fail, end):
    clock = VirtualClock(TUESDAY_NOON)
    dag = in_tokyo(TimeSensor, target_time=time(15), timeout=90, soft_fail=soft_fail, **options)
    async with sandbox(dag, clock=clock) as rt:
        run = await rt.trigger("waits")
        await clock.advance(89)
        assert await states(run) == {"wait": waiting}
        await clock.advance(1)
        assert await states(run) == {"wait": end}


@pytest.mark.parametrize(("day", "state"), [("Monday", "success"), ("Tuesday", "failed")])
async def test_the_day_of_the_week_can_be_the_runs_own(day, state):
    clock = VirtualClock(TUESDAY_NOON)
    dag = in_tokyo(DayOfWeekSensor, week_day=day, use_task_logical_date=True, timeout=100)
    async with sandbox(dag, clock=clock) as rt:
        run = await rt.trigger("waits", logical_date="2029-12-31T01:00:00+09:00")
        await clock.advance(100)
        assert await states(run) == {"wait": state}


def test_a_mistyped_day_is_refused_with_a_suggestion():
    with pytest.raises(DagDefinitionError, match="Did you mean 'Wednesday'"):
        in_tokyo(DayOfWeekSensor, week_day="wensday")


async def test_a_python_sensor_checks_until_it_has_a_value():
    answers, clock = iter([False, PokeReturnValue(True, "found")]), VirtualClock()
    async with sandbox(
        in_tokyo(PythonSensor, python_callable=lambda: next(answers)), clock=clock
    ) as rt:
        run = await rt.trigger("waits")
        await clock.advance(59)
        assert await states(run) == {"wait": "up_for_reschedule"}
        await clock.advance(1)
        assert await run.xcom("wait") == "found"
