"""The built-in timetables as plain data, and the arithmetic that finds their ticks.

Moments are seconds since the epoch. Nothing here reads a clock. With catchup off, `next` gives
the latest tick that is due, and gives the same tick when asked again just after it came due.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from typing import NamedTuple

from msgspec import Struct

from runtime.sdk.timetables.cron import Cron
from runtime.sdk.timetables.delta import Delta

INSTANT = 1e-6
"""The resolution of a datetime."""


class Tick(NamedTuple):
    """When a run is due, and its data interval. The logical date is `start`."""

    run_after: float
    start: float
    end: float

    @classmethod
    def exact(cls, at: float) -> Tick:
        return cls(at, at, at)


class Bounds(NamedTuple):
    """What a DAG says about its ticks, apart from the timetable and the end date."""

    start_date: float | None
    catchup: bool
    first_stored: float
    waits: bool
    """With no start date, the first run is at the next tick, and a changed timetable goes on
    where the old one ended. If false, both are as Airflow has them."""


class Rule(Struct, frozen=True, omit_defaults=True):
    """By itself, a timetable with no ticks."""

    def next(self, last: Tick | None, now: float, bounds: Bounds) -> Tick | None:
        return None

    def anchor(self, tick: Tick) -> float:
        """The moment of a tick that the later ones are counted from."""
        return tick.end

    def first_from(self, since: float, anchor: float | None, bounds: Bounds) -> Tick | None:
        """The first tick with a logical date from `since` on, counted from `anchor`."""
        return None

    def following(self, logical_date: float) -> float | None:
        return None

    def previous(self, logical_date: float) -> float | None:
        return None

    def manual(self, at: float) -> Tick:
        return Tick.exact(at)

    def is_past(self, tick: Tick, end_date: float) -> bool:
        return tick.end > end_date


class Intervals(Rule, frozen=True, tag="intervals"):
    """Each run covers the span between two points, and is due at the later one."""

    points: Cron | Delta

    def next(self, last: Tick | None, now: float, bounds: Bounds) -> Tick | None:
        points = self.points
        if last is not None:
            if bounds.waits and (bridge := self._bridge(last, now, bounds)):
                return bridge
            start = points.floor(last.end, last.end)
            if start is None or start <= last.start:  # The timetable has changed.
                start = points.following(last.end)
            if start is not None and bounds.start_date is not None and start < bounds.start_date:
                start = points.ceiling(bounds.start_date)
        elif bounds.start_date is not None:
            start = points.ceiling(bounds.start_date)
        else:
            start = self._first_start(bounds)
        if start is None:
            return None
        if not bounds.catchup and start < now:
            anchor = start if last is not None else points.origin(start)
            start = _later(start, self._last_complete(now, anchor))
        return self._starting(start)

    def first_from(self, since: float, anchor: float | None, bounds: Bounds) -> Tick | None:
        return self._starting(_point_from(self.points, since, anchor))

    def following(self, logical_date: float) -> float | None:
        return self.points.following(logical_date)

    def previous(self, logical_date: float) -> float | None:
        return self.points.preceding(logical_date)

    def manual(self, at: float) -> Tick:
        end = self.points.floor(at, at)
        start = None if end is None else self.points.preceding(end)
        return Tick.exact(at) if start is None or end is None else Tick(at, start, end)

    def anchor(self, tick: Tick) -> float:
        return tick.start

    def is_past(self, tick: Tick, end_date: float) -> bool:
        return tick.start > end_date

    def _bridge(self, last: Tick, now: float, bounds: Bounds) -> Tick | None:
        """After a change of timetable, the span from the last run's end to the first new point."""
        if self.points.floor(last.end, last.end) == last.end or last.start >= last.end:
            return None
        if bounds.start_date is not None and last.end < bounds.start_date:
            return None
        bridge = self._starting(last.end)
        later = bridge and self._starting(bridge.end)
        return None if later and not bounds.catchup and later.run_after <= now else bridge

    def _first_start(self, bounds: Bounds) -> float | None:
        stored = bounds.first_stored
        anchor = self.points.origin(stored)
        start = (
            self.points.floor(stored, anchor)
            if bounds.waits
            else self._last_complete(stored, anchor)
        )
        return self.points.ceiling(stored) if start is None else start

    def _last_complete(self, now: float, anchor: float) -> float | None:
        end = self.points.floor(now, anchor)
        return None if end is None else self.points.floor(end - INSTANT, anchor)

    def _starting(self, start: float | None) -> Tick | None:
        if start is None or (end := self.points.following(start)) is None:
            return None
        return Tick(end, start, end)


class Triggers(Rule, frozen=True, tag="triggers"):
    """Each run is due at a point, and covers the `interval` that ends there."""

    points: Cron | Delta
    interval: Delta = Delta()
    run_immediately: bool | float = False

    def next(self, last: Tick | None, now: float, bounds: Bounds) -> Tick | None:
        points = self.points
        if last is not None:
            point = points.following(last.end)
            if point is not None and bounds.start_date is not None and point < bounds.start_date:
                point = points.ceiling(bounds.start_date)
        elif bounds.start_date is not None:
            point = points.ceiling(bounds.start_date)
        else:
            point = self._first_point(bounds)
        if point is not None and not bounds.catchup and point < now:
            anchor = point if last is not None else max(point, min(bounds.first_stored, now))
            point = _later(point, points.floor(now, anchor))
        return self._ending(point)

    def first_from(self, since: float, anchor: float | None, bounds: Bounds) -> Tick | None:
        tick = self._ending(_point_from(self.points, self.interval.following(since), anchor))
        while tick is not None and tick.start < since:  # A month back from the 31st falls short.
            tick = self._ending(self.points.following(tick.end))
        return tick

    def following(self, logical_date: float) -> float | None:
        tick = self._ending(self.points.following(self.interval.following(logical_date)))
        return None if tick is None else tick.start

    def previous(self, logical_date: float) -> float | None:
        tick = self._ending(self.points.preceding(self.interval.following(logical_date)))
        return None if tick is None else tick.start

    def manual(self, at: float) -> Tick:
        return Tick(at, self.interval.preceding(at), at)

    def _first_point(self, bounds: Bounds) -> float | None:
        stored = bounds.first_stored
        past = self.points.floor(stored, self.points.origin(stored) if bounds.waits else stored)
        coming = self.points.following(stored if past is None else past)
        if past is None or (bounds.waits and self.run_immediately is False):
            return coming
        if self.run_immediately is True or coming is None:
            return past
        grace = (
            max((coming - past) / 10, 300)
            if self.run_immediately is False
            else self.run_immediately
        )
        return past if stored - past <= grace else coming

    def _ending(self, point: float | None) -> Tick | None:
        return None if point is None else Tick(point, self.interval.preceding(point), point)


class Events(Rule, frozen=True, tag="events"):
    """Ticks at each of a list of moments."""

    moments: tuple[float, ...]  # Ascending.
    restrict_manual: bool = False

    def next(self, last: Tick | None, now: float, bounds: Bounds) -> Tick | None:
        position = 0 if last is None else bisect_right(self.moments, last.end)
        if bounds.start_date is not None:
            position = max(position, bisect_left(self.moments, bounds.start_date))
        if not bounds.catchup:
            latest_due = bisect_right(self.moments, now) - 1
            position = max(position, bisect_left(self.moments, bounds.first_stored), latest_due)
        return self._at(position)

    def first_from(self, since: float, anchor: float | None, bounds: Bounds) -> Tick | None:
        return self._at(bisect_left(self.moments, since))

    def following(self, logical_date: float) -> float | None:
        tick = self._at(bisect_right(self.moments, logical_date))
        return None if tick is None else tick.start

    def previous(self, logical_date: float) -> float | None:
        tick = self._at(bisect_left(self.moments, logical_date) - 1)
        return None if tick is None else tick.start

    def manual(self, at: float) -> Tick:
        if not (self.restrict_manual and self.moments):
            return Tick.exact(at)
        event = self.moments[max(bisect_right(self.moments, at) - 1, 0)]
        return Tick(at, event, event)

    def _at(self, position: int) -> Tick | None:
        return Tick.exact(self.moments[position]) if 0 <= position < len(self.moments) else None


class Once(Rule, frozen=True, tag="once"):
    """Ticks a single time."""

    def next(self, last: Tick | None, now: float, bounds: Bounds) -> Tick | None:
        return Tick.exact(_beginning(bounds)) if last is None else None

    def first_from(self, since: float, anchor: float | None, bounds: Bounds) -> Tick | None:
        return Tick.exact(_beginning(bounds)) if since <= _beginning(bounds) else None


class Continuous(Rule, frozen=True, tag="continuous"):
    """Each run covers the time since the one before."""

    def next(self, last: Tick | None, now: float, bounds: Bounds) -> Tick | None:
        start = end = _beginning(bounds)
        if last is not None:
            # No two runs may share a date, even on a clock that stands still.
            start = max(start, last.end, round(last.start + INSTANT, 6))
            end = max(start, round(last.end + INSTANT, 6))
        end = max(end, now)
        return Tick(end, start, end)


AnyRule = Intervals | Triggers | Events | Once | Continuous


def _beginning(bounds: Bounds) -> float:
    return bounds.first_stored if bounds.start_date is None else bounds.start_date


def _later(moment: float, other: float | None) -> float:
    return moment if other is None else max(moment, other)


def _point_from(points: Cron | Delta, since: float, anchor: float | None) -> float | None:
    point = points.floor(since, points.origin(since) if anchor is None else anchor)
    if point is not None and point >= since:
        return point
    return points.following(since if point is None else point)
