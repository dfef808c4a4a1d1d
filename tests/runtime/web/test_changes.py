"""The stream of state changes, from a leader and from a process that only follows."""

import asyncio

from runtime import Client
from tests.runtime.web.support import KEY, PATIENCE, changes, connect, held, hosted, open_site
from tests.support import eventually


async def reaches(events, state):
    async with asyncio.timeout(PATIENCE):
        async for event in events:
            if {"dag_id": "held", "run_id": "r", "state": state} in event["runs"]:
                return event
    raise AssertionError("The stream ended.")


async def test_the_leader_names_what_changed_and_stops_looking_when_nobody_listens(sqlite_db):
    gate = asyncio.Event()
    async with open_site(sqlite_db, [held(gate)]) as site:
        before = list(site.rt.observers)
        async with changes(site.http) as one, changes(site.http) as two:
            await site.rt.trigger("held", run_id="r")
            assert (await reaches(one, "running"))["dags"] == ["held"]
            gate.set()
            await reaches(one, "success")
            await reaches(two, "success")
        async with asyncio.timeout(PATIENCE):
            while site.rt.observers != before:
                await asyncio.sleep(0.01)


async def test_a_follower_finds_changes_in_the_store(db):
    gate = asyncio.Event()
    async with (
        open_site(db, [held(gate)]) as site,
        Client(db) as client,
        hosted(client.asgi(auth=lambda request: ("viewer", "v"))) as url,
        connect(f"{url}/api/v1") as http,
        changes(http) as events,
    ):
        await site.rt.trigger("held", run_id="r")
        await reaches(events, "running")
        gate.set()
        await reaches(events, "success")


async def test_a_flood_of_changes_is_merged(site):
    async with changes(site.http) as events:
        await asyncio.gather(*(site.rt.trigger("daily") for _ in range(500)))
        async for event in events:
            assert len(event["runs"]) <= 200
            if event["everything"]:
                break
        assert event["dags"] == ["daily"]


async def test_a_stop_ends_open_streams(sqlite_db):
    async with connect("") as http:
        async with open_site(sqlite_db) as site:
            request = site.http.build_request("GET", "/changes")
            response = await http.send(request, stream=True)
        assert (await response.aread()).startswith(b"data: ")


async def test_the_leader_tells_of_variables_that_any_process_changes(db):
    async with (
        open_site(db, []) as site,
        Client(db, secret_key=KEY) as client,
        changes(site.http) as events,
    ):
        await site.get("/variables")  # As a page does, after the first event.
        for writer in (site.rt, client):
            await writer.set_variable("region", "north")
            assert not (await asyncio.wait_for(anext(events), PATIENCE))["runs"]


async def test_every_process_tells_the_queues_of_pools_and_names_a_missing_one(db):
    async with open_site(db, [held(asyncio.Event(), pool="gpu")]) as site, Client(db) as client:

        async def both_tell(load):
            here, there = await site.rt.pool_usage(), await client.pool_usage()
            loads = [(p.name, p.is_missing, p.used, p.queued) for p in there]
            return here == there and loads == [load]

        await site.rt.trigger("held")
        await eventually(lambda: both_tell(("gpu", True, 0, 3)))
        await site.rt.set_pool("gpu", 1)
        await eventually(lambda: both_tell(("gpu", False, 1, 2)))
