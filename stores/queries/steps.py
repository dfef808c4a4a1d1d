"""Reads the record of durable calls, queued signals, and the runs that tasks have started."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple

from runtime.sdk.steps import DROPPED, WAITING
from runtime.states import FINISHED
from runtime.stores.queries.reader import Reader, Rows, Where, fetch_in, rows_with, select_in
from runtime.stores.tables.runs import LIVE, RUN, RunRow
from runtime.stores.tables.steps import CALLS, EMITTED, SIGNAL_QUEUE, STEP, QueuedSignalRow, StepRow

Instance = tuple[int, str, int]


async def record_of(db: Reader, instance: Instance, **equal: str) -> list[StepRow]:
    run, task_id, index = instance
    return await rows_with(
        db, STEP, run=run, task_id=task_id, map_index=index, space=CALLS, **equal
    )


async def values_of_run(db: Reader, run: int) -> AsyncIterator[bytes]:
    """Every value that a run's tasks recorded, read a page at a time."""
    key = "task_id, map_index, space, key"
    query = f"SELECT {key}, value FROM step WHERE run = ? AND ({key}) > (?, ?, ?, ?) ORDER BY {key}"
    after: Sequence[Any] = "", -1, "", ""
    while rows := await db.fetch(f"{query} LIMIT 200", run, *after):
        after = rows[-1][:4]
        for row in rows:
            yield row[4]


async def next_signal(db: Reader, dag_id: str, run_id: str, name: str) -> QueuedSignalRow | None:
    clause = "WHERE dag_id = ? AND run_id = ? AND name = ? ORDER BY id LIMIT 1"
    return await db.one(SIGNAL_QUEUE, clause, dag_id, run_id, name)


async def open_receives(db: Reader, run: int, **equal: Any) -> list[StepRow]:
    """The `receive` calls that have not ended, of tasks that have not."""
    where = Where(run=run, **equal, space=CALLS, kind="receive", state=WAITING)
    where.add("mark <> ?", DROPPED).add(
        "EXISTS (SELECT 1 FROM task_instance t WHERE t.run = step.run AND t.task_id = step.task_id "
        "AND t.map_index = step.map_index "
        "AND t.state IN ('deferred', 'running', 'scheduled', 'queued'))"
    )
    return await db.select(STEP, f"{where} ORDER BY started_at, key", *where.args)


async def is_awaited(db: Reader, parent: int, task_id: str, map_index: int, child: str) -> bool:
    """Whether a task of a live run has yet to record the end of that child."""
    where = Where(run=parent, task_id=task_id, map_index=map_index, space=CALLS, kind="call")
    where.add("target = ?", child).add("state = ?", WAITING).add("mark <> ?", DROPPED)
    where.add("EXISTS (SELECT 1 FROM dag_run WHERE id = step.run AND dag_run.ended_at IS NULL)")
    return bool(await db.fetch(f"SELECT 1 FROM step {where}", *where.args))


async def queued_signals(db: Reader, dag_id: str, run_ids: Sequence[str]) -> Rows:
    """The name, DAG id and run id of each queue of these runs that is not empty."""
    query = (
        "SELECT DISTINCT name, dag_id, run_id FROM signal_queue WHERE dag_id = ? AND run_id IN ..."
    )
    return await fetch_in(db, query, run_ids, dag_id)


async def live_children(db: Reader, parents: Sequence[int]) -> list[RunRow]:
    clause = f"WHERE {LIVE} AND id IN (SELECT child FROM child_run WHERE run IN ...)"
    return await select_in(db, RUN, clause, parents)


class Progress(NamedTuple):
    """How far a task's stream has got."""

    position: int
    ended_as: str | None  # The task's state, once no more is to come.


async def progress(
    db: Reader, task_id: str, index: int, runs: Sequence[int]
) -> dict[int, Progress]:
    """By run. One statement sees the state and the position, so the end hides no value."""
    own = "run = r.id AND task_id = ? AND map_index = ?"
    query = (
        f"SELECT id, (SELECT max(position) FROM step WHERE {own} AND {EMITTED}), "
        f"(SELECT state FROM task_instance WHERE {own}), state, ended_at "
        "FROM dag_run r WHERE id IN ..."
    )
    rows = await fetch_in(db, query, runs, task_id, index, task_id, index)
    return {
        run: Progress(position or 0, state if state in FINISHED else ended_at and of_run)
        for run, position, state, of_run, ended_at in rows
    }
