"""Libraries that build DAGs: Cosmos from a dbt project, and dag-factory from YAML.

dbt is slow to start, so `make dbt` runs these and `make test` does not.
"""

import json
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg

from tests.runtime.airflow.running import environment, results, run_folder_in

FILES = Path(__file__).parent
DAY = "2024-03-15"
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "AIRFLOW__COSMOS__ENABLE_TELEMETRY": "false",
    "AIRFLOW__DAG_FACTORY__ENABLE_TELEMETRY": "false",
}


async def run_against(database, folder, **arguments):
    url = urlsplit(database)
    connection = {"conn_type": "postgres", "host": url.hostname, "port": url.port}
    connection |= {"login": url.username, "password": url.password or "unused"}
    connection["schema"] = url.path[1:]
    variables = NO_TELEMETRY | {"AIRFLOW_CONN_WAREHOUSE": json.dumps(connection)}
    variables["AIRFLOW__COSMOS__CACHE_DIR"] = str(folder.parent / "cache")
    return await run_folder_in(
        environment("dbt"),
        folder,
        variables,
        airflow=3,
        logical_date=DAY,
        import_timeout=150,
        **arguments,
    )


async def test_cosmos_builds_the_tables_of_a_dbt_project(tmp_path, postgres_db):
    project = shutil.copytree(FILES / "dbt", tmp_path / "dbt")
    ended = await run_against(postgres_db, project / "dags", with_lineage=True)
    steps = {"raw_orders_seed", "stg_orders_run", "revenue.run", "revenue.test"}
    assert set(results(ended["whole"])) == steps
    assert set(results(ended["part"])) == {f"dbt.{step}" for step in steps}
    url = urlsplit(postgres_db)
    tables = f"postgres://{url.hostname}:{url.port}{url.path}/whole/"
    edges = {tuple(end.removeprefix(tables) for end in edge) for edge in ended["whole"]["lineage"]}
    assert {edge for edge in edges if edge[2] != "task"} == {  # Cosmos names no seed.
        ("whole.stg_orders_run", "stg_orders", "outlet"),
        ("stg_orders", "whole.revenue.run", "inlet"),
        ("whole.revenue.run", "revenue", "outlet"),
    }
    database = await asyncpg.connect(postgres_db)
    try:
        for schema in ("whole", "part"):
            rows = await database.fetch(f"SELECT * FROM {schema}.revenue ORDER BY customer")
            assert list(map(tuple, rows)) == [("ada", 15, DAY), ("bob", 20, DAY)]
    finally:
        await database.close()


async def test_a_dag_from_yaml_runs(tmp_path, postgres_db):
    folder = shutil.copytree(FILES / "factory", tmp_path / "dags")
    ended = await run_against(postgres_db, folder)
    assert results(ended["factory_dag"]) == {"a": f"a {DAY}", "g.b": [[1]]}
