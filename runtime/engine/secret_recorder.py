"""Stores which texts are secret beside the values that hold them, so that any process can mask.

XComs, confs, events and source are stored whole, since tasks read them. Only the leader sees both
such a value and a secret that came from a backend, from its environment or from `mask_secret`.
"""

from __future__ import annotations

import asyncio
from collections import defaultdict, deque
from typing import Any

from runtime.sdk import masking
from runtime.sdk.secret_set import SecretSet
from runtime.stores.database import Database
from runtime.stores.errors import StoreError
from runtime.stores.queries import steps, xcoms
from runtime.stores.queries.reader import PatientReader, patiently
from runtime.stores.table import Batch, Table
from runtime.stores.tables.runs import XCOM
from runtime.stores.tables.secrets import EVERYWHERE, HIDDEN, STORED_WHOLE, HiddenRow
from runtime.stores.tables.steps import STEP
from runtime.stores.vault import Vault

_WHOLE: dict[Table[Any], str] = {XCOM: "value", STEP: "value", **STORED_WHOLE}
_PLACES = {table: table.columns.index(column) for table, column in _WHOLE.items()}


class SecretRecorder:
    """Owns the secrets that the next commit must record."""

    def __init__(self, db: Database, vault: Vault) -> None:
        self._db, self._vault = db, vault
        self._declared: deque[tuple[int, str]] = deque()
        self._found: set[tuple[int, str]] = set()
        self._unsealed: dict[int, set[str]] = {}  # By run, what was declared while there is no key.
        self._has_unsealed = asyncio.Event()

    def declare(self, run: int, secret: str) -> None:
        """A task called `mask_secret`, perhaps on an earlier task's value. Safe on any thread."""
        self._declared.append((run, secret))

    def look_at(self, run: int, value: bytes) -> None:
        """A value that is about to be stored."""
        self._found.update((run, text) for text in masking.stored_in(value, masking.known))

    async def add_to(self, batch: Batch) -> None:
        """In the same commit as the values, so that no reader sees one without the other."""
        for table, column in _PLACES.items():
            rows = batch.puts.get(table)
            if rows and masking.stored_in(b"\0".join([r[column] for r in rows]), masking.known):
                for row in rows:
                    self.look_at(EVERYWHERE if table in STORED_WHOLE else row[0], row[column])
        while self._found:
            batch.put(HIDDEN, HiddenRow.in_clear(*self._found.pop()))
        by_run = defaultdict[int, set[str]](set)
        while self._declared:
            run, secret = self._declared.popleft()
            by_run[run].add(secret)
        for run, secrets in by_run.items():
            try:
                batch.put(HIDDEN, await patiently(self._vault.hidden_row, run, secrets))
            except StoreError:
                self._unsealed[run] = self._unsealed.get(run, set()) | secrets
                self._has_unsealed.set()

    async def keep_looking_back(self) -> None:
        """Beside the tick, since a run may have many XComs. One pass serves all that waited."""
        while await self._has_unsealed.wait():
            self._has_unsealed.clear()
            await self.look_back()

    async def look_back(self) -> None:
        """With no key, a declared secret is recorded only if an XCom or a step has it in clear."""
        for run, secrets in list(self._unsealed.items()):
            wanted, found, batch = SecretSet(secrets), set[str](), Batch()
            for values_of in (xcoms.values_of_run, steps.values_of_run):
                async for value in values_of(PatientReader(self._db), run):
                    found |= masking.stored_in(value, wanted)
            for text in found:
                batch.put(HIDDEN, HiddenRow.in_clear(run, text))
            if batch:
                await patiently(self._db.write, batch)
            if self._unsealed.get(run) is secrets:
                del self._unsealed[run]
