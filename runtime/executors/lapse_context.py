"""What an asset's `on_stale_callback` is told."""

from __future__ import annotations

from typing import Any

from runtime.sdk.compile.assets import bounded_assets
from runtime.sdk.model.context import Context
from runtime.sdk.model.instance import date_in
from runtime.sdk.workloads import Lapse


def callbacks_for(lapse: Lapse, context: Context) -> list[Any]:
    """Fill in the context. There are none if a deploy has taken them away since the lapse."""
    runtime = context.session
    if (asset := bounded_assets(runtime.dag).get(lapse.uri)) is None:
        return []
    context.update(
        params=context["params"],  # Which is worked out from the run.
        asset=asset,
        fresh_within=asset.fresh_within,
        updated_at=None if lapse.updated_at is None else date_in(runtime, lapse.updated_at),
        stale_at=date_in(runtime, lapse.stale_at),
        causes=lapse.causes,
    )
    for name in ("dag_run", "run_id"):
        del context[name]
    return asset.on_stale_callback
