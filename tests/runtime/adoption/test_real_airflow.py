"""Real Airflows schedule a folder and stop. After `runtime adopt`, each interval happens once."""

import asyncio
import contextlib
import math
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from runtime.adoption import transfer
from runtime.stores.airflow_history.schema import open_airflow
from tests.runtime.adoption.real_airflow import FERNET_KEY, RealAirflow
from tests.runtime.airflow.running import environment
from tests.support import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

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
def test_each_interval_happens_exactly_once_across_the_switch(
    major, name, team, request, monkeypatch
):
    home, month = team.home, (datetime.now(UTC).month + 5) % 12 + 1
    shutil.copy(Path(__file__).with_name("dags") / "team.py", home / "dags")
    (journal := home / "journal").touch()
    url = request.getfixturevalue("postgres_db") if major == 2 else f"sqlite:///{home}/real.db"
    for key, value in {"MAJOR": major, "JOURNAL": journal, "LAST_DAY": 2, "MONTH": month}.items():
        monkeypatch.setenv(key, str(value))
    airflow = RealAirflow(environment(name).parent, major, home, url)
    airflow.prepare()
    with airflow.scheduling():
        airflow.wait_until(lambda: asyncio.run(has_done_all_it_can(url)))
    assert sorted(journal.read_text().splitlines()) == sorted(BY_AIRFLOW)
    asyncio.run(switch(team, url, monkeypatch))


async def switch(team, url, monkeypatch):
    def adopt(*words, code=0):
        return team.command("adopt", url, *words, code=code)

    monkeypatch.setenv("AIRFLOW__CORE__FERNET_KEY", FERNET_KEY)
    assert "No differences" in (await adopt("--verify")).out
    file = team.home / "dags/team.py"
    text = file.read_text()
    file.write_text(text.replace("=YEARLY", '="@monthly"').replace("waiting {{ ds }}", "{{ ts }}"))
    dags = (await adopt("--verify", "--json", code=1)).json["dags"]
    found = {(dag["dag_id"], each["kind"]) for dag in dags for each in dag["differences"]}
    assert found == {("latest", "schedule"), ("waiting", "template")}
    file.write_text(text)

    # The scheduler was killed, so only the age of its last heartbeat says whether it is alive.
    monkeypatch.setattr(transfer, "ALIVE_FOR", math.inf)
    assert "still schedules it" in (await adopt("--dag", "watermark")).out
    monkeypatch.setattr(transfer, "ALIVE_FOR", 0)
    said = (await adopt("--logs", "logs")).out
    assert "strict scheduled__2024-01-03T00:00:00+00:00: 1 finished task kept" in said
    monkeypatch.setenv("LAST_DAY", "4")
    async with team.serving() as runtime:
        await go_on(runtime, team.home / "journal")
        assert "nothing, as there is no news" in (await adopt()).out


async def go_on(runtime, journal):
    async def until_written(*lines):
        await eventually(lambda: set(lines) <= set(journal.read_text().splitlines()), 240, 0.1)

    async def waits_for_the_past():
        waiting = await runtime.get_run("strict", "scheduled__2024-01-03T00:00:00+00:00")
        return "depends_on_past" in await waiting.why("fragile")

    async def is_idle():
        return all(run.state == "success" for run in await runtime.list_runs())

    await runtime.trigger("prices")
    await until_written(*BY_US)
    failed = await runtime.get_run("strict", "scheduled__2024-01-02T00:00:00+00:00")
    assert "the file is missing" in await failed.log("fragile")
    await eventually(waits_for_the_past, 240, 0.1)
    assert sorted(journal.read_text().splitlines()) == sorted(BY_AIRFLOW + BY_US)

    journal.with_name("mended").touch()
    await runtime.clear("strict", failed.run_id, only_failed=True)
    await until_written(*ONCE_MENDED)
    await eventually(is_idle, 240, 0.1)
    assert sorted(journal.read_text().splitlines()) == sorted(BY_AIRFLOW + BY_US + ONCE_MENDED)
    assert (await runtime.get_dag("paused")).paused
    assert await runtime.get_variable("region") == "north"
    assert (await runtime.get_connection("shop")).password == "opensesame"
