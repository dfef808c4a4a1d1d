"""Clears and marks task instances, in live runs and in finished ones, and upgrades live runs.

The runs that a command has read stay frozen until it is done with them, as others tick meanwhile.
"""

from __future__ import annotations

import contextlib
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from runtime.commands import Clear, EditPlan, Mark, Move, Selection, Touched, Upgrade
from runtime.commands.revisions import ABSENT, edit_revision, require_revision, revision_of
from runtime.core.dag_index import DagIndex
from runtime.core.model import LiveDag
from runtime.core.moving import as_version, describe_move, older_results, to_restart
from runtime.core.selection import (
    StoredRun,
    Target,
    check_selection,
    fails_run,
    freed_by_success,
    to_clear,
    to_mark,
)
from runtime.engine.handlers import Audit, handles
from runtime.engine.moves import adapt_results, move
from runtime.engine.pacing import RUN_WORK
from runtime.engine.rebuilding import abandon, add_run, load_runs, rebuild
from runtime.errors import Conflict, InvalidInput, NotFound, suggestion, unknown_run
from runtime.sdk import codec
from runtime.session.conf import require_conf
from runtime.states import NONE, QUEUED, SUCCESS, UNSUCCESSFUL
from runtime.stores.queries.leader import callbacks_of
from runtime.stores.queries.runs import contents, runs_between
from runtime.stores.queries.steps import record_of
from runtime.stores.tables.events import REDONE, RedoneRow
from runtime.stores.tables.runs import CALLBACK, EarlierEnd, Edit, RunRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

Planner = Callable[[], tuple[Edit, list[Touched]]]
Plan = tuple[StoredRun, Edit, list[Touched]]


@handles(Clear, revives_runs=True)
async def clear(engine: Engine, command: Clear) -> EditPlan:
    chosen: dict[int, tuple[StoredRun, list[Selection]]] = {}
    with _thawing(engine):
        for selection in command.selections:
            for stored in await _select_runs(engine, selection, freeze=not command.dry_run):
                chosen.setdefault(stored.row.id, (stored, []))[1].append(selection)
        planners, moves = [], []
        for stored, wanted in chosen.values():
            version = stored.dag_index if command.keep_version else await _newest(engine, stored)
            planners.append((stored, partial(_plan_clear, stored, wanted, version)))
        plans, revision = await _plan_all(engine, planners, command.selections, command.revision)
        for stored, edit, cleared in plans:
            await _keep_steps(engine, stored.row, edit, chosen[stored.row.id][1])
            if edit.to_version and _is_changed(stored, cleared):
                await require_movable(engine, stored.row, command.conf)
        for stored, edit, cleared in plans:
            row, detail = stored.row, f"{len(cleared)} task(s)"
            is_changed = _is_changed(stored, cleared)
            if is_changed and edit.to_version:
                moves.append(await _describe(engine, stored, edit))
                detail += f", from version {row.version} to {edit.to_version}"
            if is_changed and not command.dry_run:
                engine.inbox.audit(command, Audit("clear", row.dag_id, row.run_id, detail))
                await _apply(engine, stored, edit, command.conf)
            await engine.pacer.spend(RUN_WORK + len(cleared))
    return EditPlan(_all_touched(plans), moves, revision)


async def _keep_steps(engine: Engine, row: RunRow, edit: Edit, wanted: list[Selection]) -> None:
    """Find where `from_step`, a key or the name of the first such call, is in the record."""
    for each in wanted:
        if each.from_step is None or not each.task_ids:
            continue
        task_id = each.task_ids[0]
        for index in edit.cleared.get(task_id, ()):
            steps = await record_of(engine.db, (row.id, task_id, index))
            found = [step.position for step in steps if each.from_step in (step.key, step.name)]
            if not found:
                names = {step.name for step in steps}
                remedy = suggestion(each.from_step, names, "Name one that it has recorded.")
                raise NotFound(f"Task {task_id!r} has no step {each.from_step!r}. {remedy}")
            first = min(position or sys.maxsize for position in found)
            edit.kept_before.setdefault(task_id, {})[index] = first
        if task_id not in edit.cleared and not each.only_failed:
            raise NotFound(f"{task_id!r} is not a task that has recorded steps in this run.")


def _is_changed(stored: StoredRun, cleared: list[Touched]) -> bool:
    # A run that was stopped before it began has no rows, but can be queued again.
    return bool(cleared) or (stored.row.state in UNSUCCESSFUL and not stored.tasks)


async def require_movable(engine: Engine, row: RunRow, conf: bytes | None = None) -> None:
    """Refuse a move to a version whose params do not take the run's conf, or the one given."""
    newest = await engine.catalog.newest(engine.core.dags[row.dag_id])
    if newest.version == row.version or not (newest.spec.params or newest.spec.task_params):
        return
    await engine.pacer.spend(RUN_WORK)
    try:
        require_conf(
            newest.spec,
            codec.decode(conf or row.conf),
            f"Run {row.run_id!r} of DAG {row.dag_id!r} cannot move to version {newest.version}, "
            "which refuses its conf.",
        )
    except codec.CodecError:
        return  # It holds a class that only workers have, so only they can judge it.
    except InvalidInput as error:
        remedy = f"Nothing was changed. Keep it on version {row.version}, or start a new run."
        raise Conflict(f"{error} {remedy}") from None


@handles(Upgrade)
async def upgrade(engine: Engine, command: Upgrade) -> Move:
    with _thawing(engine):
        selection = Selection(command.dag_id, command.run_id)
        [stored] = await _select_runs(engine, selection, freeze=not command.dry_run)
        row, version, edit = stored.row, await _newest(engine, stored), Edit(is_upgrade=True)
        is_resent = (
            engine.inbox.command_id and row.decode_detail().edited_by == engine.inbox.command_id
        )
        if row.ended_at is not None and not is_resent:
            raise Conflict(
                f"Run {row.run_id!r} of DAG {row.dag_id!r} has ended ({row.state}), so it keeps "
                f"version {row.version}. Clear it to run it again with the newest."
            )
        if not is_resent:
            await require_movable(engine, row)
        await engine.pacer.compute(_size(stored), partial(_plan_move, stored, version, edit))
        described = await _describe(engine, stored, edit)
        shown = None if is_resent else command.revision
        require_revision(shown, revision_of(described), "What the upgrade does")
        if edit.to_version and not (command.dry_run or is_resent):
            detail = f"from version {row.version} to {version.version}"
            engine.inbox.audit(command, Audit("upgrade", row.dag_id, row.run_id, detail))
            await _apply(engine, stored, edit)
    return described


async def _newest(engine: Engine, stored: StoredRun) -> DagIndex:
    newest = await engine.catalog.newest(engine.core.dags[stored.row.dag_id])
    return stored.dag_index if newest.version == stored.row.version else newest


async def _describe(engine: Engine, stored: StoredRun, edit: Edit) -> Move:
    describe = partial(describe_move, stored, await _newest(engine, stored), edit)
    return await engine.pacer.compute(_size(stored), describe)


async def redo(
    engine: Engine,
    stored: StoredRun,
    backfill: int,
    selections: list[Selection],
    conf: bytes | None = None,
) -> None:
    """Clear a finished run, which a backfill or a repair thereby takes over."""
    row = stored.row
    plan = partial(_plan_clear, stored, selections, await _newest(engine, stored))
    edit, cleared = await engine.pacer.compute(_size(stored), plan)
    if row.backfill:
        engine.core.changes.put(REDONE, RedoneRow(row.id, row.backfill, row.state))
    row.backfill = backfill
    await _apply(engine, stored, edit, conf)
    await engine.pacer.spend(RUN_WORK + len(cleared))


@handles(Mark, revives_runs=True)
async def mark(engine: Engine, command: Mark) -> EditPlan:
    with _thawing(engine):
        runs = await _select_runs(engine, command.selection, freeze=not command.dry_run)
        planners = [(stored, partial(_plan_mark, stored, command)) for stored in runs]
        plans, revision = await _plan_all(engine, planners, [command.selection], command.revision)
        for stored, edit, marked in () if command.dry_run else plans:
            row, is_whole = stored.row, command.selection.task_ids is None
            if marked or (is_whole and row.state != command.state):
                detail = f"{'the run and ' * is_whole}{len(marked)} task(s) as {command.state}"
                engine.inbox.audit(command, Audit("mark", row.dag_id, row.run_id, detail))
                await _apply(engine, stored, edit)
            await engine.pacer.spend(RUN_WORK + len(marked))
    return EditPlan(_all_touched(plans), [], revision)


async def _plan_all(
    engine: Engine,
    planners: Sequence[tuple[StoredRun, Planner]],
    selections: Sequence[Selection],
    shown: str | None,
) -> tuple[list[Plan], str]:
    """Plan for every run before any is changed, so that a refusal leaves all as they were."""
    # A command that a crash cut short comes again, and goes on with the runs that it had left.
    command_id, plans = engine.inbox.command_id, list[Plan]()
    named = {(s.dag_id, name, s.map_index) for s in selections for name in s.task_ids or ()}
    revisions = []
    for stored, planner in planners:
        if command_id and stored.row.decode_detail().edited_by == command_id:
            shown = None  # It was checked then.
            continue
        edit, touched = await engine.pacer.compute(_size(stored), planner)
        plans.append((stored, edit, touched))
        digest = partial(edit_revision, stored.row, edit, touched, named)
        revisions.append(await engine.pacer.compute(len(touched), digest))
        await engine.pacer.spend(RUN_WORK + len(touched))
    revision = revision_of([each for each in revisions if each != ABSENT])
    require_revision(shown, revision, "The list of tasks")
    return plans, revision


def _all_touched(plans: list[Plan]) -> list[Touched]:
    return [each for _, _, touched in plans for each in touched]


async def waive_callbacks(engine: Engine, dag: LiveDag) -> None:
    """Give up the callbacks that a DAG owes, which would keep their runs from being deleted."""
    engine.core.callbacks.waive(dag)
    for row in await callbacks_of(engine.db, dag.row.dag_id):
        engine.core.changes.batch.delete(CALLBACK, id=row.id)


async def read_runs(engine: Engine, rows: list[RunRow]) -> list[StoredRun]:
    stored = await engine.pacer.meanwhile(contents(engine.db, [row.id for row in rows]))
    dags, catalog = engine.core.dags, engine.catalog
    dag_indexes = {
        key: await catalog.dag_index(dags[key[0]], key[1]) for key in set(map(_version, rows))
    }
    return [StoredRun(row, dag_indexes[_version(row)], *stored[row.id]) for row in rows]


def _version(row: RunRow) -> tuple[str, int]:
    return row.dag_id, row.version


@contextlib.contextmanager
def _thawing(engine: Engine) -> Iterator[None]:
    try:
        yield
    finally:
        for key in list(engine.core.frozen.keys):
            engine.core.frozen.thaw(key)


async def _select_runs(engine: Engine, selection: Selection, *, freeze: bool) -> list[StoredRun]:
    await engine.tick.flush()
    dag_id, run_id = engine.catalog.stored(selection.dag_id).row.dag_id, selection.run_id
    rows = await runs_between(engine.db, dag_id, selection.since, selection.until, run_id)
    if run_id is not None and not rows:
        raise unknown_run(dag_id, run_id)
    unloaded = (row for row in rows if row.ended_at is None and row.id not in engine.core.runs.live)
    if half_edited := [row for row in unloaded if row.decode_detail().edit]:
        await load_runs(engine, half_edited)
        return await _select_runs(engine, selection, freeze=freeze)
    engine.core.frozen.freeze(row.id for row in rows if freeze)
    runs = await read_runs(engine, rows)
    check_selection(runs, selection)
    return runs


def _size(stored: StoredRun) -> int:
    return len(stored.tasks) + sum(expansion.length for expansion in stored.expansions)


def _plan_clear(
    stored: StoredRun, selections: list[Selection], version: DagIndex
) -> tuple[Edit, list[Touched]]:
    """In a run that moves, a task's relatives are those of either version."""
    views = [stored] if version is stored.dag_index else [stored, as_version(stored, version)]
    chosen = (t for view in views for selection in selections for t in to_clear(view, selection))
    targets = list({(task.task_id, index): (task, index) for task, index in chosen}.values())
    edit = Edit(cleared=_by_task(targets))
    _plan_move(stored, version, edit)
    for each in selections:
        if each.rejoins and each.task_ids:
            task_id, index = each.task_ids[0], -1 if each.map_index is None else each.map_index
            if index in edit.cleared.get(task_id, ()):
                edit.rejoined.setdefault(task_id, {})[index] = each.rejoins
    return edit, _touched(stored, targets, edit.to_version)


def _plan_move(stored: StoredRun, version: DagIndex, edit: Edit) -> None:
    """Make the edit one of the other version, if that is another."""
    if version is stored.dag_index:
        return
    wanted = {(task_id, index) for task_id, indexes in edit.cleared.items() for index in indexes}
    wanted.update((task.task_id, index) for task, index in to_restart(stored, version))
    staying = as_version(stored, version).states()
    edit.cleared = _by_task([each for each in staying if (each[0].task_id, each[1]) in wanted])
    edit.to_version = version.version


def _plan_mark(stored: StoredRun, command: Mark) -> tuple[Edit, list[Touched]]:
    targets = to_mark(stored, command.selection, command.state)
    freed = freed_by_success(stored, targets) if command.state == SUCCESS else []
    edit = Edit(
        cleared=_by_task(freed),
        marked=_by_task(targets),
        state=command.state,
        actor=command.actor,
        fails_run=fails_run(command.selection, command.state),
    )
    return edit, _touched(stored, targets)


def _by_task(targets: list[Target]) -> dict[str, list[int]]:
    indexes = defaultdict(list)
    for task, index in targets:
        indexes[task.task_id].append(index)
    return dict(indexes)


def _touched(stored: StoredRun, targets: list[Target], version: int | None = None) -> list[Touched]:
    rows = {(row.task_id, row.map_index): (row.state, row.try_number) for row in stored.tasks}
    name, keys = (stored.row.dag_id, stored.row.run_id), ((t.task_id, i) for t, i in targets)
    return [Touched(*name, *key, *rows.get(key, (NONE, 0)), version) for key in keys]


async def _apply(engine: Engine, stored: StoredRun, edit: Edit, conf: bytes | None = None) -> None:
    core, row = engine.core, stored.row
    await engine.catalog.use_stored_code(core.dags[row.dag_id])
    version = await _newest(engine, stored) if edit.to_version else stored.dag_index
    adapted = await adapt_results(engine, stored, version, edit) if edit.to_version else []
    run = core.runs.live.get(row.id)
    if run is None:
        end = None
        if row.ended_at is not None:
            end = EarlierEnd(row.state, row.decode_detail().error, row.ended_at, core.now)
            row.state, row.ended_at = QUEUED, None
            row.started_at = row.started_at or core.now  # Only the edit may move it.
        run = await add_run(engine, row)
        if end:
            run.ensure_detail().earlier_ends += (end,)
            core.runs.waive_deadlines(run)
    if conf is not None:
        run.row.conf = conf
        run.info = run.row.info()
    detail = run.ensure_detail()
    detail.edit, detail.edited_by = edit, engine.inbox.command_id
    core.changes.runs[run.key] = run
    were_live = list(run.live_instances())
    try:
        if edit.to_version or (detail.made_by and not edit.marked):
            detail.made_by = older_results(stored, version, edit) or None
        if edit.to_version:
            stored = move(core, run, stored, version, adapted)
        await rebuild(engine, run, stored.tasks, stored.expansions)
    except Exception as error:
        if not engine.tick.is_fatal(error):
            abandon(engine, run.row, stored.tasks, error, were_live)
        raise
