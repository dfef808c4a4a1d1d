"""Takes a task that runs by itself through its deferrals and rescheduled checks, to its end."""

from __future__ import annotations

import asyncio
import contextvars
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from types import SimpleNamespace
from typing import Any, cast

from msgspec.structs import replace

from runtime.executors.base import ExecutorHost
from runtime.executors.trigger_runner import TriggerRunner
from runtime.local.attempts import LocalAttempt
from runtime.local.channel import LocalChannel
from runtime.local.steps import LocalSteps
from runtime.local.store import Store, Work
from runtime.sdk import codec
from runtime.sdk.durable.calls import called_dags
from runtime.sdk.model.dag import BaseDAG
from runtime.sdk.protocol import Channel, GetConnection, GetRuns, GetTaskIds, Log
from runtime.sdk.steps import REPLAY
from runtime.sdk.workloads import (
    Deferred,
    Error,
    ExecuteTask,
    Failed,
    Fired,
    Outcome,
    Rescheduled,
    Resume,
    RunTrigger,
    Succeeded,
)
from runtime.triggers.host import ConnectionData, RunStatus

POLL_INTERVAL = 2.0


def run_to_its_end(
    work: ExecuteTask,
    dag: BaseDAG,
    store: Store,
    *,
    steps: LocalSteps,
    run_child: Callable[..., bytes],
) -> tuple[Outcome, LocalAttempt]:
    """One try, and the attempt that was its last part."""
    while True:
        channel = LocalChannel(dag, work, store, steps)
        outcome, attempt = run_with_children(work, dag, channel, run_child)
        store.push(work, getattr(outcome, "xcoms", ()))
        if isinstance(outcome, Rescheduled):
            _sleep_until(outcome.wake_at, channel)
            work = replace(work, checks=work.checks + 1, resume=None)
            continue
        if not isinstance(outcome, Deferred):
            return outcome, attempt
        resume = outcome.resume
        if outcome.wake_at is not None:
            _sleep_until(outcome.wake_at, channel)
        else:
            channel.tell(Log(f"Waiting for {outcome.trigger.classpath}.\n"))
            ended = asyncio.run(_run_trigger(outcome, work, dag, channel, store))
            if not isinstance(ended, Fired):
                return ended, attempt
            resume = replace(resume, event=ended.event)
        if not resume.method:
            return Succeeded(), attempt
        work = replace(work, resume=resume)


def run_with_children(
    work: Work, dag: BaseDAG, channel: LocalChannel, run_child: Callable[..., bytes]
) -> tuple[Outcome, LocalAttempt]:
    """An attempt, replayed after each DAG that it calls. `run_child` gets that DAG and its conf."""
    called: dict[str, Any] = {}
    while True:
        attempt, context = LocalAttempt(work, dag, channel), contextvars.copy_context()
        context.run(called_dags.set, called)
        outcome = channel.steps.go_on(
            context.run(attempt.run_here), lambda name, conf: run_child(called[name], conf)
        )
        if outcome is not None:
            return outcome, attempt
        work = replace(work, resume=Resume(REPLAY))


def _sleep_until(moment: float, channel: Channel) -> None:
    seconds = max(moment - time.time(), 0)
    channel.tell(Log(f"Waiting for {seconds:.0f} s.\n"))
    time.sleep(seconds)


async def _run_trigger(
    deferred: Deferred, work: ExecuteTask, dag: BaseDAG, channel: LocalChannel, store: Store
) -> Outcome:
    async def load(*_: object) -> BaseDAG:
        return dag

    limit = asyncio.timeout(deferred.timeout)
    host = SimpleNamespace(
        settings=store.settings,
        library=SimpleNamespace(load=load),
        triggers=_TriggerHost(channel),
        channel=lambda _: channel,
        stop_reason=lambda _: _stop_reason(limit),
    )
    place = work.run, work.task_id, work.map_index, work.try_number
    order = RunTrigger(work.id, work.source, deferred.trigger, dag.dag_id, *place)
    try:
        async with limit:
            return await TriggerRunner(cast(ExecutorHost, host)).execute(order)
    except TimeoutError:
        return Failed(Error("TaskDeferralTimeout", "The trigger did not fire in time."))


def _stop_reason(limit: asyncio.Timeout) -> str | None:
    task = asyncio.current_task()
    return "timeout" if limit.expired() else "user" if task and task.cancelling() else None


class _TriggerHost:
    """What a trigger may ask, where there is a store to read and no leader to hear from."""

    def __init__(self, channel: LocalChannel) -> None:
        self._signals = channel.steps.signals
        self._ask, self.now, self.sleep_until = channel.ask, channel.now, channel.sleep_until
        self.sleep = asyncio.sleep

    async def connection(self, conn_id: str) -> ConnectionData:
        if found := await self._ask(GetConnection(conn_id)):
            return found
        raise LookupError(f"There is no connection {conn_id!r}.")

    async def signal(self, name: str, dag_id: str, run_id: str) -> Any:
        if payloads := self._signals.get(name):
            return codec.decode(payloads[-1])
        raise LookupError(f"It waits for the signal {name!r}. Give it with --signal NAME=JSON.")

    async def changes(self, dag_id: str, *which_runs: object) -> AsyncGenerator[None]:
        while True:
            yield
            await asyncio.sleep(POLL_INTERVAL)

    async def runs(
        self,
        dag_id: str,
        *,
        since: float | None = None,
        until: float | None = None,
        run_id: str | None = None,
        task_ids: Sequence[str] = (),
    ) -> list[RunStatus]:
        return await self._ask(GetRuns(dag_id, since, until, run_id, tuple(task_ids)))

    async def expected_runs(self, dag_id: str, since: float, until: float) -> None:
        """The other DAG's timetable is not loaded."""

    async def task_ids(self, dag_id: str, group_id: str | None = None) -> list[str] | None:
        found = await self._ask(GetTaskIds(dag_id, group_id))
        return found[1] if found else None

    async def project(self, dag_id: str) -> str | None:
        found = await self._ask(GetTaskIds(dag_id))
        return found[0] if found else None
