"""Keeps timers and schedules going when the clock has been set, now or before this term."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from msgspec.structs import replace

from runtime.core.containment import contain
from runtime.core.freshness import Watched
from runtime.core.model import Instance, LiveDag, LiveRun
from runtime.core.run_queue import RunQueue
from runtime.engine.stored_schedules import StoredSchedules
from runtime.sdk.spec import ScheduleSpec
from runtime.states import DEFERRED, FINISHED
from runtime.stores.queries.leader import dates_taken, last_run_due

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

SKEW = 60.0
"""Machines' clocks differ a little. What was done further in the future was done by a wrong one."""

FIRST_MINUTES = 600.0
DAY = 24 * 3600.0

log = logging.getLogger("runtime")


class ClockSteps:
    """Owns how far the core has followed the clock's steps."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._core = engine, engine.core
        self.followed: float | None = None  # The clock's `stepped`. None until the first tick.
        self._first_tick = self._last_stored = 0.0

    async def follow(self) -> None:
        """Call this before anything else in the first tick, and in the first after a step."""
        core, stepped = self._core, self._engine.clock.stepped
        if self.followed is None:
            self._first_tick, self._last_stored = core.now, core.last_id / 1e6
            core.timers.move(self._back_from_the_future)
        else:
            step = stepped - self.followed
            core.timers.move(lambda moment, about: 0.0 if _is_a_date(moment, about) else step)
            for run in core.runs.live.values():
                self._move_beginnings(run, step)
        self.followed = stepped
        self._engine.stored_schedules.look_again(SKEW)
        for dag in core.dags.values() if self._engine.role.schedules else ():
            if self._is_ahead(dag.row.created_at) or self._is_ahead(dag.row.last_run_after):
                try:
                    await self._rewind(dag)
                except Exception as error:
                    if self._engine.tick.is_fatal(error):
                        raise
                    contain(core, error, dag)

    def may_delete(self, before: float) -> bool:
        """Whether the clock is sure enough to delete history by, as that cannot be undone.

        It is not for a day after a step, nor in a term's first minutes if all history would go:
        a machine may start with a wrong time.
        """
        clock = self._engine.clock
        is_early = clock.now() < self._first_tick + FIRST_MINUTES and self._last_stored < before
        return not (is_early or clock.is_in_doubt or clock.steady() < clock.stepped_at + DAY)

    def _move_beginnings(self, run: LiveRun, step: float) -> None:
        """Timers that are set later, also by the next leader, count from these moments."""
        changes = self._core.changes
        if run.row.started_at is not None:
            run.row.started_at += step
            if run.detail and run.detail.resumed_at:
                run.detail.resumed_at += step
            changes.runs[run.row.id] = run
        for instance in run.live_instances():
            if instance.started_at is None or instance.state in FINISHED:
                continue
            instance.started_at += step
            instance.ended_at = instance.ended_at and instance.ended_at + step
            if detail := instance.detail:
                detail.first_started_at = detail.first_started_at and detail.first_started_at + step
                detail.deferred_at = detail.deferred_at and detail.deferred_at + step
                if detail.wake_at and instance.state != DEFERRED:
                    detail.wake_at += step
            changes.instances[instance.key] = instance

    def _is_ahead(self, moment: float | None) -> bool:
        return moment is not None and moment > self._core.now + SKEW

    def _back_from_the_future(self, moment: float, about: object) -> float:
        """A span that was counted from a moment still to come is counted from now."""
        began = None
        if isinstance(about, LiveRun):
            began = about.timed_from
        elif isinstance(about, Instance):
            deferred_at = about.detail and about.detail.deferred_at
            began = max(about.started_at or 0, about.ended_at or 0, deferred_at or 0)
        if not (began and self._is_ahead(began)):
            return 0.0
        is_fixed = isinstance(about, Instance) and _is_a_date(moment, about)
        return 0.0 if is_fixed else self._core.now - began

    async def _rewind(self, dag: LiveDag) -> None:
        """Go on from the last run that was really due. Those made early stand for their dates."""
        engine, core, row = self._engine, self._core, dag.row
        if self._is_ahead(row.created_at):  # With no start date, the schedule counts from this.
            row.created_at = core.now
            if dag.schedule:
                dag.schedule = None
                dag.schedule = engine.catalog.schedule(dag)
        if self._is_ahead(row.last_run_after):
            last = await self._last_real_tick(dag)
            row.last_run_after, row.last_start, row.last_end = last
            dag.backfilled = await dates_taken(engine.db, row.dag_id, after=row.last_start)
            log.error(
                "DAG %r was scheduled by a clock that was ahead, and goes on from the present. "
                "%d dates to come have their runs already: clear those to run them again.",
                row.dag_id,
                len(dag.backfilled),
            )
        core.changes.dags[row.dag_id] = dag
        if dag.source:
            core.schedules.arm(dag)

    async def _last_real_tick(self, dag: LiveDag) -> tuple[float | None, ...]:
        engine, now = self._engine, self._core.now
        run = await last_run_due(engine.db, dag.row.dag_id, now)
        if run:
            return run.run_after, run.interval_start, run.interval_end
        spec = (await engine.catalog.newest(dag)).spec.schedule
        if not spec.catchup:
            return None, None, None
        # The earlier runs may have been cleaned away, and must not be caught up with again.
        return (now, now, now) if spec.is_custom else _last_due(spec, dag.row.created_at, now)


def _last_due(spec: ScheduleSpec, created_at: float, now: float) -> tuple[float | None, ...]:
    from runtime.sdk.timetables.schedule import Schedule

    first = Schedule(spec, created_at).next(None, now)
    if first is None or first.run_after > now:
        return None, None, None
    latest = Schedule(replace(spec, catchup=False), created_at).next(first, now)
    return latest if latest and latest.run_after <= now else first


def _is_a_date(moment: float, about: object) -> bool:
    """Whether a timer waits for a date, as a schedule's does, and not for a span to pass."""
    if isinstance(about, Instance):
        return about.state == DEFERRED and about.ensure_detail().wake_at == moment
    is_deadline = isinstance(about, tuple) and isinstance(about[0], LiveRun)
    return is_deadline or isinstance(about, LiveDag | RunQueue | StoredSchedules | Watched)
