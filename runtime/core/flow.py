"""Carries outcomes down the graph, and decides for each task whether it runs."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from runtime.core.model import Instance, LiveRun, TaskInRun
from runtime.core.plan import length_of
from runtime.core.rules import (
    ANY,
    BAD,
    BITS,
    EAGER,
    OK,
    RUN,
    SCOPE,
    SETUP,
    SKIP,
    TURNED_DOWN,
    judge,
)
from runtime.sdk.spec import EVERY_INSTANCE
from runtime.sdk.workloads import Error
from runtime.states import CANCELLED, FAILED, NONE, SKIPPED, SUCCESS, UPSTREAM_FAILED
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
        for step in run.plan.steps.values() if run.detail else run.plan.roots:
            run.node(step)
        self._agenda.extend(run.nodes.values())

    def past_met(self, node: TaskInRun) -> None:
        node.past_met = True
        self._core.runs.unblock(node)
        self._agenda.append(node)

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
                    if _is_current(node := instance.node):
                        self.settle(instance, state)
                    continue
                node = agenda.popleft()
                if not node.run.is_active or not _is_current(node):
                    continue
                if node.verdict is None:
                    self._consider(node)
                elif node.verdict != RUN and node.taken is not None and (at := node.take_index()):
                    self.settle(at, node.verdict)
                    agenda.appendleft(node)
            except Exception as error:
                core.contain(error, node)

    def _put_off_next(self) -> bool:
        queue: deque[Any] = self.settling or self._agenda
        if is_put_off := self._core.frozen.put_off(queue[0], partial(queue.append, queue[0])):
            queue.popleft()
        return is_put_off

    def settle(self, instance: Instance, state: str) -> None:
        """End an instance without running it."""
        of_run = instance.node.run.detail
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
        del instance.node.instances[instance.index]
        self.count(instance)

    def count(self, instance: Instance) -> None:
        """Let the tasks below know of a finished instance."""
        node, bit = instance.node, BITS[instance.state]
        run, step = node.run, node.step
        if instance.detail:
            self._apply_detail(instance)
        if step.spec.is_setup:
            bit |= bit << SETUP
            self._tell_scope(node, bit & ANY)
        node.open -= 1
        if step.spec.mapped_group:
            self._tell_group(node, instance.index, bit)
        if node.open and node.outcomes & bit:
            return
        node.outcomes |= bit
        for child in step.downstream:
            below = run.node(child)
            below.waiting -= not node.open
            if not below.waiting or not below.seen & bit:
                self._agenda.append(below)
            below.seen |= bit
        if not node.open:
            self._complete(node)

    def recount(self, finished: Iterable[Instance]) -> None:
        """Count stored instances. They come in any order, so no index is judged until `review`."""
        self._is_recounting = True
        try:
            for instance in finished:
                self.count(instance)
        finally:
            self._is_recounting = False

    def expand(self, node: TaskInRun, length: int) -> None:
        node.taken, node.open = bytearray(length), length
        if node.step.same_index_dependents:
            node.ends = bytearray(length)
        for child in node.step.same_index_children:
            node.run.node(child).expanded_upstreams += 1
        self.drop_leftovers(node, range(length))

    def drop_leftovers(self, node: TaskInRun, indexes: range = range(-1, 0)) -> None:
        """Remove instances that a clear left behind and the new length has no place for."""
        for index, instance in list(node.instances.items()) if node.instances else ():
            if index not in indexes and instance.state == NONE:
                del node.instances[index]
                self._core.changes.instances.pop(instance.key, None)
                self._core.changes.drop(TASK, instance.key)

    def _apply_detail(self, instance: Instance) -> None:
        node, detail = instance.node, instance.ensure_detail()
        node.run.failed |= was_halted(detail)
        for task_id in detail.skip:
            if step := node.run.plan.steps.get(task_id):
                self._turn_down(node, node.run.node(step), instance.index)
        if detail.lengths and instance.index < 0:
            node.lengths = detail.lengths
        elif detail.lengths:
            node.lengths = lengths = node.lengths or {}
            for key in detail.lengths:
                lengths[key] = lengths.get(key, 0) + 1

    def _turn_down(self, branch: TaskInRun, target: TaskInRun, index: int) -> None:
        if index >= 0 and branch.step.shares_indexes_with(target.step):
            self._hear(branch, target, index, TURNED_DOWN, 0)
        else:
            target.seen |= TURNED_DOWN
            self._agenda.append(target)

    def _tell_scope(self, setup: TaskInRun, bit: int) -> None:
        """One instance of a setup that did not succeed decides its scope, whatever the rules."""
        for guarded in setup.step.guarded_by_setup if not setup.outcomes & bit else ():
            below = setup.run.node(guarded)
            below.seen |= bit << SCOPE
            if bit != OK:
                self._agenda.append(below)

    def _tell_group(self, node: TaskInRun, index: int, bit: int) -> None:
        """Let the same index of the other tasks in a mapped group know of a finished instance."""
        run = node.run
        if node.ends is not None:
            node.ends[index] = bit & ANY
        for child in node.step.same_index_children:
            self._tell_index(node, run.node(child), index, bit)
        for dependent in node.step.same_index_dependents:
            below = run.node(dependent)
            if not node.open:
                self._agenda.append(below)
            elif below.verdict is None and index in below.instances:
                self._consider_index(below.instances[index])

    def _tell_index(self, node: TaskInRun, below: TaskInRun, index: int, bit: int) -> None:
        if node.taken is None:  # It ended before it could expand, which holds for every index.
            below.seen |= bit
            below.same_index_waiting -= 1
            self._agenda.append(below)
            return
        self._hear(node, below, index, bit, 1)
        if not node.open and below.taken:  # A partial clear can leave the one below longer.
            for beyond in range(len(node.taken), len(below.taken)):
                self._hear(node, below, beyond, SKIP, 1)

    def _hear(self, node: TaskInRun, below: TaskInRun, index: int, bit: int, ended: int) -> None:
        if below.verdict is not None:
            return
        if below.taken is None and (not ended or _may_go_by_index(below)):
            self._expand_like(below, [node])
        if below.taken is None or (index < len(below.taken) and not below.taken[index]):
            instance = below.instance(index)
            instance.seen |= bit
            instance.heard += ended
            self._consider_index(instance)

    def _expand_like(self, node: TaskInRun, others: Iterable[TaskInRun]) -> None:
        """Take the length from the group's tasks above, if one has expanded.

        Their lengths differ only after a partial clear. The shortest counts, as a task that has
        finished would never speak for the indexes beyond its own.
        """
        parents = filter(node.step.shares_indexes_with, node.run.plan.parents(node.step))
        above = (*others, *map(node.run.node, parents))
        if length := min((len(each.taken) for each in above if each.taken), default=0):
            self._record_expansion(node, length)
            self._agenda.append(node)  # For the indexes that it heard of before.

    def _complete(self, node: TaskInRun) -> None:
        run, step = node.run, node.step
        for child in step.dependents:
            below = run.node(child)
            below.prerequisites -= 1
            self._agenda.append(below)
        run.open -= 1
        if step.is_leaf and node.outcomes & BAD:
            run.failed = True
        if not run.open and run.is_active:
            self._core.runs.end(run)

    def _verdict(self, node: TaskInRun, index: int, seen: int, done: bool) -> str | None:
        """What is to become of one index, or with -1 of all. None if it is too early to say."""
        run, spec, beside = node.run, node.step.spec, node.step.same_index_prerequisites
        halt = run.detail and run.detail.verdict
        if halt and not spec.is_teardown:
            return CANCELLED if halt == CANCELLED else SKIPPED
        if beside and not spec.is_teardown:  # Then they are its setups.
            for setup in beside:
                seen |= run.node(setup).outcome_at(index) << SCOPE
        verdict = judge(spec.trigger_rule, seen, done)
        if verdict != RUN:
            return verdict
        if node.prerequisites:
            return None
        if beside and not all(run.node(each).outcome_at(index) for each in beside):
            return None
        date = run.row.logical_date
        if date is not None:
            if not (spec.start_date or date) <= date <= (spec.end_date or date):
                return SKIPPED
            if (spec.depends_on_past or spec.wait_for_downstream) and not (node.past_met or halt):
                self._core.runs.block(node)
                return None
        return SUCCESS if spec.is_empty else RUN

    def _consider(self, node: TaskInRun) -> None:
        done = not node.waiting and not node.same_index_waiting
        verdict = self._verdict(node, -1, node.seen, done)
        if verdict is None:
            if node.step.same_index_upstreams and node.taken is None and _may_go_by_index(node):
                self._expand_like(node, ())
            if node.step.same_index_prerequisites:
                self._split_by_index(node, done)
            if node.taken is not None:
                for instance in list(node.instances.values()):
                    self._consider_index(instance)
            return
        if node.step.spec.expand and node.taken is None:
            verdict = self._try_to_expand(node, verdict)
        node.verdict = verdict
        if node.taken is None:
            self.drop_leftovers(node)
            self._decide(node.instance(-1), verdict)
        elif verdict == RUN:
            self._core.attempts.offer_indexes(node)
        else:
            self._agenda.appendleft(node)

    def _split_by_index(self, node: TaskInRun, done: bool) -> None:
        """Give each index an instance, if the rule is met for all but prerequisites go by index.

        Otherwise an index gets its instance when it hears from the same index upstream.
        """
        if node.prerequisites or judge(node.step.spec.trigger_rule, node.seen, done) != RUN:
            return
        if node.taken is None:
            self._expand_like(node, map(node.run.node, node.step.same_index_prerequisites))
        for index, is_decided in enumerate(node.taken or b""):
            if not is_decided:
                node.instance(index)

    def _consider_index(self, instance: Instance) -> None:
        node = instance.node
        if not node.taken or instance.index < 0 or node.taken[instance.index]:
            return
        if self._is_recounting or not node.run.is_active:
            return
        done = not node.waiting and instance.heard >= node.same_index_waiting
        if verdict := self._verdict(node, instance.index, node.seen | instance.seen, done):
            node.taken[instance.index] = 1
            self._decide(instance, verdict)

    def _decide(self, instance: Instance, verdict: str) -> None:
        if verdict == RUN:
            self._core.attempts.offer(instance)
        else:
            self.settling.append((instance, verdict))

    def _try_to_expand(self, node: TaskInRun, verdict: str) -> str:
        """Expand a mapped task if its length can be known, and return the verdict that stands."""
        step, run = node.step, node.run
        assert step.spec.expand
        known = source_lengths(node)
        missing = {
            source: run.node(run.plan.steps[source.task_id]).outcomes
            for source in step.sources
            if known[source.task_id].get(source.key, -1) < 0
        }
        if step.sources and verdict not in (RUN, SUCCESS):
            # A rule that skips must not hide that the input failed. A branch or a halt may.
            is_by_rule = verdict == SKIPPED and not node.seen & TURNED_DOWN and not run.is_halted
            has_failed = any(outcomes & BAD for outcomes in missing.values())
            return UPSTREAM_FAILED if is_by_rule and has_failed else verdict
        if missing:
            source = max(missing, key=lambda source: missing[source] & (OK | BAD))
            note = f"{source.task_id!r} left no list or dict under {source.key!r} to map over"
            node.instance(-1).ensure_detail().note = note
            return UPSTREAM_FAILED if missing[source] & (OK | BAD) else SKIPPED
        length, limit = length_of(step.spec.expand, known), self._core.settings.max_map_length
        if length > limit:
            node.instance(-1).ensure_detail().error = Error(
                "MapTooLong",
                f"Task {step.task_id!r} would be mapped {length:,} times, over the limit of "
                f"{limit:,}. Map over batches, or raise the max_map_length setting.",
            )
            return FAILED
        if length:
            self._record_expansion(node, length)
        return verdict if length or verdict not in (RUN, SUCCESS) else SKIPPED

    def _record_expansion(self, node: TaskInRun, length: int) -> None:
        self.expand(node, length)
        self._core.changes.put(EXPANSION, ExpansionRow(node.run.key, node.step.task_id, length))


def source_lengths(node: TaskInRun) -> dict[str, dict[str, int]]:
    """The lengths of what a task is mapped over, by task and key."""
    known: dict[str, dict[str, int]] = {}
    for source in node.step.sources:
        feeder = node.run.node(node.run.plan.steps[source.task_id])
        if_mapped = {}
        if feeder.taken is not None:
            if_mapped = {source.key: 0, EVERY_INSTANCE: len(feeder.taken)}
        known[source.task_id] = if_mapped | known.get(source.task_id, {}) | (feeder.lengths or {})
    return known


def _may_go_by_index(node: TaskInRun) -> bool:
    """Whether a task in a mapped group may expand, to be judged index by index.

    It waits for what could still end it as a whole, so that timing does not choose between one
    instance and many. That delays no start, except under a rule that need not wait for all.
    """
    is_unsure = (
        node.waiting or node.prerequisites or node.expanded_upstreams < node.same_index_waiting
    )
    return not is_unsure or not node.step.sources or node.step.spec.trigger_rule in EAGER


def _is_current(node: TaskInRun) -> bool:
    """Whether the node still belongs to its run: a clear rebuilds them all."""
    return node.run.nodes.get(node.step) is node
