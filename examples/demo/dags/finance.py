"""The finance project: a report that follows the sales data, and a payout that needs approval."""

import asyncio
from datetime import UTC, datetime, timedelta

from runtime.sdk import ApprovalOperator, Asset, Param, dag, task

ORDERS = Asset("warehouse://sales/orders")
REVENUE = Asset("warehouse://finance/revenue")


@dag(
    schedule=[ORDERS],
    max_active_runs=1,
    project="finance",
    tags=["warehouse"],
    description="Works out the revenue whenever sales has loaded orders.",
    params={"currency": Param("EUR", enum=["EUR", "NOK", "USD"])},
)
def revenue():
    @task
    async def rate(params) -> float:
        return {"EUR": 1.0, "NOK": 11.6, "USD": 1.08}[params["currency"]]

    @task(inlets=[ORDERS], outlets=[REVENUE])
    async def aggregate(rate: float) -> float:
        await asyncio.sleep(1)
        return round(18_240 * rate, 2)

    aggregate(rate())


@dag(
    schedule="@daily",
    start_date=datetime.now(UTC) - timedelta(days=2),
    project="finance",
    tags=["approval"],
    description="Pays the suppliers, once a person has signed off.",
)
def payouts():
    @task(inlets=[REVENUE])
    async def prepare() -> dict:
        return {"suppliers": 14, "amount": "9,310.40 EUR"}

    @task
    async def pay(batch: dict) -> str:
        await asyncio.sleep(2)
        return f"Paid {batch['amount']} to {batch['suppliers']} suppliers"

    sign_off = ApprovalOperator(
        task_id="sign_off",
        subject="Pay the suppliers for {{ ds }}?",
        body="{{ ti.xcom_pull('prepare')['amount'] }} leaves the account once you approve.",
    )
    batch = prepare()
    batch >> sign_off >> pay(batch)


revenue()
payouts()
