"""How tables and batches are written in SQLite. Runs on a connection's own thread."""

from __future__ import annotations

import functools
import math
import sqlite3
from itertools import chain
from typing import Any

from runtime.stores.dialect import (
    Deletion,
    Dialect,
    columns_of,
    deletions,
    listed,
    marks,
    on_conflict,
    quoted,
)
from runtime.stores.table import Batch, Table, Values

# Each statement gives up the GIL and waits to get it back, so one statement takes many rows.
# Counts are powers of two, to keep the prepared statements few.
MOST_ROWS = 256
CHEAP_TO_COPY = 4096


class SQLiteDialect(Dialect):
    """SQLite's types and clock."""

    types = {int: "INTEGER", float: "REAL", str: "TEXT", bytes: "BLOB", bool: "INTEGER"}  # noqa: RUF012
    now = "((julianday('now') - 2440587.5) * 86400.0)"
    up_since = "0"
    find = "instr"
    json_array = "json_each(?)"
    json_item = "json_extract(value, '$[{}]')"

    def storage(self, table: Table[Any]) -> str:
        """Rows live in their key's tree, which saves a page a write, unless they can be large.

        To compare with a key in such a tree, SQLite reads the whole row.
        """
        columns = columns_of(table)
        key_is_rowid = [column.kind for column in columns if column.name in table.key] == [int]
        has_payload = any(column.kind is bytes and not column.nullable for column in columns)
        return "" if key_is_rowid or has_payload else " WITHOUT ROWID"


def write_batch(connection: sqlite3.Connection, batch: Batch) -> None:
    for deletion, rows in deletions(batch):
        connection.executemany(_delete(deletion), rows)
    for table, rows in batch.puts.items():
        done = 0
        while left := len(rows) - done:
            count = left if left <= 8 else min(MOST_ROWS, 1 << left.bit_length() - 1)
            values = _bindings(table, rows[done : done + count])
            if connection.execute(_insert(table, count, True), values).rowcount < count:
                connection.execute(_insert(table, count, False), values)
            done += count


def _bindings(table: Table[Any], rows: list[Values]) -> list[Any]:
    """The rows' values, in the types that `sqlite3` binds without searching for an adapter.

    That search costs more than storing the value. SQLite stores NaN as NULL.
    """
    values = list(chain.from_iterable(rows))
    width, nan = len(table.columns), math.nan
    for position, is_bytes in _slow_columns(table):
        column = values[position::width]
        if is_bytes:
            values[position::width] = [
                nan if v is None else bytearray(v) if len(v) < CHEAP_TO_COPY else v for v in column
            ]
        else:
            values[position::width] = [nan if v is None else v for v in column]
    return values


@functools.cache
def _slow_columns(table: Table[Any]) -> list[tuple[int, bool]]:
    return [
        (position, column.kind is bytes)
        for position, column in enumerate(columns_of(table))
        if column.nullable or column.kind is bytes
    ]


@functools.cache
def _insert(table: Table[Any], count: int, sparing_indexes: bool) -> str:
    """SQLite rewrites the index of each column that is set, even to the value that it had.

    Indexed columns seldom change, so one form leaves them alone and skips rows in which they do.
    """
    indexed = {name for index in table.indexes if not index.where for name in index.columns}
    spared = sorted(indexed.difference(table.key)) if sparing_indexes else []
    unchanged = " AND ".join(f"{name} IS excluded.{name}" for name in map(quoted, spared))
    rows = ", ".join([f"({marks(len(table.columns))})"] * count)
    target = f"{quoted(table.name)} ({listed(table.columns)})"
    conflict = on_conflict(table, spared, only_if=unchanged)
    return f"INSERT INTO {target} VALUES {rows} {conflict}"


@functools.cache
def _delete(deletion: Deletion) -> str:
    conditions = [f"{quoted(name)} = ?" for name in deletion.equal]
    conditions += [f"{quoted(name)} IS NULL" for name in deletion.null]
    return f"DELETE FROM {quoted(deletion.table.name)} WHERE {' AND '.join(conditions) or 'TRUE'}"
