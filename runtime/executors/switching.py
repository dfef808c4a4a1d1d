"""Has Python switch threads more often while a task's thread is at long work.

The loop gives up the interpreter at each system call, and then waits its turn behind every thread
that computes. At the stock 5 ms, eight of those make one commit take a second.
"""

from __future__ import annotations

import asyncio
import sys
import threading
from math import isclose

INTERVAL = 0.0005
LONG = 0.02  # A call that is seen by two looks, this far apart, is at long work.


class _Interval:
    """The process's one setting, which several runtimes may want short."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._hosts = INTERVAL

    def hold(self) -> None:
        with self._lock:
            self._holders += 1
            if self._holders == 1:
                self._hosts = sys.getswitchinterval()
                if self._hosts > INTERVAL:
                    sys.setswitchinterval(INTERVAL)

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            is_still_ours = isclose(sys.getswitchinterval(), INTERVAL, abs_tol=2e-6)
            if not self._holders and is_still_ours and self._hosts > INTERVAL:
                sys.setswitchinterval(self._hosts + 5e-7)  # It is cut to whole microseconds.


_interval = _Interval()


class Switching:
    """Owns the calls that one executor's threads are in. Short ones change nothing."""

    def __init__(self) -> None:
        self._calls: dict[object, None] = {}  # The oldest first.
        self._timer: asyncio.TimerHandle | None = None
        self._is_held = False

    def began(self, call: object) -> None:
        self._calls[call] = None
        if self._timer is None and not self._is_held:
            self._look(None)

    def ended(self, call: object) -> None:
        self._calls.pop(call, None)
        if self._is_held and not self._calls:
            self.close()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._is_held:
            self._is_held = False
            _interval.release()

    def _look(self, oldest: object) -> None:
        self._timer = None
        if oldest in self._calls:
            self._is_held = True
            _interval.hold()
        elif self._calls:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(LONG, self._look, next(iter(self._calls)))
