"""The ETL example, step by step as in its README, into each kind of warehouse."""

import subprocess
import sys
from pathlib import Path

from runtime import Runtime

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
