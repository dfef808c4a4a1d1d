"""A restart goes on from the stored imports of the files that have not changed."""

import asyncio
import os
import sqlite3
from contextlib import closing

import pytest

from runtime import Runtime
from runtime.embedded import SoloRuntime
from runtime.engine import deployment
from runtime.loading.earlier_imports import installation_digest
from runtime.sdk import DAG, EmptyOperator
from tests.runtime.loading.support import counting, dag_file, until, write

pytestmark = pytest.mark.slow

READS = """
import os, helper
from runtime.sdk import Variable
parts = [helper.WORD, open({outside!r}).read(), Variable.get("word", "a")]
parts += [os.environ.get("TEST_WORD", "a"), "a"]
"""

# A restart would notice a change in what `os.path.exists` says, and does not in `os.access`.
WAITS = """
import os, time
from runtime.sdk import DAG, SignalSensor

while os.access({gate!r}, os.F_OK):
    time.sleep(0.01)
with DAG("d", description=str(os.access({flag!r}, os.F_OK))):
    SignalSensor(task_id="wait", name="go")
"""


async def description(rt):
    await rt.loaded()
    return (await rt.session.spec("d")).description


async def test_only_a_change_to_what_a_file_rests_on_has_it_imported(
    sqlite_db, tmp_path, monkeypatch
):
    dags, tally, outside = tmp_path / "dags", tmp_path / "tally", tmp_path / "outside"
    text = dag_file("d", counting(tally) + READS.format(outside=str(outside)), "''.join(parts)")
    write(dags / "d.py", text)
    write(dags / "helper.py", "WORD = 'a'")
    write(outside, "a")

    async def restart():
        tally.write_text("")
        async with Runtime(sqlite_db, dags) as rt:
            seen = await description(rt), bool(tally.read_text())
            assert not await rt.list_load_errors()
            return seen

    assert await restart() == ("aaaaa", True)
    assert await restart() == ("aaaaa", False)
    write(dags / "helper.py", "WORD = 'b'")
    assert await restart() == ("baaaa", True)
    write(outside, "b")
    assert await restart() == ("bbaaa", True)
    async with Runtime(sqlite_db) as rt:
        await rt.set_variable("word", "b")
    assert await restart() == ("bbbaa", True)
    monkeypatch.setenv("TEST_WORD", "b")
    assert await restart() == ("bbbba", True)
    write(dags / "d.py", text.replace('"a"]', '"b"]'))
    assert await restart() == ("bbbbb", True)
    monkeypatch.setenv("INVOCATION_ID", "another")
    assert await restart() == ("bbbbb", False)


def test_a_reinstall_changes_the_installation_and_bytecode_does_not(tmp_path, monkeypatch):
    (record := tmp_path / "site-packages/tool-1.0.dist-info").mkdir(parents=True)
    for path in (record, record.parent):
        os.utime(path, (1, 1))
    monkeypatch.setattr("sys.path", [str(record.parent)])
    before = installation_digest(str(tmp_path / "dags"))
    (record.parent / "__pycache__").mkdir()
    assert installation_digest(str(tmp_path / "dags")) == before
    os.utime(record, (2, 2))
    assert installation_digest(str(tmp_path / "dags")) != before


@pytest.mark.parametrize("what", ["relative", "probed", "optional", "queried"])
async def test_a_restart_sees_what_no_event_tells_of(sqlite_db, tmp_path, monkeypatch, what):
    dags, flag, data = tmp_path / "dags", tmp_path / "flag.yaml", tmp_path / "data.db"
    word = {
        "relative": "open('word.txt').read()",
        "probed": f"'new' if pathlib.Path({str(flag)!r}).exists() else 'old'",
        "optional": "'new' if importlib.util.find_spec('local_settings') else 'old'",
        "queried": f"['old', 'new'][len([*sqlite3.connect({str(data)!r}).iterdump()]) > 2]",
    }[what]
    write(dags / "d.py", dag_file("d", "import importlib.util, pathlib, sqlite3", word))
    for name in ("old", "new", "lib"):
        write(tmp_path / name / "word.txt", name)
    monkeypatch.syspath_prepend(tmp_path / "lib")
    monkeypatch.chdir(tmp_path / "old")
    async with Runtime(sqlite_db, dags) as rt:
        assert await description(rt) == "old"
    match what:
        case "relative":
            monkeypatch.chdir(tmp_path / "new")
        case "probed":
            flag.touch()
        case "optional":
            write(tmp_path / "lib" / "local_settings.py", "")
        case "queried":
            with closing(sqlite3.connect(data)) as connection:
                connection.execute("CREATE TABLE customer (name)")
    async with Runtime(sqlite_db, dags) as rt:
        assert await description(rt) == "new"


async def test_a_rescan_that_is_overdue_follows_at_once_and_holds_nothing_up(db, tmp_path):
    dags, gate, flag = tmp_path / "dags", tmp_path / "gate", tmp_path / "flag"
    write(dags / "d.py", WAITS.format(gate=str(gate), flag=str(flag)))
    async with Runtime(db, dags) as rt:
        assert await description(rt) == "False"
        await rt.session.db.transact([("UPDATE dag_import SET at = at - 601", ())])
    gate.touch(), flag.touch()
    async with Runtime(db, dags) as rt:
        run = await rt.trigger("d")

        async def has_begun():
            return (await rt.get_run("d", run.run_id)).state == "running"

        await until(has_begun)
        gate.unlink()
        assert await description(rt) == "True"


async def test_a_single_run_always_imports(sqlite_db, tmp_path):
    dags, gate, flag = tmp_path / "dags", tmp_path / "gate", tmp_path / "flag"
    write(dags / "d.py", WAITS.format(gate=str(gate), flag=str(flag)))
    async with Runtime(sqlite_db, dags) as rt:
        await rt.loaded()
    flag.touch()
    async with SoloRuntime(sqlite_db, dags) as rt:
        assert await description(rt) == "True"


async def test_a_new_leaders_dags_are_in_force_before_it_answers_for_them(sqlite_db, monkeypatch):
    with DAG("new") as dag:
        EmptyOperator(task_id="only")
    has_begun, may_go_on = asyncio.Event(), asyncio.Event()

    async def slow_reading(db, report):
        has_begun.set()
        await may_go_on.wait()

    async with Runtime(sqlite_db) as old, Runtime(sqlite_db, dag) as new:
        monkeypatch.setattr(deployment, "read_ahead", slow_reading)
        await old.stop()
        await has_begun.wait()
        triggering = asyncio.create_task(new.trigger("new"))
        await asyncio.wait([triggering], timeout=0.1)
        assert not new.is_leader and not triggering.done()
        may_go_on.set()
        await (await triggering).result(60)
        assert new.is_leader
