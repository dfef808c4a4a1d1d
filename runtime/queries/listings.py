"""The rows of each listing: at most `limit`, after a place. A filter of None is left out."""

from __future__ import annotations

from typing import Any

from runtime.principal import Scope
from runtime.queries.instances import unmark
from runtime.states import CANCELLED, FAILED, QUEUED, RUNNING
from runtime.stores.queries.overview import HAS_FAILURE
from runtime.stores.queries.reader import Reader, Rows, Where
from runtime.stores.queries.scopes import LAST
from runtime.stores.tables.dags import DAG, DagRow
from runtime.stores.tables.events import BACKFILL, SIGNAL, BackfillRow, SignalRow
from runtime.stores.tables.runs import LIVE, RUN, UNDER_WAY, UNSUCCESSFUL, RunRow

INDEXED = {QUEUED: LIVE, RUNNING: LIVE, FAILED: UNSUCCESSFUL, CANCELLED: UNSUCCESSFUL}
"""The condition of the partial index that holds the runs in each state."""


async def backfills(
    db: Reader, scope: Scope, limit: int, after: int | None, *, dag_id: str | None
) -> list[BackfillRow]:
    where, of_dags = Where().add("id < ?", after), Where(dag_id=dag_id).within(scope)
    if conditions := str(of_dags).removeprefix("WHERE "):  # A repair is of each DAG that it has.
        has_run = f"SELECT 1 FROM repair_run WHERE backfill = backfill.id AND {conditions}"
        where.add(f"(({conditions}) OR EXISTS ({has_run}))", *of_dags.args * 2)
    return await where.first(db, BACKFILL, limit, by="id DESC")


async def runs(
    db: Reader,
    scope: Scope,
    limit: int,
    after: int | None,
    *,
    since: float | None = None,
    until: float | None = None,
    dated_by: str = "logical_date",
    with_failure: bool = False,
    **filters: Any,
) -> list[RunRow]:
    where = Where(**filters).add(f"{dated_by} >= ?", since).add(f"{dated_by} <= ?", until)
    is_live = filters.get("state") in (QUEUED, RUNNING)
    where.add("id < ?", after).within(scope, LAST if is_live else "dag_id")
    if with_failure:
        where.add(HAS_FAILURE)
    if filters.get("state") == RUNNING and filters.get("dag_id") is None:
        where.add(UNDER_WAY)
    elif filters.get("state") in INDEXED:
        where.add(INDEXED[filters["state"]])
    return await where.first(db, RUN, limit, by="id DESC")


async def dags(
    db: Reader,
    scope: Scope,
    limit: int,
    after: str | None,
    *,
    search: str | None,
    tag: str | None,
    **filters: Any,
) -> list[DagRow]:
    where = Where(**filters).contains("dag_id", search).contains("tags", tag and f"\n{tag}\n")
    where.add("dag_id > ?", after).within(scope)
    return await where.first(db, DAG, limit, by="dag_id")


async def versions(db: Reader, limit: int, after: int | None, *, dag_id: str) -> Rows:
    """Number, moment, digest and commit, newest first."""
    where = Where(dag_id=dag_id).add("version < ?", after)
    columns = "version, created_at, digest, git_commit"
    query = f"SELECT {columns} FROM dag_version {where} ORDER BY 1 DESC LIMIT ?"
    return await db.fetch(query, *where.args, limit)


async def signals(
    db: Reader, scope: Scope, limit: int, after: str | None, *, name: str | None
) -> list[SignalRow]:
    where = Where(name=name).within(scope)
    if after is not None:
        where.add("(name, dag_id, run_id) > (?, ?, ?)", *unmark(after, (str, str, str)))
    return await where.first(db, SIGNAL, limit, by="name, dag_id, run_id")


async def xcoms(
    db: Reader, limit: int, after: str | None, *, largest: int | None, **filters: Any
) -> Rows:
    """Task id, map index, key and value. A value of more than `largest` bytes is None."""
    where, place = Where(**filters), "task_id, map_index, key"
    if after is not None:
        where.add(f"({place}) > (?, ?, ?)", *unmark(after, (str, int, str)))
    value = f"CASE WHEN length(value) <= {largest:d} THEN value END" if largest else "value"
    query = f"SELECT {place}, {value} FROM xcom {where} ORDER BY {place} LIMIT ?"
    return await db.fetch(query, *where.args, limit)
