"""`Operator.partial(...).expand(...)`: a task whose operator is built anew for each index."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from runtime.sdk.exceptions import ArgumentError
from runtime.sdk.model.argument_copier import ArgumentCopier, tasks_read_by
from runtime.sdk.model.constructor import accepted_arguments, defaults_for, explain_call, modernise
from runtime.sdk.model.mapping import Expansion, Product, Rows, expand_task, refuse_repeats
from runtime.sdk.model.operator import BaseOperator
from runtime.sdk.model.preparing import prepare_value
from runtime.sdk.spec import LinkSpec, SensorSpec, SqlSpec
from runtime.sdk.support.checks import check_names

if TYPE_CHECKING:
    from runtime.sdk.model.task_runtime import TaskRuntime

# The base arguments that only the running task reads. The engine needs the rest beforehand.
_MAPPABLE = {"params", "do_xcom_push", "multiple_outputs", "map_index_template"}
_PLACE = (
    "task_id",
    "task_group",
    "expansion",
    "defined_at",
    "upstream_task_ids",
    "downstream_task_ids",
    "is_setup",
    "is_teardown",
    "start_date",
    "end_date",
    "pool",
    "queue",
    "task_display_name",
)


class OperatorPartial:
    """Owns the arguments given to `partial`, until `expand` makes the mapped task."""

    def __init__(self, operator_class: type[BaseOperator], kwargs: dict[str, Any]) -> None:
        modernise(operator_class, kwargs)
        explain_call(operator_class, kwargs, {"task_id"})
        self.operator_class = operator_class
        self.kwargs = kwargs

    def expand(self, **mapped: Any) -> MappedOperator:
        """Run once for each combination of the arguments' items."""
        check_names(self.operator_class.__name__, mapped, accepted_arguments(self.operator_class))
        _refuse_unmappable(mapped)
        refuse_repeats(self.kwargs, mapped)
        return self._build(Product(mapped), strict=True)

    def expand_kwargs(self, kwargs: Any, *, strict: bool = True) -> MappedOperator:
        """Run once for each dict of arguments. Unless `strict`, these override `partial`'s."""
        return self._build(Rows(kwargs), strict)

    def _build(self, expansion: Expansion, strict: bool) -> MappedOperator:
        base = accepted_arguments(BaseOperator)
        own = {name: value for name, value in self.kwargs.items() if name in base}
        return MappedOperator(partial=self, expansion=expansion, strict=strict, **own)


def _refuse_unmappable(mapped: Mapping[str, Any]) -> None:
    for name in mapped:
        if name in accepted_arguments(BaseOperator) and name not in _MAPPABLE:
            raise ArgumentError(f"{name} is the same for every index. Pass it to partial().")


class MappedOperator(BaseOperator):
    """Holds the task's place in the DAG, and the arguments that every operator takes."""

    def __init__(
        self, *, partial: OperatorPartial, expansion: Expansion, strict: bool, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.operator_class = partial.operator_class
        self.partial_kwargs = partial.kwargs
        self._strict = strict
        self._mapped_names = expansion.names or ()
        self._default_args = defaults_for(self.task_group, self.own_default_args)
        expand_task(self, expansion)
        for task in tasks_read_by(self.partial_kwargs):
            task.precede(self)

    @property
    def task_type(self) -> str:
        return self.operator_class.__name__

    def stand_in(self) -> BaseOperator:
        """An operator of the real class that holds the fixed arguments under their own names.
        It answers the compiler's questions, since `__init__` cannot run without the others."""
        base = accepted_arguments(BaseOperator)
        state = dict(vars(self))
        for name, parameter in accepted_arguments(self.operator_class).items():
            value = self.partial_kwargs.get(name, self._default_args.get(name, parameter.default))
            if name not in base:
                unknown = value is inspect.Parameter.empty or name in self._mapped_names
                state[name] = None if unknown else value
        operator = object.__new__(self.operator_class)
        vars(operator).update(state)
        return operator

    @cached_property
    def is_async(self) -> bool:
        return self.stand_in().is_async

    def sensor_spec(self) -> SensorSpec | None:
        return self.stand_in().sensor_spec()

    def links(self) -> tuple[LinkSpec, ...]:
        try:
            return tuple(link for link in self.stand_in().links() if link.dag_id)
        except (AttributeError, TypeError):
            return ()  # The link depends on an argument that is known only for each index.

    def sql_statements(self) -> tuple[SqlSpec, ...]:
        return self.stand_in().sql_statements()

    async def unmap(self, runtime: TaskRuntime) -> tuple[BaseOperator, dict[str, Any]]:
        """This index's operator, and those of its arguments that came from other tasks."""
        assert self.expansion is not None and self.task_group is not None
        mapped, written = await self.expansion.arguments(runtime)
        _refuse_unmappable(mapped)
        if self._strict:
            refuse_repeats(self.partial_kwargs, mapped)
        fetched = {name: value for name, value in mapped.items() if name not in written}
        arguments = self.partial_kwargs | {name: mapped[name] for name in written}
        for name, value in arguments.items():
            # References in template fields are left for rendering, which knows to skip them.
            if name not in self.operator_class.template_fields and ArgumentCopier(value).references:
                fetched[name] = await prepare_value(value, runtime, renders=False)
        arguments = {k: v for k, v in arguments.items() if k not in ("dag", "task_group")} | fetched
        operator = object.__new__(self.operator_class)
        vars(operator)["_unmapped_from"] = {name: getattr(self, name) for name in _PLACE}
        with self.task_group:
            self.operator_class.__init__(operator, **arguments)
        return operator, fetched
