"""Subclasses, signatures, coerced values and later changes behave as they do in Airflow."""

import inspect

import pytest

from runtime import sdk
from tests.runtime.airflow.running import environment, execute, results, run_folder
from tests.runtime.loading.support import write

HABITS = """
import sys
from airflow.providers.standard.operators.python import ExternalPythonOperator, PythonOperator
from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
from airflow.sdk import DAG, BaseNotifier, TaskGroup, task

class Direct(PythonOperator):
    def execute_callable(self):
        return self.python_callable(*self.op_args, **self.op_kwargs)

class Optional(ExternalTaskSensor):
    def poke(self, context):
        self.checks = getattr(self, "checks", 0) + 1
        context["ti"].xcom_push("checks", self.checks)
        return context["params"].get("skip") or (self.checks > 1 and super().poke(context))

class Note(BaseNotifier):
    template_fields = ("channel", "text")
    channel, text = "ops", "to {{ channel }}"
    def notify(self, context):
        context["ti"].xcom_push("note", self.text)

async def later(run_id):
    return run_id

class Around(PythonOperator):
    def execute_callable(self):
        return [super().execute_callable()]

with DAG("habits", default_args={"retries": "2", "params": {"table": "shared"}}):
    with TaskGroup("group") as group:
        Direct(task_id="direct", python_callable=lambda a, run_id: [a, run_id], op_args=[1])
    Around(task_id="around", python_callable=later, on_execute_callback=Note())
    Optional(task_id="skips", external_dag_id="absent", params={"skip": True})
    group >> Optional(
        task_id="waits", external_dag_id="habits", external_task_group_id="group",
        poke_interval=0.01
    )
    def show(params, task):
        return [params["table"], task.retries]
    PythonOperator(task_id="changed", python_callable=show).params["table"] = "own"
    PythonOperator(task_id="same", python_callable=show)

def double(n):
    return 2 * n

with DAG("unused"):
    ExternalPythonOperator(
        task_id="a", python=sys.executable, python_callable=double, op_kwargs={"n": 2, "other": 1}
    )

with DAG("missing"):
    Optional(task_id="wait", external_dag_id="absent", check_existence=True, poke_interval=0.01)
"""

POD = """
import json
from kubernetes.client import models as k8s
from runtime.sdk import DAG, EmptyOperator

def config(**spec):
    with DAG("d") as dag:
        pod = k8s.V1Pod(spec=k8s.V1PodSpec(**spec))
        EmptyOperator(task_id="a", executor_config={"pod_override": pod})
    return dag.compile().tasks[0].executor_config["pod_override"]

main = k8s.V1Container(name="base", image_pull_policy="Always")
print(json.dumps([config(containers=[main]), config(containers=[], node_selector={"a_b": "c"})]))
"""


async def test_overrides_are_called_and_later_changes_count(tmp_path):
    write(tmp_path / "habits.py", HABITS)
    ended = await run_folder(tmp_path, logical_date="2024-03-15T00:00:00+00:00")
    assert results(ended["habits"]) == {
        "group.direct": [1, "by_hand"],
        "around": ["by_hand"],
        "skips": None,
        "waits": None,
        "changed": ["own", 2],
        "same": ["shared", 2],
    }
    tasks = ended["habits"]["tasks"]
    assert tasks["waits"]["xcom"] == {"checks": 2, "external_run_ids": ["by_hand"]}
    assert tasks["around"]["xcom"]["note"] == "to ops"
    assert results(ended["unused"]) == {"a": 4}
    assert "there is no such DAG" in ended["missing"]["logs"]["wait"]


def test_an_operators_signature_names_its_arguments():
    for operator, names in [
        (sdk.PythonOperator, {"python_callable", "op_kwargs", "show_return_value_in_logs"}),
        (sdk.ShortCircuitOperator, {"python_callable", "ignore_downstream_trigger_rules"}),
        (sdk.BashOperator, {"bash_command", "env", "skip_on_exit_code"}),
        (sdk.PythonVirtualenvOperator, {"python_callable", "requirements"}),
    ]:
        assert names <= inspect.signature(operator.__init__).parameters.keys()


@pytest.mark.slow
async def test_a_pod_of_the_kubernetes_client_becomes_a_manifest(tmp_path):
    assert await execute(environment("beside") / "python", "-c", POD, home=tmp_path) == [
        {"spec": {"containers": [{"name": "base", "imagePullPolicy": "Always"}]}},
        {"spec": {"nodeSelector": {"a_b": "c"}}},
    ]
