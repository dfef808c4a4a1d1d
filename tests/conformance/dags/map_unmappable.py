"""A task that others are mapped over fails if it returns text, a number or None."""

from airflow.sdk import DAG, task


@task
def give(value):
    return value


with DAG("map_unmappable"):
    for name, value in {"text": "ab", "number": 2, "none": None}.items():
        give.override(task_id=f"over_{name}").expand(value=give.override(task_id=name)(value))
