"""Branches in groups, to nested groups, above teardowns, and one below another."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.python import BranchPythonOperator
from airflow.sdk import DAG, BaseBranchOperator, TaskGroup, task


@task.branch
def pick(choice):
    return choice


@task
def step():
    return 1


def named(name, **options):
    return step.override(task_id=name, **options)()


class Last(BaseBranchOperator):
    def choose_branch(self, context):
        return sorted(self.downstream_task_ids)[-1]


with DAG("branch_nested_groups"):
    with TaskGroup("outer") as outer:
        with TaskGroup("left") as left:
            [named("a"), named("b")] >> named("c")
        with TaskGroup("right") as right:
            pick("outer.right.a") >> [named("a"), named("b")]
        pick(["outer.right"]) >> [left, right]
    outer >> named("join", trigger_rule="none_failed_min_one_success")
    outer >> EmptyOperator(task_id="strict_join")

    with TaskGroup("bare"):
        pick("a") >> [named("a"), named("b")]

    up = named("up")
    (
        up
        >> pick.override(task_id="nothing")(None)
        >> [named("work"), named("down").as_teardown(setups=up)]
    )

    Last(task_id="last") >> [named("x", trigger_rule="all_done"), named("y")]
    BranchPythonOperator(
        task_id="unpushed", python_callable=lambda: ("p",), do_xcom_push=False
    ) >> [
        named("p"),
        named("q"),
    ]
