"""Deletes old history in small transactions, sparing all that a scheduler or a run still needs."""

from __future__ import annotations

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from typing import Any

from runtime.stores.care.hidden import forget_unheld
from runtime.stores.care.holds import TAKE_TURN, is_held
from runtime.stores.care.needed import long_retired, needed_runs
from runtime.stores.care.paging import PAGE, pages
from runtime.stores.care.version_files import unused_files
from runtime.stores.database import Database, Statement
from runtime.stores.dialect import listed, marks
from runtime.stores.errors import StoreError
from runtime.stores.queries.log_blocks import forgetting_runs
from runtime.stores.table import Table, Values
from runtime.stores.tables import TABLES
from runtime.stores.tables.adoption import ADOPTED
from runtime.stores.tables.commands import AUDIT, COMMAND, REPLY_LIFE
from runtime.stores.tables.consumed import CONSUMED, DELETED, ConsumedRow
from runtime.stores.tables.dags import FILE, SOURCE, VERSION
from runtime.stores.tables.events import ASSET_EVENT, ASSET_USE, BACKFILL, SIGNAL
from runtime.stores.tables.partitions import PARTITION_INPUT, PENDING_KEY, UNMAPPED
from runtime.stores.tables.runs import ATTEMPT, CALLBACK, LOG, RENDERED, RUN
from runtime.stores.tables.steps import NO_RUN, SIGNAL_QUEUE, STATE, STEP
from runtime.stores.tallies import forget_runs

ROWS_AT_ONCE = 1000  # Of each table that belongs to runs, in one transaction.

_OF_RUNS = [table for table in TABLES if "run" in table.columns and table is not CALLBACK]
_OF_RUNS.remove(PARTITION_INPUT)  # They are the key's, and a correction needs the others.
_DISPENSABLE = (LOG, RENDERED, ATTEMPT)  # Not XComs: a cleared task would read None for them.
_PENDING = (ASSET_USE, PARTITION_INPUT, PENDING_KEY)  # What awaits a run.

_ALONE = (RUN, *_DISPENSABLE, VERSION, BACKFILL, ASSET_EVENT, SIGNAL, AUDIT, COMMAND)
CLEANABLE = (*(table.name for table in _ALONE), STATE)

BuiltOn = Mapping[int, Sequence[ConsumedRow]]
"""By each stale run, what others consumed of it. Those stay stale if it is deleted."""


async def clean(
    db: Database,
    before: float,
    tables: Iterable[str] | None = None,
    dry_run: bool = False,
    *,
    now: float | None = None,
    built_on: BuiltOn | None = None,
) -> dict[str, int]:
    """Delete what ended before a moment. Returns the rows of each table that lost any.

    `tables` chooses among `CLEANABLE`. With `dag_run` goes all that belongs to the runs.
    """
    chosen = set(CLEANABLE if tables is None else tables)
    if unknown := sorted(chosen.difference(CLEANABLE)):
        raise StoreError(
            f"The table {unknown[0]!r} cannot be cleaned by itself. Choose among "
            f"{', '.join(CLEANABLE)}. Task instances and XComs go with dag_run."
        )
    if math.isnan(before):
        raise StoreError("The moment to clean before is not a number. Give a date.")
    if ASSET_EVENT.name in chosen:
        chosen |= {table.name for table in _PENDING}
    if STATE in chosen:
        chosen.add(STEP.name)
    if chosen & {SIGNAL.name, RUN.name}:
        chosen.add(SIGNAL_QUEUE.name)
    needed = await needed_runs(db, max(0.0, min(before, time.time() if now is None else now)))
    return await _Cleaning(db, before, chosen, needed, dry_run, built_on).run()


async def delete_dag_history(
    db: Database, dag_id: str, built_on: BuiltOn | None = None
) -> dict[str, int]:
    """Delete a DAG's finished runs and, if its row in `dag` is gone, all else that it left."""
    chosen = {
        table.name for table in (RUN, VERSION, BACKFILL, SIGNAL, SIGNAL_QUEUE, *_PENDING, ADOPTED)
    }
    scope = "dag_id = ?", [dag_id]
    return await _Cleaning(db, math.inf, chosen, set(), False, built_on, scope).run()


async def delete_run_history(db: Database, run: int, built_on: BuiltOn) -> bool:
    """Delete one run. False if it has not ended, or is still owed a callback."""
    scope = "id = ?", [run]
    counts = await _Cleaning(db, math.inf, {RUN.name}, set(), False, built_on, scope).run()
    return RUN.name in counts


class _Cleaning:
    """Owns one pass that deletes old history, a batch at a time."""

    def __init__(
        self,
        db: Database,
        before: float,
        chosen: Collection[str],
        needed: set[int],
        dry_run: bool,
        built_on: BuiltOn | None,
        scope: tuple[str, list[Any]] | None = None,
    ) -> None:
        self._db = db
        self._before = max(-1e18, min(float(before), 1e18))  # SQL has no literal for infinity.
        self._chosen = chosen
        self._needed = needed
        self._dry_run = dry_run
        self._built_on = built_on or {}
        self._scope, self._scope_args = scope or ("TRUE", [])
        self._counts = Counter[str]()
        self._is_old = (
            f"ended_at IS NOT NULL AND ended_at < {self._before} "
            "AND NOT EXISTS (SELECT 1 FROM callback WHERE callback.run = dag_run.id)"
        )
        # Which rows of dag_run outlast the cleaning: once it is really done, all that are there.
        self._stays = "TRUE"
        if dry_run and RUN.name in chosen:
            self._stays = f"(NOT ({self._is_old}) OR dag_run.id IN ({_numbers([*needed, -1])}))"

    async def run(self) -> dict[str, int]:
        await self._clean_runs()
        if VERSION.name in self._chosen:
            await self._clean_versions()
        for table, condition in self._conditions().items():
            if table.name in self._chosen:
                await self._clean_table(table, f"{self._scope} AND {condition}")
        if not self._dry_run and +self._counts:
            await forget_unheld(self._db)
        return dict(+self._counts)

    def _conditions(self) -> dict[Table[Any], str]:
        before = self._before
        run = f"SELECT 1 FROM dag_run WHERE {self._stays} AND"
        # A pending event is kept for a DAG that may yet run.
        may_run = f"SELECT dag_id FROM dag EXCEPT {long_retired(before)}"
        is_awaited = f"key <> '{UNMAPPED}' AND dag_id IN ({may_run})"
        is_recent = f"SELECT 1 FROM asset_event e WHERE e.id = event AND e.at >= {before}"
        # An asset's state stays while a DAG names the asset, or an alias has given it an event.
        names = f"SELECT 1 FROM lineage WHERE coalesce(until, {before}) >= {before} AND"
        is_unused = (
            f"NOT EXISTS ({names} up_dag = '' AND up_name = step.task_id) "
            f"AND NOT EXISTS ({names} down_dag = '' AND down_name = step.task_id) "
            "AND NOT EXISTS (SELECT 1 FROM asset_event WHERE uri = step.task_id)"
        )
        return {
            BACKFILL: f"created_at < {before} AND NOT EXISTS ({run} backfill = backfill.id) "
            "AND NOT EXISTS (SELECT 1 FROM repair_run p WHERE p.backfill = backfill.id "
            f"AND EXISTS ({run} id = p.run))",
            ASSET_USE: f"run IS NULL AND dag_id NOT IN ({may_run}) AND NOT EXISTS "
            f"(SELECT 1 FROM asset_event WHERE id = asset_use.event AND at >= {before})",
            PARTITION_INPUT: f"NOT ({is_awaited}) AND NOT EXISTS ({is_recent}) "
            f"AND NOT EXISTS ({run} id = partition_input.run)",
            PENDING_KEY: f"NOT ({is_awaited}) AND NOT EXISTS ({is_recent})",
            ASSET_EVENT: f"at < {before} AND NOT EXISTS (SELECT 1 FROM asset_use u "
            f"WHERE u.event = asset_event.id AND ((u.run IS NULL AND u.dag_id IN ({may_run})) "
            f"OR EXISTS ({run} id = u.run))) "
            "AND NOT EXISTS (SELECT 1 FROM partition_input "
            f"WHERE event = asset_event.id AND {is_awaited}) "
            "AND NOT EXISTS (SELECT 1 FROM partition_use u "
            f"WHERE u.event = asset_event.id AND EXISTS ({run} id = u.run))",
            SIGNAL: f"sent_at < {before} "
            f"AND NOT EXISTS ({run} dag_id = signal.dag_id AND run_id = signal.run_id) "
            f"AND (run_id <> '' OR NOT EXISTS ({run} ended_at IS NULL))",
            ADOPTED: "dag_id NOT IN (SELECT dag_id FROM dag)",
            SIGNAL_QUEUE: f"sent_at < {before} AND NOT EXISTS "
            f"({run} dag_id = signal_queue.dag_id AND run_id = signal_queue.run_id)",
            STEP: f"space = '{STATE}' AND ((due_at < {before} AND EXISTS ({run} id = step.run)) "
            f"OR (run = {NO_RUN} AND ended_at < {before} AND {is_unused}))",
            AUDIT: f"at < {before}",
            COMMAND: f"reply IS NOT NULL AND at < {min(before, time.time() - REPLY_LIFE)}",
        }

    async def _clean_runs(self) -> None:
        whole = RUN.name in self._chosen
        tables = _OF_RUNS if whole else [t for t in _DISPENSABLE if t.name in self._chosen]
        if not tables:
            return
        if whole and not self._dry_run:
            await self._finish_doomed()  # Those of a cleaning that was cut short.
        async for page in self._pages(RUN, f"{self._scope} AND {self._is_old}"):
            runs = [run for (run,) in page if run not in self._needed]
            if not runs:
                continue
            still_old = f"SELECT id FROM dag_run WHERE id IN ({_numbers(runs)}) AND {self._is_old}"
            if self._dry_run:
                self._counts[RUN.name] += len(runs) if whole else 0
                for table in tables:
                    count = f"SELECT count(*) FROM {table.name} WHERE run IN ({_numbers(runs)})"
                    self._counts[table.name] += (await self._db.fetch(count))[0][0]
            elif whole:
                await self._doom(still_old, self._marks(runs))
                await self._finish_doomed()
            else:
                await self._delete_of_runs(tables, still_old)

    def _marks(self, runs: list[int]) -> list[Statement]:
        """Keep stale what was built on those of these runs that are doomed."""
        mark = (
            f"UPDATE consumed SET outdated = {DELETED} WHERE outdated + 0 IS NULL "
            f"AND ({listed(CONSUMED.key)}) = ({marks(len(CONSUMED.key))}) "
            "AND EXISTS (SELECT 1 FROM doomed_run WHERE id = ?)"
        )
        return [
            (mark, [*(getattr(row, name) for name in CONSUMED.key), run])
            for run in runs
            for row in self._built_on.get(run, ())
        ]

    async def _doom(self, runs: str, marking: list[Statement]) -> None:
        """Make runs vanish at once, however large. Their rows can then go a few at a time."""
        held = is_held(self._db)
        while True:
            if not await self._db.fetch(f"SELECT 1 WHERE {held}"):
                _, _, doomed, gone, *_ = await self._commit(
                    TAKE_TURN,
                    # Locked first, so that the next two statements see these rows alike.
                    (f"UPDATE dag_run SET version = version WHERE id IN ({runs})", ()),
                    (f"INSERT INTO doomed_run {runs} AND NOT {held}", ()),
                    ("DELETE FROM dag_run WHERE id IN (SELECT id FROM doomed_run)", ()),
                    *marking,
                )
                self._counts[RUN.name] += gone
                if doomed or not await self._db.fetch(runs):
                    return
            await asyncio.sleep(0.05)

    async def _finish_doomed(self) -> None:
        while page := await self._db.fetch(f"SELECT id FROM doomed_run LIMIT {PAGE}"):
            runs = _numbers(run for (run,) in page)
            await self._delete_of_runs(_OF_RUNS, runs)
            await forget_runs(self._db, [run for (run,) in page])
            await self._commit((f"DELETE FROM doomed_run WHERE id IN ({runs})", ()))

    async def _delete_of_runs(self, tables: Sequence[Table[Any]], runs: str) -> None:
        of_index = await forgetting_runs(self._db, runs) if LOG in tables else []
        while tables:
            deletions = ((_delete_some(table, runs), ()) for table in tables)
            deleted = dict(zip(tables, await self._commit(*deletions, *of_index), strict=False))
            self._counts.update({table.name: count for table, count in deleted.items()})
            tables = [table for table in tables if deleted[table] == ROWS_AT_ONCE]

    async def _clean_versions(self) -> None:
        """A version that is not current gains no runs, so a reading tells which are unused."""
        is_old = (
            f"{self._scope} AND created_at < {self._before} AND NOT EXISTS (SELECT 1 FROM dag "
            "WHERE dag.dag_id = dag_version.dag_id AND dag.version = dag_version.version)"
        )
        unused = await self._db.fetch(
            f"SELECT dag_id, version FROM dag_version WHERE {is_old} "
            f"EXCEPT SELECT dag_id, version FROM dag_run WHERE {self._scope} AND {self._stays}",
            *self._scope_args * 2,
        )
        await self._delete_keys(VERSION, unused, is_old, self._scope_args)
        going = set(unused)
        versions = await self._db.fetch("SELECT dag_id, version, text_digest FROM dag_version")
        used = {row[2:] for row in versions if row[:2] not in going}
        texts = [
            key for key in await self._db.fetch("SELECT digest FROM dag_source") if key not in used
        ]
        is_unused = "NOT EXISTS (SELECT 1 FROM dag_version WHERE text_digest = dag_source.digest)"
        await self._delete_keys(SOURCE, texts, is_unused, [])
        for stored_at, digests in (await unused_files(self._db, going)).items():
            # A deploy that wants one of them again meanwhile stores it anew.
            await self._delete_keys(FILE, digests, "stored_at = ?", [stored_at])

    async def _clean_table(self, table: Table[Any], condition: str) -> None:
        async for page in self._pages(table, condition):
            await self._delete_keys(table, page, condition, self._scope_args)

    async def _delete_keys(
        self, table: Table[Any], keys: list[Values], condition: str, args: list[Any]
    ) -> None:
        """Delete rows if the condition still holds once they are locked."""
        if self._dry_run:
            self._counts[table.name] += len(keys)
            return
        first = listed(table.key[:1])
        for start in range(0, len(keys), PAGE):
            page = keys[start : start + PAGE]
            these = " OR ".join([f"({listed(table.key)}) = ({marks(len(table.key))})"] * len(page))
            values = [value for key in page for value in key]
            _, count = await self._commit(
                (f"UPDATE {table.name} SET {first} = {first} WHERE {these}", values),
                (f"DELETE FROM {table.name} WHERE ({these}) AND {condition}", values + args),
            )
            self._counts[table.name] += count

    def _pages(self, table: Table[Any], condition: str) -> AsyncIterator[list[Values]]:
        return pages(self._db, table, condition, *self._scope_args)

    async def _commit(self, *statements: Statement) -> list[int]:
        began = time.monotonic()
        counts = await self._db.transact(statements)
        await asyncio.sleep(time.monotonic() - began)  # The scheduler gets at least half the time.
        return counts


def _delete_some(table: Table[Any], runs: str) -> str:
    key = listed(table.key)
    some = f"SELECT {key} FROM {table.name} WHERE run IN ({runs}) LIMIT {ROWS_AT_ONCE}"
    return f"DELETE FROM {table.name} WHERE ({key}) IN ({some})"


def _numbers(values: Iterable[int]) -> str:
    return ", ".join(map(str, values))
