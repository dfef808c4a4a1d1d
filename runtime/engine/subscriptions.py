"""Wakes whatever waits on the runtime's own state, after the commit that changes it."""

from __future__ import annotations

import asyncio
from bisect import bisect_left
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from math import inf
from typing import TYPE_CHECKING

from msgspec import Struct

from runtime.core.changes import Changes
from runtime.core.containment import contain
from runtime.core.model import TaskInRun
from runtime.core.past import awaited_tasks, follows_manual_runs, left_work_undone, went_well
from runtime.states import SKIPPED
from runtime.stores.background import cancel_and_wait, in_background
from runtime.stores.queries.leader import signals_for
from runtime.stores.queries.reader import rows_with
from runtime.stores.queries.runs import previous_run, statuses
from runtime.stores.tables.events import SignalRow
from runtime.stores.tables.runs import TASK, RunRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

Address = tuple[str, str, str]
"""A signal's name, DAG id and run id."""


class Span(Struct):
    """The logical dates of the runs that a subscriber cares about, both ends included."""

    since: float
    until: float


class Subscriptions:
    """Owns those who wait for a signal, for another DAG, or for a previous run."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._watchers: dict[str, dict[asyncio.Event, Span | None]] = {}
        self._listeners: dict[Address, set[asyncio.Future[bytes]]] = {}
        self._past: set[asyncio.Task[None]] = set()
        self.looking = 0  # How many subscribers are reading the store just now.

    def publish(self, changes: Changes) -> None:
        if not self._watchers:
            return
        changed: dict[str, list[float]] = {dag_id: [] for dag_id in changes.dags}
        runs = {instance.task.run for instance in changes.instances.values()}
        for run in runs.union(changes.runs.values()):
            date = run.row.logical_date
            changed.setdefault(run.row.dag_id, []).append(inf if date is None else date)
        for dag_id, dates in changed.items():
            dates = [*sorted(dates), inf]
            for watcher, span in self._watchers.get(dag_id, {}).items():
                if span is None or dates[bisect_left(dates, span.since)] <= span.until:
                    watcher.set()

    def wake(self, dag_id: str) -> None:
        """Runs of the DAG were stored that the core has never had."""
        for watcher in self._watchers.get(dag_id, ()):
            watcher.set()

    async def changes(self, dag_id: str, span: Span | None = None) -> AsyncGenerator[None]:
        watcher, watchers = asyncio.Event(), self._watchers.setdefault(dag_id, {})
        watchers[watcher] = span
        try:
            while True:
                self.looking += 1
                try:
                    yield
                finally:
                    self.looking -= 1
                await watcher.wait()
                watcher.clear()
        finally:
            del watchers[watcher]
            if not watchers:
                del self._watchers[dag_id]

    def count_listeners(self, signal: SignalRow) -> int:
        return len(self._listeners.get((signal.name, signal.dag_id, signal.run_id), ()))

    def deliver(self, signal: SignalRow) -> None:
        for listener in self._listeners.get((signal.name, signal.dag_id, signal.run_id), ()):
            if not listener.done():
                listener.set_result(signal.payload)

    async def signal(self, name: str, dag_id: str, run_id: str) -> bytes:
        listener: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        addresses = {(name, dag_id, run_id), (name, "", "")}
        for address in addresses:
            self._listeners.setdefault(address, set()).add(listener)
        try:
            return await self._stored_signal(name, dag_id, run_id) or await listener
        finally:
            for address in addresses:
                self._listeners[address].remove(listener)
                if not self._listeners[address]:
                    del self._listeners[address]

    def watch_past(self, tasks: list[TaskInRun]) -> None:
        for task in tasks:
            blame = partial(self._blame, task)
            waiter = in_background(self._await_past(task), "runtime depends_on_past", blame)
            self._past.add(waiter)
            waiter.add_done_callback(self._past.discard)

    async def close(self) -> None:
        await cancel_and_wait(self._past)

    def _blame(self, task: TaskInRun, error: Exception) -> None:
        self._engine.tick.post(contain, self._engine.core, error, task)

    async def _stored_signal(self, name: str, dag_id: str, run_id: str) -> bytes | None:
        self.looking += 1
        try:
            rows = await signals_for(self._engine.db, name, dag_id, run_id)
        finally:
            self.looking -= 1
        return rows[0].payload if rows else None

    async def _await_past(self, task: TaskInRun) -> None:
        """Only runs from the previous one on are watched, or n waiting runs would cost n²."""
        core, row = self._engine.core, task.run.row
        span = Span(-inf, row.logical_date or 0)
        manual = follows_manual_runs(task.run)
        async with aclosing(self.changes(row.dag_id, span)) as changes:
            async for _ in changes:
                if task not in core.runs.blocked.get(task.run, ()):
                    return
                span.since = -inf  # Until it is known which run is the previous one.
                past = await previous_run(self._engine.db, row.dag_id, span.until, manual=manual)
                span.since = past.logical_date or 0 if past else -inf
                if past is None or await self._is_met(task, past):
                    if past and task.indexed.spec.depends_on_past:
                        self._engine.tick.post(core.consumption.past_met, task, past)
                    self._engine.tick.post(core.flow.past_met, task)
                    return

    async def _is_met(self, task: TaskInRun, previous: RunRow) -> bool:
        db = self._engine.db
        (status,) = await statuses(db, [previous], awaited_tasks(task.indexed))
        if not went_well(task.indexed, previous, status.tasks):
            return False
        for task_id in (name for name, states in status.tasks.items() if SKIPPED in states):
            skipped = await rows_with(db, TASK, run=previous.id, task_id=task_id, state=SKIPPED)
            if left_work_undone(task.run, skipped):
                return False
        return True
