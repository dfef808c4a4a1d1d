"""Takes Airflow's runs and schedules into the store and the core. What is ours by now stays."""

from __future__ import annotations

from functools import partial
from math import inf
from typing import TYPE_CHECKING

from runtime.commands.adoption import AdoptRuns, BeginAdoption, FinishAdoption
from runtime.core.model import LiveDag
from runtime.engine.handlers import Audit, handles
from runtime.engine.outdating import outdate_replaced
from runtime.engine.rebuilding import load_runs
from runtime.errors import Conflict
from runtime.stores.queries import adoption
from runtime.stores.queries.leader import dates_taken, unconsumed_events
from runtime.stores.tables.adoption import ADOPTED, AdoptedRow
from runtime.stores.tables.consumed import UNRECORDED, UnrecordedRow
from runtime.stores.tables.events import ASSET_USE
from runtime.stores.tables.runs import RUN, RunRow
from runtime.stores.tables.tallies import REPLACED, UNTALLIED, UntalliedRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

PAUSED_THERE = "It was paused in Airflow."


@handles(BeginAdoption, reads_store=True)
async def begin(engine: Engine, command: BeginAdoption) -> None:
    """A DAG that has moved here goes on meanwhile, unless Airflow has got ahead of it."""
    db, chosen = engine.db, set(command.dag_ids)
    for dag_id in sorted((chosen | command.last_dates.keys()) & engine.core.dags.keys()):
        dag = engine.core.dags[dag_id]
        is_behind = command.last_dates.get(dag_id, -inf) > (dag.row.last_start or -inf)
        if dag_id in chosen:
            must_wait = is_behind or not await adoption.has_run_here(db, dag_id)
        else:
            must_wait = is_behind and bool(await adoption.adopted_one(db, "dag", dag_id))
        if must_wait:
            engine.core.schedules.set_being_adopted(dag, True)


@handles(AdoptRuns, reads_store=True)
async def adopt_runs(engine: Engine, command: AdoptRuns) -> list[str]:
    core, db, dag_id = engine.core, engine.db, command.dag_id
    dag, rows = engine.catalog.stored(dag_id), [each.row for each in command.arrivals]
    standings = await adoption.standings(db, dag_id, {row.run_id: _tick(row) for row in rows})
    taken = await adoption.taken_keys(db, RUN.name, [row.id for row in rows])
    events = [use.event for each in command.arrivals for use in each.uses]
    users = {use.event: use.run for use in await adoption.uses_among(db, dag_id, events)}
    # A run that has the key is this very one, if the command has come twice.
    arrivals = [each for each in command.arrivals if each.row.id not in taken]
    if any(row.id in taken and not standings[row.run_id].stored for row in rows):
        raise Conflict("Another `runtime adopt` is at work on this store. Repeat it afterwards.")
    found = [(standings[each.row.run_id], each.row) for each in arrivals]
    await outdate_replaced(
        engine, [(s.stored, row) for s, row in found if s.stored and not s.is_ours]
    )
    changes, ours, live = core.changes, [], []
    for arrival in arrivals:
        row, standing = arrival.row, standings[arrival.row.run_id]
        if standing.is_ours:
            ours.append(row.run_id)
            adoption.delete_contents(changes.batch, row.id)
            continue
        if old := standing.stored:
            if run := core.runs.live.get(old.id):  # It is queued, or it would be ours.
                core.runs.forget(run)
            core.queue.discard(old.id)
            changes.batch.delete(RUN, id=old.id)
            adoption.delete_contents(changes.batch, old.id)
            changes.put(UNTALLIED, UntalliedRow(old.id, REPLACED))
        changes.put(RUN, row)
        entry = AdoptedRow(dag_id, "run", row.run_id, arrival.theirs, adoption.stamp(row))
        changes.put(ADOPTED, entry)
        for use in arrival.uses:
            if users.get(use.event) in (None, old and old.id):
                users[use.event] = row.id
                changes.put(ASSET_USE, use)
        if row.ended_at is None:
            live.append(row)
        else:
            changes.put(UNTALLIED, UntalliedRow(row.id))
    await _catch_up(engine, dag, with_dates=not dag.row.is_being_adopted)  # Or `finish` reads them.
    if engine.role.schedules:
        await load_runs(engine, live)
    return ours


@handles(FinishAdoption, reads_store=True, audit=lambda c: Audit("adopt", c.dag_id))
async def finish(engine: Engine, command: FinishAdoption) -> bool:
    core, db, dag_id = engine.core, engine.db, command.dag_id
    dag = engine.catalog.stored(dag_id)
    row, tick = dag.row, command.last_tick
    for use in await adoption.new_uses(db, dag_id, command.pending):
        core.changes.put(ASSET_USE, use)
        core.changes.put(ADOPTED, AdoptedRow(dag_id, "use", str(use.event)))
    if tick and (row.last_start is None or tick[1] > row.last_start):
        row.last_run_after, row.last_start, row.last_end = tick
    await _catch_up(engine, dag)
    paused, reason = command.is_paused, PAUSED_THERE
    if command.held_because:
        paused, reason = True, command.held_because
    if command.held_because or await adoption.takes_paused_flag(db, row):
        core.changes.put(ADOPTED, AdoptedRow(dag_id, "dag", "", ours=str(paused)))
        core.schedules.set_paused(dag, paused, reason)
    core.changes.put(UNRECORDED, UnrecordedRow(core.now))
    core.schedules.set_being_adopted(dag, False)
    if dag.source:
        core.schedules.resume(dag)
    else:
        await _foresee(engine, dag)
    return row.paused


async def _catch_up(engine: Engine, dag: LiveDag, *, with_dates: bool = True) -> None:
    """Commit, and read again what the core keeps of the DAG's history."""
    dag_id = dag.row.dag_id
    engine.core.changes.dags[dag_id] = dag
    engine.tick.after_commit(partial(engine.subscriptions.wake, dag_id))
    await engine.tick.flush()
    if engine.role.schedules:
        if with_dates:
            dag.backfilled = await dates_taken(engine.db, dag_id, after=dag.row.last_start)
        uses, dag.asset_events = await unconsumed_events(engine.db, dag_id), {}
        for use in uses:
            dag.asset_events.setdefault(use.uri, []).append(use.event)


async def _foresee(engine: Engine, dag: LiveDag) -> None:
    """Store the next tick, so that listings have it before a scheduler has started."""
    await engine.catalog.newest(dag)
    if not engine.role.schedules:
        dag.schedule = engine.catalog.schedule(dag)
        engine.core.schedules.arm(dag)


def _tick(row: RunRow) -> float | None:
    return row.logical_date if row.kind in ("scheduled", "backfill") else None
