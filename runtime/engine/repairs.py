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
from functools import partial
from heapq import heappop, heappush
from typing import TYPE_CHECKING

from msgspec import Struct, field
from msgspec.structs import replace

from runtime.commands.repairs import AdvanceRepairs, StartRepair
from runtime.core.changes import Changes
from runtime.core.model import LiveDag
from runtime.engine.edited_runs import read_runs
from runtime.engine.edits import redo, require_movable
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
AT_ONCE = 128
"""About the most runs that are cleared in one commit."""

log = logging.getLogger("runtime")


class _Lane(Struct, eq=False):
    """The runs of one DAG in one repair. With a limit for all, one could keep its input out."""

    room: int  # How many more may be under way.
    ready: list[tuple[int, int]] = []  # A heap of the positions and keys of runs.


class _Entry(Struct, eq=False):
    """An unfinished run of a repair."""

    row: RepairRunRow
    lane: _Lane
    cycle: list[int]  # The runs that are cleared together, with this one.
    above: set[int] = field(default_factory=set)  # Unfinished runs of any repair.
    below: list[int] = []


class Repairs:
    """Owns the unfinished runs of all repairs, and decides when each is cleared."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._turns: dict[_Lane, None] = {}  # Those that may have room for a ready run.
        self._entries: dict[int, _Entry] = {}
        self._parked: dict[int, list[int]] = {}  # By a live run, those that wait for news of it.
        self._ended: set[int] = set()  # Cleared runs that may have ended.
        self._must_look = False  # At the DAGs that repair themselves.
        self._fresh: set[str] = set()  # Those of them that had nothing outdated at the last look.
        self._is_asked = False

    async def recover(self) -> None:
        rows = await stored.in_repair(self._engine.db)
        ids = list({row.backfill for row in rows})
        self._add(await rows_among(self._engine.db, BACKFILL, "id", ids), rows)

    def committed(self, changes: Changes, *, has_outdated: bool) -> None:
        automatic = self._engine.core.consumption.automatic
        if has_outdated:
            self._fresh = set()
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
            self._must_look |= has_outdated or bool((automatic & concerned) - self._fresh)
        self._ask()

    def look_again(self) -> None:
        """At the DAGs that repair themselves, since rows were outdated outside the tick."""
        if self._engine.core.consumption.automatic:
            self._fresh, self._must_look = set(), True
            self._ask()

    async def start(self, command: StartRepair) -> int | None:
        engine, core = self._engine, self._engine.core
        taken = await stored.repairs_of(engine.db, [each.run for each in command.runs])
        planned = [each for each in command.runs if each.run not in taken]
        runs = await engine.pacer.meanwhile(runs_by_key(engine.db, [each.run for each in planned]))
        if not runs:
            return None
        dates = [run.partition_date or date_of(run) for run in runs]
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
        rows = [self._entries[r.run].row if r.run in self._entries else r for r in rows]
        rows.sort(key=lambda row: row.position)
        self._end([row for row in rows if row.run not in done], CANCELLED)
        self._end([row for row in rows if row.run in done], SUCCESS)

    async def advance(self) -> None:
        try:
            await self._conclude()
            if self._must_look:
                await self._start_automatic()
            await self._clear_next()
        finally:
            self._is_asked = False
            self._engine.tick.after_commit(self._ask)

    def _add(self, backfills: list[BackfillRow], rows: list[RepairRunRow]) -> None:
        limits = {row.id: row.max_active_runs for row in backfills}
        lanes, cycles = dict[tuple[int, str], _Lane](), defaultdict[int, list[int]](list)
        rows = [row for row in rows if row.backfill in limits]
        for row in rows:
            lane = lanes.setdefault((row.backfill, row.dag_id), _Lane(limits[row.backfill]))
            cycles[row.cycle or row.run].append(row.run)
            self._entries[row.run] = _Entry(row, lane, cycles[row.cycle or row.run])
        for row in rows:
            entry = self._entries[row.run]
            if row.state == RUNNING:
                entry.lane.room -= 1
                self._ended.add(row.run)
                continue
            entry.above = {key for key in map(int, row.after.split()) if key in self._entries}
            for key in entry.above:
                self._entries[key].below.append(row.run)
        self._make_ready(row.run for row in rows)
        self._engine.tick.after_commit(self._ask)

    def _ask(self) -> None:
        """Only once the DAGs are loaded, as a clear moves a run to the newest version."""
        core, has_work = self._engine.core, self._ended or self._must_look or self._turns
        if (
            has_work
            and not self._is_asked
            and core.schedules.has_loaded_all
            and core.schedules_runs
        ):
            self._is_asked = True
            self._engine.submit(AdvanceRepairs()).add_done_callback(_dismiss)

    def _is_waiting(self, key: int) -> bool:
        return key in self._entries and self._entries[key].row.state == QUEUED

    def _is_cleared(self, key: int) -> bool:
        return key in self._entries and self._entries[key].row.state == RUNNING

    def _make_ready(self, keys: Iterable[int]) -> None:
        for key in keys:
            entry = self._entries.get(key)
            if entry and not entry.above and entry.row.state == QUEUED:
                heappush(entry.lane.ready, (entry.row.position, key))
                self._turns[entry.lane] = None

    def _set_state(self, row: RepairRunRow, state: str) -> None:
        if entry := self._entries.get(row.run):
            entry.lane.room += (row.state == RUNNING) - (state == RUNNING)
            if entry.lane.ready:
                self._turns[entry.lane] = None
        row.state = state
        self._engine.core.changes.put(REPAIR_RUN, row)

    def _end(self, rows: list[RepairRunRow], state: str) -> None:
        """If one stays stale, so does all that needs it. The last in the list ends first."""
        engine, core = self._engine, self._engine.core
        pending, passed_over = [(row, state) for row in rows], set[str]()
        while pending:
            row, state = pending.pop()
            if row.ended is not None:
                continue
            row.ended = core.new_id()
            if row.state == QUEUED:
                passed_over.add(row.dag_id)
            self._set_state(row, state)
            if (entry := self._entries.pop(row.run, None)) is None:
                continue
            if dag := core.dags.get(row.dag_id):
                core.assets.look_at(dag)  # Its key is held no longer.
            for below in filter(None, map(self._entries.get, entry.below)):
                if state in (SUCCESS, SKIPPED):
                    below.above.discard(row.run)
                    self._make_ready([below.row.run])
                else:
                    pending.append((below.row, UPSTREAM_FAILED))
        for dag_id in passed_over:  # If those runs had failed, that is final now.
            engine.tick.after_commit(partial(engine.subscriptions.wake, dag_id))

    async def _conclude(self) -> None:
        keys, self._ended = sorted(filter(self._is_cleared, self._ended)), set()
        runs = {run.id: run for run in await runs_by_key(self._engine.db, keys)}
        for key in keys:
            row, run = self._entries[key].row, runs.get(key)
            if run is None or run.backfill != row.backfill:  # A crash came before its clear.
                self._set_state(row, QUEUED)
                self._make_ready([key])
            elif run.ended_at is not None:
                self._end([row], await self._outcome(run))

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
        self._fresh = set() if rows else names
        if all(row.run in self._entries for row in rows):
            return
        found, _ = await engine.pacer.meanwhile(
            survey(engine.db, rows, lambda r: r.dag_id in names)
        )
        plan = as_plan(stale for stale in found if not stale.obstacle)
        await self.start(StartRepair(BY_ITSELF, plan, actor=BY_ITSELF))

    def _take_turns(self) -> tuple[list[list[int]], list[_Lane]]:
        """Some of the runs that have room, each with the rest of its cycle."""
        groups, lanes = dict[int, list[int]](), []
        while self._turns and len(groups) < AT_ONCE:
            lane = next(iter(self._turns))
            del self._turns[lane]
            for _ in range(min(lane.room, len(lane.ready), AT_ONCE)):
                if self._is_waiting(key := heappop(lane.ready)[1]):
                    cycle = self._entries[key].cycle
                    groups[cycle[0]] = list(filter(self._is_waiting, cycle))
            lanes.append(lane)
        return list(groups.values()), lanes

    async def _clear_next(self) -> None:
        engine = self._engine
        await engine.tick.flush()
        groups, lanes = self._take_turns()
        try:
            await self._clear(await self._due(groups))
        except Exception as error:
            if engine.tick.is_fatal(error):
                raise
            log.exception("A repair leaves some runs stale, as it cannot clear them.")
            keys = (key for group in reversed(groups) for key in group if self._is_waiting(key))
            self._end([self._entries[key].row for key in keys], FAILED)
        self._turns |= {lane: None for lane in lanes if lane.room > 0 and lane.ready}

    async def _due(self, groups: list[list[int]]) -> list[Stale]:
        keys = {key for group in groups for key in group}
        engine, core = self._engine, self._engine.core
        dags = [core.dags.get(self._entries[key].row.dag_id) for key in keys]
        while any(dag in core.assets.with_news for dag in dags):
            await engine.partitions.look()  # So that `renew` finds all that has come.
            await engine.tick.flush()
        if not core.schedules_runs:
            return []  # A leader that is stopping maps no events, so this is left to the next.
        outdated = await stored.outdated_of(engine.db, list(keys))
        found, _ = await survey(engine.db, outdated, lambda run: run.id in keys)
        stale_by_key = {stale.row.id: stale for stale in found}
        due = []
        for group in groups:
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
        self._end([row for row in reversed(rows) if row.run not in due], verdict or SKIPPED)
        return [] if verdict else found

    async def _clear(self, due: list[Stale]) -> None:
        engine, core = self._engine, self._engine.core
        for stale, run in zip(due, await read_runs(engine, [s.row for s in due]), strict=True):
            entry = self._entries[run.row.id]
            self._set_state(entry.row, RUNNING)
            self._ended.add(run.row.id)  # So that it is looked at even if its clear goes wrong.
            for row in stale.causes:
                outdated = row.outdated or core.new_id()
                core.changes.put(CONSUMED, replace(row, how=OWED, outdated=outdated))
            if any(row.uri and not row.task_id for row in stale.causes):
                await engine.partitions.renew(run.row)
            await redo(engine, run, entry.row.backfill, stale.selections(), calls=stale.calls())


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
