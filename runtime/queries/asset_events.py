"""Reads asset events, each with the runs that it started."""

from __future__ import annotations

from collections.abc import Sequence

from runtime.principal import Scope
from runtime.queries.hidden import hidden_among
from runtime.queries.records import AssetEventView, RunName, shown, when
from runtime.sdk.support.uris import normal_uri
from runtime.stores.queries.leader import USES
from runtime.stores.queries.lineage import OPEN
from runtime.stores.queries.reader import Reader, Where, fetch_in
from runtime.stores.queries.scopes import within
from runtime.stores.tables.events import ASSET_EVENT, AssetEventRow


def seen_events(where: Where, scope: Scope) -> Where:
    """Keep to those that the scope's DAGs made, and those of the assets that they name."""
    if scope.is_everything:
        return where
    seen, args = within(scope)
    own = f"FROM lineage WHERE {OPEN} AND {seen}"
    named = f"SELECT up_name {own} AND up_dag = '' UNION SELECT down_name {own} AND down_dag = ''"
    return where.add(f"({seen} OR uri IN ({named}))", *args * 3)


async def naming_dags(db: Reader, uri: str) -> list[tuple[str, str]]:
    """Each DAG that declares the asset, with the kind of edge."""
    own = f"SELECT dag_id, kind FROM lineage WHERE {OPEN}"
    return await db.fetch(
        f"{own} AND up_dag = '' AND up_name = ? UNION {own} AND down_dag = '' AND down_name = ?",
        *(uri, uri),
    )


async def as_declared(db: Reader, uri: str) -> str:
    """A URI as it is written in an Airflow file stands for the normal form that it was given."""
    if not (isinstance(uri, str) and uri.isprintable()) or (normal := normal_uri(uri)) == uri:
        return uri
    return normal if await naming_dags(db, normal) and not await naming_dags(db, uri) else uri


async def newest(
    db: Reader,
    scope: Scope,
    limit: int,
    before: int | None,
    *,
    uri: str | None,
    started: int | None,
) -> list[AssetEventRow]:
    """`started` is the key of a run that they started."""
    where = Where(uri=uri).add("id < ?", before)
    where.add(f"id IN (SELECT event FROM {USES} u WHERE run = ?)", started)
    if started is None:
        seen_events(where, scope)
    return await where.first(db, ASSET_EVENT, limit, by="id DESC")


async def views(
    db: Reader, scope: Scope, rows: Sequence[AssetEventRow]
) -> dict[int, AssetEventView]:
    """By the event's id. One that a hidden DAG made has only its asset and its time."""
    hidden = await hidden_among(db, scope, (row.dag_id for row in rows))
    found = {row.id: _anonymous(row) if row.dag_id in hidden else _view(row) for row in rows}
    uses = f"SELECT u.event, r.dag_id, r.run_id FROM {USES} u JOIN dag_run r ON r.id = u.run"
    query = f"{uses} WHERE u.event IN ... ORDER BY r.id"
    started = await fetch_in(db, query, list(found))
    hidden = await hidden_among(db, scope, (row[1] for row in started))
    for event, dag_id, run_id in started:
        if dag_id not in hidden:
            found[event].started.append(RunName(dag_id, run_id))
    return found


def _anonymous(row: AssetEventRow) -> AssetEventView:
    return AssetEventView(row.uri, {}, when(row.at), None, None, None)


def _view(row: AssetEventRow) -> AssetEventView:
    by = row.dag_id, row.run_id, row.task_id
    return AssetEventView(
        row.uri, shown(row.extra), when(row.at), *by, partition_key=row.partition_key
    )
