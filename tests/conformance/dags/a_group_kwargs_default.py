"""A mapped group's function has a default that expand_kwargs does not give."""

from airflow.sdk import DAG, task, task_group

CASE = {"suspect": "The task fails with KeyError; it should get the default."}


@task
def show(x, y):
    return [x, y]


@task_group
def lane(x, y=0):
    show(x, y)


with DAG("a_group_kwargs_default"):
    lane.expand_kwargs([{"x": 1}])
