"""`Core.validate` names a counter that is wrong."""

import pytest

from runtime.sdk.spec import DagSpec, FixedLength, TaskSpec
from runtime.sdk.workloads import Succeeded
from tests.runtime.core.simulation import Simulation


@pytest.fixture
def simulation():
    """`first` has one index ended, one running and one queued. `second` has ended none."""
    grouped = {"expand": FixedLength(3), "mapped_group": "g", "is_async": True}
    tasks = (
        TaskSpec("first", "op", **grouped),
        TaskSpec("other", "op", is_async=True, priority_weight=-9),
        TaskSpec("second", "op", ("first", "other"), **grouped),
    )
    simulation = Simulation(DagSpec("d", tasks), slots=1)
    simulation.trigger(1)
    simulation.end(*simulation.tick(), Succeeded())
    simulation.tick()
    return simulation


def subjects(simulation):
    run = simulation.core.runs.live[1]
    found = {task.indexed.task_id: task for task in run.tasks.values()}
    return found | {
        "run": run,
        "gate": run.gate,
        "slots": simulation.core.placer.executors["loop"].tasks,
        "undecided": found["second"].instances[0],
        "queued": found["other"].instances[-1],
    }


@pytest.mark.parametrize(
    ("subject", "counter"),
    [
        ("run", "open"),
        ("gate", "active"),
        ("gate", "queued"),
        ("slots", "used"),
        ("first", "open"),
        ("first", "cursor"),
        ("first", "ticket"),
        ("second", "waiting"),
        ("second", "same_index_waiting"),
        ("second", "prerequisites"),
        ("second", "expanded_upstreams"),
        ("second", "seen"),
        ("undecided", "heard"),
        ("queued", "ticket"),
    ],
)
def test_a_wrong_counter_is_named(simulation, subject, counter):
    wrong = subjects(simulation)[subject]
    setattr(wrong, counter, getattr(wrong, counter) + 1)
    with pytest.raises(AssertionError, match=counter):
        simulation.core.validate()


def test_an_instance_that_nothing_will_move_on_is_named(simulation):
    subjects(simulation)["queued"].ticket = 0
    with pytest.raises(AssertionError, match=r"task 'other', index -1 \(scheduled\): it is queued"):
        simulation.core.validate()


def test_a_frozen_run_may_be_half_rebuilt(simulation):
    simulation.core.frozen.freeze([1])
    rebuild = simulation.rebuild(simulation.core.runs.live[1])
    simulation.core.validate()
    rebuild.finish()
    simulation.core.frozen.thaw(1)
    simulation.core.validate()
    assert simulation.core.runs.live[1].open == 3
