"""A worker's calls to the execution API, repeated at each address until a leader answers."""

from __future__ import annotations

import asyncio
import http.client
import logging
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from msgspec import DecodeError, Struct, msgpack

from runtime.errors import InvalidInput
from runtime.executors.remote.wire import LARGE, MOUNT

if TYPE_CHECKING:
    import ssl

T = TypeVar("T")

FIRST_TIMEOUT, LONGEST_TIMEOUT = 10.0, 320.0
KEEP_ALIVE = 2.0  # Seconds for which an idle connection is trusted to be open.
QUIET = 2.0  # Seconds of retrying that are not worth a warning.
UNREADABLE = 400, 413
FINAL = (*UNREADABLE, 401, 409, 410)

log = logging.getLogger("runtime")


class Refused(Exception):
    """Asking again will not help. With no status, no leader answered for too long."""

    def __init__(self, status: int | None, message: str) -> None:
        super().__init__(message)
        self.status = status


class Address:
    """One scheduler. The standard library's client costs a fraction of an async one's CPU."""

    def __init__(self, url: str) -> None:
        try:
            self._url = parts = urlsplit(url)
            self._port = parts.port
            is_usable = parts.scheme in ("http", "https") and parts.hostname and not parts.username
        except ValueError:
            is_usable = False
        if not is_usable or not url.isascii() or any(map(str.isspace, url)):
            raise InvalidInput(
                "A scheduler's URL must look like http://host:8080, with no user or password."
            )
        self.name = url.rstrip("/")
        self._idle: deque[tuple[http.client.HTTPConnection, float]] = deque()

    def post(self, call: str, token: str, body: bytes, timeout: float) -> tuple[int, bytes]:
        """Blocks. Safe on any thread."""
        connection, is_reusable = self._connection(), False
        connection.timeout = timeout
        if connection.sock:
            connection.sock.settimeout(timeout)
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/msgpack"}
        try:
            connection.request("POST", f"{self._url.path.rstrip('/')}{MOUNT}/{call}", body, headers)
            response = connection.getresponse()
            data = response.read()
            # Behind a load balancer, a new connection may reach the leader.
            is_reusable = response.status == 200
            return response.status, data
        finally:
            if is_reusable:
                self._idle.append((connection, time.monotonic()))
            else:
                connection.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()

    def _connection(self) -> http.client.HTTPConnection:
        try:
            while True:
                connection, since = self._idle.pop()
                if time.monotonic() - since < KEEP_ALIVE:
                    return connection
                connection.close()
        except IndexError:
            host, is_secure = self._url.hostname or "", self._url.scheme == "https"
            if is_secure:
                return http.client.HTTPSConnection(host, self._port or 443, context=self._tls)
            return http.client.HTTPConnection(host, self._port or 80)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        import ssl

        return ssl.create_default_context()


class Schedulers:
    def __init__(self, urls: Sequence[str], patience: float) -> None:
        self._addresses = [Address(url) for url in urls]
        self._leader = 0
        self._patience = patience
        self._is_away = False
        # Threads are made as needed, and a heartbeat must never queue behind slow calls.
        self._threads = ThreadPoolExecutor(4096, "runtime-http")

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for address in self._addresses:
            address.close()

    def lose_patience(self, seconds: float) -> None:
        self._patience = min(self._patience, seconds)

    async def call(self, name: str, token: str, message: Struct, answer: type[T]) -> T:
        loop, body = asyncio.get_running_loop(), msgpack.encode(message)
        began, timeout, failures, count = loop.time(), FIRST_TIMEOUT, 0, len(self._addresses)
        position = self._leader
        while True:
            address = self._addresses[position]
            try:
                post = partial(address.post, name, token, body, timeout)
                status, data = await loop.run_in_executor(self._threads, post)
                if status == 200:
                    self._leader, self._is_away = position, False
                    return msgpack.decode(data, type=answer)
                trouble = f"{status} {data[:200].decode(errors='replace')}"
                if status in FINAL:
                    raise Refused(status, f"{address.name} answered {trouble}")
            except (OSError, http.client.HTTPException, DecodeError) as error:
                trouble = str(error) or type(error).__name__
                # Reading or sending much may be merely slow. A heartbeat must move on in time.
                if isinstance(error, TimeoutError) and (name == "ask" or len(body) > LARGE):
                    timeout = min(2 * timeout, LONGEST_TIMEOUT)
            self._note(f"{address.name}: {trouble}", loop.time() - began)
            position, failures = (position + 1) % count, failures + 1
            if not failures % count:
                await asyncio.sleep(min(0.02 * failures, 0.5))

    def _note(self, trouble: str, waited: float) -> None:
        if waited > self._patience:
            raise Refused(None, f"No leader has answered for {self._patience:g} s. {trouble}")
        if waited > QUIET and not self._is_away:
            self._is_away = True
            log.warning("Waiting for a scheduler that leads. %s", trouble)
