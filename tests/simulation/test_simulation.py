"""The promises hold in simulated histories, and the simulation sees when they do not."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.scenario import Scenario, account, simulate

SEEDS = 200


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(first, marks=pytest.mark.slow) for first in range(50, SEEDS, 50))]
)
def test_the_promises_hold_in_simulated_histories(first):
    for seed in range(first, first + 50):
        world = simulate(seed).world
        if world.violations:
            pytest.fail(account(world), pytrace=False)


# For each fault, what its defences return once they are off, and the violation that follows.
DEFENCES = {
    "failover": ({"stores.lease.Lease._least_stored": 0}, ("lost", "value")),
    "cut": ({"engine.cut_off.CutOffGuard._must_stop": False}, "overlap"),
    "lost_reply": ({"session.session._identify": None}, "twice"),
    "delete_database": ({"stores.sqlite.identity.FileIdentity.check": None}, "lost"),
    "clock_jump": (
        {"clock.Clock._doubts": False, "engine.clock_steps.ClockSteps._is_ahead": False},
        "stuck: the schedule",
    ),
}


@pytest.mark.parametrize("fault", DEFENCES)
def test_the_simulation_finds_a_fault_whose_defence_is_off(monkeypatch, fault):
    defences, violation = DEFENCES[fault]

    def violates(seed):
        return any(each.startswith(violation) for each in simulate(seed).world.violations)

    seeds = (seed for seed in range(20 * SEEDS) if Scenario(seed).kinds == [fault])
    with monkeypatch.context() as patch:
        for name, answer in defences.items():
            patch.setattr(f"runtime.{name}", lambda *_, answer=answer: answer)
        seed = next(filter(violates, seeds), None)
    assert seed is not None
    assert not simulate(seed).world.violations


def test_a_seed_replays_its_history_in_another_process():
    seeds = range(20, 26)
    stories = "".join(account(simulate(seed).world) + "\n" for seed in seeds)
    code = (
        "from tests.simulation.scenario import account, simulate\n"
        f"for seed in {seeds}: print(account(simulate(seed).world))"
    )
    replayed = subprocess.check_output(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "random"},
        text=True,
    )
    assert " FAULT " in stories
    assert replayed == stories
