"""The program of every pool process: it follows the runtime's orders until it is killed."""

from __future__ import annotations

import contextvars
import os
import signal
import sys
import threading
import traceback
from contextlib import nullcontext
from functools import partial
from typing import NoReturn

from runtime.airflow import children
from runtime.executors.logs import fail, fail_to_load
from runtime.executors.pool import messages
from runtime.executors.pool.interruption import Interruption
from runtime.executors.pool.orders import Job, Orders
from runtime.executors.pool.process_state import (
    ProcessSnapshot,
    capture_output,
    flush_output,
    redirect_output,
)
from runtime.executors.pool.warming import warm_for_dag, warm_up
from runtime.executors.runner import Attempt, describe
from runtime.executors.surroundings import current_workload, prepare_libraries
from runtime.loading.code_cache import DagCodeCache, LoadFailed
from runtime.loading.forking import ForkableState, noting_generators, reseed
from runtime.loading.importer import Importer
from runtime.loading.needs import imported_since
from runtime.loading.scope import importing
from runtime.processes.child_socket import ChildChannel, ChildSocket
from runtime.processes.fork_server import ForkServer, adopt_orphans
from runtime.processes.messages import ChannelSettings
from runtime.sdk.operators.child_process import share_process_group
from runtime.sdk.protocol import current_channel
from runtime.sdk.support import tracing
from runtime.sdk.workloads import Error, Outcome, Workload

__all__ = ["ORDERS", "serve", "warm_up"]

ORDERS = messages.ORDERS

_interruption = Interruption()


def serve(connection: ChildSocket, kill_grace: float) -> NoReturn:
    _interruption.listen(kill_grace)
    share_process_group()
    output = capture_output()
    connection.has_listener = True
    worker = Worker(connection, output, DagCodeCache(owns_process=True))
    try:
        while True:
            adopt_orphans()
            worker.serve()
            _, pipe = ForkServer(connection).serve()
            reseed()
            os.dup2(pipe, output, inheritable=False)
            os.close(pipe)
            redirect_output(output)
    except BaseException:
        traceback.print_exc()
    os._exit(1)  # A normal exit would wait for threads, and run the DAG file's `atexit` hooks.


class Worker:
    """User code has the main thread."""

    def __init__(self, connection: ChildSocket, output: int, library: DagCodeCache) -> None:
        self._connection = connection
        self._output = output
        self._library = library
        self._importer: Importer = library.importer
        self._channel: ChildChannel | None = None
        self._attempt: Attempt | None = None
        self._workload: Workload | None = None

    def serve(self) -> None:
        """Returns if the process is asked to fork."""
        threading.setprofile(self._join_task)
        Orders(self._connection, self._kill).follow(self._do, self._send)
        threading.setprofile(None)

    def _do(self, job: Job) -> messages.Reply:
        return self._run(job) if isinstance(job, messages.Execute) else self._load(job)

    def _send(self, reply: messages.Reply) -> None:
        try:
            self._connection.send(reply)
        except (TypeError, ValueError, OverflowError) as error:
            if not isinstance(reply, messages.Done) or self._channel is None:
                raise
            unsendable = Error("BadOutcome", f"The task's outcome cannot be sent: {error!a}.")
            self._connection.send(messages.Done(fail(self._channel, unsendable), reply.is_clean))

    def _kill(self, order: messages.Kill) -> None:
        if attempt := self._attempt:
            ends_by_itself = attempt.runs_a_program
            attempt.kill()
            if ends_by_itself:
                _interruption.wait_for_task()
            elif signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:  # Or it has its own way.
                _interruption.raise_in_task(order.is_timeout)
                _interruption.wait_for_task()
        self._connection.send(messages.Killed())

    def _join_task(self, frame: object, event: str, argument: object) -> None:
        """Runs first in each new thread, which inherits no context but belongs to the task."""
        if event != "call":  # Python 3.14 first enters the thread's context, with a call in C.
            return
        sys.setprofile(None)
        if self._channel:
            current_channel.set(self._channel)
        if self._workload:
            current_workload.set(self._workload)

    def _load(self, order: messages.Load | messages.Prepare) -> messages.Loaded:
        self._channel = channel = ChildChannel(self._connection, self._output, ChannelSettings())
        if order.source.semantics.children_may_ask:
            children.add_to_environment()
        try:
            if isinstance(order, messages.Load):
                loaded = self._import(order, channel)
            else:
                before = ForkableState()
                with noting_generators():
                    is_apart = self._importer.prepare(order.source, order.libraries, channel)
                loaded = messages.Loaded(can_fork=is_apart and before.holds())
        except LoadFailed as error:
            return messages.Loaded(describe(error))
        channel.is_open = False
        self._snapshot = ProcessSnapshot(
            self._output, is_reused=not order.source.semantics.process_per_task
        )
        return loaded

    def _import(self, order: messages.Load, channel: ChildChannel) -> messages.Loaded:
        source, dag_id, library = order.source, order.dag_id, self._library
        load = partial(library.load_blocking, source, dag_id, channel, order.files)
        if order.for_one_task or library.get(source, dag_id):
            load()
            return messages.Loaded()
        before, is_reused = ForkableState(), not source.semantics.process_per_task
        with (
            noting_generators(),
            nullcontext() if is_reused else self._importer.watching() as watch,
        ):
            dag = load()
        if watch:
            count = len(sys.modules)
            with importing(source, channel):
                warm_for_dag(dag)
            if any(watch.doubts()):
                for name in list(sys.modules)[count:]:
                    watch.note(name)
                return messages.Loaded(libraries=watch.libraries)
        # A file that is not watched may hold a generator of numpy's anywhere.
        may_hold_generator = is_reused and "numpy.random" in sys.modules
        return messages.Loaded(can_fork=not may_hold_generator and before.holds())

    def _run(self, order: messages.Execute) -> messages.Done:
        channel = ChildChannel(self._connection, self._output, order.settings)
        self._channel, self._workload = channel, order.workload
        if order.settings.relay:
            children.announce_task(order.workload.source, order.settings)
        modules = len(sys.modules)
        outcome = contextvars.copy_context().run(self._attempt_to_run, order, channel)
        if os.getpid() != self._connection.pid:
            os._exit(0)  # The task forked, and its child returned too.
        tracing.flush()
        flush_output()
        is_last = order.workload.source.semantics.process_per_task
        is_clean = (is_last or self._snapshot.restore()) and self._snapshot.are_clean()
        # `on_kill` may be the reason that the task ended, and must be able to finish.
        channel.is_open = not is_clean
        self._attempt = self._workload = None
        return messages.Done(outcome, is_clean, imported_since(modules) if is_last else ())

    def _attempt_to_run(self, order: messages.Execute, channel: ChildChannel) -> Outcome:
        current_workload.set(workload := order.workload)
        try:
            dag = self._library.load_blocking(workload.source, workload.run.dag_id, channel)
            prepare_libraries(workload)
            if workload.run.trace:
                tracing.continue_from(workload.run.trace)
            with _interruption:
                self._attempt = Attempt(workload, dag, channel)
                return self._attempt.run_blocking(owns_process=True)
        except BaseException as error:
            return fail_to_load(channel, describe(error))
