"""`examples/airflow2` runs unchanged."""

from datetime import UTC, datetime

from runtime import Runtime
from tests.runtime.airflow.running import REPOSITORY, outcome, results
from tests.runtime.loading.support import until


async def test_a_day_is_loaded_and_then_reported(tmp_path, sqlite_db, monkeypatch):
    monkeypatch.setenv("AIRFLOW_VAR_DATA_FOLDER", str(tmp_path))
    async with Runtime(sqlite_db, dags=[REPOSITORY / "examples/airflow2/dags"]) as runtime:
        await runtime.loaded()
        assert await runtime.list_load_errors() == []
        await runtime.unpause("sales_report")
        friday = datetime(2024, 3, 15, tzinfo=UTC)
        day = await outcome(await runtime.trigger("daily_sales", logical_date=friday))
        assert results(day)["announce"] == "15 March: 225"
        assert day["tasks"]["closed"]["state"] == "skipped"

        async def reports():
            return (await runtime.list_runs("sales_report")).items

        await until(reports)
        report = await outcome(await runtime.get_run("sales_report", (await reports())[0].run_id))
        assert results(report)["publish"] == "Up to 2024-03-15. north: 150, south: 75"
