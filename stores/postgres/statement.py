"""How tables and batches are written in PostgreSQL: a whole batch is one statement."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from runtime.stores.dialect import (
    Deletion,
    Dialect,
    columns_of,
    deletions,
    listed,
    on_conflict,
    quoted,
)
from runtime.stores.table import Batch, Table

CHANNEL = "runtime"
LARGEST_STATEMENT = 256 * 1024 * 1024  # The server hangs up on a message of 1 GiB.

_TYPES: dict[type, str] = {
    int: "bigint",
    float: "double precision",
    str: "text",
    bytes: "bytea",
    bool: "boolean",
}


class PostgresDialect(Dialect):
    """PostgreSQL's types and clock."""

    types = _TYPES | {str: 'text COLLATE "C"'}
    now = "date_part('epoch', clock_timestamp())"
    up_since = "date_part('epoch', pg_postmaster_start_time())"
    find = "strpos"
    json_array = "json_array_elements(CAST(CAST(? AS text) AS json))"
    json_item = "value ->> {}"


@functools.lru_cache(maxsize=1024)
def numbered(sql: str) -> str:
    """Turn `?` into `$1`, `$2`... outside quotes."""
    numbers = itertools.count(1)
    return re.sub(
        r"""'[^']*'|"[^"]*"|\?""",
        lambda match: f"${next(numbers)}" if match[0] == "?" else match[0],
        sql,
    )


class Write(NamedTuple):
    """A statement that returns one row, or none if its fence held it back."""

    sql: str
    args: list[Any]
    payload: int  # The bytes of its binary values.


def write_of(batch: Batch, schema: str, fence: str = "", fence_args: Sequence[Any] = ()) -> Write:
    """Each column travels as one array, so the text depends only on which tables take part.

    A lone row, such as a step's, travels as plain values, which costs both sides a quarter less.
    """
    args, forms, payload = list(fence_args), [], 0
    is_one_row = not batch.deletes and list(map(len, batch.puts.values())) == [1]
    for deletion, rows in deletions(batch):
        forms.append(deletion)
        args += zip(*rows, strict=True)
    for table, rows in batch.puts.items():
        columns = list(zip(*rows, strict=True))
        for at in _binary_columns(table):
            payload += sum(map(len, filter(None, columns[at])))
        args += rows[0] if is_one_row else columns
    if batch.notify:
        args.append(schema)
    tables = tuple(batch.puts)
    sql = _sql(schema, fence, len(fence_args), tuple(forms), tables, batch.notify, is_one_row)
    return Write(sql, args, payload)


def pieces(batch: Batch) -> Iterator[Batch]:
    """Split a batch that is too large for one statement. The first piece has its deletions."""
    piece, size = Batch(), 0
    piece.deletes, piece.notify = batch.deletes, batch.notify
    for table, rows in batch.puts.items():
        for row in rows:
            if size > LARGEST_STATEMENT // 2:
                yield piece
                piece, size = Batch(), 0
            piece.put_values(table, [row])
            size += sum(len(row[at] or b"") for at in _binary_columns(table))
    yield piece


@functools.cache
def _binary_columns(table: Table[Any]) -> list[int]:
    return [at for at, column in enumerate(columns_of(table)) if column.kind is bytes]


@functools.lru_cache(maxsize=1024)
def _sql(
    schema: str,
    fence: str,
    fence_args: int,
    forms: tuple[Deletion, ...],
    tables: tuple[Table[Any], ...],
    notify: bool,
    is_one_row: bool,
) -> str:
    numbers = itertools.count(fence_args + 1)
    matched = [_arrays(form.table, form.equal, numbers) for form in forms]
    put = {table: _arrays(table, table.columns, numbers) for table in tables}
    # Updating the lease row locks it, so a successor reads only after this statement has ended.
    gate = f"UPDATE {quoted(schema)}.lease {numbered(fence)} RETURNING 1" if fence else "SELECT 1"
    steps = [f"fence AS ({gate})"]
    for at, form in enumerate(forms):
        steps.append(f"gone{at} AS ({_delete(schema, form, matched[at], put.get(form.table))})")
    for at, table in enumerate(tables):
        before = [f"gone{at}" for at, form in enumerate(forms) if form.table is table]
        rows = (_one_row if is_one_row else _rows)(put[table].values())
        steps.append(f"put{at} AS ({_insert(schema, table, rows, before)})")
    result = f"pg_notify('{CHANNEL}', ${next(numbers)})" if notify else "1"
    return f"WITH {', '.join(steps)} SELECT {result} FROM fence"


def _arrays(table: Table[Any], names: Iterable[str], numbers: Iterator[int]) -> dict[str, str]:
    kinds = {column.name: _TYPES[column.kind] for column in columns_of(table)}
    return {name: f"${next(numbers)}::{kinds[name]}[]" for name in names}


def _delete(
    schema: str, form: Deletion, matched: dict[str, str], put: dict[str, str] | None
) -> str:
    conditions = ["EXISTS (TABLE fence)", *(f"{quoted(name)} IS NULL" for name in form.null)]
    if matched:
        conditions.append(f"({listed(matched)}) IN ({_rows(matched.values())})")
    if put:
        # One statement cannot change a row twice. Putting it replaces it anyway. Behind a
        # subquery the arrays' length is unknown to the planner, which then always hashes them.
        keys = _rows(f"(SELECT {put[name]})" for name in form.table.key)
        conditions.append(f"({listed(form.table.key)}) NOT IN ({keys})")
    target = f"{quoted(schema)}.{quoted(form.table.name)}"
    return f"DELETE FROM {target} WHERE {' AND '.join(conditions)} RETURNING 1"


def _insert(schema: str, table: Table[Any], rows: str, before: list[str]) -> str:
    # Counting the deleted rows makes them go first, which frees their place in unique indexes.
    conditions = ["EXISTS (TABLE fence)", *(f"(SELECT count(*) FROM {s}) >= 0" for s in before)]
    return (
        f"INSERT INTO {quoted(schema)}.{quoted(table.name)} ({listed(table.columns)}) "
        f"{rows} WHERE {' AND '.join(conditions)} {on_conflict(table)}"
    )


def _one_row(arrays: Iterable[str]) -> str:
    return "SELECT " + ", ".join(array.removesuffix("[]") for array in arrays)


def _rows(arrays: Iterable[str]) -> str:
    return "SELECT " + ", ".join(f"unnest({array})" for array in arrays)
