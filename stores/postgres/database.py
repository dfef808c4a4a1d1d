"""The store in PostgreSQL: pools for readers and writers, a listener, and the leader's session."""

from __future__ import annotations

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import asyncpg

from runtime.stores import migrations
from runtime.stores.background import in_background, wait_at_most
from runtime.stores.database import ASIDE_READERS, Database, Page, Seat, Statement
from runtime.stores.dialect import listed, quoted
from runtime.stores.errors import StoreError, StoreUnavailable, TooSlow
from runtime.stores.migration_progress import Progress, reported
from runtime.stores.postgres import statement
from runtime.stores.postgres.connections import Connection, Pool, Server, Silent
from runtime.stores.postgres.statement import CHANNEL, PostgresDialect, numbered, pieces, write_of
from runtime.stores.table import Batch, Table, Values
from runtime.stores.tables import TABLES
from runtime.stores.tables.system import FORMAT, LEASE

# A connection that the network drops in silence shows only by giving no answer.
QUICK_ANSWER = 4.0
SLOW_ANSWER = 60.0
BULK_TIME = 24 * 3600.0
SLOWEST_BYTES_A_SECOND = 5e6

SLOW_POLL = 5.0
POOLED_POLL = 0.2  # A pooler in transaction mode delivers no notifications.
RECONNECT_PAUSE = 0.15
LOCK_TURN = 0.5  # A migration that waits for a lock holds others up, so it waits only in turns.

_MIGRATION_LOCK = int.from_bytes(b"runtime")
# A migration outlasts the server's limits, but not its client. Not every server has each setting.
_MIGRATION_SETTINGS = "; ".join(
    f"DO $$ BEGIN SET LOCAL {setting}; "
    "EXCEPTION WHEN undefined_object OR invalid_parameter_value THEN END $$"
    for setting in (
        "statement_timeout = 0",
        "lock_timeout = 0",
        "transaction_timeout = 0",
        "client_connection_check_interval = 1000",
    )
)
_SERVER_LIFE = f"{PostgresDialect.up_since}::text"

# The leader's statements reach rows by key. They are planned once, perhaps while tables are empty.
_LEADER_SETTINGS = {
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
}


def _ours_among(names: set[str | None]) -> set[str]:
    return {table.name for table in TABLES if table.name in names}


class Postgres(Database):
    """Owns the connections to a PostgreSQL store."""

    dialect = PostgresDialect()
    time_to_return = 0.6

    def __init__(self, url: str, schema: str | None) -> None:
        super().__init__()
        if schema is not None and not (0 < len(schema.encode()) < 64 and schema.isprintable()):
            raise StoreError(f"The db_schema {schema!r} must be a name of 1 to 63 bytes.")
        self.server = Server(url, schema)
        self.name = self.server.name + (f" (schema {schema})" if schema else "")
        self.schema = schema or ""  # If not given, `prepare` finds the connection's default.
        self.seats: set[PostgresSeat] = set()
        self._readers = Pool(self.server, 4)
        self._aside = Pool(self.server, ASIDE_READERS)
        self._writers = Pool(self.server, 2)

    async def prepare(self, create: bool) -> None:
        if await self._readers.run(lambda c: self._plan(c, create), SLOW_ANSWER):
            async with reported(self.name, self.found_format) as progress:
                await self._readers.run(partial(self._make_current, create, progress), BULK_TIME)

    async def _make_current(self, create: bool, progress: Progress, connection: Connection) -> None:
        async with self.server.transaction(connection, SLOW_ANSWER):
            await connection.execute(_MIGRATION_SETTINGS)
            await connection.execute(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            statements = await self._plan(connection, create)
            if self.found_format is None:
                await connection.execute("; ".join(statements))
            elif statements:
                await self._lock_tables(connection)
                for sql in progress.steps(statements):
                    await connection.execute(sql)

    async def _lock_tables(self, connection: Connection) -> None:
        """All at once, so that no deadlock with an older process undoes a migration half way."""
        ours = _ours_among(await self._relations(connection))
        tables = listed(sorted(ours - {FORMAT.name}))  # Processes that start read the format.
        await connection.execute("SAVEPOINT unlocked")
        while True:
            try:
                await connection.execute(
                    f"SET LOCAL lock_timeout = {LOCK_TURN * 1000:.0f}; "
                    f"LOCK TABLE {LEASE.name}, {tables}; SET LOCAL lock_timeout = 0"
                )
                return
            except (asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError):
                await connection.execute("ROLLBACK TO unlocked")
            await asyncio.sleep(LOCK_TURN)

    async def _relations(self, connection: Connection) -> set[str | None]:
        """Empty if there is no schema. An empty schema gives None."""
        rows = await connection.fetch(
            "SELECT relname::text FROM pg_namespace n LEFT JOIN pg_class ON relnamespace = n.oid "
            "WHERE nspname = $1",
            self.schema,
        )
        return {name for (name,) in rows}

    async def _plan(self, connection: Connection, create: bool) -> list[str]:
        self.schema = self.schema or await connection.fetchval("SELECT current_schema()")
        if not self.schema:
            raise StoreError(f"{self.name} has no default schema for this user. Set db_schema.")
        present = await self._relations(connection)
        if FORMAT.name in present:
            found = await connection.fetchval(f"TABLE {quoted(self.schema)}.{FORMAT.name}")
            self.found_format = found
            return migrations.upgrade(self.dialect, self.name, found, allowed=self.may_upgrade)
        if taken := _ours_among(present):
            raise migrations.foreign(self.name, taken, "Set db_schema to keep ours apart.")
        if not create:
            raise migrations.missing(self.name)
        schema = [] if present else [f"CREATE SCHEMA {quoted(self.schema)}"]
        return schema + migrations.creation(self.dialect)

    async def fetch(self, sql: str, *args: Any) -> list[Values]:
        async def read(connection: Connection) -> list[Values]:
            if self.server.is_pooled and self.server.schema:
                async with self.server.transaction(connection, SLOW_ANSWER):
                    return list(map(tuple, await connection.fetch(numbered(sql), *args)))
            return list(map(tuple, await connection.fetch(numbered(sql), *args)))

        try:
            return await self._readers.run(read, QUICK_ANSWER)
        except StoreUnavailable:
            self._writers.drop_idle()
            return await self._readers.run(read, SLOW_ANSWER)  # On a new connection.

    async def fetch_aside(self, sql: str, *args: Any, seconds: float) -> list[Values]:
        limits = f"SET TRANSACTION READ ONLY; SET LOCAL statement_timeout = {int(seconds * 1000)}"

        async def read(connection: Connection) -> list[Values]:
            async with self.server.transaction(connection, SLOW_ANSWER):
                await connection.execute(limits)
                try:
                    return list(map(tuple, await connection.fetch(numbered(sql), *args)))
                except asyncpg.QueryCanceledError:
                    raise TooSlow from None

        return await self._aside.run(read, seconds + QUICK_ANSWER)

    async def write(self, batch: Batch) -> None:
        await self._writers.run(*self.writing(batch, 4 * QUICK_ANSWER))

    async def rehearse(self, batch: Batch) -> None:
        async def undone(connection: Connection) -> None:
            async with self.server.transaction(connection, SLOW_ANSWER):
                await connection.execute("SAVEPOINT rehearsal")
                for piece in pieces(batch):
                    part = write_of(piece, self.schema)
                    await connection.fetch(part.sql, *part.args)
                await connection.execute("ROLLBACK TO rehearsal")

        await self._writers.run(undone, BULK_TIME)

    def writing(
        self, batch: Batch, patience: float, fence: str = "", args: Sequence[Any] = ()
    ) -> tuple[Callable[[Connection], Awaitable[bool]], float]:
        """The work that writes a batch and tells if it passed the fence, and its time limit."""
        whole = write_of(batch, self.schema, fence, args)
        timeout = patience + whole.payload / SLOWEST_BYTES_A_SECOND

        async def at_once(connection: Connection) -> bool:
            return bool(await connection.fetch(whole.sql, *whole.args))

        async def in_pieces(connection: Connection) -> bool:
            async with self.server.transaction(connection, timeout):
                for at, piece in enumerate(pieces(batch)):
                    part = write_of(piece, self.schema, *(("", ()) if at else (fence, args)))
                    if not await connection.fetch(part.sql, *part.args):
                        return False
            return True

        return (at_once if whole.payload <= statement.LARGEST_STATEMENT else in_pieces), timeout

    async def transact(self, statements: Sequence[Statement]) -> list[int]:
        async def run_all(connection: Connection) -> list[int]:
            async with self.server.transaction(connection):
                tags = [await connection.execute(numbered(sql), *args) for sql, args in statements]
            counts = [tag.rpartition(" ")[2] for tag in tags]
            return [int(count) if count.isdigit() else 0 for count in counts]

        return await self._writers.run(run_all, SLOW_ANSWER)

    async def load(
        self, tables: Sequence[Table[Any]], pages: AsyncIterator[Page]
    ) -> dict[str, int]:
        """Fill empty tables in one transaction, and return the rows of each."""
        names = ", ".join(quoted(table.name) for table in tables)

        async def fill(connection: Connection) -> dict[str, int]:
            counts = Counter[str]()
            async with self.server.transaction(connection, SLOW_ANSWER):
                await connection.execute(f"LOCK lease, {names} IN EXCLUSIVE MODE")
                for table in tables:
                    if await connection.fetch(f"SELECT FROM {table.name} LIMIT 1"):
                        raise StoreError(
                            f"{self.name} is not empty: {table.name} has rows. "
                            "Use a new database or schema."
                        )
                async for table, rows in pages:
                    await connection.copy_records_to_table(
                        table.name, records=rows, columns=table.columns, schema_name=self.schema
                    )
                    counts[table.name] += len(rows)
                await connection.execute(f"ANALYZE {names}")
            return dict(counts)

        return await self._writers.run(fill, BULK_TIME)

    def seat(self, duration: float, renew: Callable[[], Awaitable[None]]) -> Seat:
        return PostgresSeat(self, duration, renew)

    async def has_vanished(self, sign: str) -> bool:
        if not sign:
            return False
        life, pid = sign.split()
        # A restart of the server ends every session, and says nothing about their clients.
        gone = f"SELECT 1 WHERE {_SERVER_LIFE} = ? AND NOT EXISTS (SELECT pg_stat_get_activity(?))"
        return bool(await self.fetch(gone, life, int(pid)))

    def drop_idle(self) -> None:
        self._readers.drop_idle()
        self._aside.drop_idle()
        self._writers.drop_idle()

    async def close(self) -> None:
        self._readers.close()
        self._aside.close()
        self._writers.close()
        for seat in list(self.seats):
            await seat.close()
        await super().close()

    async def _watch(self) -> None:
        while True:
            if not self.server.is_pooled:
                with contextlib.suppress(StoreError):  # Those who read and write report it.
                    await self._listen()
            await asyncio.sleep(POOLED_POLL)
            self._hints.ring()

    async def _listen(self) -> None:
        def notified(_connection: object, _pid: int, _channel: str, schema: object) -> None:
            if schema == self.schema:
                self._hints.ring()

        connection, ended = await self.server.open(), asyncio.Event()
        try:
            connection.add_termination_listener(lambda _: ended.set())
            await self.server.run(
                connection, lambda c: c.add_listener(CHANNEL, notified), QUICK_ANSWER
            )
            while True:
                self._hints.ring()
                await wait_at_most(SLOW_POLL, ended)
                await self.server.run(connection, lambda c: c.execute("SELECT"), QUICK_ANSWER)
        except Silent:
            self.drop_idle()
        finally:
            connection.terminate()


class PostgresSeat(Seat):
    """A session of the leader's own. On a direct connection, that session is its sign of life."""

    def __init__(self, db: Postgres, duration: float, renew: Callable[[], Awaitable[None]]) -> None:
        self.sign = "''" if db.server.is_pooled else f"{_SERVER_LIFE} || ' ' || pg_backend_pid()"
        self._db = db
        self._renew = renew
        # Short enough to replace a silent connection before the lease runs out.
        self._least_patience = self._patience = min(QUICK_ANSWER, max(duration / 3, 1.0))
        self._connection: Connection | None = None
        self._returning: asyncio.Task[None] | None = None
        db.seats.add(self)

    async def apply(self, change: str, args: Sequence[Any], batch: Batch) -> bool:
        patience = self._patience if batch else self._least_patience
        work, timeout = self._db.writing(batch, patience, change, args)
        connection = self._connection
        if connection is None or connection.is_closed():
            connection = await self._connect()
        try:
            applied = await self._db.server.run(connection, work, timeout)
        except Silent:
            if batch:
                self._patience *= 2  # So that a server that is only slow gets to finish.
            self._db.drop_idle()
            raise
        if batch:
            self._patience = self._least_patience
        return applied

    async def _connect(self) -> Connection:
        connection = await self._db.server.open(_LEADER_SETTINGS)
        if self not in self._db.seats:
            connection.terminate()
            raise StoreError(f"{self._db.name} was closed. Connect again.")
        connection.add_termination_listener(self._dropped)
        self._connection = connection
        return connection

    def _dropped(self, _connection: object) -> None:
        if self in self._db.seats and (self._returning is None or self._returning.done()):
            self._returning = in_background(self._return(), "runtime lease reconnection")

    async def _return(self) -> None:
        """Show a new session before anyone takes the end of the old one for our death."""
        while self in self._db.seats:
            try:
                return await self._renew()
            except StoreUnavailable:
                await asyncio.sleep(RECONNECT_PAUSE)
            except StoreError:
                return  # The leader's next commit or renewal meets the same error.

    async def close(self) -> None:
        self._db.seats.discard(self)
        if self._returning and self._returning is not asyncio.current_task():
            self._returning.cancel()
        if self._connection:
            self._connection.terminate()
