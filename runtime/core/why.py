"""Says in a sentence what a task or a run is waiting for."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING

from runtime.core.admission import blocker
from runtime.core.dag_index import IndexedTask
from runtime.core.model import Instance, LiveRun, TaskInRun
from runtime.core.rules import RUN
from runtime.core.run_queue import starts_later
from runtime.core.runs import is_kept_waiting
from runtime.core.waits import is_put_aside
from runtime.sdk import codec
from runtime.sdk.masking import mask
from runtime.sdk.spec import TriggerSpec
from runtime.states import DEFERRED, NONE, QUEUED, RUNNING, UP_FOR_RESCHEDULE, UP_FOR_RETRY
from runtime.triggers.descriptions import describe

if TYPE_CHECKING:
    from runtime.core.core import Core

NAMED = 3
HOLD_REMEDY = "Deploy code that fits, or upgrade the run to the newest version."
NO_SCHEDULER = "It waits for a scheduler: none is running it."


def why_run(core: Core, run: LiveRun) -> str:
    if not run.is_ours and is_kept_waiting(run):
        if run.dag.row.is_being_adopted:
            return "It was under way in Airflow, and waits until `runtime adopt` has finished."
        return "It was under way in Airflow, and goes on once its DAG is unpaused."
    if not run.is_ours:
        return f"{NO_SCHEDULER} Start one with `runtime serve`."
    if starts_later(run.row, core.now):
        return _why_later(run)
    if run.dag.source is None:
        return f"It waits for {run.dag.code.name}. Deploy the DAG to the leading process."
    if not run.is_active:
        return _why_queued(run)
    blocked = core.runs.blocked.get(run, ())
    begun = {instance.task for instance in run.live_instances()}
    front = [n for n in run.tasks.values() if n.open and (n.verdict or n in begun or n in blocked)]
    reasons = [
        f"{n.indexed.task_id}: {why_task(core, run, n.indexed, None)}" for n in front[:NAMED]
    ]
    return " ".join(reasons) + (f" ({len(front) - NAMED} more.)" if len(front) > NAMED else "")


def why_task(core: Core, run: LiveRun, indexed: IndexedTask, index: int | None) -> str:
    """With no index, speak for the first instance that is unfinished."""
    if not run.is_active or not run.is_ours:
        return f"Its run is not under way. {why_run(core, run)}"
    task = run.task(indexed)
    live = (each for each in task.instances.values() if each.state != NONE)
    instance = next((each for each in live if index in (None, each.index)), None)
    if instance:
        return _why_instance(core, instance)
    if not task.open or (task.taken and index is not None and any(task.taken[index : index + 1])):
        return "It has finished."
    if task in core.runs.blocked.get(run, ()):
        return "It waits for the previous run to succeed at this task (depends_on_past)."
    return _why_not_started(core, task) if task.verdict == RUN else _why_not_ready(task)


def _why_later(run: LiveRun) -> str:
    until = f"It waits until {_moment(run.row.run_after)}"
    if run.detail and run.detail.debounced_until == run.row.run_after:
        return f"{until}, or longer if its key is triggered again by then (debounce)."
    return f"{until}, when it is due to start (run_after)."


def _why_queued(run: LiveRun) -> str:
    gate, key = run.gate, run.row.user_key
    if gate.is_full_for(key):
        limit = f"the DAG's max_active_runs_per_key is {gate.per_key:g}"
        return f"It waits for an earlier run with the key {key!r}: {limit}."
    if gate.active < gate.capacity:
        return "It is about to start."
    owner = "DAG" if gate is run.dag.gate else "backfill"
    turns = "" if key is None else " Keys take turns."
    return f"It waits for its turn: the {owner}'s max_active_runs is {gate.capacity:g}.{turns}"


def _why_instance(core: Core, instance: Instance) -> str:
    detail = instance.ensure_detail()
    if instance.state == RUNNING:
        if step := instance.dispatch and instance.dispatch.step:
            return f"It is running, and has got to the step {mask(step)!r}."
        return "It is running."
    if instance.state == QUEUED and instance.dispatch:
        return f"It waits for a worker of the executor {instance.dispatch.executor!r}."
    if instance.key in core.dispatches.holds:
        return "It waits for its previous attempt, and that one's callbacks, to end."
    if instance.state == DEFERRED and detail.deferred:
        if is_put_aside(instance) and codec.readable(detail.deferred.trigger.kwargs):
            until = f", at most until {_moment(detail.wake_at)}" if detail.wake_at else ""
            return f"It waits for {_awaited(detail.deferred.trigger)}{until}."
        if detail.wake_at:
            return f"It waits until {_moment(detail.wake_at)}."
        return f"It waits for {_awaited(detail.deferred.trigger)}."
    if instance.state == UP_FOR_RETRY and not instance.ticket:
        return f"It waits to retry at {_moment(detail.wake_at)}, after {detail.error}"
    if instance.state == UP_FOR_RESCHEDULE and not instance.ticket:
        return (
            f"It waits for its sensor's condition; the next check is at {_moment(detail.wake_at)}."
        )
    return _why_not_started(core, instance)


def _awaited(trigger: TriggerSpec) -> str:
    return mask(describe(trigger.classpath, codec.readable(trigger.kwargs)))


def _why_not_started(core: Core, work: Instance | TaskInRun) -> str:
    blocked = blocker(core.attempts.needs(work))
    if blocked is None:
        return "It is about to start."
    limit, units = blocked
    task = work if isinstance(work, TaskInRun) else work.task
    held = task.run.detail and task.run.detail.held
    if held and (reason := held.get(task.indexed.task_id)):
        return f"It is held. {reason} {HOLD_REMEDY}"
    usage = (
        f" ({limit.used} of {limit.capacity:g} in use, {units} needed)" if limit.capacity else ""
    )
    return f"It waits for {limit.name}{usage}."


def _why_not_ready(task: TaskInRun) -> str:
    run, spec = task.run, task.indexed.spec
    needed = dict.fromkeys(
        [*spec.upstream, *spec.setups, *(s.task_id for s in task.indexed.sources)]
    )
    pending = [task_id for task_id in needed if run.task(run.dag_index.tasks[task_id]).open]
    more = f" and {len(pending) - NAMED} more" if len(pending) > NAMED else ""
    names = ", ".join(map(repr, pending[:NAMED]))
    return f"It waits for {names}{more} upstream, under the rule {spec.trigger_rule}."


def _moment(moment: float | None) -> str:
    try:
        return datetime.fromtimestamp(moment or 0, UTC).isoformat(timespec="seconds")
    except (ValueError, OverflowError, OSError):
        return "a time beyond the calendar"
