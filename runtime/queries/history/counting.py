"""Brings the sums up to date with the runs that have ended or changed."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from operator import itemgetter
from weakref import WeakKeyDictionary

from msgspec import msgpack

from runtime.queries.history.measuring import Measurer, RunMeasure
from runtime.stores.database import Database
from runtime.stores.queries.reader import Where, rows_among
from runtime.stores.tables.runs import RUN
from runtime.stores.tables.tallies import UNTALLIED, RunTallyRow
from runtime.stores.tallies import Recount

BACKLOG_AT_ONCE = 20_000
RUNS_AT_ONCE = 500
INSTANCES_AT_ONCE = 5000

# Processes that count at once lose only their work. Within one, they take turns and lose none.
_turns: WeakKeyDictionary[Database, asyncio.Lock] = WeakKeyDictionary()


async def catch_up(db: Database, dag_id: str | None = None, *, rest: float = 0.0) -> None:
    """Count the runs that have ended by now. After each part, rest for so many times as long."""
    measurer, turn = Measurer(db, 0.0), _turns.setdefault(db, asyncio.Lock())
    async for runs in _backlog(db, dag_id):
        while runs:
            async with turn:
                began = time.process_time()
                runs[:RUNS_AT_ONCE] = await _count_some(db, measurer, runs[:RUNS_AT_ONCE])
            await asyncio.sleep(rest * (time.process_time() - began))


async def _backlog(db: Database, dag_id: str | None) -> AsyncIterator[list[int]]:
    """A DAG's runs come together, so that its sums are written seldom."""
    after = None
    while True:
        where = Where().add("u.id > ?", after).add("(r.dag_id = ? OR r.id IS NULL)", dag_id)
        page = await db.fetch(
            "SELECT u.id, coalesce(r.dag_id, '') FROM untallied u "
            f"LEFT JOIN dag_run r ON r.id = u.id {where} ORDER BY u.id LIMIT {BACKLOG_AT_ONCE}",
            *where.args,
        )
        yield [run for run, _ in sorted(page, key=itemgetter(1))]
        if len(page) < BACKLOG_AT_ONCE:
            return
        after = page[-1][0]


async def _count_some(db: Database, measurer: Measurer, keys: list[int]) -> list[int]:
    """Returns those that are still to be counted."""
    recount = await Recount.begin(db)
    changes = await rows_among(db, UNTALLIED, "id", keys)
    if not changes:  # Another has counted them.
        return []
    runs = await rows_among(db, RUN, "id", list({each.id for each in changes}))
    ended = sorted((run for run in runs if run.ended_at is not None), key=lambda run: run.dag_id)
    measures = await measurer.measure(ended, INSTANCES_AT_ONCE)
    put_off = dict.fromkeys(run.id for run in ended[len(measures) :])
    changes = [each for each in changes if each.id not in put_off]
    await recount.take_out(list({each.id for each in changes}))
    for measure in measures:
        await recount.put_in(_row_of(measure), measure.tasks, list(measure.failures.values()))
    recount.settle(changes)
    return list(put_off) if await recount.commit() else keys


def _row_of(measure: RunMeasure) -> RunTallyRow:
    run = measure.run
    assert run.ended_at is not None
    return RunTallyRow(
        id=run.id,
        dag_id=run.dag_id,
        version=run.version,
        state=run.state,
        dated=run.run_after if run.logical_date is None else run.logical_date,
        ended_at=run.ended_at,
        tasks=msgpack.encode(measure.tasks),
        path=msgpack.encode(measure.path()) if measure.is_large else None,
    )
