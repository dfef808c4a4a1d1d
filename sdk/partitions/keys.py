"""The engine's view of one DAG's partitions. Moments are floats, and nothing reads a clock."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from runtime.sdk.assets import checked_key, shown_uri
from runtime.sdk.partitions import temporal
from runtime.sdk.partitions.mappers import (
    ChainMapper,
    PartitionMapper,
    RollupMapper,
    is_rollup,
    keys_from,
)
from runtime.sdk.partitions.stored import from_data
from runtime.sdk.partitions.windows import DayWindow, HourWindow
from runtime.sdk.spec import AssetCondition, PartitionSpec, ScheduleSpec
from runtime.sdk.timetables.cron import Cron

NAMED = 3


class Partition(NamedTuple):
    """A key, and the moment that it stands for, if it is a time."""

    key: str
    date: float | None = None


class Keys:
    """By itself, the keys of a DAG that is told them at run time."""

    @property
    def timezone(self) -> str:
        """That in which keys that are times are written."""
        return "UTC"

    def of_run(self, due: float) -> Partition | None:
        """That of the scheduled run which is due then."""
        return None

    def due_at(self, date: float) -> float | None:
        """When the schedule runs the partition, if the clock decides that."""
        return None

    def date_of(self, key: str) -> float | None:
        """Raises `ValueError` if the DAG can have no such key."""
        return None

    def between(self, since: float, until: float) -> Iterator[Partition]:
        """Those that are expected with dates in the closed span."""
        return iter(())


class CronKeys(Keys):
    """The matches of a cron expression, as keys."""

    def __init__(self, spec: PartitionSpec) -> None:
        self._spec = spec
        self._points = Cron(spec.crons, spec.timezone)

    def of_run(self, due: float) -> Partition:
        return self._at(self._shifted(due, self._spec.run_offset))

    @property
    def timezone(self) -> str:
        return self._spec.timezone

    def last_due(self, now: float) -> float:
        """The date of the latest partition whose run has come."""
        return self._shifted(self._points.floor(now, now) or now, self._spec.run_offset)

    def due_at(self, date: float) -> float:
        return self._shifted(date, -self._spec.run_offset)

    def date_of(self, key: str) -> float:
        """A key may leave out the time of its match, as a day's does."""
        moment = datetime.strptime(key, self._spec.key_format)
        date = temporal.in_zone(moment, self._spec.timezone).timestamp()
        match = self._points.ceiling(date)
        return match if match is not None and self._at(match).key == key else date

    def between(self, since: float, until: float) -> Iterator[Partition]:
        date = self._points.ceiling(since)
        while date is not None and date <= until:
            yield self._at(date)
            date = self._points.following(date)

    def _at(self, date: float) -> Partition:
        local = datetime.fromtimestamp(date, ZoneInfo(self._spec.timezone))
        return Partition(local.strftime(self._spec.key_format), date)

    def _shifted(self, point: float, matches: int) -> float:
        step = self._points.following if matches > 0 else self._points.preceding
        for _ in range(abs(matches)):
            if (found := step(point)) is None:
                raise ValueError("The cron expression has no match at that run_offset.")
            point = found
        return point


class MappedKeys(Keys):
    """The keys that mappers make of events. With an author's own, any method may raise anything."""

    def __init__(
        self, condition: AssetCondition, mappers: Mapping[str, PartitionMapper], most_keys: int
    ) -> None:
        self._condition, self._most_keys = condition, most_keys
        self.mappers = mappers

    @property
    def timezone(self) -> str:
        return zone_of_keys(self.mappers.values()) or "UTC"

    def of_event(self, uri: str, key: str, date: float | None) -> list[Partition]:
        """The keys that need an event, each with the date that the event hands on."""
        mapper = self.mappers[uri]
        keys = dict.fromkeys(map(checked_key, keys_from(mapper, key)))
        if len(keys) > (most := mapper.max_downstream_keys or self._most_keys):
            raise ValueError(f"It makes {len(keys)} keys, and max_downstream_keys is {most}.")
        given = None if date is None else datetime.fromtimestamp(date, UTC)
        carried = mapper.carry_partition_date(given)
        return [Partition(each, carried.timestamp() if carried else None) for each in keys]

    def date_of(self, key: str) -> float | None:
        return _the_one(self._dates_in(key, self.mappers))

    def date_from(self, key: str, carried: Iterable[tuple[str, float | None]]) -> float | None:
        """The date of a run whose inputs, by URI, handed these on. None if they disagree."""
        inputs = [(uri, date) for uri, date in carried if uri in self.mappers]
        try:
            dates = self._dates_in(key, {uri for uri, _ in inputs})
        except ValueError:
            return None
        return _the_one(dates or {date for _, date in inputs if date is not None})

    def awaited(self, key: str, arrived: Mapping[str, Set[str]]) -> str | None:
        """What a key's run still waits for, given the keys that each URI has brought."""
        return self._awaited(self._condition, key, arrived)

    def between(self, since: float, until: float) -> Iterator[Partition]:
        mapper = self._namer()
        if mapper is None:
            return
        is_hourly = isinstance(mapper, temporal.StartOfHourMapper)
        step, last = timedelta(hours=1 if is_hourly else 24), None
        wall = datetime.fromtimestamp(since, ZoneInfo(mapper.timezone)).replace(tzinfo=None)
        while True:
            start = temporal.in_zone(mapper.normalize(wall), mapper.timezone)
            if (date := start.timestamp()) > until:
                return
            if date >= since and date != last:
                yield Partition(mapper.format(start), date)
            wall, last = wall + step, date

    def _namer(self) -> temporal.TemporalMapper | None:
        return next(filter(None, map(_namer, self.mappers.values())), None)

    def _dates_in(self, key: str, uris: Iterable[str]) -> set[float]:
        dates = (self.mappers[uri].to_partition_date(key) for uri in uris)
        return {date.timestamp() for date in dates if date}

    def _awaited(
        self, part: AssetCondition | str, key: str, arrived: Mapping[str, Set[str]]
    ) -> str | None:
        if isinstance(part, str):
            return self._awaited_of(part, key, arrived.get(part, frozenset()))
        each = [self._awaited(inner, key, arrived) for inner in part.parts]
        if part.how == "all":
            return " and ".join(filter(None, each)) or None
        text = " or ".join(filter(None, each))
        return None if None in each else text if part is self._condition else f"({text})"

    def _awaited_of(self, uri: str, key: str, arrived: Set[str]) -> str | None:
        mapper, name = self.mappers[uri], shown_uri(uri)
        if not is_rollup(mapper):
            return None if arrived else name
        expected, arrived = _members(mapper, key, arrived)
        verdict = mapper.wait_policy.is_satisfied_by_keys(matched=arrived, expected=expected)
        if verdict.unreachable:
            return f"{name}, in vain: {verdict.unreachable_reason}"
        if verdict.satisfied and arrived:
            return None
        missing = sorted(expected - arrived)
        more = f" and {len(missing) - NAMED} more" if len(missing) > NAMED else ""
        count = f"{len(expected) - len(missing)} of {len(expected)} have come"
        return f"{name} ({count}; missing {', '.join(missing[:NAMED])}{more})"


def keys_of(schedule: ScheduleSpec, timetable: Any = None) -> Keys | None:
    """None without partitions. Without `timetable`, an author's own mappers tell nothing."""
    spec = schedule.partitions
    if spec is None:
        return None
    if spec.kind == "cron":
        return CronKeys(spec)
    if spec.kind == "runtime" or schedule.assets is None or (spec.is_custom and not timetable):
        return Keys()
    stored = {uri: from_data(mapper) for uri, mapper in spec.mappers.items()}
    mappers = timetable.mappers() if spec.is_custom else stored
    return MappedKeys(schedule.assets, mappers, spec.max_downstream_keys)


def zone_of_keys(mappers: Iterable[PartitionMapper]) -> str:
    """That of the mappers, if they make keys that are times."""
    return next((namer.timezone for namer in map(_namer, mappers) if namer), "")


def _members(mapper: RollupMapper, key: str, arrived: Set[str]) -> tuple[Set[str], Set[str]]:
    """Those of a key's window, and those that have come, spelled alike.

    Keys with an offset are moments: any zone may write them, and a repeated hour has two.
    """
    expected, times = mapper.to_upstream(key), getattr(mapper, "upstream_mapper", None)
    if not (isinstance(times, temporal.TemporalMapper) and "%z" in times.input_format):
        return expected, arrived
    if isinstance(mapper.window, HourWindow | DayWindow):
        expected |= {times.respelled(each, as_first=True) for each in expected}
    spelled = set(arrived)
    for each in arrived - expected:
        with suppress(ValueError):  # An earlier version of the DAG took it in another format.
            spelled.add(times.respelled(each))
    return expected, spelled


def _the_one(dates: Set[float]) -> float | None:
    return next(iter(dates)) if len(dates) == 1 else None


def _namer(mapper: Any) -> temporal.TemporalMapper | None:
    """The mapper of time, if any, that gives a mapper's keys their form."""
    if isinstance(mapper, temporal.FanOutMapper):
        return _namer(mapper.downstream_mapper)
    if isinstance(mapper, temporal.TemporalMapper):
        return mapper
    if isinstance(mapper, ChainMapper):
        return _namer(mapper.mappers[-1])
    return _namer(mapper.upstream_mapper) if is_rollup(mapper) else None
