"""Airflow's files normalise an asset's URI, and no event is lost to another spelling of it."""

from runtime import Runtime
from runtime.sdk import DAG, Asset, EmptyOperator
from tests.runtime.loading.support import write
from tests.support import eventually

CONSUMER = """
from {sdk} import DAG, Asset, task

left, right = Asset("s3://b/left/"), Asset("s3://b/right/")
with DAG("both", schedule=left & right):
    @task
    def count(triggering_asset_events=None):
        return [len(triggering_asset_events[each]) for each in (left, right)]
    count()
"""
PRODUCER = """
from airflow.sdk import DAG, Asset, task

with DAG("producer"):
    task(lambda: None, task_id="write", outlets=[Asset("s3://b/k/")])()
"""


async def test_events_reach_an_airflow_file_however_they_were_spelt(db, tmp_path):
    file = write(tmp_path / "both.py", CONSUMER.format(sdk="runtime.sdk"))
    async with Runtime(db, file) as rt:
        await rt.loaded()
        await rt.emit_asset_event("s3://b/left/")
    write(file, CONSUMER.format(sdk="airflow.sdk"))
    async with Runtime(db, file) as rt:
        await rt.loaded()
        await rt.emit_asset_event("s3://b/right/")
        (listed,) = await eventually(lambda: rt.list_runs("both"))
        run = await rt.get_run("both", listed.run_id)
        assert await (await run.wait()).xcom("count") == [1, 1]


async def test_only_an_airflow_file_makes_two_spellings_one_asset(sqlite_db, tmp_path):
    with DAG("ours", schedule=[Asset("s3://b/k/")]) as ours:
        EmptyOperator(task_id="read")
    async with Runtime(sqlite_db, [ours, write(tmp_path / "producer.py", PRODUCER)]) as rt:
        await rt.loaded()
        await rt.emit_asset_event("s3://b/k")
        await (await rt.trigger("producer")).result()
        await eventually(lambda: rt.list_runs("ours"))
        events = await rt.list_asset_events()
        assert {event.dag_id: bool(event.started) for event in events} == {
            None: False,
            "producer": True,
        }


ALIASED = """
from airflow.sdk import DAG, Asset, AssetAlias, task

alias = AssetAlias("exports/")
with DAG("producer"):
    @task(outlets=[alias])
    def write(outlet_events=None):
        outlet_events[alias].add(Asset("s3://b/k"))
    write()
with DAG("consumer", schedule=[alias], is_paused_upon_creation=False):
    task(lambda: None, task_id="read")()
"""


async def test_an_alias_keeps_its_name_as_written(sqlite_db, tmp_path):
    async with Runtime(sqlite_db, write(tmp_path / "aliased.py", ALIASED)) as rt:
        await rt.loaded()
        await (await rt.trigger("producer")).result()
        assert len(await eventually(lambda: rt.list_runs("consumer"))) == 1


async def test_an_asset_is_found_as_its_airflow_file_wrote_it(sqlite_db, tmp_path):
    async with Runtime(sqlite_db, write(tmp_path / "producer.py", PRODUCER)) as rt:
        await rt.loaded()
        await rt.emit_asset_event("s3://b/k/", partition_key="eu")
        for uri in ("s3://b/k/", "s3://b/k"):
            assert (await rt.get_asset(uri)).producers
            assert len((await rt.list_asset_events(uri)).items) == 1
            assert [each.key for each in (await rt.list_partitions(uri)).items] == ["eu"]
            assert (await rt.stale(uri)).runs == []


RETURNING = """
from airflow import DAG, Dataset
from airflow.decorators import task
from airflow.operators.python import PythonOperator

with DAG("producer", schedule=None):
    written = task(lambda: [Dataset("s3://b/k/", {"rows": 2})], task_id="write")()
    task(lambda found: [found[0].uri, found[0].extra], task_id="read")(written)
    PythonOperator(task_id="name", python_callable=lambda: Dataset("s3://b/other"))
"""


async def test_a_dataset_that_a_decorated_task_returns_is_passed_on_and_updated(
    sqlite_db, tmp_path
):
    async with Runtime(sqlite_db, write(tmp_path / "producer.py", RETURNING), airflow=2) as rt:
        await rt.loaded()
        run = await (await rt.trigger("producer")).wait(60)
        assert (run.state, await run.xcom("read")) == ("success", ["s3://b/k", {"rows": 2}])
        assert [event.uri for event in await rt.list_asset_events()] == ["s3://b/k"]
