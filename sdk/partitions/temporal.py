"""Mappers for keys that are times. Their periods follow the wall clock of a time zone."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, ClassVar
from zoneinfo import ZoneInfo

from runtime.sdk.exceptions import DagDefinitionError
from runtime.sdk.partitions import windows
from runtime.sdk.partitions.mappers import (
    PartitionMapper,
    checked_mapper,
    checked_window,
    one_key_from,
)
from runtime.sdk.timetables.builtin import name_of_zone

KEY_FORMAT = "%Y-%m-%dT%H:%M:%S"

_FIELDS = {"%Y": r"(?P<year>\d{4})", "%m": r"(?P<month>\d\d)", "%d": r"(?P<day>\d\d)"}
_FIELDS["{quarter}"] = r"(?P<quarter>[1-4])"


def in_zone(moment: datetime, zone: str) -> datetime:
    """A wall time that comes twice is the later moment, and one that is skipped moves on."""
    here = ZoneInfo(zone)
    if moment.tzinfo is None:
        first, second = moment.replace(tzinfo=here, fold=0), moment.replace(tzinfo=here, fold=1)
        if first.utcoffset() == second.utcoffset():
            return first
        moment = max(first.astimezone(UTC), second.astimezone(UTC))
    return moment.astimezone(here)


class TemporalMapper(PartitionMapper):
    """Maps a time to the period that holds it. A subclass defines `normalize`."""

    expected_decoded_type = datetime
    default_output_format: ClassVar[str]

    def __init__(
        self,
        *,
        timezone: str | tzinfo = "UTC",
        input_format: str = KEY_FORMAT,
        output_format: str | None = None,
        max_downstream_keys: int | None = None,
    ) -> None:
        super().__init__(max_downstream_keys=max_downstream_keys)
        self.timezone = name_of_zone(timezone)
        self.input_format = input_format
        self.output_format = output_format or self.default_output_format

    def normalize(self, dt: datetime) -> datetime:
        """The start of the period."""
        raise NotImplementedError(f"{type(self).__name__} must define normalize().")

    def format(self, dt: datetime) -> str:
        return dt.strftime(self.output_format)

    def to_downstream(self, key: str) -> str:
        moment = in_zone(datetime.strptime(key, self.input_format), self.timezone)
        return self.format(self.normalize(moment))

    def decode_downstream(self, downstream_key: str) -> datetime:
        return datetime.strptime(downstream_key, self.output_format)

    def encode_upstream(self, decoded: datetime) -> str:
        wall = in_zone(decoded, self.timezone).replace(tzinfo=None) if decoded.tzinfo else decoded
        return in_zone(wall, self.timezone).strftime(self.input_format)

    def respelled(self, key: str, *, as_first: bool = False) -> str:
        """An event's key in this zone. With `as_first`, a time that comes twice is the earlier."""
        moment = in_zone(datetime.strptime(key, self.input_format), self.timezone)
        return (moment.replace(fold=0) if as_first else moment).strftime(self.input_format)

    def to_partition_date(self, downstream_key: str) -> datetime:
        return in_zone(self.normalize(self.decode_downstream(downstream_key)), self.timezone)

    def _fields(self, key: str, *needed: str) -> list[int]:
        """Reads a key whose format `strptime` cannot."""
        unused, pattern = dict(_FIELDS), ""
        for position, piece in enumerate(re.split(r"(%.|\{quarter\})", self.output_format)):
            pattern += unused.pop(piece, ".+?") if position % 2 else re.escape(piece)
        found = re.fullmatch(pattern, key)
        if found is None or not found.groupdict().keys() >= set(needed):
            raise ValueError(
                f"The {' and '.join(needed)} of {key!r} cannot be read by the format "
                f"{self.output_format!r}."
            )
        return [int(found[name]) for name in needed]


def _midnight(moment: datetime) -> datetime:
    return moment.replace(hour=0, minute=0, second=0, microsecond=0)


class StartOfHourMapper(TemporalMapper):
    """`2026-03-04T05:06:07` becomes `2026-03-04T05`."""

    default_output_format = "%Y-%m-%dT%H"

    def normalize(self, dt: datetime) -> datetime:
        return dt.replace(minute=0, second=0, microsecond=0)


class StartOfDayMapper(TemporalMapper):
    """`2026-03-04T05:06:07` becomes `2026-03-04`."""

    default_output_format = "%Y-%m-%d"

    def normalize(self, dt: datetime) -> datetime:
        return _midnight(dt)


class StartOfWeekMapper(TemporalMapper):
    """`2026-03-04T05:06:07` becomes `2026-03-02 (W10)`, its Monday."""

    default_output_format = "%Y-%m-%d (W%V)"

    def normalize(self, dt: datetime) -> datetime:
        return _midnight(dt - timedelta(days=dt.weekday()))

    def decode_downstream(self, downstream_key: str) -> datetime:
        year, month, day = self._fields(downstream_key, "year", "month", "day")
        return datetime(year, month, day)


class StartOfMonthMapper(TemporalMapper):
    """`2026-03-04T05:06:07` becomes `2026-03`."""

    default_output_format = "%Y-%m"

    def normalize(self, dt: datetime) -> datetime:
        return _midnight(dt.replace(day=1))


class StartOfQuarterMapper(TemporalMapper):
    """`2026-03-04T05:06:07` becomes `2026-Q1`."""

    default_output_format = "%Y-Q{quarter}"

    def normalize(self, dt: datetime) -> datetime:
        return _midnight(dt.replace(month=dt.month - (dt.month - 1) % 3, day=1))

    def format(self, dt: datetime) -> str:
        return super().format(dt).replace("{quarter}", str((dt.month + 2) // 3))

    def decode_downstream(self, downstream_key: str) -> datetime:
        year, quarter = self._fields(downstream_key, "year", "quarter")
        return datetime(year, 3 * quarter - 2, 1)


class StartOfYearMapper(TemporalMapper):
    """`2026-03-04T05:06:07` becomes `2026`."""

    default_output_format = "%Y"

    def normalize(self, dt: datetime) -> datetime:
        return _midnight(dt.replace(month=1, day=1))


_OF_MEMBERS: dict[type, type[TemporalMapper]] = {
    windows.DayWindow: StartOfHourMapper,
    windows.WeekWindow: StartOfDayMapper,
    windows.MonthWindow: StartOfDayMapper,
    windows.QuarterWindow: StartOfMonthMapper,
    windows.YearWindow: StartOfMonthMapper,
}


class FanOutMapper(PartitionMapper):
    """One key makes many: a run for each member of a window, named by `downstream_mapper`."""

    def __init__(
        self,
        *,
        upstream_mapper: PartitionMapper,
        window: windows.Window,
        downstream_mapper: PartitionMapper | None = None,
        max_downstream_keys: int | None = None,
    ) -> None:
        super().__init__(max_downstream_keys=max_downstream_keys)
        self.upstream_mapper, self.window = checked_mapper(upstream_mapper), checked_window(window)
        if downstream_mapper is None and type(window) not in _OF_MEMBERS:
            raise DagDefinitionError(
                f"FanOutMapper cannot name the members of {type(window).__name__} by itself. "
                "Give it a downstream_mapper."
            )
        self.downstream_mapper = checked_mapper(downstream_mapper or _OF_MEMBERS[type(window)]())

    def to_downstream(self, key: str) -> list[str]:
        period = self.upstream_mapper.decode_downstream(one_key_from(self.upstream_mapper, key))
        name = getattr(self.downstream_mapper, "format", _plain_name)
        return [name(member) for member in self.window.to_upstream(period)]

    def to_partition_date(self, downstream_key: str) -> datetime | None:
        return self.downstream_mapper.to_partition_date(downstream_key)


def _plain_name(member: Any) -> str:
    return member.isoformat() if isinstance(member, datetime) else str(member)
