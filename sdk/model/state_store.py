"""The context's `task_state_store` and `asset_state_store`: values that outlast a try."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

from runtime.sdk import codec
from runtime.sdk.assets import Asset, AssetAlias
from runtime.sdk.model.asset_events import InletEvents
from runtime.sdk.model.task_runtime import KEY_LIMIT
from runtime.sdk.protocol import Channel, GetState, SetState, StateOwner
from runtime.sdk.steps import MAX_RESULT

if TYPE_CHECKING:
    from runtime.sdk.model.task_runtime import TaskRuntime

NEVER_EXPIRE = timedelta.max


class StateStore:
    """The keyed values of one owner. A change is committed before its method returns."""

    def __init__(self, channel: Channel, find_owner: Callable[[], StateOwner]) -> None:
        self._channel, self._owner = channel, find_owner

    def __deepcopy__(self, memo: object) -> StateStore:
        return self

    def get(self, key: str, default: Any = None) -> Any:
        data = self._channel.ask_blocking(GetState(self._owner(), _checked(key)))
        return default if data is None else codec.decode(data)

    async def aget(self, key: str, default: Any = None) -> Any:
        data = await self._channel.ask(GetState(self._owner(), _checked(key)))
        return default if data is None else codec.decode(data)

    def set(self, key: str, value: Any) -> None:
        self._channel.ask_blocking(self._storing(key, value))

    async def aset(self, key: str, value: Any) -> None:
        await self._channel.ask(self._storing(key, value))

    def delete(self, key: str) -> None:
        self._channel.ask_blocking(SetState(self._owner(), _checked(key)))

    async def adelete(self, key: str) -> None:
        await self._channel.ask(SetState(self._owner(), _checked(key)))

    def clear(self) -> None:
        self._channel.ask_blocking(SetState(self._owner()))

    async def aclear(self) -> None:
        await self._channel.ask(SetState(self._owner()))

    def _storing(self, key: str, value: Any) -> SetState:
        if value is None:
            raise ValueError(f"The state {key!r} cannot be None. Use delete() to remove it.")
        data, limit = codec.encode(value), min(self._channel.xcom_limit, MAX_RESULT)
        if len(data) > limit:
            raise ValueError(
                f"The state {key!r} takes {len(data):,} bytes, and the limit is {limit:,}. "
                "Store the data elsewhere and keep its address."
            )
        return SetState(self._owner(), _checked(key), data)


class TaskStateStore(StateStore):
    """Of one task instance. It outlasts retries and clears, but not a new list to map over."""

    def __init__(self, runtime: TaskRuntime) -> None:
        work = runtime.workload
        super().__init__(runtime.channel, lambda: StateOwner(work.task_id or "", work.map_index))

    def default_retention(self) -> timedelta:
        return NEVER_EXPIRE

    def ends_with_success(self) -> bool:
        return False

    def set(self, key: str, value: Any, *, retention: timedelta | None = None) -> None:
        """Once `retention` is over, `db clean` may delete the value. Until then it is read."""
        self._channel.ask_blocking(self._keeping(key, value, retention))

    async def aset(self, key: str, value: Any, *, retention: timedelta | None = None) -> None:
        await self._channel.ask(self._keeping(key, value, retention))

    def _keeping(self, key: str, value: Any, retention: timedelta | None) -> SetState:
        retention = self.default_retention() if retention is None else retention
        if not isinstance(retention, timedelta):
            raise TypeError(f"retention is {retention!r}. Give a timedelta or NEVER_EXPIRE.")
        request = self._storing(key, value)
        request.ends_with_success = self.ends_with_success()
        if retention != NEVER_EXPIRE:
            request.expires_at = self._channel.now() + retention.total_seconds()
        return request


class AssetStateStores(StateStore):
    """`store[asset]` has that asset's values, for all runs. With one asset, so has `store`."""

    def __init__(self, channel: Channel, find_assets: Callable[[], Iterable[Asset]]) -> None:
        super().__init__(channel, self._only)
        self._find_assets = find_assets

    @classmethod
    def of_task(cls, runtime: TaskRuntime) -> AssetStateStores:
        return cls(runtime.channel, lambda: _assets_of(runtime))

    @cached_property
    def _assets(self) -> list[Asset]:
        return list(self._find_assets())

    def __getitem__(self, asset: Asset) -> StateStore:
        if not isinstance(asset, Asset):
            raise TypeError(f"asset_state_store takes an Asset, not {asset!r}.")
        same = [each for each in self._assets if each.uri == asset.uri]
        same = same or [each for each in self._assets if each.name == asset.name]
        if not same:
            raise KeyError(f"{asset!r} is not among this task's inlets or outlets.")
        return StateStore(self._channel, lambda: StateOwner(same[0].uri, is_asset=True))

    def _only(self) -> StateOwner:
        uris = {asset.uri for asset in self._assets}
        if len(uris) != 1:
            raise ValueError(
                f"The task has {len(uris)} assets. Choose one, as asset_state_store[asset]."
            )
        return StateOwner(uris.pop(), is_asset=True)


def has_assets(runtime: TaskRuntime) -> bool:
    task = runtime.task
    return task is not None and any(isinstance(a, Asset) for a in (*task.inlets, *task.outlets))


def _assets_of(runtime: TaskRuntime) -> Iterable[Asset]:
    """An alias among the inlets stands for the assets that were added to it."""
    assert runtime.task is not None
    inlets = runtime.task.inlets
    for each in (*inlets, *runtime.task.outlets):
        if isinstance(each, AssetAlias):
            yield from (event.asset for event in InletEvents(runtime)[each] if each in inlets)
        elif isinstance(each, Asset):
            yield each


def _checked(key: str) -> str:
    if not isinstance(key, str) or not 0 < len(key) <= KEY_LIMIT or not key.isprintable():
        raise ValueError(
            f"A state's key must be 1 to {KEY_LIMIT} printable characters, not {key!r:.80}."
        )
    return key
