"""The edges that a mapped group makes, with a nested group and a task that takes no item."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, task, task_group


@task
def give(value):
    return value


@task
def edges(dag=None):
    return {t.task_id: sorted(t.upstream_task_ids) for t in dag.tasks}


@task_group
def inner(a, b):
    return give([a, b])


@task_group
def lane(a, b):
    EmptyOperator(task_id="start") >> inner(a, b)


with DAG("map_group_edges"):
    lane.expand(a=give(["x", "y"]), b=["{{ ds }}"]) >> edges()
    lane.override(group_id="rows").expand_kwargs([{"a": 1, "b": 2}, {"a": 3, "b": 4}])
    lane.override(group_id="none").partial(b=1).expand(a=give([]))
