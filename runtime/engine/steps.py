"""Answers the requests of durable calls: reads a task's record, adds to it, and ends its waits."""

from __future__ import annotations

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

from msgspec.structs import astuple, replace

from runtime.core.model import Dispatch
from runtime.engine.step_waits import StepWaits, addresses_of
from runtime.errors import OperationError, RunFailed
from runtime.queries.results import encoded_result
from runtime.sdk import codec, masking
from runtime.sdk.protocol import ReadSteps, RecordSteps, RequestFailed, WatchSteps
from runtime.sdk.steps import DROPPED, FAILED, SUCCEEDED, TIMEOUT, WAITING, Parent, Step
from runtime.sdk.workloads import ExecuteTask
from runtime.stores.background import cancel_and_wait
from runtime.stores.errors import StoreError
from runtime.stores.queries.runs import runs_by_name
from runtime.stores.queries.steps import next_signal, record_of
from runtime.stores.tables.runs import RunRow
from runtime.stores.tables.steps import CALLS, SIGNAL_QUEUE, STEP, QueuedSignalRow, StepRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

T = TypeVar("T")

NOTHING = codec.encode(None)
STOPPED = "The step cannot be recorded: its attempt has been stopped."
LARGEST = 17 * 1024 * 1024


class Steps:
    """Owns each such request until its commit. One that is sent again changes nothing more."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.waits = StepWaits(engine)
        self._uncommitted: set[asyncio.Future[None]] = set()
        self._working: set[asyncio.Task[Any]] = set()
        self._locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        self._is_closed = False

    async def close(self) -> None:
        self._is_closed = True
        for done in self._uncommitted:
            if not done.done():
                done.set_exception(RequestFailed(STOPPED))
        await cancel_and_wait(self._working)
        self.waits.close()

    async def answer(self, request: Any, workload: object) -> Any:
        active = self._engine.core.dispatches.active
        dispatch = active.get(workload.id) if isinstance(workload, ExecuteTask) else None
        if dispatch is None or self._is_closed:
            raise RequestFailed(STOPPED)
        try:
            if type(request) is ReadSteps:
                return await self._read(dispatch)
            if type(request) is WatchSteps:
                assert dispatch.workload.run
                addresses = addresses_of(dispatch.workload.run, request.waits)
                due = (row.due_at for row in request.waits if row.due_at is not None)
                return await self.waits.watch(addresses, min(due, default=None))
            if request.waits or any(map(_needs_more, request.steps)):
                return await self._apart(self._record_in_turn(dispatch, request))
            await self._commit(dispatch, request.steps)
            return []
        except (StoreError, OperationError) as error:
            raise RequestFailed(str(error)) from error

    async def _apart(self, work: Coroutine[Any, Any, T]) -> T:
        """Go on to the commit if the caller is cancelled, or a signal could be taken twice."""
        task = asyncio.create_task(work)
        self._working.add(task)
        task.add_done_callback(self._forget)
        await asyncio.wait([task])
        if task.cancelled():
            raise RequestFailed(STOPPED)
        return task.result()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._working.discard(task)
        if not task.cancelled():
            task.exception()  # Its caller raises it, if that still waits.

    async def _read(self, dispatch: Dispatch) -> list[Step]:
        engine = self._engine
        steps = [_step(row) for row in await record_of(engine.db, dispatch.instance.key)]
        for step in steps:
            if step.state == FAILED:
                step.value = await engine.dispatcher.sealer.open_value(step.value)
        return steps

    async def _record_in_turn(self, dispatch: Dispatch, request: RecordSteps) -> list[Step]:
        """A request that cancels a call must not overtake the one that carries it out."""
        async with self._locks.setdefault(dispatch.instance.key, asyncio.Lock()):
            return await self._record(dispatch, request)

    async def _record(self, dispatch: Dispatch, request: RecordSteps) -> list[Step]:
        engine, key = self._engine, dispatch.instance.key
        rows = {step.key: replace(step) for step in request.steps}
        for step in rows.values():
            if step.kind == "step" and step.state == FAILED:  # Its attributes may hold secrets.
                step.value = await engine.dispatcher.sealer.seal_value(step.value)
        calls = [step for step in request.waits if step.kind == "call"]
        ended = await self._ended_children(dispatch, calls)
        unwanted = [s for s in rows.values() if s.kind == "call" and s.mark == DROPPED]
        cancelled = await self._children(unwanted)
        names = {s.name for s in (*request.waits, *rows.values()) if s.kind == "receive"}
        async with contextlib.AsyncExitStack() as queues:
            for name in sorted(names):  # Other tasks of the run take from the same queues.
                await queues.enter_async_context(
                    self._locks.setdefault((key[0], name), asyncio.Lock())
                )
            for step in list(rows.values()):
                if step.kind == "receive" and step.mark == DROPPED:
                    # Only the store knows if it has a signal: an answer may be lost, or on its way.
                    if stored := await self._with_signal(dispatch, step):
                        # At once, so that the next `receive` finds it before any later signal.
                        await self._commit(dispatch, [replace(stored, mark=DROPPED)])
                    rows[step.key] = _emptied(step)
            signals = {}
            for step in request.waits:
                if step.kind == "receive":
                    end, signals[step.key] = await self._received(dispatch, step)
                    ended += [end] if end else []
                elif step.kind != "call" and _is_due(step, engine.clock.now()):
                    late = "The time of durable.timeout() is up." if step.name == TIMEOUT else None
                    is_sleep = step.kind == "sleep"
                    ended.append(_ended(step, step.due_at, NOTHING, late) if is_sleep else step)
            ended.sort(key=lambda step: step.ended_at or step.due_at or 0)
            ended.sort(key=lambda step: not step.position)  # First, one that was ended before.
            # What ends before a `receive` may make the body cancel it, so it is asked again.
            later = [n for n, step in enumerate(ended) if n and step.kind == "receive"]
            del ended[min(later, default=len(ended)) :]
            for position, step in enumerate(ended, request.position):
                if step.kind != "step":
                    step.position, rows[step.key] = position, step
            taken = signals.get(ended[0].key) if ended else None
            if rows:
                await self._commit(dispatch, list(rows.values()), taken, list(cancelled.values()))
        return [replace(step) for step in ended]

    async def _received(
        self, dispatch: Dispatch, step: Step
    ) -> tuple[Step | None, QueuedSignalRow | None]:
        engine, run = self._engine, dispatch.instance.task.run.info
        if stored := await self._with_signal(dispatch, step):  # The answer was lost on its way.
            return stored, None
        now = engine.clock.now()
        signal = await next_signal(engine.db, run.dag_id, run.run_id, step.name)
        if signal and (step.due_at is None or signal.sent_at <= max(step.due_at, step.started_at)):
            end = _ended(step, max(signal.sent_at, step.started_at), signal.payload)
            end.target = str(signal.id)
            return end, signal
        if _is_due(step, now):
            message = f"No signal {step.name!r} came in time."
            return _ended(step, step.due_at, NOTHING, message), None
        return None, None

    async def _with_signal(self, dispatch: Dispatch, step: Step) -> Step | None:
        rows = await record_of(self._engine.db, dispatch.instance.key, key=step.key)
        return _step(rows[0]) if rows and rows[0].state == SUCCEEDED else None

    async def _children(self, calls: list[Step]) -> dict[str, RunRow]:
        wanted = defaultdict(list)
        for step in calls:
            wanted[step.name].append(step.target or "")
        found = [await runs_by_name(self._engine.db, *each) for each in wanted.items()]
        return {row.run_id: row for rows in found for row in rows}

    async def _ended_children(self, dispatch: Dispatch, calls: list[Step]) -> list[Step]:
        """Start those that do not exist yet."""
        engine, children, ended = self._engine, await self._children(calls), []
        new = [step for step in calls if step.target not in children]
        refusals = await asyncio.gather(*(self._start(dispatch, step) for step in new))
        for step, refusal in zip(new, refusals, strict=True):
            if refusal:
                ended.append(_ended(step, engine.clock.now(), codec.encode([]), refusal))
        for step in calls:
            if (child := children.get(step.target or "")) and child.ended_at is not None:
                try:
                    value = await encoded_result(engine.services.session, child)
                    if len(value) > LARGEST:
                        raise RunFailed(f"The result of {step.name!r} is too large to record.")
                    ended.append(_ended(step, child.ended_at, value))
                except RunFailed as error:
                    value = codec.encode([error.task_id, error.error, error.state])
                    ended.append(_ended(step, child.ended_at, value, str(error)))
        return ended

    async def _start(self, dispatch: Dispatch, step: Step) -> str | None:
        """Returns why the child cannot be started, if it cannot."""
        engine, workload = self._engine, dispatch.workload
        assert isinstance(workload, ExecuteTask)
        if dispatch.stopped:
            raise RequestFailed(STOPPED)
        run = workload.run
        place = workload.task_id, workload.map_index, workload.clears
        masking.keep_secret(run.conf, step.value)
        try:
            command = await engine.services.session.new_trigger(
                step.name,
                codec.decode(step.value),
                step.target,
                None,
                f"{run.dag_id} {run.run_id}",
                date_is_given=False,
            )
            command.parent = Parent(run.key, run.dag_id, run.run_id, *place, is_bound=True)
            command.trace = run.trace
            await engine.services.session.submit(command)
        except (OperationError, codec.CodecError) as error:
            if self._is_closed:
                raise
            return masking.mask(f"A run of {step.name!r} cannot be started. {error}")
        return None

    def _commit(
        self,
        dispatch: Dispatch,
        steps: list[Step],
        taken: QueuedSignalRow | None = None,
        cancelled: list[RunRow] | None = None,
    ) -> asyncio.Future[None]:
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._uncommitted.add(done)
        self._engine.tick.post(self._write, dispatch, steps, taken, cancelled, done)
        return done

    def _write(
        self,
        dispatch: Dispatch,
        steps: list[Step],
        taken: QueuedSignalRow | None,
        cancelled: list[RunRow] | None,
        done: asyncio.Future[None],
    ) -> None:
        core, instance = self._engine.core, dispatch.instance
        self._engine.tick.after_commit(partial(self._committed, dispatch, done))
        if dispatch.workload.id not in core.dispatches.active:
            return
        detail = instance.ensure_detail()
        if dispatch.stopped:  # A step that ends as its try is stopped must not run again.
            if core.dispatches.holds[instance.key].is_cleared or not detail.has_steps:
                return
            steps = [step for step in steps if step.kind == "step" and step.state == SUCCEEDED]
            taken = cancelled = None
        elif not detail.has_steps or detail.crashes:
            detail.has_steps, detail.crashes = True, 0  # A task that gets on is no crash loop.
            core.changes.instances[instance.key] = instance
        rows, place = core.changes.rows, (*instance.key, CALLS)
        for step in steps:
            if step.kind == "receive" and step.mark == DROPPED and step.state == SUCCEEDED:
                step = self._give_back(dispatch, step)
            elif step.kind == "call" and _has_just_ended(step):
                core.consumption.record_call(instance, step)
            rows[STEP, (*place, step.key)] = (*place, *astuple(step))
        if taken:
            queue = {"dag_id": taken.dag_id, "run_id": taken.run_id, "name": taken.name}
            core.changes.batch.delete(SIGNAL_QUEUE, **queue, id=taken.id)
        for row in cancelled or ():
            if (child := core.runs.live.get(row.id)) and row.id not in core.frozen.keys:
                core.children.cancel(child, "no longer awaits it")

    def _give_back(self, dispatch: Dispatch, step: Step) -> Step:
        """A signal that was taken for a `receive` which the body had just cancelled."""
        run, sent_at = dispatch.instance.task.run.info, step.ended_at or 0
        number = int(step.target or 0)
        row = QueuedSignalRow(run.dag_id, run.run_id, step.name, number, step.value, sent_at)
        self._engine.core.changes.put(SIGNAL_QUEUE, row)
        address = step.name, run.dag_id, run.run_id
        self._engine.tick.after_commit(partial(self.waits.wake, address))
        return _emptied(step)

    def _committed(self, dispatch: Dispatch, done: asyncio.Future[None]) -> None:
        self._uncommitted.discard(done)
        if done.done():
            return
        if dispatch.stopped or dispatch.workload.id not in self._engine.core.dispatches.active:
            done.set_exception(RequestFailed(STOPPED))
        else:
            done.set_result(None)


def _needs_more(step: Step) -> bool:
    return step.state == FAILED or step.mark == DROPPED


def _has_just_ended(step: Step) -> bool:
    """One that is written again later has a mark, or names the try that it ended."""
    return step.state != WAITING and not step.mark and step.ended_try is None


def _is_due(step: Step, now: float) -> bool:
    return step.due_at is not None and step.due_at <= now


def _ended(step: Step, at: float | None, value: bytes, error: str | None = None) -> Step:
    return replace(
        step, state=FAILED if error else SUCCEEDED, ended_at=at, value=value, error=error
    )


def _emptied(step: Step) -> Step:
    return replace(step, state=WAITING, position=0, value=b"", target=None)


def _step(row: StepRow) -> Step:
    return Step(*astuple(row)[4:])
