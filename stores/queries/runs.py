"""Reads of runs and their task instances."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence

from runtime.states import FAILED, NONE, QUEUED, UPSTREAM_FAILED
from runtime.stores.queries.reader import Reader, Where, fetch_in, in_lists, rows_among, select_in
from runtime.stores.tables.runs import EXPANSION, LIVE, RUN, TASK, ExpansionRow, RunRow, TaskRow
from runtime.triggers.host import RunStatus

PAGE = 10_000


async def find_run(db: Reader, dag_id: str, run_id: str) -> RunRow | None:
    return await db.one(RUN, "WHERE dag_id = ? AND run_id = ?", dag_id, run_id)


async def runs_by_key(db: Reader, keys: Sequence[int]) -> list[RunRow]:
    return await rows_among(db, RUN, "id", keys)


async def runs_by_name(db: Reader, dag_id: str, run_ids: Sequence[str]) -> list[RunRow]:
    return await select_in(db, RUN, "WHERE dag_id = ? AND run_id IN ...", run_ids, dag_id)


async def live_runs_of_keys(
    db: Reader, dag_id: str, keys: Sequence[str], *, due_after: float = -1e18
) -> list[RunRow]:
    of_keys = f"{LIVE} AND user_key IS NOT NULL AND user_key IN ..."
    clause = f"WHERE dag_id = ? AND run_after > ? AND {of_keys}"
    return await select_in(db, RUN, clause, keys, dag_id, due_after)


async def runs_between(
    db: Reader,
    dag_id: str,
    since: float | None,
    until: float | None,
    run_id: str | None = None,
    *,
    by: str = "logical_date",
) -> list[RunRow]:
    """A DAG's runs by a date, both ends included, in order of creation."""
    where = Where(dag_id=dag_id, run_id=run_id).add(f"{by} >= ?", since).add(f"{by} <= ?", until)
    return sorted(await db.select(RUN, str(where), *where.args), key=lambda row: row.id)


async def run_ids_between(
    db: Reader, dag_id: str, since: float | None, until: float | None, state: str | None, *, by: str
) -> list[str]:
    """As `runs_between`, of those in a state if one is given."""
    where = Where(dag_id=dag_id, state=state).add(f"{by} >= ?", since).add(f"{by} <= ?", until)
    rows = await db.fetch(f"SELECT id, run_id FROM dag_run {where}", *where.args)
    return [run_id for _, run_id in sorted(rows)]


async def runs_of_partitions(db: Reader, dag_id: str, keys: Sequence[str]) -> list[RunRow]:
    """In order of creation."""
    rows = await select_in(db, RUN, "WHERE dag_id = ? AND partition_key IN ...", keys, dag_id)
    return sorted(rows, key=lambda row: row.id)


async def previous_run(
    db: Reader, dag_id: str, before: float, *, state: str | None = None, manual: bool = True
) -> RunRow | None:
    where = Where(dag_id=dag_id, state=state).add("logical_date < ?", before)
    where.add("kind <> ?", None if manual else "manual")
    return await db.one(RUN, f"{where} ORDER BY logical_date DESC LIMIT 1", *where.args)


async def contents(
    db: Reader, keys: Sequence[int]
) -> dict[int, tuple[list[TaskRow], list[ExpansionRow]]]:
    """The task rows and expansions of each run."""
    found: dict[int, tuple[list[TaskRow], list[ExpansionRow]]] = {key: ([], []) for key in keys}
    for marks, part in in_lists(keys):
        async for page in _task_pages(db, sorted(part)):
            for task in page:
                found[task.run][0].append(task)
        for expansion in await db.select(EXPANSION, f"WHERE run IN {marks}", *part):
            found[expansion.run][1].append(expansion)
    return found


async def _task_pages(db: Reader, keys: list[int]) -> AsyncIterator[list[TaskRow]]:
    """Rows become objects on the loop, so a large run is read in pages."""
    in_order = f"ORDER BY run, task_id, map_index LIMIT {PAGE}"
    rest_of_run = f"WHERE run = ? AND (task_id, map_index) > (?, ?) {in_order}"
    while keys:
        [(marks, _)] = in_lists(keys)
        yield (page := await db.select(TASK, f"WHERE run IN {marks} {in_order}", *keys))
        keys = [key for key in keys if len(page) == PAGE and key > page[-1].run]
        while len(page) == PAGE:
            last = page[-1]
            page = await db.select(TASK, rest_of_run, last.run, last.task_id, last.map_index)
            yield page


async def statuses(db: Reader, runs: Sequence[RunRow], task_ids: Sequence[str]) -> list[RunStatus]:
    """As those who wait see them: a failure that a repair is yet to take up is not final."""
    found = {run.id: RunStatus(run.run_id, run.logical_date, run.state, {}) for run in runs}
    counts: dict[tuple[int, str], int] = defaultdict(int)
    for run_marks, keys in in_lists(list(found)):
        for task_marks, ids in in_lists(task_ids):
            where = f"WHERE run IN {run_marks} AND task_id IN {task_marks}"
            columns = "run, task_id, state"
            query = f"SELECT {columns}, count(*) FROM task_instance {where} GROUP BY {columns}"
            for key, task_id, state, count in await db.fetch(query, *keys, *ids):
                found[key].tasks.setdefault(task_id, []).append(state)
                counts[key, task_id] += count
            for row in await db.select(EXPANSION, where, *keys, *ids):
                if counts[row.run, row.task_id] < row.length:
                    found[row.run].tasks.setdefault(row.task_id, []).append("none")
    failed = [run.id for run in runs if run.state == FAILED]
    query = "SELECT run FROM repair_run WHERE state = ? AND run IN ..."
    for (key,) in await fetch_in(db, query, failed, QUEUED):
        found[key].state = QUEUED
        for states in found[key].tasks.values():
            states[:] = [NONE if each in (FAILED, UPSTREAM_FAILED) else each for each in states]
    return list(found.values())
