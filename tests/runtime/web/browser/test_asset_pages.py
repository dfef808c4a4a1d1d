"""A stale asset on the overview, and its page with the calendar and Repair."""

from datetime import timedelta

import pytest
from playwright.async_api import expect

from runtime.sdk import Asset, PartitionedAssetTimetable
from runtime.testing import VirtualClock
from tests.runtime.lineage.test_asset_page import DAY, clean, daily, producer, raw


class Lake:
    def dags(self):
        bounded = Asset(clean.uri, fresh_within=timedelta(hours=30))
        return [
            producer(raw, daily()),
            producer(bounded, PartitionedAssetTimetable(assets=raw), {"2030-01-03"}),
        ]


@pytest.fixture
def world():
    return Lake()


@pytest.fixture
def settings():
    return {"clock": VirtualClock("2030-01-01T12:00:00Z")}


async def test_from_the_overview_to_a_repaired_day(visit):
    page, rt, clock = visit.page, visit.rt, visit.rt.session.clock
    await clock.advance(3 * DAY)
    await rt.pause("*")
    await clock.advance(2 * DAY)
    await rt.emit_asset_event(raw.uri, partition_key="2030-01-02")
    await visit.sign_in()
    await page.get_by_role("link", name=f"{clean.uri} is too old").click()
    await expect(page.get_by_role("region", name="Freshness")).to_contain_text("clean is paused.")
    await expect(page.get_by_role("region", name="Made by")).to_contain_text("clean / write")
    for day, state in enumerate(["stale", "failed", "present", "missing"], 2):
        await expect(page.get_by_role("link", name=f"2030-01-0{day}: {state}")).to_be_visible()

    await visit.follow("2030-01-02: stale")
    await expect(page.locator("table.table tbody tr")).to_have_count(1)
    await visit.sees(f"the partition 2030-01-02 of {raw.uri}")
    await visit.press("Repair")
    await visit.sees("1 run will be run again.", "dialog")
    await visit.confirm("Start the repair")
    await clock.advance(60)
    await page.goto(f"{visit.url}/assets?uri={clean.uri}")
    await expect(page.get_by_role("link", name="2030-01-02: present")).to_be_visible()
    await visit.follow("Events")
    await expect(page.locator("table.table tbody tr")).to_have_count(3)


async def test_hours_months_and_other_keys(visit):
    page = visit.page
    for uri, keys in {
        "hours": ["2029-06-30T23", "2029-12-30T05"],
        "months": ["2029-10", "2029-12"],
        "shops": ["<b>north</b>", "south"],
    }.items():
        for key in keys:
            await visit.rt.emit_asset_event(uri, partition_key=key)
    await visit.sign_in("assets?uri=hours")
    await visit.follow("2029-12-30: 23 missing, 1 present")
    await expect(page.locator("table.table tbody tr")).to_have_count(24)
    for month in ("October 2029", "July 2029"):
        await visit.follow("Earlier")
        await visit.sees(month)
    await page.goto(f"{visit.url}/assets?uri=months")
    await expect(page.get_by_role("link", name="2029-11-01: missing")).to_have_text("Nov")
    await page.goto(f"{visit.url}/assets?uri=shops")
    await visit.sees("<b>north</b>")
    await expect(page.get_by_role("region", name="Calendar")).to_have_count(0)
