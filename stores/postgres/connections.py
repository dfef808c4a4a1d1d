"""Connections to PostgreSQL, direct or through a pooler: opening, lending, and their errors."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import TypeVar

import asyncpg

from runtime.stores.dialect import quoted
from runtime.stores.errors import BatchRefused, StoreError, StoreUnavailable
from runtime.triggers.postgres import BAD_URL, BadParameter, Connector, parameters_of
from runtime.triggers.postgres import Connection as Connection

T = TypeVar("T")

OLDEST_VERSION = 12
CONNECT_TIMEOUT = 5.0
IDLE_IN_TRANSACTION = 5.0

# A statement that waited for a lock must see what its holder wrote, whatever the server's default.
_ISOLATION = "READ COMMITTED"
_SESSION_SETTINGS = {
    "default_transaction_isolation": _ISOLATION,
    "idle_session_timeout": "0",
    "jit": "off",
}

# SQLSTATE classes and codes.
_PASSING = ("08", "25006", "25P03", "40", "53", "55", "57", "58")
_BAD_VALUE = ("21", "22", "23", "54")
_BROKEN = (OSError, asyncpg.InterfaceError, asyncpg.InternalClientError)


class Silent(StoreUnavailable):
    """No answer came in time: the statement is slow, or the network has dropped it."""


def _literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def _discard(opening: asyncio.Future[Connection]) -> None:
    if not opening.cancelled() and opening.exception() is None:
        opening.result().terminate()


async def _until_serialized(
    work: Callable[[Connection], Awaitable[T]], connection: Connection
) -> T:
    """Through a pooler, a lone statement has the server's isolation, and may lose to another."""
    while True:
        try:
            return await work(connection)
        except asyncpg.SerializationError:
            if connection.is_in_transaction():
                raise


class Server:
    """Where the database is, and what we have learnt about the way to it."""

    def __init__(self, url: str, schema: str | None) -> None:
        try:
            parameters = parameters_of(url)
            self._connector = Connector(
                parameters, application_name="runtime", timeout=CONNECT_TIMEOUT, needs_primary=True
            )
        except BadParameter as error:
            raise StoreError(str(error)) from None
        self.name = f"postgresql://{parameters['host']}/{parameters['dbname']}".rstrip("/")
        self.schema = schema
        self.is_pooled = False

    async def open(self, settings: Mapping[str, str] = {}) -> Connection:
        """Connect. A pooler's sessions are shared, so only a direct one gets any settings."""
        # Cancelled in its handshake, asyncpg leaves an error for the host's loop to report.
        opening = asyncio.ensure_future(self._open(settings))
        try:
            return await asyncio.shield(opening)
        except asyncio.CancelledError:
            opening.add_done_callback(_discard)
            raise

    async def _open(self, settings: Mapping[str, str]) -> Connection:
        try:
            connection = await self._dial()
            async with asyncio.timeout(CONNECT_TIMEOUT):
                if self.is_pooled or await self._configure(connection, settings):
                    return connection
            self.is_pooled = True
            return await self._dial()
        except TimeoutError:
            raise StoreUnavailable(f"{self.name} does not answer. Is it reachable?") from None
        except (BadParameter, asyncpg.ClientConfigurationError) as error:
            raise StoreError(f"{self.name} cannot be used: {error}") from None
        except (ValueError, OverflowError, IndexError):
            raise StoreError(BAD_URL) from None
        except (asyncpg.PostgresError, *_BROKEN) as error:
            raise self.translated(error) from None

    async def _dial(self) -> Connection:
        connection = await self._connector.connect(
            statement_cache_size=0 if self.is_pooled else 256,
            max_cached_statement_lifetime=0,
            max_cacheable_statement_size=0,
        )
        if (version := connection.get_server_version().major) < OLDEST_VERSION:
            connection.terminate()
            raise StoreError(
                f"{self.name} is PostgreSQL {version}, which is too old for the store. "
                f"Upgrade it to {OLDEST_VERSION} or later."
            )
        return connection

    async def _configure(self, connection: Connection, settings: Mapping[str, str]) -> bool:
        """Apply settings if the session is our own, else close it. A pooler makes up its pid."""
        chosen = {**_SESSION_SETTINGS, **settings}
        if connection.get_server_version().major < 14:
            del chosen["idle_session_timeout"]
        if self.schema is not None:
            chosen["search_path"] = quoted(self.schema)
        calls = ", ".join(f"set_config('{k}', {_literal(v)}, false)" for k, v in chosen.items())
        is_direct = False
        try:
            pid = connection.get_server_pid()
            status = await connection.execute(f"SELECT {calls} WHERE pg_backend_pid() = {pid}")
            is_direct = status == "SELECT 1"
        finally:
            if not is_direct:
                connection.terminate()
        return is_direct

    @contextlib.asynccontextmanager
    async def transaction(
        self, connection: Connection, idle: float = IDLE_IN_TRANSACTION
    ) -> AsyncIterator[None]:
        """A transaction that the server ends if we freeze. If it fails, `run` hangs up."""
        begin = f"BEGIN ISOLATION LEVEL {_ISOLATION}"
        begin += f"; SET LOCAL idle_in_transaction_session_timeout = {int(idle * 1000)}"
        if self.schema is not None:
            begin += f"; SET LOCAL search_path = {quoted(self.schema)}"
        await connection.execute(begin)
        yield
        await connection.execute("COMMIT")

    async def run(
        self, connection: Connection, work: Callable[[Connection], Awaitable[T]], timeout: float
    ) -> T:
        """Do work within a time. The connection is closed unless it is surely fit for more."""
        is_fit = False
        try:
            async with asyncio.timeout(timeout):
                result = await _until_serialized(work, connection)
            is_fit = True
            return result
        except TimeoutError:
            raise Silent(f"{self.name} gave no answer within {timeout:.3g} s.") from None
        except (asyncpg.PostgresError, *_BROKEN) as error:
            ours = self.translated(error)
            is_fit = isinstance(ours, BatchRefused) and not connection.is_in_transaction()
            raise ours from error
        finally:
            if not is_fit:
                connection.terminate()

    def translated(self, error: Exception) -> StoreError:
        state = getattr(error, "sqlstate", None) or ""
        cause = str(error).partition("\n")[0].rstrip(".")  # Further lines quote the row.
        if state.startswith(_BAD_VALUE):
            return BatchRefused(f"{self.name} does not accept a value: {cause}.")
        if state.startswith(_PASSING) or isinstance(error, _BROKEN):
            return StoreUnavailable(f"{self.name} cannot be used now: {cause}.")
        return StoreError(f"{self.name} cannot be used: {cause}.")


class Pool:
    """A few connections, opened when first needed."""

    def __init__(self, server: Server, size: int) -> None:
        self._server = server
        self._idle: list[Connection] = []
        self._places = asyncio.Semaphore(size)
        self._closed = False

    async def run(self, work: Callable[[Connection], Awaitable[T]], timeout: float) -> T:
        async with self._places:
            connection = await self._take()
            try:
                return await self._server.run(connection, work, timeout)
            except StoreUnavailable:
                self.drop_idle()  # What broke one has most likely broken them all.
                raise
            finally:
                self._idle.append(connection)
                if self._closed:
                    self.drop_idle()

    async def _take(self) -> Connection:
        if self._closed:
            raise StoreError(f"{self._server.name} was closed. Connect again.")
        while self._idle:
            if not (connection := self._idle.pop()).is_closed():
                return connection
        return await self._server.open()

    def drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().terminate()

    def close(self) -> None:
        self._closed = True
        self.drop_idle()
