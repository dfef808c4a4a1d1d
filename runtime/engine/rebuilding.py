"""Brings one stored run into the core, as it is or with an edit, a slice at a time.

An edit that takes several commits is stored with its run in the first of them, and removed in the
last. Whoever loads the run in between does the edit again, so none is ever left half done.
"""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec import msgpack
from msgspec.structs import replace

from runtime.core.containment import describe, set_aside
from runtime.core.gates import RunGate
from runtime.core.model import Instance, InstanceKey, LiveRun
from runtime.core.moving import has_place
from runtime.core.restore import Rebuild
from runtime.sdk.steps import DROPPED, WAITING
from runtime.sdk.workloads import Error
from runtime.states import FAILED, FINISHED, NONE, QUEUED
from runtime.stores.queries.leader import dropped_tries
from runtime.stores.queries.reader import row_with, rows_with
from runtime.stores.queries.runs import contents
from runtime.stores.queries.steps import live_children, record_of
from runtime.stores.tables.events import BACKFILL, SIGNAL
from runtime.stores.tables.runs import (
    RUN,
    TASK,
    Edit,
    ExpansionRow,
    RunDetail,
    RunRow,
    TaskDetail,
    TaskRow,
)
from runtime.stores.tables.steps import CALLS, STEP
from runtime.triggers.signal import approval_signal

if TYPE_CHECKING:
    from runtime.engine.engine import Engine


log = logging.getLogger("runtime")


async def load_runs(engine: Engine, rows: list[RunRow], *, to_run: bool = False) -> None:
    """Bring live runs into memory, as they were committed. A leader always runs them."""
    stored = await contents(engine.db, [row.id for row in rows])
    for row in rows:
        tasks, expansions = stored[row.id]
        try:
            run = await add_run(engine, row, to_run=to_run)
            if tasks or expansions or row.state != QUEUED or (run.detail and run.detail.edit):
                await rebuild(engine, run, tasks, expansions)
        except Exception as error:
            if engine.tick.is_fatal(error):
                raise
            abandon(engine, row, tasks, error)
    if rows and not engine.role.schedules:  # What becomes of a parent must reach its children.
        children = await live_children(engine.db, [row.id for row in rows])
        if absent := [row for row in children if not engine.is_live(row.id) and _is_bound(row)]:
            await load_runs(engine, absent, to_run=to_run)


async def resume_teardowns(engine: Engine) -> None:
    """Rebuild the runs that were set aside."""
    waiting = engine.core.runs.to_rebuild
    while waiting:
        key, run = next(iter(waiting.items()))
        await engine.tick.flush()
        tasks, expansions = (await contents(engine.db, [key]))[key]
        try:
            if waiting.pop(key, None):  # Unless that commit has ended it.
                await rebuild(engine, run, tasks, expansions)
            if run.row.ended_at is None and run.ensure_detail().is_set_aside:
                engine.core.runs.halt_further(run, sys.maxsize)  # Work that memory had lost.
        except Exception as error:
            if engine.tick.is_fatal(error):
                raise
            abandon(engine, run.row, tasks, error)


def _is_bound(row: RunRow) -> bool:
    parent = row.decode_detail().parent
    return parent is not None and parent.is_bound


async def add_run(engine: Engine, row: RunRow, *, to_run: bool = False) -> LiveRun:
    core, dag = engine.core, engine.core.dags[row.dag_id]
    unknown = row.backfill and row.backfill not in core.runs.backfills
    backfill = await row_with(engine.db, BACKFILL, id=row.backfill) if unknown else None
    if backfill and not backfill.is_repair:  # A repair's runs go through their DAGs' own gates.
        core.runs.backfills[backfill.id] = RunGate(dag, backfill.max_active_runs, backfill.reverse)
    dag_index = await engine.catalog.dag_index(dag, row.version)
    # Each row has its own copies of these names, and runs may be kept for months.
    row.dag_id, row.kind, row.state = dag.row.dag_id, sys.intern(row.kind), sys.intern(row.state)
    return core.runs.add(dag, row, dag_index, is_ours=to_run or engine.role.schedules)


async def rebuild(
    engine: Engine, run: LiveRun, tasks: list[TaskRow], expansions: list[ExpansionRow]
) -> None:
    """Derive a run's state from its rows, and carry out the edit that its detail holds."""
    core, pacer = engine.core, engine.pacer
    core.frozen.freeze([run.key])
    try:
        rebuilt = Rebuild(core, run, tasks[: pacer.size], expansions)
        for start in range(pacer.size, len(tasks), pacer.size):
            await pacer.pause()
            rebuilt.load(tasks[start : start + pacer.size])
        if run.detail and run.detail.edit:
            await _carry_out(engine, run, rebuilt, run.detail.edit, len(tasks))
        for _ in rebuilt.finish_in_slices(pacer.size):
            await pacer.pause()
        if run.detail:
            await finish_halting(engine, run)
    finally:
        core.frozen.thaw(run.key)


async def finish_halting(engine: Engine, run: LiveRun) -> None:
    """Stop the rest of a run whose cancel takes several commits."""
    core, was_frozen = engine.core, run.key in engine.core.frozen.keys
    while run.detail and run.detail.half_halted and run.key in core.runs.live:
        core.frozen.freeze([run.key])
        try:
            await engine.pacer.pause()
            engine.tick.attempt(core.runs.halt_further, run, engine.pacer.size)
        finally:
            if not was_frozen:
                core.frozen.thaw(run.key)


async def _carry_out(engine: Engine, run: LiveRun, rebuilt: Rebuild, edit: Edit, rows: int) -> None:
    pacer, tasks, done = engine.pacer, run.dag_index.tasks, 0
    recalled = set(edit.recalled)
    for task_id, positions in edit.kept_before.items():
        for index, position in positions.items():
            await _shorten_record(engine, (run.key, task_id, index), position, recalled)
    for state, targets in ((edit.state, edit.marked), (None, edit.cleared)):
        for task_id, all_indexes in targets.items():
            async for indexes in pacer.slices(all_indexes):
                for instance in (rebuilt.instance(tasks[task_id], index) for index in indexes):
                    if state is None:
                        kept = edit.kept_before.get(task_id, ())
                        rebuilt.clear(instance, keeps_steps=instance.index in kept)
                    else:
                        rebuilt.mark(instance, state, edit.actor)
                    if edit.note and state == edit.state:
                        instance.ensure_detail().user_note = edit.note
            if (done := done + len(all_indexes)) > pacer.size:
                done = 0
                await pacer.pause()
    dropped = []
    if edit.to_version or any(task.expand for task in run.dag_index.spec.tasks):
        reading = dropped_tries(engine.db, run.key)
        dropped = await (pacer.meanwhile(reading) if rows > pacer.size else reading)
    if edit.state is None:
        await _withdraw_decisions(engine, run.row, edit)
    for task_id, run_ids in edit.rejoined.items():
        for index, run_id in run_ids.items():
            rebuilt.rejoin(rebuilt.instance(tasks[task_id], index), run_id)
    rebuilt.hold_back()
    rebuilt.forget_map_lengths(each for each in dropped if has_place(run.dag_index, *each[:2]))
    if not (edit.is_upgrade and run.is_halted):
        rebuilt.reopen(edit)
        run.ensure_detail().is_set_aside = False
    run.ensure_detail().edit = None


async def _shorten_record(
    engine: Engine, key: InstanceKey, before: int, recalled: set[str]
) -> None:
    place = {"run": key[0], "task_id": key[1], "map_index": key[2], "space": CALLS}
    for row in await record_of(engine.db, key):
        if 0 < row.position < before and row.ended_try is None and row.mark != DROPPED:
            continue
        if row.kind == "call":
            engine.core.consumption.forget_calls(key, item=row.key)
        if row.target in recalled:
            waiting = replace(row, state=WAITING, position=0, value=b"", mark="")
            waiting.ended_at = waiting.ended_try = waiting.error = None
            engine.core.changes.put(STEP, waiting)
        else:
            engine.core.changes.batch.delete(STEP, **place, key=row.key)


async def _withdraw_decisions(engine: Engine, row: RunRow, edit: Edit) -> None:
    """A cleared approval asks again: what was approved before may no longer be what will run."""
    signals = await rows_with(engine.db, SIGNAL, dag_id=row.dag_id, run_id=row.run_id)
    sent = {signal.name for signal in signals}
    for task_id, indexes in edit.cleared.items() if sent else ():
        for name in sent.intersection(approval_signal(task_id, index) for index in indexes):
            engine.core.changes.batch.delete(
                SIGNAL, name=name, dag_id=row.dag_id, run_id=row.run_id
            )


def abandon(
    engine: Engine,
    row: RunRow,
    tasks: list[TaskRow],
    error: Exception,
    were_live: Iterable[Instance] = (),
) -> None:
    """Fail a run that cannot be rebuilt, without reading more of it. What it finished is kept."""
    core, reason = engine.core, f"The scheduler cannot rebuild this run: {describe(error)}"
    log.error("Run %r of DAG %r is set aside.", row.run_id, row.dag_id, exc_info=error)
    if run := core.runs.live.get(row.id):
        run.ensure_detail().edit = None
        set_aside(core, run, reason, were_live)
    else:
        row.state, row.ended_at = FAILED, core.now
        row.detail = msgpack.encode(RunDetail(verdict=FAILED, error=reason))
        core.changes.put(RUN, row)
        core.changes.batch.notify = True
    if run and row.id in core.runs.to_rebuild:
        teardowns = {task.task_id for task in run.dag_index.spec.tasks if task.is_teardown}
        tasks = [task for task in tasks if task.task_id not in teardowns]
    detail = msgpack.encode(TaskDetail(error=Error("SetAside", reason)))
    for task in tasks:
        is_written = (row.id, task.task_id, task.map_index) in core.changes.instances
        if task.state not in FINISHED and task.state != NONE and not is_written:
            core.changes.put(TASK, replace(task, state=FAILED, ended_at=core.now, detail=detail))
