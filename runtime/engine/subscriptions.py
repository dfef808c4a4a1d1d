"""Wakes whatever waits on the runtime's own state, after the commit that changes it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING

from runtime.core.changes import Changes
from runtime.core.model import Node
from runtime.states import SKIPPED, SUCCESS
from runtime.stores.queries.runs import previous_run, statuses
from runtime.stores.tables.events import SIGNAL, SignalRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

Address = tuple[str, str, str]
"""A signal's name, DAG id and run id."""


class Subscriptions:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._watchers: dict[str, set[asyncio.Event]] = {}
        self._listeners: dict[Address, set[asyncio.Future[bytes]]] = {}
        self._past: set[asyncio.Task[None]] = set()
        self.looking = 0  # How many subscribers are reading the store just now.

    def publish(self, changes: Changes) -> None:
        if not self._watchers:
            return
        changed = {instance.node.run.row.dag_id for instance in changes.instances.values()}
        changed |= {run.row.dag_id for run in changes.runs.values()} | changes.dags.keys()
        for dag_id in changed:
            for watcher in self._watchers.get(dag_id, ()):
                watcher.set()

    async def changes(self, dag_id: str) -> AsyncGenerator[None]:
        watcher, watchers = asyncio.Event(), self._watchers.setdefault(dag_id, set())
        watchers.add(watcher)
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
            watchers.remove(watcher)
            if not watchers:
                del self._watchers[dag_id]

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

    def watch_past(self, nodes: list[Node]) -> None:
        for node in nodes:
            task = asyncio.create_task(self._await_past(node))
            self._past.add(task)
            task.add_done_callback(self._past.discard)

    async def close(self) -> None:
        for task in self._past:
            task.cancel()
        await asyncio.gather(*self._past, return_exceptions=True)

    async def _stored_signal(self, name: str, dag_id: str, run_id: str) -> bytes | None:
        clause = "WHERE name = ? AND dag_id IN (?, '') AND run_id IN (?, '') ORDER BY run_id DESC"
        self.looking += 1
        try:
            rows = await self._engine.db.select(SIGNAL, clause, name, dag_id, run_id)
        finally:
            self.looking -= 1
        return rows[0].payload if rows else None

    async def _await_past(self, node: Node) -> None:
        core = self._engine.core
        async with aclosing(self.changes(node.run.row.dag_id)) as changes:
            async for _ in changes:
                if node not in core.runs.blocked.get(node.run, ()):
                    return
                if await self._past_is_met(node):
                    self._engine.post(core.flow.past_met, node)
                    return

    async def _past_is_met(self, node: Node) -> bool:
        db, row, step = self._engine.db, node.run.row, node.step
        manual = row.kind == "manual" or not node.run.plan.spec.schedule.catchup
        previous = await previous_run(db, row.dag_id, row.logical_date or 0, manual=manual)
        if previous is None:
            return True
        steps = [step, *step.children] if step.spec.wait_for_downstream else [step]
        (status,) = await statuses(db, [previous], [each.task_id for each in steps])
        absent = [SKIPPED if previous.ended_at is not None else "none"]  # It lacks that task.
        found = (state for each in steps for state in status.tasks.get(each.task_id, absent))
        return all(state in (SUCCESS, SKIPPED) for state in found)
