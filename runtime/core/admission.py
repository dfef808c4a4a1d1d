"""Decides which ready work starts. Blocked work waits at the limit that blocks it, so it never
hides work that could run."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from runtime.core.frozen import FrozenRuns

CALLBACK_RANK = -(2.0**60)


class Limit:
    """So many units of something: an executor's slots, a pool, a DAG's tasks.

    `used` is the sum of what workloads with executors need of it and what waiting instances hold.
    It can pass `capacity`, which may be lowered at any time.
    """

    __slots__ = ("__weakref__", "capacity", "keeps_waiting", "name", "parked", "used", "window")

    def __init__(self, name: str, capacity: float, keeps_waiting: bool = False) -> None:
        self.name = name
        self.capacity = capacity
        self.used = 0
        self.keeps_waiting = keeps_waiting  # A deferred or rescheduled task still counts.
        self.window: float | None = None  # A rate: each unit comes back this long after its start.
        self.parked: dict[int, list[Entry]] = {}  # A heap for each number of units wanted.


Needs = tuple[tuple[Limit, int], ...]


class Work(Protocol):
    """What can be queued: an instance, the undecided indexes of a mapped task, or a callback."""

    ticket: int
    """Names the entry that stands for this work; zero withdraws it."""


class Starter(Protocol):
    """The part of the core that knows what one kind of work needs, and how to begin it."""

    def needs(self, work: Any) -> Needs: ...

    def start(self, work: Any, needs: Needs) -> None:
        """Begin the work, or its next part, and zero its ticket once none is left."""


Entry = tuple[float, int, Work, Starter, Limit | None]
"""Rank, ticket, the work, who starts it, and the limit that it was last parked at."""


def blocker(needs: Needs) -> tuple[Limit, int] | None:
    for need in needs:
        if need[0].used + need[1] > need[0].capacity:
            return need
    return None


class Admission:
    """Owns the queue of work that may start, and the count of each limit.

    An entry is in one place: in `ready`, or parked at the first limit that it found full. When
    units come back, the best entry that fits moves to `ready`, and wakes the next after its turn.
    """

    def __init__(
        self,
        on_rate_used: Callable[[Limit], None],
        frozen: FrozenRuns,
        on_error: Callable[[Exception, Work], None],
    ) -> None:
        self.worst_rank = inf  # Nothing that ranks after this is started.
        self.ready: list[Entry] = []
        self._freed: dict[Limit, None] = {}
        self._tickets = count(1)
        self._on_rate_used, self._on_error = on_rate_used, on_error
        self._frozen = frozen

    @property
    def has_work(self) -> bool:
        return bool(self._freed or (self.ready and self.ready[0][0] <= self.worst_rank))

    def offer(self, work: Work, starter: Starter, rank: float) -> None:
        """Queue work. Lower ranks go first, and older work among equals."""
        work.ticket = ticket = next(self._tickets)
        heappush(self.ready, (rank, ticket, work, starter, None))

    def new_ticket(self) -> int:
        """For work that waits in a key's line, and so has no entry of its own."""
        return next(self._tickets)

    def take(self, needs: Needs) -> None:
        for limit, units in needs:
            limit.used += units
            if limit.window:
                self._on_rate_used(limit)

    def release(self, needs: Needs) -> None:
        for limit, units in needs:
            if not limit.window:
                limit.used -= units
                if limit.parked:
                    self._freed[limit] = None

    def reconsider(self, limit: Limit) -> None:
        """Note that a limit may have more room."""
        self._freed[limit] = None

    def dissolve(self, limit: Limit) -> None:
        """Let all that waits at a limit compete again, as the limit is no more."""
        for queue in limit.parked.values():
            for rank, ticket, work, starter, _ in queue:
                heappush(self.ready, (rank, ticket, work, starter, None))
        limit.parked.clear()

    def admit(self, budget: int) -> None:
        for limit in self._freed:
            self._wake(limit)
        self._freed.clear()
        ready, frozen = self.ready, self._frozen
        while budget and ready and ready[0][0] <= self.worst_rank:
            rank, ticket, work, starter, woken_by = heappop(ready)
            if frozen.keys:
                put_back = partial(heappush, ready, (rank, ticket, work, starter, None))
                if frozen.put_off(work, put_back):
                    ticket = -1  # It matches no work, so this turn only wakes the next.
            try:
                needs = starter.needs(work) if work.ticket == ticket else ()
                while work.ticket == ticket:
                    if not budget:
                        heappush(ready, (rank, ticket, work, starter, None))
                        break
                    if blocked := blocker(needs):
                        limit, units = blocked
                        entry = (rank, ticket, work, starter, limit)
                        heappush(limit.parked.setdefault(units, []), entry)
                        break
                    budget -= 1
                    starter.start(work, needs)
            except Exception as error:
                self._on_error(error, work)
            if woken_by:
                self._wake(woken_by)

    def _wake(self, limit: Limit) -> None:
        """Let the best work that fits compete again. It wakes the next when its turn is over."""
        room, parked, best = limit.capacity - limit.used, limit.parked, None
        for units, queue in parked.items():
            if units <= room and (best is None or queue[0][:2] < parked[best][0][:2]):
                best = units
        if best is not None:
            heappush(self.ready, heappop(parked[best]))
            if not parked[best]:
                del parked[best]
