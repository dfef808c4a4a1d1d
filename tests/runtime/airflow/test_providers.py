"""Real provider packages on our base classes, against servers that the tests start."""

import asyncio
import json
import shutil
import socket
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from aiosmtpd.smtp import SMTP
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse

from tests.runtime.airflow.running import Mailbox, environment, execute, results, run_folder_in
from tests.runtime.loading.support import until, write
from tests.runtime.web.support import hosted
from tests.support import free_port

FILES = Path(__file__).parent / "providers"
DAY = "2024-03-15"


class Site:
    """An API whose `late` pages appear at the third request, and a Slack webhook."""

    def __init__(self):
        self.requests, self.messages = Counter(), []

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        path, body = request.url.path, await request.body()
        self.requests[path] += 1
        if path.startswith("/late/"):
            response = PlainTextResponse("", 200 if self.requests[path] >= 3 else 404)
        elif path == "/echo":
            response = JSONResponse({"got": body.decode()})
        else:
            self.messages.append(json.loads(body)["text"])
            response = PlainTextResponse("ok")
        await response(scope, receive, send)


@pytest.fixture
async def s3():
    port = free_port()
    command = environment("beside") / "moto_server", "-H", "127.0.0.1", "-p", str(port)

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            await until(is_listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.mark.parametrize("airflow", ["beside", "alone"])
@pytest.mark.slow
async def test_provider_code_runs_unchanged(airflow, tmp_path, postgres_db, s3):
    programs, site, mailbox = environment(airflow), Site(), Mailbox()
    loop = asyncio.get_running_loop()
    smtp = await loop.create_server(lambda: SMTP(mailbox, hostname="test"), "127.0.0.1", 0)
    async with smtp, hosted(site) as url:
        mail = {"disable_tls": True, "disable_ssl": True, "from_email": "flows@example.com"}
        store = {"endpoint_url": s3, "region_name": "us-east-1"}
        port = smtp.sockets[0].getsockname()[1]
        connections = {
            "WAREHOUSE": postgres_db,
            "SITE": url,
            "CHAT": {"conn_type": "slackwebhook", "password": f"{url}/hook"},
            "MAIL": {"conn_type": "smtp", "host": "127.0.0.1", "port": port, "extra": mail},
            "STORE": {"conn_type": "aws", "login": "dummy", "password": "dummy", "extra": store},
        }
        variables = {
            f"AIRFLOW_CONN_{name}": value if isinstance(value, str) else json.dumps(value)
            for name, value in connections.items()
        }
        folder = shutil.copytree(FILES / "run", tmp_path / "dags")
        conf = {"bucket": "exports", "text": "1; DROP TABLE orders"}
        ended = await run_folder_in(programs, folder, variables, logical_date=DAY, conf=conf)

    database = results(ended["database"])
    assert database["insert"] == "PostgresHook"
    assert (database["total"], database["decorated"]) == ([[7, DAY]], [[4]])
    assert "UnsafeTemplateError" in ended["injected"]["logs"]["query"]

    web = results(ended["web"])
    assert web["plain_call"] == web["deferred_call"] == DAY
    assert site.requests["/late/plain"] == site.requests["/late/deferred"] == 3
    assert site.messages == ["Starting slack", f"Loaded {DAY}"]
    ((recipients, message),) = mailbox
    assert (recipients, message["Subject"]) == (["team@example.com"], f"Report for {DAY}")

    storage = results(ended["storage"])
    assert storage["upload"] == "a,b"
    assert storage["read"] == ["a,b", "late.csv", [f"{DAY}.csv", "late.csv"]]


@pytest.mark.slow
async def test_files_for_clouds_and_containers_load(tmp_path):
    command = environment("beside") / "runtime", "check", FILES / "load/clouds.py", "--json"
    # The first import after installing also compiles Google's libraries.
    report = await execute(*command, home=tmp_path, RUNTIME_IMPORT_TIMEOUT="150")
    assert report["errors"] == []
    assert [dag["tasks"] for dag in report["dags"]] == [9]


@pytest.mark.slow
async def test_a_pod_and_a_container_get_rendered_arguments(tmp_path):
    file = Path(shutil.copy(FILES / "load/pod_templates.py", tmp_path))
    ended = await run_folder_in(environment("beside"), file, logical_date=DAY, import_timeout=150)
    assert results(ended["pod_templates"]) == {
        "pod": [[DAY], {"DAY": DAY}],
        "doubled": "2024031520240315",
    }


FILLS_THE_VAULT = """
import boto3, sys
vault = boto3.client("secretsmanager", endpoint_url=sys.argv[1])
vault.create_secret(Name="team/variables/stage", SecretString="prod")
vault.create_secret(Name="airflow/connections/db", SecretString="postgres://me:of-prod-only@far/x")
print("null")
"""
READS_THE_VAULT = """
from airflow.sdk import DAG, BaseHook, Variable, task

with DAG("vault"):
    task(lambda: [Variable.get("stage"), Variable.get("other")], task_id="read")()

    @task
    def leak():
        connection = BaseHook.get_connection("db")
        raise ValueError(f"{connection.host} {connection.password}")

    leak()
"""


@pytest.mark.slow
async def test_a_providers_secrets_backend_is_asked_first(tmp_path, s3):
    programs = environment("alone")
    keys = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
    keys |= {"AWS_DEFAULT_REGION": "us-east-1", "AWS_ENDPOINT_URL": s3}
    await execute(programs / "python", "-c", FILLS_THE_VAULT, s3, home=tmp_path, **keys)
    backend = "airflow.providers.amazon.aws.secrets.secrets_manager.SecretsManagerBackend"
    arguments = json.dumps({"endpoint_url": s3, "variables_prefix": "team/variables"})
    write(tmp_path / "airflow.cfg", f"[secrets]\nbackend = {backend}\nbackend_kwargs = {arguments}")
    write(tmp_path / "dags/vault.py", READS_THE_VAULT)
    variables = keys | {"AIRFLOW_VAR_STAGE": "dev", "AIRFLOW_VAR_OTHER": "dev"}
    ended = (await run_folder_in(programs, tmp_path / "dags", variables))["vault"]
    assert ended["tasks"]["read"]["xcom"]["return_value"] == ["prod", "dev"]
    assert "far ***" in ended["logs"]["leak"] and "of-prod-only" not in ended["logs"]["leak"]
