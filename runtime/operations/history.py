"""Answers about the past: durations, rankings, failures, critical paths and the calendar."""

from __future__ import annotations

from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from runtime.errors import InvalidInput, NotFound, require_name, suggestion
from runtime.operations.about import a_dag, their_dags
from runtime.operations.base import PAGE, When, number_after, one_more, page_of, require_count
from runtime.operations.declaring import VIEWER, operation
from runtime.queries.history import calendar, durations, failures, paths, rankings
from runtime.queries.history.calendar import CalendarDay
from runtime.queries.history.counting import catch_up
from runtime.queries.history.durations import TaskHistory
from runtime.queries.history.failures import FailureGroup
from runtime.queries.history.paths import CriticalPath
from runtime.queries.history.rankings import RetriedTask, SlowerTask, SlowTask
from runtime.queries.history.windows import Findings, Window
from runtime.queries.records import Page, RunView
from runtime.stores.tallies import DAY

if TYPE_CHECKING:
    from runtime.operations import Operations

SHOWN = 20
MOST_DAYS = 3660


@operation(role=VIEWER, about=a_dag)
async def task_history(
    self: Operations, dag_id: str, task_id: str, *, limit: int = PAGE, after: str | None = None
) -> TaskHistory:
    """How long a task took and waited in a DAG's latest ended runs, with the deploys between."""
    size, spec = require_count("limit", limit, most=1000), await self.session.spec(dag_id)
    db, task_ids = self.session.db, [task.task_id for task in spec.tasks]
    await catch_up(db, dag_id)
    found = await durations.of_task(db, dag_id, require_name("task id", task_id), size, after)
    if not (found.runs or after or task_id in task_ids):
        remedy = suggestion(task_id, task_ids, "Nor did its latest runs.")
        raise NotFound(f"DAG {dag_id!r} has no task {task_id!r}. {remedy}")
    return found


@operation(role=VIEWER, about=their_dags)
async def slowest_tasks(
    self: Operations,
    dag_id: str | None = None,
    *,
    project: str | None = None,
    days: int = 30,
    until: When | None = None,
    limit: int = SHOWN,
) -> Findings[SlowTask]:
    """Tasks by the mean time of their successful tries.

    It is about the runs that ended in so many days of UTC, of which `until` or today is the last.
    """
    size, window = _size(limit), await _window(self, dag_id, project, days, until)
    return await rankings.slowest(self.session.db, window, size)


@operation(role=VIEWER, about=their_dags)
async def most_retried_tasks(
    self: Operations,
    dag_id: str | None = None,
    *,
    project: str | None = None,
    days: int = 30,
    until: When | None = None,
    limit: int = SHOWN,
) -> Findings[RetriedTask]:
    """Tasks by how often they were tried again after a failure."""
    size, window = _size(limit), await _window(self, dag_id, project, days, until)
    return await rankings.most_retried(self.session.db, window, size)


@operation(role=VIEWER, about=their_dags)
async def newly_slower_tasks(
    self: Operations,
    dag_id: str | None = None,
    *,
    project: str | None = None,
    days: int = 7,
    until: When | None = None,
    limit: int = SHOWN,
) -> Findings[SlowerTask]:
    """Tasks that took clearly longer than in four times as many days before, by the time added."""
    size, window = _size(limit), await _window(self, dag_id, project, days, until)
    return await rankings.newly_slower(self.session.db, window, size)


@operation(role=VIEWER, about=their_dags)
async def failure_groups(
    self: Operations,
    dag_id: str | None = None,
    *,
    project: str | None = None,
    days: int = 30,
    until: When | None = None,
    limit: int = SHOWN,
) -> Findings[FailureGroup]:
    """Failed tries by their error, whatever its ids, numbers and paths. The most frequent first."""
    size, window = _size(limit), await _window(self, dag_id, project, days, until)
    await self.session.vault.mask_readable()
    return await failures.groups(self.session.db, window, size)


@operation(role=VIEWER, about=a_dag)
async def critical_path(self: Operations, dag_id: str, run_id: str) -> CriticalPath:
    """The chain of tasks that decided how long a run took, with their waits and retries."""
    run, session = (await self.get_run(dag_id, run_id))._row, self.session
    spec = await session.spec(dag_id, run.version)
    return await paths.of_run(session.db, run, spec, session.clock.now())


@operation(role=VIEWER, about=a_dag)
async def run_calendar(
    self: Operations,
    dag_id: str,
    *,
    days: int = 366,
    until: When | None = None,
    timezone: str | None = None,
) -> list[CalendarDay]:
    """How many runs are in each state, for each day up to `until` or today that has any.

    A run is on the day of its logical date or, without one, of when it was due. Days are those of
    `timezone`, and by default of the DAG's.
    """
    count, zone = require_count("days", days, most=MOST_DAYS), await _zone(self, dag_id, timezone)
    last = _day(self, "until", until, zone)
    await catch_up(self.session.db, dag_id)
    return await calendar.days(self.session.db, dag_id, last - timedelta(count - 1), last, zone)


@operation(role=VIEWER, about=a_dag)
async def runs_on_day(
    self: Operations,
    dag_id: str,
    day: When,
    *,
    timezone: str | None = None,
    limit: int = PAGE,
    after: str | None = None,
) -> Page[RunView]:
    """The runs that the calendar counts on one day, newest first."""
    zone = await _zone(self, dag_id, timezone)
    place = _day(self, "day", day, zone), zone, one_more(limit), number_after(after)
    rows = await calendar.runs_on(self.session.db, dag_id, *place)
    return page_of(rows, limit, RunView.of, lambda row: row.id)


def _size(limit: int) -> int:
    return require_count("limit", limit, most=1000)


async def _window(
    self: Operations, dag_id: str | None, project: str | None, days: int, until: When | None
) -> Window:
    count, moment = require_count("days", days, most=MOST_DAYS), self._moment("until", until, "UTC")
    end = int((self.session.clock.now() if moment is None else moment) // DAY) + 1
    if dag_id is not None:
        await self.session.dag(dag_id)
    await catch_up(self.session.db, dag_id)
    return Window(range(end - count, end), self._scope, dag_id, project)


async def _zone(self: Operations, dag_id: str, name: str | None) -> ZoneInfo:
    own = await self._zone(dag_id)
    try:
        return ZoneInfo(own if name is None else name)
    except (KeyError, ValueError, OSError):
        raise InvalidInput(
            f"There is no time zone {name!r:.80}. Give a name such as Europe/Berlin."
        ) from None


def _day(self: Operations, name: str, value: When | None, zone: ZoneInfo) -> date:
    moment = self._moment(name, value, zone.key)
    return datetime.fromtimestamp(
        self.session.clock.now() if moment is None else moment, zone
    ).date()
