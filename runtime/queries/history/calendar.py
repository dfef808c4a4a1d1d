"""A DAG's runs by the day of their logical date or, if they have none, of when they were due."""

from __future__ import annotations

from collections import Counter, defaultdict
from datetime import date, datetime, time, timedelta, tzinfo

from msgspec import Struct

from runtime.stores.queries.reader import Reader, Where
from runtime.stores.tables.runs import LIVE, RUN, RunRow
from runtime.stores.tables.tallies import QUARTER
from runtime.stores.tallies import QUARTER_HOUR

ENDED = QUARTER.columns[2:]

_DATED = "coalesce(logical_date, run_after)"


class CalendarDay(Struct):
    """How many of a day's runs are in each state."""

    day: date
    runs: dict[str, int]


def _start_of(day: date, zone: tzinfo) -> float:
    return datetime.combine(day, time(), zone).timestamp()


async def days(db: Reader, dag_id: str, first: date, last: date, zone: tzinfo) -> list[CalendarDay]:
    """Those that have a run, in order."""
    dates = [first + timedelta(place) for place in range((last - first).days + 2)]
    starts = [int(_start_of(day, zone) // QUARTER_HOUR) for day in dates]
    spans = ", ".join(
        f"({place}, {starts[place]}, {starts[place + 1]})" for place in range(len(dates) - 1)
    )
    sums = ", ".join(f"CAST(sum({state}) AS BIGINT)" for state in ENDED)
    ended = await db.fetch(
        f"WITH days (place, since, until) AS (VALUES {spans}) SELECT place, {sums} FROM days "
        "CROSS JOIN quarter_tally WHERE dag_id = ? AND quarter >= since AND quarter < until "
        "GROUP BY place",
        dag_id,
    )
    found = defaultdict[date, Counter[str]](Counter)
    for place, *counts in ended:
        found[dates[place]].update(dict(zip(ENDED, counts, strict=True)))
    live = await db.fetch(
        f"SELECT min({_DATED}), state, count(*) FROM dag_run WHERE dag_id = ? AND {LIVE} "
        f"AND {_DATED} >= ? AND {_DATED} < ? "
        f"GROUP BY state, CAST(round({_DATED} / {QUARTER_HOUR} - 0.499999999) AS BIGINT)",
        *(dag_id, _start_of(first, zone), _start_of(dates[-1], zone)),
    )
    for moment, state, count in live:
        found[datetime.fromtimestamp(moment, zone).date()][state] += count
    return [CalendarDay(day, dict(+found[day])) for day in sorted(found) if +found[day]]


async def runs_on(
    db: Reader, dag_id: str, day: date, zone: tzinfo, limit: int, after: int | None
) -> list[RunRow]:
    span = _start_of(day, zone), _start_of(day + timedelta(1), zone)
    found = []
    for condition in (
        "logical_date >= ? AND logical_date < ?",
        "logical_date IS NULL AND run_after >= ? AND run_after < ?",
    ):
        where = Where(dag_id=dag_id).add(condition, *span).add("id < ?", after)
        found += await where.first(db, RUN, limit, by="id + 0 DESC")  # So it goes by the dates.
    return sorted(found, key=lambda run: -run.id)[:limit]
