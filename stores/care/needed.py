"""Finds the finished runs that later runs will look back at."""

from __future__ import annotations

from msgspec import Struct, msgpack

from runtime.stores.database import Database


class _Task(Struct):
    depends_on_past: bool = False
    wait_for_downstream: bool = False


class _Dag(Struct):
    """As much of a `DagSpec` as tells whether its runs wait for the one before."""

    tasks: list[_Task] = []


async def needed_runs(db: Database) -> set[int]:
    # Templates such as `prev_data_interval_end_success` say where an incremental load goes on.
    needed = await db.fetch(
        "SELECT (SELECT id FROM dag_run r WHERE r.dag_id = dag.dag_id AND kind = 'scheduled' "
        "AND state = 'success' ORDER BY logical_date DESC LIMIT 1) FROM dag WHERE NOT retired"
    )
    in_use = await db.fetch(
        "SELECT dag_id, version FROM dag WHERE NOT retired "
        "UNION SELECT dag_id, version FROM dag_run WHERE ended_at IS NULL"
    )
    for dag_id in {dag_id for dag_id, version in in_use if await _looks_back(db, dag_id, version)}:
        needed += await _predecessors(db, dag_id)
    return {run for (run,) in needed if run is not None}


async def _looks_back(db: Database, dag_id: str, version: int) -> bool:
    specs = await db.fetch(
        "SELECT spec FROM dag_version WHERE dag_id = ? AND version = ?", dag_id, version
    )
    tasks = (task for (spec,) in specs for task in msgpack.decode(spec, type=_Dag).tasks)
    return any(task.depends_on_past or task.wait_for_downstream for task in tasks)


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
