"""Params that are optional, nested, enumerated or changed by a task, in a run with no date."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.latest_only import LatestOnlyOperator
from airflow.sdk import DAG, Param, task

CASE = {
    "logical_date": None,
    "conf": {"nested": {"b": 2}, "extra": 1.0, "optional": None, "n": 2.0},
}

PARAMS = {
    "nested": {"a": 1},
    "optional": Param("x", type=["null", "string"]),
    "n": Param(1, type="integer"),
    "colour": Param("red", enum=["red", "blue"], values_display={"red": "Red"}, section="Look"),
    "day": Param("2024-01-01", type="string", format="date", title="Day"),
    "text": "{{ run_id }}",
}


@task
def change(params=None, dag_run=None):
    params["nested"]["c"] = 3
    params["new"] = 1
    return dag_run.logical_date


@task
def read(value, **context):
    dates = [key for key in ("ds", "logical_date", "data_interval_end") if key in context]
    return [value, dict(context["params"]), context["dag_run"].conf, dates]


@task
def dated(ds=None, logical_date=None):
    return [ds, logical_date]


with DAG("params_forms", params=PARAMS, render_template_as_native_obj=True):
    change() >> read(["{{ params.n }}", "{{ params.nested }}", "{{ params.text }}", "{{ '007' }}"])
    read.override(task_id="undated")("{{ ds }}")
    dated()
    LatestOnlyOperator(task_id="latest") >> EmptyOperator(task_id="publish")
