"""Orders a graph that may have cycles, and finds those."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TypeVar

T = TypeVar("T")


def post_order(starts: Iterable[T], below: Mapping[T, Collection[T]], seen: set[T]) -> Iterator[T]:
    """Each node after all that it leads to, cycles aside. Skips those in `seen`, and adds to it."""
    stack: list[tuple[T | None, Iterator[T]]] = [(None, iter(starts))]
    while stack:
        node = next((each for each in stack[-1][1] if each not in seen), None)
        if node is not None:
            seen.add(node)
            stack.append((node, iter(below.get(node, ()))))
        elif (finished := stack.pop()[0]) is not None:
            yield finished


def cycles(below: Mapping[T, Collection[T]]) -> Iterator[list[T]]:
    """Each largest set of nodes that all lead to one another."""
    above, seen = defaultdict(list), set[T]()
    for node, children in below.items():
        for child in children:
            above[child].append(node)
    for node in reversed(list(post_order(below, below, set()))):
        members = list(post_order([node], above, seen))
        if len(members) > 1 or (members and node in below.get(node, ())):
            yield members
