"""What both databases offer, and how a URL becomes one of them."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

from runtime.stores.dialect import Dialect, quoted
from runtime.stores.errors import StoreError
from runtime.stores.hints import Hints
from runtime.stores.table import Batch, R, Table, Values

ASIDE_READERS = 2

Statement = tuple[str, Sequence[Any]]
Page = tuple[Table[Any], Sequence[Sequence[Any]]]


async def connect(
    url: str, schema: str | None = None, *, create: bool = True, upgrade: bool = True
) -> Database:
    """Open a database and bring it to this version's format. Without `create` it must exist,
    and without `upgrade` it must have that format already."""
    database = _database_at(url, schema)
    database.may_upgrade = upgrade
    try:
        await database.prepare(create)
    except BaseException:
        await database.close()
        raise
    return database


def _database_at(url: str, schema: str | None) -> Database:
    if url.startswith("sqlite:///"):
        from runtime.stores.sqlite.database import SQLite

        return SQLite(url.removeprefix("sqlite:///"), schema)
    if url.startswith(("postgresql://", "postgres://", "postgresql+")):  # SQLAlchemy adds a driver.
        from runtime.stores.postgres.database import Postgres

        return Postgres(url, schema)
    # The URL is not shown: in a form that we cannot read, we cannot find its password either.
    raise StoreError(
        "The database URL has an unknown form. Use sqlite:///relative.db, "
        "sqlite:////absolute.db or postgresql://user:password@host/name."
    )


class Seat(ABC):
    """A leader's way into the database, and the sign by which others can tell that it lives."""

    sign: str  # An SQL expression, for the lease's column of that name.

    @abstractmethod
    async def apply(self, change: str, args: Sequence[Any], batch: Batch) -> bool:
        """Run `UPDATE lease <change>` and, only if it matches, commit the batch with it."""

    @abstractmethod
    async def close(self) -> None: ...


class Database(ABC):
    """SQL has `?` placeholders and bare table names. Errors are those of `stores.errors`."""

    name: str  # For messages. Holds no password.
    dialect: Dialect
    found_format: int | None = None  # Before any migration. None if there was no store.
    may_upgrade = True
    key_file: Path | None = None  # Where a secret key is kept if none is supplied.
    time_to_return = 0.0  # How long a healthy leader may be without its sign of life.
    commits_apart = True  # A commit gets on while this process runs Python.

    def __init__(self) -> None:
        self._hints = Hints(self._watch)

    def __repr__(self) -> str:
        return f"<Database {self.name}>"

    @abstractmethod
    async def prepare(self, create: bool) -> None:
        """Make or migrate the tables, once however many processes try."""

    @abstractmethod
    async def fetch(self, sql: str, *args: Any) -> list[Values]:
        """Read committed rows, without waiting for any writer."""

    @abstractmethod
    async def fetch_aside(self, sql: str, *args: Any, seconds: float) -> list[Values]:
        """As `fetch`, for a query that a user wrote. No other read waits for its connection, and
        the database stops it after the seconds, with `TooSlow`."""

    async def select(self, table: Table[R], clause: str = "", *args: Any) -> list[R]:
        """Read whole rows. `clause` is what follows `FROM table`."""
        rows = await self.fetch(f"{_select_from(table)} {clause}", *args)
        return list(starmap(table.row, self._typed(table, rows)))

    async def one(self, table: Table[R], clause: str, *args: Any) -> R | None:
        rows = await self.select(table, clause, *args)
        return rows[0] if rows else None

    @abstractmethod
    async def write(self, batch: Batch) -> None:
        """Commit a batch, whoever leads."""

    @abstractmethod
    async def rehearse(self, batch: Batch) -> None:
        """Raise `BatchRefused` if writing the batch would, and write nothing."""

    @abstractmethod
    async def transact(self, statements: Sequence[Statement]) -> list[int]:
        """Run statements in one transaction, and return how many rows each changed."""

    def hints(self) -> AsyncIterator[None]:
        """Yield at once, and then whenever a batch with `notify` may have been committed.

        A reader that looks after each hint misses nothing. Ends when the database is closed.
        """
        return self._hints.follow()

    @abstractmethod
    def seat(self, duration: float, renew: Callable[[], Awaitable[None]]) -> Seat:
        """A seat for a lease of this duration. It calls `renew` to restore a lost sign."""

    @abstractmethod
    async def has_vanished(self, sign: str) -> bool:
        """Whether a seat's sign of life is known to be gone."""

    async def close(self) -> None:
        await self._hints.close()

    @abstractmethod
    async def _watch(self) -> None:
        """Ring the hints, until cancelled."""

    def _typed(self, table: Table[Any], rows: list[Values]) -> Sequence[Sequence[Any]]:
        return rows


@functools.cache
def _select_from(table: Table[Any]) -> str:
    columns = ", ".join(f"{table.name}.{quoted(name)}" for name in table.columns)
    return f"SELECT {columns} FROM {table.name}"
