"""The pages tell versions apart, and say what a move or a broken file means."""

import pytest
from playwright.async_api import expect

from tests.runtime.loading.support import until, write
from tests.runtime.loading.test_git import commit
from tests.runtime.loading.test_stored_code import deployed, flow, waiting
from tests.runtime.web.browser.support import World

FOLLOWS = "disable_bundle_versioning=True"


class Folder(World):
    def __init__(self, path):
        self.path = path
        flow(
            path,
            "return 1",
            more="BashOperator(task_id='old', bash_command=':')",
            arguments=FOLLOWS,
        )
        self.commit = commit(path)

    def dags(self):
        return [self.path]


@pytest.fixture
def world(tmp_path):
    return Folder(tmp_path / "dags")


async def test_a_held_run_is_found_compared_and_upgraded(visit, world):
    page, rt = visit.page, visit.rt
    run = await waiting(rt, run_id="a")
    flow(
        world.path,
        "return 2",
        more="BashOperator(task_id='new', bash_command=':')",
        arguments=FOLLOWS,
    )
    await deployed(rt, 2)
    await rt.signal("go", dag_id="flow", run_id="a")
    await visit.sign_in()
    await page.get_by_role("link", name="old is held").click()
    await visit.sees("old is held. Its run is of version 1")
    await visit.sees(world.commit[:8])
    await visit.follow("Source of version 1")
    await visit.sees("def plain(): return 1")
    await visit.follow("Graph of this version")
    await visit.sees("(the newest is 2)")
    await page.goto(f"{visit.url}/dags/flow/source")
    await page.get_by_label("Compare").select_option("1")
    await expect(page.locator(".diff .added").first).to_contain_text("return 2")

    write(world.path / "flow.py", "import runtime.sdk\n1 / 0")
    await until(rt.list_load_errors)
    await visit.sees("flow.py:2 does not load")
    await page.goto(f"{visit.url}/dags/flow/runs/a")
    await visit.press("Clear run")
    await visit.sees("ZeroDivisionError", "dialog")
    await visit.sees("a will move from version 1 to 2", "dialog")
    await visit.press("Close", "dialog")
    await visit.press("Upgrade run")
    await expect(page.locator("dialog dd").first).to_have_text("new")
    await visit.confirm("Upgrade")
    assert (await run.wait(60)).state == "success"
