"""Converts between users' dates and spans and the seconds that the runtime works in."""

from __future__ import annotations

import math
import re
from datetime import UTC, date, datetime, timedelta, tzinfo
from datetime import timezone as fixed_zone
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pendulum

LAST_MOMENT = datetime(9999, 12, 31, tzinfo=UTC).timestamp()
"""The latest that a `datetime` can show in every zone."""


def to_moment(value: datetime | date | str, timezone: str) -> float:
    """Seconds since the epoch. A value with no zone of its own is read in `timezone`."""
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value.strip().upper())
        except ValueError:
            raise ValueError(
                f"{value!r} is not a date. Write it as 2025-01-31 or 2025-01-31T06:30:00+01:00."
            ) from None
    elif not isinstance(value, date):
        raise TypeError(f"{value!r} is not a date. Give a datetime, a date or ISO 8601 text.")
    if not isinstance(value, datetime):
        value = datetime(value.year, value.month, value.day)
    if value.utcoffset() is None:
        from zoneinfo import ZoneInfo

        value = datetime.combine(value, value.time(), ZoneInfo(timezone))
    return value.timestamp()


def to_seconds(span: timedelta | float) -> float:
    if isinstance(span, timedelta):
        return span.total_seconds()
    if isinstance(span, bool) or not isinstance(span, int | float):
        raise TypeError(f"{span!r} is not a span of time. Give a timedelta or a number of seconds.")
    if math.isnan(span):
        raise ValueError("NaN is not a span of time. Give a timedelta or a number of seconds.")
    return float(span)


def to_pendulum(moment: float, timezone: str = "UTC") -> pendulum.DateTime:
    from zoneinfo import ZoneInfo

    import pendulum

    zone = pendulum.timezone(timezone)
    # Pendulum 2's zones do not tell the two passes of a repeated hour apart.
    at = datetime.fromtimestamp(moment, zone if isinstance(zone, ZoneInfo) else ZoneInfo(zone.name))
    clock = (at.hour, at.minute, at.second, at.microsecond)
    return pendulum.DateTime(at.year, at.month, at.day, *clock, tzinfo=zone, fold=at.fold)


def to_standard(value: datetime) -> datetime:
    """The same moment with none of pendulum's classes, in the same zone if that has a name."""
    from zoneinfo import ZoneInfo

    name, offset = zone_name(value), value.utcoffset()
    zone: tzinfo | None = None if offset is None else fixed_zone(offset)
    if name not in (None, "UTC"):
        zone = ZoneInfo(str(name))
    return datetime.combine(datetime.date(value), datetime.time(value), zone)


def zone_name(value: datetime) -> str | None:
    """The IANA name of the date's zone; None if it is naive or has only an offset."""
    if value.tzinfo is None:
        return None
    if key := zone_key(value.tzinfo):
        return key
    # A zone that gives an offset without being told a date has a fixed one.
    return "UTC" if value.tzinfo.utcoffset(None) == UTC.utcoffset(None) else None


def zone_key(zone: tzinfo) -> str | None:
    """The IANA name that zoneinfo, pendulum, pytz or dateutil loaded the zone by."""
    if key := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(key)
    if type(zone).__module__.startswith("pendulum.") and zone.utcoffset(None) is None:
        return getattr(zone, "name", None) or None  # Pendulum 2 has no `key`.
    found = re.fullmatch(r"tzfile\('.*zoneinfo/(.+)'\)", repr(zone))  # All that dateutil tells.
    return found[1] if found else None
