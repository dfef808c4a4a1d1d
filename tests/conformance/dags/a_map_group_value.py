"""Mapping over the value of a mapped group."""

from airflow.sdk import DAG, task, task_group

CASE = {
    "suspect": "after is upstream_failed though nothing failed; it should expand over the group's values."
}


@task
def step(item):
    return [item]


@task_group
def lane(item):
    return step(item)


with DAG("a_map_group_value"):
    step.override(task_id="after").expand(item=lane.expand(item=[1, 2]))
