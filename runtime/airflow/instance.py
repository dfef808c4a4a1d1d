"""Airflow's `ti` and `dag_run`: ours, with what its database models add and a task can know."""

from __future__ import annotations

import getpass
import logging
import socket
import uuid
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from runtime.airflow.in_tests import is_in_test
from runtime.airflow.orm.model import Model
from runtime.airflow.orm.reading import ask, rows
from runtime.airflow.orm.rows import RunMethods, StoredRun, StoredTask, TaskMethods, named_instance
from runtime.airflow.states import DagRunType
from runtime.airflow.unsupported import refusal
from runtime.sdk.model import instance
from runtime.sdk.model.asset_events import AssetEvent, TriggeringEvents
from runtime.sdk.model.task_runtime import TaskRuntime
from runtime.sdk.model.xcom_arg import NOT_GIVEN
from runtime.sdk.protocol import GetMapLength, GetTaskIds, ListXComs
from runtime.sdk.spec import RETURN_KEY
from runtime.sdk.support import outside

if TYPE_CHECKING:
    from pendulum import DateTime

_ABSENT: Any = object()


class DagRun(RunMethods, instance.DagRun, metaclass=Model):
    """Our `DagRun`, with the further members of Airflow's."""

    stored_in = "dag_run"

    def __new__(cls, runtime: Any = None, *args: Any, **kwargs: Any) -> Any:
        is_tests = not isinstance(runtime, TaskRuntime) and is_in_test()
        return super().__new__(outside.local("instances:LocalRun") if is_tests else cls)

    def __init__(self, runtime: Any = None, *args: Any, **kwargs: Any) -> None:
        if not isinstance(runtime, TaskRuntime):
            raise TypeError(refusal("Making a DagRun", "Use TriggerDagRunOperator."))
        super().__init__(runtime, *args, **kwargs)
        is_old = runtime.dag.semantics.airflow == 2 and self.run_type == "asset_triggered"
        self.run_type = DagRunType.DATASET_TRIGGERED if is_old else DagRunType(self.run_type)

    @property
    def execution_date(self) -> DateTime | None:
        return self.logical_date

    @property
    def external_trigger(self) -> bool:
        return self.run_type == DagRunType.MANUAL

    @property
    def id(self) -> int:
        return self.info.key

    @property
    def dag(self) -> Any:
        return self.runtime.dag

    @cached_property
    def queued_at(self) -> DateTime | None:
        return self.find(self.dag_id, self.run_id)[0].queued_at

    @property
    def consumed_asset_events(self) -> list[AssetEvent]:
        if self.info.key != self.runtime.workload.run.key:
            raise AttributeError(
                refusal("Another run's consumed_asset_events", "Use inlet_events.")
            )
        return [event for events in TriggeringEvents(self.runtime).values() for event in events]


class TaskInstance(TaskMethods, instance.TaskInstance, metaclass=Model):
    """Our `TaskInstance`, with the further members of Airflow's."""

    stored_in = "task_instance"

    def __new__(cls, runtime: Any = None, *args: Any, **kwargs: Any) -> Any:
        """A file that calls the class names an instance by its task, and gets its row."""
        if isinstance(runtime, TaskRuntime) or (runtime is None and not kwargs):  # Or it is copied.
            return super().__new__(cls)
        if is_in_test():
            return super().__new__(outside.local("instances:LocalInstance"))
        return named_instance(*(() if runtime is None else (runtime,)), *args, **kwargs)

    @cached_property
    def dag_run(self) -> DagRun:
        return DagRun(self.runtime, self.runtime.workload.run)

    def get_dagrun(self, session: object = None) -> DagRun:
        return self.dag_run

    @property
    def logical_date(self) -> DateTime | None:
        return self.dag_run.logical_date

    execution_date = logical_date

    @property
    def pool(self) -> str:
        return self.task.pool or "default_pool"

    @property
    def queue(self) -> str:
        return self.task.queue or "default"

    @property
    def hostname(self) -> str:
        return socket.gethostname()

    @property
    def unixname(self) -> str:
        return getpass.getuser()

    @property
    def id(self) -> uuid.UUID:
        """Each try has its own."""
        return uuid.uuid5(uuid.NAMESPACE_OID, repr((self.runtime.workload.run.key, *self.key)))

    @property
    def log(self) -> logging.Logger:
        return self.task.log

    @property
    def is_mapped(self) -> bool:
        return self.task.is_mapped

    @cached_property
    def expanded_ti_count(self) -> int | None:
        if not self.is_mapped:
            return None
        return self.runtime.channel.ask_blocking(GetMapLength(self.task_id))

    @property
    def rendered_map_index(self) -> str | None:
        """As in Airflow, it is there once the task has run."""
        template = self.task.map_index_template
        if not template or self.state == "running":
            return None
        return str(self.task.render_template(template, self.get_template_context()))

    @staticmethod
    def get_dr_count(
        dag_id: str,
        logical_dates: list[datetime] | None = None,
        run_ids: list[str] | None = None,
        states: list[str] | None = None,
    ) -> int:
        among = {"logical_date": logical_dates, "run_id": run_ids, "state": states}
        return len(rows(StoredRun, {"dag_id": dag_id} | {k: v for k, v in among.items() if v}))

    @staticmethod
    def get_ti_count(*args: Any, states: list[str] | None = None, **among: Any) -> int:
        found = _instances(*args, **among)
        return sum(not states or (ti.state or "null") in states for ti in found)

    @staticmethod
    def get_task_states(*args: Any, **among: Any) -> dict[str, dict[str, str | None]]:
        by_run: dict[str, dict[str, str | None]] = {}
        for ti in _instances(*args, **among):
            name = ti.task_id if ti.map_index < 0 else f"{ti.task_id}_{ti.map_index}"
            by_run.setdefault(ti.run_id, {})[name] = ti.state
        return by_run

    def current_state(self, session: object = None) -> str:
        return self.state

    def is_eligible_to_retry(self) -> bool:
        return self.try_number <= self.max_tries

    def xcom_pull(
        self,
        task_ids: str | Iterable[str] | None = None,
        dag_id: str | None = None,
        key: str = RETURN_KEY,
        include_prior_dates: bool = False,
        session: object = None,
        *,
        map_indexes: instance.Indexes = NOT_GIVEN,
        default: Any = None,
        run_id: str | None = None,
    ) -> Any:
        """In Airflow 2, no task id means any task, and a list leaves out what is missing."""
        if key is None:
            raise ValueError(refusal("xcom_pull(key=None)", "Name the key."))
        pull, where = super().xcom_pull, (dag_id, key, include_prior_dates)
        if self.runtime.dag.semantics.airflow != 2:
            return pull(task_ids, *where, map_indexes=map_indexes, default=default, run_id=run_id)
        indexes = NOT_GIVEN if map_indexes is None else map_indexes
        if task_ids is None and dag_id not in (None, self.dag_id):
            raise ValueError(
                refusal("xcom_pull from another DAG with no task_ids", "Name the task.")
            )
        for names in self._pushers(key, include_prior_dates) if task_ids is None else [task_ids]:
            value = pull(names, *where, map_indexes=indexes, default=_ABSENT, run_id=run_id)
            if value is not _ABSENT:
                return (
                    [item for item in value if item is not _ABSENT] if _has_gaps(value) else value
                )
        return default

    def _pushers(self, key: str, looks_back: bool) -> Iterator[str]:
        """The tasks that may have pushed the key, the latest first as far as the graph tells."""
        runtime = self.runtime
        if key in runtime.pushed:
            yield self.task_id
        above = self.task.get_flat_relative_ids(upstream=True)
        order = [task.task_id for task in reversed(runtime.dag.topological_sort())]
        for task_id in sorted(order, key=lambda task_id: task_id not in above):
            if looks_back or runtime.channel.ask_blocking(ListXComs(task_id, key)):
                yield task_id


def _instances(
    dag_id: str,
    map_index: int | None = None,
    task_ids: list[str] | None = None,
    task_group_id: str | None = None,
    logical_dates: list[datetime] | None = None,
    run_ids: list[str] | None = None,
) -> list[StoredTask]:
    if task_group_id:
        _, members = ask(GetTaskIds(dag_id, task_group_id)) or (None, None)
        if members is None:
            raise LookupError(f"DAG {dag_id!r} has no group {task_group_id!r}.")
        task_ids = [*(task_ids or ()), *members]
    elif not task_ids:
        task_ids = None
    among = {"dag_id": dag_id, "map_index": map_index, "task_id": task_ids}
    runs = {"logical_date": logical_dates or None, "run_id": run_ids or None}
    return rows(StoredTask, among | runs)


def _has_gaps(value: Any) -> bool:
    return type(value) is list and any(item is _ABSENT for item in value)
