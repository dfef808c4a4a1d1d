"""Handlers for DAGs, runs and tasks, where the API's form differs from the operation's."""

from __future__ import annotations

import contextlib
from collections import Counter
from datetime import datetime
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict

from runtime.commands import BackfillPlan, EditedRun, Move, RefusedRun, Touched
from runtime.commands.revisions import revision_of
from runtime.lineage.records import CascadedPlan
from runtime.operations import Operations
from runtime.operations.edits import Edited
from runtime.operations.run import Run
from runtime.queries.records import AttemptView, LogChunk, RunView, TaskView, when
from runtime.queries.summaries import TaskSummary
from runtime.sdk.masking import mask_value

Patience = Annotated[float, Meta(ge=0, le=300, description="Seconds to wait for the run to end.")]
LISTED = 1000


class Source(Struct):
    """Known secrets are masked."""

    text: str | None


class Conf(Struct):
    """A run's conf, to start another from."""

    conf: dict[str, Any]


class Effect(Struct):
    """How many task instances and runs are touched or refused, and the first 1,000 of each."""

    count: int
    items: list[Touched]
    revision: str
    run_count: int
    runs: list[EditedRun]
    refused_count: int
    refused: list[RefusedRun]
    notes: int  # How many a note that is given replaces.


class ClearEffect(Effect):
    """With the first 1,000 of the runs that move to another version."""

    moves: list[Move]


class Upgraded(Move):
    """A run's move to another version, with the revision that confirms it."""

    revision: str


class PlannedDate(Struct):
    """What a backfill does about one logical date, or about one partition and its date."""

    logical_date: datetime | None
    action: str
    partition_key: str | None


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
    revision: str


class TaskDetails(TaskView, kw_only=True):
    """A task instance, with its attempts, its rendered fields and its links."""

    attempts: list[AttemptView]
    rendered: dict[str, str]
    links: dict[str, str]
    has_children: bool


class Sent(Struct):
    """How many waiting tasks the signal woke. Null if no scheduler is running."""

    woken: int | None


class Reason(Struct):
    """What a run or a task is waiting for."""

    reason: str


async def pause(operations: Operations, dag_id: str) -> None:
    """Stop new scheduled runs. Runs under way finish, and manual triggers still run."""
    await operations.pause((await operations.get_dag(dag_id)).dag_id)


async def unpause(operations: Operations, dag_id: str) -> None:
    """Let the DAG's schedule start runs."""
    await operations.unpause((await operations.get_dag(dag_id)).dag_id)


async def trigger(
    operations: Operations,
    dag_id: str,
    conf: dict[str, Any] | None = None,
    run_id: str | None = None,
    logical_date: datetime | UnsetType | None = UNSET,
    exist_ok: bool = True,
    key: str | None = None,
    run_after: datetime | None = None,
    debounce: float | None = None,
    partition_key: str | None = None,
    wait: Patience = 0,
) -> RunView:
    """Start a run, and answer once it is committed.

    The same `run_id` with the same inputs gives the existing run, unless `exist_ok` is false. The
    logical date is when it is due unless one is given; null makes a run that has none, as does a
    `partition_key`.

    It starts at `run_after`, or at a logical date in the future. Runs take turns by `key`. Triggers
    of one key that come within `debounce` seconds of each other become one run, with the last conf.
    """
    date = ... if logical_date is UNSET else logical_date
    run = await operations.trigger(
        dag_id,
        conf=conf,
        run_id=run_id,
        logical_date=date,
        exist_ok=exist_ok,
        key=key,
        run_after=run_after,
        debounce=debounce,
        partition_key=partition_key,
    )
    return await get_run(run, wait)


async def get_run(run: Run, wait: Patience = 0) -> RunView:
    """A run. With `wait`, as it is once it has ended or that time is over."""
    if wait:
        with contextlib.suppress(TimeoutError):
            await run.wait(wait)
    return run.details


def backfilled(plan: CascadedPlan) -> Backfilled:
    dates = [
        PlannedDate(when(date.logical_date), date.action, date.partition_key)
        for date in plan.dates[:LISTED]
    ]
    downstream = [
        Cascaded(each.dag_id, each.plan.id if each.plan else None, _counts(each.plan), each.refusal)
        for each in plan.downstream
    ]
    return Backfilled(plan.id, _counts(plan), dates, downstream, plan.revision)


def _counts(plan: BackfillPlan | None) -> dict[str, int]:
    return dict(Counter(str(date.action) for date in plan.dates)) if plan else {}


async def get_task(run: Run, task_id: str, map_index: int = -1) -> TaskDetails:
    """A task instance, with its attempts, its links and its templated fields as rendered."""
    task = asdict(await run.task(task_id, map_index))
    rendered = mask_value(await run.rendered(task_id, map_index))
    attempts, links = await run.attempts(task_id, map_index), await run.links(task_id, map_index)
    task["has_children"] = bool(await run.list_children(task_id, map_index, limit=1))
    return TaskDetails(**task, attempts=attempts, rendered=rendered, links=links)


async def read_callback_log(run: Run, after: int = 0) -> LogChunk:
    """The next part of the log of the DAG's own callbacks."""
    return await run.read_log(None, after=after)


async def cancel(
    operations: Operations,
    dag_id: str,
    run_id: str,
    dry_run: bool = False,
    revision: str | None = None,
) -> list[TaskSummary]:
    """Stop a run, and list its unfinished tasks. Teardowns still run, unless asked twice."""
    stopped = await operations.preview_cancel(dag_id, run_id)
    if not dry_run:
        await operations.cancel(dag_id, run_id, revision=revision)
    return stopped


def conf(values: dict[str, Any]) -> Conf:
    return Conf(values)


def source(text: str | None) -> Source:
    return Source(mask_value(text))


def effect(touched: Edited) -> Effect:
    runs, refused = touched.runs, touched.refused
    of_runs = len(runs), runs[:LISTED], len(refused), refused[:LISTED]
    return Effect(len(touched), touched[:LISTED], touched.revision, *of_runs, touched.notes)


def cleared(touched: Edited) -> ClearEffect:
    return ClearEffect(**asdict(effect(touched)), moves=touched.moves[:LISTED])


def upgraded(move: Move) -> Upgraded:
    return Upgraded(**asdict(move), revision=revision_of(move))


def sent(woken: int | None) -> Sent:
    return Sent(woken)


def reason(text: str) -> Reason:
    return Reason(text)
