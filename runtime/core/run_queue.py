"""Queued runs: when each may begin, and how little of it stays in memory until then.

A run that cannot begin in the tick that makes it is unloaded once it is committed. What is left is
its place at its gate, or an alarm if it starts later. The core does no I/O, so it lists the runs
whose rows it needs in `due` and `called`, and its user reads them and gives them to `Runs.add`.
One that has been cleared is then rebuilt from its task rows.
"""

from __future__ import annotations

from heapq import heapify, heappop, heappush
from typing import TYPE_CHECKING

from runtime.core.gates import Place, RunGate
from runtime.core.model import LiveRun
from runtime.core.outdated_conf import why_outdated
from runtime.states import FAILED
from runtime.stores.tables.runs import RunRow

if TYPE_CHECKING:
    from runtime.core.core import Core
    from runtime.core.timers import Timer

ALARMS_AT_ONCE = 512
MOST_TO_REBUILD = 500
"""A run with more instances stays in memory: to rebuild it at its turn would hold up a tick."""


def starts_later(row: RunRow, now: float) -> bool:
    """A run that has been due stays due, even if the clock is set back.

    One that was cancelled and cleared before its time has a start, and has yet to wait.
    """
    return row.run_after > now and row.run_after > max(row.created_at, row.started_at or 0)


def order_of(row: RunRow, gate: RunGate) -> float:
    date = row.logical_date
    if date is None or row.run_after > max(date, row.created_at):
        date = row.run_after  # It has not been waiting for its turn before then.
    return date if gate.direction > 0 else -date


def _may_unload(run: LiveRun) -> bool:
    if detail := run.detail:
        if detail.parent and detail.parent.is_bound:
            return False  # It must be here to be cancelled with its parent.
        if detail.awaits_unpause:
            return False  # Read again after another pause, it would wait for that to end too.
    if run.row.started_at is None:
        return not (run.tasks or run.is_automatic)
    # It was cleared. Its rows say all of it, unless a limit or a wait refers to its tasks.
    size = sum(len(task.taken or b"1") for task in run.tasks.values())
    return size <= MOST_TO_REBUILD and not (run.limits or run.holds or any(run.live_instances()))


class RunQueue:
    """Owns the places and alarms of the queued runs that this process will run.

    Each has a place or, if it starts later, an alarm. One that is unloaded also has an alarm for
    its next deadline.
    """

    def __init__(self, core: Core) -> None:
        self._core = core
        self.places: dict[int, Place] = {}
        self.alarms: dict[int, Place] = {}  # Their order is their moment.
        self.due: list[int] = []  # Unloaded runs whose alarms have rung.
        self.called: list[tuple[Place, str | None]] = []  # Each holds room at its gate, by key.
        self.automatic: set[int] = set()  # Unloaded runs among their DAGs' `automatic_runs`.
        self._alarm_heap: list[Place] = []
        self._timer: Timer | None = None
        self._loaded: dict[int, LiveRun] = {}  # Those that `unload` has yet to look at.
        self._gates: dict[RunGate, None] = {}  # Those that may be able to let a run in.

    @property
    def has_work(self) -> bool:
        return bool(self._gates or self.due)

    def is_unloaded(self, key: int) -> bool:
        return (key in self.places or key in self.alarms) and key not in self._core.runs.live

    def add(self, run: LiveRun) -> None:
        """Queue a run that is in memory. One that has a place keeps it."""
        self._loaded[run.key] = run
        if self.alarms:
            self._unset_alarm(run.key)
        if run.key not in self.places:
            self._line_up(run.row, run.gate)

    def add_unloaded(self, row: RunRow, gate: RunGate) -> None:
        """Queue a stored run that nothing has happened to, and that has no deadline."""
        gate.dag.unloaded += 1
        self._line_up(row, gate)

    def remove(self, key: int) -> None:
        self._loaded.pop(key, None)
        if place := self.places.pop(key, None):
            place.gate.remove(place)
        if self.alarms:
            self._unset_alarm(key)

    def discard(self, key: int) -> None:
        """Forget a run that is still unloaded, as its row is gone or cannot be used."""
        if self.is_unloaded(key):
            self.count_out(key)
            self.remove(key)

    def count_out(self, key: int) -> None:
        """Take an unloaded run out of its DAG's counts."""
        dag = (self.places.get(key) or self.alarms[key]).gate.dag
        dag.unloaded -= 1
        if key in self.automatic:
            self.automatic.remove(key)
            dag.automatic_runs -= 1

    def reconsider(self, gate: RunGate) -> None:
        """Note that a gate may be able to let a run in."""
        if gate.queued:
            self._gates[gate] = None

    def call(self, budget: int) -> None:
        """Begin the runs that have room. From the first that is unloaded, list them in `called`."""
        live, frozen = self._core.runs.live, self._core.frozen.keys
        while self._gates:
            gate = next(iter(self._gates))
            del self._gates[gate]
            while gate.dag.source and (place := gate.front()) and place.run not in frozen:
                if not budget:
                    self._gates[gate] = None  # Behind the others, which it must not keep waiting.
                    return
                budget -= 1
                key = gate.pass_turn(place)
                if self.called or place.run not in live:
                    gate.enter(key)
                    self.called.append((place, key))
                else:
                    self._begin(live[place.run])

    def begin_called(self) -> None:
        """Call it once their rows have been added, and before anything else."""
        called, self.called = self.called, []
        for place, key in called:
            place.gate.leave(key)
            if run := self._core.runs.live.get(place.run):
                self._begin(run)
            else:
                self.reconsider(place.gate)

    def unload(self) -> None:
        """Call it after a commit. Queued runs leave memory, but for their entries."""
        if not self._loaded:
            return
        core, loaded, self._loaded = self._core, self._loaded, {}
        for key, run in loaded.items():
            if key in core.frozen.keys or key in core.changes.runs:
                self._loaded[key] = run
            elif _may_unload(run) and run not in core.runs.blocked:
                if deadlines := [timer[0] for timer in run.timers if timer[2]]:
                    start = [self.alarms[key].order] if key in self.alarms else []
                    self._set_alarm(key, run.gate, min(deadlines + start))
                if run.is_automatic:
                    self.automatic.add(key)
                core.runs.unload(run)

    def _begin(self, run: LiveRun) -> None:
        try:
            if reason := why_outdated(run):
                self._core.runs.halt(run, FAILED, reason)
            else:
                self._core.runs.begin(run)
        except Exception as error:
            self._core.contain(error, run)

    def _line_up(self, row: RunRow, gate: RunGate) -> None:
        if starts_later(row, self._core.now):
            self._set_alarm(row.id, gate, row.run_after)
        else:
            self.places[row.id] = place = Place(order_of(row, gate), row.id, False, gate)
            gate.push(place, row.user_key)
            self._gates[gate] = None

    def _set_alarm(self, key: int, gate: RunGate, moment: float) -> None:
        self._unset_alarm(key)
        self.alarms[key] = alarm = Place(moment, key, False, gate)
        heappush(self._alarm_heap, alarm)
        if self._alarm_heap[0] is alarm:
            self._arm()

    def _unset_alarm(self, key: int) -> None:
        if alarm := self.alarms.pop(key, None):
            alarm.is_void = True
            if len(self._alarm_heap) > 64 + 2 * len(self.alarms):
                self._alarm_heap = [each for each in self._alarm_heap if not each.is_void]
                heapify(self._alarm_heap)

    def _arm(self) -> None:
        timers, heap = self._core.timers, self._alarm_heap
        timers.cancel(self._timer)
        self._timer = timers.add(heap[0].order, RunQueue._ring, self) if heap else None

    def _ring(self) -> None:
        core = self._core
        if self.due:  # The timer is spent, and `take_due` sets the next.
            return
        for _ in range(ALARMS_AT_ONCE):
            if not self._alarm_heap or self._alarm_heap[0].order > core.now:
                break
            if not (alarm := heappop(self._alarm_heap)).is_void:
                self.due.append(alarm.run)
        if not self.due:
            self._arm()

    def take_due(self) -> list[int]:
        """The runs to read and add. Those that are in memory already are seen to."""
        due, self.due, live = self.due, [], self._core.runs.live
        for key in due:
            if key in live and key in self.alarms:
                self.add(live[key])
        self._arm()
        return due
