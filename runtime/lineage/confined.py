"""The graph as one who may see only some DAGs is shown it."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from runtime.lineage.edges import HIDDEN, Node
from runtime.lineage.graph import LineageGraph
from runtime.lineage.records import Direction
from runtime.principal import Scope
from runtime.stores.queries.lineage import assets_named


class ConfinedGraph(LineageGraph):
    """Owns one request's view of a shared graph.

    Each hidden DAG is one numbered node, at which a walk ends. An asset is there only if a DAG
    that is seen names it.
    """

    def __init__(self, whole: LineageGraph, scope: Scope, seen: Collection[str]) -> None:
        super().__init__(whole.db, whole.step)
        self.scope, self._whole, self._seen = scope, whole, seen
        self._numbers: dict[str, int] = {}

    def stand_in(self, dag_id: str) -> Node | None:
        if dag_id in self._seen:
            return None
        return HIDDEN, str(self._numbers.setdefault(dag_id, len(self._numbers) + 1))

    async def read_dags(self, dag_ids: Iterable[str]) -> None:
        wanted = set(dag_ids)
        await self._whole.read_dags(key for key in wanted if key in self._seen)
        self.dags |= {key: self._whole.dags[key] if key in self._seen else None for key in wanted}

    async def read_steps(self, nodes: Collection[Node], direction: Direction) -> None:
        uris = [name for dag_id, name in nodes if not dag_id]
        named = await assets_named(self.db, self.step, self._seen, uris)
        seen = [node for node in nodes if (node[0] in self._seen if node[0] else node[1] in named)]
        await self._whole.read_steps(seen, direction)
        steps = self._whole.steps[direction]
        leading = {node: steps[node] for node in seen if node in steps}
        await self._whole.read_dags(end[0] for ends in leading.values() for end, _ in ends)
        for node, ends in leading.items():
            self.steps[direction][node] = [(self._shown(end), kind) for end, kind in ends]

    def _shown(self, node: Node) -> Node:
        """What is not deployed declares no edge, so a DAG that is seen has named it."""
        return (self._whole.dags[node[0]] and self.stand_in(node[0])) or node
