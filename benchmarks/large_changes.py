"""Measures how long other work waits during a change of many runs, or the cancel of a huge one.

python benchmarks/large_changes.py [--store postgres] [--runs 10000] [--waits 50000]
"""

import argparse
import asyncio
import time

from harness import database, report, timed, until
from runtime import Runtime
from runtime.sdk import DAG, EmptyOperator, SignalSensor


def dags(waits):
    with DAG("many") as many:
        EmptyOperator(task_id="a") >> EmptyOperator(task_id="b") >> EmptyOperator(task_id="c")
    with DAG("huge") as huge:
        SignalSensor.partial(task_id="wait").expand(name=[f"s{n}" for n in range(waits)])
    with DAG("other") as other:
        EmptyOperator(task_id="a")
    return many, huge, other


async def beside(rt, name, change):
    """Reports the time of the change, and the longest that the loop and another run took."""
    longest = {"longest_stall_s": 0.0, "longest_other_run_s": 0.0}

    async def other_run():
        await (await rt.trigger("other")).wait()

    async def keep_timing(figure, work):
        while not changing.done():
            longest[figure] = max(longest[figure], await timed(work()))
            await asyncio.sleep(0)

    began, changing = time.process_time(), asyncio.ensure_future(timed(change))
    await asyncio.gather(
        keep_timing("longest_stall_s", lambda: asyncio.sleep(0.002)),
        keep_timing("longest_other_run_s", other_run),
    )
    print(name, end=": ")
    report({"seconds": await changing, "cpu_s": time.process_time() - began} | longest)


async def main(store, runs, waits):
    async with database(store) as url, Runtime(url, dags(waits), max_map_length=waits) as rt:

        async def is_idle():
            return not (await rt.list_runs(state="queued") or await rt.list_runs(state="running"))

        async def all_wait():
            return (await rt.run_summary("huge", "r")).tasks[0].counts == {"deferred": waits}

        await asyncio.gather(*(rt.trigger("many") for _ in range(runs)))
        await until(is_idle, 0.2)
        await beside(rt, "preview", rt.clear("many", run_state="success", dry_run=True))
        await beside(rt, "mark", rt.mark("many", run_state="success", state="failed"))
        await beside(rt, "clear", rt.clear("many", run_state="failed", note="Again."))
        await until(is_idle, 0.2)
        await rt.trigger("huge", run_id="r")
        await until(all_wait, 0.5)
        await beside(rt, "cancel", rt.cancel("huge", "r"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=["sqlite", "postgres"], default="sqlite")
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--waits", type=int, default=50_000)
    given = parser.parse_args()
    asyncio.run(main(given.store, given.runs, given.waits))
