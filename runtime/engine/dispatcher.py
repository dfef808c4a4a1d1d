"""Hands committed work to executors, and brings what they report back to the tick."""

from __future__ import annotations

import asyncio
import logging
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from runtime.core.changes import Changes
from runtime.core.containment import describe
from runtime.core.model import Dispatch
from runtime.core.placement import LOOP, PROCESS, THREAD, ExecutorLimits, shared_executors
from runtime.engine import claims
from runtime.engine.channel import DirectChannel, Notices
from runtime.engine.failure_log import log_callback_failure, log_task_failure
from runtime.engine.sealing import Sealer
from runtime.engine.trigger_host import TriggerHost
from runtime.errors import InvalidInput
from runtime.executors.base import Executor
from runtime.executors.outcomes import sanitize_outcome
from runtime.executors.registry import create_executor
from runtime.executors.remote.assignment import CutShort, grant
from runtime.sdk.workloads import (
    Error,
    ExecuteCallback,
    ExecuteTask,
    Failed,
    NotStarted,
    Outcome,
    StopReason,
    Succeeded,
    Workload,
)
from runtime.settings import Settings
from runtime.stores.background import keep_running
from runtime.stores.queries.reader import patiently
from runtime.stores.signing import signing_key
from runtime.triggers.host import Host

if TYPE_CHECKING:
    from runtime.engine.engine import Engine
    from runtime.engine.offloading import Offloader
    from runtime.engine.sharing.follower import Follower
    from runtime.engine.sharing.held_attempt import HeldAttempt
    from runtime.loading.warm_tree import WarmTree

log = logging.getLogger("runtime")


def create_executors(settings: Settings) -> dict[str, Executor]:
    projects = Counter(name for team in settings.teams.values() for name in set(team.projects))
    if shared := [name for name, teams in projects.items() if teams > 1]:
        raise InvalidInput(f"The project {shared[0]!r} is in several teams. Keep it in one.")
    executors = {}
    for key, name, options in _named(settings):
        executors[key] = create_executor(name, options, settings)
        executors[key].name = key
    return executors


def _named(settings: Settings) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for name, options in shared_executors(settings).items():
        yield name, name, options
    for team, own in settings.teams.items():
        for name, options in own.executors.items():
            yield f"{team}/{name}", name, options


class Dispatcher:
    """Owns the executors, whose `ExecutorHost` it is, and a task for each workload under way."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.settings, self.clock = engine.settings, engine.clock
        self.library = engine.services.code_cache
        self.hosting = engine.services.hosting
        self.triggers: Host = TriggerHost(engine)
        self.notices = Notices(engine)
        self.sealer = Sealer(self.signing_key)
        self.executors = create_executors(self.settings if engine.role.executes else Settings())
        if not engine.role.schedules:
            self._use_local_pool()
        self._apart = {  # Those that begin work at once, but not in this process.
            name
            for name, executor in self.executors.items()
            if executor.capabilities.immediate and name not in (LOOP, THREAD)
        }
        self.term = engine.lease.term
        self.tasks: dict[int, asyncio.Task[None]] = {}
        self.uploading: dict[int, float] = {}  # When those ended whose results are being stored.
        self.moved: dict[int, HeldAttempt] = {}  # Those that go on here, for the next leader.
        self.is_stopping = not engine.role.schedules
        self.has_stepped_down = False  # The last commit is made, and names those that have moved.
        self._started: list[Executor] = []
        self._reasons: dict[int, StopReason] = {}
        self._last_stop = 0.0
        self._relay: asyncio.Server | None = None
        self._loop = asyncio.get_running_loop()
        self._offloader: Offloader | None = None
        self._is_recovering = engine.role.schedules

    @property
    def warm_tree(self) -> WarmTree:
        return self._engine.services.warm_tree

    @property
    def is_leading(self) -> bool:
        return self._engine.services.engine is self._engine

    def is_active(self, workload_id: int) -> bool:
        return workload_id in self._engine.core.dispatches.active

    async def settled(self) -> None:
        await self._engine.tick.settled()

    async def all_begun(self) -> None:
        """Wait until all that was started so far has had its first step."""
        await self._engine.tick.settled()
        await asyncio.sleep(0)

    def move(self, workload: ExecuteTask, follower: Follower) -> None:
        """From now on it reports, and is stopped, as an attempt of this process's follower."""
        cancel, project = partial(self._cancel_now, workload.id), self.channel(workload).project
        self.moved[workload.id] = follower.hold(grant(self, workload), project, cancel)

    def slots(self) -> dict[str, ExecutorLimits]:
        return {
            name: ExecutorLimits(
                name,
                parallelism=each.parallelism,
                max_checks=each.max_checks,
                immediate=each.capabilities.immediate,
                durable=each.capabilities.durable,
                callbacks=each.capabilities.callbacks,
            )
            for name, each in self.executors.items()
        }

    async def start(self) -> None:
        if self.settings.object_storage is not None:
            from runtime.engine.offloading import Offloader

            self._offloader = Offloader(self._engine)
        for executor in self.executors.values():
            await executor.start(self)
            self._started.append(executor)
        if any(executor.capabilities.remote for executor in self._started):
            from runtime.executors.remote.api import listen_for_followers

            self._relay = await listen_for_followers(self, self._engine.services.db.name)

    async def stop(self) -> None:
        """End all work that has not moved, give it a moment to clean up, and stop the executors."""
        self.is_stopping = True
        if self._relay:
            self._relay.close()
        stopping = {key: self.tasks[key] for key in self._reasons}
        kept = self.moved.keys() - stopping.keys() if self.has_stepped_down else set()
        patience = self._last_stop + self.settings.kill_grace - self._loop.time()
        for workload_id in self.tasks.keys() - stopping.keys() - kept:
            self._cancel(workload_id, "shutdown")
        await self._engine.steps.close()
        if stopping and patience > 0:  # A second cancellation would cut their clean-up short.
            await asyncio.wait(stopping.values(), timeout=patience)
        for workload_id in stopping:
            self._cancel(workload_id, "shutdown")
        if ending := [task for key, task in self.tasks.items() if key not in kept]:
            await asyncio.wait(ending, timeout=self.settings.kill_grace + 2)
        follower, active = self._engine.services.follower, self._engine.core.dispatches.active
        in_use = {self.executors[active[key].executor] for key in kept if key in active}
        while self._started:
            if (executor := self._started.pop()) in in_use and follower:
                follower.closing.push_async_callback(executor.stop)
            else:
                await executor.stop()
        self._engine.spans.close()

    async def tidy_objects(self) -> None:
        if self._offloader:
            await keep_running("runtime object storage", self._offloader.tidy_up)

    def act(self, changes: Changes) -> None:
        for dispatch in changes.stops:
            self._cancel(dispatch.workload.id, dispatch.stopped or "user")
        context, create_task = self._engine.services.context, self._loop.create_task
        if self._engine.followers.helpers and changes.starts:
            self._loop.call_soon(self._engine.followers.begin_batch)
        for dispatch in changes.starts:
            if dispatch.stopped and not dispatch.adopted:
                self._report(dispatch, None)
                self._engine.followers.release(dispatch)
            else:
                task = create_task(self._execute(dispatch), context=context.copy())
                self.tasks[dispatch.workload.id] = task
                if dispatch.stopped:
                    self._cancel(dispatch.workload.id, dispatch.stopped)
        for failure in changes.failures:
            self._engine.tick.attempt(log_task_failure, failure)  # It calls the host's code.
        if self._offloader:
            self._offloader.note(changes)
        if self._is_recovering:
            self._is_recovering = False
            for executor in self._started:
                self._loop.call_soon(executor.recovered)  # After the first step of each `adopt`.

    def channel(self, workload: Workload) -> DirectChannel:
        return DirectChannel(self._engine, workload)

    def stop_reason(self, workload: Workload) -> StopReason | None:
        return self._reasons.get(workload.id)

    async def signing_key(self) -> bytes:
        return await patiently(signing_key, self._engine.services.db, self.settings.secret_key)

    async def claim(self, workload: Workload, claimant: str = "") -> bool:
        return await claims.claim(self._engine, workload, claimant)

    def keep_waiting(self, workload: Workload) -> None:
        self._engine.tick.post(claims.expect_later, self._engine, workload)

    async def record(self, workload: Workload, outcome: Outcome) -> None:
        if dispatch := self._engine.core.dispatches.active.get(workload.id):
            outcome = await self.sealer.seal_outcome(sanitize_outcome(outcome, workload), workload)
            self._engine.spans.end(workload, outcome, None)
            if self._offloader and self._offloader.has_large(outcome):
                await self._report_large(self._offloader, dispatch, outcome)
            else:
                self._report(dispatch, outcome)
        await self._engine.tick.settled()

    def _use_local_pool(self) -> None:
        for name, executor in self.executors.items():
            if executor.capabilities.remote:
                log.warning("No worker can reach a single run: local processes do %r's work.", name)
                self.executors[name] = create_executor(PROCESS, {}, self.settings)

    async def _execute(self, dispatch: Dispatch) -> None:
        workload, followers = dispatch.workload, self._engine.followers
        outcome: Outcome | None = None
        if tracer := self._engine.spans.tracer:
            self._engine.spans.begin(workload)
        try:
            if followers.helpers and dispatch.holder is None:
                await followers.share_if_late(dispatch)
            if dispatch.holder or dispatch.executor in self._apart:
                self._add_inputs(dispatch)
            if type(workload) is not ExecuteTask or workload.resume or workload.executor_config:
                workload = await self._opened(dispatch)
            if dispatch.holder:
                ended = await followers.run(dispatch, workload)
            elif dispatch.adopted:
                ended = await self.executors[dispatch.executor].adopt(workload, dispatch.began)
            else:
                ended = await self.executors[dispatch.executor].execute(workload)
            ended = sanitize_outcome(ended, workload)
            if type(ended) is not Succeeded:
                ended = await self.sealer.seal_outcome(ended, workload)
            outcome = ended
        except CutShort as cut:
            self._engine.tick.post(self._interrupt, dispatch, cut.crashed)
        except asyncio.CancelledError:
            if workload.id not in self._reasons:
                outcome = Failed(Error("CancelledError", "Something else cancelled the attempt."))
        except (Exception, SystemExit) as error:
            log.exception("The executor %r failed.", dispatch.executor)
            outcome = sanitize_outcome(self._blame(dispatch, error), workload)
        try:
            if tracer:
                self._engine.spans.end(workload, outcome, self._reasons.get(workload.id))
            if self.notices.large:
                outcome = self._with_late_pushes(dispatch, outcome)
            if type(workload) is ExecuteCallback and isinstance(outcome, Failed):
                log_callback_failure(workload, outcome.error)
            if self.moved and workload.id in self.moved:
                self.moved.pop(workload.id).end(outcome)
            elif self._offloader and outcome and self._offloader.has_large(outcome):
                await self._report_large(self._offloader, dispatch, outcome)
            else:
                self._report(dispatch, outcome)
        except Exception as error:  # Or the attempt would seem to run for good.
            log.exception("The outcome of an attempt is lost.")
            self._report(dispatch, Failed(Error("ExecutorError", describe(error))))
        finally:
            del self.tasks[workload.id]
            if self._reasons:
                self._reasons.pop(workload.id, None)
            if dispatch.holder:
                followers.release(dispatch)

    def _add_inputs(self, dispatch: Dispatch) -> None:
        """Spare a task in another process its first requests."""
        if isinstance(workload := dispatch.workload, ExecuteTask):
            upstream = dispatch.instance.task.indexed.spec.upstream
            workload.inputs = self._engine.services.xcom_cache.inputs(workload, upstream)

    async def _opened(self, dispatch: Dispatch) -> Workload:
        """A follower that had the work before this term has it open already."""
        is_open = dispatch.holder and dispatch.adopted
        return dispatch.workload if is_open else await self.sealer.open(dispatch.workload)

    def _with_late_pushes(self, dispatch: Dispatch, outcome: Outcome | None) -> Outcome | None:
        if (large := self.notices.large.pop(dispatch.workload.id, None)) and dispatch.stopped:
            return Failed(Error("Stopped", "The attempt was stopped."), xcoms=tuple(large))
        return outcome

    def _interrupt(self, dispatch: Dispatch, crashed: bool) -> None:
        if not dispatch.stopped and self.is_active(dispatch.workload.id):
            self._engine.core.attempts.interrupt(dispatch.instance, crashed=crashed)

    async def _report_large(self, objects: Offloader, dispatch: Dispatch, outcome: Outcome) -> None:
        """Only a shutdown cuts the upload short, so that its objects are always settled."""
        workload, at = dispatch.workload, self.clock.now()
        if workload.id not in self._engine.core.dispatches.active:
            return
        for xcom in getattr(outcome, "xcoms", ()):  # The commit will see only their references.
            self._engine.services.secrets.look_at(
                workload.run.key if workload.run else 0, xcom.value
            )
        moving = asyncio.create_task(objects.move(workload, outcome))
        self.uploading[workload.id] = at
        moving.add_done_callback(
            lambda _: self._loop.call_soon(self.uploading.pop, workload.id, None)
        )
        while not moving.done():
            try:
                await asyncio.wait([moving])
            except asyncio.CancelledError:
                if self._reasons.get(workload.id) in (None, "shutdown"):
                    moving.cancel()
                    raise
        outcome, rows = moving.result()
        self._engine.tick.post(
            self._engine.core.dispatches.ended, dispatch, sanitize_outcome(outcome, workload), at
        )
        self._engine.tick.post(objects.settle, rows)

    def _blame(self, dispatch: Dispatch, error: BaseException) -> Outcome:
        reason = f"{type(error).__name__}: {error}"
        is_announced = isinstance(dispatch.workload, ExecuteTask) and dispatch.workload.announce
        if is_announced and not dispatch.announced and not dispatch.began:
            return NotStarted(reason)
        return Failed(Error("ExecutorError", f"The executor {dispatch.executor!r} raised {reason}"))

    def _report(self, dispatch: Dispatch, outcome: Outcome | None) -> None:
        engine = self._engine
        engine.tick.post(engine.core.dispatches.ended, dispatch, outcome, self.clock.now())

    def _cancel(self, workload_id: int, reason: StopReason) -> None:
        if task := self.tasks.get(workload_id):
            self._reasons[workload_id], self._last_stop = reason, self._loop.time()
            # By then the task has had its first step, and so will report that it has ended.
            self._loop.call_soon(task.cancel)

    def _cancel_now(self, workload_id: int, reason: StopReason) -> None:
        if task := self.tasks.get(workload_id):
            self._reasons[workload_id] = reason
            task.cancel()
