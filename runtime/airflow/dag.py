"""Airflow's `DAG`: ours, with the arguments, attributes and context of the file's version."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from runtime import sdk
from runtime.airflow import slas
from runtime.airflow.context import KEYS_OF_2, KEYS_OF_3
from runtime.airflow.in_tests import TestableDAG
from runtime.airflow.instance import DagRun, TaskInstance
from runtime.airflow.keywords import modernise
from runtime.airflow.orm.reading import channel, moment, rows
from runtime.airflow.orm.rows import DagModel, StoredRun, StoredTask, get_last_dagrun
from runtime.airflow.unsupported import LeavesOut
from runtime.sdk.exceptions import ArgumentError
from runtime.sdk.model.operator import as_list
from runtime.sdk.spec import DagSpec, ScheduleSpec
from runtime.sdk.support.checks import no_effect
from runtime.sdk.support.dates import to_moment, to_pendulum
from runtime.sdk.support.semantics import current_semantics
from runtime.stores.airflow.tables import SUBDAG_OF

if TYPE_CHECKING:
    from jinja2 import Environment
    from pendulum import DateTime

_FOR_THE_WEB_PAGES = ("default_view", "orientation", "full_filepath")


class DAG(LeavesOut, TestableDAG):
    """Our DAG, with the arguments and attributes of the file's version of Airflow."""

    task_instance_class = TaskInstance
    dag_run_class = DagRun
    parent_dag: Any = None
    """Set by the `SubDagOperator` that runs it."""
    _written_zone: str | None = None

    def __init__(
        self,
        dag_id: str,
        description: str | None = None,
        *,
        schedule: Any = ...,
        schedule_interval: Any = ...,
        timetable: Any = None,
        concurrency: int | None = None,
        fail_stop: bool | None = None,
        default_args: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        semantics = current_semantics.get()
        given = [
            each for each in (schedule, schedule_interval, timetable or ...) if each is not ...
        ]
        if len(given) > 1:
            raise ArgumentError("Give only one of schedule, schedule_interval and timetable.")
        self._has_default_schedule = not given
        for name in _FOR_THE_WEB_PAGES:
            if options.pop(name, None):
                no_effect(f"DAG {dag_id!r} sets {name}, which has no effect.", semantics)
        for message in semantics.not_followed:
            no_effect(message, semantics)
        if semantics.follows_slas:
            self.sla_miss_callback = options.pop("sla_miss_callback", None)
        if concurrency is not None:
            options["max_active_tasks"] = concurrency
        if fail_stop is not None:
            options["fail_fast"] = fail_stop
        modernise(sdk.BaseOperator, default_args := dict(default_args or {}))
        super().__init__(
            dag_id,
            description=description,
            schedule=given[0] if given else timedelta(days=1) if semantics.airflow == 2 else None,
            default_args=default_args,
            **options,
        )
        if semantics.airflow:
            self.context_keys = KEYS_OF_2 if semantics.airflow == 2 else KEYS_OF_3
        if self.start_date:
            self._written_zone = self.timezone_name
        self.start_date, self.end_date = self._in_utc(self.start_date), self._in_utc(self.end_date)

    @property
    def deadline(self) -> list[sdk.DeadlineAlert]:
        tasks = self.tasks if self.semantics.follows_slas else []
        return [*self._own_deadlines, *slas.deadlines(tasks)]

    @deadline.setter
    def deadline(self, alerts: list[sdk.DeadlineAlert]) -> None:
        self._own_deadlines = as_list(alerts)

    def own_timezone(self) -> str | None:
        return self._written_zone or super().own_timezone()

    def _in_utc(self, date: datetime | str | None) -> DateTime | None:
        return to_pendulum(to_moment(date, self.timezone_name)) if date else None

    def add_task(self, task: sdk.BaseOperator, group: sdk.TaskGroup | None = None) -> None:
        """Fill in what was left out, since templates and callbacks read it from the task."""
        is_new = task.task_group is None
        super().add_task(task, group)
        if is_new:
            task.start_date = self._in_utc(task.start_date) or self.start_date
            task.end_date = self._in_utc(task.end_date) or self.end_date
            task.pool = task.pool or "default_pool"
            task.queue = task.queue or self.semantics.queue
            task.task_display_name = task.task_display_name or task.task_id

    @property
    def is_daily_in_2(self) -> bool:
        """Whether Airflow 2 runs it daily for want of a schedule. Airflow 3 never does."""
        has_start = self.start_date or any(task.start_date for task in self.tasks)
        return self._has_default_schedule and bool(has_start)

    def compile(self) -> DagSpec:
        if self._has_default_schedule and self.catchup and not self.is_daily_in_2:
            self.schedule = None  # There is no date to catch up from.
            self.use_default_timezone(self.semantics.timezone)
        spec = super().compile()
        if self.is_subdag:  # Its own schedule only gives its tasks `next_ds` and the like.
            summary = SUBDAG_OF + self.parent_dag.dag_id
            by_parent = ScheduleSpec(summary=summary, timezone=spec.schedule.timezone)
            return replace(spec, schedule=by_parent, paused_upon_creation=False)
        is_2 = self.semantics.airflow == 2
        return replace(spec, schedule=replace(spec.schedule, names_runs_by_date=is_2))

    @property
    def is_subdag(self) -> bool:
        return self.parent_dag is not None

    @property
    def subdags(self) -> list[DAG]:
        """At any depth."""
        own = [child for task in self.tasks if (child := getattr(task, "subdag", None))]
        return [each for child in own for each in (child, *child.subdags)]

    @property
    def schedule_interval(self) -> Any:
        is_plain = self.schedule is None or isinstance(self.schedule, str | timedelta)
        return self.schedule if is_plain else self.timetable.summary

    @property
    def concurrency(self) -> int | None:
        return self.max_active_tasks

    @property
    def relative_fileloc(self) -> str:
        return os.path.relpath(self.fileloc, self.semantics.airflow_folder or self.folder)

    @property
    def filepath(self) -> str:
        return self.relative_fileloc

    @property
    def full_filepath(self) -> str:
        return self.fileloc

    @property
    def safe_dag_id(self) -> str:
        return self.dag_id.replace(".", "__dot__")

    @property
    def fail_stop(self) -> bool:
        return self.fail_fast

    @property
    def teardowns(self) -> list[sdk.BaseOperator]:
        return [task for task in self.tasks if task.is_teardown]

    def following_schedule(self, dttm: datetime) -> DateTime | None:
        return _date(self.ticks().following(to_moment(dttm, self.timezone_name)))

    def previous_schedule(self, dttm: datetime) -> DateTime | None:
        return _date(self.ticks().previous(to_moment(dttm, self.timezone_name)))

    def get_run_data_interval(self, run: DagRun) -> sdk.DataInterval | None:
        start, end = run.data_interval_start, run.data_interval_end
        return sdk.DataInterval(start, end) if start and end else None

    def get_dagrun(
        self,
        execution_date: datetime | None = None,
        run_id: str | None = None,
        session: object = None,
    ) -> StoredRun | None:
        if not (execution_date or run_id):
            raise TypeError("Give get_dagrun an execution_date or a run_id.")
        return next(iter(DagRun.find(self.dag_id, run_id, execution_date)), None)

    def get_last_dagrun(
        self, session: object = None, include_externally_triggered: bool = False
    ) -> StoredRun | None:
        return get_last_dagrun(self.dag_id, session, include_externally_triggered)

    def get_active_runs(self) -> list[DateTime | None]:
        return [run.logical_date for run in DagRun.find(self.dag_id, state="running")]

    def get_num_active_runs(
        self, external_trigger: bool | None = None, only_running: bool = True, session: Any = None
    ) -> int:
        states: Any = ["running"] if only_running else ["running", "queued"]
        return len(DagRun.find(self.dag_id, state=states, external_trigger=external_trigger))

    def get_task_instances(
        self,
        start_date: datetime | None = None,
        end_date: datetime | None = None,
        state: Any = None,
        session: object = None,
    ) -> list[StoredTask]:
        """By logical date. As in Airflow, the span is the last 30 days unless it is given."""
        now = to_pendulum(channel().now())
        since = moment(start_date or now.subtract(days=30).start_of("day"))
        among, order = {"dag_id": self.dag_id, "state": state or None}, ("logical_date", "task_id")
        return rows(StoredTask, among, order=order, since=since, until=moment(end_date or now))

    def get_is_paused(self, session: object = None) -> bool | None:
        found = DagModel.get_dagmodel(self.dag_id)
        return found.is_paused if found else None

    def get_template_env(self) -> Environment:
        from runtime.sdk.templating.environment import environment_for

        return environment_for(self)


def _date(moment: float | None) -> DateTime | None:
    return None if moment is None else to_pendulum(moment)


dag = functools.partial(sdk.dag, dag_class=DAG)
