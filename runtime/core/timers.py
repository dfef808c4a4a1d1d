"""The one heap of things that are due later: schedules, retries, timeouts and sensor checks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from heapq import heapify, heappop, heappush
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from runtime.core.frozen import FrozenRuns

T = TypeVar("T")

Timer = list[Any]
"""Moment, serial number, action and argument. The action is None once it is spent."""


class Timers:
    """Owns the heap. A cancelled timer stays in it until it is due, or they are a quarter."""

    def __init__(self, frozen: FrozenRuns, on_error: Callable[[Exception, object], None]) -> None:
        self._frozen, self._on_error = frozen, on_error
        self._heap: list[Timer] = []
        self._serial = count()
        self._cancelled = 0

    def add(self, moment: float, action: Callable[[T], object], argument: T) -> Timer:
        timer = [moment, next(self._serial), action, argument]
        heappush(self._heap, timer)
        return timer

    def cancel(self, timer: Timer | None) -> None:
        if timer is None or timer[2] is None:
            return
        timer[2] = timer[3] = None
        self._cancelled += 1
        if self._cancelled > 64 + len(self._heap) // 4:
            self._heap[:] = [timer for timer in self._heap if timer[2]]
            heapify(self._heap)
            self._cancelled = 0

    def move(self, by: Callable[[float, object], float]) -> None:
        """Make each timer later by the seconds that `by` gives for its moment and argument."""
        for timer in self._heap:
            if timer[2] is not None:
                timer[0] += by(timer[0], timer[3])
        heapify(self._heap)

    def next_due(self) -> float | None:
        heap = self._heap
        while heap and heap[0][2] is None:
            heappop(heap)
            self._cancelled -= 1
        return heap[0][0] if heap else None

    def fire(self, now: float, budget: int) -> None:
        heap, frozen = self._heap, self._frozen
        while budget and heap and heap[0][0] <= now:
            timer = heappop(heap)
            if frozen.keys and frozen.put_off(timer[3], partial(heappush, heap, timer)):
                continue
            action, timer[2] = timer[2], None
            if action is None:
                self._cancelled -= 1
            else:
                budget -= 1
                try:
                    action(timer[3])
                except Exception as error:
                    self._on_error(error, timer[3])
