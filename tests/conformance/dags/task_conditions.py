"""run_if and skip_if, hooks that fail, and functions that take default_args and **context."""

from airflow.sdk import DAG, get_current_context, task


@task.run_if(lambda context: context["params"]["go"])
@task
def runs():
    return "ran"


@task.skip_if(lambda context: (True, "not today"))
@task
def skips():
    return "ran"


def boom(*_):
    raise ValueError("planned")


@task
def plain():
    return "ran"


@task
def takes(colour, given, **context):
    return [colour, given, context["ds"], context["templates_dict"], get_current_context()["given"]]


with DAG("task_conditions", params={"go": True}, default_args={"colour": "red"}):
    runs()
    skips()
    plain.override(task_id="pre", pre_execute=boom)()
    plain.override(task_id="post", post_execute=boom)()
    plain.override(task_id="on_execute", on_execute_callback=boom)()
    takes(given=1)
