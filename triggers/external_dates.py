"""Which logical dates of another DAG a run's own logical date stands for."""

from __future__ import annotations

import re
from datetime import datetime, timedelta
from typing import Literal, cast
from zoneinfo import ZoneInfo

from msgspec import Struct

Unit = Literal["hour", "day", "week", "month"]

HOUR, DAY = 3600.0, 86400.0
INSTANT = 1e-6
_LONGEST = {"hour": HOUR, "day": DAY, "week": 7 * DAY, "month": 31 * DAY}
_WINDOW = re.compile(r"this (hour|day|week|month)|last (?:([1-9]\d{0,3}) )?(hour|day|week|month)s?")
_WORDS = {"today": "this day", "yesterday": "last day"}


class Match(Struct, frozen=True, omit_defaults=True):
    """The same date, less `delta`; or with `unit`, a calendar window. A link's `detail` is one."""

    delta: float = 0.0
    unit: Unit | None = None
    count: int = 0  # The window is this many whole units before the date's own, or else its own.
    zone: str = "UTC"
    is_computed: bool = False  # Only the running task knows, and it records the dates.
    depth: int | None = None  # How far a clear may cascade before it reaches this marker.

    @classmethod
    def window(cls, text: str) -> Match:
        words = " ".join(str(text).lower().split())
        found = _WINDOW.fullmatch(_WORDS.get(words, words))
        if found is None:
            raise ValueError(
                f"{text!r} is not a window. Write 'today', 'yesterday', 'this week' or "
                "'last 3 hours', with hours, days, weeks or months."
            )
        own, count, unit = found.groups()
        return cls(unit=cast(Unit, own or unit), count=0 if own else int(count or 1))

    @property
    def includes_own_date(self) -> bool:
        return not (self.is_computed or self.delta or self.count)

    def span(self, date: float) -> tuple[float, float]:
        """The first and last upstream logical date that count for a run of this date."""
        if self.unit is None:
            return (shifted := self._shift(date)), shifted
        end = self._boundary(date, 0 if self.count else 1)
        return self._boundary(date, -self.count), round(end - INSTANT, 6)

    def reach(self, since: float, until: float) -> tuple[float, float]:
        """Bounds on the dates whose spans can touch these upstream dates."""
        unit, slack = _LONGEST[self.unit] if self.unit else 0.0, 3 * HOUR  # Clocks change.
        ahead = self.delta + unit * (self.count + 1)
        return since + self.delta - unit - slack, until + ahead + slack

    def _shift(self, date: float) -> float:
        if not self.delta or self.delta % DAY:
            return round(date - self.delta, 6)
        local = datetime.fromtimestamp(date, ZoneInfo(self.zone))
        return (local - timedelta(seconds=self.delta)).timestamp()

    def _boundary(self, date: float, steps: int) -> float:
        """The start of the unit that is so many steps from the one that holds the date."""
        local = datetime.fromtimestamp(date, ZoneInfo(self.zone))
        if self.unit == "hour":
            return local.replace(minute=0, second=0, microsecond=0).timestamp() + steps * HOUR
        day = local.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
        if self.unit == "month":
            year, month = divmod(day.year * 12 + day.month - 1 + steps, 12)
            return day.replace(year=year, month=month + 1, day=1).timestamp()
        days = steps if self.unit == "day" else 7 * steps - day.weekday()
        return (day + timedelta(days=days)).timestamp()
