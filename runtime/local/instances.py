"""The `DagRun` and `TaskInstance` that a test makes or gets, kept in the throwaway store."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Any

from runtime.airflow import dag as airflow_dag
from runtime.airflow.instance import DagRun, TaskInstance
from runtime.loading.objects import source_of
from runtime.local import attempts
from runtime.local.attempts import LocalAttempt
from runtime.local.channel import LocalChannel
from runtime.local.scratch import scratch
from runtime.sdk import codec
from runtime.sdk.exceptions import AirflowException
from runtime.sdk.model.context import Context
from runtime.sdk.model.dag import BaseDAG
from runtime.sdk.model.instance import date_in
from runtime.sdk.model.operator import BaseOperator
from runtime.sdk.model.task_runtime import TaskRuntime
from runtime.sdk.notify.callbacks import callbacks_of
from runtime.sdk.spec import CallbackKind
from runtime.sdk.states import TaskInstanceState
from runtime.sdk.support.checks import check_names
from runtime.sdk.support.dates import to_moment
from runtime.sdk.workloads import (
    Deferred,
    ExecuteCallback,
    ExecuteTask,
    Failed,
    Outcome,
    Rescheduled,
    RunInfo,
    Skipped,
    Succeeded,
)
from runtime.stores.tables.runs import RunRow, TaskRow

When = datetime | str

_RUN_BOOKKEEPING = (
    *("bundle_version", "creating_job_id", "dag_hash", "external_trigger", "queued_at"),
    *("session", "triggered_by", "triggering_user_name"),
)
"""Arguments for columns of Airflow's database, on which no task's result depends."""

_CHECKS_BEFORE_A_RUN = (
    *("ignore_all_deps", "ignore_depends_on_past", "ignore_first_depends_on_past"),
    *("ignore_task_deps", "ignore_ti_state", "wait_for_past_depends_before_skipping"),
    *("job_id", "pool", "session", "test_mode", "verbose"),
)
"""Arguments that turn off checks, of which none is made: a task that a test runs always runs."""

_STATES = {Succeeded: "success", Skipped: "skipped", Failed: "failed"}
_STATES |= {Deferred: "deferred", Rescheduled: "up_for_reschedule"}
_CALLBACKS: dict[str, CallbackKind] = {"success": "success", "skipped": "skipped"}
_CALLBACKS |= {"failed": "failure", "up_for_retry": "retry"}


def manual_run_id(moment: float) -> str:
    return f"manual__{datetime.fromtimestamp(moment, UTC).isoformat()}"


def first_try(dag: BaseDAG, run: RunInfo, task_id: str, map_index: int = -1) -> ExecuteTask:
    now, task = time.time(), dag.task_dict.get(task_id)
    return ExecuteTask(
        id=1,
        run=run,
        source=source_of(dag, dag.semantics.timezone),
        task_id=task_id,
        map_index=map_index,
        try_number=1,
        max_tries=task.retries if task else 0,
        started_at=now,
        first_started_at=now,
    )


def _runtime(dag: BaseDAG, work: ExecuteTask) -> TaskRuntime:
    return TaskRuntime(work, dag, LocalChannel(dag, work))


def stand_in(dag_id: str | None = None) -> BaseDAG:
    return airflow_dag.DAG(dag_id or "adhoc", schedule=None)


class LocalRun(DagRun):
    """Owns a run's row. It is stored once one of its task instances is made."""

    def __init__(
        self,
        dag_id: str | None = None,
        run_id: str | None = None,
        *,
        dag: BaseDAG | None = None,
        logical_date: When | None = None,
        execution_date: When | None = None,
        run_after: When | None = None,
        start_date: When | None = None,
        data_interval: tuple[When, When] | None = None,
        conf: Mapping[str, Any] | None = None,
        state: str | None = None,
        run_type: str | None = None,
        **others: Any,
    ) -> None:
        check_names("DagRun", others, _RUN_BOOKKEEPING)
        dag, now = dag or stand_in(dag_id), round(time.time(), 6)
        given = (logical_date or execution_date, run_after, start_date, *(data_interval or ()))
        date, due, began, *span = (each and to_moment(each, dag.timezone_name) for each in given)
        kind = str(run_type or "manual").replace("dataset", "asset")
        start, end = span or _interval(dag, date or None, kind)
        row = RunRow(
            id=0,
            dag_id=dag.dag_id,
            run_id=run_id or manual_run_id(date or due or now).replace("manual", kind),
            version=0,
            kind=kind,
            state=str(state or "running"),
            conf=codec.encode(dict(conf or {})),
            created_at=now,
            run_after=due or end or now,
            logical_date=date or None,
            interval_start=start or None,
            interval_end=end or None,
            started_at=began or now,
        )
        self._show(dag, row)

    @classmethod
    def of(cls, dag: BaseDAG, row: RunRow) -> LocalRun:
        run = object.__new__(cls)
        run._show(dag, row)
        return run

    def _show(self, dag: BaseDAG, row: RunRow) -> None:
        self.row = row
        runtime = _runtime(dag, first_try(dag, row.info(), ""))
        DagRun.__init__(self, runtime, row.info(), row.state, row.ended_at)

    def stored(self) -> LocalRun:
        """With the conf as it is now, since tests assign to it."""
        self.row.conf = codec.encode(self.conf)
        (scratch().save_run if self.row.id else scratch().add_run)(self.row)
        self._show(self.runtime.dag, self.row)
        return self

    @property
    def task_instances(self) -> list[LocalInstance]:  # type: ignore[override]
        return self.get_task_instances()

    def get_task_instances(  # type: ignore[override]
        self, state: Collection[str | None] | None = None, session: object = None
    ) -> list[LocalInstance]:
        rows = {(row.task_id, row.map_index): row for row in scratch().contents(self.row.id)[0]}
        begun, dag = {task_id for task_id, _ in rows}, self.runtime.dag
        places = sorted([*rows, *((name, -1) for name in dag.task_dict if name not in begun)])
        found = [
            LocalInstance.of(self, dag.get_task(task_id), index, rows.get((task_id, index)))
            for task_id, index in places
            if dag.has_task(task_id)
        ]
        wanted = [state] if isinstance(state, str) else state
        return [each for each in found if not wanted or each.state in wanted]

    def get_task_instance(  # type: ignore[override]
        self, task_id: str, session: object = None, *, map_index: int = -1
    ) -> LocalInstance | None:
        found = self.get_task_instances()
        return next(
            (ti for ti in found if (ti.task_id, ti.map_index) == (task_id, map_index)), None
        )


def _interval(dag: BaseDAG, date: float | None, kind: str) -> tuple[float | None, float | None]:
    if date is None or dag.schedule_spec().timetable is None:
        return date, date
    is_tick = kind != "manual" or dag.semantics.chosen_date_starts_interval
    tick = (is_tick and dag.ticks().on(date)) or dag.ticks().manual(date)
    return tick.start, tick.end


def create_run(dag: BaseDAG, **given: Any) -> LocalRun:
    """`dag.create_dagrun`. In Airflow 2 every run has a date."""
    if dag.semantics.airflow != 3 and not (
        given.get("execution_date") or given.get("logical_date")
    ):
        given["logical_date"] = datetime.now(UTC)
    return LocalRun(dag=dag, **given).stored()


def clear_runs(dag: BaseDAG, since: When | None, until: When | None) -> None:
    first, last = (to_moment(each, dag.timezone_name) if each else None for each in (since, until))
    scratch().clear_runs(dag.dag_id, first, last)


def run_for(dag: BaseDAG, run_id: str | None, date: When | None, kind: str = "manual") -> LocalRun:
    """The stored run with that id or date, or else a new one."""
    moment = to_moment(date, dag.timezone_name) if date else None
    if row := scratch().find_run(dag.dag_id, run_id, moment):
        return LocalRun.of(dag, row)
    return LocalRun(dag=dag, run_id=run_id, logical_date=date or datetime.now(UTC), run_type=kind)


class LocalInstance(TaskInstance):
    """A task instance that its test runs, renders and reads."""

    state: Any

    def __init__(
        self,
        task: BaseOperator,
        execution_date: When | None = None,
        run_id: str | None = None,
        state: str | None = None,
        map_index: int = -1,
        dag_version_id: object = None,
    ) -> None:
        if not task.has_dag():
            stand_in().add_task(task)
        self._show(run_for(task.dag, run_id, execution_date), task, map_index, None)
        self.refresh_from_db()
        self.state = state or self.state

    @classmethod
    def of(
        cls, run: LocalRun, task: BaseOperator, index: int, row: TaskRow | None
    ) -> LocalInstance:
        instance = object.__new__(cls)
        instance._show(run, task, index, row)
        return instance

    def _show(self, run: LocalRun, task: BaseOperator, index: int, row: TaskRow | None) -> None:
        self._run, self._task, self._row = run if run.row.id else run.stored(), task, row
        runtime = _runtime(task.dag, first_try(task.dag, run.info, task.task_id, index))
        runtime.task = task
        TaskInstance.__init__(self, runtime, task.task_id)
        self.try_number = row.try_number if row else 0
        self.state = _state(row.state) if row else None

    @property
    def task(self) -> BaseOperator:
        return self.runtime.task or self._task

    @task.setter
    def task(self, task: BaseOperator) -> None:
        self._show(self._run, task, self.map_index, self._row)

    @property
    def dag_run(self) -> LocalRun:
        return self._run

    @dag_run.setter
    def dag_run(self, run: Any) -> None:
        if type(run) is LocalRun:
            self._show(run, self._task, self.map_index, self._row)
        else:  # A mock, of which templates can only read.
            self._run = run

    @property
    def start_date(self) -> Any:
        return date_in(self.runtime, self._row.started_at if self._row else None)

    @property
    def end_date(self) -> Any:
        return date_in(self.runtime, self._row.ended_at if self._row else None)

    def refresh_from_task(self, task: BaseOperator) -> None:
        self.task = task

    def refresh_from_db(self, session: object = None, lock_for_update: bool = False) -> None:
        rows, place = scratch().contents(self._run.row.id)[0], (self.task_id, self.map_index)
        row = next((row for row in rows if (row.task_id, row.map_index) == place), None)
        self._show(self._run, self._task, self.map_index, row)

    def set_state(self, state: str | None, session: object = None) -> bool:
        before = self.state
        self._save(str(state or "none"))
        return bool(self.state != before)

    def get_template_context(self, session: object = None) -> Context:
        context = Context(self.runtime)
        context.update(ti=self, dag_run=self._run)
        return context

    def render_templates(self, context: Any = None, jinja_env: object = None) -> BaseOperator:
        if context and type(context) is not Context:
            self.task.render_template_fields(context, jinja_env)
            return self.task
        self.runtime.workload = self._next_try()
        return attempts.render(self.task, context or self.get_template_context())

    def run(self, mark_success: bool = False, **checks: Any) -> None:
        """One try, with its callbacks. Raises what the task raised, and waits for nothing."""
        check_names("TaskInstance.run", checks, _CHECKS_BEFORE_A_RUN)
        if mark_success:
            self._save("success")
            return
        store, dag, work = scratch(), self._task.dag, self._next_try()
        store.clear_xcoms(work.run.key, self.task_id, self.map_index)
        channel = LocalChannel(dag, work)
        attempt = LocalAttempt(work, dag, channel)
        outcome = attempt.run_here()
        store.push(work, getattr(outcome, "xcoms", ()))
        self.try_number, state = work.try_number, _STATES[type(outcome)]
        if isinstance(outcome, Failed) and outcome.retry and self.is_eligible_to_retry():
            state = "up_for_retry"
        self._save(state, attempt.runtime)
        self.runtime.task = attempt.runtime.task
        for task_id in getattr(outcome, "skip", ()):
            LocalInstance.of(self._run, dag.get_task(task_id), -1, None).set_state("skipped")
        self._call_back(work, outcome, state)
        if isinstance(outcome, Failed):
            raise attempt.raised or AirflowException(outcome.error.message)

    _run_raw_task = run

    def _next_try(self) -> ExecuteTask:
        run = self._run.stored().info if type(self._run) is LocalRun else self.runtime.workload.run
        work = first_try(self._task.dag, run, self.task_id, self.map_index)
        work.try_number = self.try_number + 1
        work.lengths = scratch().lengths(run.key) if self._task.is_mapped else None
        return work

    def _save(self, state: str, ran: TaskRuntime | None = None) -> None:
        place, now = (self.runtime.workload.run.key, self.task_id, self.map_index), time.time()
        began = ran.workload.started_at if ran else now
        self._row = TaskRow(*place, state, self.try_number, began, now, None)
        scratch().save_task(self._row, ran.pushed.values() if ran else ())
        self.runtime.pushed.clear()
        self.state = _state(state)

    def _call_back(self, work: ExecuteTask, outcome: Outcome, state: str) -> None:
        kind, dag = _CALLBACKS.get(state), self._task.dag
        if kind is None or not callbacks_of(self.task, kind):
            return
        call = ExecuteCallback(
            id=work.id,
            run=work.run,
            source=work.source,
            kind=kind,
            task_id=work.task_id,
            map_index=work.map_index,
            try_number=work.try_number,
            max_tries=work.max_tries,
            state=state,
            started_at=work.started_at,
            ended_at=time.time(),
            error=getattr(outcome, "error", None),
            as_ran=getattr(outcome, "as_ran", None),
        )
        LocalAttempt(call, dag, LocalChannel(dag, call)).run_here()


def _state(stored: str) -> str | None:
    known = {state.value: state for state in TaskInstanceState}
    return None if stored == "none" else known.get(stored, stored)


def run_task(
    task: BaseOperator, start_date: When | None, end_date: When | None, **options: Any
) -> None:
    """`task.run`: one try for each date of the DAG's schedule, or for the first if it has none."""
    if not task.has_dag():
        stand_in().add_task(task)
    dag, now = task.dag, datetime.now(UTC)
    first = to_moment(start_date or task.start_date or now, dag.timezone_name)
    last = to_moment(end_date or task.end_date or now, dag.timezone_name)
    has_ticks = dag.schedule_spec().timetable is not None
    ticks = [tick.start for tick in dag.ticks().between(first, last)] if has_ticks else []
    for moment in sorted({first, *ticks}):
        run = run_for(dag, None, datetime.fromtimestamp(moment, UTC), "scheduled")
        LocalInstance.of(run, task, -1, None).run(**options)


def runtime_around(task: BaseOperator, context: Any) -> TaskRuntime:
    """For a built-in operator that a test calls with a dict or a mock as its context."""
    given = context if isinstance(context, Mapping) else {}
    dates = (given.get(name) for name in ("logical_date", "execution_date", "data_interval_end"))
    date = next((each for each in dates if isinstance(each, datetime)), datetime.now(UTC))
    run = LocalRun(dag=task.get_dag(), logical_date=date)
    runtime = _runtime(run.runtime.dag, first_try(run.runtime.dag, run.info, task.task_id))
    runtime.task = task
    return runtime
