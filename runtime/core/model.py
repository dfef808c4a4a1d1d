"""What the core keeps in memory: DAGs, live runs, and their unfinished task instances.

Only the rows of runs and instances are stored. Every counter here is derived from them, is built
again by `restore.py`, and is checked against its definition by `Core.validate`.

A run is in memory while it is queued or running, though one that has not begun may be there only
as a small entry (`run_queue.py`). `Runs` makes most of its transitions:

    from       to         when                                                    where
    (new)      queued     a trigger, a schedule, an asset or a backfill makes it  new_run
    queued     running    it is due, its gate has room and its code is here       begin
    running    queued     it is idle, and keeps out the run that it waits for     yield_to_earlier
    running    success    its last task ends, and no leaf failed                  end
    running    failed     the same but a leaf failed, or fail_fast or a timeout   end
    running    cancelled  its last task ends after a cancel                       halt, end
    (live)     failed     the scheduler itself fails on it                        set_aside
    queued     cancelled  it is cancelled before anything happened in it          halt
    (ended)    queued     one of its instances is cleared or marked               add

An instance is in memory from when something is known of it until it ends:

    from                to                  when                               where
    none                scheduled           its verdict is to run              Attempts.offer
    none                (ended)             its verdict is not to, or it is    Flow.settle
                                            empty and so succeeds at once
    scheduled           queued              its limits have room               Attempts.start
    scheduled           running             the same, if no worker is awaited  Attempts.start
    queued              running             a worker begins it                 Attempts.began
    queued, running     scheduled           it never began, or the runtime     Attempts._resend,
                                            stopped under it, or it is held    Attempts.interrupt
    running             success, skipped    its code returns, or skips         Attempts.end
    running             failed              it fails with no retry left        Attempts.fail
    running             up_for_retry        it fails with a retry left         Attempts.fail
    up_for_retry        queued, running     the delay is over, and it fits     Attempts.start
    running             up_for_reschedule   a sensor's check is false          Waits.reschedule
    up_for_reschedule   as from running     a later check settles it, or its   Attempts.conclude,
                                            time is up; others write nothing   Waits
    running             deferred            it defers                          Waits.defer
    deferred            scheduled           its trigger fires                  Waits._go_on
    deferred            as from running     it has no method to resume, or     Waits
                                            its trigger fails or times out
    (unfinished)        (ended)             its run is halted                  Runs.halt
    (unfinished)        failed              its run is set aside               set_aside
    scheduled,          none                a task that it needs is cleared    Rebuild.hold_back
    up_for_retry
    (any)               none                it is cleared                      Rebuild.clear
    (any)               (ended)             it is marked                       Rebuild.mark

The states that end one are success, failed, skipped, upstream_failed and cancelled. Until then an
instance that has left `none` always has something that will move it on: a ticket, a timer, a
workload with an executor, or a hold that will offer it again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping
from math import inf
from typing import TYPE_CHECKING

from msgspec import Struct

from runtime.core.admission import Limit, Needs
from runtime.core.dag_index import DagIndex, IndexedTask
from runtime.core.gates import RunGate
from runtime.core.one_entry import shrunk
from runtime.core.rules import ANY, SKIP
from runtime.core.timers import Timer
from runtime.sdk import codec
from runtime.sdk.spec import TriggerSpec
from runtime.sdk.workloads import Outcome, RunInfo, Source, StopReason, Workload
from runtime.states import NONE, RUNNING
from runtime.stores.tables.dags import DagRow
from runtime.stores.tables.runs import RunDetail, RunRow, TaskDetail
from runtime.stores.tables.workers import Holder

if TYPE_CHECKING:
    from runtime.core.callbacks import PendingCallback
    from runtime.core.placement import Placement
    from runtime.sdk.timetables.schedule import Schedule

AUTOMATIC = ("scheduled", "asset_triggered")

NO_CONF = codec.encode({})
MOST_TASKS_TO_SLIM = 16
"""A run is slimmed at each wait, so in a large one that must not visit every task."""

InstanceKey = tuple[int, str, int]
"""Run, task id and map index."""

Watch = tuple[str, TriggerSpec]
"""An asset's URI, and a trigger that watches it."""


class LiveDag:
    """A stored DAG, with its live runs, its limits and the state of its schedule.

    Its code is here only if `source` is set.
    """

    def __init__(self, row: DagRow) -> None:
        self.row = row
        self.dag_index: DagIndex | None = None  # The newest version, once something has needed it.
        self.source: Source | None = None
        self.gate = RunGate(self)
        self.runs: dict[int, LiveRun] = {}
        self.unloaded = 0  # Queued runs that are not in `runs`; see `run_queue.py`.
        self.automatic_runs = 0  # Live runs that its schedule made.

        self.code = Limit(f"the code of DAG {row.dag_id!r}, which the leader does not have", 0)
        self.tasks = Limit("the DAG's max_active_tasks", inf)
        self.task_limits: dict[str, Limit] = {}
        self.placements: dict[IndexedTask, Placement] = {}

        self.schedule: Schedule | None = None
        self.timer: Timer | None = None
        self.backfilled: set[float] = set()  # Logical dates ahead of the schedule that have a run.
        self.asset_events: dict[str, list[int]] = {}  # Those not consumed yet, by URI.


class LiveRun:
    """A queued or running run, with its row and its tasks.

    `open` counts the tasks of its version that have not finished. A running run ends when that
    reaches zero.
    """

    __slots__ = (
        "_info",
        "dag",
        "dag_index",
        "detail",
        "failed",
        "gate",
        "holds",
        "is_ours",
        "key",
        "limits",
        "open",
        "row",
        "tasks",
        "timers",
    )

    def __init__(self, row: RunRow, dag: LiveDag, dag_index: DagIndex, gate: RunGate) -> None:
        self.key = row.id
        self.row = row
        self.dag = dag
        self.dag_index = dag_index
        self.gate = gate
        self._info: RunInfo | None = None
        self.detail: RunDetail | None = None
        self.is_ours = True  # Otherwise it is in memory only to be edited, and nothing starts.
        # Made when something first happens to them.
        self.tasks: MutableMapping[IndexedTask, TaskInRun] = {}
        self.open = len(dag_index.tasks)
        self.failed = False  # One of the tasks that decide its state has failed.
        self.limits: dict[str, Limit] | None = None
        self.holds: dict[str, Limit] | None = None  # By the id of each held task.
        self.timers: tuple[Timer, ...] = ()

    @property
    def info(self) -> RunInfo:
        self._info = info = self._info or self.row.info()
        return info

    @info.setter
    def info(self, info: RunInfo) -> None:
        self._info = info

    @property
    def is_active(self) -> bool:
        return self.row.state == RUNNING

    @property
    def is_automatic(self) -> bool:
        """A scheduled run that a backfill does again counts toward the backfill's limit instead."""
        return self.row.kind in AUTOMATIC and not self.row.backfill

    @property
    def starts_afresh(self) -> bool:
        """Whether it is in a backfill that heeds no task's start date, and no earlier run."""
        return (
            self.gate is not self.dag.gate
            and self.dag_index.source.semantics.backfills_start_afresh
        )

    @property
    def timed_from(self) -> float | None:
        """The moment from which `dagrun_timeout` counts."""
        return (self.detail and self.detail.resumed_at) or self.row.started_at

    @property
    def is_halted(self) -> bool:
        return bool(self.detail and self.detail.verdict)

    def task(self, indexed: IndexedTask) -> TaskInRun:
        task = self.tasks.get(indexed)
        if task is None:
            task = TaskInRun(
                self,
                indexed,
                {},
                indexed.upstreams,
                indexed.same_index_upstreams,
                indexed.prerequisites,
            )
            self.tasks[indexed] = task
        return task

    def slim(self) -> None:
        """Drop what can be made again, spare room and copies, as it may wait for months."""
        row, self._info = self.row, None
        if row.conf == NO_CONF:
            row.conf = NO_CONF
        if len(self.tasks) <= MOST_TASKS_TO_SLIM:
            for task in self.tasks.values():
                if task.taken is None:
                    task.instances = shrunk(task.instances)
            self.tasks = shrunk(self.tasks)
        own = {row.logical_date: row.logical_date, row.created_at: row.created_at}.get
        row.run_after = own(row.run_after) or row.run_after
        row.logical_date = own(row.logical_date)
        row.interval_start = own(row.interval_start, row.interval_start)
        row.interval_end = own(row.interval_end, row.interval_end)
        row.started_at = own(row.started_at, row.started_at)

    def ensure_detail(self) -> RunDetail:
        if self.detail is None:
            self.detail = RunDetail()
        return self.detail

    def live_instances(self) -> Iterator[Instance]:
        for task in self.tasks.values():
            yield from (each for each in task.instances.values() if each.state != NONE)


class TaskInRun(Struct, eq=False):
    """One task in one run, with all of its instances. It has finished when `open` is zero.

    A task stands for a single instance, of index -1, unless it has expanded. A mapped task that is
    skipped or blocked before its length is known ends as that single instance.
    """

    run: LiveRun
    indexed: IndexedTask
    instances: MutableMapping[int, Instance]
    """The unfinished ones that are more than an index."""
    waiting: int
    """How many of its direct upstreams outside its mapped group have not finished."""
    same_index_waiting: int
    """How many of those inside it each index has to hear from: all but those that ended without
    expanding, which count for every index at once."""
    prerequisites: int
    """How many of the tasks that it needs whatever its rule says have not finished: the setups
    whose scope holds it, what it is mapped over and, for a teardown, the work in its scope. Those
    inside its mapped group are not counted: each index asks them, through `outcome_at`."""
    expanded_upstreams: int = 0
    """How many of its direct upstreams inside its mapped group have expanded."""
    seen: int = 0
    """The bits of `rules.py` that hold for every index: each outcome so far of the upstreams and
    setups outside its group and of the upstreams that ended unexpanded, and whether a branch turned
    it down. Bits are only ever added."""
    verdict: str | None = None
    """What is to become of every index not decided on its own: `RUN`, or a state to end in."""
    open: int = 1
    """How many instances have not finished: the undecided, and the decided ones in `instances`."""
    outcomes: int = 0
    """The bit of each state that one of its instances has ended in."""
    taken: bytearray | None = None
    """Once it has expanded, a flag for each index, set when that is decided. It is never unset,
    so an index starts once."""
    ends: bytearray | None = None
    """Each index's outcome bit, or zero. Only kept if it is a prerequisite within its group."""
    cursor: int = 0
    """No index before this is undecided."""
    lengths: dict[str, int] | None = None
    """The lengths of the keys that others map over; -1 for what is no list or dict."""
    sources: dict[str, dict[str, int]] | None = None
    """The lengths that it was mapped over, by task and key."""
    past_met: bool = False
    """The previous run has done what `depends_on_past` asks."""
    ticket: int = 0
    """Names the one admission entry that stands for all of its undecided indexes, or is zero."""
    offered_at: float = 0.0
    """When that entry was made."""

    def instance(self, index: int) -> Instance:
        instance = self.instances.get(index)
        if instance is None:
            instance = Instance(self, index, (self.run.key, self.indexed.task_id, index))
            self.instances[index] = instance
        return instance

    def outcome_at(self, index: int) -> int:
        """How it ended for one index of its group, or with -1 for all alike. Zero if it has not."""
        if self.ends is None:
            return self.outcomes & ANY
        if index >= len(self.ends):  # A partial clear can leave the task that asks longer.
            return 0 if self.open else SKIP
        return self.ends[index] if index >= 0 else 0

    def take_index(self) -> Instance | None:
        """The next instance of an expanded task that nothing was decided for."""
        assert self.taken is not None
        index = self.taken.find(0, self.cursor)
        if index < 0:
            return None
        self.taken[index] = 1
        self.cursor = index + 1
        return self.instance(index)


class Instance(Struct, eq=False):
    """One index of a task in a run. The fields from `key` to `detail` are its stored row."""

    task: TaskInRun
    index: int
    key: InstanceKey
    state: str = NONE
    try_number: int = 0
    started_at: float | None = None
    ended_at: float | None = None
    detail: TaskDetail | None = None
    dispatch: Dispatch | None = None
    """Its attempt, check or trigger, while an executor has it and it has not been stopped."""
    timer: Timer | None = None
    """Its next retry or check, or the deadline of its wait."""
    held: Needs = ()
    """The limits that it keeps while it waits."""
    ticket: int = 0
    """Names its one admission entry. Zero withdraws that, without a search of the queue."""
    offered_at: float = 0.0
    """When that entry was made."""
    seen: int = 0
    """In a mapped group, the bits that hold for this index on top of its task's."""
    heard: int = 0
    """While it is undecided, how many expanded upstreams in its group have ended this index. It
    has heard from all when this reaches its task's `same_index_waiting`."""

    def ensure_detail(self) -> TaskDetail:
        if self.detail is None:
            self.detail = TaskDetail()
        return self.detail


class Dispatch(Struct, eq=False):
    """A workload in an executor's hands. It holds its limits until the executor gives it back."""

    workload: Workload
    executor: str
    needs: Needs
    owner: Instance | PendingCallback | Watch
    conclude: Callable[[Dispatch, Outcome, float], None]  # Not called if it was stopped.
    timer: Timer | None = None
    stopped: StopReason | None = None
    announced: bool = False  # A worker has said that it begins; `began` follows with the tick.
    began: bool = False
    rendered: dict[str, str] | None = None
    adopted: bool = False
    holder: Holder | None = None  # The follower that has it, in place of the executor.
    step: str | None = None  # The one that its body has got to.

    @property
    def instance(self) -> Instance:
        """The owner of a task's attempt, check or trigger."""
        assert isinstance(self.owner, Instance)
        return self.owner
