"""Writes lineage as a tree of text, as Mermaid and as DOT. Names stay text in each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from runtime.lineage.records import Cause, CauseStep, Lineage, LineageNode

DEEPEST_INDENT = 40


class Drawing(Struct):
    """Labels, with the target's first, and arrows that lead away from it by position."""

    labels: list[str]
    arrows: list[tuple[int, int, str]]
    points_upstream: bool
    members: list[int] = []  # The target's own tasks.

    @classmethod
    def of(cls, found: Lineage | Cause) -> Drawing:
        if isinstance(found, Cause):
            arrows = [(at, to, "") for at, step in enumerate(found.steps) for to in step.because]
            return cls([describe(step) for step in found.steps], arrows, True)
        place = {node.id: at for at, node in enumerate(found.nodes)}
        arrows = [(place[e.upstream], place[e.downstream], e.kind) for e in found.edges]
        if is_up := found.direction == "upstream":
            arrows = [(down, up, kind) for up, down, kind in arrows]
        members = [at for at, node in enumerate(found.nodes) if at and not node.depth]
        return cls([_label(node) for node in found.nodes], arrows, is_up, members)

    def tree(self) -> Iterator[str]:
        """A node that can be reached in several ways is opened once."""
        below = defaultdict(list, {0: [(member, "") for member in self.members]})
        for start, end, kind in self.arrows:
            below[start].append((end, kind))
        opened, stack = set(), [(0, "", "", "")]
        while stack:
            at, kind, branch, indent = stack.pop()
            children = [] if at in opened else below[at]
            again = " (see above)" if at in opened and below[at] else ""
            via = f"{kind}: " if kind not in ("", "task") else ""
            yield f"{branch}{via}{self.labels[at]}{again}"
            opened.add(at)
            indent = indent[: 3 * DEEPEST_INDENT]
            for position, (child, kind) in enumerate(reversed(children)):
                fork, line = ("├─ ", "│  ") if position else ("└─ ", "   ")
                stack.append((child, kind, indent + fork, indent + line))

    def mermaid(self) -> Iterator[str]:
        yield "flowchart LR"
        for at, label in enumerate(self.labels):
            text = "".join(c if c.isalnum() or c in " .,_-()" else f"#{ord(c)};" for c in label)
            yield f'  n{at}["{text}"]'
        for up, down, kind in self._flow():
            yield f"  n{up} -->|{kind}| n{down}" if kind else f"  n{up} --> n{down}"

    def dot(self) -> Iterator[str]:
        yield "digraph lineage {\n  rankdir=LR;\n  node [shape=box];"
        for at, label in enumerate(self.labels):
            text = label.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
            yield f'  n{at} [label="{text}"];'
        for up, down, kind in self._flow():
            yield f'  n{up} -> n{down} [label="{kind}"];' if kind else f"  n{up} -> n{down};"
        yield "}"

    def _flow(self) -> Iterator[tuple[int, int, str]]:
        for start, end, kind in [*((0, member, "") for member in self.members), *self.arrows]:
            up, down = (end, start) if self.points_upstream else (start, end)
            yield up, down, "" if kind == "task" else kind


def describe(step: CauseStep) -> str:
    name = f"{step.dag_id}.{step.task_id}" if step.task_id else step.dag_id
    index = f"[{step.map_index}]" if step.map_index >= 0 else ""
    project = f" ({step.project})" if step.project else ""
    date = f" for {step.logical_date.isoformat()}" if step.logical_date else ""
    return f"{name}{index}{project}: {step.state}{f' in {step.run_id}' if step.run_id else date}"


def _label(node: LineageNode) -> str:
    remarks = [node.project, "missing" * node.is_missing, node.unread_sql and "SQL not read"]
    said = ", ".join(filter(None, remarks))
    return f"{node.id} ({said})" if said else node.id
