"""Swaps a task's body for a test's, and puts it back."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from runtime.sdk.awaiting import is_async_callable
from runtime.sdk.mapped_operator import MappedOperator
from runtime.sdk.operator import BaseOperator
from runtime.sdk.operators.python import CallsFunction
from runtime.sdk.sensor import BaseSensorOperator


@contextmanager
def replaced(task: BaseOperator, body: Callable[..., Any]) -> Iterator[None]:
    if not isinstance(task, MappedOperator):
        is_function = isinstance(task, CallsFunction)
        name = "python_callable" if is_function else "__class__"
        value: Any = body if is_function else _with_body(type(task), body)
    elif issubclass(task.operator_class, CallsFunction):
        name, value = "partial_kwargs", task.partial_kwargs | {"python_callable": body}
    else:
        name, value = "operator_class", _with_body(task.operator_class, body)
    original = getattr(task, name)
    _change(task, name, value)
    try:
        yield
    finally:
        _change(task, name, original)


def _change(task: BaseOperator, name: str, value: Any) -> None:
    setattr(task, name, value)
    task.run_plan = None
    if isinstance(task, MappedOperator):
        vars(task).pop("is_async", None)


def _with_body(cls: type[BaseOperator], body: Callable[..., Any]) -> type:
    def call(self: BaseOperator, context: Any) -> Any:
        return body(context)

    members: dict[str, Any] = {"is_async": is_async_callable(body), "execute": call}
    if issubclass(cls, BaseSensorOperator):
        members |= {"execute": BaseSensorOperator.execute, "poke": call}
    return type(cls.__name__, (cls,), members)
