"""Waits and critical paths through mapped tasks, sensors, trigger rules and skipped tasks."""

import pytest

from runtime.queries.history import measuring
from runtime.sdk import DAG, durable, task, task_group
from runtime.testing import VirtualClock, sandbox
from tests.runtime.history.test_answers import spent

pytestmark = pytest.mark.anyio


@task
async def nap(seconds):
    await durable.sleep(seconds)
    return seconds


def named(task_id, **options):
    return nap.override(task_id=task_id, **options)


async def path_of(rt):
    path = await rt.critical_path("flow", "r")
    return [(step.task_id, step.map_index, spent(step)) for step in path.steps]


async def point(rt, task_id):
    [run] = (await rt.task_history("flow", task_id)).runs
    return run.instances, run.seconds, run.longest_seconds, run.waited_seconds


@pytest.mark.parametrize("large", [measuring.LARGE, 2], ids=["at once", "in pages"])
async def test_a_mapped_group_is_followed_by_index(large, monkeypatch):
    monkeypatch.setattr(measuring, "LARGE", large)
    with DAG("flow") as dag:

        @task
        async def second(first):
            await durable.sleep({10: 100, 20: 1, 30: 1}[first])

        @task_group
        def pair(seconds):
            second(named("first")(seconds))

        pair.expand(seconds=[30, 10, 20]) >> named("limited", max_active_tis_per_dag=1).expand(
            seconds=[2, 2, 2]
        )

    async with sandbox(dag, clock=(clock := VirtualClock())) as rt:
        await rt.trigger("flow", run_id="r")
        await clock.advance(50)
        begun = [("pair.first", 1, [("running", 10)]), ("pair.second", 1, [("running", 40)])]
        assert await path_of(rt) == begun
        await clock.advance(500)
        uncounted = await path_of(rt)
        assert await point(rt, "pair.first") == (3, 20, 30, 0)
        assert await point(rt, "pair.second") == (3, 34, 100, 0)
        assert await point(rt, "limited") == (3, 2, 2, 2)
        assert await path_of(rt) == uncounted
        assert uncounted == [
            begun[0],
            ("pair.second", 1, [("running", 100)]),
            ("limited", 2, [("waiting", 4), ("running", 2)]),
        ]


async def test_a_path_goes_by_trigger_rules_and_through_tasks_that_did_not_run():
    clock = VirtualClock()
    opens_at = clock.now() + 60
    with DAG("flow") as dag:

        @task.sensor(poke_interval=20, mode="reschedule")
        async def arrived():
            return clock.now() >= opens_at

        @task
        async def broken():
            await durable.sleep(7)
            raise ValueError("no")

        first = named("first_wins", trigger_rule="one_success")(3)
        [arrived(), named("slow")(65)] >> first
        first >> broken() >> named("never")(1) >> named("tidy", trigger_rule="all_done")(2)

    async with sandbox(dag, clock=clock) as rt:
        await rt.trigger("flow", run_id="r")
        await clock.advance(500)
        assert await path_of(rt) == [
            ("arrived", -1, [("sensing", 60)]),
            ("first_wins", -1, [("running", 3)]),
            ("broken", -1, [("running", 7)]),
            ("tidy", -1, [("running", 2)]),
        ]
        assert await point(rt, "first_wins") == (1, 3, 3, 0)
        assert await point(rt, "never") == (0, None, None, None)
