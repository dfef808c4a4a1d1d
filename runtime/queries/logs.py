"""Reads an attempt's log a part at a time, and tells when nothing more will be written to it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import msgpack

from runtime.commands import IsCleaningUp
from runtime.queries.instances import OF_INSTANCE
from runtime.queries.records import LogChunk, TaskView
from runtime.sdk.workloads import ExecuteCallback
from runtime.states import FINISHED, NONE, SUCCESS, UP_FOR_RETRY
from runtime.stores.queries.reader import rows_with
from runtime.stores.queries.runs import runs_by_key
from runtime.stores.tables.objects import MARK
from runtime.stores.tables.runs import CALLBACK, LOG, LogRow

if TYPE_CHECKING:
    from runtime.session.session import Session

ROWS = 200
LONGEST_CLEAN_UP = 3600.0  # The leader is not asked about an attempt that ended before this.

Key = tuple[int, str, int]
"""Run, task id and map index. The callbacks of a DAG have no task id."""


async def read(session: Session, key: Key, number: int, after: int, *, is_closed: bool) -> LogChunk:
    """`is_closed` was found first, so if it is true then all of the log is there to read."""
    clause = f"{OF_INSTANCE} AND try_number = ? AND position > ? ORDER BY position LIMIT ?"
    rows = await session.db.select(LOG, clause, *key, number, after, ROWS)
    text = b"".join([await _text(session, row, after) for row in rows]).decode()
    position = rows[-1].position if rows else after
    return LogChunk(text, number, position, is_closed and len(rows) < ROWS)


async def is_closed(session: Session, key: Key, latest: TaskView | None, number: int) -> bool:
    """Whether the try has ended, and so have its clean-up and its callbacks, which log there."""
    if latest and number < latest.try_number:
        return True  # The next try waited for all of that.
    is_between_tries = (
        latest and number == latest.try_number and latest.state in (NONE, UP_FOR_RETRY)
    )
    if not (is_between_tries or (latest and latest.state in FINISHED)):
        runs = await runs_by_key(session.db, [key[0]])
        if runs and runs[0].ended_at is None:
            return False
    for row in await rows_with(session.db, CALLBACK, run=key[0]):
        call = msgpack.decode(row.call, type=ExecuteCallback)
        if (call.task_id or "", call.map_index if call.task_id else -1) == key[1:]:
            return False
    return not (latest and await _is_cleaning_up(session, key, latest))


async def _is_cleaning_up(session: Session, key: Key, task: TaskView) -> bool:
    """A stopped attempt has its final state at once. Only the leader knows that it still runs."""
    if not task.try_number or (task.state == SUCCESS and task.note is None):
        return False
    if task.ended_at and task.ended_at.timestamp() < session.clock.now() - LONGEST_CLEAN_UP:
        return False
    try:
        return bool(await session.ask_leader(IsCleaningUp(*key)))
    except TimeoutError:
        return True


async def _text(session: Session, row: LogRow, after: int) -> bytes:
    if row.text[:1] != MARK:
        return row.text
    from runtime.stores.objects.logs import text_after

    return text_after(await session.values.resolve(row.text), after)
