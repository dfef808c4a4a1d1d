"""Airflow's `DAG`: ours, with the arguments, attributes and context of the file's version."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from runtime import sdk
from runtime.airflow import slas
from runtime.airflow.context import KEYS_OF_2, KEYS_OF_3
from runtime.airflow.dag_runs import RunsOfDAG
from runtime.airflow.in_tests import TestableDAG
from runtime.airflow.instance import DagRun, TaskInstance
from runtime.airflow.keywords import modernise
from runtime.airflow.unsupported import LeavesOut, refusal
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
_CALLBACKS = [
    f"on_{kind}_callback" for kind in ("execute", "success", "failure", "retry", "skipped")
]


class DAG(LeavesOut, RunsOfDAG, TestableDAG):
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
        task_group: None = None,
        **options: Any,
    ) -> None:
        semantics = current_semantics.get()
        given = [
            each for each in (schedule, schedule_interval, timetable or ...) if each is not ...
        ]
        if len(given) > 1:
            raise ArgumentError("Give only one of schedule, schedule_interval and timetable.")
        if task_group is not None:
            raise ArgumentError(refusal("DAG(task_group=...)", "Make the group inside the DAG."))
        self._has_default_schedule = not given
        self.owner_links = options.get("owner_links") or {}
        for name in _FOR_THE_WEB_PAGES:
            if options.pop(name, None):
                no_effect(f"DAG {dag_id!r} sets {name}, which has no effect.", semantics)
        for message in semantics.not_followed:
            no_effect(message, semantics)
        if semantics.follows_slas:
            self.sla_miss_callback = options.pop("sla_miss_callback", None)
        if concurrency:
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
        self.fail_fast, self.doc_md = bool(self.fail_fast), self.get_doc_md(self.doc_md)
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
            for name in _CALLBACKS if self.semantics.airflow == 3 else ():
                setattr(task, name, as_list(getattr(task, name)))  # It keeps even one in a list.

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

    @property
    def task_count(self) -> int:
        return len(self.task_dict)

    @property
    def has_on_failure_callback(self) -> bool:
        return bool(self.on_failure_callback)

    @property
    def has_on_success_callback(self) -> bool:
        return bool(self.on_success_callback)

    @property
    def log(self) -> logging.Logger:
        return logging.getLogger("runtime.task.DAG")

    def __getitem__(self, node_id: str) -> sdk.BaseOperator | sdk.TaskGroup:
        return self.task_group_dict.get(node_id) or self.get_task(node_id)

    __iter__ = None  # Or Python would iterate by asking for the ids 0, 1, 2 and so on.

    def get_edge_info(self, upstream_task_id: str, downstream_task_id: str) -> dict[str, str]:
        label = self.labels.get((upstream_task_id, downstream_task_id))
        return {"label": label} if label else {}

    def validate(self) -> None:
        self.compile()

    @staticmethod
    def get_doc_md(doc_md: str | None) -> str | None:
        """The text of the file that it names, if there is one."""
        if isinstance(doc_md, str) and doc_md.endswith(".md") and os.path.isfile(doc_md):
            try:
                with open(doc_md, encoding="utf-8-sig") as file:
                    return file.read()
            except UnicodeError:
                raise ValueError(f"{doc_md} is not UTF-8 text. Save it as UTF-8.") from None
        return doc_md

    def get_template_env(self) -> Environment:
        from runtime.sdk.templating.environment import environment_for

        return environment_for(self)


dag = functools.partial(sdk.dag, dag_class=DAG)
