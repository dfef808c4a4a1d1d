"""Runs one attempt on the caller's own thread, where a debugger and a test's mocks can see it."""

from __future__ import annotations

import asyncio
import bdb
import contextvars
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from runtime.executors.logs import begin_prints, finish_prints, logging_capture
from runtime.executors.runner import Attempt
from runtime.executors.surroundings import current_workload
from runtime.local.store import Work
from runtime.sdk.exceptions import AirflowTaskTerminated, AirflowTaskTimeout
from runtime.sdk.model.context import Context, current_context
from runtime.sdk.model.dag import BaseDAG
from runtime.sdk.model.mapped_operator import MappedOperator
from runtime.sdk.model.operator import BaseOperator
from runtime.sdk.model.preparing import RenderPlan
from runtime.sdk.model.task_runtime import TaskRuntime
from runtime.sdk.protocol import Channel, current_channel
from runtime.sdk.support.awaiting import drive
from runtime.sdk.workloads import Error, ExecuteTask, Outcome

_OF_THE_TASK = (
    Exception,
    SystemExit,
    asyncio.CancelledError,
    AirflowTaskTerminated,
    AirflowTaskTimeout,
)
"""Any other, such as Ctrl-C or pytest's own, is meant for the caller."""


class LocalAttempt(Attempt):
    """Also keeps the very exception that failed it, for a test to catch or a debugger to open."""

    raised: BaseException | None = None

    def __init__(self, work: Work, dag: BaseDAG, channel: Channel) -> None:
        super().__init__(work, dag, channel)
        self._task = dag.task_dict.get(work.task_id) if isinstance(work, ExecuteTask) else None
        if self._task:
            self._task.run_plan = None  # A test may have changed its fields since the last try.

    @property
    def runtime(self) -> TaskRuntime:
        return self._runtime

    def run_here(self) -> Outcome:
        limit = self._task and self._task.execution_timeout
        logging_capture.hold()
        begin_prints(self._runtime.channel)
        try:
            with _environment_kept(), _time_limit(limit.total_seconds() if limit else 0):
                outcome = contextvars.copy_context().run(self._run_as_current)
        except BaseException:
            contextvars.copy_context().run(self.kill)
            raise
        finally:
            finish_prints(self._runtime.channel)
            logging_capture.release()
        if isinstance(self.raised, AirflowTaskTimeout):
            contextvars.copy_context().run(self.kill)
        return outcome

    def _run_as_current(self) -> Outcome:
        current_workload.set(self._runtime.workload)
        return self.run_blocking(owns_process=True)

    def _report(self, error: BaseException) -> Error:
        if isinstance(error, bdb.BdbQuit) or not isinstance(error, _OF_THE_TASK):
            raise error
        self.raised = self.raised or error
        return super()._report(error)


def render(task: BaseOperator, context: Context) -> BaseOperator:
    """Render the task in place, as a try does its copy. A mapped one gives its index's operator."""

    async def fill(task: BaseOperator) -> BaseOperator:
        runtime, fetched = context.runtime, None
        current_channel.set(runtime.channel)
        current_context.set(context)
        runtime.task, blocking = task, runtime.blocking()
        if isinstance(task, MappedOperator):
            task, fetched = await task.unmap(blocking)
        runtime.task = blocking.task = task
        own = context.copy()
        own.runtime = blocking
        await RenderPlan(task, fetched).fill(task, own)
        return task

    return contextvars.copy_context().run(drive, fill(task))


@contextmanager
def _environment_kept() -> Iterator[None]:
    """An attempt exports its run, as it would to a process of its own."""

    def of_a_run() -> dict[str, str]:
        return {name: os.environ[name] for name in os.environ if name.startswith("AIRFLOW_CTX_")}

    before = of_a_run()
    try:
        yield
    finally:
        for name in of_a_run():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Only the main thread can be interrupted. A sooner alarm, such as pytest's, stays."""
    other = signal.getitimer(signal.ITIMER_REAL)[0]
    is_main = threading.current_thread() is threading.main_thread()
    if not seconds or not is_main or 0 < other <= seconds:
        yield
        return

    def interrupt(_: int, frame: FrameType | None) -> None:
        if not _is_debugged(frame):
            raise AirflowTaskTimeout(f"The task took more than {seconds:g} s.")

    began, handler = time.monotonic(), signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        if other:
            signal.setitimer(signal.ITIMER_REAL, max(other - (time.monotonic() - began), 1e-3))


def _is_debugged(frame: FrameType | None) -> bool:
    """Whether someone is at pdb's prompt, or the process runs under an editor's debugger."""
    modules = (each.f_globals.get("__name__") for each, _ in traceback.walk_stack(frame))
    return "pydevd" in sys.modules or "pdb" in modules
