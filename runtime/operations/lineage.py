"""Operations on lineage: what depends on what, and why something has failed or waits.

A target is `dag`, `dag.task`, `dag.group`, `project:name` or an asset's URI.
"""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from runtime.commands.load_report import LoadReport
from runtime.errors import InvalidInput, require_name
from runtime.lineage.records import Cause, Difference, Direction, Impact, Lineage, Rebuilt
from runtime.operations.about import their_dags
from runtime.operations.base import When, require_count
from runtime.operations.declaring import ADMIN, VIEWER, operation

if TYPE_CHECKING:
    from runtime.lineage.graph import LineageGraph
    from runtime.lineage.queries import Index
    from runtime.operations import Operations
    from runtime.session.session import Session

LONGEST_TARGET = 2000

AsOf = When | int | None
"""A moment, or a version of the target's DAG: the last moment at which that was its newest."""

_indexes: WeakKeyDictionary[Session, Index] = WeakKeyDictionary()


@operation(role=VIEWER, about=their_dags)
async def upstream(
    self: Operations,
    target: str,
    *,
    depth: int | None = None,
    as_of: AsOf = None,
    own_tasks: bool = False,
) -> Lineage:
    """What the target depends on, up to `depth` edges away. `as_of` is a time or a version.

    `own_tasks` adds all the tasks inside the target, and the edges between them.
    """
    return await _lineage(self, target, "upstream", depth, as_of, own_tasks=own_tasks)


@operation(role=VIEWER, about=their_dags)
async def downstream(
    self: Operations,
    target: str,
    *,
    depth: int | None = None,
    as_of: AsOf = None,
    own_tasks: bool = False,
) -> Lineage:
    """What depends on the target, up to `depth` edges away. `as_of` is a time or a version.

    `own_tasks` adds all the tasks inside the target, and the edges between them.
    """
    return await _lineage(self, target, "downstream", depth, as_of, own_tasks=own_tasks)


@operation(role=VIEWER, about=their_dags)
async def impact(
    self: Operations, target: str, *, depth: int | None = None, as_of: AsOf = None
) -> Impact:
    """All that depends on the target, by project, with owners and next runs."""
    from runtime.lineage.queries import impact

    graph, _ = await _graph_and_moment(self, target, depth, as_of)
    return await impact(graph, target, depth)


@operation(role=VIEWER, about=their_dags)
async def cause(
    self: Operations,
    target: str,
    run_id: str | None = None,
    *,
    depth: int | None = None,
    as_of: AsOf = None,
) -> Cause:
    """Follow a failed or waiting DAG or task to the first real failures, in any DAG.

    By default the run is the oldest under way or, if there is none, the newest.
    """
    from runtime.lineage.cause import CauseSearch
    from runtime.lineage.edges import PROJECT
    from runtime.lineage.queries import resolve

    graph, moment = await _graph_and_moment(self, target, depth, as_of)
    node, *_ = await resolve(graph, target)
    if node[0] in ("", PROJECT):
        what = "a project" if node[0] else "an asset"
        raise InvalidInput(f"{target!r} is {what}, and has no runs. Give a DAG or a task.")
    run_id = None if run_id is None else require_name("run id", run_id)
    return await CauseSearch(self.session, graph, moment).cause(node, run_id, depth)


@operation(role=VIEWER)
async def lineage_diff(self: Operations, found: LoadReport) -> Difference:
    """What deploying these loaded DAGs would break."""
    from runtime.lineage.problems import difference

    return await difference(self.session.db, found)


@operation(role=ADMIN)
async def rebuild_lineage(self: Operations) -> Rebuilt:
    """Derive the lineage table again from the stored versions. It is safe to repeat."""
    from runtime.lineage.rebuild import rebuild

    return await rebuild(self.session.db, self.session.clock.now())


async def present_graph(self: Operations, uri: str) -> LineageGraph:
    """As the caller may see it, for questions about an asset."""
    graph, _ = await _graph_and_moment(self, uri, None, None)
    return graph


async def _lineage(
    self: Operations,
    target: str,
    direction: Direction,
    depth: int | None,
    as_of: AsOf,
    *,
    own_tasks: bool,
) -> Lineage:
    from runtime.lineage.queries import lineage

    graph, _ = await _graph_and_moment(self, target, depth, as_of)
    return await lineage(graph, target, direction, depth, own_tasks=own_tasks)


async def _graph_and_moment(
    self: Operations, target: str, depth: int | None, as_of: AsOf
) -> tuple[LineageGraph, float | None]:
    """The moment is None for the present."""
    from runtime.lineage.confined import ConfinedGraph
    from runtime.stores.queries.dags import all_dag_ids

    is_text = isinstance(target, str) and target.isprintable()
    if not is_text or not 0 < len(target) <= LONGEST_TARGET:
        raise InvalidInput(f"{target!r:.80} is no target. Give a DAG, dag.task or a URI.")
    if depth is not None:
        require_count("depth", depth)
    scope = self._scope
    seen = None if scope.is_everything else set(await all_dag_ids(self.session.db, scope))
    graph, moment = await _whole_graph(self, target, as_of, seen)
    return graph if seen is None else ConfinedGraph(graph, scope, seen), moment


async def _whole_graph(
    self: Operations, target: str, as_of: AsOf, seen: set[str] | None
) -> tuple[LineageGraph, float | None]:
    from runtime.lineage.queries import Index
    from runtime.stores.queries.lineage import end_of_step

    if self.session not in _indexes:
        _indexes[self.session] = Index(self.session.db)
    index = _indexes[self.session]
    if as_of is None:
        return await index.now(), None
    if isinstance(as_of, str) and as_of.isdecimal() and len(as_of) < len("20250131"):
        as_of = int(as_of)
    if isinstance(as_of, int):
        graph = await index.at_version(target, require_count("as_of", as_of), seen)
        return graph, await end_of_step(self.session.db, graph.step)
    moment = self._given_moment("as_of", as_of)
    return await index.at(moment), moment
