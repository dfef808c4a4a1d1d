"""Run events, as a server on loopback receives them."""

import asyncio
import contextlib
import json
import logging

import msgspec
import pytest
from openlineage.client.generated.base import RunEvent
from openlineage.client.generated.error_message_run import ErrorMessageRunFacet
from openlineage.client.generated.nominal_time_run import NominalTimeRunFacet
from openlineage.client.generated.parent_run import ParentRunFacet
from openlineage.client.naming import dataset as naming

from runtime import Client, Runtime
from runtime.engine import openlineage
from runtime.errors import InvalidInput
from runtime.lineage.dataset_names import of_asset, of_table
from runtime.queries.history.counting import catch_up
from runtime.sdk import DAG, Asset, Connection, EmptyOperator, SQLOperator, mask_secret, task
from runtime.testing import sandbox

FACETS = {
    "errorMessage": ErrorMessageRunFacet,
    "nominalTime": NominalTimeRunFacet,
    "parent": ParentRunFacet,
}


@contextlib.asynccontextmanager
async def endpoint(statuses=(), answers=True):
    """Gives its address, and a queue of the heads and events that it has accepted."""
    received, statuses = asyncio.Queue(), list(statuses)

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError):
            while head := (await reader.readuntil(b"\r\n\r\n")).decode():
                length = int(head.lower().split("content-length:")[1].split()[0])
                event, status = json.loads(await reader.readexactly(length)), 200
                if statuses:
                    status = statuses.pop()
                else:
                    received.put_nowait((head, event))
                if answers:
                    writer.write(f"HTTP/1.1 {status} X\r\ncontent-length: 0\r\n\r\n".encode())

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", received


def shop():
    with DAG("shop", project="data") as dag:

        @task(retries=1, retry_delay=0, inlets=[Asset("s3://lake/raw")], outlets=[Asset("orders")])
        async def fetch(ti=None):
            mask_secret("tiger-lily-9")
            if ti.try_number == 1:
                raise OSError("refused tiger-lily-9")

        load = SQLOperator(task_id="load", conn_id="dw", sql="INSERT INTO t SELECT * FROM s")
        fetch() >> load >> EmptyOperator(task_id="never")
    return dag


async def test_each_run_and_try_starts_and_ends_once_in_the_form_of_the_standard(caplog):
    caplog.set_level(logging.INFO)
    async with (
        endpoint([503]) as (address, received),
        sandbox(shop(), openlineage_url=f"http://me:swordfish@{address}") as rt,
    ):
        await rt.trigger("shop")
        heads, events = zip(*[await received.get() for _ in range(8)], strict=True)
    assert received.empty()
    assert heads[0].startswith("POST /api/v1/lineage ") and "Basic bWU6c3dvcmRmaXNo" in heads[0]
    assert "swordfish" not in caplog.text and "tiger-lily" not in json.dumps(events)
    runs = {}
    for event in events:
        # These classes are generated from OpenLineage's schema, with its types and formats.
        assert msgspec.convert(event, RunEvent).schemaURL == event["schemaURL"]
        for name, facet in event["run"]["facets"].items():
            msgspec.convert(facet, FACETS[name])
            assert facet["_producer"] and facet["_schemaURL"].endswith(FACETS[name].__name__)
        name = event["job"]["name"]
        runs.setdefault(event["run"]["runId"], [name]).append(event["eventType"])
    assert list(runs.values()) == [
        ["shop", "START", "FAIL"],
        ["shop.fetch", "START", "FAIL"],
        ["shop.fetch", "START", "COMPLETE"],
        ["shop.load", "START", "FAIL"],
    ]
    fetch, load = events[1], events[6]
    assert fetch["run"]["facets"]["parent"]["run"]["runId"] == events[0]["run"]["runId"]
    assert fetch["inputs"] == [{"namespace": "s3://lake", "name": "raw"}]
    assert load["outputs"] == [{"namespace": "table://dw", "name": "t"}]


async def test_a_table_is_named_by_the_server_and_database_of_its_connection(
    postgres_db, monkeypatch
):
    monkeypatch.setenv("RUNTIME_CONN_DW", postgres_db)
    async with (
        endpoint() as (address, received),
        sandbox(shop(), openlineage_url=f"http://{address}") as rt,
    ):
        await rt.trigger("shop")
        load = [await received.get() for _ in range(8)][6][1]
    server = Connection(uri=postgres_db)
    namespace = f"postgres://{server.host}:{server.port}"
    assert load["inputs"] == [{"namespace": namespace, "name": f"{server.schema}.public.s"}]
    assert load["outputs"] == [{"namespace": namespace, "name": f"{server.schema}.public.t"}]


ASSETS = {
    "postgresql://me:pw@db/shop/sales/orders": naming.Postgres(
        "db", "5432", "shop", "sales", "orders"
    ),
    "mysql://db:3307/shop/orders": naming.MySQL("db", "3307", "shop", "orders"),
    "trino://db/lake/sales/orders": naming.Trino("db", "8080", "lake", "sales", "orders"),
    "bigquery://acme/sales/orders": naming.BigQuery("acme", "sales", "orders"),
    "snowflake://acme-dw/shop/sales/t": naming.Snowflake("acme", "dw", "SHOP", "SALES", "T"),
    "s3a://lake/raw/orders/": naming.S3("lake", "raw/orders"),
    "gcs://lake/raw": naming.GCS("lake", "raw"),
    "abfss://raw@acme.dfs.core.windows.net/a/b": naming.ABFSS("raw", "acme", "/a/b"),
    "hdfs://name:8020/a/b": naming.HDFS("name", "8020", "/a/b"),
    "file:///a/b.csv": naming.LocalFileSystem("/a/b.csv"),
    "/a/b.csv": naming.LocalFileSystem("/a/b.csv"),
    "kafka://broker/orders": naming.Kafka("broker", "9092", "orders"),
}
TABLES = {
    ("postgres://db/shop", "t"): naming.Postgres("db", "5432", "shop", "public", "t"),
    ("postgres://db:6432/shop", "a.t"): naming.Postgres("db", "6432", "shop", "a", "t"),
    ("postgres://db/shop", "x.a.t"): naming.Postgres("db", "5432", "x", "a", "t"),
    ("mysql://db/shop", "t"): naming.MySQL("db", "3306", "shop", "t"),
    ("trino://db/a?catalog=lake", "t"): naming.Trino("db", "8080", "lake", "a", "t"),
    ("gcpbigquery://?project=acme", "a.t"): naming.BigQuery("acme", "a", "t"),
    ("snowflake:///a?account=acme-dw&database=x", "t"): naming.Snowflake(
        "acme", "dw", "X", "A", "T"
    ),
    ("redshift://dw.c1.eu-west-1.redshift.amazonaws.com/x", "a.t"): naming.Redshift(
        "dw", "eu-west-1", "5439", "x", "a", "t"
    ),
}


def test_datasets_have_the_names_that_openlineages_own_client_gives_them():
    ours = [*map(of_asset, ASSETS), *(of_table(t, "c", Connection(uri=uri)) for uri, t in TABLES)]
    theirs = [*ASSETS.values(), *TABLES.values()]
    assert ours == [(each.get_namespace(), each.get_name()) for each in theirs]


async def events_until_end(received, ends=1):
    """Each as its job and type, up to the end of so many runs."""
    events = []
    while sum(name == "shop" and kind != "START" for name, kind in events) < ends:
        event = (await received.get())[1]
        events.append((event["job"]["name"], event["eventType"]))
    return events


ONE_RUN = [
    ("shop", "START"),
    *(("shop.fetch", kind) for kind in ("START", "FAIL", "START", "COMPLETE")),
    *(("shop.load", kind) for kind in ("START", "FAIL")),
    ("shop", "FAIL"),
]


async def test_events_outlast_an_outage_and_one_that_is_refused_holds_up_no_other(monkeypatch):
    monkeypatch.setattr(openlineage, "FIRST_PAUSE", 0.001)
    async with (
        endpoint([503, 401, 404, 429, 500, 400]) as (address, received),
        sandbox(shop(), openlineage_url=f"http://{address}") as rt,
    ):
        await rt.trigger("shop")
        assert await events_until_end(received) == ONE_RUN[1:]


async def test_a_dead_endpoint_holds_up_no_task_and_the_next_leader_sends_what_was_not(
    db, monkeypatch
):
    def leader(address):
        return Runtime(db, dags=[shop()], openlineage_url=address and f"http://{address}")

    monkeypatch.setattr(openlineage, "PAGE", 1)
    async with leader(None) as rt:
        await (await rt.trigger("shop", run_id="before")).wait()
    with monkeypatch.context() as patch:
        patch.setattr(openlineage, "GRACE", 0.01)
        async with endpoint(answers=False) as (address, _), leader(address) as rt:
            await (await rt.trigger("shop")).wait()
            await catch_up(rt.session.db)  # Runs are found before and after they are tallied.
            await (await rt.trigger("shop")).wait()
    monkeypatch.setattr(openlineage, "GRACE", 60)
    async with endpoint() as (address, received):
        async with leader(address):
            assert await events_until_end(received, 2) == 2 * ONE_RUN
        async with Client(db) as client:
            await client.mark("shop", "before", state="success")
        async with leader(address):
            events = await events_until_end(received)
        assert {("shop.load", "COMPLETE"), ("shop", "COMPLETE")} <= set(events)
        assert "shop.fetch" not in dict(events) and received.empty()


async def test_a_cleared_run_starts_and_ends_again(sqlite_db):
    async with (
        endpoint() as (address, received),
        Runtime(sqlite_db, dags=[shop()], openlineage_url=f"http://{address}") as rt,
    ):
        run = await rt.trigger("shop")
        assert await events_until_end(received) == ONE_RUN
        await rt.clear("shop", run.run_id, task_ids=["load"])
        assert await events_until_end(received) == ONE_RUN[:1] + ONE_RUN[5:]


async def test_an_address_that_is_not_http_is_refused():
    with pytest.raises(InvalidInput, match="openlineage_url"):
        async with sandbox(openlineage_url="marquez:5000"):
            pass
