"""Airflow 2's dates, catchup, context and `xcom_pull`, against recordings of Airflow 2.11."""

import asyncio
import json
import sys
from datetime import datetime
from pathlib import Path

import pytest

from runtime import Runtime
from tests.runtime.airflow.running import execute, outcome
from tests.runtime.loading.support import until

CASES = Path(__file__).parent / "recorded/airflow2"
RECORDED = json.loads(CASES.with_suffix(".json").read_text())
INPUTS = RECORDED["inputs"]


async def runs_of(runtime, dag_id):
    if dag_id.startswith("manual_"):
        date = datetime.fromisoformat(INPUTS["logical_date"])
        await runtime.trigger(dag_id, run_id="by_hand", conf=INPUTS["conf"], logical_date=date)
    else:
        await runtime.unpause(dag_id)

    async def has_ended():
        runs = (await runtime.list_runs(dag_id)).items
        is_over = all(run.state in ("success", "failed") for run in runs)
        return is_over and len(runs) >= len(RECORDED["runs"][dag_id])

    await until(has_ended)
    names = [run.run_id for run in (await runtime.list_runs(dag_id)).items]
    return {name: await outcome(await runtime.get_run(dag_id, name)) for name in names}


@pytest.fixture(scope="module")
def observed(tmp_path_factory):
    async def run_all(db):
        async with Runtime(db, dags=[CASES]) as runtime:
            await runtime.loaded()
            ended = await asyncio.gather(*(runs_of(runtime, name) for name in RECORDED["runs"]))
            return dict(zip(RECORDED["runs"], ended, strict=True))

    return asyncio.run(run_all(f"sqlite:///{tmp_path_factory.mktemp('two')}/state.db"))


@pytest.mark.xdist_group("airflow2")
@pytest.mark.parametrize("dag_id", RECORDED["runs"])
def test_runs_end_as_in_airflow_2(observed, dag_id):
    logs = [run.pop("logs") for run in observed[dag_id].values()]
    assert observed[dag_id] == RECORDED["runs"][dag_id], logs


async def test_first_runs_are_those_of_airflow_2(tmp_path):
    check = "check", CASES, "--now", INPUTS["now"], "--json"
    report = await execute(Path(sys.executable).with_name("runtime"), *check, home=tmp_path)
    first_runs = {dag["dag_id"]: dag["next_runs"] for dag in report["dags"]}

    def moments(runs):
        return [[datetime.fromisoformat(r[k]) for k in ("run_after", "start", "end")] for r in runs]

    for dag_id, runs in RECORDED["first_runs"].items():
        assert moments(first_runs[dag_id]) == moments(runs), dag_id
