"""Puts lineage rows into the tick that stores, retires or deletes a DAG."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from msgspec import msgpack
from msgspec.structs import replace

from runtime.lineage.edges import Edge, Tables, changed_rows, derive, still_observed
from runtime.sdk.assets import BY_NAME
from runtime.sdk.spec import DagSpec
from runtime.stores.queries.lineage import declared_by, ending_at, last_projects, leading_from
from runtime.stores.tables.dags import DagRow
from runtime.stores.tables.lineage import EDGE, ERA, EdgeRow, EraRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine


class Recorder:
    """Note what happened to DAGs, then `write` before the next commit."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._noted: dict[str, tuple[EraRow, set[Edge]]] = {}
        self._may_have_rows: set[str] = set()
        self._specs: dict[str, DagSpec] = {}

    def stored(self, row: DagRow, spec: DagSpec, tables: Tables, *, was_deployed: bool) -> None:
        shape, edges = derive(spec, tables)
        self._note(row, msgpack.encode(shape), edges, was_deployed)
        self._specs[row.dag_id] = spec

    def gone(self, row: DagRow) -> None:
        self._note(row, None, set(), True)
        self._specs.pop(row.dag_id, None)

    async def write(self) -> None:
        if not self._noted:
            return
        core, noted = self._engine.core, self._noted
        held, step = await self._held(self._may_have_rows), core.new_id()
        projects = await self._projects({e.up[0] for _, edges in noted.values() for e in edges})
        dependent = await leading_from(self._engine.db, list(noted))
        names = {BY_NAME + a.name for spec in self._specs.values() for a in spec.assets if a.name}
        referring = await ending_at(self._engine.db, sorted(names))
        has_references = any(
            a.uri.startswith(BY_NAME) for s in self._specs.values() for a in s.assets
        )
        uris = core.assets.references() if referring or has_references else {}
        specs, self._noted, self._may_have_rows, self._specs = self._specs, {}, set(), {}
        for dag_id, (era, edges) in noted.items():
            era.step = step
            core.changes.put(ERA, era)
            if dag_id in specs:
                own = (row for row in held.get(dag_id, ()) if row.project == era.project)
                edges |= still_observed(map(Edge.of, own), specs[dag_id])
            edges = {edge.resolved(uris) for edge in edges} if uris else edges
            for row in changed_rows(held.get(dag_id, ()), era, edges, projects):
                core.changes.put(EDGE, row)
        for row in self._still_open(dependent):  # Their DAGs may have been loaded before these.
            if row.up_dag in noted and row.up_project != (project := noted[row.up_dag][0].project):
                core.changes.put(EDGE, replace(row, up_project=project))
        for row in self._still_open(referring) if uris else ():  # So may those that refer by name.
            edge = Edge.of(row).resolved(uris)
            core.changes.put(EDGE, replace(row, up_name=edge.up[1], down_name=edge.down[1]))

    def _note(self, row: DagRow, shape: bytes | None, edges: set[Edge], had_era: bool) -> None:
        now = self._engine.core.now
        era = EraRow(row.dag_id, 0, now, row.version, row.digest, row.project, shape)
        self._noted[row.dag_id] = era, edges
        if had_era:
            self._may_have_rows.add(row.dag_id)

    async def _held(self, dag_ids: set[str]) -> dict[str, list[EdgeRow]]:
        """The open rows of these DAGs, with those that this tick has yet to commit."""
        held = defaultdict(list)
        if dag_ids:
            for row in self._still_open(await declared_by(self._engine.db, list(dag_ids))):
                held[row.dag_id].append(row)
        return held

    def _still_open(self, stored: list[EdgeRow]) -> list[EdgeRow]:
        """Those of these rows, and of all that this tick has written, that it has not closed."""
        rows = {(row.dag_id, row.opened, row.position): row for row in stored}
        for (table, key), values in self._engine.core.changes.rows.items():
            if table is EDGE:
                rows[key] = EdgeRow(*values)
        return [row for row in rows.values() if row.closed is None]

    async def _projects(self, dag_ids: set[str]) -> dict[str, str]:
        """The project that each DAG has or, if it is gone, last had."""
        dags = self._engine.core.dags
        gone = await last_projects(self._engine.db, [d for d in dag_ids if d and d not in dags])
        return gone | {dag_id: dags[dag_id].row.project for dag_id in dag_ids if dag_id in dags}
