"""Gives the core the bounds on assets' ages, and finds the cause of each lapse beside the tick."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING

from runtime.core.freshness import count_update
from runtime.core.model import LiveDag
from runtime.stores.queries.freshness import last_updates
from runtime.stores.queries.reader import patiently
from runtime.stores.tables.freshness import AGE, BOUND, AgeRow, BoundRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

log = logging.getLogger("runtime")


class Lapses:
    """Owns the service that explains the core's overdue assets, and hands them back."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._freshness = engine, engine.core.freshness
        self._has_overdue = asyncio.Event()
        self._freshness.on_lapse = self._has_overdue.set

    async def recover(self) -> None:
        db = self._engine.db
        if ages := await db.select(AGE):
            self._freshness.restore(ages, await db.select(BOUND))

    async def declare(self, dags: Iterable[LiveDag]) -> None:
        """Take the bounds of these DAGs' newest versions. All events must have been committed."""
        freshness = self._freshness
        for dag in dags:
            dag_id, bounds = dag.row.dag_id, []
            for asset in dag.dag_index.spec.assets if dag.dag_index else ():
                if asset.fresh_within is not None:
                    bounds.append(
                        BoundRow(asset.uri, dag_id, asset.fresh_within, asset.stale_callback)
                    )
                    if not freshness.is_watched(asset.uri):
                        freshness.watch(await self._age_of(asset.uri))
            freshness.declare(dag_id, bounds, is_loaded=dag.source is not None)

    async def keep_explaining(self) -> None:
        overdue = self._freshness.overdue
        while await self._has_overdue.wait():
            self._has_overdue.clear()
            while overdue:
                uri = overdue[0].bound.uri
                causes = await self._causes(uri)
                log.warning("The asset %s is too old. %s", uri, " ".join(causes))
                self._engine.tick.post(self._freshness.report, overdue.pop(0), causes)

    async def _age_of(self, uri: str) -> AgeRow:
        age = AgeRow(uri, self._engine.core.now)
        for event, run in await last_updates(self._engine.db, uri):
            count_update(age, event, run)
        return age

    async def _causes(self, uri: str) -> list[str]:
        from runtime.lineage.holdups import holdups
        from runtime.lineage.queries import Index

        session = self._engine.services.session
        try:
            await self._engine.tick.settled()
            graph = await patiently(Index(session.db).now)
            return [each.text for each in await patiently(holdups, session, graph, uri)]
        except Exception:  # An alert without its cause is better than none.
            log.exception("Why the asset %s is too old cannot be told.", uri)
            return []
