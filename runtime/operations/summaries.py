"""Operations that give a page all that it shows in one answer."""

from __future__ import annotations

from collections import Counter, defaultdict
from datetime import datetime
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import asdict

from runtime.operations.base import PAGE, number_after, page_of, require_count
from runtime.operations.declaring import VIEWER, operation
from runtime.operations.waiting import WaitView
from runtime.queries import outline, summaries, usage
from runtime.queries.outline import DagOutline
from runtime.queries.records import DagView, LoadErrorView, Page, when
from runtime.queries.summaries import Grid, RunBrief, RunSummary
from runtime.queries.usage import PoolUsage
from runtime.stores.queries import overview as queries
from runtime.stores.queries.reader import Where
from runtime.stores.queries.runs import find_run, runs_by_key
from runtime.stores.tables.dags import DAG
from runtime.stores.tables.runs import RUN

if TYPE_CHECKING:
    from runtime.operations import Operations

SHOWN = 20
DAY = 24 * 3600
RUNS_COUNTED = 20_000


class Failure(RunBrief):
    """A DAG's latest failed run. `is_recovered` if a later run has succeeded."""

    task_id: str | None
    map_index: int
    error: str | None
    failures: int  # How many of the newest 1,000 failed runs are this DAG's.
    is_recovered: bool


class Counts(Struct):
    dags: int
    paused: int
    queued: int
    running: int
    waiting: int  # Tasks. The two above are runs.


class Hour(Struct):
    start: datetime
    runs: dict[str, int]


class Activity(Struct):
    """The runs created since a moment, by state: a day's, or the newest 20,000."""

    since: datetime
    runs: dict[str, int]
    hours: list[Hour]


class Overview(Struct):
    """Each list but `load_errors` has at most 20 items."""

    now: datetime
    counts: Counts
    activity: Activity
    failures: list[Failure]
    load_errors: list[LoadErrorView]
    unschedulable: list[DagView]
    approvals: list[WaitView]
    live: list[RunBrief]
    upcoming: list[DagView]


class DagCard(DagView):
    runs: list[RunBrief]  # Newest first.


class DagBoard(Struct):
    """A page of DAGs, and how many DAGs there are in all, with each tag and in each project."""

    items: list[DagCard]
    next: str | None
    total: int
    tags: dict[str, int]
    projects: dict[str, int]


class AssetView(Struct):
    uri: str
    updated_at: datetime | None = None
    consumers: list[str] = []  # The DAGs that are scheduled on it.


@operation(role=VIEWER)
async def overview(self: Operations) -> Overview:
    """What needs attention, what is running and what comes next."""
    db, now = self.session.db, self.session.clock.now()
    active = "WHERE NOT retired AND"
    broken = await db.select(DAG, f"{active} error IS NOT NULL ORDER BY 1 LIMIT ?", SHOWN)
    due = f"{active} NOT paused AND next_run_after IS NOT NULL ORDER BY next_run_after LIMIT ?"
    return Overview(
        when(now),
        await _counts(self),
        await _activity(self, now - DAY),
        await _failures(self),
        await self.list_load_errors(),
        [DagView.of(row) for row in broken],
        (await self.list_waiting(only_approvals=True, limit=SHOWN)).items,
        [RunBrief.of(row) for row in await queries.live_runs(db, SHOWN)],
        [DagView.of(row) for row in await db.select(DAG, due, SHOWN)],
    )


@operation(role=VIEWER)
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
    db, count = self.session.db, require_count("runs", runs, most=50)
    filters: dict[str, Any] = {"search": search, "tag": tag, "project": project}
    size = require_count("limit", limit, most=1000)
    page = await self.list_dags(**filters, paused=paused, retired=retired, limit=size, after=after)
    cards = {dag.dag_id: DagCard(**asdict(dag), runs=[]) for dag in page}
    for row in await queries.latest_runs(db, list(cards), count):
        cards[row[0]].runs.append(RunBrief(*row[:4], *map(when, row[4:])))
    dags = await db.fetch("SELECT tags, project FROM dag WHERE retired = ?", retired)
    tags = Counter(sorted(tag for text, _ in dags for tag in text.split("\n") if tag))
    projects = Counter(sorted(project for _, project in dags))
    return DagBoard(list(cards.values()), page.next, len(dags), dict(tags), dict(projects))


@operation(role=VIEWER)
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
    where = Where().add("dag_id = ?", dag_id).add("id < ?", number_after(after))
    if only_failed:
        where.add(queries.HAS_FAILURE)
    size = require_count("limit", limit, most=200)
    await self.session.dag(dag_id)
    clause = f"{where} ORDER BY id DESC LIMIT ?"
    rows = await self.session.db.select(RUN, clause, *where.args, size + 1)
    page = page_of(rows, size, lambda row: row, lambda row: row.id)
    runs = {row.id: row for row in page}
    if with_run and (wanted := await find_run(self.session.db, dag_id, with_run)):
        runs[wanted.id] = wanted
    newest_first = [runs[key] for key in sorted(runs, reverse=True)]
    return await summaries.grid(self.session, dag_id, newest_first, page.next)


@operation(role=VIEWER)
async def run_summary(self: Operations, dag_id: str, run_id: str) -> RunSummary:
    """A run with the state and times of each task, for a graph or a Gantt chart."""
    return await summaries.summary(self.session, (await self.get_run(dag_id, run_id))._row)


@operation(role=VIEWER)
async def graph(self: Operations, dag_id: str, version: int | None = None) -> DagOutline:
    """A DAG's tasks, edges, groups and documentation; by default of its newest version."""
    return DagOutline.of(await self.session.spec(dag_id, version))


@operation(role=VIEWER)
async def params_schema(self: Operations, dag_id: str) -> dict[str, Any]:
    """What a run's conf may hold, as JSON Schema. A secret default is left out."""
    return outline.params_schema(await self.session.spec(dag_id))


@operation(role=VIEWER)
async def pool_usage(self: Operations) -> list[PoolUsage]:
    """Each pool, with its slots in use and the tasks that wait for one."""
    return await usage.pool_usage(self.session, await self.list_pools())


@operation(role=VIEWER)
async def list_assets(
    self: Operations, *, limit: int = PAGE, after: str | None = None
) -> Page[AssetView]:
    """The assets that have had an event or that a DAG is scheduled on, by URI."""
    db, size = self.session.db, require_count("limit", limit, most=1000)
    assets: dict[str, AssetView] = {}
    latest = "SELECT max(id) FROM asset_event GROUP BY uri"
    for uri, at in await db.fetch(f"SELECT uri, at FROM asset_event WHERE id IN ({latest})"):
        assets[uri] = AssetView(uri, when(at))
    scheduled = "SELECT dag_id, assets FROM dag WHERE assets <> '' AND NOT retired ORDER BY 1"
    for dag_id, uris in await db.fetch(scheduled):
        for uri in uris.split("\n"):
            assets.setdefault(uri, AssetView(uri)).consumers.append(dag_id)
    uris = sorted(uri for uri in assets if uri > (after or ""))
    return page_of(uris, size, assets.__getitem__, str)


async def _counts(self: Operations) -> Counts:
    db = self.session.db
    [row] = await db.fetch(
        "SELECT (SELECT count(*) FROM dag WHERE NOT retired), "
        "(SELECT count(*) FROM dag WHERE NOT retired AND paused), "
        "count(*) FILTER (WHERE state = 'queued'), count(*) FILTER (WHERE state = 'running') "
        "FROM dag_run WHERE ended_at IS NULL"
    )
    dags, paused, queued, running = row
    return Counts(dags, paused, queued, running, await queries.count_waiting(db))


async def _activity(self: Operations, since: float) -> Activity:
    rows = await queries.activity(self.session.db, since, RUNS_COUNTED)
    hours: dict[int, dict[str, int]] = defaultdict(dict)
    totals: Counter[str] = Counter()
    for hour, state, count, _ in rows:
        hours[hour][state] = count
        totals[state] += count
    if totals.total() == RUNS_COUNTED:
        since = min(row[3] for row in rows)
    by_hour = [Hour(when(hour * 3600), runs) for hour, runs in hours.items()]
    return Activity(when(since), dict(totals), by_hour)


async def _failures(self: Operations) -> list[Failure]:
    db, found = self.session.db, []
    latest = await queries.latest_failures(db, SHOWN)
    runs = {row.id: row for row in await runs_by_key(db, [row[0] for row in latest])}
    for key, count, is_recovered in (row for row in latest if row[0] in runs):
        run, notes = runs[key], runs[key].decode_detail()
        index = await queries.first_failed_index(db, run, notes.failed_task_id or "")
        failure = Failure(
            **asdict(RunBrief.of(run)),
            task_id=notes.failed_task_id,
            map_index=index,
            error=notes.error,
            failures=count,
            is_recovered=bool(is_recovered),
        )
        found.append(failure)
    return found
