"""Short circuits above groups, mapped tasks and teardowns, and one inside a group."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, TaskGroup, task, task_group


@task.short_circuit
def stop():
    return False


@task
def echo(x=None):
    return x


@task_group
def lane(x):
    echo.override(task_id="second", trigger_rule="all_done")(echo(x))


with DAG("short_circuit_groups"):
    with TaskGroup("plain") as plain:
        up, work, down = (echo.override(task_id=name)(name) for name in ("up", "work", "down"))
        up >> work >> down.as_teardown(setups=up)
    stop() >> plain >> echo.override(task_id="after_plain", trigger_rule="all_done")()

    with TaskGroup("inside") as inside:
        up, work, down = (echo.override(task_id=name)(name) for name in ("up", "work", "down"))
        up >> stop() >> work >> down.as_teardown(setups=up)
    inside >> echo.override(task_id="after_inside", trigger_rule="none_failed")()

    gentle = stop.override(task_id="gentle", ignore_downstream_trigger_rules=False)()
    with TaskGroup("lenient") as lenient:
        echo.override(trigger_rule="all_done")(1) >> EmptyOperator(
            task_id="end", trigger_rule="all_done"
        )
    gentle >> lenient

    stop.override(task_id="above_map")() >> echo.override(task_id="mapped").expand(x=[1, 2])
    stop.override(task_id="above_lane")() >> lane.expand(x=[1, 2])
