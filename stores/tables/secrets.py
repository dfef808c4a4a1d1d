"""Tables of variables and connections. All but the name and the time of change is encrypted."""

from __future__ import annotations

from runtime.stores.table import Row, Table


class SecretRow(Row):
    name: str
    token: bytes
    fingerprint: str  # Of the key that encrypted it.
    updated_at: float


VARIABLE = Table("variable", SecretRow, ("name",))
CONNECTION = Table("connection", SecretRow, ("name",))

TABLES = (VARIABLE, CONNECTION)
