"""Under load, no fault of a leader or of its database loses work or records an outcome twice.

Leases last ten minutes unless a test says otherwise, so a takeover shows that none was waited for.
"""

import asyncio
import contextlib
import os
import signal
import sqlite3

import asyncpg
import pytest

from runtime import Client, Runtime
from runtime.sdk import DAG, task
from tests.support import eventually
from tests.support.cluster import Cluster
from tests.support.node import DAYS, WIDTH
from tests.support.proxy import Proxy

pytestmark = pytest.mark.slow

SHORT_LEASE = 2.0
CONTESTED_LEASE = 9.0  # Beside a standby, a leader stops its tasks if a renewal is 3 s late.

on_sqlite = pytest.mark.parametrize("db", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("db", ["postgres"], indirect=True)


@pytest.fixture
async def cluster(db, tmp_path):
    cluster = Cluster(db, tmp_path)
    async with Client(db) as cluster.client, contextlib.aclosing(cluster):
        yield cluster


async def held_attempts(cluster):
    run = await cluster.client.get_run("pipeline", "held")
    return [attempt.state for attempt in await run.attempts("work", 0)]


async def committed_starts(cluster):
    tries = (
        "SELECT run_id, task_id, map_index, try_number "
        "FROM task_instance JOIN dag_run ON dag_run.id = run"
    )
    return set(await cluster.client.session.db.fetch(tries))


async def assert_taken_over_once(cluster):
    states = await held_attempts(cluster)
    assert (len(states), states.count("success"), states[-1]) == (2, 1, "success")


@contextlib.contextmanager
def outside_any_commit(url):
    """On SQLite a process that is frozen in mid-commit blocks every writer."""
    with contextlib.ExitStack() as stack:
        if url.startswith("sqlite"):
            raw = sqlite3.connect(url.removeprefix("sqlite:///"), timeout=60)
            stack.enter_context(contextlib.closing(raw)).execute("BEGIN IMMEDIATE")
        yield


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
async def test_a_leader_that_ends_is_replaced(cluster, how):
    first, second = await cluster.start(), await cluster.start()
    await cluster.hold_a_run(first)
    async with cluster.under_load():
        first.process.send_signal(how)
        await cluster.hold_a_run(second)
    await assert_taken_over_once(cluster)
    assert await first.process.wait() == (0 if how == signal.SIGTERM else -how)


@pytest.mark.parametrize("db", ["sqlite", "postgres", "pgbouncer"], indirect=True)
async def test_a_frozen_leader_that_wakes_after_the_takeover_changes_nothing(cluster):
    first = await cluster.start(CONTESTED_LEASE)
    await cluster.hold_a_run(first)
    second = await cluster.start()
    async with cluster.under_load():
        with outside_any_commit(cluster.url):
            first.process.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, first.pid, os.WSTOPPED | os.WNOWAIT)
        await cluster.hold_a_run(second)
        first.process.send_signal(signal.SIGCONT)
        await eventually(lambda: len(first.said("cancelled")) == WIDTH)
    await assert_taken_over_once(cluster)
    assert await cluster.leader() is second
    assert first.process.returncode is None


async def test_five_workers_make_one_run_a_tick_and_survive_the_loss_of_one(cluster):
    await asyncio.gather(*(cluster.start() for _ in range(5)))
    leader = await eventually(cluster.leader)

    async def days_are_done():
        return len(await cluster.client.list_runs("daily", state="success")) == DAYS

    await eventually(days_are_done)
    async with cluster.under_load():
        leader.process.kill()
        await leader.process.wait()
        await eventually(cluster.leader)
    assert len(await cluster.client.list_runs("daily")) == DAYS
    reports = [len(tries) for key, tries in cluster.starts().items() if key[1] == "report"]
    assert reports == [1] * DAYS


@on_sqlite
async def test_sqlite_is_never_locked_for_readers_or_a_second_writer(cluster):
    node = await cluster.start()

    async def trigger_many(lane):
        for number in range(10):
            cluster.runs.append(await cluster.client.trigger("pipeline", run_id=f"{lane}-{number}"))

    triggering = asyncio.gather(*map(trigger_many, range(8)))
    while not triggering.done():
        for view in await cluster.client.list_runs("pipeline", limit=5):
            assert await (await cluster.client.get_run("pipeline", view.run_id)).tasks()
    await triggering
    await cluster.verify()
    assert sum(start[1] != "report" for start in node.said("start")) == 80 * (WIDTH + 2)
    assert "locked" not in node.log


@on_sqlite
async def test_a_full_disk_stops_all_work_until_it_is_freed(cluster):
    node = await cluster.start()
    await cluster.hold_a_run(node)
    async with cluster.under_load():
        node.process.send_signal(signal.SIGUSR1)
        await eventually(lambda: "free space" in node.log)
        committed = await committed_starts(cluster)  # Some of these may yet have to begin.
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(cluster.client.trigger("pipeline"), 0.5)
        assert {tuple(start[:-1]) for start in node.said("start")} <= committed
        node.process.send_signal(signal.SIGUSR2)
    assert await held_attempts(cluster) == ["success"]


@on_postgres
async def test_a_leader_keeps_its_tasks_through_restarts_of_postgres(cluster, postgres_server):
    first, _ = await cluster.start(), await cluster.start()
    await cluster.hold_a_run(first)
    async with cluster.under_load():
        for _ in range(2):
            await asyncio.to_thread(postgres_server.restart)
            await cluster.progress()
    assert await cluster.leader() is first
    assert await held_attempts(cluster) == ["success"]


@on_postgres
async def test_postgres_restarts_while_a_successor_is_recovering(cluster, postgres_server):
    first, second = await cluster.start(), await cluster.start()
    await cluster.hold_a_run(first)
    obstacle = await asyncpg.connect(cluster.url)
    async with cluster.under_load():
        await obstacle.execute("BEGIN; LOCK pool")  # Only a recovery reads it.
        first.process.kill()

        async def second_is_recovering():
            waiting = await obstacle.fetch("SELECT FROM pg_locks WHERE NOT granted")
            return waiting and await cluster.leader()

        await eventually(second_is_recovering)
        await asyncio.to_thread(postgres_server.restart)
        await cluster.hold_a_run(second)
    obstacle.terminate()
    await assert_taken_over_once(cluster)


@on_postgres
async def test_a_leader_whose_connections_are_silently_dropped_carries_on(cluster):
    async with Proxy(cluster.url) as proxy:
        node = await cluster.start(SHORT_LEASE, proxy.url)
        await cluster.hold_a_run(node)
        async with cluster.under_load():
            proxy.freeze()
            await cluster.progress()
            proxy.thaw()  # What was thought lost arrives after all.
    assert (await held_attempts(cluster)).count("success") == 1


async def test_a_leader_with_a_blocked_loop_is_not_deposed(cluster):
    await cluster.start(lease=12.0)
    before = await cluster.client.leader()
    await cluster.start()
    run = await cluster.client.trigger("rude")
    assert (await run.wait(timeout=60)).state == "success"
    assert await cluster.client.leader() == before


def chain(bodies):
    with DAG("chain") as dag:

        @task
        async def add(number):
            bodies.append(number)
            return number + 1

        add.override(task_id="last")(add(add(0)))
    return dag


@pytest.mark.parametrize("moment", ["before", "after"])
async def test_a_fault_at_every_commit_repeats_nothing(db, faults, moment):
    bodies = []
    setattr(faults, moment, faults.once_per_batch())
    async with Runtime(db, [chain(bodies)]) as rt, Client(db) as client:
        for caller in (rt, client):
            run = await (await caller.trigger("chain")).wait(timeout=60)
            assert await run.xcom("last") == 3
            assert [attempt.state for attempt in await run.attempts("last")] == ["success"]
        assert len(await rt.list_runs("chain")) == 2
    assert bodies == [0, 1, 2] * 2
    assert faults.injected == faults.commits >= 8


@pytest.mark.parametrize("moment", ["before", "after"])
async def test_nothing_starts_or_is_acknowledged_until_its_commit_is_known(db, faults, moment):
    bodies = []
    async with Runtime(db, [chain(bodies)]) as rt:
        setattr(faults, moment, faults.unavailable())
        trigger = asyncio.create_task(rt.trigger("chain"))
        await eventually(lambda: faults.injected >= 3)
        assert (trigger.done(), bodies) == (False, [])
        faults.clear()
        assert await (await (await trigger).wait(timeout=60)).xcom("last") == 3
    assert bodies == [0, 1, 2]
