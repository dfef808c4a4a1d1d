"""The executor interface: what runs a workload, and what the engine offers it in return."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from runtime.sdk.workloads import NotStarted, Outcome, StopReason, Workload

if TYPE_CHECKING:
    from runtime.clock import Clock
    from runtime.executors.hosting import Hosting
    from runtime.loading.code_cache import DagCodeCache
    from runtime.loading.warm_tree import WarmTree
    from runtime.sdk.protocol import Channel
    from runtime.settings import Settings
    from runtime.triggers.host import Host


class Capabilities(Struct, frozen=True, kw_only=True):
    """What the scheduler may assume of an executor."""

    immediate: bool = False
    """Work begins at once and always gets an outcome. Otherwise a task is `queued` until it tells
    `Began` or is claimed, and is sent again if that takes longer than `start_timeout`."""

    durable: bool = False
    """Work outlives the runtime, so the next leader calls `adopt` instead of starting it again."""

    callbacks: bool = True
    """It can run callbacks. Otherwise they go to the executor that is the default for them."""

    remote: bool = False
    """Its workers call the execution API. Where none is served, a process pool stands in."""


class QueueStatus(Struct, frozen=True):
    """One queue of a broker."""

    backlog: int  # Work that no worker has claimed, whether or not the broker has it.
    workers: int  # Those that take work from it.


class BrokerStatus(Struct, frozen=True):
    """What lies between an executor and its workers."""

    up: bool
    queues: dict[str, QueueStatus]

    @property
    def holds_work_up(self) -> bool:
        return not self.up or any(q.backlog and not q.workers for q in self.queues.values())


class ExecutorHost(Protocol):
    """What the leader offers to an executor for the length of a term."""

    settings: Settings
    clock: Clock
    library: DagCodeCache
    hosting: Hosting
    triggers: Host
    term: int
    """Rises with each leader of the database."""

    @property
    def warm_tree(self) -> WarmTree:
        """The warm processes that workers are forked from."""

    @property
    def is_stopping(self) -> bool:
        """The leader is draining, and workers may no longer be able to reach it."""

    async def signing_key(self) -> bytes:
        """A secret that all leaders of the database share."""

    def channel(self, workload: Workload) -> Channel:
        """The workload's direct line to the runtime, for its code or to relay its messages."""

    def stop_reason(self, workload: Workload) -> StopReason | None:
        """Why the engine cancelled `execute`, or None if it has not."""

    async def claim(self, workload: Workload, claimant: str = "") -> bool:
        """Commit that the workload has begun. True for the first caller, while it is wanted.

        A named `claimant` of a durable task gets True again, from the next leader too.
        """

    def keep_waiting(self, workload: Workload) -> None:
        """Give work that has not begun another `start_timeout`, as its turn will come."""

    async def record(self, workload: Workload, outcome: Outcome) -> None:
        """Commit the outcome before `execute` returns, so that a worker can be told it is safe."""


class Executor(ABC):
    """Runs workloads. The engine calls `execute` in a task of its own for each one."""

    capabilities = Capabilities()
    host: ExecutorHost
    name = ""
    """Its key in the settings; `team/name` for a team's own."""

    def __init__(self, parallelism: int = 32) -> None:
        self.parallelism = parallelism
        """How many tasks and callbacks it is given at once."""
        self.max_checks = parallelism
        """How many sensor checks it is given at once, beside those."""

    async def start(self, host: ExecutorHost) -> None:
        """Called when this process becomes the leader."""
        self.host = host

    def recovered(self) -> None:  # noqa: B027
        """Called once `adopt` has been, for all that earlier leaders left and is still wanted."""

    async def stop(self) -> None:  # noqa: B027
        """Called when it ceases to be, after every `execute` was cancelled."""

    async def broker_status(self) -> BrokerStatus | None:
        """For /health and the metrics, so it must answer within a second. None without a broker."""
        return None

    @abstractmethod
    async def execute(self, workload: Workload) -> Outcome:
        """Run the workload to its end.

        To stop it, the engine cancels this call. End the work, then let the cancellation rise:
        until then the slot stays taken and the task's next attempt does not start. A durable
        executor leaves the work running if the reason is `"shutdown"`.
        """

    async def adopt(self, workload: Workload, began: bool) -> Outcome:
        """As `execute`, for work that an earlier leader gave to a durable executor."""
        return NotStarted("the executor does not adopt work")
