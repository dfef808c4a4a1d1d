"""Random DAGs, outcomes, restarts, clears and marks, against a model that just walks the graph.

The simulation calls `Core.validate` after each step.
"""

import random
from itertools import permutations

import pytest

from runtime.commands import Selection
from runtime.core.dag_index import DagIndex, closure
from runtime.core.selection import StoredRun, freed_by_success, to_clear
from runtime.sdk.spec import DagSpec, TaskSpec, XComLength
from runtime.sdk.workloads import Error, Failed, Skipped, Succeeded, XCom
from runtime.stores.tables.runs import EXPANSION, RUN, TASK
from tests.runtime.core.random_dags import random_dag, sources
from tests.runtime.core.reference import EAGER, ENDED, FAILED, OK, SKIPPED, Reference
from tests.runtime.core.simulation import SOURCE, Simulation


class Scenario:
    """One run of a random DAG. It plays the tasks, and the operator who edits the run."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.spec = random_dag(rng)
        self.reference = Reference(self.spec)
        self.tasks = self.reference.tasks
        self.sources = {name for task in self.spec.tasks for name in sources(task.expand)}
        self.simulation = Simulation(self.spec, slots=rng.choice([1, 2, 50]))
        self.standing = set()  # The setup instances whose work no teardown has undone.
        self.ends, self.turned_down, self.committed = {}, {}, {}
        self.is_cancelled = False
        self.draw_lengths()
        self.draw_outcomes([(name, index) for name in self.tasks for index in range(-1, 3)])
        self.simulation.trigger(1)

    def draw_lengths(self):
        self.lengths = {name: self.rng.choice([0, 1, 2, 2, 3, 3]) for name in self.tasks}

    def draw_outcomes(self, keys):
        rng = self.rng
        for key in keys:
            task = self.tasks[key[0]]
            self.ends[key] = rng.choice([OK] * 10 + [FAILED, SKIPPED])
            is_branch = (task.mapped_group or not task.expand) and rng.random() < 0.15
            self.turned_down[key] = tuple(
                below.task_id
                for below in self.spec.tasks
                if is_branch and key[0] in below.upstream and rng.random() < 0.6
                if below.trigger_rule not in EAGER and not below.is_teardown
            )

    def rows(self):
        return {(row.task_id, row.map_index): row for row in self.simulation.rows(TASK)}

    def states(self):
        return {key: row.state for key, row in self.rows().items()}

    def drive(self, restarts=2, clears=0, cancels=False):
        simulation, rng = self.simulation, self.rng
        for _ in range(2000):
            self.tick()
            if not simulation.core.runs.live:
                return
            assert len(simulation.running) <= min(
                simulation.slots, self.spec.max_active_tasks or 99
            )
            if clears and rng.random() < 0.15:
                clears -= 1
                self.clear(task_ids=(rng.choice(list(self.tasks)),), downstream=True)
                continue
            if cancels and rng.random() < 0.2:
                cancels = False
                self.cancel()
                continue
            for dispatch in rng.sample(simulation.running, rng.randint(0, len(simulation.running))):
                simulation.end(dispatch, self.outcome(dispatch.workload))
            if restarts and rng.random() < 0.1:  # The outcomes just reported never reach the store.
                restarts -= 1
                simulation.restart()
        raise AssertionError("The run did not end.")

    def outcome(self, workload):
        key = workload.task_id, workload.map_index
        may_retry = workload.try_number <= workload.max_tries
        if self.ends[key] == FAILED or (may_retry and self.rng.random() < 0.3):
            return Failed(Error("Planned", ""))
        if self.ends[key] == SKIPPED:
            return Skipped("")
        value = XCom("return_value", b"", self.lengths[key[0]])
        return Succeeded((value,), skip=self.turned_down[key])

    def tick(self):
        """No work starts without its setups, and no teardown before the work has ended."""
        starts = self.simulation.tick()
        reference, before, states = self.reference, self.committed, self.states()
        self.committed = dict(states)
        self.standing |= {key for key in states if states[key] == OK and before.get(key) != OK}
        for key in ((start.workload.task_id, start.workload.map_index) for start in starts):
            assert before.get(key) not in ENDED
            assert self.tasks[key[0]].is_teardown or not self.is_cancelled
            if before.get(key) == "running":  # A restart goes on with what had begun.
                continue
            for setup in reference.setups_of(key[0]):
                needed = reference.relevant(states, key, [setup])
                assert needed and all(states[each] == OK for each in needed), (key, setup)
                assert self.standing.issuperset(needed), (key, setup)
            for setup, (teardown, work) in reference.scopes.items():
                if teardown == key[0]:
                    for name in work:
                        seen = reference.seen(states, key, [name])
                        assert seen and seen <= ENDED, (key, name)
                    self.standing.difference_update(reference.relevant(states, key, [setup]))

    def check_end(self, kept=None):
        """Each instance is as the model allows, but for those that an edit had to leave alone."""
        simulation, rows, states = self.simulation, self.rows(), self.states()
        turned_down = {key: self.turned_down[key] for key in states if states[key] == OK}
        for key, row in rows.items():
            if kept and key in kept:
                assert row == kept[key]
                continue
            allowed = self.reference.allowed(states, key, self.ends[key], turned_down)
            for source in sources(self.tasks[key[0]].expand) if key[1] == -1 else ():
                if states[source, -1] == OK and not self.lengths[source]:
                    allowed.add(SKIPPED)
            assert row.state in allowed, key
        for name, task in self.tasks.items():
            indexes = sorted(index for task_id, index in rows if task_id == name)
            if task.expand is None or indexes == [-1]:
                assert indexes == [-1]
            elif source := sources(task.expand):
                assert indexes and indexes == list(range(self.lengths[source[0]]))
            else:
                assert indexes == list(range(task.expand.length))
        assert [row.state for row in simulation.rows(RUN)] == [self.reference.run_state(states)]

    def cancel(self):
        core = self.simulation.core
        core.runs.halt(core.runs.live[1], "cancelled", "Planned")
        core.validate()
        self.is_cancelled = True

    def stored(self):
        simulation = self.simulation
        (row,) = simulation.rows(RUN)
        return StoredRun(
            row, simulation.dag_index, simulation.rows(TASK), simulation.rows(EXPANSION)
        )

    def clear(self, **selection):
        return self.edit(to_clear(self.stored(), Selection("d", **selection)))

    def edit(self, cleared, marked=()):
        self.simulation.edit(cleared, marked)
        keys = [(task.task_id, index) for task, index in cleared]
        self.committed |= dict.fromkeys(keys, "none")
        return keys

    def clear_part(self):
        """Clear one task or one index, with or without what is above and below."""
        rng, before = self.rng, self.rows()
        name, index = rng.choice(sorted(before))
        flags = {flag: rng.random() < 0.3 for flag in ("upstream", "downstream", "only_failed")}
        map_index = index if index >= 0 and rng.random() < 0.7 else None
        cleared = self.clear(task_ids=(name,), map_index=map_index, **flags)
        self.draw_outcomes(key for key in cleared if key[0] not in self.sources)
        return {key: row for key, row in before.items() if key not in cleared}

    def mark_a_failure(self):
        before, stored = self.rows(), self.stored()
        failed = [
            k for k, row in before.items() if row.state == FAILED and k[0] not in self.sources
        ]
        if not failed:
            return before
        key = self.rng.choice(sorted(failed))
        marked = [(stored.dag_index.tasks[key[0]], key[1])]
        freed = self.edit(freed_by_success(stored, marked), marked)
        self.ends[key], self.turned_down[key] = OK, ()
        self.tick()
        return {k: row for k, row in before.items() if k not in freed} | {key: self.rows()[key]}


def play(seed):
    scenario = Scenario(seed)
    scenario.drive(clears=seed % 3)
    scenario.check_end()
    for edit in (scenario.mark_a_failure, scenario.clear_part, scenario.clear_part):
        kept = edit()
        scenario.drive(restarts=1)
        scenario.check_end(kept)
    scenario.clear()
    scenario.draw_lengths()
    scenario.draw_outcomes(list(scenario.ends))
    scenario.drive(restarts=1)
    scenario.check_end()


@pytest.mark.parametrize("first", range(0, 200, 25))
def test_the_core_agrees_with_the_model_through_restarts_clears_and_marks(first):
    for seed in range(first, first + 25):
        try:
            play(seed)
        except AssertionError as error:
            error.add_note(f"Seed {seed}")
            raise


def test_a_cancelled_run_tears_down_all_that_it_set_up():
    for seed in range(100):
        scenario = Scenario(seed)
        scenario.drive(cancels=True)
        states, reference = scenario.states(), scenario.reference
        assert set(states.values()) <= ENDED, seed
        for key in (key for key, state in states.items() if state == OK):
            if teardown := reference.scopes.get(key[0], [None])[0]:
                rows = [
                    scenario.rows()[each] for each in reference.relevant(states, key, [teardown])
                ]
                assert rows and all(row.try_number for row in rows), (seed, key)


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("in_one_tick", [False, True])
def test_timing_does_not_decide_whether_a_skipped_task_in_a_group_expands(order, in_one_tick):
    grouped = {"expand": XComLength("items"), "mapped_group": "g", "is_async": True}
    tasks = (
        TaskSpec("items", "op", is_async=True),
        TaskSpec("outside", "op", ("items",), is_async=True),
        TaskSpec("first", "op", ("items",), **grouped),
        TaskSpec("second", "op", ("first", "outside"), **grouped),
    )
    simulation = Simulation(DagSpec("d", tasks), slots=9)
    simulation.trigger(1)
    simulation.end(*simulation.tick(), Succeeded((XCom("return_value", b"", 2),)))
    started = simulation.tick()
    for dispatch in (started[place] for place in order):
        is_outside = dispatch.workload.task_id == "outside"
        simulation.end(dispatch, Skipped("") if is_outside else Succeeded())
        if not in_one_tick:
            simulation.tick()
    simulation.tick()
    rows = [row for row in simulation.rows(TASK) if row.task_id == "second"]
    assert [(row.map_index, row.state) for row in rows] == [(-1, SKIPPED)]


@pytest.mark.parametrize("rule", ["downstream", "upstream"])
def test_a_priority_counts_each_relative_once(rule):
    for seed in range(200):
        rng = random.Random(seed)
        tasks = [
            TaskSpec(
                str(n),
                "op",
                tuple(map(str, rng.sample(range(n), rng.randint(0, min(n, 3))))),
                priority_weight=rng.choice([1, 1, 0, 5, -2]),
                weight_rule=rule,
            )
            for n in range(15)
        ]
        dag_index = DagIndex(DagSpec("d", tuple(tasks)), 1, SOURCE)
        relatives = dag_index.parents if rule == "upstream" else lambda task: task.children
        for task in dag_index.tasks.values():
            assert task.priority == sum(s.spec.priority_weight for s in closure([task], relatives))
