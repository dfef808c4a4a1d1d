"""Derives the lineage rows again from the stored versions, a few DAGs to a transaction."""

from __future__ import annotations

import asyncio
from bisect import bisect_left
from collections import defaultdict
from math import inf

from msgspec import msgpack
from msgspec.structs import replace

from runtime.lineage.edges import OBSERVED, Edge, changed_rows, derive
from runtime.lineage.records import Rebuilt
from runtime.lineage.sql_prefetch import tables_in
from runtime.stores.database import Database
from runtime.stores.queries import lineage as stored
from runtime.stores.queries.dags import find_dag, find_version, spec_of
from runtime.stores.queries.lineage import dags_with_eras, eras_after, versions_without_era
from runtime.stores.queries.reader import rows_among
from runtime.stores.table import Batch
from runtime.stores.tables.dags import VERSION, VersionRow
from runtime.stores.tables.lineage import (
    EDGE,
    ERA,
    OWED,
    REBUILD,
    EdgeRow,
    EraRow,
    RebuildRow,
    Shape,
)

DAGS_AT_ONCE = 50

Versions = dict[tuple[int, str], VersionRow]
"""By number and digest, since a DAG that is deleted and comes back counts from 1 again."""


async def rebuild(db: Database, now: float) -> Rebuilt:
    await _restore_eras(db, now)
    history, total = _History(), Rebuilt()
    dag_ids = await dags_with_eras(db)
    for start in range(0, len(dag_ids), DAGS_AT_ONCE):
        part = dag_ids[start : start + DAGS_AT_ONCE]
        while not await _rebuild_some(db, part, history, total, now):
            pass  # One of them was deployed meanwhile.
    done = Batch()
    done.delete(REBUILD, id=OWED)
    await db.write(done)
    return total


class _History:
    """The projects that each DAG has been in, by step."""

    def __init__(self) -> None:
        self._eras: dict[str, list[tuple[int, str]]] = defaultdict(list)
        self._step = -1

    async def catch_up(self, db: Database) -> set[str]:
        """Return the DAGs that have changed since the last call."""
        rows = await eras_after(db, self._step)
        for dag_id, self._step, project in rows:
            self._eras[dag_id].append((self._step, project))
        return {row[0] for row in rows}

    def up_project(self, row: EdgeRow) -> str | None:
        eras = self._eras.get(row.up_dag, [])
        count = bisect_left(eras, row.closed or inf, key=lambda era: era[0])
        return eras[count - 1][1] if count else None


async def _rebuild_some(
    db: Database, dag_ids: list[str], history: _History, total: Rebuilt, now: float
) -> bool:
    await history.catch_up(db)
    eras, versions, rows = defaultdict(list), defaultdict[str, Versions](dict), defaultdict(list)
    for era in await rows_among(db, ERA, "dag_id", dag_ids, "step"):
        eras[era.dag_id].append(era)
    for version in await rows_among(db, VERSION, "dag_id", dag_ids):
        versions[version.dag_id][version.version, version.digest] = version
    for row in await rows_among(db, EDGE, "dag_id", dag_ids, "opened", "position"):
        rows[row.dag_id].append(row)
    batch, counts, involved = Batch(), Rebuilt(len(dag_ids)), set(dag_ids)
    for dag_id in dag_ids:
        before = eras[dag_id], rows[dag_id]
        after = await _replay(*before, versions[dag_id], history, counts)
        involved.update(row.up_dag for row in after[1])
        if after != before:
            counts.changed_dags += 1
            batch.delete(EDGE, dag_id=dag_id)
            for era in after[0]:
                batch.put(ERA, era)
            for row in after[1]:
                batch.put(EDGE, row)
        await asyncio.sleep(0)
    if batch:
        await _write(db, batch, now)
    if not (await history.catch_up(db)).isdisjoint(involved):
        return False
    for field in Rebuilt.__struct_fields__:
        setattr(total, field, getattr(total, field) + getattr(counts, field))
    return True


async def _replay(
    eras: list[EraRow], old: list[EdgeRow], versions: Versions, history: _History, counts: Rebuilt
) -> tuple[list[EraRow], list[EdgeRow]]:
    """One DAG's eras and rows, as storing its versions one after another would leave them."""
    observed = [row for row in old if row.detail == OBSERVED]  # No version could bring them back.
    old = [row for row in old if row.detail != OBSERVED]
    replayed, rows = [], dict[tuple[int, int], EdgeRow]()
    for era in eras:
        edges, version = set[Edge](), versions.get((era.version, era.digest))
        if era.shape is not None and version:
            spec = spec_of(version)
            shape, edges = derive(spec, await tables_in([spec]))
            era = replace(era, shape=msgpack.encode(shape))
            counts.versions += 1
        elif era.shape is not None:
            edges = {Edge.of(r) for r in old if r.opened <= era.step < (r.closed or era.step + 1)}
            counts.kept_versions += 1
        held = [row for row in rows.values() if row.closed is None]
        rows |= {(r.opened, r.position): r for r in changed_rows(held, era, edges, {})}
        replayed.append(era)
    found = [replace(row, up_project=history.up_project(row)) for row in rows.values()] + observed
    counts.rows += len(found)
    return replayed, sorted(found, key=lambda row: (row.opened, row.position))


async def _restore_eras(db: Database, now: float) -> None:
    """Give an era to each stored version that has lost its own."""
    batch, steps = Batch(), dict[str, int]()
    for dag_id, number, digest, at in await versions_without_era(db):
        version = await find_version(db, dag_id, number)
        dag = await find_dag(db, dag_id)
        if version and dag:
            spec = spec_of(version)
            step = steps[dag_id] = max(int(at * 1e6), steps.get(dag_id, 0) + 1)
            shape = msgpack.encode(Shape.of(spec))
            era = EraRow(
                dag_id, step, at, version=number, digest=digest, project=spec.project, shape=shape
            )
            batch.put(ERA, era)
            if dag.retired and dag.version == number:  # When it was retired is not known.
                batch.put(ERA, replace(era, step=step + 1, shape=None))
        if len(batch.puts.get(ERA, ())) >= 10 * DAGS_AT_ONCE:
            await _write(db, batch, now)
            batch = Batch()
    if batch:
        await _write(db, batch, now)


async def _write(db: Database, batch: Batch, now: float) -> None:
    _, rebuilds = await stored.latest(db)
    if rebuilds != OWED:
        batch.delete(REBUILD, id=rebuilds)
    batch.put(REBUILD, RebuildRow(rebuilds + 1, now))
    await db.write(batch)
