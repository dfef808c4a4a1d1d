"""The same answers through the command, the API and the metrics, and for older histories."""

import asyncio
import json

import pytest

from runtime import Client, Runtime
from runtime.cli import main
from runtime.engine import tallier
from runtime.sdk import DAG, durable, task
from runtime.stores.tables.tallies import RUN_TALLY, UNTALLIED
from runtime.testing import VirtualClock
from tests.runtime.history.known import LAST_DAY, PATTERN, etl, make_history
from tests.runtime.web.support import connect, open_site
from tests.runtime.web.test_monitoring import samples, scrape
from tests.support import eventually

pytestmark = pytest.mark.anyio


async def test_the_command_prints_each_answer(sqlite_db, capsys):
    async def lines(*words):
        capsys.readouterr()
        assert await asyncio.to_thread(main, ["history", *words, "--db", sqlite_db]) == 0
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    await make_history(sqlite_db)
    until = "--until", LAST_DAY
    assert (await lines("slowest", *until))[1] == "etl load 0:01:12 10 0:12:00"
    assert (await lines("retried", "etl", *until))[1:] == ["etl check 5 10 25.0 s"]
    assert (await lines("slower", "--days", "2", *until))[1:] == ["etl load 0:01:00 0:02:00 2"]
    assert (await lines("failures", *until))[:3] == [
        PATTERN,
        "5 failures in 1 task",
        "5 in etl.check; the latest: check of day10",
    ]
    assert (await lines("task", "etl", "load"))[2].endswith("0:02:00 15.0 s 1 0 version 2")
    assert (await lines("path", "etl", "day1"))[2].endswith("waiting 15.0 s, running 0:01:00")
    assert (await lines("calendar", "etl", *until))[6] == "2030-03-06 1 failed"
    [text] = await lines("slowest", "--limit", "1", "--json", *until)
    assert json.loads(text)["items"][0]["mean_seconds"] == 72


async def test_the_last_success_is_known_after_a_restart_whether_counted_or_not(db):
    clock, name = await make_history(db), ("last_success_timestamp_seconds", "etl")
    async with open_site(db, [etl(is_slower=True), DAG("new")], clock=clock) as site:
        ended_at = (await site.rt.get_run("etl", "day10")).details.ended_at.timestamp()
        found = samples(await scrape(site))
        assert (found[name], found[name[0], "new"]) == (ended_at, 0)
        assert (await site.get("/history/slowest", until=LAST_DAY))["total"] == 4
        assert samples(await scrape(site))[name] == ended_at

        token = await site.rt.create_token("ann", "viewer", projects=["finance"])
        async with connect(site.url, token) as http:
            assert name not in samples((await http.get("/metrics")).raise_for_status().text)


@pytest.mark.parametrize("key", [None, "customer"])
async def test_a_pool_tells_how_long_its_tasks_wait(sqlite_db, key):
    with DAG("flow") as dag:

        @task(pool="narrow")
        async def nap(number):
            await durable.sleep(100)

        nap.expand(number=[1, 2, 3])

    async def waits():
        found = samples(await scrape(site))
        names = "pool_wait_seconds_sum", "pool_longest_wait_seconds"
        return [found[name, "narrow"] for name in names]

    async with open_site(sqlite_db, [dag], clock=(clock := VirtualClock())) as site:
        await site.rt.set_pool("narrow", 1, include_deferred=True)
        await site.rt.trigger("flow", key=key)
        await clock.advance(150)
        assert await waits() == [100, 150]
        await clock.advance(500)
        assert await waits() == [300, 0]


async def test_the_leader_counts_without_being_asked(sqlite_db, monkeypatch):
    monkeypatch.setattr(tallier, "QUIET", 0.01)
    async with Runtime(sqlite_db, [DAG("empty")]) as rt, Client(sqlite_db) as client:
        db = client.session.db
        for count in (1, 2):
            await (await rt.trigger("empty")).wait(60)

            async def is_counted(count=count):
                return len(await db.select(RUN_TALLY)) == count

            await eventually(is_counted)
        assert await db.select(UNTALLIED) == []
