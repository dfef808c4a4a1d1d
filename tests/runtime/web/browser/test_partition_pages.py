"""Keys are posted, triggered and backfilled from the pages, which say what the others wait for."""

import pytest

from runtime.sdk import DAG, Asset, EmptyOperator, PartitionedAssetTimetable
from tests.runtime.web.browser.support import World
from tests.support import eventually


class Partitions(World):
    def dags(self):
        both = PartitionedAssetTimetable(assets=Asset("orders") & Asset("rates"))
        with DAG("revenue", schedule=both) as revenue:
            EmptyOperator(task_id="convert")
        return [revenue]


@pytest.fixture
def world():
    return Partitions()


async def test_keys_go_from_the_forms_to_their_runs(visit):
    page, rt = visit.page, visit.rt
    await visit.sign_in("assets?uri=orders")
    await visit.press("Record an event")
    await page.get_by_label("Partition", exact=True).fill("<b>eu</b>")
    await visit.confirm("Record")
    await eventually(lambda: rt.list_pending_keys("revenue"))
    await visit.page.goto(f"{visit.url}/dags/revenue/pending")
    await visit.sees("<b>eu</b>")
    await visit.sees("It waits for rates.")

    await visit.press("Backfill")
    await page.get_by_label("Or these partitions").fill("us\napac")
    await visit.sees("2 to create", "dialog")
    await visit.confirm("Start the backfill")
    await visit.press("Trigger")
    await page.get_by_label("Partition", exact=True).fill("<b>eu</b>")
    await visit.confirm("Trigger")
    await visit.page.goto(f"{visit.url}/dags/revenue/runs")
    await visit.sees("apac")
    assert [run.partition_key for run in await rt.list_runs()] == ["<b>eu</b>", "apac", "us"]
    assert not await rt.list_pending_keys("revenue")
    visit.forgive(400)  # The backfill's first preview was of a span, and these keys are not times.
