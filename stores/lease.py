"""One leader a database: who holds the lease, and commits that only its holder can make."""

from __future__ import annotations

import asyncio
import os
import secrets
import socket
from collections.abc import Sequence

from msgspec import Struct

from runtime.stores.database import Database
from runtime.stores.errors import BatchRefused, CommitsLost, LeaseLost
from runtime.stores.migrations import READ_FORMAT, refuse_newer
from runtime.stores.queries.reader import Reader
from runtime.stores.table import Batch
from runtime.stores.tables.system import LEASE, LeaseRow

# Nobody can renew while the server is down, so a leader gets this long once it is back.
AFTER_RESTART = 2.0

COMMANDS_ONLY_HOLDER = "a client"
"""The holder that only applies commands while nobody leads. It yields to any other, or a busy
client, which takes the lease again and again, could keep a scheduler out for good."""

_HELD = "id = 1 AND term = ? AND token = ? AND expires_at > 0"


class LeaderInfo(Struct, frozen=True):
    """The process that holds the lease, and its term."""

    holder: str
    host: str
    pid: int
    term: int


class Standing(Struct):
    """The lease as one reader saw it."""

    leader: LeaderInfo
    tick: int
    expires_at: float
    sign: str
    duration: float
    expired: bool  # By the database's clock.
    has_standby: bool
    is_just_up: bool  # The server has restarted, and the leader may not have got back in.


async def standing(db: Database) -> Standing:
    [(holder, host, pid, term, tick, expires_at, sign, duration, *about)] = await db.fetch(
        f"SELECT holder, host, pid, term, tick, expires_at, sign, duration, {db.dialect.now}, "
        f"{db.dialect.up_since}, ({READ_FORMAT}), "
        "(SELECT count(*) FROM standby) FROM lease"
    )
    now, up_since, found, standbys = about
    refuse_newer(db.name, found)
    is_just_up = 0 <= now - up_since <= AFTER_RESTART
    return Standing(
        leader=LeaderInfo(holder, host, pid, term),
        tick=tick,
        expires_at=expires_at,
        sign=sign,
        duration=duration,
        expired=not expires_at or (now > expires_at and not is_just_up),
        has_standby=standbys > 0,
        is_just_up=is_just_up,
    )


def _may_be_cut_off(db: Database, seen: Standing) -> bool:
    """Whether a leader whose sign is gone may live, and count on its lease to stop its tasks in.

    A session also ends when the way to the server breaks. Only on the leader's machine can that
    be told from its death.
    """
    if not (seen.has_standby and db.time_to_return):
        return False
    if seen.leader.host == socket.gethostname():
        try:
            os.kill(seen.leader.pid, 0)
        except OSError as error:
            return not isinstance(error, ProcessLookupError)
    return True


async def leader(db: Database) -> LeaderInfo | None:
    """Who leads now, if anyone does."""
    seen = await standing(db)
    return None if seen.expired or await db.has_vanished(seen.sign) else seen.leader


class Mark(Struct, frozen=True, array_like=True):
    """How far a leader is known to have committed."""

    database: str
    term: int
    token: str
    tick: int

    async def confirm(self, reader: Reader) -> None:
        """Raise unless what was just read came from a database that has all those commits."""
        [stored] = await reader.select(LEASE)
        if loss := self.loss_shown_by(stored):
            raise loss

    def loss_shown_by(self, stored: LeaseRow) -> CommitsLost | None:
        if stored.token == self.token:
            missing = self.tick - stored.tick
        elif stored.term == self.term + 1:
            missing = self.tick - stored.tick_before
        else:
            missing = self.tick if stored.term <= self.term else 0
        if missing <= 0:
            return None
        return CommitsLost(
            f"{self.database} has lost the last {missing:,} commits of term {self.term}. It may "
            "have failed over to a replica that was behind, or been restored from a backup."
        )


class Lease:
    """The right to commit, for one term. It ends when released or taken, or if commits are lost."""

    def __init__(self, db: Database, term: int, duration: float) -> None:
        self.term = term
        self.good_until = 0.0  # On the loop's clock: until then, the lease has not run out.
        self._db, self._duration = db, duration
        self._seat = db.seat(duration, self.renew)
        self._extend = (
            f"SET expires_at = {db.dialect.now} + {float(duration)!r}, sign = {self._seat.sign}"
        )
        self._token = secrets.token_hex(8)
        self._commit = f"{self._extend}, tick = ? WHERE {_HELD} AND tick >= ? AND tick < ?"
        self._turn = asyncio.Lock()
        self._tick = 0
        self._landed = 0  # The last tick that is known to be committed.
        self._unsettled: Batch | None = None  # Sent under `_tick`, with no known outcome.
        self._ended = False
        self._loss: CommitsLost | None = None

    @classmethod
    async def acquire(cls, db: Database, holder: str, duration: float) -> Lease | None:
        """Take the lease, unless another process holds it and may be alive."""
        seen = await standing(db)
        return await cls.take(db, holder, duration, seen=seen, term=seen.leader.term + 1)

    @classmethod
    async def take(
        cls, db: Database, holder: str, duration: float, *, seen: Standing, term: int
    ) -> Lease | None:
        """As `acquire`, after a look of the caller's own."""
        yields = seen.leader.holder == COMMANDS_ONLY_HOLDER != holder
        if not seen.expired and not yields:
            if _may_be_cut_off(db, seen) or not await db.has_vanished(seen.sign):
                return None
            await asyncio.sleep(db.time_to_return)
        lease = cls(db, term, duration)
        # Any sign of life since we looked has moved `expires_at`, so then this matches nothing.
        unmoved, expiry = ("", ()) if yields else (" AND expires_at = ?", (seen.expires_at,))
        who, won = (holder, socket.gethostname(), os.getpid()), False
        try:
            won = await lease._apply(
                f"{lease._extend}, term = ?, token = ?, tick_before = tick, tick = 0, "
                f"duration = ?, holder = ?, host = ?, pid = ? WHERE id = 1 AND term = ?{unmoved}",
                (term, lease._token, float(duration), *who, seen.leader.term, *expiry),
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
            if self._ended or self._loss:
                raise self._lost()
            if batch is not self._unsettled:
                self._tick += 1
                self._unsettled = batch
            args = (self._tick, self.term, self._token, self._least_stored(), self._tick)
            try:
                applied = await self._apply(self._commit, args, batch)
            except BatchRefused:
                self._unsettled = None
                await self._renew()  # The rows may only clash with those of a successor.
                raise
            if not applied:
                await self._renew()  # If the lease is still ours, an earlier try has landed.
            self._landed, self._unsettled = self._tick, None
            if not applied:
                await self._renew()  # Unless it was lost in between.

    async def renew(self) -> None:
        """Extend the lease, also one that has expired but that nobody took."""
        async with self._turn:
            await self._renew()

    async def release(self) -> None:
        """Let another process lead at once. If this fails, the lease is given up all the same."""
        try:
            async with self._turn:
                if not self._ended:
                    change = f"SET expires_at = 0 WHERE {_HELD}"
                    await self._seat.apply(change, (self.term, self._token), Batch(notify=True))
        finally:
            await self._end()

    @property
    def has_lost_commits(self) -> bool:
        return self._loss is not None

    def mark(self) -> Mark:
        """Safe on any thread."""
        return Mark(self._db.name, self.term, self._token, self._least_stored())

    async def _apply(self, extension: str, args: Sequence[object], batch: Batch) -> bool:
        sent_at = asyncio.get_running_loop().time()  # The database counts from no earlier.
        if applied := await self._seat.apply(extension, args, batch):
            self.good_until = sent_at + self._duration
        return applied

    def _least_stored(self) -> int:
        """The tick that the database must have reached. Every commit and renewal demands it."""
        return self._landed

    async def _renew(self) -> None:
        if self._ended or self._loss:
            raise self._lost()
        change, mark = f"{self._extend} WHERE {_HELD} AND tick >= ?", self.mark()
        if await self._apply(change, (self.term, self._token, mark.tick), Batch()):
            return
        [stored] = await self._db.select(LEASE)
        self._loss = mark.loss_shown_by(stored)
        # After a loss we keep the seat, so that nobody begins our tasks while we stop them.
        if not (
            self._loss and await self._seat.apply(change, (self.term, self._token, 0), Batch())
        ):
            await self._end()
        raise self._lost()

    async def _end(self) -> None:
        self._ended = True
        await self._seat.close()

    def _lost(self) -> LeaseLost:
        return self._loss or LeaseLost(
            f"This process no longer leads {self._db.name}: term {self.term} is over."
        )
