"""Reads a table a page at a time, in the order of its key."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Any

from runtime.stores.database import Database
from runtime.stores.dialect import listed, marks
from runtime.stores.table import Table, Values

PAGE = 200  # Runs, or other rows, chosen at a time.


async def pages(
    db: Database, table: Table[Any], condition: str, *args: Any, also: str | None = None
) -> AsyncIterator[list[Values]]:
    """The keys of the rows that meet the condition, each followed by the column `also`."""
    key, after, last = listed(table.key), "", list[Any]()
    columns = listed((*table.key, also)) if also else key
    while page := await db.fetch(
        f"SELECT {columns} FROM {table.name} WHERE {condition} {after} ORDER BY {key} LIMIT {PAGE}",
        *args,
        *last,
    ):
        yield page
        after, last = f"AND ({key}) > ({marks(len(table.key))})", list(page[-1][: len(table.key)])
