"""Hands each workload to a worker of its file, and ends the processes that are no longer used."""

from __future__ import annotations

import asyncio
import dataclasses
import time
from contextlib import nullcontext

from runtime.clock import Clock
from runtime.executors.base import ExecutorHost
from runtime.executors.logs import fail, fail_to_load
from runtime.executors.pool import WORKER
from runtime.executors.pool.messages import REPORTS, Done, Execute, Kill, Killed
from runtime.executors.pool.worker_group import Origin, WorkerGroup
from runtime.processes.messages import ChannelSettings
from runtime.processes.process import Process, Program
from runtime.processes.relay import Relay
from runtime.sdk.protocol import Channel
from runtime.sdk.workloads import Error, ExecuteCallback, ExecuteTask, NotStarted, Outcome, Source


class Pool:
    """Owns the groups of workers of one process executor, and its share in the warm processes."""

    def __init__(
        self, host: ExecutorHost, parallelism: int, idle_timeout: float, most_groups: int
    ) -> None:
        self._host, self._parallelism = host, parallelism
        self._idle_timeout, self._most_groups = idle_timeout, most_groups
        self._groups: list[WorkerGroup] = []
        self._timer: asyncio.TimerHandle | None = None
        self._relay: Relay | None = None
        self._grace = host.settings.kill_grace
        self._clock_offset = 0.0 if type(host.clock) is Clock else None
        program = Program(module=WORKER, reports=REPORTS, kill_grace=self._grace)
        self._origin = Origin(host.warm_tree, program, self._idle_timeout)
        host.warm_tree.join()

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._groups:
            self._groups.pop().close()
        if self._relay:
            self._relay.close()
            self._relay = None
        try:
            await self._origin.end_all()
        finally:
            await self._origin.tree.leave()

    async def execute(self, workload: ExecuteTask | ExecuteCallback) -> Outcome:
        channel = self._host.channel(workload)
        has_relay = workload.source.semantics.children_may_ask
        if has_relay and not self._relay:
            self._relay = Relay()
            await self._relay.start()
        group = self._group_of(workload.source) or self._new_group(workload.source)
        if not group.idle:
            self._limit_idle_workers()
        worker = await group.take(workload.run.dag_id, channel)
        if not isinstance(worker, Process):
            return fail_to_load(channel, worker) if isinstance(worker, Error) else worker
        worker.channel, worker.is_logged = channel, True
        try:
            relay = self._relay if has_relay else None
            with relay.admitting(channel) if relay else nullcontext("") as address:
                return await self._run(worker, workload, channel, address)
        finally:
            worker.release_channel()
            group.give_back(worker)

    async def _run(
        self, worker: Process, workload: ExecuteTask | ExecuteCallback, channel: Channel, relay: str
    ) -> Outcome:
        # A worker that first read the clock during a jump would take the wrong time for right.
        offset = None if self._host.clock.is_in_doubt else self._clock_offset
        settings = ChannelSettings(channel.xcom_limit, channel.base_url, offset, relay)
        try:
            done = await worker.order(Execute(workload, settings), Done)
        except asyncio.CancelledError:
            await self._interrupt(worker, self._host.stop_reason(workload) == "timeout")
            raise
        if done is not None:
            if done.imported:
                self._learn(workload.source, done.imported)
            if not done.is_clean:
                await worker.terminate(self._grace)
            return done.outcome
        if worker.missed_order:
            return NotStarted(f"the worker process {worker.fate}")
        return fail(channel, Error("WorkerDied", f"The task's process {worker.fate}."))

    def _learn(self, source: Source, imported: tuple[str, ...]) -> None:
        """Have later tasks of the file find imported what this one had to import."""
        want = self._origin.tree.want_of(source)
        if want and want.may_learn and (new := set(imported).difference(want.names)):
            names = *want.names, *(name for name in imported if name in new)
            self._origin.tree.settle(dataclasses.replace(want, names=names))
            if group := self._group_of(source):
                group.is_outgrown = True

    async def _interrupt(self, worker: Process, is_timeout: bool) -> None:
        try:
            await asyncio.wait([worker.order(Kill(is_timeout), Killed)], timeout=self._grace)
            await worker.terminate(self._grace)
        finally:
            worker.kill()

    def _group_of(self, source: Source) -> WorkerGroup | None:
        return next((g for g in self._groups if g.source == source and not g.is_outgrown), None)

    def _new_group(self, source: Source) -> WorkerGroup:
        unused = [group for group in self._groups if not group.is_in_use]
        unused.sort(key=lambda group: (not group.is_outgrown, group.last_used))
        for old in unused[: max(len(self._groups) + 1 - self._most_groups, 0)]:
            self._end(old)
        group = WorkerGroup(source, self._origin, self._host.settings.import_timeout)
        self._groups.append(group)
        self._schedule_shrink()
        return group

    def _end(self, group: WorkerGroup) -> None:
        self._groups.remove(group)
        group.close()

    def _limit_idle_workers(self) -> None:
        """Before one group grows: the others keep no more idle workers than there are slots."""
        if len(groups := self._groups) > 1:
            for _ in range(sum(len(group.idle) for group in groups) - self._parallelism):
                max(groups, key=lambda group: len(group.idle)).idle.pop(0).kill()

    def _schedule_shrink(self) -> None:
        if self._timer is None:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(self._idle_timeout / 4, self._shrink)

    def _shrink(self) -> None:
        self._timer = None
        stale = time.monotonic() - self._idle_timeout
        for group in self._groups.copy():
            while group.idle and group.idle[0].idle_since < stale:
                group.idle.pop(0).kill()
            if (group.is_outgrown or group.last_used < stale) and not group.is_in_use:
                self._end(group)
        if self._groups:
            self._schedule_shrink()
