"""What the embedding program lends to tasks, and wraps them in."""

import asyncio
import threading
from contextvars import ContextVar
from datetime import timedelta

import pytest

from runtime import InvalidInput, RunFailed
from runtime.sdk import DAG, AirflowFailException, AirflowSkipException, TimeDeltaSensor, dag, task
from runtime.testing import sandbox
from tests.support import eventually

POOL = object()
tenant = ContextVar("tenant", default=None)
on_both = pytest.mark.parametrize("executor", ["loop", "thread"])


def one_task(body, executor="loop", **options):
    async def awaited():
        return body()

    with DAG("d") as built:
        built.add_result(task(awaited if executor == "loop" else body, task_id="t", **options)())
    return built


async def result_of(built, **options):
    async with sandbox(built, **options) as rt:
        return await (await rt.trigger(built.dag_id)).result(30)


async def test_a_task_gets_a_resource_by_naming_it():
    @task
    async def on_loop(n, db, ti, **context):
        return [n, db is POOL, "cache" in context]

    @task
    def on_thread(db=None, cache=None):
        return [db is POOL, cache]

    @task
    async def gather(*values):
        return [list(value) for value in values]

    @dag
    def lends():
        return gather(on_loop(1), on_thread(cache="own"), on_loop.expand(n=[2]), on_loop(3, "own"))

    assert await result_of(lends(), resources={"db": POOL, "cache": "lent"}) == [
        [1, True, False],
        [True, "own"],
        [[2, True, False]],
        [3, False, False],
    ]


@pytest.mark.parametrize(
    ("options", "resources", "message"),
    [
        ({}, {}, "Task 't' needs the argument 'pool'. Pass it"),
        ({}, {"pools": 1}, "Did you mean 'pools'"),
        ({"executor": "process"}, {"pool": 1}, "another process. Give it executor='thread'"),
        ({}, {"ti": 1}, "name of a context key"),
        ({}, {"my-pool": 1}, "No parameter can be named"),
        ({}, [1], "Give a dict"),
    ],
)
async def test_a_parameter_that_cannot_be_filled_is_refused_at_start(options, resources, message):
    with DAG("d") as built:
        task(lambda pool: None, task_id="t", **options)()
    with pytest.raises(InvalidInput, match=message):
        await result_of(built, resources=resources)


@on_both
async def test_middleware_wraps_an_attempt_in_order_and_on_the_loop(executor):
    seen = []

    def named(name):
        async def around(context, call):
            assert threading.current_thread() is threading.main_thread()
            tenant.set(name)
            seen.append((name, context["ti"].task_id))
            seen.append((name, await call()))

        return around

    built = one_task(lambda: tenant.get(), executor, on_success_callback=print)
    assert await result_of(built, middleware=[named("a"), named("b")]) == "b"
    assert seen == [("a", "t"), ("b", "t"), ("b", "b"), ("a", None)]
    assert tenant.get() is None


@on_both
async def test_middleware_sees_each_real_exception_and_cannot_hide_it(executor):
    error, seen = KeyError(POOL), []

    def body():
        raise error

    async def swallow(context, call):
        try:
            await call()
        except KeyError as caught:
            seen.append((context["ti"].try_number, caught))

    with pytest.raises(RunFailed, match="KeyError"):
        await result_of(one_task(body, executor, retries=1, retry_delay=0), middleware=[swallow])
    assert seen == [(1, error), (2, error)]


@on_both
async def test_an_error_of_the_middleware_is_the_tasks_own(executor):
    async def commit_fails(context, call):
        await call()
        raise AirflowFailException("no commit")

    async with sandbox(one_task(lambda: 1, executor, retries=5), middleware=[commit_fails]) as rt:
        run = await rt.trigger("d")
        with pytest.raises(RunFailed, match="no commit"):
            await run.result(30)
        assert (await run.xcom("t"), len(await run.attempts("t"))) == (None, 1)


async def test_middleware_may_skip_a_task_but_not_leave_it_out_or_repeat_it():
    async def skips(context, call):
        raise AirflowSkipException

    async def forgets(context, call):
        pass

    async def repeats(context, call):
        await call()
        await call()

    assert await result_of(one_task(lambda: 1), middleware=[skips]) is None
    for around, message in ((forgets, "Await call"), (repeats, "twice")):
        with pytest.raises(RunFailed, match=message):
            await result_of(one_task(lambda: 1), middleware=[around])
    for wrong in ([print], [asyncio.Event().wait], skips):
        with pytest.raises(InvalidInput, match="middleware"):
            await result_of(one_task(lambda: 1), middleware=wrong)


async def test_a_cancel_passes_through_middleware_and_a_wait_is_no_failure():
    seen = []

    async def around(context, call):
        try:
            seen.append(await call())
        except BaseException as error:
            seen.append(type(error))
            raise

    began = asyncio.Event()

    @task
    async def waits():
        began.set()
        await asyncio.Event().wait()

    with DAG("d") as built:
        TimeDeltaSensor(task_id="rests", delta=timedelta(days=1))
        waits()
    async with sandbox(built, middleware=[around]) as rt:
        run = await rt.trigger("d")
        await began.wait()
        await eventually(lambda: seen)
        await run.cancel()
        await eventually(lambda: len(seen) == 2)
    assert seen == [None, asyncio.CancelledError]


FILE = """
from runtime.sdk import DAG, SignalSensor, task

@task
async def work({parameters}):
    return {version}

with DAG("d") as d:
    SignalSensor(task_id="gate", name="go") >> d.add_result(work())
"""


async def passes(context, call):
    await call()


@pytest.mark.parametrize(
    ("parameters", "middleware", "lacks"),
    [("db", [], "resource 'db'"), ("db=None", [], "resource 'db'"), ("", [passes], "middleware")],
)
async def test_older_code_that_needs_the_host_is_held(tmp_path, parameters, middleware, lacks):
    (file := tmp_path / "d.py").write_text(FILE.format(parameters=parameters, version=1))
    async with sandbox(tmp_path, resources={"db": POOL}, middleware=middleware) as rt:
        run = await rt.trigger("d")

        async def is_waiting():
            return (await run.task("gate")).state == "deferred"

        async def is_deployed():
            return (await rt.get_dag("d")).version == 2

        async def is_held():
            return f"lacks the program's {lacks}" in await run.why("work")

        await eventually(is_waiting)
        file.write_text(FILE.format(parameters=parameters, version=22))
        await eventually(is_deployed)
        await rt.signal("go", dag_id="d", run_id=run.run_id)
        await eventually(is_held)
        assert await run.attempts("work") == []
        await rt.upgrade("d", run.run_id)
        assert await run.result(30) == 22
