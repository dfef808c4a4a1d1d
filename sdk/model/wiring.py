"""`>>` and `<<`, edge labels, and the helpers that make many edges at once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self, TypeVar

from runtime.sdk.exceptions import ArgumentError, DagDefinitionError

if TYPE_CHECKING:
    from runtime.sdk.model.node import TaskNode


class Wirable:
    """Anything that can stand beside `>>`: a task, its output, a group or a label."""

    def wired_nodes(self) -> Sequence[Wirable]:
        """The tasks, groups or labels that this stands for."""
        return (self,)

    @property
    def roots(self) -> Sequence[TaskNode]:
        """The tasks that an edge to this ends at."""
        return ()

    def exits(self) -> Sequence[TaskNode]:
        """The tasks that an edge from this starts at."""
        return ()

    def note_upstream(self, other: Any, exits: Sequence[TaskNode]) -> None:
        """Lets a group remember the edges that were written to it, and not to its tasks."""

    def note_downstream(self, other: Any) -> None:
        """The same for edges from it."""

    def set_downstream(self, other: Wirables, edge_modifier: Label | None = None) -> None:
        connect(self, other, edge_modifier.label if edge_modifier else None)

    def set_upstream(self, other: Wirables, edge_modifier: Label | None = None) -> None:
        connect(other, self, edge_modifier.label if edge_modifier else None)

    def __rshift__(self, other: W) -> W:
        connect(self, other)
        return other

    def __lshift__(self, other: W) -> W:
        connect(other, self)
        return other

    def __rrshift__(self, other: Wirables) -> Self:
        connect(other, self)
        return self

    def __rlshift__(self, other: Wirables) -> Self:
        connect(self, other)
        return self


Wirables = object
"""A `Wirable` or a sequence of them. To type checkers, an output may be of its value's type."""
W = TypeVar("W")


class Label(Wirable):
    """Text on the edges that pass through it: `a >> Label("why") >> b`."""

    def __init__(self, label: str) -> None:
        self.label = label
        self._before: list[Wirable] = []
        self._after: list[Wirable] = []

    def precede(self, other: Wirable) -> None:
        self._after.append(other)
        connect(self._before, other, self.label)

    def follow(self, other: Wirable) -> None:
        self._before.append(other)
        connect(other, self._after, self.label)


EdgeModifier = Label


def connect(upstream: Wirables, downstream: Wirables, label: str | None = None) -> None:
    """Put each of `upstream` before each of `downstream`."""
    # Finding a group's ends costs its size, so it is done once for all of its partners.
    seconds: list[tuple[Any, Sequence[TaskNode]]] = [(n, n.roots) for n in nodes_of(downstream)]
    first: Any
    for first in nodes_of(upstream):
        exits = first.exits()
        for second, roots in seconds:
            if isinstance(second, Label):
                second.follow(first)
            elif isinstance(first, Label):
                first.precede(second)
            else:
                for leaf in exits:
                    for root in roots:
                        leaf.precede(root)
                first.note_downstream(second)
                second.note_upstream(first, exits)
                if label is not None:
                    first.dag.labels[first.node_id, second.node_id] = label


def nodes_of(value: Wirables) -> Sequence[Wirable]:
    if isinstance(value, Wirable):
        return value.wired_nodes()
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [node for item in value for node in nodes_of(item)]
    remedy = " Call it first, as in `name()`." if callable(value) else ""
    raise ArgumentError(f"Only tasks, groups and labels can be wired, not {value!r}.{remedy}")


def chain(*tasks: Wirables) -> None:
    """Wire each to the next. Two neighbouring lists are joined item by item."""
    for first, second in pairwise(tasks):
        if not (isinstance(first, Sequence) and isinstance(second, Sequence)):
            connect(first, second)
        elif len(first) == len(second):
            for pair in zip(first, second, strict=True):
                connect(*pair)
        else:
            raise DagDefinitionError(
                f"chain() cannot pair a list of {len(first)} with a list of {len(second)}. "
                "Use chain_linear() to wire all of one to all of the next."
            )


def chain_linear(*elements: Wirables) -> None:
    """Wire all of each element to all of the next."""
    if len(elements) < 2:
        raise DagDefinitionError("chain_linear() needs two or more arguments. Is a `*` missing?")
    for first, second in pairwise(elements):
        connect(first, second)


def cross_downstream(from_tasks: Wirables, to_tasks: Wirables) -> None:
    """Wire all of the first to all of the second."""
    connect(from_tasks, to_tasks)
