"""The life of an attempt: its start, its outcome, its timeout, and what follows a failure."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import msgpack

from runtime.core.admission import Needs
from runtime.core.changes import Failure
from runtime.core.expansion import source_lengths
from runtime.core.model import Dispatch, Instance, TaskInRun
from runtime.core.placement import Placement
from runtime.sdk.spec import TaskSpec
from runtime.sdk.workloads import (
    AsRan,
    Deferred,
    Error,
    ExecuteTask,
    Failed,
    NotStarted,
    Outcome,
    Rescheduled,
    Skipped,
    StopReason,
    Succeeded,
    XCom,
)
from runtime.states import (
    FAILED,
    INTERRUPTED,
    NONE,
    QUEUED,
    RUNNING,
    SCHEDULED,
    SKIPPED,
    SUCCESS,
    UP_FOR_RESCHEDULE,
    UP_FOR_RETRY,
)
from runtime.stores.tables.runs import ATTEMPT, XCOM, AttemptRow, TaskDetail

if TYPE_CHECKING:
    from runtime.core.core import Core

MAX_RESTARTS = 3
MAX_RESENDS = 3
MAX_RETRY_DELAY = 24 * 3600.0
BACKFILL_RANK = 2.0**50  # After all current work, whatever the priorities.
UNTOUCHED = TaskDetail()


def retry_delay(spec: TaskSpec, failures: int) -> float:
    """How long to wait after that many failures."""
    longest = spec.max_retry_delay
    if spec.retry_backoff == 1:
        return spec.retry_delay if longest is None else min(spec.retry_delay, longest)
    try:
        delay = max(spec.retry_delay, 1.0) * spec.retry_backoff ** (failures - 1)
    except OverflowError:
        delay = float("inf")
    return min(delay, max(MAX_RETRY_DELAY, spec.retry_delay) if longest is None else longest)


class Attempts:
    """Owns an instance from its verdict to run until it ends, waits or is stopped."""

    def __init__(self, core: Core) -> None:
        self._core = core

    def offer(self, instance: Instance) -> None:
        """Queue an instance whose next attempt, check or resumption may begin."""
        if instance.state == NONE:
            instance.state = SCHEDULED
        self._offer(instance, instance.task)

    def offer_indexes(self, task: TaskInRun) -> None:
        """Queue all of a mapped task's undecided indexes as one entry."""
        self._offer(task, task)

    def _offer(self, work: Instance | TaskInRun, task: TaskInRun) -> None:
        row, work.offered_at = task.run.row, self._core.now
        rank = BACKFILL_RANK if row.backfill else 0
        if by_try := task.indexed.spec.priorities:
            tries = work.try_number if isinstance(work, Instance) else 0
            rank -= by_try[min(tries, len(by_try) - 1)]
        else:
            rank -= (
                task.indexed.priority if row.user_key is None else self._core.turns.priority(task)
            )
        if row.user_key is None:
            self._core.admission.offer(work, self, rank)
        else:
            self._core.turns.offer(work, row.user_key, rank)

    def needs(self, work: Instance | TaskInRun) -> Needs:
        placer = self._core.placer
        if isinstance(work, TaskInRun):
            return placer.needs(work)
        needs = placer.needs(work.task)
        if work.held:
            needs = tuple(need for need in needs if need not in work.held)
        if work.detail and work.detail.crashes >= 2 and not work.task.indexed.spec.sensor:
            needs = ((placer.crash_suspect_limit, 1), *needs)
        return needs

    def start(self, work: Instance | TaskInRun, needs: Needs) -> None:
        core = self._core
        instance = work.take_index() if isinstance(work, TaskInRun) else work
        if instance is work or instance is None:
            work.ticket = 0
        if instance is None:
            return
        if instance.key in core.dispatches.holds:
            instance.state = SCHEDULED if instance.state == NONE else instance.state
            core.dispatches.holds[instance.key].successor = instance
            return
        if instance.held:
            core.admission.release(instance.held)
            needs, instance.held = needs + instance.held, ()
        placement = core.placer.place(instance.task)
        if placement.pool_waits:
            placement.pool_waits.add(core.now - work.offered_at)
        workload_id = next(core.dispatches.ids)
        if instance.state != UP_FOR_RESCHEDULE:  # A check is written only if it ends the wait.
            self._open_try(instance)
            instance.state = RUNNING if placement.executor.immediate else QUEUED
            if placement.executor.durable:
                instance.ensure_detail().dispatch = workload_id
            core.changes.instances[instance.key] = instance
        self.dispatch(instance, placement, needs, workload_id)

    def dispatch(
        self, instance: Instance, placement: Placement, needs: Needs, workload_id: int
    ) -> Dispatch:
        core, task, executor = self._core, instance.task, placement.executor
        spec, detail = task.indexed.spec, instance.detail or UNTOUCHED
        if task.sources is None and task.indexed.sources:
            task.sources = source_lengths(task)
        started_at = instance.started_at or core.now
        workload = ExecuteTask(  # Positional, as every task passes here.
            workload_id,
            task.run.info,
            placement.source,
            spec.task_id,
            instance.index,
            instance.try_number,
            spec.retries + detail.free_tries,
            started_at,
            detail.first_started_at or started_at,
            detail.clears,
            detail.checks,
            task.sources,
            task.indexed.mapped_keys,
            detail.deferred.resume if detail.deferred else detail.entry,
            placement.announces,
            spec.queue,
            spec.executor_config or None,
            None,
            placement.inputs_digest,
        )
        instance.dispatch = dispatch = Dispatch(
            workload, executor.name, needs, instance, self.conclude
        )
        core.dispatches.start(dispatch)
        if not executor.immediate:
            core.dispatches.expect_start(dispatch)
        elif spec.sensor and not placement.announces:
            self.began(dispatch)
        return dispatch

    def began(self, dispatch: Dispatch) -> None:
        """The task's own code is starting, and with it the time that it is allowed."""
        core, instance = self._core, dispatch.instance
        dispatch.began = True
        if instance.state == QUEUED:
            instance.state = RUNNING
            core.changes.instances[instance.key] = instance
        detail = instance.detail or UNTOUCHED
        is_new_try = not dispatch.adopted and (not detail.resuming or detail.never_began)
        if is_new_try and instance.state == RUNNING:
            instance.started_at = core.now
        core.timers.cancel(dispatch.timer)
        dispatch.timer = core.waits.bound(instance, working=True)

    def conclude(self, dispatch: Dispatch, outcome: Outcome, at: float) -> None:
        instance = dispatch.owner
        assert isinstance(instance, Instance)  # As `dispatch.instance`, less a call for each task.
        instance.dispatch = None
        if isinstance(outcome, Succeeded):
            self.succeed(instance, outcome, at)
        elif isinstance(outcome, Rescheduled):
            self._core.waits.reschedule(instance, outcome.wake_at, dispatch)
        elif isinstance(outcome, Deferred):
            self.push(instance, outcome.xcoms)
            self._core.waits.defer(instance, outcome, dispatch)
        elif isinstance(outcome, NotStarted):
            self._resend(instance, outcome, dispatch)
        elif isinstance(outcome, Failed | Skipped):
            self.push(instance, outcome.xcoms)
            instance.ensure_detail().label = outcome.label
            if isinstance(outcome, Failed):
                self.fail(
                    instance,
                    outcome.error,
                    at,
                    retry=outcome.retry,
                    as_ran=outcome.as_ran,
                    delay=outcome.delay,
                )
            else:
                self.skip(instance, outcome.reason, at, outcome.as_ran)
        else:
            self.fail(instance, Error("ExecutorError", f"A task cannot end as {outcome!r}."), at)

    def push(self, instance: Instance, xcoms: tuple[XCom, ...]) -> None:
        for xcom in xcoms:
            self._core.changes.xcoms.setdefault(instance.key, {})[xcom.key] = xcom.value
            if xcom.key in instance.task.indexed.mapped_keys:
                detail = instance.ensure_detail()
                length = -1 if xcom.length is None else xcom.length
                detail.lengths = (detail.lengths or {}) | {xcom.key: length}

    def succeed(self, instance: Instance, outcome: Succeeded, at: float) -> None:
        self.push(instance, outcome.xcoms)
        if outcome.skip or outcome.label:
            detail = instance.ensure_detail()
            detail.skip, detail.label = outcome.skip, outcome.label
        for update in outcome.assets:
            self._core.assets.emit(update, instance)
        if outcome.assets:
            self._core.assets.observe(instance, outcome)
        self.end(instance, SUCCESS, at, outcome.as_ran)

    def skip(self, instance: Instance, reason: str, at: float, as_ran: AsRan | None = None) -> None:
        detail = instance.ensure_detail()
        detail.note, detail.halted = reason or None, False
        self.end(instance, SKIPPED, at, as_ran)

    def fail(
        self,
        instance: Instance,
        error: Error,
        at: float,
        *,
        retry: bool = True,
        delay: float | None = None,
        as_ran: AsRan | None = None,
    ) -> None:
        core, spec, detail = self._core, instance.task.indexed.spec, instance.ensure_detail()
        detail.error, detail.entry = error, None
        failures = instance.try_number - detail.free_tries
        failure = Failure(
            run=instance.task.run.info,
            task_id=spec.task_id,
            map_index=instance.index,
            try_number=instance.try_number,
            error=error,
            will_retry=retry and failures <= spec.retries,
        )
        core.changes.failures.append(failure)
        if not failure.will_retry:
            self.end(instance, FAILED, at, as_ran)
            return
        self.archive(instance, FAILED, at)
        instance.state, instance.ended_at = UP_FOR_RETRY, at
        detail.wake_at = at + (retry_delay(spec, failures) if delay is None else delay)
        instance.timer = core.timers.add(detail.wake_at, self.offer, instance)
        core.callbacks.for_task(instance, "retry", as_ran)

    def end(self, instance: Instance, state: str, at: float, as_ran: AsRan | None = None) -> None:
        core = self._core
        if instance.detail:
            _forget_wait(instance.detail)
        if instance.task.indexed.spec.callbacks:
            instance.state, instance.ended_at = state, at
            core.callbacks.for_ended_task(instance, as_ran)
        if state == FAILED:
            core.runs.task_failed(instance)
        core.flow.finish(instance, state, at)

    def detach(self, instance: Instance, reason: StopReason) -> None:
        """Stop whatever an instance is doing or waiting for."""
        core = self._core
        if instance.dispatch:
            core.dispatches.stop(instance.dispatch, reason)
        if hold := core.dispatches.holds.get(instance.key):
            hold.successor = None
        core.waits.stop_listening(instance)
        core.timers.cancel(instance.timer)
        core.admission.release(instance.held)
        instance.dispatch, instance.timer, instance.held, instance.ticket = None, None, (), 0

    def interrupt(self, instance: Instance, *, crashed: bool) -> None:
        """An attempt was cut off because the runtime itself stopped or died."""
        core, spec, detail = self._core, instance.task.indexed.spec, instance.ensure_detail()
        self.detach(instance, "shutdown")
        detail.crashes += crashed
        cause = f"The runtime {'died' if crashed else 'stopped'} while this attempt was running"
        if not spec.sensor and detail.crashes > MAX_RESTARTS:
            message = f"{cause}, {detail.crashes} times. The task may be what brings it down."
            self.fail(instance, Error("Interrupted", message), core.now, retry=False)
        elif not spec.sensor and not spec.restart_if_interrupted:
            message = f"{cause}, and restart_if_interrupted is off."
            self.fail(instance, Error("Interrupted", message), core.now)
        else:
            detail.resuming = bool(spec.sensor or detail.deferred or detail.entry)
            if not detail.resuming:
                detail.error = Error("Interrupted", f"{cause}.")
                self.archive(instance, INTERRUPTED, core.now)
                detail.free_tries += 1
            instance.state, detail.dispatch = SCHEDULED, None
            core.changes.instances[instance.key] = instance
            self.offer(instance)

    def archive(self, instance: Instance, state: str, at: float | None) -> None:
        """Move the latest attempt into the history, as another will follow."""
        detail = instance.ensure_detail()
        error = msgpack.encode(detail.error) if detail.error else None
        row = AttemptRow(
            *instance.key,
            try_number=instance.try_number,
            state=state,
            started_at=instance.started_at,
            ended_at=at,
            error=error,
        )
        self._core.changes.put(ATTEMPT, row)
        self._core.changes.instances[instance.key] = instance
        detail.archived = True
        detail.first_started_at = detail.first_started_at or instance.started_at
        _forget_wait(detail)

    def _open_try(self, instance: Instance) -> None:
        detail = instance.detail
        if detail and detail.resuming:
            return
        if instance.try_number:
            self._core.changes.drop(XCOM, instance.key)
        if detail:
            detail.error = detail.note = detail.wake_at = detail.lengths = detail.label = None
            detail.checks, detail.archived = 0, False
            if detail.has_inputs:
                self._core.consumption.forget(instance, detail)
        instance.try_number += 1
        instance.started_at, instance.ended_at = self._core.now, None

    def _resend(self, instance: Instance, outcome: NotStarted, dispatch: Dispatch) -> None:
        core, detail, reason = self._core, instance.ensure_detail(), outcome.reason
        detail.unstarted = 1 if outcome.is_held else detail.unstarted + 1
        if detail.unstarted > MAX_RESENDS:
            name = dispatch.executor
            message = f"The executor {name!r} failed {detail.unstarted} times to start it: {reason}"
            detail.unstarted = 0
            self.fail(instance, Error("NotStarted", message), core.now)
            return
        instance.state, detail.resuming, detail.dispatch = SCHEDULED, True, None
        core.changes.instances[instance.key] = instance
        if outcome.is_held:
            core.holds.hold_for_a_while(instance.task, reason)
            self.offer(instance)
            return
        pause = 0.25 * 2**detail.unstarted
        instance.timer = core.timers.add(core.now + pause, self.offer, instance)


def _forget_wait(detail: TaskDetail) -> None:
    detail.deferred = detail.deferred_at = detail.wake_at = detail.dispatch = None
    detail.resuming = False
