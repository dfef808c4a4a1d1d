"""An attempt that runs in this process for a leader at the other end of a line."""

from __future__ import annotations

import asyncio
import itertools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from msgspec import msgpack

from runtime.engine.sharing import line as says
from runtime.executors.outcomes import sanitize_outcome
from runtime.executors.remote import wire
from runtime.executors.remote.outbound import Outbound, value_of
from runtime.sdk import masking
from runtime.sdk.protocol import Notice, ProjectRequest, Request, Secret
from runtime.sdk.workloads import Error, Failed, Outcome, StopReason

if TYPE_CHECKING:
    from runtime.engine.sharing.follower import Follower

T = TypeVar("T")


class HeldAttempt:
    """The attempt's channel. It owns all that no leader has yet answered or committed."""

    def __init__(
        self,
        follower: Follower,
        grant: wire.Grant,
        project: str,
        cancel: Callable[[StopReason], object],
    ) -> None:
        self.workload = grant.workload
        self.xcom_limit, self.base_url = grant.xcom_limit, grant.base_url
        self.stop_reason: StopReason | None = None
        self.has_ended = False
        self.is_over = False  # No leader wants more of it.
        self._follower, self._project, self._cancel = follower, project, cancel
        self._outbound = Outbound(grant)
        self._told = 0
        self._uncommitted: dict[int, says.Reported] = {}  # By how many notices came before.
        self._numbers = itertools.count()
        self._asked: dict[int, tuple[says.Asked, asyncio.Future[wire.Answer]]] = {}

    async def ask(self, request: Request[T]) -> T:
        if threading.get_ident() != self._follower.thread:
            return await asyncio.wrap_future(self._follower.from_thread(self.ask(request)))
        if self.is_over:
            return value_of(wire.OVER, request)
        body = msgpack.encode(wire.Ask(cast(Any, request)))
        asked = says.Asked(self.workload.id, next(self._numbers), body)
        answer: asyncio.Future[wire.Answer] = self._follower.loop.create_future()
        self._asked[asked.number] = asked, answer
        self._follower.send(asked)
        # The request stays if its caller is cancelled, as it would go on in the leader's process.
        return value_of(await asyncio.shield(answer), request)

    def ask_blocking(self, request: Request[T]) -> T:
        if threading.get_ident() != self._follower.thread:
            return self._follower.from_thread(self.ask(request)).result()
        # No leader may be waited for here: this very loop may have to become the next one.
        services, workload = self._follower.services, self.workload
        if isinstance(request, ProjectRequest):
            request.confine_to(self._project)
        try:
            return services.blocking_requests.ask_blocking(
                request, workload.run, workload.source.semantics
            )
        finally:
            if services.engine is None:  # Only a leader hears of what outdates it.
                services.xcom_cache.clear()

    def tell(self, notice: Notice) -> None:
        if isinstance(notice, Secret):
            masking.add_secret(notice.value)
        if threading.get_ident() != self._follower.thread:
            if not self._follower.loop.is_closed():
                self._follower.loop.call_soon_threadsafe(self.tell, notice)
        elif not self.has_ended and (told := self._outbound.prepare(notice)):
            self._report(wire.Report(self._told, [told]))
            self._told += 1

    def now(self) -> float:
        return self._follower.clock.now()

    async def sleep_until(self, moment: float) -> None:
        await self._follower.clock.sleep(moment - self.now())

    def stop(self, reason: StopReason) -> None:
        """A repeat changes nothing, since a second cancellation would cut the clean-up short."""
        if self.stop_reason not in (reason, "shutdown"):
            self.stop_reason = reason
            self.cut_short()

    def cut_short(self) -> None:
        if self.stop_reason and not self.has_ended:
            self._cancel(self.stop_reason)

    def end(self, outcome: Outcome | None) -> None:
        """With no outcome, it was stopped."""
        if not self.has_ended:
            self.has_ended = True
            ending: Any = outcome and sanitize_outcome(outcome, self.workload, masking.MARGIN)
            try:
                self._report(wire.Report(self._told, is_last=True, outcome=ending))
            except (TypeError, ValueError) as error:
                ending = Failed(Error("BadOutcome", f"The outcome cannot be sent: {error!r}"))
                self._report(wire.Report(self._told, is_last=True, outcome=ending))
            self._follower.review(self)

    def close(self) -> None:
        self.is_over = True
        self._uncommitted.clear()
        self.stop("shutdown")
        for number in list(self._asked):
            self.answered(number, wire.OVER)
        self._follower.review(self)

    def answered(self, number: int, answer: wire.Answer) -> None:
        if waiting := self._asked.pop(number, None):
            waiting[1].set_result(answer)

    def committed(self, notices: int) -> None:
        while self._uncommitted and (first := next(iter(self._uncommitted))) < notices:
            del self._uncommitted[first]

    def repeat(self) -> None:
        """For a new line."""
        for message in (*self._uncommitted.values(), *(each for each, _ in self._asked.values())):
            self._follower.send(message)

    def _report(self, report: wire.Report) -> None:
        if not self.is_over:
            message = says.Reported(self.workload.id, msgpack.encode(report))
            self._uncommitted[report.first] = message
            self._follower.send(message)
