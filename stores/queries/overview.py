"""Reads that sum up many runs or tasks. Each is bounded by what it shows, not by history."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from runtime.principal import Scope
from runtime.stores.database import Database
from runtime.stores.queries.reader import Reader, Rows, Where, fetch_in
from runtime.stores.queries.scopes import LAST, within
from runtime.stores.tables.runs import LIVE, RUN, TASK, UNDER_WAY, UNSUCCESSFUL, RunRow, TaskRow

LIVE_RUNS = "SELECT id FROM dag_run WHERE ended_at IS NULL"
QUEUED_WATCHED = 1000
IS_WAITING = "state IN ('deferred', 'up_for_reschedule')"
FAILURES_READ = 1000
ENTRIES_READ = 100
UNION_PARTS = 100
MICROSECONDS = 10**6  # A run's id is the moment of its creation in these.

COVERS_UNTIL = "CASE WHEN interval_end < created_at THEN interval_end ELSE created_at END"
"""The end of a run's data interval, or its creation if it has none or that lies ahead."""

HAS_FAILURE = (
    "(state = 'failed' OR EXISTS "
    "(SELECT 1 FROM task_instance t WHERE t.run = dag_run.id AND t.state = 'failed'))"
)


async def latest_runs(db: Reader, dag_ids: Sequence[str], count: int) -> Rows:
    """DAG id, run id, state, kind, logical date, start and end of each DAG's newest runs."""
    columns = "dag_id, run_id, state, kind, logical_date, started_at, ended_at"
    # As a range, so that PostgreSQL never walks the primary key in search of a quiet DAG.
    part = (
        f"SELECT * FROM (SELECT {columns}, id FROM dag_run WHERE dag_id >= ? AND dag_id <= ? "
        f"ORDER BY dag_id DESC, id DESC LIMIT {count:d}) AS latest"
    )
    rows: Rows = []
    for first in range(0, len(dag_ids), UNION_PARTS):
        ids = dag_ids[first : first + UNION_PARTS]
        bounds = [bound for dag_id in ids for bound in (dag_id, dag_id)]
        rows += await db.fetch(" UNION ALL ".join([part] * len(ids)), *bounds)
    return [row[:-1] for row in sorted(rows, key=lambda row: -row[-1])]


async def activity(db: Reader, scope: Scope, since: float, most: int) -> Rows:
    """Hour, state, count and first moment of the newest runs that were created since a moment."""
    where = Where().add("id >= ?", int(since * MICROSECONDS)).within(scope, LAST)
    return await db.fetch(
        f"SELECT id / {3600 * MICROSECONDS}, state, count(*), min(id) / {MICROSECONDS} FROM "
        f"(SELECT id, state FROM dag_run {where} ORDER BY id DESC LIMIT ?) AS recent "
        "GROUP BY 1, 2 ORDER BY 1",
        *(*where.args, most),
    )


async def latest_failures(db: Reader, scope: Scope) -> Rows:
    """DAG id, key, the DAG's count of failures, and whether a success has made up for the run.

    That takes a later run which covers as late a date. Of the newest failed runs, only those are
    given whose date no later failure reaches: the others are made up for with that one.
    """
    seen, args = within(scope)
    newest = (
        f"SELECT dag_id, id, {COVERS_UNTIL} AS covers FROM dag_run "
        f"WHERE {UNSUCCESSFUL} AND state = 'failed' AND {seen} ORDER BY id DESC LIMIT ?"
    )
    ranked = (
        "SELECT *, count(*) OVER (PARTITION BY dag_id) AS failures, max(covers) OVER (PARTITION BY "
        "dag_id ORDER BY id DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS reached "
        f"FROM ({newest}) AS newest"
    )
    return await db.fetch(
        "SELECT dag_id, id, failures, EXISTS (SELECT 1 FROM dag_run later WHERE "
        "later.dag_id = failed.dag_id AND later.id > failed.id AND later.state = 'success' "
        f"AND {COVERS_UNTIL} >= covers) FROM ({ranked}) AS failed "
        "WHERE reached IS NULL OR covers > reached ORDER BY id DESC",
        *(*args, FAILURES_READ),
    )


async def first_failed(db: Reader, run: int, task_id: str) -> TaskRow | None:
    clause = "WHERE run = ? AND task_id = ? AND state = 'failed' ORDER BY map_index LIMIT 1"
    return await db.one(TASK, clause, run, task_id)


async def mapped_work(db: Reader, run: int, slices: int) -> Rows:
    """Task id, whether it is history, state, first start, last end and count of mapped attempts.

    The run's time is cut into so many slices, and attempts that start in the same one are summed
    up. One that is between tries counts as history. The end is None while any is under way.
    """
    columns, mapped = "state, started_at, ended_at", "run = ? AND map_index >= 0"
    is_archived = (
        "EXISTS (SELECT 1 FROM attempt a WHERE a.run = t.run AND a.task_id = t.task_id "
        "AND a.map_index = t.map_index AND a.try_number = t.try_number)"
    )
    work = (
        f"SELECT task_id, 1 AS past, {columns} FROM attempt WHERE {mapped} UNION ALL "
        f"SELECT task_id, 0, {columns} FROM task_instance t WHERE {mapped} AND NOT {is_archived}"
    )
    started = f"FROM ({work}) AS work WHERE started_at IS NOT NULL"
    [(first, last)] = await db.fetch(f"SELECT min(started_at), max(started_at) {started}", run, run)
    if first is None:
        return []
    return await db.fetch(
        "SELECT task_id, past, state, min(started_at), "
        f"CASE WHEN count(ended_at) = count(*) THEN max(ended_at) END, count(*) {started} "
        "GROUP BY 1, 2, 3, CAST((started_at - ?) / ? AS INTEGER) ORDER BY 1, 2, 3, 4",
        *(run, run, first, (last - first) / slices or 1.0),
    )


async def task_counts(db: Reader, run: int) -> Rows:
    """Task id, state, count, first start, last end and highest try, for each state of each task."""
    return await db.fetch(
        "SELECT task_id, state, count(*), min(started_at), max(ended_at), max(try_number) "
        "FROM task_instance WHERE run = ? GROUP BY task_id, state",
        run,
    )


async def plain_states(db: Reader, runs: Sequence[int]) -> Rows:
    """Run, task id, state and try of every task, for runs in which none is expanded."""
    query = "SELECT run, task_id, state, try_number FROM task_instance WHERE run IN ..."
    return await fetch_in(db, query, runs)


async def waiting_tasks(
    db: Database,
    scope: Scope,
    dag_id: str | None,
    holding: bytes | None,
    after: Sequence[Any],
    limit: int,
) -> list[TaskRow]:
    """Tasks that wait without a slot; with `holding`, those whose detail has these bytes."""
    where = _waiting(db, scope, dag_id, holding)
    if after:
        where.add("(run, task_id, map_index) > (?, ?, ?)", *after)
    return await where.first(db, TASK, limit, by="run, task_id, map_index")


async def count_waiting(db: Database, scope: Scope, holding: bytes | None = None) -> int:
    where = _waiting(db, scope, None, holding)
    return int((await db.fetch(f"SELECT count(*) FROM task_instance {where}", *where.args))[0][0])


def _waiting(db: Database, scope: Scope, dag_id: str | None, holding: bytes | None) -> Where:
    runs = Where(dag_id=dag_id).add(UNDER_WAY if dag_id is None else LIVE).within(scope, LAST)
    where = Where().add(f"run IN (SELECT id FROM dag_run {runs})", *runs.args).add(IS_WAITING)
    is_sqlite = db.dialect.types[bytes].upper() == "BLOB"
    return where.add("instr(detail, ?) > 0" if is_sqlite else "position(? IN detail) > 0", holding)


async def live_runs(db: Reader, scope: Scope, limit: int) -> list[RunRow]:
    """The running ones come first, so that no backlog hides them."""
    rows = await Where().add(UNDER_WAY).within(scope, LAST).first(db, RUN, limit, by="id DESC")
    queued = Where().add("ended_at IS NULL AND state = 'queued'").within(scope, LAST)
    return rows + await queued.first(db, RUN, limit - len(rows), by="id DESC")


async def busy_tasks(db: Reader) -> Rows:
    """DAG id, version, task id, state and count of the tasks that may hold a pool's slots."""
    return await db.fetch(
        "SELECT r.dag_id, r.version, t.task_id, t.state, count(*) FROM dag_run r "
        f"JOIN task_instance t ON t.run = r.id WHERE r.{UNDER_WAY} "
        "AND t.state IN ('queued', 'running', 'deferred', 'up_for_reschedule') GROUP BY 1, 2, 3, 4"
    )


async def run_progress(db: Reader, after: int) -> Rows:
    """Id, DAG id, run id and state of live and of newer runs, and figures that follow each task.

    Of a long queue it has only the newest. `milestones` tells when the length of that changes.
    """
    newest = f"SELECT id FROM ({LIVE_RUNS} ORDER BY id DESC LIMIT {QUEUED_WATCHED}) AS newest"
    running = f"SELECT id FROM dag_run WHERE {UNDER_WAY}"
    figures = "count(t.run), count(t.ended_at), sum(t.try_number), sum(length(t.state))"
    return await db.fetch(
        f"SELECT r.id, r.dag_id, r.run_id, r.state, {figures} FROM dag_run r "
        "LEFT JOIN task_instance t ON t.run = r.id "
        f"WHERE r.id IN ({newest} UNION {running} UNION SELECT id FROM dag_run WHERE id > ?) "
        "GROUP BY 1, 2, 3, 4",
        after,
    )


async def milestones(db: Reader) -> tuple[Any, ...]:
    """The newest run's id, then figures that change with any command or deployment."""
    [row] = await db.fetch(
        "SELECT (SELECT coalesce(max(id), 0) FROM dag_run), (SELECT max(id) FROM audit), "
        "(SELECT sum(version) FROM dag WHERE NOT retired), (SELECT count(*) FROM load_error), "
        "(SELECT max(at) FROM load_error), "
        f"(SELECT CASE WHEN count(*) > {QUEUED_WATCHED} THEN count(*) END FROM ({LIVE_RUNS}) AS r)"
    )
    return row


async def side_entries(db: Reader) -> int:
    """A figure that changes with each audit entry which the leader's tick did not write.

    It looks past the highest id, as another machine's clock may be behind.
    """
    newest = f"SELECT id FROM audit ORDER BY id DESC LIMIT {ENTRIES_READ}"
    return hash(tuple(key for (key,) in await db.fetch(newest) if key % 1000))


async def load_figures(db: Reader) -> tuple[Rows, int, int]:
    """Each file with its seconds to import, and how many files and schedules fail."""
    parsed = "SELECT file, max(parse_seconds) FROM dag WHERE NOT retired GROUP BY file"
    [(errors, broken)] = await db.fetch(
        "SELECT (SELECT count(*) FROM load_error), "
        "(SELECT count(*) FROM dag WHERE error IS NOT NULL AND NOT retired)"
    )
    return await db.fetch(parsed), errors, broken
