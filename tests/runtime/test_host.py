"""What a program that embeds a runtime can rely on."""

import asyncio

import pytest

from runtime import Client, NotRunning, Runtime
from runtime.sdk import DAG, EmptyOperator
from tests.runtime.executors.support import start_script

with DAG("empty") as empty:
    EmptyOperator(task_id="only")


async def output_of(folder, text):
    """Run a program of its own, since pytest has patched this one."""
    program = await start_script(folder, text, stderr=asyncio.subprocess.PIPE)
    stdout, stderr = await program.communicate()
    assert program.returncode == 0, stderr.decode()
    return stdout.decode()


async def test_a_call_on_another_loop_is_refused_and_its_remedies_work(sqlite_db):
    home = asyncio.get_running_loop()

    async def with_own_client():
        async with Client(sqlite_db) as client:
            await client.trigger("empty", run_id="client")

    def view():
        for call in (rt.trigger("empty"), rt.list_runs(), run.wait(), rt.loaded(), rt.stop()):
            with pytest.raises(NotRunning, match="another event loop"):
                asyncio.run(call)
        asyncio.run_coroutine_threadsafe(rt.trigger("empty", run_id="passed"), home).result()
        asyncio.run(with_own_client())

    async with Runtime(sqlite_db, empty) as rt:
        run = await rt.trigger("empty", run_id="first")
        await asyncio.to_thread(view)
        assert {run.run_id for run in await rt.list_runs()} == {"first", "passed", "client"}


FORKS = """
import asyncio, multiprocessing
from runtime import NotRunning, Runtime

def child(rt):
    print(rt.is_leader)
    for call in (rt.list_runs, rt.start, rt.stop):
        try:
            asyncio.run(call())
        except NotRunning as error:
            print("this is a fork" in str(error))

async def main():
    async with Runtime("sqlite:///state.db") as rt:
        fork = multiprocessing.get_context("fork").Process(target=child, args=[rt])
        fork.start()
        await asyncio.to_thread(fork.join)
        print(rt.is_leader, len(await rt.list_runs()))

asyncio.run(main())
"""


async def test_a_call_in_a_fork_is_refused_and_harms_nothing(tmp_path):
    assert await output_of(tmp_path, FORKS) == "False\nTrue\nTrue\nTrue\nTrue 0\n"


async def test_acting_as_follows_its_runtime_through_starts_and_stops(sqlite_db):
    rt = Runtime(sqlite_db, empty)
    ada = rt.acting_as("ada")
    for _ in range(2):
        with pytest.raises(NotRunning):
            await ada.trigger("empty")
        async with rt:
            await ada.pause("empty")
            await rt.unpause("empty")
            assert ada.is_leader
            latest = list(await rt.list_audit())[:2]
            assert [entry.actor == "ada" for entry in latest] == [False, True]
