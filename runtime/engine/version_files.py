"""Stores the helpers, templates and read files of versions, each once."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from msgspec import msgpack

from runtime.commands.load_report import FoundDag
from runtime.sdk.workloads import Manifest
from runtime.stores.queries.reader import patiently
from runtime.stores.table import Batch
from runtime.stores.tables.dags import FILE, FileRow
from runtime.stores.vault import Vault

if TYPE_CHECKING:
    from runtime.session.session import Session


class FileKeeper:
    """Owns what a leader knows of which files are stored, and which no cleaning can take."""

    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._at_start: set[str] | None = None
        self._newest: dict[str, Collection[str]] = {}  # The files of each DAG's newest version.
        self._pending: dict[str, Collection[str]] = {}  # The same, once the next commit is made.
        self._written: set[str] = set()  # For that commit.

    async def rows(self, found: FoundDag, *, is_new: bool, now: float) -> list[FileRow]:
        """What to commit with a version.

        A new one stores again what only older ones have, as a cleaning may be about to delete it.
        One that is stored already may lack files if the secret key was lost, or has just been set.
        """
        dag_id = found.spec.dag_id
        safe = self._newest.get(dag_id, ())
        if found.files and not (safe or is_new):
            if self._at_start is None:
                self._at_start = await patiently(self._vault.readable_files)
            safe = self._at_start
        self._pending[dag_id] = found.files
        wanted = [key for key in found.files if key not in safe and key not in self._written]
        rows = await _rows(self._vault, found, wanted, now)
        self._written.update(row.digest for row in rows)
        return rows

    def take_back(self, dag_id: str) -> None:
        self._pending.pop(dag_id, None)

    def forget(self, dag_id: str) -> None:
        self._newest.pop(dag_id, None)

    def committed(self) -> None:
        self._newest |= self._pending
        self._pending.clear()
        self._written.clear()


async def save_files(session: Session, found: FoundDag) -> None:
    """For a process that does not lead, and is about to hand the leader a DAG."""
    batch = Batch()
    for row in await _rows(session.vault, found, found.files, session.clock.now()):
        batch.put(FILE, row)
    if batch:
        await session.db.write(batch)


async def _rows(
    vault: Vault, found: FoundDag, digests: Collection[str], now: float
) -> list[FileRow]:
    own, files = found.source.manifest, found.files
    rows = [FileRow(own, files[own], "", now)] if own in digests else []  # Cleaning has no key.
    others = [key for key in digests if key != own]
    if others and not await patiently(vault.can_encrypt):
        code = msgpack.decode(files[own], type=Manifest).code_digests()
        return rows + [FileRow(key, files[key], "", now) for key in others if key in code]
    return rows + [await vault.file_row(key, files[key], now) for key in others]
