"""The further members of Airflow's operators, which policies, callbacks and subclasses read.

Airflow's files use the SDK's own operators, so these are found by a `__getattr__` that their base
class gets once such a file is loaded. A subclass's own attribute of the same name always wins.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, NoReturn

from runtime.airflow.unsupported import refuse_member
from runtime.sdk.model.constructor import defaults_for
from runtime.sdk.model.operator import BaseOperator

if TYPE_CHECKING:
    from runtime.sdk.model.groups import TaskGroup

    _Operator = BaseOperator
else:
    _Operator = object


def _has(name: str) -> property:
    return property(lambda task: bool(getattr(task, name)))


class _Members(_Operator):
    """Holds what every operator gets."""

    # These are refused or have no effect as arguments, so no task has another value.
    run_as_user = resources = None
    wait_for_past_depends_before_skipping = False
    allow_nested_operators = True

    subdag = start_trigger_args = None
    start_from_trigger = False

    has_on_execute_callback = _has("on_execute_callback")
    has_on_failure_callback = _has("on_failure_callback")
    has_on_retry_callback = _has("on_retry_callback")
    has_on_skipped_callback = _has("on_skipped_callback")
    has_on_success_callback = _has("on_success_callback")
    has_retry_policy = _has("retry_policy")

    @property
    def operator_class(self) -> type:
        return type(self)

    @property
    def default_args(self) -> Mapping[str, Any]:
        return defaults_for(self.task_group, self.own_default_args)

    @property
    def task_concurrency(self) -> int | None:
        return self.max_active_tis_per_dag

    @property
    def logger_name(self) -> str | None:
        return self._logger_name

    def logger(self) -> logging.Logger:
        return self.log

    @property
    def inherits_from_empty_operator(self) -> bool:
        from runtime.sdk import EmptyOperator

        return issubclass(self.operator_class, EmptyOperator)

    @property
    def priority_weight_total(self) -> int:
        if self.weight_rule not in ("downstream", "upstream") or not self.has_dag():
            return self.priority_weight
        others = self.get_flat_relatives(upstream=self.weight_rule == "upstream")
        return sum(task.priority_weight for task in (self, *others))

    def add_inlets(self, inlets: Iterable[Any]) -> None:
        self.inlets.extend(inlets)

    def add_outlets(self, outlets: Iterable[Any]) -> None:
        self.outlets.extend(outlets)

    def get_inlet_defs(self) -> list[Any]:
        return self.inlets

    def get_outlet_defs(self) -> list[Any]:
        return self.outlets

    def get_needs_expansion(self) -> bool:
        return self.is_mapped

    def get_closest_mapped_task_group(self) -> TaskGroup | None:
        return self.task_group and self.task_group.mapped_group

    def iter_mapped_task_groups(self) -> Iterator[TaskGroup]:
        """One at most, since mapped groups do not nest."""
        return filter(None, [_Members.get_closest_mapped_task_group(self)])

    def set_xcomargs_dependencies(self) -> None:
        self.wire_references()

    def prepare_for_execution(self) -> BaseOperator:
        return self.fresh_copy()

    def get_task_instances(
        self,
        start_date: datetime | None = None,
        end_date: datetime | None = None,
        session: object = None,
    ) -> list[Any]:
        from runtime.airflow.orm.reading import moment, rows
        from runtime.airflow.orm.rows import StoredTask

        among = {"dag_id": self.dag_id, "task_id": self.task_id}
        since, until = moment(start_date), moment(end_date)
        return rows(StoredTask, among, order=["logical_date"], since=since, until=until)

    @property
    def subprocess_hook(self) -> Any:
        """The operator runs the hook's programs, so that its `on_kill` ends them."""
        from runtime.airflow.standard import SubprocessHook
        from runtime.sdk.operators.bash import RunsBash

        if not isinstance(self, RunsBash):
            _missing(self, "subprocess_hook")
        hook = SubprocessHook()
        vars(hook).update(run_program=self.run_program, on_kill=lambda: RunsBash.on_kill(self))
        return hook


_MEMBERS = {name: member for name, member in vars(_Members).items() if not name.startswith("_")}


def _member(task: BaseOperator, name: str) -> Any:
    if any(name in vars(cls) for cls in type(task).__mro__):
        return object.__getattribute__(task, name)  # A property has raised, and keeps its error.
    if name not in _MEMBERS:
        _missing(task, name)
    member = _MEMBERS[name]
    return member.__get__(task) if hasattr(member, "__get__") else member


def _missing(task: BaseOperator, name: str) -> NoReturn:
    for cls in type(task).__mro__:
        refuse_member(cls.__name__, name)
    message = f"{type(task).__name__!r} object has no attribute {name!r}"
    raise AttributeError(message, name=name, obj=task)


def give_to_operators() -> None:
    BaseOperator.__getattr__ = _member  # type: ignore[attr-defined]
