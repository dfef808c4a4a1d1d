"""The shop example, as its README runs it: several uvicorn workers on one database."""

import os
import sys
from pathlib import Path

import httpx

from runtime import Client
from tests.support import eventually, free_port
from tests.support.services import Listener, runtime_command

SHOP = Path(__file__).parents[2] / "examples" / "shop"


class Shop(Listener):
    def __init__(self, db):
        self.port = free_port()
        arguments = "app:app", "--workers", 2, "--port", self.port
        environment = os.environ | {"RUNTIME_DB": db}
        super().__init__(sys.executable, "-m", "uvicorn", *arguments, cwd=SHOP, env=environment)

    def is_ready(self):
        return self.output.count("Application startup complete") == 2

    def http(self):
        return httpx.AsyncClient(base_url=f"http://127.0.0.1:{self.port}", timeout=60)


async def buy(http, order_id, cents, paid):
    for _ in range(2):
        placed = await http.put(f"/orders/{order_id}", json={"item": "piano", "cents": cents})
        assert placed.status_code == 200
    assert (await http.put(f"/orders/{order_id}/payment", json={"cents": paid})).is_success


async def until(http, order_id, step, state):
    async def reached():
        return (await http.get(f"/orders/{order_id}")).json()["steps"][step] == state

    await eventually(reached, interval=0.05)


async def test_orders_are_paid_reviewed_and_shipped_across_a_killed_service(db, tmp_path):
    with Shop(db) as shop:
        async with shop.http() as http:
            await buy(http, "small", 500, paid=500)
            await buy(http, "short", 500, paid=499)
            await buy(http, "large", 90_000, paid=90_000)
            await buy(http, "refused", 90_000, paid=90_000)
            await until(http, "small", "ship", "success")
            await until(http, "short", "ship", "upstream_failed")
            await until(http, "large", "review", "deferred")
            await until(http, "refused", "review", "deferred")

            for order_id, cents, status in [("small", 501, 409), ("free", 0, 400)]:
                wrong = await http.put(f"/orders/{order_id}", json={"item": "x", "cents": cents})
                assert wrong.status_code == status
            assert (await http.put("/orders/free/payment", json={"cents": 1})).status_code == 404

        shop.kill()
        with runtime_command(
            "tokens", "create", "ada", "--role", "operator", "--db", db, cwd=tmp_path
        ) as made:
            assert made.process.wait() == 0
            [token] = [word for word in made.output.split() if word.startswith("rt_")]

    with Shop(db) as shop:
        async with shop.http() as http, Client(db) as client:
            assert "<html" in (await http.get("/runtime/")).text
            for order_id, approved in [("large", True), ("refused", False)]:
                url = f"/runtime/api/v1/dags/order/runs/{order_id}/tasks/review/approval"
                decision = {"approved": approved}
                assert (await http.post(url, json=decision)).status_code == 401
                signed = {"Authorization": f"Bearer {token}"}
                assert (await http.post(url, json=decision, headers=signed)).is_success
                await (await client.get_run("order", order_id)).wait(timeout=30)

            assert (await http.get("/orders/large")).json()["parcel"] == "parcel-large"
            assert (await http.get("/orders/refused")).json()["steps"]["ship"] == "upstream_failed"
            large = await client.get_run("order", "large")
            assert len(await large.attempts("reserve")) == 1
            assert "Reserving piano" in await large.log("reserve")
