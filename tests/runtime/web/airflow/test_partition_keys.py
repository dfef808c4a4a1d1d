"""Partitions through Airflow's REST API, its command and ours, and in a task's context."""

import asyncio

from runtime.cli import hosting, main
from tests.runtime.web.support import PATIENCE, open_site
from tests.support import eventually

DAGS = """
from datetime import datetime

from airflow.sdk import *

week = FanOutMapper(upstream_mapper=StartOfWeekMapper(), window=WeekWindow())
weekly = PartitionedAssetTimetable(Asset("model"), default_partition_mapper=week)
too_many = DAG("too_many", schedule=weekly)

nights = CronPartitionTimetable("0 0 * * *", timezone="UTC", run_offset=-1, key_format="%Y-%m-%d")
nightly = DAG("nightly", schedule=nights, start_date=datetime(2100, 1, 2))

days = StartOfDayMapper(timezone="Asia/Tokyo")
both = PartitionedAssetTimetable(Asset("model") & Asset("rates"), default_partition_mapper=days)
with DAG("report", schedule=both, is_paused_upon_creation=False):

    @task
    def use(partition_key, partition_date, dag_run):
        return f"{partition_key} {dag_run.partition_key} {partition_date.timestamp():.0f}"

    use()
"""


async def test_keys_are_posted_found_backfilled_and_cleared(
    sqlite_db, tmp_path, monkeypatch, capsys
):
    async def command(line, code=0):
        capsys.readouterr()
        assert await asyncio.to_thread(main, [*line.split(), "--db", sqlite_db]) == code
        return "".join(capsys.readouterr())

    async def keys(**query):
        found = await site.get("/dags/report/dagRuns", order_by="partition_date", **query)
        return [run["partition_key"] for run in found["dag_runs"]]

    async def ended(key):
        (view,) = await eventually(lambda: site.rt.list_runs("report", partition_key=key))
        return await (await site.rt.get_run("report", view.run_id)).wait(PATIENCE)

    monkeypatch.setattr(hosting, "host", asyncio.run)
    monkeypatch.setenv("AIRFLOW__SCHEDULER__PARTITION_MAPPER_MAX_DOWNSTREAM_KEYS", "6")
    (folder := tmp_path / "dags").mkdir()
    (folder / "report.py").write_text(DAGS)
    async with open_site(sqlite_db, [folder]) as site:
        await site.rt.loaded()
        site.http.base_url = f"{site.url}/airflow/api/v2"
        ids = {asset["name"]: asset["id"] for asset in (await site.get("/assets"))["assets"]}
        event = {"asset_id": ids["model"], "partition_key": "2024-03-02T10:00:00"}
        assert (await site.post("/assets/events", **event)).items() >= event.items()
        await eventually(lambda: site.rt.list_pending_keys("report"))
        assert "waits for rates" in await command("tasks why report --partition-key 2024-03-02")
        await eventually(lambda: site.rt.list_pending_keys("too_many"))
        assert "max_downstream_keys is 6" in await command("dags pending too_many --json")
        await command("assets emit rates --partition-key 2024-03-02T11:00:00")
        assert await (await ended("2024-03-02")).xcom("use") == "2024-03-02 2024-03-02 1709305200"

        run = await site.post("/dags/report/dagRuns", logical_date=None, partition_key="2024-03-01")
        assert (run["partition_date"], run["logical_date"]) == ("2024-02-29T15:00:00Z", None)
        span = "--dag-id report --from-date 2024-03-01 --to-date 2024-03-03"
        assert "2024-03-03" in await command(f"airflow backfill create {span} --dry-run")
        await command(f"airflow backfill create {span}")
        assert await keys() == ["2024-03-01", "2024-03-02", "2024-03-03"]
        assert await keys(partition_key_pattern="03-03") == ["2024-03-03"]
        one_day = dict.fromkeys(["partition_date_gte", "partition_date_lte"], "2024-03-02")
        assert await keys(**one_day) == ["2024-03-02"]
        assert (await site.http.get("/dags/~/dagRuns", params=one_day)).status_code == 400

        for choice, count in (
            ("dags clear report --partition-key 2024-03-01", "1 task"),
            ("dags clear report --partition-date-start 2024-03-02", "2 task"),
            ("tasks clear report", "3 task"),
        ):
            for key in await keys():
                await ended(key)
            assert f"Cleared {count}" in await command(f"airflow {choice} -y")
        assert "Give one of" in await command("airflow dags clear report", code=1)
        refused = await site.http.post("/dags/report/clearPartitions", json={})
        assert "clearPartitions is not supported" in refused.text
        coming = await command("airflow dags next-execution nightly --field partition_key -n 2")
        assert "2100-01-01\n2100-01-02" in coming
