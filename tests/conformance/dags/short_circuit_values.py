"""What short circuits and branches store, and what they do to teardowns and when mapped."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, task, task_group


@task.short_circuit
def gate(value):
    return value


@task.branch
def choose(value):
    return value


@task_group
def lane(x):
    gate(x) >> EmptyOperator(task_id="below")


def op(name):
    return EmptyOperator(task_id=name)


with DAG("short_circuit_values"):
    gate.override(task_id="open")([1]) >> op("after_open")
    gate.override(task_id="last")(0)
    up = op("up")
    up >> gate.override(task_id="closed")("") >> op("work") >> op("down").as_teardown(setups=up)
    choose.override(task_id="all")(["x", "y"]) >> [op("x"), op("y")]
    choose.override(task_id="leaf")(None)
    choose.override(task_id="past_teardown")("kept") >> [op("kept"), op("tidy").as_teardown()]
    gate.override(task_id="mapped").expand(value=[True, False]) >> op("after_mapped")
    choose.override(task_id="many").expand(value=["p", "q"]) >> [op("p"), op("q"), op("r")]
