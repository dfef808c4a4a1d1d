"""Searching logs, writing notes, and changing many runs on the pages."""

import logging

import pytest
from playwright.async_api import expect

from runtime.sdk import DAG, task
from tests.runtime.web.browser.support import MARKUP, World


class Talkative(World):
    def dags(self):
        with DAG("long") as dag:

            @task
            async def talk():
                lines = (f"{MARKUP} 100% Über" if n == 700 else f"row {n}" for n in range(12_000))
                logging.getLogger("pages").info("\n".join(lines))

            talk()
        return [dag, self.orders()]


@pytest.fixture
def world():
    (made := Talkative()).gate.set()
    return made


async def test_a_hit_leads_to_its_line_far_from_the_end_of_a_log(visit):
    page = visit.page
    await (await visit.rt.trigger("long")).wait()
    await visit.sign_in("logs")
    await page.get_by_label("Search the logs").fill("row 1")
    await expect(page.locator(".hit")).to_have_count(50)
    await visit.press("Show more")
    await expect(page.locator(".hit")).to_have_count(100)
    await page.get_by_label("Search the logs").fill("0% üBER")
    await expect(page.locator(".hit mark")).to_have_text(["0% Über"])
    await page.locator(".hit-line").click()
    chosen = page.locator(".line[aria-current]")
    await expect(chosen).to_have_text(f"{MARKUP} 100% Über")
    await expect(chosen).to_be_in_viewport()


async def test_a_note_is_not_written_over_one_that_was_not_seen(visit):
    page, rt = visit.page, visit.rt
    run = await (await rt.trigger("orders", run_id="r")).wait()
    await visit.sign_in("dags/orders/runs/r/tasks/fetch")
    await visit.press("Note on the task")
    await page.get_by_role("dialog").get_by_label("Note").fill(MARKUP)
    await rt.set_note("orders", "r", "theirs", task_id="fetch")
    await page.get_by_role("button", name="Save").click()
    await visit.sees("Someone changed this to: theirs", "dialog")
    visit.forgive(412)
    await visit.confirm("Save")
    await expect(page.locator(".note-text")).to_have_text(MARKUP)
    assert (await run.task("fetch")).user_note.text == MARKUP


async def test_runs_are_marked_from_a_list_and_cleared_by_their_state(visit, world):
    page, rt = visit.page, visit.rt
    for name in "abc":
        await (await rt.trigger("orders", run_id=name)).wait()
    await visit.sign_in("dags/orders/runs")
    for name in "ab":
        await page.get_by_label(f"Select {name}", exact=True).check()
    await visit.press("Mark 2 runs…")
    await visit.sees("2 runs will be marked success", "dialog")
    await page.get_by_role("dialog").get_by_label("Note").fill("sent by hand")
    await visit.confirm("Mark")
    await expect(page.get_by_role("cell", name="sent by hand")).to_have_count(2)
    world.is_broken = False
    await visit.press("Clear runs…")
    await visit.sees("1 run will be cleared", "dialog")
    await visit.confirm("Clear")
    assert (await (await rt.get_run("orders", "c")).wait()).state == "success"


async def test_tables_with_long_names_errors_and_notes_fit_a_laptop(visit):
    page, rt, name = visit.page, visit.rt, "orders_of_all_shops_for_the_daily_report"
    words = "the supplier sent no prices, and did not answer in time " * 3
    with DAG(name, tags=["sales", "emea", "daily"], description=words) as dag:

        @task
        async def load():
            raise OSError(words)

        load()
    await rt.deploy(dag)
    run = await rt.trigger(name, key="customer-4711-north")
    await run.wait()
    await rt.set_note(name, run.run_id, text=words)
    await rt.set_schedule(name, name, "0 0 29 2 *", key=name, timezone="America/Los_Angeles")
    await rt.set_connection(name, f"postgres://reporting@{name}.internal.example:5432/reporting")
    await page.set_viewport_size({"width": 1280, "height": 800})
    await visit.sign_in()
    for address in "dags", "schedules", "connections", "audit", f"dags/{name}/runs", "runs":
        await page.goto(f"{visit.url}/{address}")
        frame = page.locator(".scroll:has(> .table)")
        assert await frame.evaluate("f => f.scrollWidth <= f.clientWidth"), address
    await expect(frame.locator(".error-text")).to_be_in_viewport(ratio=1)
    await expect(frame.locator(".sub .clip")).to_have_text(words)
