"""Keeps slow and silent clients from using up the file descriptors that tasks need."""

from __future__ import annotations

import asyncio
import resource
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")

LOOK_EVERY = 5.0
LOOKS = 6
"""A client may be waited for during this many looks. Time that the loop was blocked is not its
fault, and counting looks leaves that out."""


class OpenConnections:
    """Owns the count of one server's connections, and closes those that wait for their client.

    A connection waits from its start, and from the end of each request, until `busy` is called.
    """

    def __init__(self, share: float) -> None:
        """`share` is the part of the process's descriptors that this server may have."""
        allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._most = (allowed if allowed > 0 else 2**20) * share
        self._open: set[asyncio.WriteTransport] = set()
        self._waiting: dict[asyncio.WriteTransport, int] = {}  # Since which look, oldest first.
        self._looks = 0
        self._timer: asyncio.TimerHandle | None = None

    def add(self, connection: asyncio.WriteTransport) -> None:
        """Over the limit, close the one that has waited longest: this one if all are busy."""
        self._open.add(connection)
        self.idle(connection)
        if len(self._open) > self._most:
            self._close(next(iter(self._waiting)))
        if self._open and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(LOOK_EVERY, self._look)

    def remove(self, connection: asyncio.WriteTransport) -> None:
        self._open.discard(connection)
        self.busy(connection)
        if self._timer and not self._open:
            self._timer.cancel()
            self._timer = None

    def busy(self, connection: asyncio.WriteTransport) -> None:
        self._waiting.pop(connection, None)

    def idle(self, connection: asyncio.WriteTransport) -> None:
        if connection in self._open:
            self._waiting.setdefault(connection, self._looks)

    async def wait_for(self, connection: asyncio.WriteTransport, client: Awaitable[T]) -> T:
        """Await a read or a write that only the client can complete."""
        self.idle(connection)
        try:
            return await client
        finally:
            self.busy(connection)

    def _look(self) -> None:
        self._looks += 1
        self._timer = asyncio.get_running_loop().call_later(LOOK_EVERY, self._look)
        for connection, since in list(self._waiting.items()):
            if self._looks - since >= LOOKS:
                self._close(connection)

    def _close(self, connection: asyncio.WriteTransport) -> None:
        self.remove(connection)
        connection.abort()
