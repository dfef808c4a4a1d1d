"""Prints the public members and arguments of Airflow's main classes. Run it in real Airflow.

`runtime/airflow/members.txt` is its sorted output in Airflow 2.11.2 and 3.4.1, without repeats.
A line is `Class.member`, or `module:Class(argument)`.
"""

import importlib
import inspect

OPERATORS = {
    "operators.bash": "BashOperator",
    "operators.empty": "EmptyOperator",
    "operators.python": """PythonOperator BranchPythonOperator ShortCircuitOperator
    PythonVirtualenvOperator ExternalPythonOperator""",
    "operators.trigger_dagrun": "TriggerDagRunOperator",
    "sensors.bash": "BashSensor",
    "sensors.date_time": "DateTimeSensor",
    "sensors.external_task": "ExternalTaskSensor ExternalTaskMarker",
    "sensors.filesystem": "FileSensor",
    "sensors.python": "PythonSensor",
    "sensors.time_delta": "TimeDeltaSensor",
}


def lines():
    import airflow
    from airflow.models import DagRun, TaskInstance

    owners = [("DAG", airflow.DAG("some", schedule=None))]
    if airflow.__version__.startswith("2."):
        owners += [("DagRun", DagRun), ("TaskInstance", TaskInstance)]
        prefix, classes = "airflow", {"airflow.models": "DAG BaseOperator"}
    else:
        from airflow.sdk.api.datamodels._generated import DagRun as Run
        from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance as Instance

        owners += [("DagRun", Run), ("TaskInstance", Instance)]
        prefix, classes = "airflow.providers.standard", {"airflow.sdk": "DAG BaseOperator"}
    for kind, owner in owners:
        is_model = hasattr(owner, "model_fields")  # What pydantic adds is not Airflow's.
        names = [*owner.model_fields, *vars(owner)] if is_model else dir(owner)
        yield from (f"{kind}.{name}" for name in names if not name.startswith(("_", "model_")))
    classes |= {f"{prefix}.{module}": names for module, names in OPERATORS.items()}
    for module, names in classes.items():
        for name in names.split():
            init = getattr(importlib.import_module(module), name).__init__
            for each in list(inspect.signature(init).parameters.values())[1:]:
                if not each.name.startswith("_") and each.kind not in (2, 4):  # Not * or **.
                    yield f"{module}:{name}({each.name})"


if __name__ == "__main__":
    print(*lines(), sep="\n")
