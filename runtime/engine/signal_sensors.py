"""Gives their signals to the sensors and approvals that the core keeps without a trigger."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Coroutine, Iterable
from typing import TYPE_CHECKING, Any

from runtime.core.core import BUDGET
from runtime.core.listeners import Address, to_all
from runtime.core.model import Instance
from runtime.sdk.workloads import Deferred
from runtime.stores.queries.signals import signals_to_all, signals_to_runs
from runtime.stores.tables.events import SignalRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

Wait = tuple[Address, Instance, Deferred]
"""The last tells this wait from another kind that the instance begins later."""


class SignalSensors:
    """Owns their deliveries. A wait is registered with the core before the store is read for it."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._waits = engine, engine.core.waits
        engine.tick.before_commit.append(self._look_after_commit)

    def deliver(self, signal: SignalRow) -> None:
        address = signal.name, signal.dag_id, signal.run_id
        if waits := _waits_of((address, each) for each in self._waits.sensors.at(address)):
            self._start(self._hand_over(waits, {address: signal.payload}))

    def _look_after_commit(self) -> None:
        if self._waits.new_sensors:
            waits, self._waits.new_sensors = _waits_of(self._waits.new_sensors), []
            self._engine.tick.after_commit(lambda: self._start(self._hand_over(waits)))

    def _start(self, delivery: Coroutine[Any, Any, None]) -> None:
        self._engine.subscriptions.looks.start(delivery, "runtime signals")

    async def _hand_over(self, waits: list[Wait], sent: dict[Address, bytes] | None = None) -> None:
        """What cannot be done here is left to the triggers, which tell their tasks of an error."""
        engine = self._engine
        for start in range(0, len(waits), BUDGET):
            part = waits[start : start + BUDGET]
            try:
                payloads = sent or await self._stored([address for address, _, _ in part])
                for address, instance, deferred in part if payloads else ():
                    if payload := payloads.get(address) or payloads.get(to_all(address)):
                        event = await self._event(instance, payload)
                        engine.tick.post(self._waits.hear, instance, deferred, event)
            except Exception:
                for _, instance, deferred in part:
                    engine.tick.post(self._waits.hear, instance, deferred, None)
            await asyncio.sleep(0)

    async def _event(self, instance: Instance, payload: bytes) -> bytes | None:
        if len(payload) > self._engine.xcom_limit:
            return None
        return await self._engine.dispatcher.sealer.seal_event(payload, instance.task.run.row.conf)

    async def _stored(self, addresses: list[Address]) -> dict[Address, bytes]:
        db, run_ids = self._engine.db, defaultdict[str, set[str]](set)
        for _, dag_id, run_id in addresses:
            run_ids[dag_id].add(run_id)
        rows = await signals_to_all(db, list({name for name, _, _ in addresses}))
        for dag_id, ids in run_ids.items():
            rows += await signals_to_runs(db, dag_id, list(ids))
        return {(row.name, row.dag_id, row.run_id): row.payload for row in rows}


def _waits_of(sensors: Iterable[tuple[Address, Instance]]) -> list[Wait]:
    return [
        (address, instance, deferred)
        for address, instance in sensors
        if (deferred := instance.ensure_detail().deferred)
    ]
