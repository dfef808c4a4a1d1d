"""Each task of an Airflow file sees what importing the file at that moment would give."""

import pytest

from runtime import Runtime
from tests.runtime.airflow.running import outcome, results
from tests.runtime.loading.support import write

CHAIN = """
from airflow.sdk import DAG, Variable, task
{before}

@task
def look(after=None):
    return {value}

with DAG("d"):
    look(look(look(look())))
"""


async def run_chain(tmp_path, before, value, **settings):
    write(tmp_path / "dags/flow.py", CHAIN.format(before=before, value=value))
    async with Runtime(f"sqlite:///{tmp_path}/s.db", [tmp_path / "dags"], **settings) as runtime:
        return await outcome(await runtime.trigger("d"))


@pytest.mark.parametrize(
    "before",
    [
        "from datetime import datetime\nSEEN = str(datetime.now())",
        "import datetime, functools\nSEEN = str(functools.partial(datetime.datetime.now)())",
        "from stamps import SEEN",
    ],
)
async def test_each_task_gets_values_of_its_own(tmp_path, before):
    write(tmp_path / "dags/stamps.py", "import uuid\nSEEN = uuid.uuid4().hex")
    assert len(set(results(await run_chain(tmp_path, before, "SEEN")).values())) == 4


async def test_a_task_sees_the_variable_that_the_one_before_it_set(tmp_path):
    before = "SEEN = int(Variable.get('count', 0))"
    ended = await run_chain(tmp_path, before, "Variable.set('count', SEEN + 1) or SEEN")
    assert sorted(results(ended).values()) == [0, 1, 2, 3]


async def test_libraries_are_not_imported_for_each_task_nor_see_the_file_twice(
    tmp_path, monkeypatch
):
    write(tmp_path / "site/registry.py", "import os\nIMPORTED_BY, NAMES = os.getpid(), []")
    monkeypatch.syspath_prepend(tmp_path / "site")
    before = "import registry, time\nregistry.NAMES.append(time.time())"
    ended = await run_chain(tmp_path, before, "[registry.IMPORTED_BY, len(registry.NAMES)]")
    importers, counts = zip(*results(ended).values(), strict=True)
    assert len(set(importers)) == 1
    assert set(counts) == {1}


async def test_a_file_that_cannot_differ_is_imported_once(tmp_path, monkeypatch):
    before = (
        "import json, logging, os, pendulum, importers\nfrom dataclasses import dataclass\n"
        "START = pendulum.datetime(2024, 1, 1, tz='Europe/Berlin')\n"
        "log, STAGE = logging.getLogger(__name__), json.dumps(os.getenv('STAGE'))\n"
        "@dataclass\nclass Place:\n    name: str = 'x'\n"
    )
    write(tmp_path / "site/importers.py", "import os\nFIRST = os.getpid()")
    monkeypatch.syspath_prepend(tmp_path / "site")
    ended = await run_chain(tmp_path, before, "importers.FIRST")
    assert len(set(results(ended).values())) == 1


async def test_an_import_that_fails_later_fails_its_task(tmp_path):
    marker = tmp_path / "marker"
    before = f"import os\nassert not os.path.exists({str(marker)!r}), 'too late'"
    ended = await run_chain(tmp_path, before, f"open({str(marker)!r}, 'w').close()")
    assert ended["tasks"]["look"]["state"] == "success"
    assert "too late" in ended["logs"]["look__1"]
