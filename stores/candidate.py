"""A process that wants to lead, and what it has seen of the lease while it waited."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Callable
from math import inf

from runtime.stores.database import Database
from runtime.stores.errors import StoreError
from runtime.stores.lease import Lease, Standing, standing
from runtime.stores.table import Batch
from runtime.stores.tables.system import STANDBY, StandbyRow

WITHDRAWAL_PATIENCE = 1.0

log = logging.getLogger("runtime")


class Candidate:
    """Owns a process's memory of the lease, which outlasts its terms and the database's lapses."""

    def __init__(
        self, db: Database, holder: str, duration: float, on_loss: Callable[[], None] | None = None
    ) -> None:
        self._db, self._holder, self._duration = db, holder, duration
        self._on_loss = on_loss
        self._last: Standing | None = None
        # On the loop's clock: when the last look began, and the soonest and the latest that the
        # lease can run out if it stays as it was seen.
        self._looked_at = self._soonest_end = self._latest_end = -inf
        self._highest_term = 0
        self._id = secrets.token_hex(8)
        self._stands_behind: int | None = None  # The term whose leader has been told of us.

    async def acquire(self, bequeathed: int | None = None) -> Lease | None:
        """Look at the lease once, and take it if it is free, or in a term that was left to us."""
        began = asyncio.get_running_loop().time()
        seen = await standing(self._db)
        self._note(seen, began)
        seen.expired = seen.leader.term == bequeathed or self._has_run_out(seen)
        # Workers may still hold work of a term that the database has lost. Its ids stay its own.
        lease = await Lease.take(
            self._db, self._holder, self._duration, seen=seen, term=self._highest_term + 1
        )
        if lease:
            self._last, self._highest_term = None, lease.term
            await self.withdraw()
        return lease

    async def stand_by(self) -> None:
        """See that the leader of the last look knows of us, and so minds the end of its lease."""
        seen = self._last
        if seen and not (seen.has_standby and self._stands_behind == seen.leader.term):
            batch = Batch(notify=True)
            batch.put(STANDBY, StandbyRow(self._id, seen.leader.term))
            await self._db.write(batch)
            self._stands_behind = seen.leader.term

    async def withdraw(self) -> None:
        """If this fails, the leader only stays more careful than it need be."""
        if self._stands_behind is not None:
            self._stands_behind = None
            batch = Batch(notify=True)
            batch.delete(STANDBY, id=self._id)
            with contextlib.suppress(StoreError, TimeoutError):
                await asyncio.wait_for(self._db.write(batch), WITHDRAWAL_PATIENCE)

    def _has_run_out(self, seen: Standing) -> bool:
        """The database's clock may have been set, so it counts only where our own agrees."""
        if not seen.expires_at:
            return True
        if self._looked_at < self._soonest_end or seen.is_just_up:
            return False
        return seen.expired or self._looked_at > self._latest_end

    def _note(self, seen: Standing, began: float) -> None:
        last, self._last = self._last, seen
        if last is None or (seen.leader, seen.expires_at) != (last.leader, last.expires_at):
            # It was renewed since the look before. If that is long ago, a leader that lives
            # still shows it within a third of the lease.
            self._soonest_end = max(self._looked_at + seen.duration, began + seen.duration / 3)
            self._latest_end = asyncio.get_running_loop().time() + seen.duration
        self._looked_at = began
        self._highest_term = max(self._highest_term, seen.leader.term)
        if last and (seen.leader.term, seen.tick) < (last.leader.term, last.tick):
            log.critical(
                "%s has lost commits: it is back at commit %d of term %d, from commit %d of "
                "term %d. Work goes on from what is stored.",
                *(self._db.name, seen.tick, seen.leader.term, last.tick, last.leader.term),
            )
            if self._on_loss:
                self._on_loss()
