"""What a team has set in airflow.cfg and `AIRFLOW__*` shapes its DAGs as it did in Airflow."""

import pytest

from runtime import Runtime
from runtime.sdk.timetables.schedule import Schedule
from tests.runtime.airflow.running import results, run_folder
from tests.runtime.loading.support import scan, write

pytestmark = pytest.mark.slow

DAGS = """
from datetime import datetime, timedelta
from airflow import DAG
from airflow.operators.empty import EmptyOperator

with DAG("cron", schedule="@daily", start_date=datetime(2026, 1, 1)):
    EmptyOperator(task_id="plain")
with DAG("delta", schedule=timedelta(days=1), start_date=datetime(2026, 1, 1), catchup=True,
         max_active_runs=5, default_args={"retries": 1}):
    EmptyOperator(task_id="own")
"""
CFG = """
[core]
default_timezone = Europe/Oslo
dags_are_paused_at_creation = False
max_active_runs_per_dag = 2
dag_concurrency = 3
default_task_retries = 4
default_task_execution_timeout =
xcom_backend = airflow.models.xcom.BaseXCom
[scheduler]
catchup_by_default = False
create_cron_data_intervals = True
create_delta_data_intervals = False
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.delenv("AIRFLOW_HOME", raising=False)
    write(tmp_path / "dags/both.py", DAGS)
    return tmp_path


async def specs(home, **settings):
    found = await scan(home / "dags", **settings)
    assert not found.errors and not found.migration.files[0].warnings
    return [dag.spec for dag in found.dags]


def covers_a_span(spec):
    tick = Schedule(spec.schedule, 0.0).next(None, 2e9)
    return tick.run_after > tick.start


@pytest.mark.parametrize("version", [2, 3])
async def test_settings_are_the_defaults_and_a_dags_own_arguments_win(home, monkeypatch, version):
    write(home / "airflow.cfg", "\ufeff" + CFG.replace("\n", "\r\n"))
    monkeypatch.setenv("AIRFLOW__CORE__MAX_ACTIVE_TASKS_PER_DAG", "7")
    cron, delta = await specs(home, airflow=version)
    assert (cron.schedule.timezone, cron.paused_upon_creation) == ("Europe/Oslo", False)
    assert (cron.schedule.catchup, cron.max_active_runs, cron.max_active_tasks) == (False, 2, 7)
    assert (delta.schedule.catchup, delta.max_active_runs) == (True, 5)
    assert [spec.tasks[0].retries for spec in (cron, delta)] == [4, 1]
    assert [covers_a_span(spec) for spec in (cron, delta)] == [True, version == 3]


@pytest.mark.parametrize(("ours", "zone"), [("UTC", "UTC"), ("Asia/Tokyo", "Asia/Tokyo")])
async def test_the_stock_zone_does_not_override_ours(home, ours, zone):
    write(home / "airflow.cfg", "[core]\ndefault_timezone = utc")
    cron, _ = await specs(home, airflow=3, default_timezone=ours)
    assert cron.schedule.timezone == zone


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[scheduler]\ncatchup_by_default = nope", "catchup_by_default has a wrong value"),
        ("[core]\ndefault_timezone = Mars/Base", "'Mars/Base' is no time zone"),
        ("catchup_by_default = False", "airflow.cfg"),
    ],
)
async def test_a_wrong_setting_is_named(home, text, words):
    write(home / "airflow.cfg", text)
    found = await scan(home / "dags", airflow=2)
    assert not found.dags and words in found.errors[0].message


SENSORS = """
from airflow import DAG
from airflow.sensors.python import PythonSensor

with DAG("sensors", schedule=None):
    PythonSensor(task_id="plain", python_callable=bool)
    PythonSensor(task_id="own", python_callable=bool, timeout=7 * 86400)
    PythonSensor.partial(task_id="mapped", python_callable=bool).expand(op_args=[[1]])
"""


@pytest.mark.parametrize(("text", "seconds"), [("", 604800), ("default_timeout = 90", 90)])
async def test_a_sensor_with_no_timeout_has_the_teams(home, text, seconds):
    write(home / "dags/both.py", SENSORS)
    write(home / "airflow.cfg", f"[sensors]\n{text}")
    (spec,) = await specs(home, airflow=2)
    timeouts = {task.task_id: task.sensor.timeout for task in spec.tasks}
    assert timeouts == {"plain": seconds, "mapped": seconds, "own": 604800}


async def test_a_setting_that_changes_no_result_is_only_warned_of(home):
    write(home / "airflow.cfg", "[logging]\nremote_logging = True")
    (file,) = (await scan(home / "dags", airflow=2)).migration.files
    assert file.loads and "remote_logging" in file.warnings[0]


async def test_what_is_not_followed_and_could_change_a_result_stops_the_load(home, monkeypatch):
    write(home / "airflow.cfg", "[core]\ndefault_impersonation = etl\nmulti_team = False")
    monkeypatch.setenv("AIRFLOW__WORKERS__SECRETS_BACKEND", "my.Vault")
    write(home / "config/airflow_local_settings.py", "def task_instance_mutation_hook(ti): ...")
    found = await scan(home / "dags", airflow=2)
    message = found.errors[0].message
    assert not found.dags and "multi_team" not in message
    for name in ("impersonation", "[workers] secrets_backend", "task_instance_mutation_hook"):
        assert name in message


WITH_PARAMS = """
from airflow import DAG
from airflow.decorators import task

with DAG("with_params", schedule=None, params={"size": 1}):
    task(lambda params, dag_run: [params, dag_run.conf], task_id="read")()
"""


async def test_a_team_can_keep_a_runs_conf_out_of_params(home):
    write(home / "dags/both.py", WITH_PARAMS)
    write(home / "airflow.cfg", "[core]\ndag_run_conf_overrides_params = False")
    ended = await run_folder(home / "dags", conf={"size": 2, "more": 3}, airflow=2)
    assert results(ended["with_params"]) == {"read": [{"size": 1}, {"size": 2, "more": 3}]}


IN_A_TASK = """
from airflow import DAG
from airflow.decorators import task
from airflow.operators.empty import EmptyOperator
from airflow.operators.weekday import BranchDayOfWeekOperator
from airflow.utils import timezone
import jinja2, os

with DAG("inside", schedule=None):
    @task
    def second_try(ti):
        assert ti.try_number == 2
        return timezone.datetime(2024, 1, 1).isoformat()

    @task
    def environments(task, **context):
        try:
            task.render_template("{{ ds }}", context, jinja2.Environment())
        except Exception as error:
            own = task.dag.get_template_env()
            return [task.render_template("{{ 1 + 1 }}", context, own), str(error)[:9]]

    @task(owner="ana")
    def variables():
        return {k[12:]: v for k, v in os.environ.items() if k.startswith("AIRFLOW_CTX_")}

    BranchDayOfWeekOperator(
        task_id="is_friday", week_day="Friday", use_task_logical_date=True,
        follow_task_ids_if_true="second_try", follow_task_ids_if_false="other",
    ) >> [second_try(), EmptyOperator(task_id="other")]
    environments(), variables()
"""


async def test_a_task_runs_under_the_settings(home):
    write(home / "dags/both.py", IN_A_TASK)
    settings = (
        "default_task_retries = 1\ndefault_task_retry_delay = 0\ndefault_timezone = Asia/Tokyo"
    )
    write(home / "airflow.cfg", f"[core]\n{settings}")
    ended = (await run_folder(home / "dags", logical_date="2024-03-15T06:30Z", airflow=2))["inside"]
    assert results(ended)["second_try"] == "2024-01-01T00:00:00+09:00"
    assert results(ended)["environments"] == ["2", "jinja_env"]
    assert results(ended)["variables"] == {
        "DAG_RUN_ID": "by_hand",
        "DAG_ID": "inside",
        "TASK_ID": "variables",
        "DAG_OWNER": "ana",
        "TRY_NUMBER": "1",
        **dict.fromkeys(["LOGICAL_DATE", "EXECUTION_DATE"], "2024-03-15T06:30:00+00:00"),
    }
    assert ended["tasks"]["other"]["state"] == "skipped"


EXITS = """
import sys
from airflow import DAG
from airflow.datasets import Dataset
from airflow.decorators import task

with DAG("exits", schedule=None):
    for code in (0, 1):
        outlets = [Dataset(f"x://out/{code}")]
        task(lambda code: sys.exit(code), task_id=f"with_{code}", outlets=outlets)(code)
"""


async def test_an_exit_with_zero_is_a_success_in_airflow_2(home):
    write(home / "dags/both.py", EXITS)
    tasks = (await run_folder(home / "dags", airflow=2))["exits"]["tasks"]
    assert [tasks[name]["state"] for name in ("with_0", "with_1")] == ["success", "failed"]


async def test_an_exit_with_zero_updates_the_tasks_outlets(home, sqlite_db):
    async with Runtime(sqlite_db, [write(home / "dags/both.py", EXITS)], airflow=2) as rt:
        await (await rt.trigger("exits")).wait()
        assert [event.uri for event in await rt.list_asset_events()] == ["x://out/0"]


async def test_an_assets_teams_are_warned_of_and_refused_where_airflow_heeds_them(home):
    teams = (
        "from airflow.sdk import *\nasset = Asset('a', access_control=AssetAccessControl(['b']))"
    )
    write(home / "dags/both.py", f"{teams}\ndag = DAG('d', schedule=asset)")
    (file,) = (await scan(home / "dags", airflow=3)).migration.files
    assert file.loads and "access_control of asset 'a' has no effect" in str(file.warnings)
    write(home / "airflow.cfg", "[core]\nmulti_team = True")
    found = await scan(home / "dags", airflow=3)
    assert not found.dags and "multi_team" in found.errors[0].message
