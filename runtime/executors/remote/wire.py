"""The bodies of the execution API. Each call is a POST in MessagePack, with an attempt's token."""

from __future__ import annotations

from typing import Annotated, Any

from msgspec import Meta, Struct

from runtime.sdk.protocol import (
    AnyRequest,
    Began,
    Consumed,
    Log,
    Push,
    Rendered,
    Secret,
    StepEnded,
    Stepping,
)
from runtime.sdk.workloads import (
    Deferred,
    ExecuteCallback,
    ExecuteTask,
    Failed,
    NotStarted,
    Rescheduled,
    Skipped,
    Succeeded,
)

MOUNT = "/execution"
TOKEN_VARIABLE = "RUNTIME_ATTEMPT_TOKEN"
HEARD = 202  # The status of a report that the leader has, but has not committed yet.
LARGE = 1024 * 1024  # Bytes of a body that is not sent again lightly.

Work = ExecuteTask | ExecuteCallback
Told = Began | Log | Push | Rendered | Secret | Stepping | StepEnded | Consumed
Ending = Succeeded | Skipped | Failed | Rescheduled | Deferred | NotStarted


class Claim(Struct):
    """To /claim. The answer is a `Grant`, for the first claimant however often it asks."""

    claimant: Annotated[str, Meta(pattern=r"^[!-~]{1,300}\Z")]


class Grant(Struct):
    """The answer to a claim that succeeds."""

    workload: Work
    heartbeat: float  # Seconds between reports, at most.
    xcom_limit: int
    log_limit: int
    base_url: str
    stop_after: float | None = None  # Seconds without a leader, after which it is to be stopped.


class Ask(Struct):
    """To /ask. The answer is an `Answer`."""

    request: AnyRequest


class Answer(Struct):
    """The value that was asked for, or why there is none."""

    value: Any = None
    error: str | None = None
    secrets: tuple[str, ...] = ()  # Those in the value, which the worker may not know to be such.


OVER = Answer(error="The attempt that made this request is over.")


class Report(Struct, omit_defaults=True):
    """To /report. An empty one is a heartbeat. The `Receipt` says that all of it is committed."""

    first: Annotated[int, Meta(ge=0)] = 0  # How many notices came before these.
    notices: list[Told] = []
    is_last: bool = False
    outcome: Ending | None = None  # The last has none if the worker stopped the task.
    was_cut_off: bool = False  # It did so because of `Grant.stop_after`.


class Receipt(Struct):
    """The answer to a report. It may tell the worker to stop."""

    stop: bool = False
