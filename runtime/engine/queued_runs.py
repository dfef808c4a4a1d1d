"""Reads the rows of queued runs that the core has unloaded, when they are needed again."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from runtime.core.restore import Rebuild
from runtime.engine.rebuilding import abandon, add_run, load_runs
from runtime.stores.queries.runs import contents, runs_by_key
from runtime.stores.tables.runs import RunRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine


async def reload(engine: Engine, keys: Iterable[int]) -> None:
    """Those of the runs that are unloaded are in memory afterwards, until the next commit."""
    queue = engine.core.queue
    if not (unloaded := [key for key in keys if queue.is_unloaded(key)]):
        return
    rows = [row for row in await runs_by_key(engine.db, unloaded) if row.ended_at is None]
    cleared = await contents(engine.db, [row.id for row in rows if row.started_at is not None])
    for row in rows:
        tasks, expansions = cleared.get(row.id, ([], []))
        try:
            run = await add_run(engine, row, to_run=True)
            if tasks or expansions:  # In one piece, as this may be the middle of a tick.
                Rebuild(engine.core, run, tasks, expansions).finish()
        except Exception as error:
            if engine.tick.is_fatal(error):
                raise
            abandon(engine, row, tasks, error)
    for key in filter(queue.is_unloaded, unloaded):
        queue.discard(key)
        engine.tick.after_commit(engine.services.session.run_waiters.look)


async def bring_in(engine: Engine, rows: list[RunRow]) -> None:
    """Have in memory those of these runs that have not ended, whoever is to run them."""
    if not engine.role.schedules:  # A leader that does has them all, unless they have ended since.
        await load_runs(engine, [row for row in rows if not engine.is_live(row.id)])
    await reload(engine, [row.id for row in rows])
