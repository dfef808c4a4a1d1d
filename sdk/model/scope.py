"""Which DAG and group a new task joins, and who is told about a new DAG."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from runtime.sdk.exceptions import DagDefinitionError

if TYPE_CHECKING:
    from runtime.sdk.model.dag import BaseDAG
    from runtime.sdk.model.groups import TaskGroup

# The groups whose `with` blocks are open, innermost last. A DAG's block opens its root group.
_open: ContextVar[tuple[TaskGroup, ...]] = ContextVar("open_groups", default=())
_collected: ContextVar[list[BaseDAG] | None] = ContextVar("collected_dags", default=None)


def enter(group: TaskGroup) -> None:
    _open.set((*_open.get(), group))


def leave() -> None:
    _open.set(_open.get()[:-1])


def group_for(dag: BaseDAG | None = None, group: TaskGroup | None = None) -> TaskGroup | None:
    """The group for a task or group that was given these arguments; None outside any DAG."""
    if group is not None:
        if dag is not None and dag is not group.dag:
            raise DagDefinitionError(f"{group!r} is not part of {dag!r}. Pass only one of the two.")
        return group
    groups = _open.get()
    if groups and (dag is None or groups[-1].dag is dag):
        return groups[-1]
    return None if dag is None else dag.task_group


@contextmanager
def collect() -> Iterator[list[BaseDAG]]:
    """Yield a list that gains each DAG built inside, unless it has `auto_register=False`."""
    dags: list[BaseDAG] = []
    token = _collected.set(dags)
    try:
        yield dags
    finally:
        _collected.reset(token)


def register(dag: BaseDAG) -> None:
    dags = _collected.get()
    if dags is not None and dag.auto_register and not dag.is_collected:
        dag.is_collected = True
        dags.append(dag)
