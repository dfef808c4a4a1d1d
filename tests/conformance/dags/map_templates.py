"""Which arguments of a mapped task are rendered, and what its context holds."""

from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG, get_current_context, task


@task
def texts():
    return ["{{ ds }}"]


@task
def show(x, fixed=None):
    return [x, fixed, get_current_context()["expanded_ti_count"]]


@task(map_index_template="{{ task.op_kwargs['x'] }}-{{ ti.map_index }}")
def labelled(x):
    if x == "b":
        raise ValueError(x)


with DAG("map_templates", params={"p": "dag"}):
    show.partial(fixed="{{ ds }}").expand(x=["{{ ds_nodash }}", "plain"])
    show.override(task_id="from_xcom").expand(x=texts())
    show.override(task_id="kwargs").expand_kwargs([{"x": "{{ ds }}", "fixed": texts()}])
    labelled.expand(x=["a", "b"])
    BashOperator.partial(task_id="bash").expand(bash_command=["echo {{ ds }} {{ ti.map_index }}"])
    BashOperator.partial(task_id="params", bash_command="echo {{ params.p }}").expand(
        params=[{"p": "one"}, {"p": "two"}]
    )
    PythonOperator.partial(task_id="python", python_callable=lambda a, b: [a, b]).expand(
        op_args=[[1], ["{{ ds }}"]], op_kwargs=[{"b": 2}]
    )
