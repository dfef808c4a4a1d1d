"""Random DAGs that use every feature of the engine, with bodies that keep a ledger."""

import asyncio
import random
from datetime import timedelta

from runtime.sdk import (
    DAG,
    AirflowSkipException,
    BaseOperator,
    DeadlineAlert,
    DeadlineReference,
    EmptyOperator,
    TriggerRule,
    get_current_context,
    task,
    task_group,
)
from runtime.triggers import TimeDeltaTrigger

RULES = [rule.value for rule in TriggerRule if "setup" not in rule.value]


class World:
    """What the bodies do, and what they saw go wrong. Once calm, they all succeed at once."""

    def __init__(self, seed):
        self.seed, self.version = seed, 0
        self.is_calm = self.is_stopping = False
        self.inside = set()
        self.tries = set()
        self.faults = []

    def dice(self, ti, *more):
        return random.Random(f"{self.seed}{ti.task_id}{ti.map_index}{ti.try_number}{more}")

    async def work(self, ti, *, is_once=True):
        key, dice = (ti.run_id, ti.task_id, ti.map_index), self.dice(ti, ti.run_id[:33])
        is_once &= not self.version  # An edit may turn a sensor, which resumes, into a plain task.
        if key in self.inside or (is_once and (key, ti.try_number) in self.tries):
            self.faults.append(f"Try {ti.try_number} of {key} overlaps or repeats another.")
        self.tries.add((key, ti.try_number))
        if self.is_calm:
            return
        self.inside.add(key)
        try:
            await nap(dice.choice([0, 0, 5, 20, 90]))
        except asyncio.CancelledError:
            await nap(0 if self.is_stopping else dice.choice([0, 7]))
            raise
        finally:
            self.inside.discard(key)
        if (roll := dice.random()) < 0.25:
            raise ValueError("bad luck") if roll < 0.2 else AirflowSkipException()


async def nap(seconds):
    channel = get_current_context().runtime.channel
    await channel.sleep_until(channel.now() + seconds)


async def callback(context):
    pass


class Defers(BaseOperator):
    def __init__(self, world, **options):
        super().__init__(**options)
        self.work = world.work

    async def execute(self, context):
        await self.work(context["ti"], is_once=False)
        self.defer(trigger=TimeDeltaTrigger(timedelta(seconds=30)), method_name="woke")

    async def woke(self, context, event):
        await self.work(context["ti"], is_once=False)


def some(rng, chance, **choices):
    return {name: rng.choice(among) for name, among in choices.items() if rng.random() < chance}


def seconds(*spans):
    return [timedelta(seconds=span) for span in spans]


class Builder:
    def __init__(self, world):
        self.world, self.rng = world, random.Random(f"{world.seed} {world.version}")
        self.count, self.is_in_group = 0, False

    def dag(self):
        rng = self.rng
        options = some(
            rng,
            0.25,
            max_active_runs=[1, 2],
            max_active_tasks=[1, 3],
            dagrun_timeout=seconds(150),
            on_failure_callback=[callback],
            deadline=[DeadlineAlert(DeadlineReference.DAGRUN_QUEUED_AT, *seconds(60), callback)],
        )
        self.is_strict = rng.random() < 0.2
        dates = {"start_date": "2029-12-31T23:00:00Z", "catchup": rng.random() < 0.2}
        with DAG("d", schedule="*/10 * * * *", fail_fast=self.is_strict, **dates | options) as made:
            self.wire([self.anything() for _ in range(rng.randint(2, 5))])
        return made

    def wire(self, parts):
        for position, part in enumerate(parts):
            for earlier in parts[:position]:
                if self.rng.random() < 0.45:
                    earlier >> part

    def options(self, rule=True):
        self.count += 1
        options = some(
            self.rng,
            0.15,
            retries=[1, 2],
            execution_timeout=seconds(15, 45),
            pool=["p"],
            max_active_tis_per_dag=[1, 2],
            max_active_tis_per_dagrun=[1],
            restart_if_interrupted=[False],
            on_retry_callback=[callback],
            on_failure_callback=[callback],
        )
        options |= some(self.rng, 0.04, depends_on_past=[True], wait_for_downstream=[True])
        options |= some(self.rng, 0.3 * (rule and not self.is_strict), trigger_rule=RULES)
        if self.is_in_group and options.get("trigger_rule") == "always":
            del options["trigger_rule"]
        return {"task_id": f"t{self.count}", "retry_delay": timedelta(seconds=25)} | options

    def anything(self):
        return self.rng.choice([self.single, self.single, self.mapped, self.group, self.guarded])()

    def single(self):
        return self.rng.choice([self.plain, self.plain, self.sensor, self.deferring, self.empty])()

    def body(self, rule=True):
        world = self.world

        async def plain(x=None, ti=None):
            await world.work(ti)
            return list(range(3 if world.is_calm else world.dice(ti).randint(0, 4)))

        return task(plain, **self.options(rule))

    def plain(self):
        return self.body()()

    def empty(self):
        return EmptyOperator(**self.options())

    def deferring(self):
        return Defers(world=self.world, **self.options())

    def sensor(self):
        world = self.world

        async def holds(ti=None):
            await world.work(ti, is_once=False)
            return (
                world.is_calm
                or world.dice(ti, get_current_context().runtime.channel.now()).random() < 0.4
            )

        options = some(self.rng, 0.3, mode=["poke"], soft_fail=[True]) | self.options()
        return task.sensor(holds, poke_interval=20, timeout=100, **options)()

    def items(self):
        return [1, 2, 3] if self.rng.random() < 0.3 else self.body(rule=False)()

    def mapped(self):
        items = self.items()
        if self.rng.random() < 0.3:
            items = self.body(rule=False).expand(x=items)
        return self.body(rule=False).expand(x=items)

    def group(self):
        @task_group(group_id=f"g{self.count}")
        def lanes(x):
            self.is_in_group = True
            inner = [self.rng.choice([self.single, self.single, self.guarded]) for _ in range(2)]
            self.wire([self.body(rule=False)(x), *(make() for make in inner)])
            self.is_in_group = False

        return lanes.expand(x=self.items())

    def guarded(self):
        up, work, down = self.body(rule=False)(), self.body(rule=False)(), self.body(rule=False)()
        up >> work >> down.as_teardown(setups=up)
        return work
