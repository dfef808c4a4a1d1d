"""Brings what is unfinished in the store back into the core."""

from __future__ import annotations

import contextlib
import logging
from typing import TYPE_CHECKING

from msgspec import DecodeError

from runtime.core.model import LiveDag
from runtime.engine.rebuilding import load_runs
from runtime.stores.queries.runs import runs_by_key
from runtime.stores.tables.dags import DAG, POOL, PoolRow
from runtime.stores.tables.events import ASSET_USE
from runtime.stores.tables.runs import (
    CALLBACK,
    LIVE,
    OF_A_TICK,
    RUN,
    RunRow,
)

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

KEYS = (
    "SELECT max(id) FROM dag_run",
    "SELECT max(id) / 1000 FROM audit",
    "SELECT max(id) FROM asset_event",
    "SELECT max(id) FROM callback",
    "SELECT max(id) FROM backfill",
    "SELECT max(step) FROM lineage_era",
)

LATEST_RUN_IDS = (
    "SELECT dag_id, (SELECT run_id FROM dag_run r WHERE r.dag_id = d.dag_id "
    f"AND logical_date = last_start AND {OF_A_TICK}) FROM dag d WHERE last_start IS NOT NULL"
)

log = logging.getLogger("runtime")


async def recover(engine: Engine) -> None:
    core, db = engine.core, engine.db
    highest = await db.fetch("SELECT " + ", ".join(f"({query})" for query in KEYS))
    core.last_id = max(core.last_id, *(key or 0 for key in highest[0]))
    for row in await db.select(DAG):
        core.dags[row.dag_id] = dag = LiveDag(row)
        core.assets.subscribe(dag, row.assets)
    await _recover_pools(engine)
    if not engine.role.schedules:
        engine.pacer.may_tick = True
        return
    live, half_edited = list[RunRow](), list[RunRow]()
    for row_of_run in await db.select(RUN, f"WHERE {LIVE} ORDER BY id"):
        (half_edited if _is_half_edited(row_of_run) else live).append(row_of_run)
    for start in range(0, len(live), 500):
        await load_runs(engine, live[start : start + 500])
    await _recover_callbacks(engine)
    for use in await db.select(ASSET_USE, "WHERE run IS NULL"):
        if use.dag_id in core.dags:
            core.dags[use.dag_id].asset_events.setdefault(use.uri, []).append(use.event)
    await _recover_backfilled(engine)
    core.schedules.latest_run_ids = {row[0]: row[1] for row in await db.fetch(LATEST_RUN_IDS)}
    engine.pacer.may_tick = True
    await load_runs(engine, half_edited)  # Last, since finishing an edit takes ticks.


def _is_half_edited(row: RunRow) -> bool:
    with contextlib.suppress(DecodeError):  # Loading it sets it aside.
        return bool(row.detail and row.decode_detail().edit)
    return False


async def _recover_pools(engine: Engine) -> None:
    pools = {row.name: row for row in await engine.db.select(POOL)}
    for name, slots in engine.settings.pools.items() if engine.role.executes else ():
        pools.setdefault(name, PoolRow(name, slots)).slots = slots
        engine.core.changes.put(POOL, pools[name])
    for name, row in pools.items():
        engine.core.placer.set_pool(name, row)


async def _recover_callbacks(engine: Engine) -> None:
    owed = await engine.db.select(CALLBACK, "ORDER BY id")
    runs = {run.id: run for run in await runs_by_key(engine.db, list({row.run for row in owed}))}
    for row in owed:
        if (run := runs.get(row.run)) and (dag := engine.core.dags.get(run.dag_id)):
            try:
                engine.core.callbacks.restore(
                    row, dag, await engine.catalog.dag_index(dag, run.version)
                )
                continue
            except Exception as error:
                if engine.tick.is_fatal(error):
                    raise
                log.exception("A callback of run %r of DAG %r is lost.", run.run_id, run.dag_id)
        engine.core.changes.batch.delete(CALLBACK, id=row.id)


async def _recover_backfilled(engine: Engine) -> None:
    """Find the dates that backfills took ahead of their schedules."""
    last = "coalesce(last_start, -1e18)"
    latest = f"SELECT max(logical_date) FROM dag_run r WHERE r.dag_id = d.dag_id AND {OF_A_TICK}"
    ahead = f"SELECT dag_id, last_start FROM dag d WHERE {last} < ({latest})"
    for dag_id, last_start in await engine.db.fetch(ahead):
        engine.core.dags[dag_id].backfilled = await dates_taken(engine, dag_id, after=last_start)


async def dates_taken(engine: Engine, dag_id: str, *, after: float | None) -> set[float]:
    """The later dates of a DAG's schedule that have their runs already."""
    dates = (
        f"SELECT logical_date FROM dag_run WHERE dag_id = ? AND logical_date > ? AND {OF_A_TICK}"
    )
    rows = await engine.db.fetch(dates, dag_id, -1e18 if after is None else after)
    return {date for (date,) in rows}
