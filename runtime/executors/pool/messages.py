"""The orders that the runtime gives a worker, and the worker's replies."""

from __future__ import annotations

from runtime.loading.steadiness import Libraries
from runtime.processes.framing import Decoder
from runtime.processes.messages import ChannelSettings, CommonOrder, CommonReport, Message
from runtime.sdk.workloads import Error, ExecuteCallback, ExecuteTask, Outcome, Source, XCom


class Load(Message):
    """Import the DAG. The reply is `Loaded`."""

    source: Source
    dag_id: str
    for_one_task: bool = False  # It will not be asked to fork.
    files: dict[str, bytes] | None = None  # By digest, so that it need not ask for them.


class Prepare(Message):
    """Import a file's libraries, and leave the file to each fork. The reply is `Loaded`."""

    source: Source
    libraries: Libraries


class Execute(Message):
    """The reply is `Done`."""

    workload: ExecuteTask | ExecuteCallback
    settings: ChannelSettings


class Kill(Message):
    """Call the running task's `on_kill`, and raise in its code. The reply is `Killed`."""

    is_timeout: bool = False


class Loaded(Message):
    """The import of a DAG's code has ended."""

    error: Error | None = None
    can_fork: bool = False  # The import left nothing that two processes must not share.
    libraries: Libraries | None = None  # Set if the import is good for one task only.


class Done(Message):
    """A workload has ended."""

    outcome: Outcome
    is_clean: bool  # The task left nothing behind that the next one would meet.
    imported: tuple[str, ...] = ()  # The libraries that it imported, where no task follows.

    @property
    def holders(self) -> tuple[XCom, ...]:
        return getattr(self.outcome, "xcoms", ())


class Killed(Message):
    """The answer to `Kill`."""


Reply = Loaded | Done | Killed

ORDERS = Decoder(Load | Prepare | Execute | Kill | CommonOrder)
REPORTS = Decoder(Reply | CommonReport)
