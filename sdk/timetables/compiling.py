"""Turns what an author passes as `schedule` into a timetable, and that into plain data."""

from __future__ import annotations

from typing import Any

import msgspec

from runtime.sdk.exceptions import DagDefinitionError
from runtime.sdk.spec import ScheduleSpec
from runtime.sdk.support.semantics import Semantics
from runtime.sdk.timetables import builtin
from runtime.sdk.timetables.base import Timetable
from runtime.sdk.timetables.delta import is_span
from runtime.sdk.timetables.rules import AnyRule, Continuous


class StoredTimetable(msgspec.Struct, omit_defaults=True):
    """What `ScheduleSpec.timetable` holds. A custom timetable has only its class's name."""

    rule: AnyRule | None = None
    custom: str | None = None
    waits: bool = False


def resolve(schedule: object, timezone: str, semantics: Semantics) -> Timetable:
    """The timetable that `DAG(schedule=...)` means."""
    timetable = _timetable_for(schedule, semantics)
    timetable.validate()
    return timetable.for_dag(timezone, waits_for_first_tick=semantics.waits_for_first_tick)


def compile_schedule(
    timetable: Timetable,
    *,
    timezone: str,
    start_date: float | None,
    end_date: float | None,
    catchup: bool,
    skip_ticks_later_than: float | None,
) -> ScheduleSpec:
    stored = _stored(timetable)
    return ScheduleSpec(
        timetable=None if stored is None else msgspec.json.decode(msgspec.json.encode(stored)),
        is_custom=stored is not None and stored.rule is None,
        is_continuous=stored is not None and isinstance(stored.rule, Continuous),
        summary=timetable.summary,
        timezone=timezone,
        start_date=start_date,
        end_date=end_date,
        catchup=catchup,
        skip_ticks_later_than=skip_ticks_later_than,
        assets=timetable.asset_condition(),
        partitions=timetable.partitions(),
    )


def zone_of(schedule: ScheduleSpec) -> str:
    """The time zone of a DAG's dates: its timetable's own or its mappers', or else the DAG's."""
    if schedule.partitions and schedule.partitions.timezone:
        return schedule.partitions.timezone
    if schedule.timetable is None:
        return schedule.timezone
    rule = msgspec.convert(schedule.timetable, StoredTimetable).rule
    return getattr(getattr(rule, "points", None), "timezone", None) or schedule.timezone


def _timetable_for(schedule: Any, semantics: Semantics) -> Timetable:
    if schedule is None:
        return builtin.NullTimetable()
    if isinstance(schedule, Timetable):
        return schedule
    if isinstance(schedule, str):
        if (word := schedule.strip().lower()) == "@once":
            return builtin.OnceTimetable()
        if word == "@continuous":
            return builtin.ContinuousTimetable()
        if semantics.cron_intervals:
            return builtin.CronDataIntervalTimetable(schedule)
        return builtin.CronTriggerTimetable(schedule)
    if is_span(schedule):
        if semantics.delta_intervals:
            return builtin.DeltaDataIntervalTimetable(schedule)
        return builtin.DeltaTriggerTimetable(schedule)
    if builtin.is_asset(schedule) or isinstance(schedule, list | tuple):
        return builtin.AssetTriggeredTimetable(schedule)
    raise DagDefinitionError(
        f"The schedule {schedule!r} is not valid. Use a cron expression, a timedelta, "
        "a Timetable object, an asset or a list of assets, or None."
    )


def _stored(timetable: Timetable) -> StoredTimetable | None:
    if not timetable.can_be_scheduled:
        return None
    if type(timetable) is builtin.AssetOrTimeSchedule:
        return _stored(timetable.timetable)
    waits = timetable.waits_for_first_tick
    is_built_in = type(timetable).__module__.startswith("runtime.sdk.")
    if isinstance(timetable, builtin.RuleTimetable) and is_built_in:
        return StoredTimetable(rule=timetable.rule(), waits=waits)
    return StoredTimetable(custom=type(timetable).__qualname__, waits=waits)
