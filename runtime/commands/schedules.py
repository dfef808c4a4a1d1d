"""The commands that change stored schedules."""

from __future__ import annotations

from runtime.commands import Command
from runtime.commands.revisions import revision_of
from runtime.stores.tables.schedules import ScheduleRow


class SetSchedule(Command[ScheduleRow]):
    """Make a stored schedule, or replace the one with its id."""

    schedule: ScheduleRow
    revision: str | None = None


class DeleteSchedule(Command[None]):
    """Remove a stored schedule. The runs that it made stay."""

    id: str
    revision: str | None = None


def schedule_revision(row: ScheduleRow | None) -> str:
    """It changes when the schedule is set, and not at its ticks."""
    return revision_of(row and (row.dag_id, row.cron, row.timezone, row.user_key, row.set_at))
