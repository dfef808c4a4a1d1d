"""Publishes each attempt until a worker claims it, so that the broker need keep nothing safe."""

from __future__ import annotations

import asyncio
import logging
from collections import Counter
from typing import Annotated, Any

from celery import Celery
from msgspec import Meta

from runtime.executors.base import BrokerStatus, ExecutorHost, QueueStatus
from runtime.executors.celery.broker import BROKER_TIMEOUT, AmqpConnection, Broker, verified
from runtime.executors.remote.assignment import Assignment
from runtime.executors.remote.executor import RemoteExecutor, checked
from runtime.settings import Seconds

RECONNECT = 0.5
COUNT_PATIENCE = 0.5  # Seconds that a report waits for the broker.

log = logging.getLogger("runtime")


class CeleryExecutor(RemoteExecutor):
    """`resend_after` is the seconds until unclaimed work is first published again."""

    def __init__(
        self,
        broker: str,
        queue: str = "default",
        parallelism: int = 128,
        heartbeat_timeout: float = 60.0,
        resend_after: float = 15.0,
        transport_options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(parallelism, heartbeat_timeout)
        self._url = verified(checked("broker", broker, str))
        self.queue: str = checked("queue", queue, Annotated[str, Meta(min_length=1)])
        self._resend_after: float = checked("resend_after", resend_after, Seconds)
        self._options = checked("transport_options", transport_options or {}, dict[str, Any])
        self._running = Counter[str]()  # By queue.
        self._backlog = Counter({self.queue: 0})  # Has every queue that was ever used.
        self._is_away = False  # The latest publication failed.
        self._workers: dict[str, int] | None = None  # None unless the latest count succeeded.
        self._counting: asyncio.Task[None] | None = None

    def create_app(self) -> Celery:
        """For the scheduler and for workers. It leaves a host's own Celery application alone."""
        app = Celery("runtime", set_as_current=False, fixups=[])
        timeouts = {"socket_timeout": BROKER_TIMEOUT, "socket_connect_timeout": BROKER_TIMEOUT}
        app.conf.update(
            # Unlike `broker_url`, these two do not yield to a CELERY_BROKER_URL meant for the host.
            broker_read_url=self._url,
            broker_write_url=self._url,
            # Work is published until it is claimed, so Redis need not track who has a message.
            broker_transport_options=timeouts | {"ack_emulation": False} | self._options,
            task_default_queue=self.queue,
            task_ignore_result=True,
        )
        if self._url.startswith("amqp"):
            app.amqp.Connection = AmqpConnection
        return app

    async def start(self, host: ExecutorHost) -> None:
        await super().start(host)
        self._broker = Broker(self.create_app())

    async def stop(self) -> None:
        if self._counting:
            self._counting.cancel()
        self._broker.close()

    async def broker_status(self) -> BrokerStatus:
        """Callers share one count. If the broker is slow, they get the one before it."""
        if self._counting is None or self._counting.done():
            self._counting = asyncio.create_task(self._count_workers())
        await asyncio.wait([self._counting], timeout=COUNT_PATIENCE)
        workers = self._workers or {}
        queues = {name: QueueStatus(n, workers.get(name, 0)) for name, n in self._backlog.items()}
        takes_work = not (self._is_away and self._backlog.total())
        return BrokerStatus(self._workers is not None and takes_work, queues)

    async def attend(self, assignment: Assignment) -> None:
        queue = assignment.workload.queue or self.queue
        self._backlog[queue] += 1
        try:
            await self._offer(assignment, queue)
        finally:
            self._backlog[queue] -= 1
        self._running[queue] += 1
        try:
            await assignment.closed.wait()
        finally:
            self._running[queue] -= 1

    async def _offer(self, assignment: Assignment, queue: str) -> None:
        longest, pause = self.host.settings.start_timeout / 3, self._resend_after
        while True:
            await self._publish(assignment, queue)
            if await assignment.is_claimed_within(min(pause, longest)):
                return
            pause = min(2 * pause, longest)
            if self._running[queue]:  # The queue has workers, and they are busy.
                self.host.keep_waiting(assignment.workload)

    async def _publish(self, assignment: Assignment, queue: str) -> None:
        while not assignment.claimed.is_set():
            try:
                await self._broker.publish(assignment.token, queue)
            except Exception as error:
                if not self._is_away:
                    log.warning("Waiting for the broker of %r: %s", self.name, error)
                self._is_away = True
                self._workers = None
                self.host.keep_waiting(assignment.workload)
                await asyncio.sleep(RECONNECT)
            else:
                self._is_away = False
                return

    async def _count_workers(self) -> None:
        try:
            self._workers = await self._broker.count_workers(list(self._backlog))
        except Exception as error:
            if self._workers is not None:
                log.warning("The broker of %r does not answer: %s", self.name, error)
            self._workers = None
