"""SubDAGs: what their tasks see, and what becomes of the parent."""

from datetime import datetime, timedelta

from airflow import DAG
from airflow.decorators import task
from airflow.exceptions import AirflowSkipException
from airflow.models import DagModel
from airflow.operators.empty import EmptyOperator
from airflow.operators.subdag import SkippedStatePropagationOptions, SubDagOperator

# It has ended, so that it gets no runs by the clock.
DAILY = {"start_date": datetime(2024, 1, 1), "schedule": "@daily", "catchup": False}
DAILY["end_date"] = datetime(2024, 6, 1)
# Airflow is recorded with one slot, which a sensor must leave to what it waits for.
PATIENT = {
    "mode": "reschedule",
    "poke_interval": 1,
    "priority_weight": 0,
    "weight_rule": "absolute",
}


@task
def look(dag, dag_run, ds, next_ds, data_interval_start, data_interval_end):
    model = DagModel.get_dagmodel(dag.dag_id)
    return {
        "dates": [ds, next_ds, data_interval_start.isoformat(), data_interval_end.isoformat()],
        "family": [dag.is_subdag, dag.parent_dag.dag_id, dag.parent_dag.is_subdag],
        "subdags": sorted(each.dag_id for each in dag.parent_dag.subdags),
        "model": [model.is_subdag, model.root_dag_id],
        "conf": dag_run.conf,
    }


@task
def count_tries(ti):
    return ti.try_number


@task
def fail_once(ti):
    if ti.try_number == 1:
        raise ValueError("The next try works.")


@task
def skip():
    raise AirflowSkipException


def part(parent, name, fill, **options):
    with DAG(f"{parent.dag_id}.{name}", **DAILY) as child:
        fill()
    return SubDagOperator(task_id=name, subdag=child, **PATIENT, **options)


with DAG("manual_parent", **DAILY) as dag:
    any_leaf = {"propagate_skipped_state": SkippedStatePropagationOptions.ANY_LEAF}
    for each in (
        part(dag, "looks", look, conf={"size": 2}),
        part(
            dag,
            "retried",
            lambda: count_tries() >> fail_once(),
            retries=1,
            retry_delay=timedelta(0),
        ),
        part(dag, "skips", lambda: [skip(), count_tries()], **any_leaf),
    ):
        each >> EmptyOperator(task_id=f"below_{each.task_id}")
