"""A process that wants to lead, and what it has seen of the lease while it waited."""

from __future__ import annotations

import logging

from runtime.stores.database import Database
from runtime.stores.lease import Lease, Standing, standing

log = logging.getLogger("runtime")


class Candidate:
    """Owns a process's memory of the lease, which outlasts its terms and the database's lapses."""

    def __init__(self, db: Database, holder: str, duration: float) -> None:
        self._db, self._holder, self._duration = db, holder, duration
        self._last: Standing | None = None
        self._highest_term = 0

    async def acquire(self) -> Lease | None:
        """Look at the lease once, and take it if it is free."""
        seen = await standing(self._db)
        self._note(seen)
        # Workers may still hold work of a term that the database has lost. Its ids stay its own.
        lease = await Lease.take(
            self._db, self._holder, self._duration, seen=seen, term=self._highest_term + 1
        )
        if lease:
            self._last, self._highest_term = None, lease.term
        return lease

    def _note(self, seen: Standing) -> None:
        last, self._last = self._last, seen
        self._highest_term = max(self._highest_term, seen.leader.term)
        if last and (seen.leader.term, seen.tick) < (last.leader.term, last.tick):
            log.critical(
                "%s has lost commits: it is back at commit %d of term %d, from commit %d of "
                "term %d. Work goes on from what is stored.",
                *(self._db.name, seen.tick, seen.leader.term, last.tick, last.leader.term),
            )
