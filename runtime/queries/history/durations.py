"""How long a task took and waited in each of a DAG's runs, and when the DAG last succeeded."""

from __future__ import annotations

from datetime import datetime

from msgspec import Raw, Struct, msgpack

from runtime.queries.instances import marker, unmark
from runtime.queries.records import when
from runtime.stores.background import Pace
from runtime.stores.queries.reader import Reader, Where
from runtime.stores.tables.tallies import SUCCEEDED, TaskTally

_encoded_tallies = msgpack.Decoder(dict[str, Raw]).decode  # A run may have thousands of tasks.


class TaskPoint(Struct):
    """A task in one ended run. For a mapped task, the seconds are means over its instances.

    `seconds` is the time of the last try, and `waited_seconds` that from being ready to the first.
    Each is null if the task did not run, and the wait also if a clear has made it unknowable.
    """

    run_id: str
    ended_at: datetime  # The run's.
    version: int
    state: str
    instances: int
    retries: int
    seconds: float | None
    longest_seconds: float | None
    waited_seconds: float | None


class Deploy(Struct):
    """A version of the DAG, and the first of these runs to have it."""

    version: int
    at: datetime | None
    commit: str | None
    run_id: str


class TaskHistory(Struct):
    """Runs are in the order of their ends, newest first. Pass `next` as `after` for older ones."""

    runs: list[TaskPoint]
    deploys: list[Deploy]
    next: str | None


async def of_task(
    db: Reader, dag_id: str, task_id: str, limit: int, after: str | None
) -> TaskHistory:
    """Of `limit` runs, those that have the task."""
    where = Where().add("t.dag_id = ?", dag_id)
    if after is not None:
        where.add("(t.ended_at, t.id) < (?, ?)", *unmark(after, (float, int)))
    rows = await db.fetch(
        "SELECT t.ended_at, t.id, r.run_id, t.version, t.tasks FROM run_tally t "
        f"JOIN dag_run r ON r.id = t.id {where} ORDER BY t.ended_at DESC, t.id DESC LIMIT ?",
        *where.args,
        limit + 1,
    )
    points, pace = [], Pace()
    for ended_at, _, run_id, version, tasks in rows[:limit]:
        if found := _encoded_tallies(tasks).get(task_id):
            points.append(_point(run_id, ended_at, version, msgpack.decode(found, type=TaskTally)))
        await pace.after(len(tasks) // 500)
    has_more = len(rows) > limit
    deploys = await _deploys(db, dag_id, points, before=rows[-1][3] if rows else 0)
    return TaskHistory(points, deploys, marker(*rows[limit - 1][:2]) if has_more else None)


def _point(run_id: str, ended_at: float, version: int, tally: TaskTally) -> TaskPoint:
    count = tally.instances
    return TaskPoint(
        run_id=run_id,
        ended_at=when(ended_at),
        version=version,
        state=tally.state,
        instances=count,
        retries=tally.retries,
        seconds=tally.took / count / 1e6 if count else None,
        longest_seconds=tally.longest / 1e6 if count else None,
        waited_seconds=tally.waited / tally.waits / 1e6 if tally.waits else None,
    )


async def _deploys(db: Reader, dag_id: str, points: list[TaskPoint], before: int) -> list[Deploy]:
    """A run of an old version may end after one of a new, so only a version's first run counts."""
    firsts, newest = {}, before
    for point in reversed(points):
        if point.version > newest:
            firsts[newest := point.version] = point.run_id
    rows = await db.fetch(
        "SELECT version, created_at, git_commit FROM dag_version "
        "WHERE dag_id = ? AND version > ? AND version <= ?",
        *(dag_id, before, newest),
    )
    stored = {version: (when(at), commit) for version, at, commit in rows}
    return [Deploy(v, *stored.get(v, (None, None)), firsts[v]) for v in reversed(firsts)]


async def last_successes(db: Reader) -> dict[str, float]:
    """When each DAG's latest successful run ended, or zero. It waits for no counting."""
    # In this order, a run that is counted between the two is in both, and not in neither.
    uncounted = await db.fetch(
        f"SELECT dag_id, max(ended_at) FROM untallied u CROSS JOIN dag_run r "
        f"WHERE r.id = u.id AND {SUCCEEDED} GROUP BY dag_id"
    )
    latest = f"SELECT max(ended_at) FROM run_tally t WHERE t.dag_id = dag.dag_id AND {SUCCEEDED}"
    counted = await db.fetch(f"SELECT dag_id, ({latest}) FROM dag WHERE NOT retired")
    newer = dict(uncounted)
    return {dag_id: max(at or 0.0, newer.get(dag_id, 0.0)) for dag_id, at in counted}
