"""The mapping that tasks, templates and callbacks read. A key is computed when first used."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from runtime.sdk.support import outside

if TYPE_CHECKING:
    from runtime.sdk.model.operator import BaseOperator
    from runtime.sdk.model.task_runtime import TaskRuntime


def _always(runtime: TaskRuntime) -> bool:
    return True


class Key(NamedTuple):
    """How to compute one key, and whether a workload has it at all."""

    compute: Callable[[Context], Any]
    exists: Callable[[TaskRuntime], bool] = _always


_REMOVED: Any = object()


class Context(MutableMapping[str, Any]):
    """Holds the keys in the DAG's `context_keys`, and whatever a task adds."""

    __slots__ = ("_values", "arguments", "runtime")

    def __init__(self, runtime: TaskRuntime) -> None:
        self.runtime = runtime
        self._values: dict[str, Any] = {}
        self.arguments: Mapping[str, Any] = {}
        """The keywords of the task's function, once it is called. They hide no other key."""

    def __getitem__(self, name: str) -> Any:
        key = self.runtime.dag.context_keys.get(name)
        if name not in self:
            error = KeyError(name)
            if key is not None and self.runtime.workload.run.logical_date is None:
                error.add_note("This run has no logical date. Trigger it with one.")
            raise error
        if name not in self._values:
            is_computed = key is not None and key.exists(self.runtime)
            self._values[name] = key.compute(self) if key and is_computed else self.arguments[name]
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        if name in self._values:
            return self._values[name] is not _REMOVED
        key = self.runtime.dag.context_keys.get(name) if isinstance(name, str) else None
        return (key is not None and key.exists(self.runtime)) or name in self.arguments

    def __setitem__(self, name: str, value: Any) -> None:
        self._values[name] = value

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self._values[name] = _REMOVED

    def __iter__(self) -> Iterator[str]:
        names = {**self.runtime.dag.context_keys, **self.arguments, **self._values}
        return filter(self.__contains__, names)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<Context: {', '.join(self)}>"

    def copy(self) -> Context:
        duplicate = Context(self.runtime)
        duplicate._values, duplicate.arguments = self._values.copy(), self.arguments
        return duplicate

    __copy__ = copy

    def computed(self, name: str) -> Any:
        """The key's value if anything has used it; otherwise None."""
        return self._values.get(name)


current_context: ContextVar[Context] = ContextVar("current_context")


def get_current_context() -> Context:
    """The context of the task or callback that is running."""
    try:
        return current_context.get()
    except LookupError:
        raise RuntimeError(
            "There is no current context: get_current_context() works only while a task runs."
        ) from None


def runtime_of(task: BaseOperator, context: object) -> TaskRuntime:
    """The state of the running try, or one made up for a test that passes a dict or a mock."""
    own = context if type(context) is Context else current_context.get(None)
    if own is not None:
        return own.runtime
    made_up: TaskRuntime = outside.local("instances:runtime_around")(task, context)
    return made_up
