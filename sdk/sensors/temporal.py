"""Sensors that wait for a time. While one waits, it is only an entry in the timer heap."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from datetime import UTC, date, datetime, time, timedelta
from enum import IntEnum
from types import EllipsisType
from typing import Any
from zoneinfo import ZoneInfo

from runtime.sdk.exceptions import ArgumentError
from runtime.sdk.model.context import Context, runtime_of
from runtime.sdk.sensors.base import DeferrableSensor
from runtime.sdk.support.checks import suggest
from runtime.sdk.support.dates import to_moment
from runtime.sdk.workloads import ExecuteTask
from runtime.triggers.base import BaseTrigger
from runtime.triggers.temporal import DateTimeTrigger

NO_LIMIT = timedelta(days=36_500)
"""The default timeout of a wait that is certain to end."""


class MomentSensor(DeferrableSensor):
    """Waits until `moment`. With `end_from_trigger` the task then ends without being resumed."""

    def __init__(
        self,
        *,
        end_from_trigger: bool = False,
        timeout: timedelta | float | EllipsisType = NO_LIMIT,
        **kwargs: Any,
    ) -> None:
        super().__init__(timeout=timeout, **kwargs)
        self.end_from_trigger = end_from_trigger

    def moment(self, context: Context) -> float | None:
        """Seconds since the epoch, or None for never."""
        raise NotImplementedError

    async def check(self, context: Context) -> bool:
        moment = self.moment(context)
        return moment is not None and runtime_of(self, context).channel.now() >= moment

    async def trigger(self, context: Context) -> BaseTrigger | None:
        if (moment := self.moment(context)) is None:
            return None
        at = datetime.fromtimestamp(moment, UTC)
        # Only a task that resumes records events for its outlets.
        return DateTimeTrigger(at, end_from_trigger=self.end_from_trigger and not self.outlets)


class DateTimeSensor(MomentSensor):
    """Waits until a datetime, or until ISO 8601 text such as a template gives."""

    template_fields: Collection[str] = ("target_time",)

    def __init__(self, *, target_time: str | datetime, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.target_time = target_time

    def moment(self, context: Context) -> float:
        zone = (
            runtime_of(self, context).dag.timezone_name
            if self.dag_semantics.sensor_times_in_dag_timezone
            else self.dag_semantics.timezone
        )
        return to_moment(self.target_time, zone)


class TimeSensor(MomentSensor):
    """Waits until a time on the day that the task starts, in the DAG's time zone."""

    def __init__(self, *, target_time: time, **kwargs: Any) -> None:
        if not isinstance(target_time, time):
            raise ArgumentError(f"target_time must be a datetime.time, not {target_time!r}.")
        super().__init__(**kwargs)
        self.target_time = target_time

    def moment(self, context: Context) -> float:
        zone = self.target_time.tzinfo or ZoneInfo(runtime_of(self, context).dag.timezone_name)
        today = datetime.fromtimestamp(_first_started(self, context), zone).date()
        return datetime.combine(today, self.target_time, zone).timestamp()


class TimeDeltaSensor(MomentSensor):
    """Waits until `delta` after the end of the run's data interval. A number means minutes."""

    template_fields: Collection[str] = ("delta",)

    def __init__(self, *, delta: timedelta | int | str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.delta = delta

    def moment(self, context: Context) -> float:
        run = runtime_of(self, context).workload.run
        base = run.run_after if run.interval_end is None else run.interval_end
        return base + _seconds(self.delta)

    def _already_true(self) -> bool | None:
        return self.deferrable  # As in Airflow, where only the deferrable form pushes True.


class WaitSensor(MomentSensor):
    """Waits for a span from when the task starts. A number means minutes."""

    template_fields: Collection[str] = ("time_to_wait",)

    def __init__(self, *, time_to_wait: timedelta | int | str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.time_to_wait = time_to_wait

    def moment(self, context: Context) -> float:
        return _first_started(self, context) + _seconds(self.time_to_wait)

    def _interval(self, checks: int) -> float:
        return _seconds(self.time_to_wait)  # In poke mode too, it must not oversleep.


class WeekDay(IntEnum):
    """The days of the week, by their ISO numbers."""

    MONDAY = 1
    TUESDAY = 2
    WEDNESDAY = 3
    THURSDAY = 4
    FRIDAY = 5
    SATURDAY = 6
    SUNDAY = 7


class DayOfWeekSensor(MomentSensor):
    """Waits until it is one of the days or, with `use_task_logical_date`, tests the run's date."""

    def __init__(
        self,
        *,
        week_day: str | WeekDay | Iterable[str | WeekDay],
        use_task_logical_date: bool = False,
        timeout: timedelta | float | EllipsisType = ...,
        **kwargs: Any,
    ) -> None:
        super().__init__(timeout=timeout, **kwargs)
        self.week_day = week_day
        self.use_task_logical_date = use_task_logical_date
        self._days = week_days(week_day)

    def moment(self, context: Context) -> float | None:
        runtime = runtime_of(self, context)
        zone = runtime.dag.timezone_name if self.dag_semantics.dates_in_dag_timezone else "UTC"

        def day_of(moment: float) -> date:
            return datetime.fromtimestamp(moment, ZoneInfo(zone)).date()

        if self.use_task_logical_date:
            run = runtime.workload.run
            day = day_of(run.run_after if run.logical_date is None else run.logical_date)
            return 0.0 if day.isoweekday() in self._days else None
        today = day_of(runtime.channel.now())
        ahead = min((wanted - today.isoweekday()) % 7 for wanted in self._days)
        return to_moment(today + timedelta(days=ahead), zone)


class _AlwaysDefers(MomentSensor):
    """A sensor of a moment that defers, whatever its mode."""

    def __init__(self, *, deferrable: bool = True, **kwargs: Any) -> None:
        super().__init__(deferrable=deferrable, **kwargs)


class DateTimeSensorAsync(_AlwaysDefers, DateTimeSensor):
    """`DateTimeSensor(deferrable=True)`."""


class TimeSensorAsync(_AlwaysDefers, TimeSensor):
    """`TimeSensor(deferrable=True)`."""


class TimeDeltaSensorAsync(_AlwaysDefers, TimeDeltaSensor):
    """`TimeDeltaSensor(deferrable=True)`."""


def _first_started(task: MomentSensor, context: Context) -> float:
    workload = runtime_of(task, context).workload
    assert isinstance(workload, ExecuteTask)
    return workload.first_started_at


def _seconds(span: timedelta | int | str) -> float:
    return span.total_seconds() if isinstance(span, timedelta) else float(span) * 60


def week_days(given: str | WeekDay | Iterable[str | WeekDay]) -> set[WeekDay]:
    days = {_week_day(day) for day in ([given] if isinstance(given, str | int) else given)}
    if not days:
        raise ArgumentError("week_day is empty. Name at least one day.")
    return days


def _week_day(day: str | WeekDay) -> WeekDay:
    if isinstance(day, WeekDay):
        return day
    names = {each.name.title(): each for each in WeekDay}
    if (name := str(day).title()) not in names:
        remedy = suggest(name, names, " Write a name such as 'Monday'.")
        raise ArgumentError(f"{day!r} is not a day of the week.{remedy}")
    return names[name]
