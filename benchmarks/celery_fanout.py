"""Fanout through the Celery executor, beside bare Celery with stored results. Prints JSON.

python benchmarks/celery_fanout.py [--tasks N] [--store sqlite|postgres]

Both use one Redis and one worker with the same concurrency. Each is warmed by a small fanout, and
timed from the first submission until every result has been read back. Needs redis-server.
"""

import argparse
import asyncio
import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import uvloop
from celery import Celery, group

import harness
from runtime import Runtime
from runtime.cli.server import serving

CONCURRENCY, WARM_UP = 8, 100

DAG = """
from runtime.sdk import DAG, task

with DAG("fanout"):
    @task
    def numbers(dag_run=None):
        return list(range(dag_run.conf["tasks"]))

    @task
    def double(number):
        return 2 * number

    double.expand(number=numbers())
"""

BARE = """
from celery import Celery

app = Celery(broker="{url}/1", backend="{url}/2")

@app.task(name="double")
def double(number):
    return 2 * number
"""


@contextlib.contextmanager
def running(folder, *command):
    with open(folder / "log", "ab") as log:
        process = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=log, stderr=log)
    try:
        yield
    finally:
        process.terminate()
        process.wait()


def check(results, count):
    if results != list(range(0, 2 * count, 2)):
        sys.exit("The results are wrong.")


def bare_rate(folder, url, tasks):
    (folder / "bare.py").write_text(BARE.format(url=url))
    quiet = "--without-gossip", "--without-mingle", "--without-heartbeat"
    worker = sys.executable, "-m", "celery", "-A", "bare", "worker", "-c", CONCURRENCY, *quiet
    with running(folder, *worker), Celery(broker=f"{url}/1", backend=f"{url}/2") as app:
        for count in (WARM_UP, tasks):
            began = time.perf_counter()
            calls = group((app.signature("double", [number]) for number in range(count)), app=app)
            check(calls.apply_async().get(timeout=600), count)
            seconds = time.perf_counter() - began
    return tasks / seconds


async def runtime_rate(folder, url, tasks, store):
    (dags := folder / "fanout.py").write_text(DAG)
    executors = {"default": {"class": "celery", "broker": url}}
    async with (
        harness.database(store) as db,
        Runtime(db, dags, executors=executors, port=0, blocked_loop_warning=60) as rt,
        serving(rt),
    ):
        where = "--broker", url, "--scheduler", rt.supervisor.services.base_url
        worker = sys.executable, "-m", "runtime", "worker", dags, "--concurrency", CONCURRENCY
        with running(folder, *worker, *where):
            for count in (WARM_UP, tasks):
                began = time.perf_counter()
                run = await rt.trigger("fanout", conf={"tasks": count})
                check(await (await run.wait(timeout=600)).xcom("double"), count)
                seconds = time.perf_counter() - began
    return tasks / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", type=int, default=2000)
    parser.add_argument("--store", choices=["sqlite", "postgres"], default="postgres")
    options = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, load = f"redis://127.0.0.1:{port}", os.getloadavg()[0]
    redis = "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""
    with tempfile.TemporaryDirectory() as name, running(folder := Path(name), *redis):
        while "Ready to accept" not in (folder / "log").read_text():
            time.sleep(0.02)
        bare = bare_rate(folder, url, options.tasks)
        with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
            ours = runner.run(runtime_rate(folder, url, options.tasks, options.store))
    harness.report(
        {"celery_per_s": bare, "runtime_per_s": ours, "ratio": ours / bare, "load_before": load}
    )


if __name__ == "__main__":
    main()
