"""The arguments of a @dag function are params, which conf overrides."""

from airflow.sdk import dag, task

CASE = {"conf": {"b": "conf"}}


@task
def show(values, params=None):
    return [values, dict(params)]


@dag
def params_dag_arguments(a="default", b="default", c=None):
    show([a, b, c, "{{ params.c }}"])


params_dag_arguments(c="call")
