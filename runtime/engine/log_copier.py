"""Copies each ended try's log to the bucket of Airflow's remote logging.

A row says that a copy is owed. It is committed with the log's text, so a crash loses no copy.
"""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from runtime.sdk.workloads import Source
from runtime.stores.objects import log_copies
from runtime.stores.tables.objects import UNCOPIED
from runtime.stores.tables.runs import LogRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

GATHER, RETRY = 1.0, 60.0
"""Seconds between rounds while logs are written, and after a failure."""


class LogCopier:
    """Owns which DAG folders have their logs copied, and the rounds that copy them."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._session = engine, engine.services.session
        self._is_wanted: dict[str, bool] = {}
        self._is_owed = asyncio.Event()
        self._one_round = asyncio.Lock()

    def owe(self, row: LogRow, source: Source) -> None:
        """Call it with each piece of the log of an Airflow file's task, before the commit."""
        if source.folder not in self._is_wanted:
            from runtime.engine.log_buckets import is_wanted

            self._is_wanted[source.folder] = is_wanted(source)
        if self._is_wanted[source.folder]:
            from runtime.airflow import remote_logs

            self._engine.core.changes.put(UNCOPIED, remote_logs.owed(row, source))
            self._is_owed.set()

    async def keep_copying(self) -> None:
        pause = await self._round()  # What the last leader left.
        while True:
            if pause is None:
                await self._is_owed.wait()
            await asyncio.sleep(pause or GATHER)
            self._is_owed.clear()
            await self._engine.tick.settled()
            pause = await self._round()

    async def finish(self) -> None:
        """A last round, as the leader stops."""
        if any(self._is_wanted.values()):
            await self._round()

    async def _round(self) -> float | None:
        """Returns how soon the next is due, if anything is left."""
        db, position, pause = self._session.db, 0, None
        buckets = None
        async with self._one_round:
            while rows := await log_copies.owed_after(db, position):
                from runtime.engine.log_buckets import Buckets

                buckets = buckets or Buckets(self._session)
                position, running = rows[-1].position, self._running()
                for row in rows:
                    if (row.run, row.task_id, row.map_index, row.try_number) in running:
                        pause = pause or GATHER
                    elif not await buckets.try_to_copy(row):
                        pause = RETRY
        return pause

    def _running(self) -> set[tuple[int, str | None, int, int]]:
        active = (each.workload for each in self._engine.core.dispatches.active.values())
        return {(w.run.key, w.task_id, w.map_index, w.try_number) for w in active if w.run}
