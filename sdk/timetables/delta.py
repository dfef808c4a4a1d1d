"""Moments a fixed span apart: elapsed time for a timedelta, the local calendar for months."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from msgspec import Struct

from runtime.sdk.exceptions import DagDefinitionError

if TYPE_CHECKING:
    from dateutil.relativedelta import relativedelta

_ELAPSED = ("days", "hours", "minutes", "seconds", "microseconds")
_RELATIVE = ("years", "months", "leapdays")
_ABSOLUTE = ("year", "month", "day", "hour", "minute", "second", "microsecond")


class Delta(Struct, frozen=True, omit_defaults=True, tag="delta"):
    """Either `seconds`, or the arguments of a relativedelta that is added in `timezone`."""

    seconds: float = 0.0
    calendar: tuple[tuple[str, int], ...] = ()
    weekday: tuple[int, int] | None = None
    timezone: str = "UTC"

    @classmethod
    def of(cls, span: timedelta | relativedelta, timezone: str = "UTC") -> Delta:
        if isinstance(span, timedelta):
            return cls(span.total_seconds())
        if not is_span(span):
            raise DagDefinitionError(f"Expected a timedelta or a relativedelta, not {span!r}.")
        span = span.normalized()
        elapsed = {name: getattr(span, name) for name in _ELAPSED}
        calendar = {name: value for name in _RELATIVE if (value := getattr(span, name))}
        calendar |= {
            name: value for name in _ABSOLUTE if (value := getattr(span, name)) is not None
        }
        if not calendar and span.weekday is None:
            return cls(timedelta(**elapsed).total_seconds())
        weekday = None if span.weekday is None else (span.weekday.weekday, span.weekday.n or 1)
        return cls(0.0, tuple((elapsed | calendar).items()), weekday, timezone)

    def following(self, moment: float) -> float:
        return self._shift(moment, 1)

    def preceding(self, moment: float) -> float:
        return self._shift(moment, -1)

    def floor(self, moment: float, anchor: float) -> float:
        """The last moment up to `moment` that whole steps from `anchor` reach."""
        if not self.calendar:
            step, start = _microseconds(self.seconds), _microseconds(anchor)
            return (start + (_microseconds(moment) - start) // step * step) / 1e6
        # Months differ in length, and the 31st does not come back after February: walk.
        while anchor > moment and (earlier := self.preceding(anchor)) < anchor:
            anchor = earlier
        while anchor < (later := self.following(anchor)) <= moment:
            anchor = later
        return anchor

    def ceiling(self, moment: float) -> float:
        return moment

    def origin(self, otherwise: float) -> float:
        """Where steps are counted from when no run or start date says: midnight for a day."""
        return otherwise if self.calendar else 0.0

    def _shift(self, moment: float, direction: int) -> float:
        if not self.calendar:
            return round(moment + self.seconds * direction, 6)
        from dateutil.relativedelta import relativedelta, weekday

        arguments: dict[str, Any] = dict(self.calendar)
        span = relativedelta(weekday=weekday(*self.weekday) if self.weekday else None, **arguments)
        local = datetime.fromtimestamp(moment, ZoneInfo(self.timezone))
        return (local + span if direction > 0 else local - span).timestamp()


def is_span(value: object) -> bool:
    """Whether it is a timedelta or a relativedelta, without importing dateutil."""
    return isinstance(value, timedelta) or hasattr(value, "leapdays")


def check_step(span: timedelta | relativedelta) -> None:
    """Refuse a span that would not move a schedule forward."""
    delta = Delta.of(span)
    first = delta.following(1e9)
    if not 1e9 < first < delta.following(first):
        raise DagDefinitionError(f"The schedule {span!r} does not advance. Use a positive span.")


def _microseconds(seconds: float) -> int:
    return round(seconds * 1e6)
