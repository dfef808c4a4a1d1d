"""Extends a clear or a backfill to the DAGs that wait for it.

Triggers and assets are not followed downwards: the tasks that run again start new runs by
themselves. A task that triggered a cleared run and waited for it does wait for it again.
"""

from __future__ import annotations

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from runtime.commands import BackfillPlan, Clear, Selection
from runtime.errors import Conflict, OperationError
from runtime.lineage.ordering import post_order
from runtime.lineage.problems import dependency_of
from runtime.lineage.records import DownstreamBackfill
from runtime.lineage.stored_dags import StoredDags
from runtime.lineage.waits import date_of, recorded
from runtime.queries import run_history
from runtime.sdk import codec
from runtime.sdk.operators.external import RUN_ID_KEY
from runtime.states import CANCELLED
from runtime.stores.queries.lineage import triggers_of, waits_on
from runtime.stores.queries.runs import runs_between, runs_by_name
from runtime.stores.tables.lineage import EdgeRow
from runtime.stores.tables.runs import RunRow
from runtime.triggers.external import Need

if TYPE_CHECKING:
    from runtime.session.session import Session

Span = tuple[float, float]


async def with_downstream(
    session: Session,
    selection: Selection,
    admit: Callable[[list[str]], Awaitable[None]],
    *,
    keep_version: bool = False,
) -> list[Selection]:
    """The selection, then each task that waited for something selected, with all below it.

    `admit` is given the DAGs that are reached before anything is told of them, and may raise.
    """
    chosen, front, level = [selection], [selection], 0
    seen, picked = set[tuple[str, str, str]](), set[tuple[str, str, str]]()
    asked = defaultdict[str, set[str]](set)  # The runs whose parents have been looked for.
    while front:
        cleared: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        preview = await session.submit(Clear(front, dry_run=True, keep_version=keep_version))
        for each in preview.touched:
            if (key := (each.dag_id, each.run_id, each.task_id)) not in seen:
                seen.add(key)
                cleared[each.dag_id][each.run_id].add(each.task_id)
        front, level = [], level + 1
        for dag_id, runs in cleared.items():
            async for edge, run in _waiters(session, dag_id, runs):
                if (key := (run.dag_id, run.run_id, edge.down_name)) not in picked:
                    await admit([run.dag_id])
                    _require_depth(edge, level)
                    picked.add(key)
                    below = Selection(*key[:2], task_ids=key[2:], downstream=True)
                    below.only_failed = selection.only_failed
                    front.append(below)
            async for parent in _parents(session, dag_id, runs.keys() - asked[dag_id]):
                await admit([parent.dag_id])
                parent.only_failed = selection.only_failed
                front.append(parent)
            asked[dag_id] |= runs.keys()
        chosen += front
    return chosen


async def _waiters(
    session: Session, dag_id: str, cleared: dict[str, set[str]]
) -> AsyncIterator[tuple[EdgeRow, RunRow]]:
    """`cleared` holds the tasks of each run id."""
    spec, runs = await session.spec(dag_id), await runs_by_name(session.db, dag_id, list(cleared))
    for edge in await waits_on(session.db, dag_id):
        members = set(spec.members(edge.up_name))
        touched = [run for run in runs if not edge.up_name or members & cleared[run.run_id]]
        find = _marked if edge.kind == "marker" else _waiting
        for run in await find(session, edge, touched) if touched else ():
            yield edge, run


async def _parents(session: Session, dag_id: str, run_ids: set[str]) -> AsyncIterator[Selection]:
    """The task instances that triggered these runs and waited for them, with all below."""
    wanted = {codec.encode(run_id): run_id for run_id in sorted(run_ids)}
    for edge in await triggers_of(session.db, dag_id):
        if not json.loads(edge.detail).get("waits"):
            continue
        task = edge.dag_id, edge.task_id
        for run_id, index, value in await run_history.with_xcom(
            session.db, *task, RUN_ID_KEY, list(wanted)
        ):
            yield Selection(
                edge.dag_id,
                run_id,
                task_ids=(edge.task_id,),
                map_index=None if index < 0 else index,
                downstream=True,
                rejoins=wanted[value],
            )


async def _waiting(session: Session, edge: EdgeRow, touched: list[RunRow]) -> list[RunRow]:
    match = dependency_of(edge.detail).match
    dates = sorted(run.logical_date for run in touched if run.logical_date is not None)
    if not dates:
        return []
    found = []
    reach = None if match.is_computed else match.reach(dates[0], dates[-1])
    for run in await run_history.with_task_begun(session.db, edge.down_dag, edge.down_name, reach):
        spans = [] if match.is_computed else [match.span(date_of(run))]
        if needs := await _needs(session, run, edge.down_name):
            spans = [need.span for need in needs if need.span and need.dag_id == edge.up_dag]
        found += [run] if any(_holds(span, dates) for span in spans) else []
    return found


async def _marked(session: Session, edge: EdgeRow, touched: list[RunRow]) -> list[RunRow]:
    is_computed, found = dependency_of(edge.detail).match.is_computed, []
    for run in touched:
        needs = await _needs(session, run, edge.up_name) if is_computed else []
        spans = [need.span for need in needs] if is_computed else [(date_of(run), date_of(run))]
        for span in spans:
            found += await run_history.with_task_begun(
                session.db, edge.down_dag, edge.down_name, span
            )
    return found


async def _needs(session: Session, run: RunRow, task_id: str) -> list[Need]:
    conditions = (await recorded(session, run.id, task_id)).values()
    return [need for condition in conditions for need in condition.needs()]


def _holds(span: Span, dates: list[float]) -> bool:
    """Whether any of the sorted dates is in the span."""
    position = bisect_left(dates, span[0])
    return position < len(dates) and dates[position] <= span[1]


def _require_depth(edge: EdgeRow, level: int) -> None:
    if level > (limit := dependency_of(edge.detail).match.depth or level):
        raise Conflict(
            f"The clear reaches the marker {edge.dag_id}.{edge.task_id} after {level} DAGs, and "
            f"its recursion_depth is {limit}. Raise that, or clear from further down."
        )


async def backfill_downstream(
    session: Session,
    dag_id: str,
    plan: BackfillPlan,
    start: Callable[[str, Span, tuple[int, ...]], Awaitable[BackfillPlan]],
) -> list[DownstreamBackfill]:
    """Backfill each DAG that waits for what the plan runs, after all that it waits for.

    `start` is given the DAG, its dates, and the ids of the backfills that it will wait for.
    """
    above, below, pending = defaultdict(list), dict[str, list[str]](), [dag_id]
    while pending:
        if (name := pending.pop()) not in below:
            edges = await waits_on(session.db, name)
            below[name] = sorted({edge.down_dag for edge in edges}, reverse=True)
            pending += below[name]
            for edge in edges:
                above[edge.down_dag].append(edge)
    running, results = {dag_id: _to_run(plan)}, []
    # Skipped dates count here: what waits for a day that is done may still have been cancelled.
    spanned = {dag_id: sorted(date.logical_date or 0 for date in plan.dates)}
    ids = {dag_id: {plan.id}}
    for name in reversed(list(post_order([dag_id], below, set()))[:-1]):
        edges = [edge for edge in above[name] if running.get(edge.up_dag)]
        spanned[name] = []
        for edge in above[name]:
            if spanned.get(edge.up_dag):
                with suppress(Conflict):  # With unknown dates, no cascade has backfilled it.
                    spanned[name] += await _dates_waiting(session, name, [edge], spanned)
        spanned[name].sort()
        ids[name] = {key for edge in above[name] for key in ids.get(edge.up_dag, ())}
        try:
            dates = await _dates_waiting(session, name, edges, running)
            if dates := dates + await _cut_short(session, name, spanned[name]):
                follows = tuple(sorted(filter(None, ids[name])))
                plan = await start(name, (min(dates), max(dates)), follows)
                running[name], ids[name] = _to_run(plan), {plan.id}
                results.append(DownstreamBackfill(name, plan))
        except OperationError as refusal:
            results.append(DownstreamBackfill(name, None, str(refusal)))
    return results


async def _cut_short(session: Session, dag_id: str, dates: list[float]) -> list[float]:
    """Those of the sorted dates whose latest run is a backfill's, and was cancelled."""
    runs = await runs_between(session.db, dag_id, dates[0], dates[-1]) if dates else []
    latest = {run.logical_date: run for run in runs}
    return [d for d in dates if (run := latest.get(d)) and run.backfill and run.state == CANCELLED]


def _to_run(plan: BackfillPlan) -> list[float]:
    return sorted(date.logical_date or 0 for date in plan.dates if date.action != "skip")


async def _dates_waiting(
    session: Session, dag_id: str, edges: Iterable[EdgeRow], running: dict[str, list[float]]
) -> list[float]:
    found = []
    for edge in edges:
        match, dates = dependency_of(edge.detail).match, running[edge.up_dag]
        ticks = await StoredDags(session).expected_runs(dag_id, *match.reach(dates[0], dates[-1]))
        if ticks is None or match.is_computed:
            lack = "it has no timetable here" if ticks is None else "a task computes its dates"
            raise Conflict(f"The dates of DAG {dag_id!r} are not known: {lack}. Run it yourself.")
        found += [tick for tick in ticks if _holds(match.span(tick), dates)]
    return found
