"""Publishes each attempt until a worker claims it, so that the broker need keep nothing safe."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

from celery import Celery
from msgspec import Meta

from runtime.errors import InvalidInput
from runtime.executors.base import ExecutorHost
from runtime.executors.remote.assignment import Assignment
from runtime.executors.remote.executor import RemoteExecutor, checked
from runtime.settings import Seconds

TASK = "runtime.attempt"
SCHEMES = ("redis://", "rediss://", "sentinel://", "amqp://", "amqps://")
BROKER_TIMEOUT = 5.0
RECONNECT = 0.5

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
        self._broker: str = checked("broker", broker, str)
        if not broker.startswith(SCHEMES):
            raise InvalidInput(f"The Celery broker's URL must begin with {', '.join(SCHEMES)}.")
        self.queue: str = checked("queue", queue, Annotated[str, Meta(min_length=1)])
        self._resend_after: float = checked("resend_after", resend_after, Seconds)
        self._options = checked("transport_options", transport_options or {}, dict[str, Any])
        self._running = Counter[str]()  # By queue.
        self._is_away = False

    def create_app(self) -> Celery:
        """For the scheduler and for workers. It leaves a host's own Celery application alone."""
        app = Celery("runtime", set_as_current=False, fixups=[])
        timeouts = {"socket_timeout": BROKER_TIMEOUT, "socket_connect_timeout": BROKER_TIMEOUT}
        app.conf.update(
            # Unlike `broker_url`, these two do not yield to a CELERY_BROKER_URL meant for the host.
            broker_read_url=self._broker,
            broker_write_url=self._broker,
            # Work is published until it is claimed, so Redis need not track who has a message.
            broker_transport_options=timeouts | {"ack_emulation": False} | self._options,
            task_default_queue=self.queue,
            task_ignore_result=True,
        )
        return app

    async def start(self, host: ExecutorHost) -> None:
        await super().start(host)
        self._app = self.create_app()
        self._producer: Any = None
        self._thread = ThreadPoolExecutor(1, "runtime-celery")

    async def stop(self) -> None:
        self._thread.submit(self._disconnect)
        self._thread.shutdown(wait=False)

    async def attend(self, assignment: Assignment) -> None:
        queue = assignment.workload.queue or self.queue
        longest, pause = self.host.settings.start_timeout / 3, self._resend_after
        while not assignment.claimed.is_set():
            await self._publish(assignment, queue)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(pause, longest)):
                    await assignment.claimed.wait()
                break
            pause = min(2 * pause, longest)
            if self._running[queue]:  # The queue has workers, and they are busy.
                self.host.keep_waiting(assignment.workload)
        self._running[queue] += 1
        try:
            await assignment.closed.wait()
        finally:
            self._running[queue] -= 1

    async def _publish(self, assignment: Assignment, queue: str) -> None:
        loop = asyncio.get_running_loop()
        while not assignment.claimed.is_set():
            try:
                await loop.run_in_executor(self._thread, self._send, assignment.token, queue)
            except Exception as error:
                if not self._is_away:
                    log.warning("Waiting for the broker of %r: %s", self.name, error)
                self._is_away = True
                self.host.keep_waiting(assignment.workload)
                await asyncio.sleep(RECONNECT)
            else:
                self._is_away = False
                return

    def _send(self, token: str, queue: str) -> None:
        try:
            self._producer = self._producer or self._connect()
            self._app.send_task(
                TASK,
                [token],
                queue=queue,
                producer=self._producer,
                argsrepr="(token,)",
                ignore_result=True,
                retry=False,
                timeout=BROKER_TIMEOUT,
            )
        except Exception:
            self._disconnect()
            raise

    def _connect(self) -> Any:
        options = {
            "max_retries": 0,
            "read_timeout": BROKER_TIMEOUT,
            "write_timeout": BROKER_TIMEOUT,
        }
        connection = self._app.connection_for_write(transport_options=options)
        return self._app.amqp.Producer(connection, auto_declare=False)

    def _disconnect(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            with contextlib.suppress(Exception):
                producer.connection.collect(socket_timeout=0.1)
