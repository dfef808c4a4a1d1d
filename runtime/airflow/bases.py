"""The classes that providers and Airflow's users derive from: ours, with Airflow's hooks."""

from __future__ import annotations

import copy
from abc import ABC
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum
from typing import TYPE_CHECKING, Any, TypeVar

from runtime import sdk
from runtime.airflow.keyword_log import taking_keywords
from runtime.airflow.links import BaseOperatorLink
from runtime.sdk import templating
from runtime.sdk.exceptions import ArgumentError
from runtime.sdk.model.context import get_current_context
from runtime.sdk.support.checks import SCALARS
from runtime.triggers import base as triggers

if TYPE_CHECKING:
    from jinja2 import Environment

T = TypeVar("T")
Names = Mapping[str, Any]


class Templater:
    """The methods by which a subclass renders further fields of its own."""

    render_template: Callable[..., Any]

    def get_template_env(self, dag: Any = None) -> Environment:
        from runtime.sdk.templating.environment import environment_for

        return environment_for(dag or getattr(self, "dag", None) or get_current_context()["dag"])

    def _do_render_template_fields(
        self,
        parent: Any,
        template_fields: Iterable[str],
        context: Names,
        jinja_env: object = None,
        seen_oids: object = None,
    ) -> None:
        for field in template_fields:
            if value := getattr(parent, field):
                rendered = self.render_template(value, context, jinja_env)
                setattr(parent, field, self._descend(rendered, context))

    def _render_nested_template_fields(
        self, content: Any, context: Names, jinja_env: object, seen_oids: object
    ) -> None:
        """Overridden to render inside objects that have no `template_fields`."""

    def _descend(self, value: Any, context: Names) -> Any:
        """The value, with a rendered copy of each such object in it."""
        hook = type(self)._render_nested_template_fields
        if type(value) in SCALARS or hook is Templater._render_nested_template_fields:
            return value
        if type(value) is dict:
            return {key: self._descend(item, context) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(self._descend(item, context) for item in value)
        hook(self, value := copy.copy(value), context, None, set())
        return value


class BaseOperator(sdk.BaseOperator, Templater, ABC):
    """Our operator, with the members that Airflow's subclasses expect."""

    @property
    def log(self) -> Any:
        return taking_keywords(super().log)

    operator_extra_links: Iterable[BaseOperatorLink] = ()
    ui_color = "#fff"
    ui_fgcolor = "#000"

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        has_hooks = "_render_nested_template_fields" in vars(cls)
        # Only these pay for it: an operator with the inherited method may skip rendering.
        if has_hooks and cls.render_template_fields is sdk.BaseOperator.render_template_fields:
            cls.render_template_fields = _render_with_hooks  # type: ignore[method-assign,assignment]

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        """The built-in operators are instances too."""
        ours = {BaseOperator: sdk.BaseOperator, BaseSensorOperator: sdk.BaseSensorOperator}.get(cls)
        return (ours is not None and issubclass(other, ours)) or NotImplemented

    def render_template(
        self,
        content: Any,
        context: Names,
        jinja_env: object = None,
        seen_oids: object = None,
        *,
        language: templating.Language | None = None,
    ) -> Any:
        # A provider that renders its own SQL or command must not escape the guard on it.
        for field in self.template_fields:
            if getattr(self, field, None) is content:
                language = language or self.field_language(field)
        return super().render_template(content, context, jinja_env, language=language)


def _render_with_hooks(task: BaseOperator, context: Names, jinja_env: object = None) -> None:
    sdk.BaseOperator.render_template_fields(task, context, jinja_env)
    for field in task.template_fields:
        value = getattr(task, field)
        if (rendered := task._descend(value, context)) is not value:
            setattr(task, field, rendered)


class BaseSensorOperator(sdk.BaseSensorOperator, BaseOperator):
    """Our sensor, with the members that Airflow's subclasses expect."""

    valid_modes = ("poke", "reschedule")


def poke_mode_only(sensor_class: Any) -> Any:
    """Marks a sensor that keeps state between checks, which rescheduling would lose."""
    inherited = sensor_class.sensor_spec

    def sensor_spec(self: BaseSensorOperator) -> Any:
        if self.reschedule:
            raise ArgumentError(f"{self.task_type} keeps state, so its mode must be 'poke'.")
        return inherited(self)

    sensor_class.sensor_spec = sensor_spec
    return sensor_class


def apply_defaults(init: T) -> T:
    """Every operator's `__init__` gets `default_args` without it."""
    return init


class SkipMixin(sdk.SkipMixin):
    """Our mixin, with `skip` as Airflow's operators call it."""

    def skip(self, *args: Any, **kwargs: Any) -> None:
        """Takes Airflow 3's `(ti, tasks)` or Airflow 2's `(dag_run, execution_date, tasks)`."""
        tasks = kwargs["tasks"] if "tasks" in kwargs else args[min(len(args), 3) - 1]
        super().skip(get_current_context()["ti"], tasks)


class BaseNotifier(sdk.BaseNotifier, Templater):
    """Our notifier, with Airflow's ways to render templates."""

    def own_names(self) -> dict[str, Any]:
        return super().own_names() | {field: getattr(self, field) for field in self.template_fields}

    def render_template(self, content: Any, context: Names, *_: object) -> Any:
        dag = context["dag"]
        return templating.render(content, context, dag=dag, template_ext=self.template_ext)


class BaseTrigger(triggers.BaseTrigger):
    """Our trigger, with the attributes that Airflow's triggers read."""

    # Airflow sets these, and providers do without them if they are None.
    task_instance = None
    trigger_id = None

    def __init__(self, **kwargs: Any) -> None:
        """Providers pass their keywords up, as Airflow lets them."""


class BaseEventTrigger(BaseTrigger, triggers.BaseEventTrigger):
    """A trigger that can watch an asset, as Airflow's providers subclass it."""


class TriggerEvent(triggers.TriggerEvent):
    """Airflow keeps a payload as JSON, so providers put libraries' own kinds of text in it."""

    def __init__(self, payload: Any = None) -> None:
        super().__init__(_with_plain_text(payload))


def _with_plain_text(value: Any) -> Any:
    if type(value) is dict:
        return {_with_plain_text(key): _with_plain_text(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_with_plain_text, value))
    return str.__str__(value) if isinstance(value, str) and not isinstance(value, Enum) else value


@dataclass
class StartTriggerArgs:
    """Asks to start a task in its trigger. Here it starts in `execute`, which then defers."""

    trigger_cls: str
    next_method: str
    trigger_kwargs: dict[str, Any] | None = None
    next_kwargs: dict[str, Any] | None = None
    timeout: timedelta | None = None


class Dataset(sdk.Asset):
    """Airflow 2's name for an asset."""

    def __init__(
        self,
        uri: str,
        extra: Mapping[str, Any] | None = None,
        *,
        fresh_within: timedelta | float | None = None,
        on_stale_callback: Any = None,
    ) -> None:
        super().__init__(
            uri, extra=extra, fresh_within=fresh_within, on_stale_callback=on_stale_callback
        )


class DatasetMetadata(sdk.Metadata):
    """Airflow 2's `Metadata`, which takes names in place of objects too."""

    def __init__(self, target: Any, extra: Mapping[str, Any], alias: Any = None) -> None:
        asset = Dataset(target) if isinstance(target, str) else target
        super().__init__(asset, extra, sdk.AssetAlias(alias) if isinstance(alias, str) else alias)
