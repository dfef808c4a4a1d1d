"""Operations that search by any field and count what they find, as Airflow's API does."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING

from runtime.operations.about import no_project, their_dags
from runtime.operations.declaring import VIEWER, operation
from runtime.queries import search, usage
from runtime.queries.records import PoolView, RunView
from runtime.queries.search import Condition, Counted, FoundEvent, FoundTask, Order
from runtime.queries.usage import PoolUsage

if TYPE_CHECKING:
    from runtime.operations import Operations


@operation(role=VIEWER, about=their_dags)
async def search_runs(
    self: Operations,
    conditions: Sequence[Condition],
    order: Sequence[Order] = (),
    *,
    offset: int = 0,
    limit: int,
) -> Counted[RunView]:
    """The runs that meet all the conditions; by default oldest first."""
    await self.session.vault.mask_readable()
    return await search.runs(self.session.db, self._scope, conditions, order, offset, limit)


@operation(role=VIEWER, about=their_dags)
async def search_tasks(
    self: Operations, of_runs: Sequence[Condition], with_task: Sequence[Condition] = ()
) -> AsyncIterator[FoundTask]:
    """All task instances of some runs. `with_task` keeps the runs in which a stored one fits."""
    await self.session.vault.mask_readable()
    async for found in search.tasks(self.session, self._scope, of_runs, with_task):
        yield found


@operation(role=VIEWER, about=their_dags)
async def search_asset_events(
    self: Operations,
    conditions: Sequence[Condition],
    order: Sequence[Order] = (),
    *,
    started: tuple[str, str] | None = None,
    offset: int = 0,
    limit: int,
) -> Counted[FoundEvent]:
    """The events that meet all the conditions. `started` names a run that they started."""
    if started:
        run = await self.get_run(*started)
        conditions = [*conditions, Condition("started", "in", [run._row.id])]
    await self.session.vault.mask_readable()
    return await search.events(self.session.db, self._scope, conditions, order, offset, limit)


@operation(role=VIEWER, about=no_project)
async def every_pool(self: Operations) -> list[PoolUsage]:
    """The pools that exist, with the default one also while it has no limit."""
    from runtime.core.placement import DEFAULT_POOL

    pools = {DEFAULT_POOL: PoolView(DEFAULT_POOL, -1, False, None, 1.0, "Default pool")}
    pools |= {pool.name: pool for pool in await self.list_pools()}
    found = await usage.pool_usage(self.session, list(pools.values()))
    return [pool for pool in found if not pool.is_missing]


@operation(role=VIEWER, about=no_project)
async def airflow_version(self: Operations) -> int:
    """The `airflow` setting, or else the version that the deployed files show, or else 3."""
    return self.settings.airflow or await search.airflow_version(self.session.db) or 3
