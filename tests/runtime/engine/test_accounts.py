"""What is told of runs, logs and backfills afterwards is what happened."""

import asyncio
from datetime import timedelta

import pytest

from runtime import Client
from runtime.sdk import (
    DAG,
    CronTriggerTimetable,
    ExternalTaskSensor,
    TriggerDagRunOperator,
    Variable,
    task,
)
from tests.runtime.engine.helpers import Gate, history, reaches, states
from tests.runtime.web.support import KEY
from tests.support import eventually


def step(task_id, fails=lambda ds: False, **options):
    async def work(ds=None):
        if fails(ds):
            raise ValueError(f"{task_id} broke")

    return task(work, task_id=task_id, **options)()


async def finished(rt, backfill_id):
    async def has_ended():
        return (await rt.get_backfill(backfill_id)).state != "running"

    await eventually(has_ended)
    return await rt.get_backfill(backfill_id)


async def test_the_preview_of_a_second_cancel_names_the_teardown_that_it_kills(start):
    gate = Gate()
    with DAG("d") as dag:
        up = step("up")
        up >> gate.task("work") >> gate.task("down").as_teardown(setups=up)
    async with start(dag) as rt:
        run = await rt.trigger("d", run_id="r")
        await reaches(run, "work", "running")
        assert [each.task_id for each in await rt.preview_cancel("d", "r")] == ["work"]
        await run.cancel()
        await reaches(run, "down", "running")
        assert run.details.is_stopping
        assert [each.task_id for each in await rt.preview_cancel("d", "r")] == ["down"]
        await run.cancel()
        assert (await states(await run.wait()))["down"] == "cancelled"


@pytest.mark.parametrize("is_follower", [False, True])
async def test_a_log_is_complete_only_after_clean_up_and_callbacks(start, db, clock, is_follower):
    cleaning, calling = Gate(), Gate()

    async def alert(context):
        await calling()
        context["task"].log.info("PAGED")

    with DAG("d") as dag:

        @task(on_failure_callback=alert)
        async def work(task=None):
            try:
                await asyncio.Event().wait()
            finally:
                await cleaning()
                task.log.info("ROLLBACK FAILED")

        work()
    async with start(dag) as rt, Client(db) as client:
        for ending in ("cancel", "mark"):
            await reaches(await rt.trigger("d", run_id=ending), "work", "running")
            run = await (client if is_follower else rt).get_run("d", ending)
            await (run.cancel() if ending == "cancel" else rt.mark("d", ending, "work", "failed"))
            if ending == "mark":
                await calling.holds(1)
            assert not (await run.read_log("work")).is_complete
            (cleaning if ending == "cancel" else calling).open()
            text = "".join([part async for part in run.follow_log("work")])
            assert "ROLLBACK FAILED" in text and ("PAGED" in text) == (ending == "mark")


async def test_the_log_of_a_dags_callbacks_is_complete_only_once_they_have_run(start):
    gate = Gate()

    async def alert(context):
        await gate()

    with DAG("d", on_success_callback=alert) as dag:
        step("a")
    async with start(dag) as rt:
        run = await (await rt.trigger("d")).wait()
        assert not (await run.read_log(None)).is_complete
        assert (await run.read_log("a")).is_complete
        gate.open()

        async def is_complete():
            return (await run.read_log(None)).is_complete

        await eventually(is_complete)


async def test_a_mark_keeps_the_times_of_the_task_and_the_start_of_its_run(start, clock):
    gate = Gate()
    with DAG("d", dagrun_timeout=timedelta(seconds=60)) as dag:
        step("a", lambda ds: True) >> gate.task("b")
    async with start(dag) as rt:
        run = await (await rt.trigger("d", run_id="r")).wait()
        before, began = await run.task("a"), run.details.started_at
        await clock.advance(400)
        await rt.mark("d", "r", "a", "success")
        await gate.holds(1)
        after = await run.task("a")
        assert (after.started_at, after.ended_at) == (before.started_at, before.ended_at)
        await clock.advance(59)  # The timeout counts from the mark.
        assert (await run.refresh()).state == "running" and run.details.started_at == began
        await clock.advance(2)
        assert "dagrun_timeout" in (await run.wait()).details.error


async def test_a_mark_that_leaves_nothing_to_run_keeps_the_end_of_the_run(start, clock):
    with DAG("d") as dag:
        step("a", lambda ds: True)
    async with start(dag) as rt:
        run = await (await rt.trigger("d", run_id="r")).wait()
        before = run.details
        await clock.advance(400)
        await rt.mark("d", "r", "a", "success")
        after = (await run.refresh()).details
        assert after.state == "success"
        assert (after.started_at, after.ended_at) == (before.started_at, before.ended_at)


async def test_marking_a_run_failed_leaves_its_finished_tasks_and_runs_its_teardown(start):
    gate = Gate()
    with DAG("d") as dag:
        up = step("up")
        up >> gate.task("work") >> step("down").as_teardown(setups=up)
    async with start(dag) as rt:
        run = await rt.trigger("d", run_id="live")
        await gate.holds(1)
        assert [each.task_id for each in await rt.mark("d", "live", None, "failed")] == ["work"]
        assert (await run.wait()).state == "failed"
        assert await states(run) == {"up": "success", "work": "failed", "down": "success"}

        gate.open()
        run = await (await rt.trigger("d", run_id="done")).wait()
        assert await rt.acting_as("ada").mark("d", "done", None, "failed") == []
        assert (await run.refresh()).state == "failed"
        assert run.details.error == "Marked failed by ada."
        assert set((await states(run)).values()) == {"success"}
        await rt.mark("d", "done", None, "success")
        assert (await run.refresh()).state == "success"


async def test_a_mapped_tasks_stretches_leave_out_idle_time_and_keep_failed_attempts(start, clock):
    broken = {2}
    with DAG("d") as dag:

        @task
        async def part(number):
            assert number not in broken

        part.expand(number=[0, 1, 2])
    async with start(dag) as rt:
        run = await (await rt.trigger("d", run_id="r")).wait()
        began = run.details.started_at
        broken.clear()
        await clock.advance(400)
        await rt.clear("d", "r", only_failed=True)
        await run.wait()
        found = [
            (each.is_past, each.state, each.attempts, (each.ended_at - began).total_seconds())
            for each in await rt.run_stretches("d", "r")
        ]
        assert found == [
            (False, "success", 2, 0),
            (False, "success", 1, 400),
            (True, "failed", 1, 0),
        ]


async def test_the_overview_pairs_an_instance_with_its_own_error(start):
    first_failed = asyncio.Event()
    with DAG("d") as dag:

        @task
        async def part(number):
            if number == 0:
                await first_failed.wait()
            raise ValueError(f"part {number}")

        part.expand(number=[0, 1])
    async with start(dag) as rt:
        run = await rt.trigger("d")
        await eventually(lambda: run.list_tasks(state="failed"))
        first_failed.set()
        await run.wait()
        [failure] = (await rt.overview()).failures
        assert (failure.map_index, failure.error) == (0, "ValueError: part 0")


async def test_the_overview_counts_all_failing_dags_and_sets_retired_ones_apart(start, db):
    dags = [DAG(f"d{number}") for number in range(23)]
    for dag in dags:
        with dag:
            step("a", lambda ds: True)
    async with start(*dags) as rt:
        for run in [await rt.trigger(dag.dag_id) for dag in dags]:
            await run.wait()
        overview = await rt.overview()
        assert (overview.counts.failing, len(overview.failures)) == (23, 20)
        await rt.session.db.transact([("UPDATE dag SET retired = dag_id <> 'd0'", [])])
        overview = await rt.overview()
        assert overview.counts.failing == 1
        assert [each.is_retired for each in overview.failures] == [False] + [True] * 19


async def test_a_success_for_an_older_date_does_not_make_up_for_a_failure(start):
    broken = {"2029-12-30", "2029-12-01"}
    with DAG("d") as dag:
        step("a", broken.__contains__)
    async with start(dag) as rt:
        for date in ("2029-12-30", "2029-12-01", "2029-12-15"):
            await (await rt.trigger("d", run_id=date, logical_date=date)).wait()
        [failure] = (await rt.overview()).failures
        assert (failure.run_id, failure.is_recovered) == ("2029-12-30", False)
        await (await rt.trigger("d")).wait()
        assert (await rt.overview()).failures[0].is_recovered


def daily(dag_id, **options):
    return DAG(dag_id, schedule="@daily", is_paused_upon_creation=True, **options)


async def test_a_backfill_keeps_its_outcome_when_a_later_one_redoes_its_runs(start):
    broken = {"2029-01-02"}
    with daily("d") as dag:
        step("a", broken.__contains__)
    async with start(dag) as rt:
        first = await finished(rt, (await rt.backfill("d", "2029-01-01", "2029-01-03")).id)
        broken.clear()
        redo = await rt.backfill("d", "2029-01-01", "2029-01-03", redo="failed")
        assert (await finished(rt, redo.id)).runs == {"success": 1}
        first = await rt.get_backfill(first.id)
        assert (first.state, first.runs, first.redone) == ("failed", {"success": 2, "failed": 1}, 1)
        await rt.cancel_backfill(redo.id)
        assert (await rt.get_backfill(redo.id)).state == "success"


async def test_restarting_a_cancelled_backfill_does_the_day_that_was_running(start):
    gate = Gate()
    with daily("d") as dag:
        gate.task("a")
    async with start(dag) as rt:
        first = await rt.backfill("d", "2029-01-01", "2029-01-03", max_active_runs=1)
        await gate.holds(1)
        await rt.cancel_backfill(first.id)
        gate.open()
        again = await rt.backfill("d", "2029-01-01", "2029-01-03")
        assert (await finished(rt, again.id)).runs == {"success": 3}
        assert (await rt.get_backfill(first.id)).runs == {"cancelled": 3}


async def test_cancelling_a_cascaded_backfill_cancels_those_that_wait_for_it(start):
    gate = Gate()
    with daily("a") as a:
        gate.task("work")
    with daily("b") as b:
        ExternalTaskSensor(task_id="wait", external_dag_id="a")
    with daily("c") as c:
        ExternalTaskSensor(task_id="wait", external_dag_id="b")
    async with start(a, b, c) as rt:
        plan = await rt.backfill("a", "2029-01-01", "2029-01-02", cascade=True)
        ids = [each.plan.id for each in plan.downstream]
        assert (await rt.get_backfill(plan.id)).downstream == ids and len(ids) == 2
        await rt.cancel_backfill(plan.id)
        for key in (plan.id, *ids):
            backfill = await finished(rt, key)
            assert (backfill.state, backfill.runs) == ("cancelled", {"cancelled": 2})


@pytest.mark.parametrize("done", [1, 2])
async def test_restarting_a_cascade_does_the_days_whose_upstream_had_succeeded(start, done):
    gate, second_day = Gate(), asyncio.Event()
    with daily("a") as a:

        @task
        async def work(ds=None):
            if ds == "2029-01-02" and done == 1:
                await second_day.wait()

        work()
    with daily("b") as b:
        ExternalTaskSensor(task_id="wait", external_dag_id="a")
    with daily("c") as c:
        ExternalTaskSensor(task_id="wait", external_dag_id="b") >> gate.task("work")
    async with start(a, b, c) as rt:
        plan = await rt.backfill("a", "2029-01-01", "2029-01-02", cascade=True)
        await gate.holds(done)
        await rt.cancel_backfill(plan.id if done == 1 else plan.downstream[-1].plan.id)
        for key in (plan.id, *(each.plan.id for each in plan.downstream)):
            await finished(rt, key)
        gate.open()
        second_day.set()
        again = await rt.backfill("a", "2029-01-01", "2029-01-02", cascade=True)
        assert (await finished(rt, again.downstream[-1].plan.id)).runs == {"success": 2}
        assert again.downstream[-1].plan.id in (await rt.get_backfill(again.id)).downstream
        assert [run.state for run in await rt.list_runs("c")] == ["success"] * 2


async def test_a_cascading_clear_has_the_parent_wait_again_for_the_run_that_it_triggered(start):
    broken = [True]
    with DAG("child") as child:
        step("work", lambda ds: broken)
    with DAG("parent") as parent:
        call = TriggerDagRunOperator(
            task_id="call", trigger_dag_id="child", wait_for_completion=True
        )
        call >> step("after")
    async with start(child, parent) as rt:
        run, other = [await (await rt.trigger("parent")).wait() for _ in range(2)]
        run_id = await run.xcom("call", "trigger_run_id")
        broken.clear()
        touched = await rt.clear("child", run_id, only_failed=True, cascade=True)
        assert sorted(each.task_id for each in touched) == ["after", "call", "work"]
        assert (await run.wait()).state == "success" and (await other.refresh()).state == "failed"
        assert await history(run, "call") == ["failed", "success"]
        assert await run.xcom("call", "trigger_run_id") == run_id
        assert len(await rt.list_runs("child")) == 2


async def test_a_span_of_logical_dates_is_read_in_the_dags_zone(start):
    with DAG("d", schedule=CronTriggerTimetable("@daily", timezone="Europe/Berlin")) as dag:
        step("a")
    async with start(dag) as rt:
        assert (await rt.graph("d")).timezone == "Europe/Berlin"
        plan = await rt.backfill("d", "2029-01-01", "2029-01-03")
        assert (await finished(rt, plan.id)).runs == {"success": 3}
        [run] = await rt.list_runs("d", since="2029-01-01", until="2029-01-01")
        assert run.logical_date.isoformat() == "2028-12-31T23:00:00+00:00"
        assert len(await rt.clear("d", since="2029-01-01", until="2029-01-03", dry_run=True)) == 3


async def test_what_a_task_does_to_a_variable_is_audited_under_its_run(start):
    with DAG("d") as dag:

        @task
        async def move():
            Variable.set("cursor", "2")
            Variable.delete("old")

        move()
    async with start(dag, secret_key=KEY) as rt:
        for key in ("cursor", "old"):
            await rt.acting_as("ada").set_variable(key, "1")
        await (await rt.trigger("d", run_id="r")).wait()
        entries = await rt.list_audit("d", search="variable")
        assert {(each.actor, each.action, each.run_id, each.detail) for each in entries} == {
            ("d r", "set variable", "r", "cursor"),
            ("d r", "delete variable", "r", "old"),
        }
