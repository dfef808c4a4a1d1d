"""Picks the stale runs that a target means, and says in words why each is stale."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping

from runtime.lineage.edges import Node
from runtime.lineage.ordering import post_order
from runtime.lineage.records import StaleRun
from runtime.lineage.staleness import Obstacle, Stale, key_of
from runtime.principal import Scope
from runtime.queries.records import when
from runtime.sdk.support.uris import normal_uri
from runtime.stores.tables.consumed import DELETED, OWED, ConsumedRow
from runtime.stores.tables.dags import DagRow

NAMED = 5

OBSTACLES = {
    "retired": "Its DAG is no longer deployed.",
    "forbidden": "You may not clear the runs of its DAG.",
    "cleaned": "It would wait for {input}, which has been deleted. Run that again first.",
    "failed": "It would wait for {input}, which has ended as {state}. Clear that first.",
    "added": "Its DAG now also needs {state}. The key runs again once that has come.",
    "above": "It needs {input}, which is stale and cannot be repaired now.",
}


def about(runs: list[Stale], nodes: Collection[Node], run_id: str | None) -> list[Stale]:
    """The target's own, those that are stale because of it, and all that these need first."""
    dag_ids = {dag_id for dag_id, _ in nodes if dag_id}
    uris = {normal_uri(name) for dag_id, name in nodes if not dag_id}

    def is_meant(dag_id: str, of_run: str, task_id: str) -> bool:
        is_whole = (dag_id, "") in nodes or (not task_id and dag_id in dag_ids)
        return (is_whole or (dag_id, task_id) in nodes) and run_id in (None, of_run)

    firsts = [
        stale.row.id
        for stale in runs
        if any(is_meant(stale.row.dag_id, stale.row.run_id, task) for task in stale.tasks)
        or any(
            is_meant(row.up_dag, row.up_run_id, row.up_task) or row.uri in uris
            for row in stale.causes
        )
    ]
    below = defaultdict(list)
    for stale in runs:
        for key in stale.after:
            below[key].append(stale.row.id)
    above = {stale.row.id: stale.after for stale in runs}
    chosen = set(post_order(list(post_order(firsts, below, set())), above, set()))
    return [stale for stale in runs if stale.row.id in chosen]


class Report:
    """Owns what one person may be told: of a DAG that they may not see, only that it is there."""

    def __init__(
        self, dags: Mapping[str, DagRow], scope: Scope, repairs: Mapping[int, int]
    ) -> None:
        self._dags, self._scope = dags, scope
        self.repairs = repairs  # By each run that one has yet to finish with.

    def sees(self, dag_id: str) -> bool:
        dag = self._dags.get(dag_id)
        return self._scope.has(dag.project, dag.grants) if dag else self._scope.is_everything

    def of(self, stale: Stale) -> StaleRun:
        row = stale.row
        causes = sorted(stale.causes, key=lambda row: (row.outdated is None, key_of(row)))
        reasons = list(dict.fromkeys(self._reason(stale, cause) for cause in causes))
        if len(reasons) > NAMED:
            reasons[NAMED:] = [f"And {len(reasons) - NAMED:,} more."]
        return StaleRun(
            row.dag_id,
            row.run_id,
            row.state,
            when(row.logical_date),
            row.partition_key,
            [task.task_id for task in stale.spec.tasks if task.task_id in stale.tasks],
            reasons,
            stale.obstacle and self._obstacle(stale.obstacle),
            self.repairs.get(row.id),
        )

    def _reason(self, stale: Stale, row: ConsumedRow) -> str:
        if self._is_hidden(row):
            news = "is out of date"
        elif row.outdated is None:
            news = "is stale"
        elif row.outdated == DELETED:
            news = "was stale when its run was deleted"
        elif key_of(row) in stale.awaits:
            news = "is being done again"
        else:
            news = "has been marked since" if row.is_marked else "has been done again since"
        attempt = "A repair of this run" if stale.row.backfill else "This run for the correction"
        repair = f" {attempt} did not succeed." if row.how == OWED else ""
        return f"It consumed {self._name(row)}, which {news}.{repair}"

    def _obstacle(self, obstacle: Obstacle) -> str:
        kind, row = obstacle.kind, obstacle.input
        if row and self._is_hidden(row):
            return f"It needs {self._name(row)}, which is not ready."
        return OBSTACLES[kind].format(input=row and self._name(row), state=obstacle.state)

    def _is_hidden(self, row: ConsumedRow) -> bool:
        return row.uri is None and not self.sees(row.up_dag)

    def _name(self, row: ConsumedRow) -> str:
        if row.uri is not None:
            return f"the partition {row.partition_key} of {row.uri.removesuffix('/')}"
        if self._is_hidden(row):
            return "a run of a hidden DAG"
        if row.up_task:
            return f"{row.up_dag}.{row.up_task} in run {row.up_run_id}"
        return f"run {row.up_run_id} of {row.up_dag}"
