"""Triggers that wait on a user's database: for a query's answer, or for a PostgreSQL NOTIFY."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from runtime.triggers.base import BaseEventTrigger, TriggerEvent
from runtime.triggers.host import ConnectionData, current_host
from runtime.triggers.polling import PollingTrigger
from runtime.triggers.sql_client import Parameters, Rows, connect_postgres, run_sql

if TYPE_CHECKING:
    import asyncpg

RECONNECT_DELAY = 1.0
PING_INTERVAL = 30.0
"""A connection that was dropped silently looks just like a quiet one, until it is used."""


def holds(rows: Rows) -> bool:
    """Whether there is a first cell, and it is not null, false, zero or empty."""
    return bool(rows and rows[0] and rows[0][0] and rows[0][0] != "0")


class SqlTrigger(PollingTrigger):
    """Fires with True when the query's first cell is true."""

    shareable = True

    def __init__(
        self, conn_id: str, sql: str, parameters: Parameters = None, poke_interval: float = 60.0
    ) -> None:
        super().__init__(poke_interval)
        self.conn_id = conn_id
        self.sql = sql
        self.parameters = parameters

    async def check(self) -> TriggerEvent | None:
        connection = await current_host.get().connection(self.conn_id)
        rows = await run_sql(connection, self.sql, self.parameters)
        return TriggerEvent(True) if holds(rows) else None


class PostgresNotifyTrigger(BaseEventTrigger):
    """Fires with the text of each NOTIFY on `channel`; given a `payload`, only for that text.

    PostgreSQL keeps no notification for a listener that is away. So `sql`, if given, is run each
    time listening begins, and a true first cell fires the trigger with None.
    """

    shareable = True

    def __init__(
        self,
        conn_id: str,
        channel: str,
        payload: str | None = None,
        sql: str | None = None,
        parameters: Parameters = None,
    ) -> None:
        self.conn_id = conn_id
        self.channel = channel
        self.payload = payload
        self.sql = sql
        self.parameters = parameters

    async def run(self) -> AsyncIterator[TriggerEvent]:
        import asyncpg

        passing = (
            OSError,
            asyncpg.PostgresConnectionError,
            asyncpg.OperatorInterventionError,
            asyncpg.TooManyConnectionsError,
        )
        host, was_away = current_host.get(), False
        while True:
            connection, tried_at = await host.connection(self.conn_id), host.now()
            try:
                db = await connect_postgres(connection)
                was_away = False
                async with aclosing(self._listen(db, connection)) as payloads:
                    async for payload in payloads:
                        yield TriggerEvent(payload)
            except passing as error:
                if not was_away:
                    self.log.warning("Not listening, until %r is back: %r", self.conn_id, error)
                was_away = True
            await host.sleep_until(tried_at + RECONNECT_DELAY)  # So at once, if it had lasted.

    async def _listen(
        self, db: asyncpg.Connection[Any], connection: ConnectionData
    ) -> AsyncGenerator[str | None]:
        inbox: asyncio.Queue[object] = asyncio.Queue()

        def receive(db: object, pid: int, channel: str, payload: object, /) -> None:
            if self.payload in (None, payload):
                inbox.put_nowait(payload)

        try:
            db.add_termination_listener(inbox.put_nowait)
            await db.add_listener(self.channel, receive)
            self.log.info("Listening on %r", self.channel)
            if self.sql and holds(await run_sql(connection, self.sql, self.parameters)):
                yield None
            while isinstance(payload := await _next_message(db, inbox), str):
                yield payload
            raise ConnectionResetError("The server closed the connection.")
        finally:
            db.terminate()


async def _next_message(db: asyncpg.Connection[Any], inbox: asyncio.Queue[object]) -> object:
    while True:
        try:
            async with asyncio.timeout(PING_INTERVAL):
                return await inbox.get()
        except TimeoutError:
            if not db.is_closed():
                await db.execute("SELECT 1", timeout=PING_INTERVAL)
