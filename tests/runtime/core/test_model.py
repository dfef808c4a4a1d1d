"""Random DAGs, outcomes, restarts and clears, against a model that just walks the graph."""

import random
from collections import Counter

import pytest

from runtime.core.plan import DagIndex, closure
from runtime.sdk.spec import DagSpec, FixedLength, TaskSpec, XComLength
from runtime.sdk.workloads import Error, Failed, Succeeded, XCom
from runtime.stores.tables.runs import RUN, TASK
from tests.runtime.core.simulation import SOURCE, Simulation

OK, BAD = "success", {"failed", "upstream_failed"}

# No task is skipped by itself, and these rules skip nothing, so the order of events cannot matter.
RULES = {
    "all_success": lambda seen: not seen & BAD,
    "none_failed": lambda seen: not seen & BAD,
    "none_failed_min_one_success": lambda seen: not seen & BAD,
    "one_success": lambda seen: OK in seen,
    "all_done": lambda seen: True,
    "all_done_min_one_success": lambda seen: OK in seen,
}


def random_dag(rng):
    tasks, lengths = [], {}
    for number in range(rng.randint(1, 14)):
        name, earlier = f"t{number}", [task.task_id for task in tasks]
        upstream = set(rng.sample(earlier, rng.randint(0, min(3, number))))
        plain = [task.task_id for task in tasks if task.expand is None]
        rule, expand, group, kind = rng.choice(list(RULES)), None, None, rng.random()
        if kind < 0.2:
            expand = FixedLength(rng.randint(1, 4))
        elif kind < 0.4 and plain:
            expand, rule = XComLength(rng.choice(plain)), "all_success"
            upstream.add(expand.task_id)
        elif kind < 0.7:
            expand, group = FixedLength(3), "lane"
        lengths[name] = rng.randint(1, 4)
        options = {"expand": expand, "mapped_group": group, "retries": rng.randint(0, 2)}
        upstream = tuple(sorted(upstream))
        tasks.append(TaskSpec(name, "op", upstream, rule, is_async=True, retry_delay=2, **options))
    return DagSpec("d", tuple(tasks), max_active_tasks=rng.choice([None, 1, 3])), lengths


def model(spec, lengths, failures):
    """The state of each instance, given how often each fails before it succeeds."""
    states, groups = {}, {task.task_id: task.mapped_group for task in spec.tasks}
    for task in spec.tasks:
        if isinstance(task.expand, XComLength):
            indexes = range(lengths[task.expand.task_id])
        else:
            indexes = range(task.expand.length) if task.expand else [-1]
        for index in indexes:
            seen = {
                state
                for (other, at), state in states.items()
                if other in task.upstream
                if not (task.mapped_group and groups[other] == task.mapped_group and at != index)
            }
            if seen and not RULES[task.trigger_rule](seen):
                states[task.task_id, -1 if isinstance(task.expand, XComLength) else index] = (
                    "upstream_failed"
                )
            else:
                gives_up = failures[task.task_id, index] > task.retries
                states[task.task_id, index] = "failed" if gives_up else OK
    return states


def drive(simulation, rng, lengths, failures, restarts):
    failed = Counter()
    for _ in range(5000):
        if all(row.ended_at for row in simulation.rows(RUN)) and not simulation.core.runs.live:
            return
        finished = {
            (r.task_id, r.map_index) for r in simulation.rows(TASK) if r.state in {OK} | BAD
        }
        for dispatch in simulation.tick():
            assert (dispatch.workload.task_id, dispatch.workload.map_index) not in finished
        most = min(simulation.slots, simulation.spec.max_active_tasks or 99)
        assert len(simulation.running) <= most
        is_lost = restarts and rng.random() < 0.1
        for dispatch in rng.sample(simulation.running, rng.randint(0, len(simulation.running))):
            key = dispatch.workload.task_id, dispatch.workload.map_index
            if failed[key] < failures[key]:
                failed[key] += not is_lost
                simulation.end(dispatch, Failed(Error("Planned", "")))
            else:
                simulation.end(dispatch, Succeeded((XCom("return_value", b"", lengths[key[0]]),)))
        if is_lost:  # The outcomes that were just reported never reach the store.
            restarts -= 1
            simulation.restart()
    raise AssertionError("The run did not end.")


def check(simulation, expected):
    assert {(r.task_id, r.map_index): r.state for r in simulation.rows(TASK)} == expected
    inner = {name for task in simulation.spec.tasks for name in task.upstream}
    is_failed = any(state in BAD for (name, _), state in expected.items() if name not in inner)
    assert [row.state for row in simulation.rows(RUN)] == ["failed" if is_failed else OK]
    assert not simulation.core.dispatches.active
    assert simulation.dag.tasks.used == simulation.core.placer.executors["loop"].tasks.used == 0


@pytest.mark.parametrize("seeds", range(8))
def test_the_core_agrees_with_the_model_through_restarts_and_a_clear(seeds):
    for seed in range(100 * seeds, 100 * seeds + 100):
        rng = random.Random(seed)
        spec, lengths = random_dag(rng)
        keys = [(task.task_id, index) for task in spec.tasks for index in range(-1, 4)]
        failures = {key: rng.choice([0, 0, 0, 1, 2, 3]) for key in keys}
        simulation = Simulation(spec, slots=rng.choice([1, 2, 50]))
        simulation.trigger(1)
        drive(simulation, rng, lengths, failures, restarts=3)
        check(simulation, model(spec, lengths, failures))

        (row,) = simulation.rows(RUN)
        row.state, row.ended_at = "queued", None
        rebuild = simulation.rebuild(
            simulation.core.runs.add(simulation.dag, row, simulation.dag.plan)
        )
        for instances in rebuild.instances.values():
            for instance in instances.values():
                rebuild.clear(instance)
        rebuild.forget_map_lengths(())
        rebuild.reopen()
        rebuild.finish()
        simulation.tick()
        lengths = {name: rng.randint(1, 4) for name in lengths}
        failures = {key: rng.choice([0, 0, 0, 0, 3]) for key in keys}
        drive(simulation, rng, lengths, failures, restarts=3)
        check(simulation, model(spec, lengths, failures))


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
        plan = DagIndex(DagSpec("d", tuple(tasks)), 1, SOURCE)
        relatives = plan.parents if rule == "upstream" else lambda step: step.children
        for step in plan.steps.values():
            assert step.priority == sum(s.spec.priority_weight for s in closure([step], relatives))
