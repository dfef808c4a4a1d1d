"""Run your own DAGs in tests: the real engine, a throwaway store, and a clock that you move."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from datetime import timedelta
from heapq import heappop, heappush
from itertools import count
from typing import TYPE_CHECKING, Any, cast

from runtime.clock import Clock
from runtime.embedded import Runtime
from runtime.errors import InvalidInput, suggestion
from runtime.local.scratch import ScratchStore, temporary_folder
from runtime.operations.base import When
from runtime.sdk.connection import Connection
from runtime.sdk.durable.decorator import defined
from runtime.sdk.operators.replacing import replaced, replaced_step
from runtime.sdk.support.dates import to_moment, to_seconds
from runtime.sdk.workloads import RunTrigger
from runtime.stores.background import wait_at_most

if TYPE_CHECKING:
    from runtime.embedded import Deployable
    from runtime.engine.engine import Engine
    from runtime.engine.supervisor import Supervisor
    from runtime.local.instances import LocalRun
    from runtime.sdk import DAG

QUIET_TURNS = 6
"""How many turns of the loop must pass with nothing to do: news takes a few to reach the engine."""


class _Alarm:
    """A call that is due when the virtual clock reaches its moment."""

    def __init__(self, ring: Callable[[], object]) -> None:
        self.ring: Callable[[], object] | None = ring

    def cancel(self) -> None:
        self.ring = None


class VirtualClock(Clock):
    """Stands still until it is advanced.

    Advancing waits for running tasks, but for at most `patience` real seconds each, so that a task
    which never ends can still be timed out.
    """

    def __init__(self, start: When = "2030-01-01T00:00:00Z", patience: float = 10.0) -> None:
        self.patience = patience
        self._now = to_moment(start, "UTC")
        self._alarms: list[tuple[float, int, _Alarm]] = []
        self._serial = count()
        self._runtimes: list[Supervisor] = []
        self._first_seen: dict[int, float] = {}

    def now(self) -> float:
        return self._now

    def alarm(self, moment: float, ring: Callable[[], object]) -> _Alarm:
        alarm = _Alarm(ring)
        heappush(self._alarms, (moment, next(self._serial), alarm))
        return alarm

    def attach(self, runtime: object) -> None:
        self._runtimes.append(cast("Supervisor", runtime))

    def detach(self, runtime: object) -> None:
        self._runtimes.remove(cast("Supervisor", runtime))

    async def advance(self, span: timedelta | float = 0) -> None:
        """Move on, stopping at each moment when something is due until it is done."""
        await self._run_until(self._now + to_seconds(span))

    async def advance_to(self, moment: When) -> None:
        await self._run_until(to_moment(moment, "UTC"))

    async def _run_until(self, end: float) -> None:
        if end < self._now:
            raise InvalidInput("The clock cannot go back. Make a new one with an earlier start.")
        await self._settle()
        while self._alarms and self._alarms[0][0] <= end:
            self._now = max(self._now, self._alarms[0][0])
            if self._ring_all_due():
                await self._settle()
        self._now = end

    def _ring_all_due(self) -> bool:
        """A task whose moment has come counts as working, so none may be left asleep."""
        rang = False
        while self._alarms and self._alarms[0][0] <= self._now:
            if ring := heappop(self._alarms)[2].ring:
                ring()
                rang = True
        return rang

    async def _settle(self) -> None:
        quiet = 0
        while quiet < QUIET_TURNS:
            await asyncio.sleep(0)
            quiet += 1
            for engine in [each.services.engine for each in self._runtimes]:
                if engine and not engine.tick.resting.is_set():
                    quiet = 0
                    await wait_at_most(0.1, engine.tick.resting)
                elif engine and self._is_working(engine):
                    quiet = 0
                    await self._briefly(engine)

    def _is_working(self, engine: Engine) -> bool:
        sleepers, now = engine.dispatcher.notices.sleepers, time.monotonic()
        working = [
            key
            for key, dispatch in engine.core.dispatches.active.items()
            if not isinstance(dispatch.workload, RunTrigger) and sleepers.get(key, 0) <= self._now
        ]
        self._first_seen = {key: self._first_seen.get(key, now) for key in working}
        is_awaited = any(now - since < self.patience for since in self._first_seen.values())
        return is_awaited or engine.subscriptions.is_looking or engine.core.freshness.is_reporting

    async def _briefly(self, engine: Engine) -> None:
        """Let quick tasks end without a real sleep; give slow ones the processor."""
        for _ in range(QUIET_TURNS):
            await asyncio.sleep(0)
            if not engine.tick.resting.is_set():
                return
        await asyncio.sleep(0.001)


@contextlib.asynccontextmanager
async def sandbox(
    *dags: Deployable,
    clock: VirtualClock | None = None,
    replace: Mapping[str, Callable[..., Any]] | None = None,
    **settings: Any,
) -> AsyncIterator[Runtime]:
    """A started runtime on a store that is deleted afterwards.

    `replace` gives tasks of DAG objects another body while it lasts, by task id or by
    `dag_id.task_id`. A function task's stand-in gets its arguments; any other gets the context.
    A name that is no task's may be a step's, whose stand-in gets its arguments.
    """
    with temporary_folder() as folder, _replacing(replace, dags):
        url = settings.pop("db", f"sqlite:///{folder}/state.db")
        settings.setdefault("shutdown_grace", 0)
        async with Runtime(url, dags, clock=clock, **settings) as runtime:
            await runtime.loaded()
            yield runtime


class Sandbox:
    """What pytest's fixture `sandbox` gives. It owns nothing but the store of one test."""

    def __init__(self, store: ScratchStore) -> None:
        self._store = store

    def __call__(
        self, *dags: Deployable, **options: Any
    ) -> contextlib.AbstractAsyncContextManager[Runtime]:
        """As the function `sandbox`, on this test's store."""
        return sandbox(*dags, db=self._store.settings.db, **options)

    def run(
        self, dag: DAG, *, replace: Mapping[str, Callable[..., Any]] | None = None, **options: Any
    ) -> LocalRun:
        """As `dag.test(**options)`, with other bodies for some tasks."""
        with _replacing(replace, [dag]):
            run: LocalRun = dag.test(**options)
        return run

    def set_variable(self, key: str, value: str) -> None:
        self._store.call(self._store.session.vault.set_variable(key, value))

    def set_connection(self, conn_id: str, uri: str) -> None:
        """`uri` may also be the connection's JSON."""
        connection = Connection.parse(conn_id, uri).to_data()
        self._store.call(self._store.session.vault.set_connection(connection))


@contextlib.contextmanager
def _replacing(
    bodies: Mapping[str, Callable[..., Any]] | None, dags: Iterable[Deployable]
) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for name, body in (bodies or {}).items():
            objects = [dag for dag in dags if not isinstance(dag, str | os.PathLike)]
            steps = [step for step in defined if step.name == name]
            if steps and objects and not any(name in dag.task_dict for dag in objects):
                for step in steps:
                    undo.enter_context(replaced_step(step, body, objects))
                continue
            for task in _tasks_named(name, dags):
                undo.enter_context(replaced(task, body))
        yield


def _tasks_named(name: str, dags: Iterable[Deployable]) -> list[Any]:
    known: dict[str, list[Any]] = {}
    for dag in dags:
        if not isinstance(dag, str | os.PathLike):
            for task_id, task in dag.task_dict.items():
                known.setdefault(task_id, []).append(task)
                known.setdefault(f"{dag.dag_id}.{task_id}", []).append(task)
    if name not in known:
        remedy = suggestion(name, known, "Import its DAG and pass the object, not a path.")
        raise InvalidInput(f"There is no task {name!r} to replace. {remedy}")
    return known[name]
