"""A process's work for the leader on its machine, which goes on from one leader to the next.

A leader gives a follower up only when it is dead, or has been silent for all of its patience. So
one that is frozen, or finds no way to the leader, stops its tasks well within that time.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar, cast

import anyio

from runtime.engine.dispatcher import create_executors
from runtime.engine.sharing import line as says
from runtime.engine.sharing.followers import is_shared
from runtime.engine.sharing.held_attempt import HeldAttempt
from runtime.engine.sharing.sign import SHARE_OF_PATIENCE, Sign, between_looks
from runtime.executors.base import ExecutorHost
from runtime.executors.remote import local_socket, wire
from runtime.executors.runner_errors import describe
from runtime.sdk.protocol import RequestFailed
from runtime.sdk.support import tracing
from runtime.sdk.workloads import Failed, NotStarted, Outcome, StopReason, Workload
from runtime.stores.background import cancel_and_wait, start_service, wait_at_most
from runtime.stores.errors import StoreError
from runtime.stores.lease import COMMANDS_ONLY_HOLDER, LeaderInfo, leader

if TYPE_CHECKING:
    from runtime.engine.deployment import Deployment
    from runtime.engine.process_services import ProcessServices

T = TypeVar("T")

LOOKS_OF_DOUBT = 4  # So that a loop that was blocked gets its chance to find the leader.
HASTE = 0.02  # Seconds between looks, at the start and just after a line has closed.
HASTY_LOOKS = 25
IDLE_PAUSES = 4  # Between the looks of a follower that has no attempt.

log = logging.getLogger("runtime")


class Follower:
    """Owns the held attempts, the executors that run them and the line to the present leader.

    While its own process leads, that line goes there. Raises `OSError` where it can have none.
    """

    def __init__(
        self, services: ProcessServices, deployment: Deployment, *, runs_tasks: bool, leads: bool
    ) -> None:
        self.services, self._deployment, self._leads = services, deployment, leads
        self.settings, self.clock = services.settings, services.clock
        self.library, self.hosting = services.code_cache, services.hosting
        self.loop, self.thread = asyncio.get_running_loop(), threading.get_ident()
        self.attempts: dict[int, HeldAttempt] = {}
        self.closing = contextlib.AsyncExitStack()  # What must last as long as the attempts.
        self.bequeathed: int | None = None  # A term whose leader asks this process to take over.
        self.expects_work = False
        self._line: says.Line | None = None
        self._sign = Sign(self.settings.lease_duration, lambda: bool(self._line or self.attempts))
        self.holder, self._pause = self._sign.holder, between_looks(self._sign.holder)
        executors = create_executors(self.settings) if runs_tasks else {}
        self._executors = {name: e for name, e in executors.items() if is_shared(e)}
        self._started = set[str]()
        self._offered = says.Offer()
        self._term, self._is_welcome, self._is_leaving = 0, False, False
        self._safe_at, self._doubts, self._haste = self.loop.time(), 0, HASTY_LOOKS
        self._leeway = self.holder.patience * SHARE_OF_PATIENCE
        self._called = 0, 0.0  # The latest term that we have called, and when we first did.
        self._news = asyncio.Event()
        self._looking = asyncio.Lock()
        self._timer = self.loop.call_later(self._pause, self._keep_guard)
        self._task = start_service("runtime follower", self._keep_looking)

    @property
    def is_linked(self) -> bool:
        return self._is_welcome

    @property
    def has_news(self) -> bool:
        """Whether an attempt has ended, and no leader has committed that."""
        return any(attempt.has_ended for attempt in self.attempts.values())

    @property
    def has_work(self) -> bool:
        """Whether an attempt runs, or a leader may yet hear of one that has ended."""
        is_running = any(not attempt.has_ended for attempt in self.attempts.values())
        return is_running or (bool(self.attempts) and not self._is_out_of_reach())

    def hold(
        self, grant: wire.Grant, project: str, cancel: Callable[[StopReason], object]
    ) -> HeldAttempt:
        if not self.attempts:
            self._safe_at = self.loop.time()
            if not self._is_welcome:
                self._hasten()
        self.attempts[grant.workload.id] = attempt = HeldAttempt(self, grant, project, cancel)
        return attempt

    def review(self, attempt: HeldAttempt) -> None:
        if attempt.has_ended and attempt.is_over:
            self.attempts.pop(attempt.workload.id, None)

    def send(self, message: says.Message) -> None:
        if self._line and self._is_welcome:
            self._line.send(message)

    def from_thread(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        if not self.loop.is_running():
            work.close()
            raise RequestFailed("The runtime has stopped.")
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    def channel(self, workload: Workload) -> HeldAttempt:
        return self.attempts[workload.id]

    def stop_reason(self, workload: Workload) -> StopReason | None:
        attempt = self.attempts.get(workload.id)
        return attempt.stop_reason if attempt else "shutdown"

    def leave(self) -> None:
        """Take no more work, and no lease from a leader that stops."""
        self._is_leaving = True
        self._make_offer()

    def take_bequest(self) -> int | None:
        term, self.bequeathed = self.bequeathed, None
        return term

    def begin_to_lead(self) -> None:
        """Hanging up tells a leader that left the lease to us that we have it."""
        self._hang_up()
        self._hasten()

    async def stop_attempts(self) -> None:
        """Interrupt what still runs, and let a leader that is there commit that."""
        for attempt in list(self.attempts.values()):
            attempt.stop("shutdown")
        with anyio.move_on_after(self.settings.kill_grace + 2):
            while any(self._is_welcome or not each.has_ended for each in self.attempts.values()):
                await asyncio.sleep(0.01)

    async def close(self) -> None:
        self._timer.cancel()
        await cancel_and_wait([self._task])
        self._hang_up()
        try:
            await self.stop_attempts()
            for attempt in list(self.attempts.values()):
                attempt.close()
            await self.closing.aclose()
        finally:
            self._sign.close()

    async def look(self) -> None:
        """See who leads, and keep a line to that process if it is on this machine."""
        async with self._looking:
            began = self.loop.time()
            with contextlib.suppress(StoreError):
                found = await leader(self.services.db)
                if found is None or found.holder == COMMANDS_ONLY_HOLDER:
                    self._safe_at, self._doubts = max(began, self._safe_at), 0
                elif found.term != self._term or not self._line:
                    self._hang_up()
                    self._forget_if_unheard(found.term)
                    await self._call(found)

    def _forget_if_unheard(self, term: int) -> None:
        """A leader that we cannot tell of an attempt's end must see by the sign that it is over."""
        if self._called[0] != term:
            self._called = term, self.loop.time()
        elif self._is_out_of_reach() and self.loop.time() > self._called[1] + self._leeway:
            for attempt in [each for each in self.attempts.values() if each.has_ended]:
                attempt.close()

    def _hasten(self) -> None:
        """A new leader is about to listen."""
        self._haste = HASTY_LOOKS
        self._news.set()

    async def _keep_looking(self) -> None:
        for turn in itertools.count():
            self._haste = 0 if self._is_welcome else max(self._haste - 1, 0)
            await wait_at_most(HASTE if self._haste else self._pause, self._news)
            self._news.clear()
            is_due = self.services.engine is None and (self._haste or not turn % IDLE_PAUSES)
            if self.attempts or is_due:
                await self.look()
            self._make_offer()

    async def _call(self, found: LeaderInfo) -> None:
        with contextlib.suppress(OSError):
            ours = local_socket.connect_to_leader(says.PURPOSE, self.services.db.name, found)
            _, line = await self.loop.create_unix_connection(
                lambda: says.Line(says.FROM_LEADER, self._receive, self._lose), sock=ours
            )
            if line.is_open:
                self._line, self._term = line, found.term
                line.send(says.Hello(says.release(), self.holder, list(self.attempts)))

    def _hang_up(self) -> None:
        if self._line:
            self._line.close()

    def _lose(self, line: says.Line) -> None:
        if line is not self._line:
            return
        was_welcome, self._line = self._is_welcome, None
        self._is_welcome = self.expects_work = False
        if was_welcome:
            for attempt in list(self.attempts.values()):
                if attempt.stop_reason:  # The next leader will not hold its next try back.
                    attempt.stop("shutdown")
            self.services.vacancy.set()
            self._hasten()

    def _offer(self) -> says.Offer:
        takes_tasks = {} if self._is_leaving else self._executors
        return says.Offer(
            slots={name: executor.parallelism for name, executor in takes_tasks.items()},
            objects=self._deployment.objects,
            arguments=self.services.arguments(),
            program=self.services.program,
            paths=self._deployment.places,
            hosting=self.hosting.names,
            can_lead=self._leads,
            is_loading=self._leads and self._deployment.is_loading,
            is_leaving=self._is_leaving,
        )

    def _make_offer(self, *, again: bool = False) -> None:
        offer = self._offer()
        if self._is_welcome and (again or offer != self._offered):
            self._offered = offer
            self.expects_work |= bool(offer.slots)
            self.send(offer)

    def _receive(self, line: says.Line, message: says.Message) -> None:
        if self._guard_against_freeze():
            return
        match message:
            case says.Run():
                self.services.session.mark = message.mark
                self._begin(message)
            case says.Committed():
                for key in message.notices.keys() & self.attempts.keys():
                    self.attempts[key].committed(message.notices[key])
                for key in self.attempts.keys() & message.over:
                    self.attempts[key].close()
            case says.Answered() if message.workload in self.attempts:
                self.attempts[message.workload].answered(message.number, message.answer)
            case says.Stop() if message.workload in self.attempts:
                self.attempts[message.workload].stop(message.reason)
            case says.Welcome():
                self._is_welcome, self.services.session.mark = True, message.mark
                self._make_offer(again=True)
                for attempt in self.attempts.values():
                    attempt.repeat()
            case says.Dismissed():
                self.expects_work = False
            case says.TakeOver():
                self.bequeathed = self._term
                self.services.vacancy.set()

    def _begin(self, order: says.Run) -> None:
        attempt = self.hold(order.grant, order.project, lambda _: task.cancel())
        context = self.services.context.copy()
        task = self.loop.create_task(self._run(order.executor, attempt), context=context)
        task.add_done_callback(lambda _: attempt.end(None))  # It may be cancelled before it began.

    async def _run(self, name: str, attempt: HeldAttempt) -> None:
        workload, executor = attempt.workload, self._executors[name]
        outcome: Outcome | None = None
        try:
            if name not in self._started:
                self._started.add(name)
                await executor.start(cast(ExecutorHost, self))  # It uses only what we have of one.
                self.closing.push_async_callback(executor.stop)
            if workload.run.trace:
                tracing.continue_from(workload.run.trace)
            if self._offer().has_code(workload.source, workload.run.dag_id):
                outcome = await executor.execute(workload)
            else:
                outcome = NotStarted("the follower that it was sent to has other code by now")
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            outcome = None if attempt.stop_reason else Failed(describe(error))
        attempt.end(outcome)

    def _keep_guard(self) -> None:
        self._timer = self.loop.call_later(self._pause, self._keep_guard)
        now = self.loop.time()
        if self._guard_against_freeze() or self._is_welcome:
            self._safe_at, self._doubts = now, 0
            return
        self._doubts += 1
        if self._is_out_of_reach():
            self._give_up("cannot reach the leader")

    def _is_out_of_reach(self) -> bool:
        return self.loop.time() - self._safe_at > self._leeway and self._doubts > LOOKS_OF_DOUBT

    def _guard_against_freeze(self) -> bool:
        """After a freeze this comes before any task wakes, and before an old order is read."""
        if was_silent := self._sign.was_silent():
            self._hang_up()
            self._give_up("was frozen")
        return was_silent

    def _give_up(self, cause: str) -> None:
        running = [e for e in self.attempts.values() if not (e.has_ended or e.stop_reason)]
        if running:
            log.error("This process %s. It stops its tasks, since another may begin them.", cause)
        for attempt in running:
            attempt.stop("shutdown")
            self.loop.call_later(self.holder.patience / 4, attempt.cut_short)
