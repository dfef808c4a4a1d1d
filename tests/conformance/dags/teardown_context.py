"""The edges made by `with` on setups and teardowns, also nested."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, task


def op(name):
    return EmptyOperator(task_id=name)


@task
def edges(dag=None):
    return {t.task_id: sorted(t.upstream_task_ids) for t in dag.tasks}


with DAG("teardown_context"):
    with op("down").as_teardown(setups=op("up")):
        op("a") >> op("b")
        op("c")
    with op("outer_down").as_teardown(setups=op("outer_up")):
        with op("inner_down").as_teardown(setups=op("inner_up")):
            op("work")
    with op("only_up").as_setup():
        op("free")
    edges()
