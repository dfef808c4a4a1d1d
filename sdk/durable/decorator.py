"""`@step`: a function whose result is recorded, so that it runs once though its task runs again."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, TypeVar, cast, overload
from weakref import WeakSet

from runtime.sdk.codec.names import loaded
from runtime.sdk.durable.calls import RunningStep, current_step, journal_if_any
from runtime.sdk.exceptions import ArgumentError
from runtime.sdk.support.awaiting import is_async_callable, is_pending
from runtime.sdk.support.dates import to_seconds

F = TypeVar("F", bound=Callable[..., Any])

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

defined: WeakSet[StepSpec] = WeakSet()
"""The steps of this process, for a test that replaces one."""


class StepSpec:
    """Owns a step's function and options."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None,
        retries: int,
        delays: tuple[float, float, float],
        ignore: frozenset[str],
    ) -> None:
        self.function = function  # A test may put another here.
        inner = function.func if isinstance(function, functools.partial) else function
        self.name: str = name or getattr(inner, "__name__", type(inner).__name__)
        self.origin = None if name else _origin_of(inner)  # A given name says which it is.
        self.retries, self._delays, self._ignore = retries, delays, ignore
        self._signature = inspect.signature(function) if ignore else None
        if self._signature and (unknown := sorted(ignore - self._signature.parameters.keys())):
            raise ArgumentError(
                f"The step {self.name!r} has no parameter {unknown[0]!r} to ignore."
            )
        defined.add(self)

    def is_namesake_of(self, origin: str | None) -> bool:
        """Whether another function is there, and not this one before a deploy moved it."""
        if not origin or not self.origin or origin == self.origin:
            return False
        if "<locals>" in origin:
            return any(other.origin == origin for other in list(defined))
        return _origin_of(loaded(origin)) == origin

    def delay_after(self, failures: int) -> float:
        first, factor, longest = self._delays
        try:
            return min(first * factor ** (failures - 1), longest)
        except OverflowError:
            return longest

    def identity(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        """The arguments that tell one call from another."""
        if self._signature:
            given = self._signature.bind(*args, **kwargs).arguments
            return (), {k: v for k, v in given.items() if k not in self._ignore}
        return args, kwargs

    async def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = self.function(*args, **kwargs)
        return await result if is_pending(result) else result


def _origin_of(function: Any) -> str | None:
    path = getattr(function, "__qualname__", None)
    return path and f"{getattr(function, '__module__', None)}:{path}"


@overload
def step(function: F, /) -> F: ...
@overload
def step(
    *,
    name: str | None = None,
    retries: int = 0,
    retry_delay: float | timedelta = 0.5,
    retry_backoff: float = 2.0,
    max_retry_delay: float | timedelta = 3600.0,
    ignore: str | Iterable[str] = (),
) -> Callable[[F], F]: ...
def step(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    retries: int = 0,
    retry_delay: float | timedelta = 0.5,
    retry_backoff: float = 2.0,
    max_retry_delay: float | timedelta = 3600.0,
    ignore: str | Iterable[str] = (),
) -> F | Callable[[F], F]:
    """Record the function's result in the task that calls it. Outside a task it is a plain call.

    `ignore` names parameters, such as a client, whose values do not tell one call from another.
    """
    delays = to_seconds(retry_delay), float(retry_backoff), to_seconds(max_retry_delay)
    if type(retries) is not int or retries < 0:
        raise ArgumentError(f"A step's retries must be a whole number from 0, not {retries!r}.")
    if min(delays) < 0 or retry_backoff < 1:
        raise ArgumentError("A step's delays must be at least 0, and its retry_backoff at least 1.")
    if name is not None and not (isinstance(name, str) and name.isprintable()):
        raise ArgumentError(f"A step's name must be printable text, not {name!r}.")
    ignored = frozenset([ignore] if isinstance(ignore, str) else ignore)

    def decorate(function: F) -> F:
        yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
        if yields or not callable(function):
            raise ArgumentError(
                f"@step takes a function that returns its result, not {function!r}."
            )
        spec = StepSpec(function, name=name, retries=retries, delays=delays, ignore=ignored)
        wrapper = _awaited(spec) if is_async_callable(function) else _blocking(spec)
        return cast(F, functools.wraps(function)(wrapper))

    return decorate if function is None else decorate(function)


def _awaited(spec: StepSpec) -> Callable[..., Any]:
    async def call(*args: Any, **kwargs: Any) -> Any:
        if current_step.get():
            return await spec.call(args, kwargs)
        if journal := journal_if_any():
            return await journal.step(spec, args, kwargs)
        token = current_step.set(RunningStep(spec.name, ""))
        try:
            return await spec.call(args, kwargs)
        finally:
            current_step.reset(token)

    return call


def _blocking(spec: StepSpec) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if current_step.get():
            return spec.function(*args, **kwargs)
        if journal := journal_if_any():
            return journal.step_blocking(spec, args, kwargs)
        token = current_step.set(RunningStep(spec.name, ""))
        try:
            return spec.function(*args, **kwargs)
        finally:
            current_step.reset(token)

    return call
