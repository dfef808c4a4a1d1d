"""Airflow's REST API: credentials, roles, paging, filters and what is refused."""

import asyncio
import re
from datetime import UTC, datetime

import httpx
import pytest

from runtime.principal import ROLES
from runtime.sdk import DAG, task
from runtime.web.airflow import ROUTES
from tests.runtime.web.support import PATIENCE, Site, connect, held, open_site

V1, V2 = "/airflow/api/v1", "/airflow/api/v2"
OPEN = re.compile(r".*/(health|version|auth/token)$")
ADMINS = re.compile(r"DELETE |(POST|PATCH) .*/(variables|connections|pools)")
OPERATORS = re.compile(r"PATCH |POST (?!.*/list$)|GET .*/(variables|connections)")


def under(site, prefix):
    """The same site, with its client's base address changed."""
    site.http.base_url = site.url + prefix
    return Site(site.rt, site.url, site.link, site.http)


async def three_days(site):
    """The second fails."""
    for day, broken in (1, ""), (2, "west"), (3, ""):
        date = datetime(2025, 1, day, tzinfo=UTC)
        run = await site.rt.trigger(
            "orders", run_id=f"day{day}", logical_date=date, conf={"broken": broken}
        )
        await run.wait(PATIENCE)


async def test_every_route_asks_for_a_token_and_its_role(site):
    async def status(http, route):
        address = re.sub(r"{\w+}", "1", route.address)
        return (await http.request(route.method, address)).status_code

    guarded = [route for route in ROUTES if not OPEN.match(route.address)]
    async with connect(site.url) as http:
        assert {await status(http, route) for route in guarded} == {401}
    for rank, role in enumerate(ROLES):
        async with connect(site.url, await site.rt.create_token(role, role)) as http:
            for route in guarded:
                line = f"{route.method} {route.address}"
                least = 2 if ADMINS.match(line) else 1 if OPERATORS.match(line) else 0
                expected = (403,) if least > rank else (200, 400, 404, 422)
                assert await status(http, route) in expected, (role, line)


async def test_a_token_serves_as_a_password_and_its_owner_is_audited(site):
    token = await site.rt.create_token("ci", "operator")
    async with connect(site.url) as http:
        login = {"username": "anybody", "password": token}
        made = await http.post("/airflow/auth/token", json=login)
        assert (made.status_code, made.json()) == (201, {"access_token": token})
        wrong = await http.post("/airflow/auth/token", json=login | {"password": "admin"})
        assert wrong.status_code == 401
        basic = httpx.BasicAuth("anybody", token)
        await http.patch(f"{V1}/dags/orders", json={"is_paused": True}, auth=basic)
        assert (await http.get("/api/v1/dags", auth=basic)).status_code == 401
        garbled = await http.get(f"{V1}/dags", headers={"authorization": "Basic x"})
        assert garbled.json()["status"] == 401
    [entry] = await site.rt.list_audit("orders")
    assert (entry.actor, entry.action) == ("token:ci", "pause")


@pytest.mark.parametrize("prefix", [V1, V2])
async def test_a_run_takes_an_interval_of_its_own(site, prefix):
    def trigger(**body):
        return site.http.post(f"{site.url}{prefix}/dags/orders/dagRuns", json=body)

    first, second = "2025-01-01T00:00:00Z", "2025-01-09T00:00:00Z"
    for start, end in (first, None), (second, first):
        refused = await trigger(data_interval_start=start, data_interval_end=end)
        assert refused.is_client_error and "data_interval_start" in refused.text
    made = await trigger(logical_date=second, data_interval_start=first, data_interval_end=second)
    interval = [made.json()[f"data_interval_{side}"][:10] for side in ("start", "end")]
    assert interval == ["2025-01-01", "2025-01-09"]


async def test_runs_are_paged_ordered_and_filtered(each_site):
    await three_days(api := under(each_site, V2))

    async def found(path="/dags/orders/dagRuns", **query):
        answer = await api.get(path, **query)
        return [run["dag_run_id"] for run in answer["dag_runs"]], answer["total_entries"]

    assert await found(limit=1, offset=1) == (["day2"], 3)
    assert await found(order_by=["state", "-logical_date"]) == (["day2", "day3", "day1"], 3)
    assert await found("/dags/~/dagRuns", state=["failed", "queued"]) == (["day2"], 1)
    assert await found(logical_date_gt="2025-01-01T00:00:00Z", run_id_pattern="AY_") == (
        ["day2", "day3"],
        2,
    )
    assert await found(duration_gte=3600) == ([], 0)
    api = under(each_site, V1)
    batch = {"dag_ids": ["orders"], "execution_date_lte": "2025-01-02", "page_offset": 1}
    [run] = (await api.post("/dags/~/dagRuns/list", **batch))["dag_runs"]
    assert (run["execution_date"], run["state"]) == ("2025-01-02T00:00:00+00:00", "failed")


async def test_instances_are_found_across_runs_also_before_they_start(each_site):
    await three_days(api := under(each_site, V2))
    await api.rt.trigger("release", run_id="waits")

    async def found(**query):
        answer = await api.get("/dags/~/dagRuns/~/taskInstances", **query)
        names = [(t["dag_run_id"], t["task_id"], t["map_index"]) for t in answer["task_instances"]]
        return names, answer["total_entries"]

    assert await found(state="failed") == ([("day2", "load.fetch", 2)], 1)
    assert await found(state="none", task_id="ship") == ([("waits", "ship", -1)], 1)
    assert await found(order_by=["-map_index", "-run_id"], limit=1, offset=1) == (
        [("day2", "load.fetch", 2)],
        17,
    )
    assert (await found(end_date_gte="2020-01-01", logical_date_lt="2025-01-02"))[1] == 5


async def test_a_clear_is_a_dry_run_of_failed_tasks_unless_told_otherwise(site):
    await three_days(api := under(site, V1))

    async def cleared(**body):
        answer = await api.post("/dags/orders/clearTaskInstances", **body)
        return sorted((each["dag_run_id"], each["task_id"]) for each in answer["task_instances"])

    assert await cleared() == [("day2", "load.fetch"), ("day2", "total")]
    assert (await site.rt.get_run("orders", "day2")).state == "failed"
    later = {"dag_run_id": "day2", "include_future": True, "only_failed": False}
    assert await cleared(**later, task_ids=["shops"], dry_run=False) == [
        ("day2", "shops"),
        ("day3", "shops"),
    ]
    for run_id, tries in ("day1", 1), ("day3", 2):
        run = await (await site.rt.get_run("orders", run_id)).wait(PATIENCE)
        assert len(await run.attempts("shops")) == tries


async def test_only_running_leaves_what_has_finished(sqlite_db):
    async with open_site(sqlite_db, [held(asyncio.Event())]) as site:
        api, tasks = under(site, V2), "/dags/held/dagRuns/r/taskInstances"
        await api.post("/dags/held/dagRuns", dag_run_id="r", logical_date=None)
        await api.until(tasks, lambda answer: answer["total_entries"] == 3, state="running")
        await api.http.patch(f"{tasks}/hold/0", json={"new_state": "success"})
        body = {"only_failed": False, "only_running": True, "dry_run": False}
        answer = await api.post("/dags/held/clearTaskInstances", **body)
        assert [each["map_index"] for each in answer["task_instances"]] == [1, 2]
        await api.until(tasks, lambda answer: answer["total_entries"] == 2, try_number=2)
        assert (await api.get(f"{tasks}/hold/0"))["state"] == "success"
        await site.rt.cancel("held", "r")
        await api.until("/dags/held/dagRuns", lambda runs: runs["dag_runs"], state="failed")


async def test_a_run_or_task_may_be_named_like_a_route(sqlite_db):
    with DAG("d") as dag:

        @task(task_id="list")
        async def listing():
            return 1

        listing()
    async with open_site(sqlite_db, [dag]) as site:
        api = under(site, V2)
        await api.post("/dags/d/dagRuns", dag_run_id="list", logical_date=None)
        assert (await api.get("/dags/d/dagRuns/list/taskInstances/list"))["task_id"] == "list"


async def test_secrets_never_come_back_and_survive_being_sent_back_masked(site):
    api = under(site, V2)
    given = {"connection_id": "db", "conn_type": "postgres", "password": "hunter2-hunter2"}
    shown = await api.post("/connections", **given, extra='{"key": "abc-def-123", "old": 1}')
    changed = shown | {"host": "h", "extra": '{"key": "***", "new": 2}'}
    assert (await api.http.patch("/connections/db", json=changed)).is_success
    stored = await site.rt.get_connection("db")
    assert (stored.host, stored.password) == ("h", "hunter2-hunter2")
    assert stored.extra == '{"key":"abc-def-123","new":2}'
    await api.post("/variables", key="api_key", value="abc-def-456")
    await api.post("/dags/orders/dagRuns", dag_run_id="r", conf={"api_key": "abc-def-789"})
    for path in "connections", "variables", "dags/orders/dagRuns", "dags/orders/details":
        text = (await api.http.get(path)).text
        assert not re.search("hunter2|abc-def|default-key", text), text


async def test_errors_have_each_versions_form(site):
    async def answer(method, path, **options):
        response = await site.http.request(method, site.url + path, **options)
        return response.status_code, response.json()

    status, body = await answer("GET", f"{V1}/dags/nope")
    assert (status, body["status"], body["title"]) == (404, 404, "Not Found")
    assert await answer("GET", f"{V2}/dags/nope") == (404, {"detail": body["detail"]})
    status, body = await answer("GET", f"{V2}/dags?limit=many")
    assert (status, body["detail"][0]["loc"]) == (422, ["query", "limit"])
    assert (await answer("GET", f"{V1}/dags?limit=many"))[0] == 400
    for path, body in (
        ("dags/orders/dagRuns", {"dag_run_id": "r"}),
        ("pools", {"name": "p", "slots": 1}),
        ("variables", {"key": "k", "value": "v"}),
        ("connections", {"connection_id": "c", "conn_type": "http"}),
    ):
        statuses = [(await answer("POST", f"{V2}/{path}", json=body))[0] for _ in range(2)]
        assert statuses[0] in (200, 201) and statuses[1] == 409, path


@pytest.mark.parametrize("prefix", [V1, V2])
async def test_a_date_that_has_a_run_gets_no_other_under_another_id(site, prefix):
    bodies = [{"dag_run_id": name, "logical_date": "2024-01-02T00:00:00Z"} for name in "abc"]
    api = under(site, prefix)
    answers = await asyncio.gather(*(api.http.post("/dags/orders/dagRuns", json=b) for b in bodies))
    assert sorted(answer.status_code for answer in answers) == [200, 409, 409]


async def test_what_is_not_supported_is_refused_by_name(site):
    api, run = under(site, V2), "/dags/orders/dagRuns/r"
    await site.rt.trigger("orders", run_id="r")
    for method, path, body, name in (
        ("GET", "/eventLogs", None, "eventLogs"),
        ("GET", "/assets/aliases", None, "assets/aliases"),
        ("GET", f"{run}/taskInstances/shops/links", None, "links"),
        ("POST", f"{run}/taskInstances/shops/xcomEntries", {}, "POST"),
        ("GET", "/dags?is_favorite=true", None, "is_favorite"),
        ("GET", "/dags/orders/dagRuns?order_by=conf", None, "conf"),
        ("GET", "/dags/orders/dagRuns?state=lost", None, "lost"),
        ("POST", "/dags/orders/dagRuns", {"colour": "red"}, "colour"),
        ("POST", "/dags/orders/clearTaskInstances", {"reset_dag_runs": False}, "reset_dag_runs"),
        ("PATCH", run, {"state": "queued"}, "queued"),
        ("PATCH", "/dags/orders?update_mask=owners", {"is_paused": True}, "owners"),
        ("PATCH", "/dags", {"is_paused": True}, "dag_id_pattern"),
    ):
        response = await api.http.request(method, path, json=body)
        assert response.is_client_error and name in response.json()["detail"], response.text
    assert len(await site.rt.list_runs()) == 1


@pytest.mark.parametrize("prefix", [V1, V2])
async def test_odd_values_are_never_a_server_error(each_site, prefix):
    await (await each_site.rt.trigger("orders", run_id="r")).wait(PATIENCE)
    run = "dags/orders/dagRuns"
    for path, names in {
        run: "limit offset state order_by duration_gte start_date_lte run_id_pattern dag_version",
        f"{run}/r/taskInstances": "state duration_lt end_date_gt map_index order_by dag_id_pattern",
        f"{run}/r/taskInstances/total/logs/1": "token map_index",
        f"{run}/r/taskInstances/~/xcomEntries": "map_index xcom_key",
        "datasets/events" if prefix == V1 else "assets/events": "source_map_index timestamp_gt",
    }.items():
        for name in names.split():
            for value in "", "-", "9" * 30, "nan", "\0", "%'![":
                address = f"{each_site.url}{prefix}/{path}"
                response = await each_site.http.get(address, params={name: value})
                assert response.status_code < 500, (path, name, value)


async def test_notes_are_written_as_each_version_does(site):
    async def patch(path, **body):
        answer = await site.http.patch(path, json=body)
        assert answer.is_success, answer.text
        return answer.json()

    two, run = under(site, V1), "/dags/orders/dagRuns/r"
    assert (await two.post("/dags/orders/dagRuns", dag_run_id="r", note="new"))["note"] == "new"
    await (await site.rt.get_run("orders", "r")).wait(PATIENCE)
    first = (await two.get(f"{run}/taskInstances"))["task_instances"][0]
    one = f"{run}/taskInstances/{first['task_id']}"
    one += f"/{first['map_index']}" * (first["map_index"] >= 0)
    for path in run, one:
        assert (await patch(f"{path}/setNote", note="by 2"))["note"] == "by 2"
    three = under(site, V2)
    assert (await patch(run, note=""))["note"] is None
    await patch(f"{one}/dry_run", new_state="failed", note="not yet")
    assert (await three.get(one))["note"] == "by 2"
    assert (await patch(one, note="by 3"))["task_instances"][0]["note"] == "by 3"
    marked = await patch(run, state="failed", note="wrong")
    assert (marked["state"], marked["note"]) == ("failed", "wrong")
    assert (await three.post(f"{run}/clear", dry_run=False, note="again"))["note"] == "again"
