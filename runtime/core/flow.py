"""Carries outcomes down the graph, and decides for each task whether it runs."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from runtime.core.expansion import find_length, length_in_group, may_go_by_index
from runtime.core.model import Instance, LiveRun, TaskInRun
from runtime.core.rules import ANY, BAD, BITS, OK, RUN, SCOPE, SETUP, SKIP, TURNED_DOWN, judge
from runtime.states import CANCELLED, FAILED, NONE, SKIPPED, SUCCESS
from runtime.stores.tables.runs import EXPANSION, TASK, ExpansionRow, TaskDetail

if TYPE_CHECKING:
    from runtime.core.core import Core

HALTED = "Skipped because the run was halted. "


def was_halted(detail: TaskDetail | None) -> bool:
    """Whether a skipped task is still to be done: its run cannot succeed without it."""
    if detail is None or detail.note is None:
        return False
    # A row that format 1 wrote has only its note to say so.
    return detail.note.startswith(HALTED) if detail.halted is None else detail.halted


class Flow:
    """Owns the counters of each `TaskInRun`, and the verdicts that follow from them.

    `count` changes the counters at once and puts the tasks below on the agenda. `drain` judges
    them later, so a task may be on the agenda needlessly or twice.
    """

    def __init__(self, core: Core) -> None:
        self._core = core
        self._agenda: deque[TaskInRun] = deque()
        self.settling: deque[tuple[Instance, str]] = deque()  # To end without running.
        self._is_recounting = False

    @property
    def has_work(self) -> bool:
        return bool(self._agenda or self.settling)

    def review(self, run: LiveRun) -> None:
        """Look at every task of the run that may be able to go on."""
        if run.key in self._core.runs.to_rebuild:
            return
        if len(run.tasks) < len(run.dag_index.tasks):
            for indexed in run.dag_index.tasks.values() if run.detail else run.dag_index.roots:
                run.task(indexed)
        for task in run.tasks.values():
            if task.verdict != RUN:  # Admission has what is left of the others.
                self._agenda.append(task)

    def past_met(self, task: TaskInRun) -> None:
        task.past_met = True
        self._core.runs.unblock(task)
        self._agenda.append(task)

    def drain(self, budget: int) -> None:
        """Queues stand in for recursion, so a cascade may be any length and span ticks."""
        agenda, settling = self._agenda, self.settling
        core, frozen = self._core, self._core.frozen
        while budget > 0 and (agenda or settling):
            if frozen.keys and self._put_off_next():
                continue
            budget -= 1
            try:
                if settling:
                    instance, state = settling.popleft()
                    if _is_current(task := instance.task):
                        self.settle(instance, state)
                    continue
                task = agenda.popleft()
                if not task.run.is_active or not _is_current(task):
                    continue
                if task.verdict is None:
                    self._consider(task)
                elif task.verdict != RUN and task.taken is not None and (at := task.take_index()):
                    self.settle(at, task.verdict)
                    agenda.appendleft(task)
            except Exception as error:
                core.contain(error, task)

    def _put_off_next(self) -> bool:
        queue: deque[Any] = self.settling or self._agenda
        if is_put_off := self._core.frozen.put_off(queue[0], partial(queue.append, queue[0])):
            queue.popleft()
        return is_put_off

    def settle(self, instance: Instance, state: str) -> None:
        """End an instance without running it."""
        of_run = instance.task.run.detail
        if state == SUCCESS:
            instance.try_number += 1
            instance.started_at = self._core.now
        elif state == FAILED:
            self._core.runs.task_failed(instance)
        elif state == SKIPPED and of_run and of_run.verdict:
            detail = instance.ensure_detail()
            detail.note, detail.halted = HALTED + (of_run.error or ""), True
        self.finish(instance, state, self._core.now)

    def finish(self, instance: Instance, state: str, at: float) -> None:
        """Give an instance its final state."""
        instance.state, instance.ended_at = state, at
        self._core.changes.instances[instance.key] = instance
        del instance.task.instances[instance.index]
        self.count(instance)

    def count(self, instance: Instance) -> None:
        """Let the tasks below know of a finished instance."""
        task, bit = instance.task, BITS[instance.state]
        run, indexed = task.run, task.indexed
        if instance.detail:
            self._apply_detail(instance)
        if indexed.spec.is_setup:
            bit |= bit << SETUP
            self._tell_scope(task, bit & ANY)
        task.open -= 1
        if indexed.spec.mapped_group:
            self._tell_group(task, instance.index, bit)
        if task.open and task.outcomes & bit:
            return
        task.outcomes |= bit
        for child in indexed.downstream:
            below = run.task(child)
            below.waiting -= not task.open
            if not below.waiting or not below.seen & bit:
                self._agenda.append(below)
            below.seen |= bit
        if not task.open:
            self._complete(task)

    def recount(self, finished: Iterable[Instance]) -> None:
        """Count stored instances. They come in any order, so no index is judged until `review`."""
        self._is_recounting = True
        try:
            for instance in finished:
                self.count(instance)
        finally:
            self._is_recounting = False

    def expand(self, task: TaskInRun, length: int) -> None:
        task.taken, task.open = bytearray(length), length
        if task.indexed.same_index_dependents:
            task.ends = bytearray(length)
        for child in task.indexed.same_index_children:
            task.run.task(child).expanded_upstreams += 1
        self.drop_leftovers(task, range(length))

    def drop_leftovers(self, task: TaskInRun, indexes: range = range(-1, 0)) -> None:
        """Remove instances that a clear left behind and the new length has no place for."""
        for index in [at for at in task.instances if at not in indexes] if task.instances else ():
            if (instance := task.instances[index]).state == NONE:
                del task.instances[index]
                self._core.changes.instances.pop(instance.key, None)
                self._core.changes.drop(TASK, instance.key)

    def _apply_detail(self, instance: Instance) -> None:
        task, detail = instance.task, instance.ensure_detail()
        task.run.failed |= was_halted(detail)
        for task_id in detail.skip:
            if indexed := task.run.dag_index.tasks.get(task_id):
                self._turn_down(task, task.run.task(indexed), instance.index)
        if detail.lengths and instance.index < 0:
            task.lengths = detail.lengths
        elif detail.lengths:
            task.lengths = lengths = task.lengths or {}
            for key in detail.lengths:
                lengths[key] = lengths.get(key, 0) + 1

    def _turn_down(self, branch: TaskInRun, target: TaskInRun, index: int) -> None:
        if index >= 0 and branch.indexed.shares_indexes_with(target.indexed):
            self._hear(branch, target, index, TURNED_DOWN, 0)
        else:
            target.seen |= TURNED_DOWN
            self._agenda.append(target)

    def _tell_scope(self, setup: TaskInRun, bit: int) -> None:
        """One instance of a setup that did not succeed decides its scope, whatever the rules."""
        for guarded in setup.indexed.guarded_by_setup if not setup.outcomes & bit else ():
            below = setup.run.task(guarded)
            below.seen |= bit << SCOPE
            if bit != OK:
                self._agenda.append(below)

    def _tell_group(self, task: TaskInRun, index: int, bit: int) -> None:
        """Let the same index of the other tasks in a mapped group know of a finished instance."""
        run = task.run
        if task.ends is not None:
            task.ends[index] = bit & ANY
        for child in task.indexed.same_index_children:
            self._tell_index(task, run.task(child), index, bit)
        for dependent in task.indexed.same_index_dependents:
            below = run.task(dependent)
            if not task.open:
                self._agenda.append(below)
            elif below.verdict is None and index in below.instances:
                self._consider_index(below.instances[index])

    def _tell_index(self, task: TaskInRun, below: TaskInRun, index: int, bit: int) -> None:
        if task.taken is None:  # It ended before it could expand, which holds for every index.
            below.seen |= bit
            below.same_index_waiting -= 1
            self._agenda.append(below)
            return
        self._hear(task, below, index, bit, 1)
        if not task.open and below.taken:  # A partial clear can leave the one below longer.
            for beyond in range(len(task.taken), len(below.taken)):
                self._hear(task, below, beyond, SKIP, 1)

    def _hear(self, task: TaskInRun, below: TaskInRun, index: int, bit: int, ended: int) -> None:
        if below.verdict is not None:
            return
        if below.taken is None and (not ended or may_go_by_index(below)):
            self._expand_like(below, [task])
        if below.taken is None or (index < len(below.taken) and not below.taken[index]):
            instance = below.instance(index)
            instance.seen |= bit
            instance.heard += ended
            self._consider_index(instance)

    def _expand_like(self, task: TaskInRun, others: Iterable[TaskInRun]) -> None:
        if length := length_in_group(task, others):
            self._record_expansion(task, length)
            self._agenda.append(task)  # For the indexes that it heard of before.

    def _complete(self, task: TaskInRun) -> None:
        run, indexed = task.run, task.indexed
        for child in indexed.dependents:
            below = run.task(child)
            below.prerequisites -= 1
            self._agenda.append(below)
        run.open -= 1
        if indexed.is_leaf and task.outcomes & BAD:
            run.failed = True
        if not run.open and run.is_active:
            self._core.runs.end(run)

    def _verdict(self, task: TaskInRun, index: int, seen: int, done: bool) -> str | None:
        """What is to become of one index, or with -1 of all. None if it is too early to say."""
        run, spec, beside = task.run, task.indexed.spec, task.indexed.same_index_prerequisites
        halt = run.detail and run.detail.verdict
        if halt and not spec.is_teardown:
            return CANCELLED if halt == CANCELLED else SKIPPED
        if beside and not spec.is_teardown:  # Then they are its setups.
            for setup in beside:
                seen |= run.task(setup).outcome_at(index) << SCOPE
        verdict = judge(spec.trigger_rule, seen, done)
        if verdict != RUN:
            return verdict
        if task.prerequisites:
            return None
        if beside and not all(run.task(each).outcome_at(index) for each in beside):
            return None
        date = run.row.logical_date
        if date is not None:
            is_early = date < (spec.start_date or date) and not run.starts_afresh
            if is_early or date > (spec.end_date or date):
                return SKIPPED
            if (spec.depends_on_past or spec.wait_for_downstream) and not (task.past_met or halt):
                self._core.runs.block(task)
                return None
        return SUCCESS if spec.is_empty else RUN

    def _consider(self, task: TaskInRun) -> None:
        done = not task.waiting and not task.same_index_waiting
        verdict = self._verdict(task, -1, task.seen, done)
        if verdict is None:
            if task.indexed.same_index_upstreams and task.taken is None and may_go_by_index(task):
                self._expand_like(task, ())
            if task.indexed.same_index_prerequisites:
                self._split_by_index(task, done)
            if task.taken is not None:
                for instance in list(task.instances.values()):
                    self._consider_index(instance)
            return
        if task.indexed.spec.expand and task.taken is None:
            length, verdict = find_length(task, verdict, self._core.settings.max_map_length)
            if length:
                self._record_expansion(task, length)
        task.verdict = verdict
        if task.taken is None:
            self.drop_leftovers(task)
            self._decide(task.instance(-1), verdict)
        elif verdict == RUN:
            self._core.attempts.offer_indexes(task)
        else:
            self._agenda.appendleft(task)

    def _split_by_index(self, task: TaskInRun, done: bool) -> None:
        """Give each index an instance, if the rule is met for all but prerequisites go by index.

        Otherwise an index gets its instance when it hears from the same index upstream.
        """
        if task.prerequisites or judge(task.indexed.spec.trigger_rule, task.seen, done) != RUN:
            return
        if task.taken is None:
            self._expand_like(task, map(task.run.task, task.indexed.same_index_prerequisites))
        for index, is_decided in enumerate(task.taken or b""):
            if not is_decided:
                task.instance(index)

    def _consider_index(self, instance: Instance) -> None:
        task = instance.task
        if not task.taken or instance.index < 0 or task.taken[instance.index]:
            return
        if self._is_recounting or not task.run.is_active:
            return
        done = not task.waiting and instance.heard >= task.same_index_waiting
        if verdict := self._verdict(task, instance.index, task.seen | instance.seen, done):
            task.taken[instance.index] = 1
            self._decide(instance, verdict)

    def _decide(self, instance: Instance, verdict: str) -> None:
        if verdict == RUN:
            self._core.attempts.offer(instance)
        else:
            self.settling.append((instance, verdict))

    def _record_expansion(self, task: TaskInRun, length: int) -> None:
        self.expand(task, length)
        self._core.changes.put(EXPANSION, ExpansionRow(task.run.key, task.indexed.task_id, length))


def _is_current(task: TaskInRun) -> bool:
    """Whether the task still belongs to its run: a clear rebuilds them all."""
    return task.run.tasks.get(task.indexed) is task
