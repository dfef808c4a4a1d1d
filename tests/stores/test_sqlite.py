"""What is particular to SQLite: its file, and its one writer."""

import asyncio
import contextlib
import logging
import sqlite3
import subprocess
import sys
import time

import pytest

from runtime.stores.database import connect
from runtime.stores.errors import StoreError, StoreUnavailable
from runtime.stores.lease import Lease
from runtime.stores.sqlite import connections, watch
from tests.stores.rows import batch_of, xcom, xcoms


async def test_the_file_is_private_durable_and_leaves_no_litter(tmp_path, monkeypatch, opened):
    monkeypatch.chdir(tmp_path)
    store = await opened("sqlite:///new folder/100% #1.db")
    await (await Lease.acquire(store, "leader", 600)).commit(batch_of(xcom("a")))
    folder = tmp_path / "new folder"
    for suffix in ("", "-wal"):
        assert (folder / f"100% #1.db{suffix}").stat().st_mode & 0o777 == 0o600
    modes = await store.writer.run(
        lambda raw: raw.execute("SELECT * FROM pragma_journal_mode, pragma_synchronous").fetchall()
    )
    assert modes == [("wal", 2)]
    await store.close()
    assert [file.name for file in folder.iterdir()] == ["100% #1.db"]


@pytest.mark.parametrize(
    ("url", "schema", "message"),
    [
        ("sqlite:///:memory:", None, ":memory: names no file"),
        ("sqlite:///", None, "names no file"),
        ("sqlite://state.db", None, "unknown form"),
        ("state.db", None, "unknown form"),
        ("sqlite:///state.db?mode=ro", None, "takes no options"),
        ("sqlite:///state.db", "ours", "db_schema is for PostgreSQL"),
        ("sqlite:///.", None, "is a folder"),
    ],
)
async def test_a_bad_url_is_refused_and_makes_nothing(tmp_path, monkeypatch, url, schema, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StoreError, match=message):
        await connect(url, schema)
    assert list(tmp_path.iterdir()) == []


async def test_a_missing_file_is_not_made_unless_asked(tmp_path):
    with pytest.raises(StoreError, match="There is no runtime database"):
        await connect(f"sqlite:///{tmp_path}/typo/state.db", create=False)
    assert list(tmp_path.iterdir()) == []


async def test_a_foreign_file_is_left_as_it_is(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as raw:
        raw.execute("CREATE TABLE orders (id)")
    (tmp_path / "notes.txt").write_text("Not a database at all.\n" * 20)
    for name, message in [("shop.db", r"tables \(orders\)"), ("notes.txt", "not a SQLite")]:
        before = (tmp_path / name).read_bytes()
        with pytest.raises(StoreError, match=message):
            await connect(f"sqlite:///{tmp_path / name}")
        assert (tmp_path / name).read_bytes() == before


STUCK_WRITER = """
import sqlite3, sys
raw = sqlite3.connect(sys.argv[1])
raw.execute("BEGIN IMMEDIATE")
print(flush=True)
sys.stdin.read()
"""


async def test_a_frozen_writer_is_named_and_holds_up_no_reader(sqlite_db, opened, monkeypatch):
    monkeypatch.setattr(connections, "BUSY_TIMEOUT", 0.2)
    hasty = await opened(sqlite_db)
    monkeypatch.setattr(connections, "BUSY_TIMEOUT", 60)
    patient = await opened(sqlite_db)
    command = [sys.executable, "-c", STUCK_WRITER, hasty.name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        writing = asyncio.create_task(patient.write(batch_of(xcom("a"))))
        culprit = f"process {child.pid}," if sys.platform == "linux" else "another process"
        with pytest.raises(StoreUnavailable, match=culprit):
            await hasty.write(batch_of(xcom("b")))
        assert await xcoms(patient) == {}
        assert not writing.done()
    await writing
    assert await xcoms(hasty) == {"a": b"v"}


async def test_a_batch_that_found_no_room_commits_once_there_is(sqlite_db, opened):
    store = await opened(sqlite_db)
    lease = await Lease.acquire(store, "leader", 600)
    batch = batch_of(xcom("small"), xcom("large", bytes(100_000)))
    await store.transact([("PRAGMA max_page_count = 1", ())])
    with pytest.raises(StoreUnavailable, match="full"):
        await lease.commit(batch)
    assert await xcoms(store) == {}
    await store.transact([("PRAGMA max_page_count = 1000000", ())])
    await lease.commit(batch)
    assert set(await xcoms(store)) == {"small", "large"}


async def test_a_resting_watcher_wakes_for_a_write_and_for_closing(sqlite_db, opened, monkeypatch):
    monkeypatch.setattr(watch, "POLLS_AT_FIRST", 1)
    monkeypatch.setattr(watch, "POLLS_AFTER_A_WRITE", 1000)
    monkeypatch.setattr(watch, "RESTING_INTERVAL", 3600)
    store, other = await opened(sqlite_db), await opened(sqlite_db)
    hints, resting = store.hints(), other.hints()
    async with asyncio.timeout(30):
        for _ in range(2):
            await anext(hints)
        await asyncio.sleep(10 * watch.INTERVAL)
        await other.write(batch_of(xcom("a")))
        await anext(hints)
        for _ in range(2):
            await anext(resting)
        await asyncio.sleep(10 * watch.INTERVAL)
        await asyncio.gather(store.close(), other.close())
        assert [hint async for hint in resting] == []


def test_a_store_that_is_never_closed_lets_the_interpreter_exit(sqlite_db):
    program = "import asyncio, sys; from runtime.stores.database import connect; "
    program += "kept = asyncio.run(connect(sys.argv[1]))"
    subprocess.run(
        [sys.executable, "-W", "ignore", "-c", program, sqlite_db], check=True, timeout=60
    )


async def test_a_host_that_logs_everything_sees_no_values(sqlite_db, opened, caplog):
    store = await opened(sqlite_db)
    with caplog.at_level(logging.DEBUG):
        await store.write(batch_of(xcom("a", b"hunter2")))
        assert await xcoms(store) == {"a": b"hunter2"}
        await store.close()
    assert "hunter2" not in caplog.text


async def test_nothing_is_acknowledged_while_the_file_is_away(tmp_path, opened):
    folder, aside = tmp_path / "folder", tmp_path / "aside"
    store = await opened(f"sqlite:///{folder}/state.db")
    lease, batch = await Lease.acquire(store, "leader", 600), batch_of(xcom("a"))
    await xcoms(store)
    folder.rename(aside)
    for attempt in (lease.commit(batch), store.write(batch_of(xcom("b"))), xcoms(store)):
        with pytest.raises(StoreUnavailable, match="deleted or moved"):
            await attempt
    aside.rename(folder)
    await lease.commit(batch)
    assert "a" in await xcoms(store)


@pytest.mark.parametrize("lost", ["state.db*", "state.db-wal"])
async def test_a_file_that_is_replaced_is_never_written_again(sqlite_db, tmp_path, opened, lost):
    lease = await Lease.acquire(await opened(sqlite_db), "leader", 600)
    for path in tmp_path.glob(lost):
        path.unlink()
    (tmp_path / "state.db").touch()
    with pytest.raises(StoreError, match=r"deleted or replaced.*Restart") as refusal:
        await lease.commit(batch_of(xcom("a")))
    assert not isinstance(refusal.value, StoreUnavailable)


@pytest.mark.parametrize("is_moved", [False, True])
async def test_a_log_that_is_replaced_by_another_is_noticed(sqlite_db, tmp_path, opened, is_moved):
    lease = await Lease.acquire(await opened(sqlite_db), "leader", 600)
    while time.time() - tmp_path.stat().st_ctime < 0.1:  # Until the folder counts as unchanged.
        await lease.renew()
    await lease.renew()
    log = tmp_path / "state.db-wal"
    log.rename(tmp_path / "aside") if is_moved else log.unlink()
    log.touch()
    with pytest.raises(StoreError, match="-wal was deleted or replaced"):
        await lease.commit(batch_of(xcom("a")))


async def test_every_connection_asks_the_drive_to_empty_its_cache(sqlite_db, opened):
    db = await opened(sqlite_db)
    await db.transact([("CREATE TABLE of_writer AS SELECT * FROM pragma_fullfsync", ())])
    both = await db.fetch("SELECT * FROM of_writer, pragma_fullfsync")
    assert [tuple(row) for row in both] == [(1, 1)]
