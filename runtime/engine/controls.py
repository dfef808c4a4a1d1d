"""The short commands: cancel, pause, delete, pools, signals, asset events and queries."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from runtime.commands import (
    Cancel,
    CountPools,
    Decide,
    DeleteDag,
    EmitAssetEvent,
    Explain,
    IsCleaningUp,
    PoolLoad,
    RunDeleted,
    SendSignal,
    SetPaused,
    SetPool,
    SetPools,
)
from runtime.commands.conf import ConvertConf, Converted
from runtime.commands.revisions import (
    question_revision,
    require_revision,
    revision_of,
    run_revision,
    signal_revision,
)
from runtime.core.model import LiveDag
from runtime.core.why import NO_SCHEDULER, why_run, why_task
from runtime.engine.handlers import Audit, handles
from runtime.engine.pacing import RUN_WORK
from runtime.engine.queued_runs import bring_in, reload
from runtime.engine.rebuilding import finish_halting
from runtime.errors import Conflict, InvalidInput, NotFound, suggestion, unknown_run
from runtime.queries.usage import loads_of
from runtime.sdk.workloads import AssetUpdate
from runtime.session.conf import convert
from runtime.states import CANCELLED, DEFERRED
from runtime.stores.queries.leader import any_live_run, callbacks_of
from runtime.stores.queries.reader import patiently, row_with
from runtime.stores.queries.runs import find_run, runs_by_key
from runtime.stores.tables.dags import DAG, POOL
from runtime.stores.tables.events import SIGNAL, AssetEventRow, SignalRow
from runtime.stores.tables.runs import CALLBACK, TASK, RunRow
from runtime.stores.tables.schedules import SCHEDULE
from runtime.stores.tables.steps import SIGNAL_QUEUE, QueuedSignalRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine


@handles(Cancel, reads_store=True)
async def cancel(engine: Engine, command: Cancel) -> None:
    row = await find_run(engine.db, command.dag_id, command.run_id)
    if row is None:
        raise unknown_run(command.dag_id, command.run_id)
    if engine.inbox.command_id and row.decode_detail().edited_by == engine.inbox.command_id:
        await bring_in(engine, [row])  # A crash cut it short. To cancel twice would stop teardowns.
        return
    require_revision(command.revision, run_revision(row), f"The run {row.run_id!r}")
    if row.ended_at is None:
        engine.inbox.audit(command, Audit("cancel", row.dag_id, row.run_id))
        await cancel_runs(engine, [row], f"Cancelled by {command.actor}.")


async def cancel_runs(engine: Engine, rows: list[RunRow], reason: str) -> None:
    runs = engine.core.runs
    # Those that have not begun go first, or they would take the places that the others free.
    rows = sorted(rows, key=lambda row: row.started_at is not None)
    for start in range(0, len(rows), 500):
        part = rows[start : start + 500]
        await bring_in(engine, part)
        for row in part:
            if run := runs.live.get(row.id):
                engine.tick.attempt(
                    runs.halt, run, CANCELLED, reason, None, False, engine.pacer.size
                )
                if run.detail and run.detail.half_halted:
                    run.detail.edited_by = engine.inbox.command_id
                    await finish_halting(engine, run)
        await engine.pacer.spend(RUN_WORK * len(part))


@handles(SetPaused, audit=lambda c: Audit("pause" if c.paused else "unpause", c.dag_id))
async def set_paused(engine: Engine, command: SetPaused) -> None:
    engine.core.schedules.set_paused(engine.catalog.stored(command.dag_id), command.paused)


@handles(RunDeleted, audit=lambda c: Audit("delete run", c.dag_id, c.run_id))
async def run_deleted(engine: Engine, command: RunDeleted) -> None:
    engine.subscriptions.wake(command.dag_id)


@handles(DeleteDag, reads_store=True)
async def delete_dag(engine: Engine, command: DeleteDag) -> None:
    """Remove the DAG and its history. One that is still deployed comes back when next loaded."""
    from runtime.lineage.staleness import built_on_stale
    from runtime.stores.care import delete_dag_history

    # A leader may have died between the commit below and that of its answer.
    if not command.is_emptied or command.dag_id in engine.core.dags:
        await _retire_or_remove(engine, command)
    if command.is_emptied:
        built_on = await patiently(built_on_stale, engine.services.db)
        await patiently(delete_dag_history, engine.services.db, command.dag_id, built_on)


async def _retire_or_remove(engine: Engine, command: DeleteDag) -> None:
    core, dag = engine.core, engine.catalog.stored(command.dag_id)
    if live := await any_live_run(engine.db, command.dag_id):
        raise Conflict(
            f"DAG {command.dag_id!r} has a run under way, {live.run_id!r}. "
            "Pause the DAG, then cancel its runs or wait for them."
        )
    if not dag.row.retired:
        engine.catalog.lineage.gone(dag.row)
        await engine.catalog.lineage.write()
    dag.row.retired = True
    core.schedules.arm(dag)
    core.assets.refresh(dag)
    core.assets.subscribe(dag, "")
    core.freshness.declare(command.dag_id, [])
    core.freshness.forget_unbounded()
    await _waive_callbacks(engine, dag)
    core.changes.dags[command.dag_id] = dag
    await engine.tick.flush()
    if command.is_emptied:
        del core.dags[command.dag_id]
        engine.catalog.forget(command.dag_id)
        core.changes.batch.delete(DAG, dag_id=command.dag_id)
        core.changes.batch.delete(SCHEDULE, dag_id=command.dag_id)
        engine.inbox.audit(command, Audit("delete", command.dag_id))
        await engine.tick.flush()


@handles(SetPool, reads_store=True)
@handles(SetPools, reads_store=True)
async def set_pools(engine: Engine, command: SetPool | SetPools) -> None:
    wanted = command.changes if isinstance(command, SetPools) else [command]
    for each in wanted:
        await _check_pool_change(engine, each)
    for each in wanted:
        if each.pool:
            engine.core.changes.put(POOL, each.pool)
        else:
            engine.core.changes.batch.delete(POOL, name=each.name)
        engine.core.placer.set_pool(each.name, each.pool)
        action = "set pool" if each.pool else "delete pool"
        engine.inbox.audit(command, Audit(action, detail=each.name))


async def _check_pool_change(engine: Engine, change: SetPool) -> None:
    if change.revision is not None:
        stored = await row_with(engine.db, POOL, name=change.name)
        require_revision(change.revision, revision_of(stored), f"The pool {change.name!r}")
    if not change.pool:
        names = [pool.name for pool in await engine.db.select(POOL)]
        if change.name not in names:
            remedy = suggestion(change.name, names, "See `runtime pools list`.")
            raise NotFound(f"There is no pool {change.name!r}. {remedy}")


@handles(SendSignal, audit=lambda c: Audit("signal", c.dag_id or None, c.run_id or None, c.name))
async def send_signal(engine: Engine, command: SendSignal) -> int | None:
    address = command.name, command.dag_id, command.run_id
    # One that replaced another in the same commit would not hear that its row is refused.
    if command.revision is not None or (SIGNAL, address) in engine.core.changes.rows:
        await engine.tick.flush()
    if command.revision is not None:
        present = signal_revision(await _stored_signal(engine, command))
        require_revision(command.revision, present, f"The signal {command.name!r}")
    signal = _send(engine, command, command.actor)
    core, waits = engine.core, engine.steps.waits
    if command.run_id:
        queue = command.dag_id, command.run_id, command.name
        core.changes.put(
            SIGNAL_QUEUE, QueuedSignalRow(*queue, core.new_id(), command.payload, core.now)
        )
        engine.tick.after_commit(partial(waits.wake, address))
    if not engine.role.schedules:
        return None
    return engine.subscriptions.count_listeners(signal) + waits.count(address)


@handles(
    Decide,
    reads_store=True,
    audit=lambda c: Audit(c.action, c.signal.dag_id, c.signal.run_id, c.detail),
)
async def decide(engine: Engine, command: Decide) -> None:
    first = await _stored_signal(engine, command.signal)
    if first and first.payload == command.signal.payload:
        return  # The same person says the same again.
    if first:
        raise Conflict(
            f"{first.actor} has already answered this approval. Clear its task to ask again."
        )
    name = {"run": command.run, "task_id": command.task_id, "map_index": command.map_index}
    task = await row_with(engine.db, TASK, **name, state=DEFERRED)
    require_revision(command.revision, question_revision(task) if task else "none", "The question")
    _send(engine, command.signal, command.actor)


async def _stored_signal(engine: Engine, command: SendSignal) -> SignalRow | None:
    run = {"dag_id": command.dag_id, "run_id": command.run_id}
    return await row_with(engine.db, SIGNAL, name=command.name, **run)


def _send(engine: Engine, command: SendSignal, actor: str) -> SignalRow:
    address = command.name, command.dag_id, command.run_id
    signal = SignalRow(*address, command.payload, engine.core.now, actor)
    changes = engine.core.changes
    changes.put(SIGNAL, signal)

    def deliver() -> None:
        if (SIGNAL, address) in changes.rows:  # A row that the database refused is taken out.
            engine.subscriptions.deliver(signal)

    engine.tick.after_commit(deliver)
    return signal


@handles(EmitAssetEvent)
async def emit_asset_event(engine: Engine, command: EmitAssetEvent) -> AssetEventRow:
    has_references = engine.core.assets.has_references_by_name
    if has_references or "://" not in command.uri:  # Only a DAG that is not here may know the name.
        for dag in list(engine.core.dags.values()):
            if (dag.row.assets or has_references) and not dag.dag_index:
                await engine.catalog.newest(dag)
    uri = engine.core.assets.uri_of(command.uri)
    engine.inbox.audit(command, Audit("asset event", detail=uri))
    return engine.core.assets.emit(AssetUpdate(uri, command.extra, None, command.partition_key))


@handles(Explain)
async def explain(engine: Engine, command: Explain) -> str | None:
    core = engine.core
    await reload(engine, [command.run])
    run = core.runs.live.get(command.run)
    if run is None:
        rows = [] if engine.role.schedules else await runs_by_key(engine.db, [command.run])
        is_live = rows and rows[0].ended_at is None
        return NO_SCHEDULER if is_live else None
    indexed = run.dag_index.tasks.get(command.task_id or "")
    return why_task(core, run, indexed, command.map_index) if indexed else why_run(core, run)


@handles(ConvertConf)
async def convert_conf(engine: Engine, query: ConvertConf) -> Converted | None:
    spec = engine.live_spec(query.dag_id, None)
    if spec is None or (dag := engine.services.session.own_code(spec)) is None:
        return None
    try:
        return Converted(convert(dag, query.conf))
    except InvalidInput as refusal:
        return Converted(refusal=str(refusal), fields=refusal.fields)


@handles(IsCleaningUp)
async def is_cleaning_up(engine: Engine, query: IsCleaningUp) -> bool:
    return (query.run, query.task_id, query.map_index) in engine.core.dispatches.holds


@handles(CountPools)
async def count_pools(engine: Engine, query: CountPools) -> dict[str, PoolLoad] | None:
    return loads_of(engine.statistics) if engine.role.schedules else None


async def _waive_callbacks(engine: Engine, dag: LiveDag) -> None:
    """Give up the callbacks that a DAG owes, which would keep their runs from being deleted."""
    engine.core.callbacks.waive(dag)
    for row in await callbacks_of(engine.db, dag.row.dag_id):
        engine.core.changes.batch.delete(CALLBACK, id=row.id)
