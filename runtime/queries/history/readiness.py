"""Works out from a run's stored times when each instance was ready, and what it was ready after.

Nothing records that moment as it happens. So a task pays nothing for it, and it is known for runs
that were adopted from Airflow too.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from runtime.core.dag_index import DagIndex
from runtime.states import FAILED, SUCCESS, UNSUCCESSFUL
from runtime.stores.tables.runs import AttemptRow

SLACK = 1.0
"""How long before the end of what it needed a task may seem to start: clocks differ."""

ONE_IS_ENOUGH = {
    "one_success": {SUCCESS},
    "one_failed": UNSUCCESSFUL,
    "one_done": {SUCCESS, FAILED},
}

End = tuple[float, int, str, int, str, bool]
"""When an instance ended, its task's place in the graph's order, its task id, its map index, its
state, and whether it had begun."""


class Needs(NamedTuple):
    """What a task waits for. Each is a task id, and whether only the same index counts."""

    place: int
    upstream: Sequence[tuple[str, bool]]
    prerequisites: Sequence[tuple[str, bool]]
    enough: Collection[str] | None  # One upstream in such a state lets it start.
    is_in_group: bool
    goes_by_index: bool


def needs_of(version: DagIndex) -> dict[str, Needs]:
    """By task id, in topological order."""
    required: dict[str, list[tuple[str, bool]]] = {task_id: [] for task_id in version.tasks}
    for task in version.tasks.values():
        required[task.task_id] += [(each.task_id, True) for each in task.same_index_prerequisites]
        for dependent in task.dependents:
            required[dependent.task_id].append((task.task_id, False))
    found = {}
    for place, task in enumerate(version.tasks.values()):
        rule = task.spec.trigger_rule
        parents = () if rule == "always" else version.parents(task)
        found[task.task_id] = Needs(
            place=place,
            upstream=[(each.task_id, task.shares_indexes_with(each)) for each in parents],
            prerequisites=required[task.task_id],
            enough=ONE_IS_ENOUGH.get(rule),
            is_in_group=bool(task.spec.mapped_group),
            goes_by_index=bool(task.same_index_upstreams or task.same_index_prerequisites),
        )
    return found


class Ends:
    """Owns as much of when a run's instances ended as the tasks below need."""

    def __init__(self, needs: dict[str, Needs]) -> None:
        self._needs = needs
        self._last: dict[str, End] = {}
        self._first: dict[tuple[str, str], End] = {}  # By task id and state.
        self._by_index: dict[tuple[str, int], End] = {}

    def note(self, end: End) -> None:
        _, _, task_id, index, state, _ = end
        if end >= self._last.get(task_id, end):
            self._last[task_id] = end
        if end <= self._first.get((task_id, state), end):
            self._first[task_id, state] = end
        if self._needs[task_id].is_in_group:
            self._by_index[task_id, index] = end

    def awaited(self, task_id: str, index: int) -> End | None:
        """The end that let an instance start. None if it needed nothing."""
        needs = self._needs[task_id]
        if needs.enough is None:
            return max(self._lasts((*needs.upstream, *needs.prerequisites), index), default=None)
        first = min(self._firsts(needs.upstream, index, needs.enough), default=None)
        return max(filter(None, (first, *self._lasts(needs.prerequisites, index))), default=None)

    def decisive(self, task_id: str, index: int, by: float) -> End | None:
        """For an instance that ended without running: one upstream's end may have settled that."""
        needs = self._needs[task_id]
        others = (*needs.upstream, *needs.prerequisites)
        ends = (*self._lasts(others, index), *self._firsts(others, index, UNSUCCESSFUL))
        return max((end for end in ends if end[0] <= by + SLACK), default=None)

    def _lasts(self, others: Sequence[tuple[str, bool]], index: int) -> Iterator[End]:
        for task_id, by_index in others:
            if end := (by_index and self._by_index.get((task_id, index))) or self._last.get(
                task_id
            ):
                yield end

    def _firsts(
        self, others: Sequence[tuple[str, bool]], index: int, states: Collection[str]
    ) -> Iterator[End]:
        for task_id, by_index in others:
            if by_index and (own := self._by_index.get((task_id, index))):
                if own[4] in states:
                    yield own
            else:
                yield from filter(None, (self._first.get((task_id, state)) for state in states))


def ready_at(awaited: float | None, run_start: float | None, started_at: float) -> float | None:
    """None if a clear has since replaced the moment, of the run's start or of an upstream's end."""
    moment = run_start if awaited is None else awaited
    if moment is None or moment > started_at + SLACK:
        return None
    if run_start is not None and moment < run_start <= started_at + SLACK:
        return run_start  # A clear began the run again.
    return moment


def tries_since(ready: float, tries: Sequence[AttemptRow]) -> list[AttemptRow]:
    """Without those that a clear has made void."""
    return [
        each
        for each in tries
        if each.started_at is not None and each.ended_at is not None
        if each.started_at >= ready - SLACK and each.ended_at >= ready
    ]
