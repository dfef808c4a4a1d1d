"""Brings what is unfinished in the store back into the core."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runtime.core.model import LiveDag, LiveRun, RunGate
from runtime.core.restore import Rebuild
from runtime.states import QUEUED
from runtime.stores.queries.runs import contents, runs_by_key
from runtime.stores.tables.dags import DAG, POOL, PoolRow
from runtime.stores.tables.events import ASSET_USE, BACKFILL
from runtime.stores.tables.runs import CALLBACK, LIVE, OF_A_TICK, RUN, RunRow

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


async def recover(engine: Engine) -> None:
    core, db = engine.core, engine.db
    highest = await db.fetch("SELECT " + ", ".join(f"({query})" for query in KEYS))
    core.last_id = max(key or 0 for key in highest[0])
    for row in await db.select(DAG):
        core.dags[row.dag_id] = dag = LiveDag(row)
        core.assets.subscribe(dag, row.assets)
    await _recover_pools(engine)
    if engine.mode != "lead":
        return
    live = await db.select(RUN, f"WHERE {LIVE} ORDER BY id")
    for start in range(0, len(live), 500):
        await load_runs(engine, live[start : start + 500])
    await _recover_callbacks(engine)
    for use in await db.select(ASSET_USE, "WHERE run IS NULL"):
        if use.dag_id in core.dags:
            core.dags[use.dag_id].asset_events.setdefault(use.uri, []).append(use.event)
    await _recover_backfilled(engine)


async def load_runs(engine: Engine, rows: list[RunRow], *, to_run: bool = False) -> None:
    """Bring live runs into memory, as they were committed. A leader always runs them."""
    stored = await contents(engine.db, [row.id for row in rows])
    for row in rows:
        run = await add_run(engine, row, to_run=to_run)
        tasks, expansions = stored[row.id]
        if tasks or expansions or row.state != QUEUED:
            Rebuild(engine.core, run, tasks, expansions).finish()


async def add_run(engine: Engine, row: RunRow, *, to_run: bool = False) -> LiveRun:
    core, dag = engine.core, engine.core.dags[row.dag_id]
    unknown = row.backfill and row.backfill not in core.runs.backfills
    if unknown and (backfill := await engine.db.one(BACKFILL, "WHERE id = ?", row.backfill)):
        core.runs.backfills[backfill.id] = RunGate(backfill.max_active_runs, backfill.reverse)
    plan = await engine.catalog.plan(dag, row.version)
    return core.runs.add(dag, row, plan, is_ours=to_run or engine.mode == "lead")


async def _recover_pools(engine: Engine) -> None:
    pools = {row.name: row for row in await engine.db.select(POOL)}
    for name, slots in engine.settings.pools.items() if engine.mode != "caretake" else ():
        pools.setdefault(name, PoolRow(name, slots)).slots = slots
        engine.core.changes.put(POOL, pools[name])
    for name, row in pools.items():
        engine.core.placer.set_pool(name, row)


async def _recover_callbacks(engine: Engine) -> None:
    owed = await engine.db.select(CALLBACK, "ORDER BY id")
    runs = {run.id: run for run in await runs_by_key(engine.db, list({row.run for row in owed}))}
    for row in owed:
        if (run := runs.get(row.run)) and (dag := engine.core.dags.get(run.dag_id)):
            engine.core.callbacks.restore(row, dag, await engine.catalog.plan(dag, run.version))
        else:
            engine.core.changes.batch.delete(CALLBACK, id=row.id)


async def _recover_backfilled(engine: Engine) -> None:
    """Find the dates that backfills took ahead of their schedules."""
    last = "coalesce(last_start, -1e18)"
    latest = f"SELECT max(logical_date) FROM dag_run r WHERE r.dag_id = d.dag_id AND {OF_A_TICK}"
    dates = (
        f"SELECT logical_date FROM dag_run WHERE dag_id = ? AND logical_date > ? AND {OF_A_TICK}"
    )
    for row in await engine.db.fetch(f"SELECT dag_id, {last} FROM dag d WHERE {last} < ({latest})"):
        engine.core.dags[row[0]].backfilled = {
            date for (date,) in await engine.db.fetch(dates, *row)
        }
