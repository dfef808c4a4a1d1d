"""Under Airflow's remote logging, every log goes to the bucket, under Airflow's name for it."""

import json
from urllib.parse import unquote

from starlette.requests import Request
from starlette.responses import Response

from runtime import Runtime
from tests.runtime.loading.support import until, write
from tests.runtime.web.support import hosted

CFG = """
[logging]
remote_logging = True
remote_base_log_folder = s3://team/logs/
remote_log_conn_id = store
"""
TALKS = """
from airflow.sdk import DAG, task

with DAG("talks"):
    @task(retries=1, retry_delay=0)
    def talk(ti):
        print("try", ti.try_number)
        assert ti.try_number == 2

    talk()
"""


class Bucket(dict):
    """As much of S3 as takes an object."""

    is_open = False

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        body = await request.body()
        is_allowed = self.is_open and "Credential=writer/" in request.headers["authorization"]
        if is_allowed:
            self[unquote(scope["path"])] = body.decode()
        await Response("", 200 if is_allowed else 403, {"ETag": '"1"'})(scope, receive, send)


async def test_each_try_is_copied_even_if_the_bucket_was_away(tmp_path, sqlite_db, monkeypatch):
    monkeypatch.delenv("AIRFLOW_HOME", raising=False)
    write(tmp_path / "airflow.cfg", CFG)
    write(tmp_path / "dags/talks.py", TALKS)
    async with hosted(bucket := Bucket()) as url:
        extra = {"endpoint_url": url, "region_name": "us-east-1"}
        store = {"conn_type": "aws", "login": "writer", "password": "dummy-key", "extra": extra}
        monkeypatch.setenv("AIRFLOW_CONN_STORE", json.dumps(store))
        async with Runtime(sqlite_db, [tmp_path / "dags"]) as rt:
            await rt.loaded()
            run = await (await rt.trigger("talks", run_id="early")).wait(60)
            texts = [await run.log("talk", try_number=number) for number in (1, 2)]
        assert not bucket
        bucket.is_open = True
        async with Runtime(sqlite_db, [tmp_path / "dags"]) as rt:
            await rt.loaded()
            await (await rt.trigger("talks", run_id="late")).wait(60)
            await until(lambda: len(bucket) == 4)
    name = "/team/logs/dag_id=talks/run_id=early/task_id=talk/attempt={}.log"
    assert [bucket[name.format(number)] for number in (1, 2)] == texts
    assert "try 2" in texts[1]
