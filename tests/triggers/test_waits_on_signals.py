"""Named signals, and the approvals that are built on them."""

import asyncio

import pytest

from runtime import Client
from runtime.sdk import DAG, ApprovalOperator, DagDefinitionError, EmptyOperator, SignalSensor
from runtime.testing import VirtualClock, sandbox
from tests.triggers.waiting import ended, reaches, running, states


def payments():
    with DAG("payments") as dag:
        SignalSensor(task_id="paid", name="paid:{{ run_id }}", timeout=600, soft_fail=True)
    return dag


def release(**options):
    with DAG("release") as dag:
        review = ApprovalOperator(task_id="review", subject="Ship {{ run_id }}?", **options)
        ship = EmptyOperator(task_id="ship", trigger_rule="none_failed")
        review >> ship >> EmptyOperator(task_id="tell", trigger_rule="all_done")
    return dag


async def test_a_signal_wakes_only_the_run_that_it_names(db):
    async with running(db, VirtualClock(), payments()) as rt:
        one, two = [await rt.trigger("payments", run_id=name) for name in ("one", "two")]
        await reaches(one, "paid", "deferred")
        await reaches(two, "paid", "deferred")
        await rt.signal("paid:two", 0, dag_id="payments", run_id="one")
        await rt.signal("paid:one", {"cents": (5, 0)})
        assert await ended(one) == {"paid": "success"}
        assert await one.xcom("paid") == {"cents": (5, 0)}
        assert await states(two) == {"paid": "deferred"}


async def test_a_signal_may_arrive_before_its_run_and_before_a_restart(db):
    clock = VirtualClock()
    async with running(db, clock, payments()) as rt:
        await rt.signal("paid:one", "early")
    async with running(db, clock, payments()) as rt:
        run = await rt.trigger("payments", run_id="one")
        assert await ended(run) == {"paid": "success"}
        assert await run.xcom("paid") == "early"


async def test_a_wait_for_a_signal_keeps_its_deadline_across_a_restart(db):
    clock = VirtualClock()
    async with running(db, clock, payments()) as rt:
        await rt.trigger("payments", run_id="one")
        await clock.advance(500)
    async with running(db, clock, payments()) as rt:
        run = await rt.get_run("payments", "one")
        await clock.advance(99)
        assert await states(run) == {"paid": "deferred"}
        await clock.advance(1)
        assert await states(run) == {"paid": "skipped"}


def test_a_signal_cannot_be_poked():
    with pytest.raises(DagDefinitionError, match="always releases its slot"):
        SignalSensor(task_id="paid", name="paid", mode="poke")


@pytest.mark.parametrize(
    ("approved", "options", "expected"),
    [
        (True, {}, "success success success"),
        (False, {}, "success skipped success"),
        (False, {"ignore_downstream_trigger_rules": True}, "success skipped skipped"),
        (False, {"fail_on_reject": True, "retries": 2}, "failed upstream_failed success"),
        ("false", {}, "failed upstream_failed success"),
    ],
)
async def test_the_decision_says_what_runs_next(approved, options, expected):
    async with sandbox(release(**options)) as rt:
        run = await rt.trigger("release", run_id="v2")
        await reaches(run, "review", "deferred")
        answer = {"approved": approved, "by": "ada"}
        await rt.signal("approval:review", answer, dag_id="release", run_id="v2")
        assert list((await ended(run)).values()) == expected.split()
        if expected.startswith("success"):
            assert await run.xcom("review") == {**answer, "comment": ""}


async def test_each_index_of_a_mapped_approval_has_its_own_answer():
    with DAG("release") as dag:
        ApprovalOperator.partial(task_id="review").expand(subject=["EU?", "US?"])
    clock = VirtualClock()
    async with sandbox(dag, clock=clock) as rt:
        run = await rt.trigger("release", run_id="v2")
        await rt.signal("approval:review:1", {"approved": True}, dag_id="release", run_id="v2")
        await clock.advance()
        assert [task.state for task in await run.tasks()] == ["deferred", "success"]


@pytest.mark.parametrize(("is_sent", "state"), [(True, "success"), (False, "skipped")])
async def test_a_wait_that_ran_out_during_an_outage_looks_once_more(db, is_sent, state):
    clock = VirtualClock()
    async with running(db, clock, payments()) as rt:
        await reaches(await rt.trigger("payments", run_id="one"), "paid", "deferred")
    if is_sent:
        async with Client(db) as client:
            await client.signal("paid:one")
    await clock.advance(3600)
    async with running(db, clock, payments()) as rt:
        if not is_sent:
            await clock.advance(60)
        assert await ended(await rt.get_run("payments", "one")) == {"paid": state}


async def test_waits_for_signals_run_no_code_and_are_counted_as_they_wake(db):
    with DAG("d") as dag:
        SignalSensor(task_id="wait", name="go")
    clock = VirtualClock()
    async with running(db, clock, dag) as rt:
        await clock.advance(0)
        before = len(asyncio.all_tasks())
        runs = [await rt.trigger("d") for _ in range(30)]
        await clock.advance(0)
        assert len(asyncio.all_tasks()) < before + 10
        assert await runs[0].why() == "wait: It waits for the signal 'go'."
        await runs[0].cancel()
        assert await rt.signal("go", 0, dag_id="d", run_id=runs[0].run_id) == 0
        assert await rt.signal("go", 1, dag_id="d", run_id=runs[1].run_id) == 1
        assert await rt.signal("go", 2) == 28
        assert await rt.signal("go", 3) == 0
        assert [await (await run.wait(30)).xcom("wait") for run in runs[1:]] == [1] + [2] * 28


async def test_a_signal_sent_while_none_leads_comes_before_one_to_all_and_the_timeout(db):
    clock = VirtualClock()
    async with running(db, clock, payments()) as rt:
        await reaches(await rt.trigger("payments", run_id="one"), "paid", "deferred")
    async with Client(db) as client:
        await client.signal("paid:one", "own", dag_id="payments", run_id="one")
        await client.signal("paid:one", "everyone's")
    await clock.advance(700)
    async with running(db, clock, payments()) as rt:
        run = await rt.get_run("payments", "one")
        assert await ended(run) == {"paid": "success"}
        assert await run.xcom("paid") == "own"


async def test_a_payload_over_the_limit_of_results_fails_its_sensor():
    async with sandbox(payments(), max_xcom_size=1000) as rt:
        await rt.signal("paid:one", "x" * 2000)
        run = await (await rt.trigger("payments", run_id="one")).wait(30)
        assert "The trigger's event is 2,003 bytes" in (await run.task("paid")).error
