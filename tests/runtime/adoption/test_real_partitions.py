"""A real Airflow runs some partitions and stops. After `runtime adopt`, the rest happen once."""

import asyncio
import contextlib

import pytest

from runtime.adoption import transfer
from runtime.stores.airflow_history.schema import open_airflow
from tests.runtime.adoption.real_airflow import FERNET_KEY, RealAirflow
from tests.runtime.airflow.running import environment
from tests.support import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

DAGS = """
import os
from datetime import UTC, datetime

from airflow.sdk import DAG, Asset, CronPartitionTimetable, PartitionedAssetTimetable, task

for name, last_day in ("orders", 2), ("rates", int(os.environ["LAST_RATES"])):
    days = CronPartitionTimetable("0 0 * * *", timezone="UTC", key_format="%Y-%m-%d")
    first, last = (datetime(2024, 1, day, tzinfo=UTC) for day in (1, last_day))
    with DAG(name, schedule=days, start_date=first, end_date=last, catchup=True):
        task(lambda: None, task_id="write", outlets=[Asset(name, f"x://{name}/all")])()

both = Asset("orders", "x://orders/all") & Asset.ref(name="rates")
with DAG("revenue", schedule=PartitionedAssetTimetable(assets=both)):
    task(lambda: None, task_id="convert")()
"""


async def has_done_all_it_can(url):
    async with contextlib.aclosing(await open_airflow(url)) as database:
        ended = await database.fetch("SELECT count(*) FROM dag_run WHERE state = 'success'")
        return ended == [(4,)]


def test_a_key_that_waited_in_airflow_runs_here_and_its_keys_can_be_corrected(team, monkeypatch):
    (team.home / "dags/revenue.py").write_text(DAGS)
    monkeypatch.setenv("LAST_RATES", "1")
    url = f"sqlite:///{team.home}/real.db"
    airflow = RealAirflow(environment("beside").parent, 3, team.home, url)
    airflow.prepare()
    with airflow.scheduling():
        airflow.wait_until(lambda: asyncio.run(has_done_all_it_can(url)))
    monkeypatch.setattr(transfer, "ALIVE_FOR", 0)
    monkeypatch.setenv("AIRFLOW__CORE__FERNET_KEY", FERNET_KEY)
    asyncio.run(switch(team, url, monkeypatch))


async def switch(team, url, monkeypatch):
    async def days_once_ended(dag_id, count):
        async def have_ended():
            return len((await runtime.list_runs(dag_id, state="success")).items) >= count

        await eventually(have_ended, 240, 0.1)
        return sorted(run.partition_date.day for run in await runtime.list_runs(dag_id))

    assert "No differences" in (await team.command("adopt", url, "--verify")).out
    await team.command("adopt", url)
    monkeypatch.setenv("LAST_RATES", "2")
    async with team.serving() as runtime:
        assert await days_once_ended("revenue", 2) == [1, 2]
        assert await days_once_ended("rates", 2) == await days_once_ended("orders", 2) == [1, 2]
        await runtime.trigger("rates", partition_key="2024-01-01")
        assert await days_once_ended("revenue", 3) == [1, 1, 2]
        for run in await runtime.list_runs("revenue"):
            events = await runtime.list_starting_events("revenue", run.run_id)
            assert [event.partition_key for event in events] == [run.partition_key] * 2
        await team.command("adopt", url)
        assert not await runtime.list_pending_keys("revenue")
