"""Hands an async body the ends of its calls one at a time, in an order that is recorded.

A replay gets them in that order again, so `gather`, `wait` and queues between branches come out
the same. Nothing new is carried out until all that was recorded has been handed over.
"""

from __future__ import annotations

import asyncio
import contextvars
from heapq import heappop, heappush
from math import inf
from typing import TYPE_CHECKING

from runtime.executors.durable.record import Call, Record, Task, deferral
from runtime.executors.durable.resting import Future, Survey
from runtime.sdk.protocol import Stepping, WatchSteps
from runtime.sdk.steps import DROPPED, FEW_WAITS, RETRYING, UNCANCELLED, ReplayError, Step

if TYPE_CHECKING:
    from runtime.executors.durable.journal import TaskJournal

QUIET_TURNS = 10
"""Turns of the loop for an end to reach those who wait for it. Each level of tasks takes two."""

DIRECT_IN_A_ROW = 256
"""Calls that a replay answers before the loop's other work gets a turn."""

LONGEST_LOOK = 0.25
PATIENCE = 600.0
"""How long a replay waits for a body that does something else in place of its next call."""

LONG_RECORD, STAY_PER_CALL = 64, 0.0002
"""A body with a long record stays a few times as long as a replay takes: its wait may be short."""


class Turns:
    """Owns the open calls of a body on one loop, and a task that attends to them when they overlap.

    A call that is alone is recorded or replayed directly.
    """

    def __init__(self, journal: TaskJournal, record: Record, root: Task | None) -> None:
        self._journal, self._record, self._root = journal, record, root
        self._channel = journal.channel
        self.loop = asyncio.get_running_loop()
        self.open: set[Call] = set()
        self.running: dict[Call, None] = {}
        self._ended: list[tuple[int, int, Call]] = []  # Committed, and not handed over yet.
        self._held: list[Call] = []
        self._unwritten: list[Call] = []
        self._waits: dict[str, Call] = {}
        self._must_check = self._has_news = self._is_writing = False
        self._has_new_wait = self._has_put_off_waits = False
        self._idle: list[Future] = []  # The tasks of a body that is put aside.
        self._finished: set[Future] = set()  # Those that the last survey at rest met.
        self._progress_at = self.loop.time()
        self._attendant: asyncio.Task[None] | None = None
        self._watch: asyncio.Task[None] | None = None
        self._nap: asyncio.Future[None] | None = None

    async def admit(self, call: Call) -> bool:
        """Wait for the call's turn. True if the record has answered it."""
        row, record = call.row, self._record
        is_alone = not self.open and self._attendant is None
        self.open.add(call)
        if row.position and row.mark != DROPPED:
            owed = record.next_owed()
            is_next = owed is None or row.position < owed
            if not (is_alone and is_next and row.is_alone):
                await self._await_recorded(call)
            elif call.number % DIRECT_IN_A_ROW == DIRECT_IN_A_ROW - 1:
                await self._yield(call)
            return True
        if self._ended or self._held or record.next_owed() is not None or row.mark == DROPPED:
            self._held.append(call)
            await self._suspend(call)
        else:
            record.require_new(call)
        row.is_alone = len(self.open) == 1
        return False

    async def commit(self, call: Call) -> None:
        """Return once the row is committed and, if it has ended, its turn has come."""
        row = call.row
        row.is_alone = self._is_still_alone(call)
        if not row.is_alone or self._attendant or self._is_writing:
            self._unwritten.append(call)
            return await self._suspend(call)
        self._is_writing = True
        try:
            await self._journal.ask(self._record.request([row], []))
        finally:
            self._is_writing = False
            if self._attendant:
                self._stir()
        if call.number != len(self._record.calls) - 1:
            # A task that began meanwhile must get as far on a replay, so this cannot be direct.
            row.is_alone = self._has_put_off_waits = False
            await self.commit(call)

    async def wait(self, call: Call, *, is_written: bool) -> None:
        self._waits[call.row.key] = call
        self._must_check = self._has_new_wait = True
        if not is_written:
            self._unwritten.append(call)
        await self._suspend(call)

    def leave(self, call: Call) -> None:
        self.open.discard(call)
        call.task = call.woken = None
        if self._attendant:
            self._waits.pop(call.row.key, None)
            self._stir()
            if self.running:
                self._channel.tell(Stepping(next(iter(self.running)).row.name))

    def stop_body(self, spared: Task | None) -> None:
        """Cancel the body from outside, so that no `except Exception` of its own takes it."""
        tasks = [self._root] if self._root else asyncio.all_tasks(self.loop)
        for task in tasks:
            if task not in (self._attendant, self._watch, spared):
                task.cancel()
        # The body may await its branches as it unwinds, and nothing else would end them.
        for waiting in (*(call.woken for call in self.open), *self._idle):
            if waiting and waiting not in tasks:
                waiting.cancel()

    def close(self) -> list[Step]:
        """Cancel what is still open. Returns the rows of steps that ended and are not written."""
        if not self.loop.is_closed():
            for task in (self._attendant, self._watch, *(call.task for call in self.open)):
                if task and task is not self._root:
                    task.cancel()
        return [call.row for call in self._unwritten if call.row.kind in ("step", "emit")]

    async def _await_recorded(self, call: Call) -> None:
        while True:
            heappush(self._ended, (call.row.position, call.number, call))
            try:
                return await self._suspend(call)
            except asyncio.CancelledError:
                if call.row.target != UNCANCELLED or self._journal.is_ending:
                    raise

    def _is_still_alone(self, call: Call) -> bool:
        return call.row.is_alone and call.number == len(self._record.calls) - 1

    async def _yield(self, call: Call) -> None:
        """For one turn, and with no attendant, which would stay for all the calls that follow."""
        heappush(self._ended, (call.row.position, call.number, call))  # It holds back new calls.
        await asyncio.sleep(0)
        if self._attendant is None:
            self._ended.clear()

    async def _suspend(self, call: Call) -> None:
        call.woken = self.loop.create_future()
        if self._attendant is None:
            self._attendant = self.loop.create_task(self._attend(), context=contextvars.Context())
        self._stir()
        await call.woken

    def _resume(self, call: Call) -> None:
        self._has_news = True
        _wake(call.woken)

    def _stir(self) -> None:
        self._has_news, self._progress_at = True, self.loop.time()
        if self._nap:
            _wake(self._nap)

    async def _attend(self) -> None:
        try:
            while not self._journal.is_closed:
                if self._has_news:
                    await self._let_body_run()
                if not self.open or self._journal.is_closed:
                    break
                if not await self._advance() and not self._has_news:
                    self._nap = self.loop.create_future()
                    pause = min(0.001 + self.loop.time() - self._progress_at, LONGEST_LOOK)
                    await asyncio.wait([self._nap], timeout=pause)
                elif self._has_handed_last():
                    break  # Before the body makes its next call, which can then be direct.
        except Exception as error:
            self._journal.abort(error)
        except asyncio.CancelledError:
            if not self._journal.is_closed:  # Its loop is ending.
                raise
        else:
            self._ended.clear()
            self._held.clear()
        finally:
            self._attendant = None

    def _has_handed_last(self) -> bool:
        """Whether the one open call was alone, has got its end, and leaves nothing to write."""
        if len(self.open) != 1 or self._unwritten or self._record.has_dropped:
            return False
        (call,) = self.open
        has_end = call.row.position and call.row.mark != DROPPED
        return bool(has_end and call.woken and call.woken.done()) and self._is_still_alone(call)

    async def _let_body_run(self) -> None:
        quiet = 0
        for _ in range(10 * QUIET_TURNS):
            quiet, self._has_news = 0 if self._has_news else quiet + 1, False
            if quiet == QUIET_TURNS:
                return
            await asyncio.sleep(0)

    async def _advance(self) -> bool:
        """Do the one thing that is next. False if there is nothing to do yet."""
        record, ended = self._record, self._ended
        while ended and ended[0][2] not in self.open:
            heappop(ended)
        owed = record.next_owed()
        if self._is_writing:
            return False
        if ended and (owed is None or ended[0][0] < owed):
            self._resume(heappop(ended)[2])
        elif owed is not None:
            if not self._has_left_record():
                return False
            record.pass_over(ended[0][0] if ended else inf)
        elif self._held:
            held = [call for call in self._held if call in self.open]
            if any(call.row.mark == DROPPED for call in held) and not self._has_left_record():
                return False
            self._held = []
            for call in held:
                record.require_new(call)
            for call in held:
                self._resume(call)
        elif self._unwritten or self._must_check or record.has_dropped:
            if self._has_new_wait and len(self.open) <= FEW_WAITS >= len(record.keys.branches):
                self._survey()  # So that a timeout is also refused if the wait is over at once.
            self._has_new_wait = False
            self._keep_watch()
            await self._write()
        elif not self._put_aside():
            if not self._has_news:
                self._keep_watch()
            return False
        return True

    def _keep_watch(self) -> None:
        if self._waits and not self._must_check and self._watch is None:
            self._watch = self.loop.create_task(self._watch_waits())

    def _put_aside(self) -> bool:
        """False if the body has more to do than to wait. What it has dropped is written first."""
        if not self._waits or self.running:
            return False
        calls, idle = len(self._record.calls), self.loop.time() - self._progress_at
        if calls >= LONG_RECORD and len(self._waits) <= FEW_WAITS and idle < calls * STAY_PER_CALL:
            return False
        body, waits = self._survey(), self._waits.values()
        if not body.is_at_rest or body.timers:
            return False
        if self._record.drop_unasked(call.row for call in waits):
            return True
        children = [call.task for call in waits if call.row.kind == "call"]
        is_gathered = len(children) > 1 and body.needs_all(children)
        self._idle = [task for task in body.seen if isinstance(task, asyncio.Task)]
        self._journal.put_aside(deferral([call.row for call in waits], is_gathered=is_gathered))
        return True

    def _has_left_record(self) -> bool:
        """Whether the body will neither make the call that ended next, nor cancel one as before."""
        body = self._survey()
        if not body.is_at_rest:
            return self.loop.time() - self._progress_at > PATIENCE
        dropped = (c.task for c in self._held if c in self.open and c.row.mark == DROPPED)
        if timers := [body.timers[task] for task in dropped if task in body.timers]:
            # That timeout cancelled the call before. It need not take as long to do so again.
            if fire := min(timers, key=lambda timer: timer.when).fire:
                fire()
            return False
        return all(timer.fire for timer in body.timers.values())  # Others end a wait, not a call.

    def _survey(self) -> Survey:
        if self._root:
            tasks = {self._root, *self._record.keys.branches}
        else:  # The loop is the body's own.
            tasks = {t for t in asyncio.all_tasks() if t not in (self._attendant, self._watch)}
        body = Survey(tasks, {c.task for c in self.open if c.woken and not c.woken.done()})
        for call in self._waits.values() if body.timers else ():
            if call.row.kind != "step" and call.task in body.timers:
                raise ReplayError(
                    f"durable.{call.row.kind}() cannot wait under a timeout of asyncio or anyio, "
                    "whose timer would be lost when the task is put aside or restarted. Use "
                    "`async with durable.timeout(seconds)` instead."
                )
        if body.is_at_rest and not body.finished <= self._finished:
            # One that has only just ended wakes its waiter through callbacks, some turns later.
            self._finished, self._has_news, body.is_at_rest = body.finished, True, False
        return body

    async def _write(self) -> None:
        calls, self._unwritten = self._unwritten, []
        waits = list(self._waits.values()) if self._must_check else []
        if waits and self._has_put_off_waits:  # Or a stream of steps would keep them from ending.
            self._unwritten = [call for call in calls if call.row.key not in self._waits]
            calls = [call for call in calls if call.row.key in self._waits]
        self._must_check = False
        if waits and self._watch:
            self._watch.cancel()
            self._watch = None
        for call in calls:  # Others have had their turns since, and must have them on a replay.
            call.row.is_alone = self._is_still_alone(call)
        # Waits are asked about only when no other end comes first, and might cancel a `receive`.
        request = self._record.request([c.row for c in calls], [c.row for c in waits])
        done = [call for call in calls if call.row.position]
        self._has_put_off_waits = bool(done and waits)
        if done:
            self._must_check, request.waits, waits = bool(waits), [], []
        by_key = {call.row.key: call for call in waits}
        for row in await self._journal.ask(request):
            call, self._must_check = by_key[row.key], True
            row.is_alone = call.row.is_alone
            is_dropped, call.row = call not in self.open, row
            self._waits.pop(row.key, None)
            if is_dropped:
                self._record.drop(call)
            elif row.state == RETRYING:
                self._resume(call)
            else:
                done.append(call)
        self._must_check = self._must_check and bool(self._waits)
        for call in done:
            heappush(self._ended, (call.row.position, call.number, call))

    async def _watch_waits(self) -> None:
        """While other work keeps the body here, the leader says when a wait may be over."""
        try:
            request = WatchSteps([call.row for call in self._waits.values()])
            while self._waits and not await self._journal.ask(request):
                pass
        except Exception as error:
            self._journal.abort(error)
        self._watch, self._must_check = None, bool(self._waits)
        self._stir()


def _wake(future: asyncio.Future[None] | None) -> None:
    if future and not future.done():
        future.set_result(None)
