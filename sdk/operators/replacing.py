"""Swaps a task's body for a test's, and puts it back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from runtime.sdk.durable.decorator import StepSpec
from runtime.sdk.model.dag import BaseDAG
from runtime.sdk.model.mapped_operator import MappedOperator
from runtime.sdk.model.operator import BaseOperator
from runtime.sdk.model.sensor import BaseSensorOperator
from runtime.sdk.operators.python import CallsFunction
from runtime.sdk.support.awaiting import is_async_callable


@contextmanager
def replaced(task: BaseOperator, body: Callable[..., Any]) -> Iterator[None]:
    changes: dict[str, Any] = {}
    cls = task.operator_class if isinstance(task, MappedOperator) else type(task)
    is_function = issubclass(cls, CallsFunction)
    members = {"is_replaced": True} | ({} if is_function else _calling(cls, body))
    stand_in = type(cls.__name__, (cls,), members)
    if isinstance(task, MappedOperator):
        changes["operator_class"] = stand_in
        if is_function:
            changes["partial_kwargs"] = task.partial_kwargs | {"python_callable": body}
    else:
        changes = {"__class__": stand_in} | ({"python_callable": body} if is_function else {})
    with ExitStack() as undo:
        _change_until(undo, task, changes)
        _keep_in_process(undo, task.dag)
        yield


@contextmanager
def replaced_step(
    step: StepSpec, body: Callable[..., Any], dags: Iterable[BaseDAG]
) -> Iterator[None]:
    with ExitStack() as undo:
        undo.callback(setattr, step, "function", step.function)
        step.function = body
        for dag in dags:
            _keep_in_process(undo, dag)
        yield


def _keep_in_process(undo: ExitStack, dag: BaseDAG) -> None:
    for each in dag.tasks:  # Another process would import the DAG as it is written.
        if (each.executor or dag.executor or "loop") not in ("loop", "thread"):
            _change_until(undo, each, {"executor": "thread"})


def _change_until(undo: ExitStack, task: BaseOperator, values: dict[str, Any]) -> None:
    undo.callback(_change, task, {name: getattr(task, name) for name in values})
    _change(task, values)


def _change(task: BaseOperator, values: dict[str, Any]) -> None:
    for name, value in values.items():
        setattr(task, name, value)
    task.run_plan = None
    if isinstance(task, MappedOperator):
        vars(task).pop("is_async", None)


def _calling(cls: type[BaseOperator], body: Callable[..., Any]) -> dict[str, Any]:
    def call(self: BaseOperator, context: Any) -> Any:
        return body(context)

    members: dict[str, Any] = {"is_async": is_async_callable(body), "execute": call}
    if issubclass(cls, BaseSensorOperator):
        members |= {"execute": BaseSensorOperator.execute, "poke": call}
    return members
