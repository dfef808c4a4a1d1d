"""Reads of the lineage tables, as they stood at a step."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import Literal

from runtime.stores.queries.reader import Reader, Rows, fetch_in, select_in
from runtime.stores.tables.lineage import EDGE, ERA, EdgeRow, EraRow

End = Literal["up", "down"]

HELD = "opened <= ? AND (closed IS NULL OR closed > ?)"
OPEN = "closed IS NULL"
_IN_FORCE = (
    "shape IS NOT NULL AND step = "
    "(SELECT max(step) FROM lineage_era e WHERE e.dag_id = lineage_era.dag_id AND e.step <= ?)"
)


async def latest(db: Reader) -> tuple[int, int]:
    """The newest step and the newest rebuild. While both stay, so do all answers."""
    query = "SELECT (SELECT max(step) FROM lineage_era), (SELECT max(id) FROM lineage_rebuild)"
    ((step, rebuild),) = await db.fetch(query)
    return step or 0, rebuild or 0


async def step_at(db: Reader, moment: float) -> int:
    query = "SELECT step FROM lineage_era WHERE at <= ? ORDER BY step DESC LIMIT 1"
    return next((step for (step,) in await db.fetch(query, moment)), 0)


async def end_of_step(db: Reader, step: int) -> float | None:
    """The last moment at which it was the newest. None if it still is."""
    query = "SELECT at FROM lineage_era WHERE step > ? ORDER BY step LIMIT 1"
    return next((math.nextafter(at, 0) for (at,) in await db.fetch(query, step)), None)


async def last_step_of(db: Reader, dag_id: str, version: int, newest: int) -> int | None:
    """The last step at which a DAG stood at that version."""
    query = (
        "SELECT step, (SELECT min(step) FROM lineage_era n WHERE n.dag_id = e.dag_id "
        "AND n.step > e.step) FROM lineage_era e "
        "WHERE dag_id = ? AND version = ? AND shape IS NOT NULL ORDER BY step DESC LIMIT 1"
    )
    for _, following in await db.fetch(query, dag_id, version):
        return newest if following is None else int(following) - 1
    return None


async def eras_at(db: Reader, step: int, dag_ids: Sequence[str] | None = None) -> list[EraRow]:
    """Of the DAGs that were deployed then."""
    if dag_ids is None:
        return await db.select(ERA, f"WHERE {_IN_FORCE}", step)
    return await select_in(db, ERA, f"WHERE {_IN_FORCE} AND dag_id IN ...", dag_ids, step)


async def dags_in_project(db: Reader, step: int, project: str) -> list[str]:
    query = f"SELECT dag_id FROM lineage_era WHERE project = ? AND {_IN_FORCE}"
    return sorted(dag_id for (dag_id,) in await db.fetch(query, project, step))


async def last_projects(db: Reader, dag_ids: Sequence[str]) -> dict[str, str]:
    """Of those DAGs that have ever been deployed."""
    query = "SELECT dag_id, project FROM lineage_era WHERE dag_id IN ... ORDER BY step"
    return dict[str, str](await fetch_in(db, query, dag_ids))


async def ends_at(
    db: Reader, step: int, end: End, dag_ids: Sequence[str], assets: Sequence[str]
) -> Rows:
    """The upstream end, downstream end and kind of each edge with that end in these places."""
    select = f"SELECT up_dag, up_name, down_dag, down_name, kind FROM lineage WHERE {HELD} AND"
    rows = await fetch_in(db, f"{select} {end}_dag IN ...", dag_ids, step, step)
    of_assets = f"{select} {end}_dag = '' AND {end}_name IN ..."
    return rows + await fetch_in(db, of_assets, assets, step, step)


async def declared_by(db: Reader, dag_ids: Sequence[str], condition: str = OPEN) -> list[EdgeRow]:
    return await select_in(db, EDGE, f"WHERE dag_id IN ... AND {condition}", dag_ids)


async def observed_of(
    db: Reader, dag_id: str, task_ids: Sequence[str], detail: str
) -> list[EdgeRow]:
    clause = f"WHERE dag_id = ? AND detail = ? AND {OPEN} AND task_id IN ..."
    return await select_in(db, EDGE, clause, task_ids, dag_id, detail)


async def ending_at(db: Reader, uris: Sequence[str]) -> list[EdgeRow]:
    """The open edges that have one of these assets at either end."""
    clauses = (f"WHERE {end}_dag = '' AND {end}_name IN ... AND {OPEN}" for end in ("up", "down"))
    return [row for clause in list(clauses) for row in await select_in(db, EDGE, clause, uris)]


async def leading_from(db: Reader, dag_ids: Sequence[str]) -> list[EdgeRow]:
    """The open rows whose upstream end is in these DAGs."""
    return await select_in(db, EDGE, f"WHERE up_dag IN ... AND {OPEN}", dag_ids)


async def waits_on(db: Reader, dag_id: str) -> list[EdgeRow]:
    """The edges to tasks that nothing starts again by itself when this DAG runs again."""
    clause = f"WHERE up_dag = ? AND {OPEN} AND kind IN ('sensor', 'dependent', 'marker')"
    return await db.select(EDGE, clause, dag_id)


async def triggers_of(db: Reader, dag_id: str) -> list[EdgeRow]:
    """The edges from the tasks that start runs of this DAG."""
    return await db.select(EDGE, f"WHERE down_dag = ? AND {OPEN} AND kind = 'trigger'", dag_id)


async def dependents(db: Reader, dag_id: str) -> list[tuple[str, str]]:
    """The other DAGs, with their tasks, that wait for it, trigger it, or need its assets."""
    others = f"SELECT dag_id, task_id FROM lineage WHERE {OPEN} AND dag_id <> ? AND"
    outlets = f"FROM lineage o WHERE o.{OPEN} AND o.kind = 'outlet'"
    query = (
        f"{others} up_dag = ? UNION {others} down_dag = ? AND kind = 'trigger' "
        f"UNION {others} kind = 'schedule' AND up_dag = '' "
        f"AND up_name IN (SELECT o.down_name {outlets} AND o.dag_id = ?) AND NOT EXISTS "
        f"(SELECT 1 {outlets} AND o.down_dag = '' AND o.down_name = lineage.up_name "
        "AND o.dag_id <> ?)"
    )
    return sorted((row[0], row[1]) for row in await db.fetch(query, *[dag_id] * 7))


async def edges_at(db: Reader, step: int) -> list[EdgeRow]:
    return await db.select(EDGE, f"WHERE {HELD}", step, step)


async def dags_with_eras(db: Reader) -> list[str]:
    return sorted(key for (key,) in await db.fetch("SELECT DISTINCT dag_id FROM lineage_era"))


async def eras_after(db: Reader, step: int) -> Rows:
    query = "SELECT dag_id, step, project FROM lineage_era WHERE step > ? ORDER BY step"
    return await db.fetch(query, step)


async def versions_without_era(db: Reader) -> Rows:
    return await db.fetch(
        "SELECT dag_id, version, digest, created_at FROM dag_version v WHERE NOT EXISTS (SELECT 1 "
        "FROM lineage_era e WHERE e.dag_id = v.dag_id AND e.version = v.version "
        "AND e.digest = v.digest) ORDER BY dag_id, version"
    )


async def assets_named(
    db: Reader, step: int, dag_ids: Container[str], uris: Sequence[str]
) -> set[str]:
    """Those of the assets that one of these DAGs declared at that step."""
    read, made = await ends_at(db, step, "up", [], uris), await ends_at(db, step, "down", [], uris)
    return {row[1] for row in read if row[2] in dag_ids} | {
        row[3] for row in made if row[0] in dag_ids
    }
