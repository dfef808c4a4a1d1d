"""What is stale once an input is done again, and running exactly that again."""

import asyncio
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import count

import pytest

from runtime import Client, NotRunning, Principal, Runtime
from runtime.errors import Changed, InvalidInput, NotAllowed, NotFound
from runtime.sdk import (
    DAG,
    Asset,
    AssetEventSensor,
    DependentSensor,
    EmptyOperator,
    ExternalTaskMarker,
    ExternalTaskSensor,
    PartitionedAssetTimetable,
    PythonOperator,
    SignalSensor,
    TriggerDagRunOperator,
    Upstream,
    durable,
    step,
)
from runtime.stores.tables.consumed import REPAIR_RUN
from runtime.stores.tables.runs import RUN, TASK
from runtime.testing import VirtualClock, sandbox
from tests.support import eventually

DAY, NEXT, THIRD = "2029-12-20", "2029-12-21", "2029-12-22"
DAILY = {"schedule": "@daily", "start_date": datetime(2029, 1, 1), "is_paused_upon_creation": True}


class Shop:
    """DAGs whose work is written down, and can be made to fail or to wait for a signal."""

    def __init__(self):
        self.ran, self.broken = [], set()

    def work(self, task_id="work", **options):
        async def work(dag, run_id):
            name = f"{dag.dag_id} {run_id}" + ("" if task_id == "work" else f" {task_id}")
            self.ran.append(name)
            if name in self.broken:
                raise ConnectionError("the shop is down")

        return PythonOperator(task_id=task_id, python_callable=work, **options)

    def dag(self, dag_id, *above, gated=False, **options):
        with DAG(dag_id, project=dag_id, **DAILY | options) as dag:
            waits = [ExternalTaskSensor(task_id=name, external_dag_id=name) for name in above]
            gate = (
                SignalSensor(task_id="gate", name="go") if gated else EmptyOperator(task_id="gate")
            )
            waits >> gate >> self.work() if waits else gate >> self.work()
        return dag

    def chain(self, **options):
        return self.dag("a"), self.dag("b", "a", **options), self.dag("c", "b", **options)

    async def run(self, rt, dag_ids, days=(DAY,)):
        for dag_id in dag_ids:
            for day in days:
                await rt.trigger(dag_id, run_id=day, logical_date=day)
        await self.since(rt)

    async def redo(self, rt, dag_id, day=DAY, **options):
        await rt.clear(dag_id, day, **options)
        await self.since(rt)

    async def repair(self, rt, *target, **options):
        self.plan = await rt.repair(*target, **options)
        return await self.since(rt)

    async def since(self, rt):
        await rt.clock.advance(0)
        ran, self.ran[:] = self.ran[:], []
        return ran


@pytest.fixture
def shop():
    return Shop()


def names(runs):
    return [f"{run.dag_id} {run.run_id}" for run in runs]


async def stale(rt, *target):
    return names((await rt.stale(*target)).runs)


async def test_a_corrected_day_is_repaired_once_and_in_order(db, shop):
    dags = [*shop.chain(), shop.dag("d", "a", "c")]
    async with Runtime(db, dags, clock=VirtualClock()) as rt:
        await shop.run(rt, "abcd", [DAY, NEXT])
        assert await stale(rt) == []
        await shop.redo(rt, "a")
        found = await rt.stale()
        assert names(found.runs) == [f"b {DAY}", f"c {DAY}", f"d {DAY}"]
        assert found.runs[2].reasons == [
            f"It consumed run {DAY} of a, which has been done again since.",
            f"It consumed run {DAY} of c, which is stale.",
        ]
        assert found.unrecorded_before is None
        assert await shop.repair(rt, dry_run=True) == []
        assert (shop.plan.id, shop.plan.runs) == (None, found.runs)
        assert await shop.repair(rt, revision=shop.plan.revision) == names(found.runs)
        (listed,) = await rt.list_backfills("c")
        assert (listed.id, listed.state, listed.runs) == (shop.plan.id, "success", {"success": 3})
        assert list(await rt.list_backfills("a")) == await stale(rt) == []
        assert (await rt.repair()).id is None


async def test_only_the_tasks_below_the_one_that_consumed_are_stale(shop):
    with DAG("b", **DAILY) as b:
        wait = ExternalTaskSensor(task_id="wait", external_dag_id="a", external_task_id="work")
        wait >> shop.work()
        shop.work("aside")
    with DAG("c", **DAILY) as c:
        wait = ExternalTaskSensor(task_id="wait", external_dag_id="b", external_task_id="aside")
        wait >> shop.work()
    async with sandbox(shop.dag("a"), b, c, clock=VirtualClock()) as rt:
        await shop.run(rt, "abc")
        await shop.redo(rt, "a", task_ids=["gate"], downstream=False)
        assert await stale(rt) == []
        await shop.redo(rt, "a")
        assert [run.tasks for run in (await rt.stale()).runs] == [["wait", "work"]]
        assert await shop.repair(rt) == [f"b {DAY}"]


async def test_a_target_means_what_leads_to_it_and_from_it(shop):
    with DAG("made", **DAILY) as made:
        wait = ExternalTaskSensor(task_id="wait", external_dag_id="x")
        wait >> shop.work(outlets=[Asset("s3://lake/made")])
    dags = *shop.chain(), shop.dag("x"), made
    async with sandbox(*dags, clock=VirtualClock()) as rt:
        await shop.run(rt, [*"abcx", "made"], [DAY, NEXT])
        for dag_id, day in (("a", DAY), ("a", NEXT), ("x", DAY)):
            await shop.redo(rt, dag_id, day)
        chain = [f"{name} {day}" for day in (DAY, NEXT) for name in "bc"]
        for target in ("a", "b.work", "c", "project:b"):
            assert await stale(rt, target) == chain
        assert await stale(rt, "s3://lake/made") == [f"made {DAY}"]
        assert (await rt.stale(limit=1)).total == 5
        assert await shop.repair(rt, "c", NEXT) == chain[2:]
        with pytest.raises(Changed):
            await rt.repair(revision=shop.plan.revision)
        with pytest.raises(NotFound):
            await rt.stale("nothing")
        with pytest.raises(NotFound):
            await rt.repair("a", "no such run")
        with pytest.raises(InvalidInput, match="needs a DAG"):
            await rt.stale(None, DAY)


async def test_an_input_that_is_done_again_while_its_consumer_runs(shop):
    async with sandbox(shop.dag("a"), shop.dag("b", "a", gated=True), clock=VirtualClock()) as rt:
        await shop.run(rt, "ab")
        await shop.redo(rt, "a")
        found = await rt.stale()
        assert (found.runs, names(found.under_way)) == ([], [f"b {DAY}"])
        assert await shop.repair(rt) == []
        assert names(shop.plan.runs) == [f"b {DAY}"]
        await rt.signal("go")
        assert await shop.since(rt) == [f"b {DAY}"] * 2
        assert await stale(rt) == []


async def test_one_repair_is_enough_for_a_run_that_cannot_end_before_it(db, shop):
    """`c` has failed with `a`, but goes on waiting for `b`. So `d` has seen no failure yet."""
    dags = [shop.dag("a")]
    for dag_id, above in ("ba", "ca", "dc"):
        with DAG(dag_id, **DAILY) as dag:
            DependentSensor(task_id="wait", on=Upstream(above)) >> shop.work()
            if dag_id == "c":
                ExternalTaskSensor(task_id="patient", external_dag_id="b")
        dags.append(dag)
    shop.broken = {f"a {DAY}"}
    async with Runtime(db, dags, clock=VirtualClock()) as rt:
        await shop.run(rt, "abcd")
        shop.broken = set()
        await shop.redo(rt, "a")
        assert await shop.repair(rt) == [f"{name} {DAY}" for name in "bcd"]
        assert (await rt.get_run("d", DAY)).state == "success"
        assert await stale(rt) == []


async def test_a_failure_is_final_once_its_repair_is_cancelled(shop):
    with DAG("b", **DAILY) as b:
        DependentSensor(task_id="wait", on=Upstream("a")) >> shop.work()
    with DAG("c", **DAILY) as c:
        DependentSensor(task_id="wait", on=Upstream("b", "work")) >> shop.work()
    async with sandbox(shop.dag("a", gated=True), b, c, clock=VirtualClock()) as rt:
        await shop.run(rt, "ab")
        await rt.mark("a", DAY, "gate", "failed")
        await shop.since(rt)
        await shop.redo(rt, "a")
        assert await shop.repair(rt) == []
        await shop.run(rt, "c")
        assert (await rt.get_run("c", DAY)).state == "running"
        await rt.cancel_backfill(shop.plan.id)
        await shop.since(rt)
        assert (await rt.get_run("c", DAY)).state == "failed"


async def test_a_repair_waits_for_an_input_that_is_being_done_again(shop):
    with DAG("a", **DAILY) as a:
        shop.work(retries=1, retry_delay=timedelta(minutes=1))
    async with sandbox(a, shop.dag("b", "a"), clock=VirtualClock()) as rt:
        await shop.run(rt, "ab")
        shop.broken = {f"a {DAY}"}
        await shop.redo(rt, "a")
        assert await shop.repair(rt) == []
        (run,) = (await rt.stale()).runs
        assert (run.state, run.repair_id) == ("success", shop.plan.id)
        assert run.reasons == [f"It consumed run {DAY} of a, which is being done again."]
        assert (await rt.repair()).id is None
        shop.broken = set()
        await rt.clock.advance(60)
        assert shop.ran == [f"a {DAY}", f"b {DAY}"]


async def test_nothing_is_built_on_a_rerun_that_failed_until_it_is_marked(shop):
    async with sandbox(*shop.chain(), clock=VirtualClock()) as rt:
        await shop.run(rt, "abc")
        shop.broken = {f"a {DAY}"}
        await shop.redo(rt, "a")
        assert await shop.repair(rt) == []
        assert "has ended as failed" in shop.plan.left[0].blocked
        assert "cannot be repaired now" in shop.plan.left[1].blocked
        await rt.mark("a", DAY, "work", "success")
        assert await shop.repair(rt) == [f"b {DAY}", f"c {DAY}"]
        assert "has been marked since" in shop.plan.runs[0].reasons[0]


async def test_a_repair_that_fails_leaves_the_rest_whole_and_is_taken_up_again(db, shop):
    async with Runtime(db, shop.chain(), clock=VirtualClock()) as rt:
        await shop.run(rt, "abc")
        await shop.redo(rt, "a")
        shop.broken = {f"b {DAY}"}
        assert await shop.repair(rt) == [f"b {DAY}"]
        view = await rt.get_backfill(shop.plan.id)
        assert (view.state, view.runs) == ("failed", {"failed": 1, "upstream_failed": 1})
        assert [run.state for run in (await rt.stale()).runs] == ["failed", "success"]
        shop.broken = set()
        assert await shop.repair(rt) == [f"b {DAY}", f"c {DAY}"]
        assert await stale(rt) == []


async def test_a_failure_in_a_task_that_is_not_stale_does_not_keep_its_run_stale(shop):
    with DAG("b", **DAILY) as b:
        ExternalTaskSensor(task_id="wait", external_dag_id="a") >> shop.work()
        shop.work("aside")
    shop.broken = {f"b {DAY} aside"}
    async with sandbox(shop.dag("a"), b, clock=VirtualClock()) as rt:
        await shop.run(rt, "ab")
        await shop.redo(rt, "a")
        assert await shop.repair(rt) == [f"b {DAY}"]
        assert await stale(rt) == []


async def test_a_sensor_that_failed_with_its_input_is_stale_once_that_is_put_right(shop):
    with DAG("b", **DAILY) as b:
        DependentSensor(task_id="wait", on=Upstream("a")) >> shop.work()
    shop.broken = {f"a {DAY}"}
    async with sandbox(shop.dag("a"), b, clock=VirtualClock()) as rt:
        await shop.run(rt, "ab")
        shop.broken = set()
        await shop.redo(rt, "a")
        assert await shop.repair(rt) == [f"b {DAY}"]


async def test_a_cancelled_repair_leaves_all_stale_and_another_ends_it(db, shop):
    dags = shop.dag("a"), shop.dag("b", "a", gated=True), shop.dag("c", "b")
    async with Runtime(db, dags, clock=VirtualClock()) as rt:
        await shop.run(rt, "abc")
        await rt.mark("b", DAY, "gate", "success")
        await shop.redo(rt, "a")
        await shop.redo(rt, "a")
        assert await shop.repair(rt) == []
        view = await rt.get_backfill(shop.plan.id)
        assert (view.state, view.runs) == ("running", {"running": 1, "queued": 1})
        await rt.cancel_backfill(view.id, revision=view.revision)
        await rt.signal("go")
        assert await shop.since(rt) == []
        view = await rt.get_backfill(view.id)
        assert (view.state, view.runs) == ("cancelled", {"cancelled": 2})
        assert [run.state for run in (await rt.stale()).runs] == ["cancelled", "success"]
        assert await shop.repair(rt) == [f"b {DAY}", f"c {DAY}"]


async def test_a_repair_that_is_asked_for_with_no_scheduler_is_done_by_the_next(db, shop):
    dags, clock = shop.chain(), VirtualClock()
    async with Runtime(db, dags, clock=clock) as rt:
        await shop.run(rt, "abc")
    async with Client(db) as client:
        await client.clear("a", DAY)
        await client.cancel_backfill((await client.repair()).id)
        plan = await client.repair()
    async with Runtime(db, dags, clock=clock) as rt:
        assert await shop.since(rt) == [f"{name} {DAY}" for name in "abc"]
        assert (await rt.get_backfill(plan.id)).state == "success"


async def test_a_repair_goes_on_after_a_crash_at_any_commit(sqlite_db, shop, faults):
    dags, clock, seen, crashes = shop.chain(), VirtualClock(), set(), count()
    async with Runtime(sqlite_db, dags, clock=clock) as rt:
        await shop.run(rt, "abc")
        await shop.redo(rt, "a")
    async with Client(sqlite_db) as client:
        plan = await client.repair()

        def crash(batch):
            """Once at each new state of a row, as a task that crashes again and again is failed."""
            states = {
                (*row[:2], *(value for value in row if isinstance(value, str)))
                for table in (RUN, TASK, REPAIR_RUN)
                for row in batch.puts.get(table, ())
            }
            if states - seen:
                seen.update(states)
                next(crashes)
                crashed.set()
                raise ZeroDivisionError

        crashed, faults.after = asyncio.Event(), crash
        while not await has_ended(client, plan):
            crashed.clear()
            with suppress(NotRunning, ZeroDivisionError):  # The second if it was still starting.
                async with Runtime(sqlite_db, dags, clock=clock):
                    await eventually(lambda: crashed.is_set() or has_ended(client, plan))
        assert (await client.get_backfill(plan.id)).runs == {"success": 2}
        assert await stale(client) == []
    assert next(crashes) > 4
    assert list(dict.fromkeys(shop.ran)) == [f"b {DAY}", f"c {DAY}"]


async def test_a_partition_that_is_written_while_the_scheduler_stops_is_consumed_once(db, shop):
    raw, clean, may_end = Asset("raw"), Asset("clean"), asyncio.Event()

    async def write():
        shop.ran.append("clean")
        await may_end.wait()

    paused = {"is_paused_upon_creation": True}
    with DAG("clean", schedule=PartitionedAssetTimetable(raw), **paused) as first:
        PythonOperator(task_id="write", python_callable=write, outlets=[clean])
    with DAG("report", schedule=PartitionedAssetTimetable(clean)) as second:
        shop.work()
    clock = VirtualClock()
    async with Runtime(db, [first, second], clock=clock) as rt:
        may_end.set()
        await rt.unpause("clean")
        await rt.emit_asset_event("raw", partition_key=DAY)
        _, report = await shop.since(rt)
        may_end.clear()
        await rt.pause("clean")
        await rt.emit_asset_event("raw", partition_key=DAY)
        await rt.repair()
        await eventually(lambda: shop.ran == ["clean"])
        dispatcher, stopping = rt.local_dispatcher(), asyncio.create_task(rt.stop())
        await eventually(lambda: dispatcher.is_stopping)
        may_end.set()
        await stopping
    async with Runtime(db, [first, second], clock=clock) as rt:
        assert await shop.since(rt) == ["clean", report]
        assert await stale(rt) == []


@pytest.mark.parametrize("comes_again", [False, True])
async def test_a_correction_whose_run_fails_leaves_all_below_stale(db, shop, comes_again):
    raw, clean, tries = Asset("raw"), Asset("clean"), count(1)

    async def write():
        if next(tries) == 2:
            raise ConnectionError("the shop is down")

    with DAG("clean", schedule=PartitionedAssetTimetable(raw)) as first:
        PythonOperator(task_id="write", python_callable=write, outlets=[clean])
    with DAG("report", schedule=PartitionedAssetTimetable(clean)) as second:
        shop.work()
    async with sandbox(first, second, clock=VirtualClock(), db=db) as rt:
        for _ in range(2):
            await rt.emit_asset_event("raw", partition_key=DAY)
            await shop.since(rt)
        if comes_again:
            await rt.pause("*")
            await rt.emit_asset_event("raw", partition_key=DAY)
        found = (await rt.stale()).runs
        assert [run.state for run in found] == ["failed", "success"]
        for run in found:
            assert (await rt.why_stale(run.dag_id, run.run_id)).runs == [run]
        assert len(await shop.repair(rt)) == 1
        assert [run.dag_id for run in shop.plan.runs] == ["clean", "report"]
        assert await stale(rt) == []


async def test_a_failed_correction_that_is_cleared_by_hand_is_stale_no_more(shop):
    with DAG("clean", schedule=PartitionedAssetTimetable(Asset("raw"))) as dag:
        SignalSensor(task_id="gate", name="go", timeout=60)
    async with sandbox(dag, clock=VirtualClock()) as rt:
        for _ in range(2):
            await rt.emit_asset_event("raw", partition_key=DAY)
            await rt.clock.advance(100)
        (run,) = (await rt.stale()).runs
        assert "This run for the correction did not succeed." in run.reasons[0]
        await rt.clear("clean", run.run_id)
        await rt.signal("go", dag_id="clean", run_id=run.run_id)
        await rt.clock.advance()
        assert await stale(rt) == []


async def test_a_partition_that_a_sensor_waited_for_is_consumed(db, shop):
    with DAG("b") as b:
        wait = AssetEventSensor(task_id="wait", asset=Asset("bank://rates"), partition_key=DAY)
        wait >> shop.work()
    async with sandbox(b, clock=VirtualClock(), db=db) as rt:
        await rt.emit_asset_event("bank://rates", partition_key=DAY)
        await shop.run(rt, "b")
    async with sandbox(b, clock=VirtualClock("2030-01-02"), db=db) as rt:
        await rt.emit_asset_event("bank://rates", partition_key=NEXT)
        assert await stale(rt) == []
        await rt.emit_asset_event("bank://rates", partition_key=DAY)
        (run,) = (await rt.stale("bank://rates")).runs
        assert f"the partition {DAY} of bank://rates, which" in run.reasons[0]
        assert await shop.repair(rt) == [f"b {DAY}"]
        assert await stale(rt) == []


async def test_a_correction_that_overtakes_a_sensor_is_not_missed(shop):
    def correct(events):
        emit = rt.emit_asset_event("rates", partition_key=DAY)
        asyncio.run_coroutine_threadsafe(emit, loop).result()
        return events

    loop, options = asyncio.get_running_loop(), {"partition_key": DAY, "process_result": correct}
    with DAG("b") as b:
        AssetEventSensor(task_id="wait", asset=Asset("rates"), **options)
    async with sandbox(b, clock=VirtualClock(patience=120)) as rt:
        await rt.emit_asset_event("rates", partition_key=DAY)
        await rt.clock.advance(1)
        await shop.run(rt, "b")
        assert await stale(rt) == [f"b {DAY}"]


async def has_ended(client, plan):
    return (await client.get_backfill(plan.id)).state != "running"


@pytest.mark.parametrize(("of_dag", "of_repair", "running"), [(1, 16, 1), (None, 2, 2)])
async def test_a_repair_keeps_to_its_limit_and_to_the_dags(shop, of_dag, of_repair, running):
    with DAG("b", max_active_runs=of_dag, **DAILY) as b:
        wait = ExternalTaskSensor(task_id="wait", external_dag_id="a")
        wait >> shop.work(retries=1, retry_delay=timedelta(minutes=1))
    days = [DAY, NEXT, THIRD]
    async with sandbox(shop.dag("a"), b, clock=VirtualClock()) as rt:
        await shop.run(rt, "ab", days)
        for day in days:
            await shop.redo(rt, "a", day)
        shop.broken = {f"b {day}" for day in days}
        assert len(await shop.repair(rt, max_active_runs=of_repair)) == running
        shop.broken = set()
        await rt.clock.advance(60)
        assert (await rt.get_backfill(shop.plan.id)).runs == {"success": 3}


async def test_a_cascade_or_a_clear_by_hand_repairs_too(shop):
    async with sandbox(*shop.chain(), clock=VirtualClock()) as rt:
        await shop.run(rt, "abc")
        await shop.redo(rt, "a", cascade=True)
        assert await stale(rt) == []
        await shop.redo(rt, "a")
        await shop.redo(rt, "b")
        assert await stale(rt) == [f"c {DAY}"]


async def test_a_newer_run_of_a_date_outdates_its_consumers_and_replaces_the_older(shop):
    async with sandbox(*shop.chain(), clock=VirtualClock()) as rt:
        await shop.run(rt, "abc")
        for dag_id, below in ("ab", "bc"):
            await rt.trigger(dag_id, run_id="again", logical_date=DAY)
            await shop.since(rt)
            assert (await stale(rt))[0] == f"{below} {DAY}"
        assert await shop.repair(rt) == [f"c {DAY}"]


async def test_a_choice_consumes_what_met_it_and_a_window_what_comes_late(shop):
    with DAG("either", **DAILY) as either:
        DependentSensor(task_id="wait", on=Upstream("a") | Upstream("files")) >> shop.work()
    with DAG("every", **DAILY) as every:
        DependentSensor(task_id="wait", on=Upstream("files", window="yesterday")) >> shop.work()
    dags = shop.dag("a"), shop.dag("files", schedule=None), either, every
    async with sandbox(*dags, clock=VirtualClock()) as rt:
        await shop.run(rt, ["a", "either"])
        await shop.run(rt, ["files"])
        await shop.run(rt, ["every"], [NEXT])
        await shop.run(rt, ["files"], [NEXT])
        assert await stale(rt) == []
        await shop.run(rt, ["files"], [f"{DAY}T18:00:00"])
        assert await shop.repair(rt) == [f"every {NEXT}"]
        assert await stale(rt) == []


async def test_a_sensor_that_makes_its_own_checks_of_computed_dates(shop):
    class Checking(ExternalTaskSensor):
        def poke(self, context):
            return super().poke(context)

    with DAG("b", **DAILY) as b:
        earlier = {"execution_date_fn": lambda date: date - timedelta(days=1)}
        (
            Checking(task_id="wait", external_dag_id="{{ 'a' }}", executor="thread", **earlier)
            >> shop.work()
        )
    async with sandbox(shop.dag("a"), b, clock=VirtualClock()) as rt:
        await shop.run(rt, "a")
        await shop.run(rt, "b", [NEXT])
        await shop.redo(rt, "a")
        assert await shop.repair(rt) == [f"b {NEXT}"]


async def test_a_parent_waits_again_for_its_child_and_starts_no_other(shop):
    with DAG("parent", **DAILY) as parent:
        start = {"trigger_run_id": DAY, "logical_date": DAY, "wait_for_completion": True}
        TriggerDagRunOperator(task_id="start", trigger_dag_id="b", **start) >> shop.work()
    async with sandbox(shop.dag("a"), shop.dag("b", "a"), parent, clock=VirtualClock()) as rt:
        await shop.run(rt, ["a", "parent"])
        await shop.redo(rt, "a")
        assert await shop.repair(rt) == [f"b {DAY}", f"parent {DAY}"]
        await shop.redo(rt, "b")
        assert await shop.repair(rt) == [f"parent {DAY}"]
        assert await stale(rt) == []


async def test_a_task_that_called_a_dag_is_stale_with_the_child_whose_result_it_has(db, shop):
    price, tries = [1], count(1)

    async def quote():
        return price[0]

    @step
    async def write_down(what):
        shop.ran.append(what)

    async def call():
        await write_down("before")
        quoted = await durable.call("child")
        if next(tries) == 1:
            raise ConnectionError("The next try has the call from the record.")
        await write_down(quoted)

    with DAG("child") as child:
        child.add_result(PythonOperator(task_id="quote", python_callable=quote).output)
    with DAG("parent") as parent:
        PythonOperator(task_id="call", python_callable=call, retries=1, retry_delay=0)
    async with Runtime(db, [child, parent], clock=VirtualClock()) as rt:
        await rt.trigger("parent", run_id=DAY)
        assert await shop.since(rt) == ["before", 1]
        for price[0] in 2, 3:
            (first,) = await rt.list_runs("child")
            await shop.redo(rt, "child", first.run_id)
            assert await stale(rt) == [f"parent {DAY}"]
            assert await shop.repair(rt) == price
        await shop.redo(rt, "parent")
        await shop.redo(rt, "child", first.run_id)  # It has another child now.
        assert await stale(rt) == []


async def test_a_caller_is_repaired_once_its_child_is_well_and_keeps_the_others_of_a_gather(shop):
    async def quote(dag_run):
        await durable.sleep(dag_run.conf["n"])
        shop.ran.append(dag_run.conf["n"])
        assert not shop.broken

    async def call():
        await asyncio.gather(*(durable.call("child", conf={"n": n}) for n in (1, 2)))
        await durable.call("child", conf={"n": 3})

    with DAG("child") as child:
        PythonOperator(task_id="quote", python_callable=quote)
    with DAG("parent") as parent:
        PythonOperator(task_id="call", python_callable=call)
    async with sandbox(child, parent, clock=VirtualClock()) as rt:
        await rt.trigger("parent")
        await rt.clock.advance(60)
        [first] = [run for run in await rt.list_runs("child") if run.conf["n"] == 1]
        for shop.broken in {"down"}, set():
            await rt.clear("child", first.run_id)
            await rt.clock.advance(60)
            assert [bool(run.blocked) for run in (await rt.stale()).runs] == [bool(shop.broken)]
        await rt.repair()
        await rt.clock.advance(60)
        assert shop.ran == [1, 2, 3, 1, 1, 3]
        assert await stale(rt) == []


async def test_a_repair_follows_the_waits_that_a_deploy_has_added_and_removed(db, shop):
    clock, others = VirtualClock(), [shop.dag("a"), shop.dag("gone"), shop.dag("c", "a")]
    async with Runtime(db, [*others, shop.dag("b", "a", "gone")], clock=clock) as rt:
        await shop.run(rt, ["a", "gone", "b", "c"])
    async with Runtime(db, [*others, shop.dag("b", "a", "c")], clock=clock) as rt:
        shop.broken.add(f"gone {DAY}")
        await shop.redo(rt, "gone")
        await shop.redo(rt, "a")
        assert await shop.repair(rt) == [f"c {DAY}", f"b {DAY}"]
        assert await stale(rt) == []


async def test_a_key_is_not_repaired_without_an_asset_that_a_deploy_has_added(db, shop):
    def report(assets):
        with DAG("report", schedule=PartitionedAssetTimetable(assets)) as dag:
            shop.work()
        return dag

    clock = VirtualClock()
    async with Runtime(db, [report(Asset("orders"))], clock=clock) as rt:
        for uri, key in ("orders", DAY), ("orders", NEXT), ("rates", NEXT):
            await rt.emit_asset_event(uri, partition_key=key)
        await shop.since(rt)
    async with Runtime(db, [report(Asset("orders") & Asset("rates"))], clock=clock) as rt:
        for key in DAY, NEXT:
            await rt.emit_asset_event("orders", partition_key=key)
        assert await shop.since(rt) == []
        assert len(await shop.repair(rt)) == 1
        (left,) = (await rt.stale()).runs
        assert left.partition_key == DAY and "now also needs rates" in left.blocked
        await rt.emit_asset_event("rates", partition_key=DAY)
        assert len(await shop.since(rt)) == 1
        assert await stale(rt) == []


async def test_a_key_is_not_repaired_before_a_new_stage_above_it_has_run(shop, sqlite_db):
    def on(dag_id, uri):
        with DAG(dag_id, schedule=PartitionedAssetTimetable(Asset(uri))) as dag:
            shop.work(outlets=[Asset(dag_id)])
        return dag

    clock = VirtualClock()
    async with Runtime(sqlite_db, [on("report", "raw")], clock=clock) as rt:
        await rt.emit_asset_event("raw", partition_key=DAY)
        await shop.since(rt)
    async with Runtime(sqlite_db, [on("clean", "raw"), on("report", "clean")], clock=clock) as rt:
        await rt.pause("clean")
        await rt.emit_asset_event("raw", partition_key=DAY)
        assert await shop.repair(rt) == []
        await rt.unpause("clean")
        assert [line.split()[0] for line in await shop.since(rt)] == ["clean", "report"]
        assert await stale(rt) == []


async def test_what_waited_for_a_setup_that_a_repair_does_again_is_repaired_too(shop):
    with DAG("b", **DAILY) as b:
        up, wait = shop.work("up"), ExternalTaskSensor(task_id="wait", external_dag_id="a")
        [up, wait] >> shop.work() >> shop.work("down").as_teardown(setups=up)
    with DAG("c", **DAILY) as c:
        ExternalTaskSensor(task_id="up", external_dag_id="b", external_task_id="up") >> shop.work()
    async with sandbox(shop.dag("a"), b, c, clock=VirtualClock()) as rt:
        await shop.run(rt, "abc")
        await shop.redo(rt, "a")
        assert f"c {DAY}" in await shop.repair(rt)
        assert await stale(rt) == []


async def test_the_days_that_depend_on_the_past_follow_a_corrected_one(shop):
    with DAG("total", **DAILY) as total:
        shop.work(depends_on_past=True)
    async with sandbox(total, clock=VirtualClock()) as rt:
        await shop.run(rt, ["total"], [DAY, NEXT, THIRD])
        await shop.redo(rt, "total")
        assert await shop.repair(rt) == [f"total {NEXT}", f"total {THIRD}"]
        assert await stale(rt) == []


async def test_a_marked_task_consumes_its_marker(shop):
    with DAG("b", **DAILY) as b:
        marker = ExternalTaskMarker(task_id="mark", external_dag_id="c", external_task_id="work")
        ExternalTaskSensor(task_id="wait", external_dag_id="a") >> shop.work() >> marker
    async with sandbox(shop.dag("a"), b, shop.dag("c"), clock=VirtualClock()) as rt:
        await shop.run(rt, "ab")
        await shop.run(rt, "c")
        await shop.redo(rt, "a")
        assert await shop.repair(rt) == [f"b {DAY}", f"c {DAY}"]
        assert await stale(rt) == []


async def test_runs_that_wait_for_one_anothers_tasks_are_cleared_together(shop):
    def wait(dag_id, task_id):
        return ExternalTaskSensor(task_id=dag_id, external_dag_id=dag_id, external_task_id=task_id)

    with DAG("b", **DAILY) as b:
        wait("a", "work") >> shop.work("first") >> wait("c", "work") >> shop.work()
    with DAG("c", **DAILY) as c:
        wait("b", "first") >> shop.work()
    async with sandbox(shop.dag("a"), b, c, clock=VirtualClock()) as rt:
        await shop.run(rt, "abc")
        await shop.redo(rt, "a")
        assert await shop.repair(rt, max_active_runs=1) == [
            f"b {DAY} first",
            f"c {DAY}",
            f"b {DAY}",
        ]
        assert await stale(rt) == []


async def test_dags_that_ask_for_it_repair_themselves_and_give_up_on_a_failure(db, shop):
    dags = [*shop.chain(auto_repair=True, schedule=None), shop.dag("d", "c")]
    async with Runtime(db, dags, clock=VirtualClock()) as rt:
        await rt.unpause("b")
        await shop.run(rt, "abcd")
        await rt.clear("a", DAY)
        assert await shop.since(rt) == [f"a {DAY}", f"b {DAY}"]
        await rt.unpause("c")
        assert await shop.since(rt) == [f"c {DAY}"]
        assert await stale(rt) == [f"d {DAY}"]
        shop.broken = {f"b {DAY}"}
        await rt.clear("a", DAY)
        assert await shop.since(rt) == [f"a {DAY}", f"b {DAY}"]
        shop.broken = set()
        await rt.clear("a", DAY)
        assert await shop.since(rt) == [f"{name} {DAY}" for name in "abc"]


async def test_a_run_whose_input_was_cleaned_is_not_left_waiting_for_it(db, shop):
    dags = shop.dag("a"), shop.dag("x"), shop.dag("b", "a")
    with DAG("both", **DAILY) as both:
        DependentSensor(task_id="wait", on=[Upstream("a"), Upstream("x")]) >> shop.work()
    async with Runtime(db, [*dags, both], clock=VirtualClock()) as rt:
        await shop.run(rt, ["a", "x", "b", "both"])
        await shop.redo(rt, "a")
        await rt.delete_run("x", DAY)
        assert await shop.repair(rt) == [f"b {DAY}"]
        assert f"run {DAY} of x, which has been deleted" in shop.plan.left[0].blocked
        for dag_id in ("both", "b"):
            await rt.delete_run(dag_id, DAY)
        await rt.clean(before="2031-01-01", tables=["backfill"])
        assert await stale(rt) == list(await rt.list_backfills()) == []
        for table in ("consumed", "repair_run"):
            assert await rt.session.db.fetch(f"SELECT * FROM {table}") == []


@pytest.mark.parametrize("how", ["clean", "delete_run", "delete_dag"])
async def test_what_was_built_on_a_stale_run_stays_stale_once_that_is_deleted(db, shop, how):
    dags, clock = [*shop.chain(), shop.dag("d", "c")], VirtualClock()
    async with Runtime(db, dags, clock=clock) as rt:
        await shop.run(rt, "ab", [DAY, NEXT])
        await clock.advance(86_400)
        await shop.run(rt, "cd", [DAY, NEXT])
        await shop.redo(rt, "a")
    async with Client(db, clock=clock) as client:
        if how == "clean":
            await client.clean("2030-01-01T12:00:00Z")
        elif how == "delete_run":
            await client.delete_run("b", DAY)
        else:
            await client.delete_dag("b", force=True)
    async with Runtime(db, dags, clock=clock) as rt:
        found = (await rt.stale()).runs
        assert names(found) == [f"c {DAY}", f"d {DAY}"]
        assert "of b, which was stale when its run was deleted" in found[0].reasons[0]
        assert await shop.repair(rt) == []
        await shop.run(rt, "b")
        assert await shop.repair(rt) == [f"c {DAY}", f"d {DAY}"]
        assert await stale(rt) == []


async def test_a_partition_of_a_deleted_stale_run_is_stale_until_it_is_written_again(db, shop):
    with DAG("clean", schedule=PartitionedAssetTimetable(Asset("raw"))) as first:
        shop.work(outlets=[Asset("clean")])
    with DAG("report", schedule=PartitionedAssetTimetable(Asset("clean"))) as second:
        shop.work()
    async with Runtime(db, [first, second], clock=VirtualClock()) as rt:
        await rt.emit_asset_event("raw", partition_key=DAY)
        made, report = await shop.since(rt)
        await rt.pause("clean")
        await rt.emit_asset_event("raw", partition_key=DAY)
        await rt.delete_run(*made.split())
        assert await shop.repair(rt) == []
        assert await stale(rt) == [report]
        await rt.unpause("clean")
        assert [name.split()[0] for name in await shop.since(rt)] == ["clean", "report"]
        assert await stale(rt) == []


async def test_cleaning_spares_what_a_repair_has_yet_to_run_and_to_wait_for(db, shop):
    dags = shop.dag("a"), shop.dag("old"), shop.dag("b", "a"), shop.dag("c", "b", "old")
    clock = VirtualClock()
    async with Runtime(db, dags, clock=clock) as rt:
        await shop.run(rt, ["a", "old", "b", "c"])
        await shop.redo(rt, "a")
    await clock.advance(86_400)
    async with Client(db, clock=clock) as client:
        await client.repair()
        await client.clean("2030-01-01T12:00:00Z")
    async with Runtime(db, dags, clock=clock) as rt:
        assert await shop.since(rt) == [f"b {DAY}", f"c {DAY}"]


async def test_people_see_and_repair_only_their_own(shop):
    async with sandbox(*shop.chain(), clock=VirtualClock()) as rt:
        await shop.run(rt, "abc")
        await shop.redo(rt, "a")
        of_b, of_c = (rt.acting_as(Principal("x", projects={name: "operator"})) for name in "bc")
        (run,) = (await of_c.stale()).runs
        assert run.reasons == ["It consumed a run of a hidden DAG, which is out of date."]
        plan = await of_c.repair()
        assert (plan.id, names(plan.left)) == (None, [f"c {DAY}"])
        assert plan.left[0].blocked == "It needs a run of a hidden DAG, which is not ready."
        with pytest.raises(NotFound):
            await of_c.stale("b", DAY)
        with pytest.raises(NotAllowed):
            await rt.acting_as(Principal("x", "viewer")).repair()
        plan = await of_b.repair()
        assert await shop.since(rt) == [f"b {DAY}"]
        assert [view.id for view in await of_b.list_backfills()] == [plan.id]
        assert list(await of_c.list_backfills()) == []
        with pytest.raises(NotFound):
            await of_c.get_backfill(plan.id)

        await shop.redo(rt, "a")
        plan = await rt.repair("a")
        view = await of_c.get_backfill(plan.id)
        assert (view.dag_ids, view.target, sum(view.runs.values())) == (["c"], None, 1)
        with pytest.raises(NotAllowed):
            await of_c.cancel_backfill(plan.id)
