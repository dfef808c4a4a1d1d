"""A leader that stops holds up no new work, and its running tasks go on."""

import asyncio
import signal
import textwrap

import pytest

from runtime import Runtime
from runtime.executors.base import Capabilities
from runtime.executors.loop import LoopExecutor
from runtime.sdk import DAG, Variable, task
from tests.support import eventually

ONCE = [["success"], ["success"]]

on_sqlite = pytest.mark.parametrize("db", ["sqlite"], indirect=True)


def slow_and_quick(started, may_end, executor=None):
    with DAG("slow") as slow:

        @task
        async def export(ti):
            ti.xcom_push("early", 1)
            started.set()
            await may_end.wait()
            ti.xcom_push("late", Variable.get("colour"))
            return ti.try_number

        export()
    with DAG("quick") as quick:

        @task(executor=executor)
        async def noop():
            pass

        noop()
    return [slow, quick]


@pytest.mark.parametrize("comes_first", [True, False], ids=["standing by", "started later"])
async def test_new_work_runs_while_the_old_leader_finishes_its_own(db, comes_first):
    started, may_end = asyncio.Event(), asyncio.Event()
    dags = slow_and_quick(started, may_end)
    async with Runtime(db, dags, shutdown_grace=150) as old:
        new = Runtime(db, dags)
        try:
            if comes_first:
                await new.start()
            await old.set_variable("colour", "teal")
            run_id = (await old.trigger("slow")).run_id
            await started.wait()
            stopping = asyncio.create_task(old.stop())
            if not comes_first:
                await new.start()
            await eventually(lambda: new.is_leader)
            assert (await (await new.trigger("quick")).wait(timeout=60)).state == "success"
            assert not stopping.done()
            may_end.set()
            run = await new.get_run("slow", run_id)
            await run.wait(timeout=60)
            values = {each.key: each.value for each in await run.list_xcoms()}
            assert values == {"early": 1, "late": "teal", "return_value": 1}
            await stopping
        finally:
            await new.stop()


class Outliving(LoopExecutor):
    capabilities = Capabilities(immediate=True, durable=True)


@on_sqlite
async def test_with_no_heir_a_leader_starts_only_what_can_outlive_it(db):
    started, may_end = asyncio.Event(), asyncio.Event()
    dags = slow_and_quick(started, may_end, executor="far")
    async with Runtime(db, dags, shutdown_grace=150, executors={"far": {"class": Outliving}}) as rt:
        await rt.set_variable("colour", "teal")
        await rt.trigger("slow")
        await started.wait()
        draining = asyncio.create_task(rt.supervisor.drain())
        await eventually(lambda: rt.local_dispatcher().is_stopping)
        second = await rt.trigger("slow")
        assert (await (await rt.trigger("quick")).wait(timeout=60)).state == "success"
        may_end.set()
        await draining
        assert all(each.try_number == 0 for each in await second.tasks())


@pytest.mark.slow
@on_sqlite
async def test_a_task_in_a_worker_process_goes_on_through_a_handover(db, tmp_path):
    text = f"""
        import pathlib, time
        from runtime.sdk import DAG, Variable, task

        with DAG("export"):
            @task
            def export(ti):
                print("before")
                pathlib.Path("{tmp_path}/began").touch()
                while not pathlib.Path("{tmp_path}/gate").exists():
                    time.sleep(0.02)
                print("after")
                return [ti.try_number, Variable.get("colour")]
            export()
    """
    (file := tmp_path / "export.py").write_text(textwrap.dedent(text))
    async with Runtime(db, file, shutdown_grace=150) as old, Runtime(db, file) as new:
        run = await new.trigger("export")
        await eventually((tmp_path / "began").exists, timeout=90)
        stopping = asyncio.create_task(old.stop())
        await eventually(lambda: new.is_leader, timeout=90)
        await new.set_variable("colour", "teal")
        (tmp_path / "gate").touch()
        await run.wait(timeout=60)
        assert await run.xcom("export") == [1, "teal"]
        assert (await run.log("export")).split() == ["before", "after"]
        await stopping


@pytest.mark.slow
async def test_a_rolling_restart_stalls_nothing_and_cuts_nothing_off(machine):
    old = await machine.pair()
    await machine.client.set_variable("colour", "teal")
    await machine.client.set_variable("api_key", "hunter2-hunter2")
    held = await machine.hold("held", *old)
    stepping = await machine.hold("stepping", *old)
    threads = await machine.client.trigger("in_thread")
    await eventually(lambda: len(list(machine.folder.glob("began-*"))) == 2)
    for node in old:
        await machine.start(edition=2)
        node.process.terminate()
        await machine.pids()

    async def only_new_ones_work():
        return (await machine.pids()).isdisjoint(node.pid for node in old)

    await eventually(only_new_ones_work)
    for n in (0, 1):
        await machine.client.signal(f"go-{n}", n, dag_id="stepping", run_id=stepping.run_id)
    machine.open_gate()
    for run in (held, threads):
        assert set(await machine.results(run)) == {node.pid for node in old}
    assert [answer for _, answer in await machine.results(stepping)] == [0, 1]
    for run in (held, stepping, threads):
        assert await machine.tries(run) == ONCE
    for index in (0, 1):
        assert "The key is ***." in await threads.log("work", map_index=index)
        lines = (await held.log("work", map_index=index)).splitlines()
        assert [line.split()[-1] for line in lines] == ["before", "after"]
    assert [await node.process.wait() for node in old] == [0, 0]


@pytest.mark.slow
async def test_tasks_restart_once_if_the_old_leader_is_killed_after_its_handover(machine):
    old, new = await machine.pair()
    run = await machine.hold("held", old, new)
    old.process.terminate()
    await machine.led_by(new)
    old.process.kill()
    await eventually(lambda: len(machine.indexes(new, run)) == 2)
    machine.open_gate()
    assert await machine.results(run) == [new.pid] * 2
    assert sorted(await machine.tries(run)) == [["interrupted", "success"], ["success"]]


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["before it takes over", "after"])
async def test_the_old_leader_leads_again_if_its_heir_is_killed(machine, moment):
    old, heir = await machine.start(), await machine.start(run_tasks=False)
    run = await machine.hold("held", old)
    if moment == "after":
        old.process.terminate()
        await machine.led_by(heir)
    else:
        heir.process.send_signal(signal.SIGSTOP)
        old.process.terminate()
        await asyncio.sleep(0.5)  # Any moment must do, and by now it has most likely been asked.
    heir.process.kill()
    machine.open_gate()
    assert await old.process.wait() == 0
    assert await machine.tries(run) == ONCE


@pytest.mark.slow
@on_sqlite
@pytest.mark.parametrize("delay", [0, 0.002, 0.005, 0.01, 0.02, 0.05])
async def test_a_kill_at_any_moment_of_a_handover_loses_nothing(machine, delay):
    old, new = await machine.pair()
    run = await machine.hold("held", old, new)
    [kept] = machine.indexes(new, run)
    old.process.terminate()
    await asyncio.sleep(delay)
    old.process.kill()
    await eventually(lambda: len(machine.indexes(new, run)) == 2)
    machine.open_gate()
    assert await machine.results(run) == [new.pid] * 2
    tries = await machine.tries(run)
    assert (tries[kept], tries[1 - kept]) == (["success"], ["interrupted", "success"])


@pytest.mark.slow
@on_sqlite
async def test_processes_that_all_stop_at_once_still_record_their_tasks(machine):
    nodes = await machine.pair()
    run = await machine.hold("held", *nodes)
    for node in nodes:
        node.process.terminate()
    machine.open_gate()
    assert [await node.process.wait() for node in nodes] == [0, 0]
    assert await machine.tries(run) == ONCE


@pytest.mark.slow
@on_sqlite
async def test_a_process_of_this_machine_leads_next_and_can_cancel_what_the_old_one_kept(machine):
    old = await machine.start()
    await machine.start(is_far=True)
    new = await machine.start(run_tasks=False)
    run = await machine.hold("held", old)
    old.process.terminate()
    await machine.led_by(new)
    await run.cancel()
    assert await old.process.wait() == 0
    assert await run.xcom("work", key="cleaned") == [old.pid] * 2
