"""What an asset's `on_stale_callback` is told."""

from __future__ import annotations

from typing import Any

from runtime.sdk.compile.assets import bounded_assets
from runtime.sdk.model.context import Context
from runtime.sdk.model.instance import date_in
from runtime.sdk.workloads import Lapse

WITHOUT_A_RUN = ("dag", "params", "var", "conn", "macros")


def callbacks_for(lapse: Lapse, context: Context) -> list[Any]:
    """Fill in the context. There are none if a deploy has taken them away since the lapse."""
    runtime = context.runtime
    if (asset := bounded_assets(runtime.dag).get(lapse.uri)) is None:
        return []
    kept = {name: context[name] for name in WITHOUT_A_RUN}
    for name in list(context):
        del context[name]
    context.update(
        kept,
        asset=asset,
        fresh_within=asset.fresh_within,
        updated_at=None if lapse.updated_at is None else date_in(runtime, lapse.updated_at),
        stale_at=date_in(runtime, lapse.stale_at),
        causes=lapse.causes,
    )
    return asset.on_stale_callback
