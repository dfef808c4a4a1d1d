"""What the scheduler and the workers say to the broker themselves, beside Celery's consuming."""

from __future__ import annotations

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlencode

from celery import Celery
from kombu.connection import Connection

from runtime.errors import InvalidInput

T = TypeVar("T")

TASK = "runtime.attempt"
SCHEMES = ("redis://", "rediss://", "sentinel://", "amqp://", "amqps://")
BROKER_TIMEOUT = 5.0
ANNOUNCE_EVERY = 5.0
ANNOUNCEMENT_LASTS = 20.0

_CERT_REQS = ("required", "optional", "none", "CERT_REQUIRED", "CERT_OPTIONAL", "CERT_NONE")


def verified(broker: str) -> str:
    """One URL or several with `;` between them. Left alone, kombu checks nothing for rediss://."""
    if not broker.startswith(SCHEMES):
        raise InvalidInput(f"The Celery broker's URL must begin with {', '.join(SCHEMES)}.")
    return ";".join(_checking(u) if u.startswith("rediss:") else u for u in broker.split(";"))


def _checking(url: str) -> str:
    place, _, query = url.partition("?")
    options = {"ssl_cert_reqs": "required"} | dict(parse_qsl(query))
    if options["ssl_cert_reqs"] not in _CERT_REQS:
        raise InvalidInput("The ssl_cert_reqs of the broker's URL must be required or none.")
    if not options["ssl_cert_reqs"].lower().endswith("none"):
        options.setdefault("ssl_check_hostname", "true")
    return f"{place}?{urlencode(options)}"


class AmqpConnection(Connection):
    """py-amqp checks the host's name only if it is given one, and kombu keeps one for all URLs."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)  # type: ignore[no-untyped-call]
        self.ssl: dict[str, Any] | bool = self.ssl or self._tls_options()  # A clone has its own.

    def switch(self, conn_str: str) -> None:
        super().switch(conn_str)  # type: ignore[no-untyped-call]
        self.ssl = self._tls_options()

    def _tls_options(self) -> dict[str, Any] | bool:
        return self.transport_cls == "amqps" and {"server_hostname": self.hostname}


class Broker:
    """Owns one connection, and the thread that uses it. A call that fails drops the connection.

    RabbitMQ counts a queue's consumers itself. On Redis, workers announce themselves in a sorted
    set for each queue, with the server's time as their score.
    """

    def __init__(self, app: Celery) -> None:
        self._app = app
        self._urls = deque(app.conf.broker_write_url.split(";"))
        self._is_redis = not self._urls[0].startswith("amqp")
        self._producer: Any = None
        self._thread = ThreadPoolExecutor(1, "runtime-celery")

    def close(self) -> None:
        self._thread.submit(self._disconnect)
        self._thread.shutdown(wait=False)

    async def publish(self, token: str, queue: str) -> None:
        await self._call(self._publish, token, queue)

    async def count_workers(self, queues: Sequence[str]) -> dict[str, int]:
        count = self._count_announced if self._is_redis else self._count_consumers
        return {queue: await self._call(count, queue) for queue in queues}

    async def announce(self, worker: str, queues: Sequence[str], *, is_live: bool) -> None:
        for queue in queues if self._is_redis else ():
            await self._call(self._announce, worker, queue, is_live)

    async def _call(self, function: Callable[..., T], *arguments: Any) -> T:
        def connected() -> T:
            try:
                self._producer = self._producer or self._connect()
                return function(*arguments)
            except Exception:
                self._disconnect()
                self._urls.rotate(-1)  # Without retries of its own, kombu tries only the first.
                raise

        return await asyncio.get_running_loop().run_in_executor(self._thread, connected)

    def _publish(self, token: str, queue: str) -> None:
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

    def _count_consumers(self, queue: str) -> int:
        bound = self._app.amqp.queues[queue].bind(self._producer.channel)
        return int(bound.queue_declare().consumer_count)

    def _count_announced(self, queue: str) -> int:
        with self._producer.channel.conn_or_acquire() as redis:
            oldest = redis.time()[0] - ANNOUNCEMENT_LASTS
            workers = redis.zrange(_workers_key(queue), 0, -1, withscores=True)
            if gone := [name for name, announced in workers if announced < oldest]:
                redis.zrem(_workers_key(queue), *gone)
        return len(workers) - len(gone)

    def _announce(self, worker: str, queue: str, is_live: bool) -> None:
        with self._producer.channel.conn_or_acquire() as redis:
            if is_live:
                redis.zadd(_workers_key(queue), {worker: redis.time()[0]})
            else:
                redis.zrem(_workers_key(queue), worker)

    def _connect(self) -> Any:
        options = {
            "max_retries": 0,
            "read_timeout": BROKER_TIMEOUT,
            "write_timeout": BROKER_TIMEOUT,
        }
        connection = self._app.connection_for_write(";".join(self._urls), transport_options=options)
        return self._app.amqp.Producer(connection, auto_declare=False)

    def _disconnect(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            with contextlib.suppress(Exception):
                producer.connection.collect(socket_timeout=0.1)


def _workers_key(queue: str) -> str:
    return f"runtime.workers.{queue}"
