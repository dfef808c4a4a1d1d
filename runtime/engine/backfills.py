"""A backfill is its runs, all queued at once behind a limit of their own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from runtime.commands import BackfillDate, BackfillPlan, CancelBackfill, Selection, StartBackfill
from runtime.commands.revisions import backfill_revision, require_revision, revision_of
from runtime.core.gates import RunGate
from runtime.core.new_run import EMPTY_CONF, new_run
from runtime.engine.backfill_slots import runs_in, slots_of
from runtime.engine.controls import cancel_runs
from runtime.engine.edited_runs import read_runs
from runtime.engine.edits import redo, require_movable
from runtime.engine.handlers import Audit, handles
from runtime.engine.pacing import RUN_WORK
from runtime.errors import NotFound
from runtime.states import CANCELLED, SUCCESS
from runtime.stores.queries.backfills import cascaded_from
from runtime.stores.queries.consumed import in_repair
from runtime.stores.queries.leader import live_runs
from runtime.stores.queries.reader import row_with
from runtime.stores.tables.events import BACKFILL, BackfillRow
from runtime.stores.tables.runs import RunRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine


@handles(StartBackfill, revives_runs=True)
async def start(engine: Engine, command: StartBackfill) -> BackfillPlan:
    core, dag = engine.core, engine.catalog.deployed(command.dag_id)
    slots = await slots_of(engine, dag, command)
    await engine.tick.flush()
    rows = await runs_in(engine, command, slots)
    has_keys = slots[0].partition_key is not None
    # The latest run of each.
    existing = {row.partition_key if has_keys else row.logical_date: row for row in rows}
    # If a crash cut this command short, its first run says so, and it goes on from where it was.
    command_id = engine.inbox.command_id
    own = (r for r in rows if command_id and r.detail and r.decode_detail().edited_by == command_id)
    begun = next((row.backfill for row in own), None)
    dates = [
        BackfillDate(s.date, _action(existing.get(s.name), command.redo, begun), s.partition_key)
        for s in slots
    ]
    redone = [
        existing[date.partition_key or date.logical_date] for date in dates if date.action == "redo"
    ]
    revision = revision_of((dates, [row.ended_at for row in redone]))
    require_revision(None if begun else command.revision, revision, "The backfill's plan")
    conf = None if command.conf == EMPTY_CONF else command.conf
    for row in redone:
        await require_movable(engine, row, conf)
    if command.dry_run:
        return BackfillPlan(None, dates, revision)
    new = [slot for slot, date in zip(slots, dates, strict=True) if date.action == "create"]
    # At once, or the schedule could take one of these dates while the runs are being made.
    last = dag.row.last_start
    ticks = (slot.tick for slot in new if slot.tick is not None)
    dag.backfilled.update(tick for tick in ticks if last is None or tick > last)
    stored = await read_runs(engine, redone) if redone else []
    key = begun or core.new_id()
    span = [command.since, command.until]
    if command.partition_keys:
        span = [slot.date or slot.run_after for slot in slots]
    backfill = BackfillRow(
        id=key,
        dag_id=command.dag_id,
        first_date=min(span),
        last_date=max(span),
        reverse=command.reverse,
        redo=command.redo,
        max_active_runs=command.max_active_runs,
        created_at=core.now,
        follows=" ".join(map(str, command.follows)),
    )
    core.runs.backfills.setdefault(key, RunGate(dag, command.max_active_runs, command.reverse))
    if not begun:
        core.changes.put(BACKFILL, backfill)
        detail = f"{key}: {len(dates)} date(s)"
        engine.inbox.audit(command, Audit("backfill", command.dag_id, detail=detail))
    for row in redone:
        await engine.partitions.renew(row)
    for each in stored:
        await redo(engine, each, key, [Selection(command.dag_id)], conf)
    for slot in new:
        run = new_run(
            core,
            dag,
            kind="backfill",
            conf=command.conf,
            run_after=slot.run_after,
            logical_date=slot.interval[0],
            interval=slot.interval,
            partition=(slot.partition_key, slot.date if has_keys else None),
            backfill=key,
            is_ours=engine.role.schedules,
        )
        await engine.partitions.renew(run.row)
        if slot is new[0]:
            run.ensure_detail().edited_by = command_id
        await engine.pacer.spend(RUN_WORK)
    return BackfillPlan(key, dates, revision)


@handles(CancelBackfill, reads_store=True)
async def cancel(engine: Engine, command: CancelBackfill) -> None:
    is_a_key = 0 < command.id < 2**63
    backfill = await row_with(engine.db, BACKFILL, id=command.id) if is_a_key else None
    if backfill is None:
        raise NotFound(f"There is no backfill {command.id}. See `runtime backfill list`.")
    rows = await live_runs(engine.db, backfill=command.id)
    planned = await in_repair(engine.db, backfill.id) if backfill.is_repair else []
    is_running = bool(planned if backfill.is_repair else rows)
    present = backfill_revision(is_cancelled=backfill.cancelled, is_running=is_running)
    require_revision(command.revision, present, f"Backfill {command.id}")
    if not is_running:
        return  # It has finished, and stays as it ended.
    if planned:
        await engine.repairs.cancel(planned)
        keys = {row.run for row in planned}
        return await _cancel(engine, command, backfill, [row for row in rows if row.id in keys])
    # Those that wait go first, or their sensors would see the cancelled runs and fail.
    for each in reversed((await cascaded_from(engine.db, [backfill.id]))[backfill.id]):
        await _cancel(engine, command, each, await live_runs(engine.db, backfill=each.id))
    await engine.tick.flush()  # Runs may have ended meanwhile.
    await _cancel(engine, command, backfill, await live_runs(engine.db, backfill=backfill.id))


async def _cancel(
    engine: Engine, command: CancelBackfill, backfill: BackfillRow, runs: list[RunRow]
) -> None:
    if not (runs or backfill.is_repair):
        return
    backfill.cancelled = True
    engine.core.changes.put(BACKFILL, backfill)
    await cancel_runs(engine, runs, f"Backfill {command.id} was cancelled by {command.actor}.")
    entry = Audit("cancel backfill", backfill.dag_id or None, detail=str(backfill.id))
    engine.inbox.audit(command, entry)


def _action(run: RunRow | None, redo: str, begun: int | None) -> Literal["create", "redo", "skip"]:
    if run is None:
        return "create"
    if begun and run.backfill == begun:
        return "skip"
    wanted = redo == "all" or (redo == "failed" and run.state != SUCCESS)
    never_ran = run.started_at is None  # It was cancelled while it was queued.
    was_cut_short = run.state == CANCELLED and run.backfill is not None
    return "redo" if run.ended_at is not None and (wanted or never_ran or was_cut_short) else "skip"
