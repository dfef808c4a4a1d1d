"""Moves long logs to object storage, and reads them back with their positions."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import msgpack

from runtime.stores.database import Database, Statement
from runtime.stores.objects.store import Objects
from runtime.stores.queries.reader import in_lists
from runtime.stores.tables.objects import MARK
from runtime.stores.tables.runs import LOG

PLACE = "run, task_id, map_index, try_number"
OF_ATTEMPT = f"({PLACE}) = (?, ?, ?, ?)"


async def move_logs(
    objects: Objects, db: Database, runs: Sequence[int], threshold: int, term: int
) -> None:
    """Move each log of these runs that is over the threshold."""
    for marks, part in in_lists(runs):
        large = f"WHERE run IN {marks} GROUP BY {PLACE} HAVING sum(length(text)) > {threshold:d}"
        for place in await db.fetch(f"SELECT {PLACE} FROM task_log {large}", *part):
            await _move(objects, db, place, term)


def text_after(data: bytes, position: int) -> bytes:
    """The part of a moved log that follows a position."""
    parts = msgpack.decode(data, type=list[tuple[int, bytes]])
    return b"".join(text for at, text in parts if at > position)


async def _move(
    objects: Objects, db: Database, place: tuple[int, str, int, int], term: int
) -> None:
    """The log's last row becomes the reference, so a reader's position keeps its meaning."""
    rows = await db.select(LOG, f"WHERE {OF_ATTEMPT} ORDER BY position", *place)
    parts = [(row.position, row.text) for row in rows if not row.text.startswith(MARK)]
    if not parts:
        return
    first, last = parts[0][0], parts[-1][0]
    reference = (await objects.enter(db, place[:3], term)).reference
    statements: list[Statement] = [
        ("UPDATE stored_object SET is_settled = TRUE WHERE reference = ?", [reference])
    ]
    try:
        await objects.write(reference, msgpack.encode(parts))
    except Exception:
        await db.transact(statements)
        raise
    # A leader that was deposed meanwhile changes nothing: its object may have been swept.
    ours = f"{OF_ATTEMPT} AND {term:d} = (SELECT term FROM lease)"
    await db.transact(
        [
            ("UPDATE lease SET term = term", ()),
            (
                f"DELETE FROM task_log WHERE {ours} AND position >= ? AND position < ?",
                [*place, first, last],
            ),
            (
                f"UPDATE task_log SET text = ? WHERE {ours} AND position = ?",
                [reference, *place, last],
            ),
            *statements,
        ]
    )
