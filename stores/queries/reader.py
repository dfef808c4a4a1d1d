"""What a query needs of a database, and help with building one."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from math import inf
from typing import Any, Protocol, TypeVar

from runtime.principal import Scope
from runtime.stores.errors import StoreUnavailable
from runtime.stores.queries.scopes import within
from runtime.stores.table import R, Table

T = TypeVar("T")
Rows = list[tuple[Any, ...]]

log = logging.getLogger("runtime")


class Reader(Protocol):
    """The part of a database that a query needs. It cannot write."""

    async def fetch(self, sql: str, *args: Any) -> list[tuple[Any, ...]]: ...

    async def select(self, table: Table[R], clause: str = "", *args: Any) -> list[R]: ...

    async def one(self, table: Table[R], clause: str, *args: Any) -> R | None: ...


async def patiently(attempt: Callable[..., Awaitable[T]], *args: Any, seconds: float = inf) -> T:
    """Try until the database is back, or until the seconds are over."""
    pause = 0.0
    while True:
        try:
            return await attempt(*args)
        except StoreUnavailable as error:
            if not pause:
                log.warning("Waiting for the database: %s", error)
                deadline = time.monotonic() + seconds
            elif time.monotonic() > deadline:
                raise
            pause = min(2 * pause or 0.02, 1.0)
            await asyncio.sleep(pause)


class PatientReader:
    """Reads that wait out a database that is away."""

    def __init__(self, db: Reader) -> None:
        self._db = db

    async def fetch(self, sql: str, *args: Any) -> list[tuple[Any, ...]]:
        return await patiently(self._db.fetch, sql, *args)

    async def select(self, table: Table[R], clause: str = "", *args: Any) -> list[R]:
        return await patiently(self._db.select, table, clause, *args)

    async def one(self, table: Table[R], clause: str, *args: Any) -> R | None:
        return await patiently(self._db.one, table, clause, *args)


class Where:
    """Conditions joined by AND. The first say that columns equal values, unless those are None."""

    def __init__(self, **equal: Any) -> None:
        self._conditions = [f"{column} = ?" for column in equal if equal[column] is not None]
        self.args: list[Any] = [value for value in equal.values() if value is not None]

    def add(self, condition: str, *args: Any) -> Where:
        """Add a condition, unless one of its arguments is None."""
        if all(arg is not None for arg in args):
            self._conditions.append(condition)
            self.args += args
        return self

    def within(self, scope: Scope, column: str = "dag_id") -> Where:
        """Keep to the rows whose column names a DAG of the scope."""
        if scope.is_everything:
            return self
        condition, args = within(scope, column)
        return self.add(condition, *args)

    def contains(self, column: str, text: str | None) -> Where:
        if text is None:
            return self
        escaped = text.replace("!", "!!").replace("%", "!%").replace("_", "!_")
        return self.add(f"lower({column}) LIKE lower(?) ESCAPE '!'", f"%{escaped}%")

    async def first(self, db: Reader, table: Table[R], limit: int, *, by: str) -> list[R]:
        return await db.select(table, f"{self} ORDER BY {by} LIMIT ?", *self.args, limit)

    def __str__(self) -> str:
        return "WHERE " + " AND ".join(self._conditions) if self._conditions else ""


def in_lists(values: Sequence[T]) -> Iterator[tuple[str, Sequence[T]]]:
    """Split values into lists for IN, each with its placeholders."""
    for start in range(0, len(values), 500):
        part = values[start : start + 500]
        yield f"({', '.join('?' * len(part))})", part


async def fetch_in(db: Reader, sql: str, values: Sequence[Any], *args: Any) -> Rows:
    """Run a query in which `IN ...` stands for the values. Its other `args` come before them."""
    found: Rows = []
    for marks, part in in_lists(values):
        found += await db.fetch(sql.replace("...", marks), *args, *part)
    return found


async def select_in(
    db: Reader, table: Table[R], clause: str, values: Sequence[Any], *args: Any
) -> list[R]:
    """As `fetch_in`, for whole rows."""
    found: list[R] = []
    for marks, part in in_lists(values):
        found += await db.select(table, clause.replace("...", marks), *args, *part)
    return found


async def rows_with(db: Reader, table: Table[R], /, *order: str, **values: Any) -> list[R]:
    """The rows whose columns have these values, sorted by the columns in `order`."""
    by = f" ORDER BY {', '.join(order)}" if order else ""
    return await db.select(table, _having(values) + by, *values.values())


async def row_with(db: Reader, table: Table[R], /, **values: Any) -> R | None:
    return await db.one(table, f"{_having(values)} LIMIT 1", *values.values())


async def rows_among(
    db: Reader, table: Table[R], column: str, values: Sequence[Any], *order: str
) -> list[R]:
    """The rows whose column has one of the values. `order` holds among those with one value."""
    by = f" ORDER BY {', '.join(order)}" if order else ""
    return await select_in(db, table, f"WHERE {column} IN ...{by}", values)


def _having(columns: Iterable[str]) -> str:
    conditions = " AND ".join(f"{column} = ?" for column in columns)
    return conditions and f"WHERE {conditions}"
