"""Puts lineage rows into the tick that stores, retires or deletes a DAG."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from msgspec import msgpack

from runtime.lineage.edges import Edge, Tables, changed_rows, derive
from runtime.sdk.spec import DagSpec
from runtime.stores.queries.lineage import declared_by
from runtime.stores.tables.dags import DagRow
from runtime.stores.tables.lineage import EDGE, ERA, EdgeRow, EraRow

if TYPE_CHECKING:
    from runtime.core.changes import Changes
    from runtime.engine.engine import Engine


class Recorder:
    """Note what happened to DAGs, then `write` before the next commit."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._noted: dict[str, tuple[EraRow, set[Edge]]] = {}
        self._may_have_rows: set[str] = set()

    def stored(self, row: DagRow, spec: DagSpec, tables: Tables, *, was_deployed: bool) -> None:
        shape, edges = derive(spec, tables)
        self._note(row, msgpack.encode(shape), edges, was_deployed)

    def gone(self, row: DagRow) -> None:
        self._note(row, None, set(), True)

    async def write(self) -> None:
        if not self._noted:
            return
        core, noted = self._engine.core, self._noted
        held, step = await self._held(self._may_have_rows, core.changes), core.new_id()
        self._noted, self._may_have_rows = {}, set()
        for dag_id, (era, edges) in noted.items():
            era.step = step
            core.changes.put(ERA, era)
            for row in changed_rows(held.get(dag_id, ()), era, edges, self._project):
                core.changes.put(EDGE, row)

    def _note(self, row: DagRow, shape: bytes | None, edges: set[Edge], had_era: bool) -> None:
        now = self._engine.core.now
        era = EraRow(row.dag_id, 0, now, row.version, row.digest, row.project, shape)
        self._noted[row.dag_id] = era, edges
        if had_era:
            self._may_have_rows.add(row.dag_id)

    async def _held(self, dag_ids: set[str], changes: Changes) -> dict[str, list[EdgeRow]]:
        """The open rows of these DAGs, with those that this tick has yet to commit."""
        held = defaultdict(list)
        if dag_ids:
            stored = await declared_by(self._engine.db, list(dag_ids))
            rows = {(row.dag_id, row.opened, row.position): row for row in stored}
            for (table, key), values in changes.rows.items():
                if table is EDGE and key[0] in dag_ids:
                    rows[key] = EdgeRow(*values)
            for row in rows.values():
                if row.closed is None:
                    held[row.dag_id].append(row)
        return held

    def _project(self, dag_id: str) -> str | None:
        dag = self._engine.core.dags.get(dag_id)
        return dag.row.project if dag and not dag.row.retired else None
