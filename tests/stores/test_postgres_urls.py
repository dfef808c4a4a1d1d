"""PostgreSQL URLs as people paste them, in the store and in SQL tasks, and servers' defaults."""

import asyncio
import socket

import pytest

from runtime.sdk import Connection
from runtime.stores.database import connect
from runtime.stores.errors import StoreError, StoreUnavailable
from runtime.stores.lease import Lease
from runtime.triggers.sql_client import connect_postgres, run_sql
from tests.support import free_port
from tests.support.certificates import certificates
from tests.support.postgres import PostgresServer, execute

NAME = "SELECT current_setting('application_name')"
PORT = "SELECT inet_server_port()"


async def ask_store(url, sql):
    store = await connect(url)
    try:
        return (await store.fetch(sql))[0][0]
    finally:
        await store.close()


async def ask_task(url, sql):
    return (await run_sql(Connection("db", uri=url).to_data(), sql))[0][0]


both = pytest.mark.parametrize("ask", [ask_store, ask_task])


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return certificates(tmp_path_factory.mktemp("tls"), is_dated=True)


@pytest.fixture(scope="module")
def second_server(tls):
    with PostgresServer().use_tls(tls.server, tls.key) as server:
        yield server


@pytest.fixture
def silent_port():
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        yield deaf.getsockname()[1]


@both
async def test_a_pasted_url_works(ask, postgres_db):
    for scheme in "postgres", "postgresql+psycopg2", "postgresql+asyncpg":
        assert (await ask(postgres_db.replace("postgresql", scheme), NAME)).startswith("runtime")
    harmless = (
        "channel_binding=prefer&connect_timeout=10&keepalives=1&keepalives_idle=30&sslsni=1&"
        "keepalives_interval=10&keepalives_count=5&tcp_user_timeout=9000&gssencmode=disable&"
        "sslcompression=0&client_encoding=LATIN1&load_balance_hosts=random&hostaddr=127.0.0.1&"
        "pgbouncer=true&ssl=false&fallback_application_name=mine&options=-c%20work_mem%3D7MB"
    )
    asked = f"{NAME} || current_setting('work_mem') || chr(8364)"
    assert await ask(f"{postgres_db}?{harmless}", asked) == "mine7MB€"


async def test_keepalives_reach_the_socket(postgres_db):
    data = Connection("db", uri=f"{postgres_db}?keepalives_count=3").to_data()
    connection = await connect_postgres(data)
    assert connection.socket.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    assert connection.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT) == 3
    await connection.close()


@both
@pytest.mark.parametrize(
    "query",
    [
        "gssencmode=require",
        "require_auth=scram-sha-256",
        "requirepeer=postgres",
        "sslcrldir=/crls",
        "channel_binding=require&sslmode=disable",
        "connect_timeout=soon",
        "sslmode=perhaps",
    ],
)
async def test_what_cannot_be_honoured_is_refused_by_name(ask, postgres_server, query):
    with pytest.raises((StoreError, ValueError), match=query.partition("=")[0]) as refusal:
        await ask(f"{postgres_server.url()}?{query}", NAME)
    assert not isinstance(refusal.value, StoreUnavailable)


@both
async def test_channel_binding_is_met_by_checking_the_server(ask, second_server, tls, monkeypatch):
    url = f"{second_server.url()}?sslmode=require&channel_binding=require"
    is_tls = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
    with pytest.raises((StoreError, ValueError), match=r"channel_binding.*sslrootcert"):
        await ask(url, is_tls)
    assert await ask(f"{url}&sslrootcert={tls.authority}", is_tls)
    monkeypatch.setenv("SSL_CERT_FILE", str(tls.authority))
    assert await ask(url, is_tls)
    assert await ask(f"{second_server.url()}?sslrootcert=system", is_tls)
    with pytest.raises((StoreError, ValueError), match="mismatch"):
        await ask(url.replace("127.0.0.1", "localhost"), is_tls)


@both
async def test_a_silent_host_and_a_closed_one_are_passed(
    ask, postgres_db, postgres_server, silent_port, monkeypatch
):
    monkeypatch.setattr("runtime.triggers.postgres.ONE_OF_SEVERAL_TIMEOUT", 3)
    url = postgres_db.replace("@", f"@127.0.0.1:{silent_port},127.0.0.1:{free_port()},")
    assert await ask(url, PORT) == postgres_server.port


async def test_the_store_finds_the_host_that_takes_writes_and_follows_it(
    postgres_db, postgres_server, second_server, opened
):
    name = postgres_db.rpartition("/")[2]
    execute(second_server.url(), f"CREATE DATABASE {name}")
    await (await connect(second_server.url(name))).close()
    read_only = f"ALTER DATABASE {name} SET default_transaction_read_only = on"
    execute(second_server.url(), read_only)
    url = postgres_db.replace("@", f"@127.0.0.1:{second_server.port},")
    store = await opened(url)
    assert await store.fetch(PORT) == [(postgres_server.port,)]
    assert await ask_task(url, PORT) == second_server.port
    assert await ask_task(f"{url}?target_session_attrs=read-write", PORT) == postgres_server.port
    try:
        execute(postgres_server.url(), read_only)
        with pytest.raises(StoreUnavailable, match=f"None of the hosts.*{second_server.port}"):
            await connect(url)
        execute(second_server.url(), f"ALTER DATABASE {name} RESET ALL")
        store.drop_idle()
        assert await store.fetch(PORT) == [(second_server.port,)]
    finally:
        execute(postgres_server.url(), f"ALTER DATABASE {name} RESET ALL")


@pytest.mark.parametrize("way", ["postgres_db", "pgbouncer_db"])
@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_simultaneous_first_starts_work_under_any_isolation(request, postgres_server, way, level):
    url = request.getfixturevalue(way)
    alter = f"ALTER DATABASE {url.rpartition('/')[2]}"

    async def first_start():
        store = await connect(url)
        try:
            return await Lease.acquire(store, "runtime", 600), store
        except BaseException:
            await store.close()
            raise

    async def scenario():
        started = await asyncio.gather(*(first_start() for _ in range(4)))
        for _, store in started:
            await store.close()
        return [lease for lease, _ in started if lease]

    execute(postgres_server.url(), f"{alter} SET default_transaction_isolation = '{level}'")
    try:
        assert len(asyncio.run(scenario())) == 1
    finally:
        execute(postgres_server.url(), f"{alter} RESET ALL")
