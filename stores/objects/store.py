"""Writes, reads and deletes objects, with a row for each from before it exists until it is gone."""

from __future__ import annotations

import asyncio
import os
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

from runtime.stores.database import Database
from runtime.stores.errors import StoreError
from runtime.stores.objects.backends import XComBackend
from runtime.stores.queries.reader import Where, in_lists, patiently
from runtime.stores.table import Batch
from runtime.stores.tables.objects import MARK, OBJECT, ObjectRow

T = TypeVar("T")

REFERENCE = re.compile(rb"\xc1([0-9a-f]{32})")
PAGE = 500

LATE_WRITE = 3600.0
"""A deposed leader may still finish its upload, so its row is kept for this long."""

_HERE = "run = of_run AND t.task_id = stored_object.task_id"
_OWN = f"{_HERE} AND t.map_index = stored_object.map_index"
UNUSED = (
    "(is_settled OR term < (SELECT term FROM lease)) "
    f"AND NOT EXISTS (SELECT 1 FROM xcom t WHERE {_OWN} AND t.value = reference) "
    f"AND NOT EXISTS (SELECT 1 FROM task_log t WHERE {_OWN} AND t.text = reference)"
)


class Objects:
    """Owns the values that are kept in object storage in place of the database."""

    def __init__(self, backend: XComBackend) -> None:
        self._backend = backend

    async def enter(self, db: Database, instance: tuple[int, str, int], term: int) -> ObjectRow:
        """Account for a new object. Its row is the leader's to settle, come what may."""
        reference, batch = MARK + os.urandom(16).hex().encode(), Batch()
        batch.put(OBJECT, row := ObjectRow(reference, *instance, term, time.time()))
        await patiently(db.write, batch)
        return row

    async def write(self, reference: bytes, data: bytes) -> None:
        await _call("write", self._backend.put, _name(reference), data)

    async def read(self, reference: bytes) -> bytes:
        return await _call("read", self._backend.get, _name(reference))

    async def sweep(self, db: Database, *scope: int | str) -> int:
        """Delete the objects that nothing refers to, and return how many.

        `scope` narrows it to a run, or to a run, task id and map index.
        """
        count, after = 0, b""
        while True:
            where = Where().add("reference > ?", after).add(UNUSED)
            for column, value in zip(("of_run", "task_id", "map_index"), scope, strict=False):
                where.add(f"{column} = ?", value)
            rows = await db.select(OBJECT, f"{where} ORDER BY reference LIMIT {PAGE}", *where.args)
            if not rows:
                return count
            await _call("delete", self._backend.delete, [_name(row.reference) for row in rows])
            early = time.time() - LATE_WRITE
            done = [row.reference for row in rows if row.is_settled or row.created_at < early]
            for marks, part in in_lists(done):
                await db.transact([(f"DELETE FROM stored_object WHERE reference IN {marks}", part)])
            count, after = count + len(rows), rows[-1].reference


def _name(reference: bytes) -> str:
    if match := REFERENCE.fullmatch(reference):
        return match[1].decode()
    raise StoreError("A stored reference to an object is damaged. Clear the task that made it.")


async def _call(verb: str, method: Callable[..., T], *arguments: Any) -> T:
    try:
        return await asyncio.to_thread(method, *arguments)
    except Exception as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise StoreError(f"Object storage could not {verb} an object: {cause}") from error
