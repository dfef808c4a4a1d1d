"""Ends the term of a leader that cannot reach the database, before a standby can begin its tasks.

All times here are the loop's own, which no step of a wall clock moves.
"""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from runtime.stores.errors import CutOff
from runtime.stores.queries.leader import has_standby

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

BETWEEN_LOOKS = 0.25  # On SQLite every commit is a hint.


class CutOffGuard:
    """Knows whether the term has a standby, and how long its tasks may go on without a renewal."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._loop = asyncio.get_running_loop()
        self._has_standby = False
        settings = engine.settings
        # The end of the lease that is kept for stopping: an eighth for a last renewal to come
        # through, six for the tasks to clean up, and one for killing them.
        self._reserve = min(settings.kill_grace + 1, settings.lease_duration / 3)

    async def look_for_standbys(self) -> None:
        engine = self._engine
        async for _ in engine.services.db.hints():
            self._has_standby = await has_standby(engine.db)
            await asyncio.sleep(BETWEEN_LOOKS)

    async def watch(self) -> None:
        """Raises `CutOff`, which stops the tasks as any end of a term does."""
        while True:
            await asyncio.sleep(max(self._time_left(), 0))
            if self._time_left() <= 0:
                # After a blocked loop, this is the first chance that the renewal has had.
                await asyncio.sleep(self._reserve / 8)
                if self._must_stop():
                    self._loop.call_later(self._reserve * 6 / 8, self._kill_what_is_left)
                    name = self._engine.services.db.name
                    raise CutOff(f"This process cannot renew its lease on {name}.")

    def _time_left(self) -> float:
        return self._engine.lease.good_until - self._reserve - self._loop.time()

    def _must_stop(self) -> bool:
        if self._time_left() > 0 or not self._has_standby:
            return False
        # The next leader adopts what a durable executor has, so that never runs twice.
        core = self._engine.core
        executors = {dispatch.executor for dispatch in core.dispatches.active.values()}
        return any(not core.placer.executors[name].durable for name in executors)

    def _kill_what_is_left(self) -> None:
        """A second cancellation cuts a task's clean-up short, and kills its process."""
        for task in self._engine.dispatcher.tasks.values():
            task.cancel()
