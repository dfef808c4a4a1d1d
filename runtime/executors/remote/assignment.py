"""One workload as the leader sees it, from when it is offered to workers until it is over."""

from __future__ import annotations

import asyncio
from typing import Any

from runtime.executors.base import ExecutorHost
from runtime.executors.logs import fail
from runtime.executors.remote import wire
from runtime.sdk import masking
from runtime.sdk.protocol import Log, Push, RequestFailed
from runtime.sdk.workloads import Error, Failed, Outcome, XCom
from runtime.stores.background import wait_at_most
from runtime.stores.tables.objects import MARK


class CutShort(Exception):
    """An attempt has no outcome, since its process stopped it or, if it `crashed`, was lost."""

    def __init__(self, *, crashed: bool) -> None:
        self.crashed = crashed


def grant(
    host: ExecutorHost, workload: wire.Work, heartbeat: float = 0.0, stop_after: float | None = None
) -> wire.Grant:
    channel, log_limit = host.channel(workload), host.settings.max_log_size
    return wire.Grant(
        workload, heartbeat, channel.xcom_limit, log_limit, channel.base_url, stop_after
    )


class Assignment:
    """Owns what the leader knows of one remote attempt: its claim, its reports and its end."""

    def __init__(self, host: ExecutorHost, workload: wire.Work, token: str, began: bool) -> None:
        self.workload, self.token = workload, token
        self.channel = host.channel(workload)
        self.claimed = asyncio.Event()
        if began:
            self.claimed.set()
        self.claimant = ""  # Unknown for work that was adopted.
        self.was_heard = False  # Since the executor last looked.
        self.must_stop = False
        self.was_cut_off = False
        self.ended: asyncio.Future[Outcome | None] = asyncio.get_running_loop().create_future()
        """The outcome, or None if the worker stopped the task."""
        self.closed = asyncio.Event()
        self.is_safe = False
        """Once closed: nothing that the worker could still say would matter to any leader."""
        self._host = host
        self._claiming = asyncio.Lock()
        self._notices = 0

    @property
    def worker(self) -> str:
        """For the start of a sentence."""
        name = self.claimant.rpartition("/")[0]
        return f"The worker {name}" if name else "The task's worker"

    async def is_claimed_within(self, seconds: float) -> bool:
        await wait_at_most(seconds, self.claimed)
        return self.claimed.is_set()

    async def claim(self, claimant: str) -> bool:
        async with self._claiming:
            if self.ended.done() or self.claimant not in ("", claimant):
                return False
            if not self.claimant and not await self._host.claim(self.workload, claimant):
                return False
            self.claimant, self.was_heard = claimant, True
            self.claimed.set()
            if self.must_stop:  # It never got the first answer, and so has nothing to stop.
                self.end(None)
            return not self.must_stop

    async def answer(self, ask: wire.Ask) -> wire.Answer:
        try:
            value: Any = await self.channel.ask(ask.request)
            return wire.Answer(value, secrets=masking.secrets_in_answer(ask.request, value))
        except Exception as error:
            is_plain = isinstance(error, RequestFailed)
            return wire.Answer(error=str(error) if is_plain else repr(error))

    def receive(self, report: wire.Report) -> None:
        """A report that is sent again adds nothing."""
        for number, notice in enumerate(report.notices, report.first + 1):
            if number <= self._notices:
                continue
            if isinstance(notice, Log):
                self.channel.tell(Log(notice.text, number))
            elif not isinstance(notice, Push) or self._is_storable(notice.xcom):
                self.channel.tell(notice)
        self._notices = max(self._notices, report.first + len(report.notices))
        if report.is_last and all(map(self._is_storable, getattr(report.outcome, "xcoms", ()))):
            self.was_cut_off = report.was_cut_off
            self.end(report.outcome)

    def end(self, outcome: Outcome | None) -> None:
        if not self.ended.done():
            self.ended.set_result(outcome)

    def fail(self, kind: str, message: str) -> None:
        if not self.ended.done():
            self.end(self.failure(kind, message))

    def failure(self, kind: str, message: str) -> Failed:
        return fail(self.channel, Error(kind, message))

    def log(self, line: str) -> None:
        self.channel.tell(Log(f"{line}\n"))

    def _is_storable(self, xcom: XCom) -> bool:
        """Only the leader makes references to objects."""
        if 0 < len(xcom.value) <= self.channel.xcom_limit and xcom.value[:1] != MARK:
            return True
        self.fail("BadOutcome", f"XCom {xcom.key!r} is too large, or is not an encoded value.")
        return False
