"""Runs work in a pool of warm processes, which can be killed and whose output is captured."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runtime.executors.base import Capabilities, Executor
from runtime.sdk.workloads import NotStarted, Outcome, RunTrigger, Workload

if TYPE_CHECKING:
    from runtime.executors.pool.pool import Pool


class ProcessExecutor(Executor):
    """It needs only its host's `settings`, `clock`, `warm_tree`, `channel` and `stop_reason`, which
    a remote worker has too.

    `idle_timeout` is the seconds after which an unused worker or fork server ends.
    `max_templates` is how many versions of DAG files stay warm, beyond which only those in use do.
    """

    capabilities = Capabilities(immediate=True)

    def __init__(
        self, parallelism: int = 32, idle_timeout: float = 60.0, max_templates: int = 16
    ) -> None:
        super().__init__(parallelism)
        self._limits = idle_timeout, max_templates
        self._pool: Pool | None = None  # Every runtime has this executor, and many never use it.

    async def stop(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            await pool.close()

    async def execute(self, workload: Workload) -> Outcome:
        if isinstance(workload, RunTrigger):
            return NotStarted("triggers run only on the loop executor")
        if self._pool is None:
            from runtime.executors.pool.pool import Pool

            self._pool = Pool(self.host, self.parallelism, *self._limits)
        return await self._pool.execute(workload)
