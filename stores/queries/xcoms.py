"""Reads of XCom values, as they are stored."""

from __future__ import annotations

from collections.abc import AsyncIterator

from runtime.stores.queries.reader import Reader

OF_KEY = "FROM xcom WHERE run = ? AND task_id = ? AND key = ?"
PAGE_BYTES = 8 * 1024 * 1024


async def value(db: Reader, run: int, task_id: str, index: int, key: str) -> bytes | None:
    rows = await db.fetch(f"SELECT value {OF_KEY} AND map_index = ?", run, task_id, key, index)
    return rows[0][0] if rows else None


async def latest_value(
    db: Reader, dag_id: str, until: float, task_id: str, index: int, key: str
) -> bytes | None:
    """The value from the latest run, up to that logical date, that has one."""
    rows = await db.fetch(
        "SELECT x.value FROM dag_run r JOIN xcom x ON x.run = r.id "
        "WHERE r.dag_id = ? AND r.logical_date <= ? AND x.task_id = ? AND x.map_index = ? "
        "AND x.key = ? ORDER BY r.logical_date DESC, r.id DESC LIMIT 1",
        *(dag_id, until, task_id, index, key),
    )
    return rows[0][0] if rows else None


async def map_length(db: Reader, run: int, task_id: str) -> int:
    """How many instances a mapped task has, whether or not they pushed anything."""
    query = "SELECT length FROM expansion WHERE run = ? AND task_id = ?"
    return next((length for (length,) in await db.fetch(query, run, task_id)), 0)


async def indexes(db: Reader, run: int, task_id: str, key: str) -> list[int]:
    rows = await db.fetch(f"SELECT map_index {OF_KEY} ORDER BY map_index", run, task_id, key)
    return [row[0] for row in rows]


async def page(
    db: Reader, run: int, task_id: str, key: str, first: int, limit: int
) -> list[tuple[int, bytes]]:
    """Up to `limit` values from an index on: fewer if they are large, but always one if any."""
    rows = await db.fetch(
        f"SELECT map_index, CASE WHEN length(value) <= ? THEN value END {OF_KEY} "
        "AND map_index >= ? ORDER BY map_index LIMIT ?",
        *(PAGE_BYTES // max(limit, 1), run, task_id, key, first, limit),
    )
    found, size = [], 0
    for index, data in rows:
        if data is None:
            data = await value(db, run, task_id, index, key)
            size += len(data or b"")
        if data is not None:
            found.append((index, data))
        if size > PAGE_BYTES:
            break
    return found


async def values_of_run(db: Reader, run: int) -> AsyncIterator[bytes]:
    """Every value that a run's tasks left, read a page at a time."""
    for task_id, key in await db.fetch("SELECT DISTINCT task_id, key FROM xcom WHERE run = ?", run):
        first = -1
        while found := await page(db, run, task_id, key, first, 1000):
            first = found[-1][0] + 1
            for _, data in found:
                yield data
