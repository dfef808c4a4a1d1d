"""Checks every counter of the core against what it counts. `model.py` says what each one means.

The core keeps its counters by increments, so that an event costs little. This works them out
again from the graph and the instances, at a cost that only tests can afford.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

from runtime.core.admission import Entry, Limit, Needs
from runtime.core.callbacks import instance_of
from runtime.core.dag_index import IndexedTask
from runtime.core.model import Instance, LiveRun, TaskInRun
from runtime.core.rules import ANY, BAD, RUN, SCOPE, TURNED_DOWN
from runtime.core.turns import entered
from runtime.core.waits import is_put_aside
from runtime.sdk.workloads import ExecuteTask
from runtime.states import FINISHED, NONE, QUEUED, RUNNING, WAITING

if TYPE_CHECKING:
    from runtime.core.core import Core


def validate(core: Core) -> None:
    """Raise `AssertionError`, naming the first invariant that does not hold."""
    _check_runs(core)
    # A frozen run may be half rebuilt, and its timers and queue entries are put aside.
    unsound = core.frozen.keys.keys() | core.runs.to_rebuild.keys()
    runs = [run for run in core.runs.live.values() if run.key not in unsound]
    for run in runs:
        _check_run(run)
    instances = [each for run in runs for each in run.live_instances()]
    _check_limits(core, instances)
    _check_tickets(core, runs, instances)
    _check_holds(core)
    settling = {instance for instance, _ in core.flow.settling}
    for instance in instances:
        _check_progress(core, instance, settling)


def _require(holds: object, subject: object, claim: str) -> None:
    if not holds:
        raise AssertionError(f"{_name(subject)}: {claim}")


def _expect(subject: object, counter: str, expected: object) -> None:
    if (kept := getattr(subject, counter)) != expected:
        raise AssertionError(f"{_name(subject)}: {counter} is {kept!r}, not {expected!r}")


def _name(subject: object) -> str:
    match subject:
        case LiveRun():
            return f"Run {subject.row.run_id!r} of {subject.row.dag_id!r}"
        case TaskInRun():
            return f"{_name(subject.run)}, task {subject.indexed.task_id!r}"
        case Instance():
            return f"{_name(subject.task)}, index {subject.index} ({subject.state})"
        case Limit():
            return f"The limit on {subject.name}"
    return subject if isinstance(subject, str) else type(subject).__name__


def _check_runs(core: Core) -> None:
    live = core.runs.live
    of_dags = {key: run for dag in core.dags.values() for key, run in dag.runs.items()}
    _require(of_dags == live, "Runs", "the DAGs' runs are the live runs")
    entry_of = core.queue.alarms | core.queue.places
    unloaded = Counter(entry_of[key].gate.dag for key in core.queue.automatic)
    for dag in core.dags.values():
        automatic = sum(run.is_automatic for run in dag.runs.values())
        _expect(dag, "automatic_runs", automatic + unloaded[dag])
    _check_queue(core)
    for run, tasks in core.runs.blocked.items():
        _require(live.get(run.key) is run, run, "a run that waits for the previous one is live")
        for task in tasks:
            _require(run.tasks.get(task.indexed) is task, task, "a blocked task belongs to its run")


def _check_queue(core: Core) -> None:
    queue, live = core.queue, core.runs.live
    for run in live.values():
        entries = (run.key in queue.places) + (run.key in queue.alarms)
        is_right = entries == (run.is_ours and not run.is_active)
        _require(is_right, run, "a queued run has a place or an alarm, and no other has")
    entry_of = queue.alarms | queue.places
    unloaded = Counter(place.gate.dag for key, place in entry_of.items() if key not in live)
    for dag in core.dags.values():
        _expect(dag, "unloaded", unloaded[dag])
    for gate in (*(dag.gate for dag in core.dags.values()), *core.runs.backfills.values()):
        keys = [run.row.user_key for run in live.values() if run.gate is gate and run.is_active]
        keys += [key for place, key in queue.called if place.gate is gate]
        _expect(gate, "active", len(keys))
        _expect(gate, "running", Counter(key for key in keys if key is not None))
        places = [place for place in queue.places.values() if place.gate is gate]
        _expect(gate, "queued", len(places))
        lined_up = [place.run for _, place in gate.waiting()]
        lined_up += [place.run for place, _ in queue.called if place.gate is gate]
        _require(sorted(lined_up) == sorted(p.run for p in places), gate, "each place is in line")
        turns = Counter([*gate.turns, *gate.full])
        _require(all(turns[key] == 1 for key, _ in gate.waiting()), gate, "a key has one turn")
        _require(all(map(gate.is_full_for, gate.full)), gate, "only a full key loses its turn")
        may_go = (not gate.is_full_for(key) for key, _ in gate.waiting())
        has_room = gate.active < gate.capacity and any(may_go)
        is_at_rest = gate.dag.source and not (queue.has_work or queue.called or core.frozen.keys)
        _require(not (has_room and is_at_rest), gate, "a run that has room is not left queued")


def _check_run(run: LiveRun) -> None:
    _require(run.row.state in (QUEUED, RUNNING), run, "a live run is queued or running")
    everything = run.dag_index.tasks.values()
    _expect(run, "open", sum(_is_open(run, indexed) for indexed in everything))
    _require(run.open or not run.is_active, run, "a run ends with its last task")
    needs: dict[IndexedTask, list[IndexedTask]] = {indexed: [] for indexed in everything}
    guards: dict[IndexedTask, list[IndexedTask]] = {indexed: [] for indexed in everything}
    for indexed in everything:
        for below in indexed.guarded_by_setup:
            guards[below].append(indexed)
        for below in indexed.dependents:
            needs[below].append(indexed)
    for indexed in everything:
        if (task := run.tasks.get(indexed)) is None:
            is_untouched = not any(
                _outcomes(run, parent) for parent in run.dag_index.parents(indexed)
            )
            _require(is_untouched, run, f"{indexed.task_id!r} has been told of what ended above it")
            continue
        _expect(task, "prerequisites", sum(_is_open(run, each) for each in needs[indexed]))
        _check_upstreams(task, guards[indexed])
        _check_instances(task)
        if indexed.is_leaf and not task.open and task.outcomes & BAD:
            _expect(run, "failed", True)


def _is_open(run: LiveRun, indexed: IndexedTask) -> bool:
    return indexed not in run.tasks or run.tasks[indexed].open > 0


def _outcomes(run: LiveRun, indexed: IndexedTask) -> int:
    return run.tasks[indexed].outcomes if indexed in run.tasks else 0


def _check_upstreams(task: TaskInRun, setups: list[IndexedTask]) -> None:
    run = task.run
    parents = run.dag_index.parents(task.indexed)
    beside = [parent for parent in parents if parent.shares_indexes_with(task.indexed)]
    whole = [parent for parent in parents if parent not in beside]
    unexpanded = [p for p in beside if not _is_open(run, p) and run.tasks[p].taken is None]
    _expect(task, "waiting", sum(_is_open(run, parent) for parent in whole))
    _expect(task, "same_index_waiting", len(beside) - len(unexpanded))

    seen = [_outcomes(run, parent) for parent in whole + unexpanded]
    seen += [(_outcomes(run, setup) & ANY) << SCOPE for setup in setups]
    _expect(task, "seen", reduce(or_, seen, task.seen & TURNED_DOWN))

    expanded = [run.tasks[p] for p in beside if p in run.tasks and run.tasks[p].taken is not None]
    _expect(task, "expanded_upstreams", len(expanded))
    if task.verdict is not None or task.taken is None:
        return
    for index in (index for index, flag in enumerate(task.taken) if not flag):
        ended = sum(_has_ended(parent, index) for parent in expanded)
        if instance := task.instances.get(index):
            _expect(instance, "heard", ended)
        else:
            _require(not ended, task, f"index {index} has been told of what ended above it")


def _has_ended(task: TaskInRun, index: int) -> bool:
    assert task.taken is not None
    if index >= len(task.taken):
        return not task.open
    return bool(task.taken[index]) and index not in task.instances


def _check_instances(task: TaskInRun) -> None:
    taken = task.taken
    for index, instance in task.instances.items():
        _require(instance.task is task, instance, "an instance belongs to its task")
        _expect(instance, "key", (task.run.key, task.indexed.task_id, index))
        _require(instance.state not in FINISHED, instance, "a finished instance leaves memory")
        if taken is not None:
            _require(0 <= index < len(taken), instance, "an index lies within the length")
        if instance.state != NONE:
            is_decided = index == -1 and task.verdict if taken is None else taken[index]
            _require(is_decided, instance, "an instance leaves `none` only once it is decided")
    if taken is None:
        _expect(task, "open", int(not task.outcomes))
        _require(task.open or (task.verdict and not task.instances), task, "it ended as a whole")
        _require(not task.ticket, task, "only an expanded task queues as one entry")
        return
    undecided = taken.count(0)
    _expect(task, "open", undecided + sum(taken[index] for index in task.instances))
    _require(bool(task.outcomes) == (task.open < len(taken)), task, "outcomes come from instances")
    for index, bit in enumerate(task.ends or b""):
        is_right = bit & task.outcomes if _has_ended(task, index) else not bit
        _require(is_right, task, f"`ends` says how index {index} ended")
    _require(all(taken[: task.cursor]), task, "no index before the cursor is undecided")
    if task.verdict == RUN and undecided:
        _require(task.ticket, task, "indexes that may run are queued")


def _limits(core: Core) -> Iterator[Limit]:
    placer = core.placer
    yield from (placer.crash_suspect_limit, placer.no_scheduler_limit, placer.stop_limit)
    yield from placer.key_limits.values()
    for executor in placer.executors.values():
        yield from (executor.tasks, executor.checks)
    for pool in placer.pools.values():
        yield from (pool.slots, pool.rate, pool.outsiders)
    for dag in core.dags.values():
        yield from (dag.code, dag.tasks, *dag.task_limits.values())
    for run in core.runs.live.values():
        yield from (*(run.limits or {}).values(), *(run.holds or {}).values())


def _check_limits(core: Core, instances: list[Instance]) -> None:
    holders: list[Needs] = [dispatch.needs for dispatch in core.dispatches.active.values()]
    holders += [instance.held for instance in instances]
    used: Counter[Limit] = Counter()
    for needs in holders:
        used.update(dict(needs))
    for limit in _limits(core):
        if limit.window:  # Its units come back by the clock, whoever took them.
            continue
        if not (core.frozen.keys and limit.used > used[limit]):  # A frozen run may hold the rest.
            _expect(limit, "used", used[limit])
        fits = any(limit.used + units <= limit.capacity for units in limit.parked)
        is_at_rest = not core.admission.has_work and not core.admission.ready
        _require(not (fits and is_at_rest), limit, "work that fits is not left parked")


def _check_tickets(core: Core, runs: list[LiveRun], instances: list[Instance]) -> None:
    entries: list[Entry] = list(core.admission.ready)
    # A line may outlive the run whose limit it waits at.
    limits = {*_limits(core), *(limit for *_, needs in core.turns.lines for limit, _ in needs)}
    entries += [e for limit in limits for queue in limit.parked.values() for e in queue]
    queued_work = list(core.turns.standing(entries))
    standing = Counter(map(id, queued_work))
    lines = Counter(map(id, entered(entries)))
    for line in core.turns.lines.values():
        _require(lines[id(line)] == 1, f"The line of {line.key!r}", "it has one entry")
    tasks = [task for run in runs for task in run.tasks.values()]
    for group in (instances, tasks, core.callbacks.pending.values()):
        for work in group:
            _require(standing.pop(id(work), 0) == bool(work.ticket), work, "a ticket has one entry")
    for queued in queued_work:
        # An expanded task keeps its ticket until it finds that it has no index left.
        is_spent = isinstance(queued, TaskInRun) and all(queued.taken or ())
        is_stray = id(queued) in standing and not (is_spent or core.frozen.keys)
        _require(not is_stray, queued, "queued work is live")


def _check_holds(core: Core) -> None:
    reasons = Counter(instance_of(callback.call) for callback in core.callbacks.pending.values())
    for dispatch in core.dispatches.active.values():
        if dispatch.stopped and isinstance(dispatch.workload, ExecuteTask):
            reasons[dispatch.instance.key] += 1
        elif not dispatch.stopped and isinstance(dispatch.owner, Instance):
            _require(dispatch.owner.dispatch is dispatch, dispatch.owner, "it has one workload")
    kept = {key: hold.reasons for key, hold in core.dispatches.holds.items()}
    counted = {key: count for key, count in reasons.items() if key}
    _require(kept == counted, "Holds", f"they are {kept}, not {counted}")


def _check_progress(core: Core, instance: Instance, settling: set[Instance]) -> None:
    """Something must be due to move the instance on, or its run would never end."""
    dispatch, hold = instance.dispatch, core.dispatches.holds.get(instance.key)
    if dispatch:
        is_out = core.dispatches.active.get(dispatch.workload.id) is dispatch
        _require(is_out and not dispatch.stopped, instance, "its workload is with an executor")
    if instance.state in (QUEUED, RUNNING):
        _require(not instance.held, instance, "its limits are held by its workload alone")
        _require(dispatch or not instance.task.run.is_ours, instance, "it has a workload")
        _require(not instance.ticket, instance, "an attempt under way is not queued again")
        return
    _require(not dispatch or instance.state in WAITING, instance, "it has no workload yet")
    is_timed = instance.timer is not None and instance.timer[2] is not None
    is_held = hold is not None and hold.successor is instance
    is_due = dispatch or instance.ticket or is_timed or is_held or instance in settling
    is_due = is_due or (is_put_aside(instance) and bool(core.waits.listeners))
    is_due = is_due or core.waits.is_sensing(instance)
    _require(is_due, instance, "it is queued, timed, held back or with an executor")
