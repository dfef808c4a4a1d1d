"""Pausing many DAGs at once, and deleting one run."""

import asyncio

import pytest

from runtime.cli import main
from runtime.errors import InvalidInput, NotFound
from runtime.sdk import DAG, task
from tests.runtime.web.support import PATIENCE, open_site


async def paused(site):
    return [dag.dag_id for dag in await site.rt.list_dags(paused=True)]


async def test_a_pattern_or_a_tag_pauses_and_names_what_changed(site):
    assert await site.rt.pause("*", dry_run=True) == ["orders", "release"]
    assert await paused(site) == ["daily"]
    assert await site.post("/pause", tag="sales") == ["orders"]
    assert await site.rt.pause("[or]*") == ["release"]
    assert await site.post("/unpause", pattern="*e*", tag="ops") == ["release"]
    assert await paused(site) == ["daily", "orders"]
    entries = [(each.actor, each.action, each.dag_id) for each in await site.rt.list_audit()]
    assert ("token:ada", "pause", "orders") in entries


async def test_pausing_what_matches_nothing_is_refused(site):
    with pytest.raises(InvalidInput, match="Say which DAGs"):
        await site.rt.pause()
    for arguments in {"pattern": "x*"}, {"tag": "SALES"}, {"pattern": "release", "tag": "sales"}:
        with pytest.raises(NotFound, match="No DAG matches"):
            await site.rt.pause(**arguments)
    assert (await site.http.post("/dags/*/pause")).status_code == 404
    assert await paused(site) == ["daily"]


async def test_the_command_pauses_by_pattern_and_by_tag(site, sqlite_db, capsys):
    for words in ["pause", "*e*"], ["unpause", "--tag", "ops"]:
        assert await asyncio.to_thread(main, ["dags", *words, "--db", sqlite_db]) == 0
    assert capsys.readouterr().out == "Paused orders.\nPaused release.\nUnpaused release.\n"


async def test_a_run_is_deleted_only_once_it_has_ended(each_site):
    site = each_site
    await site.post("/dags/release/runs", run_id="live")
    assert (await site.http.delete("/dags/release/runs/live")).status_code == 409
    for run_id in "gone", "kept":
        await site.run("orders", run_id)
    assert (await site.http.delete("/dags/orders/runs/gone")).status_code == 204
    assert [run.run_id for run in await site.rt.list_runs("orders")] == ["kept"]
    assert await site.rt.session.db.fetch("SELECT count(DISTINCT run) FROM xcom") == [(1,)]
    assert (await site.rt.list_audit("orders"))[0].action == "delete run"
    assert (await site.run("orders", "gone", broken="west"))["state"] == "failed"


async def test_deleting_a_failed_run_frees_the_one_that_depends_on_it(sqlite_db):
    with DAG("d", schedule="@daily", is_paused_upon_creation=True) as dag:

        @task(depends_on_past=True)
        async def load(ds=None):
            assert ds != "2025-01-01"

        load()
    async with open_site(sqlite_db, [dag]) as site:
        await site.rt.backfill("d", "2025-01-01", "2025-01-02")
        later, failed = [await site.rt.get_run("d", r.run_id) for r in await site.rt.list_runs()]
        assert (await failed.wait(PATIENCE)).state == "failed"
        await site.rt.delete_run("d", failed.run_id)
        assert (await later.wait(PATIENCE)).state == "success"
