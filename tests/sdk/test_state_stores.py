"""The state stores of tasks and assets: what outlasts a retry, a clear and a cleaning."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from runtime import Client, Runtime
from runtime.sdk import DAG, Asset, AssetAlias, AssetWatcher, task, task_group
from runtime.testing import sandbox
from runtime.triggers import BaseEventTrigger, TriggerEvent

ORDERS, PRICES = Asset("orders", "s3://lake/orders"), Asset("s3://lake/prices")


async def result(rt, run_id, dag_id="d"):
    run = await (await rt.trigger(dag_id, run_id=run_id)).wait(30)
    assert run.state == "success", run.details.error
    return await run.xcom("t")


async def again(rt, run_id):
    await rt.clear("d", run_id)
    return await result(rt, run_id)


async def test_state_outlasts_retries_and_clears_and_is_each_instances_own(db):
    with DAG("d") as dag:

        @task(retries=1, retry_delay=0)
        async def t(number, task_state_store):  # It blocks the loop, and still gets its answers.
            seen = task_state_store.get("seen", [])
            task_state_store.set("seen", [*seen, number])
            assert seen
            return seen

        t.expand(number=[1, 2])
    async with Runtime(db, [dag]) as rt:
        assert await result(rt, "r") == [[1], [2]]
        assert await again(rt, "r") == [[1, 1], [2, 2]]
        assert await result(rt, "other") == [[1], [2]]


@pytest.mark.parametrize("in_group", [False, True])
async def test_an_item_of_a_new_list_does_not_get_the_state_of_another(sqlite_db, in_group):
    files = ["a", "b"]

    @task
    async def listed():
        return files

    @task
    async def job(file, task_state_store):
        if await task_state_store.aget("job") is None:
            await task_state_store.aset("job", f"{file} of {len(files)}")
        return await task_state_store.aget("job")

    @task
    async def t(jobs):
        return list(jobs)

    @task_group
    def each(file):
        return job(file)

    with DAG("d") as dag:
        t((each if in_group else job).expand(file=listed()))
    async with Runtime(sqlite_db, [dag]) as rt:
        assert await result(rt, "r") == ["a of 2", "b of 2"]
        files.insert(0, "new")
        await rt.clear("d", "r", "each.job" if in_group else "job", downstream=True)
        assert await result(rt, "r") == ["a of 2", "b of 2"]
        assert await again(rt, "r") == ["new of 3", "a of 3", "b of 3"]


async def test_keys_are_deleted_and_bad_ones_are_refused():
    with DAG("d") as dag:

        @task
        async def t(**context):
            store = context["task_state_store"]
            for key, value in [("k", None), ("", 1), ("a\0", 1), (5, 1)]:
                with pytest.raises(ValueError, match="state"):
                    await store.aset(key, value)
            for key in "abc":
                await store.aset(key, 0)
            await store.adelete("a")
            before = [await store.aget(key, "gone") for key in "ab"]
            await store.aclear()
            return [*before, await store.aget("c"), "asset_state_store" in context]

        t()
    async with sandbox(dag) as rt:
        assert await result(rt, "r") == ["gone", 0, None, False]


def counting(**assets):
    with DAG("d") as dag:

        @task(**assets)
        async def t(task_state_store, asset_state_store):
            found = [await task_state_store.aget(key) for key in ("expired", "kept")]
            await task_state_store.aset("expired", 1, retention=timedelta(days=-2))
            await task_state_store.aset("kept", 2, retention=timedelta(days=2))
            await asset_state_store.aset(
                "runs", await asset_state_store[ORDERS].aget("runs", 0) + 1
            )
            return [*found, await asset_state_store.aget("runs")]

        t()
    return dag


async def test_cleaning_takes_expired_state_and_that_of_assets_which_no_dag_names(db):
    async with Runtime(db, [counting(inlets=[ORDERS])]) as rt:
        assert await result(rt, "r") == [None, None, 1]
        assert await again(rt, "r") == [1, 2, 2]  # As in Airflow, expiry is only for cleaning.
        assert await rt.clean(datetime.now(UTC), tables=["state"]) == {"step": 1}
        assert await again(rt, "r") == [None, 2, 3]
        assert await result(rt, "next") == [None, None, 4]
    async with Client(db) as client:
        await client.delete_dag("d")
        assert await client.clean(datetime.now(UTC), tables=["state"]) == {"step": 1}
        assert await client.session.db.fetch("SELECT * FROM step") == []


async def test_a_task_has_the_state_of_its_own_assets_and_of_its_aliases():
    alias = AssetAlias("latest")
    with DAG("d") as dag:

        @task(outlets=[alias, ORDERS])
        def first(outlet_events, asset_state_store):
            outlet_events[alias].add(ORDERS)
            asset_state_store.set("cursor", 7)
            with pytest.raises(KeyError, match="inlets or outlets"):
                asset_state_store[PRICES]

        @task(inlets=[alias, PRICES])
        def t(asset_state_store):
            with pytest.raises(ValueError, match="has 2 assets"):
                asset_state_store.get("cursor")
            return [asset_state_store[each].get("cursor") for each in (ORDERS, PRICES)]

        first() >> t()
    async with sandbox(dag) as rt:
        assert await result(rt, "r") == [7, None]


CURSORS = asyncio.Queue()


class Cursor(BaseEventTrigger):
    def serialize(self):
        return f"{__name__}.Cursor", {}

    async def run(self):
        cursor = await self.asset_state_store.aget("cursor", 0)
        await self.asset_state_store.aset("cursor", cursor + 1)
        CURSORS.put_nowait(cursor)
        await asyncio.Event().wait()
        yield TriggerEvent()


async def test_a_watcher_keeps_its_cursor_across_a_restart(sqlite_db):
    with DAG("d", schedule=Asset("queue", watchers=[AssetWatcher("w", Cursor())])) as dag:
        task(lambda: None, task_id="t")()
    for expected in (0, 1):
        async with Runtime(sqlite_db, [dag]):
            assert await asyncio.wait_for(CURSORS.get(), 30) == expected
