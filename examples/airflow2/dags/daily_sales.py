"""Loads one day of sales, and announces it if there were any."""

import sqlite3
from contextlib import closing

from airflow import DAG
from airflow.operators.bash_operator import BashOperator
from airflow.operators.dummy_operator import DummyOperator
from airflow.operators.python_operator import BranchPythonOperator, PythonOperator
from airflow.utils.dates import days_ago
from airflow.utils.trigger_rule import TriggerRule
from common.settings import DATABASE, DEFAULT_ARGS, SALES
from sqlite_query import SqliteQueryOperator


def extract(**kwargs):
    day = kwargs["execution_date"]
    is_closed = day.weekday() == 6
    rows = [] if is_closed else [["north", day.day * 10], ["south", day.day * 5]]
    kwargs["ti"].xcom_push(key="rows", value=rows)


def load(ds, ti, **kwargs):
    rows = ti.xcom_pull(key="rows")
    with closing(sqlite3.connect(DATABASE)) as db, db:
        db.execute("DELETE FROM sales WHERE day = ?", [ds])
        db.executemany("INSERT INTO sales VALUES (?, ?, ?)", [[ds, *row] for row in rows])


def choose(**kwargs):
    ((count, _),) = kwargs["ti"].xcom_pull(task_ids="summarise")
    return "announce" if count else "closed"


dag = DAG(
    "daily_sales",
    default_args=DEFAULT_ARGS,
    schedule_interval="0 4 * * *",
    start_date=days_ago(3),
    concurrency=4,
    max_active_runs=1,
    doc_md=__doc__,
    tags=["sales"],
)

create = SqliteQueryOperator(
    task_id="create", sql="CREATE TABLE IF NOT EXISTS sales (day, shop, amount)", dag=dag
)
extracting = PythonOperator(
    task_id="extract", python_callable=extract, provide_context=True, dag=dag
)
loading = PythonOperator(task_id="load", python_callable=load, provide_context=True, dag=dag)
summarise = SqliteQueryOperator(task_id="summarise", sql="sql/summarise.sql", dag=dag)
branch = BranchPythonOperator(task_id="any_sales", python_callable=choose, dag=dag)
announce = BashOperator(
    task_id="announce",
    bash_command='echo "{{ execution_date.strftime("%d %B") }}: $TOTAL"',
    env={"TOTAL": "{{ ti.xcom_pull(task_ids='summarise')[0][1] }}"},
    outlets=[SALES],
    dag=dag,
)
closed = DummyOperator(task_id="closed", dag=dag)
done = DummyOperator(task_id="done", trigger_rule=TriggerRule.NONE_FAILED_OR_SKIPPED, dag=dag)

[create, extracting] >> loading >> summarise >> branch >> [announce, closed] >> done
