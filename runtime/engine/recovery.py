"""Brings what is unfinished in the store back into the core."""

from __future__ import annotations

import contextlib
import logging
from typing import TYPE_CHECKING

from msgspec import DecodeError, msgpack

from runtime.core.model import LiveDag
from runtime.engine.rebuilding import load_runs
from runtime.sdk.workloads import ExecuteCallback
from runtime.stores.queries.consumed import has_partitions, latest_dates
from runtime.stores.queries.leader import (
    backfilled_ahead,
    dates_taken,
    highest_key,
    latest_run_ids,
    live_run_pages,
    partitions_ahead,
    unconsumed_events,
)
from runtime.stores.queries.reader import rows_with
from runtime.stores.queries.runs import runs_by_key
from runtime.stores.tables.dags import DAG, POOL, RATE_USE, PoolRow
from runtime.stores.tables.runs import CALLBACK, RunRow
from runtime.stores.tables.steps import NO_RUN

if TYPE_CHECKING:
    from runtime.engine.engine import Engine


log = logging.getLogger("runtime")


async def recover(engine: Engine) -> None:
    core, db = engine.core, engine.db
    core.last_id = max(await highest_key(db), core.last_id)
    for row in await db.select(DAG):
        core.dags[row.dag_id] = dag = LiveDag(row)
        core.assets.subscribe(dag, row.assets)
    await _recover_pools(engine)
    await engine.lapses.recover()
    core.consumption.recover(await latest_dates(db), has_partitions=await has_partitions(db))
    if not engine.role.schedules:
        engine.pacer.may_tick = True
        return
    half_edited = await _recover_runs(engine)
    await _recover_callbacks(engine)
    for use in await unconsumed_events(db):
        if use.dag_id in core.dags:
            core.dags[use.dag_id].asset_events.setdefault(use.uri, []).append(use.event)
    await _recover_backfilled(engine)
    await engine.repairs.recover()
    core.schedules.latest_run_ids = await latest_run_ids(db)
    engine.pacer.may_tick = True
    core.frozen.freeze(row.id for row in half_edited)  # Also those that have yet to be loaded.
    await load_runs(engine, half_edited)  # Last, since finishing an edit takes ticks.
    for edited in half_edited:
        core.frozen.thaw(edited.id)


async def _recover_runs(engine: Engine) -> list[RunRow]:
    """A page at a time, so that queued runs are never all in memory. Return the half edited."""
    core, half_edited = engine.core, []
    has_deadlines: dict[tuple[str, int], bool] = {}  # By version, once a run of it was loaded.
    async for page in live_run_pages(engine.db):
        whole = []
        for row in page:
            is_plain = row.started_at is None and row.kind == "manual" and not row.detail
            if is_plain and has_deadlines.get((row.dag_id, row.version)) is False:
                core.queue.add_unloaded(row, core.dags[row.dag_id].gate)
            elif _is_half_edited(row):
                half_edited.append(row)
            else:
                whole.append(row)
        await load_runs(engine, whole)
        for run in filter(None, (core.runs.live.get(row.id) for row in whole)):
            has_deadlines[run.row.dag_id, run.row.version] = bool(run.dag_index.spec.deadlines)
        core.queue.unload()
    return half_edited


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
    if engine.role.executes:
        engine.core.rates.recover(await rows_with(engine.db, RATE_USE, "id"))


async def _recover_callbacks(engine: Engine) -> None:
    rows = await rows_with(engine.db, CALLBACK, "id")
    runs = {run.id: run for run in await runs_by_key(engine.db, list({row.run for row in rows}))}
    for row in rows:
        run = runs.get(row.run)
        dag_id = run.dag_id if run else ""
        try:
            if row.run == NO_RUN:  # An asset's, which the DAG's newest version has.
                dag_id = msgpack.decode(row.call, type=ExecuteCallback).run.dag_id
            if dag := engine.core.dags.get(dag_id):
                version = run.version if run else dag.row.version
                engine.core.callbacks.restore(
                    row, dag, await engine.catalog.dag_index(dag, version)
                )
                continue
        except Exception as error:
            if engine.tick.is_fatal(error):
                raise
            owner = f"run {run.run_id!r}" if run else "an asset"
            log.exception("A callback of %s of DAG %r is lost.", owner, dag_id)
        engine.core.changes.batch.delete(CALLBACK, id=row.id)


async def _recover_backfilled(engine: Engine) -> None:
    """Find the dates that backfills took ahead of their schedules."""
    for dag_id, last_start in await backfilled_ahead(engine.db):
        engine.core.dags[dag_id].backfilled = await dates_taken(engine.db, dag_id, after=last_start)
    for dag_id, tick in await partitions_ahead(engine.db):
        engine.core.dags[dag_id].backfilled.add(tick)
