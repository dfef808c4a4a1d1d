"""Stores which texts are secret beside the values that hold them, so that any process can mask.

XComs, confs, events and source are stored whole, since tasks read them. Only the leader sees both
such a value and a secret that came from a backend, from its environment or from `mask_secret`.
"""

from __future__ import annotations

from collections import defaultdict, deque
from contextlib import suppress

from runtime.sdk import masking
from runtime.stores.errors import StoreError
from runtime.stores.queries.reader import patiently
from runtime.stores.table import Batch
from runtime.stores.tables.runs import XCOM
from runtime.stores.tables.secrets import EVERYWHERE, HIDDEN, STORED_WHOLE, HiddenRow
from runtime.stores.vault import Vault

_WHOLE = {XCOM: "value", **STORED_WHOLE}
_PLACES = {table: table.columns.index(column) for table, column in _WHOLE.items()}


class SecretRecorder:
    """Owns the secrets that the next commit must record."""

    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._declared: deque[tuple[int, str]] = deque()
        self._found: set[tuple[int, str]] = set()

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
                    self.look_at(row[0] if table is XCOM else EVERYWHERE, row[column])
        while self._found:
            batch.put(HIDDEN, HiddenRow.in_clear(*self._found.pop()))
        by_run = defaultdict[int, set[str]](set)
        while self._declared:
            run, secret = self._declared.popleft()
            by_run[run].add(secret)
        with suppress(StoreError):  # With no key, only what is in clear already is recorded.
            for run, secrets in by_run.items():
                batch.put(HIDDEN, await patiently(self._vault.hidden_row, run, secrets))
