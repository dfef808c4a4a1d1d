"""The store in one SQLite file: one writer, a few readers, and a thread that watches for change."""

from __future__ import annotations

import asyncio
import contextlib
import os
import secrets
import socket
import sqlite3
import sys
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from runtime.stores import migrations
from runtime.stores.database import ASIDE_READERS, Database, Page, Seat, Statement
from runtime.stores.dialect import columns_of, listed
from runtime.stores.errors import StoreError, StoreUnavailable
from runtime.stores.files import create_private
from runtime.stores.migration_progress import Progress, reported
from runtime.stores.sqlite import connections
from runtime.stores.sqlite.connections import Connection, code_of, fetch_within
from runtime.stores.sqlite.identity import FileIdentity
from runtime.stores.sqlite.locks import LifeLock, is_abandoned
from runtime.stores.sqlite.rows import SQLiteDialect, write_batch
from runtime.stores.sqlite.watch import poll
from runtime.stores.table import Batch, Table, Values
from runtime.stores.tables.system import FORMAT

T = TypeVar("T")

MOST_READERS = 4
DUMP_PAGE_BYTES = 8 * 1024 * 1024

# On macOS, fsync leaves data in the drive's cache. A reader that closes last writes a checkpoint.
_READER = "PRAGMA case_sensitive_like = ON; PRAGMA fullfsync = ON; PRAGMA query_only = ON;"
_WRITER = """
    PRAGMA case_sensitive_like = ON;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA journal_size_limit = 67108864;
"""


class SQLite(Database):
    """Owns the connections to a SQLite file."""

    dialect = SQLiteDialect()
    commits_apart = False  # The writer's thread needs the GIL between statements.

    def __init__(self, location: str, schema: str | None) -> None:
        super().__init__()
        _check(location, schema)
        self.path = Path(os.path.realpath(os.path.expanduser(location)))
        self.name = str(self.path)
        self.key_file = Path(f"{self.path}.key")
        self._identity = FileIdentity(self.path)
        self.writer = Connection(self.path, _WRITER, self._identity)
        self.seats: set[SQLiteSeat] = set()
        self._readers = [Connection(self.path, _READER, self._identity)]
        self._aside = [Connection(self.path, _READER, self._identity) for _ in range(ASIDE_READERS)]
        self._free_aside = asyncio.Semaphore(ASIDE_READERS)
        self._closed = False

    async def prepare(self, create: bool) -> None:
        if os.path.isdir(self.path):
            raise StoreError(f"{self.path} is a folder. Name a file, such as {self.path}/state.db.")
        if create:
            create_private(self.path)
        elif not os.path.exists(self.path):
            raise migrations.missing(self.name)

        def begin_to_use(raw: sqlite3.Connection) -> None:
            raw.execute(migrations.READ_FORMAT).fetchall()  # Opens the log, if nothing has.
            self._identity.remember()

        def is_behind(raw: sqlite3.Connection) -> bool:
            statements = self._plan(raw, create)  # Refuses a file before changing it.
            _use_wal(raw)
            return bool(statements)

        if await self.writer.run(is_behind):
            async with reported(self.name, self.found_format) as progress:
                await self.writer.run(partial(self._make_current, create, progress))
        await self.writer.run(begin_to_use)

    def _make_current(self, create: bool, progress: Progress, raw: sqlite3.Connection) -> None:
        """Gives up once the database is closed, as it is when its opening is cancelled."""

        def migrate(raw: sqlite3.Connection) -> None:
            for statement in progress.steps(self._plan(raw, create)):
                raw.execute(statement)

        raw.execute("PRAGMA temp_store = FILE")  # Or a new index is sorted whole in memory.
        raw.set_progress_handler(lambda: self._closed, 100_000)
        try:
            while not self._closed:
                try:
                    return _in_transaction(raw, migrate)
                except sqlite3.OperationalError as error:
                    # Another process's migration holds the lock for as long as it takes.
                    if code_of(error) != sqlite3.SQLITE_BUSY or self.found_format is None:
                        raise
        finally:
            raw.set_progress_handler(None, 0)
            raw.execute("PRAGMA temp_store = MEMORY")

    def _plan(self, raw: sqlite3.Connection, create: bool) -> list[str]:
        tables = [
            name for (name,) in raw.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        ]
        if FORMAT.name in tables:
            [(found,)] = raw.execute(migrations.READ_FORMAT)
            self.found_format = found
            return migrations.upgrade(self.dialect, self.name, found, allowed=self.may_upgrade)
        if tables:
            raise migrations.foreign(self.name, tables, "Give runtime a file of its own.")
        if not create:
            raise migrations.missing(self.name)
        return migrations.creation(self.dialect)

    async def fetch(self, sql: str, *args: Any) -> list[Values]:
        return await self._reader().run(lambda raw: raw.execute(sql, args).fetchall())

    async def fetch_aside(self, sql: str, *args: Any, seconds: float) -> list[Values]:
        is_wanted = True

        def read(raw: sqlite3.Connection) -> list[Values]:
            return fetch_within(raw, sql, args, seconds, lambda: is_wanted and not self._closed)

        async with self._free_aside:
            try:
                return await min(self._aside, key=lambda reader: reader.waiting).run(read)
            finally:
                is_wanted = False

    def _reader(self) -> Connection:
        for reader in self._readers:
            if not reader.waiting:
                return reader
        if len(self._readers) < MOST_READERS and not self._closed:
            self._readers.append(Connection(self.path, _READER, self._identity))
        return min(self._readers, key=lambda reader: reader.waiting)

    def _typed(self, table: Table[Any], rows: list[Values]) -> Sequence[Sequence[Any]]:
        flags = [at for at, column in enumerate(columns_of(table)) if column.kind is bool]
        if not flags:
            return rows
        typed = list(map(list, rows))
        for row in typed:
            for at in flags:
                row[at] = None if row[at] is None else bool(row[at])
        return typed

    async def write(self, batch: Batch) -> None:
        await self.writer.run(lambda raw: _in_transaction(raw, lambda raw: write_batch(raw, batch)))

    async def rehearse(self, batch: Batch) -> None:
        def undone(raw: sqlite3.Connection) -> None:
            write_batch(raw, batch)
            raw.rollback()

        await self.writer.run(lambda raw: _in_transaction(raw, undone))

    async def transact(self, statements: Sequence[Statement]) -> list[int]:
        def run_all(raw: sqlite3.Connection) -> list[int]:
            return [max(raw.execute(sql, args).rowcount, 0) for sql, args in statements]

        return await self.writer.run(lambda raw: _in_transaction(raw, run_all))

    async def save_as(self, path: Path) -> None:
        """Write a compact copy into an empty file."""
        async with contextlib.aclosing(Connection(self.path, "")) as connection:
            await connection.run(lambda raw: raw.execute("VACUUM INTO ?", [str(path)]).fetchall())

    async def dump(self, tables: Sequence[Table[Any]]) -> AsyncGenerator[Page]:
        """All rows as they are at one moment, in pages of a bounded size."""

        def pages(raw: sqlite3.Connection) -> Iterator[Page]:
            for table in tables:
                cursor = raw.execute(f"SELECT {listed(table.columns)} FROM {table.name}")
                while rows := _next_rows(cursor):
                    yield table, self._typed(table, rows)

        async with contextlib.aclosing(Connection(self.path, "BEGIN")) as connection:
            reading = await connection.run(pages)
            while page := await connection.run(lambda _: next(reading, None)):
                yield page

    def seat(self, duration: float, renew: Callable[[], Awaitable[None]]) -> Seat:
        return SQLiteSeat(self)

    def lock_file(self, sign: str) -> Path:
        return Path(f"{self.path}-leader-{sign}")

    async def has_vanished(self, sign: str) -> bool:
        return is_abandoned(self.lock_file(sign))

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        stopping = [each.close() for each in (*self._readers, *self._aside, self.writer)]
        for seat in list(self.seats):
            await seat.close()
        await super().close()
        await asyncio.wait(stopping)

    async def _watch(self) -> None:
        loop = asyncio.get_running_loop()
        connection, (stop, stopper) = Connection(self.path, _READER), socket.socketpair()

        def watch(raw: sqlite3.Connection) -> None:
            poll(raw, self.path, stop, lambda: loop.call_soon_threadsafe(self._hints.ring))

        try:
            while True:
                with contextlib.suppress(StoreError):  # Those who read and write report it.
                    await connection.run(watch)
                await asyncio.sleep(1)
                self._hints.ring()
        finally:
            with stop, stopper:
                stopper.send(b".")
                await connection.close()


class SQLiteSeat(Seat):
    """The leader's way to commit to a SQLite file."""

    def __init__(self, db: SQLite) -> None:
        token = secrets.token_hex(8)
        self.sign = f"'{token}'"
        self._db = db
        try:
            self._lock = LifeLock(db.lock_file(token))
        except OSError as error:
            raise StoreUnavailable(f"No lock can be made beside {db.name}: {error}.") from error
        db.seats.add(self)

    async def apply(self, change: str, args: Sequence[Any], batch: Batch) -> bool:
        def fenced(raw: sqlite3.Connection) -> bool:
            write_batch(raw, batch)
            # Last, so that the lease counts from the end of even a long transaction.
            if raw.execute(f"UPDATE lease {change}", args).rowcount:
                return True
            raw.rollback()
            return False

        return await self._db.writer.run(lambda raw: _in_transaction(raw, fenced))

    async def close(self) -> None:
        self._db.seats.discard(self)
        self._lock.release()


def _check(location: str, schema: str | None) -> None:
    if location in ("", ":memory:"):
        raise StoreError(
            f"sqlite:///{location} names no file, and runs must outlive the process. "
            "Use a file such as sqlite:///state.db, in a temporary folder if need be."
        )
    if "?" in location:
        raise StoreError("A SQLite URL takes no options. Remove the '?' and what follows it.")
    if schema is not None:
        raise StoreError("db_schema is for PostgreSQL. On SQLite, use a separate file.")


def _in_transaction(raw: sqlite3.Connection, work: Callable[[sqlite3.Connection], T]) -> T:
    raw.execute("BEGIN IMMEDIATE")
    with raw:
        return work(raw)


def _next_rows(cursor: sqlite3.Cursor) -> list[Values]:
    rows, size = [], 0
    for row in cursor:
        rows.append(row)
        size += sum(map(sys.getsizeof, row))
        if size > DUMP_PAGE_BYTES:
            break
    return rows


def _use_wal(raw: sqlite3.Connection) -> None:
    """Changing the journal mode ignores the busy timeout, so concurrent starts wait here."""
    deadline = time.monotonic() + connections.BUSY_TIMEOUT
    while True:
        try:
            raw.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if code_of(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
