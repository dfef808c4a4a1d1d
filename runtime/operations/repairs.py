"""Operations on stale runs: those that consumed something which has been done again since."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from runtime.commands.repairs import AT_ONCE, StartRepair
from runtime.commands.revisions import require_revision, revision_of
from runtime.errors import InvalidInput, require_name, unknown_run
from runtime.lineage.records import RepairPlan, Staleness
from runtime.operations.about import a_dag, require_on_dag, their_dags
from runtime.operations.base import require_count
from runtime.operations.declaring import OPERATOR, VIEWER, operation
from runtime.operations.lineage import _graph_and_moment
from runtime.principal import EVERY_DAG, Scope
from runtime.queries.records import when
from runtime.stores.queries import consumed as stored
from runtime.stores.queries.runs import find_run
from runtime.stores.tables.consumed import ConsumedRow
from runtime.stores.tables.runs import RunRow

if TYPE_CHECKING:
    from runtime.lineage.edges import Node
    from runtime.lineage.stale_report import Report
    from runtime.lineage.staleness import Stale
    from runtime.operations import Operations

LISTED = 1000


@operation(role=VIEWER, about=their_dags)
async def stale(
    self: Operations, target: str | None = None, run_id: str | None = None, *, limit: int = LISTED
) -> Staleness:
    """The finished runs that are out of date and why, each after the stale runs that it consumed.

    A target means its own stale runs, those that are stale because of it, and all that these need
    first. With `run_id` it is that one run of a DAG.
    """
    require_count("limit", limit)
    return await _staleness(self, *await _find(self, target, run_id, EVERY_DAG), limit)


@operation(role=VIEWER, about=a_dag)
async def why_stale(self: Operations, dag_id: str, run_id: str) -> Staleness:
    """As `stale`, with no run but this one. It reads only what the run was built on."""
    db, key = self.session.db, (await self.get_run(dag_id, run_id))._row.id
    above = set(await stored.above(db, key))
    outdated = await stored.outdated_of(db, list(above))
    found, report = await _survey(self, outdated, EVERY_DAG, lambda run: run.id in above)
    return await _staleness(self, [each for each in found if each.row.id == key], report, 1)


async def _staleness(self: Operations, found: list[Stale], report: Report, limit: int) -> Staleness:
    finished = [each for each in found if each.row.ended_at is not None]
    live = [each for each in found if each.row.ended_at is None]
    return Staleness(
        runs=[report.of(each) for each in finished[:limit]],
        total=len(finished),
        under_way=[report.of(each) for each in live[:limit]],
        unrecorded_before=when(await stored.unrecorded_until(self.session.db)),
    )


@operation(role=OPERATOR, about=their_dags)
async def repair(
    self: Operations,
    target: str | None = None,
    run_id: str | None = None,
    *,
    max_active_runs: int = AT_ONCE,
    dry_run: bool = False,
    revision: str | None = None,
) -> RepairPlan:
    """Run again the stale tasks of what `stale` lists, each run once those above it are repaired.

    The repair is a backfill: `get_backfill` has its progress, and `cancel_backfill` stops it.
    """
    from runtime.lineage.staleness import as_plan

    require_count("max_active_runs", max_active_runs)
    found, report = await _find(self, target, run_id, self._principal.scope(OPERATOR))
    chosen = [each for each in found if not (each.obstacle or each.row.id in report.repairs)]
    left = [each for each in found if each.obstacle or each.row.id in report.repairs]
    present = revision_of([(each.row.id, sorted(each.tasks)) for each in chosen])
    require_revision(revision, present, "The list of stale runs")
    key = None
    if chosen and not dry_run:
        name = target and (f"{target} {run_id}" if run_id else target)
        key = await self._submit(StartRepair(name, as_plan(chosen), max_active_runs))
    return RepairPlan(
        id=key,
        runs=[report.of(each) for each in chosen],
        left=[report.of(each) for each in left],
        unrecorded_before=when(await stored.unrecorded_until(self.session.db)),
        revision=present,
    )


async def _find(
    self: Operations, target: str | None, run_id: str | None, may_clear: Scope
) -> tuple[list[Stale], Report]:
    """Those that the caller may see. One outside `may_clear` is an obstacle."""
    from runtime.lineage.edges import PROJECT
    from runtime.lineage.stale_report import about

    db, nodes = self.session.db, None if target is None else await _nodes(self, target)
    if run_id is not None:
        if not nodes or not nodes[0][0] or nodes[0][0] == PROJECT:
            raise InvalidInput("A run id needs a DAG or a task as the target. Give one.")
        await require_on_dag(self, VIEWER, nodes[0][0])
        if not await find_run(db, nodes[0][0], require_name("run id", run_id)):
            raise unknown_run(nodes[0][0], run_id)
    found, report = await _survey(self, await stored.outdated(db), may_clear)
    if nodes is not None:
        found = about(found, set(nodes), run_id)
    return [each for each in found if report.sees(each.row.dag_id)], report


async def _survey(
    self: Operations,
    outdated: list[ConsumedRow],
    may_clear: Scope,
    admits: Callable[[RunRow], bool] = lambda run: True,
) -> tuple[list[Stale], Report]:
    from runtime.lineage.stale_report import Report
    from runtime.lineage.staleness import survey

    db = self.session.db
    found, dags = await survey(db, outdated, admits, may_clear)
    repairs = await stored.repairs_of(db, [each.row.id for each in found])
    return found, Report(dags, self._scope, repairs)


async def _nodes(self: Operations, target: str) -> list[Node]:
    """An asset stands for the tasks that produce it too."""
    from runtime.lineage.queries import resolve

    graph, _ = await _graph_and_moment(self, target, None, None)
    nodes = await resolve(graph, target)
    if nodes[0][0]:
        return nodes
    await graph.read_steps(nodes, "upstream")
    return nodes + [node for node, _ in graph.steps["upstream"].get(nodes[0], ())]
