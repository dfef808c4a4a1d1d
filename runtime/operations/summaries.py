"""Operations that give a page all that it shows in one answer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from runtime.operations.about import a_dag, no_project, their_dags
from runtime.operations.assets import explained
from runtime.operations.base import PAGE, number_after, page_of, require_count
from runtime.operations.declaring import VIEWER, operation
from runtime.principal import EVERY_DAG
from runtime.queries import listings, outline, summaries, usage
from runtime.queries.form_values import as_inputs
from runtime.queries.freshness import freshness
from runtime.queries.outline import DagOutline
from runtime.queries.overview import (
    SHOWN,
    AssetView,
    DagBoard,
    Overview,
    assets_by_uri,
    board_of,
    overview_at,
)
from runtime.queries.records import Page
from runtime.queries.summaries import Grid, RunSummary, Stretch
from runtime.queries.usage import PoolUsage
from runtime.sdk.masking import MASK
from runtime.stores.queries.runs import find_run

if TYPE_CHECKING:
    from runtime.operations import Operations


@operation(role=VIEWER, about=their_dags)
async def overview(self: Operations) -> Overview:
    """What needs attention, what is running and what comes next."""
    approvals = await self.list_waiting(only_approvals=True, limit=SHOWN)
    db, now, errors = self.session.db, self.session.clock.now(), await self.list_load_errors()
    found = await overview_at(db, self._scope, now, load_errors=errors, approvals=approvals.items)
    stale = [asset for asset in await freshness(db, now, self._scope) if asset.is_stale]
    found.counts.stale, found.stale = len(stale), await explained(self, stale[:SHOWN])
    return found


@operation(role=VIEWER, about=their_dags)
async def dag_board(
    self: Operations,
    *,
    search: str | None = None,
    tag: str | None = None,
    project: str | None = None,
    paused: bool | None = None,
    retired: bool = False,
    runs: int = 10,
    limit: int = PAGE,
    after: str | None = None,
) -> DagBoard:
    """DAGs in order of id, each with its newest runs."""
    count = require_count("runs", runs, most=50)
    filters: dict[str, Any] = {"search": search, "tag": tag, "project": project}
    size = require_count("limit", limit, most=1000)
    page = await self.list_dags(**filters, paused=paused, retired=retired, limit=size, after=after)
    return await board_of(self.session.db, self._scope, page, runs=count, retired=retired)


@operation(role=VIEWER, about=a_dag)
async def grid(
    self: Operations,
    dag_id: str,
    *,
    only_failed: bool = False,
    with_run: str | None = None,
    limit: int = 25,
    after: str | None = None,
) -> Grid:
    """A DAG's newest runs by its tasks, which are in topological order within their groups.

    `only_failed` leaves out the runs in which nothing failed. The run whose id is `with_run` is
    there even if the page would not reach it.
    """
    size = require_count("limit", limit, most=200)
    await self.session.dag(dag_id)
    rows = await listings.runs(
        self.session.db,
        EVERY_DAG,
        size + 1,
        number_after(after),
        dag_id=dag_id,
        with_failure=only_failed,
    )
    page = page_of(rows, size, lambda row: row, lambda row: row.id)
    runs = {row.id: row for row in page}
    if with_run and (wanted := await find_run(self.session.db, dag_id, with_run)):
        runs[wanted.id] = wanted
    newest_first = [runs[key] for key in sorted(runs, reverse=True)]
    return await summaries.grid(self.session, dag_id, newest_first, page.next)


@operation(role=VIEWER, about=a_dag)
async def run_summary(self: Operations, dag_id: str, run_id: str) -> RunSummary:
    """A run with the state and times of each task, for a graph or a Gantt chart."""
    return await summaries.summary(self.session, (await self.get_run(dag_id, run_id))._row)


@operation(role=VIEWER, about=a_dag)
async def run_stretches(self: Operations, dag_id: str, run_id: str) -> list[Stretch]:
    """When a run's mapped tasks were at work, by state, with their earlier attempts."""
    return await summaries.stretches(self.session, (await self.get_run(dag_id, run_id))._row)


@operation(role=VIEWER, about=a_dag)
async def graph(self: Operations, dag_id: str, version: int | None = None) -> DagOutline:
    """A DAG's tasks, edges, groups and documentation; by default of its newest version."""
    return DagOutline.of(await self.session.spec(dag_id, version))


@operation(role=VIEWER, about=a_dag)
async def params_schema(self: Operations, dag_id: str) -> dict[str, Any]:
    """What a run's conf may hold, as JSON Schema. A secret default is left out."""
    spec = await self.session.spec(dag_id)
    schema = outline.params_schema(spec.params, spec.task_params)
    fields = schema["properties"]
    defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
    for name, default in as_inputs(self.session, spec, defaults).items():
        if default != MASK:
            fields[name]["default"] = default
    return schema


@operation(role=VIEWER, about=a_dag)
async def conf_to_repeat(self: Operations, dag_id: str, run_id: str) -> dict[str, Any]:
    """A run's conf as the DAG takes it again. Secrets and what JSON cannot hold are masked."""
    run, spec = await self.get_run(dag_id, run_id), await self.session.spec(dag_id)
    return as_inputs(self.session, spec, run.details.conf, lambda: run.conf)


@operation(role=VIEWER, about=no_project)
async def pool_usage(self: Operations) -> list[PoolUsage]:
    """Each pool, with its slots in use and the tasks that wait for one.

    A pool that tasks wait for and that does not exist comes first, with `is_missing`.
    """
    found = await usage.pool_usage(self.session, await self.list_pools())
    return [pool for pool in found if self._scope.is_everything or not pool.is_missing]


@operation(role=VIEWER, about=their_dags)
async def list_assets(
    self: Operations, *, limit: int = PAGE, after: str | None = None
) -> Page[AssetView]:
    """The assets that have had an event, have a bound or that a DAG is scheduled on, by URI."""
    db, size = self.session.db, require_count("limit", limit, most=1000)
    assets = await assets_by_uri(db, self._scope)
    for each in await freshness(db, self.session.clock.now(), self._scope):
        assets.setdefault(each.uri, AssetView(each.uri)).is_stale = each.is_stale
    uris = sorted(uri for uri in assets if uri > (after or ""))
    return page_of(uris, size, assets.__getitem__, str)
