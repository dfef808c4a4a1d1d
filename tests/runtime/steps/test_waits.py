"""What becomes of signals, children and records as a durable body waits, moves and is cleaned."""

import asyncio
import time

import pytest

from runtime import Client, Runtime
from runtime.errors import Conflict, RunFailed
from runtime.sdk import DAG, durable, result, step, task
from runtime.stores.care import clean
from runtime.stores.database import connect
from runtime.stores.tables.steps import SIGNAL_QUEUE
from runtime.testing import VirtualClock, sandbox
from tests.runtime.steps.bodies import dag_of, echo, send, until_deferred
from tests.support import eventually


async def test_a_signal_taken_for_a_receive_that_was_just_cancelled_is_the_next_one(db, faults):
    receives = []

    async def body():
        receives.append(asyncio.create_task(durable.receive("go")))
        await asyncio.wait(receives)
        return receives[0].cancelled(), await durable.receive("go"), await durable.receive("go")

    def cancel_as_it_takes(batch):
        if any(table is SIGNAL_QUEUE for table, _ in batch.deletes):
            faults.clear()
            receives[0].cancel()

    async with Runtime(db, [dag_of(body)]) as rt:
        await rt.loaded()
        for payload in "ab":
            await rt.signal("go", payload, dag_id="d", run_id="r")
        faults.before = cancel_as_it_takes
        assert await (await rt.trigger("d", run_id="r")).result(30) == (True, "a", "b")


async def test_a_record_is_replayed_under_another_executor(sqlite_db):
    ran = []

    @step
    async def charge():
        ran.append(1)
        return len(ran)

    async def body():
        return await charge(), await durable.receive("go"), await charge()

    async with Runtime(sqlite_db, [dag_of(body)]) as rt:
        await until_deferred(await rt.trigger("d", run_id="r"))
    async with Runtime(sqlite_db, [dag_of(body, executor="thread")]) as rt:
        await rt.loaded()
        await rt.upgrade("d", "r")
        await send(rt, run := await rt.get_run("d", "r"), "a")
        assert await run.result(30) == (1, "a", 2)


@pytest.mark.parametrize("is_async", [True, False])
async def test_an_upgraded_body_gives_up_the_waits_that_its_new_code_lacks(sqlite_db, is_async):
    async def old():
        await asyncio.gather(durable.receive("typo"), durable.call("c", {"waits": True}))

    async def new():
        return await durable.receive("go")

    def plain():
        return durable.blocking.receive("go")

    child = dag_of(echo, "c")
    async with Runtime(sqlite_db, [dag_of(old), child]) as rt:
        await until_deferred(await rt.trigger("d", run_id="r"))
    async with Runtime(sqlite_db, [dag_of(new if is_async else plain), child]) as rt:
        await rt.loaded()
        assert (await rt.upgrade("d", "r")).kept == {"t": 1}
        await until_deferred(run := await rt.get_run("d", "r"), "'go'")
        assert [each.name for each in await run.list_questions("t")] == ["go"]
        assert [each.run.state for each in await run.list_children("t")] == ["cancelled"]
        await run.answer("t", "a")
        assert await run.result(30) == "a"


async def test_each_index_of_a_mapped_task_has_its_own_record_and_its_own_signal():
    keys = []

    @step
    async def reserve():
        keys.append(durable.idempotency_key())

    with DAG("d") as dag:

        @result
        @task
        async def t(number):
            await reserve()
            return await durable.receive("go")

        t.expand(number=list(range(5)))
    async with sandbox(dag) as rt:
        run = await rt.trigger("d")
        for payload in range(5):
            await send(rt, run, payload)
        assert sorted(await run.result(30)) == [0, 1, 2, 3, 4]
    assert len(keys) == len(set(keys)) == 5


async def slow_child(params):
    await durable.sleep(params["after"])
    return 1 // params.get("n", 1)


async def wrapped(*arguments):
    return await durable.call(*arguments)


@pytest.mark.parametrize(
    ("call", "gap", "most"), [(durable.call, 60, 10), (wrapped, 0.001, 4)], ids=["bare", "wrapped"]
)
async def test_a_gather_over_many_children_is_not_replayed_for_each(call, gap, most):
    clock, began = VirtualClock(), []

    async def body():
        began.append(1)
        confs = ({"after": gap * (n + 1)} for n in range(40))
        return sum(await asyncio.gather(*(call("child", conf) for conf in confs)))

    async with sandbox(dag_of(body), dag_of(slow_child, "child"), clock=clock) as rt:
        run = await rt.trigger("d")
        await clock.advance(41 * gap)
        assert await run.result(30) == 40
    assert len(began) <= most + (10 if call is wrapped else 0)  # The last few each have one.


@pytest.mark.parametrize("count", [3, 20])
async def test_a_child_that_fails_or_ends_first_does_not_wait_for_the_others(count):
    async def body(params):
        confs = [{"after": 100, "n": params["n"]}, *({"after": 9999 + n} for n in range(count))]
        calls = [asyncio.create_task(durable.call("child", conf)) for conf in confs]
        for each in asyncio.as_completed(calls) if params["n"] else ():
            return await each
        await asyncio.gather(*calls)

    clock = VirtualClock()
    async with sandbox(dag_of(body), dag_of(slow_child, "child"), clock=clock) as rt:
        first, failing = [await rt.trigger("d", conf={"n": n}) for n in (1, 0)]
        await clock.advance(101)
        assert await first.result(30) == 1
        with pytest.raises(RunFailed, match="ZeroDivisionError"):
            await failing.result(30)


async def test_a_receive_counts_as_waiting_and_a_parent_learns_how_its_child_ended():
    async def body(params):
        try:
            await durable.call("child", params["child"])
        except RunFailed as failure:
            return failure.state

    async with sandbox(dag_of(body), dag_of(echo, "child")) as rt:
        failing = await rt.trigger("d", conf={"child": {"n": 0}})
        assert await failing.result(30) == "failed"
        run = await rt.trigger("d", conf={"child": {"waits": True}})
        await until_deferred(run)

        async def waits_of_children():
            return (await rt.list_waiting("child")).items

        await eventually(waits_of_children)
        [wait] = await waits_of_children()
        assert wait.receives == ["never"]
        assert (await rt.overview()).counts.waiting == 2
        await rt.cancel("child", wait.run_id)
        assert await run.result(30) == "cancelled"


async def test_a_child_cannot_be_deleted_until_its_parent_has_seen_its_end(db):
    async def body():
        await durable.call("child", {"n": 1, "waits": True})

    dags = [dag_of(body), dag_of(echo, "child")]
    async with Runtime(db, dags) as rt:
        await until_deferred(run := await rt.trigger("d"))
        child = (await run.list_children("t"))[0].run.run_id
    async with Client(db) as client:
        await client.cancel("child", child)
        with pytest.raises(Conflict, match="would start it again"):
            await client.delete_run("child", child)
    async with Runtime(db, dags) as rt:
        await (await rt.get_run("d", run.run_id)).wait(30)
        await rt.delete_run("child", child)


async def test_cleaning_takes_a_record_with_its_run_and_spares_what_a_live_run_needs(db):
    async def body(params):
        value = await durable.call("child", {"n": 5})
        return value, await durable.receive("go")

    async def counts():
        tables = "dag_run", "step", "child_run", "signal_queue"
        return [(await store.fetch(f"SELECT count(*) FROM {table}"))[0][0] for table in tables]

    async with Runtime(db, [dag_of(body), dag_of(echo, "child")]) as rt:
        ended, live = await rt.trigger("d"), await rt.trigger("d")
        await until_deferred(live, "'go'")
        for run, name in [(ended, "go"), (ended, "unread"), (live, "unread")]:
            await send(rt, run, 1, name)
        await ended.result(30)
        store = await connect(db)
        try:
            assert await counts() == [4, 4, 2, 2]
            await clean(store, time.time() + 60)
            assert await counts() == [2, 2, 1, 1]
            await send(rt, live, "a")
            assert await live.result(30) == (2, "a")
            await clean(store, time.time() + 60)
            assert await counts() == [0, 0, 0, 0]
        finally:
            await store.close()
