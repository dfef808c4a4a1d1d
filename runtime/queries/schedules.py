"""A stored schedule, as it is shown."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from msgspec import Struct

from runtime.commands.schedules import schedule_revision
from runtime.queries.records import shown, when
from runtime.stores.queries.reader import Reader, rows_among
from runtime.stores.tables.dags import DAG, DagRow
from runtime.stores.tables.schedules import ScheduleRow


class ScheduleView(Struct):
    """A stored schedule, with the secrets in its conf masked."""

    schedule_id: str
    dag_id: str
    cron: str
    timezone: str
    conf: Any
    key: str | None
    next_run_after: datetime | None
    last_run_id: str | None
    why: str | None  # Why it makes no runs, or its latest tick made none.
    revision: str


async def schedule_views(db: Reader, rows: list[ScheduleRow]) -> dict[str, ScheduleView]:
    found = await rows_among(db, DAG, "dag_id", list({row.dag_id for row in rows}))
    dags = {dag.dag_id: dag for dag in found}
    return {
        row.id: ScheduleView(
            schedule_id=row.id,
            dag_id=row.dag_id,
            cron=row.cron,
            timezone=row.timezone,
            conf=shown(row.conf),
            key=row.user_key,
            next_run_after=when(row.next_run_after),
            last_run_id=row.last_run_id,
            why=_why(row, dags.get(row.dag_id)),
            revision=schedule_revision(row),
        )
        for row in rows
    }


def _why(row: ScheduleRow, dag: DagRow | None) -> str | None:
    if dag is None or dag.retired:
        return "It makes no runs, as its DAG is no longer deployed."
    if dag.paused:
        return "It makes no runs while its DAG is paused."
    if row.next_run_after is None:
        return "Its cron expression has no moment left."
    return row.skipped and f"Its latest tick made no run. {row.skipped}"
