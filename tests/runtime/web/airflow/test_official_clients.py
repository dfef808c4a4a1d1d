"""Airflow's own clients drive every route, and each answer fits Airflow's OpenAPI document."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from runtime import Runtime
from runtime.web.airflow import ROUTES
from runtime.web.routing import Router, segments_of
from tests.runtime.airflow.running import environment, execute
from tests.runtime.web.support import SETTINGS, hosted

pytestmark = pytest.mark.slow

DOCUMENTS = {
    2: ("two", "api_connexion/openapi/v1.yaml"),
    3: ("beside", "api_fastapi/core_api/openapi/v2-rest-api-generated.yaml"),
}
DAGS = """
from datetime import timedelta
from runtime.sdk import DAG, Asset, EmptyOperator, TaskGroup, task

ORDERS = Asset("s3://lake/orders")

with DAG("orders", params={"broken": ""}, tags=["sales"]):
    @task
    async def shops():
        return ["north", "south", "west"]

    @task
    async def fetch(shop, params=None):
        if shop == params["broken"]:
            raise ValueError(f"{shop} is closed")

    @task(outlets=[ORDERS])
    async def total():
        return 1

    names = shops()
    with TaskGroup("load"):
        fetched = fetch.expand(shop=names)
    fetched >> total()

with DAG("report", schedule=[ORDERS]):
    EmptyOperator(task_id="write")

with DAG("daily", schedule="@daily", dagrun_timeout=timedelta(hours=1)):
    EmptyOperator(task_id="tick")
"""


def recording(app, answers):
    router = Router()
    router.add(ROUTES)

    async def recorded(scope, receive, send):
        route, status = router.find(scope["method"], segments_of(scope))[0], None

        async def sending(message):
            nonlocal status
            status = message.get("status", status)
            if "body" in message:
                answers.append((route, status, json.loads(message["body"] or "null")))
            await send(message)

        await app(scope, receive, sending)

    return recorded


def with_nulls(schema):
    """OpenAPI 3.0 says `nullable` where JSON Schema has a type."""
    if isinstance(schema, list):
        return [with_nulls(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    plain = {key: with_nulls(value) for key, value in schema.items()}
    return {"anyOf": [plain, {"type": "null"}]} if schema.get("nullable") is True else plain


def without_names(path):
    return re.sub(r"{\w+}|~", "{}", re.sub(r"^(/airflow)?(/api/v.)?", "", path))


@pytest.mark.parametrize("major", [2, 3])
async def test_the_official_client_drives_every_route(major, sqlite_db, tmp_path):
    (folder := tmp_path / "dags").mkdir()
    (folder / "shop.py").write_text(DAGS)
    (folder / "broken.py").write_text("from runtime.sdk import DAG\nraise KeyError('oops')")
    answers, script = [], Path(__file__).with_name(f"client_{major}.py")
    async with Runtime(sqlite_db, [folder], **SETTINGS) as rt:
        await rt.loaded()
        token = await rt.create_token("ci", "admin")
        async with hosted(recording(rt.asgi(auth="tokens"), answers)) as url:
            python = environment(f"client{major}") / "python"
            assert await execute(python, script, f"{url}/airflow", token, home=tmp_path) == 404

    own = {f"{r.method} {r.address}" for r in ROUTES if r.major == major and "/api/" in r.prefix}
    assert own - {f"{route.method} {route.address}" for route, *_ in answers} == set()
    name, file = DOCUMENTS[major]
    [path] = environment(name).parent.glob(f"lib/*/site-packages/airflow/{file}")
    document = with_nulls(yaml.load(path.read_text(), yaml.CSafeLoader))
    if major == 3:  # As written, no task instance fits: it is also a NewTaskResponse.
        cleared = document["components"]["schemas"]["ClearTaskInstanceCollectionResponse"]
        instance = {"$ref": "#/components/schemas/TaskInstanceResponse"}
        cleared["properties"]["task_instances"]["items"] = instance
        deleted = document["paths"]["/api/v2/dags/{dag_id}"]["delete"]["responses"]
        deleted["204"] = deleted.pop("200")  # Airflow itself answers so.
    described = {without_names(path): item for path, item in document["paths"].items()}
    for route, status, body in answers:
        if "/api/" in route.prefix:
            response = described[without_names(route.address)][route.method.lower()]["responses"]
            response = response[str(status)]
            if "$ref" in response:
                response = document["components"]["responses"][response["$ref"].split("/")[-1]]
            if body is not None:
                schema = response["content"]["application/json"]["schema"]
                whole = schema | {"components": document["components"]}
                jsonschema.Draft202012Validator(whole).validate(body)
