"""The events that partitioned DAGs have yet to map, and the keys that await their runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from runtime.stores.queries.reader import Reader, Rows, fetch_in, select_in
from runtime.stores.tables.partitions import (
    HELD,
    PARTITION_INPUT,
    PENDING_KEY,
    PartitionInputRow,
    PendingKeyRow,
)
from runtime.stores.tables.runs import LIVE

_OF_KEY = "i.dag_id = pending_key.dag_id AND i.key = pending_key.key"

IS_RUNNING = (
    "EXISTS (SELECT 1 FROM dag_run r WHERE r.dag_id = pending_key.dag_id "
    f"AND r.partition_key = pending_key.key AND {LIVE})"
)
"""The key has a run that has not ended."""

IS_IN_REPAIR = (
    "EXISTS (SELECT 1 FROM dag_run r JOIN repair_run p ON p.run = r.id "
    "WHERE r.dag_id = pending_key.dag_id AND r.partition_key = pending_key.key "
    "AND p.ended + 0 IS NULL)"
)
"""A repair will give the key's run its new inputs, once they have all come."""

IS_BEING_REMADE = (
    f"EXISTS (SELECT 1 FROM partition_input i JOIN asset_event e ON e.id = i.event WHERE {_OF_KEY} "
    "AND i.run IS NOT NULL AND e.dag_id <> i.dag_id AND ("
    "EXISTS (SELECT 1 FROM dag_run r WHERE r.dag_id = e.dag_id AND r.partition_key = i.source_key "
    f"AND r.{LIVE} AND NOT EXISTS (SELECT 1 FROM task_instance t WHERE t.run = r.id "
    "AND t.task_id = e.task_id AND t.map_index = e.map_index AND t.state = 'success')) "
    "OR EXISTS (SELECT 1 FROM pending_key p JOIN dag d ON d.dag_id = p.dag_id "
    "WHERE p.dag_id = e.dag_id AND p.key = i.source_key AND p.awaits IS NULL "
    "AND NOT d.paused AND NOT d.retired)))"
)
"""Another input of the key is about to be corrected too."""

IS_HALF_WRITTEN = (
    f"EXISTS (SELECT 1 FROM partition_input i JOIN asset_event e ON e.id = i.event WHERE {_OF_KEY} "
    "AND e.map_index >= 0 AND e.dag_id <> i.dag_id AND EXISTS (SELECT 1 FROM dag_run r "
    "JOIN expansion x ON x.run = r.id WHERE r.dag_id = e.dag_id AND r.run_id = e.run_id "
    f"AND r.partition_key = i.source_key AND r.{LIVE} AND x.task_id = e.task_id AND x.length > "
    "(SELECT count(*) FROM task_instance t WHERE t.run = r.id AND t.task_id = e.task_id "
    "AND t.state IN ('success', 'skipped', 'failed', 'upstream_failed', 'cancelled'))))"
)
"""A mapped task writes an input of the key, and some of its instances have yet to end."""

_MUST_WAIT = f"({IS_RUNNING} OR {IS_BEING_REMADE} OR {IS_HALF_WRITTEN} OR {IS_IN_REPAIR})"


async def unmapped_events(db: Reader, dag_id: str, limit: int) -> Rows:
    """Id, URI as the DAG spells it, key and date, oldest first."""
    return await db.fetch(
        "SELECT e.id, u.uri, e.partition_key, e.partition_date FROM asset_use u "
        "JOIN asset_event e ON e.id = u.event WHERE u.dag_id = ? AND u.run IS NULL "
        f"ORDER BY u.event LIMIT {limit}",
        dag_id,
    )


async def inputs_of(
    db: Reader, dag_id: str, keys: Sequence[str]
) -> dict[str, list[PartitionInputRow]]:
    found = defaultdict(list)
    for row in await select_in(
        db, PARTITION_INPUT, "WHERE dag_id = ? AND key IN ...", keys, dag_id
    ):
        found[row.key].append(row)
    return found


async def newer_events(db: Reader, dag_id: str, key: str) -> dict[int, int]:
    """By the event of a key's input, the newest of its partition, if that is another."""
    query = (
        "SELECT e.id, max(n.id) FROM partition_input i JOIN asset_event e ON e.id = i.event "
        "JOIN asset_event n ON n.uri = e.uri AND n.partition_key = e.partition_key AND n.id > e.id "
        "WHERE i.dag_id = ? AND i.key = ? GROUP BY 1"
    )
    return dict(await db.fetch(query, dag_id, key))


async def unnoted_inputs(db: Reader, dag_id: str) -> Rows:
    """The rows of `partition_input` that are missing for what a DAG's runs have consumed."""
    return await db.fetch(
        "SELECT r.dag_id, r.partition_key, u.uri, e.partition_key, max(e.id), "
        "max(r.partition_date), max(r.id) FROM dag_run r JOIN partition_use u ON u.run = r.id "
        "JOIN asset_event e ON e.id = u.event WHERE r.dag_id = ? AND e.partition_key IS NOT NULL "
        "AND NOT EXISTS (SELECT 1 FROM partition_input i WHERE i.dag_id = r.dag_id "
        "AND i.key = r.partition_key AND i.uri = u.uri AND i.source_key = e.partition_key) "
        "GROUP BY 1, 2, 3, 4",
        dag_id,
    )


async def due_keys(db: Reader, dag_id: str, limit: int) -> list[tuple[PendingKeyRow, bool]]:
    """The longest waiting first, each with whether other runs hold it."""
    query = (
        f"SELECT {', '.join(PENDING_KEY.columns)}, {_MUST_WAIT} FROM pending_key "
        f"WHERE dag_id = ? AND is_due = ? ORDER BY event, key LIMIT {limit}"
    )
    return [(PendingKeyRow(*row), is_held) for *row, is_held in await db.fetch(query, dag_id, True)]


async def incomplete_keys(db: Reader, dag_id: str, keys: Sequence[str]) -> set[str]:
    """Those that have news, and await more."""
    query = "SELECT key FROM pending_key WHERE dag_id = ? AND awaits IS NOT NULL AND key IN ..."
    return {key for (key,) in await fetch_in(db, query, keys, dag_id)}


async def count_held(db: Reader, dag_id: str) -> int:
    query = f"SELECT count(*) FROM pending_key WHERE dag_id = ? AND is_due = ? AND {HELD}"
    return int((await db.fetch(query, dag_id, False))[0][0])


async def freed_keys(db: Reader, dag_id: str, limit: int) -> list[PendingKeyRow]:
    """Those that were held, and need wait no longer."""
    clause = f"WHERE dag_id = ? AND is_due = ? AND {HELD} AND NOT {_MUST_WAIT} LIMIT {limit}"
    return await db.select(PENDING_KEY, clause, dag_id, False)


async def outdated_keys(db: Reader, dag_id: str, version: int, limit: int) -> list[PendingKeyRow]:
    """Those that an earlier version of the DAG mapped."""
    clause = f"WHERE dag_id = ? AND version < ? LIMIT {limit}"
    return await db.select(PENDING_KEY, clause, dag_id, version)


async def unconsumed_inputs(
    db: Reader, pending: PendingKeyRow, limit: int
) -> list[PartitionInputRow]:
    clause = f"WHERE dag_id = ? AND key = ? AND run IS NULL LIMIT {limit}"
    return await db.select(PARTITION_INPUT, clause, pending.dag_id, pending.key)
