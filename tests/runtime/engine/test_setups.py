"""Work runs between its setup and its teardown, also in mapped groups and after an edit."""

import asyncio

import pytest

from runtime.sdk import DAG, EmptyOperator, task, task_group
from tests.runtime.engine.helpers import Gate, reaches, states

SHOPS = ["north", "south"]


class Shops:
    """For each shop, `create >> stage >> load >> remove`, with a record of what has ended."""

    def __init__(self, *, mapped=True, **load_options):
        self.ended, self.broken, self.held = [], set(), {}

        @task
        async def work(shop, ti):
            name = f"{ti.task_id.removeprefix('shop.')} {shop}"
            if name in self.held:
                await self.held[name].wait()
            if name in self.broken:
                raise ValueError("planned")
            self.ended.append(name)

        @task_group
        def shop(name):
            create, stage = (work.override(task_id=each)(name) for each in ("create", "stage"))
            load = work.override(task_id="load", **load_options)(name)
            remove = work.override(task_id="remove")(name)
            create >> stage >> load >> remove.as_teardown(setups=create)

        with DAG("d") as self.dag:
            shop.expand(name=SHOPS) if mapped else shop("south")

    def hold(self, name):
        self.held[name] = asyncio.Event()
        return self.held[name].set


@pytest.mark.parametrize(("cleared", "index"), [("load", -1), ("load", 1), ("stage", 1)])
async def test_cleared_work_runs_between_its_own_setup_and_teardown(start, cleared, index):
    shops = Shops(mapped=index >= 0)
    async with start(shops.dag) as rt:
        run = await (await rt.trigger("d")).wait()
        shops.ended.clear()
        create, work = shops.hold("create south"), shops.hold(f"{cleared} south")
        await rt.clear("d", run.run_id, f"shop.{cleared}", map_index=index if index >= 0 else None)
        await reaches(run, "shop.create", "running", index)
        assert (await run.task(f"shop.{cleared}", index)).state == "none"
        create()
        await reaches(run, f"shop.{cleared}", "running", index)
        assert (await run.task("shop.remove", index)).state == "none"
        work()
        assert (await run.wait()).state == "success"
    assert shops.ended == ["create south", f"{cleared} south", "remove south"]


async def test_a_failed_setup_blocks_its_own_index_whatever_the_rule(start):
    shops = Shops(trigger_rule="all_done")
    shops.broken.add("create south")
    async with start(shops.dag) as rt:
        run = await (await rt.trigger("d")).wait()
        assert run.state == "failed"
        assert (await states(run))["shop.load"] == ["success", "upstream_failed"]


async def test_work_that_a_mark_frees_gets_its_setup_again(start):
    shops = Shops()
    shops.broken |= {"stage north", "stage south"}
    async with start(shops.dag) as rt:
        run = await (await rt.trigger("d")).wait()
        shops.ended.clear()
        await rt.mark("d", run.run_id, "shop.stage", state="success", map_index=1)
        await run.wait()
        assert (await states(run))["shop.load"] == ["upstream_failed", "success"]
    assert shops.ended == ["create south", "load south", "remove south"]


async def test_a_retry_waits_for_a_setup_that_was_cleared(start, clock):
    shops = Shops(retries=1, retry_delay=60)
    shops.broken.add("load south")
    async with start(shops.dag) as rt:
        run = await rt.trigger("d")
        await reaches(run, "shop.load", "up_for_retry", 1)
        shops.broken.clear()
        create = shops.hold("create south")
        await rt.clear("d", run.run_id, "shop.create", map_index=1)
        await clock.advance(61)
        assert "load south" not in shops.ended
        create()
        assert (await run.wait()).state == "success"
    assert shops.ended[-3:] == ["create south", "load south", "remove south"]


async def test_a_cleared_index_stays_short_circuited(start):
    @task.short_circuit
    async def z_gate(number):  # Named so that its rows are read last.
        return number

    @task
    async def work():
        return None

    @task_group
    def group(number):
        last = work.override(task_id="last", trigger_rule="all_done")()
        z_gate(number) >> work.override(task_id="first")() >> last

    gate = Gate()
    with DAG("d") as pipeline:
        group.expand(number=[0, 1])
        gate.task("keeps_the_run_live")
    async with start(pipeline) as rt:
        run = await rt.trigger("d")
        await reaches(run, "group.last", "skipped", 0)
        await reaches(run, "group.last", "success", 1)
        await rt.clear("d", run.run_id, "group.last")
        gate.open()
        await run.wait()
        assert (await states(run))["group.last"] == ["skipped", "success"]


@pytest.mark.parametrize("state", ["success", "failed"])
@pytest.mark.parametrize("marked", [None, "shop.stage"])
async def test_a_mark_that_does_not_name_a_teardown_lets_it_run(start, marked, state):
    shops = Shops(mapped=False)
    shops.hold("stage south")
    async with start(shops.dag) as rt:
        run = await rt.trigger("d")
        await reaches(run, "shop.stage", "running")
        await rt.mark("d", run.run_id, marked, state, downstream=bool(marked))
        assert (await run.wait()).state == state
    assert shops.ended == ["create south", "remove south"]


async def test_nothing_is_torn_down_for_a_setup_that_was_only_marked(start):
    with DAG("d") as dag:
        gate, idle = Gate(), Gate()
        create = gate.task("first") >> idle.task("create")
        create >> idle.task("work") >> idle.task("remove").as_teardown(setups=create)
    async with start(dag) as rt:
        run = await rt.trigger("d")
        await reaches(run, "first", "running")
        await rt.mark("d", run.run_id, None, "success")
        assert (await run.wait(60)).state == "success"
        assert (await run.task("remove")).try_number == 0


async def test_a_failed_teardown_is_tried_again_on_what_its_setup_had_made(start):
    shops = Shops(mapped=False)
    shops.broken.add("remove south")
    with shops.dag:
        shops.dag.get_task("shop.remove") >> EmptyOperator(task_id="report")
    async with start(shops.dag) as rt:
        run = await (await rt.trigger("d")).wait()
        shops.ended.clear()
        shops.broken.clear()
        await rt.clear("d", run.run_id, only_failed=True)
        assert (await run.wait()).state == "success"
    assert shops.ended == ["remove south"]


@pytest.mark.parametrize("index", [-1, 1])
async def test_a_setup_that_still_stands_is_not_made_a_second_time(start, index):
    shops, place = Shops(mapped=index >= 0), {"map_index": index} if index >= 0 else {}
    async with start(shops.dag) as rt:
        load = shops.hold("load south")
        run = await rt.trigger("d")
        for _ in range(2):  # The second time, the teardown has a past.
            await reaches(run, "shop.load", "running", index)
            await rt.clear("d", run.run_id, "shop.load", **place)
            load()
            assert (await run.wait()).state == "success"
            load = shops.hold("load south")
            await rt.clear("d", run.run_id, "shop.load", **place)
        load()
        await run.wait()
    ended = [name.split()[0] for name in shops.ended if name.endswith("south")]
    assert [name for name in ended if name in ("create", "remove")] == ["create", "remove"] * 3


async def test_a_teardown_that_was_cleared_alone_has_still_undone_its_setup(start):
    shops = Shops(mapped=False)
    shops.dag.max_active_runs = 1
    async with start(shops.dag) as rt:
        run = await (await rt.trigger("d")).wait()
        shops.hold("create south")
        await reaches(await rt.trigger("d"), "shop.create", "running")  # So the first stays queued.
        await rt.clear("d", run.run_id, "shop.remove")
        cleared = await rt.clear("d", run.run_id, "shop.load")
        assert {each.task_id for each in cleared} == {"shop.create", "shop.load"}
        shops.held["create south"].set()
