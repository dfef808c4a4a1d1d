"""Works out which task instances a clear or a mark applies to. Nothing here changes anything."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec import Struct

from runtime.commands import Selection
from runtime.core.flow import was_halted
from runtime.core.plan import DagIndex, IndexedTask, closure
from runtime.errors import NotFound, suggestion
from runtime.states import NONE, SKIPPED, UNSUCCESSFUL, UPSTREAM_FAILED
from runtime.stores.tables.runs import ExpansionRow, RunRow, TaskRow

Target = tuple[IndexedTask, int]
"""A task and a map index."""


class StoredRun(Struct):
    """A run as it is committed, with the version of the DAG that it follows."""

    row: RunRow
    plan: DagIndex
    tasks: list[TaskRow]
    expansions: list[ExpansionRow]

    def states(self) -> dict[Target, str]:
        return {(self.plan.steps[t.task_id], t.map_index): t.state for t in self.tasks}

    def halted(self) -> set[Target]:
        """Those that fail_fast or the run's timeout kept from running."""
        skipped = (t for t in self.tasks if t.state == SKIPPED and was_halted(t.decode_detail()))
        return {(self.plan.steps[t.task_id], t.map_index) for t in skipped}


def check_selection(runs: Sequence[StoredRun], selection: Selection) -> None:
    """Refuse a task that none of the runs has, and a map index that the one named run lacks."""
    known = {name for plan in {run.plan for run in runs} for name in _names(plan)}
    for task_id in selection.task_ids or () if runs else ():
        if task_id not in known:
            remedy = suggestion(task_id, known, "List them with `runtime tasks list`.")
            raise NotFound(f"DAG {selection.dag_id!r} has no task or group {task_id!r}. {remedy}")
    if selection.run_id is not None:
        _require_index(runs[0], selection)


def to_clear(stored: StoredRun, selection: Selection) -> list[Target]:
    """The selected instances that have a state."""
    named, chosen = _tasks(stored.plan, selection)
    halted = stored.halted()
    targets = [
        (task, index)
        for (task, index), state in stored.states().items()
        if task in chosen and state != NONE and _wants(named, selection, task, index)
        if not selection.only_failed or state in UNSUCCESSFUL or (task, index) in halted
    ]
    return targets + _setups_and_teardowns(stored, targets)


def to_mark(stored: StoredRun, selection: Selection, state: str) -> list[Target]:
    """The selected instances in another state, with those that nothing has happened to yet."""
    named, chosen = _tasks(stored.plan, selection)
    states, lengths = stored.states(), {row.task_id: row.length for row in stored.expansions}
    return [
        (task, index)
        for task in stored.plan.steps.values()
        if task in chosen
        for index in (range(lengths[task.task_id]) if task.task_id in lengths else (-1,))
        if _wants(named, selection, task, index) and states.get((task, index)) != state
    ]


def freed_by_success(stored: StoredRun, marked: list[Target]) -> list[Target]:
    """The instances to clear once those are marked successful: what a failure had blocked."""
    below, spared = closure({task for task, _ in marked}, lambda task: task.children), set(marked)
    halted = stored.halted()
    return [
        target
        for target, state in stored.states().items()
        if state == UPSTREAM_FAILED or target in halted
        if target[0] in below and target not in spared
    ]


def _names(plan: DagIndex) -> Iterator[str]:
    yield from plan.steps
    yield from (group.group_id for group in plan.spec.groups if group.group_id)


def _require_index(stored: StoredRun, selection: Selection) -> None:
    if (index := selection.map_index) is None:
        return
    named, _ = _tasks(stored.plan, selection)
    lengths = [row.length for row in stored.expansions if stored.plan.steps[row.task_id] in named]
    if not (0 <= index < max(lengths, default=0) or (index < 0 and len(lengths) < len(named))):
        remedy = f"Give one from 0 to {max(lengths) - 1}." if any(lengths) else "Leave it out."
        names = ", ".join(selection.task_ids or ())
        raise NotFound(f"In run {stored.row.run_id!r}, {names} has no map index {index}. {remedy}")


def _tasks(plan: DagIndex, selection: Selection) -> tuple[set[IndexedTask], set[IndexedTask]]:
    """The tasks that a selection names, and those together with the relatives it asks for."""
    if selection.task_ids is None:
        return set(), set(plan.steps.values())
    ids = ([n] if n in plan.steps else plan.spec.members(n) for n in selection.task_ids)
    named = {plan.steps[task_id] for members in ids for task_id in members}
    chosen = set(named)
    if selection.upstream:
        chosen |= closure(named, plan.parents)
    if selection.downstream:
        chosen |= closure(named, lambda task: task.children)
    return named, chosen


def _wants(named: set[IndexedTask], selection: Selection, task: IndexedTask, index: int) -> bool:
    """A map index narrows the named tasks, and the others of their mapped groups."""
    if selection.map_index is None or index == selection.map_index:
        return True
    group = task.spec.mapped_group
    return task not in named and not (group and any(n.spec.mapped_group == group for n in named))


def _setups_and_teardowns(stored: StoredRun, targets: list[Target]) -> list[Target]:
    """The setups that cleared tasks need again, as a teardown undid them, and the teardowns."""
    plan, cleared = stored.plan, {task for task, _ in targets}
    if all(task.spec.is_teardown for task in cleared):
        return []
    above = {plan.steps[t] for s in cleared for t in (*s.spec.upstream, *s.spec.setups)} | cleared
    found = set()
    for setup in (task for task in above if task.spec.is_setup):
        teardowns = {child for child in setup.children if child.spec.is_teardown}
        found |= teardowns | {setup} if teardowns else set()
    found -= cleared
    return [t for t, state in stored.states().items() if t[0] in found and state != NONE]
