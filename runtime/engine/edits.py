"""Clears and marks task instances, in live runs and in finished ones."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import Struct

from runtime.commands import Clear, Mark, Selection, Touched
from runtime.core.model import LiveDag
from runtime.core.restore import Rebuild
from runtime.core.selection import (
    StoredRun,
    Target,
    check_selection,
    freed_by_success,
    to_clear,
    to_mark,
)
from runtime.engine.recovery import add_run
from runtime.errors import unknown_run
from runtime.states import NONE, QUEUED, SUCCESS, UNSUCCESSFUL
from runtime.stores.queries.runs import contents, runs_between
from runtime.stores.tables.events import SIGNAL
from runtime.stores.tables.runs import CALLBACK, EarlierEnd, RunRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

DROPPED = (
    "SELECT task_id, map_index, max(try_number) FROM attempt a WHERE run = ? AND NOT EXISTS "
    "(SELECT 1 FROM task_instance t WHERE t.run = a.run AND t.task_id = a.task_id "
    "AND t.map_index = a.map_index) GROUP BY 1, 2"
)


class Clearing(Struct):
    """The instances to clear in one run."""

    stored: StoredRun
    targets: dict[Target, None] = {}

    @property
    def has_effect(self) -> bool:
        """A run that was stopped before it began has no rows, but can be queued again."""
        row = self.stored.row
        return bool(self.targets) or (row.state in UNSUCCESSFUL and not self.stored.tasks)


async def clear(engine: Engine, command: Clear) -> list[Touched]:
    await engine.flush()
    clearings: dict[int, Clearing] = {}
    for selection in command.selections:
        for stored in await _select_runs(engine, selection):
            clearing = clearings.setdefault(stored.row.id, Clearing(stored))
            clearing.targets |= dict.fromkeys(to_clear(stored, selection))
    chosen = [clearing for clearing in clearings.values() if clearing.has_effect]
    if not command.dry_run:
        for clearing in chosen:
            await apply_clearing(engine, clearing, command.conf)
            row, count = clearing.stored.row, len(clearing.targets)
            engine.inbox.audit(command, "clear", row.dag_id, row.run_id, detail=f"{count} task(s)")
    return [touched for c in chosen for touched in _touched(c.stored, list(c.targets))]


async def clear_whole(engine: Engine, rows: list[RunRow], conf: bytes | None = None) -> None:
    for stored in await _load(engine, rows):
        targets = to_clear(stored, Selection(stored.row.dag_id))
        await apply_clearing(engine, Clearing(stored, dict.fromkeys(targets)), conf)


async def apply_clearing(engine: Engine, clearing: Clearing, conf: bytes | None = None) -> None:
    rebuild = await _reopen(engine, clearing.stored)
    if conf is not None:
        run = engine.core.runs.live[clearing.stored.row.id]
        run.row.conf = conf
        run.info = run.row.info()
    for step, index in clearing.targets:
        rebuild.clear(rebuild.instance(step, index))
    await _go_on(engine, clearing.stored, rebuild)
    await _withdraw_decisions(engine, clearing)


async def waive_callbacks(engine: Engine, dag: LiveDag) -> None:
    """Give up the callbacks that a DAG owes, which would keep their runs from being deleted."""
    engine.core.callbacks.waive(dag)
    of_dag = "WHERE (SELECT dag_id FROM dag_run WHERE dag_run.id = callback.run) = ?"
    for row in await engine.db.select(CALLBACK, of_dag, dag.row.dag_id):
        engine.core.changes.batch.delete(CALLBACK, id=row.id)


async def _go_on(engine: Engine, stored: StoredRun, rebuild: Rebuild) -> None:
    is_mapped = any(task.expand for task in stored.plan.spec.tasks)
    dropped = await engine.db.fetch(DROPPED, stored.row.id) if is_mapped else []
    rebuild.hold_back()
    rebuild.forget_map_lengths((task_id, index, tries) for task_id, index, tries in dropped)
    rebuild.reopen()
    rebuild.finish()


async def _withdraw_decisions(engine: Engine, clearing: Clearing) -> None:
    """A cleared approval asks again: what was approved before may no longer be what will run."""
    row = clearing.stored.row
    of_run = "SELECT name FROM signal WHERE dag_id = ? AND run_id = ?"
    sent = {name for (name,) in await engine.db.fetch(of_run, row.dag_id, row.run_id)}
    for step, index in clearing.targets if sent else ():
        name = f"approval:{step.task_id}" + (f":{index}" if index >= 0 else "")
        if name in sent:
            engine.core.changes.batch.delete(
                SIGNAL, name=name, dag_id=row.dag_id, run_id=row.run_id
            )


async def mark(engine: Engine, command: Mark) -> list[Touched]:
    await engine.flush()
    touched = []
    for stored in await _select_runs(engine, command.selection):
        targets = to_mark(stored, command.selection, command.state)
        touched += _touched(stored, targets)
        if command.dry_run or not targets:
            continue
        rebuild = await _reopen(engine, stored)
        for step, index in targets:
            rebuild.mark(rebuild.instance(step, index), command.state, command.actor)
        for step, index in freed_by_success(stored, targets) if command.state == SUCCESS else ():
            rebuild.clear(rebuild.instance(step, index))
        await _go_on(engine, stored, rebuild)
        detail = f"{len(targets)} task(s) as {command.state}"
        engine.inbox.audit(command, "mark", stored.row.dag_id, stored.row.run_id, detail=detail)
    return touched


async def _select_runs(engine: Engine, selection: Selection) -> list[StoredRun]:
    dag_id, run_id = engine.catalog.stored(selection.dag_id).row.dag_id, selection.run_id
    rows = await runs_between(engine.db, dag_id, selection.since, selection.until, run_id)
    if run_id is not None and not rows:
        raise unknown_run(dag_id, run_id)
    runs = await _load(engine, rows)
    check_selection(runs, selection)
    return runs


async def _load(engine: Engine, rows: list[RunRow]) -> list[StoredRun]:
    stored = await contents(engine.db, [row.id for row in rows])
    dags, catalog = engine.core.dags, engine.catalog
    return [
        StoredRun(r, await catalog.plan(dags[r.dag_id], r.version), *stored[r.id]) for r in rows
    ]


async def _reopen(engine: Engine, stored: StoredRun) -> Rebuild:
    core, row = engine.core, stored.row
    run = core.runs.live.get(row.id)
    if run is None:
        end = None
        if row.ended_at is not None:
            end = EarlierEnd(row.state, row.decode_detail().error, row.ended_at, core.now)
            row.state, row.ended_at = QUEUED, None
            row.started_at = row.started_at or core.now  # It keeps its version.
        run = await add_run(engine, row)
        if end:
            run.ensure_detail().earlier_ends += (end,)
            core.runs.waive_deadlines(run)
    await engine.catalog.use_stored_code(run.dag)
    return Rebuild(core, run, stored.tasks, stored.expansions)


def _touched(stored: StoredRun, targets: list[Target]) -> list[Touched]:
    states, name = stored.states(), (stored.row.dag_id, stored.row.run_id)
    return [Touched(*name, task.task_id, i, states.get((task, i), NONE)) for task, i in targets]
