"""Only a real failure to import a DAG has its task sent again."""

import pytest

from runtime import RunFailed
from runtime.testing import sandbox

FILE = """
from runtime.loading.library import LoadFailed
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
            await run.result(20)
    assert raised.value.error == f"{name}: bad row"
