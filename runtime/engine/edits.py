"""Clears and marks task instances, in live runs and in finished ones."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec import Struct

from runtime.commands import Clear, Mark, Selection, Touched
from runtime.core.plan import Plan, Step, closure
from runtime.core.restore import Rebuild
from runtime.engine.recovery import add_run
from runtime.errors import NotFound, suggestion, unknown_run
from runtime.states import CANCELLED, NONE, QUEUED, SUCCESS, UNSUCCESSFUL, UPSTREAM_FAILED
from runtime.stores.queries.runs import contents, runs_between
from runtime.stores.tables.events import SIGNAL
from runtime.stores.tables.runs import ExpansionRow, RunRow, TaskRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

Target = tuple[Step, int]


class Stored(Struct):
    """A run as it is committed."""

    row: RunRow
    plan: Plan
    tasks: list[TaskRow]
    expansions: list[ExpansionRow]

    def states(self) -> dict[Target, str]:
        return {(self.plan.steps[t.task_id], t.map_index): t.state for t in self.tasks}

    def touched(self, targets: list[Target]) -> list[Touched]:
        states, name = self.states(), (self.row.dag_id, self.row.run_id)
        return [Touched(*name, s.task_id, i, states.get((s, i), NONE)) for s, i in targets]


class Clearing(Struct):
    stored: Stored
    targets: dict[Target, None] = {}
    whole: set[Step] = set()  # Mapped tasks that find their length again.

    @property
    def has_effect(self) -> bool:
        """A run that was cancelled before it began has no rows, but can be queued again."""
        row = self.stored.row
        return bool(self.targets) or (row.state == CANCELLED and not self.stored.tasks)


async def clear(engine: Engine, command: Clear) -> list[Touched]:
    await engine.flush()
    clearings: dict[int, Clearing] = {}
    for selection in command.selections:
        for stored in await _select_runs(engine, selection):
            _choose(clearings.setdefault(stored.row.id, Clearing(stored)), selection)
    chosen = [clearing for clearing in clearings.values() if clearing.has_effect]
    if not command.dry_run:
        for clearing in chosen:
            await apply_clearing(engine, clearing)
            row, count = clearing.stored.row, len(clearing.targets)
            engine.desk.audit(command, "clear", row.dag_id, row.run_id, detail=f"{count} task(s)")
    return [touched for c in chosen for touched in c.stored.touched(list(c.targets))]


async def clear_whole(engine: Engine, rows: list[RunRow]) -> None:
    for stored in await _load(engine, rows):
        clearing = Clearing(stored)
        _choose(clearing, Selection(stored.row.dag_id))
        await apply_clearing(engine, clearing)


async def apply_clearing(engine: Engine, clearing: Clearing) -> None:
    rebuild = await _reopen(engine, clearing.stored)
    for step, index in clearing.targets:
        rebuild.clear(rebuild.instance(step, index))
    for step in clearing.whole:
        rebuild.unexpand(step)
    rebuild.reopen()
    rebuild.finish()
    await _withdraw_decisions(engine, clearing)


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
        states, selection = stored.states(), command.selection
        targets = [t for t in _instances(stored, selection) if states.get(t) != command.state]
        touched += stored.touched(targets)
        if command.dry_run or not targets:
            continue
        rebuild = await _reopen(engine, stored)
        for step, index in targets:
            rebuild.mark(rebuild.instance(step, index), command.state, command.actor)
        for step, index in _freed(stored, targets) if command.state == SUCCESS else ():
            rebuild.clear(rebuild.instance(step, index))
        rebuild.reopen()
        rebuild.finish()
        detail = f"{len(targets)} task(s) as {command.state}"
        engine.desk.audit(command, "mark", stored.row.dag_id, stored.row.run_id, detail=detail)
    return touched


async def _select_runs(engine: Engine, selection: Selection) -> list[Stored]:
    dag_id, run_id = engine.catalog.stored(selection.dag_id).row.dag_id, selection.run_id
    rows = await runs_between(engine.db, dag_id, selection.since, selection.until, run_id)
    if run_id is not None and not rows:
        raise unknown_run(dag_id, run_id)
    runs = await _load(engine, rows)
    known = {name for plan in {run.plan for run in runs} for name in _names(plan)}
    for task_id in selection.task_ids or () if runs else ():
        if task_id not in known:
            remedy = suggestion(task_id, known, "List them with `runtime tasks list`.")
            raise NotFound(f"DAG {dag_id!r} has no task or group {task_id!r}. {remedy}")
    return runs


async def _load(engine: Engine, rows: list[RunRow]) -> list[Stored]:
    stored = await contents(engine.db, [row.id for row in rows])
    dags, catalog = engine.core.dags, engine.catalog
    return [Stored(r, await catalog.plan(dags[r.dag_id], r.version), *stored[r.id]) for r in rows]


async def _reopen(engine: Engine, stored: Stored) -> Rebuild:
    core, row = engine.core, stored.row
    run = core.runs.live.get(row.id)
    if run is None:
        if row.ended_at is not None:
            row.state, row.ended_at = QUEUED, None
            row.started_at = row.started_at or core.now  # It keeps its version.
        run = await add_run(engine, row)
    await engine.catalog.use_stored_code(run.dag)
    return Rebuild(core, run, stored.tasks, stored.expansions)


def _names(plan: Plan) -> Iterator[str]:
    yield from plan.steps
    yield from (group.group_id for group in plan.spec.groups if group.group_id)


def _steps(plan: Plan, selection: Selection) -> tuple[set[Step], set[Step]]:
    """The tasks that a selection names, and those together with the relatives it asks for."""
    if selection.task_ids is None:
        return set(), set(plan.steps.values())
    named = {plan.steps[t] for name in selection.task_ids for t in plan.spec.members(name)}
    chosen = set(named)
    if selection.upstream:
        chosen |= closure(named, plan.parents)
    if selection.downstream:
        chosen |= closure(named, lambda step: step.children)
    return named, chosen


def _wants(named: set[Step], selection: Selection, step: Step, index: int) -> bool:
    """A map index narrows the named tasks, and the others of their mapped groups."""
    if selection.map_index is None or index == selection.map_index:
        return True
    group = step.spec.mapped_group
    return step not in named and not (group and any(n.spec.mapped_group == group for n in named))


def _choose(clearing: Clearing, selection: Selection) -> None:
    plan, states = clearing.stored.plan, clearing.stored.states()
    named, chosen = _steps(plan, selection)
    targets = {
        (step, index): None
        for (step, index), state in states.items()
        if step in chosen and state != NONE and _wants(named, selection, step, index)
        if state in UNSUCCESSFUL or not selection.only_failed
    }
    scaffolding = _scaffolding(plan, {step for step, _ in targets})
    targets |= {t: None for t, state in states.items() if t[0] in scaffolding and state != NONE}
    clearing.targets |= targets
    spared = {t[0] for t, state in states.items() if state != NONE and t not in clearing.targets}
    clearing.whole = (clearing.whole | chosen | scaffolding) - spared


def _scaffolding(plan: Plan, cleared: set[Step]) -> set[Step]:
    """The setups that cleared tasks need again, as a teardown undid them, and the teardowns."""
    above = {plan.steps[t] for s in cleared for t in (*s.spec.upstream, *s.spec.setups)} | cleared
    found = set()
    for setup in (step for step in above if step.spec.is_setup):
        teardowns = {child for child in setup.children if child.spec.is_teardown}
        found |= teardowns | {setup} if teardowns else set()
    return found - cleared if any(not step.spec.is_teardown for step in cleared) else set()


def _instances(stored: Stored, selection: Selection) -> list[Target]:
    """The selected instances, with those that nothing has happened to yet."""
    named, chosen = _steps(stored.plan, selection)
    lengths = {row.task_id: row.length for row in stored.expansions}
    return [
        (step, index)
        for step in stored.plan.steps.values()
        if step in chosen
        for index in (range(lengths[step.task_id]) if step.task_id in lengths else (-1,))
        if _wants(named, selection, step, index)
    ]


def _freed(stored: Stored, marked: list[Target]) -> list[Target]:
    """The instances below those marked successful that were blocked by a failure."""
    below, spared = closure({step for step, _ in marked}, lambda step: step.children), set(marked)
    return [
        target
        for target, state in stored.states().items()
        if state == UPSTREAM_FAILED and target[0] in below and target not in spared
    ]
