"""What someone on call does, from the sign-in link to the fix."""

import re
from datetime import UTC, datetime

import pytest
from playwright.async_api import expect

from tests.runtime.web.browser.support import DAY, MARKUP
from tests.runtime.web.support import PATIENCE, part

on_every_site = pytest.mark.parametrize("visit", ["served", "mounted", "standby"], indirect=True)


@on_every_site
async def test_trigger_watch_and_fix_a_failure_in_three_clicks(visit, world):
    page = visit.page
    await visit.sign_in()
    assert page.url == f"{visit.url}/"
    await visit.follow("DAGs", ".menu")
    await visit.press("Trigger orders")
    await page.get_by_label("shop").select_option("south")
    await page.get_by_label("limit").fill("25")
    await page.get_by_label("rush").check()
    await page.get_by_text("Run options").click()
    await page.get_by_label("Run id").fill("night")
    await visit.confirm("Trigger")
    run = await visit.rt.get_run("orders", "night")
    assert run.conf == {"shop": "south", "limit": 25, "rush": True}

    fetch = page.locator(".node[title=fetch]")
    await expect(fetch).to_contain_text("Running")
    await fetch.click()
    await visit.sees("fetching south", ".log")
    world.gate.set()
    await visit.sees("the gate has opened", ".log")
    await expect(fetch).to_contain_text("Success")
    await expect(page.locator(".node[title=publish]")).to_contain_text("Upstream failed")
    await visit.follow("XComs")
    await visit.sees(str(2**63 - 1), ".panel-body")

    await visit.follow("Overview", ".menu")
    await page.get_by_role("link", name="Open log").click()
    await visit.sees("checking the rows", ".log")
    await visit.sees("ValueError: a row has no price", ".log")
    world.is_broken = False
    await visit.press("Clear task")
    await visit.sees("2 task instances will run again", "dialog")
    assert (await run.refresh()).state == "failed"
    await visit.confirm("Clear")
    await visit.sees("Success", ".title")

    await page.reload()
    await visit.follow("Attempts")
    await expect(page.locator(".panel tbody .badge")).to_have_text(["Success", "Failed"])
    await visit.follow("Try 1")
    await visit.sees("a row has no price", ".log")
    await visit.follow("Gantt")
    await expect(page.locator(".gantt-row", has_text="load.check").locator(".bar")).to_have_count(2)


@on_every_site
async def test_approve_a_waiting_task_and_walk_the_lineage(visit, world):
    page = visit.page
    world.gate.set()
    await visit.finished("orders", "day", logical_date=DAY)
    await visit.rt.trigger("report", logical_date=DAY)
    release = await visit.rt.trigger("release")
    await visit.sign_in("waiting")
    await visit.sees("Ship it?")
    await visit.press("Approve")
    await visit.sees("Version 2", "dialog")
    await visit.confirm("Approve")
    assert (await release.wait(PATIENCE)).state == "success"
    await expect(page.locator("main")).not_to_contain_text("Ship it?")

    await visit.follow("Lineage", ".menu")
    await page.get_by_label("DAG, dag.task or asset").fill("s3://lake/orders")
    await page.keyboard.press("Enter")
    await visit.sees("Project finance", ".panel")
    await visit.sees("grace", ".panel")
    await expect(page.locator(".node .name")).to_have_text(["s3://lake/orders", "orders", "report"])
    await visit.press("Tasks")
    await page.locator(".node[title='report.send']").click()
    await visit.sees("Nothing depends on it", ".panel")
    await page.locator(".node[title='report.wait']").click()
    await visit.follow("Cause")
    await page.locator(".panel a", has_text="a row has no price").click()
    await visit.sees("checking the rows", ".log")

    await page.go_back()
    await visit.follow("Impact")
    await expect(page.locator(".node[title='orders.publish']")).to_be_visible()
    await page.get_by_label("As of").fill("2001-01-01T00:00")
    await visit.sees("No answer", ".chart")
    await visit.follow("Back to now")
    await expect(page.locator(".node[title='orders.publish']")).to_be_visible()
    visit.forgive(404)


@on_every_site
async def test_markup_stays_text_on_every_page(visit):
    page, run_id = visit.page, f"{MARKUP}/?#%"
    await visit.rt.set_variable("greeting", MARKUP)
    run = await visit.rt.trigger("hostile", run_id=run_id, conf={"text": f"conf {MARKUP}"})

    async def shows(text, within="main"):
        await visit.sees(text, within)
        assert await page.locator(".injected").count() == 0

    await visit.sign_in(f"dags/hostile/runs/{part(run_id)}/tasks/echo?map_index=-1&try_number=1")
    await shows(run_id, "h1")
    await shows(f"ValueError: conf {MARKUP}", ".log")
    link = page.locator(".panel-summary a[target=_blank]")
    await expect(link).to_have_text(MARKUP)
    await expect(link).to_have_attribute("href", "https://example.com/job")
    for tab in ("XComs", "Rendered", "Attempts", "About"):
        await visit.follow(tab, ".panel")
        await visit.sees(tab, ".panel [aria-current]")
        await shows(MARKUP, ".panel-body")
    await visit.follow("Details")
    await shows(f"conf {MARKUP}", ".value")
    await visit.press("Trigger again")
    await shows(MARKUP, "dialog")
    await expect(page.get_by_label("text", exact=True)).to_have_value(f"conf {MARKUP}")
    await page.keyboard.press("Escape")

    await visit.follow("hostile", ".crumbs")
    await expect(page.locator(".grid")).to_be_visible()
    await visit.follow("Details")
    await shows(MARKUP, ".prose")
    await expect(page.locator(".prose a")).to_have_text(["good"])
    await expect(page.locator(".prose strong")).to_have_text("strong")
    await visit.follow("Source")
    await shows(MARKUP, ".source")
    for name in ("Overview", "DAGs", "Runs", "Waiting", "Variables", "Audit"):
        await visit.follow(name, ".menu")
        await visit.sees(name, "h1")
        await shows(MARKUP)
    await run.cancel()


async def test_mark_cancel_pause_and_backfill_each_show_a_preview_first(visit):
    page, rt = visit.page, visit.rt
    run = await rt.trigger("orders", run_id="..")
    await visit.sign_in("runs")
    await visit.follow("..")
    await page.locator(".node[title=publish]").click()
    await visit.sees("Why it waits", ".panel")
    await visit.press("Cancel run")
    await visit.sees("3 unfinished tasks will be cancelled", "dialog")
    await visit.confirm("Cancel the run")
    assert (await run.wait(PATIENCE)).state == "cancelled"
    await visit.press("Mark task")
    await visit.sees("1 task instance will be marked success", "dialog")
    await page.get_by_label("Upstream too").check()
    await visit.sees("3 task instances will be marked success", "dialog")
    await visit.confirm("Mark")
    await visit.sees("Success", ".title")

    await visit.follow("DAGs", ".menu")
    await visit.follow("daily")
    await visit.sees("No runs yet")
    await visit.press("Backfill")
    await page.get_by_label("From").fill("2020-01-01T00:00")  # In the DAG's zone, not the reader's.
    await page.get_by_label("To (").fill("2020-01-03T00:00")
    await visit.sees("3 dates", "dialog")
    await visit.sees("2020-01-01 00:00:00", "dialog")
    assert not await rt.list_runs("daily")
    await visit.confirm("Start the backfill")
    await visit.sees("3 success")
    assert (await rt.list_backfills())[0].since == datetime(2020, 1, 1, tzinfo=UTC)
    await visit.press("UTC", ".sidebar")
    await visit.sees("2020-01-01 00:00:00")

    await visit.press("Unpause")
    await visit.sees("Scheduled runs will start again", "dialog")
    await visit.confirm("Unpause")
    assert not (await rt.get_dag("daily")).paused
    await visit.press("Pause")
    await visit.sees("No scheduled run will start", "dialog")
    await visit.confirm("Pause")
    assert (await rt.get_dag("daily")).paused


async def test_a_token_signs_in_and_a_viewer_sees_no_controls(visit):
    page = visit.page
    await visit.rt.trigger("release", run_id="one")
    await page.goto(f"{visit.url}/dags/release/runs/one/tasks/ask")
    await page.get_by_label("Token").fill("wrong")
    await visit.press("Sign in")
    await visit.sees("expired or revoked", "form [role=alert]")
    await page.get_by_label("Token").fill(await visit.rt.create_token("vera", "viewer"))
    await visit.press("Sign in")
    await visit.sees("Ship it?", ".panel")
    controls = page.get_by_role(
        "button", name=re.compile(r"(Approve|Clear|Mark|Trigger|Pause|Add)\b")
    )
    await expect(controls).to_have_count(0)
    await expect(page.get_by_role("link", name="Variables")).to_have_count(0)
    for name in ("Overview", "DAGs", "Pools"):
        await visit.follow(name, ".menu")
        await visit.sees(name, "h1")
        await expect(controls).to_have_count(0)
    await visit.press("Sign out", ".sidebar")
    await visit.sees("Sign in", "h1")
    visit.forgive(401)


async def test_saving_a_variable_unedited_keeps_its_line_endings(visit):
    await visit.rt.set_variable("header", "a\r\nb", "As in\nhost=H password=P")
    await visit.sign_in("variables")
    await visit.press("Edit header")
    await visit.confirm("Save")
    await visit.sees("Saved header.", "body")
    (stored,) = await visit.rt.list_variables()
    assert (stored.value, stored.description) == ("a\r\nb", "As in\nhost=H password=P")


async def test_editing_keeps_the_secrets_that_a_form_cannot_show(visit):
    page, rt = visit.page, visit.rt
    await rt.set_connection("db", "postgres://etl:hunter-two@old:5432/dw?sslmode=require")
    await rt.set_variable("api_token", "very-secret")
    await visit.sign_in("connections")
    await visit.press("Edit db")
    await page.get_by_label("Host").fill("new")
    await visit.confirm("Save")
    await visit.sees("new:5432")
    stored = await rt.get_connection("db")
    assert (stored.password, "require" in stored.extra) == ("hunter-two", True)

    await visit.follow("Variables", ".menu")
    await visit.press("Edit api_token")
    await expect(page.get_by_label("Value")).to_have_value("")
    await page.keyboard.press("Escape")
    await visit.press("Delete api_token")
    await visit.confirm("Delete")
    await visit.sees("No variables")

    await visit.follow("Pools", ".menu")
    await visit.press("Add pool")
    await page.get_by_label("Name").fill("gpu")
    await page.get_by_label("Slots", exact=True).fill("2")
    await visit.confirm("Save")
    await visit.sees("0 of 2")
