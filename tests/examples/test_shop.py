"""The shop example, as its README runs it: several uvicorn workers on one database."""

import os
import re
import sys
from pathlib import Path

import asyncpg
import httpx
import pytest

from runtime import Client
from tests.support import eventually, free_port
from tests.support.services import Listener, runtime_command

pytestmark = pytest.mark.slow

SHOP = Path(__file__).parents[2] / "examples" / "shop"
SCHEMA = "workflows"


class Shop(Listener):
    def __init__(self, db):
        self.port = free_port()
        arguments = "app:app", "--workers", 2, "--port", self.port
        environment = os.environ | {"RUNTIME_DB": db, "RUNTIME_DB_SCHEMA": SCHEMA}
        super().__init__(sys.executable, "-m", "uvicorn", *arguments, cwd=SHOP, env=environment)

    def is_ready(self):
        return self.output.count("Application startup complete") >= 2  # A slow one is restarted.

    def http(self):
        return httpx.AsyncClient(base_url=f"http://127.0.0.1:{self.port}", timeout=60)


async def place(http, order_id, cents):
    order = {"customer": f"buyer of {order_id}", "item": "piano", "cents": cents}
    return (await http.put(f"/orders/{order_id}", json=order)).status_code


async def pay(http, order_id, cents):
    return (await http.put(f"/orders/{order_id}/payment", json={"cents": cents})).status_code


async def until(http, order_id, state):
    async def reached():
        return (await http.get(f"/orders/{order_id}")).json()["state"] == state

    await eventually(reached, interval=0.05)


async def until_in_review(client, order_id):
    async def reached():
        for run in await client.list_runs(key=f"buyer of {order_id}"):
            tasks = await (await client.get_run("checkout", run.run_id)).tasks()
            return ("review", "deferred") in [(task.task_id, task.state) for task in tasks]

    await eventually(reached, interval=0.05)


async def test_orders_are_paid_reviewed_and_shipped_across_a_killed_service(postgres_db, tmp_path):
    async with asyncpg.create_pool(postgres_db, min_size=1) as pool:
        await pool.execute(re.search('"(CREATE TABLE .*)"', (SHOP / "README.md").read_text())[1])

    with Shop(postgres_db) as shop:
        async with shop.http() as http, Client(postgres_db, db_schema=SCHEMA) as client:
            for order_id, cents, paid in [
                ("small", 500, 500),
                ("short", 500, 499),
                ("large", 90_000, 90_000),
                ("refused", 90_000, 90_000),
            ]:
                assert [await place(http, order_id, cents) for _ in range(2)] == [204, 204]
                assert await pay(http, order_id, paid) == 204
            await until(http, "small", "shipped")
            await until(http, "short", "refused")
            await until_in_review(client, "large")
            await until_in_review(client, "refused")

            assert await place(http, "small", 501) == 409
            assert await place(http, "free", 0) == 422
            assert await place(http, "scheduled__1", 1) == 400  # Its row is rolled back.
            assert [await pay(http, name, 1) for name in ("free", "scheduled__1")] == [404, 404]

        shop.kill()
        arguments = "tokens", "create", "ada", "--role", "operator", "--db", postgres_db
        with runtime_command(*arguments, cwd=tmp_path, RUNTIME_DB_SCHEMA=SCHEMA) as made:
            assert made.process.wait() == 0
            [token] = [word for word in made.output.split() if word.startswith("rt_")]

    with Shop(postgres_db) as shop:
        async with shop.http() as http, Client(postgres_db, db_schema=SCHEMA) as client:
            assert "<html" in (await http.get("/runtime/")).text
            for order_id, state in [("large", "shipped"), ("refused", "refused")]:
                url = f"/runtime/api/v1/dags/checkout/runs/{order_id}/tasks/review/approval"
                decision = {"approved": state == "shipped"}
                assert (await http.post(url, json=decision)).status_code == 401
                signed = {"Authorization": f"Bearer {token}"}
                assert (await http.post(url, json=decision, headers=signed)).is_success
                await until(http, order_id, state)

            assert len(await client.list_runs()) == 4
            assert len(await (await client.get_run("checkout", "large")).attempts("reserve")) == 1
