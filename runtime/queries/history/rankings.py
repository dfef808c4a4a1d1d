"""The slowest, the most retried and the newly slower tasks."""

from __future__ import annotations

from collections.abc import Sequence
from heapq import nsmallest
from math import sqrt

from msgspec import Struct

from runtime.queries.history.windows import Findings, TaskSums, Window
from runtime.stores.queries.reader import Reader

BASELINE = 4  # Times the window's length, just before it.
FEWEST_BEFORE, FEWEST_NOW = 3, 2
LEAST_FACTOR = 1.25
LEAST_ERRORS = 2.0  # Standard errors. A single slow run, however slow, makes about one.


class SlowTask(Struct):
    """A task's successful tries. Each instance of a mapped task is one."""

    dag_id: str
    task_id: str
    successes: int
    mean_seconds: float
    total_seconds: float


class RetriedTask(Struct):
    """`retries` are its failed tries that another followed, and `lost_seconds` their time."""

    dag_id: str
    task_id: str
    retries: int
    instances: int
    lost_seconds: float


class SlowerTask(Struct):
    """A task's successful tries in the days asked about, and in four times as many before."""

    dag_id: str
    task_id: str
    successes: int
    mean_seconds: float
    successes_before: int
    mean_seconds_before: float


async def slowest(db: Reader, window: Window, limit: int) -> Findings[SlowTask]:
    sums = await TaskSums.read(db, window, "successes", "success_time")
    found = []
    async for dag_id, tasks in sums.by_dag():
        found += [(-time / n, dag_id, name, n, time) for name, (n, time) in tasks.items() if n]
    first = nsmallest(limit, found)
    items = [SlowTask(dag, task, n, -mean / 1e6, time / 1e6) for mean, dag, task, n, time in first]
    return window.findings(len(found), items)


async def most_retried(db: Reader, window: Window, limit: int) -> Findings[RetriedTask]:
    sums = await TaskSums.read(db, window, "retries", "instances", "retry_time")
    found = []
    async for dag_id, tasks in sums.by_dag():
        found += [(-n, dag_id, name, of, time) for name, (n, of, time) in tasks.items() if n]
    first = nsmallest(limit, found)
    items = [RetriedTask(dag, task, -n, of, time / 1e6) for n, dag, task, of, time in first]
    return window.findings(len(found), items)


async def newly_slower(db: Reader, window: Window, limit: int) -> Findings[SlowerTask]:
    measures = "successes", "success_time", "success_squares"
    present = await TaskSums.read(db, window, *measures)
    past = await TaskSums.read(db, window.before(BASELINE), *measures)
    found = []
    async for dag_id, tasks in present.by_dag():
        for task_id, before in past.of(dag_id).items():
            now = tasks.get(task_id)
            if now and _is_slower(now, before):
                means = now[1] / now[0] / 1e6, before[1] / before[0] / 1e6
                task = SlowerTask(dag_id, task_id, now[0], means[0], before[0], means[1])
                found.append((means[1] - means[0], dag_id, task_id, task))
    return window.findings(len(found), [each[-1] for each in nsmallest(limit, found)])


def _is_slower(now: Sequence[float], before: Sequence[float]) -> bool:
    """By much, and by Welch's test beyond chance. Each is a count, a sum and a sum of squares."""
    if now[0] < FEWEST_NOW or before[0] < FEWEST_BEFORE:
        return False
    mean, earlier = now[1] / now[0], before[1] / before[0]
    if mean < LEAST_FACTOR * earlier:
        return False
    variances = (max(squares - time**2 / n, 0) / (n - 1) / n for n, time, squares in (now, before))
    return mean - earlier > LEAST_ERRORS * sqrt(sum(variances))
