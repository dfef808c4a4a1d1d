"""Carries commands to the leader through the database, and brings back its replies."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct, msgpack

from runtime import errors
from runtime.commands import Command, Reply
from runtime.stores.background import in_background, wait_at_most
from runtime.stores.candidate import Candidate
from runtime.stores.errors import LeaseLost, StoreError, StoreUnavailable
from runtime.stores.lease import COMMANDS_ONLY_HOLDER, Lease
from runtime.stores.queries.leader import replies_to
from runtime.stores.queries.reader import in_lists, patiently
from runtime.stores.table import Batch
from runtime.stores.tables.commands import COMMAND, REPLY_LIFE, CommandRow

if TYPE_CHECKING:
    from runtime.session.session import Session

T = TypeVar("T")

PATIENCE = 0.5
"""How long a reply may take before we look whether anyone leads."""


def new_command_id() -> str:
    return os.urandom(16).hex()


def answer_of(command: Command[T], reply: Reply) -> T:
    if reply.error:
        raise getattr(errors, reply.error, errors.OperationError)(reply.body.decode())
    answer: T = msgpack.decode(reply.body, type=command.answer_type())
    return answer


class Sent(Struct):
    """A command that awaits its reply."""

    row: CommandRow
    caller: asyncio.Future[Reply]
    open_at: float  # When it was last known to have no reply, on the monotonic clock.
    may_come_again: bool = False  # Its caller may repeat it, or a write had no known outcome.


class CommandSender:
    """Owns this process's commands until they are answered. Sending one again never repeats it."""

    def __init__(self, session: Session, serve: Callable[[Lease], Awaitable[None]]) -> None:
        self._session, self._serve = session, serve
        self._candidate = Candidate(
            session.db, COMMANDS_ONLY_HOLDER, session.settings.lease_duration
        )
        self._outbox: list[CommandRow] = []
        self._callers: dict[str, Sent] = {}
        self._collected: list[str] = []  # Replies to delete with the next write.
        self._news = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._answered_at = -PATIENCE

    async def send(
        self, command: Command[T], command_id: str, *, may_come_again: bool = False
    ) -> T:
        if (sent := self._callers.get(command_id)) is None:
            row = CommandRow(command_id, time.time(), msgpack.encode(command))
            caller: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
            sent = self._callers[command_id] = Sent(row, caller, time.monotonic(), may_come_again)
            self._outbox.append(row)
        self._news.set()
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())
        # A repeat shares the future, so one caller that gives up must not cancel it.
        reply = await (asyncio.shield(sent.caller) if may_come_again else sent.caller)
        return answer_of(command, reply)

    def fail(self, failure: Exception) -> None:
        callers, self._callers = self._callers, {}
        for sent in callers.values():
            if not sent.caller.done():
                sent.caller.set_exception(failure)

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        if self._collected or self._outbox:
            with contextlib.suppress(StoreError, TimeoutError):
                await asyncio.wait_for(self._session.db.write(self._batch()), 2)

    async def _run(self) -> None:
        hints = in_background(self._listen(), "runtime replies", self.fail)
        try:
            while True:
                await wait_at_most(PATIENCE if self._callers else None, self._news)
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
                await self._apply_ourselves()

    def _batch(self) -> Batch:
        batch = Batch(notify=bool(self._outbox))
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
            for command_id, *_ in batch.puts[COMMAND]:
                if sent := self._callers.get(command_id):
                    sent.may_come_again = True
            await patiently(db.write, batch)

    async def _collect(self) -> None:
        unposted, now = {row.id for row in self._outbox}, time.monotonic()
        for _, keys in in_lists([key for key in self._callers if key not in unposted]):
            replies = await replies_to(self._session.db, keys)
            for sent in filter(None, [self._callers.get(key) for key in keys]):
                if sent.row.id not in replies:
                    self._replace_missing(sent)
                elif (reply := replies[sent.row.id]) is None:
                    sent.open_at = now
                else:
                    self._deliver(sent, msgpack.decode(reply, type=Reply))

    def _replace_missing(self, sent: Sent) -> None:
        """A database that lost the row lost any effect too. But an old reply is cleaned away."""
        if time.monotonic() - sent.open_at < REPLY_LIFE:
            self._outbox.append(sent.row)
            self._news.set()
        else:
            message = (
                b"The database was out of reach for over an hour, and whether this call took "
                b"effect is no longer known. See the audit trail before you repeat it."
            )
            self._deliver(sent, Reply(message, errors.OperationError.__name__))

    def _deliver(self, sent: Sent, reply: Reply) -> None:
        self._answered_at = time.monotonic()
        del self._callers[sent.row.id]
        if not sent.may_come_again:  # Otherwise the reply stays, to keep the latecomer out.
            self._collected.append(sent.row.id)
        if not sent.caller.done():
            sent.caller.set_result(reply)

    async def _apply_ourselves(self) -> None:
        """With no leader, take the lease just long enough to apply the commands ourselves."""
        self._answered_at = time.monotonic()
        if lease := await self._candidate.acquire():
            await self._serve(lease)
            await self._collect()
            self._answered_at = -PATIENCE
