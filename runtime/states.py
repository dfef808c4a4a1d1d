"""The states of task instances and runs, as they are stored and shown."""

from typing import Literal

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

NONE = "none"
SCHEDULED = "scheduled"
QUEUED = "queued"
RUNNING = "running"
DEFERRED = "deferred"
UP_FOR_RESCHEDULE = "up_for_reschedule"
UP_FOR_RETRY = "up_for_retry"
SUCCESS = "success"
FAILED = "failed"
SKIPPED = "skipped"
UPSTREAM_FAILED = "upstream_failed"
CANCELLED = "cancelled"
INTERRUPTED = "interrupted"  # Only of a past attempt.

UNSUCCESSFUL = frozenset({FAILED, UPSTREAM_FAILED, CANCELLED})
FINISHED = UNSUCCESSFUL | {SUCCESS, SKIPPED}
WAITING = frozenset({DEFERRED, UP_FOR_RESCHEDULE})
TASK_STATES = FINISHED | WAITING | {NONE, SCHEDULED, QUEUED, RUNNING, UP_FOR_RETRY}
RUN_STATES = frozenset({QUEUED, RUNNING, SUCCESS, FAILED, CANCELLED})
