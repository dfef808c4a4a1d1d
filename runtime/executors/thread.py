"""Runs work on daemon threads of our own, apart from the host's default thread pool."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import queue
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from runtime.executors.base import Capabilities, Executor, ExecutorHost
from runtime.executors.kept_loop import KeptLoop
from runtime.executors.logs import (
    begin_prints,
    fail,
    fail_to_load,
    finish_prints,
    logging_capture,
    note,
)
from runtime.executors.runner import Attempt, describe
from runtime.executors.surroundings import current_workload, prepare_libraries
from runtime.executors.switching import Switching
from runtime.executors.thread_stop import ThreadStop
from runtime.loading.code_cache import LoadFailed
from runtime.sdk.protocol import Channel
from runtime.sdk.support.awaiting import this_thread
from runtime.sdk.workloads import NotStarted, Outcome, RunTrigger, Workload

T = TypeVar("T")

IDLE_TIMEOUT = 60.0


class ThreadExecutor(Executor):
    """A thread cannot be killed, so stopped work keeps its slot until its code returns."""

    capabilities = Capabilities(immediate=True)

    async def start(self, host: ExecutorHost) -> None:
        await super().start(host)
        self._threads, self._switching = Threads(), Switching()
        logging_capture.hold()

    async def stop(self) -> None:
        self._threads.close()
        self._switching.close()
        logging_capture.release()

    async def execute(self, workload: Workload) -> Outcome:
        if isinstance(workload, RunTrigger):
            return NotStarted("triggers run only on the loop executor")
        current_workload.set(workload)
        library, channel = self.host.library, self.host.channel(workload)
        source, dag_id = workload.source, workload.run.dag_id
        try:
            dag = library.get(source, dag_id) or await library.load(source, dag_id, channel)
        except LoadFailed as error:
            return fail_to_load(channel, describe(error))
        prepare_libraries(workload)
        attempt, hosting = Attempt(workload, dag, channel), self.host.hosting
        run = partial(self._on_a_thread, workload, channel, attempt)
        return await (hosting.wrap(attempt, run) if hosting.middleware else run())

    async def _on_a_thread(self, workload: Workload, channel: Channel, attempt: Attempt) -> Outcome:
        stop = ThreadStop()
        try:
            running = self._threads.call(lambda: _run(attempt, channel, stop))
        except RuntimeError as error:
            return NotStarted(f"no thread could be started: {error}")
        self._switching.began(stop)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            try:
                if not running.done():
                    await self._outwait(workload, channel, attempt, running)
            finally:
                if not running.done():  # Nobody holds its next attempt back any longer.
                    stop.raise_in_task()
            raise
        finally:
            self._switching.ended(stop)

    async def _outwait(
        self, workload: Workload, channel: Channel, attempt: Attempt, running: asyncio.Future[Any]
    ) -> None:
        note(
            channel,
            "The task was told to stop, but it runs in a thread, which cannot be killed. Its "
            "result will be discarded. Give it executor='process' to have it killed.",
        )
        killing = self._threads.call(attempt.kill)
        pending = {running, killing}
        while pending and self.host.stop_reason(workload) != "shutdown":
            with contextlib.suppress(asyncio.CancelledError):
                _, pending = await asyncio.wait(pending)
                continue
            if self.host.stop_reason(workload) is None or self._threads.closed:
                return
        await asyncio.wait([killing], timeout=self.host.settings.kill_grace)


def _run(attempt: Attempt, channel: Channel, stop: ThreadStop) -> Outcome:
    logging_capture.hold()  # A thread may outlive the runtime, and its records must stay masked.
    begin_prints(channel)
    try:
        with stop:
            return attempt.run_blocking()
    except BaseException as error:  # Nobody cancels a thread, so even CancelledError is its own.
        return fail(channel, describe(error))
    finally:
        finish_prints(channel)
        logging_capture.release()


Job = tuple[contextvars.Context, Callable[[], Any], asyncio.Future[Any]]
Inbox = queue.SimpleQueue[Job | None]


class Threads:
    """Threads that start on demand and end when idle. The newest idle one gets the next call."""

    def __init__(self) -> None:
        self.closed = False
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._idle: list[Inbox] = []

    def call(self, function: Callable[[], T]) -> asyncio.Future[T]:
        """Call `function`, which must not raise, in a copy of the caller's context."""
        with self._lock:
            inbox = self._idle.pop() if self._idle else None
        if inbox is None:
            inbox = Inbox()
            threading.Thread(
                target=self._serve, args=(inbox,), name="runtime-task", daemon=True
            ).start()
        result: asyncio.Future[T] = self._loop.create_future()
        inbox.put((contextvars.copy_context(), function, result))
        return result

    def close(self) -> None:
        """End the idle threads now, and the others when their calls return."""
        with self._lock:
            self.closed = True
            while self._idle:
                self._idle.pop().put(None)

    def _serve(self, inbox: Inbox) -> None:
        with contextlib.closing(KeptLoop()) as loop:
            this_thread.run = loop.run
            while self._serve_one(inbox):
                pass

    def _serve_one(self, inbox: Inbox) -> bool:
        try:
            job = inbox.get(timeout=IDLE_TIMEOUT)
        except queue.Empty:
            with self._lock:
                if inbox not in self._idle:
                    return True  # A call is on its way.
                self._idle.remove(inbox)
                return False
        if job is None:
            return False
        context, function, result = job
        value = context.run(function)
        with self._lock:
            if stays := not self.closed:
                self._idle.append(inbox)
        with contextlib.suppress(RuntimeError):  # The loop closed while the call ran.
            self._loop.call_soon_threadsafe(result.set_result, value)
        return stays
