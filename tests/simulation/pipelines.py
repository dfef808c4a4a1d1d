"""The DAGs of the simulation. Each attempt writes what it was given and did in the journal."""

import asyncio
import contextlib
import functools
from datetime import UTC, datetime, timedelta

from runtime.sdk import DAG, Asset, SignalSensor, codec, task
from runtime.sdk.protocol import GetAssetEvents, current_channel
from tests.simulation.machines import EPOCH

TICK = 8
BEAT = 10
DIGEST = 5  # The seconds between the ticks of a stored schedule.
QUIET = 2  # The debounce.
CLEAN_UP = 0.2  # How long a task goes on once it is told to stop.
SALES = Asset("sales")


class Planned(Exception):
    """The one failure that a task has of its own."""


@contextlib.asynccontextmanager
async def journalled(ti, *inputs):
    process = asyncio.get_running_loop()
    attempt = process.world.begin_attempt(process, ti, inputs)
    try:
        await asyncio.sleep(attempt.takes)
        yield attempt
        attempt.outcome = "returned"
    except asyncio.CancelledError:
        await asyncio.sleep(CLEAN_UP)
        raise
    finally:
        process.world.end_attempt(attempt)


@task
async def split(dag_run=None, ti=None):
    async with journalled(ti) as attempt:
        return [attempt.signed(number) for number in range(1, dag_run.conf["n"] + 1)]


@task(retries=1, retry_delay=1)
async def double(item, ti=None):
    async with journalled(ti, item) as attempt:
        if item["value"] == 2 and ti.try_number == 1:
            raise Planned
        return attempt.signed(2 * item["value"])


@task(outlets=[SALES])
async def total(items, ti=None, outlet_events=None):
    items = [item async for item in items]
    async with journalled(ti, *items) as attempt:
        outlet_events[SALES].extra = {"from": f"attempt {attempt.number}"}
        return attempt.signed(sum(item["value"] for item in items))


@task
async def work(ti=None):
    async with journalled(ti) as attempt:
        return attempt.signed(1)


@task
async def report(item, ti=None):
    async with journalled(ti, item) as attempt:
        return attempt.signed(item["value"])


@task
async def invoice(ti=None):
    # What `triggering_asset_events` asks, without the thread that answers a call that blocks.
    events = await current_channel.get().ask(GetAssetEvents(None))
    async with journalled(ti) as attempt:
        attempt.events = [codec.decode(event.extra)["from"] for event in events]


async def announce(context):
    process = asyncio.get_running_loop()
    await asyncio.sleep(0.5)
    if not process.is_dead:
        process.world.announced.add(context["run_id"])


def key_of(run_id):
    """Of a triggered run, whose id is `r` and a number."""
    return (None, "ann", "ann", "bob")[int(run_id[1:]) % 4]


@functools.cache
def edition(number):
    """Editions differ in their graphs and settings, and give the same results."""
    with DAG("orders", description=f"Edition {number}") as orders:
        doubled, paid = double.expand(item=split()), SignalSensor(task_id="paid", name="paid")
        orders.add_result(paid >> total(doubled))
        if number % 2:
            paid >> doubled

    with DAG("load", on_success_callback=announce, max_active_runs_per_key=2) as load:
        load.add_result(report(work.override(max_active_tis_per_key=1)()))

    start = datetime.fromtimestamp(EPOCH, UTC)
    earlier = start - timedelta(days=1)
    with DAG("ticks", schedule=timedelta(seconds=TICK), start_date=start, catchup=True) as ticks:
        work.override(retries=number)()
    ticks.max_active_runs = 2

    with DAG("beats", schedule=timedelta(seconds=BEAT), start_date=earlier) as beats:
        work()

    with DAG("invoices", schedule=[SALES], max_active_runs=1) as invoices:
        invoice()

    with DAG("digests") as digests:
        work()

    with DAG("bursts") as bursts:
        work()

    return orders, load, ticks, beats, invoices, digests, bursts


def before(number):
    """What a deploy keeps in `previous`, so that runs of another graph are not held."""
    return [dag for earlier in range(number) for dag in edition(earlier)]
