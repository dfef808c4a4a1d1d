"""Creates the runs that timetables call for. Each DAG has one timer, for its next tick."""

from __future__ import annotations

import logging
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

from runtime.core.model import LiveDag
from runtime.core.new_run import new_run
from runtime.states import FAILED, SUCCESS

if TYPE_CHECKING:
    from runtime.core.core import Core
    from runtime.sdk.timetables.schedule import Tick

AUTOMATIC_RUNS = 16
"""How many runs a schedule keeps under way if the DAG sets no limit."""

RETRY_TIMETABLE_AFTER = 60.0

BEING_ADOPTED = (
    "Nothing is scheduled until all of its history has come from Airflow. If `runtime adopt` was "
    "interrupted, run it again."
)

log = logging.getLogger("runtime")


class Schedules:
    """Owns each DAG's next tick, pause and schedule error, and makes the runs that are due."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self.latest_run_ids: dict[str, str] = {}  # Of each DAG's last scheduled run.
        self.has_loaded_all = False  # From then on, a DAG without code is not just late.

    def has_room(self, dag: LiveDag) -> bool:
        """Whether the DAG may get another run without anyone asking."""
        row, gate = dag.row, dag.gate
        if not self._core.schedules_runs or row.paused or row.retired or dag.dag_index is None:
            return False
        if row.is_being_adopted:
            return False
        return self.room(dag) > 0 and gate.has_room_without_key()

    def room(self, dag: LiveDag) -> int:
        """At most this many more."""
        most = dag.dag_index and dag.dag_index.spec.max_active_runs
        return (most or AUTOMATIC_RUNS) - dag.automatic_runs

    def arm(self, dag: LiveDag) -> None:
        """Work out the DAG's next tick, and wait for it."""
        core, row = self._core, dag.row
        core.timers.cancel(dag.timer)
        dag.timer = None
        tick = self._next(dag)
        upcoming = (tick.run_after, tick.start) if tick else (None, None)
        if upcoming != (row.next_run_after, row.next_logical_date):
            row.next_run_after, row.next_logical_date = upcoming
            core.changes.dags[row.dag_id] = dag
        if tick and not row.paused:
            dag.timer = core.timers.add(tick.run_after, self._due, dag)

    def resume(self, dag: LiveDag) -> None:
        """Look again at all that may start a run of the DAG."""
        self.arm(dag)
        self._core.assets.refresh(dag)

    def set_paused(self, dag: LiveDag, paused: bool, reason: str | None = None) -> None:
        dag.row.paused, dag.row.failures_in_a_row = paused, 0
        dag.row.pause_reason = reason if paused else None
        self._core.changes.dags[dag.row.dag_id] = dag
        self._core.runs.take_up(dag)
        if dag.source:
            self.resume(dag)

    def set_being_adopted(self, dag: LiveDag, is_being_adopted: bool) -> None:
        """Unlike a pause, nobody can lift it: what is due is not known until the history is."""
        dag.row.is_being_adopted = is_being_adopted or None
        self._core.changes.dags[dag.row.dag_id] = dag
        self.note_error(dag, None)
        self._core.runs.take_up(dag)

    def warn_of_replay(self, dag: LiveDag) -> None:
        """For a DAG that is new to this store, and may have run its past somewhere else."""
        row, first = dag.row, self._next(dag)
        if not (first and dag.dag_index and dag.dag_index.spec.schedule.catchup):
            return
        if first.run_after < self._core.now:
            warning = (
                f"It has catchup on and no history here, so it runs every interval since "
                f"{datetime.fromtimestamp(first.start, UTC):%Y-%m-%d}. If Airflow has run those, "
                "bring its history with `runtime adopt`."
            )
            log.warning("DAG %r%s: %s", row.dag_id, " is paused" if row.paused else "", warning)
            row.pause_reason = warning if row.paused else None

    def flag_those_without_code(self) -> list[str]:
        """Once all is loaded: the DAGs that expect scheduled runs, and will get none from us."""
        self.has_loaded_all = True
        dags = [dag for dag in self._core.dags.values() if dag.source is None]
        dags = [d for d in dags if d.row.next_run_after and not (d.row.paused or d.row.retired)]
        for dag in dags:
            self.note_error(dag, f"The leading process does not load its file, {dag.row.file}.")
        return [dag.row.dag_id for dag in dags]

    def run_ended(self, dag: LiveDag, state: str) -> None:
        most = dag.dag_index and dag.dag_index.spec.max_consecutive_failed_dag_runs
        if most and state in (SUCCESS, FAILED):
            dag.row.failures_in_a_row = dag.row.failures_in_a_row + 1 if state == FAILED else 0
            self._core.changes.dags[dag.row.dag_id] = dag
            if dag.row.failures_in_a_row >= most:
                self.set_paused(dag, True)
        if dag.schedule and dag.timer is None:
            self.arm(dag)
        if dag.asset_events:
            self._core.assets.consume(dag)
        if dag.row.partitions:
            self._core.assets.look_again(dag)

    def _due(self, dag: LiveDag) -> None:
        core, row = self._core, dag.row
        dag.timer = None
        if not self.has_room(dag):
            return  # The end of a run arms it again.
        tick = self._next(dag)  # If we are late, and do not catch up, this is a later one.
        if tick and tick.run_after <= core.now:
            is_new = row.last_start is None or tick.start > row.last_start
            if is_new and tick.start not in dag.backfilled:
                self._make_run(dag, tick)
            dag.backfilled.discard(tick.start)
            # A changed timetable may look further back; logical dates still only ever rise.
            row.last_start = tick.start if is_new else row.last_start
            row.last_run_after, row.last_end = tick.run_after, tick.end
            core.changes.dags[row.dag_id] = dag
        self.arm(dag)

    def _make_run(self, dag: LiveDag, tick: Tick) -> None:
        """A run for a partition has no logical date."""
        make = partial(new_run, self._core, dag, kind="scheduled", run_after=tick.run_after)
        keys = dag.dag_index and dag.dag_index.keys
        if partition := keys and keys.of_run(tick.run_after):
            make(partition=partition)
        else:
            make(logical_date=tick.start, interval=(tick.start, tick.end))

    def _next(self, dag: LiveDag) -> Tick | None:
        core, row = self._core, dag.row
        if dag.schedule is None or row.retired:
            self.note_error(dag, None)
            return None
        from runtime.sdk.timetables.schedule import Tick

        last = None
        if row.last_run_after is not None:
            last = Tick(row.last_run_after, row.last_start or 0.0, row.last_end or 0.0)
        try:
            tick, error = dag.schedule.next(last, core.now), None
            if tick and last and tick.run_after <= last.run_after:
                tick = dag.schedule.next(tick, core.now)  # An edited timetable may repeat one.
            if tick and last and tick.run_after <= last.run_after:
                raise ValueError("it gave a run that is not later than the last one")
        except (Exception, SystemExit) as failure:  # A custom timetable is the user's code.
            tick, error = None, f"The timetable failed: {type(failure).__name__}: {failure}"
            dag.timer = core.timers.add(core.now + RETRY_TIMETABLE_AFTER, self.arm, dag)
        if error and error != row.error:
            log.error("DAG %r gets no scheduled runs for now. %s", row.dag_id, error)
        self.note_error(dag, error)
        return tick

    def note_error(self, dag: LiveDag, error: str | None) -> None:
        error = error or (BEING_ADOPTED if dag.row.is_being_adopted else None)
        if error != dag.row.error:
            dag.row.error = error
            self._core.changes.dags[dag.row.dag_id] = dag
