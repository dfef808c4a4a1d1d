"""The charts of the past show the figures of a history whose answers are known."""

import os
from datetime import UTC, datetime

import pytest
from playwright.async_api import expect

from tests.runtime.history.known import DAYS, PATTERN, etl, make_history
from tests.runtime.web.browser.support import World


class Known(World):
    def dags(self):
        return [etl(is_slower=True)]


@pytest.fixture
def world():
    return Known()


@pytest.fixture
async def settings(site_db):
    return {"clock": await make_history(site_db)}


@pytest.fixture
def site_db(request):
    is_standby = os.environ.get("BROWSER_SITE") == "standby"
    return request.getfixturevalue("postgres_db" if is_standby else "sqlite_db")


async def sizes(parts, side, whole, scale):
    """What each part stands for, going by how large it is drawn."""
    full = (await whole.bounding_box())[side]
    return [round(scale * (await part.bounding_box())[side] / full) for part in await parts.all()]


async def test_the_charts_show_the_known_figures(visit):
    page = visit.page
    await page.clock.set_fixed_time(datetime(2030, 3, 10, 21, tzinfo=UTC))
    await visit.rt.session.clock.advance_to("2030-03-15T00:00:00Z")
    await visit.sign_in("history")

    slowest = page.get_by_role("region", name="Slowest")
    await expect(slowest.locator("strong")).to_have_text(["1m 12s", "25s", "10s", "5s"])
    meters = slowest.locator(".meter")
    assert await sizes(meters.locator("span"), "width", meters.first, 72) == [72, 25, 10, 5]
    retried = page.get_by_role("region", name="Most retried").get_by_role("link")
    await expect(retried).to_have_text(["etl · check5in 10 instances, 25s lost"])
    slower = page.get_by_role("region", name="Newly slower").get_by_role("link")
    await expect(slower).to_have_text(["etl · load+1mfrom 1m to 2m"])
    groups = page.locator(".failure-group summary")
    await expect(groups.locator("strong")).to_have_text(["5", "1"])
    await groups.filter(has_text=PATTERN).press("Enter")
    await page.locator("details[open] a time").click()
    await visit.sees("This is try 1")
    await visit.sees("Order 10010 is missing")
    await page.go_back()

    await slower.click()
    took = page.get_by_role("group", name="Duration in each run")
    await expect(took.get_by_role("link")).to_have_count(len(DAYS))
    await expect(page.locator(".scale span:first-child")).to_have_text(["2m", "15s"])
    assert await sizes(took.locator(".height"), "height", took, 120) == pytest.approx(
        [60] * 8 + [120] * 2, abs=1
    )
    waited = page.get_by_role("group", name="Wait in each run")
    assert await sizes(waited.locator(".height"), "height", waited, 15) == [15] * 10
    await page.get_by_text("The figures as a table").click()
    await expect(page.locator("td[data-label=Took]")).to_have_text(["2m"] * 2 + ["1m"] * 8)
    await page.get_by_label("Task", exact=True).focus()
    for key in ("Tab", "ArrowLeft"):
        await page.keyboard.press(key)
    await expect(took.locator(".deployed")).to_be_focused()
    await expect(took.locator(".deployed")).to_have_accessible_name(
        "day9: Success, took 2m, waited 15s; the first run of Version 2"
    )
    await page.keyboard.press("Enter")
    await expect(page).to_have_url(f"{visit.url}/dags/etl/runs/day9/tasks/load")

    # At 20:00 UTC it is the next day in Tokyo, where the browser is.
    await page.goto(f"{visit.url}/dags/etl/calendar")
    failed = page.locator("a.day[data-state=failed]")
    await expect(failed).to_have_accessible_name("2030-03-07: 1 failed")
    await expect(page.locator("a.day")).to_have_text([str(day + 1) for day in DAYS])
    await visit.press("UTC", "aside")
    await expect(failed).to_have_accessible_name("2030-03-06: 1 failed")
    await page.locator("a.day[tabindex='0']").focus()
    for key in ("ArrowUp", "ArrowLeft", "Enter"):
        await page.keyboard.press(key)
    await visit.follow("day2")

    await visit.follow("Critical path")
    await expect(page.locator(".path-step > .sub")).to_have_text(
        [
            "Running 10s",
            "Waiting 15s · Running 1m · in the pool warehouse",
            "Failed try 5s · Between tries 30s · Running 5s",
        ]
    )
    track = page.locator(".track").first
    assert await sizes(page.locator(".bar"), "width", track, 125) == [10, 15, 60, 5, 30, 5]
