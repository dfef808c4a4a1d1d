"""The processes for one version of one DAG file, and when to have more or fewer of them."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakSet

from runtime.executors.pool.messages import Load, Loaded, Prepare
from runtime.loading.stored_files import contents_for
from runtime.loading.warm_tree import WarmTree
from runtime.processes.process import EXIT_NOTICE, Process, Program
from runtime.sdk.protocol import Channel
from runtime.sdk.workloads import Error, NotStarted, Source

EAGER = 2
"""Up to this many workers are forked as soon as there is work for them."""

PATIENCE = 0.02
"""Seconds that work waits for a busy worker before more are forked. A burst of short tasks is
over sooner with a few warm workers than with a new one each."""

FIRST_TASKS = 3
"""So many tasks import a quick file themselves, before it is given a fork server."""

Refusal = Error | NotStarted


class Waiter(NamedTuple):
    """A workload that waits for a worker."""

    worker: asyncio.Future[Process | Refusal]
    since: float
    dag_id: str
    channel: Channel


class Origin:
    """Owns the processes that one executor has forked from the warm ones."""

    def __init__(self, tree: WarmTree, program: Program, idle_timeout: float) -> None:
        self.tree, self.program = tree, program
        self._idle_timeout = idle_timeout
        self._forked: WeakSet[Process] = WeakSet()

    async def fork(self, source: Source) -> Process:
        names = want.names if (want := self.tree.want_of(source)) else ()
        stored = None if source.module else source
        server = await self.tree.server(stored, names, patience=self._idle_timeout)
        process = server.process.fork(self.program, warm_up=source.semantics.process_per_task)
        self._forked.add(process)
        return process

    async def end_all(self) -> None:
        if left := [process for process in self._forked if not process.ended.done()]:
            for process in left:
                process.kill()
            await asyncio.wait([process.ended for process in left], timeout=EXIT_NOTICE)


class WorkerGroup:
    """Workers are reused, except those of an Airflow file, which run one task each.

    If such a file's import may come out differently each time, its fork server has only the
    libraries, and each worker imports the file when its task is there.
    """

    def __init__(self, source: Source, origin: Origin, import_timeout: float) -> None:
        self.last_used = time.monotonic()
        self.idle: list[Process] = []  # The one that has been idle longest comes first.
        self.source = source
        self.is_outgrown = False  # Its fork server lacks libraries that its tasks use.
        self._process_per_task = source.semantics.process_per_task
        self._origin = origin
        self._taken = 0
        self._import_timeout = import_timeout
        self._loop = asyncio.get_running_loop()
        self._fork_server: Process | None = None
        self._prepare: Prepare | None = None  # Set once the file is known to be of that kind.
        self._can_prepare = True
        self._with_file: WeakSet[Process] = WeakSet()  # Those that found that out.
        self._has_loaded = False
        self._busy = 0
        self._waiters: deque[Waiter] = deque()
        self._starting: set[asyncio.Task[Process | Refusal]] = set()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_in_use(self) -> bool:
        return bool(self._busy or self._waiters)

    async def take(self, dag_id: str, channel: Channel) -> Process | Refusal:
        """A worker that has the DAG, to be given back. `channel` answers the import's requests."""
        self._taken += 1
        want = self._origin.tree.want_of(self.source) if self._taken <= FIRST_TASKS else None
        is_direct = want and want.is_quick and self._process_per_task
        worker = await (self._fork_directly() if is_direct else self._take(dag_id, channel))
        if not isinstance(worker, Process):
            return worker
        if not (is_direct or self._prepare) or worker in self._with_file:
            return worker
        loaded = None
        try:
            files = None
            if is_direct:
                with suppress(Exception):  # Then the worker asks, and reports what is wrong.
                    files = await contents_for(self.source, channel)
            order = Load(self.source, dag_id, for_one_task=True, files=files)
            loaded = await self._load(worker, order, channel)
        finally:
            if not isinstance(loaded, Loaded):
                self.give_back(worker)
        return worker if isinstance(loaded, Loaded) else loaded

    async def _fork_directly(self) -> Process | Refusal:
        self._busy += 1
        worker = None
        try:
            return (worker := await self._origin.fork(self.source))
        except OSError as error:
            return NotStarted(f"no process could be started: {error!r}")
        finally:
            self._busy -= worker is None

    async def _take(self, dag_id: str, channel: Channel) -> Process | Refusal:
        while self.idle:
            if (worker := self.idle.pop()).is_usable:
                self._busy += 1
                self._fork_ahead(dag_id, channel)
                return worker
        waiter = Waiter(self._loop.create_future(), time.monotonic(), dag_id, channel)
        self._waiters.append(waiter)
        self._grow()
        try:
            return await asyncio.shield(waiter.worker)
        except asyncio.CancelledError:
            if not waiter.worker.done():
                self._waiters.remove(waiter)
            elif isinstance(unused := waiter.worker.result(), Process):
                self.give_back(unused)
            raise

    def give_back(self, worker: Process) -> None:
        self._busy -= 1
        self.last_used = time.monotonic()
        if worker.is_usable and not self._process_per_task:
            self._offer(worker)
        else:
            worker.kill()
            self._grow()

    def close(self) -> None:
        """End the idle workers and the fork server."""
        self._refuse(len(self._waiters), NotStarted("the process pool is closing"))
        for task in self._starting:
            task.cancel()
        while self.idle:
            self.idle.pop().kill()
        if self._fork_server:
            self._fork_server.kill()

    def _offer(self, worker: Process) -> None:
        if self._waiters:
            self._busy += 1
            self._waiters.popleft().worker.set_result(worker)
        elif worker in self._with_file:
            worker.kill()  # Its import would be old by the time of the next task.
        else:
            worker.idle_since = time.monotonic()
            self.idle.append(worker)

    def _refuse(self, count: int, refusal: Refusal) -> None:
        for _ in range(min(count, len(self._waiters))):
            self._waiters.popleft().worker.set_result(refusal)

    def _grow(self) -> None:
        if not self._waiters:
            return
        first = self._waiters[0]
        if self._process_per_task and self._fork_server:
            count = len(self._waiters) + 1 - len(self._starting)
        elif self._starting or self._is_worth_waiting(first):
            return
        else:
            count = min(len(self._waiters), max(self._busy, 1))  # At most double.
        for _ in range(count):
            self._start(first.dag_id, first.channel)

    def _is_worth_waiting(self, first: Waiter) -> bool:
        remaining = first.since + PATIENCE - time.monotonic()
        if self._busy < EAGER or remaining <= 0:
            return False
        self._timer = self._timer or self._loop.call_later(remaining, self._look_again)
        return True

    def _look_again(self) -> None:
        self._timer = None
        self._grow()

    def _fork_ahead(self, dag_id: str, channel: Channel) -> None:
        if self._process_per_task and self._fork_server and not self.idle and not self._starting:
            self._start(dag_id, channel)

    def _start(self, dag_id: str, channel: Channel) -> None:
        task = self._loop.create_task(self._new_worker(dag_id, channel))
        self._starting.add(task)
        task.add_done_callback(self._started)

    def _started(self, task: asyncio.Task[Process | Refusal]) -> None:
        self._starting.discard(task)
        if task.cancelled():
            return
        error = task.exception()
        result = NotStarted(f"no process could be started: {error!r}") if error else task.result()
        if isinstance(result, Process):
            self._has_loaded = True
            self._offer(result)
        else:
            # Code that has loaded before deserves another go for the rest.
            self._refuse(1 if self._has_loaded else len(self._waiters), result)
        self._grow()

    async def _new_worker(self, dag_id: str, channel: Channel) -> Process | Refusal:
        if self._fork_server and not self._fork_server.is_usable:
            self._fork_server = None
        if self._fork_server:
            process = self._fork_server.fork(self._origin.program)
            if self._process_per_task:
                return process  # It has the file already, and its task can wait in the socket.
        else:
            process = await self._origin.fork(self.source)
        if self._prepare and not self._can_prepare:
            return process
        order = self._prepare or Load(self.source, dag_id)
        loaded = await self._load(process, order, channel)
        if not isinstance(loaded, Loaded):
            return loaded
        if isinstance(order, Prepare):
            if not loaded.can_fork:
                self._can_prepare = False
                process.kill()
                return await self._new_worker(dag_id, channel)
        elif loaded.libraries is not None:
            self._prepare = Prepare(self.source, loaded.libraries)
            self._with_file.add(process)
        if loaded.can_fork and not self._fork_server:
            self._fork_server = process
            return await self._new_worker(dag_id, channel)
        return process

    async def _load(
        self, process: Process, order: Load | Prepare, channel: Channel
    ) -> Loaded | Refusal:
        process.channel = channel
        reply = None
        try:
            reply = await process.order_within(order, Loaded, self._import_timeout)
        except TimeoutError:
            return Error(
                "LoadFailed",
                f"Importing {self.source.path} in a worker took more than "
                f"{self._import_timeout:g} s. Move slow work into a task, or raise import_timeout.",
            )
        finally:
            process.release_channel()
            if not isinstance(reply, Loaded) or reply.error:
                process.kill()
        if isinstance(reply, Loaded):
            return reply.error or reply
        if process.pid is None or process.is_orphan or process.missed_order:
            return NotStarted(f"the worker process {process.fate}")
        message = f"The process that imported {self.source.path} {process.fate}."
        return Error("LoadFailed", f"{message}\n{process.last_output}".rstrip())
