"""Declares a function to be an operation: who may call it, and what the audit trail says of it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Final, NamedTuple, TypeVar, cast

from runtime.operations.about import About, an_owner, everything
from runtime.principal import Principal, Role, covers

if TYPE_CHECKING:
    from runtime.operations import Operations

F = TypeVar("F", bound=Callable[..., Any])

ANYONE: Final = None
VIEWER: Final = "viewer"
OPERATOR: Final = "operator"
ADMIN: Final = "admin"


class Need(NamedTuple):
    """The least role that may call an operation, and what they must have it on."""

    role: Role | None
    about: About

    def require_possible(self, principal: Principal) -> None:
        """Refuse one whom no arguments would let through."""
        if self.role and self.about is everything:
            principal.require(self.role)
        elif self.role:
            principal.require_somewhere(OPERATOR if self.about is an_owner else self.role)


_needs: dict[Callable[..., Any], Need] = {}


def operation(
    *, role: Role | None, about: About = everything, audit: str | None = None, detail: str = ""
) -> Callable[[F], F]:
    """`role` is the least that may call it, and `about` says on what. Python callers have all.

    `audit` names the entry that is written once the call succeeds, and `detail` is formatted with
    the call's arguments. An operation that submits a command gives neither: the leader writes that
    entry in the same commit as the change.
    """

    def declare(function: F) -> F:
        declared = _audited(function, audit, detail) if audit else function
        if role:
            declared = _guarded(declared, role, about)
        _needs[declared] = Need(role, about)
        return cast(F, declared)

    return declare


def need_of(function: Callable[..., Any]) -> Need:
    if function not in _needs:
        raise TypeError(f"{function.__qualname__} has no role. Declare it with @operation.")
    return _needs[function]


def _guarded(function: Callable[..., Any], role: Role, about: About) -> Any:
    """Its first argument is the `Operations`, or has them as `_operations`."""

    async def check(subject: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        operations: Operations = getattr(subject, "_operations", subject)
        arguments = _arguments(function, subject, args, kwargs)
        if hasattr(subject, "dag_id"):
            arguments["dag_id"] = subject.dag_id
        await about(operations, role, arguments)

    async def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not covers(getattr(self, "_operations", self)._principal.role, role):
            await check(self, args, kwargs)
        return await function(self, *args, **kwargs)

    async def iterate(self: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        if not covers(getattr(self, "_operations", self)._principal.role, role):
            await check(self, args, kwargs)
        async with aclosing(function(self, *args, **kwargs)) as items:
            async for item in items:
                yield item

    return functools.wraps(function)(iterate if inspect.isasyncgenfunction(function) else call)


def _audited(function: Callable[..., Awaitable[Any]], action: str, detail: str) -> Any:
    @functools.wraps(function)
    async def audited(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = await function(self, *args, **kwargs)
        await self._audit(action, detail.format(**_arguments(function, self, args, kwargs)))
        return result

    return audited


_signature = functools.cache(inspect.signature)


def _arguments(
    function: Callable[..., Any], subject: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    call = _signature(function).bind(subject, *args, **kwargs)
    call.apply_defaults()
    return call.arguments
