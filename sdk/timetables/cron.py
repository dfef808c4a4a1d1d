"""The moments that cron expressions name in a time zone, with clock changes accounted for.

croniter only ever sees wall-clock readings, as seconds in a zone that never changes. A reading
that the clock skips fires as much later as the clock jumped. One that it repeats fires the second
time, and both times only where leaving one out would put a hole in a steady rhythm.
"""

from __future__ import annotations

import math
import re
import threading
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

from msgspec import Struct

from runtime.sdk.exceptions import DagDefinitionError

PRESETS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@quarterly": "0 0 1 */3 *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}

_DAY = 86_400
_EPOCH = datetime(1970, 1, 1)
_RANDOM_FIELD = re.compile(r"(?:^|[\s,])r(?:$|[\s,(/])", re.IGNORECASE)


class Cron(Struct, frozen=True, tag="cron"):
    """Every moment that matches any of the expressions."""

    expressions: tuple[str, ...]
    timezone: str

    def following(self, moment: float) -> float | None:
        return self._nearest(math.floor(moment), 1)

    def preceding(self, moment: float) -> float | None:
        return self._nearest(math.ceil(moment), -1)

    def floor(self, moment: float, anchor: float) -> float | None:
        return self._nearest(math.floor(moment) + 1, -1)

    def ceiling(self, moment: float) -> float | None:
        return self._nearest(math.ceil(moment) - 1, 1)

    def origin(self, otherwise: float) -> float:
        return otherwise

    def _nearest(self, second: int, direction: int) -> float | None:
        found = [_search(text, self.timezone, second, direction) for text in self.expressions]
        nearest = min if direction > 0 else max
        return nearest((moment for moment in found if moment is not None), default=None)


def check_cron(text: str) -> str:
    """Return the expression that `text` stands for, or refuse it."""
    if not isinstance(text, str):
        raise DagDefinitionError(f"A cron expression must be text, not {text!r}.")
    expression = " ".join(text.split())
    expression = PRESETS.get(expression.lower(), expression)
    if problem := _problem(expression):
        raise DagDefinitionError(f"The schedule {text!r} is not valid: {problem}")
    return expression


@lru_cache(maxsize=4096)
def _problem(expression: str) -> str | None:
    if expression.startswith("@"):
        return f"there is no such preset. Use one of {', '.join(PRESETS)}, @once or @continuous."
    layout = "Write minute, hour, day of month, month and day of week, as in '30 6 * * MON-FRI'."
    if not 5 <= len(expression.split()) <= 7:
        return f"it has {len(expression.split())} fields. {layout}"
    if _RANDOM_FIELD.search(expression):
        return "a random field would differ after each restart. Choose a fixed value."
    try:
        first = _pattern(expression).step(0, 1)
    except ValueError as error:
        return f"{str(error).rstrip('.')}. {layout}"
    return "no date ever matches it. Check the day and the month." if first is None else None


class _Pattern:
    """One parsed expression, over wall-clock readings."""

    def __init__(self, expression: str) -> None:
        from croniter import croniter

        self._cron = croniter(expression, 0, max_years_between_matches=130)
        self._lock = threading.Lock()  # croniter keeps its position in the object.
        minutes, self._hours, *_ = self._cron.expanded
        self._often = minutes == ["*"] or len(minutes) > 1

    def step(self, reading: int, direction: int) -> int | None:
        from croniter import CroniterBadDateError

        move = self._cron.get_next if direction > 0 else self._cron.get_prev
        with self._lock:
            self._cron.set_current(reading, force=True)
            try:
                return round(move(float))
            except CroniterBadDateError:
                return None

    def moments(self, reading: int, zone: tzinfo) -> tuple[float, ...]:
        local = (_EPOCH + timedelta(seconds=reading)).replace(tzinfo=zone)
        first, second = local.timestamp(), local.replace(fold=1).timestamp()
        if second <= first:
            return (first,)
        is_steady = self._hours == ["*"] or (self._often and (local.hour - 1) % 24 in self._hours)
        return (first, second) if is_steady else (second,)


_pattern = lru_cache(maxsize=4096)(_Pattern)


@lru_cache(maxsize=16_384)
def _search(expression: str, timezone: str, second: int, direction: int) -> float | None:
    """The nearest match strictly after `second` or, with a direction of -1, strictly before."""
    pattern, zone = _pattern(expression), ZoneInfo(timezone)
    # Around a clock change readings and moments are in different orders, so look at every
    # reading that any offset in force nearby could map into the span.
    reading: int | None = second + _offsets_near(second, zone)[::direction][0]
    best: float | None = None
    while reading is not None and (reading := pattern.step(reading, direction)) is not None:
        for moment in pattern.moments(reading, zone):
            if (moment - second) * direction > 0 and (
                best is None or (best - moment) * direction > 0
            ):
                best = moment
        if best is not None:
            furthest = best + _offsets_near(best, zone)[::direction][1]
            if (reading - furthest) * direction >= 0:
                break
    return best


def _offsets_near(moment: float, zone: tzinfo) -> list[int]:
    """The least and the greatest UTC offset within one clock change's length of `moment`."""

    def offset(at: float) -> int:
        return int((datetime.fromtimestamp(at, zone).utcoffset() or timedelta()).total_seconds())

    change = abs(offset(moment + _DAY) - offset(moment - _DAY))
    return sorted((offset(moment - change), offset(moment + change)))
