"""Whether a task can have what it asks of the program that embeds the runtime."""

from __future__ import annotations

from collections.abc import Collection

from runtime.errors import InvalidInput, suggestion
from runtime.sdk.spec import DagSpec, TaskSpec


def check_resources(spec: DagSpec, names: Collection[str]) -> None:
    """Refuse a DAG in which a task has a parameter that nothing fills."""
    for task in spec.tasks:
        if problem := task.unfilled and lack_of(task, names):
            raise InvalidInput(f"DAG {spec.dag_id!r}: {problem}")


def lack_of(task: TaskSpec, names: Collection[str]) -> str | None:
    for name, is_required in task.unfilled.items():
        if is_required and name not in names:
            remedy = suggestion(name, names, "Pass it in the call, or in Runtime(resources=).")
            return f"Task {task.task_id!r} needs the argument {name!r}. {remedy}"
    return None


def used_by(task: TaskSpec, names: Collection[str]) -> str | None:
    """The first resource that the task would get."""
    return next((name for name in task.unfilled if name in names), None)
