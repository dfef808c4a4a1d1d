"""The chain of instances that decided how long a run took, and where each one's time went."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from msgspec import Struct, msgpack

from runtime.queries.history.measuring import Link, Measurer
from runtime.queries.history.readiness import ready_at, tries_since
from runtime.queries.records import when
from runtime.sdk.spec import DagSpec, TaskSpec
from runtime.states import FINISHED, UP_FOR_RETRY
from runtime.stores.background import Pace
from runtime.stores.queries.reader import Reader, row_with, select_in
from runtime.stores.table import R, Table
from runtime.stores.tables.runs import ATTEMPT, TASK, AttemptRow, RunRow, TaskRow
from runtime.stores.tables.tallies import RUN_TALLY, UNTALLIED

Activity = Literal["waiting", "running", "sensing", "failed_try", "between_tries"]


class Phase(Struct):
    """A stretch of an instance's time. It is `waiting` from being ready until its first try."""

    activity: Activity
    started_at: datetime
    seconds: float


class PathStep(Struct):
    """An instance on a critical path. Its phases follow each other with no gap."""

    task_id: str
    map_index: int
    state: str
    pool: str | None
    seconds: float
    phases: list[Phase]


class CriticalPath(Struct):
    """Each step could start only when the one before had ended. A live run's is its path so far.

    `seconds` sums their phases by activity. `queued_seconds` came before the run's start.
    """

    queued_seconds: float | None
    seconds: dict[Activity, float]
    steps: list[PathStep]


async def of_run(db: Reader, run: RunRow, spec: DagSpec, now: float) -> CriticalPath:
    links = await _links(db, run, now)
    rows = {(row.task_id, row.map_index): row for row in await _rows_of(db, TASK, run.id, links)}
    tries: dict[tuple[str, int], list[AttemptRow]] = {}
    for attempt in sorted(await _rows_of(db, ATTEMPT, run.id, links), key=lambda a: a.try_number):
        tries.setdefault((attempt.task_id, attempt.map_index), []).append(attempt)
    tasks, steps, pace = {task.task_id: task for task in spec.tasks}, [], Pace()
    seconds: dict[Activity, float] = {}
    for task_id, index, awaited in links:
        row = rows.get((task_id, index))
        if row is None or row.started_at is None or task_id not in tasks:  # Just cleared.
            continue
        ready = ready_at(awaited, run.started_at, row.started_at) or row.started_at
        earlier = tries_since(ready, tries.get((task_id, index), ()))
        phases = _phases(tasks[task_id], row, earlier, ready, run.ended_at or now)
        for phase in phases:
            seconds[phase.activity] = round(seconds.get(phase.activity, 0) + phase.seconds, 6)
        took = round(sum(phase.seconds for phase in phases), 6)
        steps.append(PathStep(task_id, index, row.state, tasks[task_id].pool, took, phases))
        await pace.after(5)
    return CriticalPath(_queued(run), seconds, steps)


def _queued(run: RunRow) -> float | None:
    if run.started_at is None:
        return None
    detail, due = run.decode_detail(), max(run.created_at, run.run_after)
    reopened = (end.reopened_at for end in detail.earlier_ends if end.reopened_at <= run.started_at)
    return round(max(run.started_at - max(reopened, default=due), 0), 6)


def _phases(
    task: TaskSpec, row: TaskRow, earlier: list[AttemptRow], ready: float, now: float
) -> list[Phase]:
    work: Activity = "sensing" if task.sensor else "running"
    ends: list[tuple[Activity, float | None]] = []
    for attempt in earlier:
        if attempt.try_number < row.try_number:
            ends.append(("between_tries" if ends else "waiting", attempt.started_at))
            ends.append(("failed_try", attempt.ended_at))
    ends.append(("between_tries" if ends else "waiting", row.started_at))
    if row.state == UP_FOR_RETRY:
        ends += [("failed_try", row.ended_at), ("between_tries", now)]
    else:
        ends.append((work, row.ended_at if row.state in FINISHED else now))
    phases, since = [], ready
    for activity, until in ends:
        if until is not None and until > since:
            phases.append(Phase(activity, when(since), round(until - since, 6)))
            since = until
    return phases


async def _links(db: Reader, run: RunRow, now: float) -> list[Link]:
    is_counted = not await row_with(db, UNTALLIED, id=run.id)
    tally = await row_with(db, RUN_TALLY, id=run.id) if is_counted else None
    if tally and tally.path:
        return msgpack.decode(tally.path, type=list[Link])
    return await Measurer(db, now).path_of(run)


async def _rows_of(db: Reader, table: Table[R], run: int, links: list[Link]) -> list[R]:
    by_index: dict[int, list[str]] = {}
    for task_id, index, _ in links:
        by_index.setdefault(index, []).append(task_id)
    found = []
    for index, task_ids in by_index.items():
        clause = "WHERE run = ? AND map_index = ? AND task_id IN ..."
        found += await select_in(db, table, clause, task_ids, run, index)
    return found
