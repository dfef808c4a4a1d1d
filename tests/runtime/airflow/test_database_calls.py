"""Queries, marks, clears and SubDAGs, against a recording of Airflow 2.11."""

import asyncio
import base64
import json
from datetime import datetime
from pathlib import Path

from runtime import Runtime
from tests.runtime.airflow.running import outcome

CASES = Path(__file__).parent / "recorded/database"
RECORDED = json.loads(CASES.with_suffix(".json").read_text())
KEY = base64.b64encode(bytes(range(32))).decode()
DATE = datetime.fromisoformat(RECORDED["inputs"]["logical_date"])
TRIGGERED = [name for name in RECORDED["runs"] if name.startswith("manual_") and "." not in name]


def comparable(dag_id, runs):
    """A SubDAG's run has another id here, which its operator leaves as XComs, with the date."""
    for task in (task for run in runs.values() for task in run["tasks"].values()):
        task["xcom"] = {k: v for k, v in task["xcom"].items() if not k.startswith("trigger_")}
    return list(runs.values()) if "." in dag_id else runs


async def test_runs_that_use_the_database_end_as_in_airflow_2(db, monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION", "False")
    async with Runtime(db, dags=[CASES], airflow=2, secret_key=KEY) as runtime:
        await runtime.loaded()
        assert await runtime.list_load_errors() == []
        runs = [await runtime.trigger(d, run_id="by_hand", logical_date=DATE) for d in TRIGGERED]
        await asyncio.gather(*map(outcome, runs))
        for dag_id, expected in RECORDED["runs"].items():
            names = [run.run_id for run in (await runtime.list_runs(dag_id)).items]
            ended = {name: await outcome(await runtime.get_run(dag_id, name)) for name in names}
            logs = [run.pop("logs") for run in ended.values()]
            assert comparable(dag_id, ended) == comparable(dag_id, expected), (dag_id, logs)


CALLING = """
from airflow.models import DAG
from airflow.operators.trigger_dagrun import TriggerDagRunOperator

child = DAG("child", schedule=None)
with DAG("parent", schedule=None):
    TriggerDagRunOperator(task_id="call", trigger_dag_id="child")
"""


async def test_airflow_2_leaves_the_date_of_a_triggered_run_for_later_tasks(tmp_path, sqlite_db):
    (tmp_path / "calling.py").write_text(CALLING)
    async with Runtime(sqlite_db, tmp_path / "calling.py", airflow=2) as runtime:
        await runtime.loaded()
        run = await (await runtime.trigger("parent")).wait(60)
        [child] = await runtime.list_runs("child")
        for key in ("trigger_logical_date_iso", "trigger_execution_date_iso"):
            assert await run.xcom("call", key) == child.logical_date.isoformat()
