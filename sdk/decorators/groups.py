"""`@task_group`: a function whose tasks form a group each time it is called."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, ParamSpec, TypeVar, overload

from runtime.sdk.exceptions import ArgumentError
from runtime.sdk.model.decorator import Decorated
from runtime.sdk.model.groups import TaskGroup
from runtime.sdk.model.mapping import Expansion, MappedArgument, Product, Rows
from runtime.sdk.model.wiring import connect
from runtime.sdk.support.calling import parameters_of
from runtime.sdk.support.checks import check_names

P = ParamSpec("P")
R = TypeVar("R")

_OPTIONS = parameters_of(TaskGroup).keywords


class GroupFactory(Decorated, Generic[P, R]):
    """A call gives what the function returns or, if that is None, the group."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        built: R = self._build(args, self.fixed | kwargs)
        return built

    def expand(self, **mapped: Any) -> R:
        """Run the group once for each combination of items, each index on its own."""
        self._check_keywords(mapped)
        return self._expand(Product(mapped), mapped)

    def expand_kwargs(self, kwargs: Any) -> R:
        """Run the group once for each dict of arguments."""
        parameters = parameters_of(self.function)
        if parameters.takes_any_keyword:
            raise ArgumentError(f"expand_kwargs() needs {self.name}() to name all its parameters.")
        return self._expand(Rows(kwargs), [n for n in parameters.keywords if n not in self.fixed])

    def _expand(self, expansion: Expansion, names: Iterable[str]) -> R:
        declared = parameters_of(self.function).signature.parameters
        items = {name: MappedArgument(expansion, name, renders=False) for name in names}
        for name in items.keys() & declared.keys():
            if declared[name].default is not inspect.Parameter.empty:
                items[name].default = declared[name].default
        built: R = self._build((), self.fixed | items, expansion)
        return built

    def _build(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], expansion: Expansion | None = None
    ) -> Any:
        check_names(f"@task_group on {self.name}()", self.kwargs, _OPTIONS)
        doc = inspect.cleandoc(self.function.__doc__ or "")
        options: dict[str, Any] = {"group_id": self.name, "tooltip": doc, **self.kwargs}
        options.setdefault("add_suffix_on_collision", True)
        with TaskGroup(**options) as group:
            if expansion is not None:
                group.map_over(expansion)
            returned = self.function(*args, **kwargs)
        if expansion is not None:
            connect(expansion.tasks, group)
        return group if returned is None else returned


class _GroupDecorator:
    """The type of `task_group(...)`: a function that returns None gives its group."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options

    @overload
    def __call__(self, function: Callable[P, None], /) -> GroupFactory[P, TaskGroup]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> GroupFactory[P, R]: ...
    @overload
    def __call__(self, group_id: str = ..., **options: Any) -> _GroupDecorator: ...
    def __call__(self, *args: Any, **options: Any) -> Any:
        if args and not isinstance(args[0], str):
            return GroupFactory(args[0], self._options | options)
        return _GroupDecorator(options | ({"group_id": args[0]} if args else {}))


task_group = _GroupDecorator({})
