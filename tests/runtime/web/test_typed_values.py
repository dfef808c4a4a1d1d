"""What is typed into a form is stored as typed, and what is not touched stays."""

import json
from datetime import UTC, datetime, timedelta
from typing import Annotated

import msgspec
import pydantic
import pytest

from runtime.sdk import DAG, EmptyOperator, Param, dag, task
from tests.runtime.web.support import open_site
from tests.support import eventually


@pytest.fixture
async def form_site(sqlite_db):
    params = {
        "max_tokens": 256,
        "pin_password": 1234,
        "name": Param("Ann", type="string", minLength=2, title="Customer"),
        "ratio": Param(1.0, type="number", maximum=5),
    }
    with DAG("form", params=params) as form:
        EmptyOperator(task_id="a", params={"rows": Param(5, type="integer"), "table": "a"})
        EmptyOperator(task_id="b", params={"table": "b", "handle": object(), "api_key": "k" * 9})
    async with open_site(sqlite_db, [form]) as site:
        yield site


async def test_the_form_is_told_the_kind_of_each_param_and_those_of_tasks(form_site):
    schema = await form_site.get("/dags/form/params")
    fields = schema["properties"]
    assert fields["max_tokens"] == {"default": 256}
    assert fields["pin_password"] == {"writeOnly": True, "x-kind": "number"}
    assert fields["rows"] == {"type": "integer", "default": 5}
    assert fields["table"] == {"x-kind": "string"}
    assert schema["required"] == [] and "k" * 9 not in str(schema)
    assert (await form_site.run("form", "r", max_tokens=128_000))["conf"] == {"max_tokens": 128_000}


async def test_a_refusal_names_every_wrong_param(form_site):
    conf = {"name": "A", "ratio": 6, "rows": "many"}
    response = await form_site.http.post("/dags/form/runs", json={"conf": conf})
    assert response.json()["error"]["fields"] == {
        "name": "'A' is too short.",
        "ratio": "6 is greater than the maximum of 5.",
        "rows": "'many' is not of type 'integer'.",
    }


async def test_one_key_of_an_extra_is_changed_alone(site):
    await site.put("/connections/db", extra={"kept": 2.0, "gone": 1, "changed": 1})
    await site.put(
        "/connections/db", set_extra={"changed": 3.0, "new": None}, remove_extra=["gone"]
    )
    assert (await site.rt.get_connection("db")).extra == '{"kept":2.0,"changed":3.0,"new":null}'


async def test_a_plain_key_of_a_json_variable_is_changed_alone(site):
    def value(region, *hosts):
        return {"region": region, "dbs": [{"host": h, "password": p} for h, p in hosts]}

    await site.put(
        "/variables/v", value=json.dumps(value("eu", ("a", "pw-of-a"), ("b", "pw-of-b")))
    )
    await site.put("/variables/v", value=json.dumps(value("us", ("a", "***"), ("c", "***"))))
    wanted = value("us", ("a", "pw-of-a"), ("c", "pw-of-b"))
    assert json.loads(await site.rt.get_variable("v")) == wanted

    swapped = json.dumps(value("us", ("c", "***"), ("a", "***")))
    assert (await site.http.put("/variables/v", json={"value": swapped})).status_code == 400
    assert json.loads(await site.rt.get_variable("v")) == wanted


async def test_a_new_id_with_spaces_around_it_is_refused(site):
    response = await site.http.put("/connections/db%20", json={"host": "a"})
    assert response.status_code == 400 and "spaces" in response.text


class Aliased(pydantic.BaseModel):
    order_id: int = pydantic.Field(0, alias="orderId")


class Login(pydantic.BaseModel):
    password: str = pydantic.Field(alias="pw")


class Card(pydantic.BaseModel):
    pin: pydantic.SecretStr


class Cat(msgspec.Struct, tag=True):
    age: int


class Dog(msgspec.Struct, tag=True):
    age: int


def taking(annotation, default=None):
    @task
    async def show(value) -> str:
        return repr(value)

    @dag
    def typed(value: annotation = default):
        return show(value)

    return typed()


@pytest.mark.parametrize(
    ("annotation", "given", "value"),
    [
        (Aliased, {"orderId": 2}, Aliased(orderId=2)),
        (Cat | Dog, {"type": "Dog", "age": 2}, Dog(2)),
        (timedelta, "PT2H", timedelta(hours=2)),
        (Annotated[int, pydantic.AfterValidator(lambda euros: 100 * euros)], 5, 500),
        (pydantic.Json[list[int]], "[1]", [1]),
    ],
)
async def test_a_conf_is_converted_once_and_can_be_repeated(sqlite_db, annotation, given, value):
    async with open_site(sqlite_db, [taking(annotation)]) as site:
        await site.run("typed", "first", value=given)
        await site.run("typed", "again", **(await site.get("/dags/typed/runs/first/conf"))["conf"])
        for run_id in ("first", "again"):
            assert await (await site.rt.get_run("typed", run_id)).result() == repr(value)


async def test_a_default_is_offered_as_it_would_be_given(sqlite_db):
    async with open_site(sqlite_db, [taking(Aliased, Aliased(orderId=1))]) as site:
        schema = await site.get("/dags/typed/params")
        assert schema["properties"]["value"]["default"] == {"orderId": 1}


async def test_an_alias_shows_no_secret(sqlite_db):
    async with open_site(sqlite_db, [taking(Login)]) as site:
        await site.run("typed", "r", value={"pw": "of-the-login"})
        assert await site.get("/dags/typed/runs/r/conf") == {"conf": {"value": {"password": "***"}}}


async def test_a_secret_type_is_refused_under_a_name_that_is_not_masked(sqlite_db):
    async with open_site(sqlite_db, [taking(list[Card] | None)]) as site:
        body = {"conf": {"value": [{"pin": "4711"}]}}
        response = await site.http.post("/dags/typed/runs", json=body)
        assert "'pin' is a secret" in response.json()["error"]["fields"]["value"]


async def test_an_edit_of_a_schedule_keeps_the_values_that_it_leaves(sqlite_db):
    conf = {"since": datetime(2030, 1, 1, tzinfo=UTC), "token": "of-the-schedule", "size": 1}
    async with open_site(sqlite_db, [DAG("plain")]) as site:
        await site.rt.set_schedule("s", "plain", "0 0 29 2 *", conf=conf)
        shown = await site.get("/schedules/s")
        edit = {"conf": shown["conf"] | {"size": 1.0}, "revision": shown["revision"]}
        await site.put("/schedules/s", dag_id="plain", cron="* * * * * *", **edit)
        [*_, first] = await eventually(lambda: site.rt.list_runs("plain"))
        run = await site.rt.get_run("plain", first.run_id)
        assert repr(run.conf) == repr(conf | {"size": 1.0})
