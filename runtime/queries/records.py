"""What operations return: plain, typed records with aware datetimes in UTC."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar, cast, overload

from msgspec import Struct

from runtime.commands.revisions import note_revision, run_revision
from runtime.sdk import codec
from runtime.sdk.masking import mask_value
from runtime.sdk.support.dates import LAST_MOMENT
from runtime.states import AttemptState, RunState, TaskState
from runtime.stores.tables.dags import DagRow, VersionRow
from runtime.stores.tables.runs import RunRow, TaskRow, UserNote

T = TypeVar("T")


@overload
def when(moment: float) -> datetime: ...
@overload
def when(moment: float | None) -> datetime | None: ...
def when(moment: float | None) -> datetime | None:
    """A wait may be set to end later than a date can say. It shows as the last day."""
    return None if moment is None else datetime.fromtimestamp(min(moment, LAST_MOMENT), UTC)


def shown(data: bytes) -> Any:
    """A stored value as JSON can hold it, with its secrets masked."""
    return mask_value(codec.readable(data))


class Page(Struct, Generic[T]):
    """Part of a listing. Pass `next` as `after` for the following part; it is None at the end."""

    items: list[T]
    next: str | None = None

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, position: int) -> T:
        return self.items[position]


class DagView(Struct):
    """A DAG, with the next run of its schedule."""

    dag_id: str
    project: str
    version: int
    file: str
    schedule: str
    paused: bool
    retired: bool
    tags: list[str]
    owner: str | None
    description: str | None
    next_run_after: datetime | None
    next_logical_date: datetime | None
    parse_seconds: float | None
    error: str | None
    pause_reason: str | None  # What to know before unpausing it.
    partitions: str | None  # Where its runs' keys come from: cron, assets or runtime.

    @classmethod
    def of(cls, row: DagRow) -> DagView:
        return cls(
            row.dag_id,
            row.project,
            row.version,
            row.file,
            row.schedule,
            row.paused,
            row.retired,
            [tag for tag in row.tags.split("\n") if tag],
            row.owner,
            row.description,
            when(row.next_run_after),
            when(row.next_logical_date),
            row.parse_seconds,
            row.error,
            row.pause_reason,
            row.partitions,
        )


class VersionView(Struct):
    """One stored version of a DAG."""

    version: int
    created_at: datetime
    digest: str
    commit: str | None = None  # Of the git checkout that it was first loaded from.

    @classmethod
    def of(cls, row: VersionRow) -> VersionView:
        return cls(row.version, when(row.created_at), row.digest, row.git_commit)


class LoadErrorView(Struct):
    """A file that does not load, and why."""

    file: str
    line: int | None
    message: str
    at: datetime


class NoteView(Struct):
    """What a person wrote about a run or a task instance."""

    text: str
    author: str | None
    at: datetime
    revision: str

    @classmethod
    def of(cls, note: UserNote | None) -> NoteView | None:
        if note is None:
            return None
        return cls(mask_value(note.text), note.author, when(note.at), note_revision(note))


class ParentView(Struct):
    """The task instance that started a run."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int


class RunView(Struct):
    """A run, with the secrets in its conf masked."""

    dag_id: str
    run_id: str
    state: RunState
    kind: str
    version: int
    logical_date: datetime | None
    data_interval_start: datetime | None
    data_interval_end: datetime | None
    run_after: datetime
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    conf: Any
    backfill_id: int | None
    failed_task_id: str | None
    error: str | None
    is_stopping: bool  # It was cancelled or has failed, and only its teardowns are left.
    revision: str
    held: dict[str, str] = {}  # Why, by the id of each task that no present code can run.
    user_note: NoteView | None = None
    key: str | None = None
    schedule_id: str | None = None  # The stored schedule that triggered it.
    parent: ParentView | None = None
    partition_key: str | None = None
    partition_date: datetime | None = None

    @classmethod
    def of(cls, row: RunRow) -> RunView:
        detail = row.decode_detail()
        by = detail.parent
        return cls(
            row.dag_id,
            row.run_id,
            cast("RunState", row.state),
            row.kind,
            row.version,
            when(row.logical_date),
            when(row.interval_start),
            when(row.interval_end),
            when(row.run_after),
            when(row.created_at),
            when(row.started_at),
            when(row.ended_at),
            shown(row.conf),
            row.backfill,
            detail.failed_task_id,
            detail.error,
            is_stopping=row.ended_at is None and detail.verdict is not None,
            revision=run_revision(row),
            held=detail.held or {},
            user_note=NoteView.of(detail.user_note),
            key=row.user_key,
            schedule_id=detail.schedule_id,
            parent=ParentView(by.dag_id, by.run_id, by.task_id, by.map_index) if by else None,
            partition_key=row.partition_key,
            partition_date=when(row.partition_date),
        )


class TaskView(Struct):
    """A task instance, as of its latest attempt."""

    task_id: str
    map_index: int
    state: TaskState
    try_number: int = 0
    started_at: datetime | None = None
    ended_at: datetime | None = None
    rendered_map_index: str | None = None
    error: str | None = None
    traceback: str | None = None
    note: str | None = None  # Why it is in its state, where that was not its own doing.
    user_note: NoteView | None = None
    has_steps: bool = False

    @classmethod
    def of(cls, row: TaskRow) -> TaskView:
        times = when(row.started_at), when(row.ended_at)
        view = cls(row.task_id, row.map_index, cast("TaskState", row.state), row.try_number, *times)
        if row.detail:
            detail = row.decode_detail()
            view.rendered_map_index, view.note = detail.label, detail.note
            view.user_note, view.has_steps = NoteView.of(detail.user_note), detail.has_steps
            if detail.error:
                view.error, view.traceback = str(detail.error), detail.error.traceback or None
        return view


class AttemptView(Struct):
    """One try of a task instance."""

    try_number: int
    state: AttemptState
    started_at: datetime | None
    ended_at: datetime | None
    error: str | None


class XComView(Struct):
    """A value as JSON can hold it, with a readable stand-in for what it cannot."""

    task_id: str
    map_index: int
    key: str
    value: Any


class LogChunk(Struct):
    """Pass `position` as `after` to read on. `is_complete` once no more will be written."""

    text: str
    try_number: int
    position: int
    is_complete: bool


class BackfillView(Struct):
    """A backfill, with its runs counted by state. A repair has the `redo` "stale" and no DAG."""

    id: int
    dag_id: str
    since: datetime
    until: datetime
    reverse: bool
    redo: str
    max_active_runs: int
    created_at: datetime
    state: str  # running, cancelled, failed or success
    runs: dict[str, int]  # How many are in each state.
    redone: int  # Of those, how many a later backfill took over. They count as they had ended.
    downstream: list[int]  # The backfills that it cascaded to, directly or not.
    revision: str
    target: str | None = None  # What a repair was asked for.
    dag_ids: list[str] = []  # Those of a repair's runs.


class PoolView(Struct):
    """A pool's limits."""

    name: str
    slots: int
    include_deferred: bool
    rate: int | None
    per: float
    description: str | None
    project: str | None = None  # Only its tasks get slots.


class SignalView(Struct):
    """A signal that was sent. With no run, it was sent to all."""

    name: str
    dag_id: str | None
    run_id: str | None
    payload: Any
    sent_at: datetime
    actor: str
    revision: str


class RunName(Struct):
    """What names a run."""

    dag_id: str
    run_id: str


class AssetEventView(Struct):
    """The DAG, run and task made the event. `started` has the runs that it led to."""

    uri: str
    extra: Any
    at: datetime
    dag_id: str | None
    run_id: str | None
    task_id: str | None
    started: list[RunName] = []
    partition_key: str | None = None


class AuditView(Struct):
    """Who asked for what, and when."""

    at: datetime
    actor: str
    action: str
    dag_id: str | None
    run_id: str | None
    detail: str | None
