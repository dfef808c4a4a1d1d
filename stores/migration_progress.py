"""Tells the log how far a long migration has come."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import AsyncIterator, Iterator, Sequence

from runtime.stores.background import cancel_and_wait, in_background
from runtime.stores.migrations import current_format

INTERVAL = 5.0

log = logging.getLogger("runtime")


class Progress:
    """Owns the words for what a migration is doing now. Any thread may take its steps."""

    def __init__(self) -> None:
        self.doing = "waiting for another process, which is migrating it or writing to it"

    def steps(self, statements: Sequence[str]) -> Iterator[str]:
        for number, statement in enumerate(statements, 1):
            head = statement.partition(" (")[0].replace('"', "")
            self.doing = f"step {number} of {len(statements)}, {head}"
            yield statement
        self.doing = "committing"


@contextlib.asynccontextmanager
async def reported(name: str, found: int | None) -> AsyncIterator[Progress]:
    """Its reports are warnings, so that they show in a program that has not set up logging."""
    progress, began = Progress(), time.monotonic()
    level = logging.INFO

    async def keep_reporting() -> None:
        nonlocal level
        for count in itertools.count():
            await asyncio.sleep(INTERVAL)
            level = logging.WARNING
            hint = "" if count else " If it is interrupted, the database stays as it was."
            seconds = time.monotonic() - began
            log.warning("Migrating %s, %.0f s so far: %s.%s", name, seconds, progress.doing, hint)

    reporter = in_background(keep_reporting(), "migration progress")
    try:
        yield progress
    finally:
        await cancel_and_wait([reporter])
    if found is not None:
        log.log(level, "Migrated %s from format %d to %d.", name, found, current_format())
