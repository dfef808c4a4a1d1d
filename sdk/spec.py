"""The plain data that a DAG compiles to. The engine schedules from this, never from user code.

Specs are stored as MessagePack, so a field may be added with a default but never renamed.
Moments are seconds since the epoch and spans are seconds.
"""

from __future__ import annotations

from hashlib import blake2b
from typing import Any, Literal

from msgspec import Struct

from runtime.principal import Role

RETURN_KEY = "return_value"

LINK_KEY = "_link_"
"""With a name after it, the key of an XCom that the task's page shows as a link."""

DEFAULT_PROJECT = "default"

EVERY_INSTANCE = "\0instances"
"""In place of a key in an `XComLength`: count a mapped task's instances, whatever they pushed."""

KeyConflict = Literal["queue", "reject", "replace"]
CallbackKind = Literal["success", "failure", "retry", "skipped", "deadline", "stale"]


class Spec(Struct, frozen=True, omit_defaults=True):
    """Base of all compiled forms."""


class FixedLength(Spec, frozen=True, tag="fixed"):
    """A mapped input whose length is known when the DAG is built."""

    length: int


class XComLength(Spec, frozen=True, tag="xcom"):
    """The length of a task's value or, if it is mapped, how many instances pushed the key."""

    task_id: str
    key: str = RETURN_KEY


class CombinedLength(Spec, frozen=True, tag="combined"):
    """Cross product, concatenation, `zip`, and `zip` with a fill value."""

    how: Literal["product", "sum", "min", "max"]
    parts: tuple[Length, ...]


Length = FixedLength | XComLength | CombinedLength


class SensorSpec(Spec, frozen=True):
    """What the scheduler must know of a sensor between its checks."""

    timeout: float
    soft_fail: bool = False
    holds_slot: bool = False  # mode="poke"


class LinkSpec(Spec, frozen=True):
    """A task's declared link to another DAG. With no task and no group it means the whole DAG."""

    kind: Literal["sensor", "dependent", "trigger", "marker"]
    dag_id: str
    task_id: str | None = None
    group_id: str | None = None
    project: str | None = None
    detail: dict[str, Any] = {}  # How logical dates correspond; belongs to the operator.


class SqlSpec(Spec, frozen=True):
    """A statement that a task runs, as written, for table lineage."""

    text: str
    conn_id: str | None = None


class SqlTables(Spec, frozen=True):
    """The tables that SQL reads and writes, or why they cannot be told."""

    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    problem: str | None = None  # Why the statement could not be read.


class TaskSpec(Spec, frozen=True):
    """All that the scheduler knows of a task. Its code stays in the DAG's file."""

    task_id: str
    operator: str
    upstream: tuple[str, ...] = ()
    trigger_rule: str = "all_success"
    code: str = ""  # A digest of the task's function or class, the same in every process.
    reads: tuple[str, ...] | None = None
    """The results among its arguments. None if it has no upstream, and in format 1."""
    arguments: str = ""  # A digest of its operator's arguments, only if it has lineage.
    unfilled: dict[str, bool] = {}
    """The parameters of its function that a resource could fill; true where one has to."""
    is_async: bool = False
    is_empty: bool = False  # Succeeds without being sent to an executor.

    retries: int = 0
    retry_delay: float = 300.0
    retry_backoff: float = 1.0  # Each delay is this multiple of the one before.
    max_retry_delay: float | None = None
    execution_timeout: float | None = None
    restart_if_interrupted: bool = True
    sensor: SensorSpec | None = None

    executor: str | None = None
    executor_config: dict[str, Any] = {}
    queue: str | None = None
    pool: str | None = None
    pool_slots: int = 1
    priority_weight: int = 1
    weight_rule: Literal["downstream", "upstream", "absolute"] = "downstream"
    priorities: tuple[int, ...] = ()  # If given, the priority of each try. The last one repeats.
    max_active_tis_per_dag: int | None = None
    max_active_tis_per_dagrun: int | None = None
    max_active_tis_per_key: int | None = None

    depends_on_past: bool = False
    wait_for_downstream: bool = False
    start_date: float | None = None  # Skipped in runs with a logical date outside these two.
    end_date: float | None = None

    is_setup: bool = False
    is_teardown: bool = False
    on_failure_fail_dagrun: bool = False
    setups: tuple[str, ...] = ()  # Setups whose scope holds this task, direct upstreams aside.

    expand: Length | None = None  # In a mapped group, the group's length.
    mapped_group: str | None = None  # Edges inside one mapped group join equal indexes.

    callbacks: dict[CallbackKind, bool] = {}  # True where all callbacks of the kind are async.
    inlets: tuple[str, ...] = ()  # Asset URIs.
    outlets: tuple[str, ...] = ()
    links: tuple[LinkSpec, ...] = ()
    sql: tuple[SqlSpec, ...] = ()

    owner: str | None = None
    display_name: str | None = None
    doc: str | None = None


def inputs_digest(reads: tuple[str, ...], expand: Length | None) -> str:
    """Of what a task is given by others, so that a worker can tell if its import agrees."""
    if not reads and expand is None:
        return ""
    return blake2b(repr((reads, expand)).encode(), digest_size=6).hexdigest()


class GroupSpec(Spec, frozen=True):
    """A task group; the root's id is empty. `children` are ids in topological order."""

    group_id: str
    children: tuple[str, ...] = ()
    upstream: tuple[str, ...] = ()  # Tasks and groups wired to the group itself.
    downstream: tuple[str, ...] = ()
    display_name: str | None = None
    tooltip: str | None = None
    is_mapped: bool = False


class TriggerSpec(Spec, frozen=True):
    """What `BaseTrigger.serialize` gave, with the arguments in the value codec."""

    classpath: str
    kwargs: bytes


class AssetCondition(Spec, frozen=True):
    """All or any of some asset URIs and nested conditions."""

    how: Literal["all", "any"]
    parts: tuple[str | AssetCondition, ...]


class AssetSpec(Spec, frozen=True):
    """An asset that a DAG names, with the triggers that watch it."""

    uri: str
    name: str | None = None
    group: str | None = None
    extra: dict[str, Any] = {}
    watchers: tuple[TriggerSpec, ...] = ()
    fresh_within: float | None = None
    stale_callback: str = ""  # A digest of `on_stale_callback`, the same in each DAG that has it.
    stale_callback_is_async: bool = False


class PartitionSpec(Spec, frozen=True):
    """Where the keys of a DAG's runs come from."""

    kind: Literal["cron", "assets", "runtime"]
    crons: tuple[str, ...] = ()
    timezone: str = ""  # That of its keys, if they are times.
    run_offset: int = 0
    key_format: str = ""
    mappers: dict[str, Any] = {}  # By URI. They belong to `runtime.sdk.partitions`.
    is_custom: bool = False  # A mapper is user code, so the leader needs the DAG object.
    max_downstream_keys: int = 1000  # Of one event, unless its mapper has a limit.


class ScheduleSpec(Spec, frozen=True):
    """When a DAG runs. `timetable` is None if no run is ever due by the clock."""

    timetable: dict[str, Any] | None = None  # Belongs to `runtime.sdk.timetables`.
    is_custom: bool = False  # The timetable is user code, so the leader needs the DAG object.
    is_continuous: bool = False
    summary: str = ""
    timezone: str = "UTC"
    start_date: float | None = None
    end_date: float | None = None
    catchup: bool = False
    skip_ticks_later_than: float | None = None
    names_runs_by_date: bool = False  # A run's id holds its logical date, and not its tick.
    assets: AssetCondition | None = None
    partitions: PartitionSpec | None = None

    @property
    def needs_code(self) -> bool:
        return self.is_custom or (self.partitions is not None and self.partitions.is_custom)


class ParamSpec(Spec, frozen=True):
    """A param's JSON schema and its encoded default."""

    schema: dict[str, Any] = {}
    default: bytes | None = None  # In the value codec; None if the trigger must supply a value.
    description: str | None = None
    is_secret: bool = False  # Then `default` is a mask, and only the DAG's code has the value.
    annotation: dict[str, Any] = {}  # As JSON Schema. It binds a conf, and not the default.
    needs_code: bool = False  # JSON lacks the annotated type, so only the DAG's code can make it.


class DeadlineSpec(Spec, frozen=True):
    """A callback is due if the run is unfinished `after` seconds past the reference."""

    reference: Literal["logical_date", "queued_at", "epoch", "due_at"]  # The last: if scheduled.
    after: float
    is_async: bool = False


class ResultSpec(Spec, frozen=True):
    """The XCom that is a run's result."""

    task_id: str
    key: str = RETURN_KEY


class DagSpec(Spec, frozen=True):
    """All that the scheduler knows of a DAG. Its bytes make the DAG's version."""

    dag_id: str
    tasks: tuple[TaskSpec, ...] = ()  # Each comes after all of its upstreams.
    groups: tuple[GroupSpec, ...] = ()  # The root comes first.
    labels: tuple[tuple[str, str, str], ...] = ()  # Upstream id, downstream id, text.
    project: str = DEFAULT_PROJECT
    access: dict[str, Role] = {}  # What it grants to groups and to other projects.
    schedule: ScheduleSpec = ScheduleSpec()
    params: dict[str, ParamSpec] = {}
    task_params: dict[str, ParamSpec] = {}  # Declared only by tasks. No conf has to give them.
    refuses_other_keys: bool = False  # A conf may hold nothing but those.
    assets: tuple[AssetSpec, ...] = ()  # Every asset that the DAG names.
    result: ResultSpec | None = None

    max_active_runs: int | None = None  # None: no limit on manual runs, 16 scheduled ones.
    max_active_runs_per_key: int | None = None
    on_key_conflict: KeyConflict = "queue"
    max_active_tasks: int | None = None
    max_consecutive_failed_dag_runs: int | None = None
    dagrun_timeout: float | None = None
    fail_fast: bool = False
    auto_repair: bool = False
    follows_newest: bool = False  # Its runs take the newest code, and not their own version's.
    paused_upon_creation: bool = False
    executor: str | None = None
    callbacks: dict[CallbackKind, bool] = {}
    deadlines: tuple[DeadlineSpec, ...] = ()

    owner: str | None = None
    display_name: str | None = None
    description: str | None = None
    doc: str | None = None
    tags: tuple[str, ...] = ()

    def members(self, name: str) -> list[str]:
        """The ids of the tasks in a group, at any depth, or of the one task with that id."""
        groups = {group.group_id: group.children for group in self.groups}
        inside, pending = set(), [name]
        while pending:
            inside.add(pending[-1])
            pending += groups.pop(pending.pop(), ())
        return [task.task_id for task in self.tasks if task.task_id in inside]
