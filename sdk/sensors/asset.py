"""Waits until an asset has had certain events."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from datetime import datetime, timedelta
from typing import Any, ClassVar, Literal

from runtime.sdk.assets import Asset
from runtime.sdk.exceptions import ArgumentError, DagDefinitionError
from runtime.sdk.model.asset_events import AssetEvent, events_of
from runtime.sdk.model.context import Context
from runtime.sdk.model.sensor import BaseSensorOperator, PokeReturnValue
from runtime.sdk.protocol import Consumed, GetAssetEvents, SeenPartition
from runtime.sdk.support.calling import context_keywords
from runtime.sdk.support.dates import to_moment


class AssetEventTimeBound:
    """A moment that depends on the run. A subclass defines `resolve`."""

    def resolve(self, context: Context) -> datetime | str:
        raise NotImplementedError(f"{type(self).__name__} must define resolve(self, context).")


class _OfRun(AssetEventTimeBound):
    """One of the run's dates, moved by `offset`."""

    date: ClassVar[str]

    def __init__(self, *, offset: timedelta = timedelta()) -> None:
        self.offset = offset

    def __repr__(self) -> str:
        return f"{type(self).__name__}(offset={self.offset!r})"

    def resolve(self, context: Context) -> datetime:
        moment: datetime | None = getattr(context["dag_run"], self.date)
        if moment is None:
            raise ValueError(f"This run has no {self.date}. Use RunAfter() in place of {self!r}.")
        return moment + self.offset


class RunStart(_OfRun):
    """When the run began."""

    date = "start_date"


class RunAfter(_OfRun):
    """When the run was due."""

    date = "run_after"


class LogicalDate(_OfRun):
    """The run's logical date."""

    date = "logical_date"


class DataIntervalStart(_OfRun):
    """The start of the run's interval."""

    date = "data_interval_start"


class DataIntervalEnd(_OfRun):
    """The end of the run's interval."""

    date = "data_interval_end"


Bound = datetime | str | AssetEventTimeBound | Callable[..., datetime | str] | None


class AssetEventSensor(BaseSensorOperator):
    """Waits for `expected_count` events that pass all its filters, and gives them.

    `after` and `before` are included. `limit` keeps the first so many, and `process_result` may
    change the list before it is counted.
    """

    template_fields: Collection[str] = (
        "partition_key",
        "partition_key_regexp_pattern",
        "extra",
        "after",
        "before",
    )

    def __init__(
        self,
        *,
        asset: Asset,
        after: Bound = None,
        before: Bound = None,
        ascending: bool = True,
        limit: int | None = None,
        partition_key: str | None = None,
        partition_key_regexp_pattern: str | None = None,
        extra: Mapping[str, str] | None = None,
        expected_count: int = 1,
        count_policy: Literal["minimum", "exact"] = "minimum",
        process_result: Callable[[list[AssetEvent]], list[Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(asset, Asset):
            raise ArgumentError(f"AssetEventSensor needs an Asset, not {asset!r:.80}.")
        filters = after, before, partition_key, partition_key_regexp_pattern, extra or None
        if all(each is None for each in filters):
            raise DagDefinitionError(
                "With no filter, any event there has ever been would do. Give after, before, "
                "partition_key, partition_key_regexp_pattern or extra."
            )
        if count_policy not in ("minimum", "exact"):
            raise DagDefinitionError(f"count_policy is 'minimum' or 'exact', not {count_policy!r}.")
        if expected_count < 0:
            raise DagDefinitionError(f"expected_count must be 0 or more, not {expected_count}.")
        least = 1 if process_result else max(1, expected_count + (count_policy == "exact"))
        if limit is not None and limit < least:
            raise DagDefinitionError(f"To tell that count, limit must be {least} or more.")
        self.asset, self.after, self.before = asset, after, before
        self.ascending, self.limit, self.extra = ascending, limit, extra
        self.partition_key = partition_key
        self.partition_key_regexp_pattern = partition_key_regexp_pattern
        self.expected_count, self.count_policy = expected_count, count_policy
        self.process_result = process_result
        if asset not in self.inlets:
            self.inlets = [*self.inlets, asset]

    def poke(self, context: Context) -> PokeReturnValue:
        since, until = (self._moment(bound, context) for bound in (self.after, self.before))
        key = None if self.partition_key is None else str(self.partition_key)
        every = events_of(context.runtime, GetAssetEvents(self.asset.uri, key, since, until))
        events = list(filter(self._passes, every))
        kept = (events if self.ascending else events[::-1])[: self.limit]
        keys = {event.partition_key for event in kept}
        found: list[Any] = self.process_result(kept) if self.process_result else kept
        surplus = len(found) - self.expected_count
        if surplus < 0 or (surplus and self.count_policy == "exact"):
            return PokeReturnValue(False)
        # With `before` a correction is no input, and with an exact count it would never pass again.
        if until is None and self.count_policy != "exact" and (seen := _newest(every, keys)):
            context.runtime.channel.tell(Consumed([], seen))
        return PokeReturnValue(
            True, [_as_value(e) if isinstance(e, AssetEvent) else e for e in found]
        )

    def _moment(self, bound: Any, context: Context) -> float | None:
        if hasattr(bound, "resolve"):
            bound = bound.resolve(context)
        elif callable(bound):
            bound = bound(**context_keywords(bound, (), {"context": context}, {}))
        return None if bound is None else to_moment(bound, context.runtime.dag.timezone_name)

    def _passes(self, event: AssetEvent) -> bool:
        pattern, key = self.partition_key_regexp_pattern, event.partition_key
        if pattern is not None and (key is None or not re.search(pattern, key)):
            return False
        wanted = (self.extra or {}).items()
        return all(name in event.extra and str(event.extra[name]) == str(v) for name, v in wanted)


def _newest(events: list[AssetEvent], keys: set[str | None]) -> list[SeenPartition]:
    newest = {e.partition_key: e for e in events if e.partition_key in keys}
    return [
        SeenPartition(
            e.uri, key, e.at, e.source_dag_id or "", e.source_task_id or "", e.source_run_id or ""
        )
        for key, e in newest.items()
        if key is not None
    ]


def _as_value(event: AssetEvent) -> dict[str, Any]:
    names = "extra", "partition_key", "source_dag_id", "source_run_id", "source_task_id"
    return {name: getattr(event, name) for name in (*names, "source_map_index")} | {
        "asset": {"uri": event.uri},
        "timestamp": event.timestamp.isoformat() if event.timestamp else None,
    }
