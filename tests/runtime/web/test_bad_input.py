"""Whatever is sent, the answer is a clear refusal in one form, and never a 500."""

import asyncio
import sys

import pytest

from runtime.web.api import ROUTES
from tests.runtime.web.support import open_site

RUNS = "/dags/daily/runs"
HUGE = "9" * 30

REFUSED = [
    ("GET", "/dags?limt=1", None, 400, "Did you mean 'limit'?"),
    ("GET", "/dags?limit=1&limit=2", None, 400, "'limit' is given twice"),
    ("GET", "/dags?limit=0", None, 400, "limit is 0"),
    ("GET", "/dags?paused=perhaps", None, 400, "paused"),
    ("GET", "/dags?search=%00", None, 400, "'search' holds a NUL"),
    ("GET", "/dags/a%00b", None, 400, "'dag_id' holds a NUL"),
    ("GET", "/dags/%ff", None, 400, "not UTF-8"),
    ("GET", "/dags/dialy", None, 404, "Did you mean 'daily'?"),
    ("GET", f"/backfills/{HUGE}", None, 400, "backfill_id"),
    ("GET", f"/dags/daily/graph?version={HUGE}", None, 400, "version"),
    ("GET", "/runs?since=yesterday", None, 400, "since"),
    ("GET", "/runs?state=faild", None, 400, "Did you mean 'failed'?"),
    ("GET", "/runs?after=x", None, 400, "not a page marker"),
    ("GET", f'/waiting?after=[{HUGE},"a",1]', None, 400, ""),
    ("GET", f"{RUNS}/r?wait=nan", None, 400, "wait"),
    ("GET", f"{RUNS}/r/xcoms?masked=false", None, 400, "no query parameter 'masked'"),
    ("GET", "/nothing", None, 404, "nothing at this address"),
    ("PATCH", "/dags", None, 405, "takes GET"),
    ("POST", RUNS, b'{"run_di": "x"}', 400, "Did you mean 'run_id'?"),
    ("POST", f"{RUNS}?run_id=x", b"", 400, "no query parameter 'run_id'"),
    ("POST", RUNS, b'{"run_id": 5}', 400, "run_id"),
    ("POST", RUNS, b'{"run_id": "\\ud800"}', 400, "JSON"),
    ("POST", RUNS, b'{"run_id": "\xff"}', 400, "UTF-8"),
    ("POST", RUNS, b"[]", 400, "JSON object"),
    ("POST", RUNS, b'{"conf": ' + b"[" * 100_000, 400, "JSON"),
    ("POST", RUNS, b'{"conf": {"a": ' + b"[" * 300 + b"]" * 300 + b"}}", 400, "conf"),
    ("POST", "/dags/orders/runs", b'{"logical_date": "0001-01-01T00:00+23:00"}', 400, "date"),
    ("POST", "/dags/orders/runs", b'{"logical_date": "9999-12-31T23:59-23:00"}', 400, "date"),
    ("POST", RUNS, b'{"conf": {"a": "' + b"x" * 3_000_000 + b'"}}', 413, "over the limit"),
    ("POST", "/dags/daily/clear", b'{"run_id": "r", "task_ids": ["\\u0000"]}', 400, "task id"),
    ("POST", "/dags/daily/backfills", b'{"since": "2024-01-01"}', 400, "until"),
    ("PUT", f"{RUNS}/r/note", b'{"text": "\\u0000"}', 400, "NUL"),
    ("POST", "/mark", b'{"runs": [["daily", "r"]]}', 400, "state"),
    ("PUT", "/pools/p", b'{"slots": 1, "per": 1e999}', 400, ""),
    ("PUT", "/connections/c", b'{"port": 70000}', 400, "port"),
]


async def test_bad_requests_are_refused_by_name(each_site):
    await each_site.run("daily", "r")
    for method, path, body, status, said in REFUSED:
        response = await each_site.http.request(method, path, content=body)
        assert response.status_code == status, (path, body and body[:60], response.text)
        assert said in response.json()["error"]["message"], (path, response.text)
    assert len((await each_site.get("/runs"))["items"]) == 1


async def test_a_body_saved_with_a_byte_order_mark_is_read(site):
    response = await site.http.post(RUNS, content=b'\xef\xbb\xbf{\r\n"run_id": "r"}\r\n')
    assert response.json()["run_id"] == "r"


async def test_the_description_has_every_route(site):
    document = await site.get("/openapi.json")
    operations = [each for path in document["paths"].values() for each in path.values()]
    assert len({operation["operationId"] for operation in operations}) == len(ROUTES)
    trigger = document["paths"]["/api/v1/dags/{dag_id}/runs"]["post"]
    body = trigger["requestBody"]["content"]["application/json"]["schema"]
    fields = "conf run_id logical_date exist_ok key run_after debounce partition_key wait"
    assert " ".join(body["properties"]) == fields
    assert "Role: operator" in trigger["description"]


@pytest.mark.timeout(600)
@pytest.mark.slow
async def test_schemathesis_finds_no_server_error(db, tmp_path):
    async with open_site(db) as site:
        await site.run("orders", "r")
        (tmp_path / "schemathesis.toml").write_text(
            "[parameters]\ndag_id = 'orders'\nrun_id = 'r'\ntask_id = 'total'\n"
            "'path.name' = 'spare'\ntarget = 'orders'\n"
        )
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{site.url}/api/v1/openapi.json"),
            *("--header", f"Authorization: {site.http.headers['authorization']}"),
            *("--checks", "not_a_server_error,response_schema_conformance"),
            *("--phases", "fuzzing", "--max-examples", "6", "--seed", "8", "--no-shrink"),
            # A stream may never end, and without its DAG the other routes would only say 404.
            *("--exclude-operation-id-regex", "^(stream|stream_task|delete_dag)$"),
            *("--generation-database", "none", "--suppress-health-check", "all", "--no-color"),
            cwd=tmp_path,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        report = (await process.communicate())[0].decode()
        assert (await site.get("/me"))["name"] == "ada"  # It has not revoked its own token.
    assert process.returncode == 0, report
    assert f"Tested: {len(ROUTES) - 4}" in report, report
