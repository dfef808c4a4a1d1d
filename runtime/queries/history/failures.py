"""Failed tries, grouped by their error."""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime
from heapq import nsmallest

from msgspec import Struct, msgpack

from runtime.queries.history.signatures import pattern_of
from runtime.queries.history.windows import Findings, Window
from runtime.queries.records import when
from runtime.sdk.masking import mask
from runtime.stores.background import Pace
from runtime.stores.queries.reader import Reader

TASKS_SHOWN = 5

_LATEST = (
    "SELECT * FROM (SELECT f.dag_id, task_id, r.run_id, map_index, try_number, at, error "
    "FROM failure_tally f JOIN dag_run r ON r.id = f.of_run WHERE signature = ? AND f.dag_id = ? "
    "AND task_id = ? AND run_ended_at >= ? AND run_ended_at < ? "
    "ORDER BY run_ended_at DESC LIMIT 1) AS latest"
)

Counts = list[tuple[str, dict[str, int]]]
"""A DAG's id and its failures by task, for each period."""


class FailingTask(Struct):
    """How often a task failed in one way. From `run_id` on, this is the latest such try."""

    dag_id: str
    task_id: str
    failures: int
    run_id: str
    map_index: int
    try_number: int
    at: datetime
    error: str


class FailureGroup(Struct):
    """Tries whose errors differ only where `pattern` has a gap. `tasks` failed so most often."""

    pattern: str
    failures: int
    task_count: int
    tasks: list[FailingTask]


async def groups(db: Reader, window: Window, limit: int) -> Findings[FailureGroup]:
    counts, totals, pace = defaultdict[int, Counts](list), defaultdict[int, int](int), Pace()
    async for rows in window.rows(db, "failures", "failures IS NOT NULL"):
        for dag_id, failures in rows:
            for signature, tasks in msgpack.decode(failures).items():
                counts[signature].append((dag_id, tasks))
                totals[signature] += sum(tasks.values())
            await pace.after(1)
    first = nsmallest(limit, totals, key=lambda signature: (-totals[signature], signature))
    found = [await _group(db, window, signature, counts[signature]) for signature in first]
    return window.findings(len(totals), [group for group in found if group])


async def _group(db: Reader, window: Window, signature: int, counts: Counts) -> FailureGroup | None:
    """None if its runs have just been deleted."""
    by_task = defaultdict[tuple[str, str], int](int)
    for dag_id, tasks in counts:
        for task_id, count in tasks.items():
            by_task[dag_id, task_id] += count
    most = nsmallest(TASKS_SHOWN, by_task, key=lambda task: (-by_task[task], task))
    args = [arg for task in most for arg in (signature, *task, *window.span)]
    rows = await db.fetch(" UNION ALL ".join([_LATEST] * len(most)), *args)
    shown = [
        FailingTask(dag, task, by_task[dag, task], run, index, number, when(at), mask(error))
        for dag, task, run, index, number, at, error in rows
    ]
    if not shown:
        return None
    shown.sort(key=lambda task: (-task.failures, task.dag_id, task.task_id))
    # From the masked text: a gap in the middle of a secret would hide it from the mask.
    return FailureGroup(pattern_of(shown[0].error), sum(by_task.values()), len(by_task), shown)
