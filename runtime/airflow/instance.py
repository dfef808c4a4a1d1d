"""Airflow's `ti` and `dag_run`: ours, with what its database models add and a task can know."""

from __future__ import annotations

import socket
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from runtime.airflow.states import DagRunType
from runtime.airflow.unsupported import LeavesOut, refusal
from runtime.sdk.model import instance
from runtime.sdk.model.context import get_current_context
from runtime.sdk.model.instance import date_in
from runtime.sdk.model.task_runtime import TaskRuntime
from runtime.sdk.model.xcom_arg import NOT_GIVEN
from runtime.sdk.protocol import GetRuns, ListXComs
from runtime.sdk.spec import RETURN_KEY

if TYPE_CHECKING:
    from pendulum import DateTime

_ABSENT: Any = object()


class TaskInstanceKey(NamedTuple):
    """What names one try of a task, in Airflow's order."""

    dag_id: str
    task_id: str
    run_id: str
    try_number: int = 1
    map_index: int = -1


class OtherTask(LeavesOut):
    """A task instance that is not the running one."""

    def __init__(self, run: DagRun, task_id: str, state: str | None) -> None:
        self.dag_id, self.run_id, self.task_id, self.state = run.dag_id, run.run_id, task_id, state
        self.logical_date = self.execution_date = run.logical_date
        self._runtime = run.runtime

    def __repr__(self) -> str:
        return f"<TaskInstance {self.dag_id}.{self.task_id} {self.run_id} [{self.state}]>"

    def current_state(self) -> str | None:
        return self.state

    @property
    def log_url(self) -> str:
        return instance.task_url(self._runtime, self.run_id, self.task_id)


class OtherRun(LeavesOut):
    """A run that `DagRun.find` gives."""

    def __init__(self, dag_id: str, run_id: str, date: DateTime | None, state: str) -> None:
        self.dag_id, self.run_id, self.state = dag_id, run_id, state
        self.logical_date = self.execution_date = date

    def __repr__(self) -> str:
        return f"<DagRun {self.dag_id} {self.run_id} [{self.state}]>"

    def get_state(self) -> str:
        return self.state


class DagRun(LeavesOut, instance.DagRun):
    """Our `DagRun`, with the further members of Airflow's."""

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
    def is_backfill(self) -> bool:
        return self.run_type == DagRunType.BACKFILL_JOB

    @property
    def dag(self) -> Any:
        return self.runtime.dag

    def get_dag(self) -> Any:
        return self.dag

    def get_state(self) -> str:
        return self.state

    def get_task_instances(self, state: Collection[str | None] | None = None) -> list[OtherTask]:
        wanted = [state] if isinstance(state, str) else state
        found = self._tasks(sorted(self.runtime.dag.task_dict))
        return [task for task in found if not wanted or task.state in wanted]

    def get_task_instance(self, task_id: str) -> OtherTask | None:
        return self._tasks([task_id])[0] if self.runtime.dag.has_task(task_id) else None

    def _tasks(self, task_ids: list[str]) -> list[OtherTask]:
        ask = GetRuns(self.dag_id, run_id=self.run_id, task_ids=tuple(task_ids))
        states = self.runtime.channel.ask_blocking(ask)[0].tasks
        return [
            OtherTask(self, task_id, None if state == "none" else state)
            for task_id in task_ids
            for state in states.get(task_id, ["none"])
        ]

    @staticmethod
    def find(dag_id: str, run_id: str | None = None, *, state: str | None = None) -> list[OtherRun]:
        """A DAG's runs by logical date. It works only while a task runs."""
        runtime = get_current_context().session
        runs = runtime.channel.ask_blocking(GetRuns(dag_id, run_id=run_id))
        return [
            OtherRun(dag_id, run.run_id, date_in(runtime, run.logical_date), run.state)
            for run in sorted(runs, key=lambda run: run.logical_date or 0)
            if state in (None, run.state)
        ]


class TaskInstance(LeavesOut, instance.TaskInstance):
    """Our `TaskInstance`, with the further members of Airflow's."""

    def __init__(self, runtime: Any = None, *args: Any, **kwargs: Any) -> None:
        if not isinstance(runtime, TaskRuntime):
            remedy = "Use the context's `ti`, or dag_run.get_task_instance(task_id)."
            raise TypeError(refusal("Making a TaskInstance", remedy))
        super().__init__(runtime, *args, **kwargs)

    @cached_property
    def dag_run(self) -> DagRun:
        return DagRun(self.runtime, self.runtime.workload.run)

    def get_dagrun(self) -> DagRun:
        return self.dag_run

    @property
    def logical_date(self) -> DateTime | None:
        return self.dag_run.logical_date

    execution_date = logical_date

    @property
    def key(self) -> TaskInstanceKey:
        place = self.dag_id, self.task_id, self.run_id
        return TaskInstanceKey(*place, self.try_number, self.map_index)

    @property
    def operator(self) -> str:
        return self.task.task_type

    @property
    def pool(self) -> str:
        return self.task.pool or "default_pool"

    @property
    def queue(self) -> str:
        return self.task.queue or "default"

    @property
    def hostname(self) -> str:
        return socket.gethostname()

    def current_state(self) -> str:
        return self.state

    def is_eligible_to_retry(self) -> bool:
        return self.try_number <= self.max_tries

    def xcom_pull(
        self,
        task_ids: str | Iterable[str] | None = None,
        dag_id: str | None = None,
        key: str = RETURN_KEY,
        include_prior_dates: bool = False,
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


def _has_gaps(value: Any) -> bool:
    return type(value) is list and any(item is _ABSENT for item in value)


class XCom(LeavesOut):
    """Reads one value, while a task runs."""

    XCOM_RETURN_KEY = RETURN_KEY

    @staticmethod
    def get_one(
        *, task_id: str, key: str, dag_id: str, run_id: str, map_index: int | None = None
    ) -> Any:
        ti = get_current_context()["ti"]
        index = -1 if map_index is None else map_index
        return ti.xcom_pull(task_id, dag_id, key, map_indexes=index, run_id=run_id)

    @classmethod
    def get_value(cls, *, ti_key: TaskInstanceKey, key: str) -> Any:
        dag_id, task_id, run_id, _, index = ti_key
        return cls.get_one(task_id=task_id, key=key, dag_id=dag_id, run_id=run_id, map_index=index)
