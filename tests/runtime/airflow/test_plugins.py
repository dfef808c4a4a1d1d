"""Links, priority strategies, installed plugins and secrets in files act as in Airflow."""

import json
import sys
from pathlib import Path

import pytest

from runtime import Runtime
from runtime.airflow.local_secrets import LocalFilesystemBackend
from tests.runtime.airflow.running import results, run_folder, run_folder_in
from tests.runtime.loading.support import scan, write


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.delenv("AIRFLOW_HOME", raising=False)
    return tmp_path


LINKS = """
from airflow.models import BaseOperator, BaseOperatorLink, XCom
from airflow.operators.bash import BashOperator
from airflow.plugins_manager import AirflowPlugin

class Link(BaseOperatorLink):
    operators = [BashOperator]

    def __init__(self, name, address):
        self.name, self.address = name, address

    def get_link(self, operator, *, ti_key):
        return self.address.format(job=XCom.get_value(ti_key=ti_key, key="job"))

class Job(BaseOperator):
    operator_extra_links = [
        Link("Console", "https://jobs.example/{job}"),
        Link("Script", "javascript:alert(1)"),
        Link("Broken", "{missing}"),
    ]

    def execute(self, context):
        context["ti"].xcom_push("job", 7)
        raise ValueError("the job failed")

class Team(AirflowPlugin):
    name = "team"
    global_operator_extra_links = [Link("Wiki", "http://wiki.example")]
    operator_extra_links = [Link("Shell", "https://shell.example")]
"""
OWN_READS = """
from airflow import DAG
from airflow.decorators import task
from airflow.models import XCom

@task
def reads(ti=None):
    ti.xcom_push("large", "x" * 200_000)  # Such a value is sent only when the task ends.
    place = {"dag_id": ti.dag_id, "run_id": ti.run_id, "task_id": ti.task_id}
    found = XCom.get_value(ti_key=ti.key, key="large"), XCom.get_one(key="large", **place)
    return [*map(len, found), XCom.get_one(key="large", map_index=3, **place)]

with DAG("own", schedule=None):
    reads()
"""
LINKED = """
from airflow import DAG
from airflow.operators.bash import BashOperator
from team import Job

with DAG("linked", schedule=None):
    Job(task_id="job"), BashOperator(task_id="shell", bash_command="true")
"""


async def test_a_task_reads_what_it_has_just_pushed_as_its_links_do(home, sqlite_db):
    write(home / "dags/own.py", OWN_READS)
    async with Runtime(sqlite_db, [home / "dags"], airflow=2) as rt:
        run = await (await rt.trigger("own")).wait(60)
        assert await run.xcom("reads") == [200_000, 200_000, None]


async def test_a_task_has_the_web_links_of_its_operator_and_of_plugins(home, sqlite_db):
    write(home / "plugins/team.py", LINKS)
    write(home / "dags/linked.py", LINKED)
    async with Runtime(sqlite_db, [home / "dags"], airflow=2) as rt:
        await rt.loaded()
        run = await (await rt.trigger("linked")).wait(60)
        wiki = {"Wiki": "http://wiki.example"}
        assert await run.links("job") == {"Console": "https://jobs.example/7"} | wiki
        assert await run.links("shell") == {"Shell": "https://shell.example"} | wiki
        assert "The link 'Broken' has no address" in await run.log("job")


STRATEGIES = """
from airflow.task.priority_strategy import PriorityWeightStrategy

class Fading(PriorityWeightStrategy):
    def get_weight(self, ti):
        return 30 - 10 * ti.try_number

class ByDate(PriorityWeightStrategy):
    def get_weight(self, ti):
        return ti.execution_date.day
"""
WEIGHED = """
from airflow import DAG
from airflow.decorators import task
from weights import ByDate, Fading

def note(ti):
    with open(__file__ + ".order", "a") as file:
        print(ti.task_id, file=file)
    assert ti.task_id != "fading" or ti.try_number == 2

with DAG("weighed", schedule=None, max_active_tasks=1):
    task(note, task_id="dated", weight_rule=ByDate(), priority_weight=12)()
    task(note, task_id="plain", priority_weight=15)()
    task(note, task_id="fading", weight_rule="weights.Fading", retries=1, retry_delay=0)()
"""


async def test_a_priority_strategy_weighs_each_try(home):
    write(home / "plugins/weights.py", STRATEGIES)
    write(home / "dags/weighed.py", WEIGHED)
    (file,) = (await scan(home / "dags", airflow=2)).migration.files
    assert "reads ti.execution_date" in file.warnings[0]
    results((await run_folder(home / "dags", airflow=2))["weighed"])
    order = (home / "dags/weighed.py.order").read_text().split()
    assert order == ["fading", "plain", "dated", "fading"]


INSTALLED = """
from airflow.plugins_manager import AirflowPlugin

def fiscal(year):
    return f"FY{year}"

class Company(AirflowPlugin):
    name = "company"
    macros = [fiscal]
"""
READS = """
from airflow.sdk import DAG, task

with DAG("reads"):
    text = "{{ macros.company.fiscal(var.json.books.year) }} {{ conn.db.extra_dejson.mode }}"
    task(lambda text: text, task_id="say")(text)
"""


async def test_an_installed_plugin_and_secrets_in_files_reach_a_template(home):
    write(home / "site/company.py", INSTALLED)
    write(home / "site/company-1.dist-info/METADATA", "Name: company\nVersion: 1\n")
    write(
        home / "site/company-1.dist-info/entry_points.txt", "[airflow.plugins]\nc=company:Company"
    )
    write(home / "dags/reads.py", READS)
    variables = write(home / "variables.json", '{"books": {"year": 2026}}')
    connections = write(home / "connections.yaml", "db:\n  port: 1\n  extra_dejson: {mode: ro}")
    files = {"variables_file_path": str(variables), "connections_file_path": str(connections)}
    settings = {
        "PYTHONPATH": str(home / "site"),
        "AIRFLOW__SECRETS__BACKEND": "airflow.secrets.local_filesystem.LocalFilesystemBackend",
        "AIRFLOW__SECRETS__BACKEND_KWARGS": json.dumps(files),
    }
    ended = await run_folder_in(Path(sys.executable).parent, home / "dags", settings)
    assert results(ended["reads"]) == {"say": "FY2026 ro"}


def test_a_file_of_secrets_is_read_as_saved_and_its_errors_show_no_value(home):
    file = home / ".env"
    backend = LocalFilesystemBackend(str(file), str(file))
    file.write_bytes(b"\xef\xbb\xbfa=b=c\r\n# note\r\n\r\ndb=postgres://me@far/x\r\n")
    assert (backend.get_variable("a"), backend.get_connection("db").host) == ("b=c", "far")
    file.write_text("a=1\nhunter2")
    with pytest.raises(ValueError, match="line 2") as raised:
        backend.get_variable("a")
    assert "hunter2" not in str(raised.value)


async def test_the_ignore_file_has_the_syntax_that_is_set(home):
    write(home / "airflow.cfg", "[core]\ndag_ignore_file_syntax = glob")
    write(home / "dags/.airflowignore", "old?.py")
    for name in ("old1", "hold1"):
        write(home / f"dags/{name}.py", f"from airflow import DAG\ndag = DAG('{name}')")
    assert [dag.spec.dag_id for dag in (await scan(home / "dags", airflow=2)).dags] == ["hold1"]
