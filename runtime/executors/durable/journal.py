"""Carries out the durable calls of one try, for async bodies and for blocking ones."""

from __future__ import annotations

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from runtime.executors.durable.record import Call, Record, Task, deferral
from runtime.executors.durable.spans import step_span
from runtime.executors.durable.turns import Turns
from runtime.sdk.durable.calls import Wait, current_step
from runtime.sdk.durable.decorator import StepSpec
from runtime.sdk.model.context import Context
from runtime.sdk.model.sensor import BaseSensorOperator
from runtime.sdk.protocol import Log, ReadSteps, Request, RequestFailed, Stepping
from runtime.sdk.steps import (
    DROPPED,
    REPLAY,
    RETRYING,
    UNCANCELLED,
    WAITING,
    PutAside,
    ReplayError,
    Step,
)
from runtime.sdk.workloads import Deferred, ExecuteTask

T = TypeVar("T")

MOST_REFUSALS, OBSTINATE_PAUSE = 1000, 1.0
"""A loop around a bare `except:` is refused for ever, and must not take the CPU or the loop."""

_MAKE_IT_ASYNC = (
    "Make it an `async def`. If it is one under a decorator whose wrapper is a plain `def`, "
    "put @step below that decorator."
)


class TaskJournal:
    """Owns the record of one try, and whether its body may still go on.

    `root` is the asyncio task of the body. Off the runtime's loop there is none.
    """

    def __init__(self, context: Context, root: Task | None, is_stopped: Callable[[], Any]) -> None:
        runtime, workload = context.runtime, context.runtime.workload
        assert isinstance(workload, ExecuteTask)
        is_resumed = workload.resume and workload.resume.method != REPLAY
        if is_resumed or isinstance(runtime.task, BaseSensorOperator):
            raise ReplayError(
                "Steps and durable calls cannot be used in a sensor, or after defer(): those do "
                "not run again from the top. Wait with durable.sleep or durable.receive instead."
            )
        self.channel, self._workload = runtime.channel, workload
        self._context, self._root, self._is_stopped = context, root, is_stopped
        is_first = workload.try_number == 1 and not (workload.resume or workload.checks)
        self._record = Record(context, [], root) if is_first else None
        self._reading: asyncio.Lock | None = None
        self._queued = 0  # Calls that wait for the record to be read.
        self._turns: Turns | None = None
        self._thread = threading.get_ident()
        self._ending: BaseException | None = None  # Takes the place of whatever the body does.
        self.is_closed = self._has_cancelled = False
        self._refusals = Counter[object]()  # By asyncio task.

    @property
    def is_ending(self) -> bool:
        """Then a cancellation is not the body's own."""
        return bool(self.is_closed or self._is_stopped())

    async def step(self, spec: StepSpec, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        record, turns = await self._enter()
        call = self._checked(record.begin_step, spec, args, kwargs, asyncio.current_task())
        try:
            if not await turns.admit(call):
                record.prepare(call)
                await self._try(record, turns, call, spec, args, kwargs)
                await turns.commit(call)
        except BaseException as error:
            self._interrupted(record, call, error)
        finally:
            turns.leave(call)
        return record.outcome(call)

    async def _try(
        self, record: Record, turns: Turns, call: Call, spec: StepSpec, args: Any, kwargs: Any
    ) -> None:
        is_written = True
        while call.row.state in (WAITING, RETRYING):
            if call.row.state == RETRYING:
                await turns.wait(call, is_written=is_written)
            self.channel.tell(Stepping(spec.name))
            token, turns.running[call] = current_step.set(record.running(call, spec)), None
            cancels = call.task.cancelling() if call.task else 0
            try:
                with step_span(spec.name, self._workload, self.channel):
                    record.returned(call, await self._run(call, spec, args, kwargs))
            except Exception as error:
                if self.is_ending:  # Being cut off is not its failure.
                    raise asyncio.CancelledError from error
                record.raised(call, error, spec)
            finally:
                current_step.reset(token)
                del turns.running[call]
            is_written = False
            if call.task and call.task.cancelling() > cancels:
                call.row.target = UNCANCELLED

    async def _run(self, call: Call, spec: StepSpec, args: Any, kwargs: Any) -> Any:
        try:
            return await spec.call(args, kwargs)
        except asyncio.CancelledError as error:
            if self.is_ending or call.task is None or call.task.cancelling():
                raise
            raise RuntimeError(  # Nobody cancelled the call, so it is a failure to be recorded.
                f"The step {spec.name!r} raised CancelledError, though it was not cancelled. "
                "If it awaits a task that is cancelled, catch the error inside the step."
            ) from error

    async def wait(self, wait: Wait) -> Any:
        record, turns = await self._enter()
        call = self._checked(record.begin_wait, wait, asyncio.current_task())
        try:
            if not await turns.admit(call):
                row = call.row
                is_written = call.is_known and not row.mark and bool(row.due_at or row.target)
                record.prepare(call, wait)
                if call.row.state == WAITING:
                    await turns.wait(call, is_written=is_written)
                else:
                    await turns.commit(call)
        except BaseException as error:
            self._interrupted(record, call, error)
        finally:
            turns.leave(call)
        return record.outcome(call)

    async def emit(self, value: Any) -> None:
        record, turns = await self._enter()
        data, within = record.encode(value, "The emitted value"), current_step.get()
        call = self._checked(record.begin_emit, data, within, asyncio.current_task())
        try:
            if not await turns.admit(call):
                await turns.commit(call)
        except BaseException as error:
            self._interrupted(record, call, error)
        finally:
            turns.leave(call)

    async def _enter(self) -> tuple[Record, Turns]:
        if self.is_ending:
            if self._is_obstinate():
                await asyncio.sleep(OBSTINATE_PAUSE)
            raise asyncio.CancelledError
        turns = self._turns
        if turns and self._record and turns.loop is asyncio.get_running_loop() and not self._queued:
            return self._record, turns
        self._require_own_thread()
        record = await self._read() if self._record is None or self._queued else self._record
        if self._turns is None or self._turns.loop is not asyncio.get_running_loop():
            self._turns = Turns(self, record, self._root)
        return record, self._turns

    async def _read(self) -> Record:
        """Calls pass in the order in which they came, until the last that had to wait has."""
        self._reading = self._reading or asyncio.Lock()
        self._queued += 1
        try:
            async with self._reading:
                if self._record is None:
                    self._record = Record(self._context, await self.ask(ReadSteps()), self._root)
                return self._record
        except RequestFailed as error:
            self.abort(error)
            await self._be_cancelled()
        finally:
            self._queued -= 1

    def _is_obstinate(self) -> bool:
        """Whether the caller has gone on after very many refused calls."""
        caller = asyncio.current_task() if asyncio._get_running_loop() else None
        self._refusals[caller] += 1
        if self._refusals[caller] == MOST_REFUSALS:
            note = (
                "The task cannot be put aside or stopped: it catches its cancellation and makes "
                "further durable calls. Write `except Exception:` in place of a bare `except:`.\n"
            )
            self.channel.tell(Log(note))
        return self._refusals[caller] > MOST_REFUSALS

    async def _be_cancelled(self) -> NoReturn:
        await asyncio.sleep(0)
        raise asyncio.CancelledError

    def _checked(self, begin: Callable[..., Call], *arguments: Any) -> Call:
        try:
            return begin(*arguments)
        except ReplayError as error:
            self._fail(error)
            raise

    def _interrupted(self, record: Record, call: Call, error: BaseException) -> NoReturn:
        if isinstance(error, Exception):  # The record failed, which the body cannot make up for.
            self._fail(error)
        elif isinstance(error, asyncio.CancelledError) and not self.is_ending:
            record.drop(call, error)  # It is the body itself that cancels the call.
        raise error

    def _fail(self, error: Exception) -> None:
        """The caller is about to get this error, and no other branch may be left waiting."""
        if self._turns and asyncio._get_running_loop() is self._turns.loop:
            self.abort(error, spared=asyncio.current_task())
        self._ending, self.is_closed = self._ending or error, True

    async def ask(self, request: Request[T]) -> T:
        return await self.channel.ask(request)

    def put_aside(self, deferred: Deferred) -> None:
        self.abort(PutAside(deferred))

    def abort(self, ending: BaseException, spared: Task | None = None) -> None:
        if not self.is_closed:
            self._ending, self.is_closed = ending, True
            if self._turns:
                self._has_cancelled = spared is not self._root
                self._turns.stop_body(spared)

    def step_blocking(self, spec: StepSpec, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        record = self._enter_blocking(f"The plain `def` step {spec.name!r}", _MAKE_IT_ASYNC)
        call = self._checked(record.begin_step, spec, args, kwargs, None)
        if self._is_new(record, call):
            if call.row.state == RETRYING:
                self._wait_blocking(record, call)
            while call.row.state in (WAITING, RETRYING):
                self.channel.tell(Stepping(spec.name))
                token = current_step.set(record.running(call, spec))
                try:
                    with step_span(spec.name, self._workload, self.channel):
                        record.returned(call, spec.function(*args, **kwargs))
                except Exception as error:
                    if self.is_ending:
                        raise
                    record.raised(call, error, spec)
                finally:
                    current_step.reset(token)
                if call.row.state == RETRYING:
                    self._wait_blocking(record, call)
            self._ask_blocking(record.request([call.row], []))
        return record.outcome(call)

    def wait_blocking(self, wait: Wait) -> Any:
        record = self._enter_blocking(f"durable.blocking.{wait.kind}()")
        call = self._checked(record.begin_wait, wait, None)
        if self._is_new(record, call, wait):
            self._wait_blocking(record, call)
        return record.outcome(call)

    def emit_blocking(self, value: Any) -> None:
        record = self._enter_blocking("durable.blocking.emit()")
        data = record.encode(value, "The emitted value")
        call = self._checked(record.begin_emit, data, current_step.get(), None)
        if self._is_new(record, call):
            self._ask_blocking(record.request([call.row], []))

    def _enter_blocking(self, what: str, remedy: str = "Use its async form.") -> Record:
        if self._root or asyncio._get_running_loop():
            raise ReplayError(f"{what} cannot be used in async code. {remedy}")
        if self.is_ending:
            if self._is_obstinate():
                time.sleep(OBSTINATE_PAUSE)
            raise self._ending or asyncio.CancelledError
        self._require_own_thread()
        if self._record is None:
            self._record = Record(self._context, self._ask_blocking(ReadSteps()), None)
        return self._record

    def _require_own_thread(self) -> None:
        if threading.get_ident() != self._thread:
            raise ReplayError(
                "Steps and durable calls cannot be made from another thread than their task's, "
                "as their order could not be replayed. Use async steps under asyncio.gather."
            )

    def _is_new(self, record: Record, call: Call, wait: Wait | None = None) -> bool:
        if call.row.position and call.row.mark != DROPPED:
            return False
        self._checked(lambda: record.require_new(call) or call)  # type: ignore[func-returns-value]
        record.pass_over()
        record.prepare(call, wait)
        return True

    def _wait_blocking(self, record: Record, call: Call) -> None:
        record.drop_unasked([call.row])
        if ended := self._ask_blocking(record.request([call.row], [call.row])):
            call.row = ended[0]
        else:
            self._ending, self.is_closed = PutAside(deferral([call.row])), True
            raise self._ending

    def _ask_blocking(self, request: Request[T]) -> T:
        try:
            return self.channel.ask_blocking(request)
        except RequestFailed as error:
            self._ending, self.is_closed = error, True
            raise

    async def finish(self, error: BaseException | None) -> None:
        """The body has ended, perhaps by that error. Raises what is to count in its place."""
        record, turns, self.is_closed = self._record, self._turns, True
        if self._root and self._has_cancelled:
            self._root.uncancel()
        rows: list[Step] = turns.close() if turns else []
        if record and not self._ending and not self._is_stopped():
            if isinstance(error, Exception):
                rows += record.blame(error)
            elif error is None:
                for call in turns.open if turns else ():
                    record.drop(call)
            if rows or (record.has_dropped and isinstance(error, Exception | None)):
                await self._context.runtime.ask(record.request(rows, []))
        if self._ending and not self._is_stopped():
            raise self._ending from None
