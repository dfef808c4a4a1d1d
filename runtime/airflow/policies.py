"""Cluster policies: the functions of `airflow_local_settings`, which see each DAG and task."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, Any

from runtime.sdk.exceptions import AirflowException
from runtime.sdk.model.constructor import accepted_arguments
from runtime.sdk.model.mapped_operator import MappedOperator

if TYPE_CHECKING:
    from runtime.sdk.decorators.dags import DAG


class AirflowClusterPolicyViolation(AirflowException):
    """A policy refuses the DAG, which is an error of its file."""


class AirflowClusterPolicySkipDag(AirflowException):
    """A policy leaves the DAG out, with no error."""


@contextmanager
def reaching_each_index(dag: DAG) -> Iterator[None]:
    """A mapped task makes each index from its arguments, so what is set on it must go there."""
    mapped = [(task, vars(task).copy()) for task in dag.tasks if isinstance(task, MappedOperator)]
    yield
    for task, before in mapped:
        task.partial_kwargs = task.partial_kwargs | {
            name: value
            for name, value in vars(task).items()
            if name in accepted_arguments(task.operator_class) and value is not before.get(name)
        }


class Policies:
    """Owns the functions that one import of `airflow_local_settings` offers."""

    def __init__(self, module: ModuleType | None) -> None:
        names = vars(module) if module else {}
        self._offered = {name: names.get(name) for name in names.get("__all__", names)}

    def get(self, name: str) -> Callable[[Any], object] | None:
        return self._offered.get(name)

    def apply(self, dag: DAG) -> None:
        if dag_policy := self.get("dag_policy"):
            dag_policy(dag)
        if task_policy := self.get("task_policy"):
            for task in dag.tasks:
                task_policy(task)
