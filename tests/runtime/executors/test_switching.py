"""Threads are switched more often only while a task's thread is at long work."""

import sys
import threading

from runtime import Runtime
from runtime.executors.switching import INTERVAL
from runtime.sdk import DAG, task
from tests.support import eventually


async def test_the_hosts_switch_interval_is_shortened_and_put_back(sqlite_db):
    may_end, before = threading.Event(), sys.getswitchinterval()
    with DAG("long") as dag:
        task(task_id="wait")(lambda: may_end.wait(60))()
    async with Runtime(sqlite_db, [dag]) as rt:
        assert sys.getswitchinterval() == before
        run = await rt.trigger("long")
        await eventually(lambda: sys.getswitchinterval() <= INTERVAL)
        may_end.set()
        await run.wait()
        assert sys.getswitchinterval() == before
