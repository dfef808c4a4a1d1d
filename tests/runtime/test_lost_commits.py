"""The database goes back in time under a leader, as in a failover to a replica that is behind."""

import asyncio

import pytest

from runtime import Client, Runtime
from runtime.errors import NotFound
from runtime.operations.run import Run
from runtime.sdk import DAG, SignalSensor, dag, task
from runtime.stores.database import connect
from runtime.stores.dialect import listed, marks
from runtime.stores.tables import TABLES
from tests.runtime.engine.helpers import Gate, reaches
from tests.support import eventually


class Replica:
    """Holds the database as it was at `fall_behind`, and puts that in its place at `promote`."""

    def __init__(self, store):
        self._store = store

    async def fall_behind(self):
        read = self._store.select
        self._rows = {table: await read(table) for table in TABLES}

    async def promote(self):
        statements = []
        for table, rows in self._rows.items():
            names = table.columns
            insert = f"INSERT INTO {table.name} ({listed(names)}) VALUES ({marks(len(names))})"
            statements.append((f"DELETE FROM {table.name}", ()))
            statements += [(insert, [getattr(row, name) for name in names]) for row in rows]
        await self._store.transact(statements)


@pytest.fixture
async def replica(db):
    store = await connect(db)
    yield Replica(store)
    await store.close()


def pay(gate, booked):
    with DAG("pay") as payment:

        @task
        async def amount():
            return list(range(5000))  # Too large for the leader to remember.

        @task
        async def book(ti=None):
            await gate()
            booked.append(await asyncio.to_thread(ti.xcom_pull, "amount"))

        SignalSensor(task_id="start", name="start") >> amount() >> book()
    return payment


async def test_a_leader_recovers_from_what_is_stored_when_commits_are_lost(db, replica, caplog):
    gate, booked = Gate(), []
    async with Runtime(db, pay(gate, booked), shutdown_grace=0) as rt:
        run = await rt.trigger("pay")
        await reaches(run, "start", "deferred")
        await replica.fall_behind()
        await rt.signal("start")
        await gate.holds(1)
        await replica.promote()
        gate.open()  # The task reads before the leader has had cause to notice.
        await eventually(lambda: "has lost the last" in caplog.text)
        assert (booked, (await run.task("start")).state) == ([], "deferred")
        await rt.signal("start")
        await run.result(timeout=30)
    assert booked == [list(range(5000))]
    assert {r.levelname for r in caplog.records if "has lost" in r.getMessage()} == {"CRITICAL"}


async def test_an_idle_leader_notices_and_a_wait_for_a_lost_run_ends(db, replica):
    async with Runtime(db, pay(Gate(), []), lease_duration=0.4) as rt, Client(db) as client:
        await replica.fall_behind()
        run = await rt.trigger("pay")
        await reaches(run, "start", "deferred")
        elsewhere = await client.get_run("pay", run.run_id)
        waits = [asyncio.create_task(each.wait(timeout=30)) for each in (run, elsewhere)]
        await replica.promote()
        for wait in waits:
            with pytest.raises(NotFound, match="has lost it"):
                await wait


async def test_a_term_that_was_lost_is_not_used_again(db, replica):
    await replica.fall_behind()
    async with Runtime(db, pay(Gate(), [])) as rt:
        lost = (await rt.leader()).term
        await replica.promote()
        await rt.set_pool("after", 1)
        assert (await rt.leader()).term > lost
        await eventually(rt.list_dags)  # The deploy was lost too.


async def test_a_result_that_is_lost_just_after_the_run_ended_is_not_none(db, replica, monkeypatch):
    @dag
    def numbers():
        return task(lambda: list(range(5000)), task_id="count")()

    read = Run.xcom

    async def fail_over_then_read(*arguments):
        await replica.promote()
        return await read(*arguments)

    async with Runtime(db, numbers()) as rt:
        await replica.fall_behind()
        monkeypatch.setattr(Run, "xcom", fail_over_then_read)
        with pytest.raises(NotFound):
            await (await rt.trigger("numbers")).result(timeout=30)
