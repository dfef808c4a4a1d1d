"""A call takes effect once, whatever becomes of the leader, the command or its reply."""

import asyncio
from functools import partial

import pytest

from runtime import Client, Runtime
from runtime.commands.revisions import ABSENT
from runtime.errors import Changed
from runtime.sdk import DAG, SignalSensor
from runtime.stores.errors import LeaseLost, StoreUnavailable
from runtime.stores.tables.commands import COMMAND
from runtime.stores.tables.events import ASSET_EVENT
from tests.support import eventually


def commands(caller):
    return caller.session.db.select(COMMAND)


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("is_local", [True, False], ids=["local", "remote"])
async def test_a_call_is_applied_once_across_a_takeover(db, faults, moment, is_local):
    def depose(batch):
        if ASSET_EVENT in batch.puts:
            faults.clear()
            raise LeaseLost("An injected takeover.")

    async with Runtime(db) as rt, Client(db) as client:
        term = (await rt.leader()).term
        setattr(faults, moment, depose)
        event = await (rt if is_local else client).emit_asset_event("orders", {"n": 1})
        assert list(await rt.list_asset_events("orders")) == [event]
        await eventually(lambda: rt.is_leader)
        assert (await rt.leader()).term > term


async def test_a_write_that_arrives_late_does_not_repeat_its_command(db, monkeypatch):
    async with Runtime(db) as rt, Client(db) as client:
        write, held_up = client.session.db.write, []

        async def hold_up_the_first(batch):
            if not held_up:
                held_up.append(batch)
                raise StoreUnavailable("An injected silence.")
            await write(batch)

        monkeypatch.setattr(client.session.db, "write", hold_up_the_first)
        await client.emit_asset_event("orders")
        await client.set_pool("between", 1)
        await write(held_up[0])
        await client.set_pool("after", 1)
        assert len(await rt.list_asset_events("orders")) == 1


async def test_a_command_that_the_database_loses_is_sent_again(db, monkeypatch):
    async with Runtime(db) as rt, Client(db) as client:

        async def lose(batch):
            monkeypatch.undo()

        monkeypatch.setattr(client.session.db, "write", lose)
        await asyncio.wait_for(client.emit_asset_event("orders"), 30)
        assert len(await rt.list_asset_events("orders")) == 1


async def test_stored_replies_do_not_pile_up(sqlite_db):
    async with Runtime(sqlite_db) as rt:
        for number in range(20):
            await rt.set_pool("pool", number)
        assert len(await commands(rt)) == 1


async def test_an_event_that_is_asked_for_again_under_its_request_id_is_recorded_once(db):
    async with Runtime(db) as rt, Client(db) as client:

        def record(caller, number=1, request_id="a"):
            return caller.emit_asset_event("orders", {"n": number}, request_id=request_id)

        first, meanwhile = await asyncio.wait_for(asyncio.gather(record(rt), record(rt)), 30)
        await client.set_pool("between", 1)
        assert first == meanwhile == await record(client) == await record(rt)
        assert list(await rt.list_asset_events("orders")) == [first]
        await record(rt, number=2)
        await record(rt, request_id="b")
        assert len(await rt.list_asset_events("orders")) == 3


async def test_a_signal_or_a_backfill_that_is_confirmed_again_is_refused(db):
    with DAG("d", schedule="@daily", is_paused_upon_creation=True) as dag:
        SignalSensor(task_id="wait", name="never")
    async with Runtime(db, [dag]) as rt:
        backfill = partial(rt.backfill, "d", "2020-01-01", "2020-01-02", redo="all")
        shown = await backfill(dry_run=True)
        for confirm in (
            partial(rt.signal, "go", revision=ABSENT),
            partial(backfill, revision=shown.revision),
        ):
            await confirm()
            with pytest.raises(Changed):
                await confirm()
        assert len(await rt.list_backfills()) == len(await rt.list_signals()) == 1
