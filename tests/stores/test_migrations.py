"""Formats: a migrated database is the same as a fresh one, and a newer one is refused."""

import asyncio

import pytest

from runtime.stores import migration_progress, migrations
from runtime.stores.candidate import Candidate
from runtime.stores.care import migrate
from runtime.stores.errors import LeaseLost, StoreError
from runtime.stores.lease import Lease, standing
from runtime.stores.sqlite import connections
from runtime.stores.table import Index, Row, Table
from tests.released import stores
from tests.stores.rows import batch_of, xcom, xcoms
from tests.support import eventually
from tests.support.postgres import execute

SHAPES = {
    "sqlite": [
        'SELECT m.name, c.name, c.type, c."notnull", c.pk FROM sqlite_master m, '
        "pragma_table_info(m.name) c",
        "SELECT name, sql FROM sqlite_master WHERE type = 'index'",
        "SELECT name, sql LIKE '%WITHOUT ROWID' FROM sqlite_master WHERE type = 'table'",
    ],
    "postgresql": [
        "SELECT table_name, column_name, data_type, is_nullable, collation_name "
        "FROM information_schema.columns WHERE table_schema = current_schema()",
        "SELECT indexname, replace(indexdef, schemaname || '.', '') FROM pg_indexes "
        "WHERE schemaname = current_schema()",
    ],
}


class OldRow(Row):
    id: int


class NewRow(OldRow):
    note: str | None


OLD = Table("example", OldRow, ("id",))
NEW = Table("example", NewRow, ("id",), (Index("example_note", ("note",)),))


def add_note(dialect):
    return [dialect.add_column(NEW, "note"), dialect.create_index(NEW, NEW.indexes[0])]


@pytest.fixture
def assert_like_fresh(db, opened):
    kind = db.partition(":")[0]

    async def compare(store):
        fresh = await (opened(f"{db}.fresh") if kind == "sqlite" else opened(db, "fresh"))
        for query in SHAPES[kind]:
            assert set(await store.fetch(query)) == set(await fresh.fetch(query)) != set()

    return compare


@pytest.fixture
def release(monkeypatch):
    """Pretend to be a release with one more table and more migrations."""
    tables, steps = migrations.TABLES, migrations.MIGRATIONS

    def become(table, *more):
        monkeypatch.setattr(migrations, "TABLES", (*tables, table))
        monkeypatch.setattr(migrations, "MIGRATIONS", [*steps, *more])

    return become


@pytest.mark.parametrize("number", stores.FORMATS)
async def test_every_format_opens_as_the_current_one(db, opened, assert_like_fresh, number):
    stores.restore(number, db)
    assert await migrate(db) == (number, migrations.current_format())
    await assert_like_fresh(await opened(db))


async def test_a_migration_runs_once_and_keeps_the_rows(db, opened, release, assert_like_fresh):
    release(OLD)
    assert await migrate(db) == (None, migrations.current_format())
    await (await opened(db)).write(batch_of((OLD, OldRow(7))))
    release(NEW, add_note)
    store, *_ = await asyncio.gather(*(opened(db) for _ in range(4)))
    assert await store.select(NEW) == [NewRow(7, None)]
    await assert_like_fresh(store)


async def test_an_older_release_stops_leading_and_is_refused(place, opened, release):
    release(OLD)
    store = await opened(*place)
    lease = await Lease.acquire(store, "older", 600)
    release(NEW, add_note)
    await migrate(*place)
    release(OLD)
    with pytest.raises(LeaseLost):
        await lease.commit(batch_of(xcom("a")))
    for attempt in (lambda: Lease.acquire(store, "older", 600), lambda: opened(*place)):
        with pytest.raises(StoreError, match="Upgrade runtime"):
            await attempt()


async def test_a_migration_that_fails_changes_nothing(place, opened, release):
    release(OLD)
    await (await opened(*place)).write(batch_of(xcom("a")))
    release(NEW, add_note, lambda _: ["DELETE FROM xcom", "DROP TABLE nowhere"])
    with pytest.raises(StoreError, match="nowhere"):
        await migrate(*place)
    release(NEW, add_note)
    assert await xcoms(await opened(*place)) == {"a": b"v"}


async def test_an_older_standby_that_looked_before_the_migration_does_not_lead(db, opened, release):
    release(OLD)
    store = await opened(db)
    seen = await standing(store)
    release(NEW, add_note)
    await migrate(db)
    assert await Lease.take(store, "older", 600, seen=seen, term=seen.leader.term + 1) is None


async def test_nobody_leads_until_an_older_leader_has_noticed(db, opened, release):
    release(OLD)
    older = await Lease.acquire(await opened(db), "older", 600)
    release(NEW, add_note)
    newer = Candidate(await opened(db), "newer", 600)
    assert await newer.acquire() is None
    with pytest.raises(LeaseLost):
        await older.renew()
    await eventually(newer.acquire)


def endless(_):
    return ["WITH RECURSIVE n (i) AS (VALUES (1) UNION ALL SELECT i FROM n) SELECT max(i) FROM n"]


@pytest.fixture
def has_told(monkeypatch, caplog):
    monkeypatch.setattr(migration_progress, "INTERVAL", 0.02)
    return lambda text, times=1: eventually(lambda: caplog.text.count(text) >= times)


async def test_a_long_migration_tells_its_step_and_can_be_interrupted(
    db, opened, release, has_told, monkeypatch, caplog
):
    release(OLD)
    await (await opened(db)).write(batch_of(xcom("a")))
    release(NEW, add_note, lambda _: ["DELETE FROM xcom"], endless)
    first = asyncio.create_task(migrate(db))
    await has_told("step 5 of 6, WITH RECURSIVE n.")
    release(NEW, add_note)
    monkeypatch.setattr(connections, "BUSY_TIMEOUT", 0.01)
    second = asyncio.create_task(migrate(db))
    await has_told("waiting for another process", times=caplog.text.count("waiting") + 10)
    first.cancel()
    assert await second == (migrations.current_format() - 1, migrations.current_format())
    await asyncio.wait([first])
    assert await xcoms(await opened(db)) == {"a": b"v"}


async def test_a_migration_outlasts_the_servers_limit_on_statements(postgres_db, release):
    release(OLD)
    await migrate(postgres_db)
    release(NEW, lambda _: ["SELECT 1 / (current_setting('statement_timeout') = '0')::int"])
    await migrate(f"{postgres_db}?statement_timeout=60000")
    assert execute(postgres_db, migrations.READ_FORMAT)[0][0] == migrations.current_format()


async def test_a_migration_lets_an_older_process_finish_its_commit(postgres_db, opened, release):
    release(OLD)
    store = await opened(postgres_db)
    release(NEW, add_note, lambda _: ["ALTER TABLE xcom ADD COLUMN more text"])
    older = await store.server.open()
    await older.execute("BEGIN; SET LOCAL deadlock_timeout = '1h'; DELETE FROM xcom")
    migration = asyncio.create_task(migrate(postgres_db))
    await eventually(lambda: store.fetch("SELECT 1 FROM pg_locks WHERE NOT granted"))
    await older.execute("UPDATE lease SET tick = 7; COMMIT")
    await older.close()
    await migration
    assert await store.fetch("SELECT tick, format FROM lease, runtime_format") == [
        (7, migrations.current_format())
    ]
