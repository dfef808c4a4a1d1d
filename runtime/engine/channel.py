"""The direct transport of the task protocol, and what the leader does with each notice."""

from __future__ import annotations

import asyncio
import threading
from concurrent.futures import Future
from typing import TYPE_CHECKING, TypeVar

from msgspec import msgpack

from runtime.core.model import Dispatch
from runtime.executors.outcomes import storable
from runtime.sdk import masking
from runtime.sdk.model.preparing import RENDERED_LIMIT
from runtime.sdk.protocol import (
    OF_STEPS,
    PUSH_LIMIT,
    SHARED,
    AssetChanged,
    Began,
    Consumed,
    Log,
    Notice,
    ProjectRequest,
    Push,
    Rendered,
    Request,
    RequestFailed,
    Secret,
    StepEnded,
    Stepping,
)
from runtime.sdk.support.semantics import Semantics
from runtime.sdk.workloads import ExecuteCallback, ExecuteTask, RunTrigger, Workload, XCom
from runtime.stores.tables.runs import RENDERED, RenderedRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine
    from runtime.engine.process_services import ProcessServices

T = TypeVar("T")


class DirectChannel:
    """One workload's line to the leader, within the leader's process."""

    __slots__ = ("_engine", "_workload", "base_url", "xcom_limit")

    def __init__(self, engine: Engine, workload: Workload) -> None:
        self._engine = engine
        self._workload = workload
        self.xcom_limit = engine.xcom_limit
        self.base_url = engine.services.base_url

    async def ask(self, request: Request[T]) -> T:
        if type(request) in OF_STEPS:
            if threading.get_ident() != self._engine.dispatcher.notices.thread:
                return await asyncio.wrap_future(self._from_thread(request))
            return await self._ask_of_steps(request)
        if moved := self._engine.dispatcher.moved.get(self._workload.id):
            return await moved.ask(request)
        services, run = self._engine.services, self._workload.run
        if run and (known := services.xcom_cache.recall(request, run.key)) is not None:
            return known
        self._confine(request)
        return await services.blocking_requests.ask(request, run, self._workload.source.semantics)

    def ask_blocking(self, request: Request[T]) -> T:
        if type(request) in OF_STEPS:
            return self._from_thread(request).result()
        if moved := self._engine.dispatcher.moved.get(self._workload.id):
            return moved.ask_blocking(request)
        requests, workload = self._engine.services.blocking_requests, self._workload
        self._confine(request)
        return requests.ask_blocking(request, workload.run, workload.source.semantics)

    @property
    def project(self) -> str:
        """The one that the DAG has now, as for who may see its runs."""
        work = self._workload
        dag_id = work.dag_id if isinstance(work, RunTrigger) else work.run.dag_id
        dag = self._engine.core.dags.get(dag_id)
        return dag.row.project if dag else SHARED

    def _confine(self, request: Request[T]) -> None:
        if isinstance(request, ProjectRequest):
            request.confine_to(self.project)

    async def _ask_of_steps(self, request: Request[T]) -> T:
        """What this term's end cuts off is asked of the next leader. A repeat changes nothing."""
        moved, key = self._engine.dispatcher.moved, self._workload.id
        try:
            if key not in moved:
                answer: T = await self._engine.steps.answer(request, self._workload)
                return answer
        except RequestFailed:
            if key not in moved:
                raise
        return await moved[key].ask(request)

    def _from_thread(self, request: Request[T]) -> Future[T]:
        loop = self._engine.dispatcher.notices.loop
        if not loop.is_running():
            raise RequestFailed("The runtime has stopped.")
        return asyncio.run_coroutine_threadsafe(self._ask_of_steps(request), loop)

    def tell(self, notice: Notice) -> None:
        self._engine.dispatcher.notices.receive(self._workload, notice)

    def now(self) -> float:
        return self._engine.clock.now()

    async def sleep_until(self, moment: float) -> None:
        sleepers = self._engine.dispatcher.notices.sleepers
        sleepers[self._workload.id] = moment
        try:
            await self._engine.clock.sleep(moment - self.now())  # A pause between two checks.
        finally:
            sleepers.pop(self._workload.id, None)


class ImportChannel:
    """For a DAG file that is being imported: it has variables and connections, but no run."""

    xcom_limit = 0
    base_url = ""

    def __init__(self, services: ProcessServices, semantics: Semantics) -> None:
        self._services = services
        self._semantics = semantics

    async def ask(self, request: Request[T]) -> T:
        return await self._services.blocking_requests.ask(request, None, self._semantics)

    def ask_blocking(self, request: Request[T]) -> T:
        return self._services.blocking_requests.ask_blocking(request, None, self._semantics)

    def tell(self, notice: Notice) -> None:
        if isinstance(notice, Secret):
            masking.add_secret(notice.value)

    def now(self) -> float:
        return self._services.clock.now()

    async def sleep_until(self, moment: float) -> None:
        await self._services.clock.sleep_until(moment)


class Notices:
    """Turns what workloads tell, from any thread, into events of the tick."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.loop = asyncio.get_running_loop()
        self.thread = threading.get_ident()
        self.sleepers: dict[int, float] = {}  # Workloads that wait only for the clock, until when.
        self.large: dict[int, list[XCom]] = {}
        """By workload, the large values that it pushed once stopped. They go as an outcome's do."""

    def receive(self, workload: Workload, notice: Notice) -> None:
        engine = self._engine
        moved = engine.dispatcher.moved.get(workload.id)
        if moved and (threading.get_ident() == self.thread or isinstance(notice, Secret)):
            moved.tell(notice)
        elif isinstance(notice, Secret):
            masking.add_secret(notice.value)
            if workload.run and workload.run.key:
                engine.services.secrets.declare(workload.run.key, notice.value)
        elif threading.get_ident() != self.thread:
            if not self.loop.is_closed():  # A thread that we gave up on may outlive the loop.
                self.loop.call_soon_threadsafe(self.receive, workload, notice)
        elif isinstance(notice, Log):
            engine.logs.write(workload, notice.text, notice.number)
        elif isinstance(notice, Stepping):
            if dispatch := self._wanted(workload):
                dispatch.step = notice.name
        elif isinstance(notice, StepEnded):
            engine.spans.step_ended(workload, notice)
        elif isinstance(notice, Began):
            if dispatch := self._wanted(workload):
                dispatch.announced = True
                engine.tick.post(self.began, workload)
        elif isinstance(notice, Push) and len(notice.xcom.value) > PUSH_LIMIT:
            if workload.id in engine.dispatcher.tasks:
                self.large.setdefault(workload.id, []).append(notice.xcom)
        else:
            engine.tick.post(self._apply, workload, notice)

    def began(self, workload: Workload) -> None:
        dispatch = self._wanted(workload)
        if dispatch and not dispatch.began and isinstance(workload, ExecuteTask):
            self._engine.core.attempts.began(dispatch)

    def _wanted(self, workload: Workload) -> Dispatch | None:
        dispatch = self._engine.core.dispatches.active.get(workload.id)
        return dispatch if dispatch and not dispatch.stopped else None

    def _apply(self, workload: Workload, notice: Push | Rendered | Consumed | AssetChanged) -> None:
        core = self._engine.core
        if (dispatch := core.dispatches.active.get(workload.id)) is None:
            return
        if dispatch.stopped:
            if isinstance(notice, Push):
                core.dispatches.push_late(dispatch, (notice.xcom,))
        elif isinstance(notice, AssetChanged):
            core.assets.emit(notice.update)
        elif isinstance(notice, Consumed):
            if isinstance(workload, ExecuteTask):
                core.consumption.record(dispatch.instance, notice.inputs)
                core.consumption.record_partitions(dispatch.instance, notice.partitions)
        elif isinstance(workload, ExecuteCallback) and isinstance(notice, Push):
            core.callbacks.push(workload, notice.xcom)
        elif isinstance(workload, ExecuteTask) and isinstance(notice, Push):
            core.attempts.push(dispatch.instance, (notice.xcom,))
        elif isinstance(workload, ExecuteTask) and not workload.checks:
            assert isinstance(notice, Rendered)
            fields = {k: storable(v, workload, RENDERED_LIMIT) for k, v in notice.fields.items()}
            dispatch.rendered = fields = (dispatch.rendered or {}) | fields
            key = workload.run.key, workload.task_id, workload.map_index
            core.changes.put(RENDERED, RenderedRow(*key, msgpack.encode(fields)))
