"""The ETL example, step by step as in its README, into each kind of warehouse."""

import subprocess
import sys
from pathlib import Path

import pytest

from runtime import Runtime
from runtime.sdk import DAG, SQLOperator
from tests.support import eventually

ETL = Path(__file__).parents[2] / "examples" / "etl"
DAYS = ["2025-01-01", "2025-01-02", "2025-01-03"]


def deliver(*days):
    subprocess.run([sys.executable, ETL / "deliver.py", *days], check=True)


async def finished(rt, dag_id, day):
    run = await rt.get_run(dag_id, f"backfill__{day}T00:00:00+00:00")
    return await run.wait(timeout=60)


async def test_a_spoilt_day_is_found_from_finance_and_redone(db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RUNTIME_CONN_WAREHOUSE", db)
    async with Runtime("sqlite:///scheduler.db", dags=[ETL / "dags"]) as rt:
        await rt.loaded()
        await (await rt.trigger("schema")).result(timeout=60)
        deliver(*DAYS[:2])
        Path("inbox", DAYS[1], "south.csv").write_text("order,cents\n4,many\n")
        for dag_id in ("revenue", "sales"):
            await rt.backfill(dag_id, DAYS[0], DAYS[-1])

        assert (await finished(rt, "sales", DAYS[1])).state == "failed"
        deliver(DAYS[2])
        for day in (DAYS[0], DAYS[2]):
            assert await (await finished(rt, "revenue", day)).xcom("add_up") == [(4200,)]

        [root] = (await rt.cause("revenue", f"backfill__{DAYS[1]}T00:00:00+00:00")).roots
        assert (root.project, root.task_id, root.map_index) == ("ingest", "summarise", 1)
        assert "'many'" in root.error

        deliver(DAYS[1])
        await rt.backfill("sales", DAYS[0], DAYS[-1], redo="failed")
        assert await (await finished(rt, "revenue", DAYS[1])).xcom("add_up") == [(4200,)]


@pytest.mark.slow
async def test_a_corrected_day_flows_through_and_no_other_runs(db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RUNTIME_CONN_WAREHOUSE", db)
    with DAG("look") as look:
        query = "SELECT cents, dollar_cents FROM revenue JOIN report USING (day) ORDER BY day"
        SQLOperator(task_id="rows", conn_id="warehouse", sql=query)

    async with Runtime("sqlite:///scheduler.db", dags=[ETL / "dags", look]) as rt:

        async def rows():
            return await (await (await rt.trigger("look")).wait(timeout=60)).xcom("rows")

        async def partitions():
            found = await rt.list_partitions("warehouse://report", until=DAYS[-1])
            return [each.state for each in found.items]

        async def until_all_are_present():
            async def are_present():
                return await partitions() == ["present"] * 3

            await eventually(are_present)

        await rt.loaded()
        await (await rt.trigger("schema")).result(timeout=60)
        deliver(*DAYS)
        for dag_id in ("revenue", "sales"):
            await rt.backfill(dag_id, DAYS[0], DAYS[-1])
        for day, rate in (DAYS[2], 1.3), (DAYS[0], 1.1), (DAYS[1], 1.2):
            await rt.emit_asset_event("bank://rates", {"rate": rate}, partition_key=day)
        await until_all_are_present()
        assert await rows() == [(4200, 4620), (4200, 5040), (4200, 5460)]

        for day in DAYS:
            await finished(rt, "sales", day)
        deliver("--late", DAYS[1])
        await rt.backfill("sales", DAYS[1], DAYS[1], redo="all")
        await finished(rt, "sales", DAYS[1])
        revenue, report = (await rt.stale()).runs
        assert (revenue.dag_id, str(revenue.logical_date.date())) == ("revenue", DAYS[1])
        assert (report.dag_id, report.partition_key) == ("report", DAYS[1])
        assert await partitions() == ["present", "stale", "present"]

        repair = await rt.repair()

        async def is_repaired():
            return (await rt.get_backfill(repair.id)).state != "running"

        await eventually(is_repaired)
        assert await rows() == [(4200, 4620), (5200, 6240), (4200, 5460)]
        assert (await rt.stale()).total == 0 and await partitions() == ["present"] * 3
        events = await rt.list_asset_events("warehouse://report")
        assert sorted(event.partition_key for event in events) == sorted([*DAYS, DAYS[1]])
