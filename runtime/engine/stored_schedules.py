"""Triggers the runs of stored schedules. They stay in the store, with one timer for them all."""

from __future__ import annotations

import logging
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from runtime.commands import Trigger
from runtime.commands.revisions import require_revision
from runtime.commands.schedules import DeleteSchedule, SetSchedule, schedule_revision
from runtime.core.containment import describe
from runtime.core.core import BUDGET
from runtime.engine import start_run
from runtime.engine.handlers import Audit, handles
from runtime.errors import InvalidInput, OperationError, unknown_schedule
from runtime.session.conf import convert
from runtime.stores.queries.reader import row_with
from runtime.stores.queries.runs import find_run
from runtime.stores.queries.schedules import (
    due_schedules,
    next_schedule_due,
    schedules_counted_after,
)
from runtime.stores.tables.schedules import SCHEDULE, ScheduleRow

if TYPE_CHECKING:
    from runtime.core.changes import Changes
    from runtime.core.timers import Timer
    from runtime.engine.engine import Engine
    from runtime.sdk.timetables.cron import Cron

RETRY_AFTER = 60.0

log = logging.getLogger("runtime")


class StoredSchedules:
    """Owns the timer for the earliest tick of any stored schedule."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._core = engine, engine.core
        self.is_due = False  # The next tick of the engine must call `fire`.
        self._timer: Timer | None = None
        self._skew: float | None = None  # Set while some may have been counted by a wrong clock.
        self._written_in: Changes | None = None

    def look_again(self, skew: float) -> None:
        """At the start of a term, and when the clock has been set."""
        self.is_due, self._skew = self._engine.role.schedules, skew

    async def stored(self, schedule_id: str) -> ScheduleRow | None:
        """As it will be after the next commit. Many can be set without a commit for each."""
        changes = self._core.changes
        if values := changes.rows.get((SCHEDULE, (schedule_id,))):
            return ScheduleRow(*values)
        if (schedule_id,) in changes.batch.deletes.get((SCHEDULE, ("id",)), ()):
            return None
        return await row_with(self._engine.db, SCHEDULE, id=schedule_id)

    def put(self, row: ScheduleRow) -> None:
        self._written_in = self._core.changes
        self._written_in.put(SCHEDULE, row)
        self._wake_at(row.next_run_after)

    def delete(self, schedule_id: str) -> None:
        self._written_in = self._core.changes
        self._written_in.rows.pop((SCHEDULE, (schedule_id,)), None)
        self._written_in.batch.delete(SCHEDULE, id=schedule_id)

    async def fire(self) -> None:
        """Make the runs of so many of the schedules that are due."""
        engine, core = self._engine, self._core
        self.is_due = False
        if not core.schedules_runs:
            return
        if self._written_in is core.changes:
            await engine.tick.flush()
        if self._skew is not None:
            ahead = await schedules_counted_after(engine.db, core.now + self._skew, BUDGET)
            for row in ahead:
                self._count_from_now(row)
            if ahead:
                return self._ring()
            self._skew = None
        rows = await due_schedules(engine.db, core.now, BUDGET)
        await self._trigger(rows)
        if len(rows) == BUDGET:
            self._ring()
        else:
            self._wake_at(await next_schedule_due(engine.db, core.now))

    async def _trigger(self, rows: list[ScheduleRow]) -> None:
        engine, asked = self._engine, list[tuple[ScheduleRow, Trigger]]()
        still_due = set()
        for row in rows:
            try:
                asked.append((row, _trigger_of(row, self._core.now)))
            except Exception as error:  # Such as a time zone that this machine lacks.
                self._skip(row, error)
        known = await start_run.existing_runs(engine, [command for _, command in asked])
        for row, command in asked:
            try:
                await self._require_wanted(row)
                command.conf = self._converted(row)
                run = await start_run.trigger(engine, command, known, is_ours=True)
                row.last_run_id, row.skipped = run.run_id, None
            except start_run.RivalIsFrozen:
                still_due.add(row.id)
                self._ring()
            except Exception as error:
                self._skip(row, error)
        for row in rows:
            if row.id not in still_due:
                self._count_from_now(row)

    def _converted(self, row: ScheduleRow) -> bytes:
        """At each tick, as a default may be a new id or the present. Else its tasks convert it."""
        spec = self._engine.live_spec(row.dag_id, None)
        if spec and any(param.needs_code for param in spec.params.values()):
            with suppress(InvalidInput):
                if dag := self._engine.services.session.own_code(spec):
                    return convert(dag, row.conf)
        return row.conf

    async def _require_wanted(self, row: ScheduleRow) -> None:
        """One run may wait for a DAG that the leader lacks, as in a rolling deploy. More would all
        start at once when it comes, or pile up for good if it was taken out of the program."""
        engine, name = self._engine, f"DAG {row.dag_id!r}"
        dag = engine.catalog.deployed(row.dag_id)
        if dag.row.paused:
            raise OperationError(f"{name} was paused.")
        if dag.source is None and self._core.schedules.has_loaded_all and row.last_run_id:
            last = await find_run(engine.db, row.dag_id, row.last_run_id)
            if last and last.ended_at is None:
                raise OperationError(
                    f"The leader lacks the code of {name}, which the last run still waits for. "
                    "Deploy it there, or delete the schedule."
                )

    def _skip(self, row: ScheduleRow, error: Exception) -> None:
        if self._engine.tick.is_fatal(error):
            raise error
        if isinstance(error, OperationError):
            row.skipped = str(error)
        else:
            log.error("The schedule %r makes no run.", row.id, exc_info=error)
            row.skipped = f"The scheduler failed on it: {describe(error)}"

    def _count_from_now(self, row: ScheduleRow) -> None:
        row.counted_from = now = self._core.now
        try:
            row.next_run_after = _cron(row).following(now)
        except Exception as error:
            self._skip(row, error)
            row.next_run_after = now + RETRY_AFTER
        self.put(row)

    def _wake_at(self, moment: float | None) -> None:
        timer, timers = self._timer, self._core.timers
        if moment is None or not self._engine.role.schedules:
            return
        if timer is None or timer[2] is None or moment < timer[0]:
            timers.cancel(timer)
            self._timer = timers.add(moment, StoredSchedules._ring, self)

    def _ring(self) -> None:
        self.is_due = True
        self._engine.tick.wake()


def _cron(row: ScheduleRow) -> Cron:
    from runtime.sdk.timetables.cron import Cron

    return Cron((row.cron,), row.timezone)


def _trigger_of(row: ScheduleRow, now: float) -> Trigger:
    """For its latest tick: those that passed while no scheduler ran are not caught up with."""
    tick = _cron(row).floor(now, now) or now
    return Trigger(
        dag_id=row.dag_id,
        run_id=f"scheduled__{datetime.fromtimestamp(tick, UTC).isoformat()}__{row.id}",
        conf=row.conf,
        logical_date=tick,
        date_is_given=False,
        key=row.user_key,
        schedule_id=row.id,
        actor=f"the schedule {row.id}",
    )


@handles(SetSchedule, audit=lambda c: Audit("set schedule", c.schedule.dag_id, None, c.schedule.id))
async def set_schedule(engine: Engine, command: SetSchedule) -> ScheduleRow:
    row, now = command.schedule, engine.core.now
    engine.catalog.deployed(row.dag_id)
    old = await engine.stored_schedules.stored(row.id)
    require_revision(command.revision, schedule_revision(old), f"The schedule {row.id!r}")
    row.set_at = row.counted_from = now
    row.next_run_after = _cron(row).following(now)
    if old and old.dag_id == row.dag_id:
        row.last_run_id = old.last_run_id
        if (old.cron, old.timezone) == (row.cron, row.timezone):  # A tick that is due is not lost.
            row.counted_from, row.next_run_after = old.counted_from, old.next_run_after
    engine.stored_schedules.put(row)
    return row


@handles(DeleteSchedule)
async def delete_schedule(engine: Engine, command: DeleteSchedule) -> None:
    if (old := await engine.stored_schedules.stored(command.id)) is None:
        raise unknown_schedule(command.id)
    require_revision(command.revision, schedule_revision(old), f"The schedule {old.id!r}")
    engine.stored_schedules.delete(old.id)
    engine.inbox.audit(command, Audit("delete schedule", old.dag_id, detail=old.id))
