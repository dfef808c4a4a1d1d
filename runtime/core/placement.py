"""Works out where a task runs, with which code, and under which limits."""

from __future__ import annotations

from collections.abc import Mapping
from math import inf
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from msgspec import Struct

from runtime.core import resources
from runtime.core.admission import Limit, Needs
from runtime.core.code_choice import Code, choose_code
from runtime.core.dag_index import DagIndex
from runtime.core.model import LiveDag, TaskInRun
from runtime.errors import InvalidInput, suggestion
from runtime.histogram import DURATIONS, Histogram
from runtime.sdk.spec import DagSpec, TaskSpec, inputs_digest
from runtime.sdk.workloads import Source
from runtime.stores.tables.dags import PoolRow

if TYPE_CHECKING:
    from runtime.core.core import Core
    from runtime.settings import Settings

LOOP, THREAD, PROCESS = "loop", "thread", "process"
DEFAULT_POOL = "default_pool"

_AIRFLOW_EXECUTORS = {
    "LocalExecutor": PROCESS,
    "SequentialExecutor": PROCESS,
    "DebugExecutor": PROCESS,
    "CeleryExecutor": "celery",
    "KubernetesExecutor": "kubernetes",
}


def _our_name(name: str) -> str:
    """For an executor that is named as in Airflow, by its class or by the path to that."""
    last = name.rpartition(".")[2] if name.startswith("airflow.") else name
    return _AIRFLOW_EXECUTORS.get(last, name)


def shared_executors(settings: Settings) -> dict[str, dict[str, Any]]:
    """The options of each executor that every project may use."""
    return {LOOP: {}, THREAD: {}, PROCESS: {}, **settings.executors}


def check_executors(spec: DagSpec, settings: Settings) -> None:
    """Refuse a DAG that names an executor which it cannot have."""
    teams = (team for team in settings.teams.values() if spec.project in team.projects)
    own = set(shared_executors(settings)).union(*(team.executors for team in teams))
    for name in {spec.executor, *(task.executor for task in spec.tasks)}:
        if name is not None and own.isdisjoint((name, ours := _our_name(name))):
            remedy = suggestion(name, own, "Add it to the `executors` setting.")
            if ours != name:
                remedy = f"Add {ours!r} to the `executors` setting."
            raise InvalidInput(
                f"DAG {spec.dag_id!r} asks for the executor {name!r}, but its project "
                f"{spec.project!r} has only {', '.join(sorted(own))}. {remedy}"
            )


class ExecutorLimits:
    """An executor, as the core sees it. A team's own is named `team/name`."""

    def __init__(
        self,
        name: str,
        parallelism: int,
        max_checks: int,
        *,
        immediate: bool,
        durable: bool,
        callbacks: bool,
    ) -> None:
        self.name = name
        self.is_in_process = name.rpartition("/")[2] in (LOOP, THREAD)
        self.tasks = Limit(f"a slot of the executor {name!r}", parallelism)
        self.checks = Limit(f"a turn among the sensor checks of {name!r}", max_checks)
        self.immediate, self.durable, self.callbacks = immediate, durable, callbacks


class Pool:
    """Owns a pool's limits. It exists, with no room, even if a task names it by mistake."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.slots = Limit("", 0)
        self.rate = Limit(f"the rate limit of the pool {name!r}", inf)
        self.waits = Histogram(DURATIONS)  # Of its tasks, from being ready to their start.
        self.outsiders = Limit(f"the pool {name!r}, which is only for another project's tasks", 0)
        self.configure(None)

    def configure(self, row: PoolRow | None) -> None:
        missing = row is None and self.name != DEFAULT_POOL
        self.slots.name = f"the pool {self.name!r}" + (", which does not exist" if missing else "")
        self.slots.capacity = 0 if missing else row.slots if row and row.slots >= 0 else inf
        self.slots.keeps_waiting = bool(row and row.include_deferred)
        self.rate.capacity = row.rate if row and row.rate else inf
        self.project = row.project if row else None
        self.is_limited = missing or row is not None
        if row and row.rate:
            self.rate.window = row.per


class Placement(Struct):
    """Where a task runs, with which code, and what it needs. A DAG keeps it until that changes."""

    executor: ExecutorLimits
    source: Source
    needs: Needs
    hold: str | None  # Why that code must not start it.
    inputs_digest: str | None  # For a worker to check its import by.
    pool_waits: Histogram | None  # If its pool has a limit.
    announces: bool  # Its code says when it begins, as a deadline or its state depends on that.


class Placer:
    """Owns the limits that DAGs share: those of executors and pools, and three of its own."""

    def __init__(self, core: Core, executors: Mapping[str, ExecutorLimits]) -> None:
        self._core = core
        self.executors = executors
        self.pools: dict[str, Pool] = {}
        self.previous: dict[str, list[DagIndex]] = {}  # Earlier DAG objects, by id.
        self.resources: set[str] = set()  # The names of what the embedding program lends.
        self.has_middleware = False
        self.no_scheduler_limit = Limit("a scheduler: none is running this run", 0)
        self.stop_limit = Limit("the next scheduler: this one is stopping", 0)
        self._closed: set[ExecutorLimits] = set()
        self.is_closed_to_callbacks = False
        self.crash_suspect_limit = Limit(
            "its turn: tasks that saw two crashes restart one at a time", 1
        )
        # By DAG id, task id and key. Each lasts as long as something uses it or waits for it.
        self.key_limits = WeakValueDictionary[tuple[str, str, str], Limit]()
        self._teams = {p: name for name, t in core.settings.teams.items() for p in t.projects}

    def place(self, task: TaskInRun) -> Placement:
        run = task.run
        placement = run.dag.placements.get(task.indexed)
        if placement is None:
            placement = self._place(run.dag, run.dag_index, task.indexed.spec)
            run.dag.placements[task.indexed] = placement
        return placement

    def needs(self, task: TaskInRun, *, to_start: bool = True) -> Needs:
        """Only a task that is about to start can be held."""
        run, spec = task.run, task.indexed.spec
        if not run.is_ours:
            return ((self.no_scheduler_limit, 1),)
        placement = self.place(task)
        if self._closed and to_start and placement.executor in self._closed:
            return ((self.stop_limit, 1),)
        may_be_held = (placement.hold or run.holds) and to_start
        if may_be_held and (hold := self._core.holds.needs(task, placement.hold)):
            return hold
        needs = placement.needs
        if spec.max_active_tis_per_key is not None and run.row.user_key is not None:
            needs = ((self._key_limit(run.dag, spec, run.row.user_key), 1), *needs)
        if spec.max_active_tis_per_dagrun is None:
            return needs
        run.limits = limits = run.limits or {}
        if spec.task_id not in limits:
            name = "the task's max_active_tis_per_dagrun"
            limits[spec.task_id] = Limit(name, spec.max_active_tis_per_dagrun, keeps_waiting=True)
        return ((limits[spec.task_id], 1), *needs)

    def close(self, executors: set[ExecutorLimits], *, to_callbacks: bool) -> None:
        """For a leader that is stopping: these executors, and no others, get no more tasks."""
        if (executors, to_callbacks) != (self._closed, self.is_closed_to_callbacks):
            self._closed, self.is_closed_to_callbacks = executors, to_callbacks
            self._core.admission.dissolve(self.stop_limit)

    def refresh(self, dag: LiveDag) -> None:
        """Take up the limits of a DAG's newest version."""
        assert dag.dag_index
        dag.placements.clear()
        for pool in self.pools.values() if dag.runs else ():  # It may have moved to their project.
            self._core.admission.dissolve(pool.outsiders)
        for run in dag.runs.values():
            self._core.holds.lift(run)
        dag.code.capacity = inf
        dag.tasks.capacity = dag.dag_index.spec.max_active_tasks or inf
        for task_id, limit in dag.task_limits.items():
            if indexed := dag.dag_index.tasks.get(task_id):
                limit.capacity = indexed.spec.max_active_tis_per_dag or inf
        of_keys = []
        for (dag_id, task_id, _), limit in self.key_limits.items():
            if dag_id == dag.row.dag_id and (indexed := dag.dag_index.tasks.get(task_id)):
                limit.capacity = indexed.spec.max_active_tis_per_key or inf
                of_keys.append(limit)
        for limit in (dag.code, dag.tasks, *dag.task_limits.values(), *of_keys):
            if limit.parked:
                self._core.admission.reconsider(limit)

    def set_pool(self, name: str, row: PoolRow | None) -> None:
        pool = self._pool(name)
        owner, window = pool.project, pool.rate.window
        pool.configure(row)
        if window and (longer := (pool.rate.window or window) - window):
            # Earlier starts count for the new span, as they would after a restart.
            self._core.timers.move(lambda _, about: longer if about is pool.rate else 0.0)
        for limit in pool.slots, pool.rate:
            if pool.project == owner:
                self._core.admission.reconsider(limit)
            else:  # Other projects' tasks leave its queue, which its new owner is shown.
                self._core.admission.dissolve(limit)
        self._core.admission.dissolve(pool.outsiders)
        for dag in self._core.dags.values():
            dag.placements.clear()

    def executor(
        self, spec: DagSpec, source: Source, name: str | None, is_async: bool
    ) -> ExecutorLimits:
        if name and (named := self._named(spec, name) or self._named(spec, _our_name(name))):
            return named
        on_loop = is_async and source.semantics.async_tasks_on_loop
        if not on_loop and (default := self._named(spec, "default")):
            return default
        return self.built_in(spec, source, is_async)

    def built_in(self, spec: DagSpec, source: Source, is_async: bool) -> ExecutorLimits:
        on_loop = is_async and source.semantics.async_tasks_on_loop
        name = LOOP if on_loop else PROCESS if source.module is None else THREAD
        return self._named(spec, name) or self.executors[name]

    def code_for(self, dag: LiveDag, dag_index: DagIndex, task_id: str | None) -> Code:
        """For a task or a callback of a run of the version `dag_index`."""
        if dag.dag_index is None or dag.source is None:
            return Code(dag_index, dag_index.source)
        present, previous = Code(dag.dag_index, dag.source), self.previous.get(dag.row.dag_id, ())
        return choose_code(dag_index, task_id, present=present, previous=previous)

    def off_the_loop(
        self, dag: LiveDag, spec: DagSpec, source: Source, executor: ExecutorLimits
    ) -> ExecutorLimits:
        """Of a DAG's files, only the newest version works in the runtime's own process."""
        is_older = source.is_stored and dag.source is not None and source is not dag.source
        if is_older and executor.is_in_process:
            return self._named(spec, PROCESS) or self.executors[PROCESS]
        return executor

    def check_resources(self, spec: DagSpec, source: Source) -> None:
        """Refuse a DAG in which a task lacks an argument, or runs where no resource reaches."""
        resources.check_resources(spec, self.resources)
        for task in (task for task in spec.tasks if any(task.unfilled.values())):
            executor = self.executor(spec, source, task.executor or spec.executor, task.is_async)
            if not executor.is_in_process:
                name = next(name for name, is_required in task.unfilled.items() if is_required)
                raise InvalidInput(
                    f"DAG {spec.dag_id!r}: Task {task.task_id!r} needs the resource {name!r}, but "
                    f"its executor, {executor.name!r}, runs it in another process. "
                    f"Give it executor={LOOP if task.is_async else THREAD!r}."
                )

    def _why_not_moved(self, task: TaskSpec, version: int) -> str | None:
        """Why code that was written for this process cannot run in a worker instead."""
        name = resources.used_by(task, self.resources)
        if name is None and not self.has_middleware:
            return None
        needed = "middleware" if name is None else f"resource {name!r}"
        return (
            f"Its run is of version {version}, whose code can now run only in a worker process, "
            f"and that lacks the program's {needed}."
        )

    def _key_limit(self, dag: LiveDag, task: TaskSpec, key: str) -> Limit:
        name = dag.row.dag_id, task.task_id, key
        if (limit := self.key_limits.get(name)) is None:
            newest = dag.dag_index.tasks.get(task.task_id) if dag.dag_index else None
            most = (newest.spec if newest else task).max_active_tis_per_key or inf
            words = f"the task's max_active_tis_per_key, for the key {key!r}"
            limit = self.key_limits[name] = Limit(words, most, keeps_waiting=True)
        return limit

    def _named(self, spec: DagSpec, name: str) -> ExecutorLimits | None:
        if "/" in name:
            return None
        team = self._teams.get(spec.project)
        return self.executors.get(f"{team}/{name}" if team else "") or self.executors.get(name)

    def _pool(self, name: str) -> Pool:
        if name not in self.pools:
            self.pools[name] = pool = Pool(name)
            self._core.rates.pools[pool.rate] = name
        return self.pools[name]

    def _place(self, dag: LiveDag, dag_index: DagIndex, task: TaskSpec) -> Placement:
        """Limits that all runs share come from the newest version."""
        version, source, hold = self.code_for(dag, dag_index, task.task_id)
        spec, code = version.spec, version.tasks[task.task_id].spec
        executor = self.executor(spec, source, code.executor or spec.executor, code.is_async)
        if code.sensor is None:  # Waiting must not take a process for each version.
            meant, executor = executor, self.off_the_loop(dag, spec, source, executor)
            if executor is not meant:
                hold = hold or self._why_not_moved(code, version.version)
        if code.unfilled:  # An older version may name a resource that is gone.
            hold = hold or resources.lack_of(code, self.resources)
        newest = dag.dag_index if dag.dag_index and dag.source else dag_index
        needs = [] if dag.source else [(dag.code, 1)]
        if task.max_active_tis_per_dag is not None:
            shared = newest.tasks[task.task_id].spec if task.task_id in newest.tasks else task
            most = shared.max_active_tis_per_dag or inf
            limit = Limit("the task's max_active_tis_per_dag", most, keeps_waiting=True)
            needs.append((dag.task_limits.setdefault(task.task_id, limit), 1))
        if newest.spec.max_active_tasks:
            needs.append((dag.tasks, 1))
        pool = self._pool(task.pool or DEFAULT_POOL)
        if pool.project not in (None, dag.row.project):
            needs.insert(0, (pool.outsiders, 1))
        elif pool.is_limited:
            needs.append((pool.slots, task.pool_slots))
            if pool.rate.window:
                needs.append((pool.rate, 1))
        is_check = task.sensor is not None and not task.sensor.holds_slot
        needs.append((executor.checks if is_check else executor.tasks, 1))
        is_checked = source.module is None and (code.reads is not None or not code.upstream)
        digest = inputs_digest(code.reads or (), code.expand) if is_checked else None
        waits = pool.waits if pool.is_limited else None
        is_timed = task.execution_timeout is not None or (task.sensor and executor.name != LOOP)
        announces = bool(is_timed) or not executor.immediate
        return Placement(executor, source, tuple(needs), hold, digest, waits, announces)
