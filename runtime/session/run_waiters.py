"""Tells callers when runs end: at once if this process leads, otherwise by reading the store."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from runtime.errors import NotFound
from runtime.stores.background import start_service
from runtime.stores.queries.reader import PatientReader
from runtime.stores.queries.runs import runs_by_key
from runtime.stores.tables.runs import RunRow
from runtime.stores.waiters import Waiters

if TYPE_CHECKING:
    from runtime.session.session import Session


class RunWaiters:
    """Owns the futures of those who wait for runs, and the task that reads the store for them."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._waiters: Waiters[int, asyncio.Future[RunRow]] = Waiters()
        self._look = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def wait(self, key: int) -> RunRow:
        waiter: asyncio.Future[RunRow] = asyncio.get_running_loop().create_future()
        with self._waiters.waiting(waiter, key):
            leader = self._session.leader
            if leader is None or not leader.is_live(key):
                self.look()
            return await waiter

    def announce(self, row: RunRow) -> None:
        for waiter in self._waiters.of(row.id):
            if not waiter.done():
                waiter.set_result(row)

    def look(self) -> None:
        """Read the state of the runs that are waited for."""
        if self._waiters and not self._session.closed:
            self._look.set()
            self._task = self._task or start_service("runtime waiters", self._read, self._listen)

    def fail(self, failure: Exception, key: int | None = None) -> None:
        for each in self._waiters if key is None else [key]:
            for waiter in self._waiters.of(each):
                if not waiter.done():
                    waiter.set_exception(failure)

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _listen(self) -> None:
        async for _ in self._session.db.hints():
            if self._session.leader is None:
                self.look()

    async def _read(self) -> None:
        db = PatientReader(self._session.db)
        while await self._look.wait():
            self._look.clear()
            leader = self._session.leader
            keys = [key for key in self._waiters if not (leader and leader.is_live(key))]
            try:
                rows = {row.id: row for row in await runs_by_key(db, keys)}
            except Exception as error:
                self.fail(error)
                continue
            for key in keys:
                if key not in rows:
                    self.fail(NotFound("The run was deleted, or the database has lost it."), key)
                elif rows[key].ended_at is not None:
                    self.announce(rows[key])
