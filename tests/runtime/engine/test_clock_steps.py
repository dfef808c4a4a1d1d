"""The system's clock is set, by mistake or to mend one."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from runtime.clock import DOUBT, TRUSTED
from runtime.sdk import DAG, EmptyOperator, TriggerDagRunOperator, task
from tests.runtime.engine.helpers import Gate, history, reaches
from tests.support.clocks import SettableClock

HOUR, YEAR = 3600, 365 * 24 * 3600
START = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.fixture
def clock():
    return SettableClock(START, patience=0.01)


def hourly(schedule="@hourly", **options):
    with DAG("hourly", schedule=schedule, **options) as dag:
        task(nothing)()
    return dag


async def nothing():
    pass


def flaky():
    @task(retries=1, retry_delay=600)
    async def once(ti=None):
        assert ti.try_number > 1

    with DAG("flaky") as dag:
        once()
    return dag


async def hours_run(rt):
    runs = await rt.list_runs("hourly")
    return sorted((run.run_after - START).total_seconds() / HOUR for run in runs)


@pytest.mark.parametrize("jump", [YEAR, -YEAR])
async def test_a_brief_jump_of_the_clock_changes_nothing(start, clock, caplog, jump):
    async with start(hourly(start_date=START, catchup=True)) as rt:
        await clock.advance(HOUR - 30)
        clock.wrong_by = jump
        await clock.advance(60)
        assert clock.is_in_doubt and "clock jumped" in caplog.text
        clock.wrong_by = 0
        await clock.advance(HOUR)
        assert [hour for hour in await hours_run(rt) if hour] == [1, 2]


@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
@pytest.mark.parametrize("deployed", ["before", "during"])
async def test_a_schedule_goes_on_once_a_clock_that_was_ahead_is_put_right(
    start, clock, caplog, restart, deployed
):
    if deployed == "before":
        async with start(hourly()):
            await clock.advance(HOUR + 1)
    else:
        await clock.advance(HOUR + 1)
    clock.wrong_by = YEAR
    await clock.advance(DOUBT)
    async with start(hourly()) as rt:
        await clock.advance(HOUR)
        clock.wrong_by = 0
        if restart:
            await rt.stop()
            await clock.advance(DOUBT)
            await rt.start()
        await clock.advance(2 * HOUR)
        assert {3, 4} <= set(await hours_run(rt))
    assert "a clock that was ahead" in caplog.text


async def test_a_date_that_ran_early_does_not_run_again(start, clock):
    async with start(hourly(start_date=START, catchup=True)) as rt:
        await clock.advance(HOUR + 1)
        clock.wrong_by = 2 * HOUR
        await clock.advance(2 * DOUBT)
        clock.wrong_by = 0
        await clock.advance(3 * HOUR)
        assert [hour for hour in await hours_run(rt) if hour] == [1, 2, 3, 4]


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
@pytest.mark.parametrize("is_cleaned", [False, True], ids=["never due", "cleaned"])
async def test_a_schedule_with_no_real_run_keeps_to_its_grid(start, clock, is_cleaned):
    first = START + timedelta(hours=-5 if is_cleaned else 1)
    await clock.advance(100)
    clock.wrong_by = 3 * HOUR
    async with start(hourly(timedelta(hours=1), start_date=first, catchup=True)) as rt:
        await clock.advance(1)
        early = set(await hours_run(rt))
        if is_cleaned:
            await rt.session.db.transact([("DELETE FROM dag_run", ())])
        clock.wrong_by = 0
        await clock.advance(4 * HOUR)
        assert await hours_run(rt) == ([1, 2, 3, 4] if is_cleaned else sorted(early | {4}))


@pytest.mark.parametrize("step", [YEAR, -YEAR])
async def test_retries_and_timeouts_keep_their_length_through_a_step(start, clock, step):
    gate = Gate()
    with DAG("slow", dagrun_timeout=HOUR) as slow:
        gate.task("work", execution_timeout=600)
    async with start(slow, flaky()) as rt:
        working, retrying = await rt.trigger("slow"), await rt.trigger("flaky")
        await reaches(retrying, "once", "up_for_retry")
        clock.wrong_by = step
        await clock.advance(590)
        assert (gate.inside, await history(retrying, "once")) == (1, ["failed"])
        await clock.advance(20)
        assert await history(working, "work") == ["failed"]
        assert await history(retrying, "once") == ["failed", "success"]


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
async def test_polling_goes_on_after_a_step_back(start, clock):
    checks = []

    @task.sensor(poke_interval=300, mode="poke")
    async def third_time():
        checks.append(clock.steady())
        return len(checks) == 3

    with DAG("polls") as dag:
        third_time()
    async with start(dag) as rt:
        run = await rt.trigger("polls")
        await clock.advance(1)
        clock.wrong_by = -YEAR
        await clock.advance(610)
        assert await history(run, "third_time") == ["success"]


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
@pytest.mark.parametrize("step", [YEAR, -YEAR])
async def test_a_sensor_keeps_its_timeout_through_a_step_and_a_restart(start, clock, step):
    @task.sensor(poke_interval=300, timeout=HOUR)
    async def never():
        return False

    with DAG("polls", dagrun_timeout=2 * HOUR) as dag:
        never()
    async with start(dag) as rt:
        await rt.trigger("polls", run_id="r")
        await clock.advance(1)
        clock.wrong_by = step
        await clock.advance(HOUR / 2)
    async with start(dag) as rt:
        run = await rt.get_run("polls", "r")
        await clock.advance(HOUR / 2 - 60)
        assert (await run.task("never")).state == "up_for_reschedule"
        await clock.advance(120)
        assert await history(run, "never") == ["failed"]


async def test_a_retry_that_a_wrong_clock_stored_is_due_in_its_own_time(start, clock):
    clock.wrong_by = YEAR
    async with start(flaky()) as rt:
        await reaches(await rt.trigger("flaky", run_id="r"), "once", "up_for_retry")
    clock.wrong_by = 0
    await clock.advance(DOUBT)
    async with start(flaky()) as rt:
        await clock.advance(610)
        assert await history(await rt.get_run("flaky", "r"), "once") == ["failed", "success"]


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
@pytest.mark.parametrize("when", ["at the start", "later"])
async def test_a_clock_that_is_ahead_deletes_no_history(start, clock, when):
    async with start(hourly()) as rt:
        await (await rt.trigger("hourly", run_id="kept")).wait()
    if when == "at the start":
        clock.wrong_by, clock._agreed_at = YEAR, float("-inf")  # As in a new process.
    async with start(hourly(), retention_days=30) as rt:
        clock.wrong_by = YEAR
        await clock.advance(2 * DOUBT)
        await asyncio.sleep(1.3)  # The first cleaning is a second after the start.
        assert await rt.get_run("hourly", "kept")


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
async def test_a_retry_knows_the_run_that_it_started_before_a_step(start, clock):
    def stumble(context, result):
        assert context["ti"].try_number > 1

    with DAG("child") as child:
        EmptyOperator(task_id="nothing")
    with DAG("parent") as parent:
        retries = {"retries": 1, "retry_delay": 600, "post_execute": stumble}
        TriggerDagRunOperator(task_id="go", trigger_dag_id="child", trigger_run_id="r", **retries)
    async with start(child, parent) as rt:
        run = await rt.trigger("parent")
        await reaches(run, "go", "up_for_retry")
        clock.wrong_by = YEAR
        await clock.advance(610)
        assert await history(run, "go") == ["failed", "success"]


@pytest.mark.parametrize("jump", [HOUR, -HOUR])
async def test_a_jump_just_after_a_reading_is_noticed(clock, jump):
    for _ in range(3):
        await clock.advance(TRUSTED / 4)
        right = clock.now()
    clock.wrong_by = jump
    assert clock.now() == pytest.approx(right, abs=0.001)
    assert clock.is_in_doubt
    clock.wrong_by = 0
    assert clock.now() == right
    assert not clock.is_in_doubt
