"""POSTs to one scheduler over kept connections.

A short task is three calls, and with a general HTTP client they cost more than all else it needs.
"""

from __future__ import annotations

import asyncio
import re
import ssl
import time
from functools import cached_property
from typing import cast
from urllib.parse import urlsplit

import httptools

from runtime.errors import InvalidInput
from runtime.executors.remote.wire import MOUNT

KEEP_ALIVE = 2.0  # Seconds for which an idle connection is trusted to be open.


class Connection(asyncio.Protocol):
    """One call at a time. The `on_` methods are the parser's."""

    def __init__(self) -> None:
        self.idle_since = 0.0
        self._parser = httptools.HttpResponseParser(self)
        self._parts: list[bytes] = []
        self._answer: asyncio.Future[tuple[int, bytes]] | None = None

    def send(self, head: bytes, body: bytes) -> asyncio.Future[tuple[int, bytes]]:
        self._answer = asyncio.get_running_loop().create_future()
        self.transport.writelines((head, body))
        return self._answer

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._fail(str(error or "the connection was closed"))

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail("the answer is not HTTP")
            self.transport.abort()

    def on_body(self, part: bytes) -> None:
        self._parts.append(part)

    def on_message_complete(self) -> None:
        body, self._parts = b"".join(self._parts), []
        if not self._parser.should_keep_alive():
            self.transport.close()
        if self._answer and not self._answer.done():
            self._answer.set_result((self._parser.get_status_code(), body))

    def _fail(self, reason: str) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_exception(ConnectionError(reason))


class Address:
    """One scheduler's URL, and the open connections to it."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            port = parts.port or (443 if parts.scheme == "https" else 80)
            is_usable = parts.scheme in ("http", "https") and "@" not in parts.netloc
        except ValueError:
            is_usable = False
        if not (is_usable and parts.hostname and re.fullmatch("[!-~]+", url)):
            raise InvalidInput(
                "A scheduler's URL must look like http://host:8080, with no user or password."
            )
        self.name = url.rstrip("/")
        self._url, self._place = parts, (parts.hostname, port)
        self._idle: list[Connection] = []

    async def post(self, call: str, token: str, body: bytes) -> tuple[int, bytes]:
        """The status and the body. Raises `OSError`."""
        head = (
            f"POST {self._url.path.rstrip('/')}{MOUNT}/{call} HTTP/1.1\r\n"
            f"Host: {self._url.netloc}\r\nAuthorization: Bearer {token}\r\n"
            f"Content-Type: application/msgpack\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        connection, status = await self._connection(), None
        try:
            status, data = await connection.send(head.encode(), body)
            return status, data
        finally:
            if status == 200:
                connection.idle_since = time.monotonic()
                self._idle.append(connection)
            else:  # Behind a load balancer, a new connection may reach the leader.
                connection.transport.abort()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().transport.abort()

    async def _connection(self) -> Connection:
        while self._idle:
            connection = self._idle.pop()
            is_fresh = time.monotonic() - connection.idle_since < KEEP_ALIVE
            if is_fresh and not connection.transport.is_closing():
                return connection
            connection.transport.abort()
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(Connection, *self._place, ssl=self._tls))[1]

    @cached_property
    def _tls(self) -> ssl.SSLContext | None:
        return ssl.create_default_context() if self._url.scheme == "https" else None
