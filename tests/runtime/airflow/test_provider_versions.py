"""Operators of amazon 8, google 10 and postgres 5 run, and so do those of their newest versions."""

import json
import shutil

import pytest
from starlette.responses import JSONResponse, Response

from tests.runtime.airflow.running import environment, execute, results, run_folder_in
from tests.runtime.airflow.test_providers import DAY, FILES, s3  # noqa: F401
from tests.runtime.web.support import hosted


class Lake(list):
    """As much of Google's storage as finds, deletes and lists the objects of one bucket."""

    async def __call__(self, scope, receive, send):
        name = scope["path"].partition("/b/lake/o")[2].lstrip("/")
        if scope["path"].endswith("/b/lake/o"):
            response = JSONResponse({"items": [{"name": each} for each in self]})
        elif name not in self:
            response = JSONResponse({"error": {"code": 404, "message": "Not found"}}, 404)
        elif scope["method"] == "DELETE":
            self.remove(name)
            response = Response(status_code=204)
        else:
            response = JSONResponse({"name": name})
        await response(scope, receive, send)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "version"), [("older", 2), ("beside", 3)])
async def test_operators_do_their_work(name, version, tmp_path, postgres_db, s3):  # noqa: F811
    folder = shutil.copytree(FILES / "versions", tmp_path / "dags")
    async with hosted(Lake(["old", "new"])) as url:
        store = {"endpoint_url": s3, "region_name": "us-east-1"}
        amazon = {"conn_type": "aws", "login": "dummy", "password": "dummy", "extra": store}
        anonymous = {"is_anonymous": True, "project": "shop"}
        google = {"conn_type": "google_cloud_platform", "extra": anonymous}
        variables = {
            "AIRFLOW_CONN_AWS_DEFAULT": json.dumps(amazon),
            "AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT": json.dumps(google),
            "AIRFLOW_CONN_POSTGRES_DEFAULT": postgres_db,
            "AWS_ENDPOINT_URL": s3,
            "STORAGE_EMULATOR_HOST": url,
            # Even a search for default credentials would ask only the stand-in.
            "NO_GCE_CHECK": "true",
            **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), url.removeprefix("http://")),
        }
        settings = {"airflow": version, "logical_date": DAY, "import_timeout": 150}
        ended = await run_folder_in(environment(name), folder, variables, **settings)
    assert results(ended["amazon"])["list"] == [DAY]
    assert results(ended["google"])["list"] == ["new"]
    assert results(ended["postgres"])["read"] == [[DAY]]


@pytest.mark.slow
async def test_a_file_loads_with_packages_that_are_years_old(tmp_path):
    command = environment("pinned") / "runtime", "check", FILES / "load/pinned.py", "--json"
    report = await execute(*command, home=tmp_path, RUNTIME_IMPORT_TIMEOUT="150")
    assert (report["errors"], [dag["tasks"] for dag in report["dags"]]) == ([], [3])
