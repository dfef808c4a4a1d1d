"""A task that defers on a trigger: how it resumes, fails, is stopped and survives a restart."""

import asyncio
import sys
from datetime import timedelta

import pytest

from runtime.sdk import DAG, Asset, AssetWatcher, BaseOperator, BaseSensorOperator, task
from runtime.testing import VirtualClock, sandbox
from runtime.triggers import (
    BaseEventTrigger,
    BaseTrigger,
    BashTrigger,
    PythonTrigger,
    TaskFailedEvent,
    TaskSkippedEvent,
    TaskSuccessEvent,
    TimeDeltaTrigger,
    TriggerEvent,
    current_host,
)
from tests.triggers.waiting import ended, eventually, reaches, running, states


class Waits(BaseOperator):
    def __init__(self, *, on, limit=None, **kwargs):
        super().__init__(**kwargs)
        self.on, self.limit = on, limit

    async def execute(self, context):
        self.defer(trigger=self.on, method_name="resume", timeout=self.limit)

    async def resume(self, context, event):
        return event


def waiting_on(*triggers, **options):
    with DAG("waits") as dag:
        for number, trigger in enumerate(triggers):
            Waits(task_id=f"t{number}", on=trigger, **options)
    return dag


@pytest.fixture
def job():
    """A trigger class for an outside job, which records what is called on it."""

    class Job(BaseTrigger):
        calls = []  # noqa: RUF012
        done = asyncio.Event()

        def __init__(self, name="job"):
            self.name = name

        async def run(self):
            self.calls.append("run")
            await self.done.wait()
            self.log.info("%s is done", self.name)
            yield TriggerEvent((self.name, 1))

        async def on_kill(self):
            self.calls.append("on_kill")

        async def cleanup(self):
            self.calls.append("cleanup")

    return Job


async def test_a_task_resumes_with_the_payload_and_the_trigger_logs_to_it(job):
    job.done.set()
    async with sandbox(waiting_on(job("export"))) as rt:
        run = await rt.trigger("waits")
        assert await ended(run) == {"t0": "success"}
        assert await run.xcom("t0") == ("export", 1)
        assert "export is done" in await run.log("t0")
    assert job.calls == ["run", "cleanup"]


async def test_marking_a_deferred_task_failed_calls_on_kill_once(db, job):
    async with running(db, VirtualClock(), waiting_on(job())) as rt:
        run = await rt.trigger("waits")
        await eventually(lambda: job.calls)
        await rt.mark("waits", run.run_id, "t0", "failed")
        await eventually(lambda: "cleanup" in job.calls)
        assert await ended(run) == {"t0": "failed"}
    assert job.calls == ["run", "on_kill", "cleanup"]


async def test_a_restart_resumes_the_trigger_and_never_kills_it(db, job):
    clock, dag = VirtualClock(), waiting_on(job())
    async with running(db, clock, dag) as rt:
        await rt.trigger("waits", run_id="one")
        await eventually(lambda: job.calls)
    job.done.set()
    async with running(db, clock, dag) as rt:
        run = await rt.get_run("waits", "one")
        assert await ended(run) == {"t0": "success"}
        assert (await run.task("t0")).try_number == 1
    assert job.calls == ["run", "cleanup", "run", "cleanup"]


async def test_a_deferral_keeps_its_deadline_across_a_restart(db, job):
    clock, dag = VirtualClock(), waiting_on(job(), limit=300)
    async with running(db, clock, dag) as rt:
        await rt.trigger("waits", run_id="one")
        await clock.advance(100)
    async with running(db, clock, dag) as rt:
        run = await rt.get_run("waits", "one")
        await clock.advance(199)
        assert await states(run) == {"t0": "deferred"}
        await clock.advance(1)
        assert await states(run) == {"t0": "failed"}
        await eventually(lambda: job.calls.count("cleanup") == 2)
    assert job.calls.count("on_kill") == 1


async def test_a_time_delta_counts_on_the_runtimes_clock_across_a_restart(db):
    clock = VirtualClock("2001-01-01")
    dag = waiting_on(TimeDeltaTrigger(timedelta(hours=1)))
    async with running(db, clock, dag) as rt:
        await rt.trigger("waits", run_id="one")
        await clock.advance(3599)
    async with running(db, clock, dag) as rt:
        run = await rt.get_run("waits", "one")
        await clock.advance(0)
        assert await states(run) == {"t0": "deferred"}
        await clock.advance(1)
        assert (await run.xcom("t0")).isoformat() == "2001-01-01T01:00:00+00:00"


@pytest.mark.parametrize("mode", ["poke", "reschedule", "deferred"])
async def test_a_sensor_times_out_once_counting_from_its_first_try(db, mode):
    clock = VirtualClock()
    began, errors = clock.now(), [] if mode == "poke" else [OSError("flaky")]

    def check():
        if clock.now() >= began + 40 and errors:
            raise errors.pop()

    class Never(BaseTrigger):
        async def run(self):
            while not check():
                await current_host.get().sleep_until(clock.now() + 10)
            yield TriggerEvent()

    class Sensor(BaseSensorOperator):
        async def poke(self, context):
            if mode == "deferred":
                self.defer(trigger=Never())
            return check()

    with DAG("never") as dag:
        options = {"mode": "poke" if mode == "poke" else "reschedule", "poke_interval": 10}
        Sensor(task_id="wait", timeout=100, retries=3, retry_delay=5, **options)

    async with running(db, clock, dag) as rt:
        run = await rt.trigger("never")
        await clock.advance(99)
        assert (await run.refresh()).state == "running"
        await clock.advance(1)
        wait = await run.task("wait")
        assert (wait.state, wait.try_number) == ("failed", 1 if mode == "poke" else 2)
        assert "AirflowSensorTimeout" in wait.error


class Misbehaves(BaseTrigger):
    def __init__(self, how):
        self.how = how

    async def run(self):
        match self.how:
            case "raises":
                raise ValueError("planned")
            case "exits":
                sys.exit(3)
            case "cancels":
                raise asyncio.CancelledError
            case "bare value":
                yield 5
            case "unsupported value":
                yield TriggerEvent(object())

    async def cleanup(self):
        raise OSError("cleanup fails too")


class Returns(BaseTrigger):
    async def run(self):
        return TriggerEvent()


class Forgets(Returns):
    def __init__(self, job_id):
        self._job = job_id


class Points(Returns):
    def __init__(self, at):
        self.at = at

    def serialize(self):
        return self.at, {}


async def test_a_bad_trigger_fails_only_its_own_task_and_says_why(job):
    job.done.set()
    cases = {
        "ValueError: planned": Misbehaves("raises"),
        "SystemExit": Misbehaves("exits"),
        "CancelledError": Misbehaves("cancels"),
        "not a TriggerEvent": Misbehaves("bare value"),
        "CodecError": Misbehaves("unsupported value"),
        "ended without an event": Misbehaves("ends"),
        "must yield its event": Returns(),
        "does not keep its argument 'job_id'": Forgets(1),
        "is not a trigger": Points("collections.OrderedDict"),
        "could not be imported": Points("no_such_module.Trigger"),
    }
    async with sandbox(waiting_on(*cases.values(), job())) as rt:
        run = await rt.trigger("waits")
        assert (await ended(run))[f"t{len(cases)}"] == "success"
        for number, message in enumerate(cases):
            assert message in (await run.task(f"t{number}")).error
        assert "cleanup fails too" in await run.log("t0")


async def test_a_trigger_can_end_its_task():
    events = [TaskSuccessEvent, TaskSkippedEvent, TaskFailedEvent]

    class Ends(BaseTrigger):
        def __init__(self, which):
            self.which = which

        async def run(self):
            yield events[self.which](xcoms={"rows": 7})

    async with sandbox(waiting_on(Ends(0), Ends(1), Ends(2))) as rt:
        run = await rt.trigger("waits")
        assert await ended(run) == {"t0": "success", "t1": "skipped", "t2": "failed"}
        assert await run.xcom("t0", "rows") == 7


async def test_equal_shareable_triggers_share_a_watcher_that_outlives_its_first_task(job):
    job.shareable, clock = True, VirtualClock()
    async with sandbox(waiting_on(job("a"), job("a"), job("a"), job("b")), clock=clock) as rt:
        run = await rt.trigger("waits")
        await clock.advance()
        await rt.mark("waits", run.run_id, "t0", "failed")
        await clock.advance()
        assert job.calls == ["run", "run"]
        job.done.set()
        await ended(run)
        assert [await run.xcom(f"t{n}") for n in range(4)] == [None, ("a", 1), ("a", 1), ("b", 1)]
        assert "a is done" in await run.log("t2")


async def test_a_shared_watcher_is_killed_with_its_last_task(job):
    job.shareable, clock = True, VirtualClock()
    async with sandbox(waiting_on(job(), job()), clock=clock) as rt:
        run = await rt.trigger("waits")
        await clock.advance()
        await run.cancel()
        await eventually(lambda: "cleanup" in job.calls)
    assert job.calls == ["run", "on_kill", "cleanup"]


async def test_a_watcher_gives_its_asset_each_event():
    inbox, seen = asyncio.Queue(), []

    class Messages(BaseEventTrigger):
        async def run(self):
            while True:
                yield TriggerEvent(await inbox.get())

    queue = Asset("queue", watchers=[AssetWatcher(name="inbox", trigger=Messages())])
    with DAG("consumer", schedule=[queue]) as dag:

        @task
        async def read(triggering_asset_events):
            seen.extend(event.extra["payload"] for event in triggering_asset_events[queue])

        read()

    async with sandbox(dag):
        for message in "abc":
            inbox.put_nowait(message)
        await eventually(lambda: len(seen) >= 3)
    assert sorted(seen) == ["a", "b", "c"]


FILE = """
from runtime.sdk import DAG, BaseOperator
from runtime.triggers import BaseTrigger, PythonTrigger, TriggerEvent

class Doubles(BaseTrigger):
    def __init__(self, number):
        self.number = number

    async def run(self):
        yield TriggerEvent(self.number * 2)

def triple(number):
    return number * 3

class Waits(BaseOperator):
    def execute(self, context):
        trigger = Doubles(21) if self.task_id == "own" else PythonTrigger(triple, [5])
        self.defer(trigger=trigger, method_name="resume")

    def resume(self, context, event):
        return event

with DAG("in_a_file"):
    Waits(task_id="function") >> Waits(task_id="own")
"""


async def test_a_task_in_a_process_can_defer_on_code_from_its_file(tmp_path):
    (tmp_path / "deferring.py").write_text(FILE)
    async with sandbox(tmp_path / "deferring.py") as rt:
        run = await rt.trigger("in_a_file")
        assert await ended(run) == {"function": "success", "own": "success"}
        assert (await run.xcom("function"), await run.xcom("own")) == (15, 42)


def test_a_python_trigger_refuses_a_function_that_it_could_not_find_again():
    with pytest.raises(ValueError, match="top level"):
        PythonTrigger(lambda: True)


async def test_a_bash_trigger_polls_and_is_not_given_the_runtimes_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNTIME_VAR_TOKEN", "hidden")
    second_time = 'test -z "$RUNTIME_VAR_TOKEN" && test -e "$MARK" || { touch "$MARK"; exit 1; }'
    polls = BashTrigger(second_time, {"MARK": str(tmp_path / "mark")}, poke_interval=0.01)
    async with sandbox(waiting_on(polls, BashTrigger("echo no; exit 2", retry_exit_code=1))) as rt:
        run = await rt.trigger("waits")
        assert await ended(run) == {"t0": "success", "t1": "failed"}
        assert "exited with 2" in (await run.task("t1")).error


async def test_cancelling_ends_a_bash_triggers_command(tmp_path):
    pipe = tmp_path / "pipe"
    command = 'mkfifo "$PIPE.new"; exec 3<>"$PIPE.new"; mv "$PIPE.new" "$PIPE"; sleep 600'
    async with sandbox(waiting_on(BashTrigger(command, {"PIPE": str(pipe)}))) as rt:
        run = await rt.trigger("waits")
        await eventually(pipe.exists)
        with pipe.open() as held_open:
            await reaches(run, "t0", "deferred")
            await run.cancel()
            assert await asyncio.to_thread(held_open.read) == ""  # Once no process has it open.
