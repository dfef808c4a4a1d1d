"""The way from events with keys to the runs for those keys.

    python benchmarks/partitions.py [sqlite|postgres] [KEYS]

`pairs` posts every key of one asset, which all wait, and then every key of another, in a shuffled
order. `corrections` posts the first asset's keys again. `rollup` posts as many hours, shuffled, to
a DAG that runs for each day. CPU time is this process's, and leaves out a PostgreSQL server's.
"""

import asyncio
import random
import sys
import time
from datetime import datetime, timedelta

import harness
from runtime import Runtime, sdk

AT_ONCE = 200
orders, rates, clicks = map(sdk.Asset, ("orders", "rates", "clicks"))


def consumer(dag_id, ran, assets, mapper=None):
    schedule = sdk.PartitionedAssetTimetable(assets, default_partition_mapper=mapper)
    with sdk.DAG(dag_id, schedule=schedule) as dag:

        @sdk.task
        async def use(partition_key):
            ran.put_nowait(partition_key)

        use()
    return dag


async def post(rt, asset, keys):
    keys = random.Random(0).sample(keys, len(keys))
    for start in range(0, len(keys), AT_ONCE):
        part = keys[start : start + AT_ONCE]
        await asyncio.gather(*(rt.emit_asset_event(asset.uri, partition_key=key) for key in part))


async def main(store="sqlite", count=9600):
    days, ran, figures = int(count) // 24, asyncio.Queue(), {}
    hours = [(datetime(2020, 1, 1) + timedelta(hours=n)).isoformat() for n in range(24 * days)]
    by_day = sdk.RollupMapper(upstream_mapper=sdk.StartOfDayMapper(), window=sdk.DayWindow())
    dags = consumer("both", ran, orders & rates), consumer("daily", ran, clicks, by_day)
    async with harness.database(store) as url, Runtime(url, dags=dags) as rt:
        for name, assets, runs in (
            ("pairs", [orders, rates], len(hours)),
            ("corrections", [orders], len(hours)),
            ("rollup", [clicks], days),
        ):
            began, cpu, events = time.perf_counter(), time.process_time(), len(assets) * len(hours)
            for asset in assets:
                await post(rt, asset, hours)
            assert len({await ran.get() for _ in range(runs)}) == runs
            figures[f"{name}_events_per_s"] = events / (time.perf_counter() - began)
            figures[f"{name}_cpu_ms_an_event"] = 1e3 * (time.process_time() - cpu) / events
    harness.report({"keys": len(hours), **figures})


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
