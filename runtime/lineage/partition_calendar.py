"""Which of an asset's keys are expected in a span of time, and how each key stands."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice, pairwise
from typing import TYPE_CHECKING, NamedTuple
from zoneinfo import ZoneInfo

from runtime.errors import InvalidInput
from runtime.lineage.records import StaleRun
from runtime.queries import asset_partitions as stored
from runtime.queries.assets import Grain, Partitions, PartitionView
from runtime.queries.hidden import hidden_among
from runtime.queries.pending_keys import pending_keys
from runtime.queries.records import when
from runtime.sdk.partitions.guessing import guess
from runtime.sdk.partitions.keys import CronKeys, Keys, keys_of
from runtime.sdk.spec import ScheduleSpec
from runtime.states import FAILED
from runtime.stores.queries.dags import dags_by_id
from runtime.stores.tables.events import AssetEventRow
from runtime.stores.tables.runs import RunRow

if TYPE_CHECKING:
    from runtime.principal import Scope
    from runtime.session.session import Session

DAY = 24 * 3600
SAMPLE = 100
MOST_KEYS = 20_000
MONTHS: dict[Grain, int] = {"hour": 3, "day": 12, "month": 120}
"""How many a span has by default."""


class Timeline(NamedTuple):
    """The keys of an asset as times: from the first that is known to the last that is due."""

    keys: Keys
    timezone: str
    grain: Grain
    step: float
    first: float
    last_known: float
    last: float

    def span(self, since: float | None, until: float | None) -> tuple[float, float]:
        """An end that is not given makes it whole months, unless those have too many keys."""
        months, longest = MONTHS[self.grain], self.step * MOST_KEYS / 2
        if since is None:
            if until is None:  # An asset that has long been given up shows its last keys.
                until = self._month(min(self.last, self.last_known + 31 * DAY), 1) - 1
                until = until if longest > 31 * DAY else self.last
            since = max(self._month(until, 1 - months), self._month(self.first, 0), until - longest)
            since = min(since, until)
        elif until is None:
            until = min(self._month(since, months) - 1, since + longest)
        if since > until:
            raise InvalidInput("since is later than until. Give them the other way round.")
        return since, until

    def expected(self, since: float, until: float) -> dict[str, float]:
        keys = self.keys.between(max(since, self.first), min(until, self.last))
        found = {key: date or 0.0 for key, date in islice(keys, MOST_KEYS + 1)}
        if len(found) > MOST_KEYS:
            raise InvalidInput(f"That span has over {MOST_KEYS:,} keys. Ask for it in parts.")
        return found

    def summary(self, since: float, until: float, views: Sequence[PartitionView]) -> Partitions:
        """Of all the keys in a span, with no items."""
        zone, days = ZoneInfo(self.timezone), defaultdict[str, Counter[str]](Counter)
        for view in views:
            if view.date:
                days[view.date.astimezone(zone).date().isoformat()][view.state] += 1
        return Partitions(
            items=[],
            grain=self.grain,
            timezone=self.timezone,
            since=when(since),
            until=when(until),
            earlier=when(since - 1) if self.first < since else None,
            later=when(until + 1) if until < self.last else None,
            counts=dict(Counter(view.state for view in views)),
            days={day: dict(counts) for day, counts in sorted(days.items())},
        )

    def _month(self, moment: float, later: int) -> float:
        zone = ZoneInfo(self.timezone)
        local = datetime.fromtimestamp(moment, zone)
        year, month = divmod(12 * local.year + local.month - 1 + later, 12)
        return datetime(year, month + 1, 1, tzinfo=zone).timestamp()


async def timeline_of(session: Session, uri: str, dag_ids: Sequence[str]) -> Timeline | None:
    """As a producer's timetable describes the keys or, if none does, as they look."""
    db, now = session.db, session.clock.now()
    sample = {
        *await stored.keys_in_order(db, uri, dag_ids, 1),
        *await stored.keys_in_order(db, uri, dag_ids, SAMPLE, way="DESC"),
    }
    for dag_id in dag_ids:
        schedule = (await session.spec(dag_id)).schedule
        if (keys := keys_of(schedule)) and (dates := _dates_of(keys, sample)):
            dates += await stored.outer_dates(db, dag_id)
            if timeline := _timeline(keys, schedule, dates, now):
                return timeline
    if spec := guess(sorted(sample)):
        keys = CronKeys(spec)
        return _timeline(keys, None, _dates_of(keys, sample), now)
    return None


def _dates_of(keys: Keys, sample: set[str]) -> list[float]:
    dates = []
    for key in sample:
        with suppress(ValueError):
            dates.append(keys.date_of(key))
    return [date for date in dates if date is not None]


def _timeline(
    keys: Keys, schedule: ScheduleSpec | None, known: list[float], now: float
) -> Timeline | None:
    first, last_known = min(known), max(known)
    next_few = [each.date or 0.0 for each in islice(keys.between(first, first + 3000 * DAY), 8)]
    if len(next_few) < 2:
        return None
    step = min(later - earlier for earlier, later in pairwise(next_few))
    grain: Grain = "hour" if step < 0.9 * DAY else "day" if step < 27 * DAY else "month"
    last = max(last_known, _last_due(keys, schedule, step, now))
    return Timeline(keys, keys.timezone, grain, step, first, last_known, last)


def _last_due(keys: Keys, schedule: ScheduleSpec | None, step: float, now: float) -> float:
    """A key that no cron expression runs is due once its period is over."""
    if schedule and schedule.end_date is not None:
        now = min(now, schedule.end_date)
    if schedule and isinstance(keys, CronKeys):
        return keys.last_due(now)
    begun = [each.date or 0.0 for each in keys.between(now - 4 * step, now)]
    return begun[-2] if len(begun) > 1 else now - 4 * step


async def states_of(
    session: Session,
    scope: Scope,
    uri: str,
    dag_ids: Sequence[str],
    dates: Mapping[str, float | None],
    stale: Sequence[StaleRun],
) -> list[PartitionView]:
    """Of the keys in `dates`, in their order."""
    db, keys = session.db, list(dates)
    events = await stored.last_events(db, uri, keys)
    runs = await stored.last_runs(db, dag_ids, keys)
    undone = await stored.undone_tasks(db, [r.id for r in runs.values() if r.state == FAILED])
    hidden = await hidden_among(db, scope, (event.dag_id for event in events.values()))
    outdated = {(run.dag_id, run.run_id, task): run for run in stale for task in run.tasks}
    views = []
    for key, date in dates.items():
        view, event, run = PartitionView(key, "missing", when(date)), events.get(key), runs.get(key)
        if event:
            view.state, view.updated_at = "present", when(event.at)
            if event.dag_id not in hidden:
                view.dag_id, view.run_id = event.dag_id, event.run_id
            if found := outdated.get((event.dag_id or "", event.run_id or "", event.task_id or "")):
                view.state, view.reasons = "stale", found.reasons
        if run and run.ended_at is None:
            view.state, view.reasons = "running", []
        elif run and _has_failed(run, event, undone):
            view.state = "failed"
        if run and view.state not in ("present", "stale"):
            view.dag_id, view.run_id = run.dag_id, run.run_id
        views.append(view)
    return views


async def explain_missing(
    session: Session, dag_ids: Sequence[str], views: Sequence[PartitionView]
) -> None:
    """Say what each waits for, if some of its inputs have come."""
    missing = {view.key: view for view in views if view.state == "missing"}
    if not missing:
        return
    await session.vault.mask_readable()
    keys = list(missing)
    for dag in await dags_by_id(session.db, dag_ids):
        for start in range(0, len(keys) if dag.partitions == "assets" else 0, SAMPLE):
            among = keys[start : start + SAMPLE]
            for pending in await pending_keys(session.db, dag, SAMPLE, among=among):
                missing[pending.key or ""].reasons.append(pending.why)


def _has_failed(run: RunRow, event: AssetEventRow | None, undone: set[tuple[int, str]]) -> bool:
    """A run that wrote the key and failed in another task has not failed the key."""
    if run.state != FAILED or event is None:
        return run.state == FAILED
    if (event.dag_id, event.run_id) == (run.dag_id, run.run_id):
        return (run.id, event.task_id) in undone
    return event.at <= (run.ended_at or 0)
