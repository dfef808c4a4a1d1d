"""Takes commands from this process and from others, applies them, and answers after the commit."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from functools import cache, partial
from itertools import islice, takewhile
from typing import TYPE_CHECKING, Any, TypeVar, Union

import msgspec
from msgspec import Struct, msgpack
from msgspec.structs import replace

from runtime.commands import Command, Deploy, Deposed, Query, Reply, Trigger
from runtime.core.changes import Changes
from runtime.core.containment import describe
from runtime.core.core import BUDGET
from runtime.engine import (  # noqa: F401 (they register)
    adoption,
    answers,
    backfills,
    controls,
    edits,
    notes,
    repairs,
    start_run,
)
from runtime.engine.handlers import HANDLERS, Audit
from runtime.errors import InvalidInput, OperationError
from runtime.stores.queries.leader import unanswered_commands
from runtime.stores.queries.reader import patiently
from runtime.stores.table import Table, Values
from runtime.stores.tables.commands import AUDIT, COMMAND, AuditRow, CommandRow
from runtime.stores.tables.runs import RUN, RunRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

T = TypeVar("T")

log = logging.getLogger("runtime")


class Pending(Struct, eq=False):
    """A command that is not answered yet, and where its answer goes."""

    command: Command[Any]
    caller: asyncio.Future[Any] | None = None
    row: CommandRow | None = None  # Set if it came through the database.
    id: str | None = None  # Set if it came from this process, and must not be applied twice.
    rows: Collection[tuple[Table[Any], Values]] = ()  # The keys of those that it put.


class CommandInbox:
    """Owns each command from its arrival until its answer is committed."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.waiting: deque[Pending] = deque()
        self._unanswered: set[Pending] = set()
        self._taken: set[str] = set()
        self._answered: set[str] = set()
        self._uncommitted: list[Pending] = []  # Applied since the last commit.
        self._delivered: list[str] = []  # Stored replies that this process's callers have got.
        self.command_id: str | None = None  # Of the one being applied, if it may come again.
        self._closed = self._is_deploying = False
        self._collecting = asyncio.Lock()
        self._has_transactions = engine.settings.db.startswith("postgres")  # Those of callers.
        self._may_overtake: Pending | None = None  # The first that `_catch_up` has yet to see.

    def submit(self, command: Command[T], command_id: str | None = None) -> asyncio.Future[T]:
        """Cancelling the future abandons only the answer.

        With an id the answer is stored too. After `Deposed`, a command that is sent again under
        that id gets the stored answer if there is one, and is applied only if there is none.
        """
        if self._closed:
            raise Deposed
        caller: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        pending = Pending(command, caller, id=command_id)
        self._unanswered.add(pending)
        self.waiting.append(pending)
        if self._has_transactions and _needs_order(command):
            self._may_overtake = self._may_overtake or pending
        self._engine.tick.wake()
        return caller

    def close(self) -> None:
        self._closed = True
        for pending in list(self._unanswered):
            self._answer(pending, Deposed())

    def audit(self, command: Command[Any], entry: Audit) -> None:
        """Record who asked for what, in the same commit as the change."""
        core = self._engine.core
        core.changes.put(AUDIT, AuditRow(core.new_id() * 1000, core.now, command.actor, *entry))

    async def listen(self) -> None:
        """Collect commands whenever another process may have written one."""
        async for _ in self._engine.services.db.hints():
            await self.collect()

    async def collect(self) -> None:
        async with self._collecting:
            # A row that was answered while we read may still show as open, so it stays taken.
            self._taken -= self._answered
            self._answered.clear()
            for row in await unanswered_commands(self._engine.db):
                if row.id not in self._taken:
                    self._taken.add(row.id)
                    self.waiting.append(Pending(_decoded(row), row=row))
                    self._engine.tick.wake()

    async def _catch_up(self) -> None:
        """Put stored commands ahead of this process's latest.

        A caller who has committed a trigger gets no answer to wait for. What it asks next, such as
        a cancel or a replacement, could otherwise arrive before the hint of that trigger does.
        """
        first, self._may_overtake = self._may_overtake, None
        await self.collect()
        latest = [self.waiting.pop()]
        while latest[-1] is not first:
            latest.append(self.waiting.pop())
        latest.reverse()
        self.waiting.extend(sorted(latest, key=lambda each: each.row is None))

    async def serve(self) -> None:
        if self._may_overtake:
            await self._catch_up()
        triggers: list[Pending] = []
        for _ in range(BUDGET):
            if not self.waiting or self.waiting[0] is self._may_overtake:
                break
            pending = self.waiting.popleft()
            if isinstance(pending.command, Trigger):
                triggers.append(pending)
                continue
            await self._trigger(triggers)
            triggers = []
            self.command_id = pending.row.id if pending.row else pending.id
            self._is_deploying = isinstance(pending.command, Deploy)
            try:
                await self._apply(pending)
            except Exception as error:
                self._reply(pending, self._refusal(pending, error))
        await self._trigger(triggers)

    async def serve_triggers(self) -> None:
        """Serve those that are next in line, unless their DAGs may be yet to be stored."""
        if self._may_overtake:
            await self._catch_up()
        leading = takewhile(
            lambda each: isinstance(each.command, Trigger) and each is not self._may_overtake,
            self.waiting,
        )
        count = 0 if self._is_deploying else len(list(islice(leading, BUDGET)))
        await self._trigger([self.waiting.popleft() for _ in range(count)])

    def refuse(self, table: Table[Any], key: Values, reason: str) -> None:
        """Answer with an error the commands that put a row which the database will not take."""
        for pending in [each for each in self._uncommitted if (table, key) in each.rows]:
            for place in pending.rows:
                if place[0] is AUDIT:
                    self._engine.core.changes.rows.pop(place, None)
            self._answer(pending, InvalidInput(reason))
            self._reply(pending, InvalidInput(reason))

    def _refusal(self, pending: Pending, error: Exception) -> OperationError:
        if self._engine.tick.is_fatal(error):
            raise error
        if isinstance(error, OperationError):
            return error
        name = type(pending.command).__name__
        log.error("The command %s failed.", name, exc_info=error)
        return OperationError(f"The command {name} failed on {describe(error)}. See the log.")

    async def _apply(self, pending: Pending) -> None:
        command, engine = pending.command, self._engine
        if isinstance(command, Deploy):
            is_here = pending.row is None
            return self._reply(pending, await engine.catalog.deploy(command.found, is_here=is_here))
        if (handler := HANDLERS.get(type(command))) is None:
            raise InvalidInput("The leader cannot read this command. Run one version everywhere.")
        is_real = not getattr(command, "dry_run", False)
        holds_history = handler.revives_runs and is_real
        async with _holding_history(engine) if holds_history else nullcontext():
            if handler.reads_store:
                await engine.tick.flush()
            since = self._mark()
            answer = await handler.apply(engine, command)
            if handler.audit and is_real:
                self.audit(command, handler.audit(command))
            if not holds_history:
                pending.rows = self._put_since(*since)
            self._reply(pending, answer)
            if holds_history:
                await engine.tick.flush()

    def _mark(self) -> tuple[Changes, int]:
        changes = self._engine.core.changes
        return changes, len(changes.rows)

    def _put_since(self, changes: Changes, earlier: int) -> set[tuple[Table[Any], Values]]:
        rows = self._engine.core.changes.rows
        earlier = earlier if self._engine.core.changes is changes else 0
        return set(islice(reversed(rows), max(len(rows) - earlier, 0)))

    async def _trigger(self, group: list[Pending]) -> None:
        """Triggers that arrive together share one look-up of their run ids."""
        if not group:
            return
        asked = [p.command for p in group if isinstance(p.command, Trigger)]
        try:
            known = await start_run.existing_runs(self._engine, asked)
        except Exception as error:
            if len(group) == 1:
                self._reply(group[0], self._refusal(group[0], error))
            for pending in group if len(group) > 1 else ():  # To find whose fault it is.
                await self._trigger([pending])
            return
        for place, (pending, command) in enumerate(zip(group, asked, strict=True)):
            role = self._engine.role
            is_ours = role.schedules or (role.executes and pending.row is None)
            try:
                since = self._mark()
                row = await start_run.trigger(self._engine, command, known, is_ours)
                pending.rows = {(RUN, (row.id,)), *self._put_since(*since)}
                self._reply(pending, row)
            except start_run.RivalIsFrozen:  # It waits for that command, as a cancel would.
                self.waiting.extendleft(reversed(group[place:]))
                return
            except Exception as error:
                if command.is_promised and isinstance(error, OperationError):
                    log.error("A trigger that a transaction committed starts no run. %s", error)
                    refused = Audit("refuse trigger", command.dag_id, command.run_id, str(error))
                    self.audit(command, refused)
                self._reply(pending, self._refusal(pending, error))

    def _reply(self, pending: Pending, answer: Any) -> None:
        engine, row = self._engine, pending.row
        if not self._uncommitted:
            engine.tick.after_commit(self._uncommitted.clear)
        self._uncommitted.append(pending)
        if row is not None:
            self._store_reply(row.id, answer)
            engine.core.changes.batch.notify = True
            engine.tick.after_commit(partial(self._answered.add, row.id))
            return
        engine.tick.after_commit(partial(self._answer, pending, answer))
        if pending.id is not None:
            while self._delivered:  # Only now, so that they cost no commit of their own.
                engine.core.changes.batch.delete(COMMAND, id=self._delivered.pop())
            self._store_reply(pending.id, answer)
            engine.tick.after_commit(partial(self._delivered.append, pending.id))

    def _store_reply(self, command_id: str, answer: Any) -> None:
        if isinstance(answer, OperationError):
            reply = Reply(str(answer).encode(errors="backslashreplace"), type(answer).__name__)
        else:
            reply = Reply(msgpack.encode(answer))
        row = CommandRow(command_id, time.time(), b"", msgpack.encode(reply))
        self._engine.core.changes.put(COMMAND, row)

    def _answer(self, pending: Pending, answer: Any) -> None:
        self._unanswered.discard(pending)
        if pending.caller is None or pending.caller.done():
            return
        if isinstance(answer, Exception):
            pending.caller.set_exception(answer)
        elif isinstance(answer, RunRow):  # The core goes on changing its own.
            pending.caller.set_result(replace(answer))
        else:
            pending.caller.set_result(answer)


def _needs_order(command: Command[Any]) -> bool:
    """Whether it matters that the triggers and signals which were committed before it go first."""
    if isinstance(command, Trigger):
        return command.key is not None or not command.id_is_new
    return not isinstance(command, Deploy | Query)


@asynccontextmanager
async def _holding_history(engine: Engine) -> AsyncIterator[None]:
    from runtime.stores.care import holding_history

    async with AsyncExitStack() as stack:
        await patiently(lambda: stack.enter_async_context(holding_history(engine.services.db)))
        yield


@cache
def _decoder() -> msgpack.Decoder[Any]:
    return msgpack.Decoder(Union[Trigger, Deploy, *HANDLERS])


def _decoded(row: CommandRow) -> Command[Any]:
    try:
        command: Command[Any] = _decoder().decode(row.body)
    except msgspec.DecodeError:
        return Command()
    return command
