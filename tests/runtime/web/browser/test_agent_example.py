"""The agent example, as its README runs it, with its service killed twice under an open page."""

from pathlib import Path

import httpx
from playwright.async_api import expect

from runtime import Client
from tests.support import eventually
from tests.support.services import Uvicorn

EXAMPLE = Path(__file__).parents[4] / "examples" / "agent"
LINES = [
    "Let me look.",
    "It can be refunded.",
    "Refund 42.00 on a1?",
    "Approved.",
    "Your money is on its way.",
]


async def test_a_chat_goes_on_across_kills_and_pays_once(browser, sqlite_db):
    with (
        Uvicorn("services:app", EXAMPLE, THINKING_SECONDS="0.5") as services,
        Uvicorn("app:app", EXAMPLE, RUNTIME_DB=sqlite_db, SERVICES_URL=services.url) as app,
    ):
        async with (
            await browser.new_context() as context,
            httpx.AsyncClient(base_url=services.url, trust_env=False, timeout=60) as http,
            Client(sqlite_db) as client,
        ):

            async def model_calls():
                return (await http.get("/bill")).json()["model_calls"]

            async def is_at_the_last_call():
                return 5 in await model_calls()

            page = await context.new_page()
            await page.goto(app.url)
            await page.get_by_role("button", name="Send").click()
            await expect(page.locator("li")).to_have_text(LINES[:3])
            await eventually(client.list_waiting)
            app.kill()
            app.start()
            await page.get_by_role("button", name="Approve").click()
            await eventually(is_at_the_last_call)
            app.kill()
            app.start()
            await expect(page.get_by_role("status")).to_have_text("The chat has ended: success.")
            await expect(page.locator("li")).to_have_text(LINES)
            assert await model_calls() in ([1, 3, 5], [1, 3, 5, 5])  # The last may be cut off.
            assert (await http.get("/bill")).json()["refunds"] == [4200]
