"""Works out which task instances a clear or a mark applies to. Nothing here changes anything."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from runtime.commands import Selection
from runtime.core.dag_index import DagIndex, IndexedTask, closure
from runtime.core.flow import was_halted
from runtime.errors import NotFound, suggestion
from runtime.states import (
    FAILED,
    FINISHED,
    NONE,
    RUNNING,
    SCHEDULED,
    SKIPPED,
    SUCCESS,
    UNSUCCESSFUL,
    UPSTREAM_FAILED,
)
from runtime.stores.tables.runs import ExpansionRow, RunRow, TaskRow

Target = tuple[IndexedTask, int]
"""A task and a map index."""

Indexes = defaultdict[IndexedTask, set[int]]
"""Some map indexes of each task."""


class StoredRun(Struct):
    """A run as it is committed, with the version of the DAG that it follows."""

    row: RunRow
    dag_index: DagIndex
    tasks: list[TaskRow]
    expansions: list[ExpansionRow]

    def states(self) -> dict[Target, str]:
        return {(self.dag_index.tasks[t.task_id], t.map_index): t.state for t in self.tasks}

    def halted(self) -> set[Target]:
        """Those that fail_fast or the run's timeout kept from running."""
        skipped = (t for t in self.tasks if t.state == SKIPPED and was_halted(t.decode_detail()))
        return {(self.dag_index.tasks[t.task_id], t.map_index) for t in skipped}


def check_selection(runs: Sequence[StoredRun], selection: Selection) -> None:
    """Refuse a task that none of the runs has, and a map index that the one named run lacks."""
    known = {name for dag_index in {run.dag_index for run in runs} for name in _names(dag_index)}
    for task_id in selection.task_ids or () if runs else ():
        if task_id not in known:
            remedy = suggestion(task_id, known, "List them with `runtime tasks list`.")
            raise NotFound(f"DAG {selection.dag_id!r} has no task or group {task_id!r}. {remedy}")
    if selection.run_id is not None:
        _require_index(runs[0], selection)


def to_clear(stored: StoredRun, selection: Selection) -> list[Target]:
    """The selected instances that have a state, and the setups and teardowns that go with them."""
    named, chosen = _tasks(stored.dag_index, selection)
    states, halted = stored.states(), stored.halted()
    targets = [
        (task, index)
        for (task, index), state in states.items()
        if task in chosen and state != NONE and _wants(named, selection, task, index)
        if not selection.only_failed or state in UNSUCCESSFUL or (task, index) in halted
    ]
    made = _by_task(t for t, state in states.items() if t[0].spec.is_setup and state == SUCCESS)
    undone = _undone(stored.dag_index, _by_task(_begun_teardowns(stored)), made)
    decided = _by_task(target for target, state in states.items() if state != NONE)
    for setup, indexes in made.items():
        decided[setup] -= indexes - undone[setup]
    return targets + _setups_to_redo(stored.dag_index, targets, decided)


def fails_run(selection: Selection, state: str) -> bool:
    return selection.task_ids is None and state == FAILED


def to_mark(stored: StoredRun, selection: Selection, state: str) -> list[Target]:
    """The selected instances in another state, with those that nothing has happened to yet.

    To fail a whole run is to stop it, so what has finished stays so. In a run under way, teardowns
    that are not named still run, or what their setups made would be left behind.
    """
    named, chosen = _tasks(stored.dag_index, selection)
    kept = FINISHED if fails_run(selection, state) else {state}
    due = _due_teardowns(stored, chosen, state) - named if stored.row.state == RUNNING else set()
    states, lengths = stored.states(), {row.task_id: row.length for row in stored.expansions}
    return [
        (task, index)
        for task in stored.dag_index.tasks.values()
        if task in chosen
        for index in (range(lengths[task.task_id]) if task.task_id in lengths else (-1,))
        if _wants(named, selection, task, index) and states.get((task, index)) not in kept
        if task not in due or states.get((task, index)) in FINISHED
    ]


def _due_teardowns(stored: StoredRun, chosen: set[IndexedTask], state: str) -> set[IndexedTask]:
    """All but those whose setups become a success without having begun, and so made nothing."""
    begun = {row.task_id for row in stored.tasks if row.started_at is not None}
    idle = {task for task in chosen if state == SUCCESS and task.task_id not in begun}
    setups = {
        task: {parent for parent in stored.dag_index.parents(task) if parent.spec.is_setup}
        for task in chosen
        if task.spec.is_teardown
    }
    return {task for task, own in setups.items() if not own or own - idle}


def freed_by_success(stored: StoredRun, marked: list[Target]) -> list[Target]:
    """The instances to clear once those are marked successful: what a failure had blocked.

    That work gets its setup again only where a teardown has begun in the meantime. A setup that
    failed is not tried again, and what was marked stays as marked.
    """
    states, halted, spared = stored.states(), stored.halted(), set(marked)
    blocked = _by_task(
        target
        for target, state in states.items()
        if (state == UPSTREAM_FAILED or target in halted) and target not in spared
    )
    reached, freed = _by_task(marked), list[Target]()
    for task in stored.dag_index.tasks.values():
        if own := reached.get(task):
            freed += _targets(task, blocked[task] if -1 in own else blocked[task] & (own | {-1}))
            for child in task.children:
                reached[child] |= own if task.shares_indexes_with(child) else {-1}

    tried = ((stored.dag_index.tasks[t.task_id], t.map_index) for t in stored.tasks if t.try_number)
    begun = _by_task(t for t in tried if t[0].spec.is_teardown and t not in spared)
    made = _by_task(t for t, state in states.items() if state == SUCCESS and t not in spared)
    return freed + _setups_to_redo(stored.dag_index, freed, _undone(stored.dag_index, begun, made))


def _undone(dag_index: DagIndex, begun: Indexes, made: Indexes) -> Indexes:
    """Those teardowns, and their setups. To do another setup again would leave its first result."""
    undone = begun.copy()
    for setup in dag_index.tasks.values():
        for teardown in (each for each in _teardowns(setup) if begun[each]):
            undone[setup] |= _matching(teardown, begun[teardown], setup, made)
    return undone


def _begun_teardowns(stored: StoredRun) -> Iterator[Target]:
    """Those that have begun since their setups, also if they were then cleared without them."""
    tasks = stored.dag_index.tasks
    clears = {
        (row.task_id, row.map_index): row.decode_detail().clears
        for row in stored.tasks
        if tasks[row.task_id].spec.is_setup
    }
    for row in (row for row in stored.tasks if tasks[row.task_id].spec.is_teardown):
        task, index = tasks[row.task_id], row.map_index
        setups = (name for name in task.spec.upstream if tasks[name].spec.is_setup)
        counts = (clears.get((name, index), clears.get((name, -1), 0)) for name in setups)
        is_waiting = row.state in (NONE, SCHEDULED) and row.started_at is None
        if not is_waiting or (
            row.try_number and row.decode_detail().clears > min(counts, default=0)
        ):
            yield task, index


def _names(dag_index: DagIndex) -> Iterator[str]:
    yield from dag_index.tasks
    yield from (group.group_id for group in dag_index.spec.groups if group.group_id)


def _require_index(stored: StoredRun, selection: Selection) -> None:
    if (index := selection.map_index) is None:
        return
    named, _ = _tasks(stored.dag_index, selection)
    lengths = [
        row.length for row in stored.expansions if stored.dag_index.tasks[row.task_id] in named
    ]
    if not (0 <= index < max(lengths, default=0) or (index < 0 and len(lengths) < len(named))):
        remedy = f"Give one from 0 to {max(lengths) - 1}." if any(lengths) else "Leave it out."
        names = ", ".join(selection.task_ids or ())
        raise NotFound(f"In run {stored.row.run_id!r}, {names} has no map index {index}. {remedy}")


def _tasks(dag_index: DagIndex, selection: Selection) -> tuple[set[IndexedTask], set[IndexedTask]]:
    """The tasks that a selection names, and those together with the relatives it asks for."""
    if selection.task_ids is None:
        return set(), set(dag_index.tasks.values())
    ids = ([n] if n in dag_index.tasks else dag_index.spec.members(n) for n in selection.task_ids)
    named = {dag_index.tasks[task_id] for members in ids for task_id in members}
    chosen = set(named)
    if selection.upstream:
        chosen |= closure(named, dag_index.parents)
    if selection.downstream:
        chosen |= closure(named, lambda task: task.children)
    return named, chosen


def _wants(named: set[IndexedTask], selection: Selection, task: IndexedTask, index: int) -> bool:
    """A map index narrows the named tasks, and the others of their mapped groups."""
    if selection.map_index is None or index == selection.map_index:
        return True
    group = task.spec.mapped_group
    return task not in named and not (group and any(n.spec.mapped_group == group for n in named))


def _setups_to_redo(dag_index: DagIndex, work: list[Target], among: Indexes) -> list[Target]:
    """The setups that work needs again, as a teardown undoes them, together with the teardowns.

    A setup that is done again needs its own setups. In a mapped group, each index has its own.
    A teardown needs none: it is to undo what was made before, not something new.
    """
    teardowns = {task: found for task in dag_index.tasks.values() if (found := _teardowns(task))}
    if not teardowns:
        return []
    again, last = _by_task(t for t in work if not t[0].spec.is_teardown), list[Target]()
    for task in reversed(dag_index.tasks.values()):  # So that a task comes before its setups.
        if own := again.get(task):
            for setup in (
                dag_index.tasks[name] for name in (*task.spec.upstream, *task.spec.setups)
            ):
                if setup in teardowns:
                    again[setup] |= _matching(task, own, setup, among)
            for teardown in teardowns.get(task, ()):
                last += _targets(teardown, _matching(task, own, teardown, among))
    first = [target for task in teardowns for target in _targets(task, again[task])]
    given = set(work)
    return [target for target in dict.fromkeys(first + last) if target not in given]


def _matching(task: IndexedTask, own: set[int], other: IndexedTask, among: Indexes) -> set[int]:
    """Which indexes of another task go with a task's own: all, unless they share a mapped group."""
    if task.shares_indexes_with(other) and -1 not in own:
        return among[other] & (own | {-1})
    return among[other]


def _by_task(targets: Iterable[Target]) -> Indexes:
    indexes: Indexes = defaultdict(set)
    for task, index in targets:
        indexes[task].add(index)
    return indexes


def _targets(task: IndexedTask, indexes: set[int]) -> list[Target]:
    return [(task, index) for index in sorted(indexes)]


def _teardowns(task: IndexedTask) -> list[IndexedTask]:
    return (
        [child for child in task.children if child.spec.is_teardown] if task.spec.is_setup else []
    )
