"""Creates the runs that people and programs ask for. Asking again for the same one is safe."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from runtime.commands import Trigger
from runtime.core.new_run import new_run
from runtime.engine.handlers import Audit
from runtime.engine.rebuilding import load_runs
from runtime.errors import Conflict
from runtime.sdk import codec
from runtime.stores.queries.runs import runs_by_name
from runtime.stores.tables.runs import RunRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

Known = dict[tuple[str, str], RunRow]


async def existing_runs(engine: Engine, triggers: list[Trigger]) -> Known:
    wanted = defaultdict(list)
    for command in triggers:
        if not command.id_is_new:
            wanted[command.dag_id].append(command.run_id)
    if not wanted:
        return {}
    rows = [r for dag_id, ids in wanted.items() for r in await runs_by_name(engine.db, dag_id, ids)]
    rows += [run.row for run in engine.core.changes.runs.values()]
    return {(row.dag_id, row.run_id): row for row in rows}


async def trigger(engine: Engine, command: Trigger, known: Known, is_ours: bool) -> RunRow:
    core, name = engine.core, (command.dag_id, command.run_id)
    if name in known:
        row = known[name]
        _require_same(row, command)
        is_left_over = row.ended_at is None and row.id not in core.runs.live
        if is_ours and is_left_over and not engine.role.schedules:  # Nobody else would finish it.
            await load_runs(engine, [row], to_run=True)
        return row
    dag = engine.catalog.deployed(command.dag_id)
    dag_index = dag.dag_index or await engine.catalog.newest(dag)
    date = start = end = command.logical_date
    now = core.now
    if date is not None and dag_index.spec.schedule.timetable is not None:
        is_chosen = command.date_is_given and date != round(now, 6)
        _, start, end = engine.catalog.manual_tick(
            dag, date, is_chosen and dag_index.source.semantics.chosen_date_starts_interval
        )
    run = new_run(
        core,
        dag,
        kind="manual",
        run_id=command.run_id,
        conf=command.conf,
        logical_date=date,
        interval=(start, end),
        is_ours=is_ours,
    )
    if command.started_by:
        run.ensure_detail().started_by = command.started_by
    row = run.row
    engine.inbox.audit(command, Audit("trigger", *name))
    known[name] = row
    return row


def _require_same(row: RunRow, command: Trigger) -> None:
    if command.date_is_given and row.logical_date != command.logical_date:
        differs = "logical date"
    elif row.conf != command.conf and codec.readable(row.conf) != codec.readable(command.conf):
        differs = "conf"
    else:
        return
    raise Conflict(
        f"DAG {row.dag_id!r} already has a run {row.run_id!r}, with another {differs}. "
        "Choose a new run id, or repeat the same inputs to get that run."
    )
