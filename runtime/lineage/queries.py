"""Answers what a target depends on and what depends on it, at any step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Container, Iterator

from runtime.errors import NotFound, suggestion
from runtime.lineage.edges import HIDDEN, PROJECT, Node, name_of
from runtime.lineage.graph import LineageGraph
from runtime.lineage.records import (
    AffectedDag,
    Direction,
    Impact,
    Lineage,
    LineageEdge,
    LineageNode,
)
from runtime.queries.asset_events import as_declared
from runtime.queries.records import when
from runtime.stores.queries import lineage as stored
from runtime.stores.queries.dags import all_dag_ids, all_projects, dags_by_id
from runtime.stores.queries.reader import Reader


class Index:
    """Keeps the present graph for as long as the store says that it is the present."""

    def __init__(self, db: Reader) -> None:
        self._db = db
        self._stamp, self._graph = (0, 0), LineageGraph(db, 0)

    async def now(self) -> LineageGraph:
        stamp = await stored.latest(self._db)
        if stamp != self._stamp:
            self._stamp, self._graph = stamp, LineageGraph(self._db, stamp[0])
        return self._graph

    async def at(self, moment: float) -> LineageGraph:
        return await self._at_step(await stored.step_at(self._db, moment))

    async def at_version(
        self, target: str, version: int, seen: Container[str] | None
    ) -> LineageGraph:
        newest = (await self.now()).step
        for dag_id, _ in readings(target):
            if seen is not None and dag_id not in seen:
                continue
            if dag_id and (step := await stored.last_step_of(self._db, dag_id, version, newest)):
                return await self._at_step(step)
        raise NotFound(
            f"{target!r} is in no DAG that has had a version {version}. Give another, or a time."
        )

    async def _at_step(self, step: int) -> LineageGraph:
        present = await self.now()
        return present if step == present.step else LineageGraph(self._db, step)


def readings(target: str) -> Iterator[Node]:
    """What a target may mean, the likeliest first. Ids hold dots, but never a colon."""
    if "://" in target or target.startswith("asset:"):
        yield "", target if "://" in target else target.removeprefix("asset:")
    dag_id, colon, task_id = target.partition(":")
    if colon:
        yield dag_id, task_id
    else:
        yield target, ""
        yield from ((target[:at], target[at + 1 :]) for at, c in enumerate(target) if c == ".")
    yield "", target


async def resolve(graph: LineageGraph, target: str) -> list[Node]:
    """The target, and after it the tasks that it stands for."""
    meanings = [node for node in readings(await as_declared(graph.db, target)) if any(node)]
    await graph.read_dags(dag_id for dag_id, _ in meanings)
    for dag_id, name in meanings:
        if (inside := graph.dags[dag_id]) and name in inside:
            return list(dict.fromkeys((dag_id, each) for each in (name, *inside.members(name))))
    for direction, steps in graph.steps.items():  # An asset, or something missing that is named.
        await graph.read_steps(meanings, direction)
        for node in meanings:
            named = [node] if node in steps else []
            if node[0] and not node[1]:
                named = sorted(each for each in steps if each[0] == node[0])
            if named:
                return list(dict.fromkeys([node, *named]))
    if seeds := await _project(graph, target.removeprefix("project:")):
        return seeds
    raise await _unknown(graph, target, meanings)


async def _project(graph: LineageGraph, name: str) -> list[Node]:
    """The project with its DAGs and their tasks, or nothing if it has none."""
    dag_ids = await stored.dags_in_project(graph.db, graph.step, name)
    await graph.read_dags(dag_ids)
    members = [
        (dag_id, task)
        for dag_id in dag_ids
        if (inside := graph.dags[dag_id])
        for task in ("", *inside.members(""))
    ]
    return [(PROJECT, name), *members] if members else []


async def lineage(
    graph: LineageGraph,
    target: str,
    direction: Direction,
    depth: int | None,
    *,
    own_tasks: bool = False,
) -> Lineage:
    """Without `own_tasks`, a task of the target is there only if it leads out of the target."""
    seeds = await resolve(graph, target)
    reached, steps = await graph.walk(seeds, direction, depth), graph.steps[direction]
    edges = {
        (node, other, kind) if direction == "downstream" else (other, node, kind)
        for node, level in reached.items()
        if level != depth
        for other, kind in steps.get(node, ())
        if level or reached[other] or kind != "task" or (own_tasks and node[1])
    }
    joined = {node for edge in edges for node in edge[:2]}.union(seeds if own_tasks else ())
    joined.discard(seeds[0])
    nodes = [seeds[0], *sorted(joined, key=lambda node: (reached[node], node))]
    names = _names(nodes)
    return Lineage(
        direction,
        [_view(graph, node, names[node], reached[node]) for node in nodes],
        sorted(LineageEdge(names[up], names[down], kind) for up, down, kind in edges),
    )


async def impact(graph: LineageGraph, target: str, depth: int | None) -> Impact:
    seeds = await resolve(graph, target)
    reached = await graph.walk(seeds, "downstream", depth)
    places: dict[str, dict[str, int]] = defaultdict(dict)
    for (dag_id, name), level in reached.items():
        if level:
            places[dag_id][name] = level
    found = Impact(name_of(seeds[0]), {}, sorted(places.pop("", ())), {})
    found.hidden = len(places.pop(HIDDEN, ()))
    rows = {row.dag_id: row for row in await dags_by_id(graph.db, list(places))}
    for dag_id, levels in sorted(places.items()):
        if inside := graph.dags[dag_id]:
            tasks = sorted(name for name in levels if name in inside.shape.upstream)
            owners = sorted({owner for task in tasks or [""] if (owner := inside.owner(task))})
            row = rows.get(dag_id)
            paused = bool(row and row.paused)
            due = row.next_run_after if row and not paused else None
            dag = AffectedDag(dag_id, tasks, owners, min(levels.values()), paused, when(due))
            found.projects.setdefault(inside.project, []).append(dag)
    for dag_id in sorted({*places, *(dag_id for dag_id, _ in seeds)}):
        unread = inside.shape.unread if (inside := graph.dags[dag_id]) else {}
        for task, why in unread.items():
            if (dag_id, task) in reached:
                found.unread_sql[name_of((dag_id, task))] = why
    found.projects = dict(sorted(found.projects.items()))
    return found


def _names(nodes: Collection[Node]) -> dict[Node, str]:
    """With a colon after the DAG id, if dots would give two nodes one name."""
    names = {node: name_of(node) for node in nodes}
    return names if len(set(names.values())) == len(names) else {n: name_of(n, ":") for n in nodes}


def _view(graph: LineageGraph, node: Node, name: str, depth: int) -> LineageNode:
    dag_id, task_id = node
    if not dag_id:
        return LineageNode(name, "asset", depth)
    if dag_id == HIDDEN:
        return LineageNode(name, "hidden", depth)
    if dag_id == PROJECT:
        return LineageNode(name, "project", depth, project=task_id)
    view = LineageNode(name, "task" if task_id else "dag", depth, dag_id, task_id or None)
    inside = graph.dags[dag_id]
    view.is_missing = inside is None or task_id not in inside
    if inside:
        view.project, view.version = inside.project, inside.version
        view.owner, view.unread_sql = inside.owner(task_id), inside.shape.unread.get(task_id)
    return view


async def _unknown(graph: LineageGraph, target: str, meanings: list[Node]) -> NotFound:
    known = await all_dag_ids(graph.db, graph.scope)
    for dag_id, _ in meanings:
        if inside := graph.dags[dag_id]:
            known += [name_of((dag_id, task)) for task in inside.members("")]
    if target in known:
        return NotFound(f"DAG {target!r} was not deployed at that time. Ask about another time.")
    known += [f"project:{p}" for p in await all_projects(graph.db, graph.scope)]
    if target in known:
        return NotFound(f"{target!r} had no deployed DAG at that time. Ask about another time.")
    remedy = suggestion(target, known, "Give a DAG, dag.task, project:name or an asset's URI.")
    return NotFound(f"There is no DAG, task or asset {target!r}. {remedy}")
