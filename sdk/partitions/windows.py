"""The members that make up one key, and how many of them a run waits for."""

from __future__ import annotations

from calendar import monthrange
from collections.abc import Iterable, Set
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, ClassVar

from runtime.sdk.exceptions import DagDefinitionError


class Window:
    """Lists the members of a period. A subclass defines `to_upstream`."""

    class Direction(StrEnum):
        """Whether the members begin at the period's start, or end there."""

        BACKWARD = "backward"
        FORWARD = "forward"

    expected_decoded_type: ClassVar[type] = str

    def __init__(self, *, direction: Direction | str = Direction.FORWARD) -> None:
        self.direction = self.Direction(direction)

    def to_upstream(self, decoded_downstream: Any) -> Iterable[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define to_upstream().")


class _TimeWindow(Window):
    """`count` members, a `step` apart on the wall clock."""

    expected_decoded_type = datetime
    count: ClassVar[int]
    step: ClassVar[timedelta]

    def to_upstream(self, decoded_downstream: datetime) -> list[datetime]:
        count = self._count(decoded_downstream)
        first = 0 if self.direction == self.Direction.FORWARD else 1 - count
        return [self._member(decoded_downstream, n) for n in range(first, first + count)]

    def _count(self, start: datetime) -> int:
        return self.count

    def _member(self, start: datetime, position: int) -> datetime:
        return start + position * self.step


class HourWindow(_TimeWindow):
    """The minutes of an hour."""

    count, step = 60, timedelta(minutes=1)


class DayWindow(_TimeWindow):
    """The hours of a day."""

    count, step = 24, timedelta(hours=1)


class WeekWindow(_TimeWindow):
    """The days of a week."""

    count, step = 7, timedelta(days=1)


class MonthWindow(_TimeWindow):
    """The days of a month."""

    step = timedelta(days=1)

    def _count(self, start: datetime) -> int:
        month = _months_on(start, 0 if self.direction == self.Direction.FORWARD else -1)
        return monthrange(month.year, month.month)[1]


class _WindowOfMonths(_TimeWindow):
    """`count` members, a month apart."""

    def _member(self, start: datetime, position: int) -> datetime:
        return _months_on(start, position)


class QuarterWindow(_WindowOfMonths):
    """The months of a quarter."""

    count = 3


class YearWindow(_WindowOfMonths):
    """The months of a year."""

    count = 12


def _months_on(start: datetime, months: int) -> datetime:
    if start.day != 1:
        raise ValueError(
            f"A window of months begins on the first of one, not on {start:%Y-%m-%d}. "
            "Pair it with a mapper to months, quarters or years."
        )
    year, month = divmod(start.year * 12 + start.month - 1 + months, 12)
    return start.replace(year=year, month=month + 1)


class SegmentWindow(Window):
    """A fixed set of keys, such as regions."""

    def __init__(self, segments: Iterable[str]) -> None:
        listed = [] if isinstance(segments, str) else list(segments)
        if not listed or not all(isinstance(each, str) and each for each in listed):
            raise DagDefinitionError(
                f"SegmentWindow needs a list of keys that are not empty, not {segments!r:.80}."
            )
        self.segments = sorted(set(listed))

    def to_upstream(self, decoded_downstream: Any) -> list[str]:
        return self.segments


@dataclass(frozen=True)
class PartitionSatisfaction:
    """A wait policy's verdict on a window."""

    satisfied: bool
    unreachable: bool
    unreachable_reason: str | None


class WaitPolicy:
    """Decides when enough of a window has come. A subclass defines `is_satisfied`."""

    def is_satisfied(self, matched: int, expected: int) -> bool:
        raise NotImplementedError(f"{type(self).__name__} must define is_satisfied().")

    def is_unreachable(self, expected: int) -> bool:
        return False

    def is_satisfied_by_keys(
        self, *, matched: Set[str], expected: Set[str]
    ) -> PartitionSatisfaction:
        size = len(expected)
        if self.is_unreachable(size):
            return PartitionSatisfaction(False, True, f"{self!r} is never met by {size} keys")
        return PartitionSatisfaction(self.is_satisfied(len(matched & expected), size), False, None)


@dataclass(frozen=True)
class WaitForAll(WaitPolicy):
    """Waits for every member of the window."""

    def is_satisfied(self, matched: int, expected: int) -> bool:
        return matched == expected


@dataclass(frozen=True)
class MinimumCount(WaitPolicy):
    """Waits for `n` members or, if `n` is negative, for all but that many."""

    n: int

    def __post_init__(self) -> None:
        if not isinstance(self.n, int) or self.n == 0:
            raise DagDefinitionError(
                f"MinimumCount needs a whole number other than 0, not {self.n!r}."
            )

    def is_satisfied(self, matched: int, expected: int) -> bool:
        return matched >= (self.n if self.n > 0 else expected + self.n)

    def is_unreachable(self, expected: int) -> bool:
        return self.n > expected
