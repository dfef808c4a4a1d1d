"""Following a failure across DAGs, and running again what depends on a repair."""

from datetime import UTC, datetime, timedelta

import pytest

from runtime import Client, Runtime
from runtime.errors import Conflict
from runtime.sdk import (
    DAG,
    Asset,
    DependentSensor,
    EmptyOperator,
    ExternalTaskMarker,
    ExternalTaskSensor,
    TriggerDagRunOperator,
    Upstream,
    task,
)
from runtime.testing import VirtualClock, sandbox

DAY, NEXT = "2029-12-20", "2029-12-21"
DAILY = {"schedule": "@daily", "start_date": datetime(2029, 1, 1), "is_paused_upon_creation": True}


def ingest(broken=()):
    with DAG("ingest", project="data", **DAILY) as dag:

        @task
        async def fetch(ds=None):
            if ds in broken:
                raise ConnectionError("the shop is down")

        fetch() >> EmptyOperator(task_id="load", outlets=[Asset("orders")])
    return dag


def waiting(dag_id, operator=ExternalTaskSensor, **arguments):
    with DAG(dag_id, project=dag_id, **DAILY) as dag:
        operator(task_id="wait", **arguments) >> EmptyOperator(task_id="work")
    return dag


def books(**arguments):
    return waiting("books", external_dag_id="ingest", external_task_id="load", **arguments)


def board():
    return waiting("board", DependentSensor, on=Upstream("books", window="yesterday"))


async def run_days(rt, dag_ids, days):
    for dag_id in dag_ids:
        for day in days:
            await rt.trigger(dag_id, run_id=day, logical_date=day)
    await rt.clock.advance(0)


def roots(cause):
    return [(root.dag_id, root.task_id, root.state) for root in cause.roots]


async def test_a_failure_is_found_from_two_projects_away(db):
    dags = [ingest([DAY]), books(), board()]
    async with Runtime(db, dags, clock=VirtualClock()) as rt:
        await run_days(rt, ["ingest", "books"], [DAY, NEXT])
        await run_days(rt, ["board"], [NEXT])
    async with Client(db) as client:
        cause = await client.cause("board.work")
    (root,) = cause.roots
    assert (root.project, root.task_id, root.run_id) == ("data", "fetch", DAY)
    assert root.error == "ConnectionError: the shop is down"
    assert [step.task_id for step in cause.steps] == ["work", "wait", None, "wait", "load", "fetch"]


async def test_a_sensor_that_timed_out_is_explained_by_the_dates_it_computed():
    late = books(execution_date_fn=lambda date: date.subtract(days=1), timeout=60)
    async with sandbox(ingest(), late, clock=VirtualClock()) as rt:
        await run_days(rt, ["ingest", "books"], [NEXT])
        await rt.clock.advance(61)
        (root,) = (await rt.cause("books")).roots
        assert (root.state, root.logical_date.day, root.note) == (
            "no run",
            20,
            "The DAG is paused.",
        )
        await run_days(rt, ["ingest"], [DAY])
        assert roots(await rt.cause("books", NEXT)) == [("books", "wait", "failed")]
        assert (await rt.cause("ingest")).roots == []


async def test_an_alternative_that_is_not_needed_is_no_cause():
    on = (Upstream("ingest") | Upstream("absent")) & Upstream("books")
    dags = ingest(), books(), waiting("board", DependentSensor, on=on)
    async with sandbox(*dags, clock=VirtualClock()) as rt:
        await run_days(rt, ["ingest", "board"], [DAY])
        assert roots(await rt.cause("board")) == [("books", None, "no run")]


async def test_triggered_runs_and_assets_are_followed():
    arguments = {"trigger_dag_id": "ingest", "logical_date": DAY, "wait_for_completion": True}
    with DAG("mail", schedule=[Asset("orders")]) as mail:
        EmptyOperator(task_id="send")
    dags = ingest([DAY]), waiting("parent", TriggerDagRunOperator, **arguments), mail
    async with sandbox(*dags, clock=VirtualClock()) as rt:
        await run_days(rt, ["parent"], [DAY])
        for target in ("parent", "mail"):
            assert roots(await rt.cause(target)) == [("ingest", "fetch", "failed")]


async def test_dags_that_wait_for_each_other_end_every_walk():
    dags = waiting("a", external_dag_id="b"), waiting("b", external_dag_id="a")
    async with sandbox(*dags, clock=VirtualClock()) as rt:
        await run_days(rt, "ab", [DAY])
        cause = await rt.cause("a")
        assert (len(cause.steps), cause.roots) == (4, [])
        assert len(await rt.clear("a", DAY, cascade=True, dry_run=True)) == 2
        plan = await rt.backfill("a", NEXT, NEXT, cascade=True, dry_run=True)
        assert [each.dag_id for each in plan.downstream] == ["b"]


def touched(instances):
    return {f"{each.dag_id}.{each.task_id} {each.run_id[-2:]}" for each in instances}


async def test_a_cascading_clear_repairs_the_runs_that_waited_and_no_others(db):
    broken = {DAY}
    dags = [ingest(broken), books(failed_states=["upstream_failed"]), board()]
    async with Runtime(db, dags, clock=VirtualClock()) as rt:
        await run_days(rt, ["ingest", "books"], ["2029-12-19", DAY, NEXT])
        await run_days(rt, ["board"], [DAY, NEXT])
        broken.clear()
        planned = await rt.clear("ingest", DAY, cascade=True, dry_run=True)
        assert touched(planned) == {
            *("ingest.fetch 20", "ingest.load 20", "books.wait 20", "books.work 20"),
            *("board.wait 21", "board.work 21"),
        }
        assert len(await rt.list_runs(state="failed")) == 3
        assert await rt.clear("ingest", DAY, cascade=True) == planned
        await rt.clock.advance(0)
        assert {run.state for run in await rt.list_runs()} == {"success"}
        assert touched(await rt.clear("ingest", DAY, "fetch", cascade=True)) == {"ingest.fetch 20"}


@pytest.mark.parametrize(
    "arguments",
    [{"execution_delta": timedelta(days=1)}, {"execution_date_fn": lambda d: d.subtract(days=1)}],
)
async def test_a_cascade_follows_shifted_dates(arguments):
    async with sandbox(ingest(), books(**arguments), clock=VirtualClock()) as rt:
        await run_days(rt, ["ingest", "books"], [DAY, NEXT])
        cleared = await rt.clear("ingest", DAY, "load", cascade=True, dry_run=True)
        assert touched(cleared) == {"ingest.load 20", "books.wait 21", "books.work 21"}


async def test_a_cascade_follows_markers_as_deep_as_they_allow():
    def marking(dag_id, other, **arguments):
        names = {"external_dag_id": other, "external_task_id": "wait"}
        return waiting(dag_id, ExternalTaskMarker, **names, **arguments)

    tomorrow = "{{ macros.ds_add(ds, 1) }}"
    dags = marking("a", "b"), marking("b", "c", logical_date=tomorrow, recursion_depth=1)
    async with sandbox(*dags, waiting("c", EmptyOperator), clock=VirtualClock()) as rt:
        await run_days(rt, "abc", [DAY, NEXT])
        cleared = await rt.clear("b", DAY, "wait", cascade=True, dry_run=True)
        assert touched(cleared) == {"b.wait 20", "c.wait 21", "c.work 21"}
        with pytest.raises(Conflict, match=r"b\.wait after 2 DAGs"):
            await rt.clear("a", DAY, cascade=True)


async def test_a_cascading_backfill_fills_the_dates_that_wait():
    with DAG("manual") as manual:
        ExternalTaskSensor(task_id="wait", external_dag_id="ingest")
    async with sandbox(ingest(), books(), board(), manual, clock=VirtualClock()) as rt:
        plan = await rt.backfill("ingest", DAY, NEXT, cascade=True, dry_run=True)
        refused = {each.dag_id: each.refusal for each in plan.downstream}
        assert (refused["books"], refused["board"]) == (None, None)
        assert "no timetable" in refused["manual"]
        assert not await rt.list_runs()
        await rt.backfill("ingest", DAY, NEXT, cascade=True)
        await rt.clock.advance(0)
        runs = {(run.dag_id, run.logical_date.day, run.state) for run in await rt.list_runs()}
        days = {"ingest": (20, 21), "books": (20, 21), "board": (21, 22)}
        assert runs == {(key, day, "success") for key in days for day in days[key]}


async def test_a_failure_that_was_repaired_is_found_as_of_then(db):
    broken, clock = [DAY], VirtualClock()

    async def pause():
        await clock.advance(60)
        then = datetime.fromtimestamp(clock.now(), UTC)
        await clock.advance(60)
        return then

    async with Runtime(db, [ingest(broken), books()], clock=clock) as rt:
        before_any = await pause()
        await run_days(rt, ["books"], [DAY])
        before_ingest = await pause()
        await run_days(rt, ["ingest"], [DAY])
        while_broken = await pause()
        broken.clear()
        await rt.clear("ingest", DAY, only_failed=True)
        afterwards = await pause()

        assert roots(await rt.cause("books", as_of=before_any)) == [("books", None, "no run")]
        assert roots(await rt.cause("books", as_of=before_ingest)) == [("ingest", None, "no run")]
        (root,) = (await rt.cause("books", as_of=while_broken)).roots
        assert (root.task_id, root.error) == ("fetch", "ConnectionError: the shop is down")
        for as_of in (afterwards, 1, None):
            assert (await rt.cause("books", as_of=as_of)).roots == []


async def test_a_run_that_was_cleared_later_shows_as_it_had_ended(db):
    broken, clock, moments = [DAY, NEXT], VirtualClock(), []
    async with Runtime(db, [ingest(broken)], clock=clock) as rt:
        await run_days(rt, ["ingest"], [DAY, NEXT])
        for _ in range(3):
            await clock.advance(60)
            moments.append(datetime.fromtimestamp(clock.now(), UTC))
            await clock.advance(60)
            broken[:] = broken if len(moments) < 2 else []
            await rt.clear("ingest", DAY)
    async with Client(db) as client:
        runs = [(await client.cause("ingest", DAY, as_of=at)).steps[0] for at in moments]
        assert [run.state for run in runs] == ["failed", "failed", "success"]
        assert [run.error for run in runs] == ["ConnectionError: the shop is down"] * 2 + [None]
        assert (await client.cause("ingest", as_of=moments[0])).steps[0].run_id == NEXT


async def test_a_cause_as_of_a_version_is_from_before_the_next_was_deployed(db):
    clock = VirtualClock()
    async with Runtime(db, [ingest([DAY]), books()], clock=clock) as rt:
        await run_days(rt, ["ingest", "books"], [DAY])
        await clock.advance(60)
    async with Runtime(db, [ingest(), books(timeout=86400)], clock=clock) as rt:
        await rt.clear("ingest", DAY, only_failed=True)
        await clock.advance(60)
        assert roots(await rt.cause("books", as_of=1)) == [("ingest", "fetch", "failed")]
        assert roots(await rt.cause("books", as_of=2)) == []


async def test_a_cause_stops_at_the_depth_and_says_so():
    async with sandbox(ingest([DAY]), books(), clock=VirtualClock()) as rt:
        await run_days(rt, ["ingest", "books"], [DAY])
        (root,) = (await rt.cause("books.work", depth=2)).roots
        assert root.task_id == "load" and "greater depth" in root.note
        (root,) = (await rt.cause("books.work", depth=3)).roots
        assert (root.task_id, root.note) == ("fetch", None)
