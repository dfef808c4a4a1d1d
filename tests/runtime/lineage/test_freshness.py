"""Assets that may get only so old: who is told, when, how often, and of what cause."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from runtime import Client, Runtime
from runtime.principal import Principal
from runtime.sdk import DAG, Asset, ExternalTaskSensor, asset, task
from runtime.sdk.compile.compiler import compile_dag
from runtime.sdk.exceptions import ArgumentError, DagDefinitionError
from runtime.sdk.notify.senders import WebhookNotifier
from runtime.testing import VirtualClock, sandbox
from tests.runtime.web.support import hosted, open_site
from tests.runtime.web.test_monitoring import samples, scrape
from tests.sdk.test_alerts import Receiver

URI = "s3://lake/orders"
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
START = datetime(2030, 1, 1, tzinfo=UTC)

told = []


@pytest.fixture(autouse=True)
def nothing_told():
    told.clear()


async def tell(context):
    told.append(dict(context))


def bounded(within=HOUR, callback=tell):
    return Asset(URI, fresh_within=within, on_stale_callback=callback)


def writer(outlet, dag_id="orders", fails=False, **options):
    with DAG(dag_id, **options) as dag:

        @task(outlets=[outlet])
        async def load():
            if fails:
                raise ValueError("no file")

        load()
    return dag


async def standing(rt):
    (found,) = await rt.list_freshness()
    return found


async def causes(rt):
    return [cause.text for cause in (await standing(rt)).causes]


async def test_each_lapse_is_told_once():
    clock = VirtualClock()
    async with sandbox(writer(bounded()), clock=clock) as rt:
        await clock.advance(HOUR)
        assert not told and not (await standing(rt)).is_stale
        await clock.advance(DAY)
        (context,) = told
        assert (context["asset"].uri, context["fresh_within"]) == (URI, HOUR)
        assert (context["updated_at"], context["stale_at"]) == (None, START + HOUR)
        assert context["causes"] == ["No run of orders is scheduled, and none is under way."]
        assert "dag_run" not in context
        overview = await rt.overview()
        assert (overview.counts.stale, [each.uri for each in overview.stale]) == (1, [URI])

        await (await rt.trigger("orders")).wait()
        await clock.advance(HOUR / 2)
        await rt.emit_asset_event(URI)
        await clock.advance(HOUR)
        assert len(told) == 1 and not await rt.list_freshness(only_stale=True)
        await clock.advance(DAY)
        assert [each["updated_at"] for each in told] == [None, START + DAY + 1.5 * HOUR]


async def test_a_schedule_that_just_keeps_up_is_never_stale():
    clock = VirtualClock()
    async with sandbox(writer(bounded(), schedule="@hourly"), clock=clock):
        await clock.advance(6 * HOUR)
    assert not told


async def test_restarts_and_deploys_tell_a_lapse_once(db):
    clock = VirtualClock()

    async def deployed(within, span=0):
        async with Runtime(db, [writer(bounded(within))], clock=clock) as rt:
            await rt.loaded()
            await clock.advance(span)
            return (await standing(rt)).is_stale, len(told)

    assert await deployed(HOUR, HOUR / 2) == (False, 0)
    await clock.advance(HOUR)
    assert await deployed(2 * HOUR) == (False, 0)  # The bound that it passed is no longer there.
    await clock.advance(HOUR)
    assert await deployed(2 * HOUR) == (True, 1)
    assert await deployed(2 * HOUR, HOUR) == (True, 1)
    assert await deployed(HOUR) == (True, 1)
    assert await deployed(DAY) == (False, 1)
    assert await deployed(DAY, DAY) == (True, 2)
    async with Client(db, clock=clock) as client:  # With no scheduler.
        await client.emit_asset_event(URI)
    assert await deployed(DAY, 2 * HOUR) == (False, 2)
    assert await deployed(HOUR) == (True, 3)


async def test_a_callback_that_was_cut_off_runs_under_the_next_leader(db):
    clock, began = VirtualClock(patience=0.05), asyncio.Event()

    async def hangs_once(context):
        if not began.is_set():
            began.set()
            await asyncio.Event().wait()
        told.append(context["causes"])

    dag = writer(bounded(callback=hangs_once))
    async with Runtime(db, [dag], clock=clock, shutdown_grace=0) as rt:
        await rt.loaded()
        await clock.advance(HOUR + timedelta(seconds=1))
        await began.wait()
    clock.patience = 30
    async with Runtime(db, [dag], clock=clock) as rt:
        await rt.loaded()
        await clock.advance(DAY)
    assert told == [["No run of orders is scheduled, and none is under way."]]


async def test_a_new_bound_counts_from_the_last_event_and_goes_with_its_declaration(db):
    clock = VirtualClock()
    async with Runtime(db, [writer(Asset(URI))], clock=clock) as rt:
        await (await rt.trigger("orders")).wait()
        await clock.advance(DAY)
    async with Runtime(db, [writer(bounded())], clock=clock) as rt:
        await rt.loaded()
        await clock.advance()
        assert [each["updated_at"] for each in told] == [START]
    async with Runtime(db, [writer(Asset(URI))], clock=clock) as rt:
        await rt.loaded()
        assert not await rt.list_freshness()
    async with Runtime(db, [writer(bounded())], clock=clock) as rt:
        await rt.loaded()
        await rt.delete_dag("orders")
        assert not await rt.list_freshness()


async def test_dags_that_share_a_bound_are_told_once_and_another_bound_by_itself():
    clock, shared = VirtualClock(), bounded()
    dags = writer(shared, "a"), writer(shared, "b"), writer(bounded(DAY), "c")
    async with sandbox(*dags, clock=clock) as rt:
        await clock.advance(2 * HOUR)
        found = await standing(rt)
        assert (found.is_stale, found.fresh_within) == (True, 3600)
        assert found.bounds == {"a": 3600, "b": 3600, "c": 86400}
        await clock.advance(2 * DAY)
    assert [each["fresh_within"] for each in told] == [HOUR, DAY]


async def test_two_teams_with_one_bound_are_both_told():
    def to(team):
        return lambda context: told.append(team)

    clock = VirtualClock()
    async with sandbox(*(writer(bounded(callback=to(t)), t) for t in "ab"), clock=clock):
        await clock.advance(DAY)
    assert sorted(told) == ["a", "b"]


async def test_old_periods_that_run_again_make_nothing_fresh():
    clock = VirtualClock(START + HOUR)
    dag = writer(bounded(DAY + HOUR), schedule="@daily", start_date=START - 30 * DAY)
    async with sandbox(dag, clock=clock) as rt:
        await clock.advance(2 * DAY)
        await rt.pause("orders")
        await clock.advance(3 * DAY)
        last, oldest = (await standing(rt)).updated_at, (await rt.list_runs("orders")).items[-1]
        await rt.backfill("orders", START - 9 * DAY, START - 8 * DAY)
        await rt.clear("orders", oldest.run_id)
        await clock.advance(HOUR)
        assert (await rt.list_asset_events(URI)).items[0].at > last
        assert ((await standing(rt)).updated_at, await causes(rt)) == (last, ["orders is paused."])
        await rt.backfill("orders", START + 3 * DAY, START + 3 * DAY)
        await clock.advance(HOUR)
        assert (await standing(rt)).is_stale and len(told) == 1
        await rt.backfill("orders", START + 4 * DAY, START + 4 * DAY)
        await clock.advance(HOUR)
        assert not (await standing(rt)).is_stale


async def test_the_cause_is_followed_through_assets_and_sensors():
    raw = Asset("raw")
    ingest = writer(raw, "ingest", schedule="@daily", project="lake")
    with ingest:
        wait = ExternalTaskSensor(task_id="wait", external_dag_id="export", timeout=DAY)
        wait >> ingest.get_task("load")
    export = writer(Asset("dump"), "export", fails=True, schedule="@daily", project="lake")
    clock = VirtualClock(START - HOUR / 2)
    async with sandbox(writer(bounded(), schedule=raw), ingest, export, clock=clock) as rt:
        await clock.advance(2 * HOUR)
        run_id = (await rt.find_run("export", "latest")).run_id
        assert told[0]["causes"] == await causes(rt)
        assert await causes(rt) == [
            "orders waits for raw.",
            f"ingest.load depends on export.load, which failed in run {run_id}: "
            "ValueError: no file",
        ]
        assert await causes(rt.acting_as(Principal("p", projects={"default": "viewer"}))) == [
            "orders waits for raw.",
            "raw is updated by a DAG that you may not see.",
        ]
        assert not await rt.acting_as(Principal("p", projects={"hr": "viewer"})).list_freshness()


async def test_a_webhook_gets_the_asset_and_the_cause():
    clock, receiver = VirtualClock(START - HOUR / 2), Receiver()
    async with hosted(receiver) as url:

        @asset(schedule="@daily", fresh_within=HOUR, on_stale_callback=WebhookNotifier(str(url)))
        def orders():
            raise ValueError("no file")

        async with sandbox(orders.dag, clock=clock, base_url="https://flows.example.com"):
            await clock.advance(2 * HOUR)
            _, alert = await receiver.next()
    assert (alert["event"], alert["asset"], alert["run_id"]) == ("stale", "orders", None)
    assert alert["url"] == "https://flows.example.com/assets?uri=orders"
    assert "Updated: never" in alert["text"] and "ValueError: no file" in alert["text"]


async def test_the_callback_of_an_airflow_file_runs_in_a_worker_process(tmp_path):
    (tmp_path / "orders.py").write_text(f"""
from airflow.sdk import DAG, Asset

def tell(context):
    print("telling")
    with open({str(tmp_path / "told")!r}, "a") as file:
        file.write(context["causes"][0])

dag = DAG("report", schedule=Asset("s3://lake/orders/", fresh_within=60, on_stale_callback=tell))
""")
    clock = VirtualClock(patience=60)
    async with sandbox(tmp_path / "orders.py", clock=clock, airflow=3):
        await clock.advance(61)
    assert (tmp_path / "told").read_text() == f"No deployed task has {URI} among its outlets."


@pytest.mark.parametrize("within", [0, -HOUR, "1h", True, float("inf"), float("nan"), None])
def test_a_bound_that_cannot_work_is_refused(within):
    with pytest.raises(ArgumentError, match="fresh_within"):
        bounded(within)


def test_one_dag_cannot_give_two_bounds():
    with pytest.raises(DagDefinitionError, match="given twice"):
        compile_dag(writer(bounded(), schedule=bounded(DAY)))


async def test_the_api_and_the_metrics_show_a_lapse(db):
    clock = VirtualClock()
    async with open_site(db, [writer(bounded(callback=None))], clock=clock) as site:
        await site.rt.emit_asset_event(URI)
        assert samples(await scrape(site))["asset_stale", URI] == 0
        await clock.advance(2 * HOUR)
        metrics = samples(await scrape(site))
        (found,) = (await site.get("/freshness", only_stale=True))["items"]
    assert (metrics["asset_stale", URI], metrics["asset_age_seconds", URI]) == (1, 7200)
    assert (found["stale_at"], found["causes"][0]["dag_id"]) == ("2030-01-01T01:00:00Z", "orders")
