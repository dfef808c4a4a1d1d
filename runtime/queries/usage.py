"""How much of each pool is taken, and how many tasks wait at a limit."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import asdict, astuple

from runtime.commands import CountPools, PoolLoad
from runtime.commands.revisions import ABSENT, revision_of
from runtime.queries.records import PoolView
from runtime.states import WAITING
from runtime.stores.queries.overview import busy_tasks
from runtime.stores.tables.dags import PoolRow

if TYPE_CHECKING:
    from runtime.sdk.spec import TaskSpec
    from runtime.session.session import Session
    from runtime.session.statistics import Statistics


class PoolUsage(PoolView, kw_only=True):
    """A pool, with its slots in use and the tasks that wait for one."""

    revision: str
    used: int
    queued: int | None  # None while no scheduler answers.
    is_missing: bool  # Tasks wait for it, and it does not exist.


async def pool_usage(session: Session, pools: list[PoolView]) -> list[PoolUsage]:
    loads = await _loads(session)
    if loads is None:
        used = await _stored_use(session, {pool.name for pool in pools if pool.include_deferred})
        return [_usage(pool, used[pool.name], None) for pool in pools]
    names = {pool.name for pool in pools}
    missing = [
        PoolView(name, slots=0, include_deferred=False, rate=None, per=1.0, description=None)
        for name in sorted(loads.keys() - names)
        if loads[name].queued
    ]
    return [
        _usage(pool, *astuple(loads.get(pool.name, PoolLoad())), is_missing=pool.name not in names)
        for pool in missing + pools
    ]


def loads_of(statistics: Statistics) -> dict[str, PoolLoad]:
    return {
        name: PoolLoad(slots.used, statistics.queued_at_pool(name, for_rate_too=True))
        for name, slots in statistics.pool_slots(only_limited=False).items()
    }


async def _loads(session: Session) -> dict[str, PoolLoad] | None:
    if session.leader:
        return loads_of(session.leader.statistics)
    with suppress(TimeoutError):
        return await session.ask_leader(CountPools())
    return None


def _usage(pool: PoolView, used: int, queued: int | None, *, is_missing: bool = False) -> PoolUsage:
    revision = ABSENT if is_missing else revision_of(PoolRow(*astuple(pool)))
    return PoolUsage(
        **asdict(pool), revision=revision, used=used, queued=queued, is_missing=is_missing
    )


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
