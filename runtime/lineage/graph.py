"""The graph at one step, read from the store as far as walks reach, and kept for the next."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec import msgpack

from runtime.lineage.edges import Node
from runtime.lineage.records import Direction
from runtime.principal import EVERY_DAG
from runtime.stores.queries.lineage import ends_at, eras_at
from runtime.stores.queries.reader import Reader
from runtime.stores.tables.lineage import EraRow, Shape

Steps = dict[Node, list[tuple[Node, str]]]
"""Where each node leads, and by which kind of edge."""

_decode = msgpack.Decoder(Shape).decode


class Inside:
    """One version of a DAG."""

    def __init__(self, project: str, version: int, shape: Shape) -> None:
        self.project, self.version, self.shape = project, version, shape
        self._ends: dict[str, list[str]] = {}

    @classmethod
    def of(cls, era: EraRow) -> Inside:
        return cls(era.project, era.version, _decode(era.shape or b""))

    def __contains__(self, name: str) -> bool:
        return not name or name in self.shape.upstream or name in self.shape.groups

    def members(self, name: str) -> list[str]:
        """The tasks that a name stands for."""
        if not name:
            return list(self.shape.upstream)
        if name not in self.shape.groups:
            return [name] if name in self.shape.upstream else []
        return [task for child in self.shape.groups[name] for task in self.members(child)]

    def ends(self, name: str) -> list[str]:
        """The last tasks of a group or of the DAG: waiting for it is waiting for these."""
        if name in self.shape.upstream:
            return [name]
        if name not in self._ends:
            members = self.members(name)
            earlier = {parent for task in members for parent in self.shape.upstream[task]}
            self._ends[name] = [task for task in members if task not in earlier] or [name]
        return self._ends[name]

    def edges(self, dag_id: str, *, from_start: bool) -> Iterator[tuple[Node, Node]]:
        """Upstream and downstream ends. With `from_start`, the DAG leads to its first tasks."""
        for task, parents in self.shape.upstream.items():
            for parent in parents or ([""] if from_start else ()):
                yield (dag_id, parent), (dag_id, task)

    def owner(self, task_id: str) -> str | None:
        return self.shape.owners.get(task_id, self.shape.owner)


def sources(dags: Mapping[str, Inside | None], node: Node) -> list[Node]:
    """The nodes that an edge's upstream end stands for."""
    inside = dags.get(node[0])
    return [(node[0], task) for task in inside.ends(node[1])] if inside else [node]


class LineageGraph:
    """Owns the DAGs and edges of one step of history, which it reads as a walk reaches them."""

    def __init__(self, db: Reader, step: int) -> None:
        self.db, self.step, self.scope = db, step, EVERY_DAG
        self.dags: dict[str, Inside | None] = {"": None}
        self.steps: dict[Direction, Steps] = {"upstream": {}, "downstream": {}}
        self._read: dict[Direction, set[str | Node]] = {"upstream": set(), "downstream": set()}

    def stand_in(self, dag_id: str) -> Node | None:
        """The node that is shown in the place of a DAG, if that is hidden."""
        return None

    async def read_dags(self, dag_ids: Iterable[str]) -> None:
        wanted = set(dag_ids).difference(self.dags)
        found = {era.dag_id: era for era in await eras_at(self.db, self.step, list(wanted))}
        self.dags |= {key: Inside.of(found[key]) if key in found else None for key in wanted}

    async def walk(
        self, seeds: Iterable[Node], direction: Direction, depth: int | None
    ) -> dict[Node, int]:
        """Each node that can be reached, with the fewest edges that it takes."""
        reached, steps = dict.fromkeys(seeds, 0), self.steps[direction]
        front, level = list(reached), 0
        while front and level != depth:
            await self.read_steps(front, direction)
            level, following = level + 1, []
            for node in front:
                for neighbour, _ in steps.get(node, ()):
                    if neighbour not in reached:
                        reached[neighbour] = level
                        following.append(neighbour)
            front = following
        await self.read_dags(dag_id for dag_id, _ in reached)
        return reached

    async def read_steps(self, nodes: Collection[Node], direction: Direction) -> None:
        """Read all that leads on from these assets, and from the DAGs of these tasks."""
        places = {node[0] or node for node in nodes} - self._read[direction]
        if not places:
            return
        dag_ids = [place for place in places if isinstance(place, str)]
        assets = [place[1] for place in places if isinstance(place, tuple)]
        is_down = direction == "downstream"
        rows = await ends_at(self.db, self.step, "up" if is_down else "down", dag_ids, assets)
        await self.read_dags(dag_ids if is_down else [*dag_ids, *(row[0] for row in rows)])
        steps: Steps = defaultdict(list)
        started = {row[2] for row in rows if not row[3]}
        for dag_id in dag_ids:
            if inside := self.dags[dag_id]:
                for up, down in inside.edges(dag_id, from_start=is_down or dag_id in started):
                    steps[up if is_down else down].append((down if is_down else up, "task"))
        for up_dag, up_name, down_dag, down_name, kind in rows:
            down = down_dag, down_name
            for up in sources(self.dags, (up_dag, up_name)):
                steps[up if is_down else down].append((down if is_down else up, kind))
        self.steps[direction].update(steps)
        self._read[direction] |= places
