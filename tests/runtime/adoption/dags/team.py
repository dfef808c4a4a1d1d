"""A folder for Airflow 2 and 3 alike. Each task writes what it did to a journal.

LAST_DAY stands for the passing of time: Airflow is given the 2nd of January, and we the 4th.
MONTH is half a year away, so that the schedule without catchup has no tick during a test.
"""

import os
from datetime import UTC, datetime
from pathlib import Path

from airflow import DAG

if os.environ["MAJOR"] == "2":
    from airflow.datasets import Dataset as Asset
    from airflow.decorators import task
    from airflow.operators.bash import BashOperator
    from airflow.sensors.external_task import ExternalTaskSensor
else:
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
    from airflow.sdk import Asset, task

JOURNAL = Path(os.environ["JOURNAL"])
LAST_DAY = int(os.environ["LAST_DAY"])
YEARLY = f"0 0 1 {os.environ['MONTH']} *"
ORDERS, PRICES = Asset("file:///orders"), Asset("file:///prices")


def daily(dag_id, last_day=LAST_DAY, **arguments):
    return DAG(
        dag_id,
        schedule="0 0 * * *",
        start_date=datetime(2024, 1, 1, tzinfo=UTC),
        end_date=datetime(2024, 1, last_day, tzinfo=UTC),
        catchup=True,
        **arguments,
    )


def write(line):
    with JOURNAL.open("a") as journal:
        journal.write(f"{line}\n")


def echo(words, **arguments):
    return BashOperator(task_id="work", bash_command=f'echo {words} >> "$JOURNAL"', **arguments)


with daily("watermark", max_active_runs=1):

    @task
    def load(ti=None, ds=None, prev_data_interval_end_success=None):
        mark = ti.xcom_pull(task_ids="load", key="mark", include_prior_dates=True)
        count = mark[0] + 1 if mark else 1
        ti.xcom_push("mark", (count, datetime(2024, 1, count, tzinfo=UTC)))
        since = mark[1].day if mark else None
        write(f"watermark {ds} {count} since {since} {bool(prev_data_interval_end_success)}")

    load()

with daily("strict", last_day=LAST_DAY + 1):

    @task
    def before(ds=None):
        write(f"strict-before {ds}")
        return ds

    @task(depends_on_past=True)
    def fragile(day):
        if day == "2024-01-02" and not JOURNAL.with_name("mended").exists():
            raise RuntimeError("the file is missing")
        write(f"strict {day}")

    fragile(before())

with daily("waiting", last_day=LAST_DAY - 1):
    sensor = ExternalTaskSensor(task_id="wait", external_dag_id="watermark", poke_interval=1)
    sensor >> echo("waiting {{ ds }}")

with daily("paused"):
    echo("paused {{ ds }}")

with DAG("latest", schedule=YEARLY, start_date=datetime(2020, 1, 1, tzinfo=UTC), catchup=False):
    echo("latest {{ data_interval_end.day }}")

with DAG("once", schedule="@once", start_date=datetime(2024, 1, 1, tzinfo=UTC), catchup=True):

    @task
    def parts():
        return ["a", "b"]

    @task
    def each(part):
        write(f"once {part}")

    each.expand(part=parts()) >> echo("orders", outlets=[ORDERS])

with DAG("prices", schedule=None, start_date=datetime(2024, 1, 1, tzinfo=UTC)):
    echo("prices", outlets=[PRICES])

with DAG("report", schedule=[ORDERS, PRICES], start_date=datetime(2024, 1, 1, tzinfo=UTC)):
    echo("report")
