"""A backfill of an Airflow file needs nothing of the time before it."""

import pytest

from runtime import Runtime
from tests.runtime.loading.support import write

HISTORY = """
from datetime import datetime
from airflow.decorators import task
from airflow.models import DAG

with DAG("d", schedule="@daily", start_date=datetime(2024, 1, 1)):
    @task(depends_on_past=True)
    def load(ds=None):
        assert ds not in ("2024-01-01", "2024-01-03")

    @task(start_date=datetime(2025, 1, 1))
    def added():
        pass

    load(), added()
"""


@pytest.fixture
async def rt(tmp_path, sqlite_db):
    write(tmp_path / "dags/d.py", HISTORY)
    async with Runtime(sqlite_db, tmp_path / "dags", airflow=3) as runtime:
        await runtime.loaded()
        yield runtime


async def test_a_task_is_backfilled_before_its_own_start_date(rt):
    run = await (await rt.trigger("d", logical_date="2024-01-02")).wait(60)
    assert (await run.task("added")).state == "skipped"
    await rt.backfill("d", "2024-01-02", "2024-01-02", redo="all")
    await run.wait(60)
    assert (await run.task("added")).state == "success"


async def test_only_the_first_run_of_a_backfill_ignores_a_failed_past(rt):
    assert (await (await rt.trigger("d", logical_date="2024-01-01")).wait(60)).state == "failed"
    plan = await rt.backfill("d", "2024-01-02", "2024-01-04")
    listed = sorted(await rt.list_runs("d", backfill_id=plan.id), key=lambda run: run.logical_date)
    first, second, third = [await rt.get_run("d", run.run_id) for run in listed]
    assert [(await run.wait(60)).state for run in (first, second)] == ["success", "failed"]
    assert (await third.task("load")).state == "none"
