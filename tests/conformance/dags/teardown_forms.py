"""Setups and teardowns that are mapped, come in lists, pass values, or stand alone."""

from airflow.sdk import DAG, TaskGroup, setup, task, task_group, teardown


@setup
def create(name):
    if name == "bad":
        raise ValueError(name)
    return f"cluster {name}"


def delete(cluster):
    @teardown  # Airflow lets each such function be called only once.
    def delete(cluster):
        return cluster if isinstance(cluster, str) else list(cluster or [])

    return delete(cluster)


@teardown(on_failure_fail_dagrun=True)
def strict():
    return "done"


@task
def work(cluster=None):
    if cluster == "cluster broken":
        raise ValueError(cluster)
    return 1


@task_group
def lane(name):
    cluster = create(name)
    work(cluster) >> delete(cluster)


with DAG("teardown_forms"):
    lane.expand(name=["good", "bad", "broken"])

    with TaskGroup("mapped"):
        clusters = create.expand(name=["a", "bad"])
        clusters >> work() >> delete(clusters)

    with TaskGroup("two") as two:
        both = [create("a"), create("bad")]
        both >> work() >> work().as_teardown(setups=both)
    two >> work.override(task_id="after_two")()

    with TaskGroup("alone"):
        work("cluster broken") >> strict()

    with TaskGroup("scoped") as scoped:
        cluster = create("c")
        with delete(cluster):
            work() >> work()
    scoped >> work.override(task_id="after_scoped")()
