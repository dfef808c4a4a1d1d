"""Random runs with keys, later starts, cancels and restarts, held to the limits and the order.

The simulation calls `Core.validate` after each step.
"""

import random
from collections import Counter

import pytest

from runtime.core.new_run import new_run
from runtime.sdk.spec import DagSpec, FixedLength, TaskSpec
from runtime.sdk.workloads import Succeeded
from runtime.stores.tables.runs import RUN
from tests.runtime.core.simulation import Simulation


class Unloading(Simulation):
    """Drops queued runs after each commit, and reads them again as the engine would."""

    def restart(self):
        super().restart()
        self.core.last_id = max((row.id for row in self.rows(RUN)), default=0)
        self.core.advance = self.advance

    def reload(self, keys):
        for row in self.rows(RUN):
            if row.id in keys and self.core.queue.is_unloaded(row.id):
                self.core.runs.add(self.dag, row, self.dag_index)

    def advance(self):
        queue = self.core.queue
        self.reload(queue.take_due())
        self.core.call_runs()
        self.reload([place.run for place, _ in queue.called])
        self.core.validate()
        self.core.start_work()

    def tick(self):
        starts = super().tick()
        self.core.queue.unload()
        return starts

    def queue(self, key, delay=0):
        run_after = self.now + delay
        return new_run(self.core, self.dag, kind="manual", user_key=key, run_after=run_after).key

    def cancel(self, key):
        self.reload([key])
        if run := self.core.runs.live.get(key):
            self.core.runs.halt(run, "cancelled", "Planned")


def random_spec(rng):
    def limit():
        return rng.choice([None, 1, 2])

    first = TaskSpec("first", "", is_async=True, max_active_tis_per_key=limit())
    each = TaskSpec(
        "each",
        "",
        is_async=True,
        upstream=("first",),
        expand=FixedLength(3),
        max_active_tis_per_key=limit(),
        max_active_tis_per_dagrun=limit(),
        priority_weight=rng.choice([1, 1, 5]),
    )
    return DagSpec(
        "d",
        (first, each),
        max_active_runs=rng.choice([None, 1, 3]),
        max_active_runs_per_key=limit(),
    )


def check_limits(simulation):
    spec, rows = simulation.spec, {row.id: row for row in simulation.rows(RUN)}
    running = Counter(row.user_key for row in rows.values() if row.state == "running")
    assert running.total() <= (spec.max_active_runs or 99)
    assert all(n <= (spec.max_active_runs_per_key or 99) for key, n in running.items() if key)
    for task in spec.tasks:
        workloads = (each.workload for each in simulation.running)
        keys = Counter(rows[w.run.key].user_key for w in workloads if w.task_id == task.task_id)
        assert all(n <= (task.max_active_tis_per_key or 99) for key, n in keys.items() if key)
        workloads = (each.workload for each in simulation.running)
        of_runs = Counter(w.run.key for w in workloads if w.task_id == task.task_id)
        assert all(n <= (task.max_active_tis_per_dagrun or 99) for n in of_runs.values())


@pytest.mark.parametrize("seed", range(40))
def test_every_run_ends_within_its_limits_and_in_the_order_of_its_key(seed):
    rng = random.Random(seed)
    simulation = Unloading(random_spec(rng), slots=rng.choice([1, 3, 50]))
    made, cancelled = [], set()
    for step in range(1000):
        for _ in range(rng.randint(0, 2) if step < 15 else 0):
            made.append(simulation.queue(rng.choice([None, *"aabc"]), rng.choice([0, 0, 0, 6])))
        if made and step < 30 and rng.random() < 0.15:
            cancelled.add(key := rng.choice(made))
            simulation.cancel(key)
        simulation.tick()
        check_limits(simulation)
        rows = simulation.rows(RUN)
        if step >= 30 and not simulation.running and all(row.ended_at for row in rows):
            break
        if step < 30 and rng.random() < 0.05:
            simulation.restart()
        for dispatch in [each for each in simulation.running if rng.random() < 0.7]:
            simulation.end(dispatch, Succeeded())
    assert {row.state for row in rows if row.id not in cancelled} == {"success"}
    begun = sorted((row for row in rows if row.started_at), key=lambda row: (row.run_after, row.id))
    assert all(row.started_at >= row.run_after for row in begun)
    for key in None, *"abc":
        starts = [r.started_at for r in begun if r.user_key == key and r.run_after == r.created_at]
        assert starts == sorted(starts)
    core = simulation.core
    assert not (core.queue.places or core.queue.alarms or simulation.dag.gate.running)


@pytest.mark.parametrize("max_active_runs", [None, 2])
def test_behind_ten_thousand_runs_of_one_key_another_is_among_the_next_few(max_active_runs):
    spec = DagSpec("d", (TaskSpec("work", "", is_async=True),), max_active_runs=max_active_runs)
    simulation = Unloading(spec, slots=2)
    simulation.core.validate = lambda: None  # It visits every run.
    for _ in range(10_000):
        simulation.queue("large")
    simulation.tick()
    while simulation.core.has_work:
        simulation.tick()
    small, order = simulation.queue("small"), []
    while len(order) < 3:
        simulation.end(simulation.running[0], Succeeded())
        order += [each.workload.run.key for _ in "12" for each in simulation.tick()]
    assert small in order


def test_cancelled_runs_leave_nothing_behind_at_a_gate_that_stays_shut():
    simulation = Unloading(
        DagSpec("d", (TaskSpec("work", "", is_async=True),), max_active_runs=1), slots=1
    )
    simulation.queue(None)
    simulation.tick()
    kept = [simulation.queue(key) for key in "ab"]
    for number in range(300):
        simulation.cancel(simulation.queue(f"key {number}", delay=number % 2 * 1000))
    simulation.tick()
    assert len(simulation.dag.gate.turns) < 70
    assert [place.run for _, place in simulation.dag.gate.waiting()] == kept
