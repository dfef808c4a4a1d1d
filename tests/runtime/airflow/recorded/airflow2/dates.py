"""Which runs catchup makes, and every date that their tasks see."""

from datetime import datetime, timedelta

import pendulum
from airflow import DAG
from airflow.operators.python import PythonOperator

KEYS = """data_interval_end data_interval_start ds ds_nodash execution_date logical_date next_ds
next_ds_nodash next_execution_date prev_data_interval_end_success prev_data_interval_start_success
prev_ds prev_ds_nodash prev_execution_date prev_execution_date_success run_id task_instance_key_str
tomorrow_ds tomorrow_ds_nodash ts ts_nodash ts_nodash_with_tz yesterday_ds yesterday_ds_nodash"""

TEMPLATE = (
    "{{ execution_date }} {{ execution_date.strftime('%H:%M') }} {{ next_ds }} {{ prev_ds }} "
    "{{ macros.ds_add(ds, -3) }} {{ data_interval_end | ds }} {{ dag_run.execution_date | ts }}"
)


def report(rendered, dag, dag_run, **context):
    date = context["logical_date"]
    return {key: str(context[key]) for key in KEYS.split()} | {
        "rendered": rendered,
        "following_schedule": str(dag.following_schedule(date)),
        "schedule_interval": str(dag.schedule_interval),
        "external_trigger": dag_run.external_trigger,
        "is_scheduled": dag_run.run_type == "scheduled",
    }


def case(dag_id, **arguments):
    with DAG(dag_id, max_active_runs=1, **arguments):
        PythonOperator(task_id="report", python_callable=report, op_args=[TEMPLATE])


MARCH = {"start_date": datetime(2024, 3, 1), "end_date": datetime(2024, 3, 3)}
BERLIN = {
    "start_date": pendulum.datetime(2024, 3, 30, tz="Europe/Berlin"),
    "end_date": pendulum.datetime(2024, 4, 2, tz="Europe/Berlin"),
}

case("catchup_cron", schedule_interval="30 6 * * *", **MARCH)
case("catchup_delta", schedule_interval=timedelta(hours=36), **MARCH)
case("catchup_no_schedule_given", **MARCH)
case("catchup_clock_change", schedule="@daily", **BERLIN)
case("catchup_dates_in_default_args", schedule_interval="@daily", default_args=MARCH)
case("catchup_once", schedule_interval="@once", start_date=datetime(2024, 3, 1))
case("manual_cron", schedule_interval="0 3 * * *", start_date=datetime(2024, 3, 1))
case("manual_delta", schedule_interval=timedelta(hours=2), start_date=datetime(2024, 3, 1))
case("manual_none", schedule_interval=None, start_date=datetime(2024, 3, 1))
