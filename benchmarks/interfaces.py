"""Times features through Python, HTTP and the command, on a store of N things and one of 10 N.

python benchmarks/interfaces.py [--store postgres] [--size N]
"""

import asyncio
import statistics
import sys
from datetime import date, timedelta
from subprocess import DEVNULL

from harness import database, new_parser, serving, timed
from web import Connection

DAGS = """
import logging
from runtime.sdk import DAG, Asset, PartitionedAssetTimetable, durable, step, task

@step
async def add(n):
    return n + 1

@task
async def long(params):
    for n in range(params["n"]):
        await durable.emit(await add(n))
    for n in range(params["n"]):
        await durable.call("child", conf={"n": n})

@task
async def load(params):
    logging.getLogger("shop").info("Order %s is paid.", params.get("n"))
    if params.get("fails"):
        raise ValueError(f"Order {params['n']} is unknown.")

@task
async def ask():
    return await durable.receive("answer")

for name, body in {"steps": long, "child": load, "orders": load, "asks": ask}.items():
    with DAG(name):
        body()

with DAG("report", schedule=PartitionedAssetTimetable(Asset("sales") & Asset("rates"))):
    load()
"""

TASK = "/dags/steps/runs/r/tasks/long"
CASES = {  # The call in Python, the path with its body, and the command.
    "A trigger with a key": (
        lambda c, run: c.trigger("child", key="k"),
        ("/dags/child/runs", {"key": "k"}),
        "dags trigger child --key k",
    ),
    "An event with a key": (
        lambda c, run: c.emit_asset_event("rates", partition_key="1999-01-01"),
        ("/asset-events", {"uri": "rates", "partition_key": "1999-01-01"}),
        "assets emit rates --partition-key 1999-01-01",
    ),
    "The runs of a key": (
        lambda c, run: c.list_runs("orders", key="customer-7"),
        ("/dags/orders/runs?key=customer-7",),
        "runs list orders --key customer-7",
    ),
    "Stored schedules": (lambda c, run: c.list_schedules(), ("/schedules",), "schedules list"),
    "Steps": (
        lambda c, run: run.list_steps("long"),
        (f"{TASK}/steps",),
        "tasks steps steps r long",
    ),
    "Children": (
        lambda c, run: run.list_children(),
        ("/dags/steps/runs/r/children",),
        "runs children steps r",
    ),
    "Waiting tasks": (lambda c, run: c.list_waiting(), ("/waiting",), "tasks waiting"),
    "Pending keys": (
        lambda c, run: c.list_pending_keys("report"),
        ("/dags/report/pending-keys",),
        "dags pending report",
    ),
    "Partitions": (
        lambda c, run: c.list_partitions("sales"),
        ("/partitions?uri=sales",),
        "assets partitions sales",
    ),
    "Stale runs": (lambda c, run: c.stale(), ("/lineage/stale",), "lineage stale"),
    "Versions": (
        lambda c, run: c.list_versions("orders"),
        ("/dags/orders/versions",),
        "dags versions orders",
    ),
    "A search of logs": (
        lambda c, run: c.search_logs("order 77 is"),
        ("/logs?text=order+77+is",),
        "logs search 'order 77 is'",
    ),
    "Failures by error": (
        lambda c, run: c.failure_groups(),
        ("/history/failures",),
        "history failures",
    ),
    "A task's durations": (
        lambda c, run: c.task_history("orders", "load"),
        ("/dags/orders/tasks/load/history",),
        "history task orders load",
    ),
}


async def fill(client, size):
    """Returns the run that has the steps and the children."""

    async def add(n):
        day = str(date(2020, 1, 1) + timedelta(days=n))
        await client.set_schedule(f"s{n}", "orders", "0 0 29 2 *", key=f"customer-{n}")
        await client.emit_asset_event("sales", partition_key=day)
        if n % 2:
            await client.emit_asset_event("rates", partition_key=day)
        await client.trigger("asks")
        conf = {"n": n, "fails": n % 10 == 0}
        await (await client.trigger("orders", conf=conf, key=f"customer-{n % 50}")).wait()

    run = await client.trigger("steps", run_id="r", conf={"n": size})
    for first in range(0, size, 50):
        await asyncio.gather(*map(add, range(first, min(first + 50, size))))
    await run.result()
    return run


async def command(text, url):
    program = await asyncio.create_subprocess_shell(
        f"{sys.executable} -m runtime {text} --db {url}", stdout=DEVNULL, stderr=DEVNULL
    )
    assert await program.wait() == 0, text


async def milliseconds(rounds, call, *arguments):
    return 1e3 * statistics.median([await timed(call(*arguments)) for _ in range(rounds)])


async def measure(url, size):
    figures = {}
    async with serving(url, DAGS) as (client, port, token):
        run = await fill(client, size)
        for name, (call, request, text) in CASES.items():
            connection = await Connection.open(port, token)  # The server closes an idle one.
            figures[name] = (
                await milliseconds(9, call, client, run),
                await milliseconds(9, connection.ask, *request),
                await milliseconds(3, command, text, url),
            )
    return figures


async def main():
    parser = new_parser(__doc__)
    parser.add_argument("--size", type=int, default=300)
    options, found = parser.parse_args(), []
    for size in (options.size, 10 * options.size):
        async with database(options.store) as url:
            found.append(await measure(url, size))
    print(
        "| Feature | Python | At 10x | HTTP | At 10x | Command | At 10x |\n|---" + "|--:" * 6 + "|"
    )
    for name in CASES:
        cells = [ms for pair in zip(*(each[name] for each in found), strict=True) for ms in pair]
        print(f"| {name} | {' | '.join(f'{ms:,.{int(ms < 10)}f}' for ms in cells)} |")


if __name__ == "__main__":
    asyncio.run(main())
