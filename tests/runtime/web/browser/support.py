"""DAGs for the pages to show, and a browser's visit to them."""

import asyncio
import logging
from datetime import UTC, datetime

from playwright.async_api import expect

from runtime.sdk import (
    DAG,
    ApprovalOperator,
    Asset,
    EmptyOperator,
    ExternalTaskSensor,
    Param,
    TaskGroup,
    task,
)
from tests.runtime.web.support import PATIENCE, daily, release

MARKUP = "<img src=x onerror=alert(1) class=injected><b class=injected>bold</b>"
ORDERS = Asset("s3://lake/orders")
DAY = datetime(2024, 1, 1, tzinfo=UTC)

log = logging.getLogger("pages")


class World:
    """What the DAGs' tasks depend on, for a test to change."""

    def __init__(self):
        self.gate = asyncio.Event()
        self.is_broken = True

    def dags(self):
        return [self.orders(), report(), release(), daily(), hostile(), wide()]

    def orders(self):
        params = {
            "shop": Param("north", enum=["north", "south"]),
            "limit": Param(10, type="integer", minimum=1),
            "rush": Param(False, type="boolean"),
            "items": Param(["tea"], type="array"),
            "api_key": Param("default-key-123", type="string"),
        }
        with DAG("orders", params=params, tags=["sales"], project="sales") as dag:

            @task
            async def fetch(params=None):
                log.warning("fetching %s", params["shop"])
                await self.gate.wait()
                log.warning("the gate has opened")
                return 2**63 - 1

            @task
            async def check():
                log.warning("checking the rows")
                if self.is_broken:
                    raise ValueError("a row has no price")

            @task(outlets=[ORDERS])
            async def publish():
                pass

            fetched = fetch()
            with TaskGroup("load"):
                checked = check()
            fetched >> checked >> publish()
        return dag


def report():
    with DAG("report", project="finance", default_args={"owner": "grace"}) as dag:
        wait = ExternalTaskSensor(
            task_id="wait", external_dag_id="orders", external_task_id="publish"
        )
        wait >> EmptyOperator(task_id="send", inlets=[ORDERS])
    return dag


def hostile():
    doc = f"# Title\n\n{MARKUP} **strong** [bad](javascript:alert(1)) [good](https://example.com)"
    params = {"text": Param(MARKUP, type="string", description=MARKUP)}
    with DAG("hostile", doc_md=doc, description=MARKUP, tags=[MARKUP], params=params) as dag:

        @task(doc_md=MARKUP)
        async def echo(text, ti=None):
            log.warning(text)
            await ti.axcom_push(MARKUP, text)
            await ti.axcom_push(f"_link_{MARKUP}", "https://example.com/job")
            await ti.axcom_push("_link_script", "javascript:alert(1)")
            raise ValueError(text)

        echo("{{ params.text }}")
        ApprovalOperator(task_id="ask", subject=MARKUP, body=MARKUP)
    return dag


def wide():
    with DAG("wide") as dag:

        @task
        async def item(number):
            if number == 110:
                raise KeyError(number)
            return number

        item.expand(number=list(range(120)))
    return dag


class Visit:
    def __init__(self, rt, url, context):
        self.rt, self.url, self.context = rt, url, context
        self.problems = []

    async def new_tab(self):
        page = await self.context.new_page()
        page.on("pageerror", lambda error: self.problems.append(str(error)))
        page.on("dialog", lambda dialog: self.problems.append(f"alert: {dialog.message}"))
        page.on("console", lambda line: line.type == "error" and self.problems.append(line.text))
        return page

    async def sign_in(self, address="", role="admin"):
        _, _, fragment = (await self.rt.create_sign_in_link(self.url, role)).partition("#")
        await self.page.goto(f"{self.url}/{address}#{fragment}")
        await expect(self.page.get_by_text("Live", exact=True)).to_be_visible()

    async def follow(self, name, within="main"):
        await self.page.locator(within).get_by_role("link", name=name, exact=True).click()

    async def press(self, name, within="main"):
        await self.page.locator(within).get_by_role("button", name=name, exact=True).click()

    async def confirm(self, verb):
        await self.press(verb, "dialog")
        await expect(self.page.locator("dialog")).to_have_count(0)

    async def sees(self, text, within="main"):
        await expect(self.page.locator(within)).to_contain_text(text)

    async def finished(self, dag_id, run_id, **options):
        run = await self.rt.trigger(dag_id, run_id=run_id, **options)
        return await run.wait(PATIENCE)

    def forgive(self, status):
        """Chromium reports every refused request in its console."""
        self.problems[:] = [text for text in self.problems if f"status of {status}" not in text]
