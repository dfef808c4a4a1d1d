"""Waits for files. The virtual clock stands still, so only file events can wake them."""

import shutil
import threading

import pytest

from runtime.sdk import DAG, Asset, AssetWatcher, EmptyOperator, FileSensor
from runtime.testing import VirtualClock, sandbox
from runtime.triggers import FileDeleteTrigger, file_events
from tests.triggers.waiting import ended, eventually, reaches, states


def waiting_for(path, **options):
    with DAG("files") as dag:
        FileSensor(task_id="wait", filepath=path, **options)
    return dag


def create(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()


def watchers():
    return [thread for thread in threading.enumerate() if thread.name == "runtime-file-events"]


@pytest.mark.parametrize(
    ("pattern", "near_miss", "match"),
    [
        ("{{ run_id }}.csv", "other.csv", "one.csv"),
        ("*.csv", "a.txt", "a.csv"),
        ("*.csv", "latin-\udce9.txt", "a.csv"),
        ("not/yet/there.csv", "not/this.csv", "not/yet/there.csv"),
        ("day=*/_DONE", "day=1/part", "day=1/_DONE"),
        ("**/*.csv", "a/b/c.txt", "a/b/d/e.csv"),
        ("folder", "elsewhere/a", "folder/inner/a"),
    ],
)
async def test_a_new_file_wakes_the_sensor(tmp_path, pattern, near_miss, match):
    dag = waiting_for(f"{tmp_path}/{pattern}", recursive=True)
    async with sandbox(dag, clock=VirtualClock()) as rt:
        run = await rt.trigger("files", run_id="one")
        await reaches(run, "wait", "deferred")
        await eventually(watchers)
        create(tmp_path / near_miss)
        assert await states(run) == {"wait": "deferred"}
        create(tmp_path / match)
        assert await ended(run) == {"wait": "success"}
    await eventually(lambda: not watchers())


async def test_a_folder_that_is_deleted_and_made_again_is_still_watched(tmp_path):
    (inbox := tmp_path / "inbox").mkdir()
    async with sandbox(waiting_for(inbox / "a"), clock=VirtualClock()) as rt:
        run = await rt.trigger("files")
        await eventually(watchers)
        for _ in range(5):
            shutil.rmtree(inbox)
            inbox.mkdir()
            await states(run)
        create(inbox / "a")
        assert await ended(run) == {"wait": "success"}


async def test_many_waits_in_many_folders_share_one_watcher(tmp_path):
    paths = [tmp_path / str(number % 20) / str(number) for number in range(200)]
    for path in paths[:20]:
        path.parent.mkdir()
    with DAG("files") as dag:
        FileSensor.partial(task_id="wait").expand(filepath=[str(path) for path in paths])
    await eventually(lambda: not watchers())
    clock = VirtualClock()
    async with sandbox(dag, clock=clock) as rt:
        run = await rt.trigger("files")
        await clock.advance()
        await eventually(watchers)
        assert len(watchers()) == 1
        for path in paths:
            path.touch()
        assert (await run.wait(30)).state == "success"


async def test_the_poll_finds_a_file_where_there_are_no_events(tmp_path, monkeypatch):
    monkeypatch.setattr(file_events, "_open_notifier", lambda paths, take: None)
    monkeypatch.setattr(file_events._Watcher, "_now_watching", lambda self, paths: None)
    async with sandbox(waiting_for(tmp_path / "a", poke_interval=0.1)) as rt:
        run = await rt.trigger("files")
        await eventually(watchers)
        create(tmp_path / "a")
        assert await ended(run) == {"wait": "success"}


async def test_a_relative_path_is_under_the_connections_folder(tmp_path):
    create(tmp_path / "a")
    async with sandbox(waiting_for("a", fs_conn_id="inbox")) as rt:
        missing = await rt.trigger("files")
        assert await ended(missing) == {"wait": "failed"}
        await rt.set_connection(
            "inbox", f'{{"conn_type": "fs", "extra": {{"path": "{tmp_path}"}}}}'
        )
        assert await ended(await rt.trigger("files")) == {"wait": "success"}


async def test_a_subclass_with_a_plain_poke_gets_a_plain_answer(tmp_path):
    answers, clock = [], VirtualClock()

    class Recording(FileSensor):
        def poke(self, context):
            answers.append(super().poke(context))
            return answers[-1]

    with DAG("files") as dag:
        Recording(task_id="wait", filepath=tmp_path / "a")
    async with sandbox(dag, clock=clock) as rt:
        run = await rt.trigger("files")
        await reaches(run, "wait", "up_for_reschedule")
        create(tmp_path / "a")
        await clock.advance(60)
        assert await ended(run) == {"wait": "success"}
    assert answers == [False, True]


async def test_each_arrival_of_a_watched_file_starts_a_run(tmp_path):
    flag = tmp_path / "ready[1]"
    watcher = AssetWatcher(name="flag", trigger=FileDeleteTrigger(str(flag)))
    with DAG("files", schedule=[Asset("export", watchers=[watcher])]) as dag:
        EmptyOperator(task_id="go")
    async with sandbox(dag) as rt:
        for count in (1, 2):
            flag.touch()

            async def has_run(count=count):
                return len(await rt.list_runs("files")) == count

            await eventually(has_run)
            assert not flag.exists()
