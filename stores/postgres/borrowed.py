"""Writes a command through an application's own connection, as a part of its transaction."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import asyncpg

from runtime.errors import InvalidInput
from runtime.stores.dialect import quoted
from runtime.stores.postgres.database import Postgres
from runtime.stores.postgres.statement import CHANNEL, numbered
from runtime.stores.tables.commands import CommandRow

# Any user may ask this, and no two databases answer alike, whatever route leads to them.
_IDENTITY = "current_database() || ' ' || date_part('epoch', pg_postmaster_start_time())"

_identities: WeakKeyDictionary[Postgres, str] = WeakKeyDictionary()


async def post_command(db: Postgres, connection: object, row: CommandRow) -> int:
    """Return the id of the transaction. The row is new, so nobody waits for its lock.

    An error of the connection is raised as its library raises it.
    """
    identity, transaction = await _fetch_row(connection, f"SELECT {_IDENTITY}, txid_current()")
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
    await _fetch_row(connection, insert, row.id, row.at, row.body, db.schema)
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


async def _fetch_row(connection: Any, sql: str, *args: Any) -> tuple[Any, ...]:
    if isinstance(connection, asyncpg.Connection):  # So is one from a pool.
        return tuple(await connection.fetchrow(numbered(sql), *args) or ())
    if _is_of(connection, "psycopg", "psycopg2") and hasattr(connection, "commit"):
        return await _fetch_with_psycopg(connection, sql, args)
    if _is_of(connection, "django"):  # Its proxy would give this thread another connection.
        raise InvalidInput("connection is Django's wrapper. Give `connection.connection`.")
    if not _is_of_sqlalchemy(connection):
        raise InvalidInput(
            f"connection is of the type {type(connection).__name__}. Give the asyncpg or psycopg "
            "connection, or the SQLAlchemy connection or session, that has the transaction."
        )
    named = re.sub(r'("[^"]*")|\$(\d)', _named, numbered(sql))
    text = sys.modules["sqlalchemy"].text(named)
    result = connection.execute(text, {f"p{at}": value for at, value in enumerate(args, 1)})
    return tuple((await _awaited(result)).one())


async def _fetch_with_psycopg(connection: Any, sql: str, args: tuple[Any, ...]) -> tuple[Any, ...]:
    escaped = numbered(sql).replace("%", "%%")
    spelled = re.sub(r'("[^"]*")|\$\d', lambda match: match[1] or "%s", escaped)
    cursor = connection.cursor()
    try:
        await _awaited(cursor.execute(spelled, args))
        row = await _awaited(cursor.fetchone())
    finally:
        await _awaited(cursor.close())
    return tuple(row.values() if isinstance(row, Mapping) else row)


async def _awaited(result: Any) -> Any:
    """Both libraries have a blocking form and an async one."""
    return await result if inspect.isawaitable(result) else result


def _is_of(value: object, *packages: str) -> bool:
    return any(each.__module__.partition(".")[0] in packages for each in type(value).__mro__)


def _named(match: re.Match[str]) -> str:
    """A placeholder as SQLAlchemy spells it. A colon in a quoted name must not pass for one."""
    return match[1].replace(":", r"\:") if match[1] else f":p{match[2]}"


def _is_of_sqlalchemy(connection: Any) -> bool:
    """A session, plain or scoped, or a connection to PostgreSQL. An engine has no transaction."""
    if not _is_of(connection, "sqlalchemy"):
        return False
    bind = connection.get_bind() if hasattr(connection, "get_bind") else connection
    if hasattr(bind, "dialect") and bind.dialect.name != "postgresql":
        raise InvalidInput(
            f"The connection is to {bind.dialect.name}. Give one to the runtime's own database."
        )
    return hasattr(connection, "execute") and hasattr(connection, "commit")
