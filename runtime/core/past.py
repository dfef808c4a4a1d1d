"""What `depends_on_past` and `wait_for_downstream` ask of the previous run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from runtime.core.dag_index import IndexedTask
from runtime.core.flow import was_halted
from runtime.core.model import LiveRun
from runtime.states import NONE, SKIPPED, SUCCESS
from runtime.stores.tables.runs import RunRow, TaskRow


def follows_manual_runs(run: LiveRun) -> bool:
    """Whether a manual run can be the previous one. A schedule that catches up follows its own."""
    return run.row.kind == "manual" or not run.dag_index.spec.schedule.catchup


def awaited_tasks(task: IndexedTask) -> list[str]:
    """The ids of the tasks that must have gone well in the previous run."""
    below = task.children if task.spec.wait_for_downstream else []
    return [each.task_id for each in (task, *below)]


def went_well(task: IndexedTask, previous: RunRow, states: Mapping[str, Iterable[str]]) -> bool:
    """`states` are those that the instances of each awaited task have in the previous run."""
    absent = [SKIPPED if previous.ended_at is not None else NONE]  # Its version lacks the task.
    found = {state for task_id in awaited_tasks(task) for state in states.get(task_id, absent)}
    return found <= {SUCCESS, SKIPPED}


def left_work_undone(run: LiveRun, skipped: Iterable[TaskRow]) -> bool:
    """Whether a halt skipped one of the previous run's awaited instances, rather than a choice."""
    if not run.dag_index.source.semantics.halted_past_blocks:
        return False
    return any(was_halted(row.decode_detail()) for row in skipped)
