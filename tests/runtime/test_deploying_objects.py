"""A started runtime takes new DAG objects, and new forms of those that it has."""

import pytest

from runtime import Conflict, InvalidInput, NotFound, NotRunning, Runtime
from runtime.sdk import DAG, SignalSensor, task
from runtime.testing import VirtualClock, sandbox
from tests.support import eventually


def giving(value, task_id="give", *, waits=False, **options):
    async def give(value):
        return value

    with DAG("d", **options) as built:
        result = built.add_result(task(give, task_id=task_id)(value))
        if waits:
            SignalSensor(task_id="gate", name="go") >> result
    return built


async def result_of(rt):
    return await (await rt.trigger("d")).result(30)


async def test_a_dag_is_added_and_replaced_and_outlives_a_restart(db):
    async with Runtime(db) as rt:
        for value, task_id in ((1, "a"), (2, "a"), (3, "b"), (4, "a")):
            await rt.deploy(giving(value, task_id))
            assert await result_of(rt) == value
    with pytest.raises(NotRunning):
        await rt.deploy(giving(5))
    async with rt:
        assert await result_of(rt) == 4


async def test_a_run_under_way_finishes_with_its_own_object_however_many_follow():
    async with sandbox(giving("old", waits=True)) as rt:
        run = await rt.trigger("d")

        async def is_waiting():
            return (await run.task("gate")).state == "deferred"

        await eventually(is_waiting)
        for number in range(20):
            await rt.deploy(giving(number, f"give_{number}"))
        await rt.signal("go", dag_id="d", run_id=run.run_id)
        assert (await run.result(30), await result_of(rt)) == ("old", 19)


async def test_an_added_dag_is_scheduled():
    async with sandbox(clock=(clock := VirtualClock())) as rt:
        await rt.deploy(giving(1, schedule="@daily"))
        await clock.advance(86_401)
        assert await (await rt.find_run("d")).result(30) == 1


async def test_a_refusal_changes_nothing(tmp_path):
    (tmp_path / "f.py").write_text("from runtime.sdk import DAG\nwith DAG('of_a_file'): pass")
    async with sandbox(giving(1), tmp_path) as rt:
        for wrong in (giving(2, executor="none"), "dags/", DAG("new")):
            with pytest.raises(InvalidInput):
                await rt.deploy(DAG("new"), wrong)
        with pytest.raises(Conflict, match=r"f\.py"):
            await rt.deploy(giving(2), DAG("of_a_file"))
        with pytest.raises(NotFound):
            await rt.get_dag("new")
        assert await result_of(rt) == 1


async def test_what_a_follower_deploys_runs_once_it_leads(db):
    async with Runtime(db) as leader, Runtime(db) as follower:
        await follower.deploy(giving(1))
        run = await follower.trigger("d")
        await leader.stop()
        assert await run.result(30) == 1
