"""Lets a large command work in slices, with ticks for everything else in between."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

T = TypeVar("T")

SLICE = 5000
"""The most work between two ticks, in task instances. A smaller command is one transaction."""

RUN_WORK = 10
"""What a run or a DAG counts as, beside its tasks."""

BETWEEN_TICKS = 0.02


class Pacer:
    """Counts the work of a command. Any of its awaits may commit what was changed so far, so the
    caller must have left all runs whole but those that it has frozen."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.may_tick = False  # Until recovery has loaded the runs, only the loop gets a turn.
        self.size = SLICE
        self.work = 0  # Since the last tick.

    async def spend(self, work: int) -> None:
        """Count work that was done, and pause if that fills a slice."""
        self.work += work
        if self.work >= self.size:
            await self.pause()

    async def pause(self) -> None:
        self.work = 0
        await asyncio.sleep(0)
        if self.may_tick:
            await self._engine.run_tick(within_command=True)

    async def slices(self, items: Sequence[T]) -> AsyncIterator[Sequence[T]]:
        for start in range(0, len(items), self.size):
            if start:
                await self.pause()
            yield items[start : start + self.size]

    async def compute(self, work: int, function: Callable[[], T]) -> T:
        """Call a function that changes nothing shared: in a thread, if it has much to do."""
        return await self.meanwhile(asyncio.to_thread(function)) if work > self.size else function()

    async def meanwhile(self, slow: Awaitable[T]) -> T:
        """Go on ticking until something that does not use the core is done."""
        task = asyncio.ensure_future(slow)
        try:
            while not (await asyncio.wait([task], timeout=BETWEEN_TICKS))[0]:
                await self.pause()
            return task.result()
        finally:
            task.cancel()
