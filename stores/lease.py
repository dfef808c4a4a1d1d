"""One leader a database: who holds the lease, and commits that only its holder can make."""

from __future__ import annotations

import asyncio
import os
import socket

from msgspec import Struct

from runtime.stores.database import Database
from runtime.stores.errors import BatchRefused, LeaseLost
from runtime.stores.migrations import READ_FORMAT, refuse_newer
from runtime.stores.table import Batch

# Nobody can renew while the server is down, so a leader gets this long once it is back.
AFTER_RESTART = 2.0

STAND_IN = "a client"
"""The holder that only applies commands while nobody leads. It yields to any other, or a busy
client, which takes the lease again and again, could keep a scheduler out for good."""

_HELD = "id = 1 AND term = ? AND expires_at > 0"


class LeaderInfo(Struct, frozen=True):
    holder: str
    host: str
    pid: int
    term: int


class _Standing(Struct):
    """The lease as one reader saw it."""

    leader: LeaderInfo
    expires_at: float
    sign: str
    expired: bool


async def _standing(db: Database) -> _Standing:
    [(holder, host, pid, term, expires_at, sign, now, up_since, found)] = await db.fetch(
        f"SELECT holder, host, pid, term, expires_at, sign, {db.dialect.now}, "
        f"{db.dialect.up_since}, ({READ_FORMAT}) FROM lease"
    )
    refuse_newer(db.name, found)
    expired = not expires_at or now > max(expires_at, up_since + AFTER_RESTART)
    return _Standing(LeaderInfo(holder, host, pid, term), expires_at, sign, expired)


async def leader(db: Database) -> LeaderInfo | None:
    """Who leads now, if anyone does."""
    seen = await _standing(db)
    return None if seen.expired or await db.has_vanished(seen.sign) else seen.leader


class Lease:
    """The right to commit, for one term. It ends only when released or taken by another."""

    def __init__(self, db: Database, term: int, duration: float) -> None:
        self.term = term
        self._db = db
        self._seat = db.seat(duration, self.renew)
        self._extend = (
            f"SET expires_at = {db.dialect.now} + {float(duration)!r}, sign = {self._seat.sign}"
        )
        self._commit = f"{self._extend}, tick = ? WHERE {_HELD} AND tick < ?"
        self._turn = asyncio.Lock()
        self._tick = 0
        self._unsettled: Batch | None = None  # Sent under `_tick`, with no known outcome.
        self._ended = False

    @classmethod
    async def acquire(cls, db: Database, holder: str, duration: float) -> Lease | None:
        """Take the lease, unless another process holds it and may be alive."""
        seen = await _standing(db)
        yields = seen.leader.holder == STAND_IN != holder
        if not seen.expired and not yields:
            if not await db.has_vanished(seen.sign):
                return None
            await asyncio.sleep(db.time_to_return)
        lease = cls(db, seen.leader.term + 1, duration)
        # Any sign of life since we looked has moved `expires_at`, so then this matches nothing.
        unmoved, expiry = ("", ()) if yields else (" AND expires_at = ?", (seen.expires_at,))
        won = False
        try:
            won = await lease._seat.apply(
                f"{lease._extend}, term = term + 1, tick = 0, holder = ?, host = ?, pid = ? "
                f"WHERE id = 1 AND term = ?{unmoved}",
                (holder, socket.gethostname(), os.getpid(), seen.leader.term, *expiry),
                Batch(),
            )
        finally:
            if not won:
                await lease._end()
        return lease if won else None

    async def commit(self, batch: Batch) -> None:
        """Commit a batch and extend the lease.

        After `StoreUnavailable`, call again with the same batch object: it is written once,
        whatever became of the first try. Another batch shuts out a first try still on its way.
        """
        async with self._turn:
            if self._ended:
                raise self._lost()
            if batch is not self._unsettled:
                self._tick += 1
                self._unsettled = batch
            args = (self._tick, self.term, self._tick)
            try:
                applied = await self._seat.apply(self._commit, args, batch)
            except BatchRefused:
                self._unsettled = None
                await self._renew()  # The rows may only clash with those of a successor.
                raise
            if not applied:
                await self._renew()  # If the lease is still ours, an earlier try has landed.
            self._unsettled = None

    async def renew(self) -> None:
        """Extend the lease, also one that has expired but that nobody took."""
        async with self._turn:
            await self._renew()

    async def release(self) -> None:
        """Let another process lead at once. If this fails, the lease is given up all the same."""
        wake = Batch()
        wake.notify = True
        try:
            async with self._turn:
                if not self._ended:
                    await self._seat.apply(f"SET expires_at = 0 WHERE {_HELD}", (self.term,), wake)
        finally:
            await self._end()

    async def _renew(self) -> None:
        change = f"{self._extend} WHERE {_HELD}"
        if self._ended or not await self._seat.apply(change, (self.term,), Batch()):
            await self._end()
            raise self._lost()

    async def _end(self) -> None:
        self._ended = True
        await self._seat.close()

    def _lost(self) -> LeaseLost:
        return LeaseLost(f"This process no longer leads {self._db.name}: term {self.term} is over.")
