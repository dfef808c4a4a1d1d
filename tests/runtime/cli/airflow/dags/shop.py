from datetime import datetime

from airflow import DAG
from airflow.decorators import task

with DAG(
    "orders", schedule=None, start_date=datetime(2025, 1, 1), is_paused_upon_creation=True
) as orders:

    @task(owner="sales")
    def fetch():
        return 1

    @task(owner="sales")
    def total(count):
        return count

    total(fetch())

with DAG(
    "daily",
    schedule="0 6 * * *",
    start_date=datetime(2025, 1, 1),
    catchup=True,
    is_paused_upon_creation=True,
):

    @task
    def tick():
        return 1

    tick()
