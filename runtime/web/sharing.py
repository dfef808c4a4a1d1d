"""Lets requests that need the same read at the same time share it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Shared(Generic[T]):
    """Nothing is kept once a read has ended, so an answer is never older than one read."""

    def __init__(self) -> None:
        self._reads: dict[Hashable, asyncio.Task[T]] = {}

    async def read(self, key: Hashable, start: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if key not in self._reads:
            self._reads[key] = asyncio.create_task(start())
            self._reads[key].add_done_callback(lambda _: self._reads.pop(key))
        return await asyncio.shield(self._reads[key])
