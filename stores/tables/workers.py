"""Tables by which a new leader knows the remote workers of the one before."""

from __future__ import annotations

from msgspec import Struct

from runtime.stores.table import Row, Table


class SigningKeyRow(Row):
    """The secret that signs what remote workers are given."""

    id: int  # There is one row.
    fingerprint: str  # Of the secret key that encrypts it; empty if the database has none.
    secret: bytes


class ClaimRow(Row):
    """Who claimed a task instance's latest workload."""

    run: int
    task_id: str
    map_index: int
    workload: int
    claimant: str


class Holder(Struct, frozen=True, array_like=True):
    """A runtime's process that has attempts of its own, whoever leads."""

    name: str  # Of the socket that is its sign of life.
    machine: str
    pid: int
    patience: float  # After so long a silence, it can be trusted to have stopped them.


class Lent(Struct, frozen=True, array_like=True):
    """In a task's row: which process has its workload."""

    workload: int
    holder: Holder


SIGNING_KEY = Table("signing_key", SigningKeyRow, ("id",))
CLAIM = Table("claim", ClaimRow, ("run", "task_id", "map_index"))

TABLES = (SIGNING_KEY, CLAIM)
