"""Derives a DAG's edges from its spec, and the rows that a new set of edges changes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from hashlib import blake2b

import msgspec
from msgspec import Struct, msgpack
from msgspec.structs import replace

from runtime.core.assets import uris
from runtime.sdk.assets import URI_LIMIT
from runtime.sdk.spec import DagSpec, SqlTables, TaskSpec
from runtime.sdk.support.checks import ID_LIMIT
from runtime.stores.tables.lineage import EdgeRow, EraRow, Shape

Node = tuple[str, str]
"""A DAG id and a task id, or "" for the DAG itself; or "" and an asset's URI."""

PROJECT = ":"
"""Stands for the DAG id in the node of a project, which only a query's target is."""

HIDDEN = ":hidden"
"""Stands for the DAG id in the node of a DAG that may not be seen. Its name is a number."""

OBSERVED = '{"observed":true}'
"""The detail of an edge that a task's last success showed, and that no spec has."""

Tables = Mapping[str, SqlTables]
"""What each text of SQL reads and writes."""


class Edge(Struct, frozen=True, order=True, gc=False):
    """One dependency that a task declares."""

    task_id: str
    task_version: str
    kind: str
    down: Node
    up: Node
    detail: str = ""

    @classmethod
    def of(cls, row: EdgeRow) -> Edge:
        ends = (row.down_dag, row.down_name), (row.up_dag, row.up_name)
        return cls(row.task_id, row.task_version, row.kind, *ends, row.detail)

    def resolved(self, uris: Mapping[str, str]) -> Edge:
        """With the asset itself in place of a reference to its name."""
        down, up = (
            end if end[0] else ("", uris.get(end[1], end[1])) for end in (self.down, self.up)
        )
        return replace(self, down=down, up=up)


def derive(spec: DagSpec, tables: Tables) -> tuple[Shape, set[Edge]]:
    shape, whole = Shape.of(spec), (spec.dag_id, "")
    edges = {Edge("", "", "schedule", whole, ("", uri)) for uri in uris(spec.schedule.assets)}
    for task in spec.tasks:
        if task.links or task.inlets or task.outlets or task.sql:
            edges.update(_task_edges(spec.dag_id, task, tables))
            if problems := [p for sql in task.sql if (p := tables[sql.text].problem)]:
                shape.unread[task.task_id] = problems[0]
    return shape, edges


def observed_edges(
    dag_id: str, task: TaskSpec, reads: Iterable[str], writes: Iterable[str]
) -> set[Edge]:
    own = dag_id, task.task_id
    ends = [("inlet", own, ("", _storable(uri, URI_LIMIT))) for uri in reads]
    ends += [("outlet", ("", _storable(uri, URI_LIMIT)), own) for uri in writes]
    return {Edge(task.task_id, task.code, *each, OBSERVED) for each in ends}


def still_observed(edges: Iterable[Edge], spec: DagSpec) -> set[Edge]:
    """What was observed of a task holds in a later version for as long as its code is the same."""
    if not (observed := [edge for edge in edges if edge.detail == OBSERVED]):
        return set()
    codes = {task.task_id: task.code for task in spec.tasks}
    return {edge for edge in observed if codes.get(edge.task_id) == edge.task_version}


def _assets_of(task: TaskSpec, tables: Tables) -> Iterator[tuple[str, str]]:
    """The kind of edge and the URI of each asset and table."""
    yield from (("inlet", uri) for uri in task.inlets)
    yield from (("outlet", uri) for uri in task.outlets)
    for sql in task.sql:
        prefix, found = f"table://{sql.conn_id or 'unknown'}/", tables[sql.text]
        yield from (("reads", prefix + name) for name in found.reads)
        yield from (("writes", prefix + name) for name in found.writes)


def changed_rows(
    held: Iterable[EdgeRow],
    era: EraRow,
    edges: set[Edge],
    projects: Mapping[str, str],
) -> list[EdgeRow]:
    """The rows that a DAG's new era closes, and those that it opens."""
    rows, new = [], set(edges)
    for row in held:
        if row.project == era.project and (edge := Edge.of(row)) in new:
            new.remove(edge)
        else:
            rows.append(replace(row, until=era.at, closed=era.step))
    for position, edge in enumerate(sorted(new)):
        owner = era.dag_id, era.step, position, era.version, era.project
        task, up_project = (edge.task_id, edge.task_version), projects.get(edge.up[0])
        rows.append(
            EdgeRow(*owner, *task, edge.kind, *edge.down, *edge.up, edge.detail, up_project, era.at)
        )
    return rows


def name_of(node: Node, separator: str = ".") -> str:
    dag_id, name = node
    if not dag_id:
        return name if "://" in name else f"asset:{name}"
    if dag_id == HIDDEN:
        return f"hidden:{name}"
    if dag_id == PROJECT:
        return f"project:{name}"
    return f"{dag_id}{separator}{name}" if name else dag_id


def _task_version(task: TaskSpec) -> str:
    """Without its place in the DAG, and its dates, which many files compute as they load."""
    own = replace(task, upstream=(), setups=(), start_date=None, end_date=None)
    as_stored = msgpack.decode(msgpack.encode(own), type=TaskSpec)  # There, 60 has become 60.0.
    return blake2b(msgpack.encode(as_stored, order="deterministic"), digest_size=8).hexdigest()


def _task_edges(dag_id: str, task: TaskSpec, tables: Tables) -> Iterator[Edge]:
    version, own = _task_version(task), (dag_id, task.task_id)
    declared = [(kind, ("", uri), "") for kind, uri in _assets_of(task, tables)]
    for link in task.links:
        detail = msgspec.json.encode(link.detail, order="sorted").decode()
        declared.append((link.kind, (link.dag_id, link.task_id or link.group_id or ""), detail))
    for kind, (place, name), detail in declared:
        other = _storable(place, ID_LIMIT), _storable(name, URI_LIMIT)
        ends = (other, own) if kind in ("outlet", "writes", "trigger", "marker") else (own, other)
        yield Edge(task.task_id, version, kind, *ends, detail)


def _storable(name: str, limit: int) -> str:
    """PostgreSQL can store no NUL, and index no long row. Nothing that exists has such a name."""
    return name.replace("\0", "").encode()[:limit].decode(errors="ignore")
