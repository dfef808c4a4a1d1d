"""Counts the starts under each pool's rate limit, in rows too, so that a restart forgets none."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import TYPE_CHECKING

from runtime.core.admission import Limit
from runtime.stores.tables.dags import RATE_USE, RateUseRow

if TYPE_CHECKING:
    from runtime.core.core import Core


class Rates:
    """Owns the units of rate limits that are in use, until the clock gives each back."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self.pools: dict[Limit, str] = {}  # The name of each rate's pool.
        self._rows: dict[Limit, deque[int]] = defaultdict(deque)  # Their ids, oldest first.

    def used(self, rate: Limit) -> None:
        core = self._core
        row = RateUseRow(core.new_id(), self.pools[rate], core.now)
        core.changes.put(RATE_USE, row)
        self._await_return(rate, row)

    def recover(self, rows: Iterable[RateUseRow]) -> None:
        """Call it once the pools are set, with the rows in the order of their ids."""
        core = self._core
        for row in rows:
            core.last_id = max(core.last_id, row.id)
            pool = core.placer.pools.get(row.pool)
            if pool and pool.rate.window:
                pool.rate.used += 1
                self._await_return(pool.rate, row)
            else:
                core.changes.batch.delete(RATE_USE, id=row.id)

    def _await_return(self, rate: Limit, row: RateUseRow) -> None:
        core = self._core
        self._rows[rate].append(row.id)
        since = min(row.at, core.now)  # The clock may have been set back.
        core.timers.add(since + (rate.window or 0), self._returned, rate)

    def _returned(self, rate: Limit) -> None:
        changes, key = self._core.changes, self._rows[rate].popleft()
        if not changes.rows.pop((RATE_USE, (key,)), None):
            changes.batch.delete(RATE_USE, id=key)
        rate.used -= 1
        self._core.admission.reconsider(rate)
