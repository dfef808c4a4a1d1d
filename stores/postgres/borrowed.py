"""Writes a command through an application's own connection, as a part of its transaction."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import asyncpg

from runtime.errors import InvalidInput
from runtime.stores.calling_thread import on_calling_thread
from runtime.stores.dialect import quoted
from runtime.stores.postgres.database import Postgres
from runtime.stores.postgres.statement import CHANNEL, numbered
from runtime.stores.table import Values
from runtime.stores.tables.commands import COMMAND, CommandRow

# Any user may ask this, and no two databases answer alike, whatever route leads to them.
# A float would be written with as many digits as each connection's settings say.
_STARTED = "to_char(pg_postmaster_start_time() AT TIME ZONE 'UTC', 'YYYYMMDDHH24MISSUS')"
_IDENTITY = f"current_database() || ' ' || {_STARTED}"

Fetcher = Callable[[Any, str, Values], Awaitable[Values]]
"""Runs SQL on a connection of one library, and gives its one row."""

_identities: WeakKeyDictionary[Postgres, str] = WeakKeyDictionary()


async def post_command(db: Postgres, connection: object, row: CommandRow) -> int:
    """Return the id of the transaction. The row is new, so nobody waits for its lock.

    An error of the connection is raised as its library raises it.
    """
    fetch = await _fetcher_for(connection)
    identity, transaction = await fetch(connection, f"SELECT {_IDENTITY}, txid_current()", ())
    if identity != _identities.get(db):  # The server may have restarted since we asked.
        [(_identities[db],)] = await db.fetch(f"SELECT {_IDENTITY}")
    if identity != _identities[db]:
        raise InvalidInput(
            f"The connection is to another database than the runtime's, {db.name}. "
            "Keep both in one database, with the db_schema setting to hold them apart."
        )
    insert = (
        f"INSERT INTO {quoted(db.schema)}.command (id, at, body) VALUES (?, ?, ?) "
        f"RETURNING CAST(pg_notify('{CHANNEL}', ?) AS text)"
    )
    await fetch(connection, insert, (row.id, row.at, row.body, db.schema))
    return int(transaction)


async def fate_of(db: Postgres, transaction: int, command_id: str) -> tuple[bool, bool, Any]:
    """At one instant: whether the transaction is over, the command is stored, and its reply."""
    [(is_over, stored_id, reply)] = await db.fetch(
        "SELECT txid_visible_in_snapshot(?, txid_current_snapshot()), id, reply "
        "FROM (SELECT 1) one LEFT JOIN command ON id = ?",
        transaction,
        command_id,
    )
    return is_over, stored_id is not None, reply


async def open_commands_with(db: Postgres, text: str) -> list[CommandRow]:
    """Those that have no reply, and the text somewhere in them. The oldest comes first."""
    clause = "WHERE reply IS NULL AND position(CAST(? AS bytea) IN body) > 0 ORDER BY at"
    return await db.select(COMMAND, clause, text.encode())


async def _fetcher_for(connection: Any) -> Fetcher:
    if isinstance(connection, asyncpg.Connection):  # So is one from a pool.
        return _fetch_with_asyncpg
    if _is_of(connection, "sqlalchemy", "django", "psycopg", "psycopg2"):
        if (vendor := await _call(_vendor, connection)) == "postgresql":
            is_of_sqlalchemy = _is_of(connection, "sqlalchemy")
            return _fetch_with_sqlalchemy if is_of_sqlalchemy else _fetch_with_cursor
        if vendor:
            raise InvalidInput(
                f"The connection is to {vendor}. Give one to the runtime's own database."
            )
    raise InvalidInput(
        f"connection is of the type {type(connection).__name__}. Give the asyncpg, psycopg or "
        "Django connection, or the SQLAlchemy connection or session, that has the transaction."
    )


def _vendor(connection: Any) -> str | None:
    """Its kind of database. None for what has no transaction, such as an engine or a cursor."""
    if not hasattr(connection, "commit"):
        return None
    if _is_of(connection, "sqlalchemy"):  # A session, plain or scoped, has a bind.
        bind = connection.get_bind() if hasattr(connection, "get_bind") else connection
        return bind.dialect.name if hasattr(bind, "dialect") else None
    return getattr(connection, "vendor", "postgresql") if hasattr(connection, "cursor") else None


async def _fetch_with_asyncpg(connection: Any, sql: str, args: Values) -> Values:
    return tuple(await connection.fetchrow(numbered(sql), *args))


async def _fetch_with_sqlalchemy(connection: Any, sql: str, args: Values) -> Values:
    text = sys.modules["sqlalchemy"].text(re.sub(r'("[^"]*")|\$(\d)', _named, numbered(sql)))
    result = await _call(connection.execute, text, {f"p{n}": arg for n, arg in enumerate(args, 1)})
    return tuple(await _call(result.one))


async def _fetch_with_cursor(connection: Any, sql: str, args: Values) -> Values:
    escaped = numbered(sql).replace("%", "%%")
    spelled = re.sub(r'("[^"]*")|\$\d', lambda match: match[1] or "%s", escaped)
    cursor = await _call(lambda: connection.cursor())  # Django's proxy looks at the thread.
    try:
        await _call(cursor.execute, spelled, args)
        row = await _call(cursor.fetchone)
    finally:
        await _call(cursor.close)
    return tuple(row.values() if isinstance(row, Mapping) else row)


async def _call(function: Callable[..., Any], *args: Any) -> Any:
    """Of a library's blocking form or its async one.

    On `SyncClient`'s thread, a scoped session would be another one, which nobody commits. And one
    that waits for its pool would hold up the callers that have the pool's connections.
    """
    result = await on_calling_thread(partial(function, *args))
    return await result if inspect.isawaitable(result) else result


def _is_of(value: object, *packages: str) -> bool:
    return any(each.__module__.partition(".")[0] in packages for each in type(value).__mro__)


def _named(match: re.Match[str]) -> str:
    """A placeholder as SQLAlchemy spells it. A colon in a quoted name must not pass for one."""
    return match[1].replace(":", r"\:") if match[1] else f":p{match[2]}"
