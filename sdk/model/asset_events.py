"""The context's `outlet_events`, `inlet_events` and `triggering_asset_events`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from runtime.sdk import codec
from runtime.sdk.assets import Asset, AssetAlias, Metadata, checked_key
from runtime.sdk.model.instance import date_in
from runtime.sdk.protocol import AssetEventData, GetAssetEvents
from runtime.sdk.support.checks import suggest
from runtime.sdk.workloads import AssetUpdate

if TYPE_CHECKING:
    from runtime.sdk.model.task_runtime import TaskRuntime

ADDED = "added_assets"


class AssetEvent:
    """One update of an asset."""

    def __init__(self, runtime: TaskRuntime, data: AssetEventData, uri: str, extra: Any) -> None:
        self.uri = uri
        self.asset = Asset(uri)
        self.extra = extra
        self.alias_uri = None if uri == data.uri else data.uri
        self.at, self.timestamp = data.at, date_in(runtime, data.at)
        self.source_dag_id = data.dag_id
        self.source_run_id = data.run_id
        self.source_task_id = data.task_id
        self.source_map_index = data.map_index
        self.partition_key = data.partition_key
        self.known_as = data.reference or uri

    def __repr__(self) -> str:
        return f"<AssetEvent {self.uri} at {self.timestamp}>"


def events_of(runtime: TaskRuntime, asked: GetAssetEvents) -> list[AssetEvent]:
    """An alias's event stands for those of the assets that were added to it."""
    events = []
    for data in runtime.channel.ask_blocking(asked):
        extra = codec.decode(data.extra)
        added = extra.get(ADDED) if data.uri.startswith("alias:") else None
        events += [AssetEvent(runtime, data, *each) for each in added or [(data.uri, extra)]]
    return events


def _uri(key: Asset | str, known: Iterable[Any]) -> str:
    """An asset may be given as itself, or by its name or URI."""
    if isinstance(key, Asset):
        return next((a.uri for a in known if isinstance(a, Asset) and a.is_meant_by(key)), key.uri)
    return next((a.uri for a in known if isinstance(a, Asset) and a.name == key), key)


class InletEvents:
    """`inlet_events[asset]` is the list of that asset's events, oldest first."""

    def __init__(self, runtime: TaskRuntime) -> None:
        self._runtime = runtime

    def __getitem__(self, key: Asset | str | int) -> list[AssetEvent]:
        inlets = self._runtime.task.inlets if self._runtime.task else []
        uri = _uri(inlets[key] if isinstance(key, int) else key, inlets)
        return events_of(self._runtime, GetAssetEvents(uri))

    def for_asset(self, *, name: str | None = None, uri: str | None = None) -> list[AssetEvent]:
        return self[Asset(name, uri) if uri else name or ""]


class TriggeringEvents(Mapping[Asset, list[AssetEvent]]):
    """The events that started this run, by asset."""

    def __init__(self, runtime: TaskRuntime) -> None:
        self._runtime = runtime

    @cached_property
    def _by_asset(self) -> dict[Asset, list[AssetEvent]]:
        declared = {asset.uri: asset for asset in self._runtime.dag.timetable.assets()}
        found: dict[Asset, list[AssetEvent]] = {}
        for event in events_of(self._runtime, GetAssetEvents()):
            if (reference := declared.get(event.known_as)) and event.known_as != event.uri:
                event.asset = Asset(reference.name, event.uri)
            else:
                event.asset = declared.get(event.uri, event.asset)
            found.setdefault(event.asset, []).append(event)
        return found

    def __getitem__(self, key: Asset | str) -> list[AssetEvent]:
        """Empty for an asset that had no part in starting the run."""
        if isinstance(key, AssetAlias):
            events = (event for each in self._by_asset.values() for event in each)
            return [event for event in events if key.uri in (event.alias_uri, event.uri)]
        return self._by_asset.get(Asset(_uri(key, self._by_asset)), [])

    def __contains__(self, key: object) -> bool:
        return isinstance(key, Asset | str) and bool(self[key])

    def __iter__(self) -> Iterator[Asset]:
        return iter(self._by_asset)

    def __len__(self) -> int:
        return len(self._by_asset)


class OutletEvent:
    """The event that an outlet gets if the task succeeds."""

    def __init__(self, *, is_alias: bool = False) -> None:
        self.extra: dict[str, Any] = {}
        self.added: list[tuple[Asset, dict[str, Any]]] = []
        self.partition_keys: set[str] = set()
        self._is_alias = is_alias

    def add_partitions(self, keys: str | Iterable[str]) -> None:
        """Make one event for each of these keys, in place of one with the run's key."""
        if self._is_alias:
            raise TypeError("An alias has no partitions. Add them to an asset among the outlets.")
        self.partition_keys.update(
            [checked_key(k) for k in ([keys] if isinstance(keys, str) else keys)]
        )

    def add(self, asset: Asset, extra: Mapping[str, Any] | None = None) -> None:
        """Update another asset too. This is how an `AssetAlias` gets its meaning."""
        self.added.append((asset, dict(extra or {})))


class OutletEvents:
    """`outlet_events[asset].extra = {...}` attaches data to that asset's event."""

    def __init__(self) -> None:
        self._events: dict[Asset | str, OutletEvent] = {}

    def __getitem__(self, key: Asset | str) -> OutletEvent:
        return self._events.setdefault(key, OutletEvent(is_alias=isinstance(key, AssetAlias)))

    def record(self, metadata: object) -> None:
        if not isinstance(metadata, Metadata):
            raise TypeError(
                f"A task can yield only Metadata, not {type(metadata).__name__}. Return a list."
            )
        if metadata.alias is None:
            self[metadata.asset].extra.update(metadata.extra or {})
        else:
            self[metadata.alias].add(metadata.asset, metadata.extra)

    def updates(self, outlets: list[Any]) -> tuple[AssetUpdate, ...]:
        declared = {outlet.uri: outlet for outlet in outlets if isinstance(outlet, Asset)}
        extras: dict[str, dict[str, Any]] = {
            uri: {} for uri, outlet in declared.items() if not isinstance(outlet, AssetAlias)
        }
        added: dict[str, list[tuple[str, dict[str, Any]]]] = {}
        names = {uri: outlet.name for uri, outlet in declared.items()}
        keys: dict[str, set[str]] = {}
        for key, event in self._events.items():
            uri = _uri(key, outlets)
            if uri not in declared:
                remedy = suggest(uri, declared, " Add it to `outlets`.")
                raise LookupError(f"{uri!r} is not an outlet of this task.{remedy}")
            if uri in extras or event.added:
                extras[uri] = extras.get(uri, {}) | event.extra
            added.setdefault(uri, []).extend((asset.uri, extra) for asset, extra in event.added)
            names |= {asset.uri: asset.name for asset, _ in event.added}
            keys.setdefault(uri, set()).update(event.partition_keys)
        for uri, assets in added.items():
            if assets and isinstance(declared[uri], AssetAlias):
                extras[uri] |= {ADDED: assets}
        others = [each for assets in added.values() for each in assets]
        replaced = {uri for uri, _ in others}
        updates = [*(each for each in extras.items() if each[0] not in replaced), *others]
        return tuple(
            AssetUpdate(uri, codec.encode(extra), names[uri], partition_key or None)
            for uri, extra in updates
            for partition_key in sorted(keys.get(uri) or [""])
        )
