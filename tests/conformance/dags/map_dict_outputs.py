"""A mapped task with a dict annotation, a map that skips, and derived outputs passed whole."""

from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowSkipException


@task
def give(value):
    return value


@task
def record(x) -> dict:
    return {"x": x}


@task
def show(values):
    return repr(list(values))


def odd_only(n):
    if n % 2 == 0:
        raise AirflowSkipException
    return n


with DAG("map_dict_outputs"):
    records = record.expand(x=[1, 2])
    show(records)
    numbers = give([1, 2, 3])
    give.override(task_id="filtered").expand(value=numbers.map(odd_only))
    show.override(task_id="whole_map")(numbers.map(lambda n: str(n)))
    show.override(task_id="whole_zip")(numbers.zip(records))
    show.override(task_id="whole_concat")(numbers.concat(records))
    give.override(task_id="zip_of_mapped").expand(
        value=records.zip(numbers).map(lambda pair: list(pair))
    )
