"""Sensors, dependent tasks and triggers across DAGs, on the real engine."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from runtime import Runtime
from runtime.sdk import DAG, EmptyOperator, SignalSensor, TaskGroup, task
from runtime.sdk.exceptions import DagDefinitionError
from runtime.sdk.operators.trigger_dagrun import TriggerDagRunOperator
from runtime.sdk.sensors.dependent import DependentSensor, Upstream
from runtime.sdk.sensors.external_task import ExternalTaskSensor
from runtime.testing import VirtualClock, sandbox
from runtime.triggers import external
from runtime.triggers.external_dates import Match

DAY = "2029-12-20"


def source(dag_id="a", **arguments):
    """Its task `load` fails if the run's conf says so."""
    with DAG(dag_id, is_paused_upon_creation=True, **arguments) as dag:

        @task
        async def load(dag_run=None):
            if dag_run.conf.get("fail"):
                raise ValueError("bad rows")

        with TaskGroup("tidy") as tidy:
            EmptyOperator(task_id="one") >> EmptyOperator(task_id="two")
        load() >> tidy
    return dag


def waiter(operator=ExternalTaskSensor, dag=None, **arguments):
    with DAG("b", is_paused_upon_creation=True, **(dag or {})) as made:
        operator(task_id="wait", **arguments)
    return made


async def state(rt, run):
    await rt.clock.advance(0)
    return (await run.tasks())[0].state


async def finish(rt, dag_id, date, **conf):
    await (await rt.trigger(dag_id, logical_date=date, conf=conf)).wait(timeout=60)


@pytest.mark.parametrize(
    ("schedule", "looks_at", "kept"),
    [
        ({}, {"execution_delta": timedelta(days=12)}, [DAY]),
        ({}, {"execution_date_fn": lambda date: date - timedelta(12)}, ["2029-12-01", DAY]),
        ({"schedule": "@daily", "catchup": True, "start_date": datetime(2029, 12, 20)}, {}, [DAY]),
        ({}, {}, []),
    ],
)
async def test_cleaning_keeps_the_runs_that_future_runs_will_wait_for(db, schedule, looks_at, kept):
    dags = [source(), waiter(dag=schedule, external_dag_id="a", **looks_at)]
    async with Runtime(db, dags, clock=VirtualClock("2030-01-01T00:00:00Z")) as rt:
        for date in ("2029-12-01", DAY):
            await finish(rt, "a", date)
        await rt.clean("2031-01-01")
        assert sorted(str(run.logical_date.date()) for run in await rt.list_runs("a")) == kept
        if kept:
            run = await rt.trigger("b", logical_date=DAY if schedule else "2030-01-01")
            assert (await run.wait(timeout=60)).state == "success"


async def test_a_late_run_counts_and_another_days_never_does(db):
    daily = {"schedule": "@daily", "start_date": datetime(2029, 12, 1)}
    dags = [source(**daily), waiter(dag=daily, external_dag_id="a", external_task_id="load")]
    async with Runtime(db, dags, clock=VirtualClock("2029-12-28T23:00:00Z")) as rt:

        async def states():
            await rt.clock.advance(0)
            return {run.logical_date.day: run.state for run in await rt.list_runs("b")}

        await rt.backfill("b", "2029-12-21", "2029-12-27")
        await rt.backfill("a", "2029-12-20", "2029-12-26")
        assert await states() == dict.fromkeys(range(21, 27), "success") | {27: "running"}
        await rt.clock.advance(timedelta(hours=2))
        await rt.backfill("a", "2029-12-28", "2029-12-28")
        assert (await states())[27] == "running"
        await rt.backfill("a", "2029-12-27", "2029-12-27")
        assert (await states())[27] == "success"


async def test_a_wait_holds_no_slot_and_survives_a_restart(db):
    def dags():
        return [source(), waiter(external_dag_id="a", mode="poke")]

    clock = VirtualClock()
    async with Runtime(db, dags(), clock=clock) as rt:
        run = await rt.trigger("b", run_id="r", logical_date=DAY)
        assert await state(rt, run) == "deferred"
    async with Runtime(db, dags(), clock=clock) as rt:
        await finish(rt, "a", DAY)
        run = await rt.get_run("b", "r")
        await run.wait(timeout=60)
        assert [(t.state, t.try_number) for t in await run.tasks()] == [("success", 1)]


@pytest.mark.parametrize(
    ("arguments", "fail", "expected"),
    [
        ({"external_task_group_id": "tidy"}, False, "success"),
        ({"external_task_ids": ["load", "tidy.two"]}, False, "success"),
        ({"external_task_id": "load"}, True, "deferred"),
        ({"external_task_id": "load", "failed_states": ["failed"]}, True, "failed"),
        ({"external_task_id": "load", "skipped_states": ["failed"]}, True, "skipped"),
        ({"failed_states": ["failed"], "soft_fail": True}, True, "skipped"),
        ({"allowed_states": ["failed"]}, True, "success"),
        ({"external_task_group_id": "tidy", "failed_states": ["upstream_failed"]}, True, "failed"),
        ({"external_task_id": "nope"}, False, "deferred"),
        ({"external_task_id": "nope", "check_existence": True}, False, "failed"),
        ({"external_project": "other", "check_existence": True}, False, "failed"),
        ({"external_task_id": "{{ 'lo' ~ 'ad' }}"}, False, "success"),
        ({"execution_delta": timedelta(days=1)}, False, "deferred"),
        ({"execution_date_fn": lambda date, ds: [date, ds]}, False, "success"),
        ({"execution_date_fn": lambda date: [date, date.add(days=1)]}, False, "deferred"),
    ],
)
async def test_what_a_sensor_makes_of_a_run(arguments, fail, expected):
    dags = source(), waiter(external_dag_id="a", **arguments)
    async with sandbox(*dags, clock=VirtualClock()) as rt:
        run = await rt.trigger("b", logical_date=DAY)
        await finish(rt, "a", DAY, fail=fail)
        assert await state(rt, run) == expected


async def test_a_sensor_times_out_and_can_be_mapped():
    with DAG("b") as dag:
        sensor = ExternalTaskSensor.partial(task_id="wait", external_dag_id="a", timeout=60)
        sensor.expand(external_task_id=["load", "nope"])
    async with sandbox(source(), dag, clock=VirtualClock()) as rt:
        await finish(rt, "a", DAY)
        run = await rt.trigger("b", logical_date=DAY)
        await rt.clock.advance(61)
        assert [task.state for task in await run.tasks()] == ["success", "failed"]


async def test_a_delta_of_days_follows_the_calendar_across_a_change_of_clocks():
    paris = {
        "schedule": "@daily",
        "start_date": datetime(2029, 1, 1, tzinfo=ZoneInfo("Europe/Paris")),
    }
    dags = source(**paris), waiter(dag=paris, external_dag_id="a", execution_delta=timedelta(1))
    async with sandbox(*dags, clock=VirtualClock()) as rt:
        await finish(rt, "a", "2029-03-25T00:00+01:00")
        run = await rt.trigger("b", logical_date="2029-03-26T00:00+02:00")
        assert await state(rt, run) == "success"


async def test_yesterday_on_an_hourly_upstream_means_all_of_its_runs(db):
    hourly = source(schedule="@hourly", start_date=datetime(2029, 1, 1))
    dags = [hourly, waiter(DependentSensor, on=Upstream("a", "load", window="yesterday"))]
    async with Runtime(db, dags, clock=VirtualClock()) as rt:
        run = await rt.trigger("b", logical_date="2029-12-21T05:00")
        await rt.backfill("a", "2029-12-20T00:00", "2029-12-20T22:00")
        await finish(rt, "a", "2029-12-21T00:00")
        assert await state(rt, run) == "deferred"
        await finish(rt, "a", "2029-12-20T23:00")
        assert await state(rt, run) == "success"


@pytest.mark.parametrize(
    ("runs", "outcomes", "expected"),
    [
        ("all", {0: True}, "deferred"),
        ("all", {0: False}, "failed"),
        ("any", {0: False}, "deferred"),
        ("any", {0: False, 12: True}, "success"),
        ("any", {0: False, 12: False}, "failed"),
        ("latest", {0: True}, "deferred"),
        ("latest", {0: False, 12: True}, "success"),
    ],
)
async def test_all_any_and_latest(runs, outcomes, expected):
    twice = source(schedule="0 0,12 * * *", start_date=datetime(2029, 1, 1))
    dags = twice, waiter(DependentSensor, on=Upstream("a", runs=runs))
    async with sandbox(*dags, clock=VirtualClock()) as rt:
        run = await rt.trigger("b", logical_date=DAY)
        for hour, succeeds in outcomes.items():
            await finish(rt, "a", f"{DAY}T{hour:02}:00", fail=not succeeds)
        assert await state(rt, run) == expected


async def test_and_or_and_waiting_for_a_repair():
    on = Upstream("a") & (Upstream("c") | Upstream("d", group_id="tidy"))
    dags = *map(source, "acd"), waiter(DependentSensor, on=on, wait_on_failure=True)
    async with sandbox(*dags, clock=VirtualClock()) as rt:
        run = await rt.trigger("b", logical_date=DAY)
        await finish(rt, "a", DAY, fail=True)
        await finish(rt, "d", DAY)
        assert await state(rt, run) == "deferred"
        await finish(rt, "a", DAY)
        assert await state(rt, run) == "success"


@pytest.mark.parametrize(
    ("window", "first", "hours"),
    [
        ("today", "2029-03-26T00:00", 24),
        ("Yesterday", "2029-03-25T00:00", 23),
        ("last 3 hours", "2029-03-26T07:00", 3),
        ("this week", "2029-03-26T00:00", 168),
        ("last week", "2029-03-19T00:00", 167),
        ("this month", "2029-03-01T00:00", 31 * 24 - 1),
        ("last 3 months", "2028-12-01T00:00", 90 * 24),
    ],
)
def test_windows_are_calendar_windows_in_the_dags_zone(window, first, hours):
    zone, parsed = ZoneInfo("Europe/Paris"), Match.window(window)
    match = Match(unit=parsed.unit, count=parsed.count, zone=zone.key)
    date = datetime(2029, 3, 26, 10, 30, tzinfo=zone).timestamp()
    since, until = match.span(date)
    assert since == datetime.fromisoformat(first).replace(tzinfo=zone).timestamp()
    assert 0 < since + hours * 3600 - until < 0.001
    for edge in (since, until):
        earliest, latest = match.reach(edge, edge)
        assert earliest <= date <= latest


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Upstream("a", window="fortnight"), "not a window"),
        (lambda: Upstream("a") and Upstream("b"), "with & and |"),
        (lambda: waiter(DependentSensor, on="a"), "not a dependency"),
        (lambda: waiter(external_dag_id="a", allowed_states=["skipped"]), "no state of a run"),
        (lambda: waiter(external_dag_id="a", failed_states=["success"]), "twice"),
        (lambda: waiter(TriggerDagRunOperator, trigger_dag_id="a", run_after=5), "run_after"),
    ],
)
def test_bad_arguments_are_refused_by_name(build, message):
    with pytest.raises(DagDefinitionError, match=message):
        build()


async def test_a_triggered_run_is_awaited_across_a_restart_and_started_once(db):
    def dags():
        with DAG("a") as child:
            SignalSensor(task_id="hold", name="go")
        arguments = {"conf": {"day": "{{ ds }}"}, "wait_for_completion": True}
        return [child, waiter(TriggerDagRunOperator, trigger_dag_id="a", **arguments)]

    clock = VirtualClock()
    async with Runtime(db, dags(), clock=clock) as rt:
        run = await rt.trigger("b", run_id="r", logical_date=DAY)
        assert await state(rt, run) == "deferred"
    async with Runtime(db, dags(), clock=clock) as rt:
        await rt.signal("go", None)
        run = await rt.get_run("b", "r")
        await run.wait(timeout=60)
        (child,) = await rt.list_runs("a")
        assert (run.state, child.conf) == ("success", {"day": DAY})
        assert child.logical_date == datetime(2030, 1, 1, tzinfo=UTC)
        assert await run.xcom("wait", key="trigger_run_id") == child.run_id


@pytest.mark.parametrize("run_id", [None, "fixed"])
async def test_a_try_that_is_repeated_starts_no_second_run(run_id):
    def stumble(context, result):
        if context["ti"].try_number == 1:
            raise OSError("after the run was started")

    arguments = {"trigger_run_id": run_id, "post_execute": stumble, "retries": 1, "retry_delay": 0}
    dags = source(), waiter(TriggerDagRunOperator, trigger_dag_id="a", **arguments)
    async with sandbox(*dags) as rt:
        run = await rt.trigger("b")
        await run.wait(timeout=60)
        assert [(t.state, t.try_number) for t in await run.tasks()] == [("success", 2)]
        assert len(await rt.list_runs("a")) == 1


async def test_a_failed_run_fails_its_trigger_and_a_retry_starts_another():
    arguments = {"wait_for_completion": True, "conf": {"fail": True}, "retries": 1}
    dags = source(), waiter(TriggerDagRunOperator, trigger_dag_id="a", retry_delay=0, **arguments)
    async with sandbox(*dags) as rt:
        run = await rt.trigger("b")
        await run.wait(timeout=60)
        assert "did not succeed. a in run triggered__" in (await run.tasks())[0].error
        assert len(await rt.list_runs("a")) == 2


@pytest.mark.parametrize(
    ("arguments", "expected", "tries"),
    [
        ({}, "failed", 1),
        ({"skip_when_already_exists": True}, "skipped", 1),
        ({"reset_dag_run": True, "wait_for_completion": True}, "success", 2),
        ({"reset_dag_run": True, "fail_when_dag_is_paused": True}, "failed", 1),
    ],
)
async def test_a_run_id_that_is_taken(arguments, expected, tries):
    parent = waiter(TriggerDagRunOperator, trigger_dag_id="a", trigger_run_id="r", **arguments)
    async with sandbox(source(), parent, clock=VirtualClock()) as rt:
        child = await rt.trigger("a", run_id="r")
        await child.wait(timeout=60)
        assert await state(rt, await rt.trigger("b")) == expected
        assert len(await child.attempts("load")) == tries


@pytest.mark.parametrize("run_after", [timedelta(days=3), "2030-01-04"], ids=["span", "moment"])
async def test_a_triggered_run_starts_later_and_is_waited_for(run_after):
    options = {"trigger_dag_id": "a", "run_after": run_after, "wait_for_completion": True}
    clock = VirtualClock("2030-01-01", patience=60)
    async with sandbox(source(), waiter(TriggerDagRunOperator, **options), clock=clock) as rt:
        run = await rt.trigger("b")
        await clock.advance(timedelta(days=2))
        assert [each.state for each in await rt.list_runs("a")] == ["queued"]
        await clock.advance(timedelta(days=1))
        await run.result(60)
        [started] = await rt.list_runs("a")
    assert (started.started_at, started.logical_date) == (datetime(2030, 1, 4, tzinfo=UTC), None)


@pytest.mark.parametrize(
    "arguments",
    [
        {"external_dag_id": "a", "external_task_id": "load"},
        {"external_dag_id": "a", "execution_date_fn": lambda d: [d, d - timedelta(400)]},
        {"operator": DependentSensor, "on": Upstream("a")},
    ],
)
async def test_an_upstream_run_wakes_only_the_sensors_of_its_date(monkeypatch, arguments):
    looks, judge = [], external.judge
    monkeypatch.setattr(external, "judge", lambda need, at: looks.append(need) or judge(need, at))
    upstream = source(schedule="@daily", start_date=datetime(2028, 1, 1))
    async with sandbox(upstream, waiter(**arguments), clock=VirtualClock()) as rt:
        runs = [await rt.trigger("b", logical_date=f"2029-12-{day:02}") for day in range(1, 9)]
        await rt.clock.advance(0)
        looks.clear()
        await rt.unpause("a")  # Its row changes with each run that its schedule makes.
        await rt.clock.advance(timedelta(days=2))
        assert (await rt.list_runs("a")).items and not looks
        for date in "2029-12-03", "2028-10-29":
            await finish(rt, "a", date)
        states = [await state(rt, run) for run in runs]
        assert states == ["deferred"] * 2 + ["success"] + ["deferred"] * 5
        assert 0 < len({need.span for need in looks}) <= 2
