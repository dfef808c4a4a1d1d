"""Sums up runs task by task, with a mapped task as counts by state: for grids and Gantt charts."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Collection, Hashable, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from msgspec import Struct

from runtime import states
from runtime.queries.outline import GridRow, rows_of
from runtime.queries.records import RunView, when
from runtime.sdk.spec import DagSpec
from runtime.stores.queries import overview as queries
from runtime.stores.queries.reader import Reader, Rows, rows_among
from runtime.stores.tables.runs import ATTEMPT, EXPANSION, RunRow

if TYPE_CHECKING:
    from runtime.session.session import Session

# A mapped task shows the first of these that any of its instances has.
BY_INTEREST = (
    *(states.FAILED, states.UP_FOR_RETRY, states.RUNNING, states.QUEUED, states.SCHEDULED),
    *(states.DEFERRED, states.UP_FOR_RESCHEDULE, states.UPSTREAM_FAILED, states.CANCELLED),
    *(states.NONE, states.SUCCESS, states.SKIPPED),
)
LARGE_RUN = 1000
LARGE_RUNS_KEPT = 200
SLICES = 500  # Of a run's time. A gap that is shorter than one is too small to draw.

# Counting a large expansion takes long, and the counts of a run that has ended stay as they are.
_counted: WeakKeyDictionary[Session, OrderedDict[Hashable, Rows]]
_counted = WeakKeyDictionary()


class PastAttempt(Struct):
    """An earlier try of a task."""

    try_number: int
    state: str
    started_at: datetime | None
    ended_at: datetime | None


class TaskSummary(Struct):
    """For a task that is expanded, `counts` is set and the times span all of its instances."""

    task_id: str
    state: str = states.NONE
    try_number: int = 0
    started_at: datetime | None = None
    ended_at: datetime | None = None
    counts: dict[str, int] | None = None
    past_attempts: list[PastAttempt] = []


class Stretch(Struct):
    """A time in which a mapped task's attempts with one state followed each other with no gap."""

    task_id: str
    is_past: bool  # A retry, a clear or a mark has replaced them.
    state: str
    started_at: datetime
    ended_at: datetime | None
    attempts: int


class RunSummary(Struct):
    """A run, with the state and times of each task."""

    run: RunView
    tasks: list[TaskSummary]


class RunBrief(Struct):
    """As much of a run as a list of many shows."""

    dag_id: str
    run_id: str
    state: str
    kind: str
    logical_date: datetime | None
    started_at: datetime | None
    ended_at: datetime | None

    @classmethod
    def of(cls, row: RunRow) -> RunBrief:
        times = when(row.logical_date), when(row.started_at), when(row.ended_at)
        return cls(row.dag_id, row.run_id, row.state, row.kind, *times)


class GridColumn(RunBrief):
    """`states` follows the grid's rows: null for a group, and for a task that the run lacks."""

    version: int = 0
    states: list[str | None] = []
    counts: dict[str, dict[str, int]] = {}  # Of expanded tasks.
    tries: dict[str, int] = {}  # Of tasks that had more than one.


class Grid(Struct):
    """Runs are newest first. Pass `next` as `after` for older ones."""

    rows: list[GridRow]
    runs: list[GridColumn]
    next: str | None


async def summary(session: Session, run: RunRow) -> RunSummary:
    spec = await session.spec(run.dag_id, run.version)
    lengths = (await lengths_of(session.db, [run]))[run.id]
    found = _summaries(await _counts(session, run, lengths), lengths)
    tasks = {t.task_id: found.get(t.task_id) or TaskSummary(t.task_id) for t in spec.tasks}
    clause = "WHERE run = ? AND map_index = -1 ORDER BY task_id, try_number"
    for past in await session.db.select(ATTEMPT, clause, run.id):
        times = when(past.started_at), when(past.ended_at)
        if task := tasks.get(past.task_id):  # A move may have removed it.
            task.past_attempts.append(PastAttempt(past.try_number, past.state, *times))
    return RunSummary(RunView.of(run), list(tasks.values()))


async def stretches(session: Session, run: RunRow) -> list[Stretch]:
    rows = await queries.mapped_work(session.db, run.id, SLICES)
    starts = [row[3] for row in rows]
    gap = timedelta(seconds=(max(starts, default=0) - min(starts, default=0)) / SLICES)
    found: list[Stretch] = []
    for task_id, is_past, state, start, end, count in rows:
        new = Stretch(task_id, bool(is_past), state, when(start), when(end), count)
        last = found[-1] if found else None
        is_alike = last and (last.task_id, last.is_past, last.state) == (task_id, is_past, state)
        if last and is_alike and (last.ended_at is None or new.started_at <= last.ended_at + gap):
            last.ended_at = last.ended_at and new.ended_at and max(last.ended_at, new.ended_at)
            last.attempts += count
        else:
            found.append(new)
    return found


async def grid(session: Session, dag_id: str, runs: Sequence[RunRow], older: str | None) -> Grid:
    specs = {v: await session.spec(dag_id, v) for v in sorted({run.version for run in runs})}
    rows = _rows(await session.spec(dag_id), specs.values())
    places = {row.id: place for place, row in enumerate(rows)}
    blanks = {version: _blank(rows, spec) for version, spec in specs.items()}
    columns = {run.id: _column(run, blanks[run.version]) for run in runs}
    lengths = await lengths_of(session.db, runs)
    plain = [run.id for run in runs if not lengths[run.id]]
    cells = await queries.plain_states(session.db, plain)
    for run in (run for run in runs if lengths[run.id]):
        mapped, counts = lengths[run.id], await _counts(session, run, lengths[run.id])
        cells += [(run.id, row[0], row[1], row[5]) for row in counts if row[0] not in mapped]
        tasks = _summaries([row for row in counts if row[0] in mapped], mapped).values()
        cells += [(run.id, task.task_id, task.state, task.try_number) for task in tasks]
        columns[run.id].counts = {t.task_id: t.counts for t in tasks if t.counts is not None}
    for key, task_id, state, try_number in cells:
        if task_id in places:  # A run that starts while we read takes the newest version.
            columns[key].states[places[task_id]] = state
        if try_number > 1:
            columns[key].tries[task_id] = try_number
    return Grid(rows, list(columns.values()), older)


def _rows(newest: DagSpec, others: Collection[DagSpec]) -> list[GridRow]:
    rows = list(rows_of(newest))
    known = {row.id for row in rows if not row.is_group}
    removed = {t.task_id: t for spec in others for t in spec.tasks if t.task_id not in known}
    return rows + [
        GridRow(
            id=n, label=n, depth=0, is_group=False, is_mapped=t.expand is not None, is_removed=True
        )
        for n, t in removed.items()
    ]


def _blank(rows: list[GridRow], spec: DagSpec) -> list[str | None]:
    ids = {task.task_id for task in spec.tasks}
    return [states.NONE if row.id in ids and not row.is_group else None for row in rows]


def _column(run: RunRow, blank: list[str | None]) -> GridColumn:
    times = when(run.logical_date), when(run.started_at), when(run.ended_at)
    return GridColumn(run.dag_id, run.run_id, run.state, run.kind, *times, run.version, [*blank])


async def lengths_of(db: Reader, runs: Sequence[RunRow]) -> dict[int, dict[str, int]]:
    lengths: dict[int, dict[str, int]] = defaultdict(dict)
    for row in await rows_among(db, EXPANSION, "run", [run.id for run in runs]):
        lengths[row.run][row.task_id] = row.length
    return lengths


def _summaries(counts: Rows, lengths: dict[str, int]) -> dict[str, TaskSummary]:
    groups: dict[str, Rows] = {task_id: [] for task_id in lengths}
    for row in counts:
        groups.setdefault(row[0], []).append(row)
    return {name: _merged(name, rows, lengths.get(name)) for name, rows in groups.items()}


async def _counts(session: Session, run: RunRow, lengths: dict[str, int]) -> Rows:
    if run.ended_at is None or sum(lengths.values()) < LARGE_RUN:
        return await queries.task_counts(session.db, run.id)
    key = run.id, run.ended_at, len(run.decode_detail().earlier_ends)  # A mark may keep its end.
    kept = _counted.setdefault(session, OrderedDict())
    kept[key] = rows = kept.pop(key, None) or await queries.task_counts(session.db, run.id)
    if len(kept) > LARGE_RUNS_KEPT:
        kept.popitem(last=False)
    return rows


def _merged(task_id: str, rows: Sequence[tuple[Any, ...]], length: int | None) -> TaskSummary:
    counts: dict[str, int] = {row[1]: row[2] for row in rows}
    if (unstarted := (length or 0) - sum(counts.values())) > 0:
        counts[states.NONE] = counts.get(states.NONE, 0) + unstarted
    state = next((state for state in BY_INTEREST if state in counts), states.NONE)
    start = min((row[3] for row in rows if row[3] is not None), default=None)
    end = max((row[4] for row in rows if row[4] is not None), default=None)
    if length and not counts.keys() <= states.FINISHED:
        end = None
    tries = max((row[5] for row in rows), default=0)
    return TaskSummary(
        task_id=task_id,
        state=state,
        try_number=tries,
        started_at=when(start),
        ended_at=when(end),
        counts=counts if length else None,
    )
