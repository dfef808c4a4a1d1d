"""SQLite connections that run a whole function in one hop to their thread, and their errors."""

from __future__ import annotations

import asyncio
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import aiosqlite

from runtime.stores.errors import BatchRefused, StoreError, StoreUnavailable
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


class Connection:
    """Work runs to its end even if its caller is cancelled, so no transaction is left half done."""

    def __init__(self, path: Path, setup: str, identity: FileIdentity | None = None) -> None:
        self.waiting = 0
        self._path = path
        self._setup = setup
        self._identity = identity
        self._raw: sqlite3.Connection | None = None
        self._closed = False
        # aiosqlite has no public way to run a function, or to keep its thread from blocking the
        # interpreter's exit. Its version is pinned for these private names.
        self._driver = aiosqlite.Connection(self._open, 0)
        self._driver._thread.daemon = True
        self._driver._thread.name = "runtime-sqlite"
        self._driver._thread.start()

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        if self._closed:
            raise StoreError(f"{self._path} was closed. Connect again.")
        if self._identity and self._raw is None:
            self._identity.check()  # Another file must not be opened with our log.

        # A closure, since aiosqlite logs what it runs and this way shows no values.
        def job() -> T:
            try:
                return work(self._raw or self._open())
            except (sqlite3.Error, *_BAD_VALUE) as error:
                raise translated(error, self._path) from error

        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._driver._tx.put_nowait((done, job))
        self.waiting += 1
        try:
            result = await done
        finally:
            self.waiting -= 1
        if self._identity:
            self._identity.check()  # Afterwards, so that no write to a lost file counts as done.
        return result

    def close(self) -> asyncio.Future[object]:
        """Close after the work that is queued, whether or not the result is awaited."""
        self._closed = True
        self._driver._tx.put_nowait((None, self._close))
        stopped = self._driver.stop()
        assert stopped is not None
        return stopped

    async def aclose(self) -> None:
        await self.close()

    def _close(self) -> None:
        if self._raw:
            self._raw.close()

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
        self._raw = raw
        return raw
