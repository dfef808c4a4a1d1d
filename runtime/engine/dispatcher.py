"""Hands committed work to executors, and brings what they report back to the tick."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from runtime.core.changes import Changes
from runtime.core.model import Dispatch
from runtime.core.placement import LOOP, PROCESS, THREAD, Slots
from runtime.engine.channel import DirectChannel, Notices
from runtime.engine.outcomes import vetted
from runtime.engine.trigger_host import TriggerHost
from runtime.executors.base import Executor
from runtime.executors.registry import create_executor
from runtime.sdk.workloads import (
    Error,
    ExecuteTask,
    Failed,
    NotStarted,
    Outcome,
    StopReason,
    Workload,
)
from runtime.settings import Settings
from runtime.triggers.host import Host

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

log = logging.getLogger("runtime")


def create_executors(settings: Settings) -> dict[str, Executor]:
    return {
        key: create_executor(name, options, settings) for key, name, options in _named(settings)
    }


def _named(settings: Settings) -> Iterator[tuple[str, str, dict[str, Any]]]:
    built_in: dict[str, dict[str, Any]] = {LOOP: {}, THREAD: {}, PROCESS: {}}
    for name, options in (built_in | settings.executors).items():
        yield name, name, options
    for team, own in settings.teams.items():
        for name, options in own.executors.items():
            yield f"{team}/{name}", name, options


class Dispatcher:
    """The `ExecutorHost` of every executor."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.settings, self.clock = engine.settings, engine.clock
        self.library = engine.resources.library
        self.triggers: Host = TriggerHost(engine)
        self.notices = Notices(engine)
        self.executors = create_executors(
            Settings() if engine.mode == "caretake" else self.settings
        )
        self.tasks: dict[int, asyncio.Task[None]] = {}
        self._started: list[Executor] = []
        self._reasons: dict[int, StopReason] = {}
        self._loop = asyncio.get_running_loop()

    def slots(self) -> dict[str, Slots]:
        return {
            name: Slots(name, executor.parallelism, executor.max_checks, executor.capabilities)
            for name, executor in self.executors.items()
        }

    async def start(self) -> None:
        for executor in self.executors.values():
            await executor.start(self)
            self._started.append(executor)

    async def stop(self) -> None:
        """End all work, give it a moment to clean up, and stop the executors."""
        for workload_id in list(self.tasks):
            self._cancel(workload_id, "shutdown")
        if self.tasks:
            await asyncio.wait(self.tasks.values(), timeout=self.settings.kill_grace + 2)
        while self._started:
            await self._started.pop().stop()

    def act(self, changes: Changes) -> None:
        for dispatch in changes.stops:
            self._cancel(dispatch.workload.id, dispatch.stopped or "user")
        context, create_task = self._engine.resources.context, self._loop.create_task
        for dispatch in changes.starts:
            if dispatch.stopped and not dispatch.adopted:
                self._report(dispatch, None)
            else:
                task = create_task(self._execute(dispatch), context=context.copy())
                self.tasks[dispatch.workload.id] = task

    def channel(self, workload: Workload) -> DirectChannel:
        return DirectChannel(self._engine, workload)

    def stop_reason(self, workload: Workload) -> StopReason | None:
        return self._reasons.get(workload.id)

    async def claim(self, workload: Workload) -> bool:
        dispatch = self._engine.core.dispatches.active.get(workload.id)
        if dispatch is None or dispatch.stopped or dispatch.began or dispatch.announced:
            return False
        dispatch.announced = True
        self._engine.post(self.notices.began, workload)
        await self._engine.settled()
        return not dispatch.stopped

    async def record(self, workload: Workload, outcome: Outcome) -> None:
        if dispatch := self._engine.core.dispatches.active.get(workload.id):
            self._report(dispatch, vetted(outcome, workload))
        await self._engine.settled()

    async def _execute(self, dispatch: Dispatch) -> None:
        executor, workload = self.executors[dispatch.executor], dispatch.workload
        outcome: Outcome | None = None
        try:
            if dispatch.adopted:
                outcome = vetted(await executor.adopt(workload, dispatch.began), workload)
            else:
                outcome = vetted(await executor.execute(workload), workload)
        except asyncio.CancelledError:
            if workload.id not in self._reasons:
                outcome = Failed(Error("CancelledError", "Something else cancelled the attempt."))
        except (Exception, SystemExit) as error:
            log.exception("The executor %r failed.", dispatch.executor)
            outcome = vetted(self._blame(dispatch, error), workload)
        del self.tasks[workload.id]
        self._reasons.pop(workload.id, None)
        self._report(dispatch, outcome)

    def _blame(self, dispatch: Dispatch, error: BaseException) -> Outcome:
        reason = f"{type(error).__name__}: {error}"
        is_announced = isinstance(dispatch.workload, ExecuteTask) and dispatch.workload.announce
        if is_announced and not dispatch.announced and not dispatch.began:
            return NotStarted(reason)
        return Failed(Error("ExecutorError", f"The executor {dispatch.executor!r} raised {reason}"))

    def _report(self, dispatch: Dispatch, outcome: Outcome | None) -> None:
        self._engine.post(self._engine.core.dispatches.ended, dispatch, outcome, self.clock.now())

    def _cancel(self, workload_id: int, reason: StopReason) -> None:
        if task := self.tasks.get(workload_id):
            self._reasons[workload_id] = reason
            # By then the task has had its first step, and so will report that it has ended.
            self._loop.call_soon(task.cancel)
