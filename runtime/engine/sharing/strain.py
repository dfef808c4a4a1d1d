"""Tells when the leader's process is too busy to begin more tasks itself.

Sending a task away costs the leader some tenths of a millisecond. So a full loop is not enough:
the tasks must also be taking far more than that.
"""

from __future__ import annotations

import time

HEAVY = 0.002
"""Seconds of the process's CPU for each task that it began."""

WINDOW = 0.05
BUSY_SHARE = 0.25  # Of a core. On a full machine a busy process gets no more.
LATE = 0.008  # Seconds of CPU between a task's commit and its first step.
BLOCKED = 0.5  # The same in all, as code may hold the loop without computing.


class Strain:
    """Owns the clocks' readings. It is asked only while there is a follower that takes tasks."""

    def __init__(self) -> None:
        self._is_busy = False
        self._window = self._batch = _readings()
        self._in_window = self._in_batch = 0

    def is_busy(self) -> bool:
        """Whether heavy work has filled the last moments."""
        wall, cpu = now = _readings()
        if (span := wall - self._window[0]) >= WINDOW:
            spent = cpu - self._window[1]
            self._is_busy = spent > span * BUSY_SHARE and spent > HEAVY * self._in_window
            self._window, self._in_window = now, 0
        return self._is_busy

    def begin_batch(self) -> None:
        """The tasks of one commit are about to take their first steps, one after the other."""
        self._batch, self._in_batch = _readings(), 0

    def is_late(self) -> bool:
        """Whether those before it have held up the task whose turn has come."""
        wall, cpu = _readings()
        fair = HEAVY * self._in_batch
        return cpu - self._batch[1] > LATE + fair or wall - self._batch[0] > BLOCKED + fair

    def count_task(self) -> None:
        self._in_window += 1
        self._in_batch += 1


def _readings() -> tuple[float, float]:
    return time.monotonic(), time.process_time()
