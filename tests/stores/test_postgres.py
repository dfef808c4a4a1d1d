"""What is particular to PostgreSQL: its URL and schemas, and a network that fails."""

import asyncio
import traceback

import asyncpg
import pytest

from runtime.stores.database import connect
from runtime.stores.errors import BatchRefused, LeaseLost, StoreError, StoreUnavailable
from runtime.stores.lease import Lease, leader
from runtime.stores.postgres import database, statement
from runtime.stores.tables.runs import RUN, TASK, XCOM
from tests.stores.rows import batch_of, run_row, task_row, xcom, xcoms
from tests.support import eventually, free_port
from tests.support.postgres import execute
from tests.support.proxy import Proxy


@pytest.fixture
async def direct(postgres_db, opened):
    return await opened(postgres_db)


@pytest.fixture
async def proxy(postgres_db):
    async with Proxy(postgres_db) as proxy:
        yield proxy


async def committed(lease, batch):
    """Try a batch as the engine does, until the database is back."""

    async def attempt():
        try:
            await lease.commit(batch)
        except StoreUnavailable:
            return False
        return True

    await eventually(attempt)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1:{closed}/db",
        "postgresql://127.0.0.1:{closed}/db?password=hunter2",
        "postgresql://nobody:hunter2@127.0.0.1:{port}/postgres",
        "postgresql://me:hunter2/x@127.0.0.1:{port}/db",
        "postgresql://me:x@hunter2@127.0.0.1:{port}/db",
        "postgresql://me:[hunter2@127.0.0.1:{port}/db",
        "postgresql://me:hunter2@127.0.0.1:port/db",
        "postgresql://me:hunter2@127.0.0.1:{port}/db?sslmode=perhaps",
        "postgresql+asyncpg://me:hunter2@127.0.0.1:{port}/db",
    ],
)
async def test_a_failure_to_connect_shows_no_password(postgres_server, url):
    with pytest.raises(StoreError) as refusal:
        await connect(url.format(closed=free_port(), port=postgres_server.port))
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))
    assert isinstance(refusal.value, StoreUnavailable) == ("{closed}" in url)


async def test_a_server_that_is_too_old_is_refused_by_its_version(postgres_db, monkeypatch):
    monkeypatch.setattr("runtime.stores.postgres.connections.OLDEST_VERSION", 99)
    with pytest.raises(StoreError, match=r"is PostgreSQL \d+, .* Upgrade it to 99 or later"):
        await connect(postgres_db)


@pytest.mark.parametrize("way", ["postgres_db", "pgbouncer_db"])
def test_schemas_keep_stores_and_an_application_apart(request, way):
    url = request.getfixturevalue(way)
    execute(url, "CREATE TABLE xcom (theirs int)")

    async def scenario():
        with pytest.raises(StoreError, match=r"tables \(xcom\). Set db_schema"):
            await connect(url)
        with pytest.raises(StoreError, match="There is no runtime database"):
            await connect(url, "one", create=False)
        stores = [await connect(url, schema) for schema in ("one", "Two")]
        for store in stores:
            await (await Lease.acquire(store, "leader", 600)).commit(batch_of(xcom(store.name)))
        for store in stores:
            assert list(await xcoms(store)) == [store.name]
            await store.close()

    asyncio.run(scenario())
    assert execute(url, "SELECT theirs FROM xcom") == []


async def test_a_tick_is_one_round_trip(proxy, opened):
    lease = await Lease.acquire(await opened(proxy.url), "leader", 600)
    for run in range(3):
        batch = batch_of((RUN, run_row(run)), xcom("a", run=run), notify=True)
        for index in range(run + 1):
            batch.put(TASK, task_row(run, map_index=index))
        batch.delete(XCOM, run=run)
        proxy.requests = 0
        await lease.commit(batch)
    assert proxy.requests == 1


async def test_a_commit_waits_for_a_takeover_under_way_and_then_fails(postgres_db, direct):
    lease = await Lease.acquire(direct, "old", 600)
    successor = await asyncpg.connect(postgres_db)
    async with successor.transaction():
        await successor.execute("UPDATE lease SET term = term + 1")
        commit = asyncio.create_task(lease.commit(batch_of(xcom("late"))))
        await eventually(lambda: direct.fetch("SELECT 1 FROM pg_locks WHERE NOT granted"))
    await successor.close()
    with pytest.raises(LeaseLost):
        await commit
    assert await xcoms(direct) == {}


@pytest.mark.parametrize("lost", ["requests", "replies"])
async def test_a_commit_lost_in_silence_lands_once_and_never_late(proxy, opened, direct, lost):
    lease = await Lease.acquire(await opened(proxy.url), "leader", 6.0)
    await committed(lease, batch_of(xcom("a", b"first")))
    [(session,)] = await direct.fetch("SELECT split_part(sign, ' ', 2)::int FROM lease")
    proxy.freeze(requests=lost == "requests")
    batch = batch_of(xcom("a", b"second"))
    with pytest.raises(StoreUnavailable, match="no answer"):
        await lease.commit(batch)
    await committed(lease, batch)
    assert await xcoms(direct) == {"a": b"second"}
    await committed(lease, batch_of(xcom("a", b"third")))

    proxy.thaw()
    ended = "SELECT 1 WHERE NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = ?)"
    await eventually(lambda: direct.fetch(ended, session))
    assert await xcoms(direct) == {"a": b"third"}


@pytest.mark.parametrize("fault", ["freeze", "drop"])
async def test_reads_and_hints_outlive_their_connections(proxy, opened, direct, monkeypatch, fault):
    monkeypatch.setattr(database, "QUICK_ANSWER", 0.3)
    monkeypatch.setattr(database, "SLOW_POLL", 0.3)
    store = await opened(proxy.url)
    hints = store.hints()
    for _ in range(2):
        await anext(hints)
    getattr(proxy, fault)()
    await direct.write(batch_of(xcom("a"), notify=True))
    await asyncio.wait_for(anext(hints), 30)
    assert await xcoms(store) == {"a": b"v"}
    await hints.aclose()


async def test_a_leader_whose_session_is_cut_returns_before_it_is_replaced(proxy, opened, direct):
    lease = await Lease.acquire(await opened(proxy.url), "leader", 600)
    [(sign,)] = await direct.fetch("SELECT sign FROM lease")
    proxy.freeze()
    await direct.fetch("SELECT pg_terminate_backend(?)", int(sign.split()[1]))
    await eventually(lambda: direct.has_vanished(sign))
    direct.time_to_return = 3.0
    contender = asyncio.create_task(Lease.acquire(direct, "standby", 600))
    await direct.fetch("SELECT 1")
    proxy.thaw()
    assert await contender is None
    await lease.commit(batch_of(xcom("a")))


async def test_a_restart_of_the_server_proves_nobody_dead(
    postgres_server, direct, opened, postgres_db
):
    lease = await Lease.acquire(direct, "leader", 600)
    await lease.commit(batch_of(xcom("before")))
    [(sign,)] = await direct.fetch("SELECT sign FROM lease")
    await asyncio.to_thread(postgres_server.stop)
    batch = batch_of(xcom("during"))
    try:
        with pytest.raises(StoreUnavailable):
            await lease.commit(batch)
    finally:
        await asyncio.to_thread(postgres_server.start)
    assert not await (await opened(postgres_db)).has_vanished(sign)
    await committed(lease, batch)
    assert set(await xcoms(direct)) == {"before", "during"}
    assert (await leader(direct)).term == lease.term


async def test_a_batch_too_large_for_one_statement_is_still_whole_and_fenced(direct, monkeypatch):
    monkeypatch.setattr(statement, "LARGEST_STATEMENT", 100)
    lease = await Lease.acquire(direct, "leader", 600)
    rows = [xcom(key, bytes(60)) for key in "abc"]
    with pytest.raises(BatchRefused):
        await lease.commit(batch_of(*rows, xcom("NUL\0")))
    assert await xcoms(direct) == {}
    batch = batch_of(*rows)
    batch.delete(XCOM, run=1)
    await lease.commit(batch)
    await direct.transact([("UPDATE lease SET term = term + 1", ())])
    with pytest.raises(LeaseLost):
        await lease.commit(batch_of(*(xcom(key, bytes(60)) for key in "def")))
    assert set(await xcoms(direct)) == set("abc")
