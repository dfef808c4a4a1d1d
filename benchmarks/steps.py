"""Measures durable steps beside Restate and DBOS, and then replay, waiting and child runs.

    python benchmarks/steps.py [CASE ...] [--peers dbos] [--rounds 5] [--scale 10]

Restate needs `restate-server` on the path.
"""

import argparse
import asyncio
import gc
import statistics
import time

from compare import Row, print_table, rounded
from harness import database, in_own_process, memory_mb, report, until
from runtime import Runtime
from runtime.sdk import DAG, durable, step, task

AT_ONCE = 200


def rows():
    for title, workload, targets in (
        ("a chain of steps", "steps --repeat 3", {"restate": 2, "dbos": 5}),
        ("1,000 tasks of 20 steps", "many_steps", {"restate": None, "dbos": 25}),
    ):
        for store in "sqlite", "postgres":
            ours = f"{workload} --store {store}"
            yield Row(f"{title}, {store}", ours, "restate", workload, targets["restate"])
            yield Row(f"{title}, {store}", ours, "dbos", ours, targets["dbos"])


@step
async def add_one(x):
    return x + 1


def dag_of(body, **options):
    with DAG(body.__name__) as dag:
        dag.add_result(task(body, **options)())
    return dag


async def replay(url, count):
    """The first try fails after its last step. The second's time includes reading the record."""
    seconds = []

    async def body():
        x, began = 0, time.perf_counter()
        for _ in range(count):
            x = await add_one(x)
        seconds.append(time.perf_counter() - began)
        if len(seconds) == 1:
            raise RuntimeError("Once more.")
        return x

    async with Runtime(url, [dag_of(body, retries=1, retry_delay=0)]) as rt:
        assert await (await rt.trigger("body")).result() == count
    first, second = seconds
    return {"first run, s": first, "replay, s": second, "share (target 0.1)": second / first}


async def waits():
    await add_one(0)
    return await durable.receive("answer", timeout=86400)


def settled_memory():
    gc.collect()
    return memory_mb()


async def restarted(url):
    async with Runtime(url, [dag_of(waits)]) as rt:
        await rt.loaded()
        return {"MB": settled_memory()}


async def waiting(url, count):
    """Each task has a run of its own, which is counted with it."""

    async def park(count):
        for _ in range(count // AT_ONCE):
            for run in await asyncio.gather(*(rt.trigger("waits") for _ in range(AT_ONCE))):
                await until(lambda run=run: is_parked(run))
        return settled_memory()

    async def is_parked(run):
        return (await run.task("waits")).state == "deferred"

    def after_restart():
        return in_own_process(__file__, "restarted", "--url", url)["MB"]

    async with Runtime(url, [dag_of(waits)]) as rt:
        await park(AT_ONCE)
    few = after_restart()
    async with Runtime(url, [dag_of(waits)]) as rt:
        before, after = await park(AT_ONCE), await park(count)
    return {
        "kB each (target 5)": 1e3 * (after - before) / count,
        "kB after a restart (target 2)": 1e3 * (after_restart() - few) / (AT_ONCE + count),
    }


async def parents(url, count):
    """Each awaits a child run, and all share 16 slots."""

    async def child(params):
        return params["n"] + 1

    async def parent(params):
        return await durable.call("child", {"n": params["n"]})

    dags, slots = [dag_of(parent), dag_of(child)], {"loop": {"parallelism": 16}}
    async with Runtime(url, dags, executors=slots) as rt:
        began, cpu = time.perf_counter(), time.process_time()
        runs = await asyncio.gather(*(rt.trigger("parent", conf={"n": n}) for n in range(count)))
        results = await asyncio.gather(*(run.result() for run in runs))
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    assert results == [n + 1 for n in range(count)]
    return {"all finished, s": seconds, "CPU ms for a parent and its child": 1e3 * cpu / count}


CASES = {case.__name__: case for case in (replay, waiting, parents)}


async def child(options, count):
    if options.url:
        return report(await restarted(options.url))
    async with database(options.store) as url:
        report(await CASES[options.cases[0]](url, count))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add, cases, peers = parser.add_argument, ["peers", *CASES], ["restate", "dbos"]
    add("cases", nargs="*", default=cases, help=", ".join(cases))
    add("--peers", nargs="+", default=peers, choices=peers)
    add("--rounds", type=int, default=2)
    add("--store", choices=["sqlite", "postgres"], default="sqlite", help="of the other cases")
    add("--scale", type=float, default=1.0, help="of the other cases, whose size is 10,000")
    add("--child", action="store_true", help=argparse.SUPPRESS)
    add("--url", help=argparse.SUPPRESS)
    options = parser.parse_args()
    count = int(10_000 * options.scale)
    if options.child:
        asyncio.run(child(options, count))
        return
    for name in options.cases:
        if name == "peers":
            print_table([row for row in rows() if row.peer in options.peers], options.rounds)
            continue
        arguments = name, "--store", options.store, "--scale", options.scale
        rounds = [in_own_process(__file__, *arguments) for _ in range(options.rounds)]
        print(f"\n{name}, {count:,}")
        for figure in rounds[0]:
            median = statistics.median(each[figure] for each in rounds)
            print(f"  {figure}: {rounded(median)}", flush=True)


if __name__ == "__main__":
    main()
