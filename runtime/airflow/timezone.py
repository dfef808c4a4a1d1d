"""`airflow.utils.timezone` and `days_ago`. A naive date is in the `default_timezone` setting."""

from __future__ import annotations

import datetime as dt
import time
from typing import Any

import pendulum

from runtime.airflow.configuration import default_timezone
from runtime.sdk.protocol import current_channel

utc = pendulum.UTC


def _zone(given: Any = None) -> Any:
    return given or pendulum.timezone(default_timezone())


def utcnow() -> dt.datetime:
    channel = current_channel.get(None)
    return dt.datetime.fromtimestamp(channel.now() if channel else time.time(), utc)


def utc_epoch() -> dt.datetime:
    return dt.datetime.fromtimestamp(0, utc)


def is_localized(value: dt.datetime) -> bool:
    return value.utcoffset() is not None


def is_naive(value: dt.datetime) -> bool:
    return not is_localized(value)


def make_aware(value: dt.datetime | None, timezone: Any = None) -> dt.datetime | None:
    if value is not None and is_localized(value):
        raise ValueError(f"make_aware takes a date with no time zone, not {value}.")
    return value and value.replace(tzinfo=_zone(timezone), fold=1)


def make_naive(value: dt.datetime, timezone: Any = None) -> dt.datetime:
    if is_naive(value):
        raise ValueError(f"make_naive takes a date with a time zone, not {value}.")
    local = value.astimezone(_zone(timezone))
    return dt.datetime.combine(local.date(), local.time())


def coerce_datetime(v: dt.datetime | None, tz: Any = None) -> pendulum.DateTime | None:
    return None if v is None else pendulum.instance(v, tz=_zone(tz))


def convert_to_utc(value: dt.datetime | None) -> pendulum.DateTime | None:
    aware = coerce_datetime(value)
    return aware and aware.in_timezone(utc)


def datetime(*args: Any, **kwargs: Any) -> dt.datetime:
    return dt.datetime(*args, **{"tzinfo": _zone(), **kwargs})


def parse(string: str, timezone: Any = None, *, strict: bool = False) -> Any:
    return pendulum.parse(string, tz=_zone(timezone), strict=strict)


def parse_timezone(name: str | int) -> Any:
    return pendulum.timezone(name)


def from_timestamp(timestamp: float, tz: Any = utc) -> pendulum.DateTime:
    return pendulum.from_timestamp(timestamp, tz)


def days_ago(
    n: int, hour: int = 0, minute: int = 0, second: int = 0, microsecond: int = 0
) -> dt.datetime:
    """That time of day in UTC, `n` days before today."""
    today = utcnow().replace(hour=hour, minute=minute, second=second, microsecond=microsecond)
    return today - dt.timedelta(days=n)
