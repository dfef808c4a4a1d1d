"""A service in a process of its own, whose tasks print what becomes of them.

Run as `python -m tests.runtime.sharing.program URL FOLDER OPTIONS`. SIGTERM stops it in order.
"""

import asyncio
import fcntl
import json
import logging
import os
import signal
import sys
import time
from pathlib import Path

from runtime import Runtime
from runtime.clock import Clock
from runtime.sdk import DAG, Variable, durable, get_current_context, mask_secret, step, task
from tests.support.node import say

log = logging.getLogger("shop")


def burn(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(1000))


def note(event):
    context = get_current_context()
    ti = context["ti"]
    say(event, context["run_id"], ti.map_index, ti.try_number, time.monotonic())


def build_dags(folder, edition, first):
    dags, gate = [], folder / "gate"

    def twice(dag_id=None, project="default", **options):
        """Two instances behind a task that holds the loop, so that a follower gets one."""

        def add(body):
            with DAG(dag_id or body.__name__, params={"edition": edition}, project=project) as dag:

                @task(priority_weight=10, executor_config={"stays": "with the leader"})
                async def hog():
                    burn(0.05)

                hog()
                task(task_id="work", **options)(body).expand(n=[first, 1])
            dags.append(dag)
            return body

        return add

    @twice()
    async def where(n, shop):
        return [os.getpid(), shop, get_current_context()["ti"].xcom_pull("hog")]

    @twice("fragile", restart_if_interrupted=False)
    @twice("timed", execution_timeout=3)
    @twice()
    async def held(n):
        note("start")
        log.info("before")
        try:
            while not gate.exists():
                await asyncio.sleep(0.05)
                note("step")
        except asyncio.CancelledError:
            await asyncio.sleep(0.1)
            get_current_context()["ti"].xcom_push("cleaned", os.getpid())
            note("cancelled")
            raise
        log.info("after")
        return os.getpid()

    @twice()
    def in_thread(n, ti):
        (folder / f"began-{n}-{ti.try_number}").touch()
        while not gate.exists():
            time.sleep(0.02)
        ti.xcom_push("seen", Variable.get("colour"))
        log.info("The key is %s.", Variable.get("api_key"))
        return os.getpid()

    @twice()
    async def blocking(n):
        note("start")
        while not gate.exists() and (folder / f"block-{os.getpid()}").exists():
            time.sleep(0.02)
        return os.getpid()

    @twice()
    async def computing(n):
        note("start")
        if (folder / f"block-{os.getpid()}").exists():
            sys.setswitchinterval(600)  # As C code that never lets go of the interpreter.
            burn(12)
            sys.setswitchinterval(0.005)
        await asyncio.sleep(1)
        return os.getpid()

    @step
    async def charge():
        note("charged")
        return os.getpid()

    @twice()
    async def stepping(n):
        charged = await charge()
        answer, _ = await asyncio.gather(durable.receive(f"go-{n}"), linger())
        await durable.sleep(0.01)
        return [charged, answer]

    @step
    async def linger():
        note("start")
        while not gate.exists():
            await asyncio.sleep(0.02)

    @twice(project="sales")
    async def owned(n):
        return [os.getpid(), Variable.get("region"), await Variable.aget("region")]

    @twice()
    async def telling(n, dag_run):
        if os.getpid() == dag_run.conf["pid"]:
            return Variable.get("token")
        mask_secret("known-to-the-leader")

    @twice()
    async def logging_it(n):
        log.warning("Process %d has %s.", os.getpid(), "known-to-the-leader")

    @twice()
    async def traced(n):
        from opentelemetry import trace

        return [os.getpid(), trace.get_current_span().get_span_context().span_id.to_bytes(8).hex()]

    @twice()
    async def wrong(n):
        note("start")
        await Variable.aget(7)

    with DAG("light") as light:

        @task
        async def each(n):
            return os.getpid()

        each.expand(n=list(range(600)))

    with DAG("spinning") as spinning:

        @task
        def spin(n):
            say("spinning")
            while not gate.exists():
                for _ in range(20_000):
                    sum(range(1000))

        spin.expand(n=list(range(8)))

    @step
    async def part(n, number):
        burn(0.004)
        await asyncio.sleep(0.02 * n)
        return number

    with DAG("crowd") as crowd:

        @task
        async def numbers():
            return list(range(6))

        @task(task_id="work", retries=10, retry_delay=0)
        async def alone(n, run_id, ti):
            with open(folder / f"{run_id}-{n}", "w") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    note("overlap")
                note("start")
                burn(0.01)
                for number in range(4):
                    log.info("part %d", await part(n, number))
                    ti.xcom_push(f"part-{number}", n)
            return n

        alone.expand(n=numbers())

    return [*dags, light, spinning, crowd]


async def around(context, call):
    say("around", context["run_id"])
    await call()


def export_spans():
    from opentelemetry import trace
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    class Saying(SpanProcessor):
        def on_end(self, span):
            say("span", span.name, f"{span.context.span_id:016x}")

    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(Saying())


async def main(url, folder, options):
    loop, stop, options = asyncio.get_running_loop(), asyncio.Event(), json.loads(options)
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    loop.add_reader(0, os._exit, 1)  # The test is gone.
    dags = build_dags(Path(folder), options.pop("edition", 1), options.pop("first", 0))
    if Path(folder, "shop").exists():
        sys.path.append(folder)
        __import__("shop")
    if options.pop("is_far", False):  # With a clock of its own, it has no socket for followers.
        options["clock"] = type("OwnClock", (Clock,), {})()
    if options.pop("spans", False):
        export_spans()
    middleware = [around] if options.pop("middleware", True) else []
    resources = {"shop": os.getpid()}
    async with Runtime(url, dags, resources=resources, middleware=middleware, **options):
        os.environ["RUNTIME_VAR_TOKEN"] = f"only-in-{os.getpid()}"
        say("ready")
        await stop.wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
