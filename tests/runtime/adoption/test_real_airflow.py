"""Real Airflows schedule a folder and stop. After `runtime adopt`, each interval happens once."""

import asyncio
import contextlib
import shutil
import time
from pathlib import Path

import pytest

from runtime import Client
from runtime.stores.airflow_history.schema import open_airflow
from tests.runtime.adoption.real_airflow import FERNET_KEY, RealAirflow
from tests.runtime.airflow.running import environment
from tests.runtime.cli.conftest import Child
from tests.support import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

BY_AIRFLOW = [
    *("latest 1", "once a", "once b", "orders", "strict 2024-01-01", "waiting 2024-01-01"),
    *(f"strict-before 2024-01-0{day}" for day in (1, 2, 3)),
    *("watermark 2024-01-01 1 since None False", "watermark 2024-01-02 2 since 1 True"),
]
BY_US = [
    *("prices", "report", "waiting 2024-01-02", "waiting 2024-01-03"),
    *(f"strict-before 2024-01-0{day}" for day in (4, 5)),
    *("watermark 2024-01-03 3 since 2 True", "watermark 2024-01-04 4 since 3 True"),
]
ONCE_MENDED = [f"strict 2024-01-0{day}" for day in (2, 3, 4, 5)]


async def has_done_all_it_can(url):
    """Seven runs have ended, and the one after the failed day waits."""
    database = await open_airflow(url)
    runs = "SELECT count(*) FROM dag_run WHERE state IN ('success', 'failed')"
    tasks = "SELECT count(*) FROM task_instance WHERE task_id = 'before' AND state = 'success'"
    async with contextlib.aclosing(database):
        return await database.fetch(f"SELECT ({runs}), ({tasks})") == [(7, 3)]


@pytest.mark.parametrize(("major", "name"), [(2, "two"), (3, "beside")])
def test_each_interval_happens_exactly_once_across_the_switch(major, name, tmp_path, request):
    shutil.copytree(Path(__file__).with_name("dags"), tmp_path / "dags")
    (journal := tmp_path / "journal").touch()
    url = request.getfixturevalue("postgres_db") if major == 2 else f"sqlite:///{tmp_path}/a.db"
    variables = {"MAJOR": str(major), "JOURNAL": str(journal), "LAST_DAY": "2"}
    airflow = RealAirflow(environment(name).parent, major, tmp_path, url, variables)
    variables = variables | {"AIRFLOW__CORE__FERNET_KEY": FERNET_KEY}

    def adopt(*words, code=0):
        with Child(tmp_path, "adopt", url, *words, env=variables) as child:
            child.process.wait(300)
            result = child.result()
        assert result.code == code, result
        return result

    airflow.prepare()
    with airflow.scheduling():
        airflow.wait_until(lambda: asyncio.run(has_done_all_it_can(url)))
        assert "still schedules it" in adopt("--dag", "watermark").out
    assert sorted(journal.read_text().splitlines()) == sorted(BY_AIRFLOW)
    assert "No differences" in adopt("--verify").out

    file = tmp_path / "dags/team.py"
    text = file.read_text()
    file.write_text(text.replace("@yearly", "@monthly").replace("waiting {{ ds }}", "{{ ts }}"))
    dags = adopt("--verify", "--json", code=1).json["dags"]
    found = {(dag["dag_id"], each["kind"]) for dag in dags for each in dag["differences"]}
    assert found == {("latest", "schedule"), ("waiting", "template")}
    file.write_text(text)

    while "Kept paused" in (said := adopt("--logs", "logs").out):
        time.sleep(5)  # A scheduler that had to be killed counts as alive for a minute.
    assert "strict scheduled__2024-01-03T00:00:00+00:00: 1 finished task kept" in said
    variables["LAST_DAY"] = "4"
    with Child(tmp_path, "serve", "--port", "0", env=variables) as server:
        assert server.address
        asyncio.run(go_on(f"sqlite:///{tmp_path}/.runtime/state.db", journal))
        assert "nothing, as there is no news" in adopt().out


async def go_on(db, journal):
    async def until_written(*lines):
        await eventually(lambda: set(lines) <= set(journal.read_text().splitlines()), 240, 0.1)

    async with Client(db) as client:
        await client.trigger("prices")
        await until_written(*BY_US)
        failed = await client.get_run("strict", "scheduled__2024-01-02T00:00:00+00:00")
        assert "the file is missing" in await failed.log("fragile")
        waiting = await client.get_run("strict", "scheduled__2024-01-03T00:00:00+00:00")
        assert "depends_on_past" in await waiting.why("fragile")
        assert sorted(journal.read_text().splitlines()) == sorted(BY_AIRFLOW + BY_US)

        journal.with_name("mended").touch()
        await client.clear("strict", failed.run_id, only_failed=True)
        await until_written(*ONCE_MENDED)

        async def is_idle():
            return all(run.state == "success" for run in await client.list_runs())

        await eventually(is_idle, 120, 0.1)
        assert sorted(journal.read_text().splitlines()) == sorted(BY_AIRFLOW + BY_US + ONCE_MENDED)
        assert (await client.get_dag("paused")).paused
        assert await client.get_variable("region") == "north"
        assert (await client.get_connection("shop")).password == "opensesame"
