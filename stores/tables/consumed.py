"""Tables of what runs consumed, and of the repairs of those whose inputs have changed since."""

from __future__ import annotations

from runtime.stores.table import Index, Row, Table

WAIT = "wait"
"""A sensor, or a task that triggered a run, waited for it."""
CALL = "call"
"""A `durable.call`, whose key is the `item`, got its end. Like the record, it outlasts a try."""
PAST = "past"
"""`depends_on_past` waited for it."""
MARKER = "marker"
"""An `ExternalTaskMarker` says that the task depends on it."""
PARTITION = "partition"
"""The run was made for it."""
OWED = "owed"
"""A copy of an outdated row that a repair or a key's new run has taken on, until that succeeds."""

DELETED = -1
"""As `outdated`: the input was stale when its run was deleted, and has not been made since."""


class ConsumedRow(Row):
    """One input of a task instance: another run, a task of it, or a partition that it made."""

    run: int
    task_id: str  # Empty if the whole run consumed it.
    map_index: int
    how: str
    up_dag: str  # Empty for a partition that no task made.
    up_task: str  # Empty for a whole run.
    item: str  # Tells the inputs from one task or DAG apart.
    up_run_id: str  # Empty for a window, which stands for the runs that may yet appear in it.
    up_date: float | None = None  # Set if any run of that logical date would have done.
    up_until: float | None = None  # The end of a window.
    uri: str | None = None
    partition_key: str | None = None
    accepts: str = ""  # The states that end the wait well, with spaces between. Empty for any.
    outdated: int | None = None  # A key that was drawn when the input last changed.
    is_marked: bool = False  # That change was a mark.


class RepairRunRow(Row):
    """A run that a repair is to clear, and what has come of that."""

    backfill: int
    run: int
    dag_id: str
    position: int
    after: str  # The runs that are repaired before it, with spaces between.
    cycle: int | None  # Runs that wait for one another's tasks share it, and are cleared together.
    state: str  # As a task's: upstream_failed if it was left stale, skipped if it no longer was.
    ended: int | None = None  # A key that was drawn then.


class UnrecordedRow(Row):
    """Runs that were stored up to this moment may have consumed what is not on record."""

    until: float
    id: int = 0  # There is only one.


OUTDATED = "outdated IS NOT NULL"
DATED = "up_date IS NOT NULL"
WINDOW = "up_until IS NOT NULL"
OF_AN_ASSET = "uri IS NOT NULL"
UNFINISHED = "ended IS NULL"

CONSUMED = Table(
    "consumed",
    ConsumedRow,
    ("run", "task_id", "map_index", "how", "up_dag", "up_task", "item"),
    (
        Index("consumed_run", ("up_dag", "up_run_id")),
        Index("consumed_date", ("up_dag", "up_date"), DATED),
        Index("consumed_window", ("up_dag", "up_until"), WINDOW),
        Index("consumed_partition", ("uri", "partition_key"), OF_AN_ASSET),
        Index("consumed_outdated", ("outdated",), OUTDATED),
    ),
)
REPAIR_RUN = Table(
    "repair_run",
    RepairRunRow,
    ("backfill", "run"),
    (
        Index("repair_of_run", ("run",)),
        Index("repair_unfinished", ("ended",), UNFINISHED),
    ),
)
UNRECORDED = Table("unrecorded", UnrecordedRow, ("id",))

TABLES = (CONSUMED, REPAIR_RUN, UNRECORDED)
