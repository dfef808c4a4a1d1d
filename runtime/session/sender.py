"""Carries commands to the leader through the database, and brings back its replies."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import msgpack

from runtime import errors
from runtime.commands import Command, Reply
from runtime.stores.errors import LeaseLost, StoreError, StoreUnavailable
from runtime.stores.lease import STAND_IN, Lease
from runtime.stores.queries.reader import in_lists, patiently
from runtime.stores.table import Batch
from runtime.stores.tables.commands import COMMAND, CommandRow

if TYPE_CHECKING:
    from runtime.session.session import Session

T = TypeVar("T")

PATIENCE = 0.5
"""How long a reply may take before we look whether anyone leads."""


class CommandSender:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._outbox: list[CommandRow] = []
        self._callers: dict[str, asyncio.Future[Reply]] = {}
        self._collected: list[str] = []  # Replies to delete with the next write.
        self._news = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._answered_at = -PATIENCE

    async def send(self, command: Command[T]) -> T:
        row = CommandRow(os.urandom(16).hex(), time.time(), msgpack.encode(command))
        caller = self._callers[row.id] = asyncio.get_running_loop().create_future()
        self._outbox.append(row)
        self._news.set()
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())
        reply = await caller
        if reply.error:
            raise getattr(errors, reply.error, errors.OperationError)(reply.body.decode())
        answer: T = msgpack.decode(reply.body, type=command.answer)
        return answer

    def fail(self, failure: Exception) -> None:
        callers, self._callers = self._callers, {}
        for caller in callers.values():
            if not caller.done():
                caller.set_exception(failure)

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        if self._collected or self._outbox:
            with contextlib.suppress(StoreError, TimeoutError):
                await asyncio.wait_for(self._session.db.write(self._batch()), 2)

    async def _run(self) -> None:
        hints = asyncio.create_task(self._listen())
        try:
            while True:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(PATIENCE if self._callers else None):
                        await self._news.wait()
                self._news.clear()
                await self._exchange()
        except Exception as error:
            self.fail(error)
        finally:
            hints.cancel()

    async def _listen(self) -> None:
        async for _ in self._session.db.hints():
            if self._callers:
                self._news.set()

    async def _exchange(self) -> None:
        if self._outbox:
            await self._post()
        await patiently(self._collect)
        is_quiet = time.monotonic() - self._answered_at > PATIENCE
        if self._callers and is_quiet and not self._session.can_lead:
            with contextlib.suppress(StoreUnavailable, LeaseLost):
                await self._stand_in()

    def _batch(self) -> Batch:
        batch = Batch()
        batch.notify = bool(self._outbox)
        for row in self._outbox:
            batch.put(COMMAND, row)
        for key in self._collected:
            batch.delete(COMMAND, id=key)
        self._outbox, self._collected = [], []
        return batch

    async def _post(self) -> None:
        db, batch = self._session.db, self._batch()
        try:
            await db.write(batch)
        except StoreUnavailable:
            # The write may have gone through, and been answered: do not put it back unanswered.
            insert = "INSERT INTO command (id, at, body) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
            await patiently(db.transact, [(insert, row[:3]) for row in batch.puts[COMMAND]])

    async def _collect(self) -> None:
        for marks, keys in in_lists(list(self._callers)):
            query = f"SELECT id, reply FROM command WHERE id IN {marks} AND reply IS NOT NULL"
            for key, reply in await self._session.db.fetch(query, *keys):
                self._answered_at = time.monotonic()
                self._collected.append(key)
                caller: asyncio.Future[Any] | None = self._callers.pop(key, None)
                if caller and not caller.done():
                    caller.set_result(msgpack.decode(reply, type=Reply))

    async def _stand_in(self) -> None:
        """With no leader, take the lease just long enough to apply the commands ourselves."""
        session = self._session
        self._answered_at = time.monotonic()
        if lease := await Lease.acquire(session.db, STAND_IN, session.settings.lease_duration):
            from runtime.engine.term import caretake

            await caretake(session, lease)
            await self._collect()
            self._answered_at = -PATIENCE
