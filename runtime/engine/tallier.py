"""Sums up ended runs beside the tick, so that whoever asks about the past finds that done."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from runtime.stores.queries.reader import patiently

if TYPE_CHECKING:
    from runtime.stores.database import Database

QUIET = 2.0
LONGEST_WAIT = 30.0
REST = 9.0  # So it takes a tenth of the processor at most.


class Tallier:
    """Owns the moment at which to count: when runs have stopped ending, or have long gone on."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.has_news = asyncio.Event()

    async def keep_counting(self) -> None:
        self.has_news.set()  # The leader before may have left some.
        while await self.has_news.wait():
            for _ in range(int(LONGEST_WAIT / QUIET)):
                self.has_news.clear()
                await asyncio.sleep(QUIET)
                if not self.has_news.is_set():
                    break
            await patiently(self._count)

    async def _count(self) -> None:
        from runtime.queries.history.counting import catch_up

        await catch_up(self._db, rest=REST)
