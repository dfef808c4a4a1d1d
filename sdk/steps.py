"""The data of durable steps: what is recorded of a call, and the exceptions that they add."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

from runtime.sdk.exceptions import AirflowException, AirflowFailException
from runtime.sdk.support.dates import to_moment, to_seconds
from runtime.sdk.workloads import Deferred

Kind = Literal["step", "sleep", "receive", "call", "emit"]

WAITING, RETRYING, SUCCEEDED, FAILED = "waiting", "retrying", "success", "failed"

DROPPED = "dropped"
"""Marks a call that the body cancelled before it had seen the end."""
OPTIONAL = "optional"
"""Marks a call that a replay need not make, such as one that followed the failure of a try."""
UNCANCELLED = "uncancelled"
"""As the `target` of a step: it caught its cancellation, and came to an end of its own."""

REPLAY = "runtime:replay"
"""In place of the method that a deferred task resumes with: run the body again from the top."""
WAITS = "runtime.triggers.signal.DurableWaits"
"""In place of a trigger's class. Nothing runs for it: the leader itself ends these waits."""

TIMEOUT = "timeout"
"""The name of the sleep that `durable.timeout` records. It ends by raising `TimeoutError`."""

FEW_WAITS = 16
"""A body that waits for more children is not replayed for each one that ends."""

MAX_CALLS = 100_000
MAX_RESULT = 16 * 1024 * 1024


class Step(Struct, array_like=True, gc=False):
    """The record of one durable call."""

    key: str  # A digest of its place in the body, its name and its arguments.
    kind: str
    name: str  # Of the step, the signal or the child's DAG.
    state: str = WAITING
    position: int = 0  # The order in which the body saw calls end. Zero until then.
    tries: int = 0
    started_at: float = 0.0
    ended_at: float | None = None
    due_at: float | None = None  # The deadline of a wait, or the time of a step's next try.
    value: bytes = b""  # The result or the exception. Until a child has ended, its conf.
    error: str | None = None
    target: str | None = None  # The child's run id, the taken signal's id, or a step's function.
    mark: str = ""
    is_alone: bool = False  # No other call was open beside it.
    ended_try: int | None = None  # Set if it ended a try: minus the retries that were then left.


class Parent(Struct, array_like=True):
    """The task instance that started a run."""

    run: int
    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    clears: int
    is_bound: bool  # The child is cancelled if that task is cleared, or ends without success.


class RetryAfter(AirflowException):
    """Fail this try of a task or a step, and have the next one after a span or at a moment."""

    def __init__(self, when: float | timedelta | datetime, reason: str = "") -> None:
        self.when = when if isinstance(when, datetime) else to_seconds(when)
        asked = f"at {when}" if isinstance(when, datetime) else f"in {self.when:g} s"
        super().__init__(reason or f"It asks to be tried again {asked}.")

    def delay(self, now: float, timezone: str) -> float:
        when = self.when
        return max(to_moment(when, timezone) - now if isinstance(when, datetime) else when, 0.0)


class ReplayError(AirflowFailException):
    """A durable call cannot be recorded or replayed. It fails the task, even if it is caught."""


class PutAside(BaseException):
    """Unwinds a body that only waits. It is run again from the top when its wait is over."""

    def __init__(self, deferred: Deferred) -> None:
        self.deferred = deferred
