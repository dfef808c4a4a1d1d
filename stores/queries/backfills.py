"""What became of the runs of backfills, and which backfills wait for which."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from runtime.stores.queries.reader import Reader, fetch_in
from runtime.stores.tables.events import BACKFILL, BackfillRow

Counts = dict[int, Counter[str]]
"""For each backfill, how many runs are in each state."""


async def progress(db: Reader, ids: Sequence[int]) -> Counts:
    return await _count(db, "dag_run WHERE", ids)


async def redone(db: Reader, ids: Sequence[int]) -> Counts:
    """The runs that later backfills have taken over, by how they had ended."""
    is_taken = "EXISTS (SELECT 1 FROM dag_run r WHERE r.id = d.run AND r.backfill <> d.backfill)"
    return await _count(db, f"redone_run d WHERE {is_taken} AND", ids)


async def _count(db: Reader, source: str, ids: Sequence[int]) -> Counts:
    counts: Counts = {key: Counter() for key in ids}
    query = f"SELECT backfill, state, count(*) FROM {source} backfill IN ... GROUP BY 1, 2"
    for key, state, count in await fetch_in(db, query, ids):
        counts[key][state] = count
    return counts


async def cascaded_from(db: Reader, ids: Sequence[int]) -> dict[int, list[BackfillRow]]:
    """For each backfill, those that wait for its runs, directly or not, in order of creation."""
    found: dict[int, list[BackfillRow]] = {key: [] for key in ids}
    origins = {key: {key} for key in ids}
    clause = "WHERE id > ? AND follows <> '' ORDER BY id"
    for row in await db.select(BACKFILL, clause, min(ids)) if ids else ():
        above = {key for each in row.follows.split() for key in origins.get(int(each), ())}
        origins.setdefault(row.id, set()).update(above)
        for key in above:
            found[key].append(row)
    return found
