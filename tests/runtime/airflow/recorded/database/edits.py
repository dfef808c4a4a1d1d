"""Tasks and callbacks that mark and clear task instances."""

from datetime import datetime, timedelta

from airflow import DAG
from airflow.decorators import task
from airflow.models import Variable
from airflow.models.taskinstance import clear_task_instances
from airflow.operators.empty import EmptyOperator
from airflow.utils.session import provide_session
from airflow.utils.state import TaskInstanceState

USUAL = {"start_date": datetime(2024, 1, 1), "schedule": None}
AT_ONCE = {"retries": 1, "retry_delay": timedelta(0)}


def skip(context):
    context["ti"].set_state(TaskInstanceState.SKIPPED)


with DAG("manual_skips_its_retry", **USUAL):

    @task(on_retry_callback=skip, **AT_ONCE)
    def breaks(ti):
        if ti.try_number == 1:
            raise ValueError("No retry would help.")

    breaks() >> EmptyOperator(task_id="below")


@provide_session
def redo_upstream(context, session=None):
    instances = context["dag_run"].get_task_instances(session=session)
    clear_task_instances([ti for ti in instances if ti.task_id == "prepare"], session=session)


with DAG("manual_clears_upstream", **USUAL):

    @task
    def prepare():
        Variable.set("prepared", count := int(Variable.get("prepared", 0)) + 1)
        return count

    @task(on_retry_callback=redo_upstream, **AT_ONCE)
    def use(count):
        if count < 2:
            raise ValueError("It must be prepared again.")
        return count

    use(prepare())


with DAG("manual_marks_others", **USUAL):

    @task
    def mark(dag_run):
        states = {"passed": "success", "broken": "failed", "left_out": "skipped"}
        return [dag_run.get_task_instance(name).set_state(states[name]) for name in states]

    marking = mark()
    for name in ("passed", "broken", "left_out"):
        marking >> task(lambda: "ran", task_id=name)() >> EmptyOperator(task_id=f"below_{name}")
