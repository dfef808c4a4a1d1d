"""The API's answers, on both stores."""

import asyncio

import pytest

from runtime import Client
from runtime.sdk import DAG, Asset, ExternalTaskSensor, task
from runtime.testing import VirtualClock
from tests.runtime.web.support import PATIENCE, connect, daily, held, hosted, open_site, part

BAD = "/dags/orders/runs/bad"


async def test_a_failure_is_found_read_and_fixed(each_site):
    site = each_site
    run = await site.run("orders", "bad", broken="south")
    assert (run["state"], run["failed_task_id"]) == ("failed", "load.fetch")

    overview = await site.get("/overview")
    [failure] = overview["failures"]
    assert (failure["run_id"], failure["task_id"], failure["map_index"]) == ("bad", "load.fetch", 1)
    assert (failure["error"], failure["is_recovered"]) == ("ValueError: south is closed", False)
    counts = {name: count for name, count in overview["counts"].items() if count}
    assert counts == {"dags": 3, "paused": 1, "failing": 1}
    assert overview["activity"]["runs"] == {"failed": 1}

    log = await site.get(f"{BAD}/tasks/load.fetch/log", map_index=1)
    assert "south is closed" in log["text"] and log["is_complete"]
    rest = await site.get(f"{BAD}/tasks/load.fetch/log", map_index=1, after=log["position"])
    assert rest["text"] == ""
    details = await site.get(f"{BAD}/tasks/load.fetch", map_index=1)
    assert [attempt["state"] for attempt in details["attempts"]] == ["failed"]

    choice = {"state": "success", "task_ids": ["load.fetch"], "map_index": 1}
    preview = await site.post(f"{BAD}/mark", **choice, dry_run=True)
    assert preview["count"] == 1
    assert (await site.get(BAD))["state"] == "failed"
    assert await site.post(f"{BAD}/mark", **choice) == preview
    assert (await site.get(BAD, wait=PATIENCE))["state"] == "success"
    assert (await site.get("/overview"))["failures"] == []

    audit = (await site.get("/audit", dag_id="orders"))["items"]
    assert [(row["actor"], row["action"]) for row in audit] == [
        ("token:ada", "mark"),
        ("token:ada", "trigger"),
    ]


async def test_the_overview_shows_each_dags_latest_failure_once(each_site):
    for run_id in "one", "two":
        await each_site.run("orders", run_id, broken="west")
    await each_site.run("orders", "three")
    [failure] = (await each_site.get("/overview"))["failures"]
    assert (failure["run_id"], failure["failures"], failure["is_recovered"]) == ("two", 2, True)


async def test_the_overview_shows_files_that_do_not_load(sqlite_db, tmp_path):
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags/broken.py").write_text("from runtime.sdk import DAG\nraise OSError('no')\n")
    async with open_site(sqlite_db, [tmp_path / "dags"]) as site:
        overview = await site.until("/overview", lambda answer: answer["load_errors"])
        assert overview["load_errors"] == await site.get("/load-errors")
        assert overview["load_errors"][0]["line"] == 2


async def test_the_grid_sums_up_mapped_tasks_and_pages_back(each_site):
    await each_site.run("orders", "good")
    await each_site.run("orders", "bad", broken="south")
    await each_site.post("/dags/orders/clear", run_id="good", task_ids=["total"])
    await each_site.get("/dags/orders/runs/good", wait=PATIENCE)

    grid = await each_site.get("/dags/orders/grid", limit=1)
    assert [(row["id"], row["label"], row["depth"], row["is_group"]) for row in grid["rows"]] == [
        ("shops", "shops", 0, False),
        ("load", "load", 0, True),
        ("load.fetch", "fetch", 1, False),
        ("total", "total", 0, False),
    ]
    [bad] = grid["runs"]
    assert bad["states"] == ["success", None, "failed", "upstream_failed"]
    assert bad["counts"] == {"load.fetch": {"success": 2, "failed": 1}}
    older = await each_site.get("/dags/orders/grid", after=grid["next"])
    assert [(run["run_id"], run["tries"]) for run in older["runs"]] == [("good", {"total": 2})]
    assert older["next"] is None

    summary = await each_site.get("/dags/orders/runs/good/summary")
    shops, fetch, total = summary["tasks"]
    assert shops["ended_at"] <= fetch["started_at"] <= fetch["ended_at"] <= total["started_at"]
    assert [attempt["try_number"] for attempt in total["past_attempts"]] == [1]


def version(*task_ids):
    with DAG("changing") as dag:
        for task_id in task_ids:

            @task(task_id=task_id)
            async def work():
                pass

            work()
    return dag


async def test_the_grid_keeps_the_tasks_of_older_versions(sqlite_db):
    async with open_site(sqlite_db, [version("old", "kept")]) as site:
        await site.run("changing", "first")
        await site.rt.revoke_token("ada")
    async with open_site(sqlite_db, [version("kept", "new")]) as site:
        await site.run("changing", "second")
        grid = await site.get("/dags/changing/grid")
        assert [(row["id"], row["is_removed"]) for row in grid["rows"]] == [
            ("kept", False),
            ("new", False),
            ("old", True),
        ]
        assert [run["states"] for run in grid["runs"]] == [
            ["success", "success", None],
            ["success", None, "success"],
        ]
        versions = (await site.get("/dags/changing/versions"))["items"]
        assert [each["version"] for each in versions] == [2, 1]
        first = await site.get("/dags/changing/graph", version=1)
        assert {each["task_id"] for each in first["tasks"]} == {"old", "kept"}


async def test_the_counts_of_a_large_run_follow_a_mark(sqlite_db):
    with DAG("wide") as dag:

        @task
        async def each(number):
            pass

        each.expand(number=list(range(1200)))

    async def counts():
        return (await site.get("/dags/wide/grid"))["runs"][0]["counts"]["each"]

    async with open_site(sqlite_db, [dag], clock=VirtualClock()) as site:
        await site.run("wide", "r")
        assert await counts() == await counts() == {"success": 1200}
        preview = await site.post("/dags/wide/clear", run_id="r", dry_run=True)
        assert (preview["count"], len(preview["items"])) == (1200, 1000)
        await site.post("/dags/wide/runs/r/mark", state="failed", task_ids=["each"], map_index=7)
        await site.get("/dags/wide/runs/r", wait=PATIENCE)
        assert await counts() == {"success": 1199, "failed": 1}


async def test_the_dag_list_filters_pages_and_has_recent_runs(each_site):
    for run_id in "abc":
        await each_site.run("orders", run_id)
    first = await each_site.get("/dags", limit=2, runs=2)
    assert [(d["dag_id"], [r["run_id"] for r in d["runs"]]) for d in first["items"]] == [
        ("daily", []),
        ("orders", ["c", "b"]),
    ]
    assert (first["total"], first["tags"]) == (3, {"daily": 1, "ops": 1, "sales": 1})
    for query in {"after": first["next"]}, {"tag": "ops"}, {"search": "LEAS"}:
        assert [d["dag_id"] for d in (await each_site.get("/dags", **query))["items"]] == [
            "release"
        ]
    await each_site.post("/dags/release/pause")
    assert len((await each_site.get("/dags", paused=True))["items"]) == 2


async def test_the_graph_and_the_params_describe_the_dag(site):
    graph = await site.get("/dags/orders/graph")
    assert [(t["task_id"], t["upstream"], t["is_mapped"]) for t in graph["tasks"]] == [
        ("shops", [], False),
        ("load.fetch", ["shops"], True),
        ("total", ["load.fetch"], False),
    ]
    assert [group["group_id"] for group in graph["groups"]] == ["", "load"]
    assert graph["doc"] == "<b>Orders</b>"
    assert (await site.get("/dags/orders/params"))["properties"] == {
        "broken": {"type": "string", "description": "The shop that fails.", "default": ""},
        "api_key": {"type": "string", "writeOnly": True},
    }
    refused = await site.http.post("/dags/orders/runs", json={"conf": {"broken": 5}})
    assert refused.status_code == 400 and "broken" in refused.json()["error"]["message"]


@pytest.mark.parametrize(("approved", "shipped"), [(True, "success"), (False, "skipped")])
async def test_an_approval_is_listed_and_decided(each_site, approved, shipped):
    site, run = each_site, "/dags/release/runs/r"
    await site.post("/dags/release/runs", run_id="r")
    [wait] = (await site.until("/overview", lambda answer: answer["approvals"]))["approvals"]
    assert (wait["task_id"], wait["subject"], wait["body"]) == ("ask", "Ship it?", "Version 2")
    assert (await site.get("/waiting"))["items"] == [wait]
    assert (await site.get("/waiting", dag_id="orders"))["items"] == []
    assert "ask" in (await site.get(f"{run}/why", task_id="ship"))["reason"]

    await site.post(f"{run}/tasks/ask/approval", approved=approved, comment="Looked at it")
    await site.get(run, wait=PATIENCE)
    assert (await site.get(f"{run}/tasks/ship"))["state"] == shipped
    [xcom] = (await site.get(f"{run}/xcoms", task_id="ask"))["items"]
    assert xcom["value"] == {"approved": approved, "by": "token:ada", "comment": "Looked at it"}
    again = await site.http.post(f"{run}/tasks/ask/approval", json={"approved": True})
    assert again.status_code == 409


async def test_sensors_wait_in_pages_and_are_no_approvals(db):
    with DAG("patient") as dag:

        @task.sensor(poke_interval=3600)
        async def ready(number):
            return False

        ready.expand(number=[1, 2, 3])

    async with open_site(db, [dag]) as site:
        await site.post("/dags/patient/runs")
        overview = await site.until("/overview", lambda answer: answer["counts"]["waiting"] == 3)
        assert overview["approvals"] == []
        first = await site.get("/waiting", limit=2)
        rest = await site.get("/waiting", after=first["next"])
        assert [wait["map_index"] for wait in first["items"] + rest["items"]] == [0, 1, 2]


async def test_a_cancel_is_previewed_and_pools_show_their_use(db):
    async with open_site(db, [held(asyncio.Event(), pool="narrow")]) as site:
        await site.put("/pools/narrow", slots=2)
        run = await site.post("/dags/held/runs", run_id="r", wait=0.01)
        assert run["ended_at"] is None
        [pool] = await site.until("/pools", lambda pools: pools[0]["used"] == 2)
        assert (pool["slots"], pool["queued"]) == (2, 1)
        await site.until("/dags/held/runs/r/tasks", lambda page: page["items"], state="running")
        async with Client(db) as follower:
            assert [(p.used, p.queued) for p in await follower.pool_usage()] == [(2, 1)]

        [touched] = await site.post("/dags/held/runs/r/cancel", dry_run=True)
        assert touched["counts"] == {"running": 2, "none": 1}
        assert (await site.get("/dags/held/runs/r"))["state"] == "running"
        await site.post("/dags/held/runs/r/cancel")
        assert (await site.get("/dags/held/runs/r", wait=PATIENCE))["state"] == "cancelled"
        assert await site.post("/dags/held/runs/r/cancel", dry_run=True) == []


async def test_a_backfill_is_previewed_and_run(each_site):
    span = {"since": "2024-01-01", "until": "2024-01-03"}
    plan = await each_site.post("/dags/daily/backfills", **span, dry_run=True)
    assert (plan["id"], plan["counts"]) == (None, {"create": 3})
    first = {"logical_date": "2024-01-01T00:00:00Z", "action": "create", "partition_key": None}
    assert plan["dates"][0] == first
    assert (await each_site.get("/runs"))["items"] == []
    started = await each_site.post("/dags/daily/backfills", **span)
    await each_site.until(f"/backfills/{started['id']}", lambda b: b["runs"] == {"success": 3})
    later = await each_site.get("/dags/daily/runs", since="2024-01-02", backfill_id=started["id"])
    assert len(later["items"]) == 2


async def test_lineage_is_served_and_a_backfill_and_a_clear_follow_it(sqlite_db):
    with DAG("report", schedule="@daily", is_paused_upon_creation=True) as report:
        ExternalTaskSensor(task_id="wait", external_dag_id="daily", external_task_id="tick")

    async with open_site(sqlite_db, [daily(), report]) as site:
        assert "report" in repr(await site.get("/lineage/downstream", target="daily"))
        whole = await site.get("/lineage/downstream", target="project:default")
        assert whole["nodes"][0]["kind"] == "project" and "report" in repr(whole)
        span = {"since": "2024-01-01", "until": "2024-01-02"}
        [below] = (await site.post("/dags/daily/backfills", **span, cascade=True))["downstream"]
        assert (below["dag_id"], below["counts"]) == ("report", {"create": 2})
        await site.until(f"/backfills/{below['id']}", lambda b: b["runs"] == {"success": 2})
        preview = await site.post("/dags/daily/clear", **span, cascade=True, dry_run=True)
        assert {each["dag_id"] for each in preview["items"]} == {"daily", "report"}


async def test_asset_events_start_dags_and_assets_are_listed(db):
    with DAG("consumer", schedule=[Asset("s3://lake/a"), Asset("s3://lake/b")]) as dag:

        @task
        async def use():
            pass

        use()

    async with open_site(db, [dag]) as site:
        event = await site.post("/asset-events", uri="s3://lake/a", extra={"rows": 3})
        both = {"consumers": ["consumer"], "is_stale": None}
        assert (await site.get("/assets"))["items"] == [
            {"uri": "s3://lake/a", "updated_at": event["at"], **both},
            {"uri": "s3://lake/b", "updated_at": None, **both},
        ]
        await site.post("/asset-events", uri="s3://lake/b")
        await site.until("/runs", lambda page: page["items"], kind="asset_triggered")


async def test_a_trigger_can_be_repeated_and_may_have_no_date(site):
    first = await site.post("/dags/daily/runs", run_id="r", logical_date=None)
    assert first["logical_date"] is None
    again = await site.post("/dags/daily/runs", run_id="r", logical_date=None)
    assert again["created_at"] == first["created_at"]
    other = await site.http.post("/dags/daily/runs", json={"run_id": "r", "conf": {"a": 1}})
    assert (other.status_code, other.json()["error"]["code"]) == (409, "conflict")
    assert (await site.http.post("/dags/daily/runs")).json()["logical_date"] is not None


ODD_IDS = [
    "a/b",
    "a%2Fb",
    "50%",
    "a/tasks/x",
    "é ü+?#&",
    "<b>",
    "summary",
    "a;b\\",
    ".",
    "..",
    "~.",
]


async def test_odd_ids_work_in_paths(each_site):
    for name in ODD_IDS:
        await each_site.run("daily", name)
        written = part(f"~{name}" if name.lstrip("~") in (".", "..") else name)
        assert (await each_site.get(f"/dags/daily/runs/{written}"))["run_id"] == name
        assert (await each_site.get(f"/dags/daily/runs/{written}/tasks/tick"))["state"] == "success"
        await each_site.put(f"/variables/{written}", value="v")
        assert await each_site.rt.get_variable(name) == "v"


async def test_a_client_serves_the_api_without_leading(site, sqlite_db):
    async with (
        Client(sqlite_db) as client,
        hosted(client.asgi(auth="tokens")) as url,
        connect(f"{url}/api/v1", await client.create_token("bot", "operator")) as http,
    ):
        run = await http.post("/dags/daily/runs", json={"wait": PATIENCE})
        assert run.json()["state"] == "success"
    assert (await site.get("/audit", dag_id="daily"))["items"][0]["actor"] == "token:bot"
