"""Triggering, waiting, results, retries and timeouts."""

import asyncio
import contextvars
import subprocess
import sys
from datetime import timedelta

import pytest

from runtime import Conflict, InvalidInput, NotFound, NotRunning, RunFailed, Runtime
from runtime.sdk import DAG, BaseOperator, EmptyOperator, Variable, chain, dag, task, task_group
from runtime.stores.errors import BatchRefused
from runtime.stores.tables.runs import XCOM
from tests.runtime.engine.helpers import Gate, history, reaches, states
from tests.support import eventually

EXAMPLE = """
import asyncio, sys, uvloop
from runtime import Runtime
from runtime.sdk import dag, task

@dag(schedule=None)
def orders():
    @task.sensor(poke_interval=5, timeout=3600)
    async def export_ready() -> bool: return True
    @task
    async def shops() -> list[str]: return ["a", "bb"]
    @task(retries=2)
    async def fetch(shop: str) -> int: return len(shop)
    @task
    def total(counts) -> int: return sum(counts)
    export_ready() >> (names := shops())
    total(fetch.expand(shop=names))

async def main():
    async with Runtime("sqlite:///state.db", dags=[orders()]) as rt:
        run = await rt.trigger("orders", conf={"day": "mon"}, run_id="mon")
        await run.wait()
        print(run.state, await run.xcom("total"), (await rt.get_run("orders", "mon")).state)

{"asyncio": asyncio, "uvloop": uvloop}[sys.argv[1]].run(main())
"""


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_the_first_example_runs_and_repeats_on_either_loop(loop, tmp_path):
    (tmp_path / "app.py").write_text(EXAMPLE)
    for _ in range(2):
        command = [sys.executable, "-W", "error", "app.py", loop]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert (done.stdout, done.stderr) == ("success 3 success\n", "")


@dag
def echo():
    @task
    async def say(dag_run=None):
        return dag_run.conf.get("word")

    return say()


async def test_repeating_a_trigger_gives_the_same_run(start):
    async with start(echo()) as rt:
        asked = [rt.trigger("echo", conf={"word": "a", "n": 1}, run_id="r") for _ in range(5)]
        runs = await asyncio.gather(*asked)
        assert [await run.result() for run in runs] == ["a"] * 5
        again = await rt.trigger("echo", conf={"n": 1, "word": "a"}, run_id="r")
        assert again.state == "success"
        with pytest.raises(Conflict, match="another conf"):
            await rt.trigger("echo", conf={"word": "b"}, run_id="r")
        with pytest.raises(Conflict, match="another logical date"):
            await rt.trigger("echo", conf=again.conf, run_id="r", logical_date="2020-01-01")
        assert len(await rt.list_runs("echo")) == 1


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"dag_id": "ecko"}, NotFound, "Did you mean 'echo'"),
        ({"run_id": "a\0b"}, InvalidInput, "printable"),
        ({"run_id": "scheduled__x"}, InvalidInput, "scheduler"),
        ({"conf": [1]}, InvalidInput, "names with values"),
        ({"conf": {"x": object()}}, InvalidInput, "cannot be stored"),
        ({"conf": {"x": "y" * 2**20}}, InvalidInput, "max_conf_size"),
        ({"logical_date": "soon"}, InvalidInput, "logical_date"),
    ],
)
async def test_a_bad_trigger_is_refused_and_leaves_no_run(sqlite_db, arguments, error, message):
    async with Runtime(sqlite_db, [echo()]) as rt:
        with pytest.raises(error, match=message):
            await rt.trigger(**{"dag_id": "echo"} | arguments)
        assert not await rt.list_runs()


async def test_a_chain_costs_one_commit_a_step(start, faults):
    @task
    async def step(x):
        return x + 1

    with DAG("chain") as pipeline:
        x = 0
        for _ in range(20):
            x = step(x)
        pipeline.add_result(x)
    async with start(pipeline) as rt:
        before = faults.commits
        assert await (await rt.trigger("chain")).result() == 20
        assert faults.commits - before == 21


async def test_result_names_the_failed_task_and_its_error(start):
    @task
    async def load():
        raise ValueError("no rows \ud800 \0")

    with DAG("d") as pipeline:
        load() >> EmptyOperator(task_id="after")
    async with start(pipeline) as rt:
        run = await rt.trigger("d")
        with pytest.raises(RunFailed, match=r"at task 'load'.*ValueError: no rows") as raised:
            await run.result()
        assert raised.value.task_id == "load"
        assert await states(run) == {"load": "failed", "after": "upstream_failed"}
        assert "Traceback" in await run.log("load")


async def test_giving_up_on_a_wait_leaves_the_run_alone(start):
    gate = Gate()
    with DAG("d") as pipeline:
        gate.task("hold")
    async with start(pipeline) as rt:
        caller = asyncio.create_task(rt.trigger("d", run_id="r"))
        await asyncio.sleep(0)
        caller.cancel()
        await gate.holds(1)
        run = await rt.get_run("d", "r")
        with pytest.raises(TimeoutError, match="is running"):
            await run.wait(timeout=0.01)
        gate.open()
        assert (await run.wait()).state == "success"


async def test_retries_back_off_and_keep_their_deadline_across_a_restart(start, clock):
    keys = []

    @task(retries=2, retry_delay=timedelta(seconds=100), retry_exponential_backoff=True)
    async def load(ti=None):
        keys.append(ti.idempotency_key)
        if ti.try_number < 3:
            raise ValueError("not yet")

    with DAG("d") as pipeline:
        load()
    async with start(pipeline) as rt:
        await rt.trigger("d", run_id="r")
        await clock.advance(50)
    async with start(pipeline) as rt:
        run = await rt.get_run("d", "r")
        await clock.advance(49)
        assert await history(run, "load") == ["failed"]
        assert "retry at 2030-01-01T00:01:40" in await run.why("load")
        await clock.advance(1 + 199)
        assert await history(run, "load") == ["failed", "failed"]
        await clock.advance(1)
        assert await history(run, "load") == ["failed", "failed", "success"]
        await rt.clear("d", "r")
        await run.wait()
    assert keys[0] == keys[1] == keys[2] != keys[3]


@pytest.mark.parametrize("longest", [None, timedelta(minutes=1)])
async def test_a_thousand_backoffs_stay_capped_beside_a_healthy_dag(sqlite_db, clock, longest):
    @task(retries=1099, retry_exponential_backoff=True, max_retry_delay=longest)
    async def doomed():
        raise ValueError

    with DAG("d") as pipeline:
        doomed()
    async with Runtime(sqlite_db, [pipeline, echo()], clock=clock) as rt:
        run = await rt.trigger("d")
        await clock.advance(1100 * (longest or timedelta(days=1)))
        assert ((await run.task("doomed")).try_number, (await run.refresh()).state) == (
            1100,
            "failed",
        )
        assert await (await rt.trigger("echo", conf={"word": "ok"})).result() == "ok"


async def test_a_timeout_fails_the_try_and_the_retry_waits_for_its_clean_up(start, clock):
    clean_up, events = Gate(), []

    @task(execution_timeout=timedelta(seconds=10), retries=1, retry_delay=0)
    async def slow(ti=None):
        events.append(ti.try_number)
        if ti.try_number == 1:
            try:
                await asyncio.Event().wait()
            finally:
                await clean_up()
                events.append("cleaned")

    with DAG("d") as pipeline:
        slow()
    async with start(pipeline) as rt:
        run = await rt.trigger("d")
        await clock.advance(10)
        await clean_up.holds(1)
        assert "execution_timeout of 10 s" in (await run.attempts("slow"))[0].error
        assert "previous attempt" in await run.why("slow")
        clean_up.open()
        await run.result()
    assert events == [1, "cleaned", 2]


async def test_a_run_that_takes_too_long_fails_and_still_tears_down(start, clock):
    gate, torn = Gate(), []

    @task
    async def down():
        torn.append(True)

    with DAG("d", dagrun_timeout=timedelta(minutes=1)) as pipeline:
        work = gate.task("work")
        work >> EmptyOperator(task_id="later") >> down().as_teardown()
    async with start(pipeline) as rt:
        run = await rt.trigger("d")
        await clock.advance(60)
        with pytest.raises(RunFailed, match="dagrun_timeout"):
            await run.result()
        assert await states(run) == {"work": "skipped", "later": "skipped", "down": "success"}
    assert torn and not gate.inside


async def test_blocking_reads_answer_inside_an_async_task(start):
    @task
    async def double(x):
        return 2 * x

    @task
    async def total(values, ti=None):
        Variable.set("unit", "kg")
        return sum(values), ti.xcom_pull(task_ids="double", map_indexes=2), Variable.get("unit")

    with DAG("d") as pipeline:
        pipeline.add_result(total(double.expand(x=list(range(3000)))))
    async with start(pipeline, secret_key="x" * 43 + "=") as rt:
        assert await (await rt.trigger("d")).result() == (3000 * 2999, 4, "kg")


async def test_attempts_see_the_start_up_context_and_never_the_callers(start):
    tenant = contextvars.ContextVar("tenant")

    @task
    async def read():
        return tenant.get()

    with DAG("d") as pipeline:
        pipeline.add_result(read())
    tenant.set("at start")
    async with start(pipeline) as rt:
        tenant.set("a caller's")
        assert await (await rt.trigger("d")).result() == "at start"


async def test_a_long_cascade_and_a_map_that_is_too_long(start):
    @task
    async def many():
        return list(range(11))

    @task
    async def each(x):
        return x

    with DAG("d") as pipeline:
        chain(each.expand(x=many()), *(EmptyOperator(task_id=f"e{n}") for n in range(3000)))
    async with start(pipeline, max_map_length=10) as rt:
        run = await rt.trigger("d")
        with pytest.raises(RunFailed, match="max_map_length"):
            await run.result()
        assert (await run.task("e2999")).state == "upstream_failed"


async def test_a_refused_row_fails_only_its_own_run(start, faults):
    def refuse(batch):
        if any(b"poison" in row[-1] for row in batch.puts.get(XCOM, ())):
            raise BatchRefused("too odd")

    async with start(echo()) as rt:
        faults.before = refuse
        asked = [rt.trigger("echo", conf={"word": word}) for word in ("a", "poison", "b")]
        good, bad, other = await asyncio.gather(*asked)
        assert (await good.result(), await other.result()) == ("a", "b")
        with pytest.raises(RunFailed, match="too odd"):
            await bad.result()
        assert await states(bad) == {"say": "failed"}


async def test_a_fatal_error_makes_operations_raise_and_spares_the_host(start, faults):
    def explode(batch):
        raise ZeroDivisionError

    async with start(echo()) as rt:
        faults.before = explode
        with pytest.raises(NotRunning, match="ZeroDivisionError"):
            await rt.trigger("echo")
        with pytest.raises(NotRunning):
            await rt.list_runs()


async def test_start_and_stop_work_from_different_tasks(start):
    rt = start(echo())
    with pytest.raises(NotRunning, match="not started"):
        await rt.trigger("echo")
    before = asyncio.all_tasks()
    await asyncio.create_task(rt.start())
    await (await rt.trigger("echo")).result()
    await asyncio.create_task(rt.stop())
    await eventually(lambda: asyncio.all_tasks() <= before)


async def test_an_unknown_executor_or_setting_is_refused_at_start(sqlite_db):
    with DAG("d") as pipeline:
        BaseOperator(task_id="t", executor="proces")
    with pytest.raises(InvalidInput, match="Did you mean 'process'"):
        await Runtime(sqlite_db, [pipeline]).start()
    with pytest.raises(InvalidInput, match="Did you mean 'loop_slots'"):
        Runtime(sqlite_db, loop_slot=1)


async def test_a_stop_lets_running_tasks_finish_and_starts_no_more(start):
    gate = Gate()
    with DAG("d") as pipeline:
        gate.task("first") >> gate.task("second")
    async with start(pipeline, shutdown_grace=60) as rt:
        await rt.trigger("d", run_id="r")
        await gate.holds(1)
        dispatcher, stopping = rt.local_dispatcher(), asyncio.create_task(rt.stop())
        await eventually(lambda: dispatcher.is_stopping)
        gate.open()
        await stopping
    assert len(gate.entered) == 1
    async with start(pipeline) as rt:
        run = await (await rt.get_run("d", "r")).wait()
        assert (await history(run, "first"), await history(run, "second")) == (["success"],) * 2


@pytest.mark.parametrize(
    ("restart", "expected"), [(True, ["interrupted"] * 5 + ["success"]), (False, ["failed"])]
)
async def test_an_interrupted_attempt_spends_no_retry_unless_asked_to(start, restart, expected):
    gate = Gate()
    with DAG("d") as pipeline:
        gate.task("work", restart_if_interrupted=restart)
    for _ in range(5 if restart else 1):
        async with start(pipeline) as rt:
            await reaches(await rt.trigger("d", run_id="r"), "work", "running")
    gate.open()
    async with start(pipeline) as rt:
        assert await history(await (await rt.get_run("d", "r")).wait(), "work") == expected


async def test_each_index_of_a_mapped_group_is_judged_by_its_own_upstreams(start):
    @task
    async def items():
        return [1, 0, 2]

    @task
    async def invert(x):
        return 1 / x

    @task_group
    def lane(x):
        invert(x) >> [
            EmptyOperator(task_id="next", trigger_rule="none_failed_min_one_success"),
            EmptyOperator(task_id="alarm", trigger_rule="one_failed"),
        ]

    with DAG("d") as pipeline:
        lane.expand(x=items())
    async with start(pipeline) as rt:
        found = await states(await (await rt.trigger("d")).wait())
    assert found["lane.next"] == ["success", "upstream_failed", "success"]
    assert found["lane.alarm"] == ["skipped", "success", "skipped"]
