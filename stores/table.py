"""Tables declared once for both databases, and the batches of rows that change them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from msgspec import Struct
from msgspec.structs import astuple


class Row(Struct, array_like=True, gc=False):
    """Base of row types. Each field is a column: int, float, str, bytes or bool, perhaps None."""


R = TypeVar("R", bound=Row)

Values = tuple[Any, ...]


class Index(Struct, frozen=True):
    """An index of a table, over all its rows or those that `where` picks."""

    name: str
    columns: tuple[str, ...]
    where: str | None = None
    unique: bool = False


class Table(Generic[R]):
    """A stored row that fails the SQL condition `replaceable` stays, whatever is put over it."""

    def __init__(
        self,
        name: str,
        row: type[R],
        key: tuple[str, ...],
        indexes: tuple[Index, ...] = (),
        *,
        replaceable: str | None = None,
    ) -> None:
        self.name = name
        self.row = row
        self.key = key
        self.indexes = indexes
        self.replaceable = replaceable
        self.columns: tuple[str, ...] = row.__struct_fields__

    def __repr__(self) -> str:
        return f"<Table {self.name}>"


class Batch:
    """Changes that commit together: first all deletions, then all rows put.

    A row replaces the one with its key. A batch must not put the same key twice.
    """

    __slots__ = ("deletes", "notify", "puts")

    def __init__(self, *, notify: bool = False) -> None:
        self.puts: dict[Table[Any], list[Values]] = {}
        self.deletes: dict[tuple[Table[Any], tuple[str, ...]], list[Values]] = {}
        self.notify = notify  # Wake the other processes.

    def __bool__(self) -> bool:
        return bool(self.puts or self.deletes)

    def put(self, table: Table[R], row: R) -> None:
        self.puts.setdefault(table, []).append(astuple(row))

    def put_values(self, table: Table[Any], rows: Iterable[Values]) -> None:
        """Put rows that are already tuples in column order."""
        if listed := list(rows):
            self.puts.setdefault(table, []).extend(listed)

    def delete(self, table: Table[Any], **equal: Any) -> None:
        """Delete the rows whose columns have these values."""
        self.deletes.setdefault((table, tuple(equal)), []).append(tuple(equal.values()))
