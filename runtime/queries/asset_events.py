"""Reads asset events, each with the runs that it started."""

from __future__ import annotations

from collections.abc import Sequence

from runtime.queries.records import AssetEventView, RunName, shown, when
from runtime.stores.queries.reader import Reader, Where, fetch_in
from runtime.stores.tables.events import ASSET_EVENT, AssetEventRow


async def newest(
    db: Reader, limit: int, before: int | None, *, uri: str | None, started: int | None
) -> list[AssetEventRow]:
    """`started` is the key of a run that they started."""
    where = Where(uri=uri).add("id < ?", before)
    where.add("id IN (SELECT event FROM asset_use WHERE run = ?)", started)
    return await where.first(db, ASSET_EVENT, limit, by="id DESC")


async def views(db: Reader, rows: Sequence[AssetEventRow]) -> dict[int, AssetEventView]:
    """By the event's id."""
    found = {row.id: _view(row) for row in rows}
    uses = "SELECT u.event, r.dag_id, r.run_id FROM asset_use u JOIN dag_run r ON r.id = u.run"
    query = f"{uses} WHERE u.event IN ... ORDER BY r.id"
    for event, dag_id, run_id in await fetch_in(db, query, list(found)):
        found[event].started.append(RunName(dag_id, run_id))
    return found


def _view(row: AssetEventRow) -> AssetEventView:
    by = row.dag_id, row.run_id, row.task_id
    return AssetEventView(row.uri, shown(row.extra), when(row.at), *by)
