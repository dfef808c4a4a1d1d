"""Asset events that come while their consumer's file is away."""

from datetime import timedelta

import pytest

from runtime.queries.records import when
from tests.support import eventually

CONSUMER = """
from runtime.sdk import DAG, Asset, task

orders = Asset(name="orders", uri="s3://shop/orders")
with DAG("consumer", schedule=[orders]):
    @task
    async def use(triggering_asset_events):
        return [event.extra["n"] for event in triggering_asset_events[orders]]
    use()
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags/other.py").write_text("from runtime.sdk import DAG\ndag = DAG('other')")
    (tmp_path / "dags/consumer.py").write_text(CONSUMER)
    return tmp_path / "dags/consumer.py"


async def remove(rt, file):
    async def is_retired():
        return (await rt.get_dag("consumer")).retired

    await rt.loaded()
    file.unlink()
    await eventually(is_retired)


async def consumed_once_it_is_back(rt, file):
    file.write_text(CONSUMER)
    await eventually(lambda: rt.list_runs("consumer"))
    (view,) = await rt.list_runs("consumer")
    return await (await (await rt.get_run("consumer", view.run_id)).wait(60)).xcom("use")


async def test_events_wait_for_a_consumer_whose_file_is_away(start, clock, file):
    async with start(file.parent) as rt:
        await remove(rt, file)
        await rt.emit_asset_event("orders", {"n": 1})
    async with start(file.parent) as rt:
        await rt.loaded()
        await rt.emit_asset_event("orders", {"n": 2})
        await rt.clean(when(clock.now()))
        assert await consumed_once_it_is_back(rt, file) == [1, 2]


async def test_cleaning_lets_go_of_the_events_of_a_consumer_that_is_long_gone(start, clock, file):
    async with start(file.parent) as rt:
        await remove(rt, file)
        await rt.emit_asset_event("orders", {"n": 1})
        await clock.advance(timedelta(days=2))
        await rt.emit_asset_event("orders", {"n": 2})
        assert (await rt.clean(when(clock.now()) - timedelta(days=1)))["asset_event"] == 1
        assert await consumed_once_it_is_back(rt, file) == [2]
