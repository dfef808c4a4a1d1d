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
