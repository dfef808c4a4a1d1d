"""Takes a whole database somewhere else: to a backup file, to PostgreSQL, or to a newer format."""

from __future__ import annotations

import asyncio
import contextlib
import os
import secrets
from pathlib import Path

from runtime.stores.database import Database, connect
from runtime.stores.errors import StoreError
from runtime.stores.files import create_private, sync
from runtime.stores.lease import Lease, leader
from runtime.stores.migrations import current_format
from runtime.stores.tables import TABLES, system

COPY_LEASE = 24 * 3600.0  # Never renewed. If the copy dies, its file lock tells.


async def migrate(url: str, schema: str | None = None) -> tuple[int | None, int]:
    """Make or upgrade a database. Returns its format before, None if it was new, and after."""
    db = await connect(url, schema)
    await db.close()
    return db.found_format, current_format()


async def backup(db: Database, path: str | os.PathLike[str]) -> None:
    """Write a SQLite database as it is at one moment to a new file. Writers carry on."""
    from runtime.stores.sqlite.database import SQLite

    if not isinstance(db, SQLite):
        raise StoreError(f"{db.name} is not a SQLite database. Back it up with pg_dump.")
    target = Path(path).absolute()
    if os.path.lexists(target):
        raise StoreError(f"{target} exists. Give the backup a new name.")
    partial = Path(f"{target}.{secrets.token_hex(4)}.partial")
    create_private(partial)
    try:
        await db.save_as(partial)
        await asyncio.to_thread(_publish, partial, target)
    finally:
        partial.unlink(missing_ok=True)


def _publish(partial: Path, target: Path) -> None:
    try:
        sync(partial)
        partial.rename(target)
        sync(target.parent)
    except OSError as error:
        raise StoreError(f"{target} cannot be written: {error}.") from error


async def copy(source: Database, target: Database) -> dict[str, int]:
    """Copy a SQLite database to an empty PostgreSQL one, all or nothing. Returns rows by table."""
    from runtime.stores.postgres.database import Postgres
    from runtime.stores.sqlite.database import SQLite

    if not (isinstance(source, SQLite) and isinstance(target, Postgres)):
        raise StoreError(
            f"Copying goes from SQLite to PostgreSQL, not from {source.name} to {target.name}."
        )
    if await leader(target):
        raise await _in_use(target)
    lease = await Lease.acquire(source, "runtime db copy", COPY_LEASE)
    if lease is None:
        raise await _in_use(source)
    tables = [table for table in TABLES if table not in system.TABLES]
    try:
        async with contextlib.aclosing(source.dump(tables)) as pages:
            return await target.load(tables, pages)
    finally:
        await lease.release()


async def _in_use(db: Database) -> StoreError:
    who = await leader(db)
    process = f" (process {who.pid} on {who.host})" if who else ""
    return StoreError(f"A scheduler is running on {db.name}{process}. Stop it before copying.")
