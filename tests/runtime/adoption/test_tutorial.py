"""The steps of the manual's "Leave Airflow", command by command as they are printed."""

import shlex

import pytest

from runtime import Client
from tests.runtime.adoption.written import run_id
from tests.runtime.cli.conftest import Child
from tests.support import eventually, manual

SALES = """
with daily("sales", 3):
    BashOperator(task_id="load", bash_command="echo {{ ds }} >> {{ var.value.loaded }}")
"""


@pytest.mark.slow
async def test_the_steps_lead_to_the_first_day_that_airflow_did_not_run(team):
    team.write(SALES)
    (team.home / "logs").mkdir()
    loaded = team.home / "loaded"
    team.airflow.put("variable", "loaded", str(loaded), 0, None)
    team.airflow.dag("sales", next_day=3, edges={"load": []})
    for day in (1, 2):
        team.airflow.run("sales", day, load="success")

    steps = manual.commands("migration.md")
    steps = steps[steps.index("runtime check dags --airflow 2") :]
    *before, serve = [
        shlex.split(line.replace("$AIRFLOW_DB", team.airflow.url))[1:]
        for line in steps[: steps.index("runtime serve dags") + 1]
    ]
    for words in before:
        with Child(team.home, *words) as step:
            assert step.result().code == 0, step.said

    with Child(team.home, *serve, "--port", 0):
        async with Client("sqlite:///.runtime/state.db") as client:

            async def succeeded():
                runs = await client.list_runs("sales", state="success")
                return {run.run_id for run in runs} == {run_id(day) for day in (1, 2, 3)}

            await eventually(succeeded, 120)
    assert loaded.read_text() == "2024-01-03\n"
