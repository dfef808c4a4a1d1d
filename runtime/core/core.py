"""Holds the parts of the core together, and the order in which a tick runs them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from runtime.core.admission import Admission
from runtime.core.assets import Assets
from runtime.core.attempts import Attempts
from runtime.core.callbacks import Callbacks
from runtime.core.changes import Changes
from runtime.core.children import Children
from runtime.core.consumption import Consumption
from runtime.core.containment import contain
from runtime.core.dag_index import DagIndex
from runtime.core.dispatches import Dispatches
from runtime.core.flow import Flow
from runtime.core.freshness import Freshness
from runtime.core.frozen import FrozenRuns
from runtime.core.holds import Holds
from runtime.core.model import LiveDag
from runtime.core.placement import ExecutorLimits, Placer
from runtime.core.rates import Rates
from runtime.core.run_queue import RunQueue
from runtime.core.runs import Runs
from runtime.core.schedules import Schedules
from runtime.core.timers import Timers
from runtime.core.turns import Turns
from runtime.core.waits import Waits
from runtime.sdk.workloads import Source
from runtime.settings import Settings

BUDGET = 512
"""The most of each kind of work in one tick, so that the host's loop is never held for long."""


class Core:
    """Owns the parts of the scheduler, the DAGs, the time, and the changes not yet committed.

    To use it: set `now`, report events to its parts, call `advance`, then `take_changes`. Whoever
    unloads queued runs calls the two halves of `advance`, and reads their rows in between.
    """

    def __init__(
        self, settings: Settings, executors: Mapping[str, ExecutorLimits], term: int
    ) -> None:
        self.settings = settings
        self.now = 0.0
        self.schedules_runs = True  # Whether timetables and assets may start runs.
        self.dags: dict[str, LiveDag] = {}
        self.changes = Changes()
        self.contain = partial(contain, self)
        self.frozen = FrozenRuns(self)
        self.timers = Timers(self.frozen, self.contain)
        self.rates = Rates(self)
        self.admission = Admission(self.rates.used, self.frozen, self.contain)
        self.placer = Placer(self, executors)
        self.holds = Holds(self)
        self.dispatches = Dispatches(self, term)
        self.flow = Flow(self)
        self.attempts = Attempts(self)
        self.waits = Waits(self)
        self.consumption = Consumption(self)
        self.turns = Turns(self)
        self.runs = Runs(self)
        self.children = Children(self)
        self.queue = RunQueue(self)
        self.callbacks = Callbacks(self)
        self.schedules = Schedules(self)
        self.assets = Assets(self)
        self.freshness = Freshness(self)
        self.last_id = 0

    def advance(self) -> None:
        """Fire what is due, follow its consequences, and start what the limits allow."""
        self.call_runs()
        self.start_work()

    def call_runs(self) -> None:
        self.timers.fire(self.now, BUDGET)
        self.queue.call(BUDGET)

    def start_work(self, most: int = BUDGET) -> None:
        if self.queue.called:
            self.queue.begin_called()
        self.flow.drain(2 * BUDGET)
        self.admission.admit(most)
        self.runs.yield_to_earlier()  # Last, as admission may be what leaves a run idle.

    @property
    def has_work(self) -> bool:
        """Whether `advance` stopped short, or has been given more to do."""
        has_news = bool(self.assets.with_news or self.runs.to_rebuild)
        return self.flow.has_work or self.admission.has_work or self.queue.has_work or has_news

    def take_changes(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        return changes

    def validate(self) -> None:
        """Raise `AssertionError` if a counter is wrong, or if unfinished work could never go on.

        It holds between any two calls into the core, so long as a run with an open `Rebuild` is
        frozen. It visits everything in memory, so it is for tests and simulations.
        """
        from runtime.core.invariants import validate

        validate(self)

    def new_id(self) -> int:
        """A key for a new row. Keys follow the clock, so a deleted one is not used again."""
        self.last_id = max(self.last_id + 1, int(self.now * 1e6))
        return self.last_id

    def install(self, dag: LiveDag, dag_index: DagIndex, source: Source) -> None:
        """Make this the DAG's newest version, whose code is here."""
        dag.dag_index, dag.source = dag_index, source
        self.placer.refresh(dag)
        self.runs.refresh(dag)
        self.consumption.refresh(dag)
        self.schedules.arm(dag)
        self.assets.refresh(dag)
