"""Works out once how to make a fresh copy of an argument, with its references filled in.

Containers and plain records are copied, so that what one try changes no other sees. Any other
object, such as a client or a lock, is shared.
"""

from __future__ import annotations

import copy
import sys
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from traceback import walk_stack
from types import FrameType, SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

from msgspec import Struct

from runtime.sdk.exceptions import ArgumentError
from runtime.sdk.location import author_frame
from runtime.sdk.model.node import TaskNode
from runtime.sdk.support.awaiting import drive
from runtime.sdk.support.checks import SCALARS, no_effect
from runtime.sdk.support.semantics import current_semantics

if TYPE_CHECKING:
    from collections.abc import Mapping

    from runtime.sdk.model.operator import BaseOperator
    from runtime.sdk.model.task_runtime import TaskRuntime

Maker = Callable[[Sequence[Any]], Any]


class Reference:
    """Stands in an argument for a value that exists only when the task runs."""

    is_resolvable = True
    is_from_trigger = False

    def iter_references(self) -> Iterator[tuple[BaseOperator, str]]:
        """The tasks and keys that it reads."""
        return iter(())

    async def fetch(self, runtime: TaskRuntime) -> Any:
        raise NotImplementedError

    def resolve(self, context: Mapping[str, Any]) -> Any:
        return drive(self.fetch(context["ti"].runtime.blocking()))


class Untestable(Reference):
    """Notices an author's `if` on it, which would go the same way in every run."""

    def __bool__(self) -> bool:
        self._refuse_test_by(sys._getframe(1))
        return True

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str | int | float):
            self._refuse_test_by(sys._getframe(1))
        return self is other or NotImplemented

    __hash__ = object.__hash__

    def _refuse_test_by(self, frame: FrameType) -> None:
        """An operator that is being built may look at what it was given."""
        names = (each.f_globals.get("__name__") for each, _ in walk_stack(frame))
        if frame is author_frame() and "runtime.sdk.model.constructor" not in names:
            self._refuse_test()

    def _refuse_test(self) -> None:
        raise NotImplementedError


class Placeholder(Untestable):
    """What a `@dag` or mapped `@task_group` function gets for an argument."""

    name: str

    def __repr__(self) -> str:
        return f"<{self.name}, known only when the DAG runs>"

    def _refuse_test(self) -> None:
        no_effect(self._too_early(), current_semantics.get())

    def __iter__(self) -> NoReturn:
        raise ArgumentError(self._too_early())

    def __getitem__(self, key: object) -> NoReturn:
        raise ArgumentError(self._too_early())

    def _too_early(self) -> str:
        return (
            f"{self.name!r} has no value until the DAG runs. Pass it to a task, and use it there."
        )


class LiteralValue(Reference):
    """A value that is already here, and that templates must leave alone."""

    def __init__(self, value: Any) -> None:
        self.value = value

    async def fetch(self, runtime: TaskRuntime) -> Any:
        return self.value

    def resolve(self, context: Mapping[str, Any]) -> Any:
        return self.value


def literal(value: Any) -> Any:
    """Keep a value in a template field from being rendered or taken for a file's name."""
    return LiteralValue(value)


class ArgumentCopier:
    """`make(values)` gives the copy, where `values` answer `references` in order."""

    __slots__ = ("_hidden", "_known", "_path", "is_constant", "make", "references")

    def __init__(self, value: Any, known: Container[int] = ()) -> None:
        """Objects whose `id` is in `known` become `LiteralValue` references."""
        self.references: list[Reference] = []
        self._known = known
        self._hidden: tuple[int, ...] = ()  # Positions of references where no template looks.
        self._path: set[int] = set()
        maker = self._maker(value)
        del self._path, self._known  # A DAG keeps a copier or two for each of its tasks.
        self.is_constant = maker is None
        self.make: Maker = maker or (lambda _: value)

    def make_shielded(self, values: Sequence[Any]) -> Any:
        """The copy to render next: rendering unwraps the values, and does not look inside."""
        return self.make(
            [v if n in self._hidden else LiteralValue(v) for n, v in enumerate(values)]
        )

    def _maker(self, value: Any) -> Maker | None:
        """None if the value can be shared as it is."""
        if id(value) in self._known:
            value = LiteralValue(value)
        if type(value) in SCALARS or id(value) in self._path:
            return None
        if isinstance(value, Reference):
            self.references.append(value)
            return itemgetter(len(self.references) - 1)
        self._path.add(id(value))
        maker = self._container_maker(value) or self._record_maker(value)
        self._path.remove(id(value))
        return maker

    def _parts(self, parts: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Maker]]:
        return [(key, maker) for key, part in parts if (maker := self._maker(part))]

    def _container_maker(self, value: Any) -> Maker | None:
        if isinstance(value, dict):
            return _refill(value, self._parts(value.items()))
        if isinstance(value, list):
            return _refill(value, self._parts(enumerate(value)))
        if isinstance(value, bytearray | deque):
            return _refill(value, [])
        if not isinstance(value, tuple | set | frozenset):
            return None
        first, parts = len(self.references), self._parts(enumerate(value))
        if not parts and not isinstance(value, set):
            return None
        if type(value) is tuple and all(isinstance(part, Reference) for part in value):
            return partial(_sliced, slice(first, len(self.references)))  # A usual call's arguments.
        return partial(_rebuilt, getattr(value, "_make", type(value)), _refill(list(value), parts))

    def _record_maker(self, value: Any) -> Maker | None:
        names = _record_fields(value)
        if not names:
            return None
        rendered = getattr(value, "template_fields", ())
        parts = self._parts((name, getattr(value, name, None)) for name in rendered)
        first_hidden = len(self.references)
        parts += self._parts((n, getattr(value, n, None)) for n in names if n not in rendered)
        self._hidden += tuple(range(first_hidden, len(self.references)))

        def make(values: Sequence[Any]) -> Any:
            record = copy.copy(value)
            for name, maker in parts:
                setattr(record, name, maker(values))
            return record

        return make


def _refill(value: Any, parts: list[tuple[Any, Maker]]) -> Maker:
    if type(value) is dict and not value:
        return _empty_dict
    return partial(_refilled, value, tuple(parts))


def _empty_dict(values: Sequence[Any]) -> dict[Any, Any]:
    return {}


def _refilled(value: Any, parts: Iterable[tuple[Any, Maker]], values: Sequence[Any]) -> Any:
    fresh = value.copy() if type(value) is dict or type(value) is list else copy.copy(value)
    for key, maker in parts:
        fresh[key] = maker(values)
    return fresh


def _sliced(part: slice, values: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(values[part])


def _rebuilt(build: Callable[[Any], Any], items: Maker, values: Sequence[Any]) -> Any:
    return build(items(values))


def _record_fields(value: Any) -> Iterable[str]:
    """The fields of an object that is mutable, plain data; none for any other."""
    kind = type(value)
    if isinstance(value, type | TaskNode):
        return ()
    if isinstance(value, Struct):
        return () if value.__struct_config__.frozen else value.__struct_fields__
    if hasattr(kind, "__dataclass_fields__"):
        return () if kind.__dataclass_params__.frozen else tuple(kind.__dataclass_fields__)
    if hasattr(kind, "__pydantic_fields__"):
        return () if kind.model_config.get("frozen") else tuple(kind.__pydantic_fields__)
    if kind is SimpleNamespace:
        return tuple(vars(value))
    return tuple(getattr(kind, "template_fields", ()))


def tasks_read_by(value: Any) -> list[BaseOperator]:
    """The tasks whose XComs are referred to anywhere inside the value."""
    if type(value) in SCALARS:
        return []
    return [task for part in ArgumentCopier(value).references for task, _ in part.iter_references()]
