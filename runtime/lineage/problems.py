"""Finds dangling and circular dependencies, in what is loaded or in what it would replace."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Self, TypeVar

import msgspec

from runtime.commands.load_report import LoadReport
from runtime.lineage.edges import Edge, Node, derive, name_of, still_observed
from runtime.lineage.graph import Inside, sources
from runtime.lineage.ordering import cycles
from runtime.lineage.records import Difference, LineageEdge, Problem
from runtime.lineage.sql_prefetch import tables_in
from runtime.sdk.operators.external import ExternalDependency
from runtime.sdk.spec import DagSpec
from runtime.stores.queries import lineage as stored
from runtime.stores.queries.dags import deployed_files
from runtime.stores.queries.reader import Reader

T = TypeVar("T")

WAITS = ("sensor", "dependent")
VERBS = {"trigger": "triggers", "marker": "marks", **dict.fromkeys(WAITS, "waits for")}
NAMED = 8


class World:
    """A whole set of DAGs, in memory."""

    def __init__(self) -> None:
        self.dags: dict[str, Inside] = {}
        self.edges: dict[str, set[Edge]] = defaultdict(set)

    @classmethod
    async def deployed(cls, db: Reader) -> Self:
        world, (step, _) = cls(), await stored.latest(db)
        world.dags = {era.dag_id: Inside.of(era) for era in await stored.eras_at(db, step)}
        for row in await stored.edges_at(db, step):
            world.edges[row.dag_id].add(Edge.of(row))
        return world

    async def changed(self, specs: Collection[DagSpec], removed: Collection[str] = ()) -> World:
        world, tables = World(), await tables_in(specs)
        for dag_id in self.dags.keys() - set(removed):
            world.dags[dag_id], world.edges[dag_id] = self.dags[dag_id], self.edges[dag_id]
        for spec in specs:
            shape, world.edges[spec.dag_id] = derive(spec, tables)
            world.edges[spec.dag_id] |= still_observed(self.edges.get(spec.dag_id, ()), spec)
            world.dags[spec.dag_id] = Inside(spec.project, 0, shape)
        return world

    def all_edges(self) -> Iterator[Edge]:
        return (edge for edges in self.edges.values() for edge in edges)

    def broken(self) -> set[Problem]:
        return {*self._dangling(), *self._circular()}

    def unread(self, dag_ids: Collection[str]) -> list[Problem]:
        tasks = {
            (dag_id, task): why
            for dag_id in sorted(dag_ids)
            for task, why in self.dags[dag_id].shape.unread.items()
        }
        return [Problem("unread", *first, said) for first, said in say_unread(tasks, name_of)]

    def produced(self) -> set[Node]:
        return {edge.down for edge in self.all_edges() if not edge.down[0]}

    def _dangling(self) -> Iterator[Problem]:
        for edge in self.all_edges():
            if edge.kind in VERBS:
                own, other = (edge.down, edge.up) if edge.kind in WAITS else (edge.up, edge.down)
                if lack := self._lack(edge, other):
                    said = f"{name_of(own)} {VERBS[edge.kind]} {name_of(other)}, but {lack}."
                    yield Problem("dangling", *own, said)

    def _lack(self, edge: Edge, other: Node) -> str | None:
        inside = self.dags.get(other[0])
        if inside is None:
            return f"there is no DAG {other[0]!r}"
        if other[1] not in inside:
            return f"that DAG has no task or group {other[1]!r}"
        need = dependency_of(edge.detail).need if edge.kind in WAITS else None
        if need and need.project not in (None, inside.project):
            return f"that is in project {inside.project!r}, not {need.project!r}"
        return None

    def _circular(self) -> Iterator[Problem]:
        below: dict[Node, list[Node]] = defaultdict(list)
        for edge in filter(_can_loop, self.all_edges()):
            for up in sources(self.dags, edge.up):
                below[up].append(edge.down)
        for dag_id in {dag_id for dag_id, _ in below} & self.dags.keys():
            for up, down in self.dags[dag_id].edges(dag_id, from_start=True):
                below[up].append(down)
        for members in cycles(below):
            nodes = sorted(members, key=lambda node: (not node[0], node))
            said = f"These depend on one another in a circle: {listed([*map(name_of, nodes)])}."
            yield Problem("circular", *nodes[0], said)


def dependency_of(detail: str) -> ExternalDependency:
    return msgspec.json.decode(detail, type=ExternalDependency)


def listed(names: list[str]) -> str:
    more = f" and {len(names) - NAMED:,} more" if len(names) > NAMED else ""
    return ", ".join(names[:NAMED]) + more


def say_unread(reasons: Mapping[T, str], name: Callable[[T], str]) -> Iterator[tuple[T, str]]:
    """One message for each reason, with the first task that it is about."""
    tasks = defaultdict(list)
    for task, why in reasons.items():
        tasks[why].append(task)
    for why, alike in tasks.items():
        yield alike[0], f"The SQL of {listed([*map(name, alike)])} was not read. {why}"


def _can_loop(edge: Edge) -> bool:
    """A wait for earlier runs is no circle, and neither is a table that is read and written."""
    if edge.kind in WAITS:
        return dependency_of(edge.detail).match.includes_own_date
    return edge.kind in ("trigger", "outlet", "schedule")


async def check(specs: Collection[DagSpec], db: Reader | None = None) -> list[Problem]:
    """The problems of these DAGs, beside those that are deployed in a database if one is given."""
    world = await (World() if db is None else await World.deployed(db)).changed(specs)
    own = {spec.dag_id for spec in specs}
    broken = [each for each in world.broken() if each.dag_id in own or each.kind == "circular"]
    return [*sorted(broken), *world.unread(own)]


async def difference(db: Reader, found: LoadReport) -> Difference:
    before, removed = await World.deployed(db), await _removed(db, found)
    after = await before.changed([each.spec for each in found.dags], removed)
    breaks = after.broken() - before.broken()
    lost = before.produced() - after.produced()
    for edge in after.all_edges():
        if edge.up in lost:
            said = f"{name_of(edge.down)} needs {name_of(edge.up)}, which nothing would produce."
            breaks.add(Problem("unproduced", *edge.down, said))
    old, new = (
        {LineageEdge(name_of(edge.up), name_of(edge.down), edge.kind) for edge in world.all_edges()}
        for world in (before, after)
    )
    unread = after.unread({each.spec.dag_id for each in found.dags})
    return Difference(sorted(breaks), sorted(new - old), sorted(old - new), removed, unread)


async def _removed(db: Reader, found: LoadReport) -> list[str]:
    """The deployed DAGs that this folder or file would retire, even if it is a copy elsewhere."""
    files = await deployed_files(db)
    homes = {found.origin}
    for each in found.dags:
        tail = each.source.path.removeprefix(found.origin)
        if (file := files.pop(each.spec.dag_id, "")) and file.endswith(tail):
            homes.add(file.removesuffix(tail))
    inside = tuple(home + os.sep for home in homes)
    return sorted(key for key, file in files.items() if file in homes or file.startswith(inside))
