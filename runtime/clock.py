"""The one source of time. Tests replace it with `runtime.testing.VirtualClock`."""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from math import inf
from typing import Protocol

LONGEST_SLEEP = 30.0
"""The loop's timers ignore suspension and steps of the wall clock, so we look again this often."""

STEP = 5.0
"""A wall clock that gains or loses more than this at once has been set, and may be wrong."""

DOUBT = 120.0
"""How long such a step must last before we follow it."""

TRUSTED = 0.01
"""For this long after a reading that was right, the wall clock is not held against another."""

# Unlike `time.monotonic`, these go on while the machine sleeps.
_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_judging = threading.Lock()

log = logging.getLogger("runtime")


class Alarm(Protocol):
    """A call that is due later, and can be cancelled until then."""

    def cancel(self) -> None: ...


class Clock:
    """The wall clock, in seconds since the epoch, less its brief errors.

    Runs that a wrong time starts, times out or deletes cannot be taken back. So after a step this
    goes on counting from the old time, until the wall clock returns or has held for `DOUBT`.
    """

    stepped = 0.0
    """The sum of the steps that were followed."""
    stepped_at = -inf
    """When the last one was, by `steady`."""
    is_in_doubt = False
    _offset = 0.0
    _agreed_at = _agreed_wall = -inf

    def wall(self) -> float:
        return time.time()

    def steady(self) -> float:
        """Seconds that only ever pass, from any origin."""
        return time.clock_gettime(_STEADY)

    def now(self) -> float:
        wall = self.wall()
        if 0.0 < wall - self._agreed_wall < TRUSTED:
            return wall
        steady = self.steady()
        if self.is_in_doubt or not -STEP < wall - steady - self._offset < STEP:
            self._agreed_wall = -inf
            return self._judge()
        self._offset, self._agreed_at, self._agreed_wall = wall - steady, steady, wall
        return wall

    def _judge(self) -> float:
        with _judging:
            wall, steady = self.wall(), self.steady()  # Again: we may have been paused between.
            step = wall - steady - self._offset if self._agreed_at > -inf else 0.0
            was_in_doubt, is_step = self.is_in_doubt, abs(step) >= STEP
            self.is_in_doubt = is_step and self._doubts(steady)
            if not self.is_in_doubt:
                if is_step:
                    self.stepped, self.stepped_at = self.stepped + step, steady
                self._offset, self._agreed_at = wall - steady, steady
            now = steady + self._offset if self.is_in_doubt else wall
        if is_step and not self.is_in_doubt:
            log.warning("The system's clock was set by %+.0f s. Schedules now follow it.", step)
        elif is_step and not was_in_doubt:
            log.warning("The system's clock jumped by %+.0f s. That is ignored for now.", step)
        return now

    def _doubts(self, steady: float) -> bool:
        return steady - self._agreed_at < DOUBT

    def alarm(self, moment: float, ring: Callable[[], object]) -> Alarm:
        """Call `ring` on the running loop at `moment` or before: callers check the time again."""
        delay = min(max(moment - self.now(), 0.001), LONGEST_SLEEP)
        return asyncio.get_running_loop().call_later(delay, ring)

    def attach(self, runtime: object) -> None:
        """Told of each runtime that starts on it, so that a virtual clock can wait for them."""

    def detach(self, runtime: object) -> None:
        """Told of each that stops."""

    async def sleep(self, seconds: float) -> None:
        """Wait for a span, which a step of the clock makes no longer or shorter."""
        end = self.now() + seconds - self.stepped
        while self.now() < end + self.stepped:
            await self._nap(end + self.stepped)

    async def sleep_until(self, moment: float) -> None:
        while self.now() < moment:
            await self._nap(moment)

    async def _nap(self, moment: float) -> None:
        rang = asyncio.Event()
        alarm = self.alarm(moment, rang.set)
        try:
            await rang.wait()
        finally:
            alarm.cancel()
