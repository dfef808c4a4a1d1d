"""Reads a run's instances and tries once, and sums them up task by task."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from runtime.core.dag_index import DagIndex
from runtime.queries.history.readiness import (
    SLACK,
    End,
    Ends,
    Needs,
    needs_of,
    ready_at,
    tries_since,
)
from runtime.queries.history.signatures import signature_of
from runtime.queries.summaries import BY_INTEREST, lengths_of
from runtime.sdk.masking import mask_and_cut
from runtime.sdk.workloads import Error
from runtime.states import FAILED, FINISHED, SUCCESS, UNSUCCESSFUL
from runtime.stores.background import Pace
from runtime.stores.dialect import storable_text
from runtime.stores.queries.dags import find_version, source_of, spec_of
from runtime.stores.queries.reader import Reader, rows_among
from runtime.stores.tables.runs import ATTEMPT, TASK, AttemptRow, RunRow, TaskRow
from runtime.stores.tables.tallies import FailureTallyRow, TaskTally

LARGE = 2000  # Instances that are read at once.
GRAPHS_KEPT = 16
LONGEST_ERROR = 1000
NO_REASON = Error("Failed", "Its reason was not recorded, and may be in its log.")

_INTEREST = {state: place for place, state in enumerate(BY_INTEREST)}
_HAS_ENDED = f"state IN {tuple(sorted(FINISHED))}"
_FIRST_AND_LAST = [
    f"WHERE run = ? AND task_id = ? AND {condition} ORDER BY {order} LIMIT 1"
    for condition, order in (
        ("state = 'success'", "ended_at, map_index"),
        (f"state IN {tuple(sorted(UNSUCCESSFUL))}", "ended_at, map_index"),
        (_HAS_ENDED, "ended_at DESC, map_index DESC"),
        (f"NOT {_HAS_ENDED} AND started_at IS NOT NULL", "map_index DESC"),
    )
]

Link = tuple[str, int, float | None]
"""An instance on a critical path: its task id, its map index, and when what it needed had ended."""
Tries = dict[int, list[AttemptRow]]
"""The earlier tries of a task's instances, by map index."""


class RunMeasure:
    """Owns the sums of one run. Give it the tasks in topological order."""

    def __init__(self, run: RunRow, needs: dict[str, Needs], now: float) -> None:
        self.run, self.needs, self._now = run, needs, run.ended_at or now
        self.tasks: dict[str, TaskTally] = {}
        self.failures: dict[tuple[str, int], FailureTallyRow] = {}
        self.is_large = False
        self._ends = Ends(needs)
        self._last: End | None = None  # Of the instances that began.

    def add(self, rows: Sequence[TaskRow], tries: Tries) -> None:
        """Some or all instances of one task."""
        task_id = rows[0].task_id
        needs, ends = self.needs[task_id], self._ends
        tally = self.tasks.get(task_id) or self.tasks.setdefault(task_id, TaskTally(rows[0].state))
        awaited = ends.awaited(task_id, -1)
        for row in rows:
            index, state, started_at = row.map_index, row.state, row.started_at
            if state != tally.state and _INTEREST[state] < _INTEREST[tally.state]:
                tally.state = state
            ended_at = row.ended_at if state in FINISHED and row.ended_at else self._now
            end = ended_at, needs.place, task_id, index, state, started_at is not None
            if state in FINISHED:
                ends.note(end)
            earlier = tries.get(index, ())
            if earlier or state == FAILED:
                self._add_failures(tally, row, earlier)
            if started_at is None:
                tally.instances += bool(earlier)
                continue
            if self._last is None or end > self._last:
                self._last = end
            took = _microseconds(started_at, ended_at)
            tally.instances += 1
            tally.took += took
            if took > tally.longest:
                tally.longest = took
            if state == SUCCESS and not (earlier and _was_marked(row, earlier)):
                tally.successes += 1
                tally.success_time += took
                tally.success_squares += took * took
            if needs.goes_by_index:
                awaited = ends.awaited(task_id, index)
            ready = ready_at(awaited[0] if awaited else None, self.run.started_at, started_at)
            if ready is not None:
                if earlier and (since := tries_since(ready, earlier)):
                    started_at = since[0].started_at or started_at
                tally.waits += 1
                tally.waited += _microseconds(ready, started_at)

    def path(self) -> list[Link]:
        """From the instance that ended last, back through what each one waited for longest."""
        links: list[Link] = []
        end, since = self._last, self.run.started_at or 0.0
        while end:
            at, _, task_id, index, _, has_begun = end
            if has_begun:
                end = self._ends.awaited(task_id, index)
                links.append((task_id, index, end[0] if end else None))
            else:
                end = self._ends.decisive(task_id, index, at)
            if end and not since <= end[0] <= at + SLACK:  # It is of before a clear, or after one.
                break
        return links[::-1]

    def _add_failures(self, tally: TaskTally, row: TaskRow, earlier: Sequence[AttemptRow]) -> None:
        for attempt in earlier:
            if attempt.state == FAILED:
                self._add_failure(attempt, attempt.failure() or NO_REASON)
            if attempt.state == FAILED and attempt.try_number < row.try_number:
                tally.retries += 1
                if attempt.started_at is not None and attempt.ended_at is not None:
                    tally.retry_time += _microseconds(attempt.started_at, attempt.ended_at)
        if row.state == FAILED and not (earlier and _was_marked(row, earlier)):
            detail = row.decode_detail()
            if detail.error and detail.marked_at is None:  # Else another's failure stopped it.
                self._add_failure(row, detail.error)

    def _add_failure(self, row: TaskRow | AttemptRow, error: Error) -> None:
        text, run = storable_text(mask_and_cut(str(error), LONGEST_ERROR)), self.run
        signature, at = signature_of(text), row.ended_at or self._now
        known = self.failures.get((row.task_id, signature))
        if known and at < known.at:
            known.failures += 1
            return
        self.failures[row.task_id, signature] = FailureTallyRow(
            of_run=run.id,
            task_id=row.task_id,
            signature=signature,
            dag_id=run.dag_id,
            run_ended_at=self._now,
            failures=known.failures + 1 if known else 1,
            map_index=row.map_index,
            try_number=row.try_number,
            at=at,
            error=text,
        )


class Measurer:
    """Owns the graphs of the versions that it has met."""

    def __init__(self, db: Reader, now: float) -> None:
        self._db, self._now = db, now
        self._needs: dict[tuple[str, int], dict[str, Needs]] = {}
        self._pace = Pace()

    async def path_of(self, run: RunRow) -> list[Link]:
        """Of a large mapped task it reads only the instances that a path can lead through."""
        lengths = (await lengths_of(self._db, [run]))[run.id]
        if sum(lengths.values()) <= LARGE:
            return (await self.measure([run]))[0].path()
        measure = RunMeasure(run, await self._graph(run), self._now)
        for task_id, needs in measure.needs.items():
            if task_id in lengths and not needs.is_in_group:
                for clause in _FIRST_AND_LAST:
                    await self._add(
                        measure, await self._db.select(TASK, clause, run.id, task_id), {}
                    )
            else:
                await self._read_in_pages(measure, task_id, lengths.get(task_id, 0))
        return measure.path()

    async def measure(self, runs: Sequence[RunRow], most: int = LARGE) -> list[RunMeasure]:
        """The first of these runs, up to about that many instances, and at least one."""
        lengths, measures = await lengths_of(self._db, runs), []
        for run in runs:
            measures.append(measure := RunMeasure(run, await self._graph(run), self._now))
            mapped = sum(lengths[run.id].values())
            measure.is_large = mapped > LARGE
            if (most := most - mapped - len(measure.needs)) < 0:
                break
        small = [each for each in measures if not each.is_large]
        keys = [each.run.id for each in small]
        rows, tries = (await rows_among(self._db, TASK, "run", keys)), await self._tries(keys)
        by_task = defaultdict[tuple[int, str], list[TaskRow]](list)
        for instance in rows:
            by_task[instance.run, instance.task_id].append(instance)
        for measure in small:
            for task_id in measure.needs:
                key = measure.run.id, task_id
                await self._add(measure, by_task.get(key, ()), tries.get(key, {}))
        for measure in measures:
            for task_id in measure.needs if measure.is_large else ():
                await self._read_in_pages(measure, task_id, lengths[measure.run.id].get(task_id, 0))
        return measures

    async def _read_in_pages(self, measure: RunMeasure, task_id: str, length: int) -> None:
        page = "WHERE run = ? AND task_id = ? AND map_index >= ? AND map_index < ?"
        for first in range(-1, length, LARGE):
            place = measure.run.id, task_id, first, first + LARGE
            tries = _by_instance(await self._db.select(ATTEMPT, page, *place))
            rows = await self._db.select(TASK, page, *place)
            await self._add(measure, rows, tries.get(place[:2], {}))

    async def _add(self, measure: RunMeasure, rows: Sequence[TaskRow], tries: Tries) -> None:
        for start in range(0, len(rows), Pace.STRIDE):
            measure.add(part := rows[start : start + Pace.STRIDE], tries)
            await self._pace.after(len(part))

    async def _tries(self, runs: Sequence[int]) -> dict[tuple[int, str], Tries]:
        return _by_instance(await rows_among(self._db, ATTEMPT, "run", runs))

    async def _graph(self, run: RunRow) -> dict[str, Needs]:
        key = run.dag_id, run.version
        if key not in self._needs:
            if len(self._needs) >= GRAPHS_KEPT:  # Runs come DAG by DAG.
                self._needs.clear()
            row = await find_version(self._db, *key)  # None if the DAG is being deleted.
            version = row and DagIndex(spec_of(row), row.version, source_of(row))
            self._needs[key] = needs_of(version) if version else {}
        return self._needs[key]


def _by_instance(attempts: Iterable[AttemptRow]) -> dict[tuple[int, str], Tries]:
    found = defaultdict[tuple[int, str], Tries](dict)
    for each in sorted(attempts, key=lambda attempt: attempt.try_number):
        found[each.run, each.task_id].setdefault(each.map_index, []).append(each)
    return found


def _was_marked(row: TaskRow, earlier: Sequence[AttemptRow]) -> bool:
    """Then its last try is among the earlier ones, with the state that it really ended in."""
    return earlier[-1].try_number == row.try_number


def _microseconds(start: float, end: float) -> int:
    return round((end - start) * 1e6) if end > start else 0
