"""Reads times out of keys that no timetable describes, such as those of events from outside."""

from __future__ import annotations

from collections.abc import Collection
from datetime import UTC, datetime

from runtime.sdk.spec import PartitionSpec

# In each of these, keys sort as their times do.
FORMATS = (
    "%Y-%m-%dT%H:%M:%S",
    "%Y-%m-%dT%H:%M:%S+00:00",
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M",
    "%Y-%m-%dT%H",
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y-%m",
)


def time_in(key: str) -> tuple[datetime, str] | None:
    """With its format. A key has no time zone, and is read in UTC."""
    if not key[:4].isdecimal():
        return None
    for form in FORMATS:
        try:
            moment = datetime.strptime(key, form)
        except ValueError:
            continue
        if moment.strftime(form) == key:
            return moment.replace(tzinfo=UTC), form
    return None


def guess(keys: Collection[str]) -> PartitionSpec | None:
    """The monthly, daily or hourly timetable that would give all of these keys, if there is one."""
    found = [each for each in map(time_in, keys) if each]
    if not found or len(found) < len(keys) or len({form for _, form in found}) > 1:
        return None
    (first, form), times = found[0], [moment for moment, _ in found]
    if len({(each.minute, each.second) for each in times} | {(first.minute, 0)}) > 1:
        return None
    # One key shows no step. Its format does.
    if len({each.hour for each in times}) > 1 or form.endswith("%H"):
        cron = f"{first.minute} * * * *"
    elif "%d" not in form or (len(times) > 1 and all(each.day == 1 for each in times)):
        cron = f"{first.minute} {first.hour} 1 * *"
    elif len(times) > 2 and len({each.weekday() for each in times}) == 1:
        cron = f"{first.minute} {first.hour} * * {first.isoweekday() % 7}"
    else:
        cron = f"{first.minute} {first.hour} * * *"
    return PartitionSpec("cron", (cron,), "UTC", key_format=form)
