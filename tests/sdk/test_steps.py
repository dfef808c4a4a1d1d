"""Durable steps: what is recorded, what runs again, and what a wait holds."""

import asyncio
import itertools
from collections import Counter

import pytest

from runtime import Client, Runtime
from runtime.errors import NotFound, RunFailed
from runtime.sdk import DAG, RetryAfter, TriggerDagRunOperator, durable, step, task
from runtime.testing import VirtualClock, sandbox
from tests.runtime.steps.bodies import dag_of, echo, send, until_deferred
from tests.support import eventually

pytestmark = pytest.mark.anyio


async def test_a_retry_runs_only_the_step_that_ended_the_try(db):
    ran = Counter()

    class Declined(Exception):
        def __init__(self, code):
            super().__init__(f"declined with {code}")
            self.code = code

    @step
    async def work(name):
        ran[name] += 1
        if name == "caught" or (name == "flaky" and ran[name] == 1):
            raise Declined(402)
        return name, {1, 2}

    async def body():
        try:
            await work("caught")
        except Declined as error:
            code = error.code
        try:
            await work("flaky")
        except Declined:
            await work("apologise")
            raise
        await durable.sleep(0.01)
        return code, await work("last")

    async with Runtime(db, [dag_of(body, retries=1)]) as rt:
        assert await (await rt.trigger("d")).result(30) == (402, ("last", {1, 2}))
    assert ran == {"caught": 1, "flaky": 2, "apologise": 1, "last": 1}


async def test_a_step_is_retried_with_one_key_and_at_the_time_that_it_asks_for():
    clock, seen = VirtualClock(), []

    @step(retries=2, retry_delay=10)
    async def pay():
        seen.append((clock.now(), durable.idempotency_key()))
        if len(seen) < 3:
            raise RetryAfter(100) if len(seen) == 2 else OSError("away")

    async def body(ti):
        await pay()
        if ti.try_number == 1:
            raise RetryAfter(1000)
        return clock.now() - seen[0][0]

    async with sandbox(dag_of(body, retries=1), clock=clock) as rt:
        run = await rt.trigger("d")
        await clock.advance(1)
        assert "the next try of the step 'pay'" in await run.why("t")
        await clock.advance(2000)
        assert await run.result(30) == 1110
    assert [at - seen[0][0] for at, _ in seen] == [0, 10, 110]
    assert len({key for _, key in seen}) == 1


async def test_a_step_with_other_arguments_on_replay_fails_the_task_and_does_not_run():
    numbers, ran = itertools.count(), []

    @step
    async def charge(number):
        ran.append(number)

    async def body():
        await charge(next(numbers))
        await durable.receive("go")

    async with sandbox(dag_of(body, retries=3)) as rt:
        await until_deferred(run := await rt.trigger("d"))
        await send(rt, run, None)
        with pytest.raises(RunFailed, match="step 'charge' is called with other arguments"):
            await run.result(30)
    assert ran == [0]


async def test_equal_steps_in_branches_keep_their_results_and_their_order():
    numbers, seen = itertools.count(), []

    @step
    async def draw(pause):
        await asyncio.sleep(pause)
        return next(numbers)

    async def branch(pause, order):
        drawn = await draw(pause), await draw(0)
        order.append(pause)
        return drawn

    async def body():
        order = []
        drawn = await asyncio.gather(*(branch(p, order) for p in (0.04, 0.0, 0.02, 0.0)))
        seen.append((drawn, order))
        await durable.receive("go")

    async with sandbox(dag_of(body)) as rt:
        await until_deferred(run := await rt.trigger("d"))
        await send(rt, run, None)
        await run.result(30)
    assert seen[0] == seen[1] and next(numbers) == 8


async def test_the_first_of_several_is_recorded_and_the_loser_takes_no_signal():
    clock, began = VirtualClock(), []

    async def first():
        waits = [asyncio.create_task(c) for c in (durable.receive("go"), durable.sleep(60))]
        done, pending = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for each in pending:
            each.cancel()
        return [each.result() for each in done]

    async def body():
        began.append(1)
        return await first(), await first(), await durable.receive("go")

    async with sandbox(dag_of(body), clock=clock) as rt:
        run = await rt.trigger("d")
        await clock.advance(61)
        assert len(began) == 2
        assert await send(rt, run, "a") == 1
        await send(rt, run, "b")
        assert await run.result(30) == ([None], ["a"], "b")


async def test_a_sleep_bounds_a_step_that_hangs_and_the_step_is_not_begun_again():
    began = []

    @step
    async def hang():
        began.append(1)
        await asyncio.Event().wait()

    async def body():
        waits = [asyncio.create_task(c) for c in (hang(), durable.receive("stop"))]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        waits[0].cancel()
        return await durable.receive("go")

    async with sandbox(dag_of(body)) as rt:
        run = await rt.trigger("d")
        await eventually(lambda: began)
        assert "the step 'hang'" in await run.why("t")
        await send(rt, run, None, "stop")
        await until_deferred(run, "'go'")
        await send(rt, run, 1)
        assert await run.result(30) == 1
    assert began == [1]


@pytest.mark.parametrize("is_async", [True, False])
async def test_signals_are_taken_in_order_once_and_no_finally_step_runs_at_a_wait(db, is_async):
    closed = []

    @step
    def close():
        closed.append(1)

    @step
    async def aclose():
        closed.append(1)

    def blocking():
        try:
            durable.blocking.emit("hello")
            return [durable.blocking.receive("go") for _ in range(3)]
        finally:
            close()

    async def body():
        try:
            await durable.emit("hello")
            return [await durable.receive("go") for _ in range(3)]
        finally:
            await aclose()

    dag = dag_of(body) if is_async else dag_of(blocking, executor="thread")
    async with Runtime(db, [dag]) as rt:
        await rt.signal("go", 1, dag_id="d", run_id="r")
        await until_deferred(run := await rt.trigger("d", run_id="r"), "the signal 'go'")
    async with Runtime(db, [dag]) as rt:
        run = await rt.get_run("d", "r")
        assert not closed
        for payload in 2, 3, 4:
            await send(rt, run, payload)
        assert await run.result(30) == [1, 2, 3]
        assert await send(rt, run, 5) == 0
        await rt.clear("d", "r")
        await send(rt, run, 6)
        assert await run.result(30) == [4, 5, 6]
    assert len(closed) == 2
    async with Client(db) as client:  # No scheduler is needed to tell that nothing waits.
        assert await send(client, run, 7) == 0


async def test_a_timeout_stays_one_although_the_signal_comes_later():
    async def body():
        try:
            first = await durable.receive("go", timeout=60)
        except TimeoutError:
            first = "late"
        return first, await durable.receive("go")

    async with sandbox(dag_of(body), clock=(clock := VirtualClock())) as rt:
        run = await rt.trigger("d")
        await clock.advance(61)
        await send(rt, run, "a")
        assert await run.result(30) == ("late", "a")


async def test_call_gives_the_result_of_a_child_or_its_failure(db):
    async def body():
        calls = (durable.call(dag, {"n": n}) for dag, n in [("child", 2), ("child", 0), ("no", 1)])
        value, failed, unknown = await asyncio.gather(*calls, return_exceptions=True)
        return value, isinstance(failed, RunFailed) and failed.task_id, "no DAG" in str(unknown)

    with DAG("operator") as operator:
        options = {"trigger_dag_id": "child", "conf": {"n": 5}, "return_result": True}
        TriggerDagRunOperator(task_id="t", **options)
    async with Runtime(db, [dag_of(body), dag_of(echo, "child"), operator]) as rt:
        assert await (await rt.trigger("d")).result(30) == (5, "t", True)
        assert len((await rt.list_runs("child")).items) == 2
        assert await (await (await rt.trigger("operator")).wait(30)).xcom("t") == 2


@pytest.mark.parametrize("by_operator", [False, True])
async def test_clearing_or_cancelling_a_parent_cancels_its_children(db, by_operator):
    async def body():
        await durable.call("child", {"waits": True})

    with DAG("d") as operator:
        options = {"trigger_dag_id": "child", "conf": {"waits": True}, "wait_for_completion": True}
        TriggerDagRunOperator(task_id="t", **options)
    dags = [operator if by_operator else dag_of(body), dag_of(echo, "child")]

    async def until_cancelled(*expected):
        async def is_so():
            children = await rt.list_runs("child")
            return tuple(sorted(run.state == "cancelled" for run in children)) == expected

        await eventually(is_so)

    async with Runtime(db, dags) as rt:
        await until_deferred(run := await rt.trigger("d", run_id="r"))
        await rt.clear("d", "r")
        await until_deferred(run)
        await until_cancelled(False, True)
    async with Runtime(db, dags) as rt:
        await rt.cancel("d", "r")
        await until_cancelled(True, True)


async def test_a_clear_erases_the_record_or_keeps_it_up_to_a_step(db):
    numbers = itertools.count()
    steps = [step(name=name)(lambda: next(numbers)) for name in "abc"]

    def body():
        return [each() for each in steps]

    async with Runtime(db, [dag_of(body, executor="thread")]) as rt:
        run = await rt.trigger("d", run_id="r")
        assert await run.result(30) == [0, 1, 2]
        await rt.clear("d", "r", "t", from_step="b")
        assert await run.result(30) == [0, 3, 4]
        with pytest.raises(NotFound, match="has no step 'z'"):
            await rt.clear("d", "r", "t", from_step="z")
        await rt.clear("d", "r")
        assert await run.result(30) == [5, 6, 7]


async def test_a_waiting_body_is_not_replayed_without_its_input():
    gate, seen = asyncio.Event(), []
    with DAG("d") as dag:

        @task
        async def source():
            await gate.wait()
            return "input"

        @task
        async def t(value):
            seen.append(value)
            await durable.receive("go")

        t(source())
    gate.set()
    async with sandbox(dag) as rt:
        await until_deferred(run := await rt.trigger("d", run_id="r"))
        gate.clear()
        await rt.clear("d", "r", "source")
        await send(rt, run, None)
        assert "upstream" in await run.why("t")
        gate.set()
        await run.result(30)
    assert set(seen) == {"input"}


async def test_what_cannot_be_recorded_is_refused_by_name(monkeypatch):
    monkeypatch.setattr("runtime.executors.durable.record.MAX_CALLS", 3)

    @step(ignore="client")
    async def text(size, client=None):
        return "x" * size

    async def body(params):
        await text(object() if params["size"] is None else params["size"], client=object())
        while True:
            await text(1)

    async with sandbox(dag_of(body), max_xcom_size=1000) as rt:
        for size, refusal in [
            (2000, "result of the step 'text' takes 2,003 bytes"),
            (None, "step 'text' has an argument"),
            (1, "more than the 3 durable calls"),
        ]:
            with pytest.raises(RunFailed, match=refusal):
                await (await rt.trigger("d", conf={"size": size})).result(30)


async def test_a_step_is_a_plain_call_outside_a_task_and_a_test_can_replace_it():
    @step
    async def ask_model(question):
        return "real"

    async def body():
        return await ask_model("why")

    async with sandbox(dag_of(body), replace={"ask_model": str.upper}) as rt:
        assert await (await rt.trigger("d")).result(30) == "WHY"
    assert await body() == "real"


@pytest.mark.timeout(900)
@pytest.mark.parametrize("count", [200, pytest.param(10_000, marks=pytest.mark.slow)])
async def test_parents_await_their_children_on_sixteen_slots(sqlite_db, count):
    async def body(params):
        return await durable.call("child", {"n": params["n"]})

    dags = [dag_of(body), dag_of(echo, "child")]
    async with Runtime(sqlite_db, dags, executors={"loop": {"parallelism": 16}}) as rt:
        runs = await asyncio.gather(*(rt.trigger("d", conf={"n": 1 + n % 5}) for n in range(count)))
        assert [await run.result(800) for run in runs] == [10, 5, 3, 2, 2] * (count // 5)
