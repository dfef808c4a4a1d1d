"""Reads of stored schedules."""

from __future__ import annotations

from runtime.principal import Scope
from runtime.stores.queries.reader import Reader, Where
from runtime.stores.tables.schedules import SCHEDULE, ScheduleRow


async def due_schedules(db: Reader, now: float, limit: int) -> list[ScheduleRow]:
    return (
        await Where()
        .add("next_run_after <= ?", now)
        .first(db, SCHEDULE, limit, by="next_run_after")
    )


async def schedules_counted_after(db: Reader, moment: float, limit: int) -> list[ScheduleRow]:
    return await db.select(SCHEDULE, "WHERE counted_from > ? LIMIT ?", moment, limit)


async def next_schedule_due(db: Reader, after: float) -> float | None:
    query = "SELECT min(next_run_after) FROM schedule WHERE next_run_after > ?"
    [(moment,)] = await db.fetch(query, after)
    return None if moment is None else float(moment)


async def schedule_page(
    db: Reader, scope: Scope, limit: int, after: str | None, *, dag_id: str | None, key: str | None
) -> list[ScheduleRow]:
    where = Where(dag_id=dag_id, user_key=key).add("id > ?", after).within(scope)
    return await where.first(db, SCHEDULE, limit, by="id")
