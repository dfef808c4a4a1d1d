"""What SubDAGs do beyond the recording: failure, clears, schedules and wrong names."""

from datetime import UTC, datetime

from runtime import Runtime
from tests.runtime.airflow.running import outcome, results
from tests.runtime.loading.support import scan, until, write

NESTED = """
from datetime import datetime
from airflow import DAG
from airflow.decorators import task
from airflow.models import Variable
from airflow.operators.subdag import SubDagOperator

def make(dag_id, schedule="@hourly"):
    dates = {"start_date": datetime(2024, 1, 1), "end_date": datetime(2024, 1, 1, 9)}
    return DAG(dag_id, schedule=schedule, **dates)

with make("top.middle.low") as low:
    @task
    def work(ti, data_interval_end):
        assert Variable.get("mended", None)
        return [ti.try_number, data_interval_end.isoformat()]
    task(lambda ti: ti.try_number, task_id="before")() >> work()

middle, top = make("top.middle"), make("top", "@daily")
SubDagOperator(task_id="low", subdag=low, dag=middle)
SubDagOperator(task_id="middle", subdag=middle, dag=top, timeout=600)
"""


async def test_a_subdag_runs_only_for_its_parent_and_again_when_that_is_cleared(
    tmp_path, sqlite_db
):
    dags = write(tmp_path / "dags/nested.py", NESTED).parent
    async with Runtime(sqlite_db, [dags]) as runtime:
        await runtime.loaded()
        await runtime.unpause("top")

        async def runs(dag_id="top"):
            return [run.run_id for run in (await runtime.list_runs(dag_id)).items]

        await until(runs)
        [run_id] = await runs()
        assert (await outcome(await runtime.get_run("top", run_id)))["state"] == "failed"
        await runtime.set_variable("mended", "yes")
        await runtime.clear("top", run_id, "middle")
        results(await outcome(await runtime.get_run("top", run_id)))
        assert await runs("top.middle.low") == [f"subdag__subdag__{run_id}"]
        low = await runtime.get_run("top.middle.low", f"subdag__subdag__{run_id}")
        end = datetime(2024, 1, 2, tzinfo=UTC).isoformat()
        assert results(await outcome(low)) == {"before": 2, "work": [2, end]}


async def test_a_subdag_is_named_after_its_parent_and_its_task(tmp_path):
    write(tmp_path / "nested.py", NESTED.replace('"top.middle.low"', '"low"'))
    [error] = (await scan(tmp_path)).errors
    assert "Name it 'top.middle.low'" in error.message
