"""Large XComs and logs in object storage: what moves, that it reads back, and that none is left."""

import asyncio
import logging
import threading

import pytest
from obstore.store import from_url

from runtime import Client, Runtime
from runtime.sdk import DAG, task
from runtime.stores.errors import StoreError
from runtime.stores.objects import XComBackend
from runtime.stores.objects.backends import FolderBackend
from runtime.stores.tables.objects import MARK
from tests.support import eventually
from tests.support.services import S3

LARGE = "x" * 2000
FAR_FUTURE = "2999-01-01T00:00:00+00:00"

with DAG("large", default_args={"retries": 1, "retry_delay": 0}) as LARGE_DAG:

    @task
    async def make(ti=None):
        await ti.axcom_push("small", "s")
        await ti.axcom_push("pushed", LARGE * 50 + str(ti.try_number))
        assert ti.try_number > 1
        return [LARGE + "a", LARGE + "b"]

    @task
    async def extend(text):
        return text + "!"

    @task
    async def ends(texts):
        return [text[-2:] for text in texts]

    ends(extend.expand(text=make()))

with DAG("one") as ONE:
    task(lambda: LARGE, task_id="make")()

with DAG("talks") as TALKS:

    @task
    async def talk(lines):
        for line in range(lines):
            logging.getLogger("talks").info("línea %d", line)
            await asyncio.sleep(0.001)

    talk.expand(lines=[1, 60])


class Folder:
    def __init__(self, path):
        self.path = path
        self.settings = {"object_storage": str(path), "object_threshold": 1000}

    def runtime(self, db, *dags):
        return Runtime(db, dags, shutdown_grace=0, **self.settings)

    def names(self):
        return {file.name for file in self.path.glob("*")}


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "objects")


async def finished(rt, dag_id):
    return await (await rt.trigger(dag_id)).wait(timeout=120)


async def rows(rt, query):
    return [value for (value,) in await rt.session.db.fetch(query)]


async def holds_just_what_is_referred_to(rt, folder, count):
    stored = await rows(rt, "SELECT value FROM xcom UNION SELECT text FROM task_log")
    references = {value for value in stored if value.startswith(MARK)}
    accounted = set(await rows(rt, "SELECT reference FROM stored_object WHERE is_settled"))
    on_disk = {MARK + name.encode() for name in folder.names()}
    return references == accounted == on_disk and len(on_disk) == count


async def test_large_values_move_and_go_after_a_retry_a_clear_and_a_clean(db, folder):
    async with folder.runtime(db, LARGE_DAG) as rt:
        run = await finished(rt, "large")
        assert await run.xcom("ends") == ["a!", "b!"]
        assert await run.xcom("extend") == [LARGE + "a!", LARGE + "b!"]
        listed = {x.key: x.value for x in await run.list_xcoms("make")}
        whole = {x.key: x.value for x in await run.list_xcoms("make", whole=True)}
        assert (listed["pushed"], whole["pushed"][-1]) == ("(too large to list)", "2")
        assert max(await rows(rt, "SELECT length(value) FROM xcom")) < 100
        await eventually(lambda: holds_just_what_is_referred_to(rt, folder, 4))
        before = folder.names()
        await rt.clear("large", run.run_id)
        await run.wait(timeout=60)
        await eventually(lambda: holds_just_what_is_referred_to(rt, folder, 4))
        assert not before & folder.names()
        await finished(rt, "large")
    async with Client(db) as client:
        with pytest.raises(StoreError, match="Give this process the scheduler's object_storage"):
            await (await client.get_run("large", run.run_id)).xcom("make")
    async with Client(db, **folder.settings) as client:
        await client.clean(FAR_FUTURE, tables=["dag_run"])
        kept = len(await rows(client, "SELECT value FROM xcom WHERE length(value) = 33"))
        assert kept < 8
        assert await holds_just_what_is_referred_to(client, folder, kept)
        await client.delete_dag("large")
        assert await holds_just_what_is_referred_to(client, folder, 0)


async def test_a_long_log_moves_when_its_run_ends_and_reads_the_same(db, folder):
    async with folder.runtime(db, TALKS) as rt:
        run = await rt.trigger("talks")
        await eventually(lambda: rows(rt, "SELECT 1 FROM task_log WHERE map_index = 1"))
        first = await run.read_log("talk", 1)
        await run.wait(timeout=60)
        await eventually(lambda: holds_just_what_is_referred_to(rt, folder, 1))
        log = await run.log("talk", 1)
        assert [line.split()[-1] for line in log.splitlines()] == list(map(str, range(60)))
        rest = await run.read_log("talk", 1, after=first.position)
        assert (first.text + rest.text, rest.is_complete) == (log, True)
        assert "línea 0" in await run.log("talk", 0)
        assert len(await rows(rt, "SELECT 1 FROM task_log")) == 2
        await rt.delete_dag("talks")
        assert await holds_just_what_is_referred_to(rt, folder, 0)


@pytest.fixture
def slow_upload(monkeypatch):
    """An upload writes its object, and then does not return until this is set."""
    put, gate = FolderBackend.put, threading.Event()
    monkeypatch.setattr(FolderBackend, "put", lambda *given: (put(*given), gate.wait(60)))
    yield gate
    gate.set()


async def test_an_upload_under_way_is_not_swept_and_one_that_was_cancelled_is(
    sqlite_db, folder, slow_upload
):
    async with folder.runtime(sqlite_db, ONE) as rt:
        kept, cancelled = await rt.trigger("one"), await rt.trigger("one")
        await eventually(lambda: len(folder.names()) == 2)
        await rt.clean(FAR_FUTURE)
        assert (await kept.xcom("make"), len(folder.names())) == (None, 2)
        await cancelled.cancel()
        slow_upload.set()
        assert await (await kept.wait(timeout=60)).xcom("make") == LARGE
        await eventually(lambda: holds_just_what_is_referred_to(rt, folder, 1))


async def test_the_next_leader_deletes_an_object_whose_reference_never_came(
    db, folder, slow_upload
):
    async with folder.runtime(db, ONE) as rt:
        run = await rt.trigger("one")
        orphans = await eventually(folder.names)
    slow_upload.set()
    async with folder.runtime(db, ONE) as rt:
        run = await (await rt.get_run("one", run.run_id)).wait(timeout=60)
        assert await run.xcom("make") == LARGE
        await eventually(lambda: holds_just_what_is_referred_to(rt, folder, 1))
        assert not orphans & folder.names()


async def test_a_damaged_reference_reads_nothing_outside_the_store(sqlite_db, folder, tmp_path):
    (tmp_path / "private").write_bytes(b"\x01")
    async with folder.runtime(sqlite_db, ONE) as rt:
        run = await finished(rt, "one")
    async with Client(sqlite_db, **folder.settings) as client:
        await client.session.db.transact([("UPDATE xcom SET value = ?", [MARK + b"../private"])])
        with pytest.raises(StoreError, match="reference to an object is damaged"):
            await (await client.get_run("one", run.run_id)).xcom("make")


class Full(XComBackend):
    def __init__(self, reason):
        self.reason = reason

    def put(self, name, data):
        raise OSError(self.reason)

    def get(self, name):
        raise FileNotFoundError(name)

    def delete(self, names):
        pass


async def test_a_backend_that_fails_fails_the_task_by_name(sqlite_db):
    settings = {"object_storage": f"{__name__}:Full", "object_storage_options": {"reason": "full"}}
    async with Runtime(sqlite_db, ONE, object_threshold=1000, **settings) as rt:
        (failed,) = await (await finished(rt, "one")).tasks()
    assert "XCom 'return_value' was not stored. Object storage could not write" in failed.error
    assert failed.error.endswith("full")


@pytest.mark.parametrize(
    ("where", "options", "message"),
    [
        ("memory://", {}, "unknown form"),
        ("file://relative", {}, "unknown form"),
        ("builtins:dict", {}, "not a subclass"),
        ("no.such:Class", {}, "No module named"),
        ("objects", {"endpoint": "x"}, "endpoint"),
        ("s3://b", {"endpoint": "http://127.0.0.1:1", "skip_signature": True, "x": "y"}, "'x'"),
    ],
)
async def test_a_wrong_setting_is_refused_at_the_start(sqlite_db, where, options, message):
    with pytest.raises(StoreError, match=message):
        await Runtime(sqlite_db, object_storage=where, object_storage_options=options).start()


HUGE = """
import hashlib, os
from runtime.sdk import DAG, task

with DAG("huge"):
    @task
    def make(ti=None):
        data = os.urandom(1_000_000) * 300
        ti.xcom_push("digest", hashlib.sha1(data).hexdigest())
        return data

    @task
    def digest(data):
        return hashlib.sha1(data).hexdigest()

    digest(make())
"""


@pytest.mark.slow
async def test_300_mb_pass_through_s3_between_processes_while_other_tasks_run(sqlite_db, tmp_path):
    (file := tmp_path / "huge.py").write_text(HUGE)
    with S3() as server:
        url = f"{server.bucket('xcoms')}/prefix"
        settings = {"object_storage": url, "object_storage_options": server.options}
        bucket = from_url(url, **server.options)
        async with Runtime(sqlite_db, [file, ONE], **settings) as rt:
            run, during_upload = await rt.trigger("huge"), 0
            while (await run.refresh()).state in ("queued", "running"):
                is_uploading = await rows(rt, "SELECT 1 FROM stored_object WHERE NOT is_settled")
                assert (await finished(rt, "one")).state == "success"
                during_upload += bool(is_uploading) and await run.xcom("digest") is None
                await asyncio.sleep(0.05)
            assert await run.xcom("digest") == await run.xcom("make", "digest") is not None
            assert during_upload > 1
            assert [each["size"] // 1000 for each in bucket.list().collect()] == [300_000]
            await rt.delete_dag("huge")
            assert bucket.list().collect() == []
