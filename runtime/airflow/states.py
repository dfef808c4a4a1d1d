"""Airflow's collections of states, its kinds of run, and its markers for a missing argument."""

from __future__ import annotations

from enum import StrEnum, auto

from runtime.airflow.keywords import OLD_RULES
from runtime.sdk import states
from runtime.sdk.states import DagRunState, TaskInstanceState


class State:
    """Airflow's one namespace for the states of tasks and of runs."""

    NONE = None
    SCHEDULED = TaskInstanceState.SCHEDULED
    QUEUED = TaskInstanceState.QUEUED
    RUNNING = TaskInstanceState.RUNNING
    RESTARTING = TaskInstanceState.RESTARTING
    DEFERRED = TaskInstanceState.DEFERRED
    UP_FOR_RETRY = TaskInstanceState.UP_FOR_RETRY
    UP_FOR_RESCHEDULE = TaskInstanceState.UP_FOR_RESCHEDULE
    SUCCESS = TaskInstanceState.SUCCESS
    FAILED = TaskInstanceState.FAILED
    UPSTREAM_FAILED = TaskInstanceState.UPSTREAM_FAILED
    SKIPPED = TaskInstanceState.SKIPPED
    REMOVED = TaskInstanceState.REMOVED

    task_states = (NONE, *TaskInstanceState)
    dag_states = tuple(DagRunState)
    failed_states = frozenset({FAILED, UPSTREAM_FAILED})
    success_states = frozenset({SUCCESS, SKIPPED})
    finished = failed_states | success_states | {REMOVED}
    unfinished = frozenset(task_states) - finished
    finished_dr_states = frozenset({DagRunState.SUCCESS, DagRunState.FAILED})
    unfinished_dr_states = frozenset(dag_states) - finished_dr_states


class DagRunType(StrEnum):
    """What made a run, with Airflow 2's name for a run that assets started."""

    MANUAL = states.DagRunType.MANUAL.value
    SCHEDULED = states.DagRunType.SCHEDULED.value
    BACKFILL_JOB = states.DagRunType.BACKFILL_JOB.value
    ASSET_TRIGGERED = states.DagRunType.ASSET_TRIGGERED.value
    DATASET_TRIGGERED = auto()


_RULES = {rule.name: rule.value for rule in states.TriggerRule}
_RULES |= {old.upper(): new for old, new in OLD_RULES.items()}
TriggerRule = StrEnum("TriggerRule", _RULES)  # type: ignore[misc]
"""With Airflow 2's names for two of the rules."""


class ArgNotSet:
    """Stands for an argument that was left out, where None is a value."""


NOTSET = ArgNotSet()
SET_DURING_EXECUTION = ArgNotSet()


def is_arg_set(value: object) -> bool:
    return not isinstance(value, ArgNotSet)
