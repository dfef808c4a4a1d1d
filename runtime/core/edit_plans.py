"""Works out the edit that a clear, a mark or an upgrade makes. Nothing here changes a run."""

from __future__ import annotations

from collections import defaultdict

from runtime.commands import (
    Mark,
    Selection,
    Touched,
)
from runtime.core.dag_index import DagIndex
from runtime.core.moving import as_version, to_restart
from runtime.core.selection import (
    StoredRun,
    Target,
    fails_run,
    freed_by_success,
    to_clear,
    to_mark,
)
from runtime.states import NONE, SUCCESS
from runtime.stores.tables.runs import Edit


def plan_clear(
    stored: StoredRun, selections: list[Selection], version: DagIndex
) -> tuple[Edit, list[Touched]]:
    """In a run that moves, a task's relatives are those of either version."""
    views = [stored] if version is stored.dag_index else [stored, as_version(stored, version)]
    chosen = (t for view in views for selection in selections for t in to_clear(view, selection))
    targets = list({(task.task_id, index): (task, index) for task, index in chosen}.values())
    edit = Edit(cleared=_by_task(targets))
    plan_move(stored, version, edit)
    for each in selections:
        if each.rejoins and each.task_ids:
            task_id, index = each.task_ids[0], -1 if each.map_index is None else each.map_index
            if index in edit.cleared.get(task_id, ()):
                edit.rejoined.setdefault(task_id, {})[index] = each.rejoins
    return edit, _touched(stored, targets, edit.to_version)


def plan_move(stored: StoredRun, version: DagIndex, edit: Edit) -> None:
    """Make the edit one of the other version, if that is another."""
    if version is stored.dag_index:
        return
    wanted = {(task_id, index) for task_id, indexes in edit.cleared.items() for index in indexes}
    wanted.update((task.task_id, index) for task, index in to_restart(stored, version, edit))
    staying = as_version(stored, version).states()
    edit.cleared = _by_task([each for each in staying if (each[0].task_id, each[1]) in wanted])
    edit.to_version = version.version


def plan_mark(stored: StoredRun, selection: Selection, command: Mark) -> tuple[Edit, list[Touched]]:
    targets = to_mark(stored, selection, command.state)
    freed = freed_by_success(stored, targets) if command.state == SUCCESS else []
    edit = Edit(
        cleared=_by_task(freed),
        marked=_by_task(targets),
        state=command.state,
        actor=command.actor,
        fails_run=fails_run(selection, command.state),
    )
    return edit, _touched(stored, targets)


def _by_task(targets: list[Target]) -> dict[str, list[int]]:
    indexes = defaultdict(list)
    for task, index in targets:
        indexes[task.task_id].append(index)
    return dict(indexes)


def _touched(stored: StoredRun, targets: list[Target], version: int | None = None) -> list[Touched]:
    rows = {(row.task_id, row.map_index): (row.state, row.try_number) for row in stored.tasks}
    name, keys = (stored.row.dag_id, stored.row.run_id), ((t.task_id, i) for t, i in targets)
    return [Touched(*name, *key, *rows.get(key, (NONE, 0)), version) for key in keys]
