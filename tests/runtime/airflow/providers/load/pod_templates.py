"""These replace the step that would reach a cluster or a daemon."""

import base64
import pickle
import subprocess
import sys
from pathlib import Path

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.providers.docker.operators.docker import DockerOperator
from airflow.sdk import DAG, task
from kubernetes.client import V1EnvVar


class ShowsItsPod(KubernetesPodOperator):
    def execute(self, context):
        return [self.arguments, {each.name: each.value for each in self.env_vars}]


def run_the_script_here(self, context):
    for name in ("SCRIPT", "INPUT"):
        Path(name).write_bytes(base64.b64decode(self.environment[f"__PYTHON_{name}"]))
    subprocess.run([sys.executable, "SCRIPT", "INPUT", "OUTPUT"], check=True)
    return pickle.loads(Path("OUTPUT").read_bytes())


DockerOperator.execute = run_the_script_here

with DAG("pod_templates"):
    day = V1EnvVar(name="DAY", value="{{ ds }}")
    ShowsItsPod(task_id="pod", image="i", arguments=["{{ ds }}"], env_vars=[day], do_xcom_push=True)

    @task.docker(image="i")
    def doubled(text):
        return text * 2

    doubled("{{ ds_nodash }}")
