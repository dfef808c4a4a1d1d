"""Bash with outputs as fields, odd output, a processor, and conditions on the decorator."""

import json

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, task


@task
def command():
    return "echo from a task"


@task.skip_if(lambda context: context["ti"].map_index == 1)
@task.bash(env={"DAY": "{{ ds }}"})
def say(word):
    return f"echo {word} $DAY {{{{ ti.map_index }}}}"


@task.bash
def nothing():
    return None


def bash(task_id, text, **options):
    return BashOperator(task_id=task_id, bash_command=text, **options)


with DAG("bash_forms"):
    bash("pulled", command())
    bash("blank_last", "printf 'a\\n\\n'")
    bash("spaces", "printf '  a  '")
    bash("stderr", "echo out; echo err >&2")
    bash("silent", "true")
    bash("returns", "printf 'a\\r\\nb\\rc\\r\\n'")
    bash(
        "context",
        "echo $AIRFLOW_CTX_DAG_ID $AIRFLOW_CTX_TASK_ID $AIRFLOW_CTX_TRY_NUMBER $AIRFLOW_CTX_DAG_RUN_ID $AIRFLOW_CTX_LOGICAL_DATE",
    )
    bash("parsed", """echo '{"a": 1}'""", output_processor=json.loads, multiple_outputs=True)
    bash("no_skip", "exit 99", skip_on_exit_code=None)
    bash("pipe", "false | true; yes | head -1")
    bash("no_folder", "true", cwd="/absent")
    bash("signalled", "kill -TERM $$")
    say.expand(word=["a", "b"])
    nothing()
