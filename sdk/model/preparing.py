"""Makes an operator ready for one try: fresh arguments, XComs fetched, templates rendered."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from runtime.sdk.exceptions import DagDefinitionError
from runtime.sdk.masking import MARGIN, mask, mask_value
from runtime.sdk.model.argument_copier import (
    ArgumentCopier,
    LiteralValue,
    Maker,
    Reference,
)
from runtime.sdk.model.constructor import accepted_arguments
from runtime.sdk.model.context import Context
from runtime.sdk.model.operator import BaseOperator
from runtime.sdk.model.task_runtime import TaskRuntime
from runtime.sdk.protocol import Rendered
from runtime.sdk.support.checks import SCALARS, suggest
from runtime.sdk.templating import is_file, needs_rendering, refuse_trigger_text

RENDERED_LIMIT = 4096

# Attributes that all tries share: the task's settings, its place in the graph, and its code.
_SHARED = accepted_arguments(BaseOperator).keys() | {
    "_logger_name",
    "_unmapped_from",
    "dag_semantics",
    "downstream_task_ids",
    "expansion",
    "defined_at",
    "own_default_args",
    "own_params",
    "post_execute_hook",
    "pre_execute_hook",
    "python_callable",
    "run_plan",
    "upstream_task_ids",
}


class RenderPlan:
    """What every try of one operator needs, so that a try pays only for what the task uses."""

    __slots__ = ("copies", "fields", "has_hooks", "is_async", "prepares", "renders", "templates")

    def __init__(self, task: BaseOperator, fetched: Mapping[str, Any] | None = None) -> None:
        """`fetched` are arguments that came from other tasks, and so are never rendered."""
        kind, state, fetched = type(task), vars(task), fetched or {}
        known = {id(value) for value in fetched.values() if _is_filled(value)}
        self.fields: list[tuple[str, ArgumentCopier]] = []
        self.templates: dict[str, Any] = {}
        """Each field that holds a template, with None in the place of its references."""
        for field in task.template_fields:
            value = _field(task, field)
            if value is None or (type(value) is tuple and not value):
                continue
            copier = ArgumentCopier(LiteralValue(value) if field in fetched else value, known)
            if not copier.is_constant:
                self.fields.append((field, copier))
            if _has_templates(task, bare := _without_references(copier)):
                self.templates[field] = bare
        self.copies: list[tuple[str, Maker, Sequence[Reference]]] = []
        for name in state.keys() - _SHARED:
            if type(state[name]) not in SCALARS and name not in task.template_fields:
                copier = ArgumentCopier(state[name])
                if not copier.is_constant:
                    self.copies.append((name, copier.make, copier.references))
        self.is_async: bool | None = None  # Kept here by an operator that has to work it out.
        self.prepares = kind.prepare_template is not BaseOperator.prepare_template
        self.renders = bool(self.templates or self.prepares) or (
            kind.render_template_fields is not BaseOperator.render_template_fields
        )
        self.has_hooks = bool(
            task.pre_execute_hook
            or task.post_execute_hook
            or task.on_execute_callback
            or kind.pre_execute is not BaseOperator.pre_execute
            or kind.post_execute is not BaseOperator.post_execute
        )

    async def fill(self, task: BaseOperator, context: Context) -> None:
        """Turn a shallow copy of the operator into the one that this try runs."""
        runtime, state = context.runtime, task.__dict__
        task.inlets, task.outlets = task.inlets.copy(), task.outlets.copy()
        for name, make, references in self.copies:
            state[name] = make(references)
        for field, copier in self.fields:
            values = []
            for reference in copier.references:
                values.append(await reference.fetch(runtime))
                if reference.is_from_trigger and (language := task.field_language(field)):
                    refuse_trigger_text(values[-1], context, language)
            setattr(task, field, (copier.make_shielded if self.renders else copier.make)(values))
        if self.renders:
            if self.prepares:
                _read_template_files(task)
                task.prepare_template()
            task.render_template_fields(context)
            if not context["task_reschedule_count"]:  # A sensor's later checks write nothing.
                shown = {field: readable_field(getattr(task, field)) for field in self.templates}
                runtime.channel.tell(Rendered(shown))


async def prepare_value(value: Any, runtime: TaskRuntime, *, renders: bool = True) -> Any:
    """As `Plan.fill`, for one value that an author wrote."""
    if type(value) in SCALARS and type(value) is not str:
        return value
    copier, task = ArgumentCopier(value), runtime.task
    values = [await reference.fetch(runtime) for reference in copier.references]
    if renders and task and _has_templates(task, _without_references(copier)):
        return task.render_template(copier.make_shielded(values), Context(runtime))
    return copier.make(values)


def _read_template_files(task: BaseOperator) -> None:
    from runtime.sdk.templating.environment import environment_for

    environment = environment_for(task.dag)
    assert environment.loader is not None
    for field in task.template_fields:
        name = getattr(task, field)
        names_file = isinstance(name, str) and is_file(name, task.template_ext)
        if names_file and task.field_language(field) is None:
            with suppress(LookupError):  # Rendering says which file is missing.
                setattr(task, field, environment.loader.get_source(environment, name)[0])


def _is_filled(value: Any) -> bool:
    """An empty constant is one object for everybody. A table cannot be asked if it is true."""
    return hasattr(value, "shape") or bool(value)


def _field(task: BaseOperator, field: str) -> Any:
    if not hasattr(task, field):
        remedy = suggest(field, vars(task), f" Set self.{field} in __init__.")
        message = f"{task.task_type} lists {field!r} in template_fields, but has no such attribute."
        raise DagDefinitionError(message + remedy, task.defined_at)
    return getattr(task, field)


def _has_templates(task: BaseOperator, value: Any) -> bool:
    dag = task.dag.rendering(task.render_template_as_native_obj)
    return needs_rendering(value, task.template_ext, dag)


def _without_references(copier: ArgumentCopier) -> Any:
    return copier.make([None] * len(copier.references))


def readable_field(value: Any) -> str:
    text = mask(value if isinstance(value, str) else repr(mask_value(value)))
    return text[: RENDERED_LIMIT + MARGIN]
