"""Names the code that blocks the event loop. It watches from a thread, so tasks pay nothing."""

from __future__ import annotations

import asyncio
import contextvars
import gc
import logging
import os
import sys
import sysconfig
import threading
import time
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from runtime.executors.logs import note
from runtime.processes.cpu_wait import seconds_kept_waiting
from runtime.sdk.protocol import Channel, current_channel
from runtime.sdk.workloads import ExecuteCallback, RunTrigger, Workload
from runtime.settings import Settings

log = logging.getLogger("runtime")

LOOKS = 4
"""How many times the thread looks within the span that earns a warning."""


class Watchdog:
    """Call `start` and `stop` on the loop."""

    def __init__(self, settings: Settings) -> None:
        self.lag = 0.0
        """How many seconds late the loop's latest timer was."""
        self._limit = settings.blocked_loop_warning
        self._interval = self._limit / LOOKS
        self._timer: asyncio.TimerHandle | None = None

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._native_id = threading.get_native_id()
        self._stopped = threading.Event()
        self._due = time.monotonic()
        self._beat()
        threading.Thread(
            target=self._watch, args=(self._stopped,), name="runtime-watchdog", daemon=True
        ).start()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
            self._stopped.set()

    def _beat(self) -> None:
        now = time.monotonic()
        self.lag = max(now - self._due, 0.0)
        self._due = now + self._interval
        self._timer = self._loop.call_later(self._interval, self._beat)

    def _watch(self, stopped: threading.Event) -> None:
        # A late loop may only be busy with many short steps. One is blamed if it is all that we
        # see for the whole span, which is also so when it held the GIL and we could not look.
        suspect: tuple[float, int] | None = None
        since = looked = time.monotonic()
        kept = seconds_kept_waiting(self._native_id)
        warned = False
        while not stopped.wait(self._interval) and not self._loop.is_closed():
            now, due = time.monotonic(), self._due
            kept_before, kept = kept, seconds_kept_waiting(self._native_id)
            if now > due and (task := asyncio.current_task(self._loop)):
                if suspect != (due, id(task)):
                    suspect, since, warned = (due, id(task)), max(looked, due), False
                since += kept - kept_before  # A busy machine is not the task's fault.
                if not warned and now - since >= self._limit - self._interval:
                    warned = True
                    self._warn(task, now - since)
            looked = time.monotonic()

    def _warn(self, task: asyncio.Task[Any], seconds: float) -> None:
        stack = list(_outward(sys._current_frames().get(self._loop_thread)))
        channel = _channel_of(task)
        workload = _workload_in(stack) or (channel and self._workload_with(channel))
        if not stack:
            return
        culprit = _name(workload) if workload else f"The asyncio task {task.get_name()!r}"
        frame = next((frame for frame in stack if _is_user_code(frame)), stack[0])
        message = (
            f"{culprit} has blocked the event loop for {seconds:.1f} s, at "
            f"{frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}. Nothing else "
            "can run meanwhile. Await the slow call, or move it to a plain `def` task."
        )
        log.warning("%s", message)
        if channel:
            note(channel, message)

    def _workload_with(self, channel: Channel) -> Workload | None:
        """For a task that a workload's code started: its parent has the same channel."""
        for task in asyncio.all_tasks(self._loop):
            if _channel_of(task) is channel and (found := _workload_in(_inward(task.get_coro()))):
                return found
        return None


def _outward(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _inward(coroutine: Any) -> Iterator[FrameType]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await


def _channel_of(task: asyncio.Task[Any]) -> Channel | None:
    for held in gc.get_referents(task):  # `Task.get_context` needs Python 3.12.
        if isinstance(held, contextvars.Context):
            return held.get(current_channel)
    return None


def _workload_in(frames: Iterable[FrameType]) -> Workload | None:
    for frame in frames:
        if frame.f_globals.get("__name__", "").startswith("runtime.executors."):
            workload = frame.f_locals.get("workload")
            if isinstance(workload, Workload):
                return workload
    return None


def _is_user_code(frame: FrameType) -> bool:
    paths = sysconfig.get_paths()
    libraries = ("<", *(paths[kind] + os.sep for kind in ("stdlib", "purelib", "platlib")))
    is_ours = frame.f_globals.get("__name__", "").startswith("runtime.")
    return not is_ours and not frame.f_code.co_filename.startswith(libraries)


def _name(workload: Workload) -> str:
    if isinstance(workload, RunTrigger):
        owner = f"task {workload.task_id!r}" if workload.task_id else f"asset {workload.asset!r}"
        return f"The trigger {workload.trigger.classpath} of {owner} in DAG {workload.dag_id!r}"
    place = f"DAG {workload.run.dag_id!r} (run {workload.run.run_id!r})"
    if isinstance(workload, ExecuteCallback) and workload.lapse:
        return f"The stale callback of asset {workload.lapse.uri!r} in DAG {workload.run.dag_id!r}"
    if isinstance(workload, ExecuteCallback):
        owner = f"task {workload.task_id!r} in " if workload.task_id else ""
        return f"The {workload.kind} callback of {owner}{place}"
    return f"Task {workload.task_id!r} in {place}"
