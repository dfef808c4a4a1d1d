"""The names of states and rules. Each member is also its own text."""

from enum import StrEnum, auto


class TriggerRule(StrEnum):
    """What a task needs from its direct upstreams."""

    ALL_SUCCESS = auto()
    ALL_FAILED = auto()
    ALL_DONE = auto()
    ALL_DONE_MIN_ONE_SUCCESS = auto()
    ALL_DONE_SETUP_SUCCESS = auto()
    ALL_SKIPPED = auto()
    ONE_SUCCESS = auto()
    ONE_FAILED = auto()
    ONE_DONE = auto()
    NONE_FAILED = auto()
    NONE_FAILED_MIN_ONE_SUCCESS = auto()
    NONE_SKIPPED = auto()
    ALWAYS = auto()


class WeightRule(StrEnum):
    """Whose weights are added to a task's own `priority_weight`."""

    DOWNSTREAM = auto()
    UPSTREAM = auto()
    ABSOLUTE = auto()


class TaskInstanceState(StrEnum):
    """The states of a task in a run, as authors name them."""

    SCHEDULED = auto()
    QUEUED = auto()
    RUNNING = auto()
    RESTARTING = auto()
    DEFERRED = auto()
    UP_FOR_RETRY = auto()
    UP_FOR_RESCHEDULE = auto()
    SUCCESS = auto()
    FAILED = auto()
    UPSTREAM_FAILED = auto()
    SKIPPED = auto()
    REMOVED = auto()


class DagRunState(StrEnum):
    """The states of a run, as authors name them."""

    QUEUED = auto()
    RUNNING = auto()
    SUCCESS = auto()
    FAILED = auto()


class DagRunType(StrEnum):
    """What made a run."""

    MANUAL = auto()
    SCHEDULED = auto()
    BACKFILL_JOB = "backfill"
    ASSET_TRIGGERED = auto()
