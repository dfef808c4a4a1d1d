"""A repair is a backfill that clears each of its runs only once those above it are repaired.

Until its turn a run is untouched, so one whose input fails, or whose repair is cancelled, keeps
its results and stays stale. The plan gives only the order: what to clear, if anything, is read
from the run's outdated rows when its turn comes.
"""

from __future__ import annotations

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable
from heapq import heappop, heappush
from typing import TYPE_CHECKING

from msgspec import Struct, field
from msgspec.structs import replace

from runtime.commands.repairs import AdvanceRepairs, StartRepair
from runtime.core.changes import Changes
from runtime.core.model import LiveDag
from runtime.engine.edits import read_runs, redo, require_movable
from runtime.engine.handlers import Audit, handles
from runtime.errors import Conflict
from runtime.lineage.staleness import Stale, as_plan, survey
from runtime.lineage.waits import date_of
from runtime.states import CANCELLED, FAILED, QUEUED, RUNNING, SKIPPED, SUCCESS, UPSTREAM_FAILED
from runtime.stores.queries import consumed as stored
from runtime.stores.queries.reader import rows_among
from runtime.stores.queries.runs import runs_by_key
from runtime.stores.tables.consumed import CONSUMED, OWED, REPAIR_RUN, RepairRunRow
from runtime.stores.tables.events import BACKFILL, STALE, BackfillRow
from runtime.stores.tables.runs import RunRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

BY_ITSELF = "auto_repair"
"""The actor and the target of a repair that DAGs asked for."""

log = logging.getLogger("runtime")


class _Repair(Struct, eq=False):
    """A repair that has unfinished runs."""

    room: int  # How many more it may have under way.
    open: int = 0
    ready: list[tuple[int, int]] = []  # A heap of the positions and keys of runs.


class _Entry(Struct, eq=False):
    """An unfinished run of a repair."""

    row: RepairRunRow
    above: set[int] = field(default_factory=set)  # Unfinished runs of any repair.
    below: list[int] = []


class Repairs:
    """Owns the unfinished runs of all repairs, and decides when each is cleared."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._repairs: dict[int, _Repair] = {}
        self._entries: dict[int, _Entry] = {}
        self._parked: dict[int, list[int]] = {}  # By a live run, those that wait for news of it.
        self._ended: set[int] = set()  # Cleared runs that may have ended.
        self._must_look = False  # At the DAGs that repair themselves.
        self._is_asked = False

    async def recover(self) -> None:
        rows = await stored.in_repair(self._engine.db)
        ids = list({row.backfill for row in rows})
        self._add(await rows_among(self._engine.db, BACKFILL, "id", ids), rows)

    def committed(self, changes: Changes, *, has_outdated: bool) -> None:
        automatic = self._engine.core.consumption.automatic
        if not (self._entries or automatic):
            return
        ended = [run for run in changes.runs.values() if run.row.ended_at is not None]
        if self._entries:
            self._ended.update(run.key for run in ended if self._is_cleared(run.key))
            touched = (
                {*changes.runs, *(key[0] for key in changes.instances)} if self._parked else ()
            )
            for key in self._parked.keys() & touched:
                self._make_ready(self._parked.pop(key))
        if automatic:
            concerned = {*changes.dags, *(run.row.dag_id for run in ended)}
            self._must_look |= has_outdated or not automatic.isdisjoint(concerned)
        self._ask()

    async def start(self, command: StartRepair) -> int | None:
        engine, core = self._engine, self._engine.core
        taken = await stored.repairs_of(engine.db, [each.run for each in command.runs])
        planned = [each for each in command.runs if each.run not in taken]
        runs = await engine.pacer.meanwhile(runs_by_key(engine.db, [each.run for each in planned]))
        if not runs:
            return None
        dates = [date_of(run) for run in runs]
        backfill = BackfillRow(
            id=core.new_id(),
            dag_id="",
            first_date=min(dates),
            last_date=max(dates),
            reverse=False,
            redo=STALE,
            max_active_runs=command.max_active_runs,
            created_at=core.now,
            target=command.target,
        )
        of_cycle = defaultdict[int, set[int]](set)  # Its runs all wait for what any of them needs.
        for each in planned:
            of_cycle[each.cycle or each.run].update(each.after)
        for each in planned:
            of_cycle[each.cycle or each.run].discard(each.run)
        rows = []
        for position, each in enumerate(planned):
            after = " ".join(map(str, sorted(of_cycle[each.cycle or each.run])))
            place = backfill.id, each.run, each.dag_id, position
            rows.append(RepairRunRow(*place, after, each.cycle, QUEUED))
            core.changes.put(REPAIR_RUN, rows[-1])
        core.changes.put(BACKFILL, backfill)
        for dag_id in sorted({row.dag_id for row in rows}):
            engine.inbox.audit(command, Audit("repair", dag_id, detail=str(backfill.id)))
        if engine.role.schedules:
            self._add([backfill], rows)
        return backfill.id

    async def cancel(self, rows: list[RepairRunRow]) -> None:
        """End the unfinished rows of one repair. The caller cancels its live runs."""
        runs = await runs_by_key(self._engine.db, [r.run for r in rows if r.state == RUNNING])
        done = {run.id for run in runs if run.state == SUCCESS and run.backfill == rows[0].backfill}
        for row in sorted(rows, key=lambda row: -row.position):
            entry = self._entries.get(row.run)
            self._end(entry.row if entry else row, SUCCESS if row.run in done else CANCELLED)

    async def advance(self) -> None:
        try:
            await self._conclude()
            if self._must_look:
                await self._start_automatic()
            for key in [key for key, repair in self._repairs.items() if _has_turn(repair)]:
                await self._clear_next(key)
        finally:
            self._is_asked = False
            self._engine.tick.after_commit(self._ask)

    def _add(self, backfills: list[BackfillRow], rows: list[RepairRunRow]) -> None:
        self._repairs |= {row.id: _Repair(row.max_active_runs) for row in backfills}
        rows = [row for row in rows if row.backfill in self._repairs]
        self._entries |= {row.run: _Entry(row) for row in rows}
        for row in rows:
            repair, entry = self._repairs[row.backfill], self._entries[row.run]
            repair.open += 1
            if row.state == RUNNING:
                repair.room -= 1
                self._ended.add(row.run)
                continue
            entry.above = {key for key in map(int, row.after.split()) if key in self._entries}
            for key in entry.above:
                self._entries[key].below.append(row.run)
        self._make_ready(row.run for row in rows)
        self._engine.tick.after_commit(self._ask)

    def _ask(self) -> None:
        has_work = self._ended or self._must_look or any(map(_has_turn, self._repairs.values()))
        if has_work and not self._is_asked and self._engine.role.schedules:
            self._is_asked = True
            self._engine.submit(AdvanceRepairs()).add_done_callback(_dismiss)

    def _is_cleared(self, key: int) -> bool:
        return key in self._entries and self._entries[key].row.state == RUNNING

    def _make_ready(self, keys: Iterable[int]) -> None:
        for key in keys:
            entry = self._entries.get(key)
            if entry and not entry.above and entry.row.state == QUEUED:
                heappush(self._repairs[entry.row.backfill].ready, (entry.row.position, key))

    def _set_state(self, row: RepairRunRow, state: str) -> None:
        if repair := self._repairs.get(row.backfill):
            repair.room += (row.state == RUNNING) - (state == RUNNING)
        row.state = state
        self._engine.core.changes.put(REPAIR_RUN, row)

    def _end(self, row: RepairRunRow, state: str) -> None:
        """If it stays stale, so does all that needs it."""
        core, pending = self._engine.core, [(row, state)]
        while pending:
            row, state = pending.pop()
            if row.ended is not None:
                continue
            row.ended = core.new_id()
            self._set_state(row, state)
            if (entry := self._entries.pop(row.run, None)) is None:
                continue
            repair = self._repairs[row.backfill]
            repair.open -= 1
            if not repair.open:
                del self._repairs[row.backfill]
            for below in filter(None, map(self._entries.get, entry.below)):
                if state in (SUCCESS, SKIPPED):
                    below.above.discard(row.run)
                    self._make_ready([below.row.run])
                else:
                    pending.append((below.row, UPSTREAM_FAILED))

    async def _conclude(self) -> None:
        keys, self._ended = sorted(filter(self._is_cleared, self._ended)), set()
        runs = {run.id: run for run in await runs_by_key(self._engine.db, keys)}
        for key in keys:
            row, run = self._entries[key].row, runs.get(key)
            if run is None or run.backfill != row.backfill:  # A crash came before its clear.
                self._set_state(row, QUEUED)
                self._make_ready([key])
            elif run.ended_at is not None:
                self._end(row, await self._outcome(run))

    async def _outcome(self, run: RunRow) -> str:
        """A run that had failed in other tasks fails again, and is repaired all the same."""
        db = self._engine.db
        if run.state != FAILED or run.decode_detail().verdict:
            return run.state
        owed = [row for row in await stored.outdated_of(db, [run.id]) if row.how == OWED]
        found, _ = await survey(db, owed, lambda other: other.id == run.id)
        states = await stored.task_states(db, [run.id])
        if any(FAILED in states.get((run.id, task), ()) for each in found for task in each.tasks):
            return FAILED
        self._engine.core.consumption.repaired(run.id)
        return SUCCESS

    async def _start_automatic(self) -> None:
        engine, self._must_look = self._engine, False
        await engine.tick.flush()
        dags = engine.core.dags
        names = {name for name in engine.core.consumption.automatic if _is_active(dags.get(name))}
        rows = await stored.outdated_since_repair(engine.db, sorted(names))
        if all(row.run in self._entries for row in rows):
            return
        found, _ = await engine.pacer.meanwhile(
            survey(engine.db, rows, lambda r: r.dag_id in names)
        )
        plan = as_plan(stale for stale in found if not stale.obstacle)
        await self.start(StartRepair(BY_ITSELF, plan, actor=BY_ITSELF))

    def _take_turns(self, repair: _Repair) -> set[int]:
        """As many as there is room for, and the rest of a cycle."""
        keys, cycle = set[int](), None
        while repair.ready:
            entry = self._entries.get(repair.ready[0][1])
            if entry and len(keys) >= repair.room and (entry.row.cycle or 0) != cycle:
                break
            heappop(repair.ready)
            if entry and entry.row.state == QUEUED:
                keys.add(entry.row.run)
                cycle = entry.row.cycle
        return keys

    async def _clear_next(self, backfill: int) -> None:
        engine = self._engine
        await engine.tick.flush()
        if backfill not in self._repairs:
            return
        keys = self._take_turns(self._repairs[backfill])
        try:
            await self._clear(backfill, await self._due(keys))
        except Exception as error:
            if engine.tick.is_fatal(error):
                raise
            log.exception("Repair %d leaves some runs stale, as it cannot clear them.", backfill)
            for key in keys:
                if key in self._entries and not self._is_cleared(key):
                    self._end(self._entries[key].row, FAILED)

    async def _due(self, keys: set[int]) -> list[Stale]:
        engine = self._engine
        outdated = await stored.outdated_of(engine.db, list(keys))
        found, _ = await survey(engine.db, outdated, lambda run: run.id in keys)
        stale_by_key = {stale.row.id: stale for stale in found}
        groups = defaultdict[int, list[int]](list)
        for key in sorted(keys, key=lambda key: self._entries[key].row.position):
            groups[self._entries[key].row.cycle or key].append(key)
        due = []
        for group in groups.values():
            due += await self._judge(group, [stale_by_key[k] for k in group if k in stale_by_key])
        return due

    async def _judge(self, group: list[int], found: list[Stale]) -> list[Stale]:
        """Those of a cycle, or the one run, that are to be cleared now."""
        engine, rows = self._engine, [self._entries[key].row for key in group]
        awaited = [key for key in group if engine.is_live(key)]
        if awaited := awaited or [key for stale in found for key in stale.awaits.values()]:
            self._parked.setdefault(awaited[0], []).extend(group)
            return []
        verdict = UPSTREAM_FAILED if any(stale.obstacle for stale in found) else None
        try:
            for stale in () if verdict else found:
                await require_movable(engine, stale.row)
        except Conflict as refusal:
            log.error("Repair %d leaves a run stale. %s", rows[0].backfill, refusal)
            verdict = FAILED
        due = set() if verdict else {stale.row.id for stale in found}
        for row in rows:
            if row.run not in due:
                self._end(row, verdict or SKIPPED)
        return [] if verdict else found

    async def _clear(self, backfill: int, due: list[Stale]) -> None:
        engine, core = self._engine, self._engine.core
        for stale, run in zip(due, await read_runs(engine, [s.row for s in due]), strict=True):
            self._set_state(self._entries[run.row.id].row, RUNNING)
            self._ended.add(run.row.id)  # So that it is looked at even if its clear goes wrong.
            for row in stale.causes:
                outdated = row.outdated or core.new_id()
                core.changes.put(CONSUMED, replace(row, how=OWED, outdated=outdated))
            await redo(engine, run, backfill, stale.selections())


def _has_turn(repair: _Repair) -> bool:
    return repair.room > 0 and bool(repair.ready)


def _is_active(dag: LiveDag | None) -> bool:
    return dag is not None and not (dag.row.paused or dag.row.retired)


def _dismiss(answer: asyncio.Future[None]) -> None:
    """The inbox has logged an error, and the next leader goes on from the store."""
    answer.exception()


@handles(StartRepair, reads_store=True)
async def start(engine: Engine, command: StartRepair) -> int | None:
    return await engine.repairs.start(command)


@handles(AdvanceRepairs, reads_store=True, revives_runs=True)
async def advance(engine: Engine, command: AdvanceRepairs) -> None:
    await engine.repairs.advance()
