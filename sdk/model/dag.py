"""The container that tasks join, with its schedule and settings."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

from runtime.sdk.exceptions import (
    AirflowDagCycleException,
    ArgumentError,
    DagDefinitionError,
    DuplicateTaskIdFound,
    TaskNotFound,
)
from runtime.sdk.location import author_frame
from runtime.sdk.model import scope
from runtime.sdk.model.context_keys import KEYS, NATIVE_KEYS
from runtime.sdk.model.dag_param import DagParam
from runtime.sdk.model.groups import TaskGroup
from runtime.sdk.model.instance import DagRun, TaskInstance
from runtime.sdk.model.operator import BaseOperator, Callbacks, as_list, as_span
from runtime.sdk.model.xcom_arg import PlainXComArg
from runtime.sdk.params import Param, ParamsDict
from runtime.sdk.spec import DEFAULT_PROJECT, KeyConflict
from runtime.sdk.support import ordering
from runtime.sdk.support.calling import parameters_of
from runtime.sdk.support.checks import check_id, check_names, no_effect, suggest
from runtime.sdk.support.dates import to_moment, to_seconds, zone_name
from runtime.sdk.support.semantics import current_semantics
from runtime.sdk.timetables import compile_schedule, resolve

if TYPE_CHECKING:
    from email.message import EmailMessage

    from runtime.sdk.model.context import Key
    from runtime.sdk.model.deadlines import DeadlineAlert
    from runtime.sdk.model.task_runtime import TaskRuntime, XComBackend
    from runtime.sdk.spec import ScheduleSpec
    from runtime.sdk.timetables.schedule import Schedule

T = TypeVar("T")

# Airflow's arguments for things that the runtime does another way, or not at all.
_WITHOUT_EFFECT = (
    "owner_links",
    "rerun_with_latest_version",
    "sla_miss_callback",
)


class BaseDAG:
    """Owns a DAG's tasks, groups and settings. Authors make its subclass `DAG`."""

    task_instance_class = TaskInstance
    dag_run_class = DagRun
    stored_templates: Mapping[str, bytes] | None = None
    """The template files of its version, by name. They come before those of the live folder."""
    refuses_other_keys = False  # Its function names all that a conf may hold.
    xcom_backend: XComBackend | None = None
    add_links: Callable[[TaskRuntime], None] | None = None
    """Adds a task's links to the outcome of its try. Only an Airflow file's DAG has it."""
    send_alert: Callable[[EmailMessage], None] | None = None
    """Sends its tasks' emails, in the place of the connection `smtp_default`."""

    def __init__(
        self,
        dag_id: str,
        *,
        schedule: Any = None,
        start_date: datetime | str | None = None,
        end_date: datetime | str | None = None,
        catchup: bool | None = None,
        skip_ticks_later_than: timedelta | float | None = None,
        is_paused_upon_creation: bool | None = None,
        project: str = DEFAULT_PROJECT,
        access_control: Mapping[str, Any] | None = None,
        executor: str | None = None,
        default_args: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
        max_active_runs: int | None = None,
        max_active_runs_per_key: int | None = None,
        on_key_conflict: KeyConflict = "queue",
        max_active_tasks: int | None = None,
        max_consecutive_failed_dag_runs: int | None = None,
        dagrun_timeout: timedelta | float | None = None,
        fail_fast: bool = False,
        auto_repair: bool = False,
        deadline: DeadlineAlert | Sequence[DeadlineAlert] | None = None,
        on_success_callback: Callbacks = None,
        on_failure_callback: Callbacks = None,
        template_searchpath: str | os.PathLike[str] | Sequence[Any] | None = None,
        template_undefined: Any = None,
        user_defined_macros: Mapping[str, Any] | None = None,
        user_defined_filters: Mapping[str, Any] | None = None,
        jinja_environment_kwargs: Mapping[str, Any] | None = None,
        render_template_as_native_obj: bool = False,
        dag_display_name: str | None = None,
        description: str | None = None,
        doc_md: str | None = None,
        tags: Collection[str] | None = None,
        auto_register: bool = True,
        disable_bundle_versioning: bool = False,
        **others: Any,
    ) -> None:
        check_id("DAG", dag_id)
        check_id("project", project)
        self.dag_id = dag_id
        self.semantics = semantics = current_semantics.get()
        self._check_others(others)
        author = author_frame()
        self.location = (author.f_code.co_filename, author.f_lineno)
        self.fileloc = os.path.abspath(author.f_code.co_filename)
        self.module: str = author.f_globals.get("__name__", "__main__")
        self.default_args = {**semantics.task_arguments, **(default_args or {})}
        shared = self.default_args.pop("params", None)
        lower, upper = (params, shared) if semantics.default_args_params_win else (shared, params)
        self.params = ParamsDict(lower)
        self.params.update(upper or {})
        self.start_date = start_date or self.default_args.get("start_date")
        self.end_date = end_date or self.default_args.get("end_date")
        self.schedule = schedule
        self.catchup = semantics.catchup if catchup is None else catchup
        self.skip_ticks_later_than = skip_ticks_later_than
        self.is_paused_upon_creation = is_paused_upon_creation
        self.project = project
        self.access_control = access_control
        self.executor = executor
        self.max_active_runs = _first(max_active_runs, semantics.max_active_runs)
        is_one_implied = max_active_runs_per_key is None and on_key_conflict != "queue"
        self.max_active_runs_per_key = 1 if is_one_implied else max_active_runs_per_key
        self.on_key_conflict = on_key_conflict
        self.max_active_tasks = _first(max_active_tasks, semantics.max_active_tasks)
        self.max_consecutive_failed_dag_runs = _first(
            max_consecutive_failed_dag_runs, semantics.max_failed_runs
        )
        self.dagrun_timeout = as_span("dagrun_timeout", dagrun_timeout) if dagrun_timeout else None
        self.fail_fast = fail_fast
        self.auto_repair = auto_repair
        self.deadline: list[DeadlineAlert] = as_list(deadline)
        self.on_success_callback = on_success_callback
        self.on_failure_callback = on_failure_callback
        self.template_searchpath = [os.fspath(path) for path in as_list(template_searchpath)]
        self.template_undefined = template_undefined
        self.user_defined_macros = user_defined_macros
        self.user_defined_filters = user_defined_filters
        self.jinja_environment_kwargs = jinja_environment_kwargs
        self.render_template_as_native_obj = render_template_as_native_obj
        self.dag_display_name = dag_display_name or dag_id
        self.description = description
        self.doc_md = doc_md
        self.tags = {tags} if isinstance(tags, str) else set(tags or ())
        self.auto_register = auto_register
        self.disable_bundle_versioning = disable_bundle_versioning

        self.is_collected = False
        self.context_keys: Mapping[str, Key] = KEYS if semantics.has_full_context else NATIVE_KEYS
        """What tasks find in their context. A subclass may put more here."""
        self.task_dict: dict[str, BaseOperator] = {}
        self.task_group_dict: dict[str, TaskGroup] = {}
        self.task_group = TaskGroup.create_root(self)
        self.last_suffix: dict[str, int] = {}
        """For each id that has been repeated as `id__1` and so on, the highest number."""
        self.labels: dict[tuple[str, str], str] = {}
        self.result: PlainXComArg[Any] | None = None
        self._other_rendering: BaseDAG | None = None
        self._ticks: Schedule | None = None
        self.use_default_timezone(semantics.timezone)

    def _check_others(self, others: Mapping[str, Any]) -> None:
        known = [*parameters_of(BaseDAG.__init__).keywords, *_WITHOUT_EFFECT, "allowed_run_types"]
        if others.get("allowed_run_types") is not None:
            raise ArgumentError(
                f"DAG {self.dag_id!r} sets allowed_run_types, which is not supported."
            )
        if "schedule_interval" in others or "timetable" in others:
            raise ArgumentError("DAG takes its schedule or timetable as `schedule`.")
        check_names(f"DAG {self.dag_id!r}", others, known)
        for name, value in others.items():
            if value:
                no_effect(f"DAG {self.dag_id!r} sets {name}, which has no effect.", self.semantics)

    def use_default_timezone(self, timezone: str) -> None:
        """Say what naive dates mean. The zone of an aware `start_date` still wins."""
        self.timezone_name = self.own_timezone() or timezone
        self.timetable = resolve(self.schedule, self.timezone_name, self.semantics)
        self._ticks = None

    def own_timezone(self) -> str | None:
        start = self.start_date
        if isinstance(start, datetime) and start.tzinfo is not None:
            return zone_name(start) or _offset_zone(start)
        return None

    def __repr__(self) -> str:
        return f"<DAG: {self.dag_id}>"

    def __enter__(self) -> Self:
        scope.enter(self.task_group)
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        scope.leave()
        if error_type is None:
            scope.register(self)

    @property
    def tasks(self) -> list[BaseOperator]:
        return list(self.task_dict.values())

    @property
    def task_ids(self) -> list[str]:
        return list(self.task_dict)

    @property
    def roots(self) -> list[BaseOperator]:
        return [task for task in self.tasks if not task.upstream_task_ids]

    @property
    def leaves(self) -> list[BaseOperator]:
        return [task for task in self.tasks if not task.downstream_task_ids]

    @property
    def owner(self) -> str:
        return ", ".join(sorted({task.owner for task in self.tasks} - {""}))

    @property
    def folder(self) -> str:
        return os.path.dirname(self.fileloc)

    @property
    def timezone(self) -> Any:
        import pendulum

        return pendulum.timezone(self.timezone_name)

    def has_task(self, task_id: str) -> bool:
        return task_id in self.task_dict

    def has_task_group(self, group_id: str) -> bool:
        return group_id in self.task_group_dict

    def has_id(self, node_id: str) -> bool:
        return node_id in self.task_dict or node_id in self.task_group_dict

    def get_task(self, task_id: str) -> BaseOperator:
        if task_id not in self.task_dict:
            remedy = suggest(task_id, self.task_dict)
            raise TaskNotFound(f"DAG {self.dag_id!r} has no task {task_id!r}.{remedy}")
        return self.task_dict[task_id]

    def claim_id(self, node_id: str) -> None:
        if self.has_id(node_id):
            raise DuplicateTaskIdFound(
                f"DAG {self.dag_id!r} already has a task or group {node_id!r}. Use another id."
            )
        if "__" in node_id:
            stem, _, number = node_id.rpartition("__")
            if number.isdecimal():
                self.last_suffix[stem] = max(int(number), self.last_suffix.get(stem, 0))

    def add_task(self, task: BaseOperator, group: TaskGroup | None = None) -> None:
        if task.task_group is not None:
            if task.dag is not self:
                raise DagDefinitionError(
                    f"Task {task.task_id!r} belongs to DAG {task.dag_id!r}, so it cannot be wired "
                    f"into {self.dag_id!r}. Use ExternalTaskSensor or an Asset between DAGs."
                )
            return
        group = group or self.task_group
        task_id = group.child_id(task.task_id)
        self.claim_id(task_id)
        task.task_id, task.task_group, task.expansion = (
            task_id,
            group,
            group.expansion or task.expansion,
        )
        self.task_dict[task_id] = group.children[task_id] = task

    def add_tasks(self, tasks: Iterable[BaseOperator]) -> None:
        for task in tasks:
            self.add_task(task)

    def set_dependency(self, upstream_task_id: str, downstream_task_id: str) -> None:
        self.get_task(upstream_task_id).set_downstream(self.get_task(downstream_task_id))

    def add_result(self, output: T) -> T:
        """Declare what `run.result()` gives."""
        if not isinstance(output, PlainXComArg):
            raise ArgumentError(f"A DAG's result must be the output of a task, not {output!r}.")
        self.add_task(output.operator)
        if self.result is not None and repr(self.result) != repr(output):
            message = f"DAG {self.dag_id!r} has one result, {self.result!r}, so {output!r} is none."
            no_effect(message, self.semantics)
        else:
            self.result = output
        return output

    def param(self, name: str, default: Any = ...) -> DagParam:
        """Declare a param, and give something to pass to tasks in place of its value."""
        if default is not ... or name not in self.params:
            self.params[name] = default if isinstance(default, Param) else Param(default)
        return DagParam(name)

    def reachable(
        self, task_ids: Iterable[str], *, upstream: bool = False, within: set[str] | None = None
    ) -> set[str]:
        """These tasks and all below them or, with `upstream`, all above, by way of `within`."""
        found = set(task_ids)
        frontier = list(found)
        for task_id in frontier:
            new = self.task_dict[task_id].get_direct_relative_ids(upstream) - found
            if within is not None:
                new &= within
            found |= new
            frontier += new
        return found

    def topological_sort(self) -> list[BaseOperator]:
        """All tasks, each after its upstreams. Raises if they form a cycle."""
        tasks, ids = self.tasks, self.task_ids
        edges = ordering.project(ids, {task.task_id: task.upstream_task_ids for task in tasks}, {})
        positions = ordering.order(edges)
        if positions is None:
            self._refuse_cycle([tasks[position] for position in ordering.find_cycle(edges)])
        for task in tasks:
            if task.task_id in task.upstream_task_ids:
                self._refuse_cycle([task, task])
        return [tasks[position] for position in positions]

    def check_cycle(self) -> None:
        self.topological_sort()

    def _refuse_cycle(self, cycle: list[BaseOperator]) -> NoReturn:
        ids = [task.task_id for task in cycle]
        path = " >> ".join(ids if len(ids) <= 21 else [*ids[:10], "...", *ids[-10:]])
        message = f"DAG {self.dag_id!r} has a cycle: {path}. Remove one of these edges."
        raise AirflowDagCycleException(message, cycle[0].defined_at)

    def schedule_spec(self) -> ScheduleSpec:
        zone, late = self.timezone_name, self.skip_ticks_later_than
        start = None if self.start_date is None else to_moment(self.start_date, zone)
        if start is None and self.tasks and all(task.start_date for task in self.tasks):
            start = min(to_moment(task.start_date, zone) for task in self.tasks if task.start_date)
        return compile_schedule(
            self.timetable,
            timezone=zone,
            start_date=start,
            end_date=None if self.end_date is None else to_moment(self.end_date, zone),
            catchup=self.catchup,
            skip_ticks_later_than=None if late is None else to_seconds(late),
        )

    def ticks(self) -> Schedule:
        """The schedule as a whole, to find the dates before and after a run's."""
        from runtime.sdk.timetables.schedule import Schedule

        if self._ticks is None:
            spec = self.schedule_spec()
            self._ticks = Schedule(spec, 0.0, self.timetable if spec.is_custom else None)
        return self._ticks

    def rendering(self, native: bool | None) -> BaseDAG:
        """This DAG's template settings, for a task that may have its own choice of native."""
        if native is None or native == self.render_template_as_native_obj:
            return self
        if self._other_rendering is None:
            self._other_rendering = copy.copy(self)
            self._other_rendering.render_template_as_native_obj = native
        return self._other_rendering


def _first(given: int | None, default: int | None) -> int | None:
    return default if given is None else given


def _offset_zone(start: datetime) -> str:
    """The IANA zone that always has the date's offset. Its sign is the reverse of the usual."""
    hours, rest = divmod(start.utcoffset() or timedelta(), timedelta(hours=1))
    if rest or not -12 <= hours <= 14:
        raise ArgumentError(
            f"start_date has the offset {start:%z}, which names no time zone. "
            'Give it one, such as tzinfo=ZoneInfo("Asia/Kolkata").'
        )
    return f"Etc/GMT{-hours:+d}" if hours else "UTC"
