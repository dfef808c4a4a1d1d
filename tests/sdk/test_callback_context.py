"""A callback gets the task as it ran and its exception, and the store gets neither."""

import pytest

from runtime import Client, Runtime

FLOW = """
import threading, traceback
from runtime.sdk import DAG, BaseOperator

class Response:
    def __init__(self):
        self.code, self.lock = 503, threading.Lock()

class Refused(Exception):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status, self.response = status, Response()

class Load(BaseOperator):
    template_fields = ("table",)
    def __init__(self, table, fails=True, **kwargs):
        super().__init__(**kwargs)
        self.table, self.fails = table, fails
    def execute(self, context):
        self.job_id, self.client, self.private = "job-7", threading.Lock(), "kept" + "-in-memory"
        try:
            self.fails and open("/absent/file")
        except OSError as error:
            raise Refused(503) from error

def note(context):
    task, error = context["task"], context["exception"]
    seen = [type(task).__name__, task.table, task.job_id]
    if error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        seen += [type(error) is Refused, str(error), error.status, error.response.code]
        seen += [last.name, last.line, error.__cause__.errno, str(error.__cause__)]
    context["ti"].xcom_push("seen", seen)

with DAG("flow", executor=EXECUTOR):
    Load(task_id="fails", table="t_{{ ds_nodash }}", on_failure_callback=note)
    Load.partial(task_id="mapped", fails=False, on_success_callback=note).expand(table=["{{ ds }}"])
"""


@pytest.mark.parametrize("executor", ["thread", "process"])
async def test_a_callback_sees_the_task_as_it_ran_and_its_exception(tmp_path, executor):
    (file := tmp_path / "flow.py").write_text(FLOW.replace("EXECUTOR", repr(executor)))
    async with Runtime(db := f"sqlite:///{tmp_path}/state.db", [file]) as rt:
        await rt.loaded()
        await (await rt.trigger("flow", run_id="a", logical_date="2024-03-15")).wait()
    async with Client(db) as client:  # Stopping has waited for the callbacks.
        xcoms = await (await client.get_run("flow", "a")).list_xcoms()
    assert {xcom.task_id: xcom.value for xcom in xcoms.items} == {
        "mapped": ["Load", "2024-03-15", "job-7"],
        "fails": [
            *("Load", "t_20240315", "job-7", True, "status 503", 503, 503),
            *("execute", "raise Refused(503) from error"),
            *(2, "[Errno 2] No such file or directory: '/absent/file'"),
        ],
    }
    assert not any(b"kept-in-memory" in each.read_bytes() for each in tmp_path.glob("state.db*"))
