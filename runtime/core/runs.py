"""The life of a run: queued, begun, perhaps halted, and ended."""

from __future__ import annotations

from itertools import islice
from math import inf
from typing import TYPE_CHECKING

from runtime.core.dag_index import DagIndex
from runtime.core.gates import RunGate
from runtime.core.model import Instance, LiveDag, LiveRun, TaskInRun
from runtime.core.rules import RUN
from runtime.core.run_queue import order_of
from runtime.states import CANCELLED, FAILED, QUEUED, RUNNING, SCHEDULED, SKIPPED, SUCCESS
from runtime.stores.tables.runs import RunRow

if TYPE_CHECKING:
    from runtime.core.core import Core


class Runs:
    """Owns the live runs: their states, their room at the gates, their deadlines and timeouts."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self.live: dict[int, LiveRun] = {}
        self.backfills: dict[int, RunGate] = {}
        self.blocked: dict[LiveRun, set[TaskInRun]] = {}  # Tasks that wait for the previous run.
        self.to_rebuild: dict[int, LiveRun] = {}  # Those set aside, whose teardowns are to run.

    def add(
        self, dag: LiveDag, row: RunRow, dag_index: DagIndex, *, is_ours: bool = True
    ) -> LiveRun:
        """Take a queued or running run into memory."""
        gate = self.backfills.get(row.backfill or 0, dag.gate)
        if dag.unloaded and self._core.queue.is_unloaded(row.id):
            self._core.queue.count_out(row.id)
        run = LiveRun(row, dag, dag_index, gate)
        run.detail = row.decode_detail() if row.detail else None
        run.is_ours = is_ours = is_ours and not is_kept_waiting(run)
        self.live[row.id] = dag.runs[row.id] = run
        dag.automatic_runs += run.is_automatic
        if row.state == RUNNING:
            gate.enter(row.user_key)
        else:
            self._enqueue(run)
        self._set_timers(run)
        if run.detail:
            self._core.children.add(run)
        if run.detail and is_ours:
            self._core.holds.lift(run)
        return run

    def take_up(self, dag: LiveDag) -> None:
        """Queue the adopted runs that have waited for their DAG, if it lets them go on now."""
        if dag.row.paused or dag.row.is_being_adopted:
            return
        for run in dag.runs.values():
            if awaits_unpause(run) and not run.is_ours and self._core.schedules_runs:
                run.is_ours = True
                self._enqueue(run)

    def move(self, run: LiveRun, dag_index: DagIndex) -> None:
        """Give a run another version. It must be rebuilt before anything else happens to it."""
        run.dag_index, run.row.version = dag_index, dag_index.version
        for task_id, limit in run.limits.items() if run.limits else ():
            if task := dag_index.tasks.get(task_id):
                limit.capacity = task.spec.max_active_tis_per_dagrun or inf
                self._core.admission.reconsider(limit)
        for timer in run.timers:
            self._core.timers.cancel(timer)
        self._set_timers(run)

    def refresh(self, dag: LiveDag) -> None:
        """Take up a DAG's newest limit, and let in the runs that waited for its code."""
        assert dag.dag_index
        spec = dag.dag_index.spec
        capacity = 1 if spec.schedule.is_continuous else spec.max_active_runs or inf
        dag.gate.set_limits(capacity, spec.max_active_runs_per_key or inf)
        for gate in (dag.gate, *(gate for gate in self.backfills.values() if gate.dag is dag)):
            self._core.queue.reconsider(gate)

    def unload(self, run: LiveRun) -> None:
        """Drop a queued run from memory. It keeps its place in the queue."""
        del self.live[run.key], run.dag.runs[run.key]
        run.dag.unloaded += 1
        run.tasks = {}
        for timer in run.timers:
            self._core.timers.cancel(timer)

    def restate(
        self,
        run: LiveRun,
        conf: bytes,
        run_after: float,
        logical_date: float | None,
        interval: tuple[float | None, float | None],
    ) -> None:
        """Give a run that has not begun the inputs of a later trigger."""
        row = run.row
        row.conf, row.run_after, row.logical_date = conf, run_after, logical_date
        row.interval_start, row.interval_end = interval
        run.info = row.info()
        self._core.changes.runs[run.key] = run
        self._core.queue.remove(run.key)
        self._enqueue(run)
        self._set_timers(run)

    def begin(self, run: LiveRun) -> None:
        core, row = self._core, run.row
        if row.started_at is None and not run.tasks and run.dag.dag_index:
            run.dag_index, run.open = run.dag.dag_index, len(run.dag.dag_index.tasks)
            row.version = run.dag_index.version
        row.state = RUNNING
        if run.detail:
            run.detail.awaits_unpause = False
        if run.detail and run.detail.resumed_at:
            run.detail.resumed_at = core.now
        else:
            row.started_at = core.now
        run.info = row.info()
        run.gate.enter(row.user_key)
        core.queue.remove(run.key)
        core.changes.runs[run.key] = run
        self._set_timers(run)
        if run.open:
            core.flow.review(run)
        else:
            self.end(run)

    def task_failed(self, instance: Instance) -> None:
        run, error = instance.task.run, instance.detail and instance.detail.error
        detail = run.ensure_detail()
        if detail.failed_task_id is None:
            detail.failed_task_id = instance.task.indexed.task_id
            detail.error = detail.error or (str(error) if error else None)
            self._core.changes.runs[run.key] = run
        if (
            run.dag_index.spec.fail_fast
            and not detail.verdict
            and not instance.task.indexed.spec.is_teardown
        ):
            self.halt(run, FAILED, f"fail_fast: {detail.failed_task_id!r} failed", instance)

    def halt(
        self,
        run: LiveRun,
        verdict: str,
        reason: str,
        spare: Instance | None = None,
        skip: bool = False,
        most: int | None = None,
    ) -> None:
        """Stop all of a run's tasks. Teardowns still run, unless it was halted before.

        Tasks under way end as the run does or, with `skip`, as those that had not started.
        With over `most` of them it is left half halted, and must be frozen until `halt_further`
        has stopped the rest.
        """
        core, detail = self._core, run.ensure_detail()
        again, detail.verdict = detail.verdict is not None, verdict
        detail.error = detail.error if spare else reason
        core.changes.runs[run.key] = run
        if not run.is_active and not run.tasks:
            self.end(run)
            return
        if not run.is_active:
            self.begin(run)
        self._stop(run, reason, again, most, spare, skip)

    def halt_further(self, run: LiveRun, most: int) -> None:
        detail = run.ensure_detail()
        self._stop(run, detail.error or "", detail.half_halted == "all", most)

    def _stop(
        self,
        run: LiveRun,
        reason: str,
        again: bool,
        most: int | None,
        spare: Instance | None = None,
        skip: bool = False,
    ) -> None:
        core, detail = self._core, run.ensure_detail()
        verdict = detail.verdict or CANCELLED
        unstarted = CANCELLED if verdict == CANCELLED else SKIPPED
        for task in run.tasks.values():
            if task.verdict == RUN and (again or not task.indexed.spec.is_teardown):
                task.verdict, task.ticket = unstarted, 0
        live = (each for each in run.live_instances() if each is not spare)
        doomed = (each for each in live if again or not each.task.indexed.spec.is_teardown)
        now = list(islice(doomed, most))
        detail.half_halted = ("all" if again else "work") if next(doomed, None) else None
        core.changes.runs[run.key] = run
        for instance in now:
            core.attempts.detach(instance, "user")
            instance.ensure_detail().note = reason
            if skip or (instance.state == SCHEDULED and instance.started_at is None):
                core.flow.settle(instance, unstarted)
            else:
                core.attempts.end(instance, verdict, core.now)
        if detail.half_halted:
            return
        self.blocked.pop(run, None)
        core.holds.lift(run)
        core.flow.review(run)

    def end(self, run: LiveRun) -> None:
        core, row, dag = self._core, run.row, run.dag
        self.forget(run)
        row.state, row.ended_at = _final_state(run), _kept_end(run) or core.now
        if row.state == SUCCESS and run.detail:
            run.detail.error = run.detail.failed_task_id = None
        was_redone = row.backfill and run.detail and run.detail.earlier_ends
        if row.state == SUCCESS and (was_redone or row.partition_key is not None):
            core.consumption.repaired(run.key)
        core.changes.runs[run.key] = run
        if run.dag_index.spec.callbacks:
            core.callbacks.for_run(run)
        core.schedules.run_ended(dag, row.state)

    def forget(self, run: LiveRun) -> None:
        """Drop a run from memory, and free its place."""
        del self.live[run.key], run.dag.runs[run.key]
        run.dag.automatic_runs -= run.is_automatic
        if run.is_active:
            run.gate.leave(run.row.user_key)
        else:
            self._core.queue.remove(run.key)
        self._core.queue.reconsider(run.gate)
        if run.detail:
            self._core.children.unbind(run)
        for timer in run.timers:
            self._core.timers.cancel(timer)
        self.blocked.pop(run, None)
        self.to_rebuild.pop(run.key, None)
        if run.holds:
            self._core.holds.lift(run)
        run.tasks = {}

    def waive_deadlines(self, run: LiveRun) -> None:
        """A finished run that is brought back was not late for what passed in the meantime."""
        passed = (position for position, at in _deadlines(run).items() if at <= self._core.now)
        run.ensure_detail().missed_deadlines += tuple(passed)
        self._set_timers(run)

    def block(self, task: TaskInRun) -> None:
        waiting = self.blocked.setdefault(task.run, set())
        if task not in waiting:
            waiting.add(task)
            self._core.changes.past.append(task)

    def unblock(self, task: TaskInRun) -> None:
        if waiting := self.blocked.get(task.run):
            waiting.discard(task)
            if not waiting:
                del self.blocked[task.run]

    def yield_to_earlier(self) -> None:
        """Send back to the queue each run that only waits for an earlier one that it keeps out."""
        for run in self.blocked:
            if run.key in self._core.frozen.keys:
                continue
            if run.is_active and _keeps_out_earlier(run) and _is_idle(run):
                run.row.state = QUEUED
                run.gate.leave(run.row.user_key)
                self._core.changes.runs[run.key] = run
                self._enqueue(run)
                self._set_timers(run)

    def _enqueue(self, run: LiveRun) -> None:
        if run.is_ours:
            self._core.queue.add(run)

    def _set_timers(self, run: LiveRun) -> None:
        spec, timers = run.dag_index.spec, self._core.timers
        if not (spec.deadlines or spec.dagrun_timeout):
            return
        for timer in run.timers:
            timers.cancel(timer)
        due = _deadlines(run).items()
        run.timers = tuple(timers.add(at, self._miss, (run, position)) for position, at in due)
        if spec.dagrun_timeout and run.is_active and (began := run.timed_from) is not None:
            run.timers += (timers.add(began + spec.dagrun_timeout, self._time_out, run),)

    def _miss(self, deadline: tuple[LiveRun, int]) -> None:
        run, position = deadline
        run.ensure_detail().missed_deadlines += (position,)
        self._core.changes.runs[run.key] = run
        self._core.callbacks.for_deadline(run, position)

    def _time_out(self, run: LiveRun) -> None:
        if not run.ensure_detail().verdict:
            seconds = run.dag_index.spec.dagrun_timeout
            reason = f"The run took longer than its dagrun_timeout of {seconds:g} s."
            self.halt(run, FAILED, reason, skip=True)


def awaits_unpause(run: LiveRun) -> bool:
    return run.detail is not None and run.detail.awaits_unpause


def is_kept_waiting(run: LiveRun) -> bool:
    """Whether it is an adopted run that its DAG does not let go on."""
    return awaits_unpause(run) and bool(run.dag.row.paused or run.dag.row.is_being_adopted)


def _final_state(run: LiveRun) -> str:
    detail = run.detail
    if detail and detail.verdict:
        return detail.verdict
    if not run.failed:
        return SUCCESS
    is_blameless = detail and detail.has_cancelled and not (detail.error or detail.failed_task_id)
    return CANCELLED if is_blameless else FAILED


def _kept_end(run: LiveRun) -> float | None:
    """A mark that leaves nothing to run changes how a run ended, but not when."""
    detail = run.detail
    if detail and detail.resumed_at and detail.earlier_ends and not run.is_active:
        return max(detail.earlier_ends[-1].ended_at, run.row.started_at or 0)
    return None


def _deadlines(run: LiveRun) -> dict[int, float]:
    """The moments of those not missed yet, by position."""
    row, missed = run.row, run.detail.missed_deadlines if run.detail else ()
    queued_at = max(row.created_at, row.run_after)  # One that starts later is queued from then.
    references = {"logical_date": row.logical_date, "queued_at": queued_at, "epoch": 0.0}
    references["due_at"] = row.run_after if row.kind == "scheduled" else None
    return {
        position: reference + deadline.after
        for position, deadline in enumerate(run.dag_index.spec.deadlines)
        if (reference := references[deadline.reference]) is not None and position not in missed
    }


def _keeps_out_earlier(run: LiveRun) -> bool:
    gate, key = run.gate, run.row.user_key
    is_full = gate.active >= gate.capacity
    if not (is_full or gate.is_full_for(key)):
        return False
    order = order_of(run.row, gate)
    return any(place.order < order for place in gate.firsts(None if is_full else [key]))


def _is_idle(run: LiveRun) -> bool:
    return not any(task.ticket for task in run.tasks.values()) and not any(run.live_instances())
