"""What is typed into a form is stored as typed, and what is not touched stays."""

import json

import pytest

from runtime.sdk import DAG, EmptyOperator, Param
from tests.runtime.web.support import open_site


@pytest.fixture
async def form_site(sqlite_db):
    params = {
        "max_tokens": 256,
        "pin_password": 1234,
        "name": Param("Ann", type="string", minLength=2, title="Customer"),
        "ratio": Param(1.0, type="number", maximum=5),
    }
    with DAG("form", params=params) as dag:
        EmptyOperator(task_id="a", params={"rows": Param(5, type="integer"), "table": "a"})
        EmptyOperator(task_id="b", params={"table": "b", "handle": object(), "api_key": "k" * 9})
    async with open_site(sqlite_db, [dag]) as site:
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
