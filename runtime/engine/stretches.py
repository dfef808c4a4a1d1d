"""Reads from a run's rows when it and each of its tries began and ended, for OpenLineage."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from msgspec import Struct

from runtime.core.dag_index import DagIndex
from runtime.sdk.spec import TaskSpec
from runtime.states import (
    FAILED,
    FINISHED,
    QUEUED,
    RUNNING,
    SCHEDULED,
    SKIPPED,
    SUCCESS,
    WAITING,
)
from runtime.stores.tables.runs import AttemptRow, RunRow, TaskRow

ENDINGS = {SUCCESS: "COMPLETE", SKIPPED: "COMPLETE", FAILED: "FAIL"}

Key = tuple[int, str | None, int, int]


class Stretch(Struct, frozen=True):
    """One try of a task, or a run from when it began or was brought back until it ended."""

    run: RunRow
    task: TaskSpec | None
    map_index: int
    number: int
    started_at: float
    ended_at: float | None
    state: str
    error: str | None

    @property
    def key(self) -> Key:
        return self.run.id, self.task.task_id if self.task else None, self.map_index, self.number

    @property
    def ending(self) -> str:
        return ENDINGS.get(self.state, "ABORT")


def of_run(run: RunRow) -> Iterator[Stretch]:
    """A mark leaves a run its times, but its events must follow the earlier ones."""
    if run.started_at is None:
        return
    detail, reopened_at = run.decode_detail(), 0.0
    for number, end in enumerate(detail.earlier_ends):
        ended_at = max(end.ended_at, reopened_at)
        started_at = reopened_at or min(run.started_at, ended_at)
        yield Stretch(run, None, -1, number, started_at, ended_at, end.state, end.error)
        reopened_at = end.reopened_at
    if run.state != QUEUED or not detail.earlier_ends:
        started_at = max(run.started_at, reopened_at)
        times = started_at, run.ended_at and max(run.ended_at, started_at)
        yield Stretch(run, None, -1, len(detail.earlier_ends), *times, run.state, detail.error)


def of_tasks(
    run: RunRow, dag_index: DagIndex, rows: Iterable[TaskRow | AttemptRow]
) -> list[Stretch]:
    """In the order of the graph. Of two rows of one try that end together, the later one counts."""
    found = {}
    for row in rows:
        indexed = dag_index.tasks.get(row.task_id)  # The run may have moved to another version.
        if indexed and (stretch := _of_try(run, indexed.spec, row)):
            found[stretch.key, stretch.ended_at] = stretch
    places = {task_id: place for place, task_id in enumerate(dag_index.tasks)} if found else {}
    return sorted(found.values(), key=lambda each: (places[each.key[1] or ""], each.key))


def _of_try(run: RunRow, task: TaskSpec, row: TaskRow | AttemptRow) -> Stretch | None:
    ended_at: float | None
    if isinstance(row, AttemptRow):
        ended_at, error = row.ended_at, row.failure()
    else:
        detail = row.decode_detail()
        ended_at, error = detail.marked_at or row.ended_at, detail.error
        if row.state not in FINISHED:
            goes_on = row.state in (SCHEDULED, QUEUED) and detail.resuming
            if not (row.state in (RUNNING, *WAITING) or (goes_on and not detail.never_began)):
                return None
            ended_at = None
    started_at = row.started_at or (ended_at if row.state == SUCCESS else None)
    if started_at is None:
        return None
    times = min(started_at, ended_at or started_at), ended_at
    message = str(error) if error else None
    return Stretch(run, task, row.map_index, row.try_number, *times, row.state, message)
