from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from ops import Count

with DAG("plain", schedule=None, start_date=datetime(2026, 1, 1), tags=["x"]) as dag:

    @task
    def dbg():
        x = 41
        import os

        if os.environ.get("BP"):
            breakpoint()
        return x + 1

    Count(task_id="c", table="o") >> dbg()
if __name__ == "__main__":
    dag.test()
