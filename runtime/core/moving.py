"""Works out what it does to a run to move it to another version. Nothing here changes anything."""

from __future__ import annotations

from collections import Counter

from runtime.commands import Move
from runtime.core.code_choice import has_same_inputs
from runtime.core.dag_index import DagIndex, IndexedTask, closure
from runtime.core.selection import StoredRun, Target
from runtime.states import FINISHED, NONE, RUNNING, SKIPPED, SUCCESS, UPSTREAM_FAILED
from runtime.stores.tables.runs import Edit


def has_place(dag_index: DagIndex, task_id: str, map_index: int) -> bool:
    """Whether a version has such an instance at any length."""
    task = dag_index.tasks.get(task_id)
    return task is not None and (map_index < 0 or task.spec.expand is not None)


def as_version(stored: StoredRun, version: DagIndex) -> StoredRun:
    """The run with only the rows that the other version has a place for."""
    tasks = [row for row in stored.tasks if has_place(version, row.task_id, row.map_index)]
    expansions = [row for row in stored.expansions if has_place(version, row.task_id, 0)]
    return StoredRun(stored.row, version, tasks, expansions)


def to_restart(stored: StoredRun, version: DagIndex, edit: Edit) -> list[Target]:
    """The instances that cannot be carried over as they are.

    A task that is mapped in another way starts afresh, as its indexes would mean something else.
    One that has not finished starts again if its inputs or its operator differ, so that it waits
    for what it now needs. And what a failure had blocked below those is judged again.
    """
    remapped = _remapped(stored, version, edit)
    changed = set(remapped)
    for task_id, task in version.tasks.items():
        old = stored.dag_index.tasks.get(task_id)
        is_same = old and old.spec.operator == task.spec.operator
        if not (old and is_same and has_same_inputs(old.spec, task.spec)):
            changed.add(task)
    changed.update(each for task in remapped for each in (*task.children, *task.dependents))
    below = closure(changed, lambda task: task.children)
    return [
        (task, index)
        for (task, index), state in as_version(stored, version).states().items()
        if state != NONE
        if task in remapped
        or (task in changed and state not in FINISHED)
        or (task in below and state == UPSTREAM_FAILED)
    ]


def older_results(stored: StoredRun, version: DagIndex, edit: Edit) -> dict[str, int]:
    """By task, the other version that made, or is making, a result that the edit leaves."""
    earlier, kept = stored.row.decode_detail().made_by or {}, dict[str, int]()
    cleared = {task_id: set(indexes) for task_id, indexes in edit.cleared.items()}
    for row in as_version(stored, version).tasks:
        has_result = row.state in (SUCCESS, RUNNING) or (
            row.state not in FINISHED and row.decode_detail().has_steps
        )
        if has_result and row.map_index not in cleared.get(row.task_id, ()):
            kept[row.task_id] = earlier.get(row.task_id, stored.dag_index.version)
    return {
        task_id: kept[task_id]
        for task_id in version.tasks
        if kept.get(task_id, version.version) != version.version
    }


def describe_move(stored: StoredRun, version: DagIndex, edit: Edit) -> Move:
    old, new = stored.dag_index.tasks, version.tasks
    restarted = {task for task, _ in to_restart(stored, version, edit)}
    restarted |= {new[row.task_id] for row in stored.expansions if _is_unmapped(row.task_id, new)}
    return Move(
        dag_id=stored.row.dag_id,
        run_id=stored.row.run_id,
        from_version=stored.dag_index.version,
        to_version=version.version,
        added=[task_id for task_id in new if task_id not in old],
        removed=[task_id for task_id in old if task_id not in new],
        restarted=[task_id for task_id, task in new.items() if task in restarted],
        kept=older_results(stored, version, edit),
    )


def _is_unmapped(task_id: str, tasks: dict[str, IndexedTask]) -> bool:
    return task_id in tasks and tasks[task_id].spec.expand is None


def _remapped(stored: StoredRun, version: DagIndex, edit: Edit) -> set[IndexedTask]:
    """If only what it is mapped over is new, a task or group with no work left keeps its instances.

    An index that is cleared, now or after its failure, would get another item than it had.
    """
    cleared = {task_id: set(indexes) for task_id, indexes in edit.cleared.items()}
    done = Counter(
        row.task_id
        for row in stored.tasks
        if row.state in (SUCCESS, SKIPPED) and row.map_index not in cleared.get(row.task_id, ())
    )
    lengths = {row.task_id: row.length for row in stored.expansions}
    with_work = {
        task.spec.mapped_group or task_id
        for task_id, task in version.tasks.items()
        if done[task_id] < lengths.get(task_id, 1)
    }
    found = set()
    for task_id in stored.dag_index.tasks.keys() & version.tasks.keys():
        old, new = stored.dag_index.tasks[task_id].spec, version.tasks[task_id].spec
        is_reshaped = (bool(old.expand), old.mapped_group) != (bool(new.expand), new.mapped_group)
        if is_reshaped or (old.expand != new.expand and (new.mapped_group or task_id) in with_work):
            found.add(version.tasks[task_id])
    return found
