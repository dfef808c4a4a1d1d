"""What a task is given by other tasks. Code stands in for a task only if this is the same."""

from __future__ import annotations

from runtime.sdk.model.argument_copier import ArgumentCopier
from runtime.sdk.model.mapped_operator import MappedOperator
from runtime.sdk.model.operator import BaseOperator
from runtime.sdk.model.preparing import RenderPlan
from runtime.sdk.spec import RETURN_KEY, inputs_digest


def results_read(task: BaseOperator) -> tuple[str, ...]:
    """The results among its arguments: a task's id, with the key unless it is the return value."""
    if isinstance(task, MappedOperator):
        copiers = [ArgumentCopier(task.partial_kwargs)]
    else:
        copiers = [copier for _, copier in task.run_plan.fields] if task.run_plan else []
    found = {
        source.task_id if key == RETURN_KEY else f"{source.task_id}[{key}]"
        for copier in copiers
        for reference in copier.references
        for source, key in reference.iter_references()
    }
    return tuple(sorted(found))


def has_inputs(task: BaseOperator, expected: str) -> bool:
    """Whether a task that was imported is given what the digest of its spec says."""
    if task.inputs_digest is None:
        if task.run_plan is None and not isinstance(task, MappedOperator):
            task.run_plan = RenderPlan(task)
        length = task.expansion.length() if task.expansion else None
        task.inputs_digest = inputs_digest(results_read(task), length)
    return task.inputs_digest == expected
