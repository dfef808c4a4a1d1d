"""The key that signs workers' tokens, which all leaders of a database share."""

from __future__ import annotations

import asyncio
import os

from runtime.stores.database import Database
from runtime.stores.errors import StoreError
from runtime.stores.keys import Key, key_needed, keys_in_file, parse_keys
from runtime.stores.table import Batch
from runtime.stores.tables.workers import SIGNING_KEY, SigningKeyRow


async def signing_key(db: Database, secret_key: str | None) -> bytes:
    """It is made on first use, and stored encrypted. Raises `NoSecretKey`."""
    keys = await _secret_keys(db, secret_key)
    row = await db.one(SIGNING_KEY, "")
    found = _opened(row, keys) if row else None
    if (first := next(iter(keys.values()), None)) is None:
        if found:  # What format 1 sealed or signed with it must still open.
            return found
        raise key_needed("Storing arguments that hold a secret", db.name)
    if row is None:  # An adoption and the leader may both be here. The first to write wins.
        insert = f"INSERT INTO {SIGNING_KEY.name} VALUES (1, ?, ?) ON CONFLICT DO NOTHING"
        await db.transact([(insert, [first.fingerprint, first.encrypt(os.urandom(32))])])
        return await signing_key(db, secret_key)
    if found and row.fingerprint == first.fingerprint:
        return found
    found, batch = found or os.urandom(32), Batch()
    batch.put(SIGNING_KEY, SigningKeyRow(1, first.fingerprint, first.encrypt(found)))
    await db.write(batch)
    return found


async def stored_signing_key(db: Database, secret_key: str | None) -> bytes:
    """For a process that must change nothing."""
    row, keys = await db.one(SIGNING_KEY, ""), await _secret_keys(db, secret_key, create=False)
    if not (found := row and _opened(row, keys)):
        raise StoreError("It is encrypted. Give the deployment's key in RUNTIME_SECRET_KEY.")
    return found


async def _secret_keys(
    db: Database, secret_key: str | None, *, create: bool = True
) -> dict[str, Key]:
    if secret_key:
        return parse_keys(secret_key, "The setting secret_key")
    return await asyncio.to_thread(keys_in_file, db.key_file, create=create) if db.key_file else {}


def _opened(row: SigningKeyRow, keys: dict[str, Key]) -> bytes | None:
    if not row.fingerprint:  # Format 1 kept it in clear where there was no key.
        return row.secret
    return keys[row.fingerprint].decrypt(row.secret) if row.fingerprint in keys else None
