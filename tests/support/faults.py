"""Faults before and after a leader's commits, for every database that this process has open."""

import inspect

from runtime.stores.errors import StoreUnavailable


class Faults:
    """Set `before` or `after` to a function of the batch, plain or async, that raises or waits.

    An error in `before` is a commit that failed. One in `after` is a commit that succeeded and
    then reported an error. Renewals of the lease pass untouched.
    """

    def __init__(self, monkeypatch):
        from runtime.stores.postgres.database import Postgres, PostgresSeat
        from runtime.stores.sqlite.database import SQLite, SQLiteSeat

        self.before = self.after = None
        self.commits = 0  # Batches written.
        self.injected = 0
        for seat in (SQLiteSeat, PostgresSeat):
            monkeypatch.setattr(seat, "apply", self._around(seat.apply))
        for database in (SQLite, Postgres):
            monkeypatch.setattr(database, "rehearse", self._preceding(database.rehearse))

    def unavailable(self, times=float("inf"), when=lambda batch: True):
        """A hook that reports the database as away, so many times, for the batches chosen."""

        def hook(batch):
            nonlocal times
            if times > 0 and when(batch):
                times -= 1
                self.injected += 1
                raise StoreUnavailable("An injected fault.")

        return hook

    def once_per_batch(self):
        """A hook that fails each batch the first time that it sees it."""
        last = None

        def is_new(batch):
            nonlocal last
            previous, last = last, batch
            return previous is not batch

        return self.unavailable(when=is_new)

    def clear(self):
        self.before = self.after = None

    def _preceding(self, rehearse):
        async def faulty(database, batch):
            await _call(self.before, batch)
            await rehearse(database, batch)

        return faulty

    def _around(self, apply):
        async def faulty(seat, change, args, batch):
            if not batch:
                return await apply(seat, change, args, batch)
            await _call(self.before, batch)
            applied = await apply(seat, change, args, batch)
            self.commits += applied
            await _call(self.after, batch)
            return applied

        return faulty


async def _call(hook, batch):
    if hook and inspect.isawaitable(result := hook(batch)):
        await result
