"""What every executor must do, seen through `Runtime`.

Subclass `ExecutorContract` under a name that starts with `Test` and set `options`. An executor
that needs services around it overrides the `rt` fixture, which the tests of a class share.
"""

import asyncio
import logging
from pathlib import Path
from typing import ClassVar

import pytest

from runtime import Runtime
from tests.runtime.executors.support import PATIENCE, finished, logged, states

CONTRACT_DAGS = Path(__file__).parent / "dags" / "contract.py"


class ExecutorContract:
    options: ClassVar[dict]
    """The entry of the `executors` setting for the name "tested"."""

    @pytest.fixture(scope="class")
    @classmethod
    def anyio_backend(cls):
        return "asyncio"

    @pytest.fixture(scope="class")
    @classmethod
    async def rt(cls, tmp_path_factory):
        db = f"sqlite:///{tmp_path_factory.mktemp('contract')}/state.db"
        settings = {"executors": {"tested": cls.options}, "shutdown_grace": 0, "kill_grace": 5}
        async with Runtime(db, dags=[CONTRACT_DAGS], **settings) as rt:
            yield rt

    async def test_values_pass_between_tasks(self, rt):
        run = await finished(rt, "values", conf={"extra": 100})
        assert await run.xcom("total") == 114
        assert await run.xcom("numbers", key="shape") == {"pair": (1, b"\x00")}

    async def test_a_value_of_megabytes_arrives_whole(self, rt):
        run = await finished(rt, "large")
        assert await run.xcom("compare") is True

    async def test_variables_are_written_and_read(self, rt):
        run = await finished(rt, "variables")
        assert await run.xcom("read") == ["teal", "none"]

    async def test_only_a_projects_tasks_get_its_variables_and_connections(self, rt):
        await rt.set_connection("crm", "http://shared")
        await rt.set_connection("crm", "http://own", project="sales")
        await rt.set_variable("target", "7", project="sales")
        run = await finished(rt, "owned_by_sales")
        assert await run.xcom("look") == ["own", "7", "own"]
        run = await finished(rt, "owned_by_finance")
        assert await run.xcom("look") == ["shared", None, "shared"]

    async def test_each_way_to_end_is_reported(self, rt):
        run = await finished(rt, "endings")
        tasks = {task.task_id: task for task in await run.tasks()}
        assert {name: (task.state, task.try_number) for name, task in tasks.items()} == {
            "raises": ("failed", 2),
            "exits": ("failed", 2),
            "gives_up": ("failed", 1),
            "skips": ("skipped", 1),
            "second_time": ("success", 2),
        }
        assert "no such shop" in str(tasks["raises"].error)
        assert 'raise ValueError("no such shop")' in await run.log("raises")

    async def test_logs_are_kept_apart_and_in_order(self, rt):
        run = await finished(rt, "logs")
        for index, name in enumerate(["ann", "bob"]):
            lines = (await run.log("speak", map_index=index)).splitlines()
            assert [line.partition("INFO contract: ")[2] for line in lines] == [
                f"{name} says {line}" for line in range(3)
            ]
        assert await run.log("silent") == ""

    async def test_a_log_is_live_and_a_cancel_calls_on_kill(self, rt):
        run = await rt.trigger("hangs")
        await logged(run, "hang", "hanging")
        await run.cancel()
        await logged(run, "hang", "on_kill was called")
        assert (await run.log("hang")).count("on_kill was called") == 1
        assert await states(run) != {"hang": "success"}

    async def test_a_timeout_fails_the_task(self, rt):
        run = await finished(rt, "times_out")
        (task,) = await run.tasks()
        assert task.state == "failed"
        assert "timeout" in str(task.error).lower()

    async def test_what_a_stopped_task_pushes_is_kept(self, rt):
        run = await finished(rt, "pushes_when_stopped")
        async with asyncio.timeout(PATIENCE):
            while len(await run.list_xcoms("hang")) < 3:
                await asyncio.sleep(0.02)
        assert await run.xcom("hang", "small") == "job 7"
        assert await run.xcom("hang", "large") == "l" * 100_000
        assert await run.xcom("hang", "large before") == "b" * 100_000
        assert (len(await run.list_xcoms("hang")), await states(run)) == (3, {"hang": "failed"})

    async def test_a_failure_reaches_the_hosts_log_handlers(self, rt, caplog):
        run = await finished(rt, "endings")
        records = [r for r in caplog.records if getattr(r, "run_id", None) == run.run_id]
        raised = [record for record in records if record.task_id == "raises"]
        assert [(r.levelname, r.try_number) for r in raised] == [("WARNING", 1), ("ERROR", 2)]
        assert repr(raised[1].exc_info[1]) == "ValueError('no such shop')"
        assert 'raise ValueError("no such shop")' in logging.Formatter().format(raised[1])
        errors = {record.task_id for record in records if record.levelname == "ERROR"}
        assert errors == {"raises", "exits", "gives_up"}

    async def test_a_deferred_task_resumes(self, rt):
        run = await finished(rt, "defers")
        assert await run.xcom("pause") == "back"
