"""A histogram in plain numbers, cheap enough to be told of every task."""

from __future__ import annotations

from bisect import bisect_left

DURATIONS = (0.01, 0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)


class Histogram:
    """Counts observations in buckets with fixed bounds."""

    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def add(self, seconds: float) -> None:
        seconds = max(seconds, 0.0)  # The clock may have been set back.
        self.counts[bisect_left(self.bounds, seconds)] += 1
        self.total += seconds
