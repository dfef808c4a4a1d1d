"""Tables of variables and connections, whose contents are encrypted, and of what to mask."""

from __future__ import annotations

import hashlib
from typing import Any

from msgspec import msgpack

from runtime.sdk.protocol import SHARED
from runtime.stores.table import Row, Table
from runtime.stores.tables.dags import SOURCE
from runtime.stores.tables.events import ASSET_EVENT, SIGNAL
from runtime.stores.tables.runs import RUN
from runtime.stores.tables.steps import SIGNAL_QUEUE

EVERYWHERE = 0  # In the place of a run.


class SecretRow(Row):
    """An encrypted variable or connection, with the fingerprint of its key."""

    name: str
    token: bytes
    fingerprint: str  # Of the key that encrypted it.
    updated_at: float
    project: str = SHARED


class HiddenRow(Row):
    """Texts to mask that are in no variable or connection, or no longer. A run's go with it."""

    run: int
    name: str
    token: bytes  # A list of texts.
    fingerprint: str  # Empty if it is not encrypted.
    cleaned_at: float | None = None  # Only in the row that a cleaning leaves.

    @classmethod
    def in_clear(cls, run: int, text: str) -> HiddenRow:
        """For a text that a stored value holds in clear anyway. Masking it then needs no key."""
        data = msgpack.encode([text])
        return cls(run, hashlib.sha256(data).hexdigest(), data, "")


VARIABLE = Table("variable", SecretRow, ("project", "name"))
CONNECTION = Table("connection", SecretRow, ("project", "name"))
HIDDEN = Table("hidden_text", HiddenRow, ("run", "name"))

STORED_WHOLE: dict[Table[Any], str] = {
    RUN: "conf",
    ASSET_EVENT: "extra",
    SIGNAL: "payload",
    SIGNAL_QUEUE: "payload",
    SOURCE: "text",
}
"""The columns whose secrets are noted under `EVERYWHERE`. An XCom's are noted under its run."""

TABLES = (VARIABLE, CONNECTION, HIDDEN)
