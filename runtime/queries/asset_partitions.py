"""Reads the keys of an asset, each with its last event and the last run that should make it.

Every query is bounded by an index, so none reads more than the keys that it is asked about.
"""

from __future__ import annotations

from collections.abc import Sequence

from runtime.states import SKIPPED, SUCCESS
from runtime.stores.queries.reader import Reader, fetch_in, select_in
from runtime.stores.tables.events import ASSET_EVENT, AssetEventRow
from runtime.stores.tables.runs import RUN, RunRow


async def keys_in_order(
    db: Reader, uri: str, dag_ids: Sequence[str], limit: int, after: str = "", *, way: str = "ASC"
) -> list[str]:
    """Of the asset's events, and of the runs of the DAGs that produce it."""
    sources = [("asset_event WHERE uri", uri), *(("dag_run WHERE dag_id", id) for id in dag_ids)]
    order = f"ORDER BY 1 {way} LIMIT ?"
    parts = [
        f"SELECT * FROM (SELECT DISTINCT partition_key FROM {source} = ? "
        f"AND partition_key > ? {order}) part"
        for source, _ in sources
    ]
    args = [arg for _, name in sources for arg in (name, after, limit)]
    return [key for (key,) in await db.fetch(f"{' UNION '.join(parts)} {order}", *args, limit)]


async def outer_dates(db: Reader, dag_id: str) -> list[float]:
    """The first and the last that a run of the DAG has."""
    of_runs = "(partition_date) FROM dag_run WHERE dag_id = ? AND partition_date IS NOT NULL"
    [dates] = await db.fetch(f"SELECT (SELECT min{of_runs}), (SELECT max{of_runs})", dag_id, dag_id)
    return [date for date in dates if date is not None]


async def keys_run(db: Reader, dag_id: str, since: float, until: float) -> dict[str, float]:
    query = (
        "SELECT partition_key, partition_date FROM dag_run WHERE dag_id = ? "
        "AND partition_date IS NOT NULL AND partition_date BETWEEN ? AND ?"
    )
    return dict[str, float](await db.fetch(query, dag_id, since, until))


async def last_events(db: Reader, uri: str, keys: Sequence[str]) -> dict[str, AssetEventRow]:
    last = "SELECT max(id) FROM asset_event WHERE uri = ? AND partition_key IN ..."
    rows = await select_in(
        db, ASSET_EVENT, f"WHERE id IN ({last} GROUP BY partition_key)", keys, uri
    )
    return {row.partition_key or "": row for row in rows}


async def last_runs(db: Reader, dag_ids: Sequence[str], keys: Sequence[str]) -> dict[str, RunRow]:
    last = "SELECT max(id) FROM dag_run WHERE dag_id = ? AND partition_key IN ..."
    clause = f"WHERE id IN ({last} GROUP BY partition_key)"
    rows = [row for dag_id in dag_ids for row in await select_in(db, RUN, clause, keys, dag_id)]
    return {row.partition_key or "": row for row in sorted(rows, key=lambda row: row.id)}


async def undone_tasks(db: Reader, runs: Sequence[int]) -> set[tuple[int, str]]:
    """The tasks of these runs that ended in some other way than well."""
    query = "SELECT run, task_id FROM task_instance WHERE state NOT IN (?, ?) AND run IN ..."
    return {(run, task_id) for run, task_id in await fetch_in(db, query, runs, SUCCESS, SKIPPED)}
