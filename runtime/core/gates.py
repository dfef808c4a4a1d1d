"""The order in which queued runs begin: in turn across keys, and oldest first within a key."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from heapq import heapify, heappop, heappush
from itertools import islice
from math import inf
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from runtime.core.model import LiveDag


class Place(Struct, order=True, gc=False):
    """A queued run's entry in a heap. It is all that memory holds of a run that is unloaded."""

    order: float
    run: int
    is_void: bool  # It has had its turn, or was withdrawn and is yet to be swept out.
    gate: RunGate


class RunGate:
    """Lets so many runs of a DAG, or of a backfill, be under way at once, and so many of one key.

    `active` counts its running runs, and `running` those of each key that has any. `queued` counts
    the queued runs that have a place here. Runs without a key share the line of the key None.
    Each key with a line is once in `turns` or, if it was found at its limit, in `full`.
    """

    __slots__ = (
        "_lines",
        "_withdrawn",
        "active",
        "capacity",
        "dag",
        "direction",
        "full",
        "per_key",
        "queued",
        "running",
        "turns",
    )

    def __init__(self, dag: LiveDag, capacity: float = inf, reverse: bool = False) -> None:
        self.dag = dag
        self.capacity, self.per_key = capacity, inf
        self.direction = -1 if reverse else 1
        self.active = self.queued = self._withdrawn = 0
        self.running: dict[str, int] = {}
        self.turns: deque[str | None] = deque()
        self.full: dict[str, None] = {}
        # Most keys have one run waiting, and a list would take more memory than its place does.
        self._lines: dict[str | None, Place | list[Place]] = {}

    def __lt__(self, other: RunGate) -> bool:
        return False  # Asked only when two void places of one run are otherwise equal.

    def set_limits(self, capacity: float, per_key: float) -> None:
        self.capacity, self.per_key = capacity, per_key
        self.turns.extend(self.full)
        self.full.clear()

    def enter(self, key: str | None) -> None:
        self.active += 1
        if key is not None:
            self.running[key] = self.running.get(key, 0) + 1

    def leave(self, key: str | None) -> None:
        self.active -= 1
        if key is None:
            return
        if others := self.running.pop(key) - 1:
            self.running[key] = others
        if key in self.full:
            del self.full[key]
            self.turns.append(key)

    def is_full_for(self, key: str | None) -> bool:
        return key is not None and self.running.get(key, 0) >= self.per_key

    def has_room_without_key(self) -> bool:
        """Whether one more run without a key would not have to wait for another such run to end.

        The backlogs of keys do not count, as it would get its turn among them.
        """
        if self.active + self.queued < self.capacity:
            return True
        ahead = (place for place in _listed(self._lines.get(None, [])) if not place.is_void)
        room = max(int(self.capacity) - self.active, 0)
        return len(list(islice(ahead, room))) < room

    def push(self, place: Place, key: str | None) -> None:
        self.queued += 1
        line = self._lines.get(key)
        if line is None:
            self._lines[key] = place
            self.turns.append(key)
        elif isinstance(line, Place):
            self._lines[key] = sorted((line, place))
        else:
            heappush(line, place)

    def front(self) -> Place | None:
        """The place of the run that may begin now, if one may."""
        turns = self.turns
        while turns and self.active < self.capacity:
            key = turns[0]
            line = self._lines[key]
            place = line if isinstance(line, Place) else line[0]
            if place.is_void:
                self._withdrawn -= 1
                if not self._drop_first(key):
                    turns.popleft()
            elif key is not None and self.is_full_for(key):
                self.full[key] = None
                turns.popleft()
            else:
                return place
        return None

    def pass_turn(self, front: Place) -> str | None:
        """Take out what `front` gave, send its key to the back, and return that key."""
        front.is_void, key = True, self.turns.popleft()
        if self._drop_first(key):
            self.turns.append(key)
        return key

    def remove(self, place: Place) -> None:
        """Its run is queued no more."""
        self.queued -= 1
        if not place.is_void:
            place.is_void = True
            self._withdrawn += 1
            if self._withdrawn > 64 + self.queued:
                self._sweep()

    def waiting(self) -> Iterator[tuple[str | None, Place]]:
        for key, line in self._lines.items():
            yield from ((key, place) for place in _listed(line) if not place.is_void)

    def firsts(self, keys: Iterable[str | None] | None = None) -> Iterator[Place]:
        """The first place in the line of each of these keys; by default of all."""
        for key in self._lines if keys is None else keys:
            line = self._lines.get(key)
            while isinstance(line, list) and len(line) > 1 and line[0].is_void:
                heappop(line)
                self._withdrawn -= 1
            if line and not (place := _listed(line)[0]).is_void:
                yield place

    def _drop_first(self, key: str | None) -> bool:
        """Return whether the key still has a line."""
        line = self._lines[key]
        if isinstance(line, Place) or len(line) == 1:
            del self._lines[key]
            return False
        heappop(line)
        return True

    def _sweep(self) -> None:
        lines: dict[str | None, Place | list[Place]] = {}
        for key, line in self._lines.items():
            if kept := [place for place in _listed(line) if not place.is_void]:
                heapify(kept)
                lines[key] = kept if len(kept) > 1 else kept[0]
        self._lines, self._withdrawn = lines, 0
        self.turns = deque(key for key in self.turns if key in lines)
        self.full = {key: None for key in self.full if key in lines}


def _listed(line: Place | list[Place]) -> list[Place]:
    return [line] if isinstance(line, Place) else line
