"""An address gives the same view, things are in reach, and the pages recover from an outage."""

import pytest
from playwright.async_api import expect

from runtime.sdk import DAG, TaskGroup, task
from tests.runtime.web.browser.support import DAY, World

PHONE = {"width": 390, "height": 700}
LONG = "copy_the_orders_of_all_customers_into_the_warehouse_for_"


def tall():
    with DAG("tall") as dag:
        for group in "abc":
            with TaskGroup(group):
                for number in range(60):

                    @task(task_id=f"{LONG}{number:02}")
                    async def step(ti=None):
                        if ti.task_id == f"c.{LONG}59":
                            raise ValueError("the last one fails")

                    step()
    return dag


class TallWorld(World):
    def dags(self):
        return [tall()]


@pytest.mark.parametrize("world", [TallWorld()], ids=["tall"])
async def test_a_shared_address_has_the_same_groups_open_and_the_cell_in_sight(visit):
    await visit.finished("tall", "one")
    await visit.sign_in("dags/tall")
    await visit.press("c")
    await visit.press("a")
    await visit.press("Failed")
    await visit.page.locator(".grid tbody a[data-state=failed]").click()
    await visit.sees("the last one fails", ".log")
    await visit.press("All")

    other = await visit.new_tab()
    await other.goto(visit.page.url)
    await expect(other.locator(".grid [aria-expanded=true]")).to_have_text(["a", "c"])
    await expect(other.locator(".grid [aria-current]")).to_be_in_viewport()
    name = other.locator(".grid tr:has([aria-current]) .middle")
    await expect(name).to_have_text(f"{LONG}59")
    assert await name.evaluate("n => n.firstChild.scrollWidth > n.firstChild.clientWidth")
    assert "for_59" in await name.evaluate("n => getComputedStyle(n, '::after').content")

    await other.goto(f"{visit.url}/dags/tall/graph")
    await other.locator(".node.group[title=b]").click()
    await other.reload()
    await expect(other.locator(".cluster")).to_have_text(["b"])


async def test_on_a_phone_all_is_in_reach_and_each_page_has_its_own_scroll_position(visit):
    page = visit.page
    await page.set_viewport_size(PHONE)
    for number in range(20):
        await visit.rt.set_variable(f"{LONG}{number}", "text " * 30, "words " * 30)
    await visit.sign_in("variables")
    for control in (*await page.locator(".menu a").all(), page.get_by_text("Delete").first):
        await expect(control).to_be_in_viewport(ratio=1)

    await page.evaluate("scrollTo(0, 400)")
    await page.locator(".menu").get_by_text("Audit").dispatch_event("click")
    await visit.sees("set variable")
    assert await page.evaluate("scrollY") == 0
    await page.go_back()
    await visit.sees("Variables", "h1")
    assert await page.evaluate("scrollY") == 400

    await page.goto(f"{visit.url}/dags/daily/runs")
    await expect(page.get_by_role("button", name="Cancelled")).to_be_in_viewport(ratio=1)
    await visit.press("Backfill")
    assert (await page.get_by_label("From").bounding_box())["width"] > 220


async def test_the_first_load_and_a_dialog_recover_when_the_server_is_back(visit):
    page = visit.page

    async def away():
        await page.route("**/api/v1/**", lambda route: route.fulfill(status=503))

    await away()
    link = await visit.rt.create_sign_in_link(visit.url)
    await page.goto(link.replace("/#", "/dags/orders#"))
    await visit.sees("503")
    await page.unroute_all()
    await visit.press("Try again")
    await visit.sees("No runs yet")

    await away()
    await visit.press("Pause")
    await visit.sees("503", "dialog")
    await page.unroute_all()
    await visit.confirm("Pause")
    await visit.sees("Paused")

    await page.goto(f"{visit.url}/dags/orders/runs/none")
    await expect(page.locator(".empty p")).to_have_text("DAG 'orders' has no run 'none'.")
    visit.forgive(503)
    visit.forgive(404)


async def test_a_waiting_sensor_leads_to_the_cause_and_any_run_can_be_asked_about(visit, world):
    world.gate.set()
    await visit.finished("orders", "bad", logical_date=DAY)
    world.is_broken = False
    await visit.finished("orders", "good")
    await visit.rt.trigger("report", run_id="late", logical_date=DAY)
    await visit.sign_in("dags/report/runs/late/tasks/wait")
    await visit.follow("Find the cause")
    await visit.sees("a row has no price", ".panel")

    await visit.page.goto(f"{visit.url}/lineage?target=orders&question=cause")
    await visit.sees("Nothing went wrong", ".panel")
    await visit.page.get_by_label("Run", exact=True).select_option("bad")
    await visit.sees("a row has no price", ".panel")
