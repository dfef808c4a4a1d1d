"""A deployment's policies, plugins and backends act on its DAGs as they did in Airflow."""

import json

import pytest

from runtime import Runtime
from runtime.testing import VirtualClock
from tests.runtime.airflow.running import outcome, results, run_folder
from tests.runtime.loading.support import scan, until, write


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
        model = type(task_instance)
        self.note("running", session.query(model.task_id).filter(model.state == "running").scalar())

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


async def test_a_policy_that_fails_is_named_with_its_line(home):
    write(home / "config/airflow_local_settings.py", "def task_policy(task):\n    task.onwer")
    write(home / "dags/one.py", WITH_MACROS)
    (error,) = (await scan(home / "dags", airflow=2)).errors
    assert "task_policy failed" in str(error) and "airflow_local_settings.py:2" in str(error)


MAILER = """
import json

def send(to, subject, html_content, **options):
    with open(__file__ + ".sent", "a") as file:
        print(json.dumps([to, html_content, options["from_email"]]), file=file)
"""
FAILING = """
from airflow import DAG
from airflow.decorators import task
from airflow.utils.email import send_email

with DAG("failing", schedule=None):
    @task(email="ops@example.com")
    def boom():
        send_email(["a@example.com", "b@example.com"], "Hello", "<p>Hi</p>")
        raise ValueError("no <rows>")

    boom()
"""


async def test_listeners_and_the_email_backend_hear_of_a_failure(home, sqlite_db):
    write(home / "plugins/company.py", PLUGIN)
    write(home / "plugins/mailer.py", MAILER)
    write(home / "airflow.cfg", "[email]\nemail_backend = mailer.send\nfrom_email = me@example.com")
    write(home / "dags/failing.py", FAILING)
    heard, sent = home / "plugins/company.py.heard", home / "plugins/mailer.py.sent"
    async with Runtime(sqlite_db, [home / "dags"], airflow=2) as rt:
        await (await rt.trigger("failing")).wait()
        await until(lambda: [f.read_text().count("\n") for f in (heard, sent)] == [3, 2])
    lines = set(heard.read_text().splitlines())
    assert lines == {"running boom", "failed boom no <rows>", "failing task_failure"}
    own, alert = map(json.loads, sent.read_text().splitlines())
    assert own == ["a@example.com, b@example.com", "<p>Hi</p>", "me@example.com"]
    assert alert[0] == "ops@example.com" and "no &lt;rows&gt;" in alert[1]


XCOM_BACKEND = """
import json, pathlib
from airflow.models.xcom import BaseXCom

class OnDisk(BaseXCom):
    @staticmethod
    def serialize_value(value, task_id=None, map_index=None):
        path = pathlib.Path(__file__).parents[1] / f"{task_id}{map_index}.json"
        path.write_text(json.dumps(value))
        return BaseXCom.serialize_value(path.name)

    @staticmethod
    def deserialize_value(result):
        name = BaseXCom.deserialize_value(result)
        return json.loads((pathlib.Path(__file__).parents[1] / name).read_text())
"""
PASSING = """
from airflow import DAG
from airflow.decorators import task

with DAG("passing", schedule=None):
    numbers = task(lambda: [1, 2], task_id="numbers")()
    doubled = task(lambda n: n * 2, task_id="double").expand(n=numbers)
    again = task(lambda n: n * 10, task_id="again").expand(n=doubled)

    @task
    def total(whole, each, ti=None):
        return [whole, list(each), ti.xcom_pull("numbers")]

    total(numbers, again)
"""


async def test_an_xcom_backend_keeps_the_values_and_the_store_its_addresses(home):
    write(home / "plugins/on_disk.py", XCOM_BACKEND)
    write(home / "airflow.cfg", "[core]\nxcom_backend = on_disk.OnDisk")
    write(home / "dags/passing.py", PASSING)
    stored = results((await run_folder(home / "dags", airflow=2))["passing"])
    assert (stored["numbers"], stored["double[1]"]) == ("numbers-1.json", "double1.json")
    assert json.loads((home / stored["total"]).read_text()) == [[1, 2], [20, 40], [1, 2]]


SECRETS_BACKEND = """
from airflow.secrets import BaseSecretsBackend

class Safe(BaseSecretsBackend):
    def __init__(self, stage, host):
        self.stage, self.host = stage, host

    def get_variable(self, key):
        if key == "unreachable":
            raise OSError("the safe is shut")
        return {"stage": self.stage}.get(key)

    def get_conn_value(self, conn_id):
        return f"postgres://me:hunter2-of-prod@{self.host}/db"
"""
READING = """
from airflow import DAG
from airflow.decorators import task
from airflow.hooks.base import BaseHook
from airflow.models import Variable

with DAG("reading_" + Variable.get("stage"), schedule=None):
    task(lambda: [Variable.get("stage"), Variable.get("other")], task_id="read")()
    task(lambda: Variable.get("unreachable"), task_id="shut")()

    @task
    def leak():
        connection = BaseHook.get_connection("warehouse")
        raise ValueError(f"{connection.host} {connection.password}")

    leak()
"""


async def test_a_secrets_backend_comes_first_and_its_failure_is_no_absence(home, monkeypatch):
    write(home / "config/team_safe.py", SECRETS_BACKEND)
    settings = 'backend = team_safe.Safe\nbackend_kwargs = {"stage": "prod", "host": "old"}'
    write(home / "airflow.cfg", f"[secrets]\n{settings}")
    monkeypatch.setenv("AIRFLOW__SECRETS__BACKEND_KWARG__HOST", "new")
    for name in ("STAGE", "OTHER", "UNREACHABLE"):
        monkeypatch.setenv(f"AIRFLOW_VAR_{name}", "dev")
    write(home / "dags/reading.py", READING)
    ended = (await run_folder(home / "dags", airflow=2))["reading_prod"]
    assert ended["tasks"]["read"]["xcom"]["return_value"] == ["prod", "dev"]
    assert "the safe is shut" in ended["logs"]["shut"]
    assert "new ***" in ended["logs"]["leak"] and "hunter2" not in ended["logs"]["leak"]


WITH_SLAS = """
from datetime import datetime, timedelta
from airflow import DAG
from airflow.operators.empty import EmptyOperator
from airflow.sensors.date_time import DateTimeSensor

def missed(dag, task_list, blocking_task_list, slas, blocking_tis):
    with open(__file__ + ".missed", "a") as file:
        print(task_list, [sla.task_id for sla in slas], len(blocking_tis), file=file)

with DAG("slas", schedule="@daily", start_date=datetime(2030, 1, 1), sla_miss_callback=missed,
         is_paused_upon_creation=False, default_args={"sla": timedelta(hours=1)}):
    never = DateTimeSensor(task_id="slow", target_time="2040-01-01", sla=timedelta(hours=9))
    EmptyOperator(task_id="quick") >> never >> EmptyOperator(task_id="late")
never >> EmptyOperator(task_id="wired", sla=timedelta(hours=1))  # It is made with no DAG.
"""


async def test_an_sla_counts_from_when_a_scheduled_run_was_due(home, sqlite_db):
    file, clock = write(home / "dags/slas.py", WITH_SLAS), VirtualClock("2030-01-02T00:30:00Z")
    missed = file.with_suffix(".py.missed")
    async with Runtime(sqlite_db, [file], airflow=2, clock=clock) as rt:
        await rt.loaded()
        await clock.advance(29 * 60)
        assert not missed.exists()
        await clock.advance(2 * 60)
        await until(lambda: missed.exists() and missed.read_text().endswith(" 3\n"))
    listed = "".join(f"\n{name} on 2030-01-01T00:00:00+00:00" for name in ("late", "wired"))
    assert missed.read_text() == f"{listed.strip()} ['late', 'wired'] 3\n"


WITH_A_RETRY_POLICY = """
from datetime import timedelta
from airflow.sdk import DAG, ExceptionRetryPolicy, RetryAction, RetryRule, task

policy = ExceptionRetryPolicy([
    RetryRule("builtins.LookupError", RetryAction.FAIL, reason="it will stay away"),
    RetryRule(OSError, retry_delay=timedelta(0)),
])

@task(retries=1, retry_delay=timedelta(days=1), retry_policy=policy)
def flaky(kind, ti=None):
    if ti.try_number == 1:
        raise {"key": KeyError, "net": ConnectionError}[kind]()

with DAG("retrying"):
    flaky.expand(kind=["key", "net"])
"""


async def test_a_retry_policy_chooses_whether_and_when_to_try_again(home):
    write(home / "dags/retrying.py", WITH_A_RETRY_POLICY)
    ended = (await run_folder(home / "dags"))["retrying"]
    assert [task["state"] for task in ended["tasks"].values()] == ["failed", "success"]
    assert "it will stay away" in ended["logs"]["flaky[0]"]
