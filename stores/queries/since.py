"""What has become of runs and their tries since some time."""

from __future__ import annotations

from collections.abc import Sequence

from runtime.stores.queries.reader import Reader, select_in
from runtime.stores.tables.runs import ATTEMPT, LIVE, TASK, AttemptRow, TaskRow


async def runs_under_way(db: Reader, since: float) -> set[int]:
    """Those that have been, at that time or later. The tallies index the runs by their ends."""
    query = (
        f"SELECT id FROM dag_run WHERE {LIVE} AND started_at IS NOT NULL "
        "UNION SELECT r.id FROM untallied u CROSS JOIN dag_run r "
        "WHERE r.id = u.id AND r.ended_at >= ? "
        "UNION SELECT t.id FROM dag d CROSS JOIN run_tally t "
        "WHERE t.dag_id = d.dag_id AND t.ended_at >= ?"
    )
    return {key for (key,) in await db.fetch(query, since, since)}


async def marked_runs(db: Reader, since: float) -> set[int]:
    """A mark leaves the times of what had ended as they were. An entry's id follows the clock."""
    query = (
        "SELECT r.id FROM audit a CROSS JOIN dag_run r WHERE a.id >= ? AND a.action = 'mark' "
        "AND r.dag_id = a.dag_id AND r.run_id = a.run_id"
    )
    return {key for (key,) in await db.fetch(query, int(since * 1e6) * 1000)}


async def tries(
    db: Reader, runs: Sequence[int], since: float
) -> tuple[list[TaskRow], list[AttemptRow]]:
    """Those that began or ended. The earlier ones are read last, so that no retry hides one."""
    clause = "WHERE (started_at >= ? OR ended_at >= ?) AND run IN ..."
    latest = await select_in(db, TASK, clause, runs, since, since)
    return latest, await select_in(db, ATTEMPT, clause, runs, since, since)
