"""Measures each answer about the past over a million task instances, all of them in its window.

python benchmarks/history.py [--store postgres] [--shape many_dags] [--instances 100000]
"""

import asyncio
import gc
import statistics
import time
from functools import partial
from typing import NamedTuple

from msgspec import msgpack

from harness import database, new_parser, report
from runtime import Client, Runtime
from runtime.queries.history.counting import catch_up
from runtime.sdk import DAG, task
from runtime.sdk.workloads import Error
from runtime.stores.table import Batch
from runtime.stores.tables.runs import (
    ATTEMPT,
    EXPANSION,
    RUN,
    TASK,
    ExpansionRow,
    RunRow,
    TaskDetail,
)
from runtime.stores.tables.tallies import UNTALLIED, UntalliedRow

DAYS = 30
UNTIL = "2026-01-30"
FIRST = 1767225600  # 2026-01-01


class Shape(NamedTuple):
    """Each DAG is a chain of tasks, or one mapped task. Runs make up the number of instances."""

    dags: int
    tasks: int
    mapped: int = 0


SHAPES = {
    "many_dags": Shape(dags=1000, tasks=20),
    "many_runs": Shape(dags=1, tasks=1),
    "many_tasks": Shape(dags=1, tasks=2000),
    "mapped": Shape(dags=1, tasks=1, mapped=100_000),
}


@task
async def step(x=0):
    return x


def make_dag(dag_id, shape):
    with DAG(dag_id) as dag:
        if shape.mapped:
            step.override(task_id="t0").expand(x=[0])
        else:
            x = 0
            for place in range(shape.tasks):
                x = step.override(task_id=f"t{place}")(x)
    return dag


def add_run(batch, key, dag_id, began, shape):
    """One instance in twenty is retried, and one in a hundred fails, in one of ten ways."""
    at, state = began, "success"
    for place in range(shape.mapped or shape.tasks):
        name = (key, "t0", place) if shape.mapped else (key, f"t{place}", -1)
        luck = (key * 7919 + place * 104729) % 1009
        is_slower = place % 50 == 0 and began > FIRST + (DAYS - 6) * 86400
        took = (1 + place % 7 + luck / 1009) * (2 if is_slower else 1) / 1000
        error = Error(f"shop.Error{'ABCDEFGHIJ'[luck % 10]}", f"Order {key} is not in /in/{place}")
        tries, ending, detail = 1, "success", None
        if luck < 50:
            batch.put_values(ATTEMPT, [(*name, 1, "failed", at, at + took, msgpack.encode(error))])
            tries, at = 2, at + took
        if luck < 10:
            state = ending = "failed"
            detail = msgpack.encode(TaskDetail(error=error))
        batch.put_values(TASK, [(*name, ending, tries, at, at + took, detail)])
        at += took
    if shape.mapped:
        batch.put(EXPANSION, ExpansionRow(key, "t0", shape.mapped))
    row = RunRow(key, dag_id, f"r{key}", 1, "manual", state, b"\x80", began, began, began)
    row.started_at, row.ended_at = began, at
    batch.put(RUN, row)
    batch.put(UNTALLIED, UntalliedRow(key))


async def fill(url, shape, instances):
    """Stores the rows that the scheduler would, over thirty days."""
    async with Runtime(url, [make_dag(f"d{n}", shape) for n in range(shape.dags)]) as rt:
        await rt.loaded()
    runs = max(instances // (shape.mapped or shape.tasks), 1)
    async with Client(url) as client:
        batch = Batch()
        for number in range(runs):
            began = FIRST + number / runs * (DAYS * 86400 - 3600)
            add_run(batch, number + 1, f"d{number % shape.dags}", began, shape)
            if len(batch.puts[TASK]) >= 20_000 or number == runs - 1:
                await client.session.db.write(batch)
                batch = Batch()
        await client.session.db.transact([("ANALYZE", ())] if "postgres" in url else [])


async def ask_all(client, clock):
    window = {"days": DAYS, "until": UNTIL}
    questions = {
        "task": partial(client.task_history, "d0", "t0"),
        "slowest": partial(client.slowest_tasks, **window),
        "retried": partial(client.most_retried_tasks, **window),
        "slower": partial(client.newly_slower_tasks, days=DAYS // 5, until=UNTIL),
        "failures": partial(client.failure_groups, **window),
        "path": partial(client.critical_path, "d0", "r1"),
        "calendar": partial(client.run_calendar, "d0", until=UNTIL, timezone="Asia/Kathmandu"),
        "day": partial(client.runs_on_day, "d0", "2026-01-01"),
    }
    figures = {}
    for name, ask in questions.items():
        samples = []
        for _ in range(5):
            began = clock()
            await ask()
            samples.append(clock() - began)
        figures[f"{name}_ms"] = 1e3 * statistics.median(samples)
    return figures


async def watch_loop(pauses):
    """Notes the processor time between turns of the loop, for which a tick would have to wait."""
    while True:
        began = time.thread_time()
        await asyncio.sleep(0.001)
        pauses.append(time.thread_time() - began)


async def measure(url, instances, clock):
    async with Client(url) as client:
        began, pauses = clock(), []
        await client.critical_path("d0", "r1")
        figures = {"uncounted_path_ms": 1e3 * (clock() - began)}
        watcher, began = asyncio.create_task(watch_loop(pauses)), clock()
        await catch_up(client.session.db)
        figures["counting_us_per_instance"] = 1e6 * (clock() - began) / instances
        await client.session.db.transact([("ANALYZE", ())] if "postgres" in url else [])
        figures |= await ask_all(client, clock)
        watcher.cancel()
    return figures | {
        "pause_p99_ms": 1e3 * statistics.quantiles(pauses, n=100)[-1],
        "pause_max_ms": 1e3 * max(pauses),
    }


async def main():
    parser = new_parser(__doc__)
    parser.add_argument("--shape", choices=SHAPES, action="append")
    parser.add_argument("--instances", type=int, default=1_000_000)
    parser.add_argument("--cpu", action="store_true", help="this process's time, on a busy machine")
    given = parser.parse_args()
    for name in given.shape or SHAPES:
        async with database(given.store) as url:
            await fill(url, SHAPES[name], given.instances)
            gc.collect()  # Or the DAGs would be freed during a measurement.
            print(name, end=" ")
            clock = time.process_time if given.cpu else time.perf_counter
            report(await measure(url, given.instances, clock))


if __name__ == "__main__":
    asyncio.run(main())
