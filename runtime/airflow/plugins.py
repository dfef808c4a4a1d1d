"""What plugins add to a DAG: macros for its templates, listeners among its callbacks, and links."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar

from runtime.airflow.links import Links
from runtime.airflow.orm.session import Session
from runtime.sdk.model.context import Context, Key
from runtime.sdk.model.operator import as_list
from runtime.sdk.states import TaskInstanceState
from runtime.sdk.support.checks import no_effect
from runtime.sdk.support.semantics import current_semantics

if TYPE_CHECKING:
    from runtime.sdk.decorators.dags import DAG

T = TypeVar("T")

_USED_BY_IMPORT = (
    "hooks",
    "operators",
    "sensors",
    "timetables",
    "priority_weight_strategies",
    "partition_mappers",
    "windows",
)
_MARK = "listens_to"
_OF_TASKS = {
    "on_task_instance_running": ("execute",),
    "on_task_instance_success": ("success",),
    "on_task_instance_failed": ("failure", "retry"),
    "on_task_instance_skipped": ("skipped",),
}
_OF_RUNS = {"on_dag_run_success": ("success",), "on_dag_run_failed": ("failure",)}


class AirflowPlugin:
    """Declares macros, listeners and links. Its other classes are used by importing them."""

    name: str | None = None
    macros: Iterable[Callable[..., Any]] = ()
    listeners: Iterable[object] = ()
    operator_extra_links: Iterable[object] = ()
    global_operator_extra_links: Iterable[object] = ()

    @classmethod
    def on_load(cls, *args: object, **kwargs: object) -> None:
        """Called before a DAG file is imported."""

    def __init_subclass__(cls) -> None:
        used = (*vars(AirflowPlugin), *_USED_BY_IMPORT)
        for name, value in vars(cls).items():
            if value and name not in used and not name.startswith("_"):
                message = f"The plugin {cls.__name__} sets {name}, which has no effect."
                no_effect(message, current_semantics.get())


def hookimpl(function: Any = None, *, specname: str | None = None, **order: bool) -> Any:
    """Marks a function of a listener, as pluggy's decorator does."""
    if function is None:
        return partial(hookimpl, specname=specname)
    setattr(function, _MARK, specname or function.__name__)
    return function


def declared_in(found: object) -> list[type[AirflowPlugin]]:
    """The plugins of a module, or the one that an entry point names."""
    values = vars(found).values() if isinstance(found, ModuleType) else [found]
    classes: list[Any] = [value for value in values if issubclass(type(value), type)]
    return [cls for cls in classes if issubclass(cls, AirflowPlugin)]


class Plugins:
    """Owns the macros, the listeners and the links of some plugins."""

    def __init__(self, plugins: list[AirflowPlugin]) -> None:
        self._links = Links(
            for_all=[link for plugin in plugins for link in plugin.global_operator_extra_links],
            for_some=[link for plugin in plugins for link in plugin.operator_extra_links],
        )
        self._macros = {
            str(plugin.name): SimpleNamespace(**{macro.__name__: macro for macro in plugin.macros})
            for plugin in plugins
            if plugin.macros
        }
        self._hooks = [
            (getattr(function, _MARK), function)
            for plugin in plugins
            for listener in plugin.listeners
            for _, function in inspect.getmembers(listener, inspect.isroutine)
            if hasattr(function, _MARK)
        ]

    def never_called(self) -> list[str]:
        return sorted({event for event, _ in self._hooks} - _OF_TASKS.keys() - _OF_RUNS.keys())

    def apply(self, dag: DAG) -> None:
        dag.add_links = self._links
        if self._macros:
            dag.context_keys = {**dag.context_keys, "macros": Key(self._all_macros)}
        for event, function in self._hooks:
            callback = partial(_notify, event, function)
            for owners, events in ((dag.tasks, _OF_TASKS), ([dag], _OF_RUNS)):
                for name in (f"on_{kind}_callback" for kind in events.get(event, ())):
                    for owner in owners:
                        setattr(owner, name, [*as_list(getattr(owner, name)), callback])

    def _all_macros(self, context: Context) -> ModuleType:
        """A copy, since one process may run the DAGs of several folders."""
        from runtime.sdk.templating import macros

        extended = ModuleType(macros.__name__)
        vars(extended).update(vars(macros) | self._macros)
        return extended


def _notify(event: str, function: Callable[..., object], context: Context) -> object:
    begins = event == "on_task_instance_running"
    offered = {
        "previous_state": TaskInstanceState.QUEUED if begins else TaskInstanceState.RUNNING,
        "task_instance": context.get("ti"),
        "error": context.get("exception"),
        "dag_run": context["dag_run"],
        "msg": context.get("reason"),
        "session": Session(),
    }
    wanted = inspect.signature(function).parameters
    return function(**{name: value for name, value in offered.items() if name in wanted})
