"""Runs attempts away from the scheduler: claims each, gives it to a process pool, and reports."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import re
from pathlib import Path
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from runtime.clock import Clock
from runtime.executors.base import ExecutorHost
from runtime.executors.outcomes import sanitize_outcome
from runtime.executors.pool import WORKER
from runtime.executors.process import ProcessExecutor
from runtime.executors.remote import wire
from runtime.executors.remote.client import UNREADABLE, Refused, Schedulers
from runtime.executors.remote.file_cache import FileCache
from runtime.executors.remote.outbound import Outbound, value_of
from runtime.executors.remote.tokens import named_by
from runtime.loading.warm_tree import WarmTree
from runtime.sdk import masking
from runtime.sdk.protocol import Began, GetFiles, Notice, Request, RequestFailed
from runtime.sdk.workloads import Error, Failed, Source, Workload
from runtime.settings import Settings

T = TypeVar("T")

GATHER = 0.1  # Seconds that a notice waits for others, or for the outcome, to travel with.
EXPECTED = 409, 410  # What a second delivery meets.

log = logging.getLogger("runtime")


class Worker:
    """Code comes from the scheduler. With `dags`, that is the folder for all other files."""

    def __init__(
        self, schedulers: Schedulers, dags: Path | None, settings: Settings, concurrency: int
    ) -> None:
        self.settings, self.clock = settings, Clock()
        self._schedulers = schedulers
        self._root = dags and os.path.abspath(dags if dags.is_dir() else dags.parent)
        self._name = re.sub("[^!-~]", "_", f"{os.getpid()}@{os.uname().nodename}")
        self.warm_tree = WarmTree([WORKER], settings.import_timeout)
        self._pool = ProcessExecutor(concurrency)
        self._files = FileCache()
        self._channels: dict[int, HttpChannel] = {}
        self._stoppable: set[asyncio.Task[Any]] = set()
        self._is_interrupted = False

    async def __aenter__(self) -> Worker:
        await self._pool.start(cast(ExecutorHost, self))  # It uses only what we have of a host.
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._pool.stop()
        self._schedulers.close()

    def stop_reason(self, workload: Workload) -> None:
        """The scheduler does not say why it stops a task."""

    def channel(self, workload: Workload) -> HttpChannel:
        return self._channels[workload.id]

    def interrupt(self) -> None:
        """Stop the running tasks, and tell the scheduler so."""
        if not self._is_interrupted:
            self._is_interrupted = True
            self._schedulers.lose_patience(2 * self.settings.kill_grace)
            for task in self._stoppable:
                _stop(task)

    async def run(self, token: object) -> bool:
        """Run the attempt, unless it is another's or over. False if something is amiss."""
        if not isinstance(token, str) or not named_by(token):
            log.error("Dropped work that came without an attempt's token.")
            return False
        if self._is_interrupted:
            return True
        try:
            claim = wire.Claim(f"{self._name}/{os.urandom(8).hex()}")
            await self._run(token, await self._schedulers.call("claim", token, claim, wire.Grant))
        except Refused as refusal:
            if refusal.status not in EXPECTED:
                log.error("Gave up an attempt. %s", refusal)
                return False
        return True

    async def _run(self, token: str, grant: wire.Grant) -> None:
        workload = replace(grant.workload, source=self._here(grant.workload.source))
        self._channels[workload.id] = channel = HttpChannel(
            self._schedulers, token, grant, self._files
        )
        running = asyncio.create_task(self._pool.execute(workload))
        self._stoppable.add(running)
        if self._is_interrupted:
            running.cancel()
        try:
            await channel.report_until_end(running)
        except Refused as refusal:
            if not running.done():
                log.warning("Stopping task %r. %s", workload.task_id, refusal)
            raise
        finally:
            if not running.done():
                _stop(running)
                await asyncio.wait([running])
            self._stoppable.discard(running)
            del self._channels[workload.id]

    def _here(self, source: Source) -> Source:
        return source.moved_to(self._root) if self._root else source


class HttpChannel:
    """An attempt's channel. It owns the notices that wait for the next report."""

    def __init__(
        self, schedulers: Schedulers, token: str, grant: wire.Grant, files: FileCache
    ) -> None:
        self._files = files
        self.xcom_limit, self.base_url = grant.xcom_limit, grant.base_url
        self._schedulers, self._token, self._grant = schedulers, token, grant
        self._notices: list[wire.Told] = []
        self._sent = 0
        self._outbound = Outbound(grant)
        self._told = asyncio.Event()
        self._running: asyncio.Task[Any] | None = None
        self._deadline: asyncio.TimerHandle | None = None
        self._was_cut_off = False

    async def ask(self, request: Request[T]) -> T:
        if issubclass(type(request), GetFiles):
            return cast(T, await self._files.get(cast(GetFiles, request), self._ask))
        return await self._ask(request)

    async def _ask(self, request: Request[T]) -> T:
        asked = cast(Any, request)
        try:
            answer = await self._schedulers.call("ask", self._token, wire.Ask(asked), wire.Answer)
        except Refused as refusal:
            raise RequestFailed(str(refusal)) from None
        return value_of(answer, request)

    def tell(self, notice: Notice) -> None:
        # The claim has said that the work began.
        if not isinstance(notice, Began) and (told := self._outbound.prepare(notice)):
            self._notices.append(told)
            self._told.set()

    async def report_until_end(self, running: asyncio.Task[Any]) -> None:
        running.add_done_callback(lambda _: self._told.set())
        self._running = running
        self._heard(asyncio.get_running_loop().time())
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._grant.heartbeat):
                    await self._told.wait()
                    if not running.done():
                        await asyncio.wait([running], timeout=GATHER)
            if running.done():
                return await self._report_end(running)
            if (await self._report()).stop:
                _stop(running)

    def _heard(self, at: float) -> None:
        """Stop the task before a leader that hears no more could begin its retry."""
        if self._deadline:
            self._deadline.cancel()
        if self._grant.stop_after and self._running and not self._running.done():
            moment = at + self._grant.stop_after
            self._deadline = self._running.get_loop().call_at(moment, self._cut_off, self._running)

    def _cut_off(self, running: asyncio.Task[Any]) -> None:
        if not (running.done() or running.cancelling()):
            task_id, seconds = self._grant.workload.task_id, self._grant.stop_after
            log.warning("Stopping task %r. No leader has answered for %g s.", task_id, seconds)
            self._was_cut_off = True
            running.cancel()

    async def _report_end(self, running: asyncio.Task[Any]) -> None:
        outcome: Any = None
        if not running.cancelled():
            error = running.exception()
            outcome = Failed(Error("ExecutorError", repr(error))) if error else running.result()
            outcome = sanitize_outcome(outcome, self._grant.workload, masking.MARGIN)
        try:
            await self._report(is_last=True, outcome=outcome, was_cut_off=self._was_cut_off)
        except Refused as refusal:
            if refusal.status not in UNREADABLE:
                raise
            failure = Failed(Error("BadOutcome", f"The outcome cannot be sent. {refusal}"))
            await self._report(is_last=True, outcome=failure)

    async def _report(self, **ending: Any) -> wire.Receipt:
        report = wire.Report(self._sent, self._notices, **ending)
        self._sent, self._notices = self._sent + len(self._notices), []
        self._told.clear()
        return await self._schedulers.call("report", self._token, report, wire.Receipt, self._heard)


def _stop(running: asyncio.Task[Any]) -> None:
    if not running.cancelling():  # A second cancel would cut short its `on_kill`.
        running.cancel()
