"""`XComArg`: a task's future output, which makes an edge wherever it is passed."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Self, TypeVar

from runtime.sdk import codec
from runtime.sdk.exceptions import ArgumentError, XComNotFound
from runtime.sdk.model import scope
from runtime.sdk.model.argument_copier import Untestable
from runtime.sdk.model.lazy_xcoms import LazyXComSequence, TransformedSequence
from runtime.sdk.model.node import TaskNode, WorkScope
from runtime.sdk.model.wiring import Wirable
from runtime.sdk.protocol import CountXComs, GetItem, GetMapLength, GetXCom, ListXComs
from runtime.sdk.spec import EVERY_INSTANCE, RETURN_KEY, CombinedLength, Length, XComLength
from runtime.sdk.support.awaiting import is_async_callable

if TYPE_CHECKING:
    from runtime.sdk.model.operator import BaseOperator
    from runtime.sdk.model.task_runtime import TaskRuntime


R_co = TypeVar("R_co", covariant=True)

NOT_GIVEN: Any = object()

FORMATTED = re.compile(r"{{ task_instance\.xcom_pull\(task_ids='([^']+)', key=")
"""Finds the task of an output that was put in an f-string."""


class XComArg(Untestable, Wirable):
    """`XComArg(operator, key)` refers to what the operator pushes under the key."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return object.__new__(PlainXComArg if cls is XComArg else cls)

    def wired_nodes(self) -> Sequence[Wirable]:
        return [task for task, _ in self.iter_references()]

    def _refuse_test(self) -> None:
        if all(task.dag_semantics.refuse_testing_outputs for task, _ in self.iter_references()):
            raise ArgumentError(
                f"{self!r} has no value until the DAG runs, so it cannot be tested or compared. "
                "To choose by its value, pass it to a `@task.branch` function. To ask whether "
                "there is an output at all, write `is not None`."
            )

    def __iter__(self) -> NoReturn:
        raise ArgumentError(
            f"{self!r} has no value until the DAG runs, so it cannot be unpacked or looped over. "
            "Use `.expand()`, or pass it to a task."
        )

    def map(self, f: Callable[[Any], Any]) -> Any:
        """Apply a plain function to each item, inside the task that reads it."""
        if not callable(f) or is_async_callable(f) or hasattr(f, "operator_class"):
            raise ArgumentError(
                f"map() takes a plain function, not {f!r}. To map a task, expand it."
            )
        return _Map(self, f)

    def zip(self, *others: XComArg, fillvalue: Any = NOT_GIVEN) -> Any:
        """Pair items by position. A mapped task's instance that left no value gives None."""
        return _Zip((self, *others), fillvalue)

    def concat(self, *others: XComArg) -> Any:
        return _Concat((self, *others))

    def with_gaps(self) -> XComArg:
        """The same, with an item for each input of a mapped task: None if it led to no value."""
        return self

    async def filled(self, runtime: TaskRuntime) -> list[bool]:
        """For each item of what `with_gaps` gave, whether it is no gap."""
        return [True] * len(await self.items(runtime))

    async def filled_before(self, runtime: TaskRuntime, place: int) -> int:
        """How many of those before a place are no gap, in a task that is mapped over them."""
        return place

    def length(self) -> Length:
        """How many items it has, in terms that the engine can work out."""
        raise NotImplementedError

    def count(self, runtime: TaskRuntime) -> int:
        """That number, in a task that is mapped over it."""
        raise NotImplementedError

    async def item(self, runtime: TaskRuntime, position: int) -> Any:
        raise NotImplementedError

    async def items(self, runtime: TaskRuntime) -> Sequence[Any]:
        value = await self.fetch(runtime)
        if isinstance(value, dict):
            return list(value.items())
        if isinstance(value, Sequence) and not isinstance(value, str | bytes):
            return value
        raise TypeError(f"{self!r} must be a list, a tuple or a dict, not {type(value).__name__}.")


class PlainXComArg(XComArg, Generic[R_co]):
    """One key of one task. Calling a `@task` function returns this."""

    def __init__(self, operator: BaseOperator, key: str = RETURN_KEY) -> None:
        if not isinstance(operator, TaskNode) or not isinstance(key, str):
            raise ArgumentError(
                f"An XCom is named by an operator and a text key, not by {operator!r} and {key!r}."
            )
        self.operator = operator
        self.key = key

    def __getitem__(self, key: str) -> AnyOutput[Any]:
        """Another key of the same task, such as one of its `multiple_outputs`."""
        return AnyOutput(self.operator, key)

    def __repr__(self) -> str:
        key = "" if self.key == RETURN_KEY else f", {self.key!r}"
        return f"XComArg({self.operator.task_id!r}{key})"

    def __str__(self) -> str:
        """A template, so that an f-string gives the value when the task runs."""
        self.operator.is_formatted = True
        pull = f"task_ids={self.operator.task_id!r}, key={self.key!r}"
        here = scope.group_for()
        group = here and here.dag.semantics.formatted_outputs_are_wired and here.mapped_group
        if group and group.expansion is self.operator.expansion:
            pull += ", map_indexes=task_instance.map_index"
        return "{{ task_instance.xcom_pull(" + pull + ") }}"

    def as_setup(self) -> Self:
        self.operator.as_setup()
        return self

    def as_teardown(
        self, *, setups: Any = None, on_failure_fail_dagrun: bool | None = None
    ) -> Self:
        self.operator.as_teardown(setups=setups, on_failure_fail_dagrun=on_failure_fail_dagrun)
        return self

    def __enter__(self) -> WorkScope:
        return self.operator.__enter__()

    def __exit__(self, *error: object) -> None:
        self.operator.__exit__(*error)

    def iter_references(self) -> Iterator[tuple[BaseOperator, str]]:
        yield self.operator, self.key

    def _is_many(self, runtime: TaskRuntime) -> bool:
        """Whether the reader gets the values of all instances: it is outside their mapped group."""
        expansion = self.operator.expansion
        return expansion is not None and not (runtime.task and runtime.task.expansion is expansion)

    async def items(self, runtime: TaskRuntime) -> Sequence[Any]:
        if self._is_many(runtime):
            return await LazyXComSequence.open(runtime, self.operator.task_id, self.key)
        return await super().items(runtime)

    async def fetch(self, runtime: TaskRuntime) -> Any:
        source = self.operator
        if self._is_many(runtime):
            values = await self.items(runtime)
            group = source.task_group and source.task_group.mapped_group
            is_none = group and not values and source.dag_semantics.empty_group_gives_none
            return None if is_none else values
        index = -1 if source.expansion is None else runtime.workload.map_index
        inputs = runtime.inputs if self.key == RETURN_KEY else None
        data = inputs.values.get((source.task_id, index)) if inputs else None
        data = data or await runtime.ask(GetXCom(source.task_id, self.key, index))
        if data is not None:
            return runtime.decode(data)
        if self.key == RETURN_KEY:
            return None
        remedy = "If it returns a dict with that key, give it `multiple_outputs=True`."
        if source.multiple_outputs:
            is_strict = source.dag_semantics.refuse_missing_output_keys
            whole = is_strict and await runtime.ask(GetXCom(source.task_id, RETURN_KEY, index))
            if not whole:  # It was skipped, say.
                return None
            remedy = f"It has {', '.join(map(repr, codec.readable(whole))):.300}."
        raise XComNotFound(
            f"Task {source.task_id!r} pushed no XCom with the key {self.key!r}. {remedy}"
        )

    def with_gaps(self) -> XComArg:
        is_by_index = self.operator.expansion and self.operator.dag_semantics.zip_by_index
        return _ByIndex(self) if is_by_index else self

    def length(self) -> Length:
        return XComLength(self.operator.task_id, self.key)

    def count(self, runtime: TaskRuntime) -> int:
        return runtime.length_of(self.operator.task_id, self.key)

    async def item(self, runtime: TaskRuntime, position: int) -> Any:
        if runtime.dag.xcom_backend and not self._is_many(runtime):
            return (await self.items(runtime))[position]  # The store may have only its address.
        task_id, inputs = self.operator.task_id, runtime.inputs if self.key == RETURN_KEY else None
        data = inputs.items.get((task_id, position)) if inputs else None
        return runtime.decode(data or await runtime.ask(GetItem(task_id, self.key, position)))


if TYPE_CHECKING:

    class AnyOutput(PlainXComArg[R_co], Any):  # type: ignore[misc]
        """An output that type checkers let pass for any value."""

else:
    AnyOutput = PlainXComArg


class _Derived(XComArg):
    """Made from other outputs by the task that reads it."""

    def __init__(self, parts: tuple[XComArg, ...]) -> None:
        for part in parts:
            if not isinstance(part, XComArg):
                raise ArgumentError(f"Only the outputs of tasks can be combined, not {part!r}.")
        self.parts = parts

    def __repr__(self) -> str:
        return f"{type(self).__name__[1:].lower()}({', '.join(map(repr, self.parts))})"

    def iter_references(self) -> Iterator[tuple[BaseOperator, str]]:
        for part in self.parts:
            yield from part.iter_references()

    def _lengths(self) -> tuple[Length, ...]:
        return tuple(part.length() for part in self.parts)


class _ByIndex(_Derived):
    """A mapped task's output in which each item stands at the place of its instance's input.

    That is its map index, unless the task is expanded over other mapped results: it has no
    instance where those have a gap, and its items then take their places.
    """

    def __init__(self, output: PlainXComArg[Any]) -> None:
        super().__init__((output,))
        self._task_id, self._key = output.operator.task_id, output.key
        expansion = output.operator.expansion
        source = expansion.sole_output if expansion else None
        places = source.with_gaps() if source is not None else None
        self._places = None if places is source else places

    def __repr__(self) -> str:
        return repr(self.parts[0])

    async def fetch(self, runtime: TaskRuntime) -> Any:
        values = await self.parts[0].fetch(runtime)
        if not isinstance(values, LazyXComSequence):  # The reader is in the same mapped group.
            return values
        by_index = dict(zip(values.indexes, [value async for value in values], strict=True))
        return [by_index.get(index) for index in await self._indexes(runtime)]

    async def filled(self, runtime: TaskRuntime) -> list[bool]:
        pushed = set(await runtime.ask(ListXComs(self._task_id, self._key)))
        return [index in pushed for index in await self._indexes(runtime)]

    async def instance_count(self, runtime: TaskRuntime) -> int:
        count: int = await runtime.ask(GetMapLength(self._task_id))
        return count

    async def _indexes(self, runtime: TaskRuntime) -> Sequence[int]:
        """The map index at each place, or -1 where there is no instance."""
        if self._places is None:
            return range(await self.instance_count(runtime))
        indexes = itertools.count()
        return [next(indexes) if filled else -1 for filled in await self._places.filled(runtime)]

    async def filled_before(self, runtime: TaskRuntime, place: int) -> int:
        index = await self._instances_before(runtime, place)
        count: int = await runtime.ask(CountXComs(self._task_id, self._key, index))
        return count

    async def _instances_before(self, runtime: TaskRuntime, place: int) -> int:
        return place if self._places is None else await self._places.filled_before(runtime, place)

    def length(self) -> Length:
        return self.parts[0].length()  # The engine counts the places: see `runtime.core.zips`.

    def count(self, runtime: TaskRuntime) -> int:
        if self._places is None:
            return runtime.length_of(self._task_id, EVERY_INSTANCE)
        return self._places.count(runtime)

    async def item(self, runtime: TaskRuntime, position: int) -> Any:
        index = await self._instances_before(runtime, position)
        if index == await self._instances_before(runtime, position + 1):
            return None
        data = await runtime.ask(GetXCom(self._task_id, self._key, index))
        return None if data is None else runtime.decode(data)


class _Map(_Derived):
    """What `output.map(function)` gives."""

    def __init__(self, source: XComArg, function: Callable[[Any], Any]) -> None:
        super().__init__((source,))
        self.function = function

    async def fetch(self, runtime: TaskRuntime) -> Any:
        return TransformedSequence(await self.parts[0].items(runtime), self.function)

    def with_gaps(self) -> XComArg:
        if (source := self.parts[0].with_gaps()) is self.parts[0]:
            return self
        return _Map(source, lambda item: None if item is None else self.function(item))

    async def filled(self, runtime: TaskRuntime) -> list[bool]:
        return await self.parts[0].filled(runtime)

    async def filled_before(self, runtime: TaskRuntime, place: int) -> int:
        return await self.parts[0].filled_before(runtime, place)

    def length(self) -> Length:
        return self.parts[0].length()

    def count(self, runtime: TaskRuntime) -> int:
        return self.parts[0].count(runtime)

    async def item(self, runtime: TaskRuntime, position: int) -> Any:
        return self.function(await self.parts[0].item(runtime, position))


class _Zip(_Derived):
    """What `output.zip(...)` gives."""

    def __init__(self, parts: tuple[XComArg, ...], fillvalue: Any) -> None:
        super().__init__(parts)
        self.parts = tuple(part.with_gaps() for part in parts)
        self.fillvalue = fillvalue

    async def fetch(self, runtime: TaskRuntime) -> Any:
        columns = [await part.items(runtime) for part in self.parts]
        await self._refuse_shift(runtime, list(map(len, columns)))
        if self.fillvalue is NOT_GIVEN:
            return list(zip(*columns, strict=False))
        return list(itertools.zip_longest(*columns, fillvalue=self.fillvalue))

    def length(self) -> Length:
        return CombinedLength("min" if self.fillvalue is NOT_GIVEN else "max", self._lengths())

    def count(self, runtime: TaskRuntime) -> int:
        pick = min if self.fillvalue is NOT_GIVEN else max
        return pick(part.count(runtime) for part in self.parts)

    async def item(self, runtime: TaskRuntime, position: int) -> Any:
        sizes = [part.count(runtime) for part in self.parts]
        await self._refuse_shift(runtime, sizes)
        row = [
            await part.item(runtime, position) if position < size else self.fillvalue
            for part, size in zip(self.parts, sizes, strict=True)
        ]
        return tuple(row)

    async def _refuse_shift(self, runtime: TaskRuntime, sizes: list[int]) -> None:
        """A list that is as long as a part would be without its gaps was most likely made so."""
        if len(set(sizes)) == 1:
            return
        for part, size in zip(self.parts, sizes, strict=True):
            while isinstance(part, _Map):
                part = part.parts[0]
            count = await part.instance_count(runtime) if isinstance(part, _ByIndex) else 0
            if 0 < count < size and count in sizes:
                raise ValueError(
                    f"{self!r} cannot tell which items belong together. {part!r} has {count} "
                    f"instances for {size} inputs, as some results above it were None or "
                    f"skipped, and another part has {count} items. Zip it with the first "
                    "inputs or with those results, or have the task return its input too."
                )


class _Concat(_Derived):
    """What `output.concat(...)` gives."""

    async def fetch(self, runtime: TaskRuntime) -> Any:
        return [item for part in self.parts for item in await part.items(runtime)]

    def with_gaps(self) -> XComArg:
        parts = tuple(part.with_gaps() for part in self.parts)
        return self if parts == self.parts else _Concat(parts)

    async def filled(self, runtime: TaskRuntime) -> list[bool]:
        return [filled for part in self.parts for filled in await part.filled(runtime)]

    async def filled_before(self, runtime: TaskRuntime, place: int) -> int:
        total = 0
        for part in self.parts:
            if within := min(place, part.count(runtime)):
                total += await part.filled_before(runtime, within)
                place -= within
        return total

    def length(self) -> Length:
        return CombinedLength("sum", self._lengths())

    def count(self, runtime: TaskRuntime) -> int:
        return sum(part.count(runtime) for part in self.parts)

    async def item(self, runtime: TaskRuntime, position: int) -> Any:
        for part in self.parts[:-1]:
            if position < part.count(runtime):
                return await part.item(runtime, position)
            position -= part.count(runtime)
        return await self.parts[-1].item(runtime, position)
