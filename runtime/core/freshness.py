"""Keeps the age of each asset that has a `fresh_within`, with one timer for its next lapse."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from msgspec import Struct

from runtime.core.model import LiveDag
from runtime.core.timers import Timer
from runtime.sdk.support.uris import normal_uri
from runtime.sdk.workloads import Lapse
from runtime.stores.tables.events import AssetEventRow
from runtime.stores.tables.freshness import AGE, BOUND, AgeRow, BoundRow
from runtime.stores.tables.runs import RunRow

if TYPE_CHECKING:
    from runtime.core.core import Core


class Watched(Struct, eq=False):
    """An asset with its bounds, by the id of the DAG that declares each."""

    age: AgeRow
    bounds: dict[str, BoundRow] = {}
    timer: Timer | None = None


class Overdue(Struct, eq=False):
    """A lapse that has yet to be reported, as the asset stood then."""

    watched: Watched
    bound: BoundRow
    counted_from: float
    updated_at: float | None
    found_at: float


def count_update(age: AgeRow, event: AssetEventRow, run: RunRow | None) -> None:
    """Old data that is written anew is as fresh as it would have been had it come on time."""
    moment, until = event.at, _period_end(event, run)
    if until is not None:
        until = min(until, event.at)
        is_behind = age.covers_until is not None and until < age.covers_until
        if is_behind:
            moment = until
        else:
            age.covers_until = until
            if run and run.kind == "backfill":
                moment = min(run.run_after, event.at)  # When the schedule would have run it.
    age.updated_at = moment if age.updated_at is None else max(moment, age.updated_at)


def _period_end(event: AssetEventRow, run: RunRow | None) -> float | None:
    """A key tells no end, so its own time stands for that."""
    if event.partition_key is None:
        return run.interval_end if run else None
    if event.partition_date is not None:
        return event.partition_date
    from runtime.sdk.partitions.guessing import time_in

    found = time_in(event.partition_key)
    return found[0].timestamp() if found else None


class Freshness:
    """Owns the watched assets. Their lapses wait in `overdue` while the cause is looked up."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self.on_lapse: Callable[[], object] = lambda: None
        self.overdue: list[Overdue] = []
        self._watched: dict[str, dict[str, Watched]] = {}  # By normal URI, then by its spelling.
        self._declared: dict[str, set[str]] = {}  # The URIs that each DAG bounds.
        self._loaded: set[str] = set()  # The DAGs whose bounds are those of the code that is here.
        self._reporting: set[tuple[str, float, str]] = set()

    def restore(self, ages: Iterable[AgeRow], bounds: Iterable[BoundRow]) -> None:
        for age in ages:
            self._watched.setdefault(normal_uri(age.uri), {})[age.uri] = Watched(age)
        for bound in bounds:
            self._of(bound.uri).bounds[bound.dag_id] = bound
            self._declared.setdefault(bound.dag_id, set()).add(bound.uri)

    @property
    def is_reporting(self) -> bool:
        return bool(self._reporting)

    def is_watched(self, uri: str) -> bool:
        return uri in self._watched.get(normal_uri(uri), ())

    def watch(self, age: AgeRow) -> None:
        self.restore([age], ())
        self._core.changes.put(AGE, age)

    def declare(self, dag_id: str, bounds: list[BoundRow], *, is_loaded: bool = False) -> None:
        """Set all of a DAG's bounds, which are on watched assets."""
        for uri in self._declared.pop(dag_id, set()) - {bound.uri for bound in bounds}:
            self._drop(self._of(uri), dag_id)
        self._loaded.discard(dag_id)
        if bounds:
            self._declared[dag_id] = {bound.uri for bound in bounds}
            if is_loaded:
                self._loaded.add(dag_id)
        for bound in bounds:
            self._keep(self._of(bound.uri), bound)

    def updated(self, event: AssetEventRow, run: RunRow | None, is_any_spelling: bool) -> None:
        normal = normal_uri(event.uri)
        for uri, watched in self._watched.get(normal, {}).items():
            if uri in (event.uri, normal) or is_any_spelling:
                began = watched.age.counted_from
                count_update(watched.age, event, run)
                self._core.changes.put(AGE, watched.age)
                self._carry_over(watched, began)
                self._arm(watched)

    def report(self, overdue: Overdue, causes: list[str]) -> None:
        """Owe the callback, once for all DAGs that share it, in the commit that notes so."""
        watched, bound = overdue.watched, overdue.bound
        self._reporting.discard(_promise(bound))
        alike = [each for each in watched.bounds.values() if _promise(each) == _promise(bound)]
        dag = next((dag for dag, each in self._in_force(watched) if each in alike), None)
        if dag:
            began = watched.age.counted_from  # It may have been updated since.
            goes_on = overdue.found_at > began + bound.seconds
            for each in alike:
                each.told = began if goes_on else overdue.counted_from
                self._core.changes.put(BOUND, each)
            if bound.callback:
                stale_at = overdue.counted_from + bound.seconds
                lapse = Lapse(bound.uri, bound.seconds, overdue.updated_at, stale_at, causes)
                self._core.callbacks.for_lapse(dag, lapse)
        self._arm(watched)

    def _of(self, uri: str) -> Watched:
        return self._watched[normal_uri(uri)][uri]

    def _keep(self, watched: Watched, bound: BoundRow) -> None:
        """A lapse that goes on is not reported again, whatever a deploy does to its bound."""
        began, old = watched.age.counted_from, watched.bounds.get(bound.dag_id)
        alike = [each for each in watched.bounds.values() if _promise(each) == _promise(bound)]
        if old and (old.callback or not bound.callback):  # A first callback has heard nothing.
            alike.append(old)
        if self._core.now > began + bound.seconds and any(each.told == began for each in alike):
            bound.told = began
        if bound != old:
            watched.bounds[bound.dag_id] = bound
            self._core.changes.put(BOUND, bound)
        self._arm(watched)

    def _carry_over(self, watched: Watched, began: float) -> None:
        """An update that leaves the asset too old, as a backfill may, begins no new lapse."""
        now_from = watched.age.counted_from
        for bound in watched.bounds.values():
            if bound.told == began != now_from and self._core.now > now_from + bound.seconds:
                bound.told = now_from
                self._core.changes.put(BOUND, bound)

    def _drop(self, watched: Watched, dag_id: str) -> None:
        changes, uri = self._core.changes, watched.age.uri
        del watched.bounds[dag_id]
        changes.rows.pop((BOUND, (uri, dag_id)), None)
        changes.batch.delete(BOUND, uri=uri, dag_id=dag_id)
        self._arm(watched)

    def forget_unbounded(self) -> None:
        """Apart from `declare`, so that an asset keeps its age when its bound changes DAGs."""
        changes = self._core.changes
        for spellings in self._watched.values():
            for uri in [uri for uri, watched in spellings.items() if not watched.bounds]:
                del spellings[uri]
                changes.rows.pop((AGE, (uri,)), None)
                changes.batch.delete(AGE, uri=uri)

    def _in_force(self, watched: Watched) -> Iterator[tuple[LiveDag, BoundRow]]:
        for dag_id, bound in watched.bounds.items():
            if dag_id in self._loaded and not (dag := self._core.dags[dag_id]).row.retired:
                yield dag, bound

    def _untold(self, watched: Watched) -> Iterator[tuple[float, BoundRow]]:
        """With the first moment at which the asset is older than each allows."""
        began = watched.age.counted_from
        for _, bound in self._in_force(watched):
            if bound.told != began and _promise(bound) not in self._reporting:
                yield math.nextafter(began + bound.seconds, math.inf), bound

    def _arm(self, watched: Watched) -> None:
        timers = self._core.timers
        timers.cancel(watched.timer)
        due = min((moment for moment, _ in self._untold(watched)), default=None)
        watched.timer = None if due is None else timers.add(due, self._lapsed, watched)

    def _lapsed(self, watched: Watched) -> None:
        if not self._core.schedules_runs:
            return
        age, now = watched.age, self._core.now
        for moment, bound in self._untold(watched):
            if moment <= now:
                self._reporting.add(_promise(bound))
                self.overdue.append(Overdue(watched, bound, age.counted_from, age.updated_at, now))
                self.on_lapse()
        self._arm(watched)


def _promise(bound: BoundRow) -> tuple[str, float, str]:
    """The same for all DAGs that import one `Asset`."""
    return bound.uri, bound.seconds, bound.callback
