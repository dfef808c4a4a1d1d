"""Triggers and signals in the caller's own transaction exist if and only if it commits."""

import asyncio
from collections import Counter
from contextlib import aclosing, asynccontextmanager

import asyncpg
import psycopg
import pytest
from sqlalchemy import create_engine
from sqlalchemy.engine import make_url
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import scoped_session, sessionmaker

from runtime import Client, Conflict, InvalidInput, NotFound, Runtime, SyncClient
from runtime.sdk import DAG, Param, SignalSensor, task
from tests.support import eventually
from tests.support.cluster import Cluster

pytestmark = pytest.mark.anyio


class RolledBack(Exception):
    pass


@asynccontextmanager
async def with_asyncpg(url):
    pool = asyncpg.create_pool(url, min_size=1, max_size=1, statement_cache_size=0)
    async with pool, pool.acquire() as connection, connection.transaction():
        yield connection


@asynccontextmanager
async def an_engine(url):
    engine = create_async_engine(make_url(url).set(drivername="postgresql+asyncpg", query={}))
    try:
        yield engine
    finally:
        await engine.dispose()


@asynccontextmanager
async def with_connection(url):
    async with an_engine(url) as engine, engine.begin() as connection:
        yield connection


@asynccontextmanager
async def with_session(url):
    async with an_engine(url) as engine, AsyncSession(engine) as session, session.begin():
        yield session


@asynccontextmanager
async def with_psycopg(url):
    options = {"row_factory": psycopg.rows.dict_row, "prepare_threshold": None}
    async with await psycopg.AsyncConnection.connect(url, **options) as connection:
        yield connection


def checkout(started, **options):
    with DAG("checkout", params={"order": Param(0, type="integer")}, **options) as dag:

        @task
        async def charge(params=None):
            started.append(params["order"])
            return params["order"]

        dag.add_result(charge())
    return dag


@pytest.mark.parametrize("route", ["postgres_db", "pgbouncer_db"])
@pytest.mark.parametrize("transaction", [with_asyncpg, with_connection, with_session, with_psycopg])
async def test_a_run_exists_if_and_only_if_its_transaction_commits(request, route, transaction):
    url, started = request.getfixturevalue(route), []
    async with Runtime(url, [checkout(started)], db_schema="our :flows?") as rt:
        with pytest.raises(RolledBack):
            async with transaction(url) as connection:
                undone = await rt.trigger("checkout", conf={"order": 1}, connection=connection)
                raise RolledBack
        async with transaction(url) as early:
            first = await rt.trigger("checkout", conf={"order": 2}, key="a", connection=early)
            async with transaction(url) as late:
                second = await rt.trigger("checkout", conf={"order": 3}, connection=late)
            assert await second.result(60) == 3  # The open transaction holds up nothing.
            assert "waits for its transaction" in await first.why()
            assert (await first.refresh()).state == "queued"
            with pytest.raises(TimeoutError, match="waits for its transaction"):
                await first.wait(0)
        assert await first.result(60) == 2
        with pytest.raises(NotFound, match="rolled back"):
            await undone.wait(60)
        assert [run.key for run in await rt.list_runs()] == ["a", None]
    assert started == [3, 2]


async def test_a_savepoint_that_is_rolled_back_takes_its_trigger_along(postgres_db):
    started = []
    async with Runtime(postgres_db, [checkout(started)]) as rt:
        async with with_session(postgres_db) as session:
            savepoint = await session.begin_nested()
            undone = await rt.trigger("checkout", conf={"order": 1}, connection=session)
            other = await rt.trigger(
                "checkout", conf={"order": 3}, run_id="twice", connection=session
            )
            await savepoint.rollback()
            asked = {"conf": {"order": 2}, "run_id": "twice", "connection": session}
            runs = [await rt.trigger("checkout", **asked) for _ in range(2)]
        assert [await run.result(60) for run in runs] == [2, 2]
        with pytest.raises(NotFound, match="rolled back"):
            await undone.refresh()
        with pytest.raises(Conflict, match="another conf"):
            await other.refresh()
    assert started == [2]


async def test_a_blocking_client_uses_the_session_of_the_thread_that_calls(postgres_db):
    """With one connection for all, a thread that waits for it must not hold up its holder."""
    url = make_url(postgres_db).set(drivername="postgresql+psycopg", query={})
    engine = create_engine(url, pool_size=1, max_overflow=0, pool_timeout=60)
    session = scoped_session(sessionmaker(engine))

    def order(number):
        try:
            run = client.trigger("checkout", conf={"order": number}, connection=session)
            session.commit()
        finally:
            session.remove()
        return run.result(60)

    async with Runtime(postgres_db, [checkout([])]):
        client = SyncClient(postgres_db)
        try:
            results = await asyncio.gather(*(asyncio.to_thread(order, n) for n in range(4)))
        finally:
            await asyncio.to_thread(client.close)
            engine.dispose()
    assert results == [0, 1, 2, 3]


async def test_a_signal_is_sent_if_and_only_if_its_transaction_commits(postgres_db):
    with DAG("waits") as dag:
        dag.add_result(SignalSensor(task_id="paid", name="paid").output)
    async with Runtime(postgres_db, [dag]) as rt:
        to_run = {"dag_id": "waits", "run_id": "r"}
        with pytest.raises(RolledBack):
            async with with_asyncpg(postgres_db) as connection:
                await rt.signal("undone", 1, **to_run, connection=connection)
                raise RolledBack
        async with with_asyncpg(postgres_db) as connection:
            run = await rt.trigger("waits", run_id="r", connection=connection)
            assert await rt.signal("paid", 2, **to_run, connection=connection) is None
            with pytest.raises(InvalidInput, match="revision"):
                await rt.signal("paid", revision="", connection=connection)
        assert await run.result(60) == 2
        assert [signal.name for signal in await rt.list_signals()] == ["paid"]


async def test_what_could_be_refused_later_is_refused_before_it_is_written(
    postgres_db, postgres_server, sqlite_db
):
    dags = [checkout([], on_key_conflict="reject")]
    async with Runtime(postgres_db, dags) as rt, with_asyncpg(postgres_db) as connection:
        await rt.trigger("checkout", run_id="taken")
        for arguments, error, words in (
            ({"conf": {"order": "one"}}, InvalidInput, "refuses this conf"),
            ({"key": "a", "debounce": 5}, InvalidInput, "debounce cannot"),
            ({"key": "a"}, InvalidInput, "reject"),
            ({"run_id": "taken", "conf": {"order": 1}}, Conflict, "another conf"),
            ({"connection": postgres_db}, InvalidInput, "of the type str"),
        ):
            with pytest.raises(error, match=words):
                await rt.trigger("checkout", **{"connection": connection} | arguments)
        async with an_engine(postgres_db) as engine:
            with pytest.raises(InvalidInput, match="of the type AsyncEngine"):
                await rt.trigger("checkout", connection=engine)
        with postgres_server.database() as name:
            async with with_asyncpg(postgres_server.url(name)) as elsewhere:
                with pytest.raises(InvalidInput, match="another database"):
                    await rt.trigger("checkout", connection=elsewhere)
        async with Runtime(sqlite_db, dags) as other:
            with pytest.raises(InvalidInput, match="needs a runtime on PostgreSQL"):
                await other.trigger("checkout", connection=connection)
        assert await connection.fetchval("SELECT count(*) FROM command WHERE reply IS NULL") == 0


async def test_a_connection_that_writes_numbers_and_times_otherwise_is_recognised(postgres_db):
    async with Runtime(postgres_db, [checkout([])]) as rt:
        async with with_asyncpg(postgres_db) as connection:
            await connection.execute("SET extra_float_digits = -3; SET TimeZone = 'Asia/Tokyo'")
            run = await rt.trigger("checkout", connection=connection)
        assert (await run.wait(60)).state == "success"


async def test_a_committed_trigger_is_kept_though_its_dag_now_rejects(postgres_db):
    started = []
    async with Runtime(postgres_db, [checkout(started)]) as rt:
        await rt.loaded()
    async with Client(postgres_db) as client:
        async with with_asyncpg(postgres_db) as connection:
            runs = [await client.trigger("checkout", key="a", connection=connection) for _ in "12"]
            rt = Runtime(postgres_db, [checkout(started, on_key_conflict="reject")])
            await rt.start()
            await rt.loaded()
        try:
            assert [await run.result(60) for run in runs] == [0, 0]
        finally:
            await rt.stop()


@pytest.mark.slow
async def test_each_committed_trigger_runs_once_though_leaders_are_killed(postgres_db, tmp_path):
    async with aclosing(Cluster(postgres_db, tmp_path)) as cluster:
        nodes = [await cluster.start() for _ in range(3)]
        async with Client(postgres_db) as client:
            cluster.client, runs = client, []

            async def kill_the_leader():
                leader = await eventually(cluster.leader, timeout=60)
                leader.process.kill()
                await leader.process.wait()
                cluster.nodes.remove(leader)

            async def trigger(connection):
                for _ in range(10):
                    runs.append(await client.trigger("pipeline", connection=connection))

            await eventually(client.list_dags, timeout=60)
            async with with_asyncpg(postgres_db) as connection:
                await trigger(connection)
                await kill_the_leader()  # Between the trigger and the commit.
            async with with_session(postgres_db) as session:
                await trigger(session)
            await kill_the_leader()  # About when it reads the commands.
            cluster.nodes = nodes
            await asyncio.gather(*(run.result(60) for run in runs))
            stored = Counter(run.run_id for run in await client.list_runs("pipeline"))
    assert stored == Counter(run.run_id for run in runs)
