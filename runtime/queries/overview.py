"""What the first page and the lists of DAGs and assets show."""

from __future__ import annotations

from collections import Counter, defaultdict
from datetime import datetime

from msgspec import Struct
from msgspec.structs import asdict

from runtime.principal import Scope
from runtime.queries.asset_events import seen_events
from runtime.queries.freshness import Freshness
from runtime.queries.records import DagView, LoadErrorView, Page, TaskView, when
from runtime.queries.summaries import RunBrief
from runtime.queries.waiting import APPROVAL_TRIGGER, WaitView
from runtime.stores.database import Database
from runtime.stores.queries import overview as queries
from runtime.stores.queries.reader import Reader, Where
from runtime.stores.queries.runs import runs_by_key
from runtime.stores.queries.scopes import LAST, within
from runtime.stores.tables.dags import DAG
from runtime.stores.tables.runs import LIVE, RUN, UNDER_WAY

SHOWN = 20
DAY = 24 * 3600
RUNS_COUNTED = 20_000


class Failure(RunBrief):
    """A DAG's latest failure that stands, or else its latest.

    `is_recovered` if a later run has succeeded, for as late a date.
    """

    task_id: str | None
    map_index: int
    error: str | None
    failures: int  # How many of the newest 1,000 failed runs are this DAG's.
    is_recovered: bool
    is_retired: bool  # Its DAG is no longer deployed.


class HeldRun(RunBrief):
    """A run with tasks that no present code can run, and why, by their ids."""

    held: dict[str, str]


class Counts(Struct):
    """How many DAGs, runs and waiting tasks there are now."""

    dags: int
    paused: int
    queued: int
    running: int
    waiting: int  # Tasks. The two above are runs.
    failing: int  # Deployed DAGs with a failure that stands.
    unschedulable: int
    held: int  # Runs.
    approvals: int
    stale: int = 0  # Assets that are too old.


class Hour(Struct):
    """The runs that were created in one hour, by state."""

    start: datetime
    runs: dict[str, int]


class Activity(Struct):
    """The runs created since a moment, by state: a day's, or the newest 20,000."""

    since: datetime
    runs: dict[str, int]
    hours: list[Hour]


class Overview(Struct):
    """Each list but `load_errors` has at most 20 items, and `counts` has the totals."""

    now: datetime
    counts: Counts
    activity: Activity
    failures: list[Failure]
    load_errors: list[LoadErrorView]
    unschedulable: list[DagView]
    held: list[HeldRun]
    approvals: list[WaitView]
    live: list[RunBrief]
    upcoming: list[DagView]
    stale: list[Freshness] = []


class DagCard(DagView):
    """A DAG with its newest runs."""

    runs: list[RunBrief]  # Newest first.


class DagBoard(Struct):
    """A page of DAGs, and how many DAGs there are in all, with each tag and in each project."""

    items: list[DagCard]
    next: str | None
    total: int
    tags: dict[str, int]
    projects: dict[str, int]


class AssetView(Struct):
    """An asset, and when it last had an event."""

    uri: str
    updated_at: datetime | None = None
    consumers: list[str] = []  # The DAGs that are scheduled on it.
    is_stale: bool | None = None  # None without a `fresh_within`.


async def overview_at(
    db: Database,
    scope: Scope,
    now: float,
    *,
    load_errors: list[LoadErrorView],
    approvals: list[WaitView],
) -> Overview:
    seen, args = within(scope)
    active = f"WHERE {seen} AND NOT retired AND"
    broken = await db.select(DAG, f"{active} error IS NOT NULL ORDER BY 1 LIMIT ?", *args, SHOWN)
    due = f"{active} NOT paused AND next_run_after IS NOT NULL ORDER BY next_run_after LIMIT ?"
    failing, failures = await _failures(db, scope)
    held = await _held(db, scope)
    return Overview(
        now=when(now),
        counts=await _counts(db, scope, failing=failing, held=len(held)),
        activity=await _activity(db, scope, now - DAY),
        failures=failures,
        load_errors=load_errors,
        unschedulable=[DagView.of(row) for row in broken],
        held=held[:SHOWN],
        approvals=approvals,
        live=[RunBrief.of(row) for row in await queries.live_runs(db, scope, SHOWN)],
        upcoming=[DagView.of(row) for row in await db.select(DAG, due, *args, SHOWN)],
    )


async def board_of(
    db: Reader, scope: Scope, page: Page[DagView], *, runs: int, retired: bool
) -> DagBoard:
    cards = {dag.dag_id: DagCard(**asdict(dag), runs=[]) for dag in page}
    for row in await queries.latest_runs(db, list(cards), runs):
        cards[row[0]].runs.append(RunBrief(*row[:4], *map(when, row[4:])))
    where = Where(retired=retired).within(scope)
    dags = await db.fetch(f"SELECT tags, project FROM dag {where}", *where.args)
    tags = Counter(sorted(tag for text, _ in dags for tag in text.split("\n") if tag))
    projects = Counter(sorted(project for _, project in dags))
    return DagBoard(list(cards.values()), page.next, len(dags), dict(tags), dict(projects))


async def assets_by_uri(db: Reader, scope: Scope) -> dict[str, AssetView]:
    assets: dict[str, AssetView] = {}
    latest = Where().add("id IN (SELECT max(id) FROM asset_event GROUP BY uri)")
    where = seen_events(latest, scope)
    for uri, at in await db.fetch(f"SELECT uri, at FROM asset_event {where}", *where.args):
        assets[uri] = AssetView(uri, when(at))
    where = Where().add("assets <> '' AND NOT retired").within(scope)
    scheduled = f"SELECT dag_id, assets FROM dag {where} ORDER BY 1"
    for dag_id, uris in await db.fetch(scheduled, *where.args):
        for uri in uris.split("\n"):
            assets.setdefault(uri, AssetView(uri)).consumers.append(dag_id)
    return assets


async def _held(db: Reader, scope: Scope) -> list[HeldRun]:
    where = Where().add(f"{UNDER_WAY} AND detail IS NOT NULL").within(scope, LAST)
    rows = await db.select(RUN, f"{where} ORDER BY id", *where.args)
    found = ((row, row.decode_detail().held) for row in rows)
    return [HeldRun(**asdict(RunBrief.of(row)), held=held) for row, held in found if held]


async def _counts(db: Database, scope: Scope, *, failing: int, held: int) -> Counts:
    seen, args = within(scope, LAST)
    deployed = f"SELECT count(*) FROM dag WHERE NOT retired AND {seen}"
    [(dags, paused, unschedulable, live, running)] = await db.fetch(
        f"SELECT ({deployed}), ({deployed} AND paused), ({deployed} AND error IS NOT NULL), "
        f"(SELECT count(*) FROM dag_run WHERE {LIVE} AND {seen}), "
        f"(SELECT count(*) FROM dag_run WHERE {UNDER_WAY} AND {seen})",
        *args * 5,
    )
    queued = live - running
    waiting = await queries.count_waiting(db, scope)
    return Counts(
        dags=dags,
        paused=paused,
        queued=queued,
        running=running,
        waiting=waiting,
        failing=failing,
        unschedulable=unschedulable,
        held=held,
        approvals=waiting and await queries.count_waiting(db, scope, APPROVAL_TRIGGER.encode()),
    )


async def _activity(db: Reader, scope: Scope, since: float) -> Activity:
    rows = await queries.activity(db, scope, since, RUNS_COUNTED)
    hours: dict[int, dict[str, int]] = defaultdict(dict)
    totals: Counter[str] = Counter()
    for hour, state, count, _ in rows:
        hours[hour][state] = count
        totals[state] += count
    if totals.total() == RUNS_COUNTED:
        since = min(row[3] for row in rows)
    by_hour = [Hour(when(hour * 3600), runs) for hour, runs in hours.items()]
    return Activity(when(since), dict(totals), by_hour)


async def _failures(db: Reader, scope: Scope) -> tuple[int, list[Failure]]:
    """How many DAGs are failing, and the failures to show, with theirs first."""
    retired = {dag_id for (dag_id,) in await db.fetch("SELECT dag_id FROM dag WHERE retired")}
    newest_first = await queries.latest_failures(db, scope)
    standing = [row for row in newest_first if not row[3] and row[0] not in retired]
    by_dag: dict[str, list[int]] = {}
    for dag_id, *rest in standing + newest_first:
        by_dag.setdefault(dag_id, rest)
    shown = list(by_dag.values())[:SHOWN]
    runs = {row.id: row for row in await runs_by_key(db, [key for key, _, _ in shown])}
    found = []
    for key, count, is_recovered in (row for row in shown if row[0] in runs):
        run, detail = runs[key], runs[key].decode_detail()
        task = await queries.first_failed(db, key, detail.failed_task_id or "")
        failure = Failure(
            **asdict(RunBrief.of(run)),
            task_id=detail.failed_task_id,
            map_index=task.map_index if task else -1,
            error=(task and TaskView.of(task).error) or detail.error,
            failures=count,
            is_recovered=bool(is_recovered),
            is_retired=run.dag_id in retired,
        )
        found.append(failure)
    return len({row[0] for row in standing}), found
