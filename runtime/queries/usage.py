"""How much of each pool is taken, and how many tasks wait at a limit."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict

from runtime.queries.records import PoolView
from runtime.states import WAITING
from runtime.stores.queries.overview import busy_tasks

if TYPE_CHECKING:
    from runtime.core.admission import Limit
    from runtime.sdk.spec import TaskSpec
    from runtime.session.session import Session


class PoolUsage(PoolView):
    used: int
    queued: int | None  # Only the leader knows.


async def pool_usage(session: Session, pools: list[PoolView]) -> list[PoolUsage]:
    if engine := session.engine:
        live = engine.core.placer.pools
        used = Counter({name: pool.slots.used for name, pool in live.items()})
        waiting = Counter({name: queued(p.slots) + queued(p.rate) for name, p in live.items()})
        return [PoolUsage(**asdict(p), used=used[p.name], queued=waiting[p.name]) for p in pools]
    used = await _stored_use(session, {pool.name for pool in pools if pool.include_deferred})
    return [PoolUsage(**asdict(pool), used=used[pool.name], queued=None) for pool in pools]


def queued(limit: Limit) -> int:
    """How many tasks could start but for this limit."""
    entries = (entry for heap in limit.parked.values() for entry in heap)
    return sum(_size(work) for _, ticket, work, _, _ in entries if work.ticket == ticket)


def _size(work: Any) -> int:
    """All the unstarted indexes of a mapped task are queued as one entry."""
    taken: bytearray | None = getattr(work, "taken", None)
    return 1 if taken is None else taken.count(0)


async def _stored_use(session: Session, counting_waits: set[str]) -> Counter[str]:
    from runtime.core.placement import DEFAULT_POOL

    used: Counter[str] = Counter()
    tasks: dict[tuple[str, int], dict[str, TaskSpec]] = {}
    for dag_id, version, task_id, state, count in await busy_tasks(session.db):
        if (dag_id, version) not in tasks:
            spec = await session.spec(dag_id, version)
            tasks[dag_id, version] = {task.task_id: task for task in spec.tasks}
        task = tasks[dag_id, version][task_id]
        pool = task.pool or DEFAULT_POOL
        if state not in WAITING or pool in counting_waits:
            used[pool] += count * task.pool_slots
    return used
