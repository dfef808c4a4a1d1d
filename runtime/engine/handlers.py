"""Registers the function that applies each command, with what the inbox must do around it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from runtime.commands import Command

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

C = TypeVar("C", bound=Command[Any])
F = TypeVar("F", bound=Callable[..., Awaitable[Any]])


class Audit(NamedTuple):
    """What the audit trail says of a command, beside who sent it and when."""

    action: str
    dag_id: str | None = None
    run_id: str | None = None
    detail: str | None = None


class Handler(NamedTuple):
    """One use of `handles`."""

    apply: Callable[[Engine, Any], Awaitable[Any]]
    reads_store: bool
    revives_runs: bool
    audit: Callable[[Any], Audit] | None


HANDLERS: dict[type[Command[Any]], Handler] = {}


def handles(
    command: type[C],
    *,
    reads_store: bool = False,
    revives_runs: bool = False,
    audit: Callable[[C], Audit] | None = None,
) -> Callable[[F], F]:
    """Declare `async def apply(engine, command)`, which returns the command's answer.

    With `reads_store`, all earlier changes are committed first. With `revives_runs`, no cleaner
    deletes a finished run between its read and its commit. `audit` gives the entry that is written
    if it succeeds. A handler whose entries depend on what it finds calls `inbox.audit` instead.
    """

    def register(apply: F) -> F:
        HANDLERS[command] = Handler(apply, reads_store, revives_runs, audit)
        return apply

    return register
