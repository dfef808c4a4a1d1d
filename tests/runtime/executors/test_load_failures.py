"""An error in a task, or in the import before it, fails the attempt and is in its log."""

import pytest

from runtime import RunFailed
from runtime.testing import sandbox

FILE = """
from runtime.loading.code_cache import LoadFailed
from runtime.sdk import DAG, task

class DataLoadFailed(Exception): pass

with DAG("load"):
    @task(retries=0)
    async def pay(dag_run):
        raise globals()[dag_run.conf["error"]]("bad row")
    pay()
"""


@pytest.mark.parametrize("name", ["DataLoadFailed", "LoadFailed"])
async def test_a_tasks_error_is_its_failure_whatever_it_is_called(tmp_path, name):
    (tmp_path / "load.py").write_text(FILE)
    async with sandbox(tmp_path) as rt:
        await rt.loaded()
        run = await rt.trigger("load", conf={"error": name})
        with pytest.raises(RunFailed) as raised:
            await run.result(60)
    assert raised.value.error == f"{name}: bad row"


@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_an_import_that_raises_fails_the_attempt_at_once(tmp_path, kind):
    guard = f"import os\nassert not os.path.exists({str(tmp_path / 'away')!r}), 'service is away'"
    (dags := tmp_path / "dags").mkdir()  # A version would not see a file that is added inside.
    (dags / "load.py").write_text(guard + FILE.replace("async def", kind))
    async with sandbox(dags) as rt:
        await rt.loaded()
        (tmp_path / "away").touch()
        run = await (await rt.trigger("load")).wait(60)
        assert [attempt.state for attempt in await run.attempts("pay")] == ["failed"]
        assert "service is away" in await run.log("pay")
