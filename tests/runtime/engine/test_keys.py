"""Runs with keys: their turns, their limits, conflicts, and debounce."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack
from itertools import pairwise

import pytest

from runtime import Client, Conflict, InvalidInput
from runtime.sdk import DAG, SignalSensor, task
from runtime.sdk.exceptions import DagDefinitionError
from tests.runtime.engine.helpers import Gate
from tests.support import eventually

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("patient")]


def recording(order, task_ids=("work",), task_options=None, **options):
    """A chain whose tasks note their run's id."""
    with DAG("d", **options) as dag:

        async def note(run_id=None):
            order.append(run_id)

        chain = [task(note, task_id=name, **task_options or {})() for name in task_ids]
        for above, below in pairwise(chain):
            above >> below
    return dag


def gated(gate, task_options=None, **options):
    with DAG("d", **options) as dag:
        gate.task("work", **task_options or {})
    return dag


async def trigger_all(rt, key, count):
    asked = (rt.trigger("d", key=key, run_id=f"{key}{n}") for n in range(count))
    return await asyncio.gather(*asked)


async def run_states(rt, **filters):
    return {run.run_id: run.state for run in await rt.list_runs("d", limit=1000, **filters)}


async def three_clients(stack, db, clock, leader):
    others = [await stack.enter_async_context(Client(db, clock=clock)) for _ in range(2)]
    return [leader, *others]


@pytest.mark.parametrize(
    ("of_dag", "of_task"),
    [({}, {}), ({"max_active_runs": 1}, {}), ({}, {"max_active_tis_per_dagrun": 1})],
    ids=["at a pool", "at the DAG", "with a limit in each run"],
)
async def test_a_small_key_is_not_held_up_by_a_large_one(start, of_dag, of_task):
    order = []
    async with start(recording(order, "abc", {"pool": "one"} | of_task, **of_dag)) as rt:
        await rt.set_pool("one", 0)
        await trigger_all(rt, "big", 200)
        small = await rt.trigger("d", key="small", run_id="small")
        await rt.set_pool("one", 1)
        await small.wait(60)
    assert order[:9].count("small") == 3


async def test_a_keys_backlog_does_not_stop_the_dags_own_schedule(start, clock):
    with DAG("d", schedule="30 * * * *", max_active_runs=4, max_active_runs_per_key=1) as dag:
        SignalSensor(task_id="wait", name="never")
    async with start(dag) as rt:
        await trigger_all(rt, "big", 10)
        before = len(await rt.list_runs(kind="scheduled"))
        await clock.advance(3600)
        assert len(await rt.list_runs(kind="scheduled", state="running")) == before + 1
        await clock.advance(10 * 3600)
        assert len(await rt.list_runs(kind="scheduled")) == 3


@pytest.mark.parametrize("key", ["ann", None])
async def test_a_task_reads_the_key_of_its_run(start, key):
    with DAG("d") as dag:

        @task
        async def read(dag_run=None):
            return dag_run.key

        dag.add_result(read())
    async with start(dag) as rt:
        assert await (await rt.trigger("d", key=key)).result(60) == key


async def test_keys_take_turns_and_each_keeps_its_order_over_a_restart(start):
    order = []
    dag = recording(order, task_options={"pool": "one"}, max_active_runs=1)
    async with start(dag) as rt:
        await rt.set_pool("one", 0)
        for key, count in (("first", 1), ("a", 3), ("b", 2), ("c", 1)):
            for n in range(count):
                await rt.trigger("d", key=key, run_id=f"{key}{n}")
        assert "Keys take turns" in await (await rt.get_run("d", "b0")).why()
    async with start(dag) as rt:
        await rt.set_pool("one", 1)
        await (await rt.get_run("d", "a2")).wait(60)
        assert list(await run_states(rt, key="b")) == ["b1", "b0"]
    assert order == ["first0", "a0", "b0", "c0", "a1", "b1", "a2"]


async def test_the_indexes_of_a_mapped_task_take_turns_with_other_keys(start):
    order = []
    with DAG("d") as dag:

        @task(pool="one")
        async def each(n, run_id=None):
            order.append(run_id)

        each.expand(n=list(range(20)))
    async with start(dag) as rt:
        await rt.set_pool("one", 0)
        runs = [await rt.trigger("d", key=key, run_id=key) for key in "ab"]
        assert (await rt.pool_usage())[0].queued == 40
        await rt.set_pool("one", 1)
        await asyncio.gather(*(run.wait(60) for run in runs))
    assert order == ["a", "b"] * 20


async def test_a_run_at_its_own_limit_holds_up_no_other_run_of_its_key(start):
    gate = Gate()
    with DAG("d") as dag:

        @task(max_active_tis_per_dagrun=2)
        async def each(n, run_id=None):
            await gate(run_id)

        each.expand(n=list(range(5)))
    async with start(dag) as rt:
        runs = await trigger_all(rt, "a", 3)
        await gate.holds(6)
        assert Counter(gate.entered) == {"a0": 2, "a1": 2, "a2": 2}
        assert "max_active_tis_per_dagrun" in await runs[0].why("each", 4)
        gate.open()
        await asyncio.gather(*(run.result(60) for run in runs))
    assert (len(gate.entered), gate.most) == (15, 6)


async def test_a_higher_priority_goes_before_the_turn_of_another_key(start):
    order = []
    with DAG("d") as dag:
        for name, weight in (("low", 1), ("high", 5)):

            async def note(name=name):
                order.append(name)

            task(note, task_id=name, pool="one", priority_weight=weight)()
    async with start(dag) as rt:
        await rt.set_pool("one", 0)
        runs = [*await trigger_all(rt, "a", 3), *await trigger_all(rt, "b", 1)]
        await rt.set_pool("one", 1)
        await asyncio.gather(*(run.wait(60) for run in runs))
    assert order == ["high"] * 4 + ["low"] * 4


async def test_a_key_has_only_so_many_runs_at_once_and_they_go_in_order(start, db, clock):
    gate = Gate()
    async with start(gated(gate, max_active_runs_per_key=1)) as rt, AsyncExitStack() as stack:
        clients = await three_clients(stack, db, clock, rt)
        runs = await asyncio.gather(*(each.trigger("d", key="a") for each in clients * 3))
        others = [await rt.trigger("d", key=key) for key in ("b", None, None)]
        await gate.holds(4)
        made = list(await run_states(rt, key="a"))[::-1]
        assert await (await rt.get_run("d", made[1])).why() == (
            "It waits for an earlier run with the key 'a': the DAG's max_active_runs_per_key is 1."
        )
        gate.open()
        await asyncio.gather(*(run.wait(60) for run in runs + others))
    assert [run_id for run_id, _ in gate.entered if run_id in made] == made


async def test_a_task_has_only_so_many_instances_for_a_key(start):
    gate = Gate()
    async with start(gated(gate, {"max_active_tis_per_key": 2})) as rt:
        runs = [*await trigger_all(rt, "a", 5), *await trigger_all(rt, "b", 3)]
        await gate.holds(4)
        assert "max_active_tis_per_key, for the key 'a' (2 of 2" in await runs[4].why()
        assert Counter(run_id[0] for run_id, _ in gate.entered) == {"a": 2, "b": 2}
        rt.session.leader.core.validate()
        gate.open()
        await asyncio.gather(*(run.wait(60) for run in runs))
    assert gate.most == 4


async def test_a_waiting_task_keeps_its_keys_limit_and_goes_on_past_those_in_line(start):
    with DAG("d") as dag:
        SignalSensor(task_id="wait", name="go", max_active_tis_per_key=1)
    async with start(dag) as rt:
        runs = [await rt.trigger("d", key="a") for _ in range(3)]
        await eventually(lambda: rt.list_waiting("d"))
        assert "max_active_tis_per_key" in await runs[1].why()
        await rt.signal("go")
        assert [(await run.wait(60)).state for run in runs] == ["success"] * 3


async def test_of_racing_triggers_one_wins_and_the_rest_are_rejected(start, db, clock):
    gate = Gate()
    async with start(gated(gate, on_key_conflict="reject")) as rt, AsyncExitStack() as stack:
        clients = await three_clients(stack, db, clock, rt)
        asked = (each.trigger("d", key=key) for each in clients * 3 for key in "ab")
        answers = await asyncio.gather(*asked, return_exceptions=True)
        runs = [each for each in answers if not isinstance(each, Conflict)]
        assert sorted(run.details.key for run in runs) == ["a", "b"]
        again = await rt.trigger("d", key=runs[0].details.key, run_id=runs[0].run_id)
        assert again.run_id == runs[0].run_id
        with pytest.raises(Conflict, match="rejects another run with the key 'a'"):
            await rt.trigger("d", key="a")
        gate.open()
        await asyncio.gather(*(run.wait(60) for run in runs))
        assert (await (await rt.trigger("d", key="a")).wait(60)).state == "success"


@pytest.mark.parametrize("most", [1, 2])
async def test_of_racing_triggers_the_last_replace_the_rest(start, db, clock, most):
    gate = Gate()
    dag = gated(gate, on_key_conflict="replace", max_active_runs_per_key=most)
    async with start(dag) as rt, AsyncExitStack() as stack:
        clients = await three_clients(stack, db, clock, rt)
        first, other = await rt.trigger("d", key="a"), await rt.trigger("d", key="b")
        await gate.holds(2)
        runs = await asyncio.gather(*(each.trigger("d", key="a") for each in clients * 3))
        gate.open()
        await asyncio.gather(*(run.wait(60) for run in (*runs, first, other)))
        states = list((await run_states(rt, key="a")).values())
    assert states == ["success"] * most + ["cancelled"] * (10 - most)
    assert other.state == "success"
    assert first.details.error.startswith("Replaced by the run")


async def test_racing_triggers_are_debounced_into_one_run_with_the_last_conf(start, db, clock):
    order = []
    async with start(recording(order)) as rt, AsyncExitStack() as stack:
        clients = await three_clients(stack, db, clock, rt)
        asked = (each.trigger("d", key="a", debounce=5) for each in clients * 3)
        assert len({run.run_id for run in await asyncio.gather(*asked)}) == 1
        other = await rt.trigger("d", key="b", debounce=5)
        for n, each in enumerate(clients):
            await clock.advance(4)
            run = await each.trigger("d", key="a", debounce=5, conf={"n": n})
        assert order == [other.run_id]
        assert "00:00:17+00:00, or longer if its key is triggered again" in await run.why()
    async with start(recording(order)) as rt:
        await rt.loaded()
        await clock.advance(4)
        assert len(order) == 1
        await clock.advance(1)
        assert (await rt.get_run("d", order[1])).conf == {"n": 2}
        assert (await rt.trigger("d", key="a", debounce=5)).run_id != run.run_id
        assert len(await run_states(rt, key="a")) == 2


async def test_the_rules_hold_with_no_scheduler(start, db, clock):
    order = []
    dag = recording(order, on_key_conflict="replace")
    async with start(dag) as rt:
        await rt.loaded()
    async with Client(db, clock=clock) as client:
        await client.trigger("d", key="a", run_id="old")
        await client.trigger("d", key="a", run_id="new", debounce=5)
        await client.trigger("d", key="a", debounce=5, conf={"n": 1})
        assert await run_states(client) == {"new": "queued", "old": "cancelled"}
    async with start(dag) as rt:
        await rt.loaded()
        await clock.advance(5)
        assert (order, (await rt.get_run("d", "new")).conf) == (["new"], {"n": 1})


async def test_unusable_arguments_are_refused_by_name(start):
    async with start(recording([])) as rt:
        for arguments, words in (
            ({"key": ""}, "The key ''"),
            ({"key": 42}, "The key 42"),
            ({"debounce": 5}, "Give a key"),
            ({"key": "a", "debounce": -1}, "debounce is -1"),
            ({"key": "a", "debounce": "5"}, "debounce: '5'"),
            ({"run_after": "soon"}, "run_after"),
        ):
            with pytest.raises(InvalidInput, match=words):
                await rt.trigger("d", **arguments)
        await rt.trigger("d", run_id="r", key="a")
        with pytest.raises(Conflict, match="with another key"):
            await rt.trigger("d", run_id="r", key="b")
    with pytest.raises(DagDefinitionError, match="Did you mean 'replace'"):
        recording([], on_key_conflict="replaces").compile()


async def test_of_triggers_that_race_for_a_new_run_id_one_gets_it(start):
    async with start(recording([])) as rt:
        [made] = await rt.list_dags()
        asked = (rt.trigger(made.dag_id, run_id="r", exist_ok=False) for _ in range(4))
        answers = await asyncio.gather(*asked, return_exceptions=True)
        assert sorted(type(each).__name__ for each in answers) == [*["Conflict"] * 3, "Run"]
