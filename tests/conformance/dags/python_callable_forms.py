"""What PythonOperator and @task pass to callables of different shapes."""

import functools

from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG, XComArg, task


def named(a, ds, *, run_id, other="own"):
    return [a, ds, run_id, other]


def everything(**kwargs):
    return [kwargs["ds"], kwargs["mine"], kwargs["templates_dict"], "ti" in kwargs]


def wrapped(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return ["wrapped", function(*args, **kwargs)]

    return wrapper


class Callable:
    def __call__(self, ds):
        return ds

    def method(self, ds_nodash):
        return ds_nodash


@task
@wrapped
def decorated(x, ds=None):
    return [x, ds]


@task
def required_context(x, ds, ti):
    return [x, ds, ti.task_id]


@task(templates_dict={"day": "{{ ds }}"})
def with_templates(**context):
    return context["templates_dict"]


@task(do_xcom_push=False)
def quiet(ti=None):
    ti.xcom_push("kept", 1)
    return "dropped"


@task
def echo(x):
    return x


with DAG("python_callable_forms"):
    first = PythonOperator(task_id="named", python_callable=named, op_args=["{{ ds }}"])
    PythonOperator(
        task_id="everything", python_callable=everything, op_kwargs={"mine": 1, "ds": "own"}
    )
    PythonOperator(task_id="partial", python_callable=functools.partial(named, 1, other="bound"))
    PythonOperator(task_id="object", python_callable=Callable())
    PythonOperator(task_id="method", python_callable=Callable().method)
    PythonOperator(task_id="whole_kwargs", python_callable=named, op_kwargs=echo({"a": "pulled"}))
    decorated(1)
    required_context(1)
    with_templates()
    silent = quiet()
    echo.override(task_id="no_value")(silent)
    echo.override(task_id="by_key")(XComArg(silent.operator, "kept"))
    echo.override(task_id="missing_key")(silent["absent"])
    first >> echo.override(task_id="formatted")(f"got {first.output}")
