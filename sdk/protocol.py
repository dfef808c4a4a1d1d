"""How running task code reaches the runtime: requests that get an answer, and notices that do not.

The same messages travel by direct call, over a socket to the process pool, and over HTTP. A
request with no `dag_id` or `run_id` is about the caller's own DAG or run.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any, ClassVar, Generic, Literal, Protocol, TypeVar

from msgspec import Struct, field

from runtime.sdk.steps import Parent, Step
from runtime.sdk.workloads import AssetUpdate, RunInfo, XCom
from runtime.triggers.host import ConnectionData, Input, RunStatus

T = TypeVar("T")

SHARED = ""
"""In the place of a project, for a variable or connection that is every project's."""

asking_for: ContextVar[str | None] = ContextVar("asking_for", default=None)
"""`SHARED` while a file is imported: its DAGs may be of several projects, and share its module."""


class Request(Struct, Generic[T], tag=True, gc=False):
    """A question whose answer is a `T`. `answer` is that type again, for decoding."""

    answer: ClassVar[Any]


class ProjectRequest(Request[T], kw_only=True):
    """One whose answer depends on the asker's project. The leader fills that in."""

    project: str | None = field(default_factory=asking_for.get)

    def confine_to(self, project: str) -> None:
        """The asker may do without its project, and cannot name another."""
        if self.project != SHARED:
            self.project = project


def not_at_import() -> str:
    """What to add to the message about a missing variable or connection."""
    return " A project's own can be read only in a task." if asking_for.get() == SHARED else ""


class GetXCom(Request[bytes | None]):
    """Asks for one encoded value, of the caller's run unless another is named."""

    answer = bytes | None
    task_id: str
    key: str
    map_index: int = -1
    dag_id: str | None = None
    run_id: str | None = None
    include_prior_dates: bool = False  # Take the latest value up to that run's logical date.


class GetItem(Request[bytes]):
    """One item of a task's value or, if the task is mapped, the nth value that it pushed."""

    answer = bytes
    task_id: str
    key: str
    position: int


class ListXComs(Request[list[int]]):
    """The map indexes that pushed the key, ascending: `[-1]` if the task is not mapped."""

    answer = list[int]
    task_id: str
    key: str
    dag_id: str | None = None
    run_id: str | None = None


class GetMapLength(Request[int]):
    """How many instances a mapped task has in the caller's run."""

    answer = int
    task_id: str


class CountXComs(Request[int]):
    """How many of a mapped task's instances below an index pushed the key, in the caller's run."""

    answer = int
    task_id: str
    key: str
    below: int


class GetXComs(Request[list[tuple[int, bytes]]]):
    """A page of a mapped task's values, with their map indexes, from `first_index` on."""

    answer = list[tuple[int, bytes]]
    task_id: str
    key: str
    first_index: int
    limit: int
    dag_id: str | None = None
    run_id: str | None = None


class GetVariable(ProjectRequest[str | None]):
    """Asks for a variable's text. The answer is None if there is none."""

    answer = str | None
    key: str


class SetVariable(ProjectRequest[None]):
    """Store a variable or, with no value, delete it."""

    answer = None
    key: str
    value: str | None
    description: str | None = None


class GetConnection(ProjectRequest[ConnectionData | None]):
    """Asks for a connection. The answer is None if there is none."""

    answer = ConnectionData | None
    conn_id: str


class GetFiles(Request[dict[str, bytes]]):
    """The contents of a version's files, by digest. One that is not stored is left out."""

    answer = dict[str, bytes]
    digests: list[str]


class PastRun(Struct):
    """An earlier run, and how it stands."""

    run: RunInfo
    state: str
    ended_at: float | None


class GetPreviousRun(Request[PastRun | None]):
    """Asks for the run before the caller's, or the last before it in a given state."""

    answer = PastRun | None
    state: str | None = None


class GetRuns(Request[list[RunStatus]]):
    """As `runtime.triggers.host.Host.runs`."""

    answer = list[RunStatus]
    dag_id: str
    since: float | None = None
    until: float | None = None
    run_id: str | None = None
    task_ids: tuple[str, ...] = ()


class GetTaskIds(Request[tuple[str, list[str] | None] | None]):
    """A DAG's project, and its tasks or those of a group. None if there is no such DAG."""

    answer = tuple[str, list[str] | None] | None
    dag_id: str
    group_id: str | None = None


class AssetEventData(Struct):
    """An asset's event as a task receives it, with the task that emitted it, if any."""

    uri: str
    extra: bytes
    at: float
    dag_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None
    map_index: int = -1
    partition_key: str | None = None
    reference: str | None = None  # If the DAG that it started knows the asset only by name.


class GetAssetEvents(Request[list[AssetEventData]]):
    """An asset's events, oldest first; with no URI, those that started the caller's run."""

    answer = list[AssetEventData]
    uri: str | None = None
    partition_key: str | None = None
    since: float | None = None
    until: float | None = None


class StartRun(Request[bool]):
    """Trigger a run. The answer is False if the id was taken by a run that was left alone."""

    answer = bool
    dag_id: str
    run_id: str
    conf: bytes
    logical_date: float | None = None
    reset: bool = False  # Clear a run that already has this id.
    own_since: float | None = None  # Given if a run that an earlier try made will do.
    refuse_paused: bool = False
    started_by: str | None = None  # The task's idempotency key.
    parent: Parent | None = None
    interval: tuple[float, float] | None = None  # In place of what the timetable gives.
    run_after: float | None = None
    note: str | None = None

    def accepts(self, started_by: str | None, created_at: float) -> bool:
        """Whether an earlier try made the run. One of format 1 names no task, so its age tells."""
        if self.own_since is None:
            return False
        return started_by == self.started_by if started_by else created_at >= self.own_since


class GetResult(Request[bytes]):
    """The encoded result of a run that has succeeded."""

    answer = bytes
    dag_id: str
    run_id: str


class MarkTasks(Request[bool]):
    """Mark a task's instance or, with no task, a whole run. The answer says if it changed."""

    answer = bool
    dag_id: str
    run_id: str
    state: Literal["success", "failed", "skipped"]
    task_id: str | None = None
    map_index: int = -1


class ClearTasks(Request[None]):
    """Run instances again. Each is a DAG id, a run id, a task id and a map index."""

    answer = None
    instances: list[tuple[str, str, str, int]]


class ReadNote(Request[str | None]):
    """The text of the note on a run or, with a task, on one of its instances."""

    answer = str | None
    dag_id: str
    run_id: str
    task_id: str | None = None
    map_index: int = -1


class WriteNote(Request[None]):
    """Replace that note or, with no text, remove it."""

    answer = None
    text: str | None
    dag_id: str
    run_id: str
    task_id: str | None = None
    map_index: int = -1


class PauseDag(Request[None]):
    """Stop or resume a DAG's schedule."""

    answer = None
    dag_id: str
    paused: bool


class Scope(Struct, omit_defaults=True):
    """The values that a query's conditions allow in a table, so that it reads only those runs."""

    dag_id: list[str] = []
    run_id: list[str] = []
    state: list[str] = []


class ReadTables(ProjectRequest[bytes]):
    """A SELECT on the views of `runtime.stores.airflow`. The answer is its rows, as MessagePack."""

    answer = bytes
    sql: str
    args: list[bool | int | float | str | None] = []
    scopes: dict[str, Scope] = {}
    pushed: list[tuple[int, str, int, str]] = []
    """The run, task, index and key of each XCom of the caller's, which may not be stored yet."""


class GetFreeTries(Request[int]):
    """How many tries of a task instance do not count against its retries."""

    answer = int
    dag_id: str
    run_id: str
    task_id: str
    map_index: int


class CallOperation(ProjectRequest[bytes]):
    """What the `airflow` command asks for. The arguments and the answer are MessagePack."""

    answer = bytes
    name: str
    arguments: bytes


class StateOwner(Struct, frozen=True):
    """A task instance of the caller's run, or an asset."""

    name: str  # The task's id, or the asset's URI.
    map_index: int = -1
    is_asset: bool = False


class GetState(Request[bytes | None]):
    """Asks for one encoded value of a state store."""

    answer = bytes | None
    owner: StateOwner
    key: str


class SetState(Request[None]):
    """Commit a value. With no value, delete the key; with no key, all of the owner's."""

    answer = None
    owner: StateOwner
    key: str | None = None
    value: bytes | None = None
    expires_at: float | None = None
    ends_with_success: bool = False


class ReadSteps(Request[list[Step]]):
    """Asks for the record of the caller's durable calls."""

    answer = list[Step]


class RecordSteps(Request[list[Step]]):
    """Commit these rows, and end the `waits` that are over. Those are the answer, in order."""

    answer = list[Step]
    steps: list[Step]
    waits: list[Step]
    position: int  # For the first wait that ends.


class WatchSteps(Request[bool]):
    """True once one of the waits may be over, or False after some seconds. It changes nothing."""

    answer = bool
    waits: list[Step]


OF_STEPS = frozenset({ReadSteps, RecordSteps, WatchSteps})
"""The requests that belong to one attempt, and are answered by the leader that wants it."""

COMMANDS = (CallOperation, StartRun, GetResult, MarkTasks, ClearTasks, WriteNote, PauseDag)
"""The requests that only the leader's own loop can answer."""

AnyRequest = (
    GetXCom
    | GetItem
    | ListXComs
    | GetMapLength
    | CountXComs
    | GetXComs
    | GetVariable
    | SetVariable
    | GetConnection
    | GetFiles
    | GetPreviousRun
    | GetRuns
    | GetTaskIds
    | GetAssetEvents
    | StartRun
    | GetResult
    | GetState
    | SetState
    | ReadSteps
    | RecordSteps
    | WatchSteps
    | CallOperation
    | MarkTasks
    | ClearTasks
    | ReadNote
    | WriteNote
    | PauseDag
    | ReadTables
    | GetFreeTries
)


class Began(Struct, tag=True):
    """The workload's own code is about to run."""


class Push(Struct, tag=True):
    """An XCom pushed while the task runs. Values over `PUSH_LIMIT` go with the outcome instead."""

    xcom: XCom


class Log(Struct, tag=True):
    """Text for the log of the workload that sends it."""

    text: str  # Whole lines, each with its newline.
    number: int = 0  # Its place among the notices of a worker that repeats them to a new leader.


class Rendered(Struct, tag=True):
    """A task's template fields as they were rendered, to be shown with it."""

    fields: dict[str, str]  # Readable text for each field that a template changed.


class Secret(Struct, tag=True):
    """Mask this text from now on."""

    value: str


class Stepping(Struct, tag=True):
    """The task's body has got to this step."""

    name: str


class StepEnded(Struct, tag=True):
    """One try of a step of a traced run, from a process that exports no spans itself."""

    name: str
    began: int  # In nanoseconds since 1970.
    ended: int
    error: str | None


class SeenPartition(Struct, array_like=True):
    """The newest event that a sensor saw of a partition. Its maker's ids may be empty."""

    uri: str
    key: str
    at: float
    dag_id: str
    task_id: str
    run_id: str


class Consumed(Struct, tag=True):
    """What a sensor's own check of other DAGs, or of an asset, rested on."""

    inputs: list[Input]
    partitions: list[SeenPartition] = []


class AssetChanged(Struct, tag=True):
    """An asset's watcher yielded an event."""

    update: AssetUpdate


Notice = Began | Push | Log | Rendered | Secret | Stepping | StepEnded | Consumed | AssetChanged

PUSH_LIMIT = 64 * 1024


class RequestFailed(Exception):
    """The runtime could not answer a request; the message says why."""


class Channel(Protocol):
    """One workload's line to the runtime. Notices arrive in order, and before the outcome."""

    xcom_limit: int
    """The most bytes that one encoded XCom may have."""

    base_url: str
    """Where the pages are, for links; empty if that is not known."""

    async def ask(self, request: Request[T]) -> T: ...

    def ask_blocking(self, request: Request[T]) -> T:
        """Safe on any thread, the event loop's included."""

    def tell(self, notice: Notice) -> None:
        """Safe on any thread; does not wait."""

    def now(self) -> float:
        """Seconds since the epoch on the runtime's clock."""

    async def sleep_until(self, moment: float) -> None: ...


current_channel: ContextVar[Channel] = ContextVar("current_channel")
"""Set while a workload runs, and while a DAG file is imported."""
