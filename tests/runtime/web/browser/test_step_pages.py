"""A durable task on the pages: its steps, its questions and its children."""

import pytest
from playwright.async_api import expect

from runtime.sdk import DAG, durable, step, task
from tests.runtime.web.browser.support import MARKUP
from tests.runtime.web.support import PATIENCE


class Trip:
    def __init__(self):
        self.ran = []

    def dags(self):
        @step
        async def search(page):
            self.ran.append(page)
            return {"hotels": [MARKUP, "Hotel Avenida Palace"], "api_key": "hunter22"}

        with DAG("trip") as trip:

            @task
            async def agent(dag_run):
                for page in range(dag_run.conf.get("pages", 2)):
                    await search(page)
                await durable.call("booking")
                await durable.emit(f"Which city? {MARKUP}")
                city = await durable.receive("city", timeout=86400)
                await durable.emit({"nights": "How many?"})
                return [city, await durable.receive("nights")]

            agent()
        with DAG("booking") as booking:
            task(lambda: None, task_id="book", executor="thread")()
        return [trip, booking]


@pytest.fixture
def world():
    return Trip()


async def test_questions_are_answered_under_waiting_and_on_the_tasks_page_once(visit):
    page, run = visit.page, await visit.rt.trigger("trip", run_id="r")
    await visit.sign_in("waiting")
    await visit.sees("The signal 'city', until")
    await visit.press("Answer…")
    await visit.sees(f"Which city? {MARKUP}", "dialog")
    await page.get_by_label("Answer", exact=True).fill("Lisbon")
    await visit.confirm("Send the answer")
    await visit.sees("The signal 'nights'")
    await visit.follow("agent")
    await visit.sees("How many?")
    await visit.press("Answer…")
    await page.get_by_label("Answer", exact=True).fill("3")
    await run.answer("agent", 2)
    assert await (await run.wait(PATIENCE)).xcom("agent") == ["Lisbon", 2]
    await visit.press("Send the answer", "dialog")
    await expect(page.locator("dialog .notice")).to_be_visible()
    assert [each.payload for each in await visit.rt.list_signals("nights")] == [2]
    visit.forgive(412)


async def test_steps_are_paged_and_redone_and_children_lead_back_to_their_parent(visit, world):
    page = visit.page
    await visit.rt.trigger("trip", run_id="r", conf={"pages": 52})
    await visit.sign_in("dags/trip/runs/r/tasks/agent")
    await visit.sees("Which city?")
    await visit.follow("Steps")
    await expect(page.locator("tbody tr")).to_have_count(50)
    await visit.follow("Next page")
    await expect(page.locator("tbody tr")).to_have_count(5)
    await page.locator("tbody summary").first.click()
    await visit.sees('"api_key": "***"', "tbody")
    assert await page.locator(".injected").count() == 0
    await page.get_by_role("button", name="Run again from search").last.click()
    await visit.confirm("Clear")
    await visit.follow("Children", "nav[aria-label=Run]")
    await expect(page.locator("tbody tr")).to_have_count(2)
    assert world.ran == [*range(52), 51]
    await page.locator("tbody a.id").last.click()
    await visit.follow("trip · agent")
    await visit.follow("Children", "nav[aria-label=Task]")
    await visit.sees("booking", "tbody")
