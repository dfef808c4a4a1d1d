"""Files that an import read are stored. Tasks that change them, and the host, get the truth."""

import os
import pickle
import shutil
import sys

import pytest

from runtime import Runtime
from tests.runtime.loading.support import until, write
from tests.runtime.loading.test_stored_code import deployed, finished, flow, waiting
from tests.support import eventually

CHANGES = """
import os, pathlib, shutil
from runtime.sdk import DAG, SignalSensor, task
DATA = pathlib.Path(__file__).parent / "data"
NAMES = "appended", "replaced", "removed", "moved", "old/swept"
SEEN = [(DATA / name).read_text() for name in NAMES if (DATA / name).exists()], os.listdir(DATA)
with DAG("flow"):
    @task(executor={writer!r})
    def change():
        with open(DATA / "appended", "a") as file:
            file.write("2")
        (DATA / "draft").write_text("3")
        os.replace(DATA / "draft", DATA / "replaced")
        (DATA / "removed").unlink()
        shutil.move(DATA / "moved", DATA / "done")
        shutil.rmtree(DATA / "old")
    @task(executor={reader!r})
    def look():
        texts = [(DATA / name).read_text() for name in NAMES if (DATA / name).exists()]
        return [texts, sorted(os.listdir(DATA))]
    change() >> SignalSensor(task_id="go", name="go") >> look()
"""


def swap(release):
    release.with_name("next").symlink_to(release)
    release.with_name("next").replace(release.with_name("dags"))


@pytest.mark.parametrize(("writer", "reader"), [("thread", "process"), ("process", "thread")])
async def test_a_task_sees_what_an_earlier_one_did_to_a_stored_file(
    sqlite_db, tmp_path, writer, reader
):
    for name in ("appended", "replaced", "removed", "moved", "old/swept"):
        write(tmp_path / "dags/data" / name, "1")
    write(tmp_path / "dags/flow.py", CHANGES.format(writer=writer, reader=reader))
    async with Runtime(sqlite_db, tmp_path / "dags", shutdown_grace=0) as rt:
        run = await waiting(rt)
    async with Runtime(sqlite_db, tmp_path / "dags") as rt:
        await rt.signal("go", dag_id="flow", run_id=run.run_id)
        run = await (await rt.get_run("flow", run.run_id)).wait(60)
        assert await run.xcom("look") == [["12", "3"], ["appended", "done", "replaced"]]


PROGRAMS = """
import os, pathlib, subprocess
from runtime.sdk import DAG, BashOperator, task
HERE = pathlib.Path(__file__).parent
NAMES = "named", "scripted", "out/built", "ran", "system", "deployed", "only_read"
SEEN = [(HERE / name).read_text() for name in NAMES]
with DAG("flow", default_args={{"executor": {executor!r}}}):
    shell = BashOperator(task_id="shell", bash_command=f'''
        cd {{HERE}} && echo -n 2 > named && sh refresh && touch only_read
        for file in out/*; do echo -n 2 > $file; done
        touch ../began; until [ -e ../go ]; do sleep 0.05; done
    ''')
    @task
    def look():
        subprocess.run("echo -n 2 > $FILE", shell=True, env={{"FILE": str(HERE / "ran")}})
        os.system(f"echo -n 2 > {{HERE}}/system")
        return "".join((HERE / name).read_text() for name in NAMES)
    shell >> look()
"""


@pytest.mark.parametrize("executor", ["thread", "process"])
async def test_a_programs_change_to_a_stored_file_is_told_from_a_deploy(
    sqlite_db, tmp_path, executor
):
    dags = tmp_path / "dags"
    for name in ("named", "scripted", "out/built", "ran", "system", "deployed", "only_read"):
        write(dags / name, "1")
    write(dags / "refresh", "echo -n 2 > scripted")
    write(dags / "flow.py", PROGRAMS.format(executor=executor))
    async with Runtime(sqlite_db, dags) as rt:
        await rt.loaded()
        run = await rt.trigger("flow")
        await eventually((tmp_path / "began").exists)
        write(dags / "deployed", "3")
        (tmp_path / "go").touch()
        await run.wait(60)
        assert await run.xcom("look") == "2222211"


async def test_a_stored_file_has_the_size_of_its_contents(sqlite_db, tmp_path):
    word = write(tmp_path / "dags/word.txt", "old")
    body = "return f'{WORD.read_text()} {os.path.getsize(WORD)} {WORD.lstat().st_size}'"
    flow(word.parent, body, "WORD = HERE / 'word.txt'\nWORD.read_text()")
    async with Runtime(sqlite_db, word.parent) as rt:
        run = await waiting(rt)
        write(word, "longer")
        await deployed(rt, 2)
        assert await finished(rt, run) == {"old 3 3"}


async def test_what_one_dag_read_is_live_for_another_and_for_the_host(sqlite_db, tmp_path):
    dags = tmp_path / "dags"
    word = write(dags / "word.txt", "old")
    write(dags / "helper.py", "def word(here): return (here.parent / 'word.txt').read_text()")
    flow(dags / "a", "return WORD", "import helper\nWORD = helper.word(HERE)", dag_id="a")
    flow(dags / "b", "return helper.word(HERE)", "import helper", dag_id="b")
    async with Runtime(sqlite_db, dags) as rt:
        for dag_id in ("a", "b"):
            assert await finished(rt, await waiting(rt, dag_id)) == {"old"}
        (dags / "a/flow.py").unlink()
        write(word, "new")
        assert await finished(rt, await waiting(rt, "b")) == {"new"}

        assert word.read_text() == "new"
        (tmp_path / "link").symlink_to(word)
        shutil.copy2(tmp_path / "link", tmp_path / "copy", follow_symlinks=False)
        assert pickle.loads(pickle.dumps([open, os.stat])) == [open, os.stat]


async def test_a_python_that_a_task_spawns_has_the_runs_version(sqlite_db, tmp_path):
    helper = """
        import multiprocessing, pathlib
        READ = pathlib.Path(__file__).with_name("word.txt").read_text()
        def words():
            import late
            return " ".join([%r, READ, late.WORD])
        def ask():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return pool.apply(words)
    """

    def release(word):
        write(tmp_path / word / "helper.py", helper % word)
        write(tmp_path / word / "late.py", f"WORD = {word!r}")
        write(tmp_path / word / "word.txt", word)
        flow(tmp_path / word, "return helper.ask()", "import helper")
        swap(tmp_path / word)

    release("old")
    async with Runtime(sqlite_db, tmp_path / "dags") as rt:
        run = await waiting(rt)
        release("new")
        await deployed(rt, 2)
        assert await finished(rt, run) == {"old old old"}


JOBS = """
import helper
from runtime.sdk import DAG, task
with DAG("flow") as flow:
    @task(executor="thread")
    def ask():
        from joblib import Parallel, delayed
        return Parallel(2)(delayed(helper.word)() for _ in range(2))
    flow.add_result(ask())
"""


@pytest.mark.slow
async def test_joblib_gives_no_task_the_workers_of_an_earlier_version(sqlite_db, tmp_path):
    helper = write(tmp_path / "dags/helper.py", "def word(): return 'old'")
    write(tmp_path / "dags/flow.py", JOBS)
    async with Runtime(sqlite_db, helper.parent) as rt:
        await rt.loaded()
        try:
            assert await (await rt.trigger("flow")).result(120) == ["old", "old"]
            write(helper, "def word(): return 'new'")
            await deployed(rt, 2)
            assert await (await rt.trigger("flow")).result(120) == ["new", "new"]
        finally:
            from joblib.externals.loky import get_reusable_executor

            get_reusable_executor().shutdown()


async def test_a_swapped_link_reaches_files_that_resolve_their_path(sqlite_db, tmp_path):
    top, read = "HERE = HERE.resolve()\n", "(HERE / 'word.txt').read_text()"
    for word in ("old", "new"):
        for dag_id in ("at_import", "in_task"):
            write(tmp_path / word / dag_id / "word.txt", word)
        flow(
            tmp_path / word / "at_import", "return WORD", f"{top}WORD = {read}", dag_id="at_import"
        )
        flow(tmp_path / word / "in_task", f"return {read}", top, dag_id="in_task")
    swap(tmp_path / "old")
    async with Runtime(sqlite_db, tmp_path / "dags") as rt:
        old = await waiting(rt, "at_import")
        assert await finished(rt, await waiting(rt, "in_task")) == {"old"}
        swap(tmp_path / "new")
        await deployed(rt, 2, "at_import")
        assert await finished(rt, await waiting(rt, "at_import")) == {"new"}
        assert await finished(rt, old) == {"old"}

        async def reads_the_new_release():
            return await finished(rt, await waiting(rt, "in_task")) == {"new"}

        await until(reads_the_new_release)


async def test_what_a_version_did_not_find_stays_absent_for_its_runs(sqlite_db, tmp_path):
    top = """
try: from local.settings import A
except ImportError: A = "-"
try: B = (HERE / "opened").read_text()
except OSError: B = "-"
C = "c" if (HERE / "asked").exists() else "-"
"""
    dags = flow(tmp_path / "dags", "return A + B + C", top).parent
    async with Runtime(sqlite_db, dags) as rt:
        runs = []
        for name, text in (("local/settings.py", "A = 'a'"), ("opened", "b"), ("asked", "")):
            runs.append(await waiting(rt))
            write(tmp_path / name, text)
            (tmp_path / (whole := name.partition("/")[0])).replace(dags / whole)
            await deployed(rt, len(runs) + 1)
        runs.append(await waiting(rt))
        assert [await finished(rt, run) for run in runs] == [{"---"}, {"a--"}, {"ab-"}, {"abc"}]


async def test_an_import_finds_what_a_task_has_made(sqlite_db, tmp_path):
    text = """
        import pathlib
        from runtime.sdk import DAG, task
        MODEL = pathlib.Path(__file__).with_name("model")
        LOADED = MODEL.read_text() if MODEL.exists() else None
        with DAG("flow") as flow:
            train = task(lambda: MODEL.write_text("fitted"), task_id="train", executor="thread")
            use = task(lambda _: LOADED, task_id="use", executor="process")
            flow.add_result(use(train()))
    """
    async with Runtime(sqlite_db, write(tmp_path / "dags/flow.py", text).parent) as rt:
        await rt.loaded()
        assert await (await rt.trigger("flow")).result(60) == "fitted"


async def test_an_import_finds_what_a_task_has_made_without_open(sqlite_db, tmp_path):
    text = """
        import pathlib
        from runtime.sdk import DAG, task
        HERE = pathlib.Path(__file__).parent
        LACKING = [n for n in ("flag", "out", "link", "moved/part") if not (HERE / n).exists()]

        def make():
            (HERE / "flag").touch()
            (HERE / "out").mkdir()
            (HERE / "link").symlink_to("flag")
            (HERE / "draft/part").mkdir(parents=True)
            (HERE / "draft").rename(HERE / "moved")

        with DAG("flow") as flow:
            use = task(lambda _: LACKING, task_id="use", executor="process")
            flow.add_result(use(task(make, executor="thread")()))
    """
    async with Runtime(sqlite_db, write(tmp_path / "dags/flow.py", text).parent) as rt:
        await rt.loaded()
        assert await (await rt.trigger("flow")).result(60) == []


async def test_an_import_finds_the_scratch_files_that_it_makes(sqlite_db, tmp_path):
    top = """
import fcntl, os, shutil
with open(HERE.parent / "turn", "w") as turn:
    fcntl.flock(turn, fcntl.LOCK_EX)
    work = HERE / "work"
    if not (work.exists() or (work / "made").exists()):
        os.system(f"mkdir '{work}' && echo made > '{work}/made'")
    FOUND = (work / "made").read_text().strip() + str(work.is_dir())
    shutil.rmtree(work)
"""
    async with Runtime(sqlite_db, flow(tmp_path / "dags", "return FOUND", top).parent) as rt:
        assert await finished(rt, await waiting(rt)) == {"madeTrue"}


@pytest.mark.parametrize("is_config_map", [False, True])
async def test_a_run_keeps_what_it_found_behind_a_link_inside_the_folder(
    sqlite_db, tmp_path, monkeypatch, is_config_map
):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    dags, link = tmp_path / "dags", "..data" if is_config_map else "repo"
    top = "HERE = HERE.joinpath('flow.py').resolve().parent\nsys.path.insert(0, str(HERE))\n"
    top += "import helper\nREAD = (HERE / 'word.txt').read_text()"

    def release(word):
        write(dags / f"..{word}/helper.py", f"WORD = {word!r}")
        write(dags / f"..{word}/word.txt", word)
        flow(dags / f"..{word}", "return helper.WORD + READ", top)
        (dags / "..next").symlink_to(f"..{word}")
        (dags / "..next").replace(dags / link)

    release("old")
    for name in ("flow.py", "helper.py", "word.txt") if is_config_map else ():
        (dags / name).symlink_to(f"{link}/{name}")
    async with Runtime(sqlite_db, dags) as rt:
        run = await waiting(rt)
        release("new")
        await deployed(rt, 2)
        shutil.rmtree(dags / "..old")
        assert await finished(rt, run) == {"oldold"}

        async def has_the_new_release():
            return await finished(rt, await waiting(rt)) == {"newnew"}

        await until(has_the_new_release)
