"""`dag.test()`: the real engine decides on another thread, and the caller's runs each task."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import queue
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from datetime import UTC, datetime, timedelta
from functools import partial
from types import EllipsisType
from typing import Any, cast

from msgspec.structs import replace

from runtime.airflow import lookup
from runtime.embedded import SoloRuntime
from runtime.errors import NotFound, OperationError, RunFailed
from runtime.executors.base import ExecutorHost
from runtime.executors.loop import LoopExecutor
from runtime.executors.trigger_runner import TriggerRunner
from runtime.local import files, project
from runtime.local.channel import RunChannel
from runtime.local.instances import LocalRun, When, manual_run_id
from runtime.local.scratch import empty_scratch, scratch
from runtime.local.steps import LocalSteps, SignalQueues, Signals
from runtime.local.store import Work
from runtime.local.waiting import run_with_children
from runtime.operations.run import Run
from runtime.queries.results import encoded_result
from runtime.sdk.decorators.dags import DAG
from runtime.sdk.model.dag import BaseDAG
from runtime.sdk.operators.empty import EmptyOperator
from runtime.sdk.protocol import Channel
from runtime.sdk.spec import DagSpec, TaskSpec
from runtime.sdk.support.dates import to_moment
from runtime.sdk.workloads import ExecuteTask, Failed, Outcome, RunTrigger, Workload

EXPLAIN_AFTER = 5.0

Job = tuple[Work, Channel, Future[Outcome]]


def run_dag(
    dag: DAG,
    *,
    logical_date: When | EllipsisType | None = ...,
    conf: Mapping[str, Any] | None = None,
    mark_success: str | re.Pattern[str] | None = None,
    signals: Signals = (),
) -> LocalRun:
    """Run the DAG once, to its end. The tasks whose ids match `mark_success` succeed unrun."""
    store, now = scratch(), round(time.time(), 6)
    date: float | None = now if logical_date is ... else None
    if logical_date and logical_date is not ...:
        date = to_moment(logical_date, dag.timezone_name)
    run_id = manual_run_id(now if date is None else date)
    store.forget_run(dag.dag_id, run_id, date)
    arguments: dict[str, Any] = {"conf": conf, "run_id": run_id}
    if logical_date is not ...:
        arguments["logical_date"] = date and datetime.fromtimestamp(date, UTC)
    _TestRun(dag, mark_success, list(signals)).play(arguments)
    row = store.find_run(dag.dag_id, run_id, None)
    assert row is not None
    return LocalRun.of(dag, row)


def run_child(parent: BaseDAG, child: DAG | Callable[[], DAG] | str, conf: dict[str, Any]) -> bytes:
    """The encoded result of a `durable.call`. Its run has a store of its own, as it must lead."""
    outer = scratch()
    try:
        child = _find_child(parent, child) if isinstance(child, str) else child
        dag = child if isinstance(child, DAG) else child()
        print(f"Running the DAG {dag.dag_id}.", flush=True)
        with empty_scratch() as store:
            store.secrets_from = outer.secrets_from or outer
            row = store.find_run(dag.dag_id, run_dag(dag, conf=conf).run_id, None)
            assert row is not None
            return store.call(encoded_result(store.session, row))
    except RunFailed:
        raise
    except OperationError as error:
        raise RunFailed(f"The run cannot be started. {error}", None, None) from None


def _find_child(parent: BaseDAG, dag_id: str) -> DAG:
    if dag_id == parent.dag_id:
        return cast(DAG, parent)
    around = project.current().holding(parent.fileloc)
    with contextlib.suppress(NotFound):
        return files.load_dag(around, parent.fileloc, dag_id)
    return files.load_dag(around, around.folder, dag_id)


@contextlib.contextmanager
def secrets_in(variables: str | None, connections: str | None) -> Iterator[None]:
    """Meanwhile, variables and connections are looked for in these files first."""
    store, before = scratch(), scratch().asked_first
    if variables or connections:
        kind = lookup.value_of("airflow.secrets.local_filesystem", "LocalFilesystemBackend")
        store.asked_first = kind(variables, connections)
    try:
        yield
    finally:
        store.asked_first = before


class _TestRun:
    """Owns the engine of one test run, and the queue by which it hands work to the caller."""

    def __init__(
        self, dag: DAG, mark_success: str | re.Pattern[str] | None, signals: Signals
    ) -> None:
        self._signals, queues = signals, SignalQueues(signals)
        self._steps = defaultdict[str | None, LocalSteps](lambda: LocalSteps(queues))
        self._dag, self._others = dag, _started_by(dag)
        self._marked = re.compile(mark_success) if mark_success else None
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._run: Run | None = None
        self._given_up: Future[None] = Future()

    def play(self, arguments: dict[str, Any]) -> None:
        store = scratch()
        handing_over = {"class": _HandsOver, "jobs": self._jobs, "dag": self._dag}
        executors = {"loop": handing_over, "thread": handing_over}
        # Callbacks end as the engine stops, and someone may be stepping through one.
        settings = replace(store.settings, shutdown_grace=1e6, callback_timeout=1e6)
        deployed = [self._as_scheduled(each) for each in (self._dag, *self._others.values())]
        engine = SoloRuntime(dags=deployed, settings=settings, executors=executors)
        leading = store.submit(self._lead(engine, arguments))
        leading.add_done_callback(lambda _: self._jobs.put(None))
        try:
            for work, channel, outcome in self._incoming():
                if outcome.set_running_or_notify_cancel():
                    outcome.set_result(self._execute(work, channel))
        except BaseException:
            self._given_up.set_result(None)
            leading.exception()
            raise
        leading.result()

    async def _lead(self, engine: SoloRuntime, arguments: dict[str, Any]) -> None:
        given_up: asyncio.Future[Any] = asyncio.wrap_future(self._given_up)
        given_up.add_done_callback(lambda _: engine.hurry())
        async with engine:
            at_once = timedelta(0)  # Also for a logical date in the future.
            self._run = run = await engine.trigger(self._dag.dag_id, run_after=at_once, **arguments)
            for name, payload in self._signals:  # For sensors. Durable calls have their own.
                await engine.signal(name, payload, dag_id=run.dag_id, run_id=run.run_id)
            ending: asyncio.Future[Any] = asyncio.ensure_future(run.wait())
            await asyncio.wait([ending, given_up], return_when=asyncio.FIRST_COMPLETED)
            self._run = None
            if not ending.cancel():
                ending.result()

    def _incoming(self) -> Iterator[Job]:
        """Says what the run waits for, once each time that it has stood still for a while."""
        patience: float | None = EXPLAIN_AFTER
        while True:
            try:
                if (job := self._jobs.get(timeout=patience)) is None:
                    return
            except queue.Empty:
                patience = None
                with contextlib.suppress(OperationError):
                    if run := self._run:
                        print(scratch().call(run.why()), file=sys.stderr)
            else:
                patience = EXPLAIN_AFTER
                yield job

    def _execute(self, work: Work, engine: Channel) -> Outcome:
        dag, is_task = self._dag, isinstance(work, ExecuteTask)
        name = work.task_id if work.map_index < 0 else f"{work.task_id}[{work.map_index}]"
        channel = RunChannel(dag, work, engine, self._others, self._steps[name])
        if isinstance(work, ExecuteTask) and not (work.resume or work.checks):
            print(f"Running {name}, try {work.try_number}.", flush=True)
        outcome, _ = run_with_children(work, dag, channel, partial(run_child, dag))
        return replace(outcome, delay=0.0) if is_task and isinstance(outcome, Failed) else outcome

    def _as_scheduled(self, dag: DAG) -> DAG:
        """What the engine is told of a DAG: its graph, and nothing that holds a run back."""
        spec = dag.compile()
        eased: DagSpec = replace(
            spec,
            tasks=tuple(map(self._eased, spec.tasks)),
            executor=None,
            max_active_runs=None,
            max_consecutive_failed_dag_runs=None,
            dagrun_timeout=None,
            paused_upon_creation=False,
            deadlines=(),
        )
        told = copy.copy(dag)
        vars(told)["compile"] = lambda: eased
        return told

    def _eased(self, task: TaskSpec) -> TaskSpec:
        """The attempt keeps its own time limit, which it can lift for a debugger."""
        if self._marked and self._marked.fullmatch(task.task_id):
            task = replace(task, is_empty=True, sensor=None, callbacks={})
        return replace(
            task,
            executor=None,
            executor_config={},
            pool=None,
            retry_delay=0.0,
            retry_backoff=1.0,
            execution_timeout=None,
            depends_on_past=False,
            wait_for_downstream=False,
        )


def _started_by(dag: DAG) -> dict[str, DAG]:
    """Stand-ins for the DAGs that it starts. Their runs succeed, and none of their code is run."""
    links = (link for task in dag.tasks for link in task.links() if link.kind == "trigger")
    stand_ins = {link.dag_id: DAG(link.dag_id) for link in links if link.dag_id != dag.dag_id}
    for each in stand_ins.values():
        EmptyOperator(task_id="not_run", dag=each)
    return stand_ins


class _HandsOver(LoopExecutor):
    """Runs triggers itself, and puts all other work in the caller's queue."""

    def __init__(self, jobs: queue.SimpleQueue[Job | None], dag: BaseDAG) -> None:
        super().__init__(parallelism=1, max_checks=1)
        self._jobs, self._dag = jobs, dag

    async def start(self, host: ExecutorHost) -> None:
        await super().start(host)
        self._triggers = TriggerRunner(_WithLocalChannels(host, self._dag))

    async def execute(self, workload: Workload) -> Outcome:
        if isinstance(workload, RunTrigger):
            return await super().execute(workload)
        outcome: Future[Outcome] = Future()
        self._jobs.put((workload, self.host.channel(workload), outcome))
        return await asyncio.wrap_future(outcome)


class _WithLocalChannels:
    """An executor's host, whose triggers read the secrets that its tasks do."""

    def __init__(self, host: ExecutorHost, dag: BaseDAG) -> None:
        self._host, self._dag = host, dag

    def __getattr__(self, name: str) -> Any:
        return getattr(self._host, name)

    def channel(self, workload: Workload) -> Channel:
        return RunChannel(self._dag, None, self._host.channel(workload))
