"""What the lineage operations return."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from runtime.commands import BackfillPlan

Direction = Literal["upstream", "downstream"]


class LineageNode(Struct, gc=False):
    """A DAG, task, asset or project, and how many edges it is from the target."""

    id: str  # `dag`, `dag.task`, `project:name` or a URI. It can be given as a target.
    kind: Literal["dag", "task", "asset", "project", "hidden"]  # The last is a DAG.
    depth: int
    dag_id: str | None = None
    task_id: str | None = None
    project: str | None = None
    version: int | None = None
    owner: str | None = None
    is_missing: bool = False  # Something names it, but it is not deployed.
    unread_sql: str | None = None  # Why its tables, or some of them, are not shown.


class LineageEdge(Struct, frozen=True, order=True, gc=False):
    """Kinds: task, sensor, dependent, marker, trigger, schedule, inlet, outlet, reads, writes."""

    upstream: str
    downstream: str
    kind: str


class Lineage(Struct):
    """The first node is the target. The tasks of a project, DAG or group have depth 0 too."""

    direction: Direction
    nodes: list[LineageNode]
    edges: list[LineageEdge]


class AffectedDag(Struct):
    """A DAG that depends on the target, with those of its tasks that do."""

    dag_id: str
    tasks: list[str]
    owners: list[str]
    depth: int
    paused: bool
    next_run_after: datetime | None  # Today's, whatever time was asked about.


class Impact(Struct):
    """All that depends on a target."""

    target: str
    projects: dict[str, list[AffectedDag]]
    assets: list[str]
    unread_sql: dict[str, str]  # Affected tasks that may write more tables than are known.
    hidden: int = 0  # How many DAGs that may not be seen depend directly on what is shown.


class CauseStep(Struct):
    """A task, a run, or a run that is missing. `because` holds positions among the steps."""

    dag_id: str
    state: str
    project: str | None = None
    task_id: str | None = None
    map_index: int = -1
    run_id: str | None = None
    logical_date: datetime | None = None
    error: str | None = None
    traceback: str | None = None
    note: str | None = None
    because: list[int] = []


class Cause(Struct):
    """The first step is the target. `roots` are the steps that nothing else explains."""

    steps: list[CauseStep]
    roots: list[CauseStep]


class Problem(Struct, frozen=True, order=True):
    """A dependency that cannot be met, or SQL that could not be read."""

    kind: Literal["dangling", "circular", "unproduced", "unread"]
    dag_id: str
    task_id: str
    message: str


class Difference(Struct):
    """What a deployment would change and break."""

    breaks: list[Problem]  # Those that do not stand already.
    added: list[LineageEdge]
    removed: list[LineageEdge]
    removed_dags: list[str]
    unread: list[Problem]


class Rebuilt(Struct):
    """How much a rebuild of the lineage table went through."""

    dags: int = 0
    versions: int = 0
    rows: int = 0
    changed_dags: int = 0
    kept_versions: int = 0  # Cleaned or deleted since, so their rows were kept as they were.


class StaleRun(Struct):
    """A run that consumed something which has been done again since, or is stale itself."""

    dag_id: str
    run_id: str
    state: str
    logical_date: datetime | None
    partition_key: str | None
    tasks: list[str]  # The stale ones: those that consumed it, and all below them.
    reasons: list[str]
    blocked: str | None  # Why it cannot be repaired now.
    repair_id: int | None  # The repair that has it in hand.


class Staleness(Struct):
    """What is out of date. Each run comes after the stale runs that it consumed."""

    runs: list[StaleRun]
    total: int  # With those beyond the limit.
    under_way: list[StaleRun]  # They will be stale when they end.
    unrecorded_before: datetime | None  # What earlier runs consumed may not be on record.


class RepairPlan(Struct):
    """The runs that a repair clears, in their order."""

    id: int | None  # Of its backfill. None after a dry run, or if there is nothing to repair.
    runs: list[StaleRun]
    left: list[StaleRun]  # They are blocked, or another repair has them.
    unrecorded_before: datetime | None
    revision: str


class DownstreamBackfill(Struct):
    """The backfill that a cascade gives another DAG."""

    dag_id: str
    plan: BackfillPlan | None
    refusal: str | None = None  # Why there is no plan.


class CascadedPlan(BackfillPlan):
    """A backfill's plan, with those of the DAGs that wait for it."""

    downstream: list[DownstreamBackfill] = field(default_factory=list)
