"""Cluster policies: the functions of `airflow_local_settings`, which see each DAG and task."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, Any

from runtime.sdk.exceptions import AirflowException, DagDefinitionError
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
        self._offered: dict[str, Any] = {
            name: names.get(name) for name in names.get("__all__", names)
        }

    def get(self, name: str) -> Callable[[Any], object] | None:
        return self._offered.get(name)

    def apply(self, dag: DAG) -> None:
        if self.get("dag_policy"):
            self._call("dag_policy", dag)
        for task in dag.tasks if self.get("task_policy") else ():
            self._call("task_policy", task)

    def _call(self, name: str, subject: object) -> None:
        try:
            self._offered[name](subject)
        except (AirflowClusterPolicyViolation, AirflowClusterPolicySkipDag):
            raise
        except Exception as error:  # It would seem to be a mistake in the DAG's file.
            place = traceback.extract_tb(error.__traceback__)[:2][-1]
            where = f"{os.path.basename(place.filename)}:{place.lineno}"
            message = f"{name} failed on {subject!r}, at {where}: {type(error).__name__}: {error}"
            raise DagDefinitionError(message) from error
