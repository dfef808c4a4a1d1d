"""map that skips or fails, zip with a fill, and lazy forms over dicts and mapped output."""

from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowSkipException


@task
def give(value):
    return value


@task
def echo(x, y=None):
    return [list(x) if isinstance(x, tuple) else x, y]


@task
def gather(values):
    return [list(v) if isinstance(v, tuple) else v for v in values]


def text(n):
    return str(n)


def picky(n):
    if n == 2:
        raise AirflowSkipException
    return 6 // (n - 3)


with DAG("map_lazy_forms"):
    numbers, letters, table = give([1, 2, 3]), give(["a"]), give({"k": 1, "l": 2})
    mapped = give.override(task_id="mapped").expand(value=[5, 6])
    echo.override(task_id="picky").expand(x=numbers.map(picky))
    echo.override(task_id="twice").expand(x=mapped.map(text).map(lambda s: s * 2))
    echo.override(task_id="fill").expand(x=letters.zip(mapped, fillvalue=None))
    echo.override(task_id="joined").expand(x=mapped.concat(letters).map(text))
    echo.override(task_id="kwargs").expand_kwargs(mapped.map(lambda n: {"x": n, "y": -n}))
    echo.override(task_id="same_twice").expand(x=mapped, y=mapped)
    echo.override(task_id="in_a_list").expand(x=[letters, table, 0])
    gather.override(task_id="whole_map")(mapped.map(text))
    gather.override(task_id="whole_zip")(numbers.zip(letters))
    gather.override(task_id="whole_concat")(numbers.concat(mapped))
