"""Reads of what runs consumed. Each goes by an index, so none grows with the history."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import inf

from runtime.stores.queries.reader import Reader, fetch_in, select_in
from runtime.stores.tables.consumed import (
    CONSUMED,
    DATED,
    OF_AN_ASSET,
    OUTDATED,
    REPAIR_RUN,
    UNFINISHED,
    WINDOW,
    ConsumedRow,
    RepairRunRow,
)
from runtime.stores.tables.dags import VERSION, VersionRow
from runtime.stores.tables.runs import RUN, RunRow

_OF_RUNS = "FROM dag_run WHERE id IN ..."
_OF_CONSUMERS = "FROM consumed WHERE run IN ..."


async def latest_dates(db: Reader) -> dict[str, float]:
    """For each DAG whose runs were consumed, the last date that was asked for, or -inf."""
    last = "SELECT max({}) FROM consumed WHERE up_dag = name AND {}"
    rows = await db.fetch(
        "WITH RECURSIVE source(name) AS (SELECT min(up_dag) FROM consumed UNION ALL "
        "SELECT (SELECT min(up_dag) FROM consumed WHERE up_dag > name) FROM source "
        "WHERE name IS NOT NULL) "
        f"SELECT name, ({last.format('up_date', DATED)}), ({last.format('up_until', WINDOW)}) "
        "FROM source"
    )
    return {
        name: max((date for date in dates if date is not None), default=-inf)
        for name, *dates in rows
        if name
    }


async def of_dates(db: Reader, dag_id: str, dates: Sequence[float]) -> list[ConsumedRow]:
    """Those of runs with these logical dates, and the windows that may hold one."""
    exact = f"WHERE up_dag = ? AND {DATED} AND up_until IS NULL AND up_date IN ..."
    around = f"WHERE up_dag = ? AND {WINDOW} AND up_until >= ? AND up_date + 0 <= ?"
    windows = await db.select(CONSUMED, around, dag_id, min(dates), max(dates))
    return windows + await select_in(db, CONSUMED, exact, dates, dag_id)


async def of_partitions(db: Reader, uri: str, keys: Sequence[str]) -> list[ConsumedRow]:
    clause = f"WHERE {OF_AN_ASSET} AND uri = ? AND partition_key IN ..."
    return await select_in(db, CONSUMED, clause, keys, uri)


async def has_partitions(db: Reader) -> bool:
    return bool(await db.fetch(f"SELECT 1 FROM consumed WHERE {OF_AN_ASSET} ORDER BY uri LIMIT 1"))


async def last_updates(db: Reader, uri: str, keys: Sequence[str]) -> dict[str, float]:
    """When each of these partitions had its newest event."""
    query = (
        "SELECT partition_key, max(at) FROM asset_event WHERE partition_key IS NOT NULL "
        "AND uri = ? AND partition_key IN ... GROUP BY 1"
    )
    return dict(await fetch_in(db, query, keys, uri))


async def of_runs(db: Reader, keys: Sequence[int]) -> list[ConsumedRow]:
    """What others consumed of these runs."""
    clause = f"WHERE (up_dag, up_run_id) IN (SELECT dag_id, run_id {_OF_RUNS})"
    return await select_in(db, CONSUMED, clause, keys)


async def outdated(db: Reader) -> list[ConsumedRow]:
    return await db.select(CONSUMED, f"WHERE {OUTDATED} ORDER BY outdated")


async def above(db: Reader, key: int) -> list[int]:
    """The run, those that it consumed with all others of their partitions, and so on up.

    Nothing if no input at all is outdated.
    """
    if not await db.fetch(f"SELECT 1 FROM consumed WHERE {OUTDATED} ORDER BY outdated LIMIT 1"):
        return []
    rows = await db.fetch(
        "WITH RECURSIVE above(id) AS (SELECT id FROM dag_run WHERE id = ? UNION "
        "SELECT coalesce(alike.id, r.id) FROM above JOIN consumed c ON c.run = above.id "
        "JOIN dag_run r ON r.dag_id = c.up_dag AND r.run_id = c.up_run_id LEFT JOIN dag_run alike "
        "ON alike.dag_id = r.dag_id AND alike.partition_key = r.partition_key) "
        "SELECT id FROM above",
        key,
    )
    return [run for (run,) in rows]


async def outdated_of(db: Reader, keys: Sequence[int]) -> list[ConsumedRow]:
    return await select_in(db, CONSUMED, "WHERE run IN ... AND outdated + 0 IS NOT NULL", keys)


async def outdated_since_repair(db: Reader, dag_ids: Sequence[str]) -> list[ConsumedRow]:
    """Those of these DAGs, unless a repair of their run has since failed or been cancelled."""
    clause = (
        f"WHERE {OUTDATED} AND NOT EXISTS (SELECT 1 FROM repair_run r WHERE r.run = consumed.run "
        "AND r.state IN ('failed', 'cancelled') AND r.ended > consumed.outdated) "
        "AND (SELECT dag_id FROM dag_run WHERE id = consumed.run) IN ... ORDER BY outdated"
    )
    return await select_in(db, CONSUMED, clause, dag_ids)


async def sources(db: Reader, keys: Sequence[int]) -> list[RunRow]:
    """The runs that these consumed, and all others of the dates that they asked for."""
    dated = f"(dag_id, logical_date) IN (SELECT up_dag, up_date {_OF_CONSUMERS})"
    named = f"(dag_id, run_id) IN (SELECT up_dag, up_run_id {_OF_CONSUMERS} AND up_date IS NULL)"
    return [
        row for part in (dated, named) for row in await select_in(db, RUN, f"WHERE {part}", keys)
    ]


async def sharing(db: Reader, column: str, keys: Sequence[int]) -> list[RunRow]:
    """The runs that have the DAG of one of these, and its logical date or its partition key."""
    alike = f"(dag_id, {column}) IN (SELECT dag_id, {column} {_OF_RUNS})"
    return await select_in(db, RUN, f"WHERE {column} IS NOT NULL AND {alike}", keys)


async def versions_of(db: Reader, keys: Sequence[int]) -> list[VersionRow]:
    clause = f"WHERE (dag_id, version) IN (SELECT dag_id, version {_OF_RUNS})"
    return await select_in(db, VERSION, clause, keys)


async def task_states(db: Reader, keys: Sequence[int]) -> dict[tuple[int, str], set[str]]:
    found = defaultdict(set)
    query = "SELECT DISTINCT run, task_id, state FROM task_instance WHERE run IN ..."
    for run, task_id, state in await fetch_in(db, query, keys):
        found[run, task_id].add(state)
    return dict(found)


async def task_ends(db: Reader, keys: Sequence[int]) -> dict[tuple[int, str], object]:
    """For each task of these runs, figures that change when it ends again."""
    query = "SELECT run, task_id, min(state), max(ended_at) FROM task_instance WHERE run IN ..."
    return {row[:2]: row[2:] for row in await fetch_in(db, f"{query} GROUP BY 1, 2", keys)}


async def unrecorded_until(db: Reader) -> float | None:
    [(until,)] = await db.fetch("SELECT max(until) FROM unrecorded")
    return None if until is None else float(until)


async def in_repair(db: Reader, backfill: int | None = None) -> list[RepairRunRow]:
    """The runs that repairs, or one of them, have yet to finish with."""
    rows = await db.select(REPAIR_RUN, f"WHERE {UNFINISHED}")
    return [row for row in rows if backfill in (None, row.backfill)]


async def repairs_of(db: Reader, keys: Sequence[int]) -> dict[int, int]:
    """For those of these runs that a repair has yet to finish with, its id."""
    query = "SELECT run, backfill FROM repair_run WHERE run IN ... AND ended + 0 IS NULL"
    return dict(await fetch_in(db, query, keys))


async def repair_progress(db: Reader, ids: Sequence[int]) -> dict[int, dict[str, Counter[str]]]:
    """For each repair and each of its DAGs, how many runs are in each state."""
    counts: dict[int, dict[str, Counter[str]]] = {key: defaultdict(Counter) for key in ids}
    query = "SELECT backfill, dag_id, state, count(*) FROM repair_run WHERE backfill IN ..."
    for key, dag_id, state, count in await fetch_in(db, f"{query} GROUP BY 1, 2, 3", ids):
        counts[key][dag_id][state] = count
    return counts
