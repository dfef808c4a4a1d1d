"""`BaseOperator`: the arguments that every task takes, and the methods a subclass overrides."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

from runtime.sdk.exceptions import ArgumentError, TaskDeferralError, TaskDeferred
from runtime.sdk.location import locate
from runtime.sdk.model import scope
from runtime.sdk.model.argument_copier import tasks_read_by
from runtime.sdk.model.constructor import show_inherited, with_defaults
from runtime.sdk.model.node import TaskNode
from runtime.sdk.model.xcom_arg import AnyOutput
from runtime.sdk.params import ParamsDict, TaskParams
from runtime.sdk.spec import RETURN_KEY, LinkSpec, SensorSpec, SqlSpec
from runtime.sdk.states import TriggerRule, WeightRule
from runtime.sdk.support import outside
from runtime.sdk.support.awaiting import is_async_callable
from runtime.sdk.support.checks import check_id, choose, no_effect, suggest
from runtime.sdk.support.semantics import Semantics, current_semantics
from runtime.sdk.templating import Language, TemplateError, is_file, render
from runtime.sdk.templating.files import text_of

if TYPE_CHECKING:
    from runtime.sdk.model.context import Context
    from runtime.sdk.model.dag import BaseDAG
    from runtime.sdk.model.groups import TaskGroup
    from runtime.sdk.model.mapped_operator import OperatorPartial
    from runtime.sdk.model.preparing import RenderPlan
    from runtime.sdk.model.retry_policy import RetryPolicy
    from runtime.triggers.base import BaseTrigger

Callback = Callable[["Context"], object]
Callbacks = Callback | Sequence[Callback] | None

_LANGUAGES: dict[str | None, Language] = {
    "bash": "shell",
    "sql": "sql",
    "postgresql": "sql",
    "mysql": "sql",
    "tsql": "sql",
    "hql": "sql",
    "path": "path",
    "url": "url",
}


class BaseOperator(TaskNode):
    """One task. Subclass it and write `execute`, as `def` or `async def`.

    Each try runs on a fresh copy of the object, with its `template_fields` rendered.
    """

    template_fields: Collection[str] = ()
    template_ext: Sequence[str] = ()
    template_fields_renderers: ClassVar[dict[str, str]] = {}
    custom_operator_name: str | None = None
    is_decorated = False
    run_plan: RenderPlan | None = None
    """What each try needs, worked out once."""
    inputs_digest: str | None = None  # Of what other tasks give it, once a worker has asked.
    is_replaced = False  # A test has given it another body.
    sla: timedelta | None = None
    retry_policy: RetryPolicy | None = None
    is_formatted = False  # Its output was put in an f-string.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.__init__ = with_defaults(cls.__init__)  # type: ignore[method-assign]
        if cls.__module__.startswith("runtime."):
            show_inherited(cls, BaseOperator)
        if isinstance(cls.template_fields, str):
            cls.template_fields = (cls.template_fields,)

    def __init__(
        self,
        *,
        task_id: str,
        dag: BaseDAG | None = None,
        task_group: TaskGroup | None = None,
        default_args: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
        trigger_rule: str = TriggerRule.ALL_SUCCESS,
        retries: int | None = 0,
        retry_delay: timedelta | float = timedelta(minutes=5),
        retry_exponential_backoff: float = 0,
        max_retry_delay: timedelta | float | None = None,
        execution_timeout: timedelta | float | None = None,
        restart_if_interrupted: bool | None = None,
        start_date: datetime | str | None = None,
        end_date: datetime | str | None = None,
        depends_on_past: bool = False,
        wait_for_downstream: bool = False,
        executor: str | None = None,
        executor_config: Mapping[str, Any] | None = None,
        queue: str | None = None,
        pool: str | None = None,
        pool_slots: int = 1,
        priority_weight: int = 1,
        weight_rule: str = WeightRule.DOWNSTREAM,
        max_active_tis_per_dag: int | None = None,
        max_active_tis_per_dagrun: int | None = None,
        max_active_tis_per_key: int | None = None,
        pre_execute: Callback | None = None,
        post_execute: Callable[[Context, Any], object] | None = None,
        on_execute_callback: Callbacks = None,
        on_success_callback: Callbacks = None,
        on_failure_callback: Callbacks = None,
        on_retry_callback: Callbacks = None,
        on_skipped_callback: Callbacks = None,
        email: str | Iterable[str] | None = None,
        email_on_retry: bool = True,
        email_on_failure: bool = True,
        do_xcom_push: bool = True,
        multiple_outputs: bool = False,
        map_index_template: str | None = None,
        render_template_as_native_obj: bool | None = None,
        inlets: Any = None,
        outlets: Any = None,
        owner: str | None = None,
        task_display_name: str | None = None,
        doc: str | None = None,
        doc_md: str | None = None,
        doc_json: str | None = None,
        doc_yaml: str | None = None,
        doc_rst: str | None = None,
        logger_name: str | None = None,
        allow_nested_operators: bool = True,
        ignore_first_depends_on_past: bool = False,
        wait_for_past_depends_before_skipping: bool = False,
        sla: timedelta | None = None,
        resources: Mapping[str, Any] | None = None,
        run_as_user: str | None = None,
        retry_policy: RetryPolicy | None = None,
    ) -> None:
        check_id("task", task_id)
        group = scope.group_for(dag, task_group)
        self.dag_semantics: Semantics = group.dag.semantics if group else current_semantics.get()
        self.defined_at = locate()
        self.task_id = task_id
        self.upstream_task_ids = set()
        self.downstream_task_ids = set()
        self.own_default_args = default_args
        self.own_params = params
        self.trigger_rule = choose(TriggerRule, "trigger_rule", trigger_rule)
        self.retries = retries or 0
        self.retry_delay = as_span("retry_delay", retry_delay)
        self.retry_exponential_backoff = retry_exponential_backoff
        self.max_retry_delay = _optional_span("max_retry_delay", max_retry_delay)
        self.execution_timeout = _optional_span("execution_timeout", execution_timeout)
        self.restart_if_interrupted = restart_if_interrupted
        self.start_date = start_date
        self.end_date = end_date
        self.depends_on_past = depends_on_past or wait_for_downstream
        self.wait_for_downstream = wait_for_downstream
        self.executor = executor
        self.executor_config = executor_config or {}
        self.queue = queue
        self.pool = pool
        self.pool_slots = pool_slots
        self.priority_weight = priority_weight
        self.weight_rule = weight_rule
        self.max_active_tis_per_dag = max_active_tis_per_dag
        self.max_active_tis_per_dagrun = max_active_tis_per_dagrun
        self.max_active_tis_per_key = max_active_tis_per_key
        self.pre_execute_hook = pre_execute
        self.post_execute_hook = post_execute
        self.on_execute_callback = on_execute_callback
        self.on_success_callback = on_success_callback
        self.on_failure_callback = on_failure_callback
        self.on_retry_callback = on_retry_callback
        self.on_skipped_callback = on_skipped_callback
        self.email = email
        self.email_on_retry = email_on_retry
        self.email_on_failure = email_on_failure
        self.do_xcom_push = do_xcom_push
        self.multiple_outputs = multiple_outputs
        self.map_index_template = map_index_template
        self.render_template_as_native_obj = render_template_as_native_obj
        self.inlets = as_list(inlets)
        self.outlets = as_list(outlets)
        self.owner = owner or self.dag_semantics.owner
        self.task_display_name = task_display_name
        self.doc, self.doc_md, self.doc_rst = doc, doc_md, doc_rst
        self.doc_json, self.doc_yaml = doc_json, doc_yaml
        self._logger_name = logger_name
        if retry_policy is not None:
            if not hasattr(retry_policy, "evaluate"):
                raise ArgumentError(f"The retry_policy of task {task_id!r} must be a RetryPolicy.")
            self.retry_policy = retry_policy
        if sla and self.dag_semantics.follows_slas:
            self.sla, sla = as_span("sla", sla), None
        if run_as_user or wait_for_past_depends_before_skipping:
            self._refuse(
                run_as_user=run_as_user,
                wait_for_past_depends_before_skipping=wait_for_past_depends_before_skipping,
            )
        if sla or resources or ignore_first_depends_on_past or not allow_nested_operators:
            self._disregard(
                sla=sla,
                resources=resources,
                ignore_first_depends_on_past=ignore_first_depends_on_past,
                allow_nested_operators=not allow_nested_operators,
            )
        if place := vars(self).get("_unmapped_from"):
            vars(self).update(place)  # One index of a mapped task, which is in the DAG already.
        elif group is not None:
            group.dag.add_task(self, group)

    def _refuse(self, **given: object) -> None:
        names = " and ".join(name for name, value in given.items() if value)
        raise ArgumentError(f"Task {self.task_id!r} sets {names}, which is not supported.")

    def _disregard(self, **given: object) -> None:
        names = " and ".join(name for name, value in given.items() if value)
        no_effect(f"Task {self.task_id!r} sets {names}, which has no effect.", self.dag_semantics)

    def __repr__(self) -> str:
        return f"<Task({self.task_type}): {vars(self).get('task_id')}>"

    @classmethod
    def partial(cls, **kwargs: Any) -> OperatorPartial:
        """Fix the arguments that all instances share; `expand` then maps the others."""
        from runtime.sdk.model.mapped_operator import OperatorPartial

        return OperatorPartial(cls, kwargs)

    @property
    def output(self) -> AnyOutput[Any]:
        """The task's return value, to pass to another task."""
        return AnyOutput(self)

    @property
    def task_type(self) -> str:
        return type(self).__name__

    @property
    def operator_name(self) -> str:
        return self.custom_operator_name or self.task_type

    @property
    def params(self) -> ParamsDict:
        """The task's own params over its DAG's."""
        return TaskParams(self.dag.params if self.has_dag() else None, self)

    @params.setter
    def params(self, params: Mapping[str, Any]) -> None:
        self.own_params = params

    @property
    def log(self) -> logging.Logger:
        name = vars(self).get("_logger_name") or self.task_type
        return logging.getLogger(f"runtime.task.{name}")

    def wire_references(self) -> None:
        """Make each task whose output is in a template field an upstream of this one."""
        if hasattr(self, "_unmapped_from"):
            return
        for field in self.template_fields:
            for task in tasks_read_by(getattr(self, field, None)):
                task.precede(self)

    # What the compiler asks of an operator.

    @property
    def is_async(self) -> bool:
        """Whether it runs on the event loop unless it names an executor."""
        return is_async_callable(self.execute)

    def sensor_spec(self) -> SensorSpec | None:
        return None

    def links(self) -> tuple[LinkSpec, ...]:
        """The other DAGs that this task waits for, starts or declares a link to."""
        return ()

    def sql_statements(self) -> tuple[SqlSpec, ...]:
        """The text of the template fields that are rendered as SQL."""
        fields = [field for field in self.template_fields if self.field_language(field) == "sql"]
        texts = [text for field in fields for text in as_list(getattr(self, field, None))]
        conn_id = getattr(self, getattr(self, "conn_id_field", "conn_id"), None)
        conn_id = conn_id if isinstance(conn_id, str) else None
        return tuple(
            SqlSpec(text_of(text, self.dag) if is_file(text, self.template_ext) else text, conn_id)
            for text in texts
            if isinstance(text, str)
        )

    def field_language(self, field: str) -> Language | None:
        return _LANGUAGES.get(self.template_fields_renderers.get(field))

    # What the runner calls.

    def prepare_template(self) -> None:
        """Called once template files are read, and before they are rendered."""

    def pre_execute(self, context: Context) -> Any:
        """Called before `execute`."""

    def execute(self, context: Context) -> Any:
        """Do the work. What it returns is the task's XCom."""
        raise NotImplementedError(f"{self.task_type} must define execute(self, context).")

    def post_execute(self, context: Context, result: Any = None) -> Any:
        """Called after `execute` has returned."""

    def on_kill(self) -> Any:
        """Called if the task is stopped while it runs, to end what it started elsewhere."""

    def defer(
        self,
        *,
        trigger: BaseTrigger,
        method_name: str | None = None,
        kwargs: dict[str, Any] | None = None,
        timeout: timedelta | float | None = None,
    ) -> NoReturn:
        """Give up the slot until the trigger fires, then call `method_name(context, event=...,
        **kwargs)` on a fresh operator. With no method, the task then succeeds."""
        if method_name and not hasattr(self, method_name):
            remedy = suggest(method_name, dir(self))
            raise TaskDeferralError(f"{self.task_type} has no method {method_name!r}.{remedy}")
        raise TaskDeferred(trigger=trigger, method_name=method_name, kwargs=kwargs, timeout=timeout)

    def resume_execution(
        self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context
    ) -> Any:
        return getattr(self, next_method)(context, **(next_kwargs or {}))

    def render_template(
        self,
        content: Any,
        context: Mapping[str, Any],
        jinja_env: object = None,
        *,
        language: Language | None = None,
    ) -> Any:
        """Render a value with the DAG's settings. Airflow's operators pass `jinja_env` along."""
        dag = self.dag if self.has_dag() else _dag_around(context)
        if jinja_env is not None:
            from runtime.sdk.templating.environment import refuse_another

            refuse_another(jinja_env, dag)
        dag = dag.rendering(self.render_template_as_native_obj)
        return render(content, context, dag=dag, template_ext=self.template_ext, language=language)

    def render_template_fields(self, context: Mapping[str, Any], jinja_env: object = None) -> None:
        for field in self.template_fields:
            language = self.field_language(field)
            value = getattr(self, field)
            try:
                rendered = self.render_template(value, context, jinja_env, language=language)
            except TemplateError as error:
                error.args = (f"The field {field!r} cannot be rendered. {error}",)
                raise
            except Exception as error:  # Its class decides what becomes of the task, so it stays.
                error.add_note(f"The field {field!r} cannot be rendered.")
                raise
            if rendered is not value:
                setattr(self, field, rendered)

    def run(self, start_date: Any = None, end_date: Any = None, **options: Any) -> Any:
        """For a test: one try on this thread for each date of the schedule between the two."""
        outside.local("instances:run_task")(self, start_date, end_date, **options)

    def fresh_copy(self) -> Self:
        """A shallow copy, made without running `__init__` or any copy hook."""
        fresh = object.__new__(type(self))
        fresh.__dict__ = self.__dict__.copy()
        return fresh

    @staticmethod
    def xcom_push(context: Mapping[str, Any], key: str, value: Any) -> None:
        context["ti"].xcom_push(key, value)

    @staticmethod
    def xcom_pull(
        context: Mapping[str, Any],
        task_ids: str | Iterable[str] | None = None,
        dag_id: str | None = None,
        key: str = RETURN_KEY,
        include_prior_dates: bool = False,
    ) -> Any:
        return context["ti"].xcom_pull(task_ids, dag_id, key, include_prior_dates)


# Assigned here, and not as a decorator, so that type checkers keep the signature.
BaseOperator.__init__ = with_defaults(BaseOperator.__init__)  # type: ignore[method-assign]


class BaseAsyncOperator(BaseOperator):
    """Airflow's spelling of an operator with `async def execute`: define `aexecute`."""

    async def aexecute(self, context: Context) -> Any:
        raise NotImplementedError(f"{self.task_type} must define aexecute(self, context).")

    async def execute(self, context: Context) -> Any:
        return await self.aexecute(context)


def _dag_around(context: Mapping[str, Any]) -> BaseDAG:
    """For an operator that a task has made, or a test."""
    task = context.get("task")
    dag: BaseDAG | None = task.get_dag() if isinstance(task, BaseOperator) else None
    return dag or outside.local("instances:stand_in")()


def as_list(value: Any) -> list[Any]:
    """An argument that may be nothing, one thing or several."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple | set) else [value]


def as_span(name: str, value: timedelta | float) -> timedelta:
    if isinstance(value, int | float) and 0 <= value < timedelta.max.total_seconds():
        return timedelta(seconds=value)
    if isinstance(value, timedelta) and value.days >= 0:
        return value
    raise ArgumentError(f"{name} must be a timedelta or seconds, zero or more, not {value!r}.")


def _optional_span(name: str, value: timedelta | float | None) -> timedelta | None:
    return None if value is None else as_span(name, value)
