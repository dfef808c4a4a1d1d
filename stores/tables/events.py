"""Tables of what starts or wakes work: backfills, asset events and signals."""

from __future__ import annotations

from runtime.stores.table import Index, Row, Table

STALE = "stale"


class BackfillRow(Row):
    """A backfill's range of dates and its options."""

    id: int
    dag_id: str
    first_date: float
    last_date: float
    reverse: bool
    redo: str  # none, failed or all; or stale for a repair, which has no DAG of its own.
    max_active_runs: int
    created_at: float
    cancelled: bool = False
    follows: str = ""  # The ids of the backfills that cascaded to it, with spaces between.
    target: str | None = None  # What a repair was asked for.

    @property
    def is_repair(self) -> bool:
        return self.redo == STALE


class RedoneRow(Row):
    """How a backfill's run had ended when a later backfill took it over."""

    run: int
    backfill: int
    state: str


class AssetEventRow(Row):
    """One change of an asset, with the task that made it, if any."""

    id: int
    uri: str
    extra: bytes
    at: float
    dag_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None
    map_index: int = -1
    partition_key: str | None = None
    partition_date: float | None = None


class AssetUseRow(Row):
    """An event that a DAG is scheduled on: pending until a run consumes it."""

    dag_id: str
    event: int
    uri: str
    run: int | None = None


class SignalRow(Row):
    """A signal that was sent, with its payload."""

    name: str
    dag_id: str  # This and `run_id` are empty if it was sent to every run.
    run_id: str
    payload: bytes
    sent_at: float
    actor: str


BACKFILL = Table("backfill", BackfillRow, ("id",))
REDONE = Table("redone_run", RedoneRow, ("run", "backfill"), (Index("redone_of", ("backfill",)),))
EVENT_PARTITION_INDEX = Index(
    "event_partition", ("uri", "partition_key", "id"), "partition_key IS NOT NULL"
)
ASSET_EVENT = Table(
    "asset_event",
    AssetEventRow,
    ("id",),
    (Index("event_uri", ("uri", "id")), EVENT_PARTITION_INDEX),
)
ASSET_USE = Table(
    "asset_use",
    AssetUseRow,
    ("dag_id", "event"),
    (Index("use_run", ("run",)), Index("use_event", ("event",))),
)
SIGNAL = Table(
    "signal", SignalRow, ("name", "dag_id", "run_id"), (Index("signal_run", ("dag_id", "run_id")),)
)

TABLES = (BACKFILL, REDONE, ASSET_EVENT, ASSET_USE, SIGNAL)
