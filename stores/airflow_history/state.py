"""Reads what Airflow has beside runs: its DAGs, who still works on them, assets and settings."""

from __future__ import annotations

import json
import zlib
from collections.abc import AsyncIterator, Sequence
from typing import Any

from msgspec import Struct

from runtime.stores.airflow_history.connections import Rows
from runtime.stores.airflow_history.schema import AirflowDatabase, moment

EVENTS_AT_ONCE = 2000

Aliases = dict[int, list[tuple[int, str]]]
"""By an event's id, the id and name of each alias that it was added to."""


class AirflowDag(Struct):
    """A row of `dag`."""

    dag_id: str
    is_paused: bool
    is_active: bool  # Its file is still there.
    parsed_at: float | None
    next_start: float | None  # The interval of the run that it would get next.
    next_end: float | None


class Heartbeat(Struct):
    """The latest sign of life of one of Airflow's processes."""

    at: float
    host: str


async def dags(db: AirflowDatabase) -> dict[str, AirflowDag]:
    is_active = "is_active" if db.has("dag", "is_active") else "NOT is_stale"
    rows = await db.fetch(
        f"SELECT dag_id, is_paused, {is_active}, last_parsed_time, "
        "next_dagrun_data_interval_start, next_dagrun_data_interval_end FROM dag"
    )
    return {
        row[0]: AirflowDag(row[0], bool(row[1]), bool(row[2]), *map(moment, row[3:]))
        for row in rows
    }


async def scheduler_heartbeat(db: AirflowDatabase) -> Heartbeat | None:
    """Of the schedulers that have not recorded their end."""
    rows = await db.fetch(
        "SELECT latest_heartbeat, hostname FROM job WHERE job_type = 'SchedulerJob' AND "
        "state = 'running' AND latest_heartbeat IS NOT NULL ORDER BY latest_heartbeat DESC LIMIT 1"
    )
    return Heartbeat(moment(rows[0][0]) or 0.0, rows[0][1] or "") if rows else None


async def task_heartbeats(db: AirflowDatabase) -> dict[str, float]:
    """By DAG, the latest of the tasks and Airflow 2's backfills that are said to be running."""
    if db.major == 3:
        query = (
            "SELECT t.dag_id, max(t.last_heartbeat_at) FROM task_instance t "
            f"WHERE t.state = 'running' AND {db.is_latest_try} GROUP BY t.dag_id"
        )
    else:
        query = (
            "SELECT dag_id, max(latest_heartbeat) FROM job WHERE state = 'running' "
            "AND job_type IN ('LocalTaskJob', 'BackfillJob') GROUP BY dag_id"
        )
    return {dag_id: moment(at) or 0.0 for dag_id, at in await db.fetch(query)}


async def serialized_dag(db: AirflowDatabase, dag_id: str) -> tuple[Any, dict[str, Any]] | None:
    """The newest version, as `AirflowRun.version` has it, and the DAG as Airflow stored it."""
    version = db.first_of("serialized_dag", "dag_version_id", "dag_hash")
    order = db.first_of("serialized_dag", "created_at", "last_updated")
    rows = await db.fetch(
        f"SELECT {version}, data, data_compressed FROM serialized_dag WHERE dag_id = ? "
        f"ORDER BY {order} DESC LIMIT 1",
        dag_id,
    )
    if not rows:
        return None
    key, data, compressed = rows[0]
    return key, json.loads(zlib.decompress(compressed) if compressed else data)["dag"]


def _events(db: AirflowDatabase) -> str:
    return f"{db.asset}_event e JOIN {db.asset} a ON a.id = e.{db.asset}_id"


async def asset_events(db: AirflowDatabase, *, after: int) -> AsyncIterator[Rows]:
    """Pages of id, time, URI, extra as JSON, the DAG, run, task and index that emitted it, and
    the partition's key and date."""
    partition = "NULL, NULL"
    if db.has("asset_event", "partition_key"):
        partition = (
            f"e.partition_key, (SELECT {db.first_of('dag_run', 'partition_date')} FROM dag_run r "
            "WHERE r.dag_id = e.source_dag_id AND r.run_id = e.source_run_id "
            "AND r.partition_key = e.partition_key)"
        )
    query = (
        "SELECT e.id, e.timestamp, a.uri, e.extra, e.source_dag_id, e.source_run_id, "
        f"e.source_task_id, e.source_map_index, {partition} FROM {_events(db)} WHERE e.id > ? "
        f"ORDER BY e.id LIMIT {EVENTS_AT_ONCE}"
    )
    while rows := await db.fetch(query, after):
        yield rows
        after = rows[-1][0]


async def aliases_of(db: AirflowDatabase, events: Sequence[int]) -> Aliases:
    found: Aliases = {}
    links = f"{db.asset}_alias_{db.asset}_event"
    if events and db.has(links):
        for event, key, name in await db.fetch(
            f"SELECT l.event_id, a.id, a.name FROM {links} l JOIN {db.asset}_alias a "
            "ON a.id = l.alias_id WHERE l.event_id BETWEEN ? AND ?",
            min(events),
            max(events),
        ):
            found.setdefault(event, []).append((key, name))
    return found


async def asset_states(db: AirflowDatabase) -> Rows:
    """URI, key, value as JSON, and when it was set."""
    if not db.has("asset_state_store"):
        return []
    return await db.fetch(
        'SELECT a.uri, s."key", s.value, s.updated_at FROM asset_state_store s '
        "JOIN asset a ON a.id = s.asset_id ORDER BY s.updated_at"
    )


async def pending_events(db: AirflowDatabase, dag_id: str) -> Rows:
    """The id, time, URI and name of the events that the DAG's next runs would consume."""
    asset = db.asset
    queue = f"{asset}_dag_run_queue"
    events = f"SELECT e.id, e.timestamp, a.uri, {db.asset_name} FROM {_events(db)}"
    select = f"{events} JOIN {queue} q"
    if db.has("partitioned_asset_key_log") and (
        of_partitions := await db.fetch(
            f"{events} WHERE e.id IN (SELECT k.asset_event_id FROM partitioned_asset_key_log k "
            "JOIN asset_partition_dag_run p ON p.id = k.asset_partition_dag_run_id "
            "WHERE p.target_dag_id = ? AND p.created_dag_run_id IS NULL)",
            dag_id,
        )
    ):
        return of_partitions
    if db.has(queue, "asset_event_id"):
        return await db.fetch(
            f"{select} ON q.asset_event_id = e.id WHERE q.target_dag_id = ?", dag_id
        )
    # Before 3.4 only the asset is queued. It stands for its events since the last such run.
    since = (
        f"SELECT max({db.first_of('dag_run', 'run_after', 'execution_date')}) FROM dag_run "
        "WHERE dag_id = ? AND run_type IN ('dataset_triggered', 'asset_triggered')"
    )
    latest = f"SELECT max(id) FROM {asset}_event WHERE {asset}_id = q.{asset}_id"
    return await db.fetch(
        f"{select} ON q.{asset}_id = a.id WHERE q.target_dag_id = ? "
        f"AND (({since}) IS NULL OR e.timestamp > ({since}) OR e.id = ({latest}))",
        *[dag_id] * 3,
    )


async def variables(db: AirflowDatabase) -> Rows:
    """Key, value, whether that is encrypted, and description."""
    return await db.fetch('SELECT "key", val, is_encrypted, description FROM variable')


async def connections(db: AirflowDatabase) -> Rows:
    """The fields of `ConnectionData`, then whether the password and the extra are encrypted."""
    return await db.fetch(
        'SELECT conn_id, conn_type, host, "schema", login, password, port, extra, description, '
        "is_encrypted, is_extra_encrypted FROM connection"
    )


async def pools(db: AirflowDatabase) -> Rows:
    return await db.fetch("SELECT pool, slots, include_deferred, description FROM slot_pool")


async def user_names(db: AirflowDatabase) -> dict[str, str]:
    rows: Sequence[Sequence[Any]] = ()
    if db.has("ab_user"):
        rows = await db.fetch("SELECT id, username FROM ab_user")
    return {str(key): name for key, name in rows}


async def log_templates(db: AirflowDatabase) -> dict[int, str]:
    """The names of log files. A run has the id of the one that was in force when it was made."""
    return {row[0]: row[1] for row in await db.fetch("SELECT id, filename FROM log_template")}
