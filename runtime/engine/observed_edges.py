"""Puts into lineage the assets that a task turns out to update or read, and did not declare."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from msgspec.structs import replace

from runtime.lineage.edges import OBSERVED, Edge, observed_edges
from runtime.stores.queries.lineage import latest, observed_of
from runtime.stores.tables.lineage import EDGE, OWED, REBUILD, EdgeRow, RebuildRow

if TYPE_CHECKING:
    from runtime.core.model import LiveDag
    from runtime.engine.engine import Engine


async def record_observed(engine: Engine) -> None:
    """The rows join the newest step. A step of their own would store their DAG's shape again."""
    core = engine.core
    observed, core.assets.observed = core.assets.observed, {}
    step, rebuilds = await latest(engine.db)
    wanted: dict[LiveDag, dict[str, set[Edge]]] = defaultdict(dict)
    for (dag, task_id), (index, reads, writes) in observed.items():
        if index is dag.dag_index and not dag.row.retired:  # Lineage is of the newest version.
            task = index.tasks[task_id].spec
            wanted[dag][task_id] = observed_edges(dag.row.dag_id, task, reads, writes)
    has_changed = False
    for dag, tasks in wanted.items():
        new = {edge for edges in tasks.values() for edge in edges}
        for row in await observed_of(engine.db, dag.row.dag_id, list(tasks), OBSERVED):
            if (edge := Edge.of(row)) in new:
                new.remove(edge)
            else:
                _close(engine, row, step)
                has_changed = True
        for edge in sorted(new):
            owner = dag.row.dag_id, step, core.new_id(), dag.row.version, dag.row.project
            ends = *edge.down, *edge.up
            what = edge.task_id, edge.task_version, edge.kind
            core.changes.put(EDGE, EdgeRow(*owner, *what, *ends, OBSERVED, None, core.now))
            has_changed = True
    if has_changed:
        if rebuilds != OWED:
            core.changes.batch.delete(REBUILD, id=rebuilds)
        core.changes.put(REBUILD, RebuildRow(rebuilds + 1, core.now))


def _close(engine: Engine, row: EdgeRow, step: int) -> None:
    changes = engine.core.changes
    if row.opened == step:  # Closed now, it would hold at no step.
        changes.batch.delete(EDGE, dag_id=row.dag_id, opened=row.opened, position=row.position)
    else:
        changes.put(EDGE, replace(row, until=engine.core.now, closed=step))
