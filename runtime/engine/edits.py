"""Clears and marks task instances, in live runs and in finished ones."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec import Struct

from runtime.commands import Clear, Mark, Selection, Touched
from runtime.core.flow import was_halted
from runtime.core.model import LiveDag
from runtime.core.plan import DagIndex, IndexedTask, closure
from runtime.core.restore import Rebuild
from runtime.engine.recovery import add_run
from runtime.errors import NotFound, suggestion, unknown_run
from runtime.states import CANCELLED, NONE, QUEUED, SKIPPED, SUCCESS, UNSUCCESSFUL, UPSTREAM_FAILED
from runtime.stores.queries.runs import contents, runs_between
from runtime.stores.tables.events import SIGNAL
from runtime.stores.tables.runs import CALLBACK, EarlierEnd, ExpansionRow, RunRow, TaskRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

Target = tuple[IndexedTask, int]

DROPPED = (
    "SELECT task_id, map_index, max(try_number) FROM attempt a WHERE run = ? AND NOT EXISTS "
    "(SELECT 1 FROM task_instance t WHERE t.run = a.run AND t.task_id = a.task_id "
    "AND t.map_index = a.map_index) GROUP BY 1, 2"
)


class Stored(Struct):
    """A run as it is committed."""

    row: RunRow
    plan: DagIndex
    tasks: list[TaskRow]
    expansions: list[ExpansionRow]

    def states(self) -> dict[Target, str]:
        return {(self.plan.steps[t.task_id], t.map_index): t.state for t in self.tasks}

    def halted(self) -> set[Target]:
        """Those that fail_fast or the run's timeout kept from running."""
        skipped = (t for t in self.tasks if t.state == SKIPPED and was_halted(t.decode_detail()))
        return {(self.plan.steps[t.task_id], t.map_index) for t in skipped}

    def touched(self, targets: list[Target]) -> list[Touched]:
        states, name = self.states(), (self.row.dag_id, self.row.run_id)
        return [Touched(*name, s.task_id, i, states.get((s, i), NONE)) for s, i in targets]


class Clearing(Struct):
    stored: Stored
    targets: dict[Target, None] = {}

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
            await apply_clearing(engine, clearing, command.conf)
            row, count = clearing.stored.row, len(clearing.targets)
            engine.inbox.audit(command, "clear", row.dag_id, row.run_id, detail=f"{count} task(s)")
    return [touched for c in chosen for touched in c.stored.touched(list(c.targets))]


async def clear_whole(engine: Engine, rows: list[RunRow]) -> None:
    for stored in await _load(engine, rows):
        clearing = Clearing(stored)
        _choose(clearing, Selection(stored.row.dag_id))
        await apply_clearing(engine, clearing)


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


async def _go_on(engine: Engine, stored: Stored, rebuild: Rebuild) -> None:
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
        await _go_on(engine, stored, rebuild)
        detail = f"{len(targets)} task(s) as {command.state}"
        engine.inbox.audit(command, "mark", stored.row.dag_id, stored.row.run_id, detail=detail)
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
    if run_id is not None:
        _require_index(runs[0], selection)
    return runs


def _require_index(stored: Stored, selection: Selection) -> None:
    if (index := selection.map_index) is None:
        return
    named, _ = _steps(stored.plan, selection)
    lengths = [row.length for row in stored.expansions if stored.plan.steps[row.task_id] in named]
    if not (0 <= index < max(lengths, default=0) or (index < 0 and len(lengths) < len(named))):
        remedy = f"Give one from 0 to {max(lengths) - 1}." if any(lengths) else "Leave it out."
        names = ", ".join(selection.task_ids or ())
        raise NotFound(f"In run {stored.row.run_id!r}, {names} has no map index {index}. {remedy}")


async def _load(engine: Engine, rows: list[RunRow]) -> list[Stored]:
    stored = await contents(engine.db, [row.id for row in rows])
    dags, catalog = engine.core.dags, engine.catalog
    return [Stored(r, await catalog.plan(dags[r.dag_id], r.version), *stored[r.id]) for r in rows]


async def _reopen(engine: Engine, stored: Stored) -> Rebuild:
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


def _names(plan: DagIndex) -> Iterator[str]:
    yield from plan.steps
    yield from (group.group_id for group in plan.spec.groups if group.group_id)


def _steps(plan: DagIndex, selection: Selection) -> tuple[set[IndexedTask], set[IndexedTask]]:
    """The tasks that a selection names, and those together with the relatives it asks for."""
    if selection.task_ids is None:
        return set(), set(plan.steps.values())
    ids = ([n] if n in plan.steps else plan.spec.members(n) for n in selection.task_ids)
    named = {plan.steps[task_id] for members in ids for task_id in members}
    chosen = set(named)
    if selection.upstream:
        chosen |= closure(named, plan.parents)
    if selection.downstream:
        chosen |= closure(named, lambda step: step.children)
    return named, chosen


def _wants(named: set[IndexedTask], selection: Selection, step: IndexedTask, index: int) -> bool:
    """A map index narrows the named tasks, and the others of their mapped groups."""
    if selection.map_index is None or index == selection.map_index:
        return True
    group = step.spec.mapped_group
    return step not in named and not (group and any(n.spec.mapped_group == group for n in named))


def _choose(clearing: Clearing, selection: Selection) -> None:
    plan, states = clearing.stored.plan, clearing.stored.states()
    named, chosen = _steps(plan, selection)
    halted = clearing.stored.halted()
    targets = {
        (step, index): None
        for (step, index), state in states.items()
        if step in chosen and state != NONE and _wants(named, selection, step, index)
        if not selection.only_failed or state in UNSUCCESSFUL or (step, index) in halted
    }
    scaffolding = _scaffolding(plan, {step for step, _ in targets})
    targets |= {t: None for t, state in states.items() if t[0] in scaffolding and state != NONE}
    clearing.targets |= targets


def _scaffolding(plan: DagIndex, cleared: set[IndexedTask]) -> set[IndexedTask]:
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
    halted = stored.halted()
    return [
        target
        for target, state in stored.states().items()
        if state == UPSTREAM_FAILED or target in halted
        if target[0] in below and target not in spared
    ]
