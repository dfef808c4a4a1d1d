"""Clears and marks task instances, in live runs and finished ones, and upgrades live runs."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct

from runtime.commands import (
    Clear,
    EditedRun,
    EditPlan,
    Mark,
    Move,
    RefusedRun,
    Selection,
    Touched,
    Upgrade,
)
from runtime.commands.revisions import edit_revision, note_revision, require_revision, revision_of
from runtime.core.dag_index import DagIndex
from runtime.core.edit_plans import plan_clear, plan_mark, plan_move
from runtime.core.moving import describe_move, older_results
from runtime.core.selection import (
    StoredRun,
)
from runtime.engine.edited_runs import select_runs, thawing
from runtime.engine.handlers import Audit, handles
from runtime.engine.moves import adapt_results, move
from runtime.engine.notes import new_note
from runtime.engine.pacing import RUN_WORK
from runtime.engine.rebuilding import abandon, add_run, rebuild
from runtime.errors import Conflict, InvalidInput, NotFound, suggestion, unknown_run
from runtime.sdk import codec
from runtime.session.conf import require_conf
from runtime.states import QUEUED, UNSUCCESSFUL
from runtime.stores.queries.runs import runs_by_name
from runtime.stores.queries.steps import record_of
from runtime.stores.tables.events import REDONE, RedoneRow
from runtime.stores.tables.runs import EarlierEnd, Edit, RunRow, TaskRow, UserNote

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

Planner = Callable[[StoredRun, list[Selection]], Awaitable[tuple[Edit, list[Touched]]]]

EDIT_WORK = 5 * RUN_WORK  # Bringing a run back takes a few queries.
REFUSALS_NAMED = 5


class Plan(Struct):
    """What a clear or a mark does to one run."""

    stored: StoredRun
    edit: Edit
    touched: list[Touched]
    is_whole: bool  # No task was named, so a note is the run's.

    @property
    def is_change(self) -> bool:
        row = self.stored.row
        if self.edit.state:
            return bool(self.touched) or (self.is_whole and row.state != self.edit.state)
        # A run that was stopped before it began has no rows, but can be queued again.
        return bool(self.touched) or (row.state in UNSUCCESSFUL and not self.stored.tasks)

    def notes(self) -> list[str]:
        """The revisions of those that a note given with the edit would replace."""
        rows: list[RunRow] | list[TaskRow] = [self.stored.row]
        if not self.is_whole:
            places = {(each.task_id, each.map_index) for each in self.touched}
            rows = [t for t in self.stored.tasks if (t.task_id, t.map_index) in places]
        found = (row.decode_detail().user_note for row in rows if row.detail and self.is_change)
        return [note_revision(note) for note in found if note]


@handles(Clear, revives_runs=True)
async def clear(engine: Engine, command: Clear) -> EditPlan:
    async def plan(stored: StoredRun, wanted: list[Selection]) -> tuple[Edit, list[Touched]]:
        version = stored.dag_index if command.keep_version else await _newest(engine, stored)
        planner = partial(plan_clear, stored, wanted, version)
        edit, cleared = await engine.pacer.compute(_size(stored), planner)
        await _keep_steps(engine, stored.row, edit, wanted)
        return edit, cleared

    with thawing(engine):
        plans, answer = await _plan_all(engine, command, plan)
        for each in plans:
            row, detail = each.stored.row, f"{len(each.touched)} task(s)"
            if each.edit.to_version:
                answer.moves.append(await _describe(engine, each.stored, each.edit))
                detail += f", from version {row.version} to {each.edit.to_version}"
            await _carry_out(engine, command, each, Audit("clear", row.dag_id, row.run_id, detail))
    return answer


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


async def require_movable(engine: Engine, row: RunRow, conf: bytes | None = None) -> None:
    """Refuse a move to a version whose params do not take the run's conf, or the one given."""
    if reason := await _why_unmovable(engine, row, conf):
        remedy = f"Nothing was changed. Keep it on version {row.version}, or start a new run."
        raise Conflict(f"{reason} {remedy}")


async def _why_unmovable(engine: Engine, row: RunRow, conf: bytes | None) -> str | None:
    newest = await engine.catalog.newest(engine.core.dags[row.dag_id])
    if newest.version == row.version or not (newest.spec.params or newest.spec.task_params):
        return None
    await engine.pacer.spend(RUN_WORK)
    try:
        require_conf(
            newest.spec,
            codec.decode(conf or row.conf),
            f"Run {row.run_id!r} of DAG {row.dag_id!r} cannot move to version {newest.version}, "
            "which refuses its conf.",
        )
    except codec.CodecError:
        return None  # It holds a class that only workers have, so only they can judge it.
    except InvalidInput as error:
        return str(error)
    return None


@handles(Upgrade)
async def upgrade(engine: Engine, command: Upgrade) -> Move:
    with thawing(engine):
        selection = Selection(command.dag_id, command.run_id)
        [stored] = await select_runs(engine, selection, freeze=not command.dry_run)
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
        await engine.pacer.compute(_size(stored), partial(plan_move, stored, version, edit))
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
    *,
    calls: dict[tuple[str, int], set[str]] | None = None,
) -> None:
    """Clear a finished run, which a backfill or a repair thereby takes over.

    An instance among `calls` keeps its record up to the first of those children, and waits for
    them again.
    """
    row = stored.row
    plan = partial(plan_clear, stored, selections, await _newest(engine, stored))
    edit, cleared = await engine.pacer.compute(_size(stored), plan)
    for (task_id, index), children in calls.items() if calls and not edit.to_version else ():
        await _recall(engine, edit, (row.id, task_id, index), children)
    if row.backfill:
        engine.core.changes.put(REDONE, RedoneRow(row.id, row.backfill, row.state))
    row.backfill = backfill
    await _apply(engine, stored, edit, conf)
    await engine.pacer.spend(RUN_WORK + len(cleared))


async def _recall(
    engine: Engine, edit: Edit, key: tuple[int, str, int], children: set[str]
) -> None:
    """Other children that began before the first of these ended owe it nothing, and stay too."""
    steps = await record_of(engine.db, key, kind="call")
    if not (corrected := [step for step in steps if step.target in children]):
        return
    first = min(corrected, key=lambda step: step.position or sys.maxsize)
    edit.kept_before.setdefault(key[1], {})[key[2]] = first.position or sys.maxsize
    edit.recalled += children
    for dag_id in {step.name for step in steps}:
        names = [step.target or "" for step in steps if step.name == dag_id and not step.error]
        others = await runs_by_name(engine.db, dag_id, names)
        edit.recalled += [run.run_id for run in others if run.created_at < (first.ended_at or 0)]


@handles(Mark, revives_runs=True)
async def mark(engine: Engine, command: Mark) -> EditPlan:
    async def plan(stored: StoredRun, wanted: list[Selection]) -> tuple[Edit, list[Touched]]:
        [selection] = wanted
        planner = partial(plan_mark, stored, selection, command)
        return await engine.pacer.compute(_size(stored), planner)

    with thawing(engine):
        plans, answer = await _plan_all(engine, command, plan)
        for each in plans:
            row, count = each.stored.row, len(each.touched)
            detail = f"{'the run and ' * each.is_whole}{count} task(s) as {command.state}"
            await _carry_out(engine, command, each, Audit("mark", row.dag_id, row.run_id, detail))
    return answer


async def _carry_out(engine: Engine, command: Clear | Mark, plan: Plan, entry: Audit) -> None:
    if not command.dry_run:
        note = new_note(engine, plan.stored.row, command.note, command.actor)
        engine.inbox.audit(
            command, entry._replace(detail=f"{entry.detail}, with a note") if note else entry
        )
        plan.edit.note, of_run = (None, note) if plan.is_whole else (note, None)
        conf = command.conf if isinstance(command, Clear) else None
        await _apply(engine, plan.stored, plan.edit, conf, of_run)
    await engine.pacer.spend((RUN_WORK if command.dry_run else EDIT_WORK) + len(plan.touched))


async def _plan_all(
    engine: Engine, command: Clear | Mark, planner: Planner
) -> tuple[list[Plan], EditPlan]:
    """Plan for every run before any is changed, so that a refusal leaves all as they were."""
    answer, plans, revisions, is_resent = EditPlan([], [], ""), list[Plan](), [], False
    named = {(s.dag_id, name, s.map_index) for s in command.selections for name in s.task_ids or ()}
    for stored, wanted in await _choose(engine, command, answer.refused):
        row = stored.row
        # A command that a crash cut short comes again, and goes on with the runs that it had left.
        if engine.inbox.command_id and row.decode_detail().edited_by == engine.inbox.command_id:
            is_resent = True
            continue
        if not (wanted := [each for each in wanted if each.run_state in (None, row.state)]):
            continue
        edit, touched = await planner(stored, wanted)
        plan = Plan(stored, edit, touched, any(each.task_ids is None for each in wanted))
        await engine.pacer.spend(RUN_WORK + len(touched))
        if refusal := await _refusal(engine, command, plan):
            answer.refused.append(refusal)
            continue
        digest = partial(edit_revision, row, edit, touched, named)
        notes = await engine.pacer.compute(_size(stored), plan.notes)
        if plan.is_change or row.ended_at is None:
            revisions.append((await engine.pacer.compute(len(touched), digest), notes))
        if plan.is_change:
            plans.append(plan)
            answer.runs.append(EditedRun(row.dag_id, row.run_id, row.state, len(touched)))
            answer.touched += touched
            answer.notes += len(notes)
    answer.revision = revision_of((revisions, [each.run_id for each in answer.refused]))
    if not is_resent:  # Or it was checked then.
        require_revision(command.revision, answer.revision, "The list of tasks")
        if answer.refused and not command.dry_run and command.revision is None:
            raise _some_refused(answer)
    return plans, answer


async def _choose(
    engine: Engine, command: Clear | Mark, refused: list[RefusedRun]
) -> Iterable[tuple[StoredRun, list[Selection]]]:
    """Each run with the selections that name it. Those that are missing go into `refused`."""
    chosen: dict[int, tuple[StoredRun, list[Selection]]] = {}
    for selection in command.selections:
        runs = await select_runs(engine, selection, freeze=not command.dry_run)
        for stored in runs:
            chosen.setdefault(stored.row.id, (stored, []))[1].append(selection)
        for run_id in sorted(set(selection.run_ids or ()) - {each.row.run_id for each in runs}):
            if not command.leaves_out:
                raise unknown_run(selection.dag_id, run_id)
            reason = f"DAG {selection.dag_id!r} has no run {run_id!r}."
            refused.append(RefusedRun(selection.dag_id, run_id, reason))
    return chosen.values()


async def _refusal(engine: Engine, command: Clear | Mark, plan: Plan) -> RefusedRun | None:
    row = plan.stored.row
    if not (isinstance(command, Clear) and plan.edit.to_version and plan.is_change):
        return None
    if not command.leaves_out:
        await require_movable(engine, row, command.conf)
    elif reason := await _why_unmovable(engine, row, command.conf):
        return RefusedRun(row.dag_id, row.run_id, reason)
    return None


def _some_refused(plan: EditPlan) -> Conflict:
    count, named = len(plan.refused), plan.refused[:REFUSALS_NAMED]
    reasons = " ".join(each.reason for each in named) + " …" * (count > len(named))
    return Conflict(
        f"{count:,} of {count + len(plan.runs):,} runs cannot be changed. {reasons} Nothing was "
        "changed. To go on without them, confirm a dry run with its revision."
    )


def _size(stored: StoredRun) -> int:
    return len(stored.tasks) + sum(expansion.length for expansion in stored.expansions)


async def _apply(
    engine: Engine,
    stored: StoredRun,
    edit: Edit,
    conf: bytes | None = None,
    note: UserNote | None = None,
) -> None:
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
    detail.user_note = note or detail.user_note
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
