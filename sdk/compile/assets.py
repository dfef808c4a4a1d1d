"""Gathers the assets that a DAG names. One of them may be written in several places."""

from __future__ import annotations

from msgspec.structs import replace

from runtime.sdk.assets import Asset
from runtime.sdk.compile.arguments import callbacks_digest
from runtime.sdk.exceptions import ArgumentError
from runtime.sdk.model.dag import BaseDAG
from runtime.sdk.spec import AssetSpec
from runtime.sdk.support.awaiting import is_async_callable


def compile_assets(dag: BaseDAG) -> tuple[AssetSpec, ...]:
    specs: dict[str, AssetSpec] = {}
    for asset in _named(dag):
        if asset.uri not in specs or asset.watchers:
            specs[asset.uri] = asset.spec()
    for uri, asset in bounded_assets(dag).items():
        assert asset.fresh_within
        callbacks = asset.on_stale_callback
        specs[uri] = replace(
            specs[uri],
            fresh_within=asset.fresh_within.total_seconds(),
            stale_callback=callbacks_digest(callbacks) if callbacks else "",
            stale_callback_is_async=bool(callbacks) and all(map(is_async_callable, callbacks)),
        )
    return tuple(specs.values())


def bounded_assets(dag: BaseDAG) -> dict[str, Asset]:
    """Those with a `fresh_within`, by URI."""
    found: dict[str, Asset] = {}
    for asset in (each for each in _named(dag) if each.fresh_within):
        first = found.setdefault(asset.uri, asset)
        if first is not asset and _promise(first) != _promise(asset):
            raise ArgumentError(
                f"The asset {asset.uri!r} is given twice, with another fresh_within or "
                "on_stale_callback. Give those in one place."
            )
    return found


def _promise(asset: Asset) -> object:
    return asset.fresh_within, callbacks_digest(asset.on_stale_callback)


def _named(dag: BaseDAG) -> list[Asset]:
    named = [item for task in dag.tasks for item in (*task.outlets, *task.inlets)]
    return [each for each in (*dag.timetable.assets(), *named) if isinstance(each, Asset)]
