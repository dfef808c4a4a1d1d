"""Mapped groups with partial, a cross product, expand_kwargs, an inner group and a chain."""

from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG, TaskGroup, task, task_group


@task
def show(*parts):
    return "-".join(map(str, parts))


@task(multiple_outputs=True)
def split(text):
    return {"head": text[0], "rest": text[1:]}


@task
def gather(values):
    return list(values)


@task
def rows():
    return [{"a": "x", "b": 1, "c": 3}, {"a": "y", "b": 2, "c": 4}]


@task_group
def pairs(a, b, c="c"):
    shown = show(a, b, c)
    with TaskGroup("inner"):
        return show(split(shown)["head"], {"nested": [b]})


@task_group
def classic(word):
    said = BashOperator(
        task_id="say", bash_command="echo $WORD {{ ti.map_index }}", env={"WORD": word}
    )
    PythonOperator(
        task_id="shout", python_callable=lambda text: text.upper(), op_args=[said.output]
    )


with DAG("map_group_forms"):
    crossed = pairs.partial(c="fixed").expand(a=["p", "q"], b=[1, 2])
    gather(crossed)
    by_rows = pairs.override(group_id="by_rows").expand_kwargs(rows())
    classic.expand(word=gather(by_rows))
