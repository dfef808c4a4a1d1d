"""Marks what runs consumed as outdated, in the commit that begins to do it again.

So finding what is stale starts from an index of the marked rows, and never reads the history.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from math import inf
from typing import TYPE_CHECKING

from msgspec.structs import replace

from runtime.core.changes import Changes
from runtime.core.consumption import item_of
from runtime.core.model import LiveRun
from runtime.engine.consumed_partitions import (
    corrected_partitions,
    mark_overtaken,
    record_partitions,
)
from runtime.states import RUNNING, SUCCESS
from runtime.stores.queries import consumed as stored
from runtime.stores.queries.runs import runs_between, statuses
from runtime.stores.tables.consumed import CONSUMED, MARKER, ConsumedRow
from runtime.stores.tables.runs import RunRow
from runtime.triggers.host import Input

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

Changed = dict[LiveRun, dict[str, bool]]
"""For each run, its tasks that changed, and whether by a mark. The run itself is the task ""."""


async def outdate(engine: Engine, changes: Changes) -> bool:
    """Add the marks to changes that are about to be committed. Return whether there are any."""
    consumption = engine.core.consumption
    if consumption.markers:
        await _record_markers(engine, changes)
    rows = []
    if consumption.has_partitions and changes.rows:
        await record_partitions(engine, changes)
        rows += await corrected_partitions(engine, changes)
    if consumption.latest and (changed := _changed(changes, consumption.latest)):
        rows += [row async for row in _consumers(engine, changed)]
    if rows := rows and list(_still_held(rows, changes)):
        key = engine.core.new_id()
        for row in rows:
            changes.put(CONSUMED, replace(row, outdated=key))
    is_overtaken = bool(changes.sensed) and await mark_overtaken(engine, changes)
    return is_overtaken or bool(rows)


async def outdate_replaced(engine: Engine, replaced: list[tuple[RunRow, RunRow]]) -> None:
    """Mark what was consumed here of adopted runs, if Airflow has since ended it anew."""
    pairs = {old.run_id: (old, new) for old, new in replaced}
    if not (rows := await stored.of_runs(engine.db, [old.id for old, _ in replaced])):
        return
    runs = [run for name in {row.up_run_id for row in rows} for run in pairs[name]]
    ends = await stored.task_ends(engine.db, [run.id for run in runs])
    ends |= {(run.id, ""): (run.state, run.ended_at) for run in runs}
    for row in rows:
        before, after = (ends.get((run.id, row.up_task)) for run in pairs[row.up_run_id])
        if before != after:
            engine.core.changes.put(CONSUMED, replace(row, outdated=engine.core.new_id()))
    engine.tick.after_commit(engine.repairs.look_again)


async def _record_markers(engine: Engine, changes: Changes) -> None:
    """A marked task does not wait, so it has consumed its marker only if that was done by then."""
    consumption = engine.core.consumption
    for instance in changes.instances.values():
        row, spec = instance.task.run.row, instance.task.indexed.spec
        markers = consumption.markers.get((row.dag_id, spec.task_id))
        if not markers or row.logical_date is None or instance.state not in (RUNNING, SUCCESS):
            continue
        if instance.ensure_detail().has_inputs or (spec.sensor and spec.links):
            continue  # A sensor says for itself what it consumed.
        for dag_id, task_id in markers:
            runs = await runs_between(engine.db, dag_id, row.logical_date, row.logical_date)
            for run in await statuses(engine.db, runs[-1:], [task_id]):
                if run.tasks.get(task_id) == [SUCCESS]:
                    seen = Input(dag_id, run.run_id, task_id, run.logical_date, (SUCCESS,))
                    changes.put(CONSUMED, consumption.row_of(instance.key, MARKER, seen))
                    instance.ensure_detail().has_inputs = True


def _changed(changes: Changes, latest: dict[str, float]) -> Changed:
    """Only the runs that something may have consumed. A schedule's next run is not among them."""
    changed: Changed = defaultdict(dict)
    for run in changes.runs.values():
        if run.row.dag_id in latest and (_is_revived(run) or _is_within(run, latest)):
            changed[run][""] = bool(run.detail and run.detail.resumed_at)
    for instance in changes.instances.values():
        if _is_within(run := instance.task.run, latest):
            changed[run][instance.key[1]] = bool(instance.detail and instance.detail.marked_at)
    return changed


def _is_revived(run: LiveRun) -> bool:
    return bool(run.detail and run.detail.earlier_ends)


def _is_within(run: LiveRun, latest: dict[str, float]) -> bool:
    date = run.row.logical_date
    return date is not None and date <= latest.get(run.row.dag_id, -inf)


async def _consumers(engine: Engine, changed: Changed) -> AsyncIterator[ConsumedRow]:
    by_date: dict[str, dict[float, list[LiveRun]]] = defaultdict(lambda: defaultdict(list))
    for run in changed:
        if _is_within(run, engine.core.consumption.latest):
            by_date[run.row.dag_id][run.row.logical_date or 0].append(run)
    for dag_id, runs in by_date.items():
        for row in await stored.of_dates(engine.db, dag_id, list(runs)):
            since, until = row.up_date or 0, row.up_until
            dates = [since] if until is None else [d for d in runs if since <= d <= until]
            for date in dates:
                for run in runs[date]:
                    if row.up_task in changed[run] and not _is_own(row, run):
                        yield replace(
                            row,
                            item=item_of(run.row.run_id, date),
                            up_run_id=run.row.run_id,
                            up_date=date,
                            up_until=None,
                            is_marked=changed[run][row.up_task],
                        )
    revived = {(r.row.dag_id, r.row.run_id): r for r in changed if _is_revived(r)}
    for row in await stored.of_runs(engine.db, [run.key for run in revived.values()]):
        tasks = changed[revived[row.up_dag, row.up_run_id]]
        if row.up_date is None and row.uri is None and row.up_task in tasks:
            yield replace(row, is_marked=tasks[row.up_task])


def _is_own(row: ConsumedRow, run: LiveRun) -> bool:
    """A window may hold the date of the run that looked into it."""
    return row.up_until is not None and row.run == run.key


def _still_held(rows: list[ConsumedRow], changes: Changes) -> Iterator[ConsumedRow]:
    """Without those that the same commit deletes, or records anew."""
    deleted = {
        columns: set(values)
        for (table, columns), values in changes.batch.deletes.items()
        if table is CONSUMED
    }
    for row in rows:
        is_deleted = any(_values(row, columns) in deleted[columns] for columns in deleted)
        if not is_deleted and (CONSUMED, _values(row, CONSUMED.key)) not in changes.rows:
            yield row


def _values(row: ConsumedRow, columns: tuple[str, ...]) -> tuple[object, ...]:
    return tuple(getattr(row, name) for name in columns)
