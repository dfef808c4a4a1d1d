"""Importing DAG files into a process that has modules of its own."""

import asyncio
import contextlib
import importlib
import os
import py_compile
import shutil
import sys
import threading
import types

import pytest
from msgspec.structs import replace

from runtime.commands.versions import digest
from runtime.loading.code_cache import DagCodeCache, LoadFailed
from runtime.loading.objects import describe
from runtime.sdk import DAG
from runtime.sdk.workloads import Source
from tests.runtime.loading.support import (
    Variables,
    counting,
    dag_file,
    scan,
    until,
    watching,
    write,
)

CHANNEL = Variables(key="value")


@pytest.fixture
def library():
    library = DagCodeCache()
    yield library
    library.close()


def source_of(path, revision="1", **fields):
    return Source(str(path), str(path.parent), revision, **fields)


def described(library, source, dag_id="a"):
    return library.load_blocking(source, dag_id, CHANNEL).description


def stored(path, text):
    """A version of the file, and a channel that has its text."""
    key = digest(text.encode())
    channel = types.SimpleNamespace(ask_blocking=lambda _: {key: text.encode()})
    return source_of(path, key, text_digest=key), "a", channel


async def description(library, found):
    return (await library.load_found(found, CHANNEL)).description


async def test_a_file_is_imported_once_however_many_ask(library, tmp_path):
    source = source_of(write(tmp_path / "a.py", dag_file("a", counting(tmp_path / "tally"))))
    assert library.get(source, "a") is None
    dags = await asyncio.gather(*(library.load(source, "a", CHANNEL) for _ in range(20)))
    assert all(dag is library.get(source, "a") for dag in dags)
    assert importlib.import_module("a").dag is dags[0]
    assert (tmp_path / "tally").read_text() == "."


async def test_a_module_has_one_name_everywhere_and_hides_nothing(library, tmp_path):
    for name in ("plain", "team/nested", "json", "wave", "pytest", "v1.2"):
        write(tmp_path / f"{name}.py", dag_file(name.replace("/", "."), description="__name__"))
    names = {}
    for found in (await scan(tmp_path)).dags:
        dag_id = found.spec.dag_id
        names[dag_id] = await description(library, found)
        assert names[dag_id] == found.spec.description
        assert sys.modules[names[dag_id]].__file__ == found.source.path
    assert (names["plain"], names["team.nested"]) == ("plain", "team.nested")
    for name in ("json", "wave", "pytest"):
        assert str(tmp_path) not in importlib.import_module(name).__file__


def test_the_hosts_own_modules_are_never_replaced(library, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    write(tmp_path / "host_state.py", "LOADS = []")
    state = importlib.import_module("host_state")
    monkeypatch.setitem(sys.modules, "host_state", sys.modules.pop("host_state"))
    monkeypatch.setitem(sys.modules, "a", host := types.ModuleType("a"))
    path = write(tmp_path / "a.py", dag_file("a", "import host_state; host_state.LOADS += [1]"))
    for revision in "12":
        described(library, source_of(path, revision))
    assert state.LOADS == [1, 1]
    assert sys.modules["a"] is host


def test_a_new_revision_reloads_helpers_and_drops_the_old_one(library, tmp_path):
    config = write(tmp_path / "config.txt", "old")
    write(tmp_path / "lib/inner.py", f"with open({str(config)!r}) as file: VALUE = file.read()")
    write(tmp_path / "lib/outer.py", "from lib import inner\nVALUE = inner.VALUE")
    path = write(tmp_path / "a.py", dag_file("a", "from lib import outer", "outer.VALUE"))
    apart = source_of(write(tmp_path / "b.py", dag_file("b")))
    described(library, apart, "b")
    assert described(library, source_of(path, "1")) == "old"
    write(config, "new")
    assert described(library, source_of(path, "2")) == "new"
    assert library.get(source_of(path, "1"), "a") is None
    assert library.get(apart, "b") is not None


async def test_files_that_share_a_helper_agree_on_its_classes_after_a_reload(library, tmp_path):
    write(tmp_path / "shapes.py", "class Point: ...")
    for name in "ab":
        write(tmp_path / f"{name}.py", dag_file(name, "from shapes import Point", "str(id(Point))"))
    async with watching(tmp_path) as view:
        first, before = await description(library, view.dags["a"]), view.dags["b"].source
        assert await description(library, view.dags["b"]) == first
        write(tmp_path / "b.py", (tmp_path / "b.py").read_text() + "# Edited.")
        await until(lambda: view.dags["b"].source != before)
        second = await description(library, view.dags["b"])
        assert await description(library, view.dags["a"]) == second
        assert second == str(id(sys.modules["shapes"].Point))


async def test_a_first_import_does_not_get_a_helper_with_an_old_setting(library, tmp_path):
    config, dags = write(tmp_path / "config.txt", "old"), tmp_path / "dags"
    write(dags / "helper.py", f"with open({str(config)!r}) as file: VALUE = file.read()")
    for name in "ab":
        write(dags / f"{name}.py", dag_file(name, "import helper", "helper.VALUE"))
    async with watching(dags) as view:
        assert await description(library, view.dags["a"]) == "old"
        write(config, "new")
        await view.describes("b", "new")
        assert await description(library, view.dags["b"]) == "new"


async def test_every_form_of_import_works_between_stored_modules(library, tmp_path):
    write(tmp_path / "pack/__init__.py", "from . import one\n__all__ = ['one', 'two']")
    write(tmp_path / "pack/one.py", "import pack.deep.three as three\nN = three.N + 1")
    write(tmp_path / "pack/two.py", "from .deep.three import N")
    write(tmp_path / "pack/deep/three.py", "from .. import one  # A circle.\nN = 3")
    before = """
        import importlib, xml.dom.minidom
        from pack import *
        try: from pack import absent
        except ImportError: absent = 0
        same = importlib.import_module("pack.two") is two
    """
    write(tmp_path / "a.py", dag_file("a", before, "f'{one.N} {two.N} {absent} {same}'"))
    (found,) = (await scan(tmp_path)).dags
    shutil.rmtree(tmp_path / "pack")
    assert await description(library, found) == found.spec.description == "4 3 0 True"


async def test_stale_bytecode_never_wins(library, tmp_path):
    helper = write(tmp_path / "helper.py", "VALUE = 'old'")
    py_compile.compile(helper, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    then = helper.stat().st_mtime_ns
    write(helper, "VALUE = 'new'")
    os.utime(helper, ns=(then, then))
    write(tmp_path / "a.py", dag_file("a", "import helper", "helper.VALUE"))
    (found,) = (await scan(tmp_path)).dags
    assert found.spec.description == await description(library, found) == "new"


def test_stored_text_runs_beside_the_present_file_or_without_it(library, tmp_path):
    path = write(tmp_path / "a.py", dag_file("a", description="'new ' + __name__"))
    old = stored(path, dag_file("a", description="'old ' + __name__"))
    assert library.load_blocking(*old).description == "old a"
    assert described(library, source_of(path)) == "new a"
    path.unlink()
    assert library.load_blocking(*old).description == "old a"


def test_two_folders_each_get_their_own_helper(library, tmp_path):
    for name in ("one", "two"):
        write(tmp_path / name / "lib/helper.py", f"VALUE = {name!r}")
        text = dag_file("a", "from lib.helper import VALUE", "VALUE")
        assert described(library, source_of(write(tmp_path / name / "a.py", text))) == name


def test_an_import_has_the_time_zone_and_the_channel(library, tmp_path):
    before = "import datetime; from runtime.sdk import Variable"
    text = dag_file("a", before, "Variable.get('key')", "start_date=datetime.datetime(1970, 1, 2)")
    source = source_of(write(tmp_path / "a.py", text), timezone="Asia/Tokyo")
    spec = library.load_blocking(source, "a", CHANNEL).compile()
    assert (spec.description, spec.schedule.start_date) == ("value", 15 * 3600)


async def test_a_hanging_import_blocks_neither_others_nor_its_fix(library, tmp_path, monkeypatch):
    gate = types.SimpleNamespace(entered=threading.Event(), open=threading.Event())
    monkeypatch.setitem(sys.modules, "gate", gate)
    path = write(
        tmp_path / "a.py", dag_file("a", "import gate; gate.entered.set(); gate.open.wait()")
    )
    stuck = asyncio.create_task(library.load(source_of(path), "a", CHANNEL))
    await asyncio.to_thread(gate.entered.wait)
    try:
        await library.load(source_of(write(tmp_path / "b.py", dag_file("b"))), "b", CHANNEL)
        write(path, dag_file("a", description="'fixed'"))
        assert (await library.load(source_of(path, "2"), "a", CHANNEL)).description == "fixed"
    finally:
        gate.open.set()
        await stuck
    assert library.get(source_of(path, "2"), "a").description == "fixed"


async def test_an_import_is_given_up_after_the_timeout(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gate", gate := types.SimpleNamespace(open=threading.Event()))
    source = source_of(write(tmp_path / "a.py", dag_file("a", "import gate; gate.open.wait()")))
    with contextlib.closing(DagCodeCache(import_timeout=0.01)) as library:
        with pytest.raises(LoadFailed, match=r"more than 0\.01 s"):
            await library.load(source, "a", CHANNEL)
        gate.open.set()
        assert library.load_blocking(source, "a", CHANNEL).dag_id == "a"


@pytest.mark.parametrize(
    ("line", "dag_id", "words"),
    [
        ("1 / 0", "a", "a.py, line 2, could not be imported: ZeroDivisionError"),
        ("raise SystemExit(1)", "a", r"sys.exit\(1\)"),
        ("", "aa", "gave no DAG 'aa'. Did you mean 'a'"),
    ],
)
async def test_a_failure_says_why(library, tmp_path, line, dag_id, words):
    source = source_of(write(tmp_path / "a.py", dag_file("a", line)))
    with pytest.raises(LoadFailed, match=words):
        await library.load(source, dag_id, CHANNEL)


def test_a_dag_object_is_found_again_only_through_its_module(library, tmp_path, monkeypatch):
    text = """
        from runtime.sdk import DAG, dag, task
        held = DAG("held")
        @dag
        def made(size=1):
            for number in range(2):
                task(lambda: None, task_id=f"t{number}")()
        def local():
            return DAG("local")
    """
    write(tmp_path / "host_flows.py", text)
    monkeypatch.syspath_prepend(tmp_path)
    flows = importlib.import_module("host_flows")
    monkeypatch.setitem(sys.modules, "host_flows", sys.modules.pop("host_flows"))

    def in_worker(dag):
        source = describe(dag, "UTC").source
        library.add(dag)
        assert library.get(source, dag.dag_id) is dag
        return DagCodeCache().load_blocking(source, dag.dag_id, CHANNEL)

    assert in_worker(flows.held) is flows.held
    assert list(in_worker(flows.made()).task_dict) == ["t0", "t1"]
    for dag in (flows.local(), flows.made(size=2)):
        with pytest.raises(LoadFailed, match="top level of that module"):
            in_worker(dag)


def test_the_main_script_is_never_run_again(library):
    source = replace(describe(DAG("a"), "UTC").source, module="__main__")
    with pytest.raises(LoadFailed, match="main script"):
        DagCodeCache().load_blocking(source, "a", CHANNEL)


def test_closing_gives_the_process_back_as_it_was(library, tmp_path):
    described(library, source_of(write(tmp_path / "a.py", dag_file("a"))))
    library.close()
    assert str(tmp_path) not in sys.path
    assert "a" not in sys.modules
