"""A Celery worker in a thread, which hands each token to a remote worker on the event loop."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import threading
from collections.abc import Sequence

import anyio
from celery.worker import state

from runtime.executors.celery.broker import ANNOUNCE_EVERY, TASK, Broker
from runtime.executors.celery.executor import CeleryExecutor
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
        self._is_leaving = asyncio.Event()
        self._queues = queues
        app = executor.create_app()
        self._broker = Broker(app)
        app.conf.update(
            # A Redis that becomes a replica, and RabbitMQ's consumer_timeout, are channel errors.
            broker_channel_error_retry=True,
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
        async with anyio.create_task_group() as group:
            group.start_soon(self._announce)
            await self._ended.wait()
            self._is_leaving.set()
        return not self._controller.exitcode

    def drain(self) -> None:
        """Take no more work, and end once the running tasks have."""
        state.should_stop = 0  # The exit code.
        self._is_leaving.set()

    async def _announce(self) -> None:
        """Be counted among the queues' workers for as long as we take work."""
        name, is_live = os.urandom(8).hex(), True
        with contextlib.closing(self._broker):
            while is_live:
                is_live = not self._is_leaving.is_set()
                with contextlib.suppress(Exception):  # Celery logs that the broker is away.
                    await self._broker.announce(name, self._queues, is_live=is_live)
                with anyio.move_on_after(ANNOUNCE_EVERY):
                    await self._is_leaving.wait()

    def _consume(self) -> None:
        try:
            self._controller.start()
        finally:
            self._loop.call_soon_threadsafe(self._ended.set)
