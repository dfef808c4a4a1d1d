"""Finds the finished runs that later runs will look back at."""

from __future__ import annotations

from msgspec import Struct, field, msgpack

from runtime.stores.database import Database
from runtime.triggers.external_dates import Match

_IN_REPAIR = "SELECT run FROM repair_run WHERE ended IS NULL"


class _Dependency(Struct):
    """As much of a link's detail as tells which of the other DAG's runs it means."""

    match: Match | None = None


class _Link(Struct):
    """As much of a `LinkSpec` as tells which runs it waits for."""

    kind: str
    dag_id: str
    detail: _Dependency = field(default_factory=_Dependency)


class _Task(Struct):
    """As much of a `TaskSpec` as tells which runs it waits for."""

    links: list[_Link] = []
    depends_on_past: bool = False
    wait_for_downstream: bool = False


class _Dag(Struct):
    """As much of a `DagSpec` as tells which runs its own wait for."""

    tasks: list[_Task] = []


def long_retired(before: float) -> str:
    """SQL for the ids of DAGs that were retired before a moment. The others may be in a deploy."""
    return (
        "SELECT dag_id FROM dag d WHERE retired AND NOT EXISTS "
        f"(SELECT 1 FROM lineage_era e WHERE e.dag_id = d.dag_id AND e.at >= {before})"
    )


async def needed_runs(db: Database, horizon: float) -> set[int]:
    """`horizon` is no later than now. Runs that are triggered from then on are provided for."""
    is_current = f"dag_id NOT IN ({long_retired(horizon)})"
    # Templates such as `prev_data_interval_end_success` say where an incremental load goes on.
    needed = await db.fetch(
        "SELECT (SELECT id FROM dag_run r WHERE r.dag_id = dag.dag_id AND kind = 'scheduled' "
        f"AND state = 'success' ORDER BY logical_date DESC LIMIT 1) FROM dag WHERE {is_current}"
    )
    in_use = await db.fetch(
        f"SELECT dag_id, version FROM dag WHERE {is_current} "
        "UNION SELECT dag_id, version FROM dag_run WHERE ended_at IS NULL"
    )
    tasks_of: dict[str, list[_Task]] = {}
    for dag_id, version in in_use:
        tasks_of.setdefault(dag_id, []).extend(await _tasks_that_wait(db, dag_id, version))
    for dag_id, tasks in tasks_of.items():
        if any(task.depends_on_past or task.wait_for_downstream for task in tasks):
            needed += await _predecessors(db, dag_id)
        waits = (link for task in tasks for link in task.links if link.kind != "marker")
        if awaited := {(link.dag_id, link.detail.match) for link in waits if link.detail.match}:
            needed += await _awaited(db, dag_id, awaited, horizon)
    needed += await db.fetch(  # A parent may have yet to read its child's result.
        "SELECT child FROM child_run WHERE run IN (SELECT id FROM dag_run WHERE ended_at IS NULL)"
    )
    needed += await db.fetch(_IN_REPAIR)
    return {run for (run,) in needed if run is not None}


async def _tasks_that_wait(db: Database, dag_id: str, version: int) -> list[_Task]:
    specs = await db.fetch(
        "SELECT spec FROM dag_version WHERE dag_id = ? AND version = ?", dag_id, version
    )
    tasks = (task for (spec,) in specs for task in msgpack.decode(spec, type=_Dag).tasks)
    return [task for task in tasks if task != _Task()]


async def _awaited(
    db: Database, dag_id: str, awaited: set[tuple[str, Match]], horizon: float
) -> list[tuple[int | None]]:
    """The other DAGs' runs, from the first that a live or a future run of this one looks at."""
    dates = await db.fetch(
        "SELECT min(coalesce(logical_date, run_after)) FROM dag_run "
        "WHERE dag_id = ? AND ended_at IS NULL UNION ALL "
        "SELECT min(coalesce(logical_date, run_after)) FROM dag_run "
        f"WHERE dag_id || '' = ? AND id IN ({_IN_REPAIR}) UNION ALL "
        "SELECT coalesce(next_logical_date, CASE WHEN retired THEN last_start END) FROM dag "
        "WHERE dag_id = ?",
        *[dag_id] * 3,
    )
    first = min([horizon, *(date for (date,) in dates if date is not None)])
    runs, found = "SELECT id FROM dag_run WHERE dag_id = ?", []
    for other, match in awaited:
        if match.is_computed:
            found += await db.fetch(runs, other)
        else:
            found += await db.fetch(f"{runs} AND logical_date >= ?", other, match.span(first)[0])
    return found


async def _predecessors(db: Database, dag_id: str) -> list[tuple[int | None]]:
    """The run before each live one and before the next, with and without manual runs."""
    found = []
    for kinds in ("", "AND kind <> 'manual'"):
        runs = f"SELECT id FROM dag_run WHERE dag_id = ? AND logical_date IS NOT NULL {kinds}"
        last = "ORDER BY logical_date DESC, id DESC LIMIT 1"
        found += await db.fetch(f"{runs} {last}", dag_id)
        found += await db.fetch(
            f"SELECT ({runs} AND logical_date < live.logical_date {last}) "
            "FROM dag_run live WHERE live.dag_id = ? AND live.ended_at IS NULL",
            dag_id,
            dag_id,
        )
    return found
