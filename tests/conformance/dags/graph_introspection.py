"""What a task sees when it asks the DAG, its groups and its run about themselves."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, TaskGroup, task

QUESTIONS = """\
sorted(t.task_id for t in dag.roots)
sorted(t.task_id for t in dag.leaves)
sorted(dag.task_group_dict)
[dag.has_task("a"), dag.has_task("z"), dag.has_task_group("g")]
sorted(dag.get_task("a").get_flat_relative_ids(upstream=False))
sorted(t.task_id for t in task.get_flat_relatives(upstream=True))
sorted(task.get_direct_relative_ids(upstream=True))
[t.task_id for t in task.upstream_list]
sorted(dag.task_group.get_child_by_label("g").children)
[t.task_id for t in dag.task_group_dict["g"].get_leaves()]
[t.task_id for t in dag.task_group_dict["g"]]
[t.task_id for t in dag.topological_sort()]
[task.dag_id, task.operator_name, task.is_setup, task.is_teardown]
ti.get_dagrun_state(dag.dag_id, ti.run_id)
ti.get_previous_dagrun()
ti.get_template_context()["ds"]
task.render_template("{{ ds }}", ti.get_template_context())
"""


@task
def ask(dag=None, task=None, ti=None):
    for question in QUESTIONS.splitlines():
        try:
            answer = eval(question, {"dag": dag, "task": task, "ti": ti})
        except Exception as error:
            answer = type(error).__name__
        ti.xcom_push(f"{QUESTIONS.splitlines().index(question):02}", [question, answer])


with DAG("graph_introspection"):
    with TaskGroup("g") as group:
        EmptyOperator(task_id="b") >> EmptyOperator(task_id="c")
    EmptyOperator(task_id="a") >> group >> ask()
