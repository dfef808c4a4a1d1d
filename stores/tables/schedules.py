"""The table of schedules that are stored as rows, and not written in a DAG."""

from __future__ import annotations

from runtime.stores.table import Index, Row, Table


class ScheduleRow(Row):
    """Triggers a DAG at each moment of a cron expression. A run commits with its next moment."""

    id: str
    dag_id: str
    cron: str
    timezone: str
    conf: bytes
    user_key: str | None
    set_at: float = 0.0
    counted_from: float = 0.0  # When `next_run_after` was worked out.
    next_run_after: float | None = None  # None if the expression has no moment left.
    last_run_id: str | None = None
    skipped: str | None = None  # Why its latest tick made no run.


SCHEDULE = Table(
    "schedule",
    ScheduleRow,
    ("id",),
    (
        Index("schedule_due", ("next_run_after",)),
        Index("schedule_of_dag", ("dag_id", "id")),
        Index("schedule_key", ("user_key", "id"), "user_key IS NOT NULL"),
    ),
)

TABLES = (SCHEDULE,)
