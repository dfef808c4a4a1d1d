"""Durable calls under the timeouts, groups, locks and queues of asyncio and anyio."""

import asyncio
import contextlib
import itertools
import time
from collections import Counter

import anyio
import pytest

from runtime import Runtime
from runtime.errors import RunFailed
from runtime.executors.durable.turns import DIRECT_IN_A_ROW
from runtime.sdk import durable, step
from runtime.testing import VirtualClock, sandbox
from tests.runtime.steps.bodies import dag_of, send, until_deferred
from tests.support import eventually

HOUR = 3600


@pytest.fixture(params=["asyncio", "uvloop"])
def anyio_backend(request):
    return "asyncio", {"use_uvloop": request.param == "uvloop"}


def go():
    return durable.receive("go")


async def by_task_group():
    async with asyncio.TaskGroup() as group:
        taken = group.create_task(go())
    return taken.result()


async def by_anyio_group():
    taken = []

    async def take():
        taken.append(await go())

    async with anyio.create_task_group() as group:
        group.start_soon(take)
    return taken[0]


async def by_gather():
    return (await asyncio.gather(asyncio.gather(go())))[0][0]


async def by_wait():
    done, _ = await asyncio.wait([asyncio.create_task(go())])
    return done.pop().result()


async def by_wait_for():
    return await asyncio.wait_for(asyncio.create_task(go()), None)


async def by_as_completed():
    for each in asyncio.as_completed([go()]):
        return await each


async def by_generator():
    async def taken():
        yield await asyncio.create_task(go())

    return [each async for each in taken()].pop()


async def by_queue():
    async def take():
        queue.put_nowait(await go())

    queue = asyncio.Queue()
    return (await asyncio.gather(queue.get(), take()))[0]


def by_limit(make):
    async def limited():
        async def within(work):
            async with limit:
                return await work()

        limit = make(1)
        return (await asyncio.gather(within(go), within(lambda: durable.sleep(0))))[0]

    return limited


async def after_a_timeout():
    async with asyncio.timeout(HOUR) as spent:
        await asyncio.sleep(0)
    return await go(), spent.expired()


async def test_a_body_that_only_waits_is_put_aside_and_leaves_no_task():
    bodies = [by_task_group, by_anyio_group, by_gather, by_wait, by_wait_for, by_as_completed]
    bodies += [by_generator, by_queue, by_limit(asyncio.Semaphore), by_limit(anyio.Semaphore)]
    dags = [dag_of(body, f"d{n}") for n, body in enumerate([*bodies, after_a_timeout])]
    async with sandbox(*dags) as rt:
        runs = [await rt.trigger(dag.dag_id) for dag in dags]
        for run in runs:
            await until_deferred(run)
        await eventually(lambda: not any(__file__ in repr(t) for t in others()))
        for run in runs:
            await send(rt, run, 7)
        assert [await run.result(30) for run in runs] == [7] * len(bodies) + [(7, False)]


def others():
    return asyncio.all_tasks() - {asyncio.current_task()}


async def in_timeout(work, seconds):
    async with asyncio.timeout(seconds):
        return await work()


async def in_fail_after(work, seconds):
    with anyio.fail_after(seconds):
        return await work()


async def in_exit_stack(work, seconds):
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(asyncio.timeout(seconds))
        return await asyncio.gather(work())


async def in_group(work, seconds):
    async with asyncio.timeout(seconds), asyncio.TaskGroup() as group:
        group.create_task(work())


async def in_wait_for(work, seconds):
    return await asyncio.wait_for(work(), seconds)


async def in_wait(work, seconds):
    _, pending = await asyncio.wait([asyncio.create_task(work())], timeout=seconds)
    for each in pending:
        each.cancel()
        raise TimeoutError


async def in_as_completed(work, seconds):
    started = asyncio.create_task(work())
    try:
        for each in asyncio.as_completed([started], timeout=seconds):
            await each
    finally:
        started.cancel()


TIMEOUTS = [in_timeout, in_fail_after, in_exit_stack, in_group, in_wait_for, in_wait]
TIMEOUTS += [in_as_completed]


async def test_a_timeout_that_would_be_lost_is_refused_with_its_remedy():
    async def body(params):
        await TIMEOUTS[params["n"]](go, HOUR)

    dags = dag_of(body, retries=2), dag_of(body, "apart", executor="thread")
    async with sandbox(*dags) as rt:
        for dag, n in itertools.product(dags, range(len(TIMEOUTS))):
            await rt.signal("go", dag_id=dag.dag_id, run_id=f"r{n}") if n % 2 else None
            run = await rt.trigger(dag.dag_id, conf={"n": n}, run_id=f"r{n}")
            with pytest.raises(RunFailed, match=r"receive\(\) cannot wait .* durable.timeout"):
                await run.result(30)


async def test_a_step_that_timed_out_does_so_on_each_replay_without_running():
    began = Counter()

    @step
    async def hang(n):
        began[n] += 1
        await asyncio.sleep(HOUR if began[n] == 1 else 0)

    async def body(params):
        n = params["n"]
        try:
            await TIMEOUTS[n](lambda: hang(n), 0.05)
        except TimeoutError:
            return await go()

    async with sandbox(dag_of(body)) as rt:
        runs = [await rt.trigger("d", conf={"n": n}) for n in range(len(TIMEOUTS))]
        for run in runs:
            await until_deferred(run)
            await send(rt, run, "late")
        assert {await run.result(30) for run in runs} == {"late"}
    assert set(began.values()) <= {1}


async def test_a_step_whose_timeout_ended_the_try_runs_in_the_next():
    @step
    async def work(try_number):
        await asyncio.sleep(HOUR if tries[-1] == 1 else 0)
        return "done"

    async def body(ti):
        tries.append(ti.try_number)
        try:
            return await in_timeout(lambda: work(0), 0.01 if ti.try_number == 1 else HOUR)
        finally:
            await durable.emit("over")

    tries = []
    async with sandbox(dag_of(body, retries=1)) as rt:
        assert await (await rt.trigger("d")).result(30) == "done"


async def test_a_durable_timeout_outlasts_waits_and_restarts_and_each_try_has_its_own(sqlite_db):
    async def body(ti):
        heard = []
        async with durable.timeout(10):
            heard.append(await go())
        with contextlib.suppress(TimeoutError):
            async with durable.timeout(60):
                while True:
                    heard.append(await go())
        async with durable.timeout(HOUR):
            return heard, await durable.receive("last"), ti.try_number

    clock, dag = VirtualClock(), dag_of(body, retries=1)
    async with Runtime(sqlite_db, [dag], clock=clock) as rt:
        run = await rt.trigger("d", run_id="r")
        for payload in "ab":
            await send(rt, run, payload)
            await clock.advance(25)
    async with Runtime(sqlite_db, [dag], clock=clock) as rt:
        await rt.loaded()
        run = await rt.get_run("d", "r")
        await clock.advance(11)
        await send(rt, run, "too late")
        await clock.advance(1.5 * HOUR)
        await send(rt, run, "z", "last")
        assert await run.result(30) == (["a", "b"], "z", 2)


async def by_shared_lock(gate, lock, tell):
    async def limited():
        async with lock:
            await tell()

    await asyncio.gather(limited(), go())


async def by_plain_work_as_completed(gate, lock, tell):
    for each in asyncio.as_completed([go(), gate.wait()]):
        await each
        await tell()


async def by_background_task(gate, lock, tell):
    async def later():
        await anyio.to_thread.run_sync(int)
        while not gate.is_set():
            await asyncio.sleep(0.001)
        await tell()

    started = asyncio.create_task(later())
    await go()
    await started


@pytest.mark.parametrize(
    "branches", [by_shared_lock, by_plain_work_as_completed, by_background_task]
)
async def test_a_branch_that_awaits_something_outside_keeps_the_body_here(branches):
    gate, lock, told, began = asyncio.Event(), asyncio.Lock(), [], []

    @step
    async def tell():
        told.append(1)

    async def body():
        began.append(1)
        await branches(gate, lock, tell)

    async def is_watching():  # It does so only after it has chosen to stay.
        return any("_watch_waits" in repr(task) for task in others())

    async with sandbox(dag_of(body)) as rt:
        async with lock:
            run = await rt.trigger("d")
            await eventually(is_watching)
        gate.set()
        await eventually(lambda: told)
        await send(rt, run, None)
        await run.result(30)


async def test_a_body_stays_while_the_end_of_a_branch_is_on_its_way_to_it(monkeypatch):
    monkeypatch.setattr("runtime.executors.durable.turns.LONGEST_LOOK", 0)  # Look at every chance.
    gate, told = asyncio.Event(), []

    async def work(turns):
        await gate.wait()
        for _ in range(turns):
            await asyncio.sleep(0)

    async def body():
        waiting = asyncio.create_task(go())
        for turns in range(20):
            branch = asyncio.create_task(work(turns + 30))
            await asyncio.wait([waiting, branch], return_when=asyncio.FIRST_COMPLETED)
        told.append(1)
        await waiting

    async with sandbox(dag_of(body)) as rt:
        run = await rt.trigger("d")
        await eventually(lambda: any("_watch_waits" in repr(task) for task in others()))
        gate.set()
        await until_deferred(run)
        assert told


async def test_a_body_that_awaits_its_branch_as_it_unwinds_is_put_aside():
    async def body():
        other = asyncio.create_task(durable.receive("other"))
        try:
            await go()
        finally:
            await other

    async with sandbox(dag_of(body)) as rt:
        await until_deferred(await rt.trigger("d"))


async def test_a_replay_error_in_a_branch_that_nobody_awaits_fails_the_task():
    @step
    async def use(thing):
        pass

    async def body():
        bad = asyncio.create_task(use(object()))
        bad.add_done_callback(lambda task: task.exception())
        await go()

    async with sandbox(dag_of(body)) as rt:
        with pytest.raises(RunFailed, match="step 'use' has an argument"):
            await (await rt.trigger("d")).result(30)


async def test_a_branch_that_began_during_a_commit_begins_on_a_replay_too():
    ran = []

    @step
    async def work(name):
        ran.append(name)
        await asyncio.sleep(HOUR if ran == ["quick", "twin"] else 0)

    @step
    async def quick():
        ran.append("quick")

    async def body():
        first = asyncio.create_task(work("twin"))
        await quick()
        first.cancel()
        await asyncio.create_task(work("twin"))
        await go()

    async with sandbox(dag_of(body)) as rt:
        await until_deferred(run := await rt.trigger("d"))
        await send(rt, run, None)
        await run.result(30)
    assert ran == ["quick", "twin", "twin"]


async def test_a_wait_ends_although_steps_never_pause():
    ran = []

    @step
    async def poll():
        ran.append(1)

    async def body():
        stop = asyncio.create_task(go())
        while not stop.done():
            await poll()
        return stop.result()

    async with sandbox(dag_of(body)) as rt:
        run = await rt.trigger("d")
        await eventually(lambda: len(ran) > 5)
        await send(rt, run, "stop")
        assert await run.result(30) == "stop"


@pytest.mark.parametrize("executor", ["loop", "thread"])
async def test_steps_that_failed_together_are_all_tried_again_by_one_retry(executor):
    ran = Counter()

    @step
    async def fetch(page):
        ran[page] += 1
        if ran[page] == 1 and page:
            raise OSError("away")
        return page

    async def body():
        return await asyncio.gather(*map(fetch, range(5)))

    async with sandbox(dag_of(body, retries=1, executor=executor)) as rt:
        assert await (await rt.trigger("d")).result(30) == [0, 1, 2, 3, 4]
    assert ran == {0: 1, 1: 2, 2: 2, 3: 2, 4: 2}


async def test_a_failure_that_was_handled_stays_one_when_a_replay_fails_before_it():
    ran, began = Counter(), []

    @step
    async def work(name):
        ran[name] += 1
        if name == "handled":
            raise KeyError(name)

    async def body():
        began.append(1)
        await work("first")
        both = asyncio.gather(work("handled"), work("beside"), return_exceptions=True)
        await asyncio.sleep(0)
        if len(began) == 2:
            raise OSError("away")
        await both
        await work("last")
        await go()

    async with sandbox(dag_of(body, retries=1)) as rt:
        await until_deferred(run := await rt.trigger("d"))
        await send(rt, run, None)
        await run.result(30)
    assert len(began) == 3 and set(ran.values()) == {1}


@pytest.mark.parametrize("has_newcomer", [False, True])
async def test_a_long_replay_lets_the_loop_turn_seldom_and_keeps_its_order(has_newcomer):
    order, turns = [], []

    @step
    async def work(name):
        order.append(name)

    def count_turn():
        if "replayed" not in order:
            turns.append(asyncio.get_running_loop().call_soon(count_turn))

    async def body(ti=None):
        await work(0)
        if is_replay := ti.try_number == 2:
            order.clear()
            asyncio.get_running_loop().call_soon(count_turn)
        beside = [asyncio.create_task(work("new"))] if is_replay and has_newcomer else []
        for number in range(1, DIRECT_IN_A_ROW + (0 if has_newcomer else 10)):
            await work(number)
        assert is_replay
        order.append("replayed")
        await asyncio.gather(*beside)

    async with sandbox(dag_of(body, retries=1)) as rt:
        await (await rt.trigger("d")).result(120)
    assert order == ["replayed", "new"][: 1 + has_newcomer]
    assert len(turns) == 1


async def test_steps_that_follow_overlapping_ones_are_replayed_without_turns_of_the_loop():
    turned = []

    @step
    async def work(name):
        return name

    async def body(ti=None):
        await asyncio.gather(work("a"), work("b"))
        await work("alone")
        turn = asyncio.get_running_loop().call_soon(turned.append, ti.try_number)
        for number in range(5):
            await work(number)
        turn.cancel()
        assert ti.try_number == 2

    async with sandbox(dag_of(body, retries=1)) as rt:
        await (await rt.trigger("d")).result(30)
    assert turned == [1]


@pytest.mark.parametrize("executor", ["loop", "thread"])
async def test_a_step_that_caught_its_cancellation_gives_its_result_on_a_replay_too(executor):
    seen, began = [], []

    @step
    async def collect():
        began.append(1)
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(HOUR)
        return "partial"

    async def body():
        collecting = asyncio.create_task(collect())
        await durable.receive("stop")
        collecting.cancel()
        seen.append(await collecting)
        await go()

    async with sandbox(dag_of(body, executor=executor)) as rt:
        run = await rt.trigger("d")
        await eventually(lambda: began)
        await send(rt, run, None, "stop")
        await until_deferred(run, "go")
        await send(rt, run, None)
        await run.result(30)
    assert seen == ["partial", "partial"] and began == [1]


async def test_a_body_that_swallows_every_cancellation_leaves_the_loop_free():
    told = []

    async def body():
        while not told:
            with contextlib.suppress(BaseException):
                return await go()

    async def is_explained():
        return "bare `except:`" in await run.log("t")

    async with sandbox(dag_of(body)) as rt:
        run = await rt.trigger("d")
        await eventually(is_explained)
        told.append(1)
        await until_deferred(run)


async def test_no_call_overtakes_those_that_waited_for_the_record_to_be_read():
    """Branches that begin alike are told apart by their order. One begins in each turn."""
    seen = []

    @step
    async def draw():
        return durable.idempotency_key()

    async def body(ti=None):
        drawing = []
        for _ in range(200):
            drawing.append(asyncio.create_task(draw()))
            await asyncio.sleep(0)
            time.sleep(0.001 if ti.try_number == 2 else 0)  # So the reading ends among them.
        seen.append(await asyncio.gather(*drawing))
        assert ti.try_number == 2

    async with sandbox(dag_of(body, retries=1)) as rt:
        await (await rt.trigger("d")).result(60)
    assert seen[0] == seen[1]
