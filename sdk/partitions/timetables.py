"""The timetables whose runs are each for one partition."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, timedelta, tzinfo
from functools import partial
from itertools import pairwise
from typing import Any
from zoneinfo import ZoneInfo

from runtime.sdk.assets import AssetAlias, BaseAsset
from runtime.sdk.exceptions import DagDefinitionError
from runtime.sdk.partitions.keys import zone_of_keys
from runtime.sdk.partitions.mappers import IdentityMapper, PartitionMapper, checked_mapper
from runtime.sdk.partitions.stored import IsCode, to_data
from runtime.sdk.partitions.temporal import KEY_FORMAT
from runtime.sdk.spec import PartitionSpec
from runtime.sdk.support.semantics import current_semantics
from runtime.sdk.timetables.builtin import (
    AssetTriggeredTimetable,
    CronTriggerTimetable,
    NullTimetable,
)
from runtime.sdk.timetables.cron import Cron

_SOME_YEAR = datetime(2035, 1, 1)  # Not this one: a file that reads the clock is imported anew.


class CronPartitionTimetable(CronTriggerTimetable):
    """A run at each match, for the partition that is `run_offset` matches from it."""

    partitioned = True

    def __init__(
        self,
        cron: str,
        *,
        timezone: str | tzinfo | None = None,
        run_offset: int | None = None,
        run_immediately: bool | timedelta = False,
        key_format: str = KEY_FORMAT,
    ) -> None:
        super().__init__(cron, timezone=timezone, run_immediately=run_immediately)
        if not isinstance(run_offset, int | None):
            raise DagDefinitionError(
                f"run_offset counts matches of the cron expression, so it cannot be "
                f"{run_offset!r}. Use -1 for the partition before."
            )
        if not (isinstance(key_format, str) and key_format.strip()):
            raise DagDefinitionError(f"key_format is a format for strftime, not {key_format!r}.")
        self.run_offset, self.key_format = run_offset or 0, key_format
        self._refuses_repeats = current_semantics.get().refuse_repeated_keys

    def partitions(self) -> PartitionSpec:
        points = self._points()
        if self._refuses_repeats and _repeats_a_key(points, self.key_format):
            raise DagDefinitionError(
                f"When the clocks of {points.timezone} go back, this timetable gives two hours "
                "the same key, and the second would replace the first. Use timezone='UTC', or add "
                "%z to key_format and to the input_format of the mappers that read the keys."
            )
        return PartitionSpec(
            "cron", points.expressions, points.timezone, self.run_offset, self.key_format
        )


def _repeats_a_key(points: Cron, key_format: str) -> bool:
    """Whether two matches have one wall time and one key, under the zone's present rules."""
    zone = ZoneInfo(points.timezone)
    if points.timezone == "UTC" or "%z" in key_format:
        return False
    days = [_SOME_YEAR.replace(tzinfo=zone) + timedelta(days=day) for day in range(366)]
    longest = max(pairwise(days), key=lambda pair: pair[1].timestamp() - pair[0].timestamp())[0]
    for hour in range(24):
        wall = longest + timedelta(hours=hour, minutes=59)
        first, second = (wall.replace(fold=fold).timestamp() for fold in (0, 1))
        if first < second:
            match = points.preceding(first + 60) or 0
            again = match + second - first
            earlier, later = (datetime.fromtimestamp(each, zone) for each in (match, again))
            is_twice = later.fold and points.ceiling(again) == again
            return bool(is_twice) and earlier.strftime(key_format) == later.strftime(key_format)
    return False


class PartitionedAtRuntime(NullTimetable):
    """Runs only when triggered. The trigger names the key, or the tasks name their events'."""

    partitioned_at_runtime = True

    @property
    def summary(self) -> str:
        return "PartitionedAtRuntime"


class PartitionedAssetTimetable(AssetTriggeredTimetable):
    """A run for each key, once the assets have events that map to it."""

    partitioned = True

    def __init__(
        self,
        assets: Any,
        partition_mapper_config: Mapping[Any, PartitionMapper] | None = None,
        default_partition_mapper: PartitionMapper | None = None,
    ) -> None:
        super().__init__(assets)
        self.partition_mapper_config = dict(partition_mapper_config or {})
        self.default_partition_mapper = default_partition_mapper or IdentityMapper()
        self._most_keys = current_semantics.get().max_downstream_keys

    @property
    def summary(self) -> str:
        return "Partitioned Asset"

    def validate(self) -> None:
        for mapper in (self.default_partition_mapper, *self.partition_mapper_config.values()):
            checked_mapper(mapper)
        for key in self.partition_mapper_config:
            listed = key.assets() if isinstance(key, BaseAsset) else [None]
            if not all(any(map(a.is_meant_by, self.assets())) if a else False for a in listed):
                raise DagDefinitionError(
                    f"partition_mapper_config names {key!r}, which is not among `assets`."
                )
        if alias := next((a for a in self.assets() if isinstance(a, AssetAlias)), None):
            raise DagDefinitionError(f"{alias!r} has no partitions. Name the assets themselves.")

    def mappers(self) -> dict[str, PartitionMapper]:
        """By the URI of each asset."""
        chosen = {asset.uri: self.default_partition_mapper for asset in self.assets()}
        for key, mapper in self.partition_mapper_config.items():
            chosen |= {
                a.uri: mapper for a in self.assets() if any(map(a.is_meant_by, key.assets()))
            }
        return chosen

    def partitions(self) -> PartitionSpec:
        mappers = self.mappers()
        zone = zone_of_keys(mappers.values())
        spec = partial(PartitionSpec, "assets", timezone=zone, max_downstream_keys=self._most_keys)
        try:
            return spec(mappers={uri: to_data(mapper) for uri, mapper in mappers.items()})
        except IsCode:
            return spec(is_custom=True)
