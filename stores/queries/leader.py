"""What the leader reads to recover and to apply commands, and the rows that it tidies away."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence

from runtime.stores.database import Database
from runtime.stores.queries.reader import Reader, Rows, Where, fetch_in
from runtime.stores.tables.commands import COMMAND, CommandRow
from runtime.stores.tables.events import (
    ASSET_EVENT,
    ASSET_USE,
    AssetEventRow,
    AssetUseRow,
)
from runtime.stores.tables.runs import CALLBACK, LIVE, OF_A_TICK, RUN, CallbackRow, RunRow

KEYS = (
    "SELECT max(id) FROM dag_run",
    "SELECT max(id) / 1000 FROM audit",
    "SELECT max(id) FROM asset_event",
    "SELECT max(id) FROM callback",
    "SELECT max(id) FROM backfill",
    "SELECT max(position) FROM task_log",
    "SELECT max(high) FROM log_block",
    "SELECT max(step) FROM lineage_era",
)

USES = "(SELECT run, event, uri FROM asset_use UNION ALL SELECT run, event, uri FROM partition_use)"
"""Which run consumed which event, with or without partitions."""

# Airflow has one run for a logical date, so any of its runs takes the tick of its date.
_ADOPTED = (
    "EXISTS (SELECT 1 FROM adopted a "
    "WHERE a.dag_id = r.dag_id AND a.kind = 'run' AND a.name = r.run_id)"
)


async def highest_key(db: Reader) -> int:
    [keys] = await db.fetch("SELECT " + ", ".join(f"({query})" for query in KEYS))
    return int(max(key or 0 for key in keys))


async def live_runs(db: Reader, *, backfill: int | None = None) -> list[RunRow]:
    where = Where(backfill=backfill).add(LIVE)
    return await db.select(RUN, f"{where} ORDER BY id", *where.args)


async def live_run_pages(db: Reader) -> AsyncIterator[list[RunRow]]:
    after = -1
    while page := await db.select(RUN, f"WHERE {LIVE} AND id > ? ORDER BY id LIMIT 500", after):
        after = page[-1].id
        yield page


async def any_live_run(db: Reader, dag_id: str) -> RunRow | None:
    return await db.one(RUN, f"WHERE {LIVE} AND dag_id = ? LIMIT 1", dag_id)


async def latest_run_ids(db: Reader) -> dict[str, str]:
    """For each DAG, the run of its schedule's latest tick."""
    query = (
        "SELECT dag_id, (SELECT run_id FROM dag_run r WHERE r.dag_id = d.dag_id "
        f"AND logical_date = last_start AND {OF_A_TICK}) FROM dag d WHERE last_start IS NOT NULL"
    )
    return dict[str, str](await db.fetch(query))


async def last_run_due(db: Reader, dag_id: str, now: float) -> RunRow | None:
    due = "dag_id = ? AND kind = 'scheduled' AND run_after <= ?"
    return await db.one(RUN, f"WHERE {due} ORDER BY logical_date DESC LIMIT 1", dag_id, now)


async def backfilled_ahead(db: Reader) -> Rows:
    """Id and latest tick of each DAG that has a run for a later tick."""
    latest = f"SELECT max(logical_date) FROM dag_run r WHERE r.dag_id = d.dag_id AND {OF_A_TICK}"
    ahead = f"coalesce(last_start, -1e18) < ({latest})"
    from_airflow = (
        "next_run_after IS NOT NULL AND EXISTS (SELECT 1 FROM adopted a "
        "WHERE a.dag_id = d.dag_id AND a.kind = 'dag') AND EXISTS (SELECT 1 FROM dag_run r "
        f"WHERE r.dag_id = d.dag_id AND logical_date > coalesce(last_start, -1e18) AND {_ADOPTED})"
    )
    return await db.fetch(f"SELECT dag_id, last_start FROM dag d WHERE {ahead} OR ({from_airflow})")


async def partitions_ahead(db: Reader) -> Rows:
    """DAG id and tick of each partition that a backfill took before its schedule came to it."""
    return await db.fetch(
        "SELECT d.dag_id, r.run_after FROM dag d JOIN dag_run r ON r.dag_id = d.dag_id "
        "WHERE d.partitions = 'cron' AND r.kind = 'backfill' "
        "AND r.run_after > coalesce(d.last_start, -1e18)"
    )


async def dates_taken(db: Reader, dag_id: str, *, after: float | None) -> set[float]:
    """The later dates of a DAG's schedule that have their runs already."""
    later = "SELECT logical_date FROM dag_run r WHERE dag_id = ? AND logical_date > ?"
    dates = f"{later} AND ({OF_A_TICK} OR {_ADOPTED})"
    return {date for (date,) in await db.fetch(dates, dag_id, -1e18 if after is None else after)}


async def dropped_tries(db: Reader, run: int) -> Rows:
    """Task id, map index and highest try of the instances that have attempts but no row."""
    return await db.fetch(
        "SELECT task_id, map_index, max(try_number) FROM attempt a WHERE run = ? AND NOT EXISTS "
        "(SELECT 1 FROM task_instance t WHERE t.run = a.run AND t.task_id = a.task_id "
        "AND t.map_index = a.map_index) GROUP BY 1, 2",
        run,
    )


async def callbacks_of(db: Reader, dag_id: str) -> list[CallbackRow]:
    of_dag = "WHERE (SELECT dag_id FROM dag_run WHERE dag_run.id = callback.run) = ?"
    return await db.select(CALLBACK, of_dag, dag_id)


async def unconsumed_events(db: Reader, dag_id: str | None = None) -> list[AssetUseRow]:
    """A DAG with partitions reads its own, a page at a time."""
    where = Where(dag_id=dag_id).add("run IS NULL")
    where.add("dag_id NOT IN (SELECT dag_id FROM dag WHERE partitions = 'assets')")
    return await db.select(ASSET_USE, f"{where} ORDER BY event", *where.args)


async def asset_events(
    db: Reader, uri: str, partition_key: str | None, since: float | None, until: float | None
) -> list[AssetEventRow]:
    where = Where(uri=uri, partition_key=partition_key).add("at >= ?", since).add("at <= ?", until)
    return await db.select(ASSET_EVENT, f"{where} ORDER BY id", *where.args)


async def consumed_events(db: Reader, run: int) -> list[tuple[str, AssetEventRow]]:
    """Those that started the run, each with its asset as the run's DAG spells it."""
    columns = ", ".join(f"e.{name}" for name in ASSET_EVENT.columns)
    uses = f"{USES} u JOIN asset_event e ON e.id = u.event WHERE u.run = ? ORDER BY e.id"
    rows = await db.fetch(f"SELECT u.uri, {columns} FROM {uses}", run)
    return [(uri, AssetEventRow(*row)) for uri, *row in rows]


async def unanswered_commands(db: Reader) -> list[CommandRow]:
    return await db.select(COMMAND, "WHERE reply IS NULL ORDER BY at")


async def replies_to(db: Reader, ids: Sequence[str]) -> dict[str, bytes | None]:
    """A command that is not stored is left out, and one that is not answered has None."""
    query = "SELECT id, reply FROM command WHERE id IN ..."
    return dict[str, bytes | None](await fetch_in(db, query, ids))


async def has_standby(db: Reader) -> bool:
    return bool(await db.fetch("SELECT 1 FROM standby LIMIT 1"))


async def forget_standbys(db: Database, *, before_term: int) -> None:
    await db.transact([("DELETE FROM standby WHERE term < ?", [before_term])])


async def forget_replies(db: Database, *, before: float) -> None:
    await db.transact([("DELETE FROM command WHERE reply IS NOT NULL AND at < ?", [before])])
