"""Sums up the stored logs in blocks, beside the tick. The rest is searched whole."""

from __future__ import annotations

import asyncio
import logging
import time
from typing import TYPE_CHECKING

from runtime.queries.log_words import summary
from runtime.stores.errors import StoreError
from runtime.stores.queries import log_blocks
from runtime.stores.queries.log_blocks import BLOCK_BYTES, BLOCK_PIECES, LAST

if TYPE_CHECKING:
    from runtime.engine.engine import Engine
    from runtime.stores.database import Database

REST_PER_WORK = 3

log = logging.getLogger("runtime")


class LogIndexer:
    """Owns how much has been logged since it last looked."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._filled = 0.0  # In blocks.
        self._is_due = asyncio.Event()

    def count(self, size: int) -> None:
        """Call it with each piece, before the commit."""
        self._filled += max(size / BLOCK_BYTES, 1 / BLOCK_PIECES)
        if self._filled >= 1:
            self._filled = 0.0
            self._engine.tick.after_commit(self._is_due.set)

    async def keep_indexing(self) -> None:
        while True:
            self._is_due.clear()
            try:
                began = time.monotonic()
                while await index_next(self._engine.services.db):
                    await asyncio.sleep((time.monotonic() - began) * REST_PER_WORK)
                    began = time.monotonic()
            except StoreError as error:
                log.debug("Logs are indexed later. %s", error)
            await self._is_due.wait()


async def index_next(db: Database) -> bool:
    """Make the next block if it is full, or else an outdated one again. False if there is none."""
    low = await log_blocks.summed_up_to(db.fetch) + 1
    high = await log_blocks.far_end(db.fetch, low, LAST)
    for span in [(low, high)] if high else await log_blocks.outdated(db):
        count = await log_blocks.count_pieces(db, *span)
        pieces = await log_blocks.pieces(db.fetch, *span)
        await log_blocks.store(
            db, await asyncio.to_thread(summary, span[0], span[1], pieces), count
        )
        return True
    return False
