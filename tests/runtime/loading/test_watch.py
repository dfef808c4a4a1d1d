"""A watched folder: what a change makes live, and what it leaves alone."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys

from tests.runtime.loading.support import (
    Variables,
    counting,
    dag_file,
    is_alive,
    until,
    watching,
    write,
)

HANG = (
    "import os, time; open({!r}, 'a').write(f'{{os.getpid()}} {{os.getppid()}} '); time.sleep(999)"
)


async def test_files_that_one_edit_outdates_share_parsers_but_never_what_an_import_left(tmp_path):
    seen = 'f\'{helper.WORD} {helper.USERS} {os.environ.get("LEFT")} {hasattr(DAG, "left")}\''
    before = "import os, helper; helper.USERS.append(1)\n"
    plain = [f"plain_{number}" for number in range(20)]
    for name in plain:
        write(tmp_path / f"{name}.py", dag_file(name, before, seen, "doc_md=str(os.getpid())"))
    for name, line in {"a": "os.environ.update(LEFT='a')", "b": "DAG.left = 1"}.items():
        write(tmp_path / f"{name}.py", dag_file(name, before + line))
    write(tmp_path / "helper.py", "WORD, USERS = 'old', []")
    async with watching(tmp_path) as view:
        assert len({view.dags[name].spec.doc for name in plain}) == len(plain)
        write(tmp_path / "helper.py", "WORD, USERS = 'new', []")
        await until(lambda: all("new" in view.dags[name].spec.description for name in plain))
    assert {view.dags[name].spec.description for name in plain} == {"new [1] None False"}
    assert len({view.dags[name].spec.doc for name in plain}) < len(plain)
    assert len({view.dags[name].source.manifest for name in plain}) == 1


async def test_only_the_files_that_a_change_affects_are_imported_again(tmp_path):
    dags, tally = tmp_path / "dags", tmp_path / "tally"
    reads = f"""
        import glob, helper
        from runtime.sdk import Variable
        seen = helper.VALUE + open({str(dags / "conf/a.txt")!r}).read() + Variable.get("key")
        seen += open({str(tmp_path / "outside.txt")!r}).read()
        seen += str(len(glob.glob({str(dags / "conf/*.yaml")!r})))
    """
    write(dags / "a.py", dag_file("a", reads, "seen"))
    write(dags / "b.py", dag_file("b", counting(tally)))
    write(dags / "helper.py", "VALUE = '0'")
    write(dags / "conf/a.txt", "0")
    write(tmp_path / "outside.txt", "0")
    variables = Variables(key="0")
    async with watching(dags, variables) as view:
        assert view.dags["a"].spec.description == "00000"
        write(dags / "helper.py", "VALUE = '1'")
        await view.describes("a", "10000")
        write(dags / "conf/a.txt", "1")
        await view.describes("a", "11000")
        variables.values["key"] = "1"
        view.folder.value_changed("variable", "key")
        await view.describes("a", "11100")
        write(tmp_path / "outside.txt", "1")
        await view.describes("a", "11110")
        write(dags / "conf/new.yaml", "")
        await view.describes("a", "11111")
        (dags / "b.py").touch()
        write(dags / "new/deep/c.py", dag_file("c"))
        await view.describes("c", None)
    assert tally.read_text() == "."


async def test_a_file_that_changes_its_own_inputs_is_not_imported_for_ever(tmp_path):
    tally = write(tmp_path / "tally", "")
    own = f"""
        from runtime.sdk import Variable
        Variable.set("count", Variable.get("count") + open({str(tally)!r}).read())
    """
    write(tmp_path / "a.py", dag_file("a", own + "    " + counting(tally)))
    async with watching(tmp_path, Variables(count="")) as view:
        view.folder.value_changed("variable", "count")
        write(tmp_path / "b.py", dag_file("b"))
        await view.describes("b", None)
    assert tally.read_text() == "."


async def test_a_broken_file_keeps_its_dag_until_it_is_mended_emptied_or_deleted(tmp_path):
    path = write(tmp_path / "a.py", dag_file("a"))
    write(tmp_path / "b.py", dag_file("b"))
    async with watching(tmp_path) as view:
        write(path, dag_file("a", "from helper import VALUE", "VALUE"))
        await until(lambda: "a.py" in view.errors)
        write(tmp_path / "helper.py", "VALUE = 'mended'")
        await view.describes("a", "mended")
        assert (view.errors, view.ever_retired) == ({}, set())
        write(path, "# nothing here")
        (tmp_path / "b.py").unlink()
        await until(lambda: not view.dags)


async def test_the_live_dag_wins_over_a_duplicate_until_its_file_lets_go(tmp_path):
    live = write(tmp_path / "z.py", dag_file("same", description="'live'"))
    async with watching(tmp_path) as view:
        write(tmp_path / "a.py", dag_file("same", description="'copy'"))
        await until(lambda: "a.py" in view.errors)
        write(live, "import runtime.sdk; 1 / 0")
        await until(lambda: "z.py" in view.errors)
        assert view.dags["same"].spec.description == "live"
        write(live, dag_file("other"))
        await view.describes("same", "copy")
        assert (view.errors, view.ever_retired) == ({}, set())


async def test_a_renamed_file_keeps_its_dag_throughout(tmp_path):
    path = write(tmp_path / "a.py", dag_file("a", description="__name__"))
    async with watching(tmp_path) as view:
        path.rename(tmp_path / "b.py")
        await view.describes("a", "b")
        assert (view.ever_failed, view.ever_retired) == (set(), set())


async def test_a_folder_may_come_late_go_and_come_back(tmp_path):
    dags = tmp_path / "deep/dags"
    async with watching(dags) as view:
        for text in ("first", "second"):
            write(dags / "a.py", dag_file("a", description=repr(text)))
            await view.describes("a", text)
            shutil.rmtree(dags)
            await until(lambda: not view.dags)


async def test_a_link_to_the_folder_may_be_pointed_at_a_new_release(tmp_path):
    for release in ("one", "two"):
        write(tmp_path / release / "a.py", dag_file("a", description=repr(release)))
    (tmp_path / "dags").symlink_to("one")
    async with watching(tmp_path / "dags") as view:
        (tmp_path / "next").symlink_to("two")
        (tmp_path / "next").replace(tmp_path / "dags")
        await view.describes("a", "two")
        write(tmp_path / "two/a.py", dag_file("a", description="'edited'"))
        await view.describes("a", "edited")


async def test_a_single_file_is_watched_with_its_helpers(tmp_path):
    path = write(tmp_path / "a.py", dag_file("a", "from lib.helper import VALUE", "VALUE"))
    write(tmp_path / "b.py", dag_file("b"))
    write(tmp_path / "lib/helper.py", "VALUE = '0'")
    async with watching(path) as view:
        write(tmp_path / "lib/helper.py", "VALUE = '1'")
        await view.describes("a", "1")
        assert list(view.dags) == ["a"]


async def test_hanging_files_hold_up_no_other_and_end_when_mended_or_closed(tmp_path):
    dags, pids = tmp_path / "dags", write(tmp_path / "pids", "")
    for number in range(8):
        write(dags / f"a{number}.py", dag_file(f"a{number}", HANG.format(str(pids))))
    write(dags / "z.py", dag_file("z"))
    async with watching(dags, wait=False, import_timeout=999) as view:
        await view.describes("z", None)
        await until(lambda: len(pids.read_text().split()) == 16)
        assert not view.folder.loaded.is_set()
        write(dags / "a0.py", dag_file("a0"))
        await view.describes("a0", None)
        await until(lambda: sum(map(is_alive, pids.read_text().split()[::2])) == 7)
    assert not any(map(is_alive, pids.read_text().split()))


async def test_parsers_die_with_the_runtime(tmp_path):
    pids = write(tmp_path / "pids", "")
    write(tmp_path / "a.py", dag_file("a", HANG.format(str(pids))))
    program = (
        "import asyncio, sys; from tests.runtime.loading.support import scan; "
        "asyncio.run(scan(sys.argv[1], import_timeout=999))"
    )
    project = __file__.removesuffix("tests/runtime/loading/test_watch.py")
    with subprocess.Popen([sys.executable, "-c", program, tmp_path], cwd=project) as process:
        try:
            await until(pids.read_text)
        finally:
            process.kill()
    await until(lambda: not any(map(is_alive, pids.read_text().split())))


async def test_the_fork_server_leaves_when_idle_and_returns_for_a_change(tmp_path, monkeypatch):
    monkeypatch.setattr("runtime.loading.parsers._IDLE", 0.05)
    write(tmp_path / "a.py", dag_file("a", "import os", "str(os.getppid())"))
    async with watching(tmp_path) as view:
        await until(lambda: not is_alive(view.dags["a"].spec.description))
        write(tmp_path / "b.py", dag_file("b"))
        await view.describes("b", None)


async def test_a_file_whose_fork_server_died_is_tried_again(tmp_path, monkeypatch):
    monkeypatch.setattr("runtime.loading.folder._RETRY", 0.05)
    note = tmp_path / "pid"
    waits_once = (
        "import os, time\n"
        f"if not os.path.exists({str(note)!r}):\n"
        f"    print(os.getppid(), file=open({str(note)!r}, 'w'), flush=True)\n"
        "    time.sleep(60)"
    )
    (tmp_path / "dags").mkdir()
    async with watching(tmp_path / "dags") as view:
        write(tmp_path / "dags/a.py", dag_file("a", waits_once))
        await until(lambda: note.exists() and note.read_text())
        os.kill(int(note.read_text()), signal.SIGKILL)
        await view.describes("a", None)


async def test_the_periodic_pass_sees_what_no_event_tells_of(tmp_path):
    flag = tmp_path / "flag"
    text = dag_file("a", "import os") + f"    if os.path.exists({str(flag)!r}):\n"
    write(tmp_path / "dags/a.py", text + "        EmptyOperator(task_id='more')")
    async with watching(tmp_path / "dags", rescan_interval=0.2) as view:
        before = view.dags["a"].source
        flag.touch()
        await until(lambda: len(view.dags["a"].spec.tasks) == 2)
        assert view.dags["a"].source != before


async def test_a_file_that_met_an_absent_database_is_tried_again(tmp_path, monkeypatch):
    monkeypatch.setattr("runtime.loading.folder._RETRY", 0.05)
    reads = "from runtime.sdk import Variable"
    write(tmp_path / "a.py", dag_file("a", reads, "Variable.get('key')"))
    variables = Variables(key="back")
    variables.is_away = True
    async with watching(tmp_path, variables) as view:
        assert "the database is away" in view.errors["a.py"].message
        variables.is_away = False
        await view.describes("a", "back")


async def test_closing_leaves_no_task_behind(tmp_path):
    write(tmp_path / "a.py", dag_file("a"))
    before = asyncio.all_tasks()
    async with watching(tmp_path):
        assert asyncio.all_tasks() > before
    assert asyncio.all_tasks() == before


async def test_watching_writes_nothing_to_the_hosts_log(tmp_path, caplog):
    caplog.set_level("INFO", "watchfiles")
    async with watching(tmp_path) as view:
        write(tmp_path / "b.py", dag_file("b"))
        await view.describes("b", None)
    assert not [record for record in caplog.records if record.name.startswith("watchfiles")]
