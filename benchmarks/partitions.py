"""The way from events with keys to the runs for those keys.

    python benchmarks/partitions.py [sqlite|postgres] [KEYS]

`pairs` posts every key of one asset, which all wait, and then every key of another, in a shuffled
order. `corrections` posts the first asset's keys again. `rollup` posts as many hours, shuffled, to
a DAG that runs for each day. `backfill` makes one asset again by runs. `backfills` makes both, one
much more slowly, so that most keys are held for their second input.
CPU time leaves out a PostgreSQL server's.
"""

import asyncio
import random
import sys
import time
from datetime import datetime, timedelta
from functools import partial

import harness
from runtime import Runtime, sdk

AT_ONCE, CHANCE = 200, random.Random(0)
orders, rates, clicks = map(sdk.Asset, ("orders", "rates", "clicks"))


def consumer(dag_id, ran, assets, mapper=None):
    schedule = sdk.PartitionedAssetTimetable(assets, default_partition_mapper=mapper)
    with sdk.DAG(dag_id, schedule=schedule) as dag:

        @sdk.task
        async def use(partition_key):
            ran.put_nowait(partition_key)

        use()
    return dag


def producer(asset):
    with sdk.DAG(asset.name, schedule=sdk.PartitionedAtRuntime()) as dag:

        @sdk.task(outlets=[asset])
        async def write():
            pass

        write()
    return dag


async def backfill(rt, assets, keys):
    start = partial(rt.backfill, partition_keys=keys, redo="all")
    await asyncio.gather(*(start(a.name, max_active_runs=4 if a is rates else 64) for a in assets))


async def post(rt, assets, keys):
    for asset in assets:
        emit, keys = partial(rt.emit_asset_event, asset.uri), CHANCE.sample(keys, len(keys))
        for start in range(0, len(keys), AT_ONCE):
            await asyncio.gather(*(emit(partition_key=key) for key in keys[start:][:AT_ONCE]))


async def main(store="sqlite", count=9600):
    days, ran, figures = int(count) // 24, asyncio.Queue(), {}
    hours = [(datetime(2020, 1, 1) + timedelta(hours=n)).isoformat() for n in range(24 * days)]
    by_day = sdk.RollupMapper(upstream_mapper=sdk.StartOfDayMapper(), window=sdk.DayWindow())
    dags = consumer("both", ran, orders & rates), consumer("daily", ran, clicks, by_day)
    dags += producer(orders), producer(rates)
    async with harness.database(store) as url, Runtime(url, dags=dags) as rt:
        for name, make, assets, runs in (
            ("pairs", post, [orders, rates], len(hours)),
            ("corrections", post, [orders], len(hours)),
            ("rollup", post, [clicks], days),
            ("backfill", backfill, [rates], len(hours)),
            ("backfills", backfill, [rates, orders], len(hours)),
        ):
            began, cpu, events = time.perf_counter(), time.process_time(), len(assets) * len(hours)
            await make(rt, assets, hours)
            keys = set()
            while len(keys) < runs:
                keys.add(await ran.get())
            figures[f"{name}_events_per_s"] = events / (time.perf_counter() - began)
            figures[f"{name}_cpu_ms_an_event"] = 1e3 * (time.process_time() - cpu) / events
    harness.report({"keys": len(hours), **figures})


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
