"""Lets the engine ask a user's timetable the questions that it asks a built-in rule."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from runtime.sdk.support.dates import to_pendulum
from runtime.sdk.timetables.base import TimeRestriction, Timetable, asked_at, interval_of, tick_of
from runtime.sdk.timetables.rules import INSTANT, Bounds, Tick

_LOOK_BACK = (60, 3600, 86_400, 32 * 86_400, 367 * 86_400)


class CustomRule:
    """Asks an author's own timetable the questions that a built-in rule answers."""

    def __init__(self, timetable: Timetable, end_date: float | None, first_stored: float) -> None:
        self._timetable = timetable
        self._end_date = end_date
        self._now = first_stored
        self._promised: tuple[Tick | None, Tick | None] = (None, None)

    def next(self, last: Tick | None, now: float, bounds: Bounds) -> Tick | None:
        self._now = now
        earliest = bounds.start_date
        if earliest is None and bounds.waits:
            earliest = bounds.first_stored
        tick = self._ask(last, earliest, self._end_date, bounds.catchup)
        # Many timetables skip whatever is past. Asked again just as its run comes due, such a one
        # would put it off for ever.
        asked_after, promised = self._promised
        has_come_due = promised is not None and asked_after == last and promised.run_after <= now
        if has_come_due and (tick is None or tick.run_after > now):
            return promised
        self._promised = (last, tick)
        return tick

    def ticks_from(self, since: float) -> Iterator[Tick]:
        tick = None
        while tick := self._ask(tick, since, None, catchup=True):
            if tick.start >= since:
                yield tick

    def following(self, logical_date: float) -> float | None:
        return next(
            (t.start for t in self.ticks_from(logical_date) if t.start > logical_date), None
        )

    def previous(self, logical_date: float) -> float | None:
        for span in _LOOK_BACK:
            found = None
            for tick in self.ticks_from(logical_date - span):
                if tick.start > logical_date - INSTANT / 2:
                    break
                found = tick.start
            if found is not None:
                return found
        return None

    def manual(self, at: float) -> Tick:
        run_after = to_pendulum(at)
        with self._clock():
            interval = self._timetable.infer_manual_data_interval(run_after=run_after)
        return tick_of(run_after, interval)

    def is_past(self, tick: Tick, end_date: float) -> bool:
        return tick.start > end_date

    def _ask(
        self, last: Tick | None, earliest: float | None, latest: float | None, catchup: bool
    ) -> Tick | None:
        restriction = TimeRestriction(
            None if earliest is None else to_pendulum(earliest),
            None if latest is None else to_pendulum(latest),
            catchup,
        )
        with self._clock():
            info = self._timetable.next_dagrun_info(
                last_automated_data_interval=None if last is None else interval_of(last),
                restriction=restriction,
            )
        if info is None:
            return None
        tick = tick_of(info.run_after, info.data_interval)
        if last is not None and tick.start <= last.start:
            raise ValueError(
                f"Timetable {type(self._timetable).__name__} gave the logical date "
                f"{info.logical_date} after {to_pendulum(last.start)}. Each must be later."
            )
        return tick

    @contextmanager
    def _clock(self) -> Iterator[None]:
        token = asked_at.set(self._now)
        try:
            yield
        finally:
            asked_at.reset(token)
