"""Operations that tell how an asset stands."""

from __future__ import annotations

from typing import TYPE_CHECKING, get_args

from runtime.errors import InvalidInput
from runtime.operations.about import their_dags
from runtime.operations.base import (
    LONGEST_PAGE,
    PAGE,
    When,
    number_after,
    page_of,
    require_choice,
    require_count,
)
from runtime.operations.declaring import VIEWER, operation
from runtime.operations.lineage import present_graph
from runtime.queries import asset_events, asset_partitions
from runtime.queries.assets import (
    AssetDetails,
    Neighbour,
    Partitions,
    PartitionState,
    PartitionView,
)
from runtime.queries.freshness import Freshness, freshness
from runtime.queries.records import Page, when

if TYPE_CHECKING:
    from runtime.lineage.graph import LineageGraph
    from runtime.lineage.records import Direction, StaleRun
    from runtime.operations import Operations

ALL = 2**31 - 1


@operation(role=VIEWER, about=their_dags)
async def get_asset(self: Operations, uri: str) -> AssetDetails:
    """An asset's last update and freshness, and the tasks and DAGs that make and use it."""
    uri = await asset_events.as_declared(self.session.db, uri)
    db, graph = self.session.db, await present_graph(self, uri)
    producers, hidden = await _beside(graph, uri, "upstream")
    consumers, also_hidden = await _beside(graph, uri, "downstream")
    events = await asset_events.newest(db, self._scope, 1, None, uri=uri, started=None)
    bounded = await explained(self, await freshness(db, self.session.clock.now(), self._scope, uri))
    is_named = bool(producers or consumers)
    return AssetDetails(
        updated_at=when(events[0].at) if events else None,
        freshness=bounded[0] if bounded else None,
        producers=producers,
        consumers=consumers,
        hidden=len(hidden | also_hidden),
        stale_runs=len(await _stale_runs(self, uri)) if is_named else 0,
    )


@operation(role=VIEWER, about=their_dags)
async def list_partitions(
    self: Operations,
    uri: str,
    *,
    since: When | None = None,
    until: When | None = None,
    state: PartitionState | None = None,
    as_list: bool = False,
    limit: int = PAGE,
    after: str | None = None,
) -> Partitions:
    """An asset's keys, each as present, stale, running, failed or missing.

    Keys that are times are those of a span, by default the latest, with the ones that are missing.
    `as_list` gives every key that exists, as for keys that are not times.
    """
    from runtime.lineage.partition_calendar import explain_missing, states_of, timeline_of

    size = require_count("limit", limit, most=LONGEST_PAGE)
    require_choice("state", state, get_args(PartitionState))
    uri = await asset_events.as_declared(self.session.db, uri)
    session, graph = self.session, await present_graph(self, uri)
    producers, _ = await _beside(graph, uri, "upstream")
    is_named = bool(producers or (await _beside(graph, uri, "downstream"))[0])
    dag_ids = sorted({each.dag_id for each in producers if each.kind == "outlet"})
    may_see = is_named or self._scope.is_everything
    if not (may_see and await asset_partitions.keys_in_order(session.db, uri, dag_ids, 1)):
        return Partitions([])
    stale = await _stale_runs(self, uri) if producers else []

    async def views(dates: dict[str, float | None]) -> list[PartitionView]:
        return await states_of(session, self._scope, uri, dag_ids, dates, stale)

    timeline = None if as_list else await timeline_of(session, uri, dag_ids)
    if timeline is None:
        if since is not None or until is not None:
            raise InvalidInput(f"The keys of {uri} are not taken as times. Give no span.")
        found: list[PartitionView] = []
        while len(found) <= size and (
            keys := await asset_partitions.keys_in_order(
                session.db, uri, dag_ids, max(size + 1, PAGE), after or ""
            )
        ):
            found += [v for v in await views(dict.fromkeys(keys)) if state in (None, v.state)]
            after = keys[-1]
        page = page_of(found, size, lambda view: view, lambda view: view.key)
        return Partitions(page.items, page.next)
    zone = timeline.timezone
    span = timeline.span(self._moment("since", since, zone), self._moment("until", until, zone))
    dates = timeline.expected(*span)
    for dag_id in dag_ids:  # A run may be given a key that its timetable would not give.
        dates = await asset_partitions.keys_run(session.db, dag_id, *span) | dates
    found = await views(dict(sorted(dates.items(), key=lambda each: -each[1])))
    answer, start = timeline.summary(*span, found), number_after(after) or 0
    found = [view for view in found if state in (None, view.state)]
    answer.items = found[start : start + size]
    await explain_missing(session, dag_ids, answer.items)
    answer.next = str(start + size) if start + size < len(found) else None
    return answer


@operation(role=VIEWER, about=their_dags)
async def list_freshness(
    self: Operations, *, only_stale: bool = False, limit: int = PAGE, after: str | None = None
) -> Page[Freshness]:
    """The assets that have a `fresh_within`, in the order in which they lapse, with the causes."""
    start = number_after(after) or 0
    end = start + require_count("limit", limit, most=LONGEST_PAGE)
    found = await freshness(self.session.db, self.session.clock.now(), self._scope)
    found = [each for each in found if each.is_stale or not only_stale]
    return Page(await explained(self, found[start:end]), str(end) if end < len(found) else None)


async def explained(self: Operations, assets: list[Freshness]) -> list[Freshness]:
    """Fill in the causes of those that are stale."""
    if not (stale := [asset for asset in assets if asset.is_stale]):
        return assets
    from runtime.lineage.holdups import holdups

    for asset in stale:
        asset.causes = await holdups(self.session, await present_graph(self, asset.uri), asset.uri)
    return assets


async def _beside(
    graph: LineageGraph, uri: str, direction: Direction
) -> tuple[list[Neighbour], set[str]]:
    """What is one edge away, and what stands in for the DAGs that may not be seen."""
    from runtime.lineage.edges import HIDDEN

    await graph.read_steps([("", uri)], direction)
    steps = graph.steps[direction].get(("", uri), ())
    seen = {Neighbour(*node, kind) for node, kind in steps if node[0] != HIDDEN}
    return sorted(seen), {node[1] for node, _ in steps if node[0] == HIDDEN}


async def _stale_runs(self: Operations, uri: str) -> list[StaleRun]:
    from runtime.lineage.edges import name_of

    return (await self.stale(name_of(("", uri)), limit=ALL)).runs
