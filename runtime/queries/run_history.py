"""Finds the runs and task instances that answers about lineage rest on."""

from __future__ import annotations

from collections.abc import Sequence

from runtime.stores.queries.reader import Reader, Rows, Where, fetch_in
from runtime.stores.tables.runs import LIVE, RUN, RunRow

HAS_BEGUN = (
    "EXISTS (SELECT 1 FROM task_instance t WHERE t.run = dag_run.id AND t.task_id = ? "
    "AND t.state <> 'none')"
)


async def with_task_begun(
    db: Reader, dag_id: str, task_id: str, span: tuple[float, float] | None
) -> list[RunRow]:
    where = Where(dag_id=dag_id).add(HAS_BEGUN, task_id)
    if span:
        dated = (
            "logical_date BETWEEN ? AND ? OR (logical_date IS NULL AND run_after BETWEEN ? AND ?)"
        )
        where.add(f"({dated})", *span, *span)
    return await db.select(RUN, f"{where} ORDER BY id", *where.args)


async def oldest_live_or_newest(db: Reader, dag_id: str) -> RunRow | None:
    row = await db.one(RUN, f"WHERE dag_id = ? AND {LIVE} ORDER BY id LIMIT 1", dag_id)
    return row or await db.one(RUN, "WHERE dag_id = ? ORDER BY id DESC LIMIT 1", dag_id)


async def unended_at(db: Reader, dag_id: str, moment: float) -> list[RunRow]:
    clause = f"WHERE dag_id = ? AND created_at <= ? AND ({LIVE} OR ended_at > ?) ORDER BY id"
    return await db.select(RUN, clause, dag_id, moment, moment)


async def newest_at(db: Reader, dag_id: str, moment: float) -> RunRow | None:
    clause = "WHERE dag_id = ? AND created_at <= ? ORDER BY id DESC LIMIT 1"
    return await db.one(RUN, clause, dag_id, moment)


async def first_in_each_state(db: Reader, run: int) -> Rows:
    query = "SELECT task_id, state, min(map_index) FROM task_instance WHERE run = ?"
    return await db.fetch(f"{query} GROUP BY task_id, state", run)


async def with_xcom(
    db: Reader, dag_id: str, task_id: str, key: str, values: Sequence[bytes]
) -> Rows:
    """Run id, map index and value of a task's instances that left one of these values."""
    query = (
        "SELECT r.run_id, x.map_index, x.value FROM dag_run r JOIN xcom x ON x.run = r.id "
        "WHERE r.dag_id = ? AND x.task_id = ? AND x.key = ? AND x.value IN ... ORDER BY r.id, 2"
    )
    return await fetch_in(db, query, values, dag_id, task_id, key)
