"""What the core keeps in memory: DAGs, live runs, and their unfinished task instances."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import inf
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from runtime.core.admission import Limit, Needs
from runtime.core.plan import DagIndex, IndexedTask
from runtime.core.timers import Timer
from runtime.sdk.workloads import Outcome, Source, StopReason, Workload
from runtime.states import NONE, RUNNING
from runtime.stores.tables.dags import DagRow
from runtime.stores.tables.runs import RunDetail, RunRow, TaskDetail

if TYPE_CHECKING:
    from runtime.core.placement import Placement
    from runtime.sdk.timetables.schedule import Schedule

InstanceKey = tuple[int, str, int]
"""Run, task id and map index."""


class RunGate:
    """Lets so many runs of a DAG, or of a backfill, be under way at once."""

    __slots__ = ("active", "capacity", "direction", "queue", "queued")

    def __init__(self, capacity: float = inf, reverse: bool = False) -> None:
        self.capacity = capacity
        self.direction = -1 if reverse else 1
        self.active = self.queued = 0
        self.queue: list[
            tuple[float, int, LiveRun]
        ] = []  # May hold runs that were cancelled since.


class LiveDag:
    """A stored DAG. Its code is here only if `source` is set."""

    def __init__(self, row: DagRow) -> None:
        self.row = row
        self.plan: DagIndex | None = None  # The newest version, once something has needed it.
        self.source: Source | None = None
        self.gate = RunGate()
        self.runs: dict[int, LiveRun] = {}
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
    __slots__ = (
        "dag",
        "detail",
        "failed",
        "gate",
        "info",
        "is_ours",
        "key",
        "limits",
        "nodes",
        "open",
        "plan",
        "row",
        "timers",
    )

    def __init__(self, row: RunRow, dag: LiveDag, plan: DagIndex, gate: RunGate) -> None:
        self.key = row.id
        self.row = row
        self.dag = dag
        self.plan = plan
        self.gate = gate
        self.info = row.info()
        self.detail: RunDetail | None = None
        self.is_ours = True  # Otherwise it is in memory only to be edited, and nothing starts.
        self.nodes: dict[IndexedTask, TaskInRun] = {}  # Made when something first happens to them.
        self.open = len(plan.steps)
        self.failed = False  # One of the tasks that decide its state has failed.
        self.limits: dict[str, Limit] | None = None
        self.timers: tuple[Timer, ...] = ()

    @property
    def is_active(self) -> bool:
        return self.row.state == RUNNING

    def node(self, step: IndexedTask) -> TaskInRun:
        node = self.nodes.get(step)
        if node is None:
            node = TaskInRun(
                self, step, {}, step.upstreams, step.same_index_upstreams, step.prerequisites
            )
            self.nodes[step] = node
        return node

    def ensure_detail(self) -> RunDetail:
        if self.detail is None:
            self.detail = RunDetail()
        return self.detail

    def live_instances(self) -> Iterator[Instance]:
        for node in self.nodes.values():
            yield from (each for each in node.instances.values() if each.state != NONE)


class TaskInRun(Struct, eq=False):
    """One task in one run, with all of its instances."""

    run: LiveRun
    step: IndexedTask
    instances: dict[int, Instance]  # The unfinished ones that are more than an index.
    waiting: int  # Upstream tasks that have not finished.
    same_index_waiting: int  # The same in its mapped group; each index counts its own on top.
    prerequisites: int  # Unfinished tasks that it needs whatever its rule says.
    seen: int = 0  # Outcomes upstream, as bits.
    verdict: str | None = None  # What is to become of every index not decided on its own.
    open: int = 1  # Unfinished instances.
    outcomes: int = 0
    taken: bytearray | None = None  # Once expanded, a flag for each index that is decided.
    cursor: int = 0  # No index before this is undecided.
    lengths: dict[str, int] | None = None  # Of the keys that others map over.
    sources: dict[str, dict[str, int]] | None = None  # The lengths that it was mapped over.
    past_met: bool = False
    ticket: int = 0

    def instance(self, index: int) -> Instance:
        instance = self.instances.get(index)
        if instance is None:
            instance = Instance(self, index, (self.run.key, self.step.task_id, index))
            self.instances[index] = instance
        return instance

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
    node: TaskInRun
    index: int
    key: InstanceKey
    state: str = NONE
    try_number: int = 0
    started_at: float | None = None
    ended_at: float | None = None
    detail: TaskDetail | None = None
    dispatch: Dispatch | None = None
    timer: Timer | None = None
    held: Needs = ()  # Limits that it keeps while it waits.
    ticket: int = 0
    seen: int = 0  # Outcomes of the same index upstream, in a mapped group.
    heard: int = 0

    def ensure_detail(self) -> TaskDetail:
        if self.detail is None:
            self.detail = TaskDetail()
        return self.detail


class Dispatch(Struct, eq=False):
    """A workload in an executor's hands. It holds its limits until the executor gives it back."""

    workload: Workload
    executor: str
    needs: Needs
    owner: Any
    conclude: Callable[[Any, Outcome, float], None]  # Called with the owner, unless stopped.
    timer: Timer | None = None
    stopped: StopReason | None = None
    announced: bool = False  # A worker has said that it begins; `began` follows with the tick.
    began: bool = False
    rendered: dict[str, str] | None = None
    adopted: bool = False
