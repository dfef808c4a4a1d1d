"""A digest of the values that an import gave its tasks, wherever those came from.

It is part of a file's revision, so a process drops its import once a rescan gives other values.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from runtime.loading.digests import digest
from runtime.sdk.model.dag import BaseDAG
from runtime.sdk.model.groups import TaskGroup
from runtime.sdk.model.node import TaskNode

_PLAIN = frozenset({str, bytes, int, float, bool, type(None)})
# Many files compute their dates from the time of import, and the spec carries those.
_SKIPPED = frozenset(
    {"start_date", "end_date", "default_args", "own_default_args", "dag_semantics"}
)
_DEEPEST = 12


def arguments_digest(dags: Iterable[BaseDAG], modules: Collection[ModuleType], root: str) -> str:
    """`modules` are the folder's own, whose globals count if a task uses them."""
    values = _Values(modules)
    for dag in dags:
        for holder in (dag, *dag.tasks):
            values.add([value for name, value in vars(holder).items() if name not in _SKIPPED], 0)
    return digest(ascii(values.found).replace(ascii(root)[1:-1], "").encode())


def given_digest(dag: BaseDAG) -> str:
    """The same for a DAG object. Running its tasks does not change it, so it can be taken late."""
    values = _Given(())
    for task in dag.tasks:
        names = *task.template_fields, "python_callable", "partial_kwargs", "expansion"
        values.add([vars(task).get(name) for name in names], 0)
    return digest(ascii(values.found).encode())


class _Values:
    """Owns a list of the plain values that can be reached from others, in a steady order."""

    def __init__(self, modules: Collection[ModuleType]) -> None:
        self.found: list[object] = []
        self._modules = {module.__name__: vars(module) for module in modules}
        self._seen: dict[int, object] = {}  # It keeps them alive, or an id could come again.

    def add(self, values: Iterable[Any], depth: int) -> None:
        for value in values:
            if type(value) in _PLAIN:
                self.found.append(value)
            elif depth < _DEEPEST and id(value) not in self._seen:
                self._seen[id(value)] = value
                with suppress(Exception):  # An object of the user's may refuse to be looked at.
                    self.add(self._parts(value), depth + 1)
                self.found.append(...)

    def _parts(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if issubclass(kind, list | tuple):
            return value  # type: ignore[no-any-return]
        if issubclass(kind, dict):
            return [*value, *value.values()]
        if issubclass(kind, set | frozenset):
            return sorted(ascii(item) for item in value if type(item) in _PLAIN)
        if kind is FunctionType:
            return self._used_by(value)
        if kind is MethodType:
            return value.__self__, value.__func__
        if kind is functools.partial:
            return value.func, value.args, value.keywords
        if issubclass(kind, type):
            is_own = value.__module__ in self._modules
            return [*value.__bases__, *_public(vars(value))] if is_own else ()
        if issubclass(kind, TaskNode | TaskGroup | BaseDAG | ModuleType):
            return ()
        is_standard = kind.__module__.partition(".")[0] in sys.stdlib_module_names
        if (is_standard or not getattr(value, "__dict__", None)) and "0x" not in repr(value):
            return [repr(value)]
        return kind, *vars(value).values()

    def _used_by(self, function: FunctionType) -> Iterator[Any]:
        yield from (cell.cell_contents for cell in function.__closure__ or ())
        if function.__module__ not in self._modules:
            return
        yield function.__defaults__, function.__kwdefaults__
        names = sorted(set(_names_in(function.__code__)))
        holders = self._modules.values()  # Any of them, for `helper.VALUE`.
        yield from (holder[name] for holder in holders for name in names if name in holder)


class _Given(_Values):
    """Of what a function closes over, only plain values count: the rest is a process's state."""

    def _used_by(self, function: FunctionType) -> Iterator[Any]:
        return (value for value in super()._used_by(function) if type(value) in _PLAIN)


def _public(attributes: Any) -> list[Any]:
    return [value for name, value in attributes.items() if not name.startswith("__")]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
