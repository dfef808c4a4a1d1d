"""Topological order and cycles, on plain ids, for authoring objects and stored specs alike.

The order is that of repeated sweeps over the children as they were declared, each sweep emitting
every child whose dependencies are out. Nothing here recurses.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

SWEEP_LIMIT = 32
"""Each child that depends on a later one can cost a sweep, so from this many on we count passes."""

Upstream = Mapping[str, Iterable[str]]
"""For every task and group, the ids that are wired directly before it."""


class Edges:
    """Dependencies between positions, as parallel lists: `after[n]` depends on `before[n]`."""

    def __init__(self, size: int, before: list[int], after: list[int]) -> None:
        self.size = size
        self.before = before
        self.after = after

    def needs(self) -> list[list[int]]:
        """For each position, those that it depends on."""
        needs: list[list[int]] = [[] for _ in range(self.size)]
        for first, second in zip(self.before, self.after, strict=True):
            needs[second].append(first)
        return needs


def project(
    children: Sequence[str], upstream: Upstream, members: Mapping[str, Iterable[str]]
) -> Edges:
    """Move each end of every edge up to the child that contains it. `members` gives the direct
    children of each group."""
    position = dict(zip(children, range(len(children)), strict=True))
    groups = [child for child in children if child in members] if members else []
    for group in groups:
        for member in members[group]:
            position[member] = position[group]
            if member in members:
                groups.append(member)
    before: list[int] = []
    after: list[int] = []
    find = position.get
    for node, second in position.items():
        for dependency in upstream[node]:
            first = find(dependency, second)
            if first != second:
                before.append(first)
                after.append(second)
    return Edges(len(children), before, after)


def order(edges: Edges) -> list[int] | None:
    """The positions in topological order, or None if there is a cycle."""
    pairs = zip(edges.before, edges.after, strict=True)
    early = len({second for first, second in pairs if first > second})
    if early >= SWEEP_LIMIT or 2 * early > edges.size:
        return order_by_passes(edges)
    return order_by_sweeps(edges)


def order_by_sweeps(edges: Edges) -> list[int] | None:
    needs = edges.needs()
    out: dict[int, None] = {}
    waiting: Sequence[int] = range(edges.size)
    while waiting:
        blocked = []
        for child in waiting:
            for dependency in needs[child]:
                if dependency not in out:
                    blocked.append(child)
                    break
            else:
                out[child] = None
        if len(blocked) == len(waiting):
            return None
        waiting = blocked
    return list(out)


def order_by_passes(edges: Edges) -> list[int] | None:
    """Work out in one traversal which sweep would emit each child."""
    size, after = edges.size, edges.after
    # The edges that leave a child form a linked list: a list for each would wake the collector.
    latest_edge, earlier_edge, unmet = [-1] * size, [], [0] * size
    for edge, first in enumerate(edges.before):
        earlier_edge.append(latest_edge[first])
        latest_edge[first] = edge
        unmet[after[edge]] += 1
    passes = [0] * size
    ready = [child for child in range(size) if not unmet[child]]
    for first in ready:
        edge = latest_edge[first]
        while edge >= 0:
            second = after[edge]
            least = passes[first] + 1 if first > second else passes[first]
            if least > passes[second]:
                passes[second] = least
            unmet[second] -= 1
            if not unmet[second]:
                ready.append(second)
            edge = earlier_edge[edge]
    return sorted(range(size), key=passes.__getitem__) if len(ready) == size else None


def order_despite_cycles(edges: Edges) -> list[int]:
    """An order that gives up only dependencies which close a cycle."""
    closing = {(first, path[-1]) for path, first in _cycles(edges)}
    kept = [edge for edge in zip(edges.before, edges.after, strict=True) if edge not in closing]
    positions = order(Edges(edges.size, [edge[0] for edge in kept], [edge[1] for edge in kept]))
    assert positions is not None
    return positions


def find_cycle(edges: Edges) -> list[int]:
    """One cycle in the order of its edges, with its first position again at the end."""
    path, first = next(_cycles(edges))
    return [first, *reversed(path[path.index(first) :])]


def _cycles(edges: Edges) -> Iterator[tuple[list[int], int]]:
    """Walk upstream, depth first. Yield the path each time its end depends on a member of it."""
    unvisited = [iter(sorted(needs)) for needs in edges.needs()]
    on_path: dict[int, bool] = {}
    for start in range(edges.size):
        path = [start]
        on_path[start] = True
        while path:
            dependency = next(unvisited[path[-1]], None)
            if dependency is None:
                on_path[path.pop()] = False
            elif dependency not in on_path:
                on_path[dependency] = True
                path.append(dependency)
            elif on_path[dependency]:
                yield path, dependency
