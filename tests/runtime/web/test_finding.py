"""Things can be found through the API: by search, by failure, and by what they wait for."""

from runtime.sdk import DAG, Asset, EmptyOperator, ExternalTaskSensor, FileSensor
from runtime.stores.servers import local_server
from tests.runtime.web.support import open_site, orders, part


async def names(site, path, field, **query):
    return [each[field] for each in (await site.get(path, **query))["items"]]


async def test_a_search_finds_what_is_shown_and_never_a_secret(each_site):
    site = each_site
    await site.put("/variables/a_region", value="eu-west", description="Where Émile works")
    await site.put("/variables/b_other", value="us-east")
    await site.put("/variables/c_region", value="hidden-words", is_secret=True)
    await site.put("/connections/lake", host="Lake.example", password="hidden-words")
    await site.post("/dags/orders/pause")

    first = await site.get("/variables", search="REGION", limit=1)
    rest = await names(site, "/variables", "key", search="REGION", after=first["next"])
    assert [first["items"][0]["key"], *rest] == ["a_region", "c_region"]
    assert await names(site, "/variables", "key", search="émile") == ["a_region"]
    assert await names(site, "/variables", "key", search="us-e") == ["b_other"]
    assert await names(site, "/connections", "conn_id", search="lake.ex") == ["lake"]
    assert await names(site, "/variables", "key", search="hidden") == []
    assert await names(site, "/connections", "conn_id", search="hidden") == []

    assert await names(site, "/audit", "detail", search="_REGION") == ["c_region", "a_region"]
    assert await names(site, "/audit", "dag_id", search="pause") == ["orders"]
    assert await names(site, "/audit", "action", search="%") == []
    await site.rt.acting_as("Émile").unpause("orders")
    assert await names(site, "/audit", "actor", search="Émile") == ["Émile"]


async def test_the_grid_reaches_an_old_failure_and_a_named_run(each_site):
    await each_site.run("orders", "bad", broken="south")
    for run_id in ("old", "new"):
        await each_site.run("orders", run_id)

    async def shown(**query):
        grid = await each_site.get("/dags/orders/grid", limit=1, **query)
        return [run["run_id"] for run in grid["runs"]]

    assert await shown() == await shown(with_run="new") == await shown(with_run="no") == ["new"]
    assert await shown(only_failed=True) == ["bad"]
    assert await shown(with_run="old") == ["new", "old"]


async def test_a_wait_says_what_it_awaits(sqlite_db, tmp_path):
    with DAG("report") as dag:
        FileSensor(task_id="file", filepath=f"{tmp_path}/ready", deferrable=True)
        ExternalTaskSensor(task_id="run", external_dag_id="orders")
        ExternalTaskSensor(task_id="task", external_dag_id="orders", external_task_id="total")
    async with open_site(sqlite_db, [dag]) as site:
        run = await site.rt.trigger("report")
        waits = await site.until("/waiting", lambda page: len(page["items"]) == 3)
        assert [wait["awaits"] for wait in waits["items"]] == [
            f"a file that matches '{tmp_path}/ready'",
            "a run of 'orders'",
            "'orders.total'",
        ]
        assert await run.why("task") == "It waits for 'orders.total'."


async def test_the_store_knows_the_port_that_a_server_took(each_site):
    assert await local_server(each_site.rt.session.db) == each_site.url


async def test_a_run_and_the_events_that_started_it_name_each_other(db):
    with DAG("report", schedule=[Asset("s3://lake/orders")]) as report:
        EmptyOperator(task_id="send")
    async with open_site(db, [orders(), report]) as site:
        await site.run("orders", "one")
        await site.post("/asset-events", uri="s3://lake/other")
        [run] = (await site.until("/dags/report/runs", lambda page: page["items"]))["items"]
        started = [{"dag_id": "report", "run_id": run["run_id"]}]
        assert await names(site, "/asset-events", "started") == [[], started]
        path = f"/dags/report/runs/{part(run['run_id'])}/asset-events"
        assert await names(site, path, "run_id") == ["one"]
        assert await names(site, "/dags/orders/runs/one/asset-events", "uri") == []


async def test_lineage_can_hold_the_targets_own_tasks(site):
    for direction in ("upstream", "downstream"):
        found = await site.get(f"/lineage/{direction}", target="release", own_tasks=True)
        assert [node["id"] for node in found["nodes"]] == ["release", "release.ask", "release.ship"]
        assert [(e["upstream"], e["downstream"]) for e in found["edges"]] == [
            ("release.ask", "release.ship")
        ]
    alone = await site.get("/lineage/upstream", target="daily", own_tasks=True)
    assert [node["id"] for node in alone["nodes"]] == ["daily", "daily.tick"]


async def test_a_refusal_that_the_pages_show_quotes_no_flag(site):
    query = {"target": "orders", "as_of": "2001-01-01T00:00:00Z"}
    refusal = (await site.http.get("/lineage/upstream", params=query)).json()["error"]
    assert refusal["message"].endswith("not deployed at that time. Ask about another time.")
