"""The figures that only a leader has, for health checks, metrics and listings."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from runtime.sdk.workloads import ExecuteTask
from runtime.states import QUEUED

if TYPE_CHECKING:
    from runtime.core.admission import Limit
    from runtime.core.core import Core
    from runtime.executors.base import BrokerStatus, Executor
    from runtime.histogram import Histogram


class Slots(NamedTuple):
    """Of an executor or a pool."""

    capacity: float
    used: int


class Statistics:
    """Reads the core for those outside the engine. Each figure is counted when it is asked for."""

    def __init__(self, core: Core, executors: dict[str, Executor]) -> None:
        self._core, self._placer, self._executors = core, core.placer, executors

    def dag_ids(self) -> list[str]:
        return list(self._core.dags)

    def loaded_files(self) -> dict[str, str]:
        """By the id of each DAG whose code is here."""
        return {name: dag.row.file for name, dag in self._core.dags.items() if dag.source}

    def run_states(self) -> Counter[str]:
        unloaded = Counter({QUEUED: sum(dag.unloaded for dag in self._core.dags.values())})
        return unloaded + Counter(run.row.state for run in self._core.runs.live.values())

    def task_states(self) -> Counter[str]:
        runs = self._core.runs.live.values()
        return Counter(instance.state for run in runs for instance in run.live_instances())

    def held_tasks(self) -> dict[str, int]:
        """By the id of each DAG. A mapped task counts once in each run."""
        dags = self._core.dags.items()
        return {name: sum(len(run.holds or ()) for run in d.runs.values()) for name, d in dags}

    def executor_slots(self) -> dict[str, Slots]:
        executors = self._placer.executors.items()
        return {name: Slots(e.tasks.capacity, e.tasks.used) for name, e in executors}

    def pool_slots(self, *, only_limited: bool) -> dict[str, Slots]:
        pools = [(n, p) for n, p in self._placer.pools.items() if p.is_limited or not only_limited]
        return {name: Slots(pool.slots.capacity, pool.slots.used) for name, pool in pools}

    def queued_at_executor(self, name: str) -> int:
        return self._queued(self._placer.executors[name].tasks)

    def queued_at_pool(self, name: str, *, for_rate_too: bool = False) -> int:
        pool = self._placer.pools.get(name)
        if pool is None:
            return 0
        return self._queued(pool.slots) + (self._queued(pool.rate) if for_rate_too else 0)

    def pool_waits(self, name: str) -> Histogram:
        return self._placer.pools[name].waits

    def waiting_since_at_pool(self, name: str) -> float | None:
        """When the task became ready that has waited longest for its slots or its rate."""
        pool = self._placer.pools[name]
        waiting = (*self._waiting_at(pool.slots), *self._waiting_at(pool.rate))
        return min((work.offered_at for work in waiting), default=None)

    def not_begun(self, *, due_by: float) -> Counter[str]:
        """By executor, the tasks that it has not begun and whose `start_timeout` ends by then."""
        slow = {name for name, each in self._placer.executors.items() if not each.immediate}
        return Counter(
            each.executor
            for each in self._core.dispatches.active.values()
            if each.executor in slow and not each.began and each.timer and each.timer[0] < due_by
            if isinstance(each.workload, ExecuteTask) and not each.stopped
        )

    async def brokers(self) -> dict[str, BrokerStatus]:
        """By the name of each executor that has one."""
        found = await asyncio.gather(*(each.broker_status() for each in self._executors.values()))
        return {name: status for name, status in zip(self._executors, found, strict=True) if status}

    def _queued(self, limit: Limit) -> int:
        """How many tasks could start but for this limit. A mapped task's indexes are one entry."""
        taken = (getattr(work, "taken", None) for work in self._waiting_at(limit))
        return sum(1 if each is None else each.count(0) for each in taken)

    def _waiting_at(self, limit: Limit) -> Iterator[Any]:
        return self._core.turns.standing(entry for heap in limit.parked.values() for entry in heap)
