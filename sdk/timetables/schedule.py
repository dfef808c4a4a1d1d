"""The engine's view of when one DAG runs. Moments are floats, and the caller supplies the time."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

import msgspec

from runtime.sdk.spec import ScheduleSpec
from runtime.sdk.support.dates import LAST_MOMENT
from runtime.sdk.timetables.base import Timetable
from runtime.sdk.timetables.compiling import StoredTimetable
from runtime.sdk.timetables.custom import CustomRule
from runtime.sdk.timetables.rules import Bounds, Rule, Tick

__all__ = ["Schedule", "Tick"]


class Schedule:
    """`timetable` is needed only if `spec.is_custom`; any method may then raise what it raises."""

    __slots__ = ("_bounds", "_rule", "_spec")

    def __init__(
        self, spec: ScheduleSpec, first_stored: float, timetable: Timetable | None = None
    ) -> None:
        stored = msgspec.convert(spec.timetable or {}, StoredTimetable)
        first_stored = round(first_stored, 6)
        self._spec = spec
        self._bounds = Bounds(spec.start_date, spec.catchup, first_stored, stored.waits)
        self._rule: Rule | CustomRule = stored.rule or Rule()
        if spec.is_custom:
            if timetable is None:
                raise ValueError(f"The timetable {stored.custom} is code, and it is not loaded.")
            self._rule = CustomRule(timetable, spec.end_date, first_stored)

    def next(self, last: Tick | None, now: float) -> Tick | None:
        """The run to create after `last`. With catchup off, the latest that is due at `now`."""
        now = round(now, 6)
        tick = self._rule.next(last, now, self._bounds)
        if (limit := self._spec.skip_ticks_later_than) is not None:
            tick = self._first_on_time(tick, now, now - limit)
        end_date = self._spec.end_date
        if tick is None or (end_date is not None and self._rule.is_past(tick, end_date)):
            return None
        if not max(tick) <= LAST_MOMENT:
            raise ValueError("its next run is after the year 9999. Shorten the schedule.")
        return tick

    def between(self, since: float, until: float) -> Iterator[Tick]:
        """Ticks with logical dates in the closed span, whatever the DAG's dates and catchup."""
        return takewhile(lambda tick: tick.start <= until, self._ticks_from(since))

    def manual(self, at: float) -> Tick:
        return self._rule.manual(at)

    def on(self, logical_date: float) -> Tick | None:
        """The tick with just this logical date. Custom code decides about manual runs itself."""
        ticks = () if self._spec.is_custom else self.between(logical_date, logical_date)
        return next(iter(ticks), None)

    def following(self, logical_date: float) -> float | None:
        return self._rule.following(logical_date)

    def previous(self, logical_date: float) -> float | None:
        return self._rule.previous(logical_date)

    def _first_on_time(self, tick: Tick | None, now: float, cutoff: float) -> Tick | None:
        rule, bounds = self._rule, self._bounds
        if isinstance(rule, Rule) and tick is not None and tick.run_after < cutoff:
            tick = rule.next(tick, cutoff, bounds._replace(catchup=False, first_stored=tick.start))
        while tick is not None and tick.run_after < cutoff:
            tick = rule.next(tick, now, bounds)
        return tick

    def _ticks_from(self, since: float) -> Iterator[Tick]:
        rule, bounds = self._rule, self._bounds
        if isinstance(rule, CustomRule):
            yield from rule.ticks_from(since)
            return
        # A timedelta names no moments of its own. They keep step with the scheduled runs, and
        # before the first of those, with the start date.
        first = rule.next(None, bounds.first_stored, bounds)
        if first is None or since < first.start:
            for tick in self._stepping(rule, rule.first_from(since, bounds.start_date, bounds)):
                if first is not None and tick.start >= first.start:
                    break
                yield tick
        if first is not None:
            since = max(since, first.start)
            yield from self._stepping(rule, rule.first_from(since, rule.anchor(first), bounds))

    def _stepping(self, rule: Rule, tick: Tick | None) -> Iterator[Tick]:
        unbounded = self._bounds._replace(start_date=None, catchup=True)
        while tick is not None:
            yield tick
            tick = rule.next(tick, tick.run_after, unbounded)
