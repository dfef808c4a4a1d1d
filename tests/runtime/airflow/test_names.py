"""The core names that public DAG files use, and what is said about those that we lack."""

import sys
from pathlib import Path

from tests.runtime.airflow.running import execute, results, run_folder
from tests.runtime.loading.support import ids, scan, write

# Each name that two or more of 18 public repositories import, but for the database's internals.
IN_USE = """
airflow: DAG models AirflowException XComArg configuration
airflow.configuration: conf
airflow.decorators: task task_group dag
airflow.exceptions: AirflowException AirflowSkipException AirflowFailException
airflow.hooks.base: BaseHook
airflow.hooks.base_hook: BaseHook
airflow.models: Variable BaseOperator DAG DagRun TaskInstance Param Connection
airflow.models.baseoperator: chain BaseOperator chain_linear
airflow.models.connection: Connection
airflow.models.dagrun: DagRun
airflow.models.param: Param
airflow.models.taskinstance: TaskInstance Context
airflow.models.variable: Variable
airflow.models.xcom: LazyXComAccess XCOM_RETURN_KEY
airflow.models.xcom_arg: XComArg
airflow.operators.bash: BashOperator
airflow.operators.dummy: DummyOperator
airflow.operators.dummy_operator: DummyOperator
airflow.operators.empty: EmptyOperator
airflow.operators.latest_only: LatestOnlyOperator
airflow.operators.python: PythonOperator BranchPythonOperator ShortCircuitOperator
airflow.operators.python: get_current_context
airflow.operators.python_operator: PythonOperator BranchPythonOperator
airflow.operators.trigger_dagrun: TriggerDagRunOperator
airflow.providers.standard.operators.bash: BashOperator
airflow.providers.standard.operators.empty: EmptyOperator
airflow.providers.standard.operators.latest_only: LatestOnlyOperator
airflow.providers.standard.operators.python: PythonOperator BranchPythonOperator
airflow.providers.standard.operators.python: ShortCircuitOperator
airflow.providers.standard.operators.trigger_dagrun: TriggerDagRunOperator
airflow.sdk: DAG task dag Variable Param task_group get_current_context Asset TaskGroup
airflow.sdk: AssetWatcher BaseSensorOperator TriggerRule
airflow.sdk.bases.hook: BaseHook
airflow.sdk.bases.operator: OperatorPartial chain
airflow.sdk.exceptions: AirflowSkipException AirflowFailException AirflowNotFoundException
airflow.sensors.base: BaseSensorOperator PokeReturnValue
airflow.sensors.external_task: ExternalTaskSensor ExternalTaskMarker
airflow.timetables.base: DataInterval TimeRestriction DagRunInfo Timetable
airflow.timetables.interval: CronDataIntervalTimetable
airflow.timetables.trigger: CronTriggerTimetable DeltaTriggerTimetable
airflow.utils: timezone dates
airflow.utils.context: Context
airflow.utils.dates: days_ago
airflow.utils.decorators: apply_defaults
airflow.utils.email: send_email
airflow.utils.state: State TaskInstanceState DagRunState
airflow.utils.task_group: TaskGroup
airflow.utils.trigger_rule: TriggerRule
"""


async def test_every_name_in_common_use_imports(tmp_path):
    lines = (line.split(": ") for line in IN_USE.strip().splitlines())
    imports = [f"from {module} import {', '.join(names.split())}\n" for module, names in lines]
    write(tmp_path / "all.py", "".join(imports) + "made = DAG('all', schedule=None)")
    found = await scan(tmp_path)
    assert (found.errors, ids(found)) == ([], ["all"])


HELPERS = """
from datetime import datetime, timedelta
import airflow
from airflow import DAG, settings
from airflow.configuration import conf
from airflow.decorators import task
from airflow.exceptions import AirflowConfigException, AirflowTaskTimeout
from airflow.hooks.base_hook import BaseHook
from airflow.hooks.subprocess import SubprocessHook
from airflow.models import BaseOperator, DagRun, TaskInstance, Variable, XCom
from airflow.operators.bash import BashOperator
from airflow.sensors.base import BaseSensorOperator
from airflow.utils import timezone
from airflow.utils.timeout import timeout
import time

def refusal(call):
    try:
        call()
    except (Exception, AirflowTaskTimeout) as error:
        return f"{type(error).__name__}: {error}"

with DAG("helpers", schedule_interval=None) as dag:
    skips = BashOperator.partial(task_id="skips", skip_exit_code=3, task_concurrency=1)
    skips.expand(bash_command=["exit 3"])
    bash = BashOperator(task_id="bash", bash_command="echo hello")

    @task(provide_context=True)
    def use(ti, run_id):
        two_days = timezone.utcnow() - airflow.utils.dates.days_ago(2)
        where = {"dag_id": "helpers", "run_id": run_id}
        return {
            "days_ago": two_days.days,
            "zone": [timezone.datetime(2024, 1, 1).isoformat(), settings.TIMEZONE.name],
            "conf": [conf.get("shop", "name"), conf.getint("shop", "tills"), settings.DAGS_FOLDER],
            "fallback": conf.getboolean("shop", "open", fallback=True),
            "host": BaseHook.get_connection("shop").host,
            "program": list(SubprocessHook().run_command(["sh", "-c", "echo a; exit 4"])),
            "kinds": [isinstance(bash, BaseOperator), isinstance(bash, BaseSensorOperator)],
            "runs": [run.state for run in DagRun.find(dag_id="helpers")],
            "xcom": XCom.get_one(task_id="bash", key="return_value", **where),
        }

    @task
    def refusals(ti):
        return [
            refusal(lambda: conf.get("shop", "owner")),
            refusal(lambda: Variable.update("absent", 1)),
            refusal(lambda: ti.set_state("queued")),
            refusal(lambda: TaskInstance(ti.task, timezone.datetime(1999, 1, 1))),
            refusal(lambda: BaseHook.get_hook("shop")),
            refusal(timeout(0.01, "too slow")(lambda: time.sleep(60))),
        ]

    bash >> use()
    refusals()
"""


async def test_settings_hooks_and_helpers_work_in_a_task(tmp_path, monkeypatch):
    write(tmp_path / "dags/helpers.py", HELPERS)
    write(tmp_path / "airflow.cfg", "\ufeff[shop]\r\nname = corner\r\ntills = 1\r\n")
    monkeypatch.delenv("AIRFLOW_HOME", raising=False)
    monkeypatch.setenv("AIRFLOW__SHOP__TILLS", "3")
    monkeypatch.setenv("AIRFLOW_CONN_SHOP", "till://counter")
    ended = (await run_folder(tmp_path / "dags", default_timezone="Asia/Tokyo"))["helpers"]
    assert results(ended)["use"] == {
        "days_ago": 2,
        "zone": ["2024-01-01T00:00:00+09:00", "Asia/Tokyo"],
        "conf": ["corner", 3, str(tmp_path / "dags")],
        "fallback": True,
        "host": "counter",
        "program": [4, "a"],
        "kinds": [True, False],
        "runs": ["running"],
        "xcom": "hello",
    }
    assert ended["tasks"]["skips[0]"]["state"] == "skipped"
    expected = ["AIRFLOW__SHOP__OWNER", "no variable", "can be set to", "has no run", "'till'"]
    for words, message in zip([*expected, "too slow"], results(ended)["refusals"], strict=True):
        assert words in message


REFUSED = """
from typing import Optional
import airflow.decorators.task_group
from airflow import DAG, Dataset
from airflow.compat.functools import cached_property
from airflow.configuration import conf
from airflow.decorators import task, task_group
from airflow.exceptions import AirflowNotFoundException, DagNotFound
from airflow.jobs.job import Job
from airflow.sdk.execution_time.comms import AssetEventDagRunReferenceResult
from airflow.timetables.datasets import DatasetOrTimeSchedule
from airflow.timetables.trigger import CronTriggerTimetable
from airflow.typing_compat import ParamSpec
from airflow.utils.cli import action_cli
from airflow.utils.retries import retry_db_transaction

class Mine(Job):
    @retry_db_transaction
    def go(self, other: Optional[Job], result: AssetEventDagRunReferenceResult | None): ...

@action_cli(check_db=False)
def command(): ...

def refusal(call):
    try:
        call()
    except (NotImplementedError, ImportError) as error:
        return str(error)

def misspelt():
    from airflow.models import Varaible

never = CronTriggerTimetable("0 3 * * *", timezone="UTC")
when = DatasetOrTimeSchedule(timetable=never, datasets=[Dataset("s3://b/k")])
with DAG("refused", start_date="2100-01-01", schedule=when):
    @task
    def refusals():
        return [*map(refusal, (Mine, Job.most_recent_job, command, misspelt))]

    @task
    def working():
        return [
            issubclass(DagNotFound, AirflowNotFoundException),
            callable(task_group),
            conf.getint("core", "max_active_tasks_per_dag"),
            conf.get("kubernetes", "NAMESPACE"),
        ]

    refusals(), working()
"""


async def test_a_name_that_airflow_has_imports_and_only_its_use_is_refused(tmp_path):
    write(tmp_path / "dags/refused.py", REFUSED)
    got = results((await run_folder(tmp_path / "dags", airflow=2))["refused"])
    assert got["working"] == [True, True, 16, "default"]
    expected = ["job.Job is not", "Job.most_recent_job is not", "action_cli is not", "'Variable'"]
    for words, message in zip(expected, got["refusals"], strict=True):
        assert words in message


async def test_a_dag_with_no_schedule_needs_a_version(tmp_path):
    text = "from airflow import DAG\na = DAG('a', start_date='2024-01-01')\nb = DAG('b')"
    write(tmp_path / "a.py", text)
    unknown = await scan(tmp_path)
    assert ids(unknown) == ["b"] and "airflow setting" in unknown.errors[0].message
    for version in (2, 3):
        dags = (await scan(tmp_path, airflow=version)).dags
        assert [bool(dag.spec.schedule.timetable) for dag in dags] == [version == 2, False]


async def test_check_reports_all_that_a_folder_needs(tmp_path):
    write(
        tmp_path / "dags/needy.py",
        """
        from airflow.hooks.postgres_hook import PostgresHook
        from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
        from airflow.models import DAG, SlaMiss
        try:
            from airflow.providers.slack.hooks.slack import SlackHook
        except ImportError:
            SlackHook = None
        """,
    )
    write(
        tmp_path / "dags/fine.py",
        """
        from airflow import DAG
        dag = DAG("fine", schedule_interval=None, default_view="graph")
        def later():
            from airflow.models import Log
        """,
    )
    check = Path(sys.executable).with_name("runtime"), "check", "--json"
    report = await execute(*check, home=tmp_path)
    fine, needy = report["airflow"]["files"]
    assert (report["airflow"]["version"], fine["loads"], needy["loads"]) == (2, True, False)
    providers = ["apache-airflow-providers-cncf-kubernetes", "apache-airflow-providers-postgres"]
    assert report["airflow"]["install"] == needy["install"] == providers
    assert "pip install apache-airflow-providers-postgres" in report["errors"][0]["message"]
    ((misses,), (log,), (warning,)) = (
        needy["unsupported"],
        fine["unsupported"],
        fine["warnings"],
    )
    assert "SlaMiss" in misses and "sla_miss_callback" in misses
    assert "Log" in log and "db clean" in log
    assert warning.startswith("fine.py:3: ") and "default_view" in warning
