"""Reads the record of durable calls, queued signals, and the runs that tasks have started."""

from __future__ import annotations

from collections.abc import Sequence

from runtime.stores.queries.reader import Reader, Rows, fetch_in, rows_with, select_in
from runtime.stores.tables.runs import LIVE, RUN, RunRow
from runtime.stores.tables.steps import CALLS, SIGNAL_QUEUE, STEP, QueuedSignalRow, StepRow


async def record_of(db: Reader, instance: tuple[int, str, int], **equal: str) -> list[StepRow]:
    run, task_id, index = instance
    return await rows_with(
        db, STEP, run=run, task_id=task_id, map_index=index, space=CALLS, **equal
    )


async def next_signal(db: Reader, dag_id: str, run_id: str, name: str) -> QueuedSignalRow | None:
    clause = "WHERE dag_id = ? AND run_id = ? AND name = ? ORDER BY id LIMIT 1"
    return await db.one(SIGNAL_QUEUE, clause, dag_id, run_id, name)


async def queued_signals(db: Reader, dag_id: str, run_ids: Sequence[str]) -> Rows:
    """The name, DAG id and run id of each queue of these runs that is not empty."""
    query = (
        "SELECT DISTINCT name, dag_id, run_id FROM signal_queue WHERE dag_id = ? AND run_id IN ..."
    )
    return await fetch_in(db, query, run_ids, dag_id)


async def live_children(db: Reader, parents: Sequence[int]) -> list[RunRow]:
    clause = f"WHERE {LIVE} AND id IN (SELECT child FROM child_run WHERE run IN ...)"
    return await select_in(db, RUN, clause, parents)
