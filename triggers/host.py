"""What the engine gives a running trigger: the clock, connections and its own state."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Collection, Sequence
from contextvars import ContextVar
from math import inf
from typing import Any, Protocol

from msgspec import Struct

Span = tuple[float, float]
"""Logical dates, both ends included."""

EVER: Span = -inf, inf
"""It also holds the runs that have no logical date."""


class ConnectionData(Struct, omit_defaults=True):
    """How to reach an outside system. `extra` is JSON text."""

    conn_id: str
    conn_type: str | None = None
    host: str | None = None
    schema: str | None = None
    login: str | None = None
    password: str | None = None
    port: int | None = None
    extra: str | None = None
    description: str | None = None


class RunStatus(Struct):
    """A run's state, with the states of the instances of each task that was asked about.

    A task that has not started has no entry. A mapped task with indexes still to start has
    `"none"` among its states.
    """

    run_id: str
    logical_date: float | None
    state: str
    tasks: dict[str, list[str]] = {}


class Input(Struct, frozen=True, array_like=True, gc=False):
    """A run, or a task of it, on whose end a wait was decided."""

    dag_id: str
    run_id: str
    task_id: str  # Empty for the whole run.
    date: float | None  # None if only the run with that id would do.
    accepts: tuple[str, ...]  # The states that end the wait well.
    until: float | None = None  # With it, no run but any that appears from `date` to this one.


class OtherDags(Protocol):
    """What is committed about any DAG."""

    async def runs(
        self,
        dag_id: str,
        *,
        since: float | None = None,
        until: float | None = None,
        run_id: str | None = None,
        task_ids: Sequence[str] = (),
    ) -> list[RunStatus]:
        """The DAG's runs with `since <= logical date <= until`, in order of creation."""

    async def expected_runs(self, dag_id: str, since: float, until: float) -> list[float] | None:
        """The logical dates that the DAG's timetable gives in that span; None if it has none."""

    async def task_ids(self, dag_id: str, group_id: str | None = None) -> list[str] | None:
        """The tasks of a DAG or of one of its groups; None if there is no such DAG or group."""

    async def project(self, dag_id: str) -> str | None:
        """None if there is no such DAG."""


class Host(OtherDags, Protocol):
    """Times are seconds since the epoch on the runtime's clock, which tests can replace."""

    def now(self) -> float: ...

    async def sleep_until(self, moment: float) -> None: ...

    async def sleep(self, seconds: float) -> None:
        """Wait for a span, which a step of the clock makes no longer or shorter."""

    async def connection(self, conn_id: str) -> ConnectionData:
        """Raise `LookupError` if there is no such connection."""

    async def signal(self, name: str, dag_id: str, run_id: str) -> Any:
        """Wait for the signal, sent to that run or to all, and return its payload."""

    def changes(
        self, dag_id: str, spans: Collection[Span] = (EVER,), run_ids: Collection[str] = ()
    ) -> AsyncGenerator[object]:
        """Yield at once, then after each commit that deploys the DAG or changes a run of it.

        Only runs count that have a logical date in one of the spans, or one of the ids.
        """


current_host: ContextVar[Host] = ContextVar("current_host")
