"""Wakes the durable waits for a signal or a child, after the commit that may end them."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from runtime.core.changes import Changes
from runtime.core.listeners import Address
from runtime.core.waits import END_OF_RUN
from runtime.sdk.steps import Step
from runtime.sdk.workloads import RunInfo
from runtime.states import SUCCESS
from runtime.stores.background import wait_at_most
from runtime.stores.queries.runs import runs_by_name
from runtime.stores.queries.steps import queued_signals
from runtime.stores.waiters import Waiters

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

LONGEST_WATCH = 5.0
"""Less than a remote worker waits for an answer."""


def addresses_of(run: RunInfo, waits: Iterable[Step]) -> set[Address]:
    return {
        (step.name, run.dag_id, run.run_id)
        if step.kind == "receive"
        else (END_OF_RUN, step.name, step.target or "")
        for step in waits
        if step.kind in ("receive", "call")
    }


class StepWaits:
    """Owns the bodies that wait while they still run. The core has those that were put aside.

    A wait is registered first and the store is read afterwards, so nothing falls between.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._watchers = Waiters[Address, asyncio.Event]()

    def close(self) -> None:
        for watchers in self._watchers.values():  # A body that goes on asks the next leader.
            for watcher in watchers:
                watcher.set()

    def count(self, address: Address) -> int:
        aside = self._engine.core.waits.listeners.at(address)
        return len(aside) + len(self._watchers.of(address))

    def wake(self, address: Address, has_succeeded: bool = False) -> None:
        waits = self._engine.core.waits
        for watcher in self._watchers.of(address):
            watcher.set()
        for instance in waits.listeners.at(address):
            self._engine.tick.post(waits.wake, instance, address, has_succeeded)

    def committed(self, changes: Changes) -> None:
        engine = self._engine
        if self._watchers or engine.core.waits.listeners:
            for run in changes.runs.values():
                if run.row.ended_at is not None:
                    self.wake(
                        (END_OF_RUN, run.row.dag_id, run.row.run_id), run.row.state == SUCCESS
                    )
        if changes.awaited and engine.role.executes:
            engine.subscriptions.looks.start(self._look(changes.awaited), "runtime durable waits")

    async def watch(self, addresses: set[Address], due_at: float | None) -> bool:
        """Whether one of the waits may be over. False if none is after a while."""
        clock, news = self._engine.clock, asyncio.Event()
        if due_at is not None and due_at <= clock.now():
            return True
        alarm = None if due_at is None else clock.alarm(due_at, news.set)
        try:
            with self._watchers.waiting(news, *addresses):
                if await self._arrived(addresses):
                    return True
                await wait_at_most(LONGEST_WATCH, news)
                return news.is_set()
        finally:
            if alarm:
                alarm.cancel()

    async def _look(self, addresses: Collection[Address]) -> None:
        arrived = dict.fromkeys(addresses, False)
        try:
            arrived = await self._arrived(addresses)
        finally:  # If the store cannot tell, the bodies find out for themselves.
            for address, has_succeeded in arrived.items():
                self.wake(address, has_succeeded)

    async def _arrived(self, addresses: Collection[Address]) -> dict[Address, bool]:
        """Those that need not be waited for, each with whether it is a run that succeeded."""
        db, arrived = self._engine.db, dict[Address, bool]()
        run_ids = defaultdict[tuple[bool, str], set[str]](set)
        for name, dag_id, run_id in addresses:
            run_ids[name == END_OF_RUN, dag_id].add(run_id)
        for (is_child, dag_id), ids in run_ids.items():
            if is_child:
                rows = await runs_by_name(db, dag_id, list(ids))
                live = {row.run_id for row in rows if row.ended_at is None}
                good = {row.run_id for row in rows if row.state == SUCCESS}
                arrived |= {(END_OF_RUN, dag_id, run_id): run_id in good for run_id in ids - live}
            else:
                arrived |= dict.fromkeys(await queued_signals(db, dag_id, list(ids)), False)
        return {address: arrived[address] for address in addresses if address in arrived}
