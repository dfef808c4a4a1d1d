"""Named signals, and the approvals that are built on them."""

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
