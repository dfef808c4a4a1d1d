"""Steps, waits and calls work under `dag.test()` and `tasks test`, and a replay writes nothing."""

import pytest

from runtime import Runtime
from tests.runtime.local.support import python, write
from tests.runtime.local.test_commands import everything_in, for_a_reader

SHOP = """
import asyncio
import os

from runtime.sdk import dag, durable, step, task

def note(line):
    with open(os.path.dirname(__file__) + "/../journal", "a") as journal:
        journal.write(line + "\\n")

@step(retries=1, retry_delay=float(os.environ.get("DELAY", 0)))
async def charge():
    note("charge")
    if not os.path.exists(tried := os.path.dirname(__file__) + "/../tried"):
        open(tried, "w").close()
        raise ConnectionError("once")
    return 5

@step
async def coupon():
    note("coupon")
    raise KeyError("none")

@step
async def ship(price):
    note("ship")
    return price / COUNT

COUNT = 0

@dag
def doubled(n=0):
    @task
    def double(n):
        durable.blocking.sleep(0.01)
        return 2 * n

    return double(n)

@dag
def shop():
    @task
    async def order():
        price = await charge()
        try:
            await coupon()
        except KeyError:
            await durable.emit("no coupon")
        await durable.sleep(0.01)
        tip = asyncio.create_task(durable.receive("tip"))
        price += await durable.call(CHILD if price else "doubled", {"n": await tip})
        return await ship(price + await durable.call("doubled", {"n": 100}))

    return order()

CHILD, SHOP = doubled(), shop()

if __name__ == "__main__":
    print("Without:", SHOP.test().state)
    print("With:", SHOP.test(signals=[("tip", 1)]).get_task_instance("order").xcom_pull("order"))
"""
MENDED = SHOP.replace("COUNT = 0", "COUNT = 1")
TEST = "-m", "runtime", "tasks", "test", "dags/shop.py", "shop", "order"


def test_one_task_goes_through_its_waits_and_runs_each_step_once(tmp_path):
    write(tmp_path / "dags/shop.py", MENDED)
    assert "return_value: 207.0" in python(tmp_path, *TEST, "--signal", "tip=1", DELAY="3600")
    assert (tmp_path / "journal").read_text().split() == ["charge", "charge", "coupon", "ship"]


def test_a_whole_run_takes_signals_and_says_when_it_lacks_one(tmp_path):
    write(tmp_path / "dags/shop.py", MENDED)
    said = python(tmp_path, "dags/shop.py", DELAY="3600")
    assert "Without: failed" in said and "waits for the signal 'tip'" in said
    assert "With: 207.0" in said


@pytest.mark.slow
async def test_a_replay_runs_only_the_step_that_failed_and_writes_nothing(db, tmp_path):
    server, key = write(tmp_path / "server/dags/shop.py", SHOP).parent, "A" * 43 + "="
    async with Runtime(db, server, secret_key=key) as rt:
        run = await rt.trigger("shop")
        await rt.signal("tip", 2, dag_id="shop", run_id=run.run_id)
        assert (await run.wait()).state == "failed"
    laptop, before = tmp_path / "laptop", await everything_in(db)
    write(laptop / "dags/shop.py", MENDED)
    replay = *TEST, "--from-run", "latest", "--edited", "--db", await for_a_reader(db)
    assert "return_value: 209.0" in python(laptop, *replay, RUNTIME_SECRET_KEY=key)
    assert (laptop / "journal").read_text() == "ship\n"
    assert await everything_in(db) == before
