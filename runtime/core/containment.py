"""Lays an unexpected error at the run or the DAG that it belongs to, so that all else goes on."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING

from runtime.core.callbacks import PendingCallback
from runtime.core.model import Dispatch, Instance, LiveDag, LiveRun, TaskInRun
from runtime.core.schedules import RETRY_TIMETABLE_AFTER
from runtime.sdk.masking import mask
from runtime.sdk.workloads import Error, ExecuteTask
from runtime.states import FAILED, FINISHED
from runtime.stores.dialect import storable_text

if TYPE_CHECKING:
    from runtime.core.core import Core

LONGEST_CAUSE = 2000

log = logging.getLogger("runtime")


def describe(error: BaseException) -> str:
    """An error in words that may be shown and stored."""
    return storable_text(mask(f"{type(error).__name__}: {error}")[:LONGEST_CAUSE])


def owner_of(core: Core, subjects: Iterable[object]) -> LiveRun | LiveDag | PendingCallback | None:
    """What the arguments of an event, a timer or a step of the core are about."""
    for subject in subjects:
        match subject:
            case LiveRun() | LiveDag() | PendingCallback():
                return subject
            case Instance():
                return subject.task.run
            case TaskInRun():
                return subject.run
            case Dispatch():
                return owner_of(core, [subject.owner])
            case ExecuteTask():
                return core.runs.live.get(subject.run.key)
            case tuple() if found := owner_of(core, subject):
                return found
    return None


def contain(core: Core, error: Exception, *subjects: object) -> None:
    """Deal with an error of a step that was working on these subjects."""
    owner, cause = owner_of(core, subjects), describe(error)
    if isinstance(owner, LiveRun):
        row = owner.row
        log.error("Run %r of DAG %r is set aside.", row.run_id, row.dag_id, exc_info=error)
        set_aside(core, owner, f"The scheduler failed on this run: {cause}")
    elif isinstance(owner, LiveDag):
        log.error("DAG %r gets no new runs for now.", owner.row.dag_id, exc_info=error)
        core.schedules.note_error(owner, f"The scheduler failed on this DAG: {cause}")
        core.timers.cancel(owner.timer)
        owner.timer = core.timers.add(
            core.now + RETRY_TIMETABLE_AFTER, core.schedules.resume, owner
        )
    elif isinstance(owner, PendingCallback):
        log.error("A callback of DAG %r is given up.", owner.dag.row.dag_id, exc_info=error)
        core.schedules.note_error(owner.dag, f"The scheduler failed on a callback: {cause}")
        core.callbacks.give_up(owner)
    else:
        log.error("A step of the scheduler failed.", exc_info=error)


def set_aside(
    core: Core, run: LiveRun, reason: str, others: Iterable[Instance] = (), *, at_once: bool = False
) -> None:
    """Fail a run and its work. Its counters may be half updated, so nothing is derived from them.

    For its teardowns it is rebuilt from its rows, as a halted run is after a restart. That is tried
    once. `others` are instances of the run that its tasks may not hold.
    """
    detail = run.ensure_detail()
    is_live = core.runs.live.get(run.key) is run
    goes_on = is_live and run.is_active and not (at_once or detail.is_set_aside)
    goes_on = goes_on and any(task.is_teardown for task in run.dag_index.spec.tasks)
    detail.verdict, detail.error = FAILED, reason
    detail.half_halted = None
    core.changes.runs[run.key] = run
    for task in run.tasks.values():
        task.ticket = 0
    for instance in [*run.live_instances(), *others]:
        core.attempts.detach(instance, "user")
        if instance.state in FINISHED:
            continue
        if goes_on and instance.task.indexed.spec.is_teardown:
            instance.ensure_detail().dispatch = None  # So it starts again, and is not adopted.
        else:
            instance.state, instance.ended_at = FAILED, core.now
            instance.ensure_detail().error = Error("SetAside", reason)
        core.changes.instances[instance.key] = instance
    if goes_on:
        detail.is_set_aside = True
        run.tasks, core.runs.to_rebuild[run.key] = {}, run
        core.runs.blocked.pop(run, None)
        return
    if is_live:
        try:
            core.runs.end(run)
        except Exception:
            log.exception("Run %r may get no callback.", run.row.run_id)
            if run.key in core.runs.live:
                core.runs.forget(run)
    run.row.state, run.row.ended_at = FAILED, run.row.ended_at or core.now
