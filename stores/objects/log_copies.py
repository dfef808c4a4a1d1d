"""Reads and settles the logs that still await their copy in a bucket."""

from __future__ import annotations

from runtime.stores.database import Database
from runtime.stores.objects.logs import OF_ATTEMPT
from runtime.stores.tables.objects import UNCOPIED, UncopiedRow

PAGE = 200


async def owed_after(db: Database, position: int) -> list[UncopiedRow]:
    return await db.select(UNCOPIED, f"WHERE position > ? ORDER BY position LIMIT {PAGE}", position)


async def settle(db: Database, row: UncopiedRow) -> None:
    """A log that has grown meanwhile has a later position, and so stays owed."""
    key = [row.run, row.task_id, row.map_index, row.try_number, row.position]
    await db.transact([(f"DELETE FROM uncopied_log WHERE {OF_ATTEMPT} AND position = ?", key)])
