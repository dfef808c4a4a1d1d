"""The loop and thread executors, which share the runtime's process, and the watchdog."""

import asyncio
import contextlib
import inspect
import logging
import os
import threading
import time
from datetime import timedelta

import pytest

from runtime import Runtime
from runtime.executors.base import Executor
from runtime.executors.watchdog import Watchdog
from runtime.sdk import DAG, BaseOperator, get_current_context, task
from runtime.sdk.workloads import NotStarted
from runtime.settings import Settings
from runtime.testing import VirtualClock
from runtime.triggers.base import BaseTrigger, TriggerEvent
from runtime.triggers.temporal import TimeDeltaTrigger
from tests.runtime.executors.support import finished, logged, states
from tests.support import eventually


def one_task(function, **arguments):
    with DAG("one") as dag:
        task(function, task_id="it", **arguments)()
    return dag


async def test_a_plain_task_can_run_a_loop_of_its_own(db):
    async def which_loop():
        return id(asyncio.get_running_loop())

    with DAG("both") as dag:
        task(lambda: asyncio.run(which_loop()), task_id="plain")()
        task(which_loop, task_id="awaited")()
    async with Runtime(db, dags=[dag]) as rt:
        run = await finished(rt, "both")
        assert run.state == "success"
        assert await run.xcom("awaited") == await which_loop() != await run.xcom("plain")


async def _endless():
    while True:
        yield


LEFT_BEHIND = {
    "nothing": lambda loop: asyncio.wait_for(asyncio.sleep(0.001), 60),
    "a task": lambda loop: [loop.create_task(asyncio.Event().wait())],
    "a timer": lambda loop: loop.call_later(60, print),
    "a reader": lambda loop: loop.add_reader(loop.pipe[0], print),
    "a handler": lambda loop: loop.set_exception_handler(print),
    "an executor": lambda loop: asyncio.to_thread(int),
    "a generator": lambda loop: anext(vars(loop).setdefault("generator", _endless())),
}


@pytest.mark.parametrize("left", LEFT_BEHIND)
async def test_a_thread_keeps_its_loop_only_if_a_task_leaves_nothing_on_it(sqlite_db, left):
    loops, pipe = [], os.pipe()

    async def body():
        loops.append(loop := asyncio.get_running_loop())
        loop.pipe = pipe
        if inspect.isawaitable(made := LEFT_BEHIND[left](loop)):
            await made
        return get_current_context()["run_id"]

    async with Runtime(sqlite_db, dags=[one_task(body, executor="thread")]) as rt:
        for _ in range(2):
            run = await finished(rt, "one")
            assert await run.xcom("it") == run.run_id
        assert (loops[0] is loops[1]) == (not loops[0].is_closed()) == (left == "nothing")
    await eventually(loops[1].is_closed)
    for end in pipe:
        os.close(end)


async def test_a_plain_def_is_never_run_on_the_loop(sqlite_db):
    ran = []
    dag = one_task(lambda: ran.append(1), executor="second", retries=3)
    async with Runtime(sqlite_db, dags=[dag], executors={"second": {"class": "loop"}}) as rt:
        run = await finished(rt, "one")
        assert [(t.state, t.try_number) for t in await run.tasks()] == [("failed", 1)]
        assert "Write it with `async def`" in await run.log("it")
    assert ran == []


async def raises_a_cancellation():
    raise asyncio.CancelledError


async def cancels_itself():
    asyncio.current_task().cancel()
    await asyncio.sleep(60)


@pytest.mark.parametrize("executor", ["loop", "thread"])
@pytest.mark.parametrize("body", [raises_a_cancellation, cancels_itself])
async def test_a_cancellation_of_the_tasks_own_is_a_failure(sqlite_db, body, executor):
    async with Runtime(sqlite_db, dags=[one_task(body, executor=executor)]) as rt:
        (it,) = await (await finished(rt, "one")).tasks()
    assert it.state == "failed"
    assert "CancelledError" in str(it.error)


async def test_a_handled_error_in_a_task_group_is_not_a_cancellation(sqlite_db):
    async def child():
        raise KeyError

    async def body():
        with contextlib.suppress(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                group.create_task(child())

    async with Runtime(sqlite_db, dags=[one_task(body)]) as rt:
        assert (await finished(rt, "one")).state == "success"


async def test_swallowing_a_timeout_does_not_make_a_success(sqlite_db):
    async def body():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(60)
        return "late"

    async with Runtime(sqlite_db, dags=[one_task(body, execution_timeout=0.05)]) as rt:
        assert await states(await finished(rt, "one")) == {"it": "failed"}


class Stubborn(BaseOperator):
    """Its first try ends only when the test says so."""

    def __init__(self, events, release, **arguments):
        super().__init__(**arguments)
        self.note, self.wait = (lambda event: events.append(event)), (lambda: release.wait(60))

    def execute(self, context):
        number = context["ti"].try_number
        self.note(f"began {number}")
        if number == 1:
            self.wait()
        self.note(f"ended {number}")
        return number

    def on_kill(self):
        self.note("on_kill")


async def test_a_thread_times_out_and_its_retry_waits_for_it(sqlite_db):
    events, release, clock = [], threading.Event(), VirtualClock(patience=0.05)
    with DAG("one") as dag:
        Stubborn(
            events=events,
            release=release,
            task_id="it",
            execution_timeout=10,
            retries=1,
            retry_delay=0,
        )
    async with Runtime(sqlite_db, dags=[dag], clock=clock) as rt:
        run = await rt.trigger("one")
        await eventually(lambda: events)
        await clock.advance(10)
        await eventually(lambda: "on_kill" in events)
        await logged(run, "it", "cannot be killed", try_number=1)
        assert (await run.attempts("it"))[0].state == "failed"
        release.set()
        await run.wait(timeout=60)
        assert await run.xcom("it") == 2
    assert events == ["began 1", "on_kill", "ended 1", "began 2", "ended 2"]


async def test_stopping_does_not_wait_for_a_thread(sqlite_db):
    events, release = [], threading.Event()
    with DAG("one") as dag:
        Stubborn(events=events, release=release, task_id="it")
    async with Runtime(sqlite_db, dags=[dag], shutdown_grace=0) as rt:
        await rt.trigger("one")
        await eventually(lambda: events)
    assert events == ["began 1", "on_kill"]
    release.set()
    await eventually(lambda: "runtime-task" not in {t.name for t in threading.enumerate()})


class Refuses(Executor):
    async def execute(self, workload):
        return NotStarted("the broker is full")


class NeverAnswers(Executor):
    async def execute(self, workload):
        await asyncio.Future()


@pytest.mark.parametrize(("kind", "reason"), [(Refuses, "broker is full"), (NeverAnswers, "start")])
async def test_work_that_never_starts_fails_and_frees_its_slot(db, kind, reason):
    clock = VirtualClock(patience=0.05)
    with DAG("stuck") as dag:
        for name in ("first", "second"):
            task(lambda: None, task_id=name, executor="broken")()
    options = {"broken": {"class": kind, "parallelism": 1}}
    async with Runtime(db, dags=[dag], clock=clock, executors=options, start_timeout=60) as rt:
        run = await rt.trigger("stuck")

        async def has_ended():
            await clock.advance(60)
            return set((await states(run)).values()) == {"failed"}

        await eventually(has_ended)
        assert [reason in each.error for each in await run.tasks()] == [True, True]


async def block_until_named():
    """Hold the loop until the watchdog has spoken, which takes no guess at how long that is."""
    named = threading.Event()
    handler = logging.Handler()
    handler.emit = lambda record: blocking_place() in record.getMessage() and named.set()
    logging.getLogger("runtime").addHandler(handler)
    await asyncio.sleep(0.2)  # A block is named once, so a slow start must not be part of this one.
    named.wait(30)  # The line to be named.
    logging.getLogger("runtime").removeHandler(handler)


def blocking_place():
    lines, first = inspect.getsourcelines(block_until_named)
    return f"{__file__}:{first + next(n for n, line in enumerate(lines) if 'wait(' in line)}"


class BlockingTrigger(BaseTrigger):
    def serialize(self):
        return f"{__name__}.BlockingTrigger", {}

    async def run(self):
        await block_until_named()
        yield TriggerEvent(None)


class Defers(BaseOperator):
    def execute(self, context):
        moment = timedelta(seconds=0.2)
        trigger = BlockingTrigger() if self.task_id == "blocker" else TimeDeltaTrigger(moment)
        self.defer(trigger=trigger, method_name="resume")

    def resume(self, context, event):
        pass


async def test_a_blocking_trigger_is_named_and_the_other_waits_complete(db, caplog):
    with DAG("waits") as dag:
        for name in ["blocker", *(f"wait{number}" for number in range(20))]:
            Defers(task_id=name)
    async with Runtime(db, dags=[dag], blocked_loop_warning=0.4) as rt:
        run = await finished(rt, "waits")
        assert {(each.state, each.try_number) for each in await run.tasks()} == {("success", 1)}
        assert "blocked the event loop" in await logged(run, "blocker", blocking_place())
    assert "BlockingTrigger of task 'blocker' in DAG 'waits' has blocked" in caplog.text


async def blocks():
    await block_until_named()


async def has_a_child_that_blocks():
    await asyncio.gather(blocks())


@pytest.mark.parametrize("body", [blocks, has_a_child_that_blocks])
async def test_a_blocking_task_is_named_with_its_line(sqlite_db, body, caplog):
    async with Runtime(sqlite_db, dags=[one_task(body)], blocked_loop_warning=0.3) as rt:
        log = await logged(await finished(rt, "one"), "it", blocking_place())
    for text in (log, caplog.text):
        assert "Task 'it' in DAG 'one' (run" in text and "blocked the event loop" in text
        assert blocking_place() in text


async def test_the_watchdog_measures_lag():
    watchdog = Watchdog(Settings(blocked_loop_warning=0.2))
    watchdog.start()
    time.sleep(0.1)
    await eventually(lambda: watchdog.lag >= 0.04, interval=0)
    watchdog.stop()
