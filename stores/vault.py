"""Variables and connections, encrypted at rest."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterable
from typing import TypeVar

from msgspec import Struct, msgpack

from runtime.sdk import masking
from runtime.stores.database import Database
from runtime.stores.errors import BatchRefused, StoreError
from runtime.stores.keys import HOW_TO_MAKE, Key, keys_in_file, parse_keys
from runtime.stores.table import Batch, Table
from runtime.stores.tables.secrets import CONNECTION, VARIABLE, SecretRow
from runtime.triggers.host import ConnectionData

S = TypeVar("S", bound=Struct)


class VariableData(Struct, omit_defaults=True):
    key: str
    value: str
    description: str | None = None


class Vault:
    """`secret_key` may list several keys with commas: the first encrypts, and all decrypt."""

    def __init__(self, db: Database, secret_key: str | None) -> None:
        self._db = db
        self._supplied = parse_keys(secret_key, "The setting secret_key") if secret_key else {}
        self._keys = self._supplied

    async def check(self) -> None:
        """Raise `StoreError` unless every stored secret can be read."""
        await self._require(
            "SELECT fingerprint FROM variable UNION SELECT fingerprint FROM connection"
        )

    async def get_variable(self, key: str) -> str | None:
        found = await self._read(VARIABLE, VariableData, "WHERE name = ?", key)
        return found[0].value if found else None

    async def set_variable(self, key: str, value: str, description: str | None = None) -> None:
        await self.set_many(variables=[VariableData(key, value, description)])

    async def delete_variable(self, key: str) -> bool:
        return await self._delete(VARIABLE, key)

    async def list_variables(self) -> list[VariableData]:
        return await self._read(VARIABLE, VariableData, "ORDER BY name")

    async def variable_stamps(self) -> dict[str, float]:
        """When each variable was last set. Needs no key."""
        return dict(await self._db.fetch("SELECT name, updated_at FROM variable"))

    async def get_connection(self, conn_id: str) -> ConnectionData | None:
        found = await self._read(CONNECTION, ConnectionData, "WHERE name = ?", conn_id)
        return found[0] if found else None

    async def set_connection(self, connection: ConnectionData) -> None:
        await self.set_many(connections=[connection])

    async def delete_connection(self, conn_id: str) -> bool:
        return await self._delete(CONNECTION, conn_id)

    async def list_connections(self) -> list[ConnectionData]:
        return await self._read(CONNECTION, ConnectionData, "ORDER BY name")

    async def set_many(
        self, variables: Iterable[VariableData] = (), connections: Iterable[ConnectionData] = ()
    ) -> None:
        """Store all or none. Of two with one name, the later counts."""
        secrets = {(VARIABLE, v.key): _packed(v.key, v) for v in variables}
        secrets |= {(CONNECTION, c.conn_id): _packed(c.conn_id, c) for c in connections}
        if not secrets:
            return
        key, batch, now = await self._writing_key(), Batch(), time.time()
        for (table, name), data in secrets.items():
            batch.put(table, SecretRow(name, key.encrypt(data), key.fingerprint, now))
        batch.notify = True
        await self._db.write(batch)

    async def mask_all(self) -> None:
        """Teach this process the stored secrets, so that it hides them wherever they turn up."""
        for variable in await self.list_variables():
            masking.add_variable(variable.key, variable.value)
        for connection in await self.list_connections():
            masking.add_connection(connection)

    async def rotate(self) -> int:
        """Encrypt with the first key all that is under another, and return how many that was."""
        await self.check()
        updates = []
        for table in (VARIABLE, CONNECTION):
            # Matching the old token leaves alone a secret that is set meanwhile.
            sql = f"UPDATE {table.name} SET token = ?, fingerprint = ? WHERE name = ? AND token = ?"
            for row in await self._db.select(table):
                data = await self._decrypted(table, row)
                key = next(iter(self._keys.values()))
                if row.fingerprint != key.fingerprint:
                    updates.append((sql, (key.encrypt(data), key.fingerprint, row.name, row.token)))
        return sum(await self._db.transact(updates))

    async def _read(
        self, table: Table[SecretRow], kind: type[S], clause: str, *args: str
    ) -> list[S]:
        rows = await self._db.select(table, clause, *args)
        return [msgpack.decode(await self._decrypted(table, row), type=kind) for row in rows]

    async def _decrypted(self, table: Table[SecretRow], row: SecretRow) -> bytes:
        data = (await self._key(row.fingerprint)).decrypt(row.token)
        if data is None:
            raise StoreError(f"The stored {table.name} {row.name!r} is damaged. Set it again.")
        return data

    async def _delete(self, table: Table[SecretRow], name: str) -> bool:
        if not await self._db.fetch(f"SELECT 1 FROM {table.name} WHERE name = ?", name):
            return False
        batch = Batch()
        batch.delete(table, name=name)
        batch.notify = True
        await self._db.write(batch)
        return True

    async def _writing_key(self) -> Key:
        # One secret of each kind shows that we have the database's key, and adds no second one.
        for table in (VARIABLE, CONNECTION):
            await self._require(f"SELECT fingerprint FROM {table.name} LIMIT 1")
        if not self._keys:
            await self._read_key_file(create=True)
        if not self._keys:
            raise StoreError(
                f"Storing a secret in {self._db.name} needs a key that all its processes share. "
                f"Set RUNTIME_SECRET_KEY. {HOW_TO_MAKE}"
            )
        return next(iter(self._keys.values()))

    async def _require(self, fingerprints: str) -> None:
        for (fingerprint,) in await self._db.fetch(fingerprints):
            await self._key(fingerprint)

    async def _key(self, fingerprint: str) -> Key:
        if fingerprint not in self._keys:
            await self._read_key_file(create=False)
        if fingerprint in self._keys:
            return self._keys[fingerprint]
        problem = "the wrong secret key" if self._keys else "no secret key"
        unset = "unset it and " if self._supplied else ""
        in_file = f", or {unset}put that key in {self._db.key_file}" if self._db.key_file else ""
        raise StoreError(
            f"This process has {problem} for the secrets in {self._db.name}. Set "
            f"RUNTIME_SECRET_KEY to the key with the fingerprint {fingerprint}{in_file}."
        )

    async def _read_key_file(self, create: bool) -> None:
        if self._db.key_file and not self._supplied:
            self._keys = await asyncio.to_thread(keys_in_file, self._db.key_file, create=create)


def _packed(name: str, secret: Struct) -> bytes:
    """Struct fields are not checked when set, and a wrong one would make the secret unreadable."""
    try:
        data = msgpack.encode(secret)
        msgpack.decode(data, type=type(secret))
    except (TypeError, ValueError, OverflowError) as error:
        cause = "it is not valid Unicode" if isinstance(error, UnicodeError) else error
        raise BatchRefused(f"{name!r} cannot be stored: {cause}.") from None
    return data
