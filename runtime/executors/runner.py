"""The task runner: one try of a task, or one callback, under every executor.

It is written once, as coroutines. Off the loop nothing in them ever suspends: requests block, and
each coroutine of the author's runs on a loop of its own.
"""

from __future__ import annotations

import asyncio
import contextvars
import os
from collections.abc import Callable, Mapping
from types import AsyncGeneratorType, GeneratorType
from typing import TYPE_CHECKING, Any

from runtime.executors import as_ran
from runtime.executors.runner_errors import describe, rebuild
from runtime.sdk import codec
from runtime.sdk.assets import Asset, trigger_spec
from runtime.sdk.compile.inputs import has_inputs
from runtime.sdk.exceptions import (
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSensorTimeout,
    AirflowSkipException,
    AirflowTaskTerminated,
    DownstreamTasksSkipped,
    TaskDeferred,
    UnmappableXComTypePushed,
)
from runtime.sdk.masking import MARGIN, mask, masked_repr
from runtime.sdk.model.asset_events import OutletEvents
from runtime.sdk.model.context import Context, current_context
from runtime.sdk.model.dag import BaseDAG
from runtime.sdk.model.mapped_operator import MappedOperator
from runtime.sdk.model.operator import BaseOperator, as_list
from runtime.sdk.model.preparing import RenderPlan
from runtime.sdk.model.sensor import BaseSensorOperator
from runtime.sdk.model.task_runtime import TaskRuntime, require_key
from runtime.sdk.notify.callbacks import callbacks_of
from runtime.sdk.protocol import Began, Channel, Log, current_channel
from runtime.sdk.spec import RETURN_KEY, CallbackKind
from runtime.sdk.steps import REPLAY, PutAside, RetryAfter
from runtime.sdk.support.awaiting import drive, is_pending, run_to_end
from runtime.sdk.support.dates import to_moment, to_seconds
from runtime.sdk.support.semantics import current_semantics
from runtime.sdk.workloads import (
    ADOPTED_WAIT,
    AsRan,
    Deferred,
    Error,
    ExecuteCallback,
    ExecuteTask,
    Failed,
    NotStarted,
    Outcome,
    Rescheduled,
    Resume,
    Skipped,
    StopReason,
    Succeeded,
    XCom,
)

if TYPE_CHECKING:
    from runtime.executors.durable.journal import TaskJournal

__all__ = ["Attempt", "describe"]

_NOT_RETRIED = (AirflowFailException, AirflowSensorTimeout, AirflowTaskTerminated)
_GENERATORS = (GeneratorType, AsyncGeneratorType)


class Attempt:
    """Run it once, by `run` on a loop or by `run_blocking` where none is running."""

    _is_blocking = _owns_process = _is_killed = False
    _running: BaseOperator | None = None
    _journal: TaskJournal | None = None
    stop_reason: Callable[[Any], StopReason | None] | None = None
    """For an executor that stops an attempt by cancelling it."""
    _is_wrapped = False
    returned: Any = None  # These two are kept only for middleware.
    raised: BaseException | None = None

    def __init__(
        self, workload: ExecuteTask | ExecuteCallback, dag: BaseDAG, channel: Channel
    ) -> None:
        self._runtime = TaskRuntime(workload, dag, channel)

    def run_blocking(self, owns_process: bool = False) -> Outcome:
        self._is_blocking, self._owns_process = True, owns_process
        self._runtime = self._runtime.blocking()
        return drive(self.run())

    async def run(self) -> Outcome:
        """Whatever the author's code raises becomes an outcome. Only cancellation rises."""
        runtime = self._runtime
        workload, context = runtime.workload, Context(runtime)
        current_channel.set(runtime.channel)
        current_context.set(context)
        if runtime.dag.semantics.normalises_asset_uris:  # Also those that the task builds.
            current_semantics.set(runtime.dag.semantics)
        if workload.announce:
            runtime.channel.tell(Began())
        if isinstance(workload, ExecuteCallback):
            return await self._call_back(workload, context)
        try:
            if workload.inputs_digest is not None and (hold := _hold(workload, runtime.dag)):
                return hold
            try:
                return await self._execute(workload, context)
            except AirflowRescheduleException as request:
                at = request.reschedule_date
                is_moment = isinstance(at, float | int)
                return Rescheduled(at if is_moment else to_moment(at, runtime.dag.timezone_name))  # type: ignore[arg-type]
            except PutAside as request:
                request.deferred.xcoms = self._unsent()
                return request.deferred
            except TaskDeferred as request:
                return self._deferred(request)
            except DownstreamTasksSkipped as request:
                runtime.skip += tuple(request.tasks)
                return self._succeeded(workload, context, None)
            except SystemExit as request:
                if request.code or not workload.source.semantics.exit_zero_succeeds:
                    raise
                return self._succeeded(workload, context, None)
        except BaseException as error:
            return self.ended_by(error, context)
        finally:
            if self._is_killed:
                runtime.send_held()

    def ended_by(self, error: BaseException, context: Context) -> Outcome:
        runtime = self._runtime
        if isinstance(error, AirflowSkipException):
            reason = describe(error).message
            runtime.channel.tell(Log(f"Skipped: {reason}\n" if reason else "Skipped.\n"))
            left = self._left_for("skipped")
            return Skipped(reason, self._unsent(), self._label_if_possible(context), left)
        retry = not isinstance(error, _NOT_RETRIED)
        described, left = self._report(error), self._left_for("failure", "retry", error=error)
        retry, delay = self._ask_retry_policy(error, context) if retry else (False, None)
        if retry and isinstance(error, RetryAfter):
            delay = error.delay(runtime.channel.now(), runtime.dag.timezone_name)
        if self._is_wrapped:
            self.raised = error
        label = self._label_if_possible(context)
        return Failed(described, retry, self._unsent(), label, left, delay)

    def open_to_middleware(self) -> Context | None:
        """The context for what wraps this attempt. None for a callback, which nothing wraps."""
        runtime, workload = self._runtime, self._runtime.workload
        if isinstance(workload, ExecuteCallback) or workload.task_id not in runtime.dag.task_dict:
            return None
        self._is_wrapped = True
        runtime.task = runtime.dag.task_dict[workload.task_id].fresh_copy()
        current_channel.set(runtime.channel)
        current_context.set(context := Context(runtime))
        return context

    @property
    def runs_a_program(self) -> bool:
        """Then `kill` asks the program to end, and the attempt ends with it."""
        return getattr(self._running, "is_running_program", False)

    def kill(self) -> None:
        """Call the operator's `on_kill`, once. Safe from any thread and in a signal handler."""
        try:
            if is_pending(pending := self._on_kill()):
                # This thread may be interrupted inside a loop of its own, so take another.
                from concurrent.futures import ThreadPoolExecutor

                with ThreadPoolExecutor(1) as thread:
                    thread.submit(contextvars.copy_context().run, run_to_end, pending).result()
        except BaseException as error:
            self._runtime.channel.tell(Log(f"on_kill failed:\n{describe(error).traceback}"))
        self._runtime.send_held()

    async def akill(self) -> None:
        try:
            if is_pending(pending := self._on_kill()):
                await pending
        except (Exception, SystemExit) as error:
            self._runtime.channel.tell(Log(f"on_kill failed:\n{describe(error).traceback}"))
        self._runtime.send_held()

    def _on_kill(self) -> Any:
        self._is_killed = True
        task = vars(self).pop("_running", None)  # One step, so two threads cannot both get it.
        if task is None:
            return None
        current_channel.set(self._runtime.channel)  # This may be another thread than the task's.
        current_context.set(self._context)
        return task.on_kill()

    async def _execute(self, workload: ExecuteTask, context: Context) -> Succeeded:
        runtime = self._runtime
        runtime.task = declared = runtime.dag.get_task(workload.task_id)
        if isinstance(declared, MappedOperator):
            task, fetched = await declared.unmap(runtime)
            render_plan = RenderPlan(task, fetched)
        else:
            if declared.run_plan is None:
                declared.run_plan = RenderPlan(declared)
            task, render_plan = declared.fresh_copy(), declared.run_plan
        runtime.task = task
        await render_plan.fill(task, context)
        self._running, self._context = task, context
        if self._owns_process and workload.source.semantics.exports_run_to_environment:
            os.environ.update(runtime.airflow_environment())
        self._root = None if self._is_blocking else asyncio.current_task()
        runtime.journal = self._open_journal
        try:
            if render_plan.has_hooks:
                await self._before(task, context)
            if workload.resume is None or workload.resume.method == REPLAY:
                result = task.execute(context)
            else:
                result = _resume(task, workload.resume, context)
            if is_pending(result):
                result = run_to_end(result) if self._is_blocking else await result
            if type(result) in _GENERATORS:
                result = await self._drain(result, context["outlet_events"])
            if render_plan.has_hooks:
                await self._after(task, context, result)
        except BaseException as error:
            if self._journal and not isinstance(error, GeneratorExit):
                await self._journal.finish(error)
            raise
        else:
            if self._journal:
                await self._journal.finish(None)
        finally:
            if self._journal is None:  # One that exists refuses the calls of what the body left.
                runtime.journal = self._root = None
        return self._succeeded(workload, context, result)

    def _open_journal(self) -> TaskJournal:
        if self._journal is None:
            from runtime.executors.durable.journal import TaskJournal

            self._journal = TaskJournal(self._context, self._root, self._is_stopped)
        return self._journal

    def _is_stopped(self) -> bool:
        return self._is_killed or bool(
            self.stop_reason and self.stop_reason(self._runtime.workload)
        )

    async def _finish(self, result: Any) -> Any:
        """The result of a call of the author's, which may have been async."""
        if not is_pending(result):
            return result
        return run_to_end(result) if self._is_blocking else await result

    async def _before(self, task: BaseOperator, context: Context) -> None:
        self._runtime.holds_pushes = isinstance(task, BaseSensorOperator) and task.reschedule
        for hook in (*as_list(task.pre_execute_hook), task.pre_execute):
            await self._finish(hook(context))
        await self._call_each(as_list(task.on_execute_callback), context)

    async def _after(self, task: BaseOperator, context: Context, result: Any) -> None:
        for hook in (*as_list(task.post_execute_hook), task.post_execute):
            await self._finish(hook(context, result))

    async def _drain(self, generator: Any, events: OutletEvents) -> Any:
        """Take the `Metadata` that a task yields, and give what it returns."""

        async def drain_async() -> None:
            async for metadata in generator:
                events.record(metadata)

        if isinstance(generator, AsyncGeneratorType):
            return await self._finish(drain_async())
        try:
            while True:
                events.record(next(generator))
        except StopIteration as end:
            return end.value

    def _succeeded(self, workload: ExecuteTask, context: Context, result: Any) -> Succeeded:
        runtime = self._runtime
        task = runtime.task
        assert task is not None
        if self._is_wrapped:
            self.returned = result
        if result is not None and task.do_xcom_push:
            if task.multiple_outputs:
                _keep_each(runtime, result)
            runtime.keep(RETURN_KEY, result)
        if workload.mapped_keys and workload.map_index < 0:
            _check_mappable(runtime, workload.mapped_keys)
        events = context.computed("outlet_events")
        outlets = task.outlets
        if task.is_decorated and task.dag_semantics.returned_assets_are_outlets:
            returned = result if isinstance(result, list) else [result]
            outlets = [*outlets, *(each for each in returned if isinstance(each, Asset))]
        assets = (events or OutletEvents()).updates(outlets) if outlets or events else ()
        label = _label(task, context) if task.map_index_template else None
        left = self._left_for("success") if task.on_success_callback else None
        outcome = Succeeded(self._unsent(), runtime.skip, assets, label, left)
        if assets and hasattr(task, "openlineage_events_completes"):
            from runtime.airflow.cosmos import tables_read

            outcome.read = tables_read(task)
        return outcome

    def _left_for(self, *kinds: CallbackKind, error: BaseException | None = None) -> AsRan | None:
        task, dag = self._runtime.task, self._runtime.dag
        if task is None or not any(callbacks_of(task, kind) for kind in kinds):
            return None
        return as_ran.capture(dag.get_task(self._runtime.workload.task_id or ""), task, error)

    def _ask_retry_policy(
        self, error: BaseException, context: Context
    ) -> tuple[bool, float | None]:
        """Whether another try may follow, and after how long. A broken policy changes nothing."""
        runtime, task = self._runtime, self._runtime.task
        if task is None or task.retry_policy is None:
            return True, None
        try:
            decision = task.retry_policy.evaluate(
                exception=error,
                try_number=runtime.workload.try_number,
                max_tries=getattr(context["ti"], "max_tries", task.retries),
                context=context,
            )
            action, delay = decision.action.value, decision.retry_delay
            runtime.channel.tell(Log(f"Retry policy: {action}. {decision.reason or ''}\n"))
            is_delayed = action == "retry" and delay is not None
            return action != "fail", to_seconds(delay or 0) if is_delayed else None
        except Exception as failure:
            self._report(failure)
            return True, None

    def _deferred(self, request: TaskDeferred) -> Deferred:
        trigger = request.trigger
        trigger.anchor(self._runtime.channel.now())
        wake_at, event = trigger.due() or (None, None)
        resume = Resume(
            "" if getattr(trigger, "end_from_trigger", False) else request.method_name or "",
            codec.encode(request.kwargs) if request.kwargs else None,
            None if wake_at is None else codec.encode(event),
        )
        timeout = None if request.timeout is None else to_seconds(request.timeout)
        return Deferred(trigger_spec(trigger), resume, timeout, wake_at, self._unsent())

    def _unsent(self) -> tuple[XCom, ...]:
        runtime = self._runtime
        if runtime.dag.add_links:
            runtime.dag.add_links(runtime)
        return tuple(runtime.unsent.values())

    def _label_if_possible(self, context: Context) -> str | None:
        """A task that ended early may not have set what its label needs."""
        task = self._runtime.task
        try:
            return _label(task, context) if task and task.map_index_template else None
        except Exception:
            return None

    def _report(self, error: BaseException) -> Error:
        """Log an error of the author's. If it is our caller's cancellation, raise it again."""
        if isinstance(error, GeneratorExit) or (
            isinstance(error, asyncio.CancelledError)
            and not self._is_blocking
            and (task := asyncio.current_task()) is not None
            and task.cancelling()
        ):
            raise error
        described = describe(error)
        self._runtime.channel.tell(Log(described.traceback))
        return described

    async def _call_back(self, workload: ExecuteCallback, context: Context) -> Outcome:
        runtime, dag = self._runtime, self._runtime.dag
        try:
            task_id = workload.task_id or workload.failed_task_id
            runtime.task = dag.get_task(task_id).fresh_copy() if task_id else None
            if workload.kind == "deadline":
                context["deadline"] = alert = dag.deadline[workload.map_index]
                callbacks: list[Any] = [alert.callback]
            elif workload.lapse:
                from runtime.executors.lapse_context import callbacks_for

                callbacks = callbacks_for(workload.lapse, context)
            else:
                owner = runtime.task if runtime.task and workload.task_id else dag
                callbacks = callbacks_of(owner, workload.kind)
        except LookupError as error:
            return Failed(self._report(error), retry=False)
        raised = None
        if workload.as_ran and runtime.task:
            runtime.task = as_ran.operator_of(runtime.task, workload.as_ran)
            raised = workload.error and as_ran.exception_of(workload.as_ran, workload.error)
        context["exception"] = (
            workload.error and rebuild(workload.error) if raised is None else raised
        )
        if workload.task_id is None:
            context["reason"] = _reason(workload)
        failure = await self._call_each(callbacks, context)
        return Failed(failure, False, self._unsent()) if failure else Succeeded(self._unsent())

    async def _call_each(self, callbacks: list[Any], context: Context) -> Error | None:
        """One that fails is logged, and stops neither the others nor the task."""
        failure = None
        for callback in callbacks:
            try:
                await self._finish(callback(context))
            except BaseException as error:
                failure = self._report(error)
        return failure


def _hold(workload: ExecuteTask, dag: BaseDAG) -> NotStarted | None:
    """A file may build another graph than when its version was made, as from a query."""
    task_id = workload.task_id
    if task_id not in dag.task_dict:
        problem = f"no task {task_id!r}"
    elif not has_inputs(dag.task_dict[task_id], workload.inputs_digest or ""):
        problem = f"{task_id!r} other inputs than it has in this run"
    else:
        return None
    return NotStarted(f"Importing {workload.source.path} now gives {problem}.", is_held=True)


def _reason(workload: ExecuteCallback) -> str:
    if workload.kind != "failure":
        return workload.kind
    return "task_failure" if workload.failed_task_id else "timed_out"


def _resume(task: BaseOperator, resume: Resume, context: Context) -> Any:
    if not resume.method:
        return None
    arguments = codec.decode(resume.kwargs) if resume.kwargs else {}
    if resume.method == ADOPTED_WAIT:
        from runtime.executors.adopted_wait import take_up

        return take_up(task, context, **arguments)
    arguments["event"] = codec.decode(resume.event) if resume.event else None
    return task.resume_execution(resume.method, arguments, context)


def _keep_each(runtime: TaskRuntime, result: object) -> None:
    if not isinstance(result, Mapping) or not all(isinstance(key, str) for key in result):
        raise TypeError(
            "With multiple_outputs, which a dict return annotation turns on, a task must return a "
            "dict with text keys. Return one, or set multiple_outputs=False. "
            f"Got: {masked_repr(result)}"
        )
    for key, value in result.items():
        runtime.keep(require_key(key), value)


def _check_mappable(runtime: TaskRuntime, keys: tuple[str, ...]) -> None:
    workload = runtime.workload
    assert isinstance(workload, ExecuteTask)
    for key in keys:
        xcom = runtime.pushed.get(key)
        if xcom is None and workload.resume is not None and key != RETURN_KEY:
            continue  # It may have been pushed before the task deferred.
        if xcom is None or xcom.length is None:
            given = "nothing" if xcom is None else type(codec.decode(xcom.value)).__name__
            runtime.unsent.clear()
            raise UnmappableXComTypePushed(
                f"Other tasks are mapped over {key!r} of task {workload.task_id!r}, so it must be "
                f"a list, a tuple or a dict, but the task gave {given}."
            )


def _label(task: BaseOperator, context: Context) -> str | None:
    if context.runtime.workload.map_index < 0:
        return None
    arguments = getattr(task, "op_kwargs", None)
    context.arguments = arguments if isinstance(arguments, dict) else {}
    label = task.render_template(task.map_index_template, context)
    return mask(str(label))[:MARGIN]
