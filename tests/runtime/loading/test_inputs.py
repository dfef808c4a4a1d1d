"""Inputs of an import that are neither its text nor files that it opened."""

import os

import pytest

from runtime import Runtime
from tests.runtime.loading.support import dag_file, scan, until, watching, write

FLOW = """
import dataclasses, datetime, functools, os, helper
from runtime.sdk import DAG, BashOperator, PythonOperator, task
SEEN = os.readlink(os.path.dirname(__file__) + "/.target")

@dataclasses.dataclass
class Place:
    name: str

def closing_over(value):
    return lambda: value

with DAG("d", default_args={{"start_date": datetime.datetime.now()}}):
    {line}
"""


def point(folder, target):
    """An input that no event or audit hook tells of."""
    os.symlink(target, folder / ".next")
    os.replace(folder / ".next", folder / ".target")


def flow(folder, line):
    write(folder / "helper.py", f"import os\nSEEN = os.readlink('{folder}/.target')")
    return write(folder / "flow.py", FLOW.format(line=line))


async def test_a_revision_changes_with_the_values_that_tasks_get_and_only_then(tmp_path):
    lines = [
        "BashOperator(task_id='t', bash_command='echo', env={'TO': SEEN})",
        "task(lambda place: 1, task_id='t')(Place(SEEN))",
        "task(lambda place: 1, task_id='t').expand(place=[SEEN])",
        "task(lambda a, b: 1, task_id='t').partial(a={SEEN, 'x', 'y'}).expand(b=[1])",
        "PythonOperator(task_id='t', python_callable=closing_over(SEEN))",
        "PythonOperator(task_id='t', python_callable=functools.partial(print, SEEN))",
        "task(lambda: [helper.SEEN for _ in 'a'], task_id='t')()",
    ]
    flow(tmp_path, "pass").unlink()
    for number, line in enumerate([*lines, "task(lambda: 1, task_id='t')()"]):
        write(tmp_path / f"f{number}.py", FLOW.format(line=line).replace('"d"', f'"d{number}"'))

    async def revisions(target):
        point(tmp_path, target)
        found = await scan(tmp_path)
        assert not found.errors
        return {dag.spec.dag_id: dag.source.revision for dag in found.dags}

    first, other, again = [await revisions(target) for target in ("old", "new", "old")]
    assert first == again
    assert [name for name in first if first[name] == other[name]] == [f"d{len(lines)}"]


@pytest.mark.parametrize("executor", ["process", "thread"])
async def test_a_rescan_replaces_the_values_of_a_busy_file(sqlite_db, tmp_path, executor):
    async def sees(target):
        run = await (await rt.trigger("d")).wait(timeout=60)
        return await run.xcom("t") == [target, target]

    line = f"task(lambda seen: [seen, helper.SEEN], task_id='t', executor={executor!r})(SEEN)"
    folder = flow(tmp_path / "dags", line).parent
    point(folder, "old")
    async with Runtime(sqlite_db, folder, rescan_interval=0.3) as rt:
        assert await sees("old")
        point(folder, "new")
        await until(lambda: sees("new"))


@pytest.mark.parametrize("fault", [None, "import ctypes; ctypes.string_at(0)", "def ("])
async def test_a_file_is_mended_by_a_helper_that_its_text_does_not_name(tmp_path, fault):
    write(
        tmp_path / "a.py", dag_file("a", "import importlib\nimportlib.import_module('t' + 'ool')")
    )
    if fault:
        write(tmp_path / "tool.py", fault)
    async with watching(tmp_path) as view:
        assert "a.py" in view.errors
        write(tmp_path / "tool.py", "")
        await view.describes("a", None)


async def test_a_file_is_imported_again_when_a_connection_that_it_read_changes(sqlite_db, tmp_path):
    async def shows(host):
        return [dag.description for dag in await rt.list_dags()] == [host]

    before = "from runtime.sdk import Connection"
    write(tmp_path / "dags/a.py", dag_file("a", before, "Connection.get('store').host"))
    async with Runtime(sqlite_db, tmp_path / "dags") as rt:
        await rt.loaded()
        await rt.set_connection("store", "postgres://old")
        await until(lambda: shows("old"))
        await rt.set_connection("store", "postgres://new")
        await until(lambda: shows("new"))
