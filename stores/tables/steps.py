"""Tables of durable steps: their record, the signals that wait to be taken, and child runs."""

from __future__ import annotations

from runtime.stores.table import Index, Row, Table

CALLS = ""
"""The `space` of the record of durable calls."""
STATE = "state"
"""The `space` of the state stores. There, `ended_at` is the last change and `due_at` the expiry."""
NO_RUN = 0
"""The `run` of an asset's state, whose `task_id` is the URI."""
UNTIL_SUCCESS = "until success"
"""The `mark` of state that a task must not find once it has succeeded."""


class StepRow(Row):
    """One keyed entry of a task instance. From `key` on, these are the fields of a `Step`."""

    run: int
    task_id: str
    map_index: int
    space: str
    key: str
    kind: str
    name: str
    state: str
    position: int = 0
    tries: int = 0
    started_at: float = 0.0
    ended_at: float | None = None
    due_at: float | None = None
    value: bytes = b""
    error: str | None = None
    target: str | None = None
    mark: str = ""
    is_alone: bool = False
    ended_try: int | None = None


class QueuedSignalRow(Row):
    """A signal to one run that no `durable.receive` has taken yet."""

    dag_id: str
    run_id: str
    name: str
    id: int  # Rises.
    payload: bytes
    sent_at: float


class ChildRow(Row):
    """A run that a task instance started."""

    run: int
    task_id: str
    map_index: int
    child: int


_INSTANCE = ("run", "task_id", "map_index")

EMITTED = "kind = 'emit'"

STEP = Table(
    "step",
    StepRow,
    (*_INSTANCE, "space", "key"),
    (Index("step_order", (*_INSTANCE, "position"), EMITTED),),
)
SIGNAL_QUEUE = Table("signal_queue", QueuedSignalRow, ("dag_id", "run_id", "name", "id"))
CHILD = Table("child_run", ChildRow, (*_INSTANCE, "child"))

TABLES = (STEP, SIGNAL_QUEUE, CHILD)
