"""The keys that await their runs, each with the reason in words."""

from __future__ import annotations

from collections.abc import Collection
from datetime import datetime

from msgspec import Struct

from runtime.queries.records import when
from runtime.sdk.masking import mask
from runtime.stores.queries.partitions import (
    IS_BEING_REMADE,
    IS_HALF_WRITTEN,
    IS_IN_REPAIR,
    IS_RUNNING,
)
from runtime.stores.queries.reader import Reader, Where
from runtime.stores.tables.dags import DagRow
from runtime.stores.tables.partitions import UNMAPPED

_HOLDS = {
    "running": "It runs again, with its new inputs, once the run for this key has ended.",
    "repair": "A repair will run it again, with its new inputs.",
    "remade": "It runs again once its other inputs, which are being made again, have come.",
    "mapped": "It runs once all instances of the mapped task that writes its input have ended.",
}


class PendingKeyView(Struct):
    """A key with an input that no run has consumed. With no key: events that map to none."""

    key: str | None
    date: datetime | None
    is_due: bool  # It has all its inputs.
    why: str


async def pending_keys(
    db: Reader, dag: DagRow, limit: int, *, after: str | None = None, among: Collection[str] = ()
) -> list[PendingKeyView]:
    """By key. `among` names at most a few hundred."""
    where = Where(dag_id=dag.dag_id).add("key > ?", after)
    if among:
        where.add(f"key IN ({', '.join('?' * len(among))})", *among)
    hold = (
        f"CASE WHEN awaits IS NOT NULL THEN NULL WHEN {IS_RUNNING} THEN 'running' "
        f"WHEN {IS_IN_REPAIR} THEN 'repair' WHEN {IS_BEING_REMADE} THEN 'remade' "
        f"WHEN {IS_HALF_WRITTEN} THEN 'mapped' END"
    )
    query = f"SELECT key, date, awaits, {hold} FROM pending_key {where} ORDER BY key LIMIT ?"
    return [
        PendingKeyView(name or None, when(date), awaits is None, _why(dag, name, awaits, held))
        for name, date, awaits, held in await db.fetch(query, *where.args, limit)
    ]


def _why(dag: DagRow, key: str, awaits: str | None, hold: str | None) -> str:
    if key == UNMAPPED:
        return mask(f"Some events map to no key. The latest is of {awaits}")
    if awaits:
        return mask(f"It waits for {awaits}.")
    if hold:
        return _HOLDS[hold]
    if dag.paused or dag.retired:
        return f"It has its inputs, but the DAG is {'retired' if dag.retired else 'paused'}."
    limits = "It has its inputs, and waits for a scheduler, max_active_runs or the DAG's dates."
    return f"It has its inputs. {dag.error}" if dag.error else limits
