"""A run says that it is stale, and its repair shows among the backfills."""

import asyncio

import pytest
from playwright.async_api import expect

from runtime.sdk import DAG, EmptyOperator, ExternalTaskSensor, task
from tests.runtime.web.support import PATIENCE


class World:
    def __init__(self):
        self.gate = asyncio.Event()

    def dags(self):
        with DAG("orders") as orders:
            EmptyOperator(task_id="load")
        with DAG("books") as books:

            @task
            async def close():
                await self.gate.wait()

            ExternalTaskSensor(task_id="wait", external_dag_id="orders") >> close()
        with DAG("board") as board:
            ExternalTaskSensor(task_id="wait", external_dag_id="books")
        return [orders, books, board]


@pytest.fixture
def world():
    return World()


async def test_a_stale_run_says_why_and_is_repaired_from_its_page(visit, world):
    world.gate.set()
    for dag_id in ("orders", "books", "board"):
        await visit.finished(dag_id, "january", logical_date="2024-01-31")
    world.gate.clear()
    await visit.rt.clear("orders", "january")
    await (await visit.rt.get_run("orders", "january")).wait(PATIENCE)

    await visit.sign_in("dags/board/runs/january")
    await visit.sees("This run is stale. It consumed run january of books, which is stale.")
    await visit.press("Repair")
    await visit.sees("2 runs will be run again.", "dialog")
    await visit.confirm("Start the repair")
    await visit.sees("1 running")
    await visit.press("Cancel")
    await visit.confirm("Cancel the repair")
    await visit.sees("2 cancelled")

    world.gate.set()
    await visit.press("Repair what is stale")
    await visit.sees("2 runs will be run again.", "dialog")
    await visit.confirm("Start the repair")
    await visit.follow("2 success")
    await expect(visit.page.locator("main tbody tr")).to_have_count(2)
