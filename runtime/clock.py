"""The one source of time. Tests replace it with `runtime.testing.VirtualClock`."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from runtime.engine.supervisor import Supervisor

LONGEST_SLEEP = 30.0
"""The loop's timers ignore suspension and steps of the wall clock, so we look again this often."""


class Alarm(Protocol):
    def cancel(self) -> None: ...


class Clock:
    """The wall clock, in seconds since the epoch."""

    def now(self) -> float:
        return time.time()

    def alarm(self, moment: float, ring: Callable[[], object]) -> Alarm:
        """Call `ring` on the running loop at `moment` or before: callers check the time again."""
        delay = min(max(moment - self.now(), 0.001), LONGEST_SLEEP)
        return asyncio.get_running_loop().call_later(delay, ring)

    def attach(self, runtime: Supervisor) -> None:
        """Told of each runtime that starts on it, so that a virtual clock can wait for them."""

    def detach(self, runtime: Supervisor) -> None:
        """Told of each that stops."""

    async def sleep_until(self, moment: float) -> None:
        while self.now() < moment:
            rang = asyncio.Event()
            alarm = self.alarm(moment, rang.set)
            try:
                await rang.wait()
            finally:
                alarm.cancel()
