"""Names that code reaches for beyond the operators: fallbacks, executors and helpers."""

from os import getpid

import pytest

from runtime import Runtime
from tests.runtime.airflow.running import results, run_folder
from tests.runtime.loading.support import ids, scan, write

FALLBACKS = """
from airflow import DAG
from airflow.decorators import task
from airflow.utils.log.trigger_handler import ctx_indiv_trigger  # With no fallback, it imports.

try:
    from airflow.utils.log.trigger_handler import ctx_indiv_trigger as of_2
except ImportError:
    of_2 = None
try:
    from airflow.sdk.execution_time.comms import (
        CommsDecoder as of_3,
    )
except (AttributeError, ImportError):
    of_3 = None
try:
    from airflow.cli.cli_config import ARG_EXECUTION_DATE
    from airflow.sdk.execution_time.comms import CommsDecoder
except ImportError:
    print("This is no fallback, so both import.")
    raise

with DAG("fallbacks", schedule=None):
    task(lambda: [of_2 is not None, of_3 is not None], task_id="found")()
"""


@pytest.mark.parametrize("version", [2, 3])
async def test_an_import_of_the_other_versions_name_takes_its_fallback(tmp_path, version):
    write(tmp_path / "dags/fallbacks.py", FALLBACKS)
    ended = await run_folder(tmp_path / "dags", airflow=version)
    assert results(ended["fallbacks"]) == {"found": [version == 2, version == 3]}


EXECUTORS = """
import os
from airflow.sdk import DAG, task

with DAG("placed"):
    for name in {names}:
        task(lambda: os.getpid(), task_id=name, executor=name)()
"""


async def test_executors_have_airflows_names_too(tmp_path):
    local = ["LocalExecutor", "airflow.executors.local_executor.LocalExecutor"]
    write(tmp_path / "dags/placed.py", EXECUTORS.format(names=[*local, "CeleryExecutor"]))
    ended = await run_folder(tmp_path / "dags", executors={"celery": {"class": "thread"}})
    pids = results(ended["placed"])
    assert [name for name, pid in pids.items() if pid == getpid()] == ["CeleryExecutor"]
    assert len(pids) == 3


async def test_an_executor_of_airflow_that_is_not_set_up_is_refused(tmp_path):
    write(tmp_path / "dags/placed.py", EXECUTORS.format(names=["KubernetesExecutor"]))
    async with Runtime(f"sqlite:///{tmp_path}/state.db", dags=[tmp_path / "dags"]) as runtime:
        await runtime.loaded()
        (error,) = await runtime.list_load_errors()
    assert "Add 'kubernetes' to the `executors` setting" in error.message


HELPERS = """
import json, subprocess, sys, zipfile
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from airflow.providers.standard.utils.python_virtualenv import prepare_virtualenv
from airflow.sdk import DAG, task
from airflow.sdk.execution_time.context import context_to_airflow_vars
from airflow.utils.json import AirflowJsonEncoder
from airflow.utils.operator_helpers import AIRFLOW_VAR_NAME_FORMAT_MAPPING

with DAG("helpers"):
    @task(email=["a@example.com", "b@example.com"])
    def variables(**context):
        name = AIRFLOW_VAR_NAME_FORMAT_MAPPING["AIRFLOW_CONTEXT_DAG_RUN_ID"]["env_var_format"]
        return [context_to_airflow_vars(context), context_to_airflow_vars(context, True)[name]]

    @task
    def encoded():
        return json.dumps([datetime(2024, 1, 2), Decimal("1.5"), b"x"], cls=AirflowJsonEncoder)

    @task
    def environment(params):
        wheel = Path(params["folder"], "tiny-1-py3-none-any.whl")
        with zipfile.ZipFile(wheel, "w") as files:
            files.writestr("tiny.py", "print('installed')")
            about = "Metadata-Version: 2.1\\nName: tiny\\nVersion: 1"
            files.writestr("tiny-1.dist-info/METADATA", about)
            files.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
            files.writestr("tiny-1.dist-info/RECORD", "")
        venv = str(wheel.with_name("venv"))
        python = prepare_virtualenv(venv, sys.executable, False, [str(wheel)], index_urls=[])
        return subprocess.check_output([python, "-m", "tiny"], text=True)

    variables(), encoded(), environment()
"""


async def test_the_helpers_that_providers_call_work(tmp_path):
    write(tmp_path / "dags/helpers.py", HELPERS)
    conf = {"folder": str(tmp_path)}
    ended = await run_folder(tmp_path / "dags", logical_date="2024-03-15T00:00Z", conf=conf)
    got = results(ended["helpers"])
    names, run_id = got["variables"]
    assert {name.removeprefix("airflow.ctx."): value for name, value in names.items()} == {
        "dag_id": "helpers",
        "task_id": "variables",
        "try_number": "1",
        "dag_run_id": run_id,
        "dag_owner": "airflow",
        "dag_email": "a@example.com,b@example.com",
        "logical_date": "2024-03-15T00:00:00+00:00",
        "execution_date": "2024-03-15T00:00:00+00:00",
    }
    assert got["encoded"] == '["2024-01-02T00:00:00+00:00", 1.5, "x"]'
    assert got["environment"] == "installed\n"


COMMANDS = """
from airflow import DAG
from airflow.cli.cli_config import ActionCommand, Arg, lazy_load_command, positive_int

minutes = Arg(("--minutes",), type=positive_int(allow_zero=False))
command = ActionCommand(name="clean", func=lazy_load_command("a.b"), args=(minutes,))
dag = DAG(command.name, schedule=None)
"""


async def test_a_module_may_declare_commands_as_it_is_imported(tmp_path):
    write(tmp_path / "commands.py", COMMANDS)
    found = await scan(tmp_path)
    assert (found.errors, ids(found)) == ([], ["clean"])


BORROWED = """
import datetime, pendulum, uuid as standard_uuid
from airflow import DAG
from airflow.macros import uuid
from airflow.utils.dates import timedelta
from airflow.utils.timezone import DateTime, dt

assert (uuid, timedelta) == (standard_uuid, datetime.timedelta)
assert (DateTime, dt) == (pendulum.DateTime, datetime)
dag = DAG("borrowed", schedule=None)
"""


async def test_what_a_module_of_airflow_takes_from_a_library_can_be_taken_from_it(tmp_path):
    write(tmp_path / "borrowed.py", BORROWED)
    found = await scan(tmp_path)
    assert ids(found) == ["borrowed"] and not found.migration.files[0].unsupported


BESIDE_CONF = """
import os
from airflow import DAG, configuration
from airflow.models import XCom
from airflow.models.abstractoperator import AbstractOperator
from airflow.operators.bash import BashOperator

home = configuration.get_airflow_home()
assert home == configuration.AIRFLOW_HOME == os.path.dirname(os.path.dirname(__file__))
assert configuration.AIRFLOW_CONFIG == configuration.get_airflow_config(home)
assert os.path.isfile(configuration.AIRFLOW_CONFIG)
assert configuration.expand_env_var("$AIRFLOW_HOME/sql") == f"{home}/sql"
assert (configuration.getint("team", "size"), configuration.has_option("team", "x")) == (3, False)

assert XCom.__name__ == "BaseXCom"

with DAG("beside_conf", schedule=None):
    mapped = BashOperator.partial(task_id="mapped").expand(bash_command=["true"])
    assert isinstance(mapped, AbstractOperator)
"""


async def test_a_file_finds_its_home_and_reads_settings_without_conf(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    write(tmp_path / "airflow.cfg", "[team]\nsize = 3")
    write(tmp_path / "dags/beside_conf.py", BESIDE_CONF)
    found = await scan(tmp_path / "dags", airflow=2)
    assert not found.errors and ids(found) == ["beside_conf"]


WITH_A_MIXIN = """
from airflow import DAG
from airflow.models import BaseOperator
from airflow.template.templater import Templater
from airflow.utils.dates import cron_presets

class Labelled(Templater):
    template_fields = ("label",)

    def __init__(self, *, label, **options):
        super().__init__(**options)
        self.label = label

class Show(Labelled, BaseOperator):
    def execute(self, context):
        return self.label

with DAG("mixed", schedule=None):
    Show(task_id="show", label="{{ dag.dag_id }} at " + cron_presets["@daily"])
"""


async def test_a_mixin_of_operators_can_derive_from_templater(tmp_path):
    write(tmp_path / "dags/mixed.py", WITH_A_MIXIN)
    ended = await run_folder(tmp_path / "dags", airflow=2)
    assert results(ended["mixed"]) == {"show": "mixed at 0 0 * * *"}
