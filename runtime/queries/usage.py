"""How much of each pool is taken, and how many tasks wait at a limit."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import asdict, astuple

from runtime.commands.revisions import revision_of
from runtime.queries.records import PoolView
from runtime.states import WAITING
from runtime.stores.queries.overview import busy_tasks
from runtime.stores.tables.dags import PoolRow

if TYPE_CHECKING:
    from runtime.sdk.spec import TaskSpec
    from runtime.session.session import Session


class PoolUsage(PoolView):
    revision: str
    used: int
    queued: int | None  # Only the leader knows.


async def pool_usage(session: Session, pools: list[PoolView]) -> list[PoolUsage]:
    if leader := session.leader:
        slots = leader.statistics.pool_slots(only_limited=False)
        used = Counter({name: each.used for name, each in slots.items()})
        queued = partial(leader.statistics.queued_at_pool, for_rate_too=True)
        return [_usage(pool, used[pool.name], queued(pool.name)) for pool in pools]
    used = await _stored_use(session, {pool.name for pool in pools if pool.include_deferred})
    return [_usage(pool, used[pool.name], None) for pool in pools]


def _usage(pool: PoolView, used: int, queued: int | None) -> PoolUsage:
    revision = revision_of(PoolRow(*astuple(pool)))
    return PoolUsage(**asdict(pool), revision=revision, used=used, queued=queued)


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
