"""Assets: named data that tasks update, and the conditions on them that start DAGs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from runtime.sdk import codec
from runtime.sdk.exceptions import ArgumentError
from runtime.sdk.spec import AssetCondition, AssetSpec, TriggerSpec
from runtime.sdk.support.checks import no_effect
from runtime.sdk.support.dates import to_seconds
from runtime.sdk.support.semantics import current_semantics
from runtime.sdk.support.uris import normal_uri
from runtime.triggers.base import BaseEventTrigger, BaseTrigger

URI_LIMIT = 1500
KEY_LIMIT = 250

BY_NAME = "name:"
"""With a name after it, the URI of a reference to whichever asset has that name."""


def shown_uri(uri: str) -> str:
    return uri.removeprefix(BY_NAME)


def checked_key(key: object) -> str:
    if isinstance(key, str) and key.strip() and len(key) <= KEY_LIMIT and key.isprintable():
        return key
    raise ValueError(f"A partition key is 1 to {KEY_LIMIT} printable characters, not {key!r:.80}.")


StaleCallback = Callable[[Any], object] | Sequence[Callable[[Any], object]] | None


def trigger_spec(trigger: BaseTrigger) -> TriggerSpec:
    classpath, arguments = trigger.serialize()
    return TriggerSpec(classpath, codec.encode(arguments))


class BaseAsset:
    """An asset, or assets joined by `&` and `|`. Any of them can be a DAG's `schedule`."""

    def condition(self) -> AssetCondition:
        raise NotImplementedError

    def assets(self) -> list[Asset]:
        raise NotImplementedError

    def __and__(self, other: BaseAsset) -> AssetAll:
        return AssetAll(self, other)

    def __or__(self, other: BaseAsset) -> AssetAny:
        return AssetAny(self, other)


@dataclass(frozen=True)
class AssetWatcher:
    """Updates an asset each time the trigger yields an event."""

    name: str
    trigger: BaseEventTrigger

    def __post_init__(self) -> None:
        if not isinstance(self.trigger, BaseEventTrigger):
            raise ArgumentError(
                f"Watcher {self.name!r} needs a BaseEventTrigger. {type(self.trigger).__name__} "
                "would update the asset again and again for as long as its condition holds."
            )


class Asset(BaseAsset):
    """Identified by its URI, which is its name unless both are given.

    `fresh_within` is how old it may get. `on_stale_callback` is called once each time it is older.
    """

    def __init__(
        self,
        name: str | None = None,
        uri: str | None = None,
        *,
        group: str = "asset",
        extra: Mapping[str, Any] | None = None,
        watchers: Iterable[AssetWatcher] = (),
        fresh_within: timedelta | float | None = None,
        on_stale_callback: StaleCallback = None,
        access_control: object = None,
    ) -> None:
        self.name = _checked(name if name is not None else uri)
        if access_control is not None:
            message = (
                f"The access_control of asset {self.name!r} has no effect: there are no teams."
            )
            no_effect(message, current_semantics.get())
        self.uri = _checked(uri if uri is not None else name)
        if current_semantics.get().normalises_asset_uris and not isinstance(self, AssetAlias):
            written, self.uri = self.uri, normal_uri(self.uri)
            if self.name == written and "@" in written:  # It may hold a password.
                self.name = self.uri
        self.group = group
        self.extra = dict(extra or {})
        self.watchers = list(watchers)
        self.fresh_within = None if fresh_within is None else _bound(self.name, fresh_within)
        self.on_stale_callback = _callbacks(self, on_stale_callback)

    @staticmethod
    def ref(*, name: str | None = None, uri: str | None = None) -> Asset:
        """An asset that is defined elsewhere, by its name or by its URI."""
        if (name is None) == (uri is None):
            raise ArgumentError("Asset.ref takes either a name or a uri.")
        asset = Asset(name, uri)
        if name is not None:
            asset.uri = BY_NAME + name
        return asset

    def serialize(self) -> dict[str, Any]:
        """What an XCom keeps of it. Watchers and callbacks belong to the DAG file."""
        return {"name": self.name, "uri": self.uri, "group": self.group, "extra": self.extra}

    @classmethod
    def deserialize(cls, data: Mapping[str, Any], version: int) -> Asset:
        asset = cls.__new__(cls)  # Subclasses take other arguments.
        vars(asset).update(data, watchers=[], fresh_within=None, on_stale_callback=[])
        return asset

    def is_meant_by(self, other: Asset) -> bool:
        """Whether the two are one asset, also where either is a reference by name."""
        return self == other or BY_NAME + self.name == other.uri or BY_NAME + other.name == self.uri

    def __fspath__(self) -> str:
        return self.uri

    def __repr__(self) -> str:
        uri = "" if self.uri == self.name else f", uri={self.uri!r}"
        return f"{type(self).__name__}({self.name!r}{uri})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Asset) and other.uri == self.uri

    def __hash__(self) -> int:
        return hash(self.uri)

    def condition(self) -> AssetCondition:
        return AssetCondition("all", (self.uri,))

    def assets(self) -> list[Asset]:
        return [self]

    def spec(self) -> AssetSpec:
        watchers = tuple(trigger_spec(watcher.trigger) for watcher in self.watchers)
        return AssetSpec(
            self.uri, self.name, self.group, codec.readable(codec.encode(self.extra)), watchers
        )


def _checked(text: object) -> str:
    size = len(text.encode()) if isinstance(text, str) and text.isprintable() else 0
    if isinstance(text, str) and text.strip() and 0 < size <= URI_LIMIT:
        return text
    raise ArgumentError(
        f"An asset needs a name or a URI of 1 to {URI_LIMIT} bytes of printable text, "
        f"not {text!r:.80}."
    )


def _bound(name: str, span: timedelta | float) -> timedelta:
    try:
        if 0 < (seconds := to_seconds(span)) < math.inf:
            return timedelta(seconds=seconds)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ArgumentError(
        f"Asset {name!r} has fresh_within={span!r}. Give a timedelta, or seconds, above zero."
    )


def _callbacks(asset: Asset, given: StaleCallback) -> list[Callable[[Any], object]]:
    callbacks = [] if given is None else list(given) if isinstance(given, Sequence) else [given]
    if not all(map(callable, callbacks)):
        raise ArgumentError("on_stale_callback must be a function or a list of them.")
    if callbacks and asset.fresh_within is None:
        raise ArgumentError(
            f"The on_stale_callback of asset {asset.name!r} would never be called. "
            "Give fresh_within too."
        )
    return callbacks


class AssetAlias(Asset):
    """An outlet that stands for assets chosen at run time, by `outlet_events[alias].add(asset)`.
    It is updated only when one is added."""

    def __init__(self, name: str, *, group: str = "asset") -> None:
        super().__init__(name, f"alias:{name}", group=group)


class _Combination(BaseAsset):
    """Owns the parts of a condition on several assets."""

    how: Literal["all", "any"]

    def __init__(self, *parts: BaseAsset) -> None:
        if not parts or not all(isinstance(part, BaseAsset) for part in parts):
            raise ArgumentError(f"Only assets can be joined by & and |, not {parts!r}.")
        self.parts: list[BaseAsset] = []
        for part in parts:
            self.parts += part.parts if isinstance(part, type(self)) else [part]

    def condition(self) -> AssetCondition:
        parts = (part.uri if isinstance(part, Asset) else part.condition() for part in self.parts)
        return AssetCondition(self.how, tuple(parts))

    def assets(self) -> list[Asset]:
        return [asset for part in self.parts for asset in part.assets()]


class AssetAll(_Combination):
    """`a & b`: met when each part has had an event."""

    how = "all"


class AssetAny(_Combination):
    """`a | b`: met when any part has had an event."""

    how = "any"


@dataclass(frozen=True)
class Metadata:
    """Yielded by a task, to attach `extra` to the event of one of its outlets."""

    asset: Asset
    extra: Mapping[str, Any] | None = None
    alias: AssetAlias | None = None
