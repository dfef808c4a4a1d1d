"""The states of task instances and runs, as they are stored and shown."""

from typing import Final, Literal

RunState = Literal["queued", "running", "success", "failed", "cancelled"]
TaskState = Literal[
    RunState,
    "none",
    "scheduled",
    "deferred",
    "up_for_reschedule",
    "up_for_retry",
    "skipped",
    "upstream_failed",
]
AttemptState = Literal[TaskState, "interrupted"]

NONE: Final = "none"
SCHEDULED: Final = "scheduled"
QUEUED: Final = "queued"
RUNNING: Final = "running"
DEFERRED: Final = "deferred"
UP_FOR_RESCHEDULE: Final = "up_for_reschedule"
UP_FOR_RETRY: Final = "up_for_retry"
SUCCESS: Final = "success"
FAILED: Final = "failed"
SKIPPED: Final = "skipped"
UPSTREAM_FAILED: Final = "upstream_failed"
CANCELLED: Final = "cancelled"
INTERRUPTED: Final = "interrupted"  # Only of a past attempt.

UNSUCCESSFUL = frozenset({FAILED, UPSTREAM_FAILED, CANCELLED})
FINISHED = UNSUCCESSFUL | {SUCCESS, SKIPPED}
WAITING = frozenset({DEFERRED, UP_FOR_RESCHEDULE})
TASK_STATES = FINISHED | WAITING | {NONE, SCHEDULED, QUEUED, RUNNING, UP_FOR_RETRY}
RUN_STATES = frozenset({QUEUED, RUNNING, SUCCESS, FAILED, CANCELLED})
