"""Runs, task instances and DAGs as a query gives them. None of this needs SQLAlchemy."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from runtime.airflow.lookup import value_of
from runtime.airflow.orm.model import Model
from runtime.airflow.orm.reading import ask, channel, moment, rows, stored
from runtime.airflow.refused import Unsupported
from runtime.airflow.states import DagRunType
from runtime.airflow.unsupported import LeavesOut, refusal
from runtime.sdk.model.context import current_context, get_current_context
from runtime.sdk.model.instance import task_url
from runtime.sdk.protocol import ClearTasks, GetFreeTries, MarkTasks, PauseDag, ReadNote, WriteNote
from runtime.sdk.spec import RETURN_KEY
from runtime.stores.airflow.tables import VIEWS

if TYPE_CHECKING:
    from pendulum import DateTime

Dates = datetime | Iterable[datetime] | None
Names = str | Iterable[str] | None

_BY_DATE = ("logical_date", "id")
_MARKS = ("success", "failed", "skipped")
_OF_THE_TASK = frozenset(
    """custom_operator_name executor executor_config operator_name pool pool_slots queue run_as_user
    task_display_name""".split()  # noqa: SIM905
)


class TaskInstanceKey(NamedTuple):
    """What names one try of a task, in Airflow's order."""

    dag_id: str
    task_id: str
    run_id: str
    try_number: int = 1
    map_index: int = -1


def _own_dag(dag_id: str) -> Any:
    context = current_context.get(None)
    if context is None or context.runtime.dag.dag_id != dag_id:
        what = f"Reaching the code of DAG {dag_id!r} from outside it"
        raise AttributeError(refusal(what, "Use the columns of its rows."))
    return context.runtime.dag


def _show(row: object, **values: Any) -> None:
    """Set attributes without making a session think that the row is to be written."""
    vars(row).update(values)


class RunMethods(LeavesOut):
    """What the context's `dag_run` shares with a run that was found."""

    dag_id: str
    run_id: str
    state: str
    run_type: str
    team_name = None

    @staticmethod
    def find(
        dag_id: Names = None,
        run_id: Names = None,
        execution_date: Dates = None,
        state: str | None = None,
        external_trigger: bool | None = None,
        no_backfills: bool = False,
        run_type: str | None = None,
        session: object = None,
        execution_start_date: datetime | None = None,
        execution_end_date: datetime | None = None,
        *,
        logical_date: Dates = None,
        logical_start_date: datetime | None = None,
        logical_end_date: datetime | None = None,
    ) -> list[StoredRun]:
        """By logical date."""
        kinds = [run_type] if run_type else list(DagRunType) if no_backfills else None
        if kinds and no_backfills:
            kinds = [kind for kind in kinds if kind != DagRunType.BACKFILL_JOB]
        among = {
            "dag_id": dag_id or None,
            "run_id": run_id,
            "logical_date": logical_date if execution_date is None else execution_date,
            "state": state,
            "external_trigger": external_trigger,
            "run_type": kinds,
        }
        since = moment(execution_start_date or logical_start_date)
        until = moment(execution_end_date or logical_end_date)
        return rows(StoredRun, among, order=_BY_DATE, since=since, until=until)

    @property
    def is_backfill(self) -> bool:
        return self.run_type == DagRunType.BACKFILL_JOB

    @property
    def dag(self) -> Any:
        return _own_dag(self.dag_id)

    @property
    def note(self) -> str | None:
        return ask(ReadNote(self.dag_id, self.run_id))

    @note.setter
    def note(self, text: str | None) -> None:
        ask(WriteNote(None if text is None else str(text), self.dag_id, self.run_id))
        _show(self, was_noted=True)

    def get_dag(self) -> Any:
        return self.dag

    def get_state(self) -> str:
        return self.state

    def set_state(self, state: str) -> None:
        if state not in ("success", "failed"):
            remedy = "A run can be marked success or failed, or its tasks cleared."
            raise Unsupported(refusal(f"Setting a run to {stored(state)!r}", remedy))
        ask(MarkTasks(self.dag_id, self.run_id, stored(state)))
        _show(self, state=state)

    def refresh_from_db(self, session: object = None) -> None:
        for run in self.find(self.dag_id, self.run_id):
            _show(self, **vars(run))

    def get_task_instances(self, state: Any = None, session: object = None) -> list[StoredTask]:
        among = {"dag_id": self.dag_id, "run_id": self.run_id, "state": state or None}
        return rows(StoredTask, among)

    @property
    def task_instances(self) -> list[StoredTask]:
        return self.get_task_instances()

    def get_task_instance(
        self, task_id: str, session: object = None, *, map_index: int = -1
    ) -> StoredTask | None:
        return _instance(self.dag_id, self.run_id, task_id, map_index)

    def get_previous_dagrun(
        self, state: str | None = None, session: object = None
    ) -> StoredRun | None:
        """Airflow 2.8 and later call it on the class, with the run."""
        date = moment(self.logical_date)  # type: ignore[attr-defined]
        among = {"dag_id": self.dag_id, "state": state}
        return None if date is None else last_run(among, until=date - 1e-6)

    @property
    def dag_model(self) -> DagModel | None:
        return DagModel.get_dagmodel(self.dag_id)


def last_run(among: dict[str, Any], until: float = 1e18) -> StoredRun | None:
    """The run with the latest logical date. One that has none is passed over."""
    return next(iter(rows(StoredRun, among, order=_BY_DATE, until=until, last=1)), None)


def get_last_dagrun(
    dag_id: str, session: object = None, include_externally_triggered: bool = False
) -> StoredRun | None:
    external = None if include_externally_triggered else False
    return last_run({"dag_id": dag_id, "external_trigger": external})


class StoredRun(RunMethods):
    """A run as it was when it was read."""

    stored_in = "dag_run"
    id: int
    logical_date: DateTime | None
    queued_at: DateTime | None
    end_date: DateTime | None

    def __repr__(self) -> str:
        return f"<DagRun {self.dag_id} @ {self.logical_date}: {self.run_id}, state:{self.state}>"


def _instance(dag_id: str, run_id: str, task_id: str, map_index: int) -> StoredTask | None:
    among = {"dag_id": dag_id, "run_id": run_id, "task_id": task_id, "map_index": map_index}
    return next(iter(rows(StoredTask, among)), None)


class TaskMethods(LeavesOut):
    """What the context's `ti` shares with an instance that was found."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    try_number: int
    test_mode = False

    if not TYPE_CHECKING:  # A type checker would take any attribute to exist.

        def __getattr__(self, name: str) -> Any:
            return getattr(self.task, name) if name in _OF_THE_TASK else super().__getattr__(name)

    @property
    def priority_weight(self) -> int:
        return int(self.task.priority_weight_total)  # type: ignore[attr-defined]

    @property
    def prev_attempted_tries(self) -> int:
        return self.try_number

    @property
    def next_try_number(self) -> int:
        return self.try_number + 1

    @property
    def mark_success_url(self) -> str:
        """The task's page, which has the button."""
        return str(self.log_url)  # type: ignore[attr-defined]

    @property
    def key(self) -> TaskInstanceKey:
        place = self.dag_id, self.task_id, self.run_id
        return TaskInstanceKey(*place, self.try_number, self.map_index)

    @property
    def operator(self) -> str:
        task = self.task  # type: ignore[attr-defined]
        is_plain_task = task.is_decorated and task.task_type == "PythonOperator"
        return "_PythonDecoratedOperator" if is_plain_task else str(task.task_type)

    @property
    def note(self) -> str | None:
        return ask(ReadNote(self.dag_id, self.run_id, self.task_id, self.map_index))

    @note.setter
    def note(self, text: str | None) -> None:
        place = self.dag_id, self.run_id, self.task_id, self.map_index
        ask(WriteNote(None if text is None else str(text), *place))
        _show(self, was_noted=True)

    def _reread(self) -> StoredTask | None:
        return _instance(self.dag_id, self.run_id, self.task_id, self.map_index)

    def current_state(self, session: object = None) -> str | None:
        found = self._reread()
        return found.state if found else None

    def refresh_from_db(self, session: object = None, lock_for_update: bool = False) -> None:
        found = self._reread()
        _show(self, **(vars(found) if found else {"state": None}))

    def set_state(self, state: str | None, session: object = None) -> bool:
        """Whether it was in another state. No state means a clear."""
        place = self.task_id, self.map_index
        if state is None:
            ask(ClearTasks([(self.dag_id, self.run_id, *place)]))
            is_changed = vars(self)["state"] is not None
        elif state in _MARKS:
            is_changed = ask(MarkTasks(self.dag_id, self.run_id, stored(state), *place))
        else:
            remedy = f"A task can be set to {', '.join(_MARKS)} or None."
            raise Unsupported(refusal(f"Setting a task to {stored(state)!r}", remedy))
        _show(self, state=state)
        return is_changed

    def get_previous_ti(self, state: str | None = None, session: Any = None) -> StoredTask | None:
        """`state` is that of the earlier run."""
        run = RunMethods.get_previous_dagrun(self, state)  # type: ignore[arg-type]
        return run.get_task_instance(self.task_id) if run else None

    @property
    def previous_ti(self) -> StoredTask | None:
        return self.get_previous_ti()

    @property
    def previous_ti_success(self) -> StoredTask | None:
        return self.get_previous_ti("success")

    def get_previous_start_date(self, state: str | None = None, session: Any = None) -> Any:
        return getattr(self.get_previous_ti(state), "start_date", None)

    def get_previous_execution_date(self, state: str | None = None, session: Any = None) -> Any:
        return getattr(self.get_previous_ti(state), "logical_date", None)

    @property
    def previous_start_date_success(self) -> Any:
        return self.get_previous_start_date("success")

    @property
    def dag_model(self) -> DagModel | None:
        return DagModel.get_dagmodel(self.dag_id)


class StoredTask(TaskMethods):
    """A task instance as it was when it was read."""

    stored_in = "task_instance"
    state: str | None

    def __repr__(self) -> str:
        index = f" map_index={self.map_index}" if self.map_index >= 0 else ""
        return f"<TaskInstance: {self.dag_id}.{self.task_id} {self.run_id}{index} [{self.state}]>"

    def __getattr__(self, name: str) -> Any:
        if name == "task":
            return _own_dag(self.dag_id).get_task(self.task_id)
        return super().__getattr__(name)  # type: ignore[misc]

    @property
    def max_tries(self) -> int:
        free = GetFreeTries(self.dag_id, self.run_id, self.task_id, self.map_index)
        return int(self.task.retries) + ask(free)

    @property
    def log_url(self) -> str:
        page = task_url(channel().base_url, self.dag_id, self.run_id, self.task_id)
        return f"{page}?map_index={self.map_index}"

    def get_dagrun(self, session: object = None) -> StoredRun:
        return RunMethods.find(self.dag_id, self.run_id)[0]

    dag_run = property(get_dagrun)

    def xcom_pull(
        self, task_ids: Names = None, dag_id: str | None = None, key: str = RETURN_KEY, **how: Any
    ) -> Any:
        """From this instance's run. With no task named, it gives this task's value."""
        runtime = get_current_context().runtime
        ti = runtime.dag.task_instance_class(runtime, runtime.workload.task_id or "")
        how.setdefault("run_id", self.run_id)
        if task_ids is None:
            task_ids, how = self.task_id, {"map_indexes": self.map_index} | how
        return ti.xcom_pull(task_ids, dag_id or self.dag_id, key, **how)


def named_instance(
    task: Any,
    execution_date: datetime | None = None,
    run_id: str | None = None,
    state: str | None = None,
    map_index: int = -1,
) -> StoredTask:
    """`TaskInstance(task, ...)`. As in Airflow, it is blank until `refresh_from_db`."""
    if run_id is None:
        runs = RunMethods.find(task.dag_id, execution_date=execution_date or [])
        if not runs:
            raise value_of("airflow.exceptions", "DagRunNotFound")(
                f"DAG {task.dag_id!r} has no run for the date {execution_date}. Give a run_id."
            )
        own = getattr(current_context.get(None), "runtime", None)
        # Here several runs may share a date, and then the caller's own is meant.
        run_id = next((r for r in runs if own and r.id == own.workload.run.key), runs[-1]).run_id
    row = StoredTask()
    _show(row, **dict.fromkeys(VIEWS[row.stored_in].columns))
    _show(row, task=task, dag_id=task.dag_id, task_id=task.task_id, run_id=run_id, state=state)
    _show(row, map_index=map_index, try_number=0)
    _show(row, execution_date=execution_date, logical_date=execution_date)
    return row


def clear_task_instances(
    tis: Iterable[TaskMethods],
    session: object = None,
    activate_dag_runs: None = None,
    dag: object = None,
    dag_run_state: Any = "queued",
) -> None:
    """They run again, and a run that has ended is queued again."""
    if dag_run_state is False or activate_dag_runs is False:
        remedy = "Leave it out: a clear queues a run that has ended."
        raise Unsupported(refusal("clear_task_instances(dag_run_state=False)", remedy))
    if places := [(ti.dag_id, ti.run_id, ti.task_id, ti.map_index) for ti in tis]:
        ask(ClearTasks(places))


class DagTag(metaclass=Model):
    """One tag of one DAG."""

    stored_in = "dag_tag"
    name: str

    def __repr__(self) -> str:
        return self.name


class DagModel(LeavesOut, metaclass=Model):
    """A DAG as it is deployed."""

    stored_in = "dag"
    dag_id: str
    is_paused: bool
    is_active: bool

    def __repr__(self) -> str:
        return f"<DAG: {self.dag_id}>"

    @staticmethod
    def get_dagmodel(dag_id: str, session: object = None) -> DagModel | None:
        return next(iter(rows(DagModel, {"dag_id": [dag_id]})), None)

    get_current = get_dagmodel

    @staticmethod
    def get_paused_dag_ids(dag_ids: Iterable[str], session: object = None) -> set[str]:
        return {dag.dag_id for dag in rows(DagModel, {"dag_id": dag_ids, "is_paused": True})}

    @property
    def tags(self) -> list[DagTag]:
        return rows(DagTag, {"dag_id": self.dag_id})

    def get_last_dagrun(
        self, session: object = None, include_externally_triggered: bool = False
    ) -> StoredRun | None:
        return get_last_dagrun(self.dag_id, session, include_externally_triggered)

    def get_is_paused(self, *, session: object = None) -> bool:
        return self.is_paused

    def get_is_active(self, *, session: object = None) -> bool:
        return self.is_active

    def set_is_paused(
        self, is_paused: bool, including_subdags: bool = True, session: object = None
    ) -> None:
        """A SubDAG runs only when its parent does, so it needs no pause of its own."""
        ask(PauseDag(self.dag_id, bool(is_paused)))
        _show(self, is_paused=bool(is_paused))
