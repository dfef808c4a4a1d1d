"""What the engine sends to an executor, and the outcomes that come back.

Every `bytes` field holds a value in the codec of `runtime.sdk.codec`.
"""

from __future__ import annotations

import os
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from runtime.sdk.spec import CallbackKind, TriggerSpec
from runtime.sdk.support.semantics import NATIVE, Semantics, of_airflow_folder

StopReason = Literal["timeout", "user", "shutdown"]


class Source(Struct, frozen=True, omit_defaults=True):
    """Where a DAG's code is. Two equal sources are the same code."""

    path: str  # The file that defines the DAG; empty if there is none.
    root: str = ""  # The folder that is importable beside it.
    revision: str = ""  # Changes with the file and with everything it read at import.
    airflow: Literal[2, 3] | None = None
    timezone: str = "UTC"
    module: str | None = None  # Set for a DAG object handed to `Runtime`: its module's name.
    text_digest: str = ""  # Of the file as it is stored. Without one, the file on disk is run.
    manifest: str = ""  # The digest of the `Manifest` of its other files, if it has any.

    @property
    def is_stored(self) -> bool:
        """Whether it can be run from the store. A program's own module never is."""
        return self.module is None and bool(self.text_digest)

    @property
    def files(self) -> tuple[str, str]:
        """Equal for two sources whose stored files are."""
        return self.text_digest, self.manifest

    @property
    def semantics(self) -> Semantics:
        version = self.airflow
        return of_airflow_folder(version, self.folder) if version else NATIVE

    @property
    def folder(self) -> str:
        """The root or, for a file that has none, the file's own folder."""
        return self.root or os.path.dirname(self.path)

    def moved_to(self, root: str) -> Source:
        """The same code, at its place in a folder that is elsewhere."""
        if self.module is not None or root == self.root:
            return self
        path = os.path.join(root, os.path.relpath(self.path, self.folder))
        return replace(self, path=path, root=root)


class Manifest(Struct, omit_defaults=True):
    """Owns the digest of each file of a version, beside the DAG's own.

    Paths are relative to the DAG folder, so that it can move. It is stored as MessagePack under a
    digest of its own, which `Source.manifest` holds.
    """

    modules: dict[str, str] = {}
    read: dict[str, str] = {}  # What the import opened.
    listings: dict[str, list[str]] = {}  # What it listed. The name of a folder ends in a slash.
    templates: dict[str, dict[str, str]] = {}  # By DAG id, and the name that Jinja is asked for.
    absent: list[str] = []  # What the import looked for in vain, such as an optional module.
    links: list[str] = []  # The links to folders on the way to the DAG's file.

    def code_digests(self) -> set[str]:
        """Those that are stored even where nothing can be encrypted."""
        return set(self.modules.values()).union(*(t.values() for t in self.templates.values()))

    def digests(self) -> set[str]:
        return self.code_digests().union(self.read.values())


class RunInfo(Struct, frozen=True, array_like=True, gc=False):
    """What task code is told of its run."""

    key: int
    dag_id: str
    run_id: str
    kind: str  # manual, scheduled, backfill or asset_triggered
    logical_date: float | None
    interval_start: float | None
    interval_end: float | None
    run_after: float
    started_at: float | None
    conf: bytes
    trace: tuple[str, str] | None = None  # The span of the work that is told this, as W3C headers.
    user_key: str | None = None
    partition_key: str | None = None
    partition_date: float | None = None


class Error(Struct, frozen=True, omit_defaults=True):
    """An exception, or a failure that the runtime itself observed."""

    type: str  # The exception's module and qualified name, or a word such as "Timeout".
    message: str
    traceback: str = ""

    def __str__(self) -> str:
        return f"{self.type.rpartition('.')[2]}: {self.message}"


class XCom(Struct, array_like=True, gc=False):
    """An encoded value that a task leaves under a key."""

    key: str
    value: bytes
    length: int | None = None  # Set if a task could be mapped over the value.


class AssetUpdate(Struct, array_like=True):
    """A task's word that an asset has changed."""

    uri: str
    extra: bytes
    name: str | None = None
    partition_key: str | None = None  # Without one, the event has that of the task's run.


ADOPTED_WAIT = "adopted wait"
"""In place of a method: the `kwargs` tell how the task had deferred itself in Airflow."""


class Resume(Struct, omit_defaults=True):
    """How a deferred task goes on."""

    method: str
    kwargs: bytes | None = None
    event: bytes | None = None


class Raised(Struct, array_like=True):
    """One exception, in enough detail to make it again in another process."""

    error: Error
    attributes: dict[str, bytes]
    objects: dict[str, dict[str, bytes]]  # Attributes that the codec refuses, by their own.
    frames: tuple[tuple[str, int, str], ...]  # File, line and function.
    has_cause: bool
    bases: tuple[str, ...] = ()  # For a process that has not loaded its class.
    members: tuple[Raised, ...] = ()  # Of a group.


class AsRan(Struct, array_like=True):
    """What a try leaves for its callbacks. It may hold secrets, so it is never stored."""

    attributes: dict[str, bytes]  # Those of the operator that are not as written.
    exceptions: tuple[Raised, ...] = ()  # The error, and then each that led to the one before.


class Inputs(Struct, array_like=True, gc=False):
    """Small results of upstream tasks that come with a task, which saves it asking for them."""

    values: dict[tuple[str, int], bytes]  # By task id and map index.
    items: dict[tuple[str, int], bytes]  # By task id and position.


class ExecuteTask(Struct, tag="task", array_like=True, gc=False):
    """An order to run one try of a task, or to resume it."""

    id: int  # Unique to this dispatch. Every write names it, so a stale one changes nothing.
    run: RunInfo
    source: Source
    task_id: str
    map_index: int
    try_number: int
    max_tries: int
    started_at: float  # When this try began.
    first_started_at: float  # When the first try since the last clear began.
    clears: int = 0
    checks: int = 0  # How many times this try was rescheduled.
    lengths: dict[str, dict[str, int]] | None = None  # What it is mapped over, by task and key.
    mapped_keys: tuple[str, ...] = ()  # Keys of this task that others are mapped over.
    resume: Resume | None = None
    announce: bool = False  # Tell `Began` before any of the task's code runs.
    queue: str | None = None
    executor_config: dict[str, Any] | None = None
    inputs: Inputs | None = None
    inputs_digest: str | None = None  # If set, the task is not begun unless its import agrees.


class Lapse(Struct, array_like=True):
    """An asset has become older than its `fresh_within`."""

    uri: str
    fresh_within: float
    updated_at: float | None
    stale_at: float
    causes: list[str]


class ExecuteCallback(Struct, tag="callback", array_like=True):
    """An order to call a task's, a DAG's or an asset's callbacks of one kind."""

    id: int
    run: RunInfo
    source: Source
    kind: CallbackKind
    task_id: str | None  # None for a callback of the DAG.
    map_index: int  # For a deadline, its position among the DAG's deadlines.
    try_number: int
    max_tries: int
    state: str
    started_at: float | None
    ended_at: float | None
    error: Error | None = None
    failed_task_id: str | None = None  # For a DAG's callback, the task that failed the run.
    announce: bool = False
    queue: str | None = None
    executor_config: dict[str, Any] | None = None
    as_ran: AsRan | None = None
    lapse: Lapse | None = None  # For an asset's callback. Then `run` names only the DAG.


class RunTrigger(Struct, tag="trigger", array_like=True):
    """Run a trigger for a deferred task or, with `asset`, for as long as the asset is watched."""

    id: int
    source: Source
    trigger: TriggerSpec
    dag_id: str
    run: RunInfo | None = None
    task_id: str | None = None
    map_index: int = -1
    try_number: int = 0
    asset: str | None = None


Workload = ExecuteTask | ExecuteCallback | RunTrigger


class Succeeded(Struct, tag="succeeded", array_like=True, gc=False):
    """The work is done. It carries all that is stored along with the success."""

    xcoms: tuple[XCom, ...] = ()
    skip: tuple[str, ...] = ()  # Tasks that a branch or a short circuit turned down.
    assets: tuple[AssetUpdate, ...] = ()
    label: str | None = None  # The rendered `map_index_template`.
    as_ran: AsRan | None = None
    read: tuple[str, ...] = ()  # The URIs of assets that it turned out to read.


class Skipped(Struct, tag="skipped", array_like=True):
    """The task chose to be skipped."""

    reason: str = ""
    xcoms: tuple[XCom, ...] = ()
    label: str | None = None
    as_ran: AsRan | None = None


class Failed(Struct, tag="failed", array_like=True):
    """The try failed. `retry` says whether another may follow."""

    error: Error
    retry: bool = True
    xcoms: tuple[XCom, ...] = ()
    label: str | None = None
    as_ran: AsRan | None = None
    delay: float | None = None  # Until the next try, if a retry policy has chosen it.


class Rescheduled(Struct, tag="rescheduled", array_like=True, gc=False):
    """Run the task again at `wake_at`, in the same try and from the start."""

    wake_at: float


class Deferred(Struct, tag="deferred", array_like=True):
    """Wait for a trigger or, with `wake_at`, only until then, with the event already known.

    With no `resume.method` the task succeeds as soon as the wait is over.
    """

    trigger: TriggerSpec
    resume: Resume
    timeout: float | None = None
    wake_at: float | None = None
    xcoms: tuple[XCom, ...] = ()


class Fired(Struct, tag="fired", array_like=True):
    """A trigger yielded its event."""

    event: bytes


class NotStarted(Struct, tag="not_started", array_like=True):
    """The executor could not begin the work. It is sent again a few times, at no cost in tries."""

    reason: str
    is_held: bool = False  # The code cannot run this task, which waits for some that can.


Outcome = Succeeded | Skipped | Failed | Rescheduled | Deferred | Fired | NotStarted
