"""Runs async tasks, async callbacks and triggers on the runtime's own event loop."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from runtime.executors.base import Capabilities, Executor, ExecutorHost
from runtime.executors.logs import (
    begin_prints,
    fail,
    fail_to_load,
    finish_prints,
    logging_capture,
)
from runtime.executors.runner import Attempt, describe
from runtime.executors.surroundings import current_workload, prepare_libraries
from runtime.loading.code_cache import LoadFailed
from runtime.sdk.workloads import Error, ExecuteTask, Outcome, RunTrigger, Workload

if TYPE_CHECKING:
    from runtime.executors.trigger_runner import TriggerRunner


class LoopExecutor(Executor):
    """Awaits the work in the engine's own task for it, so cancellation reaches it directly."""

    capabilities = Capabilities(immediate=True)

    def __init__(self, parallelism: int = 256, max_checks: int = 1024) -> None:
        super().__init__(parallelism)
        self.max_checks = max_checks

    async def start(self, host: ExecutorHost) -> None:
        await super().start(host)
        self._triggers: TriggerRunner | None = None
        logging_capture.hold()

    async def stop(self) -> None:
        logging_capture.release()

    async def execute(self, workload: Workload) -> Outcome:
        current_workload.set(workload)
        if isinstance(workload, RunTrigger):
            if self._triggers is None:
                from runtime.executors.trigger_runner import TriggerRunner

                self._triggers = TriggerRunner(self.host)
            prepare_libraries(workload)
            return await self._triggers.execute(workload)
        host = self.host
        channel = host.channel(workload)
        source, dag_id = workload.source, workload.run.dag_id
        if (dag := host.library.get(source, dag_id)) is None:
            try:
                dag = await host.library.load(source, dag_id, channel)
            except LoadFailed as error:
                return fail_to_load(channel, describe(error))
        if isinstance(workload, ExecuteTask):
            task = dag.task_dict.get(workload.task_id)
            if task is not None and not task.is_async:
                return fail(channel, _not_async(workload), retry=False)

        prepare_libraries(workload)
        attempt = Attempt(workload, dag, channel)
        attempt.stop_reason = host.stop_reason
        begin_prints(channel)
        try:
            # Only the host knows whether it cancelled: the task's code can raise a cancellation
            # of its own, or swallow the host's.
            try:
                if host.hosting.middleware:
                    outcome = await host.hosting.wrap(attempt, attempt.run)
                else:
                    outcome = await attempt.run()
            except asyncio.CancelledError as error:
                if host.stop_reason(workload) is None:
                    return fail(channel, describe(error))
            else:
                if host.stop_reason(workload) is None:
                    return outcome
            await attempt.akill()
            raise asyncio.CancelledError
        finally:
            finish_prints(channel)


def _not_async(workload: ExecuteTask) -> Error:
    return Error(
        "WrongExecutor",
        f"Task {workload.task_id!r} in DAG {workload.run.dag_id!r} is not async, so it would block "
        "the event loop. Write it with `async def`, or give it executor='thread' or 'process'.",
    )
