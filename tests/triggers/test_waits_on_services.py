"""Waits on an HTTP server and on databases, all started by the tests."""

import json
import socket
import sqlite3
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import asyncpg
import pytest

from runtime.sdk import DAG, HttpSensor, PostgresNotifySensor, SqlSensor
from runtime.testing import VirtualClock, sandbox
from tests.triggers.waiting import ended, eventually, reaches

both_ways = pytest.mark.parametrize("deferrable", [False, True])


def dag_of(sensor, **options):
    with DAG("waits") as dag:
        sensor(task_id="wait", **options)
    return dag


@contextmanager
def serving(*answers):
    """Gives each (status, text) in turn, then the last for ever. A 302's text is its target."""
    answers, requests = list(answers), []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers))
            status, text = answers.pop(0) if len(answers) > 1 else answers[0]
            self.send_response(status)
            if status == 302:
                self.send_header("Location", text)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


async def outcome(dag, **connections):
    async with sandbox(dag) as rt:
        for name, text in connections.items():
            await rt.set_connection(name, text)
        run = await rt.trigger("waits", run_id="a&b")
        await ended(run)
        return await run.task("wait")


@both_ways
async def test_http_waits_through_404_and_keeps_parameters_as_data(deferrable):
    with serving((404, ""), (404, ""), (200, "")) as (url, requests):
        options = {"request_params": {"run": "{{ run_id }}"}, "deferrable": deferrable}
        dag = dag_of(HttpSensor, endpoint=f"{url}/ready?v=1", poke_interval=0.01, **options)
        assert (await outcome(dag)).state == "success"
    assert [path for path, _ in requests] == ["/ready?v=1&run=a%26b"] * 3


@both_ways
async def test_http_fails_on_another_status_without_showing_the_query(deferrable):
    with serving((500, "")) as (url, _):
        wait = await outcome(dag_of(HttpSensor, endpoint=f"{url}/?key=abc", deferrable=deferrable))
    assert "answered 500" in wait.error
    assert "abc" not in wait.error


@both_ways
async def test_http_asks_response_check(deferrable):
    def is_done(response, run_id):
        return response.text == run_id

    with serving((200, "busy"), (200, "a&b")) as (url, requests):
        options = {"response_check": is_done, "deferrable": deferrable, "poke_interval": 0.01}
        assert (await outcome(dag_of(HttpSensor, endpoint=url, **options))).state == "success"
    assert len(requests) == 2


async def test_http_keeps_waiting_for_a_server_that_is_not_up():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        wait = await outcome(dag_of(HttpSensor, endpoint=url, poke_interval=0.05, timeout=0.2))
    assert "AirflowSensorTimeout" in wait.error


@both_ways
async def test_http_sends_a_connections_secrets_only_to_its_own_host(deferrable):
    with serving((200, "")) as (other, elsewhere), serving((302, other)) as (url, at_home):
        secrets = {"login": "me", "password": "sesame", "extra": {"X-Key": "open"}}
        api = json.dumps({"conn_type": "http", "host": f"{url}/v1", **secrets})
        dag = dag_of(HttpSensor, http_conn_id="api", endpoint="/ready", deferrable=deferrable)
        assert (await outcome(dag, api=api)).state == "success"
    [(path, headers)], [(_, redirected)] = at_home, elsewhere
    assert (path, headers["X-Key"]) == ("/v1/ready", "open")
    assert headers["Authorization"].startswith("Basic ")
    assert "X-Key" not in redirected and "Authorization" not in redirected


async def test_http_follows_a_connections_options_and_sends_none_as_a_header():
    with serving((200, "")) as (proxy, requests):
        extra = {"proxies": {"http": proxy}, "verify": False, "timeout": 30, "X-Env": "connection"}
        api = json.dumps({"conn_type": "http", "host": proxy, "extra": extra})
        dag = dag_of(HttpSensor, http_conn_id="api", endpoint="ready", headers={"x-env": "task"})
        assert (await outcome(dag, api=api)).state == "success"
    [(path, headers)] = requests
    assert (path, headers["X-Env"]) == (f"{proxy}/ready", "task")  # A proxy gets the whole URL.
    assert not any(option in headers for option in ("proxies", "verify", "timeout"))


@pytest.mark.parametrize(
    ("options", "query", "cause"),
    [
        ({"endpoint": "ready"}, "?cert=me.pem", "'cert' is not supported"),
        ({"endpoint": "http://127.0.0.1/ready"}, "", "the endpoint is a path"),
        ({"endpoint": "ready", "request_params": '{"a": 1}'}, "", "must be a dict"),
    ],
)
async def test_http_names_what_it_cannot_do(options, query, cause):
    with serving((200, "")) as (url, requests):
        wait = await outcome(dag_of(HttpSensor, http_conn_id="api", **options), api=url + query)
    assert cause in wait.error and not requests


async def test_http_with_a_secret_waits_by_checks_so_that_it_is_not_stored():
    with serving((404, "")) as (url, requests):
        headers = {"X-Shop": "{{ var.value.shop_token }}"}
        async with sandbox(
            dag_of(HttpSensor, endpoint=url, headers=headers, deferrable=True)
        ) as rt:
            await rt.set_variable("shop_token", "only-for-the-shop")
            await reaches(await rt.trigger("waits"), "wait", "up_for_reschedule")
            assert "only-for" not in repr(await rt.session.db.fetch("SELECT * FROM task_instance"))
    assert requests[0][1]["X-Shop"] == "only-for-the-shop"


@pytest.fixture
def orders(tmp_path):
    with closing(sqlite3.connect(tmp_path / "orders.db", isolation_level=None)) as db:
        db.execute("CREATE TABLE orders (run TEXT)")
        yield db, json.dumps({"conn_type": "sqlite", "host": str(tmp_path / "orders.db")})


@both_ways
async def test_sql_waits_until_the_first_cell_is_true(orders, deferrable):
    (db, connection), clock = orders, VirtualClock()
    query = {"sql": "SELECT count(*) FROM orders WHERE run = ?", "parameters": ["{{ run_id }}"]}
    dag = dag_of(SqlSensor, conn_id="shop", deferrable=deferrable, **query)
    async with sandbox(dag, clock=clock) as rt:
        await rt.set_connection("shop", connection)
        run = await rt.trigger("waits", run_id="it's")
        await reaches(run, "wait", "deferred" if deferrable else "up_for_reschedule")
        db.execute("INSERT INTO orders VALUES (?)", ["it's"])

        async def found():
            await clock.advance(60)
            return (await run.refresh()).state == "success"

        await eventually(found)


@pytest.mark.parametrize(
    ("options", "state"),
    [
        ({"sql": "SELECT 0", "success": lambda cell: cell == 0}, "success"),
        ({"sql": "SELECT 0, 1", "selector": lambda row: row[1]}, "success"),
        ({"sql": "SELECT 'bad'", "failure": lambda cell: cell == "bad"}, "failed"),
        ({"sql": "SELECT * FROM orders", "fail_on_empty": True}, "failed"),
    ],
)
async def test_sql_can_be_judged_by_functions(orders, options, state):
    dag = dag_of(SqlSensor, conn_id="shop", deferrable=True, **options)
    assert (await outcome(dag, shop=orders[1])).state == state


@pytest.fixture
async def shop(postgres_db):
    db = await asyncpg.connect(postgres_db)
    await db.execute("CREATE TABLE orders (id int)")
    yield db
    await db.close()


async def listener(shop):
    query = (
        "SELECT pid FROM pg_stat_activity "
        "WHERE query LIKE 'LISTEN%' AND state = 'idle' AND datname = current_database()"
    )
    await eventually(lambda: shop.fetchval(query))
    return await shop.fetchval(query)


async def test_notify_gives_the_matching_payload(shop, postgres_db):
    dag = dag_of(PostgresNotifySensor, conn_id="shop", channel='New "orders"', payload="mon")
    async with sandbox(dag) as rt:
        await rt.set_connection("shop", postgres_db)
        run = await rt.trigger("waits")
        await listener(shop)
        for payload in ("sun", "mon"):
            await shop.execute("SELECT pg_notify($1, $2)", 'New "orders"', payload)
        assert await ended(run) == {"wait": "success"}
        assert await run.xcom("wait") == "mon"


async def test_notify_listens_again_at_once_when_its_connection_is_cut(shop, postgres_db):
    clock = VirtualClock()
    async with sandbox(
        dag_of(PostgresNotifySensor, conn_id="shop", channel="new"), clock=clock
    ) as rt:
        await rt.set_connection("shop", postgres_db)
        run = await rt.trigger("waits")
        first = await listener(shop)
        await clock.advance(60)
        await shop.execute("SELECT pg_terminate_backend($1)", first)

        async def is_back():
            return (await run.log("wait")).count("Listening on") == 2

        await eventually(is_back)
        await shop.execute("NOTIFY new")
        assert await ended(run) == {"wait": "success"}


async def test_notify_reconnects_and_its_query_finds_what_it_missed(shop, postgres_db):
    clock = VirtualClock()
    dag = dag_of(PostgresNotifySensor, conn_id="shop", channel="new", sql="SELECT id FROM orders")
    async with sandbox(dag, clock=clock) as rt:
        await rt.set_connection("shop", postgres_db)
        run = await rt.trigger("waits")
        await shop.execute("SELECT pg_terminate_backend($1)", await listener(shop))

        async def is_away():
            return "Not listening" in await run.log("wait")

        await eventually(is_away)
        await shop.execute("INSERT INTO orders VALUES (1); NOTIFY new")
        await clock.advance(1)
        assert await ended(run) == {"wait": "success"}
