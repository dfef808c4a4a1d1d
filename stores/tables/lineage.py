"""Tables of what has depended on what. Nothing is deleted from them, not even with its DAG."""

from __future__ import annotations

from msgspec import Struct

from runtime.sdk.spec import DagSpec
from runtime.stores.table import Index, Row, Table


class Shape(Struct, array_like=True, gc=False):
    """The inside of a DAG, which is all that a walk through it needs."""

    upstream: dict[str, tuple[str, ...]]  # Of each task, in topological order.
    groups: dict[str, tuple[str, ...]]  # The children of each but the root.
    owner: str | None
    owners: dict[str, str]  # Of the tasks that have another.
    unread: dict[str, str]  # Why a task's SQL gave no tables.

    @classmethod
    def of(cls, spec: DagSpec) -> Shape:
        return cls(
            {task.task_id: task.upstream for task in spec.tasks},
            {group.group_id: group.children for group in spec.groups if group.group_id},
            spec.owner,
            {t.task_id: t.owner for t in spec.tasks if t.owner and t.owner != spec.owner},
            {},
        )


class EraRow(Row):
    """From this step to its next, a DAG stood at this version or, with no shape, was gone."""

    dag_id: str
    step: int  # Rises with time. DAGs that are stored together share one.
    at: float
    version: int
    digest: str
    project: str
    shape: bytes | None  # A `Shape`.


class EdgeRow(Row):
    """A dependency. Each end is a DAG and a name in it: a task, a group, or "" for all of it.

    An asset or a table is a name with no DAG.
    """

    dag_id: str  # The DAG that declares it. That is the upstream one for an outlet or a trigger.
    opened: int  # The step from which it held.
    position: int
    version: int  # The first version that has it.
    project: str
    task_id: str  # Empty if the DAG's schedule declares it.
    task_version: str  # A digest of the task's code, settings and dependencies.
    kind: str
    down_dag: str
    down_name: str
    up_dag: str
    up_name: str
    detail: str  # JSON: which of the upstream's runs count.
    up_project: str | None  # The last that it had before the row closed; None if it had none.
    since: float
    until: float | None = None
    closed: int | None = None  # The step from which it no longer held.


class RebuildRow(Row):
    """Tells readers that rows of the past have been rewritten."""

    id: int
    at: float


class SentRow(Row):
    """How far into the stored history OpenLineage events have been sent."""

    id: int  # There is one row, once a leader has had `openlineage_url`.
    until: float  # All before this time.


OWED = 0
"""The id of a `RebuildRow` that a migration leaves, until a whole rebuild has followed it."""

_DOWN = ("down_dag", "down_name")

ERA = Table("lineage_era", EraRow, ("dag_id", "step"), (Index("era_step", ("step", "at")),))
EDGE = Table(
    "lineage",
    EdgeRow,
    ("dag_id", "opened", "position"),
    (
        Index("lineage_version", ("dag_id", "version")),
        Index("lineage_task", ("dag_id", "task_id", "task_version")),
        # It holds all that a walk downstream reads, which halves the time of a wide one.
        Index("lineage_up", ("up_dag", "up_name", "closed", "opened", *_DOWN, "kind")),
        Index("lineage_down", _DOWN),
    ),
)
REBUILD = Table("lineage_rebuild", RebuildRow, ("id",))
SENT = Table("lineage_sent", SentRow, ("id",))

TABLES = (ERA, EDGE, REBUILD, SENT)
