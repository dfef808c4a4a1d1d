"""chain, labels and lists with groups, group return values, and setups inside groups."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Label, TaskGroup, chain, chain_linear, task, task_group


def empty(name):
    return EmptyOperator(task_id=name)


@task_group
def returns_first():
    first = empty("first")
    first >> empty("second")
    return first


@task_group
def returns_nothing():
    empty("first") >> empty("second")


@task_group
def returns_list():
    return [empty("left"), empty("right")]


@task_group
def guarded():
    up = empty("up")
    up >> empty("work") >> empty("down").as_teardown(setups=up)


@task
def edges(dag=None):
    return {t.task_id: sorted(t.downstream_task_ids) for t in dag.tasks}


with DAG("group_wiring_forms"):
    chain(empty("a"), returns_first(), returns_nothing(), returns_list(), empty("b"))
    chain_linear([empty("c"), guarded()], [guarded(), empty("d")], returns_nothing())
    chain(empty("e"), [Label("x"), Label("y")], [returns_nothing(), guarded()], empty("f"))
    [returns_nothing(), guarded()] >> Label("both") >> empty("g")
    empty("h") << returns_nothing() << [empty("i"), guarded()]
    with TaskGroup("outer") as outer:
        guarded() >> returns_nothing()
        with TaskGroup("flat", prefix_group_id=False):
            guarded()
    empty("j") >> outer >> empty("k")
    edges()
