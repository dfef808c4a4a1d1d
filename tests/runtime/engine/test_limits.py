"""Slots, pools, priorities and the limits of DAGs and tasks."""

from datetime import timedelta

import pytest

from runtime.sdk import DAG, BaseOperator, task, task_group
from runtime.sdk.exceptions import AirflowRescheduleException
from runtime.triggers import TimeDeltaTrigger
from tests.runtime.engine.helpers import Gate, reaches


def quick(dag_id="quick"):
    @task
    async def one():
        return 1

    with DAG(dag_id) as pipeline:
        pipeline.add_result(one())
    return pipeline


async def test_blocked_work_does_not_hide_work_that_can_run(start):
    gate = Gate()

    @task(priority_weight=1000)
    async def each(x):
        await gate()

    with DAG("big", max_active_tasks=1) as big:
        each.expand(x=list(range(1000)))
    async with start(big, quick(), loop_slots=2) as rt:
        run = await rt.trigger("big")
        assert await (await rt.trigger("quick")).result() == 1
        assert "max_active_tasks (1 of 1" in await run.why("each", 5)
        assert gate.most == 1


async def test_higher_priority_goes_first_then_older(start):
    order = []

    @task(weight_rule="absolute")
    async def note(ti=None):
        order.append(ti.task_id)

    with DAG("d") as pipeline:
        for name, weight in {"a": 1, "b": 9, "c": 1, "d": 5}.items():
            note.override(task_id=name, priority_weight=weight)()
    async with start(pipeline, loop_slots=1) as rt:
        await (await rt.trigger("d")).result()
    assert order == ["b", "d", "a", "c"]


async def test_a_pool_is_waited_for_and_a_small_task_passes_a_large_one(start):
    gate = Gate()
    with DAG("d", default_args={"pool": "db"}) as pipeline:
        gate.task("first", pool_slots=2, priority_weight=3)
        gate.task("large", pool_slots=2, priority_weight=2)
        gate.task("small")
    async with start(pipeline) as rt:
        run = await rt.trigger("d", run_id="r")
        assert "'db', which does not exist" in await run.why("small")
        await rt.set_pool("db", 3)
        await gate.holds(2)
        assert gate.entered == [("r", "first"), ("r", "small")]
        assert "(3 of 3 in use, 2 needed)" in await run.why("large")
        gate.open()
        await run.result()


async def test_a_rate_limit_spreads_starts(start, clock):
    started = []

    @task(pool="api")
    async def call(x):
        started.append(clock.now())

    with DAG("d") as pipeline:
        call.expand(x=list(range(5)))
    async with start(pipeline) as rt:
        await rt.set_pool("api", 10, rate=2, per=60)
        await rt.trigger("d")
        await clock.advance(600)
    assert [moment - started[0] for moment in started] == [0, 0, 60, 60, 120]


async def test_a_rate_limit_holds_across_restarts(start, clock):
    started = []

    @task(pool="api")
    async def call(x):
        started.append(clock.now())

    with DAG("d") as pipeline:
        call.expand(x=list(range(5)))
    async with start(pipeline) as rt:
        await rt.set_pool("api", 10, rate=2, per=60)
        await rt.trigger("d")
        await clock.advance(10)
    for _ in range(3):
        async with start(pipeline):
            await clock.advance(40)
    assert [moment - started[0] for moment in started] == [0, 0, 60, 60, 120]


@pytest.mark.parametrize("per", [20, 90])
@pytest.mark.parametrize("is_deleted", [False, True])
async def test_a_changed_rate_applies_to_earlier_starts(start, clock, per, is_deleted):
    started = []

    @task(pool="api")
    async def call(x):
        started.append(clock.now())

    with DAG("d") as pipeline:
        call.expand(x=[1, 2, 3])
    async with start(pipeline) as rt:
        await rt.set_pool("api", 10, rate=1, per=60)
        await rt.trigger("d")
        await clock.advance(10)
        if is_deleted:
            await rt.delete_pool("api")
        await rt.set_pool("api", 10, rate=1, per=per)
        await clock.advance(200)
    assert [moment - started[0] for moment in started] == [0, per, 2 * per]


class Naps(BaseOperator):
    async def execute(self, context):
        self.defer(trigger=TimeDeltaTrigger(timedelta(hours=1)), method_name="woke")

    async def woke(self, context, event):
        return "rested"


@pytest.mark.parametrize(
    ("options", "include_deferred", "waiting"),
    [
        ({"max_active_tis_per_dag": 1}, False, 1),
        ({"pool": "p"}, True, 1),
        ({"pool": "p"}, False, 3),
    ],
)
async def test_a_deferred_task_counts_where_it_should(
    start, clock, options, include_deferred, waiting
):
    with DAG("d") as pipeline:
        Naps(task_id="nap", **options)
    async with start(pipeline, loop_slots=1) as rt:
        await rt.set_pool("p", 1, include_deferred=include_deferred)
        names = [(await rt.trigger("d")).run_id for _ in range(3)]
        await clock.advance(1)
    async with start(pipeline, quick(), loop_slots=1) as rt:
        runs = [await rt.get_run("d", name) for name in names]
        assert await (await rt.trigger("quick")).result() == 1
        assert [(await run.task("nap")).state for run in runs].count("deferred") == waiting
        await clock.advance(3 * 3600)
        assert [await run.xcom("nap") for run in runs] == ["rested"] * 3


async def test_the_limit_per_run_holds_for_a_mapped_task(start):
    gate = Gate()

    @task(max_active_tis_per_dagrun=2)
    async def each(x):
        await gate()

    with DAG("d") as pipeline:
        each.expand(x=list(range(9)))
    async with start(pipeline) as rt:
        runs = await rt.trigger("d"), await rt.trigger("d")
        await gate.holds(4)
        gate.open()
        for run in runs:
            await run.result()
    assert gate.most == 4


async def test_waiting_sensors_hold_no_slot_and_a_false_check_writes_nothing(start, clock, faults):
    checks, is_ready = [], []

    @task.sensor(poke_interval=10)
    async def ready(x):
        checks.append(x)
        return bool(is_ready)

    with DAG("d") as pipeline:
        ready.expand(x=list(range(1000)))
    async with start(pipeline, quick(), loop_slots=1) as rt:
        run = await rt.trigger("d")
        await reaches(run, "ready", "up_for_reschedule", 999)
        assert await (await rt.trigger("quick")).result() == 1
        await clock.advance()
        commits = faults.commits
        await clock.advance(30)
        assert (len(checks), faults.commits) == (4000, commits)
        is_ready.append(True)
        await clock.advance(10)
        assert (await run.refresh()).state == "success"


async def test_a_task_that_reschedules_after_a_deferral_begins_again(start, clock):
    calls = []

    class NapsTwice(Naps):
        async def execute(self, context):
            calls.append("execute")
            await super().execute(context)

        async def woke(self, context, event):
            calls.append("woke")
            if calls.count("woke") == 1:
                raise AirflowRescheduleException(clock.now() + 60)

    with DAG("d") as pipeline:
        NapsTwice(task_id="nap")
    async with start(pipeline) as rt:
        run = await rt.trigger("d")
        await clock.advance(3 * 3600)
        assert (await run.refresh()).state == "success"
    assert calls == ["execute", "woke", "execute", "woke"]


async def test_a_hung_check_holds_up_no_other_and_times_out(start, clock):
    gate = Gate()

    @task.sensor(poke_interval=10, timeout=60)
    async def ready(hangs):
        return not hangs or await gate()

    with DAG("d") as pipeline:
        ready.expand(hangs=[True, False])
    async with start(pipeline, loop_slots=1) as rt:
        run = await rt.trigger("d")
        await reaches(run, "ready", "success", 1)
        await clock.advance(70)
        assert "timeout of 60 s" in (await run.task("ready", 0)).error


async def test_a_mapped_group_finishes_the_indexes_it_has_begun_first(start):
    order = []

    @task
    async def note(x, name):
        order.append(f"{name}{x}")
        return x

    @task_group
    def lane(x):
        note(note(x, "a"), "b")

    with DAG("d") as pipeline:
        lane.expand(x=[1, 2, 3])
    async with start(pipeline, loop_slots=1) as rt:
        await (await rt.trigger("d")).result()
    assert order == ["a1", "b1", "a2", "b2", "a3", "b3"]
