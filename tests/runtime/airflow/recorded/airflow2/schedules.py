"""The first runs of a schedule, with and without catchup. These DAGs are never run."""

from datetime import datetime, timedelta

import pendulum
from airflow import DAG
from airflow.operators.dummy import DummyOperator
from airflow.timetables.trigger import CronTriggerTimetable

NEW_YORK = pendulum.datetime(2024, 3, 8, tz="America/New_York")
SCHEDULES = {
    "daily": {"schedule_interval": "@daily"},
    "monthly": {"schedule_interval": "@monthly"},
    "weekdays": {"schedule_interval": "0 12 * * 1-5"},
    "delta": {"schedule_interval": timedelta(hours=7)},
    "not_given": {},
    "none": {"schedule_interval": None},
    "new_york": {"schedule": "0 22 * * *", "start_date": NEW_YORK},
    "starts_later": {"schedule": "@weekly", "start_date": datetime(2024, 6, 4)},
    "timetable": {"timetable": CronTriggerTimetable("0 9 * * *", timezone="UTC")},
}

for name, given in SCHEDULES.items():
    for suffix, catchup in {"default": {}, "off": {"catchup": False}}.items():
        arguments = {"start_date": datetime(2024, 1, 10, 5)} | given | catchup
        with DAG(f"schedule_{name}_{suffix}", **arguments):
            DummyOperator(task_id="only")
