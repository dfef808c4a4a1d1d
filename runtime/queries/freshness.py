"""Reads how old the assets with a `fresh_within` are."""

from __future__ import annotations

from datetime import datetime

from msgspec import Struct

from runtime.principal import Scope
from runtime.queries.records import when
from runtime.stores.queries.reader import Reader, Where
from runtime.stores.tables.dags import DagRow
from runtime.stores.tables.freshness import AgeRow
from runtime.stores.tables.partitions import UNMAPPED


class Holdup(Struct, frozen=True):
    """One reason why an asset has not been updated, and where to look."""

    text: str
    dag_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None
    map_index: int = -1


class Freshness(Struct):
    """An asset is judged by the strictest of its bounds. Spans are in seconds."""

    uri: str
    is_stale: bool
    fresh_within: float
    updated_at: datetime | None  # An update for a period that is long over counts from its end.
    stale_at: datetime
    bounds: dict[str, float]  # By the DAG that declares each.
    causes: list[Holdup] = []  # Only if it is stale.


async def freshness(
    db: Reader, now: float, scope: Scope, uri: str | None = None
) -> list[Freshness]:
    """By the bounds that the scope's DAGs declare, in the order in which they lapse."""
    where = Where().add("a.uri = ?", uri).add("NOT d.retired").within(scope, "b.dag_id")
    rows = await db.fetch(
        "SELECT a.uri, a.watched_since, a.updated_at, b.dag_id, b.seconds FROM asset_bound b "
        f"JOIN asset_age a ON a.uri = b.uri JOIN dag d ON d.dag_id = b.dag_id {where} "
        "ORDER BY b.seconds, b.dag_id",
        *where.args,
    )
    found: dict[str, Freshness] = {}
    for asset, since, updated_at, dag_id, seconds in rows:
        if asset not in found:
            end = AgeRow(asset, since, updated_at).counted_from + seconds
            found[asset] = Freshness(asset, now > end, seconds, when(updated_at), when(end), {})
        found[asset].bounds[dag_id] = seconds
    return sorted(found.values(), key=lambda each: (each.stale_at, each.uri))


async def last_awaited_key(db: Reader, dag_id: str) -> tuple[str, str] | None:
    """The newest key that has some of its inputs, and in words what it lacks."""
    query = (
        "SELECT key, awaits FROM pending_key WHERE dag_id = ? AND is_due = ? AND key <> ? "
        "ORDER BY event DESC LIMIT 1"
    )
    found = await db.fetch(query, dag_id, False, UNMAPPED)
    return next(((key, awaits) for key, awaits in found), None)


async def unmet_assets(db: Reader, dag: DagRow) -> list[str]:
    """Those that the DAG is scheduled on, and that have had no event since its last run."""
    if not dag.assets:
        return []
    pending = "SELECT DISTINCT uri FROM asset_use WHERE dag_id = ? AND run IS NULL"
    met = {uri for (uri,) in await db.fetch(pending, dag.dag_id)}
    return [uri for uri in dag.assets.splitlines() if uri not in met]
