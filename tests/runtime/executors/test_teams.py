"""Teams: which executor a project's task gets, and that one team's load is not another's."""

import asyncio

import pytest

from runtime import Runtime
from runtime.errors import InvalidInput
from runtime.executors.base import Capabilities, Executor
from runtime.sdk import DAG, codec, task
from runtime.sdk.workloads import Succeeded, XCom
from tests.runtime.executors.support import finished


class Named(Executor):
    """It runs nothing, and gives its own name as each task's value."""

    capabilities = Capabilities(immediate=True)

    def __init__(self, parallelism=4, gate=None):
        super().__init__(parallelism)
        self._gate = gate

    async def execute(self, workload):
        if self._gate:
            await self._gate.wait()
        return Succeeded((XCom("return_value", codec.encode(self.name)),))


NAMED = {"class": Named}


def dag_of(project, executor=None):
    async def on_loop():
        return "loop"

    with DAG(project, project=project) as dag:
        task(lambda: None, task_id="plain")()
        task(on_loop)()
        task(lambda: None, task_id="chosen", executor=executor)()
    return dag


async def test_a_team_has_its_own_executors_and_falls_back_to_the_shared(sqlite_db):
    teams = {
        "data": {"projects": ["sales", "stock"], "executors": {"default": NAMED, "big": NAMED}},
        "web": {"projects": ["site"]},
    }
    dags = [dag_of("sales", "big"), dag_of("stock", "gpu"), dag_of("site", "big"), dag_of("other")]
    shared = {"default": NAMED, "big": NAMED, "gpu": NAMED}
    async with Runtime(sqlite_db, dags, teams=teams, executors=shared) as rt:
        runs = [await finished(rt, dag.dag_id) for dag in dags]
        assert [[await run.xcom(t) for t in ("plain", "on_loop", "chosen")] for run in runs] == [
            ["data/default", "loop", "data/big"],
            ["data/default", "loop", "gpu"],
            ["default", "loop", "big"],
            ["default", "loop", "default"],
        ]


@pytest.mark.parametrize("name", ["big", "data/big"])
async def test_a_task_cannot_name_another_teams_executor(sqlite_db, name):
    teams = {"data": {"projects": ["sales"], "executors": {"big": NAMED}}}
    with pytest.raises(InvalidInput, match="its project 'site' has only loop, process, thread"):
        await Runtime(sqlite_db, dag_of("site", name), teams=teams).start()


async def test_a_project_cannot_be_in_two_teams(sqlite_db):
    teams = {"data": {"projects": ["sales"]}, "web": {"projects": ["sales"]}}
    with pytest.raises(InvalidInput, match="'sales' is in several teams"):
        await Runtime(sqlite_db, teams=teams).start()


async def test_one_teams_full_queue_does_not_delay_another(sqlite_db):
    gate = asyncio.Event()
    teams = {
        "data": {
            "projects": ["sales"],
            "executors": {"default": NAMED | {"parallelism": 1, "gate": gate}},
        },
        "web": {"projects": ["site"], "executors": {"default": NAMED | {"parallelism": 1}}},
    }
    async with Runtime(sqlite_db, [dag_of("sales"), dag_of("site")], teams=teams) as rt:
        stuck = [await rt.trigger("sales") for _ in range(20)]
        assert (await finished(rt, "site")).state == "success"
        assert "a slot of the executor 'data/default'" in await stuck[-1].why("plain")
        gate.set()
        assert {(await run.wait(timeout=60)).state for run in stuck} == {"success"}
