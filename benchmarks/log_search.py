"""Searches a busy day's logs. See docs/performance.md.

python benchmarks/log_search.py [sqlite] [postgres] [--attempts 100000] [--lines 30]
"""

import argparse
import asyncio
import random
import time
from datetime import UTC, datetime

from harness import database, report
from runtime import Runtime
from runtime.engine.log_indexer import index_next
from runtime.sdk import DAG, EmptyOperator
from runtime.stores.database import connect
from runtime.stores.table import Batch
from runtime.stores.tables.runs import LOG, RUN, LogRow, RunRow

DAGS, TASKS, PIECES, DAY = 100, 10, 3, 86_000
MESSAGES = (
    "INFO Fetched {n} rows from warehouse.sales_{small} in {small}.{n} s",
    "INFO Wrote part-{n}.parquet to s3://lake/orders/{small}/ ({n} bytes)",
    "INFO GET https://api.example.com/v2/customers/{n}?page={small} 200",
    "INFO Batch {n} of the partition {small} is validated",
    "INFO Request {id} was accepted",
    "WARNING Connection {small} was slow, and is tried again",
)
RARE = "ERROR Überlauf in ledger_7: 100% of the quota is used"
SEARCHES = {
    "common word": ("fetched", None),
    "common word in one DAG": ("fetched", "dag_7"),
    "rare word": ("ÜBERLAUF", None),
    "one id": ("9f8e7d6c5b4a3921", None),
    "absent word": ("segfault", None),
    "absent phrase of common words": ("connection was accepted", None),
    "absent phrase with a common number": ("partition 7 is validated in", None),
    "no block is ruled out": ("7 7", None),
}


def piece(chance, at, lines):
    stamp = f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%S}"
    return "".join(
        f"{stamp}.{chance.randrange(1000):03}Z "
        + chance.choice(MESSAGES).format(
            n=chance.randrange(10**6), small=chance.randrange(50), id=chance.randbytes(16).hex()
        )
        + "\n"
        for _ in range(lines)
    )


async def fill(db, attempts, lines):
    """Each attempt's log is stored in three pieces. Returns the megabytes."""
    chance, batch, size, began = random.Random(1), Batch(), 0, time.time() - DAY
    for number in range(attempts):
        at, task = began + DAY * number / attempts, number % TASKS
        if not task:
            run, dag_id = int(at * 1e6), f"dag_{number // TASKS % DAGS}"
            row = RunRow(run, dag_id, f"r{number}", 1, "manual", "success", b"\x80", at, at)
            row.ended_at = at + 10
            batch.put(RUN, row)
        for part in range(PIECES):
            text = piece(chance, at, lines // PIECES)
            if not part and number % (attempts // 5) == 3:
                text += f"{RARE}\n"
            if not part and number == 11:
                text += "Request 9f8e7d6c5b4a3921 was accepted\n"
            batch.put(LOG, LogRow(run, f"t{task}", -1, 1, int(at * 1e6) + part, text.encode()))
            size += len(text)
        if number % 2000 == 1999 or number == attempts - 1:
            await db.write(batch)
            batch = Batch()
    return size / 1e6


def dags():
    for number in range(DAGS):
        with DAG(f"dag_{number}") as made:
            EmptyOperator(task_id="t0")
        yield made


async def measure(rt, text, dag_id):
    began, used = time.perf_counter(), time.process_time()
    page = await rt.search_logs(text, dag_id)
    cpu = time.process_time() - used
    whole, began, after = time.perf_counter() - began, time.perf_counter(), None
    while not (part := await rt.search_logs(text, dag_id, after=after, patience=0.1)):
        if (after := part.next) is None:
            break
    first = time.perf_counter() - began
    return {"lines": len(page), "first_s": first, "whole_s": whole, "cpu_s": cpu}


async def slowest_run(rt, seconds=2.0):
    """The median and the longest time from a trigger to the end of its run, in milliseconds."""
    times, end = [], time.perf_counter() + seconds
    while (began := time.perf_counter()) < end:
        await (await rt.trigger("dag_0")).wait()
        times.append((time.perf_counter() - began) * 1000)
        await asyncio.sleep(0.005)
    return sorted(times)[len(times) // 2], max(times)


async def keep_searching(rt):
    while True:
        for text, dag_id in SEARCHES.values():
            await rt.search_logs(text, dag_id)


async def main(store, attempts, lines):
    async with database(store) as url:
        db = await connect(url)
        megabytes, began = await fill(db, attempts, lines), time.process_time()
        while await index_next(db):
            pass
        indexing = time.process_time() - began
        [(index,)] = await db.fetch("SELECT sum(length(words) + length(shapes)) FROM log_block")
        await db.close()
        print(store, end=": ")
        report({"logs_mb": megabytes, "index_mb": index / 1e6, "indexing_cpu_s": indexing})
        async with Runtime(url, list(dags())) as rt:
            for name, (text, dag_id) in SEARCHES.items():
                print(name, end=": ")
                report(await measure(rt, text, dag_id))
            alone = await slowest_run(rt)
            searching = asyncio.create_task(keep_searching(rt))
            beside = await slowest_run(rt)
            searching.cancel()
            await asyncio.wait([searching])
            names = "run_ms", "longest_run_ms", "run_beside_ms", "longest_run_beside_ms"
            report(dict(zip(names, alone + beside, strict=True)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", nargs="*", default=["sqlite", "postgres"])
    parser.add_argument("--attempts", type=int, default=100_000)
    parser.add_argument("--lines", type=int, default=30)
    given = parser.parse_args()
    for each in given.stores:
        asyncio.run(main(each, given.attempts, given.lines))
