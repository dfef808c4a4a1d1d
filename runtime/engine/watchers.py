"""Finds who watches a run of one DAG, without a look at those who watch its other runs."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Collection
from math import frexp, inf, isfinite

from runtime.triggers.host import Span

Cell = tuple[float, float]
"""A stretch of time: its width, and how many such lie between the epoch and it."""

ALL_TIME: Cell = inf, 0


class Watcher:
    """One subscriber. `news` is set by a change to a run in its spans, or with one of its ids."""

    __slots__ = ("news", "run_ids", "spans")

    def __init__(self) -> None:
        self.news = asyncio.Event()
        self.spans: Collection[Span] = ()
        self.run_ids: Collection[str] = ()


class Watchers:
    """Owns the watchers of one DAG.

    A span is filed under the one or two cells that it touches, of the least power of two that is
    wider than it. So a date is looked up once for each width in use.
    """

    def __init__(self, definition: object) -> None:
        self.definition = definition  # What they last knew of the DAG itself.
        self.all: dict[Watcher, None] = {}
        self._filed: dict[Cell | str, dict[Watcher, list[Span]]] = {}
        self._widths = Counter[float]()

    def aim(self, watcher: Watcher, spans: Collection[Span], run_ids: Collection[str] = ()) -> None:
        """Add it, or change what it watches."""
        self.remove(watcher)
        watcher.spans, watcher.run_ids, self.all[watcher] = spans, run_ids, None
        for span in spans:
            for cell in _cells(span):
                self._filed.setdefault(cell, {}).setdefault(watcher, []).append(span)
                self._widths[cell[0]] += 1
        for run_id in run_ids:
            self._filed.setdefault(run_id, {})[watcher] = []

    def remove(self, watcher: Watcher) -> None:
        self.all.pop(watcher, None)
        cells = [cell for span in watcher.spans for cell in _cells(span)]
        self._widths -= Counter(width for width, _ in cells)
        for key in set[Cell | str](cells).union(watcher.run_ids):
            del self._filed[key][watcher]
            if not self._filed[key]:
                del self._filed[key]

    def wake(self, run_id: str, logical_date: float | None) -> None:
        for watcher in self._filed.get(run_id, ()):
            watcher.news.set()
        date = inf if logical_date is None else logical_date  # Only an open span holds that.
        for width in self._widths:
            cell = ALL_TIME if width == inf else (width, date // width)
            for watcher, spans in self._filed.get(cell, {}).items():
                if any(since <= date <= until for since, until in spans):
                    watcher.news.set()

    def wake_all(self) -> None:
        for watcher in self.all:
            watcher.news.set()


def _cells(span: Span) -> set[Cell]:
    since, until = span
    if not isfinite(until - since):
        return {ALL_TIME}
    width = 2.0 ** frexp(until - since)[1]
    return {(width, since // width), (width, until // width)}
