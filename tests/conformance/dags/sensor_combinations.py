"""Sensors that are mapped, retried, skipped or used as setups, and what they push."""

from datetime import timedelta

from airflow.providers.standard.sensors.bash import BashSensor
from airflow.providers.standard.sensors.python import PythonSensor
from airflow.sdk import DAG, BaseSensorOperator, PokeReturnValue, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException


@task.sensor(poke_interval=0.2, timeout=1, soft_fail=True)
def ready(x):
    return PokeReturnValue(x != 2, xcom_value=x * 10)


@task(trigger_rule="none_failed")
def gather(values):
    return list(values)


@task.sensor(poke_interval=0.2, retries=1, retry_delay=timedelta(seconds=1))
def second_try(ti=None):
    if ti.try_number == 1:
        raise ValueError
    return "truthy"


class Raises(BaseSensorOperator):
    def __init__(self, error, **kwargs):
        super().__init__(poke_interval=0.2, timeout=1, **kwargs)
        self.error = error

    def poke(self, context):
        raise self.error("no")


class Wraps(BaseSensorOperator):
    pokes = 0

    def poke(self, context):
        self.pokes += 1
        return self.pokes == 3

    def execute(self, context):
        super().execute(context)
        return self.pokes


with DAG("sensor_combinations"):
    gather(ready.expand(x=[1, 2, 3]))
    second_try()
    Wraps(task_id="wraps", poke_interval=0.1)
    for option in ("soft_fail", "silent_fail", "never_fail"):
        for error in (ValueError, AirflowFailException, AirflowSkipException):
            Raises(error=error, task_id=f"{option}_{error.__name__}", **{option: True})
    PythonSensor(
        task_id="templates",
        python_callable=lambda templates_dict: PokeReturnValue(True, templates_dict["day"]),
        templates_dict={"day": "{{ ds }}"},
    )
    BashSensor.partial(task_id="bash", retry_exit_code=3, poke_interval=0.2, timeout=1).expand(
        bash_command=["exit 0", "exit 3", "exit 4"]
    )
