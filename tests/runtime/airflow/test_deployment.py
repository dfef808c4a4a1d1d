"""A deployment's policies, plugins and backends act on its DAGs as they did in Airflow."""

import pytest

from runtime import Runtime
from tests.runtime.airflow.running import outcome, results
from tests.runtime.loading.support import scan, write


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.delenv("AIRFLOW_HOME", raising=False)
    return tmp_path


POLICIES = """
from airflow.exceptions import AirflowClusterPolicySkipDag, AirflowClusterPolicyViolation

def dag_policy(dag):
    if dag.dag_id == "untagged":
        raise AirflowClusterPolicyViolation("needs a tag")
    if dag.dag_id == "draft":
        raise AirflowClusterPolicySkipDag()

def task_policy(task):
    task.retries += 3
    task.owner = "first"

def pod_mutation_hook(pod):
    pod.append("labelled")
"""
UNDER_POLICIES = """
from airflow import DAG, settings
from airflow.decorators import task

@task
def look(n, task=None):
    settings.pod_mutation_hook(pod := [])
    return [task.retries, task.owner, *pod]

for name in ("kept", "untagged", "draft"):
    with DAG(name, schedule=None):
        look(0), look.override(task_id="mapped").expand(n=[1])
"""


async def test_policies_change_refuse_and_leave_out_dags(home):
    write(home / "config/airflow_local_settings.py", POLICIES)
    write(home / "dags/three.py", UNDER_POLICIES)
    found = await scan(home / "dags", airflow=2)
    (kept,), (error,) = found.dags, found.errors
    assert (kept.spec.dag_id, [task.retries for task in kept.spec.tasks]) == ("kept", [3, 3])
    assert error.message == "A cluster policy refuses DAG 'untagged': needs a tag"


PLUGIN = """
from airflow.listeners import hookimpl
from airflow.plugins_manager import AirflowPlugin

def fiscal(year):
    return f"FY{year}"

class Diary:
    def note(self, *words):
        with open(__file__ + ".heard", "a") as file:
            print(*words, file=file)

    @hookimpl
    def on_task_instance_running(self, previous_state, task_instance, session):
        self.note("running", task_instance.task_id)

    @hookimpl
    def on_task_instance_failed(self, task_instance, error):
        self.note("failed", task_instance.task_id, error)

    @hookimpl
    def on_dag_run_failed(self, dag_run, msg):
        self.note(dag_run.dag_id, msg)

    @hookimpl
    def on_starting(self, component): ...

class Company(AirflowPlugin):
    name = "company"
    macros = [fiscal]
    listeners = [Diary()]
"""
WITH_MACROS = """
from airflow import DAG
from airflow.decorators import task

with DAG("macros", schedule=None):
    text = "{{ macros.company.fiscal(2026) }} {{ macros.ds_add('2026-01-01', 1) }}"
    task(lambda text: text, task_id="say")(text)
"""


async def test_a_version_keeps_its_policies_and_macros(home, sqlite_db):
    policies = write(home / "config/airflow_local_settings.py", POLICIES)
    plugin = write(home / "plugins/team/company.py", PLUGIN.replace("[Diary()]", "[]"))
    write(home / "dags/one.py", UNDER_POLICIES.replace('"untagged", ', ""))
    write(home / "dags/two.py", WITH_MACROS)
    async with Runtime(sqlite_db, [home / "dags"], airflow=2) as rt:
        await rt.loaded()
        runs = [await rt.trigger(dag_id) for dag_id in ("kept", "macros")]
        policies.unlink()
        plugin.unlink()
        kept, macros = [results(await outcome(run)) for run in runs]
    assert kept["look"] == kept["mapped[0]"] == [3, "first", "labelled"]
    assert macros["say"] == "FY2026 2026-01-02"


async def test_what_a_plugin_cannot_do_is_said_and_stops_no_dag(home):
    write(home / "plugins/company.py", PLUGIN)
    write(home / "plugins/broken.py", "import no_such_module\n" + PLUGIN)
    write(home / "dags/two.py", WITH_MACROS)
    (file,) = (await scan(home / "dags", airflow=2)).migration.files
    broken, unheard = file.warnings
    assert file.loads and "no_such_module" in broken and "on_starting" in unheard
