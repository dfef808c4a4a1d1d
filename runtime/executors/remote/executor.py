"""The base of executors whose workers call the execution API: claims, silence, stops, adoption."""

from __future__ import annotations

import asyncio
from abc import abstractmethod
from functools import partial
from typing import Any

import msgspec

from runtime.errors import InvalidInput
from runtime.executors.base import Capabilities, Executor, ExecutorHost
from runtime.executors.remote.assignment import Assignment, CutShort
from runtime.executors.remote.tokens import Named, Signer
from runtime.sdk.workloads import ExecuteTask, Failed, NotStarted, Outcome, RunTrigger, Workload
from runtime.settings import Seconds

LONGEST_HEARTBEAT = 5.0  # It is also how long a worker may take to hear of a cancel.
HEARTBEATS_MISSED = 12  # At least this many, before a worker is lost.


def checked(option: str, value: object, kind: Any) -> Any:
    """An executor's option as that type, or a refusal that does not show the value."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"The executor option {option!r} has a wrong value: {error}.") from None


class RemoteExecutor(Executor):
    """A subclass only has to get each assignment's token to a worker."""

    capabilities = Capabilities(durable=True, remote=True)

    def __init__(self, parallelism: int, heartbeat_timeout: float) -> None:
        super().__init__(parallelism)
        self.heartbeat_timeout: float = checked("heartbeat_timeout", heartbeat_timeout, Seconds)
        self.heartbeat = min(self.heartbeat_timeout / HEARTBEATS_MISSED, LONGEST_HEARTBEAT)
        self.assignments: dict[int, Assignment] = {}

    async def start(self, host: ExecutorHost) -> None:
        await super().start(host)
        self.signer = Signer(await host.signing_key())

    def stop_after(self, workload: Workload) -> float | None:
        """Soon enough to have stopped when it is lost. A task that gets no retry may go on."""
        has_retry = isinstance(workload, ExecuteTask) and workload.try_number <= workload.max_tries
        return self.heartbeat_timeout * 2 / 3 if has_retry else None

    async def execute(self, workload: Workload) -> Outcome:
        return await self.adopt(workload, began=False)

    async def adopt(self, workload: Workload, began: bool) -> Outcome:
        if isinstance(workload, RunTrigger):
            return NotStarted("triggers run only on the loop executor")
        token = self.signer.token(Named(workload.id, self.host.term))
        self.assignments[workload.id] = assignment = Assignment(self.host, workload, token, began)
        attending = asyncio.create_task(self.attend(assignment))
        attending.add_done_callback(partial(_blame, assignment))
        try:
            return await self._conclude(assignment)
        finally:
            attending.cancel()
            del self.assignments[workload.id]
            assignment.closed.set()
            self.release(assignment)

    @abstractmethod
    async def attend(self, assignment: Assignment) -> None:
        """Get a worker to claim the work, unless one has. It is cancelled when the work is over.

        An earlier leader may have begun to do the same.
        """

    def release(self, assignment: Assignment) -> None:
        """Free what the work had. Unless it `is_safe`, the next leader will adopt it."""

    async def why_stopped(self, assignment: Assignment) -> Failed:
        """The outcome of a task that its worker stopped unasked."""
        message = f"{assignment.worker} was told to stop while it ran this attempt."
        return assignment.failure("WorkerStopped", message)

    async def _conclude(self, assignment: Assignment) -> Outcome:
        try:
            outcome = await self._hear_out(assignment)
            if outcome is None and assignment.was_cut_off:
                assignment.log("Stopped: its worker could not reach a scheduler that leads.")
                assignment.is_safe = True
                raise CutShort(crashed=False)
            outcome = outcome or await self.why_stopped(assignment)
            await self.host.record(assignment.workload, outcome)
        except asyncio.CancelledError:
            if self.host.stop_reason(assignment.workload) not in (None, "shutdown"):
                assignment.must_stop = assignment.is_safe = True
                if assignment.claimed.is_set():
                    await self._hear_out(assignment)
            raise
        assignment.is_safe = True
        return outcome

    async def _hear_out(self, assignment: Assignment) -> Outcome | None:
        """Silence is counted in looks, not read off a clock: our own stall loses no worker."""
        silence = 0.0
        while not assignment.ended.done():
            assignment.was_heard = False
            await asyncio.wait([assignment.ended], timeout=self.heartbeat)
            is_expected = assignment.claimed.is_set() and not self.host.is_stopping
            silence = silence + self.heartbeat if is_expected and not assignment.was_heard else 0
            if silence >= self.heartbeat_timeout:
                assignment.fail(
                    "WorkerLost",
                    f"{assignment.worker} was silent for {self.heartbeat_timeout:g} s (the "
                    "heartbeat_timeout option). It has died, or cannot reach the scheduler.",
                )
        return assignment.ended.result()


def _blame(assignment: Assignment, attending: asyncio.Task[None]) -> None:
    if not attending.cancelled() and (error := attending.exception()):
        assignment.fail("ExecutorError", f"The executor raised {type(error).__name__}: {error}")
