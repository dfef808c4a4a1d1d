"""The tick: take every waiting event, apply it, commit in one transaction, and only then act."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from runtime.core.changes import Changes
from runtime.core.containment import contain, owner_of
from runtime.core.core import BUDGET, Core
from runtime.core.model import LiveRun
from runtime.engine.catalog import Catalog
from runtime.engine.clock_steps import ClockSteps
from runtime.engine.dispatcher import Dispatcher
from runtime.engine.inbox import CommandInbox
from runtime.engine.logs import Logs
from runtime.engine.pacing import Pacer
from runtime.engine.recovery import recover
from runtime.engine.role import Role
from runtime.engine.salvage import Salvage
from runtime.engine.subscriptions import Subscriptions
from runtime.sdk import masking
from runtime.session.statistics import Statistics
from runtime.stores.errors import BatchRefused, StoreError
from runtime.stores.queries.reader import PatientReader, patiently
from runtime.stores.table import Batch

if TYPE_CHECKING:
    from runtime.clock import Alarm
    from runtime.commands import Command
    from runtime.engine.resources import ProcessServices
    from runtime.sdk.spec import DagSpec
    from runtime.sdk.timetables.schedule import Schedule
    from runtime.stores.lease import Lease

T = TypeVar("T")


class Engine:
    def __init__(self, resources: ProcessServices, lease: Lease, role: Role) -> None:
        self.resources = resources
        self.settings, self.clock = resources.settings, resources.clock
        self.db = PatientReader(resources.db)
        self.role = role
        has_objects = self.settings.object_storage is not None
        self.xcom_limit = (
            self.settings.max_object_size if has_objects else self.settings.max_xcom_size
        )
        self.lease = lease
        self.dispatcher = Dispatcher(self)
        self.core = Core(self.settings, self.dispatcher.slots(), lease.term)
        self.core.schedules_runs = role.schedules
        self.catalog = Catalog(self)
        self.clock_steps = ClockSteps(self)
        self.pacer = Pacer(self)
        self.inbox = CommandInbox(self)
        self.logs = Logs(self)
        self.subscriptions = Subscriptions(self)
        self.statistics = Statistics(self.core, self.dispatcher.executors)
        self.commit_seconds = 0.0  # How long the latest commit took.
        self.resting = asyncio.Event()
        self._events: deque[tuple[Any, ...]] = deque()
        self._put_off: list[tuple[Any, ...]] = []  # Events that wait for all runs to thaw.
        self._behind: set[LiveRun] = set()  # The runs that those are about.
        self._after: list[Callable[[], object]] = []
        self._has_lost_changes = False
        self._woken = False
        self._sleeper: asyncio.Future[None] | None = None
        self._alarm: tuple[float, Alarm] | None = None

    def submit(self, command: Command[T], command_id: str | None = None) -> asyncio.Future[T]:
        return self.inbox.submit(command, command_id)

    def live_spec(self, dag_id: str, version: int | None) -> DagSpec | None:
        dag = self.core.dags.get(dag_id)
        index = dag.dag_index if dag and dag.source else None
        return index.spec if index and version in (None, index.version) else None

    def is_live(self, run_key: int) -> bool:
        return run_key in self.core.runs.live

    def schedule(self, dag_id: str) -> Schedule | None:
        return dag.schedule if (dag := self.core.dags.get(dag_id)) else None

    def post(self, *event: Any) -> None:
        """Have the next tick call a function of the core, with the arguments that follow it."""
        self._events.append(event)
        self.wake()

    def after_commit(self, action: Callable[[], object]) -> None:
        self._after.append(action)

    async def settled(self) -> None:
        """Wait until all that was posted so far is committed."""
        done = asyncio.Event()
        self.post(self.after_commit, done.set)
        await done.wait()

    def wake(self) -> None:
        if not self._woken:
            self._woken = True
            self.resting.clear()
            if self._sleeper and not self._sleeper.done():
                self._sleeper.set_result(None)

    async def prepare(self) -> None:
        self.core.now = self.clock.now()
        if self.role.executes:
            vault = self.resources.session.vault
            for step in vault.check, vault.mask_live_runs:
                await patiently(step)
            await self.dispatcher.start()
        with suppress(StoreError):  # A damaged secret fails only the tasks that read it.
            await self.resources.session.vault.mask_all()
        await recover(self)

    async def run(self) -> None:
        try:
            while True:
                await self.tick()
                await self._rest()
        finally:
            if self._alarm:
                self._alarm[1].cancel()

    async def tick(self, *, within_command: bool = False) -> None:
        """A large command has ticks run between its slices. Other commands then wait for it."""
        core, events = self.core, self._events
        self._woken, self.pacer.work = False, 0
        core.now = self.clock.now()
        if self.clock.stepped != self.clock_steps.followed:
            await self.clock_steps.follow()
        if self._put_off and not core.frozen.keys:
            events.extendleft(reversed(self._put_off))
            self._put_off.clear()
            self._behind.clear()
        for _ in range(min(len(events), 2 * BUDGET)):
            action, *arguments = event = events.popleft()
            if core.frozen.keys and self._must_wait(arguments):
                self._put_off.append(event)
                continue
            try:
                action(*arguments)
            except Exception as error:
                contain(core, error, *arguments)
        if self.inbox.waiting:
            await (self.inbox.serve_triggers() if within_command else self.inbox.serve())
        core.advance()
        await self.flush()

    def _must_wait(self, arguments: list[Any]) -> bool:
        """An event that is about no run, such as `settled`, may count on those before it."""
        run = owner_of(self.core, arguments)
        if isinstance(run, LiveRun) and run.key in self.core.frozen.keys:
            self._behind.add(run)
        return run in self._behind if run else bool(self._put_off)

    async def flush(self) -> None:
        """Commit all changes so far, then act on them."""
        self.attempt(self.logs.flush)
        changes, after = self.core.take_changes(), self._after
        self._after = []
        try:
            await self._commit_and_act(changes)
        except Exception:
            self._has_lost_changes = True
            raise
        for action in after:
            self.attempt(action)

    def is_fatal(self, error: Exception) -> bool:
        """Whether an error is about the store or the term, and so cannot be laid at one owner."""
        is_of_store = isinstance(error, StoreError) and not isinstance(error, BatchRefused)
        return is_of_store or self._has_lost_changes

    async def _commit_and_act(self, changes: Changes) -> None:
        try:
            batch = changes.seal()
        except Exception:
            batch = Salvage(self, changes).seal()
        if batch:
            try:
                await self.commit(batch)
            except BatchRefused:
                await Salvage(self, changes).commit()
            self.resources.committed(changes, at=self.core.now, seconds=self.commit_seconds)
            self.attempt(self.subscriptions.publish, changes)
        self.dispatcher.act(changes)
        self.subscriptions.watch_past(changes.past)

    def attempt(self, step: Callable[..., object], *arguments: object) -> None:
        """Take a step, and lay its error at the run or DAG that its arguments are about."""
        try:
            step(*arguments)
        except Exception as error:
            contain(self.core, error, *arguments)

    async def commit(self, batch: Batch) -> None:
        if masking.known:
            await self.resources.secrets.add_to(batch)
        began = time.monotonic()
        await patiently(self.lease.commit, batch)
        self.commit_seconds = time.monotonic() - began
        if self.commit_seconds > self.settings.lease_duration / 2:
            await patiently(self.lease.renew)  # We may have been frozen, and replaced since.

    async def _rest(self) -> None:
        due = self.core.timers.next_due()
        is_due = due is not None and due <= self.clock.now()
        has_events = self._events or self._put_off
        if self._woken or is_due or has_events or self.inbox.waiting or self.core.has_work:
            await asyncio.sleep(0)  # New tasks get their first step, and the host gets its turn.
            return
        if due is not None and (self._alarm is None or due < self._alarm[0]):
            if self._alarm:
                self._alarm[1].cancel()
            self._alarm = due, self.clock.alarm(due, self._ring)
        self._sleeper = asyncio.get_running_loop().create_future()
        self.resting.set()
        await self._sleeper

    def _ring(self) -> None:
        self._alarm = None
        self.wake()
