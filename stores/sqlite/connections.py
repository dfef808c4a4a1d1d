"""SQLite connections that run a whole function in one hop to their thread, and their errors."""

from __future__ import annotations

import asyncio
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar, cast

import aiosqlite

from runtime.stores.errors import BatchRefused, StoreError, StoreUnavailable, TooSlow
from runtime.stores.sqlite.identity import FileIdentity
from runtime.stores.sqlite.locks import writer_pid

T = TypeVar("T")

BUSY_TIMEOUT = 5.0

_PASSING = {
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_PROTOCOL,
}
_BAD_VALUE = (sqlite3.IntegrityError, sqlite3.DataError, OverflowError, UnicodeError, TypeError)


def code_of(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def translated(error: Exception, path: Path) -> StoreError:
    code = code_of(error)
    if code == sqlite3.SQLITE_BUSY:
        pid = writer_pid(path)
        return StoreUnavailable(
            f"{path} is locked by {f'process {pid}' if pid else 'another process'}, which has not "
            "finished its write. If that process is frozen, resume it or end it."
        )
    if code in _PASSING:
        return StoreUnavailable(
            f"{path} cannot be used now: {error}. Check its permissions and the disk's free space."
        )
    if code == sqlite3.SQLITE_NOTADB:
        return StoreError(f"{path} is not a SQLite database. Check the URL.")
    if isinstance(error, _BAD_VALUE):
        return BatchRefused(f"{path} does not accept a value: {error}.")
    return StoreError(f"{path} cannot be used: {error}.")


def fetch_within(
    raw: sqlite3.Connection,
    sql: str,
    args: Sequence[Any],
    seconds: float,
    is_wanted: Callable[[], bool] = lambda: True,
) -> list[Any]:
    """The rows, unless the time runs out or nobody waits for them any more."""
    deadline = time.monotonic() + seconds
    raw.set_progress_handler(lambda: time.monotonic() > deadline or not is_wanted(), 100_000)
    try:
        return raw.execute(sql, args).fetchall()
    except sqlite3.OperationalError as error:
        if code_of(error) == sqlite3.SQLITE_INTERRUPT:
            raise TooSlow from None
        raise


class Connection:
    """Work runs to its end even if its caller is cancelled, so no transaction is left half done."""

    def __init__(self, path: Path, setup: str, identity: FileIdentity | None = None) -> None:
        self.waiting = 0
        self._path = path
        self._identity = identity
        self._file = _File(path, setup)
        self._closed = False
        self._starting: asyncio.Future[aiosqlite.Connection] | None = None
        self._driver: Any = None  # Its types promise SQL and rows, which `_File` replaces.

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        self.waiting += 1
        try:
            if self._driver is None and not self._closed:
                self._starting = self._starting or asyncio.ensure_future(_start(self._file))
                self._driver = await asyncio.shield(self._starting)
            if self._driver is None or self._closed:
                raise StoreError(f"{self._path} was closed. Connect again.")
            if self._identity and self._file.raw is None:
                self._identity.check()  # Another file must not be opened with our log.
            # A closure, since aiosqlite logs what it runs and this way shows no values.
            result: T = await self._driver.execute_fetchall(lambda raw: work(raw), ())
        finally:
            self.waiting -= 1
        if self._identity:
            self._identity.check()  # Afterwards, so that no write to a lost file counts as done.
        return result

    def close(self) -> asyncio.Future[object]:
        """Close after the work that is queued, whether or not the result is awaited."""
        self._closed = True
        stop = getattr(self._driver, "stop", None)  # Airflow 3.1 and 3.2 hold aiosqlite below it.
        return (stop and stop()) or asyncio.ensure_future(self._close_driver())

    async def aclose(self) -> None:
        await self.close()

    async def _close_driver(self) -> None:
        if self._starting:
            await (await self._starting).close()


async def _start(file: _File) -> aiosqlite.Connection:
    """A driver whose thread does not block the interpreter's exit if nobody closes it.

    aiosqlite has no option for that, but a thread is a daemon if the one that made it is.
    """
    made: list[aiosqlite.Connection] = []
    thread: Future[threading.Thread] = Future()

    def connect() -> sqlite3.Connection:
        threading.current_thread().name = "runtime-sqlite"
        thread.set_result(threading.current_thread())
        return cast(sqlite3.Connection, file)

    maker = threading.Thread(target=lambda: made.append(aiosqlite.Connection(connect, 0)))
    maker.daemon = True
    maker.start()
    maker.join()
    try:
        return await made[0]
    except asyncio.CancelledError:
        thread.result().join(1)  # Only an ending loop cancels this. The thread still reports to it.
        raise


class _File:
    """Owns the sqlite3 connection, which it opens when first used and again if that failed.

    aiosqlite has no call that runs a function. So this stands where it expects a connection and
    its cursor, and takes a function in place of the SQL of `execute_fetchall`.
    """

    def __init__(self, path: Path, setup: str) -> None:
        self.raw: sqlite3.Connection | None = None
        self._path = path
        self._setup = setup
        self._result: object = None

    def execute(self, work: Callable[[sqlite3.Connection], object], _parameters: object) -> _File:
        try:
            self._result = work(self.raw or self._open())
        except (sqlite3.Error, *_BAD_VALUE) as error:
            raise translated(error, self._path) from error
        return self

    def fetchall(self) -> object:
        result, self._result = self._result, None
        return result

    def close(self) -> None:
        if self.raw:
            self.raw.close()

    def _open(self) -> sqlite3.Connection:
        raw = sqlite3.connect(
            f"{self._path.as_uri()}?mode=rw",  # A file that was removed must not come back empty.
            uri=True,
            timeout=BUSY_TIMEOUT,
            isolation_level=None,
            cached_statements=512,
        )
        try:
            raw.executescript(self._setup)
        except sqlite3.Error:
            raw.close()
            raise
        self.raw = raw
        return raw
