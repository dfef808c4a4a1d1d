"""Handlers for DAGs, runs and tasks, where the API's form differs from the operation's."""

from __future__ import annotations

import contextlib
from collections import Counter
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict

from runtime.commands import BackfillPlan, Touched
from runtime.operations import Operations
from runtime.operations.base import PAGE
from runtime.operations.run import Run
from runtime.queries.records import (
    AttemptView,
    LogChunk,
    Page,
    RunView,
    TaskView,
    XComView,
    when,
)
from runtime.queries.summaries import TaskSummary
from runtime.sdk.masking import mask_value
from runtime.states import FINISHED

Patience = Annotated[float, Meta(ge=0, le=300, description="Seconds to wait for the run to end.")]
LISTED = 1000


class Source(Struct):
    text: str | None


class Effect(Struct):
    """How many task instances are touched, and the first 1,000 of them."""

    count: int
    items: list[Touched]


class PlannedDate(Struct):
    logical_date: datetime
    action: str


class Cascaded(Struct):
    """A downstream DAG's own backfill, or why it has none."""

    dag_id: str
    id: int | None
    counts: dict[str, int]
    refusal: str | None


class Backfilled(Struct):
    """How many dates are created, redone or skipped, and the first 1,000. A dry run has no id."""

    id: int | None
    counts: dict[str, int]
    dates: list[PlannedDate]
    downstream: list[Cascaded]


class TaskDetails(TaskView, kw_only=True):
    attempts: list[AttemptView]
    rendered: dict[str, str]


class Reason(Struct):
    reason: str


async def get_source(operations: Operations, dag_id: str, version: int | None = None) -> Source:
    """The text of the file that defined a version, with known secrets masked."""
    return Source(mask_value(await operations.get_source(dag_id, version)))


async def trigger(
    operations: Operations,
    dag_id: str,
    conf: dict[str, Any] | None = None,
    run_id: str | None = None,
    logical_date: datetime | UnsetType | None = UNSET,
    wait: Patience = 0,
) -> RunView:
    """Start a run, and answer once it is committed.

    The same `run_id` with the same inputs gives the existing run. The logical date is the present
    unless one is given; null makes a run that has none.
    """
    date = ... if logical_date is UNSET else logical_date
    run = await operations.trigger(dag_id, conf=conf, run_id=run_id, logical_date=date)
    return await get_run(run, wait)


async def get_run(run: Run, wait: Patience = 0) -> RunView:
    """A run. With `wait`, as it is once it has ended or that time is over."""
    if wait:
        with contextlib.suppress(TimeoutError):
            await run.wait(wait)
    return run.details


async def cancel(
    operations: Operations, dag_id: str, run_id: str, dry_run: bool = False
) -> list[TaskSummary]:
    """Stop a run, and list its unfinished tasks. Teardowns still run, unless asked twice."""
    summary = await operations.run_summary(dag_id, run_id)
    spec = await operations.get_spec(dag_id, summary.run.version)
    teardowns = {task.task_id for task in spec.tasks if task.is_teardown}
    if not dry_run:
        await operations.cancel(dag_id, run_id)
    return [
        task
        for task in (summary.tasks if summary.run.ended_at is None else [])
        if (task.counts or {task.state: 1}).keys() - FINISHED and task.task_id not in teardowns
    ]


async def clear(
    operations: Operations,
    dag_id: str,
    run_id: str | None = None,
    task_ids: list[str] | None = None,
    map_index: int | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    upstream: bool = False,
    downstream: bool = False,
    only_failed: bool = False,
    cascade: bool = False,
    dry_run: bool = False,
) -> Effect:
    """Run tasks again, in one run or in those of a span of logical dates.

    `task_ids` may name groups; without it, all tasks are meant. With `cascade`, the tasks of other
    DAGs that waited for these are cleared too.
    """
    touched = await operations.clear(
        dag_id,
        run_id,
        task_ids,
        map_index=map_index,
        since=since,
        until=until,
        upstream=upstream,
        downstream=downstream,
        only_failed=only_failed,
        cascade=cascade,
        dry_run=dry_run,
    )
    return Effect(len(touched), touched[:LISTED])


async def mark(
    operations: Operations,
    dag_id: str,
    run_id: str,
    state: Literal["success", "failed"],
    task_ids: list[str] | None = None,
    map_index: int | None = None,
    upstream: bool = False,
    downstream: bool = False,
    dry_run: bool = False,
) -> Effect:
    """Set the state of tasks by hand. A success lets the tasks that it had blocked run."""
    reach = {"upstream": upstream, "downstream": downstream, "dry_run": dry_run}
    touched = await operations.mark(dag_id, run_id, task_ids, state, map_index=map_index, **reach)
    return Effect(len(touched), touched[:LISTED])


async def backfill(
    operations: Operations,
    dag_id: str,
    since: datetime,
    until: datetime,
    max_active_runs: int = 16,
    reverse: bool = False,
    redo: Literal["none", "failed", "all"] = "none",
    conf: dict[str, Any] | None = None,
    cascade: bool = False,
    dry_run: bool = False,
) -> Backfilled:
    """Run a DAG for each of its logical dates in a span, both ends included.

    With `cascade`, the DAGs that wait for those runs get a backfill each, without `conf`.
    """
    plan = await operations.backfill(
        dag_id,
        since,
        until,
        max_active_runs=max_active_runs,
        reverse=reverse,
        redo=redo,
        conf=conf,
        cascade=cascade,
        dry_run=dry_run,
    )
    dates = [PlannedDate(when(date.logical_date), date.action) for date in plan.dates[:LISTED]]
    downstream = [
        Cascaded(each.dag_id, each.plan.id if each.plan else None, _counts(each.plan), each.refusal)
        for each in plan.downstream
    ]
    return Backfilled(plan.id, _counts(plan), dates, downstream)


def _counts(plan: BackfillPlan | None) -> dict[str, int]:
    return dict(Counter(str(date.action) for date in plan.dates)) if plan else {}


async def get_task(run: Run, task_id: str, map_index: int = -1) -> TaskDetails:
    """A task instance, with its attempts and its templated fields as they were rendered."""
    task = asdict(await run.task(task_id, map_index))
    rendered = mask_value(await run.rendered(task_id, map_index))
    return TaskDetails(**task, attempts=await run.attempts(task_id, map_index), rendered=rendered)


async def read_log(
    run: Run, task_id: str, map_index: int = -1, try_number: int | None = None, after: int = 0
) -> LogChunk:
    """The next part of an attempt's log; by default of the latest attempt."""
    return await run.read_log(task_id, map_index, try_number, after)


async def read_callback_log(run: Run, after: int = 0) -> LogChunk:
    """The next part of the log of the DAG's own callbacks."""
    return await run.read_log(None, after=after)


async def list_xcoms(
    run: Run,
    task_id: str | None = None,
    map_index: int | None = None,
    whole: bool = False,
    limit: int = PAGE,
    after: str | None = None,
) -> Page[XComView]:
    """A run's XComs, with secrets masked and a readable stand-in for what JSON cannot hold.

    Values over 1 MiB or in object storage are given only with `whole`.
    """
    return await run.list_xcoms(task_id, map_index, whole=whole, limit=limit, after=after)


async def why(run: Run, task_id: str | None = None, map_index: int | None = None) -> Reason:
    """What the run, or one of its tasks, is waiting for."""
    return Reason(await run.why(task_id, map_index))
