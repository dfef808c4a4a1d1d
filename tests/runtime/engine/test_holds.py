"""A task of an older run gets only code that has its id and its inputs. Otherwise it is held."""

import pytest

from runtime import Runtime
from runtime.errors import InvalidInput
from runtime.sdk import DAG, SignalSensor, task
from runtime.web.exposition import exposition
from runtime.web.metrics import CommitMetrics
from tests.runtime.engine.helpers import history, reaches, states
from tests.runtime.loading.support import write
from tests.support import eventually


def order(change=None):
    """`ship` follows `paid`, and is given the price."""
    with DAG("order") as dag:

        @task(multiple_outputs=True)
        async def price():
            return {"net": 10, "gross": 12, "parts": [1, 2]}

        @task
        async def address():
            return "Main St"

        @task(task_id="send" if change == "renamed" else "ship", retries=0)
        async def ship(amount, to="the old way"):
            return [change, amount, to]

        @task
        async def thank():
            return change

        prices, paid = price(), SignalSensor(task_id="paid", name="paid")
        if change == "new input":
            shipped = ship(prices["net"], address())
        elif change == "other key":
            shipped = ship(prices["gross"])
        elif change == "mapped":
            shipped = ship.expand(amount=prices["parts"])
        else:
            shipped = ship(prices["net"])
        prices >> paid >> shipped
        if change == "new leaf":
            shipped >> thank()
    return dag


async def begin(start):
    async with start(order()) as rt:
        await reaches(await rt.trigger("order", run_id="a"), "paid", "deferred")


async def pay(rt):
    await rt.signal("paid", dag_id="order", run_id="a")
    return await rt.get_run("order", "a")


async def held(run):
    async def reasons():
        return (await run.refresh()).details.held

    return await eventually(reasons, timeout=60)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("renamed", "the present code has no task 'ship'"),
        ("new input", "'ship' comes after 'address', 'paid', 'price', not after 'paid', 'price'"),
        ("other key", "the results of 'price[gross]', not of 'price[net]'"),
        ("mapped", "the present code maps 'ship' differently"),
    ],
)
async def test_a_task_with_no_fitting_code_is_held_until_that_code_leads(start, change, reason):
    await begin(start)
    async with start(order(change)) as rt:
        run = await pay(rt)
        assert reason in (await held(run))["ship"]
        assert "It is held." in await run.why("ship") and reason in await run.why()
        assert (await run.task("ship")).try_number == 0
        overview = await rt.overview()
        assert (overview.counts.held, [each.run_id for each in overview.held]) == (1, ["a"])
        assert b'runtime_held_tasks{dag_id="order"} 1.0' in await exposition(rt, CommitMetrics())
    async with start(order(change), previous=[order()]) as rt:
        run = await (await rt.get_run("order", "a")).wait(60)
        assert await run.xcom("ship") == [None, 10, "the old way"]
        assert await history(run, "ship") == ["success"]
        assert not run.details.held and not (await rt.overview()).held
        newer = await rt.trigger("order")
        await rt.signal("paid", dag_id="order", run_id=newer.run_id)
        await newer.wait(60)
        assert change in str(await newer.xcom("send" if change == "renamed" else "ship"))


async def test_a_task_with_the_same_inputs_goes_on_and_prefers_its_own_code(start):
    await begin(start)
    async with start(order("new leaf"), previous=order()) as rt:
        assert await (await (await pay(rt)).wait(60)).xcom("ship") == [None, 10, "the old way"]
    async with start(order("new leaf")) as rt:
        await rt.clear("order", "a", "ship", keep_version=True)
        run = await (await rt.get_run("order", "a")).wait(60)
        assert await run.xcom("ship") == ["new leaf", 10, "the old way"]
        assert "thank" not in await states(run)


async def test_an_upgrade_frees_a_held_task_which_waits_for_its_new_input(start):
    await begin(start)
    async with start(order("new input")) as rt:
        await held(run := await pay(rt))
        await rt.upgrade("order", "a")
        assert await (await run.wait(60)).xcom("ship") == ["new input", 10, "Main St"]
        assert not run.details.held


async def test_a_held_run_can_be_marked_or_cancelled(start):
    await begin(start)
    async with start(order("renamed")) as rt:
        await held(run := await pay(rt))
        await rt.mark("order", "a", "ship", "success")
        assert (await run.wait(60)).state == "success" and not run.details.held
        await rt.clear("order", "a", "ship", keep_version=True)
        await held(run)
        await run.cancel()
        assert (await run.wait(60)).state == "cancelled" and not run.details.held


async def test_previous_takes_only_earlier_forms_of_the_programs_dags(sqlite_db):
    for previous, message in (("dags/", "not a DAG object"), (DAG("other"), "no DAG in `dags`")):
        with pytest.raises(InvalidInput, match=message):
            await Runtime(sqlite_db, [order()], previous=[previous]).start()


SHOPS = """
import subprocess
from runtime.sdk import DAG, SignalSensor, task

with DAG("shops"):
    @task
    def count(shop): return len(shop)
    @task
    def total(counts): return sum(counts)
    shops = subprocess.getoutput("cat {listing}").split()  # As a query is, this is not watched.
    counts = [count.override(task_id=shop)(shop) for shop in shops]
    SignalSensor(task_id="go", name="go") >> counts
    total(counts)
"""


async def test_a_file_whose_graph_comes_out_differently_on_import_is_held(sqlite_db, tmp_path):
    listing = write(tmp_path / "shops", "north south")
    write(tmp_path / "dags/shops.py", SHOPS.format(listing=listing))
    async with Runtime(sqlite_db, tmp_path / "dags") as rt:
        await rt.loaded()
        await reaches(run := await rt.trigger("shops", run_id="a"), "go", "deferred")
        write(listing, "north west")
        await rt.signal("go", dag_id="shops", run_id="a")
        assert "now gives no task 'south'" in (await held(run))["south"]
        await reaches(run, "north", "success")
        await rt.mark("shops", "a", "south", "success")
        await eventually(lambda: is_held(run, "total"), timeout=60)
        assert "'total' other inputs" in await run.why("total")
        await rt.clear("shops", "a", "south", keep_version=True)
        assert (await run.task("total")).state == "none"  # It waits for its input again.
    write(listing, "north south")
    async with Runtime(sqlite_db, tmp_path / "dags") as rt:
        run = await (await rt.get_run("shops", "a")).wait(60)
        assert await run.xcom("total") == 10 and (await run.task("total")).try_number == 1


async def test_a_file_that_no_longer_makes_the_dag_holds_its_tasks(sqlite_db, tmp_path):
    listing, name = write(tmp_path / "shops", "north"), write(tmp_path / "name", "shops")
    text = SHOPS.format(listing=listing).replace('"shops"', f'subprocess.getoutput("cat {name}")')
    async with Runtime(sqlite_db, write(tmp_path / "dags/shops.py", text)) as rt:
        await rt.loaded()
        await reaches(run := await rt.trigger("shops", run_id="a"), "go", "deferred")
        write(name, "stores")
        await rt.signal("go", dag_id="shops", run_id="a")
        assert "gave no DAG 'shops'" in (await held(run))["north"]


async def is_held(run, task_id):
    return task_id in (await run.refresh()).details.held
