"""What a task or group is mapped over, and how one instance finds its own arguments."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any

from runtime.sdk.exceptions import ArgumentError
from runtime.sdk.model import scope
from runtime.sdk.model.argument_copier import ArgumentCopier, Placeholder, Reference
from runtime.sdk.model.preparing import prepare_value
from runtime.sdk.model.xcom_arg import NOT_GIVEN, XComArg
from runtime.sdk.spec import RETURN_KEY, CombinedLength, FixedLength, Length
from runtime.sdk.support.checks import no_effect
from runtime.sdk.support.semantics import current_semantics

if TYPE_CHECKING:
    from runtime.sdk.model.operator import BaseOperator
    from runtime.sdk.model.task_runtime import TaskRuntime


class Literal:
    """Items written in the DAG file, behind the methods that an `XComArg` has for mapping."""

    def __init__(self, items: Sequence[Any] | Mapping[Any, Any]) -> None:
        self.items = list(items.items() if isinstance(items, Mapping) else items)

    def length(self) -> Length:
        return FixedLength(len(self.items))

    def count(self, runtime: TaskRuntime) -> int:
        return len(self.items)

    async def item(self, runtime: TaskRuntime, position: int) -> Any:
        if position >= len(self.items):
            raise IndexError(
                f"This run has an index {position}, but the list that the task is mapped over "
                f"has been cut to {len(self.items)} items since the run began."
            )
        return self.items[position]


def _source(what: str, value: object) -> XComArg | Literal:
    if isinstance(value, XComArg):
        return value
    if isinstance(value, Sequence | Mapping) and not isinstance(value, str | bytes):
        return Literal(value)
    if isinstance(value, MappedArgument) and (group := scope.group_for()):
        group.refuse_nested_mapping(f"The argument {value.name!r}")
    remedy = " Make it a list." if isinstance(value, Sized | Iterator) else ""
    remedy = " Pass it through partial()." if isinstance(value, str) else remedy
    raise ArgumentError(
        f"{what} must be a list, a dict or a task's output, not {type(value).__name__}.{remedy}"
    )


class Expansion:
    """The input of `expand` or `expand_kwargs`."""

    names: Sequence[str] | None = None
    """The arguments that it gives; None if only its items say."""

    def __init__(self, sources: Sequence[XComArg | Literal]) -> None:
        self.sources = sources
        references = ArgumentCopier(
            [s.items if isinstance(s, Literal) else s for s in sources]
        ).references
        self.tasks = [task for part in references for task, _ in part.iter_references()]
        self.has_trigger_text = any(part.is_from_trigger for part in references)

    def length(self) -> Length:
        lengths = tuple(source.length() for source in self.sources)
        return lengths[0] if len(lengths) == 1 else CombinedLength("product", lengths)

    @property
    def sole_output(self) -> XComArg | None:
        """The output whose items are the instances, one for one."""
        first, *others = self.sources
        return first if isinstance(first, XComArg) and not others else None

    @property
    def written(self) -> Iterator[tuple[str, Any]]:
        """The values that stand in the DAG file, by argument. Only these are rendered."""
        raise NotImplementedError

    async def arguments(self, runtime: TaskRuntime) -> tuple[dict[str, Any], set[str]]:
        """This instance's arguments, and which of them are as the author wrote them."""
        raise NotImplementedError

    async def argument(self, runtime: TaskRuntime, name: str) -> tuple[Any, bool]:
        """One of those arguments, or `NOT_GIVEN`, and whether it is as the author wrote it."""
        arguments, written = await self.arguments(runtime)
        return arguments.get(name, NOT_GIVEN), name in written


class Product(Expansion):
    """Every combination of the arguments' items. The last argument varies fastest."""

    names: Sequence[str]

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        if not arguments:
            raise ArgumentError("expand() needs at least one argument to map over.")
        self.names = list(arguments)
        super().__init__([_source(f"{k} in expand()", v) for k, v in arguments.items()])
        self._places = {  # Each one's source, those that vary faster, and whether it starts over.
            name: (self.sources[place], self.sources[place + 1 :], place > 0)
            for place, name in enumerate(self.names)
        }

    @property
    def written(self) -> Iterator[tuple[str, Any]]:
        for name, source in zip(self.names, self.sources, strict=True):
            if isinstance(source, Literal):
                yield name, source.items

    async def arguments(self, runtime: TaskRuntime) -> tuple[dict[str, Any], set[str]]:
        found = {name: await self.argument(runtime, name) for name in self.names}
        return {k: v for k, (v, _) in found.items()}, {k for k in found if found[k][1]}

    async def argument(self, runtime: TaskRuntime, name: str) -> tuple[Any, bool]:
        position, (source, faster, wraps) = runtime.workload.map_index, self._places[name]
        for each in faster:
            position //= each.count(runtime)
        if wraps:
            position %= source.count(runtime)
        return await source.item(runtime, position), type(source) is Literal


class Rows(Expansion):
    """One dict of arguments for each instance."""

    def __init__(self, rows: object) -> None:
        source = _source("The argument of expand_kwargs()", rows)
        for row in source.items if isinstance(source, Literal) else ():
            if not isinstance(row, Mapping | XComArg):
                raise ArgumentError(f"expand_kwargs() takes a list of dicts, but one is {row!r}.")
        super().__init__([source])

    @property
    def written(self) -> Iterator[tuple[str, Any]]:
        for row in self.sources[0].items if isinstance(self.sources[0], Literal) else ():
            if isinstance(row, Mapping):
                yield from row.items()

    async def arguments(self, runtime: TaskRuntime) -> tuple[dict[str, Any], set[str]]:
        row = await self.sources[0].item(runtime, runtime.workload.map_index)
        is_written = isinstance(self.sources[0], Literal) and not isinstance(row, XComArg)
        if isinstance(row, XComArg):
            row = await row.fetch(runtime)
        if not isinstance(row, Mapping) or not all(isinstance(name, str) for name in row):
            raise TypeError(
                "expand_kwargs() takes a list of dicts with text keys, but item "
                f"{runtime.workload.map_index} is another {type(row).__name__}."
            )
        return dict(row), set(row) if is_written else set()


class _Mapped(Reference):
    """Stands in a mapped task's argument for the value that is its instance's own."""

    def __init__(self, expansion: Expansion) -> None:
        self.expansion = expansion

    def iter_references(self) -> Iterator[tuple[BaseOperator, str]]:
        return ((task, RETURN_KEY) for task in self.expansion.tasks)


class MappedArgument(_Mapped, Placeholder):
    """The item that one instance of a mapped task or group gets for one argument."""

    default = NOT_GIVEN

    def __init__(self, expansion: Expansion, name: str, *, renders: bool) -> None:
        super().__init__(expansion)
        self.name = name
        self.renders = renders
        self.is_from_trigger = expansion.has_trigger_text

    def __format__(self, spec: str) -> str:
        no_effect(self._too_early(), current_semantics.get())
        return repr(self)

    async def fetch(self, runtime: TaskRuntime) -> Any:
        value, is_written = await self.expansion.argument(runtime, self.name)
        if value is NOT_GIVEN:
            value, is_written = self.default, True
        if value is NOT_GIVEN:
            index = runtime.workload.map_index
            raise TypeError(f"Item {index} of expand_kwargs() has no {self.name!r}.")
        return await prepare_value(value, runtime, renders=self.renders) if is_written else value


class MappedKeywords(_Mapped):
    """All keyword arguments of a function under `expand_kwargs`."""

    def __init__(
        self, expansion: Expansion, fixed: dict[str, Any], inherited: dict[str, Any], strict: bool
    ) -> None:
        """`fixed` are from `partial`, and `inherited` from `default_args`."""
        super().__init__(expansion)
        self.fixed = fixed
        self.inherited = inherited
        self.strict = strict

    def iter_references(self) -> Iterator[tuple[BaseOperator, str]]:
        yield from super().iter_references()
        for reference in ArgumentCopier(self.fixed).references:
            yield from reference.iter_references()

    async def fetch(self, runtime: TaskRuntime) -> Any:
        arguments, written = await self.expansion.arguments(runtime)
        if self.strict:
            refuse_repeats(self.fixed, arguments)
        literal = {k: v for k, v in (self.inherited | self.fixed).items() if k not in arguments}
        literal |= {name: arguments[name] for name in written}
        return arguments | await prepare_value(literal, runtime)


def refuse_repeats(fixed: Mapping[str, Any], mapped: Mapping[str, Any]) -> None:
    if repeated := ", ".join(repr(name) for name in mapped if name in fixed):
        raise ArgumentError(f"{repeated} is already fixed by partial(). Give it only once.")


def expand_task(task: BaseOperator, expansion: Expansion) -> None:
    """Make a task that has just been built run once for each item."""
    for source in expansion.tasks:
        source.precede(task)
    if task.task_group is not None:
        task.task_group.refuse_nested_mapping(f"Task {task.task_id!r}")
    task.expansion = expansion
