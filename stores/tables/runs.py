"""Tables of runs and of all that belongs to one. Those name their run in the column `run`."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct, msgpack

from runtime.sdk.steps import Parent
from runtime.sdk.workloads import Deferred, Error, Resume, RunInfo
from runtime.stores.table import Index, Row, Table
from runtime.stores.tables.workers import Lent

# A query uses a partial index only if it repeats the index's condition.
LIVE = "ended_at IS NULL"
UNDER_WAY = "state = 'running'"  # Few, beside the runs that may be queued.
UNSUCCESSFUL = "state IN ('failed', 'cancelled')"
OF_A_TICK = "kind IN ('scheduled', 'backfill')"


class RunRow(Row):
    """One run of a DAG."""

    id: int  # Rises with the time of creation.
    dag_id: str
    run_id: str
    version: int
    kind: str  # manual, scheduled, backfill or asset_triggered
    state: str  # queued, running, success, failed or cancelled
    conf: bytes
    created_at: float
    run_after: float
    logical_date: float | None = None
    interval_start: float | None = None
    interval_end: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
    backfill: int | None = None
    detail: bytes | None = None  # A `RunDetail`.
    user_key: str | None = None  # What `trigger` was given as `key`.
    partition_key: str | None = None
    partition_date: float | None = None

    def info(self) -> RunInfo:
        return RunInfo(
            self.id,
            self.dag_id,
            self.run_id,
            self.kind,
            self.logical_date,
            self.interval_start,
            self.interval_end,
            self.run_after,
            self.started_at,
            self.conf,
            None,
            self.user_key,
            self.partition_key,
            self.partition_date,
        )

    def decode_detail(self) -> RunDetail:
        return msgpack.decode(self.detail, type=RunDetail) if self.detail else RunDetail()


class EarlierEnd(Struct, frozen=True, array_like=True):
    """How a run stood until a clear or a mark brought it back."""

    state: str
    error: str | None
    ended_at: float
    reopened_at: float


class UserNote(Struct, frozen=True, array_like=True):
    """What a person wrote about a run or a task instance. It outlasts clears and marks."""

    text: str
    author: str | None
    at: float


class Edit(Struct, omit_defaults=True):
    """A clear or a mark of one run: the map indexes that it changes, by task."""

    cleared: dict[str, list[int]] = {}
    marked: dict[str, list[int]] = {}
    state: str | None = None  # What they are marked as.
    actor: str = ""
    to_version: int | None = None  # The run moves to it, with the edit's first commit.
    is_upgrade: bool = False  # Only that was asked for, so a run that is stopping goes on stopping.
    fails_run: bool = False  # The run is marked failed, whatever became of its tasks.
    kept_before: dict[str, dict[int, int]] = {}  # The position up to which a record stays.
    rejoined: dict[str, dict[int, str]] = {}  # The run that a cleared instance waits for again.
    recalled: list[str] = []  # The children whose calls stay in a shortened record, to wait again.
    note: UserNote | None = None  # For each instance that it marks or, in a clear, clears.


class RunDetail(Struct, omit_defaults=True):
    """What few runs have, and no query filters on."""

    verdict: str | None = None  # The state that a halted run ends in once its teardowns are done.
    error: str | None = None
    failed_task_id: str | None = None
    has_cancelled: bool = False  # It was brought back with tasks that stay cancelled.
    missed_deadlines: tuple[int, ...] = ()
    earlier_ends: tuple[EarlierEnd, ...] = ()
    resumed_at: float | None = None  # After a mark it keeps its start, and is timed from here.
    held: dict[str, str] | None = None  # Why, by the id of each task that is held.
    made_by: dict[str, int] | None = None  # By task, the earlier version whose result it keeps.
    half_halted: Literal["work", "all"] | None = None  # What a large cancel has yet to stop.
    is_set_aside: bool = False  # The scheduler failed on it, and it goes on only for its teardowns.
    edit: Edit | None = None  # One that is only partly committed.
    started_by: str | None = None  # The idempotency key of the task that triggered it.
    parent: Parent | None = None
    edited_by: str | None = None  # The id of the last command that edited or made it.
    user_note: UserNote | None = None
    awaits_unpause: bool = False  # Airflow began it, and would not go on while its DAG is paused.
    debounced_until: float | None = None  # Until then, a trigger with its key restates it.
    schedule_id: str | None = None  # The stored schedule that triggered it.
    trace: tuple[str, str] | None = None  # The parent of its spans, as W3C headers.


class TaskRow(Row):
    """A task instance and its latest attempt. One that nothing has happened to has no row."""

    run: int
    task_id: str
    map_index: int
    state: str
    try_number: int
    started_at: float | None
    ended_at: float | None
    detail: bytes | None  # A `TaskDetail`.

    def decode_detail(self) -> TaskDetail:
        return msgpack.decode(self.detail, type=TaskDetail) if self.detail else TaskDetail()


class TaskDetail(Struct, omit_defaults=True, gc=False):
    """What few task instances have, and no query filters on."""

    free_tries: int = 0  # Tries that do not count against `retries`: interrupted or cleared.
    archived: bool = False  # The latest attempt is in the history already.
    clears: int = 0
    crashes: int = 0
    first_started_at: float | None = None
    error: Error | None = None
    note: str | None = None  # Why it is in its state, where that was not its own doing.
    halted: bool | None = None  # If it was skipped: whether that was because its run was halted.
    wake_at: float | None = None  # When a retry or the next check is due.
    checks: int = 0
    deferred: Deferred | None = None
    deferred_at: float | None = None
    resuming: bool = False  # The wait is over, and the same try goes on.
    dispatch: int | Lent | None = None  # The workload, if a durable executor or a follower has it.
    logged: tuple[int, int] | None = None  # That workload's id, and the last notice in its log.
    unstarted: int = 0  # How often in a row an executor failed to begin it.
    lengths: dict[str, int] | None = None  # Of keys that others map over; -1 if it has none.
    skip: tuple[str, ...] = ()
    label: str | None = None
    marked_at: float | None = None  # Its own times stay those of its last attempt.
    has_steps: bool = False  # It has a record of durable calls.
    has_inputs: bool = False  # What it consumed is on record.
    entry: Resume | None = None  # Where it begins in place of `execute`, until it fails.
    user_note: UserNote | None = None

    @property
    def never_began(self) -> bool:
        """Whether its try was opened, but no executor has run any of it."""
        return bool(self.unstarted) and not (self.deferred or self.checks)


class AttemptRow(Row):
    """An attempt that a later one, or a clear, has replaced."""

    run: int
    task_id: str
    map_index: int
    try_number: int
    state: str
    started_at: float | None
    ended_at: float | None
    error: bytes | None  # An `Error`.

    def failure(self) -> Error | None:
        return msgpack.decode(self.error, type=Error) if self.error else None


class ExpansionRow(Row):
    """How many instances a mapped task has in a run."""

    run: int
    task_id: str
    length: int


class XComRow(Row):
    """One value that a task left."""

    run: int
    task_id: str
    map_index: int
    key: str
    value: bytes


class RenderedRow(Row):
    """A task's template fields as they were last rendered."""

    run: int
    task_id: str
    map_index: int
    fields: bytes  # A MessagePack map of field names to text.


class LogRow(Row):
    """A piece of one try's log."""

    run: int
    task_id: str  # Empty for the callbacks of the DAG.
    map_index: int
    try_number: int
    position: int  # Rises; a reader that follows the log goes on from the last one it saw.
    text: bytes  # UTF-8.


class CallbackRow(Row):
    """A callback that is owed. The row goes once it has run."""

    id: int
    run: int
    call: bytes  # An `ExecuteCallback`.
    starts: int = 0


INSTANCE = ("run", "task_id", "map_index")

UNDER_WAY_INDEX = Index("run_under_way", ("id",), UNDER_WAY)
KEY_INDEXES = (
    Index("run_key", ("user_key", "id"), "user_key IS NOT NULL"),
    Index("run_live_key", ("dag_id", "user_key", "run_after"), f"{LIVE} AND user_key IS NOT NULL"),
)
PARTITION_INDEXES = (
    Index("run_partition", ("dag_id", "partition_key", "id"), "partition_key IS NOT NULL"),
    Index("run_partition_date", ("dag_id", "partition_date"), "partition_date IS NOT NULL"),
)
RUN = Table(
    "dag_run",
    RunRow,
    ("id",),
    (
        Index("run_name", ("dag_id", "run_id"), unique=True),
        Index("run_of_dag", ("dag_id", "id")),
        Index("run_date", ("dag_id", "logical_date")),
        Index("run_tick", ("dag_id", "logical_date"), OF_A_TICK, True),
        Index("run_live", ("id",), LIVE),
        Index("run_unsuccessful", ("state", "id"), UNSUCCESSFUL),
        Index("run_live_of_dag", ("dag_id", "id"), LIVE),
        Index("run_unsuccessful_of_dag", ("dag_id", "state", "id"), UNSUCCESSFUL),
        Index("run_kind", ("kind", "id")),
        Index("run_kind_of_dag", ("dag_id", "kind", "id")),
        Index("run_any_date", ("logical_date",)),
        Index("run_backfill", ("backfill",), "backfill IS NOT NULL"),
        UNDER_WAY_INDEX,
        *KEY_INDEXES,
        *PARTITION_INDEXES,
    ),
)
TASK = Table("task_instance", TaskRow, INSTANCE)
ATTEMPT = Table("attempt", AttemptRow, (*INSTANCE, "try_number"))
EXPANSION = Table("expansion", ExpansionRow, ("run", "task_id"))
XCOM = Table("xcom", XComRow, (*INSTANCE, "key"))
RENDERED = Table("rendered", RenderedRow, INSTANCE)
LOG_ORDER_INDEX = Index("log_order", ("position", "run"))
LOG = Table("task_log", LogRow, (*INSTANCE, "try_number", "position"), (LOG_ORDER_INDEX,))
CALLBACK = Table("callback", CallbackRow, ("id",))

OF_A_RUN = (TASK, ATTEMPT, EXPANSION, XCOM, RENDERED, LOG)
TABLES = (RUN, *OF_A_RUN, CALLBACK)
