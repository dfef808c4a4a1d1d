"""Secrets go in and never come out."""

import json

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
