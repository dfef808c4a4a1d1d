"""The leader's use of object storage: what moves there, and when what is unused is deleted."""

from __future__ import annotations

import asyncio
import logging
from collections import defaultdict
from typing import TYPE_CHECKING

from runtime.sdk.workloads import Error, ExecuteTask, Failed, Outcome, Workload, XCom
from runtime.stores.background import wait_at_most
from runtime.stores.errors import StoreError
from runtime.stores.objects.logs import move_logs
from runtime.stores.tables.objects import OBJECT, ObjectRow
from runtime.stores.tables.runs import INSTANCE, XCOM

if TYPE_CHECKING:
    from runtime.core.changes import Changes
    from runtime.core.model import InstanceKey
    from runtime.engine.engine import Engine

FULL_SWEEP = 3600.0  # Seconds between looks at all objects, for what a failure left.
MANY = 50  # With more instances of a run to look at, one query for the run is cheaper.

log = logging.getLogger("runtime")


class Offloader:
    """It exists only if object storage is configured."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._db, self._term = engine.services.db, engine.lease.term
        self._objects = engine.services.xcom_cache.objects
        self._threshold = min(engine.settings.object_threshold, engine.settings.max_xcom_size)
        self._changed: defaultdict[int, set[InstanceKey]] = defaultdict(set)
        self._ended: set[int] = set()
        self._woken = asyncio.Event()

    def has_large(self, outcome: Outcome) -> bool:
        return any(len(xcom.value) > self._threshold for xcom in getattr(outcome, "xcoms", ()))

    async def move(self, workload: Workload, outcome: Outcome) -> tuple[Outcome, list[ObjectRow]]:
        """Put references in place of large values. Pass the rows to `settle` after the outcome."""
        rows: list[ObjectRow] = []
        if not isinstance(workload, ExecuteTask):
            return outcome, rows
        instance = workload.run.key, workload.task_id, workload.map_index
        xcoms: tuple[XCom, ...] = getattr(outcome, "xcoms", ())
        for xcom in xcoms:
            if len(xcom.value) > self._threshold:
                try:
                    rows.append(row := await self._objects.enter(self._db, instance, self._term))
                    await self._objects.write(row.reference, xcom.value)
                except StoreError as error:
                    message = f"XCom {xcom.key!r} was not stored. {error}"
                    return Failed(Error("ObjectStorageError", message)), rows
                xcom.value = row.reference
        return outcome, rows

    def settle(self, rows: list[ObjectRow]) -> None:
        """An event of the tick. From this commit on, an object with no reference is unused."""
        for row in rows:
            row.is_settled = True
            self._engine.core.changes.put(OBJECT, row)

    def note(self, changes: Changes) -> None:
        """Hear of a commit."""
        instances = [*changes.batch.deletes.get((XCOM, INSTANCE), ())]
        instances += [row[1:4] for (table, _), row in changes.rows.items() if table is OBJECT]
        for instance in instances:
            self._changed[instance[0]].add(instance)
        self._ended.update(key for key, run in changes.runs.items() if run.row.ended_at is not None)
        if self._changed or self._ended:
            self._woken.set()

    async def tidy_up(self) -> None:
        loop = asyncio.get_running_loop()
        full_sweep = loop.time()
        while True:
            self._woken.clear()
            try:
                await self._follow_changes()
                if loop.time() >= full_sweep:
                    full_sweep = loop.time() + FULL_SWEEP
                    await self._objects.sweep(self._db)
            except StoreError as error:
                log.warning("Object storage is tidied later. %s", error)
                full_sweep = loop.time() + 60
            await asyncio.sleep(0.05)  # Gathers the changes of many ticks.
            await wait_at_most(full_sweep - loop.time(), self._woken)

    async def _follow_changes(self) -> None:
        changed, self._changed = self._changed, defaultdict(set)
        ended, self._ended = sorted(self._ended), set()
        for run, instances in changed.items():
            for scope in [(run,)] if len(instances) > MANY else instances:
                await self._objects.sweep(self._db, *scope)
        await move_logs(self._objects, self._db, ended, self._threshold, self._term)
