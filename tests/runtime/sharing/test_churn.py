"""Three processes share a steady load, while one after another is stopped or killed."""

import asyncio
import random
import signal

import pytest

ROUNDS = 8
NUMBERS = list(range(6))


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
async def test_no_task_is_lost_or_runs_beside_its_copy_and_no_stop_cuts_one_off(machine, how):
    rng, runs, is_going = random.Random(1), [], True
    alive = [await machine.start() for _ in range(3)]

    async def keep_busy(lane):
        while is_going:
            runs.append(run := await machine.client.trigger("crowd", run_id=f"{lane}-{len(runs)}"))
            assert await machine.results(run) == NUMBERS

    async with asyncio.TaskGroup() as lanes:
        for lane in range(3):
            lanes.create_task(keep_busy(lane))
        for turn in range(ROUNDS):
            leader = await machine.leader()
            victim = leader if leader in alive and turn % 3 else rng.choice(alive)
            alive.remove(victim)
            victim.process.send_signal(how)
            alive.append(await machine.start())
            assert await victim.process.wait() == (0 if how == signal.SIGTERM else -how)
            # A fourth crash under one task would rightly fail it.
            await asyncio.gather(*(run.wait(timeout=90) for run in runs[-6:]))
        is_going = False

    assert not any(node.said("overlap") for node in machine.nodes)
    assert not any("Traceback" in node.log for node in machine.nodes)
    for run in runs:
        assert await run.xcom("work", key="part-0") == NUMBERS
        for n in NUMBERS if how == signal.SIGTERM else ():
            assert (await run.task("work", n)).try_number == 1
            lines = (await run.log("work", map_index=n)).splitlines()
            assert [line.split()[-1] for line in lines] == list("0123")
