"""Measures keys, later starts, waits, stored schedules and triggers in a transaction, at size.

python benchmarks/services.py [CASE ...] [--store postgres] [--scale 0.1]

Memory is the growth of the leader's resident memory. Other costs are CPU time, but for delays.
"""

import argparse
import asyncio
import gc
import statistics
import time

from harness import database, in_own_process, memory_mb, new_parser, report
from runtime import Client, Runtime
from runtime.core.core import Core
from runtime.core.dag_index import DagIndex
from runtime.core.model import LiveDag
from runtime.core.new_run import new_run
from runtime.core.placement import ExecutorLimits
from runtime.sdk import DAG, SignalSensor, durable, task
from runtime.sdk.spec import DagSpec, TaskSpec
from runtime.sdk.workloads import Source, Succeeded
from runtime.settings import Settings
from runtime.stores.tables.dags import DagRow

CASES = {}
WARM_UP = 10_000  # Fills the caches and buffers, whose size is fixed.
AT_ONCE = 200


def case(measure):
    CASES[measure.__name__] = measure
    return measure


def stuck():
    """Its first run never ends, so all others stay queued."""
    with DAG("d", max_active_runs=1, max_active_runs_per_key=1) as dag:

        @task
        async def wait():
            await asyncio.Event().wait()

        wait()
    return dag


def signalled():
    with DAG("d") as dag:
        SignalSensor(task_id="wait", name="go")
    return dag


def receiving():
    with DAG("d") as dag:

        @task
        async def wait():
            return await durable.receive("go", timeout=86400)

        wait()
    return dag


async def until_idle():
    while True:
        began = time.process_time()
        await asyncio.sleep(0.3)
        if time.process_time() - began < 0.003:
            return


async def footprint(url, count, add, dag=stuck):
    """What each of `count` things costs the leader that is given them, and the next leader."""

    async def fill(numbers):
        for at in range(0, len(numbers), AT_ONCE):
            await asyncio.gather(*(add(rt, number) for number in numbers[at : at + AT_ONCE]))
        await until_idle()
        gc.collect()
        return memory_mb(), time.process_time()

    async with Runtime(url, [dag()], shutdown_grace=0) as rt:
        before, after = await fill(range(-WARM_UP, 0)), await fill(range(count))
    many = in_own_process(__file__, dag.__name__, "--url", url)
    return {
        "count": count,
        "bytes each": (after[0] - before[0]) * 1e6 / count,
        "CPU us to add one": (after[1] - before[1]) * 1e6 / count,
        "bytes each after a restart": many["MB"] * 1e6 / (WARM_UP + count),
        "CPU s to take over": many["CPU s"],
    }


async def take_over(url, dag):
    """In a new process, which has first led an empty store, so that imports are not counted."""

    async def lead(url):
        async with Runtime(url, [dag()], shutdown_grace=0) as rt:
            await rt.loaded()
            await until_idle()
            cpu = time.process_time()
            gc.collect()
            return memory_mb(), cpu

    async with database("sqlite") as empty:
        before, after = await lead(empty), await lead(url)
    return {"MB": after[0] - before[0], "CPU s": after[1] - before[1]}


@case
async def keys(url, scale):
    """Each key has one queued run."""
    count = int(1_000_000 * scale)
    return await footprint(url, count, lambda rt, n: rt.trigger("d", key=f"customer-{n}"))


@case
async def later(url, scale):
    def add(rt, n):
        return rt.trigger("d", key=f"customer-{n}", run_after=f"{2100 + n % 100}-01-01")

    return await footprint(url, int(1_000_000 * scale), add)


@case
async def confs(url, scale):
    """Queued runs with a conf of 10 kB."""
    count = int(500_000 * scale)
    return await footprint(url, count, lambda rt, n: rt.trigger("d", conf={"n": f"{n:10000}"}))


@case
async def cleared(url, scale):
    """Runs that were marked as ended, and are queued again."""

    async def add(rt, n):
        run = await rt.trigger("d")
        if n > -WARM_UP:  # The first keeps the others queued.
            await rt.mark("d", run.run_id, "wait", "success")
            await rt.clear("d", run.run_id)

    return await footprint(url, int(200_000 * scale), add)


@case
async def signals(url, scale):
    """Runs under way, each waiting for a signal in a sensor."""
    return await footprint(url, int(1_000_000 * scale), lambda rt, n: rt.trigger("d"), signalled)


@case
async def receives(url, scale):
    """Runs under way, each waiting in `durable.receive`."""
    return await footprint(url, int(1_000_000 * scale), lambda rt, n: rt.trigger("d"), receiving)


@case
async def schedules(url, scale):
    def add(rt, n):
        return rt.set_schedule(f"digest:{n}", "d", f"{n % 60} 8 1 1 *", key=str(n), conf={"n": n})

    return await footprint(url, int(100_000 * scale), add)


def admission_cost(runs, key_count, **limits):
    """CPU microseconds of the core for each run, from its place in a backlog to its end."""
    slots = ExecutorLimits("loop", 16, 16, immediate=True, durable=False, callbacks=True)
    core, source = Core(Settings(), {"loop": slots}, 1), Source("", module="benchmark")
    work = TaskSpec("work", "", is_async=True, max_active_tis_per_key=limits.pop("tasks", None))
    dag = core.dags["d"] = LiveDag(DagRow("d", 1, "", "", "", "", "", None, None, 0.0))
    core.install(dag, DagIndex(DagSpec("d", (work,), **limits), 1, source), source)
    for number in range(runs):
        new_run(core, dag, kind="manual", user_key=str(number % key_count) if key_count else None)
    core.take_changes()
    gc.collect()
    gc.disable()  # Its passes follow the size of the backlog, which is the same in each case.
    began = time.process_time()
    while core.runs.live:
        core.advance()
        for dispatch in core.take_changes().starts:
            core.dispatches.ended(dispatch, Succeeded(), 0.0)
    gc.enable()
    return (time.process_time() - began) * 1e6 / runs


@case
async def admission(url, scale):
    runs = int(100_000 * scale)
    limits = {
        "runs": {"max_active_runs": 8, "max_active_runs_per_key": 1},
        "tasks": {"tasks": 1},
    }
    return {
        f"CPU us a run, limit on {name}, {count} keys": admission_cost(runs, count, **options)
        for name, options in limits.items()
        for count in (0, 10, runs)
    }


@case
async def transaction(url, scale):
    """From the call to the task's first line. The transaction's BEGIN and COMMIT are included."""
    import asyncpg

    with DAG("d") as dag:

        @task
        async def now():
            return time.time()

        dag.add_result(now())

    async def within():
        async with connection.transaction():
            return await client.trigger("d", connection=connection)

    delays = {"follower": [], "transaction": []}
    async with Runtime(url, [dag]) as rt, Client(url) as client:
        await rt.loaded()
        connection = await asyncpg.connect(url)
        for _ in range(max(int(1000 * scale), 20)):
            for name, start in (("follower", lambda: client.trigger("d")), ("transaction", within)):
                began = time.time()
                run = await start()
                delays[name].append(await run.result() - began)
        await connection.close()
    return {f"{name} ms": 1e3 * statistics.median(each) for name, each in delays.items()}


async def child(name, store, scale):
    async with database("postgres" if name == "transaction" else store) as url:
        report(await CASES[name](url, scale))


def main():
    parser = new_parser(__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the full size")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--url", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.url:
        report(asyncio.run(take_over(options.url, globals()[options.cases[0]])))
        return
    if options.child:
        asyncio.run(child(options.cases[0], options.store, options.scale))
        return
    for name in options.cases:
        figures = in_own_process(__file__, name, "--store", options.store, "--scale", options.scale)
        print(name, figures, flush=True)


if __name__ == "__main__":
    main()
