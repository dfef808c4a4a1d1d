"""Tables of sums over ended runs, from which answers about the past are read.

They are derived from the runs' own rows, beside the tick. A run's tally outlasts the run until it
has been taken out of the sums again, so none of them has a column `run`.
"""

from __future__ import annotations

from msgspec import Struct

from runtime.stores.table import Index, Row, Table

SUCCEEDED = "state = 'success'"
REPLACED = -1
"""The `change` of a run that has made way for another, as in a repeated adoption."""


class UntalliedRow(Row):
    """A run that has ended, been brought back or been replaced since it was last tallied."""

    id: int
    change: int = 0  # Differs for each, so that tallying one change cannot hide the next.


class TurnRow(Row):
    """Counts the changes of the sums. Of two processes that read one number, one may write."""

    id: int
    turn: int


class TaskTally(Struct, array_like=True, gc=False):
    """One task in one run, over all its instances. Times are whole microseconds."""

    state: str
    instances: int = 0  # Those that began.
    took: int = 0  # By their last tries.
    longest: int = 0
    waits: int = 0  # Instances whose wait is known.
    waited: int = 0
    successes: int = 0
    success_time: int = 0
    success_squares: float = 0.0
    retries: int = 0
    retry_time: int = 0  # By the failed tries that another followed.


class RunTallyRow(Row):
    """What one ended run has added to the sums."""

    id: int
    dag_id: str
    version: int
    state: str
    dated: float  # Its logical date, or else when it was due.
    ended_at: float
    tasks: bytes  # A `TaskTally` by task id.
    path: bytes | None  # Its critical path, if it is too large to be read again quickly.


class FailureTallyRow(Row):
    """The tries of one task in one run that failed alike, with the last of them."""

    of_run: int
    task_id: str
    signature: int
    dag_id: str
    run_ended_at: float
    failures: int
    map_index: int
    try_number: int
    at: float
    error: str


class PeriodRow(Row):
    """Sums over a DAG's runs that ended in some whole days. From `successes` on, each is a list
    with an item for each of `task_ids`."""

    dag_id: str
    days: int
    first_day: int  # Since 1970, in UTC. A multiple of `days`.
    failures: bytes | None  # Failed tries, by signature and task id.
    task_ids: bytes
    successes: bytes
    success_time: bytes
    success_squares: bytes
    instances: bytes
    retries: bytes
    retry_time: bytes


class QuarterRow(Row):
    """A DAG's ended runs that are dated in one quarter of an hour. Every zone's days are made of
    those."""

    dag_id: str
    quarter: int  # Since 1970.
    success: int = 0
    failed: int = 0
    cancelled: int = 0


UNTALLIED = Table("untallied", UntalliedRow, ("id", "change"))
TURN = Table("tally_turn", TurnRow, ("id",))
RUN_TALLY = Table(
    "run_tally",
    RunTallyRow,
    ("id",),
    (
        Index("tally_of_dag", ("dag_id", "ended_at", "id")),
        Index("tally_success", ("dag_id", "ended_at"), SUCCEEDED),
    ),
)
FAILURE_TALLY = Table(
    "failure_tally",
    FailureTallyRow,
    ("of_run", "task_id", "signature"),
    (Index("failure_alike", ("signature", "dag_id", "task_id", "run_ended_at")),),
)
PERIOD = Table("period_tally", PeriodRow, ("days", "first_day", "dag_id"))
QUARTER = Table("quarter_tally", QuarterRow, ("dag_id", "quarter"))

TABLES = (UNTALLIED, TURN, RUN_TALLY, FAILURE_TALLY, PERIOD, QUARTER)
