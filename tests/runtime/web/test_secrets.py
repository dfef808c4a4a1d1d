"""Secrets go in and never come out."""

import json

import pytest

from runtime.sdk import DAG, task
from tests.runtime.web.support import open_site

PASSWORD = "correct-horse-battery"


async def test_variables_with_secrets_are_masked(each_site):
    site = each_site
    await site.put("/variables/db_password", value=PASSWORD)
    await site.put("/variables/settings", value='{"pin": 1, "api_key": "k1"}', description="Ours")
    await site.put("/variables/url", value="postgresql://me:hunter22@db/x")
    await site.put("/variables/region", value="eu")
    first = await site.get("/variables", limit=3)
    listed = first["items"] + (await site.get("/variables", after=first["next"]))["items"]
    assert [(each["key"], each["value"], each["is_masked"]) for each in listed] == [
        ("db_password", "***", True),
        ("region", "eu", False),
        ("settings", '{"pin": 1, "api_key": "***"}', True),
        ("url", "postgresql://me:***@db/x", True),
    ]
    assert await site.get("/variables/settings") == listed[2]

    sent_back = await site.http.put("/variables/url", json={"value": listed[3]["value"]})
    assert sent_back.status_code == 400
    assert "hunter22" in await site.rt.get_variable("url")
    assert (await site.http.delete("/variables/url")).status_code == 204
    assert (await site.http.get("/variables/url")).status_code == 404


async def test_a_connection_is_edited_without_its_secrets_being_seen(each_site):
    site, extra = each_site, {"harmless_name": "also-private"}
    await site.put("/connections/db", conn_type="pg", host="a", password=PASSWORD, extra=extra)
    await site.put("/connections/db", host="b", port=5432)
    [shown] = (await site.get("/connections"))["items"]
    assert (shown["host"], shown["has_password"], shown["extra_keys"]) == ("b", True, [*extra])
    assert PASSWORD not in repr(shown) and "also-private" not in repr(shown)
    stored = await site.rt.get_connection("db")
    assert (stored.password, json.loads(stored.extra), stored.port) == (PASSWORD, extra, 5432)
    await site.put("/connections/db", password=None)
    assert not (await site.get("/connections/db"))["has_password"]


async def test_a_variable_that_is_marked_as_secret_stays_so(site):
    await site.put("/variables/DB_PASS", value=PASSWORD, description="Ours")
    assert (await site.get("/variables/DB_PASS"))["value"] == PASSWORD
    await site.put("/variables/DB_PASS", is_secret=True)
    assert await site.rt.get_variable("DB_PASS") == PASSWORD
    await site.put("/variables/DB_PASS", value="another-one")
    await site.rt.session.vault.set_variable("DB_PASS", "as-a-task-would", "Ours")
    shown = await site.get("/variables/DB_PASS")
    assert (shown["value"], shown["is_secret"], shown["description"]) == ("***", True, "Ours")
    assert (await site.http.put("/variables/absent", json={"is_secret": True})).status_code == 400


@pytest.mark.parametrize("password", ["postgres", "internal", "dev.int"])
async def test_a_host_does_not_spell_out_a_password(site, password):
    await site.put("/connections/other", host="elsewhere", password=password)
    await site.put("/connections/db", host="postgres.dev.internal", password=password)
    assert (await site.get("/connections/db"))["host"] == "postgres.dev.internal"


async def test_a_mask_is_never_saved(site):
    await site.put("/connections/db", host=(host := "https://me:hunter22@a"), password=PASSWORD)
    shown = (await site.get("/connections/db"))["host"]
    await site.put("/connections/db", host=shown, port=1)
    for edit in {"host": f"{shown}.example"}, {"password": "***"}, {"extra": {"token": "***"}}:
        response = await site.http.put("/connections/db", json=edit)
        assert response.status_code == 400 and "mask" in response.text
    stored = await site.rt.get_connection("db")
    assert (stored.host, stored.password, stored.port) == (host, PASSWORD, 1)
    await site.put("/variables/banner", value="*** Welcome ***")


async def test_a_stored_secret_is_masked_though_no_task_here_has_read_it(sqlite_db):
    with DAG("careless") as dag:

        @task
        async def leak(ti=None, dag_run=None):
            ti.xcom_push("session_token", "only-its-key-tells")
            print(dag_run.conf["note"])
            raise ValueError(dag_run.conf["note"])

        leak()

    async with open_site(sqlite_db, [dag]) as site:
        await site.run("careless", "r", note=f"use {PASSWORD}", password="in-the-conf")
        await site.rt.set_connection("db", f"postgresql://me:{PASSWORD}@db/x")
        run = "/dags/careless/runs/r"
        of_run = [run + end for end in ("", "/summary", "/xcoms", "/tasks", "/tasks/leak")]
        for path in *of_run, f"{run}/tasks/leak/log", "/runs", "/overview", "/connections/db":
            text = (await site.http.get(path)).text
            assert not any(s in text for s in (PASSWORD, "in-the-conf", "only-its-key")), path
        assert (await site.get(run))["conf"] == {"note": "use ***", "password": "***"}
