"""Brings what is unfinished in the store back into the core."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from msgspec import msgpack
from msgspec.structs import replace

from runtime.core.containment import describe, set_aside
from runtime.core.model import Instance, LiveDag, LiveRun, RunGate
from runtime.core.restore import Rebuild
from runtime.sdk.workloads import Error
from runtime.states import FAILED, FINISHED, NONE, QUEUED
from runtime.stores.queries.runs import contents, runs_by_key
from runtime.stores.tables.dags import DAG, POOL, PoolRow
from runtime.stores.tables.events import ASSET_USE, BACKFILL
from runtime.stores.tables.runs import (
    CALLBACK,
    LIVE,
    OF_A_TICK,
    RUN,
    TASK,
    RunDetail,
    RunRow,
    TaskDetail,
    TaskRow,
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
    core.schedules.latest_run_ids = {row[0]: row[1] for row in await db.fetch(LATEST_RUN_IDS)}


async def load_runs(engine: Engine, rows: list[RunRow], *, to_run: bool = False) -> None:
    """Bring live runs into memory, as they were committed. A leader always runs them."""
    stored = await contents(engine.db, [row.id for row in rows])
    for row in rows:
        tasks, expansions = stored[row.id]
        try:
            run = await add_run(engine, row, to_run=to_run)
            if tasks or expansions or row.state != QUEUED:
                Rebuild(engine.core, run, tasks, expansions).finish()
        except Exception as error:
            if engine.is_fatal(error):
                raise
            abandon(engine, row, tasks, error)


def abandon(engine: Engine, row: RunRow, tasks: list[TaskRow], error: Exception) -> None:
    """Fail a run that cannot be rebuilt, without reading more of it. What it finished is kept."""
    core, reason = engine.core, f"The scheduler cannot rebuild this run: {describe(error)}"
    log.error("Run %r of DAG %r is set aside.", row.run_id, row.dag_id, exc_info=error)
    if run := core.runs.live.get(row.id):
        started = [each.owner for each in core.dispatches.active.values()]
        own = [each for each in started if isinstance(each, Instance) and each.node.run is run]
        set_aside(core, run, reason, own)
    else:
        row.state, row.ended_at = FAILED, core.now
        row.detail = msgpack.encode(RunDetail(verdict=FAILED, error=reason))
        core.changes.put(RUN, row)
        core.changes.batch.notify = True
    detail = msgpack.encode(TaskDetail(error=Error("SetAside", reason)))
    for task in tasks:
        is_written = (row.id, task.task_id, task.map_index) in core.changes.instances
        if task.state not in FINISHED and task.state != NONE and not is_written:
            core.changes.put(TASK, replace(task, state=FAILED, ended_at=core.now, detail=detail))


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
            try:
                engine.core.callbacks.restore(row, dag, await engine.catalog.plan(dag, run.version))
                continue
            except Exception as error:
                if engine.is_fatal(error):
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
