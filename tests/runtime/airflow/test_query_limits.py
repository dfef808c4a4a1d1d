"""A query of Airflow's tables cannot hold up the scheduler, or show what is not in them."""

import asyncio

import pytest

from runtime import Runtime
from runtime.sdk import DAG, task
from runtime.sdk.protocol import ReadTables, RequestFailed
from runtime.sdk.support.semantics import NATIVE
from runtime.stores.airflow import reading, statement
from runtime.stores.airflow.reading import AirflowTables
from tests.runtime.airflow.running import PATIENCE, outcome, results
from tests.runtime.loading.support import write

DIGITS = " UNION ALL ".join(f"SELECT {digit} AS n" for digit in range(10))


def numbers(digits):
    """What follows FROM, for ten to that power of rows. It is a join that lacks its conditions."""
    return ", ".join(f"({DIGITS}) AS t{at}" for at in range(digits))


ENDLESS = ReadTables(f"SELECT count(*) FROM {numbers(12)}")


async def test_runs_go_on_while_slow_queries_are_under_way(db):
    with DAG("flow") as dag:
        task(lambda: 7, task_id="only")()
    async with Runtime(db, [dag]) as runtime:
        tables = AirflowTables(runtime.session.db, None)
        slow = [asyncio.create_task(tables.read(ENDLESS, NATIVE)) for _ in range(6)]
        try:
            run = await (await runtime.trigger("flow")).wait(PATIENCE)
            assert await run.xcom("only") == 7
            assert not any(query.done() for query in slow)
        finally:
            for query in slow:
                query.cancel()
            await asyncio.wait(slow)
        assert await tables.read(ReadTables("SELECT count(*) FROM dag_run"), NATIVE)


async def test_a_query_is_stopped_at_its_limits_of_time_and_rows(db, monkeypatch):
    for module in (reading, statement):
        monkeypatch.setattr(module, "MOST_ROWS", 50)
    async with Runtime(db, []) as runtime:
        for tables in (AirflowTables(runtime.session.db, None), AirflowTables(None, None)):
            with pytest.raises(RequestFailed, match="over 50 rows"):
                await tables.read(ReadTables(f"SELECT 1 FROM {numbers(12)} LIMIT {10**12}"), NATIVE)
            with monkeypatch.context() as patch:
                patch.setattr(reading, "MOST_SECONDS", 0.05)
                with pytest.raises(RequestFailed, match=r"stopped after 0\.05 s"):
                    await tables.read(ENDLESS, NATIVE)


async def test_errors_notes_and_the_arguments_of_triggers_cannot_be_selected(db):
    async with Runtime(db, []) as runtime:
        tables = AirflowTables(runtime.session.db, None)
        for table in ("task_instance", "dag_run"):
            with pytest.raises(RequestFailed, match="detail"):
                await tables.read(ReadTables(f"SELECT t.detail FROM {table} AS t"), NATIVE)


READS_CONF = """
from airflow import DAG, settings
from airflow.decorators import task
from airflow.models import DagRun

WAYS = {
    "find": lambda ti: DagRun.find("d", "find")[0].conf,
    "query": lambda ti: settings.Session().query(DagRun.conf).filter_by(run_id="query").scalar(),
    "previous": lambda ti: ti.get_previous_dagrun().conf,
}

with DAG("d", schedule=None):
    @task
    def show(ti, dag_run):
        if way := dag_run.conf.get("way"):
            print("It had", *(conf := WAYS[way](ti)).values())
            return len(conf["api_token"])

    show()
"""


async def test_the_secrets_in_another_runs_conf_stay_out_of_the_readers_log(tmp_path, sqlite_db):
    dags = write(tmp_path / "dags/d.py", READS_CONF).parent
    async with Runtime(sqlite_db, [dags], airflow=2) as runtime:
        for way in ("find", "query", "previous"):
            secret = f"hush-by-{way}"
            await outcome(await runtime.trigger("d", run_id=way, conf={"api_token": secret}))
            reader = await runtime.trigger("d", conf={"way": way})
            assert results(await outcome(reader))["show"] == len(secret)
            assert "It had ***" in await reader.log("show")
