"""The SQL that follows from a table's declaration, and where the two databases spell it apart."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from runtime.stores.table import Batch, Index, Table, Values


class Column(NamedTuple):
    """A field of a row, as a database must declare it."""

    name: str
    kind: type
    nullable: bool


@functools.cache
def columns_of(table: Table[Any]) -> tuple[Column, ...]:
    hints: dict[str, Any] = {}
    for cls in reversed(table.row.__mro__):
        hints |= inspect.get_annotations(cls)
    return tuple(Column(name, *_kind_of(hints[name])) for name in table.columns)


@functools.cache  # Hundreds of columns have ten annotations between them, all of built-in types.
def _kind_of(annotation: Any) -> tuple[type, bool]:
    hint = eval(annotation, {}) if isinstance(annotation, str) else annotation
    kinds = typing.get_args(hint) or (hint,)
    return kinds[0], type(None) in kinds


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(quoted, names))


def marks(count: int) -> str:
    """Placeholders for `IN (...)` or `VALUES (...)`."""
    return ", ".join("?" * count)


def on_conflict(table: Table[Any], leaving: Iterable[str] = (), only_if: str = "") -> str:
    """The clause that makes an inserted row replace the one with its key, and no other."""
    kept = {*table.key, *leaving}
    rest = [quoted(name) for name in table.columns if name not in kept] or [quoted(table.key[0])]
    changes = ", ".join(f"{name} = excluded.{name}" for name in rest)
    conditions = " AND ".join(filter(None, (table.replaceable, only_if)))
    where = f" WHERE {conditions}" if conditions else ""
    return f"ON CONFLICT ({listed(table.key)}) DO UPDATE SET {changes}{where}"


class Deletion(NamedTuple):
    """The form of a DELETE: the columns that equal given values, and those that are NULL."""

    table: Table[Any]
    equal: tuple[str, ...]
    null: tuple[str, ...]


def deletions(batch: Batch) -> Iterator[tuple[Deletion, list[Values]]]:
    """A batch's deletions by form, since `=` never matches None."""
    for (table, names), rows in batch.deletes.items():
        if not any(None in row for row in rows):
            yield Deletion(table, names, ()), rows
            continue
        by_null: dict[tuple[str, ...], list[Values]] = {}
        for row in rows:
            null = tuple(name for name, value in zip(names, row, strict=True) if value is None)
            by_null.setdefault(null, []).append(tuple(value for value in row if value is not None))
        for null, values in by_null.items():
            yield Deletion(table, tuple(name for name in names if name not in null), null), values


class Dialect:
    """Owns the SQL that differs between databases: types, the time, and definitions."""

    types: Mapping[type, str]
    now: str  # The database's clock, in seconds since 1970.
    up_since: str  # When the database last became reachable.
    find: str  # The function that gives where in a text another is, or 0.
    json_array: str  # A table of the arrays in a parameter, each as `value`.
    json_item: str  # One item of `value`, by its position.

    def json_rows(self, columns: Mapping[str, str]) -> str:
        """A SELECT of one parameter, a JSON array of arrays, as columns of these SQL types."""
        items = (
            f"CAST({self.json_item.format(at)} AS {kind}) AS {quoted(name)}"
            for at, (name, kind) in enumerate(columns.items())
        )
        return f"SELECT {', '.join(items)} FROM {self.json_array}"

    def column(self, column: Column) -> str:
        constraint = "" if column.nullable else " NOT NULL"
        return f"{quoted(column.name)} {self.types[column.kind]}{constraint}"

    def storage(self, table: Table[Any]) -> str:
        return ""

    def create_table(self, table: Table[Any]) -> list[str]:
        columns = ", ".join(map(self.column, columns_of(table)))
        body = f"({columns}, PRIMARY KEY ({listed(table.key)})){self.storage(table)}"
        indexes = [self.create_index(table, index) for index in table.indexes]
        return [f"CREATE TABLE {quoted(table.name)} {body}", *indexes]

    def add_column(self, table: Table[Any], name: str, default: str | None = None) -> str:
        """Add a declared column. Rows that exist get `default`, an SQL literal, or else NULL."""
        [column] = (column for column in columns_of(table) if column.name == name)
        filling = "" if default is None else f" DEFAULT {default}"
        return f"ALTER TABLE {quoted(table.name)} ADD COLUMN {self.column(column)}{filling}"

    def create_index(self, table: Table[Any], index: Index) -> str:
        kind = "UNIQUE INDEX" if index.unique else "INDEX"
        target = f"{quoted(table.name)} ({listed(index.columns)})"
        where = f" WHERE {index.where}" if index.where else ""
        return f"CREATE {kind} {quoted(index.name)} ON {target}{where}"


def storable_text(text: str) -> str:
    """Text with an escape in place of each character that a database refuses."""
    return text.replace("\0", "\\0").encode(errors="backslashreplace").decode()
