"""A runtime with a few DAGs behind a real socket, and clients for it."""

import asyncio
import contextlib
import json
import socket
from dataclasses import dataclass
from urllib.parse import quote

import httpx

from runtime import Runtime
from runtime.cli.server import running, serving
from runtime.sdk import DAG, ApprovalOperator, Asset, Param, TaskGroup, task
from tests.support import KEY

PATIENCE = 30
SETTINGS = {"port": 0, "shutdown_grace": 0, "secret_key": KEY}


def orders():
    """`fetch` fails for the shop that the conf names as broken."""
    params = {
        "broken": Param("", type="string", description="The shop that fails."),
        "api_key": Param("default-key-123", type="string"),
    }
    with DAG("orders", params=params, tags=["sales", "daily"], doc_md="<b>Orders</b>") as dag:

        @task
        async def shops():
            return ["north", "south", "west"]

        @task
        async def fetch(shop, params=None):
            print(f"fetching {shop}")
            if shop == params["broken"]:
                raise ValueError(f"{shop} is closed")
            return len(shop)

        @task(outlets=[Asset("s3://lake/orders")])
        async def total(counts):
            return sum(counts)

        names = shops()
        with TaskGroup("load"):
            counts = fetch.expand(shop=names)
        total(counts)
    return dag


def release():
    with DAG("release", tags=["ops"]) as dag:

        @task
        async def ship():
            return "shipped"

        ApprovalOperator(task_id="ask", subject="Ship it?", body="Version 2") >> ship()
    return dag


def daily():
    with DAG("daily", schedule="@daily", is_paused_upon_creation=True) as dag:

        @task
        async def tick():
            return 1

        tick()
    return dag


def held(gate, **options):
    """Its tasks run until the event is set."""
    with DAG("held") as dag:

        @task(**options)
        async def hold(number):
            await gate.wait()

        hold.expand(number=[1, 2, 3])
    return dag


def part(name):
    return quote(name, safe="")


def connect(url, token=None, **options):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    return httpx.AsyncClient(
        base_url=url, headers=headers, trust_env=False, timeout=PATIENCE, **options
    )


@dataclass
class Site:
    rt: Runtime
    url: str
    link: str
    http: httpx.AsyncClient  # An admin, under /api/v1.

    async def get(self, path, **query):
        return _answer(await self.http.get(path, params=query))

    async def post(self, path, **body):
        return _answer(await self.http.post(path, json=body))

    async def put(self, path, **body):
        return _answer(await self.http.put(path, json=body))

    async def run(self, dag_id, run_id, **conf):
        return await self.post(f"/dags/{dag_id}/runs", run_id=run_id, conf=conf, wait=PATIENCE)

    async def until(self, path, holds, **query):
        async with asyncio.timeout(PATIENCE):
            while not holds(answer := await self.get(path, **query)):
                await asyncio.sleep(0.02)
        return answer


def _answer(response):
    assert response.is_success, response.text
    return response.json() if response.content else None


@contextlib.asynccontextmanager
async def open_site(db, dags=None, **settings):
    dags = [orders(), release(), daily()] if dags is None else dags
    async with Runtime(db, dags, **SETTINGS | settings) as rt, serving(rt) as link:
        url = link.partition("/#")[0]
        async with connect(f"{url}/api/v1", await rt.create_token("ada", "admin")) as http:
            yield Site(rt, url, link, http)


@contextlib.asynccontextmanager
async def hosted(app):
    """Serve any application, and yield its address."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with running(app, listener):
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@contextlib.asynccontextmanager
async def changes(http):
    """The events of the stream, after the first."""

    async def parse(response):
        async for line in response.aiter_lines():
            if line.startswith("data: "):
                yield json.loads(line.removeprefix("data: "))

    async with http.stream("GET", "/changes") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        async with contextlib.aclosing(parse(response)) as events:
            assert (await anext(events))["everything"]
            yield events
