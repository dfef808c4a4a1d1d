"""`stale` and `repair` on 1,000 DAGs with a year of daily runs.

    python benchmarks/stale.py [sqlite|postgres] [DAYS] [DAGS]

The DAGs form chains of ten, in which each waits for the one before. Their history is written in
bulk, with the rows that the leader would have written. The first runs of more and more chains are
then really cleared, which makes nine runs stale each. Once 900 are, they are repaired.
"""

import asyncio
import statistics
import sys
import time
from itertools import pairwise

from msgspec import msgpack

import harness
from runtime import Client, Runtime
from runtime.core.consumption import item_of
from runtime.sdk import DAG, EmptyOperator, ExternalTaskSensor, codec
from runtime.stores.table import Batch
from runtime.stores.tables.consumed import CONSUMED, WAIT, ConsumedRow
from runtime.stores.tables.runs import RUN, TASK, RunRow, TaskDetail, TaskRow

CHAIN, DAY, FIRST = 10, 86400.0, 1735689600.0  # 2025-01-01


def make_dag(number):
    with DAG(f"d{number}", project=f"p{number % 20}") as dag:
        work = EmptyOperator(task_id="work")
        if number % CHAIN:
            ExternalTaskSensor(task_id="wait", external_dag_id=f"d{number - 1}") >> work
    return dag


async def fill(db, days, count):
    conf, waited = codec.encode({}), msgpack.encode(TaskDetail(has_inputs=True))
    for day in range(days):
        batch, at, name = Batch(), FIRST + day * DAY, f"day{day}"
        for number in range(count):
            key, times = int(at * 1e6) + number, {"started_at": at, "ended_at": at + 1}
            run = key, f"d{number}", name, 1, "scheduled", "success", conf, at, at, at
            batch.put(RUN, RunRow(*run, **times))
            batch.put(TASK, TaskRow(key, "work", -1, "success", 1, at, at + 1, None))
            if number % CHAIN:
                batch.put(TASK, TaskRow(key, "wait", -1, "success", 1, at, at + 1, waited))
                source = f"d{number - 1}", "", item_of(name, at), name, at
                batch.put(CONSUMED, ConsumedRow(key, "wait", -1, WAIT, *source, accepts="success"))
        await db.write(batch)


async def milliseconds(call):
    """By the clock, and of this process's CPU, which leaves out a PostgreSQL server's."""
    times = []
    for _ in range(5):
        cpu = time.process_time()
        times.append((await harness.timed(call()), time.process_time() - cpu))
    return [1e3 * statistics.median(each) for each in zip(*times, strict=True)]


async def correct(rt, places, chains):
    names = [(f"d{place % chains * CHAIN}", f"day{place // chains}") for place in places]
    await asyncio.gather(*(rt.clear(*name) for name in names))
    for name in names:
        await (await rt.get_run(*name)).wait()


async def measure(client, corrected, figures):
    total = (await client.stale()).total
    assert total == corrected * (CHAIN - 1)
    figures[f"stale_{total}_ms"], figures[f"stale_{total}_cpu_ms"] = await milliseconds(
        client.stale
    )


async def repair(rt, client, figures):
    began, cpu, plan = time.perf_counter(), time.process_time(), await rt.repair()
    while (await client.get_backfill(plan.id)).state == "running":
        await asyncio.sleep(0.1)
    figures["repaired_per_s"] = len(plan.runs) / (time.perf_counter() - began)
    figures["repair_cpu_ms_a_run"] = 1e3 * (time.process_time() - cpu) / len(plan.runs)
    assert (await client.stale()).total == 0
    figures["stale_after_repair_ms"], _ = await milliseconds(client.stale)


async def main(store="sqlite", days=365, count=1000):
    days, count, figures = int(days), int(count), {}
    dags, chains = [make_dag(number) for number in range(count)], count // CHAIN
    async with harness.database(store) as url:
        async with Runtime(url, dags) as rt:
            await rt.loaded()
            await fill(rt.session.db, days, count)
            if store == "postgres":  # As autovacuum would have, over a year.
                await rt.session.db.transact([("ANALYZE", ())])
        async with Runtime(url, dags) as rt, Client(url) as client:
            await rt.loaded()
            for done, corrected in pairwise((0, 0, 1, 10, 100)):
                await correct(rt, range(done, corrected), chains)
                await measure(client, corrected, figures)
            figures["one_run_ms"], _ = await milliseconds(lambda: client.why_stale("d9", "day0"))
            await repair(rt, client, figures)
            await correct(rt, range(1000), chains)
            await measure(client, 1000, figures)
    harness.report(figures)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
