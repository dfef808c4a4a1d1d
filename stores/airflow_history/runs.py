"""Reads Airflow's runs and all that belongs to them, in one form for every version."""

from __future__ import annotations

from array import array
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from typing import Any

from msgspec import Struct

from runtime.stores.airflow_history.connections import Rows
from runtime.stores.airflow_history.schema import AirflowDatabase, moment
from runtime.stores.dialect import marks

RUNS_AT_ONCE = 500


class AirflowRun(Struct):
    """A row of `dag_run`."""

    id: int
    run_id: str
    kind: str
    state: str
    conf: Any  # A pickle in Airflow 2, and JSON in 3.
    version: Any  # Equal for runs of one version of the DAG.
    log_template: int | None
    partition_key: str | None
    logical_date: float | None
    interval_start: float | None
    interval_end: float | None
    due_at: float | None
    queued_at: float | None
    started_at: float | None
    ended_at: float | None
    partition_date: float | None

    @property
    def is_live(self) -> bool:
        return self.state not in ("success", "failed")

    @property
    def run_after(self) -> float:
        is_of_tick = self.kind in ("scheduled", "backfill")
        moments = self.due_at, self.interval_end if is_of_tick else None, self.logical_date
        return next((each for each in moments if each is not None), self.queued_at or 0.0)


async def _runs(db: AirflowDatabase, clause: str, *args: Any) -> list[AirflowRun]:
    version = db.first_of("dag_run", "created_dag_version_id", "dag_hash")
    times = f"{db.date}, data_interval_start, data_interval_end, "
    times += f"{db.first_of('dag_run', 'run_after')}, queued_at, start_date, end_date"
    key, date = (db.first_of("dag_run", name) for name in ("partition_key", "partition_date"))
    columns = (
        f"id, run_id, run_type, state, conf, {version}, log_template_id, {key}, {times}, {date}"
    )
    rows = await db.fetch(f"SELECT {columns} FROM dag_run WHERE {clause}", *args)
    return [AirflowRun(*row[:8], *map(moment, row[8:])) for row in rows]


async def pages_of_runs(
    db: AirflowDatabase, dag_id: str, most: int | None = None
) -> AsyncIterator[list[AirflowRun]]:
    """All of a DAG's runs, or the `most` latest, from the one that was made last."""
    # Sorting them for each page would take time by the square of their number.
    ids, limit = array("q"), "" if most is None else f"LIMIT {most}"
    query = f"SELECT id FROM dag_run WHERE dag_id = ? ORDER BY id DESC {limit}"
    async for rows in db.chunks(query, dag_id):
        ids.extend(key for (key,) in rows)
    for start in range(0, len(ids), RUNS_AT_ONCE):
        part = ids[start : start + RUNS_AT_ONCE]
        yield await _runs(db, f"id IN ({marks(len(part))}) ORDER BY id DESC", *part)


async def latest_runs(
    db: AirflowDatabase, dag_id: str, kinds: Sequence[str], count: int
) -> list[AirflowRun]:
    """Those of some kinds with the latest logical dates, the latest first."""
    condition = f"dag_id = ? AND run_type IN ({marks(len(kinds))}) AND {db.date} IS NOT NULL"
    return await _runs(db, f"{condition} ORDER BY {db.date} DESC LIMIT {count}", dag_id, *kinds)


async def last_partition_due(db: AirflowDatabase, dag_id: str) -> float | None:
    """When the last scheduled run of a partition was due. Those have no logical date."""
    if not db.has("dag_run", "partition_key"):
        return None
    condition = "dag_id = ? AND run_type = 'scheduled' AND partition_key IS NOT NULL"
    [(due,)] = await db.fetch(f"SELECT max(run_after) FROM dag_run WHERE {condition}", dag_id)
    return moment(due)


def kinds_of_ticks(db: AirflowDatabase) -> list[str]:
    """The runs after which Airflow's schedule goes on."""
    return ["scheduled", "backfill"] if db.major == 2 else ["scheduled"]


async def last_dates(db: AirflowDatabase) -> dict[str, float]:
    """By DAG, the logical date of the last such run."""
    kinds = kinds_of_ticks(db)
    condition = f"run_type IN ({marks(len(kinds))}) AND {db.date} IS NOT NULL"
    query = f"SELECT dag_id, max({db.date}) FROM dag_run WHERE {condition} GROUP BY dag_id"
    return {row[0]: moment(row[1]) or 0.0 for row in await db.fetch(query, *kinds)}


async def count_runs(db: AirflowDatabase) -> dict[str, int]:
    return {
        row[0]: row[1]
        for row in await db.fetch("SELECT dag_id, count(*) FROM dag_run GROUP BY dag_id")
    }


class RunContents:
    """Owns the queries about some runs of one DAG. Each row begins with a run id.

    Tables without an index by run are reached through `task_instance`. SQLite keeps the order of
    a CROSS JOIN, and the others choose the same.
    """

    def __init__(self, db: AirflowDatabase, dag_id: str, runs: Sequence[AirflowRun]) -> None:
        self._db = db
        self._args = dag_id, *(run.run_id for run in runs)
        self._has_live = any(run.is_live for run in runs)
        self._ids = ", ".join(str(run.id) for run in runs)
        self._any_try = f"t.dag_id = ? AND t.run_id IN ({marks(len(runs))})"
        self._latest_try = f"{self._any_try} AND {db.is_latest_try}"
        self._name = f"t.run_id, t.task_id, {db.map_index}"
        self._same = (
            "x.dag_id = t.dag_id AND x.task_id = t.task_id AND x.run_id = t.run_id "
            f"AND x.map_index = {db.map_index}"
        )

    async def summaries(self) -> Rows:
        """How many task instances a run has, and then figures that change when one does."""
        return await self._db.fetch(
            "SELECT t.run_id, count(*), sum(t.try_number), sum(length(t.state)), max(t.end_date), "
            f"max(t.updated_at) FROM task_instance t WHERE {self._any_try} GROUP BY t.run_id",
            *self._args,
        )

    async def instances(self) -> Rows:
        """Task id, map index, state, try, `max_tries`, start, end and the index's label."""
        label = self._db.first_of("task_instance", "rendered_map_index")
        return await self._db.fetch(
            f"SELECT {self._name}, t.state, t.try_number, t.max_tries, t.start_date, t.end_date, "
            f"{label} FROM task_instance t WHERE {self._latest_try}",
            *self._args,
        )

    async def waits(self) -> Rows:
        """Of those that have deferred themselves in a run that goes on: task id, map index, the
        next method and its arguments, the deadline, and the trigger's class and arguments.
        """
        if not (self._has_live and self._db.has("task_instance", "next_method")):
            return []
        return await self._db.fetch(
            f"SELECT {self._name}, t.next_method, t.next_kwargs, t.trigger_timeout, x.classpath, "
            'x.kwargs FROM task_instance t LEFT JOIN "trigger" x ON x.id = t.trigger_id '
            f"WHERE {self._latest_try} AND (t.state = 'deferred' AND x.id IS NOT NULL OR "
            "t.state IN ('scheduled', 'queued', 'running') AND t.next_method IS NOT NULL)",
            *self._args,
        )

    async def earlier_tries(self) -> Rows:
        """Task id, map index, try, state, start and end, the earliest first.

        Before 2.10 only failures were kept, and without their numbers.
        """
        db = self._db
        if db.keeps_tries_as_instances:
            return await db.fetch(
                f"SELECT {self._name}, t.try_number, t.state, t.start_date, t.end_date "
                f"FROM task_instance t WHERE {self._any_try} AND t.working_set IS NOT TRUE",
                *self._args,
            )
        if db.has("task_instance_history"):
            columns = "x.try_number, x.state, x.start_date, x.end_date"
            return await db.fetch(self._joined(columns, "task_instance_history"), *self._args)
        query = self._joined("NULL, 'failed', x.start_date, x.end_date", "task_fail")
        return await db.fetch(f"{query} ORDER BY x.id", *self._args)

    def xcoms(self) -> AsyncGenerator[Rows]:
        """Task id, map index, key and value."""
        if self._db.keeps_tries_as_instances:
            return self._old_and_new('x."key", x.value', "xcom", 'n."key" = x."key"')
        columns = 'run_id, task_id, map_index, "key", value'
        return self._db.chunks(f"SELECT {columns} FROM xcom WHERE dag_run_id IN ({self._ids})")

    def rendered(self) -> AsyncGenerator[Rows]:
        """Task id, map index and the fields as JSON."""
        if self._db.keeps_tries_as_instances:
            return self._old_and_new("x.rendered_fields", "rtif", "1 = 1")
        query = self._joined("x.rendered_fields", "rendered_task_instance_fields")
        return self._db.chunks(query, *self._args)

    async def states(self) -> AsyncGenerator[Rows]:
        """Of the tasks' state stores: task id, map index, key, value, its time and its expiry."""
        if self._db.has("task_state_store", "dag_run_id"):
            index = self._db.first_of("task_state_store", "map_index", "region_index")
            async for rows in self._db.chunks(
                f'SELECT run_id, task_id, {index}, "key", value, updated_at, expires_at '
                f"FROM task_state_store WHERE dag_run_id IN ({self._ids})"
            ):
                yield rows

    async def notes(self) -> Rows:
        """Task id, map index, text, the user's id and the time. A run's note has no task id."""
        columns = "x.content, x.user_id, x.updated_at"
        of_runs = await self._db.fetch(
            f"SELECT r.run_id, '', -1, {columns} FROM dag_run r JOIN dag_run_note x "
            f"ON x.dag_run_id = r.id WHERE r.id IN ({self._ids})"
        )
        link = "x.ti_id = t.id" if self._db.has("task_instance_note", "ti_id") else None
        query = self._joined(columns, "task_instance_note", link)
        return [*of_runs, *await self._db.fetch(query, *self._args)]

    async def consumed_events(self) -> Rows:
        """The id, time and URI of each event that started a run."""
        asset = self._db.asset
        return await self._db.fetch(
            f"SELECT r.run_id, e.id, e.timestamp, a.uri, {self._db.asset_name} FROM dag_run r "
            f"JOIN dagrun_{asset}_event u ON u.dag_run_id = r.id "
            f"JOIN {asset}_event e ON e.id = u.event_id JOIN {asset} a ON a.id = e.{asset}_id "
            f"WHERE r.id IN ({self._ids})"
        )

    def _joined(self, columns: str, table: str, link: str | None = None) -> str:
        return (
            f"SELECT {self._name}, {columns} FROM task_instance t CROSS JOIN {table} x "
            f"WHERE {self._latest_try} AND {link or self._same}"
        )

    async def _old_and_new(self, columns: str, table: str, same_key: str) -> AsyncGenerator[Rows]:
        """Airflow 3.4 leaves what it was upgraded with in an old table, which the new one hides."""
        new = self._joined(columns, f"{table}_v2", "x.task_instance_id = t.id")
        old = self._joined(
            columns,
            f"legacy_task_data_owner o CROSS JOIN {table}_v1",
            "o.task_instance_id = t.id AND x.dag_id = o.dag_id AND x.task_id = o.task_id "
            "AND x.run_id = o.run_id AND x.map_index = o.map_index AND NOT EXISTS "
            f"(SELECT 1 FROM {table}_v2 n WHERE n.task_instance_id = t.id AND {same_key})",
        )
        for query in (old, new):
            async for rows in self._db.chunks(query, *self._args):
                yield rows
