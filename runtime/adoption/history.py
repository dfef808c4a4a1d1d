"""Copies one DAG's runs, a few thousand task instances at a time.

The contents of a run are written first, under a key that no run has. One command then makes the
run exist. So a run is never seen in part, and the leader spends almost nothing on it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from runtime.adoption.assets import aliases_for, asset_uses
from runtime.adoption.rows import KINDS, RunRows
from runtime.commands.adoption import AdoptRuns, Arrival
from runtime.stores.airflow_history.runs import AirflowRun, RunContents, pages_of_runs
from runtime.stores.airflow_history.schema import moment
from runtime.stores.queries import adoption
from runtime.stores.table import Batch
from runtime.stores.tables.partitions import PARTITION_USE
from runtime.stores.tables.runs import RUN, RunRow

if TYPE_CHECKING:
    from runtime.adoption.report import AdoptedDag
    from runtime.adoption.transfer import Transfer
    from runtime.core.dag_index import DagIndex
    from runtime.sdk.timetables.schedule import Schedule

INSTANCES_AT_ONCE = 4000
BYTES_AT_ONCE = 4 * 1024 * 1024
KEPT = "Runs that were made, run, changed or deleted here, and stay as they are"


class _News(Struct):
    """A run that is new, or that Airflow has changed since it was adopted."""

    run: AirflowRun
    key: int
    theirs: str
    size: int
    notes: list[Sequence[Any]]
    replaces: RunRow | None


class History:
    """Owns the walk through one DAG's runs, from the latest, and the keys that they are given."""

    def __init__(
        self, transfer: Transfer, version: DagIndex, schedule: Schedule | None, dag: AdoptedDag
    ) -> None:
        self._transfer, self._version, self._schedule, self._dag = transfer, version, schedule, dag
        self._report = transfer.report
        self._below = int(transfer.began_at * 1e6)
        self._live: list[Arrival] = []

    async def copy(self, most: int | None = None) -> None:
        transfer = self._transfer
        async for runs in pages_of_runs(transfer.airflow, self._dag.dag_id, most):
            news = await self._news(runs)
            for part in _in_parts(news):
                await self._copy(part)
                transfer.advance(len(part))
            transfer.advance(len(runs) - len(news))
        # Last, since they may start at once and look back at the others.
        for start in range(0, len(self._live), 500):
            await self._publish(self._live[start : start + 500])

    async def _news(self, runs: list[AirflowRun]) -> list[_News]:
        transfer, dag_id = self._transfer, self._dag.dag_id
        contents = RunContents(transfer.airflow, dag_id, runs)
        summaries = {row[0]: row[1:] for row in await contents.summaries()}
        notes = defaultdict[str, list[Sequence[Any]]](list)
        for note in sorted(await contents.notes(), key=lambda note: tuple(note[:3])):
            notes[note[0]].append(note[1:])
        ticks = {
            run.run_id: run.logical_date if run.kind in ("scheduled", "backfill") else None
            for run in runs
        }
        standings, news = await adoption.standings(transfer.db, dag_id, ticks), []
        for run in runs:
            standing, summary = standings[run.run_id], summaries.get(run.run_id, (0,))
            theirs = adoption.stamp((run.id, run.state, run.ended_at, summary, notes[run.run_id]))
            key = self._next_key(run, standing.stored if standing.adopted else None)
            if standing.adopted and standing.adopted.theirs == theirs:
                continue
            if standing.is_ours:
                self._report.leave(KEPT, run.run_id, dag_id)
            elif run.is_live and self._dag.held_because:
                self._report.leave("Runs that Airflow is still at work on", run.run_id, dag_id)
            else:
                news.append(_News(run, key, theirs, summary[0], notes[run.run_id], standing.stored))
        await self._make_keys_unique(news)
        return news

    def _next_key(self, run: AirflowRun, stored: RunRow | None) -> int:
        """Keys follow the time of creation. Airflow has the order, and the time until a clear."""
        made_at = run.queued_at or run.started_at or run.run_after
        self._below = min(stored.id if stored else int(made_at * 1e6), self._below - 1)
        return self._below

    async def _make_keys_unique(self, news: list[_News]) -> None:
        db, unsure, step = self._transfer.db, news, 1
        used = {each.row.id for each in self._live}
        while unsure:
            taken = await adoption.taken_keys(db, RUN.name, [each.key for each in unsure])
            again = []
            for each in unsure:
                if each.key in taken or each.key in used:
                    each.key -= step
                    again.append(each)
                else:
                    used.add(each.key)
            unsure, step = again, step * 2

    async def _copy(self, news: list[_News]) -> None:
        transfer, dag = self._transfer, self._dag
        airflow, batch = transfer.airflow, Batch()
        contents = RunContents(airflow, dag.dag_id, [each.run for each in news])
        runs = {n.run.run_id: RunRows(n.run, n.key, self._version, self._report) for n in news}
        for each in news:
            adoption.delete_contents(batch, each.key)  # An interrupted adoption may have left some.
            for task_id, index, text, user, at in each.notes:
                if text:
                    author = None if user is None else transfer.users.get(str(user), str(user))
                    runs[each.run.run_id].add_note(task_id, index, text, author, moment(at) or 0)
        for run_id, task_id, index, state, *_ in (instances := await contents.instances()):
            if state == "removed" and index >= 0:
                runs[run_id].removed.add((task_id, index))
        size = 0
        for read, add in (
            (contents.xcoms, RunRows.add_xcom),
            (contents.rendered, RunRows.add_rendered),
            (contents.states, RunRows.add_state),
        ):
            async for rows in read():
                for row in rows:
                    size += add(runs[row[0]], batch, *row[1:])
                if size > BYTES_AT_ONCE:
                    await transfer.write(batch)
                    batch, size = Batch(), 0
        for row in await contents.earlier_tries():
            runs[row[0]].add_try(row)
        for row in await contents.waits():
            await runs[row[0]].add_wait(row, transfer.seal)
        early = airflow.numbers_tries_early
        for row in instances:
            runs[row[0]].add_instance(batch, row, numbered_early=early)
        arrivals = {
            n.run.run_id: Arrival(runs[n.run.run_id].finish(batch, self._interval(n.run)), n.theirs)
            for n in news
        }
        spec, consumed = self._version.spec, await contents.consumed_events()
        aliases = await aliases_for(transfer, spec, [row[1] for row in consumed])
        for run_id, *event in consumed:
            uses = asset_uses(transfer.event_keys, spec, [event], aliases, run=runs[run_id].key)
            if runs[run_id].run.partition_key is None:
                arrivals[run_id].uses += uses
            else:
                batch.put_values(PARTITION_USE, ((use.run, use.event, use.uri) for use in uses))
        await transfer.write(batch)
        if not self._report.dry_run:
            replaced = [(each.replaces.id, each.key) for each in news if each.replaces]
            await adoption.copy_logs(transfer.db, replaced)
        dag.runs, dag.task_instances = dag.runs + len(news), dag.task_instances + len(instances)
        live = [each for each in arrivals.values() if each.row.ended_at is None]
        self._live += live
        self._report.under_way += [runs[each.row.run_id].progress for each in live]
        await self._publish([each for each in arrivals.values() if each.row.ended_at is not None])

    async def _publish(self, arrivals: list[Arrival]) -> None:
        if arrivals and not self._report.dry_run:
            for run_id in await self._transfer.submit(AdoptRuns(self._dag.dag_id, arrivals)):
                self._report.leave(KEPT, run_id, self._dag.dag_id)
                self._dag.runs -= 1

    def _interval(self, run: AirflowRun) -> tuple[float | None, float | None]:
        is_of_tick = KINDS.get(run.kind) in ("scheduled", "backfill")
        if run.interval_end is None and run.logical_date is not None and is_of_tick:
            return tick_of(run, self._schedule)[1:]
        return run.interval_start, run.interval_end


def tick_of(run: AirflowRun, schedule: Schedule | None) -> tuple[float, float, float]:
    """When a scheduled run was due, and its interval. Runs from before 2.2 have only a date."""
    date = run.logical_date or 0.0
    if run.interval_end is not None:
        return run.run_after, date, run.interval_end
    return (schedule and schedule.on(date)) or (date, date, date)


def _in_parts(news: list[_News]) -> Iterator[list[_News]]:
    part: list[_News] = []
    size = 0
    for each in news:
        part.append(each)
        if (size := size + each.size) >= INSTANCES_AT_ONCE:
            yield part
            part, size = [], 0
    if part:
        yield part
