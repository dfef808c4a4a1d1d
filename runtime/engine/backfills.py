"""A backfill is its runs, all queued at once behind a limit of their own."""

from __future__ import annotations

import asyncio
from itertools import islice
from typing import TYPE_CHECKING, Literal

from runtime.commands import BackfillDate, BackfillPlan, CancelBackfill, Selection, StartBackfill
from runtime.commands.revisions import backfill_revision, require_revision, revision_of
from runtime.core.gates import RunGate
from runtime.core.model import LiveDag
from runtime.core.new_run import EMPTY_CONF, new_run
from runtime.engine.controls import cancel_runs
from runtime.engine.edits import read_runs, redo, require_movable
from runtime.engine.handlers import Audit, handles
from runtime.engine.pacing import RUN_WORK
from runtime.errors import InvalidInput, NotFound
from runtime.states import CANCELLED, SUCCESS
from runtime.stores.queries.backfills import cascaded_from
from runtime.stores.queries.consumed import in_repair
from runtime.stores.queries.leader import live_runs
from runtime.stores.queries.reader import row_with
from runtime.stores.queries.runs import runs_between
from runtime.stores.tables.events import BACKFILL, BackfillRow
from runtime.stores.tables.runs import RunRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine
    from runtime.sdk.timetables.schedule import Tick

MAX_RUNS = 100_000


@handles(StartBackfill, revives_runs=True)
async def start(engine: Engine, command: StartBackfill) -> BackfillPlan:
    core, dag = engine.core, engine.catalog.deployed(command.dag_id)
    ticks = await _ticks(engine, dag, command)
    await engine.tick.flush()
    rows = await runs_between(engine.db, command.dag_id, command.since, command.until)
    existing = {row.logical_date: row for row in rows}  # The latest run of each date.
    # If a crash cut this command short, its first run says so, and it goes on from where it was.
    command_id = engine.inbox.command_id
    own = (r for r in rows if command_id and r.detail and r.decode_detail().edited_by == command_id)
    begun = next((row.backfill for row in own), None)
    dates = [
        BackfillDate(t.start, _action(existing.get(t.start), command.redo, begun)) for t in ticks
    ]
    redone = [existing[date.logical_date] for date in dates if date.action == "redo"]
    revision = revision_of((dates, [row.ended_at for row in redone]))
    require_revision(None if begun else command.revision, revision, "The backfill's plan")
    conf = None if command.conf == EMPTY_CONF else command.conf
    for row in redone:
        await require_movable(engine, row, conf)
    if command.dry_run:
        return BackfillPlan(None, dates, revision)
    new = [tick for tick, date in zip(ticks, dates, strict=True) if date.action == "create"]
    # At once, or the schedule could take one of these dates while the runs are being made.
    last = dag.row.last_start
    dag.backfilled.update(tick.start for tick in new if last is None or tick.start > last)
    stored = await read_runs(engine, redone) if redone else []
    key = begun or core.new_id()
    backfill = BackfillRow(
        id=key,
        dag_id=command.dag_id,
        first_date=command.since,
        last_date=command.until,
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
    for each in stored:
        await redo(engine, each, key, [Selection(command.dag_id)], conf)
    for tick in new:
        run = new_run(
            core,
            dag,
            kind="backfill",
            conf=command.conf,
            run_after=tick.run_after,
            logical_date=tick.start,
            interval=(tick.start, tick.end),
            backfill=key,
            is_ours=engine.role.schedules,
        )
        if tick is new[0]:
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


async def _ticks(engine: Engine, dag: LiveDag, command: StartBackfill) -> list[Tick]:
    spec, name = (await engine.catalog.newest(dag)).spec, f"DAG {command.dag_id!r}"
    if command.reverse and any(t.depends_on_past or t.wait_for_downstream for t in spec.tasks):
        raise InvalidInput(f"{name} has tasks that depend on the past. Backfill it forwards.")
    schedule = engine.catalog.schedule(dag)
    if schedule is None or spec.schedule.is_continuous:
        raise InvalidInput(
            f"{name} has no timetable here that gives dates to fill. Trigger runs with a logical "
            "date instead or, if its timetable is custom code, start its scheduler first."
        )
    dates = schedule.between(command.since, min(command.until, engine.core.now))
    try:
        ticks = await engine.pacer.meanwhile(asyncio.to_thread(list, islice(dates, MAX_RUNS + 1)))
    except (Exception, SystemExit) as error:
        if isinstance(error, Exception) and engine.tick.is_fatal(error):
            raise
        raise InvalidInput(f"The timetable of {name} failed: {error!r}") from error
    if len(ticks) > MAX_RUNS:
        raise InvalidInput(f"That span has over {MAX_RUNS:,} runs of {name}. Fill it in parts.")
    complete = [tick for tick in ticks if tick.run_after <= engine.core.now]
    if not complete:
        raise InvalidInput(
            f"{name} ({spec.schedule.summary}) has no logical date in that span whose run is due. "
            "Widen the span."
        )
    return complete[::-1] if command.reverse else complete
