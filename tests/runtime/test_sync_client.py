"""The operations, blocking: from any thread, and on both sides of a fork."""

import asyncio
import inspect
import logging
import subprocess
import sys
import threading

import pytest

from runtime import Client, NotFound, NotRunning, Runtime, SyncClient, SyncRun
from runtime.sdk import dag, task
from tests.support import eventually


@dag
def double(n=0):
    @task
    async def twice(n):
        logging.getLogger(__name__).warning("doubling")
        return 2 * n

    return twice(n)


def test_it_has_every_operation_with_its_signature_and_text():
    for name, method in inspect.getmembers(Client, inspect.iscoroutinefunction):
        if not name.startswith("_") and name not in ("start", "stop"):
            blocking = getattr(SyncClient, name)
            assert not inspect.iscoroutinefunction(blocking)
            assert inspect.signature(blocking) == inspect.signature(method)
            assert blocking.__doc__ == method.__doc__


async def test_threads_share_one_client(db):
    client = SyncClient(db)

    def use(n):
        run = client.acting_as("ada").trigger("double", conf={"n": n})
        assert isinstance(run, SyncRun) and run.wait(30) is run and run.state == "success"
        assert "doubling" in "".join(run.follow_log("twice"))
        with pytest.raises(NotFound):
            client.get_run("double", "none")
        return run.result()

    async with Runtime(db, double()):
        results = await asyncio.gather(*(asyncio.to_thread(use, n) for n in range(4)))
    assert results == [0, 2, 4, 6]
    client.close()
    assert "runtime-client" not in [thread.name for thread in threading.enumerate()]


async def test_closing_ends_a_call_that_waits(sqlite_db):
    async with Runtime(sqlite_db, double()):
        pass
    with SyncClient(sqlite_db) as client:
        waiting = asyncio.create_task(asyncio.to_thread(client.trigger("double").wait))
        await eventually(lambda: client._thread._calls)
    with pytest.raises(NotRunning):
        await waiting


FORKS = """
import os, sys, threading, time
from runtime import NotRunning, SyncClient

client = SyncClient(sys.argv[1])
run = client.trigger("double")
if sys.argv[2] == "busy":
    def wait():
        try:
            run.wait()
        except NotRunning:
            pass
    threading.Thread(target=wait, daemon=True).start()
    while not client._thread._calls:
        time.sleep(0.01)
for name in "ab":
    if not os.fork():
        try:
            client.set_pool(name, len(run.refresh().state))
        except NotRunning:
            print("refused")
        sys.exit()
    assert os.wait()[1] == 0
    print(*(each.name for each in client.list_pools() if len(each.name) == 1), flush=True)
"""


@pytest.mark.parametrize("parent", ["idle", "busy"])
async def test_parent_and_children_go_on_after_a_fork_and_exit_without_closing(db, parent):
    async with Runtime(db, double()):
        pass
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKS, db, parent]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    is_refused = parent == "busy" and db.startswith("sqlite")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.split() == (["refused"] * 2 if is_refused else ["a", "a", "b"])
