"""What the first page and the lists of DAGs and assets show."""

from __future__ import annotations

from collections import Counter, defaultdict
from datetime import datetime

from msgspec import Struct
from msgspec.structs import asdict

from runtime.queries.records import DagView, LoadErrorView, Page, when
from runtime.queries.summaries import RunBrief
from runtime.queries.waiting import WaitView
from runtime.stores.queries import overview as queries
from runtime.stores.queries.reader import Reader
from runtime.stores.queries.runs import runs_by_key
from runtime.stores.tables.dags import DAG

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


async def overview_at(
    db: Reader, now: float, *, load_errors: list[LoadErrorView], approvals: list[WaitView]
) -> Overview:
    active = "WHERE NOT retired AND"
    broken = await db.select(DAG, f"{active} error IS NOT NULL ORDER BY 1 LIMIT ?", SHOWN)
    due = f"{active} NOT paused AND next_run_after IS NOT NULL ORDER BY next_run_after LIMIT ?"
    return Overview(
        now=when(now),
        counts=await _counts(db),
        activity=await _activity(db, now - DAY),
        failures=await _failures(db),
        load_errors=load_errors,
        unschedulable=[DagView.of(row) for row in broken],
        approvals=approvals,
        live=[RunBrief.of(row) for row in await queries.live_runs(db, SHOWN)],
        upcoming=[DagView.of(row) for row in await db.select(DAG, due, SHOWN)],
    )


async def board_of(db: Reader, page: Page[DagView], *, runs: int, retired: bool) -> DagBoard:
    cards = {dag.dag_id: DagCard(**asdict(dag), runs=[]) for dag in page}
    for row in await queries.latest_runs(db, list(cards), runs):
        cards[row[0]].runs.append(RunBrief(*row[:4], *map(when, row[4:])))
    dags = await db.fetch("SELECT tags, project FROM dag WHERE retired = ?", retired)
    tags = Counter(sorted(tag for text, _ in dags for tag in text.split("\n") if tag))
    projects = Counter(sorted(project for _, project in dags))
    return DagBoard(list(cards.values()), page.next, len(dags), dict(tags), dict(projects))


async def assets_by_uri(db: Reader) -> dict[str, AssetView]:
    assets: dict[str, AssetView] = {}
    latest = "SELECT max(id) FROM asset_event GROUP BY uri"
    for uri, at in await db.fetch(f"SELECT uri, at FROM asset_event WHERE id IN ({latest})"):
        assets[uri] = AssetView(uri, when(at))
    scheduled = "SELECT dag_id, assets FROM dag WHERE assets <> '' AND NOT retired ORDER BY 1"
    for dag_id, uris in await db.fetch(scheduled):
        for uri in uris.split("\n"):
            assets.setdefault(uri, AssetView(uri)).consumers.append(dag_id)
    return assets


async def _counts(db: Reader) -> Counts:
    [row] = await db.fetch(
        "SELECT (SELECT count(*) FROM dag WHERE NOT retired), "
        "(SELECT count(*) FROM dag WHERE NOT retired AND paused), "
        "count(*) FILTER (WHERE state = 'queued'), count(*) FILTER (WHERE state = 'running') "
        "FROM dag_run WHERE ended_at IS NULL"
    )
    dags, paused, queued, running = row
    return Counts(dags, paused, queued, running, await queries.count_waiting(db))


async def _activity(db: Reader, since: float) -> Activity:
    rows = await queries.activity(db, since, RUNS_COUNTED)
    hours: dict[int, dict[str, int]] = defaultdict(dict)
    totals: Counter[str] = Counter()
    for hour, state, count, _ in rows:
        hours[hour][state] = count
        totals[state] += count
    if totals.total() == RUNS_COUNTED:
        since = min(row[3] for row in rows)
    by_hour = [Hour(when(hour * 3600), runs) for hour, runs in hours.items()]
    return Activity(when(since), dict(totals), by_hour)


async def _failures(db: Reader) -> list[Failure]:
    found = []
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
