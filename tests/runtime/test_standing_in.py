"""A client that applies its own commands, because nobody leads, keeps no scheduler out."""

import asyncio

from runtime import Client, Runtime
from runtime.sdk import DAG, EmptyOperator
from runtime.stores.lease import COMMANDS_ONLY_HOLDER, Lease


async def test_a_scheduler_takes_over_in_the_middle_of_a_clients_command(db, monkeypatch):
    with DAG("d") as dag:
        EmptyOperator(task_id="t")
    async with Runtime(db, [dag]):
        pass
    commit, stalled, go_on = Lease.commit, asyncio.Event(), asyncio.Event()

    async def stall_the_first(lease, batch):
        if not stalled.is_set():
            stalled.set()
            await go_on.wait()
        await commit(lease, batch)

    monkeypatch.setattr(Lease, "commit", stall_the_first)
    async with Client(db, lease_duration=600) as client:
        asking = asyncio.create_task(client.trigger("d"))
        await stalled.wait()
        assert (await client.leader()).holder == COMMANDS_ONLY_HOLDER
        async with Runtime(db, [dag]) as rt:
            is_leader = rt.is_leader
            go_on.set()
            assert is_leader
            assert (await (await asking).wait(timeout=60)).state == "success"
            assert len(await rt.list_runs()) == 1
