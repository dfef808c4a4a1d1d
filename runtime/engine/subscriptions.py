"""Wakes whatever waits on the runtime's own state, after the commit that changes it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable, Collection, Iterator
from contextlib import aclosing, contextmanager
from functools import partial
from math import inf
from typing import TYPE_CHECKING

from runtime.core.changes import Changes
from runtime.core.containment import contain
from runtime.core.listeners import Address
from runtime.core.model import TaskInRun
from runtime.core.past import awaited_tasks, follows_manual_runs, left_work_undone, went_well
from runtime.engine.signal_sensors import SignalSensors
from runtime.engine.watchers import Watcher, Watchers
from runtime.states import SKIPPED
from runtime.stores.background import Background, cancel_and_wait
from runtime.stores.queries.reader import row_with, rows_with
from runtime.stores.queries.runs import previous_run, statuses
from runtime.stores.queries.signals import signals_for
from runtime.stores.tables.events import BACKFILL, SignalRow
from runtime.stores.tables.runs import TASK, RunRow
from runtime.stores.waiters import Waiters
from runtime.triggers.host import Span

if TYPE_CHECKING:
    from runtime.engine.engine import Engine


class Subscriptions:
    """Owns those who wait for a signal, for another DAG, or for a previous run."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._watchers: dict[str, Watchers] = {}
        self._listeners: Waiters[Address, asyncio.Future[bytes]] = Waiters()
        self._past = Background()
        self._sensors = SignalSensors(engine)
        self._readers = 0
        self.looks = Background()  # They read the store for waits that have no code running.

    @property
    def is_looking(self) -> bool:
        """Whether the store is being read for any wait just now."""
        return bool(self._readers or self.looks)

    def publish(self, changes: Changes) -> None:
        if not self._watchers:
            return
        runs = {instance.task.run for instance in changes.instances.values()}
        rows = [run.row for run in runs.union(changes.runs.values())]
        for row in rows:
            self.wake_for(row.dag_id, row.run_id, row.logical_date)
        for dag_id in {row.dag_id for row in rows}.union(changes.dags):
            watchers = self._watchers.get(dag_id)
            if watchers and watchers.definition != (definition := self._definition(dag_id)):
                watchers.definition = definition
                watchers.wake_all()

    def wake_for(self, dag_id: str, run_id: str, logical_date: float | None) -> None:
        if watchers := self._watchers.get(dag_id):
            watchers.wake(run_id, logical_date)

    def wake(self, dag_id: str) -> None:
        """Runs of the DAG were stored or deleted without passing through the core."""
        if watchers := self._watchers.get(dag_id):
            watchers.wake_all()

    async def changes(
        self, dag_id: str, spans: Collection[Span], run_ids: Collection[str] = ()
    ) -> AsyncGenerator[Callable[[Collection[Span]], None]]:
        """Yield at once and after each change. What is yielded sets other spans to watch."""
        if dag_id not in self._watchers:
            self._watchers[dag_id] = Watchers(self._definition(dag_id))
        watcher, watchers = Watcher(), self._watchers[dag_id]
        watchers.aim(watcher, spans, run_ids)
        try:
            while True:
                with self._reading():
                    yield partial(watchers.aim, watcher)
                await watcher.news.wait()
                watcher.news.clear()
        finally:
            watchers.remove(watcher)
            if not watchers.all:
                del self._watchers[dag_id]

    def _definition(self, dag_id: str) -> object:
        """Not the whole row, which changes with each run that its schedule makes."""
        dag = self._engine.core.dags.get(dag_id)
        return dag and (dag.row.version, dag.row.project, dag.row.retired, dag.schedule)

    def count_listeners(self, signal: SignalRow) -> int:
        address = signal.name, signal.dag_id, signal.run_id
        sensors = self._engine.core.waits.sensors.at(address)
        return len(sensors) + len(self._listeners.of(address))

    def deliver(self, signal: SignalRow) -> None:
        self._sensors.deliver(signal)
        for listener in self._listeners.of((signal.name, signal.dag_id, signal.run_id)):
            if not listener.done():
                listener.set_result(signal.payload)

    async def signal(self, name: str, dag_id: str, run_id: str) -> bytes:
        listener: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        with self._listeners.waiting(listener, *{(name, dag_id, run_id), (name, "", "")}):
            with self._reading():
                stored = await signals_for(self._engine.db, name, dag_id, run_id)
            return stored[0].payload if stored else await listener

    def watch_past(self, tasks: list[TaskInRun]) -> None:
        for task in tasks:
            blame = partial(self._blame, task)
            self._past.start(self._await_past(task), "runtime depends_on_past", blame)

    async def close(self) -> None:
        await cancel_and_wait(self._past | self.looks)

    def _blame(self, task: TaskInRun, error: Exception) -> None:
        self._engine.tick.post(contain, self._engine.core, error, task)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        self._readers += 1
        try:
            yield
        finally:
            self._readers -= 1

    async def _await_past(self, task: TaskInRun) -> None:
        """Only runs from the previous one on are watched, or n waiting runs would cost n²."""
        core, row = self._engine.core, task.run.row
        until = row.logical_date or 0
        manual = follows_manual_runs(task.run)
        async with aclosing(self.changes(row.dag_id, ())) as changes:
            async for watch in changes:
                if task not in core.runs.blocked.get(task.run, ()):
                    return
                watch([(-inf, until)])  # Until it is known which run is the previous one.
                past = await previous_run(self._engine.db, row.dag_id, until, manual=manual)
                watch([(past.logical_date or 0 if past else -inf, until)])
                if past is None or await self._is_met(task, past):
                    if past and task.indexed.spec.depends_on_past:
                        self._engine.tick.post(core.consumption.past_met, task, past)
                    self._engine.tick.post(core.flow.past_met, task)
                    return

    async def _is_met(self, task: TaskInRun, previous: RunRow) -> bool:
        db, run = self._engine.db, task.run
        backfill = await row_with(db, BACKFILL, id=run.row.backfill) if run.starts_afresh else None
        if backfill and (previous.logical_date or 0) < backfill.first_date:
            return True
        (status,) = await statuses(db, [previous], awaited_tasks(task.indexed))
        if not went_well(task.indexed, previous, status.tasks):
            return False
        for task_id in (name for name, states in status.tasks.items() if SKIPPED in states):
            skipped = await rows_with(db, TASK, run=previous.id, task_id=task_id, state=SKIPPED)
            if left_work_undone(run, skipped):
                return False
        return True
