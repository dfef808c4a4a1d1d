"""Tables of variables and connections, encrypted but for name and time, and of what to mask."""

from __future__ import annotations

import hashlib

from msgspec import msgpack

from runtime.stores.table import Row, Table

EVERYWHERE = 0  # In the place of a run.


class SecretRow(Row):
    """An encrypted variable or connection, with the fingerprint of its key."""

    name: str
    token: bytes
    fingerprint: str  # Of the key that encrypted it.
    updated_at: float


class HiddenRow(Row):
    """Texts to mask that are in no variable or connection, or no longer. A run's go with it."""

    run: int
    name: str
    token: bytes  # A list of texts.
    fingerprint: str  # Empty if it is not encrypted.

    @classmethod
    def in_clear(cls, run: int, text: str) -> HiddenRow:
        """For a text that a stored value holds in clear anyway. Masking it then needs no key."""
        data = msgpack.encode([text])
        return cls(run, hashlib.sha256(data).hexdigest(), data, "")


VARIABLE = Table("variable", SecretRow, ("name",))
CONNECTION = Table("connection", SecretRow, ("name",))
HIDDEN = Table("hidden_text", HiddenRow, ("run", "name"))

TABLES = (VARIABLE, CONNECTION, HIDDEN)
