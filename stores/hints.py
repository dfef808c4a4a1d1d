"""Wakes any number of readers when the database may have changed."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from runtime.stores.background import start_service


class Hints:
    """One watcher, started by the first reader. Hints that come while a reader is busy merge."""

    def __init__(self, watch: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._watch = watch
        self._watcher: asyncio.Task[None] | None = None
        self._readers: set[asyncio.Event] = set()
        self._closed = False

    def ring(self) -> None:
        for reader in self._readers:
            reader.set()

    async def follow(self) -> AsyncIterator[None]:
        if self._watcher is None and not self._closed:
            self._watcher = start_service("runtime database hints", self._watch)
        rung = asyncio.Event()
        self._readers.add(rung)
        try:
            while not self._closed:
                yield
                await rung.wait()
                rung.clear()
        finally:
            self._readers.discard(rung)

    async def close(self) -> None:
        self._closed = True
        self.ring()
        if self._watcher:
            self._watcher.cancel()
            await asyncio.wait([self._watcher])
