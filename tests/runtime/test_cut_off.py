"""A leader loses its way to PostgreSQL, and lives on."""

import asyncio

import pytest

from runtime import Runtime
from runtime.engine import cut_off
from tests.runtime.engine.helpers import history
from tests.support import eventually
from tests.support.proxy import Proxy

LEASE = 9.0  # A leader that is three seconds late with a renewal stops its tasks.

# Those that can ignore a polite request to stop do so.
DAG_FILE = """
import asyncio, contextlib, signal, time
from pathlib import Path
from runtime.sdk import DAG, task

def beat(ti):
    with open(Path(__file__).with_name(ti.task_id), "a") as file:
        file.write(str(ti.try_number))
    return not Path(__file__).with_name("enough").exists()

with DAG("load"):
    @task
    async def loop(ti):
        with contextlib.suppress(asyncio.CancelledError):
            while beat(ti):
                await asyncio.sleep(0.02)
        while beat(ti):
            await asyncio.sleep(0.02)

    @task(executor="process")
    def process(ti):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        while beat(ti):
            with contextlib.suppress(BaseException):
                time.sleep(0.02)

    @task(executor="thread")
    def thread(ti):
        while beat(ti):
            time.sleep(0.02)

    loop(), process(), thread()
"""
TASKS = "loop", "process", "thread"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "load.py").write_text(DAG_FILE)
    for name in TASKS:
        (tmp_path / name).touch()
    return tmp_path


def beats(folder):
    return [(folder / name).read_text() for name in TASKS]


def cut(proxy, how):
    proxy.refuses = True
    getattr(proxy, how)()


def mend(proxy):
    proxy.refuses = False
    proxy.drop()


@pytest.mark.slow
@pytest.mark.parametrize("how", ["freeze", "drop"])
async def test_a_leader_that_is_cut_off_stops_its_tasks_before_a_standby_begins_them(
    postgres_db, folder, how
):
    dags = folder / "load.py"
    async with Proxy(postgres_db) as proxy, Runtime(proxy.url, dags, lease_duration=LEASE) as old:
        await old.loaded()
        async with Runtime(postgres_db, dags) as new:
            await new.loaded()
            run = await new.trigger("load")
            await eventually(lambda: all(beats(folder)))
            cut(proxy, how)
            await eventually(lambda: all("222" in each or "21" in each for each in beats(folder)))
            (folder / "enough").touch()
            mend(proxy)
            await run.result(timeout=30)
    assert not any("21" in each for each in beats(folder))


async def test_a_leader_with_no_standby_keeps_its_tasks_through_any_outage(
    postgres_db, folder, monkeypatch
):
    dags, lease, looks, has_standby = folder / "load.py", 0.6, [], cut_off.has_standby

    async def look(db):
        looks.append(await has_standby(db))
        return looks[-1]

    monkeypatch.setattr(cut_off, "has_standby", look)
    monkeypatch.setattr("runtime.stores.postgres.database.SLOW_POLL", 0.1)
    async with Proxy(postgres_db) as proxy, Runtime(proxy.url, dags, lease_duration=lease) as rt:
        async with Runtime(postgres_db):  # A standby that has left counts no more.
            pass
        looks.clear()
        await eventually(lambda: looks[-1:] == [False])
        run = await rt.trigger("load")
        await eventually(lambda: all(len(each) > 20 for each in beats(folder)))
        cut(proxy, "drop")
        await asyncio.sleep(2 * lease)
        mend(proxy)
        (folder / "enough").touch()
        await run.result(timeout=30)
        assert [await history(run, name) for name in TASKS] == [["success"]] * len(TASKS)


@pytest.mark.slow
async def test_a_new_leader_minds_a_standby_that_only_the_last_one_saw(postgres_db, folder):
    async with (
        Proxy(postgres_db) as proxy,
        Proxy(postgres_db) as far,
        Runtime(postgres_db) as first,
    ):
        new = Runtime(proxy.url, folder / "load.py", lease_duration=LEASE)
        async with Runtime(far.url), new:
            cut(far, "drop")
            await first.stop()
            await new.trigger("load")
            await eventually(lambda: all(beats(folder)))
            cut(proxy, "drop")
            await eventually(lambda: not new.is_leader)
            (folder / "enough").touch()
            mend(proxy), mend(far)
