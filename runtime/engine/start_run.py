"""Creates the runs that people and programs ask for. Asking again for the same one is safe."""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from typing import TYPE_CHECKING

from runtime.commands import Trigger
from runtime.commands.partitions import date_of_key
from runtime.commands.triggers import require_same, run_exists, start_of
from runtime.core.core import Core
from runtime.core.model import LiveDag, LiveRun
from runtime.core.new_run import new_run
from runtime.core.outdated_conf import why_outdated
from runtime.engine.handlers import Audit
from runtime.engine.notes import new_note
from runtime.engine.queued_runs import bring_in
from runtime.engine.rebuilding import load_runs
from runtime.errors import Conflict, InvalidInput
from runtime.sdk.spec import DagSpec
from runtime.states import CANCELLED, FAILED
from runtime.stores.queries.runs import live_runs_of_keys, runs_between, runs_by_name
from runtime.stores.tables.runs import RunRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine


class RivalIsFrozen(Exception):
    """A large command is editing the run to replace. Nothing was changed, so try again later."""


class Known:
    """Owns what a group of triggers must know of earlier runs, whether committed or not."""

    def __init__(self) -> None:
        self.by_name: dict[tuple[str, str], RunRow] = {}
        self._by_key: dict[tuple[str, str], dict[int, RunRow]] = defaultdict(dict)

    def add(self, row: RunRow) -> None:
        self.by_name[row.dag_id, row.run_id] = row
        if row.user_key is not None:
            self._by_key[row.dag_id, row.user_key][row.id] = row

    def unfinished(self, command: Trigger) -> list[RunRow]:
        """Those with its key, oldest first."""
        rows = self._by_key[command.dag_id, command.key or ""].values()
        return sorted((row for row in rows if row.ended_at is None), key=lambda row: row.id)


async def existing_runs(engine: Engine, triggers: list[Trigger]) -> Known:
    names, debounced, contested = defaultdict(list), defaultdict(set), defaultdict(set)
    for command in triggers:
        if not command.id_is_new:
            names[command.dag_id].append(command.run_id)
        if command.key is None or (dag := engine.core.dags.get(command.dag_id)) is None:
            continue
        if (await engine.catalog.newest(dag)).spec.on_key_conflict != "queue":
            contested[command.dag_id].add(command.key)
        elif command.debounce:
            debounced[command.dag_id].add(command.key)
    known, db, rows = Known(), engine.db, list[RunRow]()
    if not (names or debounced or contested):
        return known
    for dag_id, run_ids in names.items():
        rows += await runs_by_name(db, dag_id, run_ids)
    for dag_id, keys in contested.items():
        rows += await live_runs_of_keys(db, dag_id, sorted(keys))
    for dag_id, keys in debounced.items():
        rows += await live_runs_of_keys(db, dag_id, sorted(keys), due_after=engine.core.now)
    for row in (*rows, *(run.row for run in engine.core.changes.runs.values())):
        known.add(row)
    return known


async def trigger(engine: Engine, command: Trigger, known: Known, is_ours: bool) -> RunRow:
    core, name = engine.core, (command.dag_id, command.run_id)
    named = known.by_name.get(name)
    open_run = _open_for_debounce(engine, command, known) if command.debounce else None
    if named and command.must_be_new:
        raise run_exists(command.dag_id, command.run_id, named.state)
    if named and not (open_run and open_run.id == named.id):
        require_same(named, command)
        is_left_over = named.ended_at is None and not engine.is_live(named.id)
        if is_ours and is_left_over and not engine.role.schedules:  # Nobody else would finish it.
            await load_runs(engine, [named], to_run=True)
        return named
    if command.must_have_new_date:
        await _require_new_date(engine, command, known)
    find = engine.catalog.stored if command.is_promised else engine.catalog.deployed
    dag = find(command.dag_id)
    spec = (dag.dag_index or await engine.catalog.newest(dag)).spec
    run_after = start_of(command, core.now)
    interval = _interval_of(engine, dag, command)
    partition = _partition_of(engine, dag, command)
    if open_run and (found := await _in_memory(engine, [open_run], known)):
        run = found[0]
        left = command.dag_id, run.row.run_id, run.row.logical_date  # Another run may count again.
        engine.tick.after_commit(partial(engine.subscriptions.wake_for, *left))
        core.runs.restate(run, command.conf, run_after, command.logical_date, interval)
    else:
        if command.key is not None and spec.on_key_conflict != "queue":
            await _make_room(engine, command, spec, known)
        run = new_run(
            core,
            dag,
            kind="manual",
            run_id=command.run_id,
            conf=command.conf,
            run_after=run_after,
            logical_date=command.logical_date,
            interval=interval,
            user_key=command.key,
            partition=partition,
            is_ours=is_ours,
        )
        if command.partition_key:
            await engine.partitions.renew(run.row)
    if command.parent:
        core.children.adopt(run, command.parent)
    if command.started_by:
        run.ensure_detail().started_by = command.started_by
    if command.note:
        run.ensure_detail().user_note = new_note(engine, run.row, command.note, command.actor)
    if command.trace:
        run.ensure_detail().trace = command.trace
    if command.schedule_id:
        run.ensure_detail().schedule_id = command.schedule_id
    else:
        engine.inbox.audit(command, Audit("trigger", command.dag_id, run.row.run_id))
    if command.debounce:
        run.ensure_detail().debounced_until = core.now + command.debounce
    if command.is_promised and (reason := why_outdated(run, is_promised=True)):
        core.runs.halt(run, FAILED, reason)
    known.add(run.row)
    return run.row


async def _require_new_date(engine: Engine, command: Trigger, known: Known) -> None:
    dag_id, date = command.dag_id, command.logical_date or 0
    for row in (*await runs_between(engine.db, dag_id, date, date), *known.by_name.values()):
        if (row.dag_id, row.logical_date) == (dag_id, date):
            raise Conflict(
                f"DAG {dag_id!r} already has the run {row.run_id!r} for that logical date. None "
                "was started. Clear that run, or choose another date."
            )


def _partition_of(
    engine: Engine, dag: LiveDag, command: Trigger
) -> tuple[str | None, float | None]:
    if (key := command.partition_key) is None:
        return None, None
    try:
        return key, date_of_key(command.dag_id, engine.partitions.keys(dag), key)
    except InvalidInput:
        if command.is_promised:  # An earlier version of the DAG took the key.
            return key, None
        raise


def _interval_of(
    engine: Engine, dag: LiveDag, command: Trigger
) -> tuple[float | None, float | None]:
    if command.interval:
        return command.interval
    date, dag_index = command.logical_date, dag.dag_index
    date = date if command.interval_at is None else command.interval_at
    if date is None or dag_index is None or dag_index.spec.schedule.timetable is None:
        return date, date
    is_chosen = command.date_is_given and date != round(engine.core.now, 6)
    _, start, end = engine.catalog.manual_tick(
        dag, date, is_chosen and dag_index.source.semantics.chosen_date_starts_interval
    )
    return start, end


def _open_for_debounce(engine: Engine, command: Trigger, known: Known) -> RunRow | None:
    """The run that an earlier trigger with this key made, if its quiet time is not over."""
    for row in reversed(known.unfinished(command)):
        run = engine.core.runs.live.get(row.id)
        detail = run.detail if run else row.decode_detail()
        until = detail and detail.debounced_until
        if until and until > engine.core.now and row.started_at is None:
            return row
    return None


async def _make_room(engine: Engine, command: Trigger, spec: DagSpec, known: Known) -> None:
    """Apply `on_key_conflict`. A run that is already stopping is in nobody's way."""
    most = spec.max_active_runs_per_key or 1
    rivals = [row for row in known.unfinished(command) if not _is_stopping(engine, row)]
    if len(rivals) < most:
        return
    if spec.on_key_conflict == "replace":
        reason = f"Replaced by the run {command.run_id!r}, which has the same key."
        replaced = rivals[: len(rivals) - most + 1]
        if any(row.id in engine.core.frozen.keys for row in replaced):
            raise RivalIsFrozen  # Its cancel and the new run must share a commit.
        for run in await _in_memory(engine, replaced, known):
            engine.tick.attempt(_cancel, engine.core, run, reason)
            engine.inbox.audit(command, Audit("cancel", command.dag_id, run.row.run_id, reason))
    elif not command.is_promised:  # That was checked by a version of the DAG that would queue it.
        raise Conflict(
            f"DAG {command.dag_id!r} rejects another run with the key {command.key!r}: "
            f"{rivals[-1].run_id!r} is {rivals[-1].state}, and a key may have {most} at once. "
            "Wait for its end, or cancel it."
        )


def _cancel(core: Core, run: LiveRun, reason: str) -> None:
    if core.runs.live.get(run.key) is run and not run.is_halted:
        core.runs.halt(run, CANCELLED, reason)


def _is_stopping(engine: Engine, row: RunRow) -> bool:
    run = engine.core.runs.live.get(row.id)
    return run.is_halted if run else bool(row.detail and row.decode_detail().verdict)


async def _in_memory(engine: Engine, rows: list[RunRow], known: Known) -> list[LiveRun]:
    await bring_in(engine, rows)
    runs = [run for row in rows if (run := engine.core.runs.live.get(row.id))]
    for run in runs:
        known.add(run.row)  # So that the group's later triggers see what becomes of it.
    return runs
