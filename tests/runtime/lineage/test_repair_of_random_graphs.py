"""After a repair, random graphs hold what a rebuild from nothing gives, and nothing else has run.

The model below knows only which slots of which DAGs each slot reads. `REPAIR_SEEDS=100-200` in the
environment plays those seeds in place of the usual ones. In the last phase the seed decides what
overtakes what, on the virtual clock. With `REPAIR_RACES=1` the machine's timing decides instead.
"""

import asyncio
import os
import random
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache

import pytest

from runtime import Runtime
from runtime.errors import Conflict
from runtime.sdk import (
    DAG,
    Asset,
    DayWindow,
    DependentSensor,
    ExternalTaskSensor,
    IdentityMapper,
    MonthWindow,
    PartitionedAssetTimetable,
    PythonOperator,
    RollupMapper,
    StartOfDayMapper,
    StartOfMonthMapper,
    Upstream,
    durable,
)
from runtime.testing import VirtualClock

KEY = "%Y-%m-%dT%H:%M:%S"
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
FIRST, LAST = datetime(2030, 2, 1, tzinfo=UTC), datetime(2030, 3, 1, tzinfo=UTC)
TICKS = {
    "hourly": [LAST - HOUR * n for n in range(24, -1, -1)],
    "daily": [FIRST + DAY * n for n in range(29)],
    "monthly": [FIRST, LAST],
}
PERIODS = list(TICKS)
RACES = bool(os.environ.get("REPAIR_RACES"))


def day_of(moment):
    return moment.replace(hour=0)


def month_of(moment):
    return moment.replace(day=1, hour=0)


WINDOWS = {
    "last 2 hours": lambda own, other: own - 2 * HOUR <= other < own,
    "today": lambda own, other: day_of(other) == day_of(own),
    "yesterday": lambda own, other: day_of(other) == day_of(own) - DAY,
    "this month": lambda own, other: month_of(other) == month_of(own),
    "last month": lambda own, other: month_of(other) == month_of(month_of(own) - DAY),
}
ROLLUPS = {
    ("hourly", "daily"): (StartOfDayMapper, DayWindow, day_of, 24),
    ("daily", "monthly"): (StartOfMonthMapper, MonthWindow, month_of, 28),
}


class Node:
    """A DAG, or a feed of events from outside. `reads` has the inputs of each of its slots."""

    def __init__(self, name, period, ticks):
        self.name, self.period, self.asset = name, period, Asset(f"s3://lake/{name}")
        self.reads = {tick: [] for tick in ticks}
        self.sensors, self.mappers = [], {}
        self.is_feed = self.repairs_itself = False

    def wait_for(self, other, chance):
        task_id = chance.choice([None, "work"])
        by_key = {"execution_date_fn": lambda _, partition_key: partition_key}
        if other.period == self.period and (self.mappers or chance.random() < 0.6):
            options = {"external_dag_id": other.name, "external_task_id": task_id}
            self.sensors.append((ExternalTaskSensor, options | (by_key if self.mappers else {})))
            holds = datetime.__eq__
        else:
            window = chance.choice(list(WINDOWS))
            on, holds = Upstream(other.name, task_id, window=window), WINDOWS[window]
            options = {"on": on, "wait_on_failure": chance.random() < 0.5}
            self.sensors.append((DependentSensor, options))
        for own, inputs in self.reads.items():
            inputs += [(other.name, tick) for tick in other.reads if holds(own, tick)]

    def take_partitions_of(self, other):
        self.mappers[other.asset], period_of, size = IdentityMapper(), lambda moment: moment, 1
        if other.period != self.period:
            mapper, window, period_of, size = ROLLUPS[other.period, self.period]
            self.mappers[other.asset] = RollupMapper(
                upstream_mapper=mapper(output_format=KEY), window=window()
            )
        for own in list(self.reads):
            inputs = [(other.name, tick) for tick in other.reads if period_of(tick) == own]
            self.reads[own] += inputs
            if len(inputs) < size:
                del self.reads[own]


class World:
    def __init__(self, seed):
        self.chance, self.nodes = random.Random(seed), {}
        self.raw, self.missing, self.outputs, self.ran = Counter(), set(), {}, []
        self.is_slow = False
        # Only a whole day or month can be rolled up, but a few ticks are much quicker.
        self.whole = self.chance.choice([["hourly"], ["daily"], ["hourly", "daily"], [], [], []])
        for number in range(self.chance.randint(6, 9)):
            period = self.chance.choice([*PERIODS, "daily"])
            period = self.whole[0] if self.whole and number == 1 else period
            ticks = TICKS[period] if period in self.whole else TICKS[period][-3:]
            self.add(Node(f"n{number}", period, ticks), number < 2)
        self.slots = [(node.name, tick) for node in self.nodes.values() for tick in node.reads]

    def add(self, node, is_source):
        chance, earlier = self.chance, list(self.nodes.values())
        dated = [other for other in earlier if not (other.mappers or other.is_feed)]
        periods = {node.period, *(each for each in self.whole if (each, node.period) in ROLLUPS)}
        fitting = [other for other in earlier if other.period in periods]
        if is_source:
            node.is_feed = bool(earlier) and chance.random() < 0.5
        elif fitting and chance.random() < 0.45:
            for other in chance.sample(fitting, min(len(fitting), chance.randint(1, 2))):
                node.take_partitions_of(other)
            if (alike := [o for o in dated if o.period == node.period]) and chance.random() < 0.4:
                node.wait_for(chance.choice(alike), chance)
        else:
            for other in chance.sample(dated, min(len(dated), chance.randint(1, 3))):
                node.wait_for(other, chance)
        self.nodes[node.name] = node

    def dag(self, node):
        async def work(logical_date=None, partition_key=None, outlet_events=None):
            tick = datetime.fromisoformat(f"{partition_key}Z") if node.mappers else logical_date
            if (node.name, tick) in self.missing:
                raise FileNotFoundError("It is late.")
            self.write((node.name, tick))
            if self.is_slow:
                await self.linger((node.name, tick))
            outlet_events[node.asset].add_partitions(f"{tick:{KEY}}")

        options = {"schedule": f"@{node.period}", "catchup": True, "end_date": LAST}
        options["start_date"] = min(node.reads, default=None)
        if node.mappers:
            options = {"schedule": PartitionedAssetTimetable(list(node.mappers), node.mappers)}
        options |= {"max_active_runs": 40, "auto_repair": node.repairs_itself}
        with DAG(node.name, project=node.name, **options) as dag:
            last = PythonOperator(task_id="work", python_callable=work, outlets=[node.asset])
            for number, (sensor, arguments) in enumerate(node.sensors):
                sensor(task_id=f"wait_{number}", timeout=100 * DAY, **arguments) >> last
        return dag

    async def linger(self, slot):
        """It draws from no shared generator, or the order of tasks would change the story."""
        turns = random.Random(f"{slot} {self.raw[slot]}").choice([0, 5, 200])
        if RACES:
            for _ in range(turns):
                await asyncio.sleep(0)
        elif turns:
            await durable.sleep(turns / 1000)

    def reads(self, slot):
        return self.nodes[slot[0]].reads[slot[1]]

    def write(self, slot):
        self.outputs[slot] = hash((self.raw[slot], *(self.outputs[s] for s in self.reads(slot))))
        self.ran.append(slot)

    def rebuilt(self):
        @cache
        def value(slot):
            return hash((self.raw[slot], *map(value, self.reads(slot))))

        return {slot: value(slot) for slot in self.slots}

    def stale(self):
        return {slot for slot, value in self.rebuilt().items() if self.outputs.get(slot) != value}

    async def deliver(self, rt, slot, how="clear"):
        """A feed's event, or a DAG's run done again."""
        node, tick = self.nodes[slot[0]], slot[1]
        key = f"{tick:{KEY}}"
        self.missing.discard(slot)
        if node.is_feed:
            self.write(slot)
            await rt.emit_asset_event(node.asset.uri, partition_key=key)
        elif how == "backfill":
            which = {"partition_keys": [key]} if node.mappers else {"since": tick, "until": tick}
            await rt.backfill(node.name, redo="all", **which)
        elif node.mappers:
            (newest,) = await rt.list_runs(node.name, partition_key=key, limit=1)
            await rt.clear(node.name, newest.run_id)
        else:
            await rt.clear(node.name, since=tick, until=tick, cascade=how == "cascade")


def slot_of(run):
    return run.dag_id, run.logical_date or datetime.fromisoformat(f"{run.partition_key}Z")


class Story:
    """One world on one database, over many lives of the scheduler."""

    def __init__(self, db, seed):
        self.db, self.world = db, World(seed)
        self.clock, self.chance = VirtualClock(LAST + 32 * DAY, patience=60), random.Random(seed)
        self.nodes = [node for node in self.world.nodes.values() if not node.is_feed]
        self.sources = [slot for slot in self.world.slots if slot[0] in ("n0", "n1")]

    def life(self, **settings):
        dags = [self.world.dag(node) for node in self.nodes]
        return Runtime(self.db, dags, clock=self.clock, **settings)

    async def let_it_run_a_little(self, rt):
        turns = self.chance.randint(1, 30)
        if self.world.is_slow and not RACES:
            return await self.clock.advance(turns / 200)
        for _ in range(turns):
            await rt.list_backfills()

    async def repair(self):
        """With restarts at whatever point it has reached. Return the slots that it listed."""
        world = self.world
        async with self.life() as rt:
            await self.clock.advance()
            world.ran.clear()
            found = await rt.stale()
            plan = await rt.repair(max_active_runs=self.chance.choice([1, 3, 16]))
            listed = {slot_of(run) for run in found.runs + found.under_way}
            assert set(map(slot_of, plan.runs + plan.left)) == listed
            assert [run for run in plan.left if not run.repair_id] == []
        for _ in range(self.chance.randint(0, 2)):
            async with self.life() as rt:
                await self.let_it_run_a_little(rt)
        async with self.life() as rt:
            await self.clock.advance()
            assert plan.id is None or (await rt.get_backfill(plan.id)).state == "success"
            assert world.stale() == set()
            assert (await rt.stale()).runs == []
        return listed

    async def some_inputs_come_late(self):
        world, late = self.world, self.chance.sample(self.sources, self.chance.randint(1, 3))
        world.missing.update(late)
        async with self.life() as rt:
            for slot in self.chance.sample(self.sources, len(self.sources)):
                if world.nodes[slot[0]].is_feed and slot not in late:
                    await world.deliver(rt, slot)
            await self.clock.advance()
            for slot in late:
                await world.deliver(rt, slot)
            await self.clock.advance()
            done = set(world.outputs)
        await self.repair()
        assert sorted(world.ran) == sorted(set(world.slots) - done)

    async def some_are_corrected(self):
        world, chance = self.world, self.chance
        async with self.life() as rt:
            for node in self.nodes:
                await (rt.pause if chance.random() < 0.6 else rt.unpause)(node.name)
            for slot in [*chance.sample(self.sources, 2), chance.choice(world.slots)]:
                world.raw[slot] += 1
                # A cleared run of a partition keeps its old events, and so may stay stale.
                may_clear = not world.nodes[slot[0]].mappers and chance.random() < 0.5
                await world.deliver(rt, slot, "clear" if may_clear else "backfill")
                await self.clock.advance()
            stale = world.stale()
        assert await self.repair() == stale
        assert sorted(world.ran) == sorted(stale)

    async def all_happens_at_once(self):
        """Corrections, failures, repairs, cancels, pauses and stops overtake one another."""
        world, chance = self.world, self.chance
        hot = [*chance.sample(self.sources, 2), *chance.sample(world.slots, 2)]
        world.is_slow = True
        for node in self.nodes:
            node.repairs_itself = chance.random() < 0.3
        for _ in range(2):
            world.missing = {slot for slot in world.slots if chance.random() < 0.05}
            async with self.life(shutdown_grace=chance.choice([0, 30])) as rt:
                await rt.loaded()
                await self.let_it_run_a_little(rt)
                for _ in range(chance.randint(4, 10)):
                    await self.meddle(rt, chance.choice(hot))
                    await self.let_it_run_a_little(rt)
        world.is_slow, world.missing = False, set()
        async with self.life() as rt:
            await self.clock.advance(DAY)
            for state in ("failed", "cancelled"):
                await self.clear_all_that_broke(rt, state)
            is_calm = not await rt.list_runs(state="running")
        listed = await self.repair()
        if is_calm:  # Otherwise the runs that were waiting have run too.
            assert sorted(world.ran) == sorted(listed)

    async def clear_all_that_broke(self, rt, state):
        """A run that broke by itself is not stale, and so is for a person to clear."""
        stale = {(run.dag_id, run.run_id) for run in (await rt.stale()).runs}
        for run in await rt.list_runs(state=state, limit=1000):
            if (run.dag_id, run.run_id) not in stale:
                await rt.clear(run.dag_id, run.run_id)
        await self.clock.advance()

    async def meddle(self, rt, slot):
        act = self.chance.choice(["correct"] * 4 + ["repair"] * 3 + ["cancel", "pause", "unpause"])
        if act == "correct":
            self.world.raw[slot] += 1
            await self.world.deliver(rt, slot, self.chance.choice(["clear", "clear", "cascade"]))
        elif act == "repair":
            await rt.repair(self.chance.choice([None, self.chance.choice(self.nodes).name]))
        elif act == "cancel":
            for view in await rt.list_backfills():
                with suppress(Conflict):  # It has ended.
                    await rt.cancel_backfill(view.id)
        else:
            await getattr(rt, act)(self.chance.choice(self.nodes).name)


async def play(db, seed):
    story = Story(db, seed)
    await story.some_inputs_come_late()
    await story.some_are_corrected()
    await story.all_happens_at_once()


FROM, _, TO = os.environ.get("REPAIR_SEEDS", "0-3").partition("-")


@pytest.mark.parametrize("seed", range(int(FROM), int(TO)))
async def test_a_repair_gives_what_a_rebuild_would_and_runs_nothing_else(sqlite_db, seed):
    await play(sqlite_db, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(TO), int(TO) + 2))
async def test_the_same_on_postgres(postgres_db, seed):
    await play(postgres_db, seed)
