"""The Pythons that a task of an Airflow file starts get our `airflow`, and the task's variables."""

import asyncio
import os

import pytest

from runtime import Runtime
from runtime.processes.child_socket import ChildChannel, connect
from runtime.processes.messages import ChannelSettings
from runtime.processes.relay import Relay
from runtime.sdk.protocol import GetVariable, RequestFailed
from tests.runtime.airflow.running import outcome
from tests.runtime.loading.support import Variables, write

FLOW = """
import multiprocessing, subprocess, sys
from airflow.sdk import DAG, task

def read():
    from airflow.models import Variable
    return Variable.get("target", default_var="DEFAULT")

@task
def pooled(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply(read)

@task
def program():
    code = "import os; from airflow.sdk import Variable; print(Variable.get('target'), os.environ)"
    return subprocess.check_output([sys.executable, "-c", code], text=True)

with DAG("d"):
    pooled.override(task_id="fork")("fork")
    pooled.override(task_id="spawn")("spawn")
    program()
    task.virtualenv(read, task_id="venv", inherit_env=False)()
    task.virtualenv(read, task_id="bare", system_site_packages=False)()
    task.virtualenv(read, task_id="thread", executor="thread")()
"""


async def test_children_read_the_stored_value_or_fail_saying_why(tmp_path, monkeypatch):
    write(tmp_path / "site/airflow/__init__.py", "raise SystemExit('the real one')")
    write(tmp_path / "dags/flow.py", FLOW)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    monkeypatch.setenv("RUNTIME_DB", url := f"sqlite:///{tmp_path}/private.db")
    monkeypatch.chdir(tmp_path)
    async with Runtime(url, [tmp_path / "dags"]) as runtime:
        await runtime.set_variable("target", "prod")
        ended = await outcome(await runtime.trigger("d"))
    values = {name: task["xcom"].get("return_value") for name, task in ended["tasks"].items()}
    assert [values[name] for name in ("fork", "spawn", "venv")] == ["prod"] * 3, ended["logs"]
    assert values["program"].startswith("prod ") and "private.db" not in values["program"]
    assert "it lacks runtime" in ended["logs"]["bare"]
    assert "the store cannot be reached" in ended["logs"]["thread"]


async def test_only_a_running_task_is_answered_for():
    def ask(address):
        connection = connect(address)
        with connection.socket:
            return ChildChannel(connection, 2, ChannelSettings()).ask_blocking(GetVariable("key"))

    relay = Relay()
    await relay.start()
    try:
        with relay.admitting(Variables(key="value")) as address:
            assert await asyncio.to_thread(ask, address) == "value"
        with pytest.raises((RequestFailed, ConnectionError)):
            await asyncio.to_thread(ask, address)
    finally:
        relay.close()
