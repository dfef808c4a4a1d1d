"""Runs, task instances and asset events by any of their fields, in any order, with their count.

These may read many rows. The pages use `listings`, where an index answers each query.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeVar

from msgspec import Struct, msgpack

from runtime.principal import Scope
from runtime.queries import asset_events
from runtime.queries.hidden import without_hidden_parents
from runtime.queries.records import AssetEventView, RunView, TaskView
from runtime.sdk.spec import DagSpec, TaskSpec
from runtime.sdk.workloads import Source
from runtime.states import NONE
from runtime.stores.dialect import marks
from runtime.stores.queries.leader import USES
from runtime.stores.queries.reader import Reader, Where, rows_among
from runtime.stores.queries.scopes import within
from runtime.stores.table import R, Table
from runtime.stores.tables.events import ASSET_EVENT
from runtime.stores.tables.runs import EXPANSION, RUN, TASK, RunRow

if TYPE_CHECKING:
    from runtime.session.session import Session

T = TypeVar("T")

RUNS_AT_ONCE = 100
RUN_FIELDS = {
    **{name: name for name in ("id", "dag_id", "run_id", "state", "kind", "version")},
    **{name: name for name in ("logical_date", "run_after", "started_at", "ended_at")},
    **{name: name for name in ("created_at", "interval_start", "interval_end")},
    **{name: name for name in ("partition_key", "partition_date")},
    "duration": "(ended_at - started_at)",
    "updated_at": "coalesce(ended_at, started_at, created_at)",
}
TASK_FIELDS = {
    **{name: f"t.{name}" for name in ("task_id", "state", "started_at", "ended_at")},
    "duration": "(t.ended_at - t.started_at)",
}
EVENT_FIELDS = {
    name: name for name in ("id", "uri", "at", "dag_id", "run_id", "task_id", "map_index")
}


class Condition(NamedTuple):
    """A test of one field. `in` and `like` take a list, of which one must fit."""

    field: str
    test: Literal["in", "like", "<", "<=", ">", ">="]
    value: Any


class Order(NamedTuple):
    """A field to sort by. Where it has no value, that counts as the greatest."""

    field: str
    is_descending: bool = False


class Counted(Struct, Generic[T]):
    """Part of a listing, and how long the whole is."""

    items: list[T]
    total: int


class FoundTask(NamedTuple):
    """A task instance, with its run and its definition in that run's version."""

    run: RunView
    dag: DagSpec
    spec: TaskSpec
    view: TaskView


class FoundEvent(NamedTuple):
    """An asset's event, with its number and the map index of the task that made it."""

    id: int
    map_index: int
    view: AssetEventView


async def runs(
    db: Reader,
    scope: Scope,
    conditions: Sequence[Condition],
    order: Sequence[Order],
    offset: int,
    limit: int,
) -> Counted[RunView]:
    where = _where(conditions, RUN_FIELDS).within(scope)
    found = await _counted(db, RUN, where, _sorting(order, RUN_FIELDS), offset, limit)
    rows = await without_hidden_parents(db, scope, found.items)
    return Counted([RunView.of(row) for row in rows], found.total)


async def events(
    db: Reader,
    scope: Scope,
    conditions: Sequence[Condition],
    order: Sequence[Order],
    offset: int,
    limit: int,
) -> Counted[FoundEvent]:
    """The field `started` is the key of a run that the event started."""
    where = _where([each for each in conditions if each.field != "started"], EVENT_FIELDS)
    for run in (each.value[0] for each in conditions if each.field == "started"):
        where.add(f"id IN (SELECT event FROM {USES} u WHERE run = ?)", run)
    asked = {each.field for each in conditions} | {each.field for each in order}
    if asked - {"id", "uri", "at", "started"} and not scope.is_everything:
        # Or a filter or an order would tell what a hidden DAG's events do not show.
        seen, args = within(scope)
        where.add(f"(dag_id IS NULL OR {seen})", *args)
    if "started" not in asked:
        asset_events.seen_events(where, scope)
    found = await _counted(db, ASSET_EVENT, where, _sorting(order, EVENT_FIELDS), offset, limit)
    views = await asset_events.views(db, scope, found.items)
    indexes = {row.id: row.map_index if views[row.id].task_id else -1 for row in found.items}
    return Counted([FoundEvent(key, at, views[key]) for key, at in indexes.items()], found.total)


async def tasks(
    session: Session, scope: Scope, of_runs: Sequence[Condition], with_task: Sequence[Condition]
) -> AsyncIterator[FoundTask]:
    """Every instance of the runs that fit, also those that have no row yet."""
    after = -1
    while True:
        where = _where(of_runs, RUN_FIELDS).add("id > ?", after).within(scope)
        if with_task:
            own = _where(with_task, TASK_FIELDS).add("t.run = dag_run.id")
            where.add(f"EXISTS (SELECT 1 FROM task_instance t {own})", *own.args)
        rows = await where.first(session.db, RUN, RUNS_AT_ONCE, by="id")
        rows = await without_hidden_parents(session.db, scope, rows)
        async for found in _instances(session, rows):
            yield found
        if len(rows) < RUNS_AT_ONCE:
            return
        after = rows[-1].id


async def airflow_version(db: Reader) -> int | None:
    """The Airflow that the deployed files were loaded as, if any was told."""
    newest = "dag_version v JOIN dag d ON d.dag_id = v.dag_id AND d.version = v.version"
    sources = await db.fetch(f"SELECT v.source FROM {newest} WHERE NOT d.retired ORDER BY d.dag_id")
    versions = (msgpack.decode(source, type=Source).airflow for (source,) in sources)
    return next(filter(None, versions), None)


async def _instances(session: Session, rows: list[RunRow]) -> AsyncIterator[FoundTask]:
    keys = [row.id for row in rows]
    stored = {
        (task.run, task.task_id, task.map_index): task
        for task in await rows_among(session.db, TASK, "run", keys)
    }
    lengths: dict[int, dict[str, int]] = defaultdict(dict)
    for expansion in await rows_among(session.db, EXPANSION, "run", keys):
        lengths[expansion.run][expansion.task_id] = expansion.length
    names = {(row.dag_id, row.version) for row in rows}
    specs = {name: await session.spec(*name) for name in names}
    for row in rows:
        run, dag = RunView.of(row), specs[row.dag_id, row.version]
        for spec in dag.tasks:
            length = lengths[row.id].get(spec.task_id)
            for index in range(length) if length else (-1,):
                task = stored.get((row.id, spec.task_id, index))
                view = TaskView.of(task) if task else TaskView(spec.task_id, index, NONE)
                yield FoundTask(run, dag, spec, view)


def _where(conditions: Sequence[Condition], fields: dict[str, str]) -> Where:
    where = Where()
    for field, test, value in conditions:
        column = fields[field]
        if test == "in":
            where.add(f"{column} IN ({marks(len(value))})" if value else "1 = 0", *value)
        elif test == "like":
            likes = [f"lower({column}) LIKE lower(?) ESCAPE '!'" for _ in value]
            where.add(f"({' OR '.join(likes)})", *(text.replace("!", "!!") for text in value))
        else:
            where.add(
                f"{column} {test} ?", value.timestamp() if isinstance(value, datetime) else value
            )
    return where


def _sorting(order: Sequence[Order], fields: dict[str, str]) -> str:
    ways = {False: "ASC NULLS LAST", True: "DESC NULLS FIRST"}
    last = "id DESC" if order and order[0].is_descending else "id"
    return ", ".join([*(f"{fields[field]} {ways[way]}" for field, way in order), last])


async def _counted(
    db: Reader, table: Table[R], where: Where, by: str, offset: int, limit: int
) -> Counted[R]:
    [(total,)] = await db.fetch(f"SELECT count(*) FROM {table.name} {where}", *where.args)
    clause = f"{where} ORDER BY {by} LIMIT ? OFFSET ?"
    return Counted(await db.select(table, clause, *where.args, limit, offset), total)
