"""Dialogs, headers and charts say what happened, and what will."""

import asyncio

import pytest
from playwright.async_api import expect

from runtime.sdk import DAG, CronTriggerTimetable, EmptyOperator, task
from tests.runtime.web.support import PATIENCE, held


class World:
    def __init__(self):
        self.broken = {1}

    def dags(self):
        with DAG("cluster") as cluster:

            @task
            async def stay():
                await asyncio.Event().wait()

            up = EmptyOperator(task_id="up")
            up >> stay() >> stay.override(task_id="down")().as_teardown(setups=up)
        with DAG("parts") as parts:

            @task
            async def part(number):
                if number in self.broken:
                    raise ValueError(f"part {number} broke")

            part.expand(number=[0, 1])
        schedule = CronTriggerTimetable("@daily", timezone="Europe/Berlin")
        with DAG("berlin", schedule=schedule, is_paused_upon_creation=True) as berlin:
            EmptyOperator(task_id="a")
        return [cluster, parts, berlin, held(asyncio.Event(), pool="gpu")]


@pytest.fixture
def world():
    return World()


async def test_a_second_cancel_says_that_it_kills_the_teardown(visit):
    await visit.rt.trigger("cluster", run_id="r")
    await visit.sign_in("dags/cluster/runs/r")
    await visit.press("Cancel run")
    await visit.sees("1 unfinished task will be cancelled", "dialog")
    await visit.confirm("Cancel the run")
    await visit.sees("The run is stopping", "body")
    await visit.press("Cancel run")
    await visit.sees("This kills 1 teardown", "dialog")
    await visit.confirm("Cancel the run")
    await visit.sees("The run is cancelled", "body")


async def test_an_earlier_try_keeps_its_bar_its_state_and_its_error(visit, world):
    run = await visit.finished("parts", "r")
    world.broken.clear()
    await visit.rt.clear("parts", "r", only_failed=True)
    await run.wait(PATIENCE)
    await visit.sign_in("dags/parts/runs/r/gantt?task=part&map_index=1&try_number=1")
    await expect(visit.page.locator(".bar.past[data-state=failed]")).to_have_count(1)
    await visit.sees("Failed", ".panel > header")
    await visit.sees("part 1 broke", ".panel-summary")
    await visit.follow("Show the latest")
    await visit.sees("Success", ".panel > header")

    await visit.press("Mark run…")
    await visit.sees("The run will be marked failed", "dialog")
    await visit.confirm("Mark")
    await visit.sees("Failed", "header.subject")
    await visit.sees("Success", ".panel > header")


async def test_a_backfill_takes_whole_days_of_its_dags_zone(visit):
    await visit.sign_in("dags/berlin")
    await visit.press("Backfill")
    await visit.sees("From (Europe/Berlin)", "dialog")
    await visit.sees("7 dates: 7 to create", "dialog")
    await expect(visit.page.locator("dialog li").first).to_contain_text("00:00:00")


async def test_a_missing_pool_is_shown_and_can_be_created(visit):
    await visit.rt.trigger("held")
    await visit.sign_in("pools")
    await visit.sees("Does not exist")
    await visit.press("Create gpu")
    await visit.confirm("Save")
    await visit.sees("3 of 8")
