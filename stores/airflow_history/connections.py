"""Read-only connections to Airflow's database, under the URL that Airflow itself is given."""

from __future__ import annotations

import asyncio
import itertools
import re
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from runtime.stores.errors import StoreError

T = TypeVar("T")
Rows = Sequence[Sequence[Any]]

CHUNK = 500
CONNECT_TIMEOUT = 15.0


class Connection(ABC):
    """SQL has `?` placeholders, and names in double quotes. Every failure is a `StoreError`."""

    name: str  # For messages. Holds no password.

    @abstractmethod
    def chunks(self, sql: str, *args: Any) -> AsyncGenerator[Rows]:
        """The rows, a few at a time, so that large values are never all in memory."""

    @abstractmethod
    async def columns(self) -> Rows:
        """The table and the name of each column."""

    @abstractmethod
    async def close(self) -> None: ...

    async def fetch(self, sql: str, *args: Any) -> list[Sequence[Any]]:
        return [row async for chunk in self.chunks(sql, *args) for row in chunk]

    def _failure(self, error: object) -> StoreError:
        return StoreError(f"Airflow's database {self.name} cannot be read: {error}")


async def connect(url: str) -> Connection:
    dialect, separator, rest = url.partition("://")
    kind = dialect.partition("+")[0]
    if kind == "sqlite" and rest.startswith("/"):
        return await _SQLite(rest[1:].partition("?")[0]).open()
    if kind in ("postgresql", "postgres"):
        return await _Postgres(url).open()
    if kind in ("mysql", "mariadb") and separator:
        return await _MySQL(url).open()
    raise StoreError(
        "The URL of Airflow's database has an unknown form. Give what `airflow config get-value "
        "database sql_alchemy_conn` prints: sqlite:////path, postgresql://... or mysql://..."
    )


class _Blocking(Connection):
    """Owns a connection of Python's database API, and the one thread that uses it."""

    _errors: tuple[type[Exception], ...]

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="runtime-adopt")
        self._connection: Any = None

    @abstractmethod
    def _connect(self) -> Any: ...

    def _execute(self, sql: str, args: Sequence[Any]) -> Any:
        return self._connection.execute(sql, args)

    async def open(self) -> Connection:
        self._connection = await self._call(self._connect)
        return self

    async def chunks(self, sql: str, *args: Any) -> AsyncGenerator[Rows]:
        cursor = await self._call(self._execute, sql, args)
        while rows := await self._call(cursor.fetchmany, CHUNK):
            yield rows

    async def close(self) -> None:
        await self._call(self._connection.close)
        self._thread.shutdown()

    async def _call(self, function: Callable[..., T], *args: Any) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, function, *args)
        except self._errors as error:
            raise self._failure(getattr(error, "orig", error)) from None


class _SQLite(_Blocking):
    """It opens no transaction, as one would keep a running Airflow from writing."""

    _errors = (sqlite3.Error,)

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = Path(path).expanduser().absolute()
        self.name = str(self._path)

    def _connect(self) -> sqlite3.Connection:
        if not self._path.is_file():
            raise self._failure("there is no such file. An absolute path takes four slashes.")
        return sqlite3.connect(f"{self._path.as_uri()}?mode=ro", uri=True, timeout=60)

    async def columns(self) -> Rows:
        return await self.fetch(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c "
            "WHERE t.type = 'table'"
        )


class _MySQL(_Blocking):
    """Through SQLAlchemy, with the driver that the URL names."""

    name = "on MySQL"

    def __init__(self, url: str) -> None:
        super().__init__()
        self._url, self._errors = url, ()

    def _connect(self) -> Any:
        import importlib

        try:
            sqlalchemy = importlib.import_module("sqlalchemy")
            self._errors = (sqlalchemy.exc.SQLAlchemyError,)
            engine = sqlalchemy.create_engine(self._url, poolclass=sqlalchemy.pool.NullPool)
        except ImportError as error:
            raise self._failure(
                f"{error}. Run `pip install sqlalchemy pymysql`, and begin the URL with "
                "mysql+pymysql://"
            ) from None
        connection = engine.connect()
        connection.exec_driver_sql("SET time_zone = '+00:00', sql_mode = 'ANSI_QUOTES'")
        connection.exec_driver_sql("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
        return connection

    def _execute(self, sql: str, args: Sequence[Any]) -> Any:
        return self._connection.exec_driver_sql(sql.replace("?", "%s"), tuple(args))

    async def columns(self) -> Rows:
        return await self.fetch(
            "SELECT table_name, column_name FROM information_schema.columns "
            "WHERE table_schema = DATABASE()"
        )


class _Postgres(Connection):
    """All is read in one transaction, and so as it stood at one moment."""

    name = "on PostgreSQL"

    def __init__(self, url: str) -> None:
        import asyncpg

        self._url = url
        self._errors = (OSError, ValueError, asyncpg.PostgresError, asyncpg.InterfaceError)

    async def open(self) -> Connection:
        from runtime.triggers.postgres import Connector, parameters_of

        try:
            connector = Connector(
                parameters_of(self._url), application_name="runtime adopt", timeout=CONNECT_TIMEOUT
            )
            self._connection = await connector.connect(statement_cache_size=0)
            await self._connection.transaction(isolation="repeatable_read", readonly=True).start()
            # It waits while the DAG files load.
            await self._connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        except self._errors as error:
            raise self._failure(str(error) or "it does not answer.") from None
        return self

    async def chunks(self, sql: str, *args: Any) -> AsyncGenerator[Rows]:
        numbers = itertools.count(1)
        try:
            cursor = await self._connection.cursor(
                re.sub(r"\?", lambda _: f"${next(numbers)}", sql), *args
            )
            while records := await cursor.fetch(CHUNK):
                yield [tuple(record) for record in records]
        except self._errors as error:
            raise self._failure(error) from None

    async def columns(self) -> Rows:
        return await self.fetch(
            "SELECT table_name, column_name FROM information_schema.columns "
            "WHERE table_schema = ANY (current_schemas(false))"
        )

    async def close(self) -> None:
        self._connection.terminate()
