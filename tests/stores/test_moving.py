"""Backups, and the move from SQLite to PostgreSQL."""

import asyncio
import os

import pytest

from runtime.stores.care import backup, copy
from runtime.stores.errors import BatchRefused, StoreError
from runtime.stores.lease import Lease, leader
from runtime.stores.sqlite import database
from runtime.stores.tables.runs import RUN, TASK
from tests.stores.rows import batch_of, run_row, sample_rows, task_row, xcom, xcoms


@pytest.fixture
async def source(sqlite_db, opened):
    return await opened(sqlite_db)


async def test_a_backup_under_load_is_of_one_moment_and_can_be_led(source, opened, tmp_path):
    lease = await Lease.acquire(source, "leader", 600)
    path = tmp_path / "backups" / "it's Monday.db"

    async def commit(id):
        await lease.commit(batch_of((RUN, run_row(id)), (TASK, task_row(id))))

    await commit(0)
    await asyncio.gather(backup(source, path), *map(commit, range(1, 50)))
    assert os.listdir(path.parent) == [path.name]
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(StoreError, match="exists"):
        await backup(source, path)

    restored = await opened(f"sqlite:///{path}", create=False)
    runs = await restored.fetch("SELECT id FROM dag_run ORDER BY 1")
    assert runs == await restored.fetch("SELECT run FROM task_instance ORDER BY 1") != []
    assert await Lease.acquire(restored, "after the restore", 600)


@pytest.mark.parametrize("place", ["postgres", "pgbouncer"], indirect=True)
async def test_every_table_is_copied(source, store, monkeypatch):
    monkeypatch.setattr(database, "DUMP_PAGE_BYTES", 2000)
    rows = sample_rows(nulls=False)
    await source.write(batch_of(*rows.items(), *((TASK, task_row(run)) for run in range(99))))
    assert await copy(source, store) == {t.name: 100 if t is TASK else 1 for t in rows}
    for table in rows:
        assert await store.select(table, "ORDER BY 1") == await source.select(table, "ORDER BY 1")
    assert await leader(source) is None
    with pytest.raises(StoreError, match="is not empty"):
        await copy(source, store)


async def test_a_copy_that_fails_leaves_the_target_empty(source, postgres_db, opened):
    target = await opened(postgres_db)
    await source.write(batch_of((RUN, run_row(1)), xcom("NUL\0")))
    with pytest.raises(BatchRefused):
        await copy(source, target)
    assert (await target.select(RUN), await xcoms(target)) == ([], {})


async def test_what_cannot_be_moved_is_refused(source, postgres_db, opened, tmp_path):
    target = await opened(postgres_db)
    for led in (source, target):
        lease = await Lease.acquire(led, "leader", 600)
        with pytest.raises(StoreError, match=f"process {os.getpid()}.*Stop it"):
            await copy(source, target)
        await lease.release()
    with pytest.raises(StoreError, match="from SQLite to PostgreSQL"):
        await copy(target, source)
    with pytest.raises(StoreError, match="pg_dump"):
        await backup(target, tmp_path / "backup.db")
