"""What can be asked of the leader. Other processes send these through the database."""

from __future__ import annotations

from typing import Any, Generic, Literal, TypeVar, get_args

from msgspec import Struct

from runtime.commands.load_report import LoadError, LoadReport
from runtime.sdk.steps import Parent
from runtime.stores.tables.dags import PoolRow
from runtime.stores.tables.events import AssetEventRow
from runtime.stores.tables.runs import RunRow

T = TypeVar("T")


class Command(Struct, Generic[T], tag=True, kw_only=True):
    """A request whose answer is a `T`. Its class name and its fields are stored."""

    actor: str = ""

    @classmethod
    def answer_type(cls) -> Any:
        return get_args(vars(cls)["__orig_bases__"][0])[0]


class Query(Command[T]):
    """Asks for what only the leader knows. It changes nothing, so a repeat does no harm."""


class Trigger(Command[RunRow]):
    """Start a run, or give the one that has this id and these inputs."""

    dag_id: str
    run_id: str
    conf: bytes
    logical_date: float | None
    date_is_given: bool
    id_is_new: bool = False  # It was made up just now, so no run can have it.
    started_by: str | None = None  # The idempotency key of the task that asks.
    parent: Parent | None = None
    key: str | None = None
    run_after: float | None = None
    debounce: float | None = None
    schedule_id: str | None = None  # The stored schedule whose tick it is.
    is_promised: bool = False  # Its caller's transaction counts on the run, and hears no refusal.
    interval: tuple[float, float] | None = None  # In place of what the timetable gives.
    interval_at: float | None = None  # Ask the timetable for this moment, not the logical date.
    trace: tuple[str, str] | None = None  # The caller's span, as W3C headers.
    note: str | None = None
    partition_key: str | None = None
    must_be_new: bool = False  # A run with its id is a conflict, whatever its inputs.
    must_have_new_date: bool = False  # So is one with its logical date, as in Airflow.


class Cancel(Command[None]):
    """Stop a run's tasks."""

    dag_id: str
    run_id: str
    revision: str | None = None


class Touched(Struct, gc=False):
    """A task instance that a clear or a mark changes, with the state that it had."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    state: str
    try_number: int = 0
    to_version: int | None = None  # Set if its run moves to that version.


class Move(Struct):
    """What it does to a run to move it to another version. The lists are of task ids."""

    dag_id: str
    run_id: str
    from_version: int
    to_version: int
    added: list[str]
    removed: list[str]  # They leave the run, with their results.
    restarted: list[str]  # They start again, as their inputs or their mapping differ.
    kept: dict[str, int]  # By task, the older version that made its result, or is making it.


class EditedRun(Struct, gc=False):
    """A run that a clear or a mark changes, with the state that it had."""

    dag_id: str
    run_id: str
    state: str
    tasks: int  # How many of its instances are touched.


class RefusedRun(Struct):
    """One of many runs that cannot be cleared or marked."""

    dag_id: str
    run_id: str
    reason: str


class EditPlan(Struct):
    """The task instances that a clear or a mark changes, and the runs that change their version."""

    touched: list[Touched]
    moves: list[Move]
    revision: str
    runs: list[EditedRun] = []
    refused: list[RefusedRun] = []
    notes: int = 0  # How many there are where the edit's own note goes.


class Selection(Struct, omit_defaults=True):
    """Task instances of one DAG. What is not given does not narrow the choice."""

    dag_id: str
    run_id: str | None = None
    since: float | None = None
    until: float | None = None
    task_ids: tuple[str, ...] | None = None
    map_index: int | None = None
    upstream: bool = False
    downstream: bool = False
    only_failed: bool = False
    rejoins: str | None = None  # The named task waits again for this run, which it triggered.
    from_step: str | None = None  # The named task keeps the record of what ended before this.
    run_ids: tuple[str, ...] | None = None
    run_state: str | None = None


class Clear(Command[EditPlan]):
    """Run the selected task instances again."""

    selections: list[Selection]
    dry_run: bool = False
    conf: bytes | None = None  # What the runs go on with, in place of their own.
    revision: str | None = None
    keep_version: bool = False
    note: str | None = None
    leaves_out: bool = False  # It goes on without the runs that its dry run showed as refused.


class Upgrade(Command[Move]):
    """Move a run to the newest version of its DAG."""

    dag_id: str
    run_id: str
    dry_run: bool = False
    revision: str | None = None


class Mark(Command[EditPlan]):
    """Set the state of the selected task instances."""

    selections: list[Selection]
    state: Literal["success", "failed", "skipped"]
    dry_run: bool = False
    revision: str | None = None
    note: str | None = None
    leaves_out: bool = False


class SetPaused(Command[None]):
    """Stop or resume a DAG's schedule."""

    dag_id: str
    paused: bool


class DeleteDag(Command[None]):
    """Sent twice. In between the sender deletes the history, which could hold up many ticks."""

    dag_id: str
    is_emptied: bool = False


class RunDeleted(Command[None]):
    """Tells the leader of a run that the sender has deleted, which others may have waited for."""

    dag_id: str
    run_id: str


class Deploy(Command[list[LoadError]]):
    """Store what was loaded. The answer lists the DAGs that were refused."""

    found: LoadReport


class BackfillDate(Struct):
    """What a backfill does about one logical date, or one partition."""

    logical_date: float | None  # Of a partition, its date if it has one.
    action: Literal["create", "redo", "skip"]
    partition_key: str | None = None


class BackfillPlan(Struct):
    """The dates of a backfill, each with what becomes of it."""

    id: int | None  # None after a dry run.
    dates: list[BackfillDate]
    revision: str = ""


class StartBackfill(Command[BackfillPlan]):
    """Queue a DAG's runs for a span of logical dates."""

    dag_id: str
    since: float
    until: float
    conf: bytes
    max_active_runs: int
    reverse: bool
    redo: Literal["none", "failed", "all"]
    dry_run: bool
    follows: tuple[int, ...] = ()  # The backfills whose runs its own will wait for.
    revision: str | None = None
    partition_keys: tuple[str, ...] = ()  # In place of the span.


class CancelBackfill(Command[None]):
    """Cancel a backfill's unfinished runs."""

    id: int
    revision: str | None = None


class SetPool(Command[None]):
    """Make, change or delete a pool."""

    name: str
    pool: PoolRow | None  # None deletes it.
    revision: str | None = None


class SetPools(Command[None]):
    """Several changes of pools, all or none."""

    changes: list[SetPool]


class SendSignal(Command[int | None]):
    """The answer is how many waits it ends, which only a leader that schedules knows."""

    name: str
    payload: bytes
    dag_id: str = ""
    run_id: str = ""
    revision: str | None = None


class Decide(Command[None]):
    """Send the signal that answers a task's question, if that is still the one asked."""

    run: int
    task_id: str
    map_index: int
    revision: str
    signal: SendSignal
    action: str  # With `detail`, what the audit trail says.
    detail: str


class EmitAssetEvent(Command[AssetEventRow]):
    """Record that an asset has changed."""

    uri: str
    extra: bytes
    partition_key: str | None = None


class Explain(Query[str | None]):
    """Ask what a run or task waits for. There is no answer if the run has ended."""

    run: int
    task_id: str | None = None
    map_index: int | None = None


class IsCleaningUp(Query[bool]):
    """Ask whether an attempt that was stopped, or one of its callbacks, has yet to end."""

    run: int
    task_id: str
    map_index: int


class PoolLoad(Struct):
    """The slots that are taken of a pool, and the tasks that could start but for it."""

    used: int = 0
    queued: int = 0


class CountPools(Query[dict[str, PoolLoad] | None]):
    """Ask for the load of each pool, missing ones too. Only a leader that schedules knows."""


class Reply(Struct):
    """A command's answer in MessagePack or, with `error`, the name of an `OperationError`."""

    body: bytes
    error: str | None = None


class Deposed(Exception):
    """This process stopped leading before the command was known to be committed."""
