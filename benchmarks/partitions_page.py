"""Measures the calendar of an asset with years of hourly partitions, each made by a run.

python benchmarks/partitions_page.py [--store postgres] [--years 1 10] [--cpu]
"""

import argparse
import asyncio
import statistics
import time
from datetime import UTC, datetime

from harness import database, report
from runtime import Client, Runtime
from runtime.sdk import DAG, Asset, CronPartitionTimetable, codec, task
from runtime.stores.table import Batch
from runtime.stores.tables.events import ASSET_EVENT, AssetEventRow
from runtime.stores.tables.runs import RUN, RunRow

URI = "s3://lake/clicks"
EMPTY = codec.encode({})

with DAG(
    "clicks", schedule=CronPartitionTimetable("0 * * * *"), is_paused_upon_creation=True
) as dag:

    @task(outlets=[Asset(URI)])
    async def write(): ...

    write()


async def fill(db, hours):
    batch, last = Batch(), time.time() // 3600 * 3600
    for number in range(1, hours + 1):
        at = last - 3600 * (hours - number)
        key = f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%S}"
        partition = {"partition_key": key, "partition_date": at}
        batch.put(
            RUN,
            RunRow(
                id=number,
                dag_id="clicks",
                run_id=key,
                version=1,
                kind="scheduled",
                state="success",
                logical_date=None,
                interval_start=None,
                interval_end=None,
                run_after=at,
                created_at=at,
                started_at=at,
                ended_at=at,
                conf=EMPTY,
                **partition,
            ),
        )
        event = AssetEventRow(number, URI, EMPTY, at, "clicks", key, "write", **partition)
        batch.put(ASSET_EVENT, event)
    await db.write(batch)


async def milliseconds(ask, clock):
    taken = []
    for _ in range(7):
        began = clock()
        await ask()
        taken.append(clock() - began)
    return round(1000 * statistics.median(taken), 1)


async def measure(url, years, clock):
    async with Runtime(url, [dag]) as rt:
        await rt.loaded()
    async with Client(url) as client:
        await fill(client.session.db, years * 365 * 24)
        shown = (await client.list_partitions(URI)).counts
        return {
            "years": years,
            "keys_shown": sum(shown.values()),
            "calendar_ms": await milliseconds(lambda: client.list_partitions(URI), clock),
            "list_ms": await milliseconds(lambda: client.list_partitions(URI, as_list=True), clock),
            "asset_ms": await milliseconds(lambda: client.get_asset(URI), clock),
        }


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=["sqlite", "postgres"], default="sqlite")
    parser.add_argument("--years", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--cpu", action="store_true", help="Count processor time.")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu else time.perf_counter
    for years in arguments.years:
        async with database(arguments.store) as url:
            report(await measure(url, years, clock))


if __name__ == "__main__":
    asyncio.run(main())
