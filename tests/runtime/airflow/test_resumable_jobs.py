"""A job that a task started in another system is found again by its next try."""

import asyncio
import json
import os
import shutil

import pytest
from starlette.requests import Request
from starlette.responses import JSONResponse

from runtime import Client, Runtime
from tests.runtime.airflow.running import PATIENCE, environment
from tests.runtime.airflow.test_providers import FILES
from tests.runtime.local.support import python, write
from tests.runtime.web.support import hosted
from tests.support import eventually, free_port
from tests.support.services import Program

JOBS = """
import logging

from airflow.sdk import DAG, Asset, BaseOperator, ResumableJobMixin, task
from airflow.sdk.execution_time.context import NEVER_EXPIRE

class Job(ResumableJobMixin, BaseOperator):
    def execute(self, context):
        self.number = context["ti"].try_number
        assert self.log is logging.getLogger(self.log.name)
        self.log.info("Trying %s", "it", share="100%")
        return self.execute_resumable(context)
    def submit_job(self, context):
        return f"job {self.number}"
    def get_job_status(self, external_id, context):
        return self.task_id
    def is_job_active(self, status):
        return status == "active"
    def is_job_succeeded(self, status):
        return status == "done"
    def poll_until_complete(self, external_id, context):
        assert self.number > 1
        return f"rejoined {external_id}"
    def get_job_result(self, external_id, context):
        return external_id

with DAG("jobs", default_args={"retries": 1, "retry_delay": 0}) as dag:
    for status in ("active", "done", "dead"):
        Job(task_id=status)
with DAG("fresh", default_args={"retries": 1, "retry_delay": 0, "durable": False}):
    Job(task_id="done")
with DAG("count") as count:
    @task(inlets=[Asset("orders")])
    def add(task_state_store=None, asset_state_store=None):
        asset_state_store.set("runs", asset_state_store.get("runs", 0) + 1)
        task_state_store.set("own", "kept", retention=NEVER_EXPIRE)
        print("Runs:", asset_state_store.get("runs"), task_state_store.get("own"))
    add()

if __name__ == "__main__":
    print(dag.test().get_task_instance("active").xcom_pull("active"))
    count.test()
    count.test()
"""


@pytest.mark.parametrize(("on_success", "after_clear"), [("False", "job 1"), ("True", "job 3")])
async def test_a_retry_rejoins_takes_or_replaces_the_job(
    sqlite_db, tmp_path, on_success, after_clear
):
    write(tmp_path / "dags/jobs.py", JOBS)
    write(tmp_path / "airflow.cfg", f"[state_store]\nclear_on_success = {on_success}\n")
    async with Runtime(sqlite_db, tmp_path / "dags") as rt:
        run, fresh = [await (await rt.trigger(name)).wait(PATIENCE) for name in ("jobs", "fresh")]
        results = [await run.xcom(name) for name in ("active", "done", "dead")]
        assert results == ["rejoined job 1", "job 1", "job 2"]
        assert await fresh.xcom("done") == "job 2"
        assert "Trying it share='100%'" in await run.log("done")
        await rt.clear("jobs", run.run_id, "done")
        assert await (await run.wait(PATIENCE)).xcom("done") == after_clear


@pytest.mark.slow
async def test_state_works_in_tests_and_a_replay_writes_none(sqlite_db, tmp_path):
    file = write(tmp_path / "dags/jobs.py", JOBS)
    printed = python(tmp_path, "-m", "runtime.local", file)
    assert "rejoined job 1" in printed
    assert "Runs: 2 kept" in printed
    alone = "-m", "runtime", "tasks", "test", file, "count", "add"
    assert "Runs: 1 kept" in python(tmp_path, *alone)
    async with Runtime(sqlite_db, tmp_path / "dags") as rt:
        await (await rt.trigger("count")).wait(PATIENCE)
    for _ in range(2):
        assert "Runs: 2 kept" in python(tmp_path, *alone, "--from-run", "latest", "--db", sqlite_db)


class Clouds:
    """As much of Glue and BigQuery as starts jobs and tells how they stand."""

    def __init__(self):
        self.started, self.polled = {"glue": [], "bigquery": []}, set()
        self.is_done, self.job = False, {}

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        action = request.headers.get("x-amz-target", "").removeprefix("AWSGlue.")
        answer = self.glue(action) if action else await self.bigquery(request)
        await JSONResponse(answer)(scope, receive, send)

    def glue(self, action):
        if action == "StartJobRun":
            self.started["glue"].append(name := f"jr_{len(self.started['glue'])}")
            return {"JobRunId": name}
        if action == "GetJobRun":
            self.polled.add("glue")
            return {"JobRun": {"JobRunState": "SUCCEEDED" if self.is_done else "RUNNING"}}
        return {"Job": {"Name": "nightly"}}

    async def bigquery(self, request):
        if request.method == "POST" and request.url.path.endswith("/jobs"):
            self.job = await request.json()
            self.started["bigquery"].append(self.job["jobReference"]["jobId"])
        elif "/queries/" in request.url.path:
            self.polled.add("bigquery")
            await asyncio.sleep(
                0.2
            )  # The service holds this request, so its client does not pause.
        status = {"state": "DONE" if self.is_done else "RUNNING"}
        return self.job | {"status": status, "jobComplete": self.is_done}


@pytest.mark.slow
async def test_glue_and_bigquery_start_no_second_job_after_a_crash(sqlite_db, tmp_path):
    (tmp_path / "dags").mkdir()
    shutil.copy(FILES / "jobs.py", tmp_path / "dags")
    async with hosted(clouds := Clouds()) as url:
        extra = {"endpoint_url": url, "region_name": "us-east-1"}
        amazon = {"conn_type": "aws", "login": "dummy", "password": "dummy", "extra": extra}
        anonymous = {"is_anonymous": True, "project": "shop"}
        google = {"conn_type": "google_cloud_platform", "extra": anonymous}
        variables = {
            "PATH": os.environ["PATH"],
            **dict.fromkeys(("HOME", "AIRFLOW_HOME"), str(tmp_path)),
            "RUNTIME_IMPORT_TIMEOUT": str(PATIENCE),
            "AIRFLOW_CONN_AWS_DEFAULT": json.dumps(amazon),
            "AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT": json.dumps(google),
            **dict.fromkeys(("AWS_ENDPOINT_URL", "BIGQUERY_EMULATOR_HOST"), url),
            # Even a search for default credentials would ask only the stand-in.
            **dict.fromkeys(("AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK"), "true"),
            **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), url.removeprefix("http://")),
        }
        serve = environment("beside") / "runtime", "serve", "dags", "--db", sqlite_db
        async with Runtime(sqlite_db):  # It makes the database.
            pass
        with Program(*serve, "--port", free_port(), cwd=tmp_path, env=variables) as server:
            async with Client(sqlite_db) as client:
                await eventually(client.list_dags, PATIENCE, 0.2)
                run = await client.trigger("jobs")
                await eventually(lambda: len(clouds.polled) == 2, PATIENCE)
                server.kill()
                clouds.polled.clear()
                server.start()

                async def have_rejoined():
                    tries = [each.try_number for each in await run.tasks()]
                    return tries == [2, 2] and len(clouds.polled) == 2

                await eventually(have_rejoined, PATIENCE, 0.2)
                clouds.is_done = True
                assert (await run.wait(PATIENCE)).state == "success"
                assert clouds.started == {name: [await run.xcom(name)] for name in clouds.started}
