"""A change that names the revision of what was shown acts on that, or on nothing."""

import asyncio
from types import SimpleNamespace

import pytest

from runtime import Changed
from runtime.commands.revisions import ABSENT, backfill_revision
from tests.runtime.web.support import PATIENCE, held, open_site


async def refused(site, method, path, **body):
    given = {"params" if method == "DELETE" else "json": body}
    response = await site.http.request(method, path, **given)
    assert (response.status_code, response.json()["error"]["code"]) == (412, "changed")
    return response.json()["error"]["message"]


async def test_a_task_that_someone_else_has_cleared_is_not_run_a_third_time(each_site):
    site, task = each_site, {"run_id": "r", "task_ids": ["shops"]}
    await site.run("orders", "r")
    shown = await site.post("/dags/orders/clear", **task, dry_run=True)
    run = await site.rt.get_run("orders", "r")
    await site.post("/dags/orders/clear", **task, revision=shown["revision"])
    await run.wait(PATIENCE)
    await refused(site, "POST", "/dags/orders/clear", **task, revision=shown["revision"])
    assert (await run.task("shops")).try_number == 2


async def test_a_mark_is_refused_whole_if_one_of_its_tasks_has_changed(site):
    await site.run("orders", "r")
    shown = await site.rt.mark("orders", "r", ["shops", "total"], "failed", dry_run=True)
    await site.rt.mark("orders", "r", "total", "failed")
    with pytest.raises(Changed):
        await site.rt.mark("orders", "r", ["shops", "total"], "failed", revision=shown.revision)
    assert (await site.get("/dags/orders/runs/r/tasks/shops"))["state"] == "success"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("clear", {"run_id": "r"}),
        ("clear", {"run_id": "r", "task_ids": ["hold"]}),
        ("runs/r/mark", {"task_ids": None, "state": "success"}),
    ],
)
async def test_a_busy_run_is_edited_as_it_goes_on_but_not_twice(sqlite_db, path, body):
    turns, path = asyncio.Semaphore(0), f"/dags/held/{path}"
    async with open_site(sqlite_db, [held(SimpleNamespace(wait=turns.acquire))]) as site:
        await site.post("/dags/held/runs", run_id="r")
        tasks, one = (
            "/dags/held/runs/r/tasks",
            {"run_id": "r", "task_ids": ["hold"], "map_index": 0},
        )
        await site.until(tasks, lambda page: len(page["items"]) == 3, state="running")
        shown = await site.post(path, **body, dry_run=True)
        running = await site.post("/dags/held/clear", **one, dry_run=True)
        turns.release()
        await site.until(tasks, lambda page: page["items"], state="success")
        await refused(site, "POST", "/dags/held/clear", **one, revision=running["revision"])
        await site.post(path, **body, revision=shown["revision"])
        await refused(site, "POST", path, **body, revision=shown["revision"])


async def test_a_run_is_cancelled_as_it_goes_on_but_not_twice(sqlite_db):
    async with open_site(sqlite_db, [held(asyncio.Event())]) as site:
        shown = await site.post("/dags/held/runs", run_id="r")
        await site.until("/dags/held/runs/r/tasks", lambda page: len(page["items"]) == 3)
        await site.post("/dags/held/runs/r/cancel", revision=shown["revision"])
        await refused(site, "POST", "/dags/held/runs/r/cancel", revision=shown["revision"])


@pytest.mark.parametrize("cascade", [False, True])
async def test_a_backfill_that_is_sent_twice_runs_its_dates_once(site, cascade):
    span = {"since": "2020-01-01", "until": "2020-01-02", "redo": "all", "cascade": cascade}
    shown = await site.post("/dags/daily/backfills", **span, dry_run=True)
    started = await site.post("/dags/daily/backfills", **span, revision=shown["revision"])
    await site.until(f"/backfills/{started['id']}", lambda each: each["state"] == "success")
    await refused(site, "POST", "/dags/daily/backfills", **span, revision=shown["revision"])
    assert len(await site.rt.list_backfills()) == 1

    ended = await site.get(f"/backfills/{started['id']}")
    await site.post(cancel := f"/backfills/{ended['id']}/cancel", revision=ended["revision"])
    while_running = backfill_revision(is_cancelled=False, is_running=True)
    await refused(site, "POST", cancel, revision=while_running)


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        ("connections", {"host": "old"}, {"host": "new"}),
        ("variables", {"value": "old"}, {"value": "new"}),
        ("pools", {"slots": 1}, {"slots": 2}),
    ],
)
async def test_an_edit_neither_undoes_nor_revives_nor_replaces(each_site, kind, first, second):
    site, path = each_site, f"/{kind}/db"

    async def stored():
        listed = await site.get(f"/{kind}")
        return listed if kind == "pools" else listed["items"]

    await site.put(path, **first, revision=ABSENT)
    [old] = await stored()
    await site.put(path, **second, revision=old["revision"])
    assert "changed after" in await refused(site, "PUT", path, **first, revision=old["revision"])
    assert "already exists" in await refused(site, "PUT", path, **first, revision=ABSENT)
    await refused(site, "DELETE", path, revision=old["revision"])
    [new] = await stored()
    assert new.items() >= second.items()

    assert (await site.http.delete(path, params={"revision": new["revision"]})).is_success
    assert "was deleted" in await refused(site, "PUT", path, **first, revision=new["revision"])
    assert await stored() == []


async def test_of_edits_at_the_same_moment_one_is_stored(each_site):
    await each_site.put("/variables/v", value="0")
    revision = (await each_site.get("/variables/v"))["revision"]
    edits = [each_site.rt.update_variable("v", text, revision=revision) for text in "abcd"]
    results = await asyncio.gather(*edits, return_exceptions=True)
    assert sum(isinstance(result, Changed) for result in results) == 3
    assert await each_site.rt.get_variable("v") == "abcd"[results.index(None)]


async def test_a_run_id_that_is_taken_is_said_to_be(site):
    await site.run("orders", "r")
    response = await site.http.post("/dags/orders/runs", json={"run_id": "r", "exist_ok": False})
    assert response.status_code == 409 and "already has a run 'r' (success)" in response.text
