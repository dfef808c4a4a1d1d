"""A task in a mapped group does not run when the setup above it could not."""

from airflow.sdk import DAG, task, task_group


@task
def fail():
    raise ValueError("planned")


@task
def items():
    return [1, 2]


@task
def step(item=None):
    return "ran"


@task_group
def lane(item):
    up = step.override(task_id="up")().as_setup()
    first = step.override(task_id="first")()
    work = step.override(task_id="work", trigger_rule="all_done")(item)
    up >> first >> work >> step.override(task_id="down")().as_teardown(setups=up)


with DAG("f_mapped_group_setup_failed"):
    fail() >> lane.expand(item=items())
