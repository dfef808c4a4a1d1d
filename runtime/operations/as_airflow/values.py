"""Airflow's states, ids and dates for ours."""

from __future__ import annotations

import uuid
from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime, timedelta
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, TypeVar

from runtime.operations.base import LONGEST_PAGE, When, require_choice
from runtime.queries.records import Page, when
from runtime.states import CANCELLED, FAILED, INTERRUPTED, NONE, RUN_STATES, TASK_STATES

if TYPE_CHECKING:
    from runtime.operations import Operations

T = TypeVar("T")
Json = dict[str, Any]

VERSIONS = {2: "2.11.2", 3: "3.3.2"}
DEFAULT_POOL = "default_pool"
STATES_OF_RUNS = RUN_STATES - {CANCELLED}
STATES_OF_TASKS = TASK_STATES - {CANCELLED} | {"removed", "restarting", "awaiting_input"}

_STATES = {NONE: None, CANCELLED: FAILED, INTERRUPTED: FAILED}


def state_of(ours: str) -> str | None:
    return _STATES.get(ours, ours)


def our_states(theirs: Iterable[str | None], known: frozenset[str]) -> list[str]:
    """Those of ours that show as one of Airflow's."""
    states = [NONE if state in (None, "no_status") else str(state).lower() for state in theirs]
    for state in states:
        require_choice("state", state, known)
    return [*states, CANCELLED] if FAILED in states else states


def moment(operations: Operations, name: str, value: When | None) -> datetime | None:
    """Airflow reads a date without a zone in the default one, and never in a DAG's."""
    return when(operations._moment(name, value))


async def all_pages(
    listing: Callable[..., Awaitable[Page[T]]], size: int = LONGEST_PAGE
) -> list[T]:
    part = await listing(limit=size)
    found = part.items
    while part.next:
        part = await listing(limit=size, after=part.next)
        found += part.items
    return found


def number_for(name: str) -> int:
    """Where Airflow has a row's number, and we have only a name. JavaScript holds it exactly."""
    return int.from_bytes(blake2b(name.encode(), digest_size=6).digest())


def uuid_for(*names: object) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, repr(names)))


def seconds_between(start: datetime | None, end: datetime | None) -> float | None:
    return (end - start).total_seconds() if start and end else None


def time_delta(seconds: float | None) -> Json | None:
    if seconds is None:
        return None
    span = timedelta(seconds=seconds)
    parts = {"days": span.days, "seconds": span.seconds, "microseconds": span.microseconds}
    return {"__type": "TimeDelta", **parts}


def unknown(names: str) -> Json:
    """Fields that Airflow always sends, and that have no value here."""
    return dict.fromkeys(names.split())
