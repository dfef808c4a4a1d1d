"""What a caller asks after it has committed a trigger comes after that trigger."""

import asyncio

import pytest

from runtime import Client, Conflict, NotFound, RunFailed, Runtime
from runtime.engine.inbox import CommandInbox
from runtime.sdk import DAG, SignalSensor, dag
from tests.runtime.test_in_transaction import checkout, with_asyncpg

pytestmark = pytest.mark.anyio


@pytest.fixture
def late_hints(monkeypatch):
    """The leader never hears of a commit. Behind PgBouncer it does only at its next poll."""
    monkeypatch.setattr(CommandInbox, "listen", lambda _: asyncio.Event().wait())


async def committed(rt, dag_id, **options):
    async with with_asyncpg(rt.settings.db) as connection:
        return await rt.trigger(dag_id, connection=connection, **options)


async def test_the_leaders_own_calls_do_not_overtake_a_commit(postgres_db, late_hints):
    with DAG("d", on_key_conflict="replace") as built:
        SignalSensor(task_id="wait", name="never")
    async with Runtime(postgres_db, [built]) as rt:
        run = await committed(rt, "d")
        await run.cancel()
        assert (await run.wait(60)).state == "cancelled"

        older = await committed(rt, "d", key="a")
        newer = await rt.trigger("d", key="a")
        assert newer.run_id in (await older.wait(60)).details.error

        await committed(rt, "d", run_id="r", conf={"n": 1})
        with pytest.raises(Conflict, match="another conf"):
            await rt.trigger("d", run_id="r", conf={"n": 2})


async def test_a_committed_run_is_found_before_a_scheduler_has_made_it(postgres_db):
    async with Runtime(postgres_db, [checkout([])]):
        pass
    async with Client(postgres_db) as client:
        async with with_asyncpg(postgres_db) as connection:
            await client.trigger("checkout", run_id="r", conf={"order": 7}, connection=connection)
            with pytest.raises(NotFound):
                await client.get_run("checkout", "r")
        run = await client.get_run("checkout", "r")
        assert (run.state, run.conf) == ("queued", {"order": 7})
        assert "for a scheduler" in await run.why()
        async with Runtime(postgres_db, [checkout([])]):
            assert await run.result(60) == 7


async def test_a_committed_trigger_that_can_start_no_run_is_on_record(postgres_db):
    async with Runtime(postgres_db, [checkout([])]) as rt:
        async with with_asyncpg(postgres_db) as connection:
            run = await rt.trigger("checkout", run_id="r", connection=connection)
            await rt.delete_dag("checkout")
        with pytest.raises(NotFound, match="checkout"):
            await run.wait(60)
        entry = (await rt.list_audit())[0]
        assert (entry.action, entry.run_id) == ("refuse trigger", "r")


async def test_a_param_that_is_renamed_before_the_commit_does_not_get_its_default(postgres_db):
    @dag(dag_id="d")
    def before(to: str = ""):
        SignalSensor(task_id="wait", name="never")

    @dag(dag_id="d")
    def after(recipient: str = "everybody"):
        SignalSensor(task_id="wait", name="never")

    async with Runtime(postgres_db, before()) as rt:
        async with with_asyncpg(postgres_db) as connection:
            run = await rt.trigger("d", conf={"to": "ann"}, connection=connection)
            await rt.deploy(after())
        with pytest.raises(RunFailed, match="lacks 'recipient'"):
            await run.result(60)
