"""The context's `ti` and `dag_run`."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from runtime.sdk import codec, masking
from runtime.sdk.model.lazy_xcoms import LazyXComSequence
from runtime.sdk.model.xcom_arg import NOT_GIVEN
from runtime.sdk.protocol import GetPreviousRun, GetRuns, GetXCom
from runtime.sdk.spec import RETURN_KEY
from runtime.sdk.support.awaiting import drive
from runtime.sdk.support.checks import suggest
from runtime.sdk.support.dates import to_pendulum
from runtime.sdk.workloads import ExecuteCallback, ExecuteTask, RunInfo

if TYPE_CHECKING:
    from pendulum import DateTime

    from runtime.sdk.model.operator import BaseOperator
    from runtime.sdk.model.task_runtime import TaskRuntime

Indexes = int | Iterable[int] | None


def date_in(runtime: TaskRuntime, moment: float | None) -> DateTime | None:
    """A moment as the DAG's tasks see it."""
    dag = runtime.dag
    zone = dag.timezone_name if dag.semantics.dates_in_dag_timezone else "UTC"
    return None if moment is None else to_pendulum(moment, zone)


def task_url(base_url: str, dag_id: str, run_id: str, task_id: str) -> str:
    dag, run, task = map(_path_segment, (dag_id, run_id, task_id))
    return f"{base_url.rstrip('/')}/dags/{dag}/runs/{run}/tasks/{task}"


class DagRun:
    """A run as its tasks and callbacks see it."""

    def __init__(
        self,
        runtime: TaskRuntime,
        run: RunInfo,
        state: str = "running",
        ended_at: float | None = None,
    ) -> None:
        self.runtime = runtime
        self.info = run
        self.dag_id = run.dag_id
        self.run_id = run.run_id
        self.run_type = run.kind
        self.key = run.user_key
        self.partition_key = run.partition_key
        self.state = state
        self._ended_at = ended_at

    def __repr__(self) -> str:
        return f"<DagRun {self.dag_id} {self.run_id}>"

    @cached_property
    def conf(self) -> dict[str, Any]:
        is_own = self.info.key == self.runtime.workload.run.key
        return (codec.decode if is_own else masking.conf_of_another_run)(self.info.conf) or {}

    @property
    def logical_date(self) -> DateTime | None:
        return date_in(self.runtime, self.info.logical_date)

    @property
    def data_interval_start(self) -> DateTime | None:
        return date_in(self.runtime, self.info.interval_start)

    @property
    def data_interval_end(self) -> DateTime | None:
        return date_in(self.runtime, self.info.interval_end)

    @property
    def partition_date(self) -> DateTime | None:
        return date_in(self.runtime, self.info.partition_date)

    @property
    def run_after(self) -> DateTime | None:
        return date_in(self.runtime, self.info.run_after)

    @property
    def start_date(self) -> DateTime | None:
        return date_in(self.runtime, self.info.started_at)

    @property
    def end_date(self) -> DateTime | None:
        return date_in(self.runtime, self._ended_at)


class TaskInstance:
    """One try of one task, and its way to XComs. Each blocking method has an `a` form to await."""

    def __init__(self, runtime: TaskRuntime, task_id: str) -> None:
        workload = runtime.workload
        self.runtime = runtime
        self.task_id = task_id
        self.dag_id = workload.run.dag_id
        self.run_id = workload.run.run_id
        self.map_index = workload.map_index
        self.try_number = workload.try_number
        self.max_tries = workload.max_tries
        self.state = workload.state if isinstance(workload, ExecuteCallback) else "running"

    def __repr__(self) -> str:
        index = "" if self.map_index < 0 else f"[{self.map_index}]"
        return f"<TaskInstance {self.dag_id}.{self.task_id}{index} {self.run_id}>"

    @property
    def task(self) -> BaseOperator:
        return self.runtime.task or self.runtime.dag.get_task(self.task_id)

    @property
    def start_date(self) -> DateTime | None:
        return date_in(self.runtime, self.runtime.workload.started_at)

    @property
    def end_date(self) -> DateTime | None:
        return date_in(self.runtime, getattr(self.runtime.workload, "ended_at", None))

    @property
    def duration(self) -> float | None:
        start, end = self.start_date, self.end_date
        return (end - start).total_seconds() if start and end else None

    @property
    def idempotency_key(self) -> str:
        """The same in every try and after a restart; different once the task is cleared."""
        workload = self.runtime.workload
        if not isinstance(workload, ExecuteTask):
            raise AttributeError("Only a running task has an idempotency_key, not a callback.")
        parts = (self.dag_id, self.run_id, workload.run.key, self.task_id, self.map_index)
        return hashlib.blake2b(repr((parts, workload.clears)).encode(), digest_size=16).hexdigest()

    @property
    def log_url(self) -> str:
        """The page of this try, below the runtime's `base_url`."""
        page = task_url(self.runtime.channel.base_url, self.dag_id, self.run_id, self.task_id)
        attempt = f"&try_number={self.try_number}" if self.try_number else ""
        return f"{page}?map_index={self.map_index}{attempt}"

    def xcom_push(self, key: str, value: Any) -> None:
        self.runtime.push(key, value)

    async def axcom_push(self, key: str, value: Any) -> None:
        self.runtime.push(key, value)

    def xcom_pull(
        self,
        task_ids: str | Iterable[str] | None = None,
        dag_id: str | None = None,
        key: str = RETURN_KEY,
        include_prior_dates: bool = False,
        *,
        map_indexes: Indexes = NOT_GIVEN,
        default: Any = None,
        run_id: str | None = None,
    ) -> Any:
        """One task's value, or a list for several tasks or indexes and for a mapped task."""
        pull = _Pull(self, self.runtime.blocking(), GetXCom("", key, -1, dag_id, run_id), default)
        return drive(pull.values(task_ids, map_indexes, include_prior_dates))

    async def axcom_pull(
        self,
        task_ids: str | Iterable[str] | None = None,
        dag_id: str | None = None,
        key: str = RETURN_KEY,
        include_prior_dates: bool = False,
        *,
        map_indexes: Indexes = NOT_GIVEN,
        default: Any = None,
        run_id: str | None = None,
    ) -> Any:
        pull = _Pull(self, self.runtime, GetXCom("", key, -1, dag_id, run_id), default)
        return await pull.values(task_ids, map_indexes, include_prior_dates)

    def get_previous_dagrun(self, state: str | None = None) -> DagRun | None:
        return previous_run(self.runtime, state)

    def get_dagrun_state(self, dag_id: str, run_id: str) -> str | None:
        runs = self.runtime.channel.ask_blocking(GetRuns(dag_id, run_id=run_id))
        return runs[0].state if runs else None

    def get_template_context(self) -> Any:
        from runtime.sdk.model.context import Context

        return Context(self.runtime)


def _path_segment(name: str) -> str:
    """A browser would resolve `.` and `..`, so the pages take them with a `~` before."""
    return f"~{name}" if name.lstrip("~") in (".", "..") else quote(name, safe="")


def previous_run(runtime: TaskRuntime, state: str | None) -> DagRun | None:
    past = runtime.channel.ask_blocking(GetPreviousRun(state and str(state)))
    if past is None:
        return None
    return runtime.dag.dag_run_class(runtime, past.run, past.state, past.ended_at)


class _Pull:
    """One call of `xcom_pull`."""

    def __init__(
        self, ti: TaskInstance, runtime: TaskRuntime, wanted: GetXCom, default: Any
    ) -> None:
        self.ti = ti
        self.runtime = runtime
        self.key = wanted.key
        self.dag_id = None if wanted.dag_id == ti.dag_id else wanted.dag_id
        self.run_id = None if wanted.run_id == ti.run_id else wanted.run_id
        self.default = default
        self.looks_back = False

    async def values(
        self, task_ids: str | Iterable[str] | None, indexes: Indexes, looks_back: bool
    ) -> Any:
        self.looks_back = looks_back
        task_ids = self.ti.task_id if task_ids is None else task_ids
        is_one = isinstance(task_ids, str)
        names = [task_ids] if isinstance(task_ids, str) else list(task_ids)
        if self.dag_id is None and self.run_id is None and not looks_back:
            self._warn_of_unknown(names)
        if indexes is NOT_GIVEN:
            found = [await self._all_of(name) for name in names]
            if is_one and not found[0][1]:
                return found[0][0][0]
            return [value for values, _ in found for value in values]
        positions = list(indexes) if isinstance(indexes, Iterable) else [indexes]
        values = [await self._one(n, -1 if i is None else i) for n in names for i in positions]
        return values[0] if is_one and not isinstance(indexes, Iterable) else values

    def _warn_of_unknown(self, task_ids: list[str]) -> None:
        """No error, since the run may have begun when the DAG still had such a task."""
        known = self.runtime.dag.task_dict
        for task_id in task_ids:
            if task_id not in known:
                remedy = suggest(str(task_id), known)
                self.ti.task.log.warning("There is no task %r to pull from.%s", task_id, remedy)

    def _is_own(self, task_id: str) -> bool:
        return task_id == self.ti.task_id and self.dag_id is None and self.run_id is None

    async def _all_of(self, task_id: str) -> tuple[list[Any], bool]:
        """A task's values, and whether they are those of mapped instances."""
        if self._is_own(task_id):
            return [await self._one(task_id, self.ti.map_index)], False
        task = self.runtime.dag.task_dict.get(task_id) if self.dag_id is None else None
        if task is None or task.is_mapped:
            values = await LazyXComSequence.open(
                self.runtime, task_id, self.key, self.dag_id, self.run_id
            )
            if values.indexes:
                return [value async for value in values], values.indexes != [-1]
        return [await self._one(task_id, -1)], False

    async def _one(self, task_id: str, index: int) -> Any:
        run = self.dag_id or self.ti.dag_id, self.run_id or self.ti.run_id
        if pushed := self.runtime.own_push(*run, task_id, index, self.key):
            return self.runtime.decode(pushed)
        request = GetXCom(
            task_id,
            self.key,
            index,
            dag_id=self.dag_id,
            run_id=self.run_id,
            include_prior_dates=self.looks_back,
        )
        data = await self.runtime.ask(request)
        return self.default if data is None else self.runtime.decode(data)
