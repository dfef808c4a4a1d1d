"""How type checkers see the call of a task, and what it gives. None of this changes what runs.

An output should pass for its value, so that edges are checked, and also have `>>` and `map`.
Python cannot say "both" of any class, so the builtin ones each get a class here, and an output
of any other type is said to be its value.
"""

# The first overload that fits is meant, which mypy takes for a mistake.
# mypy: disable-error-code="overload-overlap, overload-cannot-match"

from __future__ import annotations

from collections.abc import Callable, Coroutine, Sequence
from enum import Enum
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Protocol,
    TypeVar,
    Unpack,
    overload,
)

from runtime.sdk.model.xcom_arg import AnyOutput, PlainXComArg

if TYPE_CHECKING:
    from runtime.sdk.model.decorator import Task
    from runtime.sdk.model.instance import TaskInstance
    from runtime.sdk.model.options import TaskOptions

P = ParamSpec("P")
R = TypeVar("R")
K = TypeVar("K")
Out = TypeVar("Out")
Out_co = TypeVar("Out_co", covariant=True)
F_co = TypeVar("F_co", covariant=True)
Flag = TypeVar("Flag", bound=bool | None)
Choice = TypeVar("Choice", bound=Enum)
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")

if TYPE_CHECKING:

    class StrOutput(PlainXComArg[str], str): ...  # type: ignore[misc]

    class IntOutput(PlainXComArg[int], int): ...

    class FloatOutput(PlainXComArg[float], float): ...

    class ListOutput(PlainXComArg[list[R]], list[R]): ...  # type: ignore[misc]

    class DictOutput(PlainXComArg[dict[K, R]], dict[K, R]): ...  # type: ignore[misc]

    Async = Callable[P, Coroutine[Any, Any, R]]

    class TakesTi(Protocol):
        """A function with the keyword-only parameter `ti`."""

        def __call__(self, *args: Any, ti: Any, **kwargs: Any) -> Any: ...


class Calls(Generic[P, F_co, Out_co]):
    """Owns the signatures of a call. It may leave out what the context or a resource fills."""

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Out_co: ...
    @overload
    def __call__(self) -> Out_co: ...
    @overload
    def __call__(self: Calls[..., Callable[Concatenate[A, ...], Any], Out], a: A, /) -> Out: ...
    @overload
    def __call__(
        self: Calls[..., Callable[Concatenate[A, B, ...], Any], Out], a: A, b: B, /
    ) -> Out: ...
    @overload
    def __call__(
        self: Calls[..., Callable[Concatenate[A, B, C, ...], Any], Out], a: A, b: B, c: C, /
    ) -> Out: ...
    @overload
    def __call__(
        self: Calls[..., Callable[Concatenate[A, B, C, D, ...], Any], Out],
        a: A,
        b: B,
        c: C,
        d: D,
        /,
    ) -> Out: ...
    @overload
    def __call__(self: Calls[..., TakesTi, Out], /, **kwargs: Any) -> Out: ...
    @overload
    def __call__(
        self: Calls[..., Callable[Concatenate[TaskInstance, ...], Any], Out], /, **kwargs: Any
    ) -> Out: ...
    @overload
    def __call__(
        self: Calls[..., Callable[Concatenate[Any, TaskInstance, ...], Any], Out], /, **kwargs: Any
    ) -> Out: ...
    @overload
    def __call__(
        self: Calls[..., Callable[Concatenate[Any, Any, TaskInstance, ...], Any], Out],
        /,
        **kwargs: Any,
    ) -> Out: ...
    @overload
    def __call__(
        self: Calls[..., Callable[Concatenate[A, Any, TaskInstance, ...], Any], Out],
        a: A,
        /,
        **kwargs: Any,
    ) -> Out: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any:  # type: ignore[misc]
        return self._call(args, kwargs)

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


class Decorator(Protocol):
    """Works bare or with the operator's arguments, on `def` or `async def`."""

    @overload
    def __call__(self, function: Task[P, R, Out], /) -> Task[P, R, Out]: ...
    @overload
    def __call__(self, function: Async[P, Flag], /) -> Task[P, Flag, AnyOutput[Flag]]: ...
    @overload
    def __call__(self, function: Async[P, Choice], /) -> Task[P, Choice, Choice]: ...
    @overload
    def __call__(self, function: Async[P, str], /) -> Task[P, str, StrOutput]: ...
    @overload
    def __call__(self, function: Async[P, int], /) -> Task[P, int, IntOutput]: ...
    @overload
    def __call__(self, function: Async[P, float], /) -> Task[P, float, FloatOutput]: ...
    @overload
    def __call__(self, function: Async[P, list[R]], /) -> Task[P, list[R], ListOutput[R]]: ...
    @overload
    def __call__(
        self, function: Async[P, dict[K, R]], /
    ) -> Task[P, dict[K, R], DictOutput[K, R]]: ...
    @overload
    def __call__(self, function: Async[P, R], /) -> Task[P, R, R]: ...
    @overload
    def __call__(self, function: Callable[P, Flag], /) -> Task[P, Flag, AnyOutput[Flag]]: ...
    @overload
    def __call__(self, function: Callable[P, Choice], /) -> Task[P, Choice, Choice]: ...
    @overload
    def __call__(self, function: Callable[P, str], /) -> Task[P, str, StrOutput]: ...
    @overload
    def __call__(self, function: Callable[P, int], /) -> Task[P, int, IntOutput]: ...
    @overload
    def __call__(self, function: Callable[P, float], /) -> Task[P, float, FloatOutput]: ...
    @overload
    def __call__(self, function: Callable[P, list[R]], /) -> Task[P, list[R], ListOutput[R]]: ...
    @overload
    def __call__(
        self, function: Callable[P, dict[K, R]], /
    ) -> Task[P, dict[K, R], DictOutput[K, R]]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R, R]: ...
    @overload
    def __call__(
        self, function: Callable[P, Any], /, **options: Unpack[TaskOptions]
    ) -> Task[P, Any, AnyOutput[Any]]: ...
    @overload
    def __call__(self, **options: Unpack[TaskOptions]) -> Decorator: ...
