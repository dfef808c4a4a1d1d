"""The data team fetches the shop's orders. Today the shop is down."""

from runtime.sdk import DAG, Asset, task

with DAG("ingest", project="data", default_args={"owner": "ida"}):

    @task
    async def fetch() -> list[int]:
        raise ConnectionError("the shop's API answered 503")

    @task(outlets=[Asset("s3://lake/orders")])
    async def load(orders: list[int]) -> int:
        return len(orders)

    load(fetch())
