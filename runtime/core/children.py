"""Cancels the runs that a task started and awaits, once that task no longer wants them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runtime.core.model import Instance, InstanceKey, LiveRun
from runtime.sdk.steps import Parent
from runtime.states import CANCELLED, FINISHED, SUCCESS
from runtime.stores.tables.steps import CHILD, ChildRow

if TYPE_CHECKING:
    from runtime.core.core import Core


class Children:
    """Owns the live runs that are bound to a task instance, by that instance."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._bound: dict[InstanceKey, dict[LiveRun, Parent]] = {}
        self._put_off: list[Instance] = []

    def adopt(self, run: LiveRun, parent: Parent) -> None:
        """Give a new run its parent, which may have ended while the run was asked for."""
        core, key = self._core, (parent.run, parent.task_id, parent.map_index)
        run.ensure_detail().parent = parent
        core.changes.put(CHILD, ChildRow(*key, run.key))
        self.add(run)
        if parent.is_bound:
            of_run = core.runs.live.get(parent.run)
            indexed = of_run and of_run.dag_index.tasks.get(parent.task_id)
            task = of_run.tasks.get(indexed) if of_run and indexed else None
            if instance := task and task.instances.get(parent.map_index):
                self._put_off.append(instance)
            elif parent.run not in core.frozen.keys:
                self.cancel(run, "had ended")

    def add(self, run: LiveRun) -> None:
        if (parent := run.detail and run.detail.parent) and parent.is_bound:
            self._bound.setdefault((parent.run, parent.task_id, parent.map_index), {})[run] = parent

    def unbind(self, run: LiveRun) -> None:
        """Also when it ends: a clear that brings it back makes it a run of its own."""
        if (parent := run.detail and run.detail.parent) and parent.is_bound:
            key, parent.is_bound = (parent.run, parent.task_id, parent.map_index), False
            self._bound.get(key, {}).pop(run, None)
            if not self._bound.get(key):
                self._bound.pop(key, None)

    def cancel(self, run: LiveRun, because: str) -> None:
        core, parent = self._core, run.ensure_detail().parent
        self.unbind(run)
        core.changes.runs[run.key] = run
        if parent and not run.is_halted and core.runs.live.get(run.key) is run:
            reason = f"Task {parent.task_id!r} of {parent.dag_id!r}, which started it, {because}."
            try:
                core.runs.halt(run, CANCELLED, reason)
            except Exception as error:
                core.contain(error, run)

    def review(self) -> None:
        """Call it before each commit, so that a parent's fate and its children's share one."""
        agenda, self._put_off = self._put_off, []
        seen: set[Instance] = set()
        while self._bound:
            changed = self._core.changes.instances
            agenda += [i for key, i in changed.items() if key in self._bound and i not in seen]
            seen.update(agenda)
            if not any([self._follow(instance) for instance in agenda]):  # noqa: C419
                break
            agenda, seen = [], set()  # Their own children are next.

    def _follow(self, instance: Instance) -> bool:
        """Whether it cancelled any."""
        frozen, detail, has_cancelled = self._core.frozen.keys, instance.detail, False
        for run, parent in list(self._bound.get(instance.key, {}).items()):
            is_cleared = parent.clears != (detail.clears if detail else 0)
            if not is_cleared and instance.state not in FINISHED:
                return False
            if run.key in frozen or parent.run in frozen:
                self._put_off.append(instance)
            elif detail and detail.entry and instance.state not in FINISHED:
                parent.clears = detail.clears  # It was cleared to wait for this run again.
                self._core.changes.runs[run.key] = run
            elif instance.state == SUCCESS:
                self.unbind(run)
                self._core.changes.runs[run.key] = run
            else:
                self.cancel(run, "was cleared" if is_cleared else f"ended as {instance.state}")
                has_cancelled = True
        return has_cancelled
