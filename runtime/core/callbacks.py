"""Callbacks are owed in the same commit as their cause, and stay owed until they have run."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import Struct, msgpack
from msgspec.structs import replace

from runtime.core.admission import CALLBACK_RANK, Needs
from runtime.core.attempts import MAX_RESTARTS
from runtime.core.dag_index import DagIndex
from runtime.core.model import Dispatch, Instance, InstanceKey, LiveDag, LiveRun
from runtime.core.placement import ExecutorLimits
from runtime.sdk import codec
from runtime.sdk.spec import CallbackKind
from runtime.sdk.workloads import (
    AsRan,
    Error,
    ExecuteCallback,
    Lapse,
    NotStarted,
    Outcome,
    RunInfo,
    Source,
    XCom,
)
from runtime.states import FAILED, SKIPPED, SUCCESS
from runtime.stores.tables.runs import CALLBACK, CallbackRow
from runtime.stores.tables.steps import NO_RUN

if TYPE_CHECKING:
    from runtime.core.core import Core

KINDS: dict[str, CallbackKind] = {SUCCESS: "success", FAILED: "failure", SKIPPED: "skipped"}


class PendingCallback(Struct, eq=False):
    """A callback that is owed: its stored row, the call, and its place in the admission queue."""

    row: CallbackRow
    call: ExecuteCallback
    dag: LiveDag
    dag_index: DagIndex
    ticket: int = 0


class Callbacks:
    """Owns the callbacks that are owed, from their cause until they end or time out."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self.pending: dict[int, PendingCallback] = {}

    def for_ended_task(self, instance: Instance, as_ran: AsRan | None = None) -> None:
        if kind := KINDS.get(instance.state):
            self.for_task(instance, kind, as_ran)

    def for_task(self, instance: Instance, kind: CallbackKind, as_ran: AsRan | None) -> None:
        run, spec = instance.task.run, instance.task.indexed.spec
        if kind in spec.callbacks:
            detail = instance.ensure_detail()
            call = replace(
                _call(run, kind),
                task_id=spec.task_id,
                map_index=instance.index,
                try_number=instance.try_number,
                max_tries=spec.retries + detail.free_tries,
                state=instance.state,
                started_at=instance.started_at,
                ended_at=instance.ended_at,
                error=detail.error,
                queue=spec.queue,
                executor_config=spec.executor_config or None,
            )
            self._owe(run, call, as_ran)

    def for_run(self, run: LiveRun) -> None:
        kind = KINDS.get(run.row.state)
        if kind and kind in run.dag_index.spec.callbacks:
            call, detail = _call(run, kind), run.ensure_detail()
            call.failed_task_id = detail.failed_task_id
            call.error = Error("RunFailed", detail.error) if detail.error else None
            self._owe(run, call)

    def for_deadline(self, run: LiveRun, position: int) -> None:
        self._owe(run, replace(_call(run, "deadline"), map_index=position))

    def for_lapse(self, dag: LiveDag, lapse: Lapse) -> None:
        assert dag.dag_index
        core = self._core
        run = RunInfo(
            NO_RUN, dag.row.dag_id, "", "manual", None, None, None, core.now, None, codec.encode({})
        )
        call = ExecuteCallback(0, run, Source(""), "stale", None, -1, 0, 0, "", None, None)
        call.lapse = lapse
        row = CallbackRow(core.new_id(), NO_RUN, msgpack.encode(call))
        core.changes.put(CALLBACK, row)
        self._keep(PendingCallback(row, call, dag, dag.dag_index))

    def push(self, call: ExecuteCallback, xcom: XCom) -> None:
        if key := instance_of(call):
            self._core.changes.xcoms.setdefault(key, {})[xcom.key] = xcom.value

    def restore(self, row: CallbackRow, dag: LiveDag, dag_index: DagIndex) -> None:
        self._keep(
            PendingCallback(row, msgpack.decode(row.call, type=ExecuteCallback), dag, dag_index)
        )

    def waive(self, dag: LiveDag) -> None:
        """Stop a DAG's callbacks that run, and forget those that wait."""
        dispatches = self._core.dispatches
        for dispatch in dispatches.active.values():
            if isinstance(dispatch.owner, PendingCallback) and dispatch.owner.dag is dag:
                dispatches.stop(dispatch, "user")
        for callback in [each for each in self.pending.values() if each.dag is dag]:
            callback.ticket = 0
            self._done(callback)

    def give_up(self, callback: PendingCallback) -> None:
        """Forget one callback, and stop it if it runs."""
        for dispatch in self._core.dispatches.active.values():
            if dispatch.owner is callback:
                self._core.dispatches.stop(dispatch, "user")
        callback.ticket = 0
        if callback.row.id in self.pending:
            self._done(callback)

    def needs(self, callback: PendingCallback) -> Needs:
        if self._core.placer.is_closed_to_callbacks:
            return ((self._core.placer.stop_limit, 1),)
        return ((callback.dag.code, 1), (self._place(callback)[0].tasks, 1))

    def start(self, callback: PendingCallback, needs: Needs) -> None:
        core, callback.ticket = self._core, 0
        if callback.row.starts > MAX_RESTARTS:  # It may be what keeps bringing the runtime down.
            self._done(callback)
            return
        callback.row.starts += 1
        core.changes.put(CALLBACK, callback.row)
        executor, source = self._place(callback)
        workload = replace(callback.call, id=next(core.dispatches.ids), source=source)
        dispatch = Dispatch(workload, executor.name, needs, owner=callback, conclude=self._conclude)
        core.dispatches.start(dispatch)
        moment = core.now + core.settings.callback_timeout
        dispatch.timer = core.timers.add(moment, self._time_out, dispatch)

    def _owe(self, run: LiveRun, call: ExecuteCallback, as_ran: AsRan | None = None) -> None:
        row = CallbackRow(self._core.new_id(), run.key, msgpack.encode(call))
        self._core.changes.put(CALLBACK, row)
        if run.is_ours:
            call.as_ran = as_ran  # Only now, so that it stays out of the store.
            self._keep(PendingCallback(row, call, run.dag, run.dag_index))

    def _keep(self, callback: PendingCallback) -> None:
        self.pending[callback.row.id] = callback
        if key := instance_of(callback.call):
            self._core.dispatches.hold(key)
        self._offer(callback)

    def _offer(self, callback: PendingCallback) -> None:
        if callback.row.id in self.pending:
            self._core.admission.offer(callback, self, CALLBACK_RANK)

    def _place(self, callback: PendingCallback) -> tuple[ExecutorLimits, Source]:
        call, placer = callback.call, self._core.placer
        dag_index, source, _ = placer.code_for(callback.dag, callback.dag_index, call.task_id)
        spec, task = dag_index.spec, dag_index.tasks[call.task_id].spec if call.task_id else None
        if call.kind == "deadline":
            is_async = all(deadline.is_async for deadline in spec.deadlines)
        elif call.lapse:
            is_async = any(
                a.stale_callback_is_async for a in spec.assets if a.uri == call.lapse.uri
            )
        else:
            is_async = (task or spec).callbacks.get(call.kind, False)
        executor = placer.executor(
            spec, source, (task and task.executor) or spec.executor, is_async
        )
        if not executor.callbacks or executor.immediate:
            executor = placer.built_in(spec, source, is_async)
        return placer.off_the_loop(callback.dag, spec, source, executor), source

    def _conclude(self, dispatch: Dispatch, outcome: Outcome, at: float) -> None:
        callback = dispatch.owner
        assert isinstance(callback, PendingCallback)
        if isinstance(outcome, NotStarted):
            self._core.timers.add(at + callback.row.starts, self._offer, callback)
        else:
            self._done(callback)

    def _time_out(self, dispatch: Dispatch) -> None:
        assert isinstance(dispatch.owner, PendingCallback)
        self._core.dispatches.stop(dispatch, "timeout")
        self._done(dispatch.owner)

    def _done(self, callback: PendingCallback) -> None:
        del self.pending[callback.row.id]
        if key := instance_of(callback.call):
            self._core.dispatches.lift(key)
        self._core.changes.batch.delete(CALLBACK, id=callback.row.id)


def instance_of(call: ExecuteCallback) -> InstanceKey | None:
    return (call.run.key, call.task_id, call.map_index) if call.task_id else None


def _call(run: LiveRun, kind: CallbackKind) -> ExecuteCallback:
    """A callback of the run itself. Its id and source are filled in at each start."""
    row = run.row
    return ExecuteCallback(
        id=0,
        run=replace(run.info, trace=run.detail.trace) if run.detail else run.info,
        source=Source(""),
        kind=kind,
        task_id=None,
        map_index=-1,
        try_number=0,
        max_tries=0,
        state=row.state,
        started_at=row.started_at,
        ended_at=row.ended_at,
    )
