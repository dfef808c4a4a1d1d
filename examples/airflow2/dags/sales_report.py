"""Totals each shop's sales whenever a day has been loaded."""

from datetime import datetime

from airflow.decorators import dag, task
from common.settings import DEFAULT_ARGS, SALES
from sqlite_query import SqliteQueryOperator


@dag(schedule=[SALES], start_date=datetime(2024, 1, 1), default_args=DEFAULT_ARGS, tags=["sales"])
def sales_report():
    totals = SqliteQueryOperator(
        task_id="totals", sql="SELECT shop, sum(amount) FROM sales GROUP BY shop ORDER BY shop"
    )

    @task
    def line(row):
        return f"{row[0]}: {row[1]}"

    @task
    def publish(lines, triggering_dataset_events=None):
        source = triggering_dataset_events[SALES.uri][-1].source_dag_run
        return f"Up to {source.execution_date:%Y-%m-%d}. " + ", ".join(lines)

    publish(line.expand(row=totals.output))


sales_report()
