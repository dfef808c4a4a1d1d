from datetime import datetime

import tools
from airflow import DAG
from airflow.decorators import task
from airflow.operators.python import PythonOperator

with DAG(
    "sales", schedule="@daily", start_date=datetime(2024, 1, 1), params={"table": "orders"}
) as dag:

    @task(retries=1, pool="warehouse", executor="CeleryExecutor", depends_on_past=True)
    def rows():
        return tools.fetch_rows()

    @task
    def double(number):
        return number * 2

    @task
    def total(numbers):
        return sum(numbers)

    total(double.expand(number=rows()))
    PythonOperator(
        task_id="query",
        python_callable=lambda templates_dict: templates_dict["sql"],
        templates_dict={"sql": "sql/rows.sql"},
        templates_exts=[".sql"],
    )
