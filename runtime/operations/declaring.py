"""Declares a function to be an operation: who may call it, and what the audit trail says of it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Final, Literal, TypeVar, cast, get_args

F = TypeVar("F", bound=Callable[..., Any])

Role = Literal["viewer", "operator", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)
"""Each may do all that the ones before it may."""

ANYONE: Final = None
VIEWER: Final = "viewer"
OPERATOR: Final = "operator"
ADMIN: Final = "admin"

_roles: dict[Callable[..., Any], Role | None] = {}


def operation(*, role: Role | None, audit: str | None = None, detail: str = "") -> Callable[[F], F]:
    """`role` is the least that may call it through the API. Python callers hold the database.

    `audit` names the entry that is written once the call succeeds, and `detail` is formatted with
    the call's arguments. An operation that submits a command gives neither: the leader writes that
    entry in the same commit as the change.
    """

    def declare(function: F) -> F:
        declared = cast(F, _audited(function, audit, detail)) if audit else function
        _roles[declared] = role
        return declared

    return declare


def role_of(function: Callable[..., Any]) -> Role | None:
    if function not in _roles:
        raise TypeError(f"{function.__qualname__} has no role. Declare it with @operation.")
    return _roles[function]


def _audited(function: Callable[..., Awaitable[Any]], action: str, detail: str) -> Any:
    @functools.wraps(function)
    async def audited(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = await function(self, *args, **kwargs)
        call = inspect.signature(function).bind(self, *args, **kwargs)
        call.apply_defaults()
        await self._audit(action, detail.format(**call.arguments))
        return result

    return audited
