"""Variables, connections and the files of versions, encrypted at rest."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from msgspec import Struct, msgpack

from runtime.sdk import masking
from runtime.sdk.protocol import SHARED
from runtime.sdk.spec import DEFAULT_PROJECT
from runtime.stores.database import Database, Statement
from runtime.stores.errors import BatchRefused, StoreError
from runtime.stores.keys import Key, key_needed, keys_in_file, parse_keys
from runtime.stores.queries.reader import in_lists
from runtime.stores.signing import signing_key
from runtime.stores.table import Batch, Table
from runtime.stores.tables.dags import FILE, SOURCE, FileRow
from runtime.stores.tables.secrets import (
    CONNECTION,
    EVERYWHERE,
    HIDDEN,
    VARIABLE,
    HiddenRow,
    SecretRow,
)
from runtime.stores.tables.workers import SIGNING_KEY
from runtime.triggers.host import ConnectionData

S = TypeVar("S", bound=Struct)

_ONE = "WHERE project = ? AND name = ?"
_ALL = "WHERE project = ? ORDER BY name"
_NEAREST = f"WHERE project IN (?, '{SHARED}') AND name = ? ORDER BY project DESC LIMIT 1"
_NEAREST_LAST = f"WHERE project IN (?, '{SHARED}') ORDER BY name, project"
_STAMPS = (
    "SELECT count(*), max(updated_at) FROM variable "
    "UNION ALL SELECT count(*), max(updated_at) FROM connection "
    f"UNION ALL SELECT count(*), max(cleaned_at) FROM hidden_text WHERE run = {EVERYWHERE}"
)


class VariableData(Struct, omit_defaults=True):
    """A variable as it is before encryption."""

    key: str
    value: str
    description: str | None = None
    is_secret: bool = False  # It was marked so, whatever its key looks like.

    def secrets(self) -> list[str]:
        return masking.secrets_of_variable(self.key, self.value, is_secret=self.is_secret)


Stored = VariableData | ConnectionData


class Vault:
    """`secret_key` may list several keys with commas: the first encrypts, and all decrypt.

    Each project has its own names. With no `project`, a method is about the shared ones.
    """

    def __init__(self, db: Database, secret_key: str | None) -> None:
        self._db, self._secret_key = db, secret_key
        self._supplied = parse_keys(secret_key, "The setting secret_key") if secret_key else {}
        self._keys = self._supplied
        self._masked_at: object = None

    async def check(self) -> None:
        """Raise `StoreError` unless every stored secret can be read."""
        await self._require(
            "SELECT fingerprint FROM variable UNION SELECT fingerprint FROM connection"
        )

    async def check_for_scheduler(self, *, signs_tokens: bool) -> None:
        """Raise `StoreError` if it has no key, though the database has had one or tokens need one.

        Another key will do, since one that is lost must be replaceable.
        """
        if self._supplied or self._db.key_file:
            return
        for table in (SIGNING_KEY, FILE):
            await self._require(
                f"SELECT fingerprint FROM {table.name} WHERE fingerprint <> '' LIMIT 1"
            )
        if signs_tokens and not await self._db.one(SIGNING_KEY, ""):
            raise key_needed("Storing what signs the tokens of workers", self._db.name)

    async def get_variable(self, key: str) -> str | None:
        found = await self.find_variable(key)
        return found.value if found else None

    async def find_variable(self, key: str, project: str | None = None) -> VariableData | None:
        found = await self._read(VARIABLE, VariableData, _ONE, project or SHARED, key)
        return found[0] if found else None

    async def set_variable(
        self, key: str, value: str, description: str | None = None, project: str | None = None
    ) -> None:
        """One that is marked as secret stays so."""
        before = await self.readable(VARIABLE, key, project)
        is_secret = isinstance(before, VariableData) and before.is_secret
        variable = VariableData(key, value, description, is_secret)
        masking.add_secret(variable.secrets())
        await self.set_many(variables=[variable], project=project)

    async def list_variables(self, project: str | None = None) -> list[VariableData]:
        return await self._read(VARIABLE, VariableData, _ALL, project or SHARED)

    async def stamps(self, table: Table[SecretRow], project: str | None = None) -> dict[str, float]:
        """When each was last set. Needs no key."""
        sql = f"SELECT name, updated_at FROM {table.name} {_ALL}"
        return dict(await self._db.fetch(sql, project or SHARED))

    async def stamp(
        self, table: Table[SecretRow], name: str, project: str | None = None
    ) -> float | None:
        row = await self._db.one(table, _ONE, project or SHARED, name)
        return row.updated_at if row else None

    async def get_connection(
        self, conn_id: str, project: str | None = None
    ) -> ConnectionData | None:
        found = await self._read(CONNECTION, ConnectionData, _ONE, project or SHARED, conn_id)
        return found[0] if found else None

    async def set_connection(self, connection: ConnectionData) -> None:
        await self.set_many(connections=[connection])

    async def list_connections(self, project: str | None = None) -> list[ConnectionData]:
        return await self._read(CONNECTION, ConnectionData, _ALL, project or SHARED)

    async def owners(self, table: Table[SecretRow]) -> list[str | None]:
        """The projects that have any, and None if any is shared."""
        rows = await self._db.fetch(f"SELECT DISTINCT project FROM {table.name} ORDER BY project")
        return [project or None for (project,) in rows]

    async def variable_for(self, key: str, project: str | None) -> VariableData | None:
        """What a task of the project is given: the project's own, or else the shared one."""
        found = await self._read(VARIABLE, VariableData, _NEAREST, project or SHARED, key)
        return found[0] if found else None

    async def connection_for(self, conn_id: str, project: str | None) -> ConnectionData | None:
        found = await self._read(CONNECTION, ConnectionData, _NEAREST, project or SHARED, conn_id)
        return found[0] if found else None

    async def variables_for(self, project: str | None) -> list[VariableData]:
        found = await self._read(VARIABLE, VariableData, _NEAREST_LAST, project or SHARED)
        return list({each.key: each for each in found}.values())

    async def connections_for(self, project: str | None) -> list[ConnectionData]:
        found = await self._read(CONNECTION, ConnectionData, _NEAREST_LAST, project or SHARED)
        return list({each.conn_id: each for each in found}.values())

    async def home_of(self, table: Table[SecretRow], name: str, project: str | None) -> str | None:
        """Whose it is when a task of the project sets it: the one that it is given, or its own.

        DAGs that name no project share what they make.
        """
        if project and (rows := await self._db.select(table, _NEAREST, project, name)):
            return rows[0].project or None
        return None if project in (SHARED, DEFAULT_PROJECT) else project

    async def set_many(
        self,
        variables: Iterable[VariableData] = (),
        connections: Iterable[ConnectionData] = (),
        project: str | None = None,
    ) -> None:
        """Store all or none. Of two with one name, the later counts."""
        given: dict[tuple[Table[SecretRow], str], Stored]
        given = {(VARIABLE, each.key): each for each in variables}
        given |= {(CONNECTION, each.conn_id): each for each in connections}
        if not given:
            return
        packed = {(table, name): _packed(name, each) for (table, name), each in given.items()}
        key, batch, now = await self._writing_key(), Batch(), time.time()
        for (table, name), data in packed.items():
            row = SecretRow(name, key.encrypt(data), key.fingerprint, now, project or SHARED)
            batch.put(table, row)
        await self._replace(batch, given, project)

    async def replace_if_stamped(
        self,
        table: Table[SecretRow],
        name: str,
        new: Stored | None,
        stamp: float | None,
        project: str | None = None,
    ) -> bool:
        """Set or delete one, unless it was set since `stamp` or, with no stamp, exists at all."""
        same, place = f"{_ONE} AND updated_at = ?", (project or SHARED, name)
        statement: Statement = f"DELETE FROM {table.name} {same}", (*place, stamp)
        if new is not None:
            key = await self._writing_key()
            row = key.encrypt(_packed(name, new)), key.fingerprint, time.time(), *place
            change = f"UPDATE {table.name} SET token = ?, fingerprint = ?, updated_at = ? {same}"
            create = (
                f"INSERT INTO {table.name} (token, fingerprint, updated_at, project, name) "
                "VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
            )
            statement = (create, row) if stamp is None else (change, (*row, stamp))
        # First, as a crash may come between.
        await self._replace(Batch(), {(table, name): new}, project)
        [count] = await self._db.transact([statement])
        await self._replace(Batch(), {}, project)  # Tells the other processes.
        return count > 0

    async def mask_all(self) -> None:
        """Teach this process the secrets that are stored or ever were. Cheap if none is new."""
        stamps = await self._db.fetch(_STAMPS)
        if stamps == self._masked_at or not any(count for count, _ in stamps):
            return
        try:
            for variable in await self._read(VARIABLE, VariableData, ""):
                masking.add_secret(variable.secrets())
            for connection in await self._read(CONNECTION, ConnectionData, ""):
                masking.add_connection(connection)
        finally:  # Last, so that one that is replaced meanwhile is met in one of the two places.
            locked = await self._mask_hidden("run = ?", EVERYWHERE)
        if locked and not self._keys:  # With another key, theirs was lost and a new one made.
            await self._key(locked[0].fingerprint)
        self._masked_at = stamps

    async def mask_readable(self) -> None:
        """As `mask_all`. Without the key, what the leader recorded in clear must do."""
        with suppress(StoreError):
            await self.mask_all()

    async def mask_run(self, run: int) -> None:
        """Teach this process the secrets that were met in one run."""
        await self._mask_hidden("run = ?", run)

    async def mask_live_runs(self) -> None:
        await self._mask_hidden("run IN (SELECT id FROM dag_run WHERE ended_at IS NULL)")

    async def hidden_row(self, run: int, texts: Collection[str]) -> HiddenRow:
        """Encrypted. Raises `StoreError` if there is no key."""
        key = next(iter(self._keys.values()), None) or await self._writing_key()
        data = msgpack.encode([text.encode(errors="replace").decode() for text in texts])
        return HiddenRow(run, os.urandom(16).hex(), key.encrypt(data), key.fingerprint)

    async def can_encrypt(self) -> bool:
        """A key file is made if there may be one."""
        if not self._keys:
            await self._read_key_file(create=False)
        return bool(self._keys or (self._db.key_file and await self._writing_key()))

    async def file_row(self, digest: str, data: bytes, now: float) -> FileRow:
        """Encrypted. Raises `StoreError` if there is no key."""
        key = next(iter(self._keys.values()), None) or await self._writing_key()
        return FileRow(digest, key.encrypt(data), key.fingerprint, now)

    async def read_files(self, digests: Sequence[str]) -> dict[str, bytes]:
        """The files of versions, but for those that are not stored or that we have no key for."""
        found: dict[str, bytes] = {}
        for marks, part in in_lists(digests):
            clause = f"WHERE digest IN {marks}"
            found |= {row.digest: row.text for row in await self._db.select(SOURCE, clause, *part)}
            is_all = all(digest in found for digest in part)
            for row in () if is_all else await self._db.select(FILE, clause, *part):
                if row.fingerprint and row.fingerprint not in self._keys:
                    await self._read_key_file(create=False)
                if not row.fingerprint:
                    found[row.digest] = row.token
                elif (key := self._keys.get(row.fingerprint)) and (
                    (data := key.decrypt(row.token)) is not None
                ):
                    found[row.digest] = data
        return found

    async def readable_files(self) -> set[str]:
        """The digests that `read_files` has, DAG files aside."""
        rows = await self._db.fetch("SELECT digest, fingerprint FROM dag_file")
        if any(mark and mark not in self._keys for _, mark in rows):
            await self._read_key_file(create=False)
        return {digest for digest, mark in rows if not mark or mark in self._keys}

    async def rotate(self) -> int:
        """Encrypt with the first key all that is under another. Returns how many secrets it was."""
        await self.check()
        await self._read_key_file(create=False)
        updates: dict[Table[Any], list[Statement]] = {
            table: [] for table in (VARIABLE, CONNECTION, HIDDEN, FILE)
        }
        for table, statements in updates.items():
            # Matching the old token leaves alone a secret that is set meanwhile.
            same = " AND ".join(f"{column} = ?" for column in (*table.key, "token"))
            sql = f"UPDATE {table.name} SET token = ?, fingerprint = ? WHERE {same}"
            for row in await self._db.select(table):
                key = next(iter(self._keys.values()), None)
                if key and row.fingerprint in self._keys and row.fingerprint != key.fingerprint:
                    token = key.encrypt(await self._decrypted(table, row))
                    place = [getattr(row, column) for column in table.key]
                    statements.append((sql, (token, key.fingerprint, *place, row.token)))
        await self._db.transact(updates[HIDDEN] + updates[FILE])
        if self._keys and await self._db.one(SIGNING_KEY, ""):
            await signing_key(self._db, self._secret_key)  # Which encrypts it anew.
        return sum(await self._db.transact(updates[VARIABLE] + updates[CONNECTION]))

    async def _mask_hidden(self, condition: str, *args: int) -> list[HiddenRow]:
        """Returns the rows that this process has no key for."""
        rows, locked = await self._db.select(HIDDEN, f"WHERE {condition}", *args), []
        if any(row.fingerprint and row.fingerprint not in self._keys for row in rows):
            await self._read_key_file(create=False)
        for row in rows:
            if row.fingerprint and row.fingerprint not in self._keys:
                locked.append(row)
            elif not row.fingerprint:
                masking.add_secret(msgpack.decode(row.token))
            elif data := self._keys[row.fingerprint].decrypt(row.token):
                masking.add_secret(msgpack.decode(data))
        return locked

    async def _replace(
        self,
        batch: Batch,
        after: Mapping[tuple[Table[SecretRow], str], Stored | None],
        project: str | None,
    ) -> None:
        """Commit the batch, and with it the secrets that it removes: history may hold them."""
        gone: set[str] = set()
        for (table, name), new in after.items():
            gone |= _secrets_of(await self.readable(table, name, project)) - _secrets_of(new)
        if gone:
            batch.put(HIDDEN, await self.hidden_row(EVERYWHERE, gone))
        batch.notify = True
        await self._db.write(batch)

    async def readable(
        self, table: Table[SecretRow], name: str, project: str | None = None
    ) -> Stored | None:
        """One that is damaged, or whose key is lost, can still be replaced and deleted."""
        row = await self._db.one(table, _ONE, project or SHARED, name)
        try:
            data = row and await self._decrypted(table, row)
        except StoreError:
            return None
        kind: Any = VariableData if table is VARIABLE else ConnectionData
        return msgpack.decode(data, type=kind) if data else None

    async def _read(
        self, table: Table[SecretRow], kind: type[S], clause: str, *args: str
    ) -> list[S]:
        rows = await self._db.select(table, clause, *args)
        return [msgpack.decode(await self._decrypted(table, row), type=kind) for row in rows]

    async def _decrypted(self, table: Table[SecretRow], row: SecretRow) -> bytes:
        data = (await self._key(row.fingerprint)).decrypt(row.token)
        if data is None:
            name = getattr(row, table.key[-1])
            raise StoreError(f"The stored {table.name} {name!r} is damaged. Set it again.")
        return data

    async def delete(self, table: Table[SecretRow], name: str, project: str | None = None) -> bool:
        if await self.stamp(table, name, project) is None:
            return False
        batch = Batch()
        batch.delete(table, project=project or SHARED, name=name)
        await self._replace(batch, {(table, name): None}, project)
        return True

    async def _writing_key(self) -> Key:
        # One secret of each kind shows that we have the database's key, and adds no second one.
        for table in (VARIABLE, CONNECTION):
            await self._require(f"SELECT fingerprint FROM {table.name} LIMIT 1")
        if not self._keys:
            await self._read_key_file(create=True)
        if not self._keys:
            raise key_needed("Storing a secret", self._db.name)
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


def _secrets_of(stored: Stored | None) -> set[str]:
    if isinstance(stored, ConnectionData):
        return set(masking.secrets_of_connection(stored))
    return set(stored.secrets() if stored else ())


def _packed(name: str, secret: Struct) -> bytes:
    """Struct fields are not checked when set, and a wrong one would make the secret unreadable."""
    try:
        data = msgpack.encode(secret)
        msgpack.decode(data, type=type(secret))
    except (TypeError, ValueError, OverflowError) as error:
        cause = "it is not valid Unicode" if isinstance(error, UnicodeError) else error
        raise BatchRefused(f"{name!r} cannot be stored: {cause}.") from None
    return data
