"""Prints the public members and arguments of Airflow's main classes. Run it in real Airflow.

`runtime/airflow/members.txt` is its sorted output in Airflow 2.11.2 and 3.4.1, without repeats.
A line is `Class.member`, `Context.key` or `module:Class(argument)`. An operator's lines leave out
the members of `BaseOperator`.
"""

import importlib
import inspect
import sys
import warnings
from datetime import UTC, datetime, time, timedelta

CALLS = {"python_callable": lambda: None}
BRANCHES = {"follow_task_ids_if_true": "a", "follow_task_ids_if_false": "b"}
OTHER_TASK = {"external_dag_id": "other", "external_task_id": "task"}
AT_DATE = {"target_time": datetime(2030, 1, 1, tzinfo=UTC)}

OPERATORS = {
    "operators.bash:BashOperator": {"bash_command": "true"},
    "operators.datetime:BranchDateTimeOperator": BRANCHES
    | {"target_lower": time(1), "target_upper": time(2)},
    "operators.empty:EmptyOperator": {},
    "operators.latest_only:LatestOnlyOperator": {},
    "operators.python:PythonOperator": CALLS,
    "operators.python:BranchPythonOperator": CALLS,
    "operators.python:ShortCircuitOperator": CALLS,
    "operators.python:PythonVirtualenvOperator": {"python_callable": inspect.isclass},
    "operators.python:ExternalPythonOperator": {
        "python_callable": inspect.isclass,
        "python": sys.executable,
    },
    "operators.trigger_dagrun:TriggerDagRunOperator": {"trigger_dag_id": "other"},
    "operators.weekday:BranchDayOfWeekOperator": BRANCHES | {"week_day": "Monday"},
    "sensors.bash:BashSensor": {"bash_command": "true"},
    "sensors.date_time:DateTimeSensor": AT_DATE,
    "sensors.date_time:DateTimeSensorAsync": AT_DATE,
    "sensors.external_task:ExternalTaskSensor": OTHER_TASK,
    "sensors.external_task:ExternalTaskMarker": OTHER_TASK,
    "sensors.filesystem:FileSensor": {"filepath": "/data"},
    "sensors.python:PythonSensor": CALLS,
    "sensors.time:TimeSensor": {"target_time": time(1)},
    "sensors.time:TimeSensorAsync": {"target_time": time(1)},
    "sensors.time_delta:TimeDeltaSensor": {"delta": timedelta(1)},
    "sensors.time_delta:TimeDeltaSensorAsync": {"delta": timedelta(1)},
    "sensors.weekday:DayOfWeekSensor": {"week_day": "Monday"},
}
"""The built-in operators, each with arguments that make one."""


def public(kind, names):
    return [f"{kind}.{name}" for name in names if not name.startswith(("_", "model_"))]


def arguments(path, cls):
    for each in list(inspect.signature(cls.__init__).parameters.values())[1:]:
        if not each.name.startswith("_") and each.kind not in (2, 4):  # Not * or **.
            yield f"{path}({each.name})"


def lines():
    import airflow

    warnings.simplefilter("ignore")  # Airflow 3 prints them.
    if is_2 := airflow.__version__.startswith("2."):
        from airflow.models import DAG, BaseOperator, DagRun, TaskInstance
        from airflow.utils.context import KNOWN_CONTEXT_KEYS

        home, prefix = "airflow.models", "airflow"
        importlib.import_module("airflow.operators.python").is_venv_installed = lambda: True
    else:
        from airflow.sdk import DAG, BaseOperator
        from airflow.sdk.api.datamodels._generated import DagRun
        from airflow.sdk.definitions.context import KNOWN_CONTEXT_KEYS
        from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance as TaskInstance

        home, prefix = "airflow.sdk", "airflow.providers.standard"
    yield from public("Context", KNOWN_CONTEXT_KEYS)
    for kind, cls in (("DagRun", DagRun), ("TaskInstance", TaskInstance)):
        # What pydantic adds is not Airflow's.
        yield from public(kind, dir(cls) if is_2 else [*cls.model_fields, *vars(cls)])
    dag = DAG("some", schedule=None)
    base = BaseOperator(task_id="base", dag=dag)
    for owner in (dag, base):
        yield from public(kind := type(owner).__name__, dir(owner))
        yield from arguments(f"{home}:{kind}", type(owner))
    for path, given in OPERATORS.items():
        module, name = (path.replace("time:T", "time_sensor:T") if is_2 else path).split(":")
        cls = getattr(importlib.import_module(f"{prefix}.{module}"), name)
        yield from public(name, {*dir(cls(task_id=name, dag=dag, **given))} - {*dir(base)})
        yield from arguments(f"{prefix}.{module}:{name}", cls)


if __name__ == "__main__":
    print(*sorted(lines()), sep="\n")
