"""Random DAGs under random operations, stops and crashes: every run ends, and nothing leaks."""

import contextlib
import logging
import os
import random
from datetime import UTC, datetime

import pytest

from runtime import Client, Runtime
from runtime.errors import OperationError
from runtime.states import FINISHED
from runtime.stores.errors import LeaseLost
from runtime.testing import VirtualClock
from tests.runtime.engine.helpers import states
from tests.runtime.engine.random_dags import Builder, World

pytestmark = pytest.mark.slow

# For a longer search, set RANDOM_SEEDS to a range such as 100:500.
SEEDS = range(*map(int, os.environ.get("RANDOM_SEEDS", "0:6").split(":")))


class Driver:
    def __init__(self, db, faults, seed):
        self.db, self.faults = db, faults
        self.rng, self.world = random.Random(seed), World(seed)
        self.clock = VirtualClock("2030-01-01T00:00:00Z")
        self.triggered = 0

    async def start(self):
        self.world.is_stopping = False
        dag, slots = Builder(self.world).dag(), self.rng.choice([2, 50])
        self.rt = Runtime(self.db, [dag], clock=self.clock, shutdown_grace=0, loop_slots=slots)
        await self.rt.start()

    async def stop(self):
        self.world.is_stopping = True
        await self.rt.stop()

    async def restart(self):
        def crash(batch):
            raise LeaseLost("The test has pulled the plug.")

        self.faults.before = self.rng.choice([None, crash])
        await self.stop()
        self.faults.clear()
        await self.operate_from_afar()
        self.world.version += self.rng.random() < 0.2
        await self.start()

    async def operate_from_afar(self):
        async with Client(self.db, clock=self.clock) as client:
            for _ in range(self.rng.randint(0, 2)):
                await self.operate(client)

    async def step(self):
        if self.rng.random() < 0.6:
            await self.clock.advance(self.rng.choice([0, 3, 10, 30, 120]))
        if (roll := self.rng.random()) < 0.15:
            await self.restart()
        else:
            await (self.operate_from_afar() if roll < 0.2 else self.operate(self.rt))

    def moment(self, ago):
        return datetime.fromtimestamp(self.clock.now() - ago, UTC)

    async def operate(self, rt):
        rng, runs = self.rng, (await rt.list_runs("d", limit=4)).items
        with contextlib.suppress(OperationError):
            if runs and rng.random() < 0.7:
                await self.edit(rt, await rt.get_run("d", rng.choice(runs).run_id))
            else:
                await self.steer(rt)

    async def steer(self, rt):
        rng, roll = self.rng, self.rng.random()
        if roll < 0.5:
            self.triggered += 1
            date = rng.choice([None, self.moment(0), self.moment(rng.randint(0, 5000))])
            await rt.trigger("d", run_id=f"r{self.triggered}", logical_date=date)
        elif roll < 0.65:
            options = {"include_deferred": rng.random() < 0.5, "rate": rng.choice([None, 2])}
            await rt.set_pool("p", rng.randint(0, 3), per=20, **options)
        elif roll < 0.8:
            redo = rng.choice(["none", "failed", "all"])
            span = self.moment(2400), self.moment(0)
            await rt.backfill("d", *span, max_active_runs=rng.randint(1, 2), redo=redo)
        elif roll < 0.9:
            await rng.choice([rt.pause, rt.unpause])("d")
        else:
            for backfill in (await rt.list_backfills(limit=1)).items:
                await rt.cancel_backfill(backfill.id)

    async def edit(self, rt, run):
        rng, roll = self.rng, self.rng.random()
        target = rng.choice(await run.tasks())
        names = "d", run.run_id, target.task_id
        scope = {side: rng.random() < 0.3 for side in ("upstream", "downstream")}
        scope["map_index"] = rng.choice([None, target.map_index])
        await run.why(target.task_id, target.map_index)
        if roll < 0.1:
            await rt.upgrade("d", run.run_id)
        elif roll < 0.4:
            await rt.clear(*names, only_failed=rng.random() < 0.2, keep_version=roll < 0.2, **scope)
        elif roll < 0.5:
            await rt.clear("d", run.run_id, only_failed=rng.random() < 0.5)
        elif roll < 0.8:
            await rt.mark(*names, rng.choice(["success", "failed"]), **scope)
        else:
            await run.cancel()

    async def runs(self):
        views = (await self.rt.list_runs("d", limit=1000)).items
        return [await self.rt.get_run("d", view.run_id) for view in views]

    async def drain(self):
        """Let all runs end. Only a failed past or a hold may keep one back, and is put right."""
        for _ in range(40):
            await self.clock.advance(1000)
            runs = await self.runs()
            live = [run for run in runs if run.details.ended_at is None]
            reasons = [f"{run.run_id}: {await run.why()}" for run in live]
            if not live:
                return
            for run in live:
                if run.details.held:
                    await self.rt.upgrade("d", run.run_id)
            if any("depends_on_past" in reason for reason in reasons):
                for run in runs:
                    if run not in live:
                        await self.rt.mark("d", run.run_id, None, "success")
        pytest.fail("\n".join(reasons))

    async def check_history(self):
        for run in await self.runs():
            for task in await run.tasks() if run.details.started_at else ():
                assert task.state in FINISHED, (run, task)
                tries = [a.try_number for a in await run.attempts(task.task_id, task.map_index)]
                assert tries == list(range(1, task.try_number + 1)), (run, task)

    def check_nothing_is_held(self):
        core = self.rt.session.leader.core
        dag, placer = core.dags["d"], core.placer
        limits = [dag.code, dag.tasks, placer.crash_suspect_limit, *dag.task_limits.values()]
        limits += [each for pool in placer.pools.values() for each in (pool.slots, pool.rate)]
        limits += [each for e in placer.executors.values() for each in (e.tasks, e.checks)]
        assert [limit.name for limit in limits if limit.used] == []
        assert {(g.active, g.queued) for g in (dag.gate, *core.runs.backfills.values())} == {(0, 0)}
        assert not (core.dispatches.active or core.dispatches.holds or core.callbacks.pending)
        assert not (core.runs.live or core.runs.blocked or dag.automatic_runs)

    async def check_a_cleared_run_is_as_new(self):
        self.world.is_calm = True
        fresh = await self.rt.trigger("d", run_id="fresh", logical_date=None)
        await self.drain()
        version = (await fresh.refresh()).details.version
        for run in await self.runs():
            if run.details.version == version and run.logical_date is None:
                await self.rt.clear("d", run.run_id)
                await self.drain()
                assert await states(run) == await states(fresh), run
                assert (await run.refresh()).state == fresh.state


@pytest.mark.parametrize("seed", SEEDS)
async def test_every_run_ends_and_nothing_leaks(sqlite_db, faults, caplog, monkeypatch, seed):
    if seed % 2:  # As in a huge run, cascades then span ticks, and commands arrive among them.
        monkeypatch.setattr("runtime.core.core.BUDGET", 1)
    driver = Driver(sqlite_db, faults, seed)
    await driver.start()
    try:
        await driver.rt.set_pool("p", 2)
        await driver.rt.trigger("d", run_id="first", logical_date=None)
        for _ in range(40):
            await driver.step()
        await driver.rt.pause("d")
        await driver.rt.set_pool("p", 2)
        await driver.drain()
        await driver.check_history()
        await driver.check_a_cleared_run_is_as_new()
        driver.check_nothing_is_held()
    finally:
        await driver.stop()
    assert driver.world.faults == []
    assert [r for r in caplog.records if r.name == "runtime" and r.levelno >= logging.ERROR] == []
