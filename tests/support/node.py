"""A runtime in a process of its own, which prints a line for each task body that it starts.

Run as `python -m tests.support.node URL GATE_FILE LEASE_SECONDS`. SIGTERM stops it in order.
SIGUSR1 makes every write to a file fail, as on a full disk, and SIGUSR2 undoes that.
"""

import asyncio
import json
import os
import resource
import signal
import sys
import time
from datetime import UTC, datetime

from runtime import Runtime
from runtime.sdk import DAG, get_current_context, task

WIDTH = 5
DAYS = 10


def say(event, *details):
    os.write(1, json.dumps([event, *details]).encode() + b"\n")


def stamp():
    """Report this start, and return a value that no other start returns."""
    context = get_current_context()
    ti, nonce = context["ti"], os.urandom(6).hex()
    say("start", context["run_id"], ti.task_id, ti.map_index, ti.try_number, nonce)
    return nonce


def build_dags(gate):
    with DAG("pipeline") as pipeline:

        @task
        async def split():
            return [stamp()] * WIDTH

        @task
        async def work(part):
            nonce = stamp()
            try:
                while get_current_context()["run_id"] == "held" and not os.path.exists(gate):
                    await asyncio.sleep(0.02)
            except asyncio.CancelledError:
                say("cancelled")
                raise
            return [part, nonce]

        @task
        async def join(parts):
            return [list(parts), stamp()]

        join(work.expand(part=split()))

    first, last = (datetime(2020, 1, day, tzinfo=UTC) for day in (1, DAYS))
    with DAG("daily", schedule="@daily", start_date=first, end_date=last, catchup=True) as daily:

        @task
        async def report():
            return stamp()

        report()

    with DAG("rude") as rude:

        @task
        async def block_the_loop():
            time.sleep(1.5)

        block_the_loop()

    return [pipeline, daily, rude]


def limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


async def main(url, gate, lease_duration):
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    loop.add_signal_handler(signal.SIGUSR1, limit_files, 0)
    loop.add_signal_handler(signal.SIGUSR2, limit_files, resource.RLIM_INFINITY)
    loop.add_reader(0, os._exit, 1)  # The test is gone.
    settings = {"lease_duration": lease_duration, "shutdown_grace": 0.2}
    async with Runtime(url, build_dags(gate), run_tasks=False, **settings):
        say("ready")
        await stop.wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
