"""What every store does alike."""

import asyncio

import pytest

from runtime.stores.errors import BatchRefused, StoreError
from runtime.stores.table import Batch
from runtime.stores.tables.dags import POOL, PoolRow
from runtime.stores.tables.events import ASSET_USE, AssetUseRow
from runtime.stores.tables.runs import RUN, TASK, XCOM
from tests.stores.rows import batch_of, run_row, sample_rows, task_row, xcom, xcoms


async def test_rows_of_every_table_come_back_with_their_types(store):
    for nulls in (False, True):
        rows = sample_rows(nulls)
        await store.transact([("DELETE FROM command", ())])  # One with a reply is never replaced.
        await store.write(batch_of(*rows.items()))
        for table, row in rows.items():
            assert repr(await store.select(table)) == repr([row])


async def test_any_number_of_rows_is_put_and_replaced(store):
    for count in (1, 9, 255, 1000):
        rows = [task_row(1, map_index=index, state=str(count)) for index in range(count)]
        await store.write(batch_of(*((TASK, row) for row in rows)))
        assert await store.select(TASK, "ORDER BY map_index") == rows


async def test_a_row_is_replaced_whether_or_not_its_indexed_columns_change(store):
    await store.write(batch_of(*((RUN, run_row(id)) for id in (1, 2))))
    rows = [run_row(1, state="failed"), run_row(2, "other", logical_date=5.0), run_row(3)]
    await store.write(batch_of(*((RUN, row) for row in rows)))
    assert await store.select(RUN, "ORDER BY id") == rows


async def test_empty_and_large_values_are_kept(store):
    values = {"empty": b"", "large": bytes(range(256)) * 20_000}
    await store.write(batch_of(*(xcom(key, value) for key, value in values.items())))
    assert await xcoms(store) == values


async def test_deletions_come_before_the_rows_put(store):
    await store.write(batch_of(xcom("a"), xcom("b"), xcom("c", run=2)))
    batch = batch_of(xcom("a", b"new"), xcom("d"))
    batch.delete(XCOM, run=1)
    batch.delete(XCOM, run=1, task_id="t", map_index=-1)
    await store.write(batch)
    assert await xcoms(store) == {"a": b"new", "c": b"v", "d": b"v"}


async def test_a_deletion_frees_a_unique_name_for_the_same_batch(store):
    await store.write(batch_of((RUN, run_row(1, run_id="same"))))
    batch = batch_of((RUN, run_row(2, run_id="same")))
    batch.delete(RUN, id=1)
    await store.write(batch)
    assert await store.fetch("SELECT id FROM dag_run") == [(2,)]


async def test_a_deletion_matches_none_or_everything(store):
    uses = [AssetUseRow("d", event, "uri", run) for event, run in enumerate([None, 7, 8])]
    await store.write(batch_of(*((ASSET_USE, use) for use in uses)))
    batch = Batch()
    batch.delete(ASSET_USE, dag_id="d", run=None)
    batch.delete(ASSET_USE, dag_id="d", run=7)
    await store.write(batch)
    assert await store.select(ASSET_USE) == uses[2:]
    batch = Batch()
    batch.delete(ASSET_USE)
    await store.write(batch)
    assert await store.select(ASSET_USE) == []


@pytest.mark.parametrize(
    "bad", [{"run_id": "r1"}, {"version": 2**63}, {"state": None}, {"state": "\ud800"}], ids=ascii
)
async def test_a_refused_batch_writes_nothing(store, bad):
    await store.write(batch_of((RUN, run_row(1))))
    with pytest.raises(BatchRefused):
        await store.write(batch_of(xcom("a"), (RUN, run_row(2, **bad))))
    assert await xcoms(store) == {}
    assert await store.select(RUN) == [run_row(1)]


async def test_queries_mean_the_same(store):
    names = ["B", "a", "a%", "a?", "ab", "é"]
    await store.write(batch_of(*((POOL, PoolRow(name, 1)) for name in reversed(names))))

    async def found(clause, *args):
        return [pool.name for pool in await store.select(POOL, clause, *args)]

    assert await found("ORDER BY name") == names
    assert await found("WHERE name LIKE ? ESCAPE '\\'", "a\\%") == ["a%"]
    assert await found("WHERE name LIKE ?", "b") == []
    assert await found("WHERE name = 'a?' AND slots IN (?, ?)", 1, 2) == ["a?"]
    assert await found("WHERE (slots, name) > (?, ?) ORDER BY name LIMIT ?", 1, "a?", 1) == ["ab"]
    assert await found("WHERE include_deferred = ?", True) == []
    assert await store.one(POOL, "WHERE name = ?", "a") == PoolRow("a", 1)
    assert await store.one(POOL, "WHERE name = ?", "A") is None


async def test_a_transaction_counts_rows_and_is_all_or_nothing(store):
    await store.write(batch_of(xcom("a"), xcom("b")))
    update = ("UPDATE xcom SET value = ?", [b"new"])
    with pytest.raises(BatchRefused):
        await store.transact([update, ("UPDATE xcom SET key = ?", ["same"])])
    assert await xcoms(store) == {"a": b"v", "b": b"v"}
    assert await store.transact([update, ("DELETE FROM xcom WHERE key = ?", ["a"])]) == [2, 1]
    assert await xcoms(store) == {"b": b"new"}


async def test_a_cancelled_write_is_whole_or_absent(store):
    for run in range(12):
        rows = [(TASK, task_row(run, map_index=index)) for index in range(300)]
        writing = asyncio.create_task(store.write(batch_of(*rows)))
        await asyncio.sleep(run / 2000)
        writing.cancel()
        await asyncio.wait([writing])
    await store.write(batch_of(xcom("after")))
    assert set(await store.fetch("SELECT count(*) FROM task_instance GROUP BY run")) <= {(300,)}
    assert await xcoms(store) == {"after": b"v"}


async def test_many_callers_at_once(store):
    async def write_then_read(key):
        await store.write(batch_of(xcom(key)))
        return await store.fetch("SELECT key FROM xcom WHERE key = ?", key)

    keys = [str(number) for number in range(40)]
    assert await asyncio.gather(*map(write_then_read, keys)) == [[(key,)] for key in keys]


async def test_every_reader_of_hints_hears_of_each_write(store, other, monkeypatch):
    monkeypatch.setattr("runtime.stores.postgres.database.SLOW_POLL", 3600)
    seen = [asyncio.Queue(), asyncio.Queue()]

    async def follow(queue):
        async for _ in store.hints():
            queue.put_nowait(await xcoms(store))

    readers = [asyncio.create_task(follow(queue)) for queue in seen]
    async with asyncio.timeout(30):
        for key in "abc":
            await other.write(batch_of(xcom(key), notify=True))
            for queue in seen:
                while key not in await queue.get():
                    pass
        await store.close()
        await asyncio.wait(readers)
    assert all(isinstance(reader.exception(), StoreError | None) for reader in readers)


async def test_bad_sql_and_use_after_closing_are_store_errors(store):
    with pytest.raises(StoreError, match="nowhere"):
        await store.fetch("SELECT 1 FROM nowhere")
    assert await store.fetch("SELECT count(*) FROM xcom") == [(0,)]
    await store.close()
    with pytest.raises(StoreError, match="closed"):
        await xcoms(store)
    with pytest.raises(StoreError, match="closed"):
        await store.write(batch_of(xcom("a")))
