"""Runs work in a pool of warm processes, which can be killed and whose output is captured."""

from __future__ import annotations

import asyncio
import time

from runtime.clock import Clock
from runtime.executors.base import Capabilities, Executor, ExecutorHost
from runtime.executors.logs import fail
from runtime.executors.pool import wire
from runtime.executors.pool.family import WorkerGroup
from runtime.executors.pool.handle import Process, RootForkServer
from runtime.sdk.protocol import Channel
from runtime.sdk.workloads import (
    Error,
    ExecuteCallback,
    ExecuteTask,
    NotStarted,
    Outcome,
    RunTrigger,
    Source,
    Workload,
)


class ProcessExecutor(Executor):
    """It needs only its host's `settings`, `clock`, `channel` and `stop_reason`, which a remote
    worker has too.

    `idle_timeout` is the seconds after which an unused worker or template ends. `max_templates`
    is how many versions of DAG files stay warm, beyond which only those in use do.
    """

    capabilities = Capabilities(immediate=True)

    def __init__(
        self, parallelism: int = 32, idle_timeout: float = 60.0, max_templates: int = 16
    ) -> None:
        super().__init__(parallelism)
        self._idle_timeout = idle_timeout
        self._max_templates = max_templates
        self._families: dict[Source, WorkerGroup] = {}
        self._root: RootForkServer | None = None
        self._closing: set[asyncio.Task[None]] = set()
        self._timer: asyncio.TimerHandle | None = None

    async def start(self, host: ExecutorHost) -> None:
        await super().start(host)
        self._grace = host.settings.kill_grace
        self._wall_clock = type(host.clock) is Clock

    async def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._families:
            self._families.popitem()[1].close()
        self._close_root()
        await asyncio.gather(*self._closing)

    async def execute(self, workload: Workload) -> Outcome:
        if isinstance(workload, RunTrigger):
            return NotStarted("triggers run only on the loop executor")
        channel = self.host.channel(workload)
        family = self._families.get(workload.source) or self._new_family(workload.source)
        if not family.idle:
            self._limit_idle_workers()
        worker = await family.take(workload.run.dag_id, channel)
        if not isinstance(worker, Process):
            return fail(channel, worker) if isinstance(worker, Error) else worker
        worker.channel, worker.is_logged = channel, True
        try:
            return await self._run(worker, workload, channel)
        finally:
            worker.release_channel()
            family.give_back(worker)

    async def _run(
        self, worker: Process, workload: ExecuteTask | ExecuteCallback, channel: Channel
    ) -> Outcome:
        terms = wire.Terms(channel.xcom_limit, channel.base_url, self._wall_clock)
        try:
            done = await worker.order(wire.Execute(workload, terms))
        except asyncio.CancelledError:
            await self._interrupt(worker, self.host.stop_reason(workload) == "timeout")
            raise
        if isinstance(done, wire.Done):
            if not done.is_clean:
                await worker.terminate(self._grace)
            return done.outcome
        if worker.missed_order:
            return NotStarted(f"the worker process {worker.fate}")
        return fail(channel, Error("WorkerDied", f"The task's process {worker.fate}."))

    async def _interrupt(self, worker: Process, is_timeout: bool) -> None:
        try:
            await asyncio.wait([worker.order(wire.Kill(is_timeout))], timeout=self._grace)
            await worker.terminate(self._grace)
        finally:
            worker.kill()

    def _new_family(self, source: Source) -> WorkerGroup:
        unused = [item for item in self._families.items() if not item[1].is_in_use]
        unused.sort(key=lambda item: item[1].last_used)
        for old, _ in unused[: max(len(self._families) + 1 - self._max_templates, 0)]:
            self._families.pop(old).close()
        family = WorkerGroup(source, self._live_root, self.host.settings.import_timeout)
        self._families[source] = family
        self._schedule_shrink()
        return family

    def _limit_idle_workers(self) -> None:
        """Before one family grows: the others keep no more idle workers than there are slots."""
        if len(self._families) > 1:
            families = self._families.values()
            for _ in range(sum(len(family.idle) for family in families) - self.parallelism):
                max(families, key=lambda family: len(family.idle)).idle.pop(0).kill()

    def _schedule_shrink(self) -> None:
        if self._timer is None:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(self._idle_timeout / 4, self._shrink)

    def _shrink(self) -> None:
        self._timer = None
        stale = time.monotonic() - self._idle_timeout
        for source, family in list(self._families.items()):
            while family.idle and family.idle[0].idle_since < stale:
                family.idle.pop(0).kill()
            if family.last_used < stale and not family.is_in_use:
                self._families.pop(source).close()
        if self._families:
            self._schedule_shrink()
        else:
            self._close_root()

    def _live_root(self) -> RootForkServer:
        if self._root is None or not self._root.is_usable:
            self._close_root()
            self._root = RootForkServer(self._grace)
        return self._root

    def _close_root(self) -> None:
        if self._root:
            task = asyncio.create_task(self._root.close(self._grace))
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)
            self._root = None
