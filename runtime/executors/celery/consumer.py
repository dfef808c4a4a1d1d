"""A Celery worker in a thread, which hands each token to a remote worker on the event loop."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Sequence

from celery.worker import state

from runtime.executors.celery.executor import TASK, CeleryExecutor
from runtime.executors.remote.worker import Worker

log = logging.getLogger("runtime")


class Consumer:
    """A message is acknowledged as its turn comes. From then on the claim keeps the work safe."""

    def __init__(
        self,
        executor: CeleryExecutor,
        worker: Worker,
        queues: Sequence[str],
        concurrency: int,
        prefetch: int,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._ended = asyncio.Event()
        app = executor.create_app()
        app.conf.update(
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            worker_enable_remote_control=False,
            worker_enable_prefetch_count_reduction=False,
            worker_disable_rate_limits=True,
        )

        def attempt(token: object) -> None:
            asyncio.run_coroutine_threadsafe(worker.run(token), self._loop).result()

        app.task(attempt, name=TASK, shared=False, lazy=False)
        app.set_default()  # The pool's threads look for it there.
        ready = f"Taking up to {concurrency} tasks at once from {', '.join(queues)}."
        self._controller = app.WorkController(
            pool_cls="threads",
            concurrency=concurrency,
            prefetch_multiplier=prefetch,
            queues=list(queues),
            ready_callback=lambda _: log.info(ready),
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )

    async def run(self) -> bool:
        """Consume until `drain` has had its effect. False if Celery gave up by itself."""
        threading.Thread(target=self._consume, name="runtime-celery", daemon=True).start()
        await self._ended.wait()
        return not self._controller.exitcode

    def drain(self) -> None:
        """Take no more work, and end once the running tasks have."""
        state.should_stop = 0  # The exit code.

    def _consume(self) -> None:
        try:
            self._controller.start()
        finally:
            self._loop.call_soon_threadsafe(self._ended.set)
