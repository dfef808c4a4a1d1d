"""Tables of DAGs that run once for each partition of their assets."""

from __future__ import annotations

from runtime.stores.table import Index, Row, Table

UNMAPPED = ""
"""In place of a key: where the events go that a DAG's mappers refuse."""

HELD = "awaits IS NULL AND NOT is_due"


class PartitionInputRow(Row):
    """The newest event of one partition that a DAG's key is made from."""

    dag_id: str
    key: str
    uri: str  # As the DAG spells it.
    source_key: str
    event: int
    date: float | None  # What the event hands on to the run.
    run: int | None = None  # The last that consumed it.


class PendingKeyRow(Row):
    """A key that has an input which no run has consumed."""

    dag_id: str
    key: str
    date: float | None
    is_due: bool  # It awaits no input, and has not been found to be held by other runs.
    awaits: str | None  # In words.
    version: int  # Of the DAG, whose mappers decided all this.
    event: int  # The first of those that it has not consumed.


class PartitionUseRow(Row):
    """An event that a run for a partition consumed. One event may feed many runs of a DAG."""

    run: int
    event: int
    uri: str


PARTITION_INPUT = Table(
    "partition_input",
    PartitionInputRow,
    ("dag_id", "key", "uri", "source_key"),
    (Index("input_run", ("run",), "run IS NOT NULL"), Index("input_event", ("event",))),
)
PENDING_KEY = Table(
    "pending_key",
    PendingKeyRow,
    ("dag_id", "key"),
    (
        Index("pending_turn", ("dag_id", "is_due", "event", "key")),
        Index("pending_held", ("dag_id", "is_due", "event"), HELD),
        Index("pending_version", ("dag_id", "version")),
    ),
)
PARTITION_USE = Table(
    "partition_use", PartitionUseRow, ("run", "event"), (Index("partition_use_event", ("event",)),)
)

TABLES = (PARTITION_INPUT, PENDING_KEY, PARTITION_USE)
