"""The steps of a tick: apply the waiting events, commit in one transaction, and only then act."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVarTuple

from runtime.core.containment import contain, owner_of
from runtime.core.core import BUDGET, Core
from runtime.core.model import LiveRun
from runtime.stores.errors import BatchRefused, StoreError

if TYPE_CHECKING:
    from runtime.clock import Alarm, Clock
    from runtime.core.changes import Changes

Ts = TypeVarTuple("Ts")

Event = tuple[Callable[..., object], tuple[object, ...]]
"""A function of the core, and its arguments."""


class Tick:
    """Owns the queue of events, what must follow the next commit, and the sleep between ticks.

    It knows no part of the engine. `commit` stores the changes of a tick and then acts on them.
    """

    def __init__(
        self, core: Core, clock: Clock, commit: Callable[[Changes], Awaitable[None]]
    ) -> None:
        self._core, self._clock, self._commit = core, clock, commit
        self.before_commit: list[Callable[[], object]] = []  # Called before every one.
        self.resting = asyncio.Event()
        self._events: deque[Event] = deque()
        self._put_off: list[Event] = []  # Events that wait for all runs to thaw.
        self._behind: set[LiveRun] = set()  # The runs that those are about.
        self._after: list[Callable[[], object]] = []
        self._has_lost_changes = False
        self._woken = False
        self._sleeper: asyncio.Future[None] | None = None
        self._alarm: tuple[float, Alarm] | None = None

    def post(self, action: Callable[[*Ts], object], *arguments: *Ts) -> None:
        """Have the next tick call a function of the core, with the arguments that follow it."""
        self._events.append((action, arguments))
        if not self._woken:
            self.wake()

    def after_commit(self, action: Callable[[], object]) -> None:
        self._after.append(action)

    async def settled(self) -> None:
        """Wait until all that was posted so far is committed."""
        done = asyncio.Event()
        self.post(self.after_commit, done.set)
        await done.wait()

    def wake(self) -> None:
        self._woken = True
        self.resting.clear()
        if self._sleeper and not self._sleeper.done():
            self._sleeper.set_result(None)

    def begin(self) -> None:
        """From here on, any news asks for another tick."""
        self._woken = False
        self._core.now = self._clock.now()

    def apply_events(self) -> None:
        core, events = self._core, self._events
        if self._put_off and not core.frozen.keys:
            events.extendleft(reversed(self._put_off))
            self._put_off.clear()
            self._behind.clear()
        for _ in range(min(len(events), 2 * BUDGET)):
            action, arguments = event = events.popleft()
            if core.frozen.keys and self._must_wait(arguments):
                self._put_off.append(event)
                continue
            try:
                action(*arguments)
            except Exception as error:
                contain(core, error, *arguments)

    def _must_wait(self, arguments: tuple[object, ...]) -> bool:
        """An event that is about no run, such as `settled`, may count on those before it."""
        run = owner_of(self._core, arguments)
        if isinstance(run, LiveRun) and run.key in self._core.frozen.keys:
            self._behind.add(run)
        return run in self._behind if run else bool(self._put_off)

    async def flush(self) -> None:
        """Commit all changes so far, then act on them."""
        for step in self.before_commit:
            self.attempt(step)
        changes, after = self._core.take_changes(), self._after
        self._after = []
        try:
            await self._commit(changes)
        except Exception:
            self._has_lost_changes = True
            raise
        for action in after:
            self.attempt(action)

    def is_fatal(self, error: Exception) -> bool:
        """Whether an error is about the store or the term, and so cannot be laid at one owner."""
        is_of_store = isinstance(error, StoreError) and not isinstance(error, BatchRefused)
        return is_of_store or self._has_lost_changes

    def attempt(self, step: Callable[[*Ts], object], *arguments: *Ts) -> None:
        """Take a step, and lay its error at the run or DAG that its arguments are about."""
        try:
            step(*arguments)
        except Exception as error:
            contain(self._core, error, *arguments)

    async def rest(self, *, has_commands: bool) -> None:
        """Wait until there is something to do."""
        # The host gets its turn, and new tasks their first step. A short one has then reported,
        # which spares the loop the round that it would take to wake us.
        await asyncio.sleep(0)
        if self._woken or self._events or self._put_off or has_commands or self._core.has_work:
            return
        due = self._core.timers.next_due()
        if due is not None and due <= self._clock.now():
            return
        if due is not None and (self._alarm is None or due < self._alarm[0]):
            if self._alarm:
                self._alarm[1].cancel()
            self._alarm = due, self._clock.alarm(due, self._ring)
        self._sleeper = asyncio.get_running_loop().create_future()
        self.resting.set()
        await self._sleeper

    def close(self) -> None:
        if self._alarm:
            self._alarm[1].cancel()

    def _ring(self) -> None:
        self._alarm = None
        self.wake()
