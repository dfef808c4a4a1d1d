"""A virtual clock whose wall time a test can set."""

from runtime.clock import LONGEST_SLEEP, Clock
from runtime.testing import VirtualClock


class SettableClock(VirtualClock):
    """The real clock's judgement, over a virtual time and a wall clock that is `wrong_by`."""

    now = Clock.now
    wrong_by = 0

    def steady(self):
        return self._now

    def wall(self):
        return self._now + self.wrong_by

    def alarm(self, moment, ring):
        return super().alarm(self._now + min(max(moment - self.now(), 0.001), LONGEST_SLEEP), ring)
