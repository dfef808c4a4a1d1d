"""Runs statements on a user's SQLite or PostgreSQL database, with values bound and never pasted.

On both, a dict binds to `:name` or `%(name)s`, and a list binds to `?`, `%s` or `$1`.
"""

from __future__ import annotations

import itertools
import json
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode
from uuid import UUID

from runtime.triggers.host import ConnectionData
from runtime.triggers.sql_text import BARE, split_statements, sql_spans

if TYPE_CHECKING:
    import asyncpg

Parameters = Mapping[str, Any] | Sequence[Any] | None
Rows = list[tuple[Any, ...]]

_NAMED = re.compile(r"%\((\w+)\)s|(?<![:\w\]]):([^\W\d]\w*)")
_POSITIONAL = (re.compile(r"(?<![\w$])\$(\d+)"), re.compile(r"(?<!%)%s\b"), re.compile(r"\?"))
_TEXT_TYPES = frozenset({"text", "varchar", "bpchar", "name", "unknown"})
_CASTS: dict[type, str] = {
    bool: "boolean",
    int: "bigint",
    float: "float8",
    Decimal: "numeric",
    bytes: "bytea",
    UUID: "uuid",
    datetime: "timestamptz",
    date: "date",
    time: "time",
    timedelta: "interval",
}


async def run_sql(
    connection: ConnectionData,
    statements: str | Sequence[str],
    parameters: Parameters = None,
    *,
    autocommit: bool = False,
    split: bool = True,
) -> Rows:
    """Run them all in one transaction, unless `autocommit`, and return the rows of the last."""
    kind = (connection.conn_type or "").lower().partition("+")[0]  # As in postgresql+psycopg2.
    if kind not in ("sqlite", "postgres", "postgresql"):
        raise ValueError(
            f"Connection {connection.conn_id!r} has the type {connection.conn_type!r}. "
            "SQL runs only on the types 'sqlite' and 'postgres'."
        )
    if isinstance(parameters, str | bytes):
        raise TypeError("The parameters of a statement must be a dict or a list, not a string.")
    texts = [statements] if isinstance(statements, str) else list(statements)
    if split:
        texts = [each for text in texts for each in split_statements(text, kind == "sqlite")]
    if not texts:
        raise ValueError("There is no statement to run: the SQL is empty, or only comments.")
    run = _run_on_sqlite if kind == "sqlite" else _run_on_postgres
    bound = [_Statement(text, parameters) for text in texts]
    if isinstance(parameters, Sequence):
        used = {key for statement in bound for key in statement.keys}
        if len(used) < len(parameters):
            raise ValueError(
                f"The SQL uses {len(used)} of its {len(parameters)} parameters. Each statement "
                "counts from the first: to give them different values, use $1 and $2, or names."
            )
    return await run(connection, bound, autocommit)


async def connect_postgres(connection: ConnectionData) -> asyncpg.Connection[Any]:
    """Open a connection. Its extras are libpq's options, such as `sslmode`, or server settings."""
    from runtime.triggers.postgres import Connector

    fields = {
        "host": connection.host,
        "port": connection.port,
        "user": connection.login,
        "password": connection.password,
        "dbname": connection.schema,
    }
    parameters = json.loads(connection.extra or "{}") | {k: v for k, v in fields.items() if v}
    connector = Connector(parameters, application_name="runtime task", timeout=60)
    # Named statements do not survive a pooler.
    return await connector.connect(statement_cache_size=0)


class _Statement:
    """One statement with the values that it uses, whichever way it marks their places."""

    def __init__(self, sql: str, parameters: Parameters) -> None:
        self.values: list[Any] = []
        self.keys: set[str | int] = set()
        self._pieces: list[str | int] = []
        spans = list(sql_spans(sql))
        bare = " ".join(text for place, text in spans if place == BARE)
        styles = (_NAMED,) if isinstance(parameters, Mapping) else _POSITIONAL
        style = next((style for style in styles if parameters and style.search(bare)), None)
        if style is None:
            self._pieces.append(sql)
            return
        doubles_percent = any(found[0].startswith("%") for found in style.finditer(bare))
        positions = itertools.count()
        for place, text in spans:
            done = 0
            for found in style.finditer(text) if place == BARE else ():
                self._add_text(text[done : found.start()], doubles_percent)
                self._add_value(found, parameters, next(positions))
                done = found.end()
            self._add_text(text[done:], doubles_percent)

    def text(self, mark: Callable[[int], str]) -> str:
        return "".join(piece if isinstance(piece, str) else mark(piece) for piece in self._pieces)

    def _add_text(self, text: str, doubles_percent: bool) -> None:
        self._pieces.append(text.replace("%%", "%") if doubles_percent else text)

    def _add_value(self, found: re.Match[str], parameters: Any, position: int) -> None:
        if found.re is _NAMED:
            key: Any = found[1] or found[2]
        else:
            key = int(found[1]) - 1 if found.re.groups else position
        try:
            self.values.append(parameters[key])
        except LookupError:
            raise ValueError(
                f"The statement uses the parameter {found[0]}, but no value was given for it."
            ) from None
        self.keys.add(key)
        self._pieces.append(len(self.values) - 1)


async def _run_on_sqlite(
    connection: ConnectionData, statements: list[_Statement], autocommit: bool
) -> Rows:
    import aiosqlite

    path = "/".join(filter(None, (connection.host, connection.schema)))
    if not path:
        raise ValueError(f"Connection {connection.conn_id!r} needs the file's path as its host.")
    options = json.loads(connection.extra or "{}")
    if options:
        path = f"file:{_escape_path(path)}?{urlencode(options)}"
    abandoned = threading.Event()
    async with aiosqlite.connect(path, uri=bool(options), timeout=30, isolation_level=None) as db:
        try:
            # Or a cancelled statement would run to its end, and closing would wait for it.
            await db.set_progress_handler(abandoned.is_set, 100_000)
            if len(statements) > 1 and not autocommit:
                await db.execute("BEGIN" if options.get("mode") == "ro" else "BEGIN IMMEDIATE")
            for statement in statements:
                values = [_for_sqlite(value) for value in statement.values]
                rows = await db.execute_fetchall(statement.text(lambda _: "?"), values)
            await db.commit()
        finally:
            abandoned.set()
    return [tuple(row) for row in rows]


def _escape_path(path: str) -> str:
    return path.replace("%", "%25").replace("?", "%3F").replace("#", "%23")


def _for_sqlite(value: Any) -> Any:
    return str(value) if isinstance(value, date | time | Decimal | UUID) else value


async def _run_on_postgres(
    connection: ConnectionData, statements: list[_Statement], autocommit: bool
) -> Rows:
    db = await connect_postgres(connection)
    try:
        async with nullcontext() if autocommit else db.transaction():
            for statement in statements:
                rows = await db.fetch(await _typed_text(db, statement), *statement.values)
    finally:
        await db.close(timeout=5)
    # asyncpg has a UUID class of its own, which nothing else would know.
    return [tuple(UUID(int=v.int) if isinstance(v, UUID) else v for v in row) for row in rows]


async def _typed_text(db: asyncpg.Connection[Any], statement: _Statement) -> str:
    """The statement with casts where a value's type is not the one that the server infers.

    asyncpg converts nothing, and a rendered template is text even where a date is wanted.
    """
    text = statement.text(lambda position: f"${position + 1}")
    if not statement.values:
        return text
    wanted = (await db.prepare(text, name="")).get_parameters()

    def mark(position: int) -> str:
        value, kind, plain = statement.values[position], wanted[position], f"${position + 1}"
        if isinstance(value, str) and kind.name not in _TEXT_TYPES:
            name, is_array, _ = kind.name.partition("[]")
            quoted = ".".join('"' + part.replace('"', '""') + '"' for part in (kind.schema, name))
            return f"({plain}::text::{quoted}{is_array})"
        if kind.name in _TEXT_TYPES:
            casts = (cast for cls, cast in _CASTS.items() if isinstance(value, cls))
            return next((f"({plain}::{cast})" for cast in casts), plain)
        return plain

    return statement.text(mark)
