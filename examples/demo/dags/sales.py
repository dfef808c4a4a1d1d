"""The sales project: an hourly load with a day of history, and a probe that runs each minute.

The tasks only pretend: they sleep, and draw figures and failures from their run's date.
"""

import asyncio
import logging
import random
from datetime import UTC, datetime, timedelta

from runtime.sdk import Asset, dag, task, task_group

YESTERDAY = datetime.now(UTC).date() - timedelta(days=1)
ORDERS = Asset("warehouse://sales/orders")
SHOPS = ["berlin", "lisbon", "oslo", "vienna"]

log = logging.getLogger(__name__)


@dag(
    schedule="@hourly",
    start_date=datetime(YESTERDAY.year, YESTERDAY.month, YESTERDAY.day),
    catchup=True,
    max_active_runs=6,
    project="sales",
    tags=["hourly", "warehouse"],
    description="Loads each shop's orders into the warehouse.",
)
def orders():
    @task
    async def shops() -> list[str]:
        return SHOPS

    @task(retries=2, retry_delay=1)
    async def fetch(shop: str, ts, ti) -> int:
        dice = random.Random(f"{shop} {ts} {ti.try_number}")
        log.info("Asking %s for the orders of %s", shop, ts)
        await asyncio.sleep(dice.uniform(0.1, 0.8))
        if dice.random() < 0.12:
            raise ConnectionError(f"The shop in {shop} answered 503 Service Unavailable")
        return dice.randint(20, 400)

    @task_group
    def checks(counts):
        @task
        async def none_empty(counts) -> None:
            if not all(counts):
                raise ValueError("A shop sent no orders")

        @task
        async def no_duplicates(logical_date, ti) -> None:
            for shop in SHOPS:
                log.info("Comparing the order ids of %s", shop)
                await asyncio.sleep(0.05)
            if logical_date.hour == 17 and ti.try_number == 1:  # Clear it, and it passes.
                log.warning("1 order id is not unique")
                raise ValueError("Order 88213 came twice from lisbon")

        none_empty(counts)
        no_duplicates()

    @task(outlets=[ORDERS])
    async def load(counts) -> int:
        await asyncio.sleep(0.3)
        log.info("Loaded %d orders", sum(counts))
        return sum(counts)

    @task_group
    def publish():
        @task
        async def dashboard() -> None:
            await asyncio.sleep(0.2)

        @task.short_circuit
        async def is_sixth_hour(logical_date) -> bool:
            return logical_date.hour % 6 == 0

        @task
        async def send_digest() -> None:
            log.info("Sent the digest to the shops' managers")

        dashboard()
        is_sixth_hour() >> send_digest()

    counts = fetch.expand(shop=shops())
    counts >> checks(counts) >> load(counts) >> publish()


@dag(
    schedule=timedelta(minutes=1),
    start_date=datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(minutes=10),
    catchup=True,
    project="sales",
    tags=["monitoring"],
    description="Tries the checkout every minute. Its one task is flaky.",
)
def checkout_probe():
    @task(retries=3, retry_delay=5)
    async def buy_something(ts, ti) -> float:
        seconds = random.Random(f"{ts} {ti.try_number}").uniform(1, 8)
        for step in ("basket", "address", "payment"):
            log.info("Opening the %s page", step)
            await asyncio.sleep(seconds / 3)
        if seconds > 6:
            raise TimeoutError(f"The checkout took {seconds:.1f} s")
        return round(seconds, 2)

    buy_something()


orders()
checkout_probe()
