"""The pages while things change under them, and with more data than fits."""

import itertools
import random

from playwright.async_api import expect

from tests.runtime.web.browser.support import DAY


async def test_a_live_update_keeps_focus_selection_and_a_half_filled_form(visit):
    page = visit.page
    await visit.sign_in("dags")
    await expect(page.locator("tbody tr")).to_have_count(6)
    await page.keyboard.press("/")
    await page.keyboard.type("wi")
    await expect(page.locator("tbody tr")).to_have_count(1)
    await visit.finished("wide", "one")
    await expect(page.locator(".strip [data-state=failed]")).to_have_count(1)
    await page.keyboard.type("de")
    await expect(page).to_have_url(f"{visit.url}/dags?search=wide")

    await page.locator("tbody .name").select_text()
    await visit.finished("wide", "two")
    await expect(page.locator(".strip [data-state=failed]")).to_have_count(2)
    assert await page.evaluate("getSelection().toString()") == "wide"

    await visit.press("Trigger wide")
    await page.get_by_label("Conf").fill('{"half": ')
    await visit.finished("wide", "three")
    await expect(page.locator(".strip [data-state=failed]")).to_have_count(3)
    await expect(page.get_by_label("Conf")).to_be_focused()
    await visit.press("Trigger", "dialog")
    await visit.sees("This is not valid JSON", "dialog")
    await expect(page.get_by_label("Conf")).to_have_value('{"half": ')


async def test_ten_tabs_all_stay_live(visit):
    await visit.sign_in("runs")
    tabs = [visit.page]
    for _ in range(9):
        tabs.append(await visit.new_tab())
        await tabs[-1].goto(f"{visit.url}/runs")
        await expect(tabs[-1].locator("main")).to_contain_text("No runs")
    await visit.rt.trigger("release", run_id="seen-by-all")
    for tab in tabs:
        await expect(tab.locator("main")).to_contain_text("seen-by-all")


async def test_a_mapped_task_is_paged_and_filtered_by_state(visit):
    page = visit.page
    await visit.finished("wide", "one")
    await visit.sign_in("dags/wide")
    await page.get_by_role("link", name="item · one · 1 failed, 119 success").click()
    indexes = page.locator(".panel tbody .name")
    await expect(indexes).to_have_text([str(index) for index in range(50)])
    await visit.follow("Next page")
    await expect(indexes).to_have_text([str(index) for index in range(50, 100)])
    await visit.follow("Failed 1")
    await expect(indexes).to_have_text(["110"])
    await indexes.click()
    await visit.sees("KeyError: 110", ".log")
    await visit.press("Clear task")
    await visit.sees("1 task instance will run again", "dialog")


async def test_groups_fold_and_the_grid_and_graph_obey_the_keyboard(visit, world):
    page = visit.page
    world.gate.set()
    await visit.finished("orders", "one", logical_date=DAY)
    await visit.sign_in("dags/orders")
    names = page.locator(".grid tbody th")
    await expect(names).to_have_text(["fetch", "load", "check", "publish"])
    await page.locator(".grid [tabindex='0']").focus()
    await page.keyboard.press("ArrowDown")
    await page.keyboard.press("Enter")
    await visit.sees("a row has no price", ".log")
    await visit.press("load")
    await expect(names).to_have_text(["fetch", "load", "publish"])

    await visit.follow("one", ".panel")
    await visit.press("load", ".canvas")
    await expect(page.locator(".node.group")).to_have_attribute("data-state", "failed")
    await page.get_by_label("Find a task").fill("check")
    check = page.locator(".node[title='load.check']")
    await expect(check).to_be_in_viewport()
    before = await check.bounding_box()
    await page.locator(".canvas").press("ArrowRight")
    assert (await check.bounding_box())["x"] < before["x"]
    await page.locator(".canvas").press("+")
    assert (await check.bounding_box())["width"] > before["width"]


LAY_OUT = """async ([children, edges]) => {
    const { layOut } = await import(new URL("static/graph/layout.js", document.baseURI));
    const { boxes } = layOut(children, edges);
    return Object.fromEntries(boxes.map((b) => [b.id, [b.x, b.y, b.x + b.width, b.y + b.height]]));
}"""


async def test_a_layout_of_2000_tasks_has_no_overlap_and_its_edges_point_right(visit):
    pick = random.Random(8)
    ids = [f"t{number}" for number in range(2000)]
    boxes = [{"id": name, "width": pick.randint(140, 280), "height": 48} for name in ids]
    groups = [{"id": f"g{n}", "children": boxes[n : n + 20]} for n in range(0, 1000, 20)]
    pairs = {(ids[pick.randrange(max(0, n - 90), n)], ids[n]) for n in [*range(1, 2000)] * 2}
    edges = [{"from": up, "to": down} for up, down in sorted(pairs)]
    await visit.sign_in()
    places = await visit.page.evaluate(LAY_OUT, [groups + boxes[1000:], edges])

    assert all(places[up][2] < places[down][0] for up, down in pairs)
    for group in groups:
        left, top, right, bottom = places[group["id"]]
        inner = [places[box["id"]] for box in group["children"]]
        assert all(left < a and top < b and c < right and d < bottom for a, b, c, d in inner)
    for one, other in itertools.combinations(sorted(places[name] for name in ids), 2):
        assert one[2] <= other[0] or one[3] <= other[1] or other[3] <= one[1]
