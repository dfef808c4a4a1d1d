"""Rebuilds a run's state from its rows: after a restart, and around a clear or a mark.

Everything else about a run is derived, so an edit changes instances and then counts them again.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from runtime.core.dag_index import IndexedTask
from runtime.core.flow import was_halted
from runtime.core.model import Instance, InstanceKey, LiveRun
from runtime.core.rules import RUN
from runtime.core.waits import is_put_aside
from runtime.sdk import codec
from runtime.sdk.workloads import Error, Resume
from runtime.states import (
    CANCELLED,
    FAILED,
    FINISHED,
    NONE,
    QUEUED,
    RUNNING,
    SCHEDULED,
    SUCCESS,
    UP_FOR_RETRY,
    WAITING,
)
from runtime.stores.tables.runs import (
    EXPANSION,
    RENDERED,
    XCOM,
    Edit,
    ExpansionRow,
    TaskDetail,
    TaskRow,
)
from runtime.stores.tables.steps import CALLS, STATE, STEP, UNTIL_SUCCESS
from runtime.stores.tables.workers import Lent

if TYPE_CHECKING:
    from runtime.core.core import Core

REJOIN = "rejoin"  # A method of `TriggerDagRunOperator`.


class Rebuild:
    """Owns all of a run's instances, the finished ones too, while its counters are made again.

    Make one from committed rows, edit it if need be, then call `finish`.
    """

    def __init__(
        self, core: Core, run: LiveRun, rows: Iterable[TaskRow], expansions: Iterable[ExpansionRow]
    ) -> None:
        self._core, self._run = core, run
        self.lengths = {run.dag_index.tasks[row.task_id]: row.length for row in expansions}
        self.instances: dict[IndexedTask, dict[int, Instance]] = {}
        self._cleared: dict[IndexedTask, set[int]] = {}
        self._stored: list[Instance] = []  # Those that nothing in memory is looking after yet.
        self._live: dict[InstanceKey, Instance] = {}
        self._has_moved = False
        if run.tasks:
            self._live = {instance.key: instance for instance in run.live_instances()}
            for task in run.tasks.values():
                task.ticket = 0
        core.runs.blocked.pop(run, None)
        core.holds.lift(run)
        run.tasks, run.open, run.failed = {}, len(run.dag_index.tasks), False
        self.load(rows)

    def load(self, rows: Iterable[TaskRow]) -> None:
        """Take more of the run's rows, before any edit."""
        for row in rows:
            self._load(row, self._live)

    def instance(self, indexed: IndexedTask, index: int) -> Instance:
        of_task = self.instances.setdefault(indexed, {})
        if index not in of_task:
            run = self._run
            of_task[index] = Instance(run.task(indexed), index, (run.key, indexed.task_id, index))
        return of_task[index]

    def clear(self, instance: Instance, *, keeps_steps: bool = False) -> None:
        """Make an instance as if it had never run, but for its history."""
        core, old = self._core, instance.ensure_detail()
        run, task_id, index = instance.key
        place = {"run": run, "task_id": task_id, "map_index": index}
        if instance.state == SUCCESS:  # Only now could a try read it, so success pays nothing.
            core.changes.batch.delete(STEP, **place, mark=UNTIL_SUCCESS)
        self._unstart(instance)
        if instance.task.indexed not in self._cleared:
            self._forget_state_of_items(instance.task.indexed)
        self._cleared.setdefault(instance.task.indexed, set()).add(instance.index)
        instance.detail = TaskDetail(
            free_tries=instance.try_number, clears=old.clears + 1, user_note=old.user_note
        )
        if old.has_inputs:
            core.consumption.forget(instance, old)
        if instance.task.indexed.spec.depends_on_past and instance.index <= 0:
            core.consumption.forget_past(instance.task)
        core.changes.drop(XCOM, instance.key)
        core.changes.drop(RENDERED, instance.key)
        if keeps_steps:
            instance.detail.has_steps = old.has_steps
        elif old.has_steps:
            core.changes.batch.delete(STEP, **place, space=CALLS)
            core.consumption.forget_calls(instance.key)

    def rejoin(self, instance: Instance, run_id: str) -> None:
        """Have a cleared instance wait for the run that it had triggered, and start no other."""
        instance.ensure_detail().entry = Resume(REJOIN, event=codec.encode(run_id))

    def hold_back(self) -> None:
        """Make tasks that are between tries wait for cleared upstreams and prerequisites."""
        whole = {
            child for indexed in self._cleared for child in indexed.downstream + indexed.dependents
        }
        below = [each for indexed in whole for each in self.instances.get(indexed, {}).values()]
        for indexed, indexes in self._cleared.items():
            for child in indexed.same_index_children + indexed.same_index_dependents:
                of_child = self.instances.get(child, {})
                below += [each for at, each in of_child.items() if at in indexes or -1 in indexes]
        for instance in below:
            if _will_replay(instance):  # It reads its inputs again each time.
                self._unstart(instance)
                instance.ensure_detail().free_tries += 1
            if instance.state not in (SCHEDULED, UP_FOR_RETRY):
                continue
            detail = instance.ensure_detail()
            if detail.resuming and detail.never_began:  # It gets its try back.
                instance.try_number, instance.started_at = instance.try_number - 1, None
                detail.resuming, detail.unstarted = False, 0
            if not detail.resuming:
                self._unstart(instance)

    def forget_map_lengths(self, dropped: Iterable[tuple[str, int, int]]) -> None:
        """Let mapped tasks that have not begun find their lengths again.

        `dropped` are the task id, index and tries of instances that a shorter length removed. If
        one comes back, its tries go on from there and its idempotency key is new.
        """
        core, run = self._core, self._run
        for indexed in list(self.lengths):
            if all(each.state == NONE for each in self.instances.get(indexed, {}).values()):
                del self.lengths[indexed]
                core.changes.batch.delete(EXPANSION, run=run.key, task_id=indexed.task_id)
        for task_id, index, tries in dropped:
            if (indexed := run.dag_index.tasks[task_id]) not in self.lengths:
                instance = self.instance(indexed, index)
                core.changes.instances[instance.key] = instance
                instance.try_number = tries
                instance.detail = TaskDetail(free_tries=tries, clears=core.new_id())

    def mark(self, instance: Instance, state: str, actor: str) -> None:
        core, old = self._core, instance.ensure_detail()
        was_live = instance.state not in FINISHED and instance.started_at is not None
        self._close_attempt(instance)
        note = f"Marked {state} by {actor}."
        instance.detail = TaskDetail(
            archived=True, clears=old.clears, lengths=old.lengths, skip=old.skip, note=note
        )
        instance.detail.error = Error("Marked", note) if state == FAILED else None
        instance.detail.marked_at, instance.detail.user_note = core.now, old.user_note
        instance.detail.has_steps, instance.detail.has_inputs = old.has_steps, old.has_inputs
        has_ended = instance.started_at is not None and instance.ended_at is not None
        instance.state, instance.ended_at = state, instance.ended_at if has_ended else core.now
        core.changes.instances[instance.key] = instance
        if was_live:
            core.callbacks.for_ended_task(instance)

    def reopen(self, edit: Edit) -> None:
        """Forget what was concluded about the run from the instances as they were."""
        run, self._has_moved = self._run, bool(edit.to_version)
        run.detail = replace(run.ensure_detail(), verdict=None, error=None, failed_task_id=None)
        instances = self._all()
        run.detail.has_cancelled = any(instance.state == CANCELLED for instance in instances)
        for instance in instances:
            if instance.state == FAILED:
                run.detail.failed_task_id = instance.task.indexed.task_id
                run.detail.error = str(instance.ensure_detail().error)
                break
            if was_halted(instance.detail):
                run.detail.error = (
                    f"{instance.task.indexed.task_id}: {instance.ensure_detail().note}"
                )
        if edit.fails_run:
            run.detail.verdict = FAILED
            run.detail.error = run.detail.error or f"Marked failed by {edit.actor}."
        if not run.is_active and run.row.started_at is not None:
            run.detail.resumed_at = self._core.now if edit.state else None
        self._core.changes.runs[run.key] = run

    def finish(self) -> None:
        for _ in self.finish_in_slices(sys.maxsize):
            pass

    def finish_in_slices(self, size: int) -> Iterator[None]:
        """Yield after each so many instances. Until the end, the run has to stay frozen."""
        core, run = self._core, self._run
        for unstarted in self._live.values():
            core.attempts.detach(unstarted, "user")
        for indexed, length in self.lengths.items():
            core.flow.expand(run.task(indexed), length)
        instances = self._all()
        yield from _in_slices(size, instances, self._attach_all)
        for task in run.tasks.values():
            if task.verdict and task.indexed.spec.expand:  # It ended without expanding.
                core.flow.drop_leftovers(task)
        if finished := [instance for instance in instances if instance.state in FINISHED]:
            yield from _in_slices(size, finished, core.flow.recount)
        yield from _in_slices(size, self._stored, self._resume_all)
        if self._has_moved:
            yield from _in_slices(size, instances, self._replay_all)
        if run.row.ended_at is not None:
            return
        if not run.open:
            core.runs.end(run)
        elif run.is_active:
            core.flow.review(run)

    def _all(self) -> list[Instance]:
        return [instance for of_task in self.instances.values() for instance in of_task.values()]

    def _load(self, row: TaskRow, live: dict[InstanceKey, Instance]) -> None:
        run = self._run
        indexed = run.dag_index.tasks[row.task_id]
        # Each row has its own copies of these names, and instances may be kept for months.
        key, state = (run.key, indexed.task_id, row.map_index), sys.intern(row.state)
        if row.state != NONE and key in live:
            instance = live.pop(key)
            instance.task = run.task(indexed)
        else:
            detail = row.decode_detail() if row.detail else None
            times = row.started_at, row.ended_at
            instance = Instance(
                run.task(indexed), row.map_index, key, state, row.try_number, *times, detail
            )
            if row.state not in FINISHED:
                self._stored.append(instance)
        self.instances.setdefault(indexed, {})[row.map_index] = instance

    def _forget_state_of_items(self, feeder: IndexedTask) -> None:
        """State is kept by map index, and a new list may put another item at that index."""
        for task in feeder.dependents:
            if any(source.task_id == feeder.task_id for source in task.sources):
                place = {"run": self._run.key, "task_id": task.task_id, "space": STATE}
                self._core.changes.batch.delete(STEP, **place)

    def _unstart(self, instance: Instance) -> None:
        self._close_attempt(instance)
        self._core.dispatches.forget_late_pushes(instance.key)
        instance.state, instance.started_at, instance.ended_at = NONE, None, None
        instance.seen = instance.heard = 0
        self._core.changes.instances[instance.key] = instance

    def _close_attempt(self, instance: Instance) -> None:
        self._core.attempts.detach(instance, "user")
        state = instance.state if instance.state in FINISHED else CANCELLED
        if instance.started_at is not None and not instance.ensure_detail().archived:
            self._core.attempts.archive(instance, state, instance.ended_at or self._core.now)

    def _attach_all(self, instances: list[Instance]) -> None:
        for instance in instances:
            self._attach(instance)

    def _resume_all(self, instances: list[Instance]) -> None:
        for instance in instances:
            if instance.state not in FINISHED and instance.state != NONE:
                self._resume(instance)

    def _replay_all(self, instances: list[Instance]) -> None:
        """The new code may wait for something else than the old did."""
        for instance in filter(is_put_aside, instances):
            self._core.waits.replay(instance)

    def _attach(self, instance: Instance) -> None:
        task = instance.task
        if instance.state not in FINISHED:
            task.instances[instance.index] = instance
        if instance.state == NONE:
            return
        if task.taken is None:
            task.verdict = RUN
        else:
            task.taken[instance.index] = 1

    def _resume(self, instance: Instance) -> None:
        core, detail, task = self._core, instance.ensure_detail(), instance.task
        if instance.state in WAITING:
            core.waits.wait(instance, core.placer.needs(task, to_start=False))
        elif instance.state == UP_FOR_RETRY:
            instance.timer = core.timers.add(detail.wake_at or 0, core.attempts.offer, instance)
        elif instance.state == SCHEDULED:
            core.attempts.offer(instance)
        elif instance.state in (QUEUED, RUNNING) and detail.dispatch is not None:
            self._adopt(instance, detail.dispatch)
        else:
            core.attempts.interrupt(instance, crashed=True)

    def _adopt(self, instance: Instance, given: int | Lent) -> None:
        core, task = self._core, instance.task
        if not task.run.is_ours:
            return
        placement = core.placer.place(task)
        needs = tuple(n for n in core.placer.needs(task, to_start=False) if not n[0].window)
        key, holder = (given.workload, given.holder) if isinstance(given, Lent) else (given, None)
        dispatch = core.attempts.dispatch(instance, placement, needs, key)
        dispatch.adopted, dispatch.holder = True, holder
        if instance.state == RUNNING:
            core.attempts.began(dispatch)


def _will_replay(instance: Instance) -> bool:
    detail = instance.detail
    if not (detail and detail.has_steps) or detail.archived:
        return False
    return instance.state not in FINISHED and instance.state != NONE


def _in_slices(
    size: int, instances: list[Instance], do: Callable[[list[Instance]], None]
) -> Iterator[None]:
    do(instances[:size])
    for start in range(size, len(instances), size):
        yield
        do(instances[start : start + size])
