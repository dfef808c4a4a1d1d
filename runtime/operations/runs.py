"""Operations on runs: trigger, find, list, cancel, upgrade and delete."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from types import EllipsisType
from typing import TYPE_CHECKING, Any

from runtime.commands import (
    Cancel,
    Move,
    RunDeleted,
    Trigger,
    Upgrade,
)
from runtime.commands.partitions import require_key
from runtime.commands.triggers import run_exists
from runtime.errors import Conflict, InvalidInput, NotFound, require_name, unknown_run
from runtime.operations.about import a_dag, their_dags
from runtime.operations.base import LATEST as LAST_DATE
from runtime.operations.base import (
    PAGE,
    When,
    number_after,
    one_more,
    page_of,
    require_choice,
)
from runtime.operations.declaring import ADMIN, OPERATOR, VIEWER, operation
from runtime.operations.partitions import checked_partition
from runtime.operations.run import Run
from runtime.queries import listings
from runtime.queries.hidden import without_hidden_parents
from runtime.queries.records import Page, RunView
from runtime.queries.summaries import TaskSummary
from runtime.sdk.support.dates import to_seconds
from runtime.states import FINISHED, NONE, RUN_STATES
from runtime.stores.queries import runs as stored

if TYPE_CHECKING:
    from runtime.operations import Operations
    from runtime.sdk.decorators.dags import DAG, DagFunction
    from runtime.sdk.support.typed import Result

LATEST = "latest"
LONGEST_DEBOUNCE = 366 * 24 * 3600
KINDS = ("manual", "scheduled", "backfill", "asset_triggered")


@operation(role=OPERATOR, about=a_dag)
async def trigger(
    self: Operations,
    dag_id: str | DAG[Result] | DagFunction[..., Result],
    *,
    conf: Mapping[str, Any] | None = None,
    run_id: str | None = None,
    logical_date: When | EllipsisType | None = ...,
    exist_ok: bool = True,
    key: str | None = None,
    run_after: When | timedelta | None = None,
    debounce: timedelta | float | None = None,
    partition_key: str | None = None,
    connection: object = None,
) -> Run[Result]:
    """Start a run of a DAG, its id or its `@dag` function, and return once it is committed.

    The same `run_id` with the same inputs returns the existing run, unless `exist_ok` is false.
    It starts at `run_after`, or at a logical date in the future. The logical date is when it is
    due, unless one is given; None makes a run that has none. So does a `partition_key`.

    Runs take turns by `key`. Triggers of one key that come within `debounce` seconds of each
    other become one run, with the last conf. With your own PostgreSQL `connection`, the run
    exists if and only if that one's transaction commits, and this returns at once.
    """
    dag_id = require_name("DAG id", getattr(dag_id, "dag_id", dag_id))
    if partition_key is not None and debounce is not None:
        raise InvalidInput("debounce could join runs of different partitions. Leave out one.")
    command = await trigger_command(
        self,
        dag_id,
        conf,
        run_id,
        logical_date,
        exist_ok=exist_ok,
        run_after=run_after,
        partition_key=partition_key,
    )
    if key is not None:
        command.key = require_name("key", key)
    if debounce is not None:
        command.debounce = _quiet_time(debounce, key)
    if connection is not None:
        from runtime.operations.in_transaction import trigger_within

        return await trigger_within(self, connection, command, is_named=run_id is not None)
    return await Run._shown(self, await self.session.submit(command))


async def trigger_command(
    self: Operations,
    dag_id: str,
    conf: Mapping[str, Any] | None,
    run_id: str | None,
    logical_date: When | EllipsisType | None,
    *,
    exist_ok: bool,
    run_after: When | timedelta | None,
    partition_key: str | None = None,
) -> Trigger:
    if partition_key is not None:
        await checked_partition(self, dag_id, partition_key)
        logical_date = None if logical_date is ... else logical_date
    session = self.session
    now = round(session.clock.now(), 6)
    start = None if run_after is None else _start(self, run_after, now)
    if isinstance(logical_date, EllipsisType):
        date: float | None = now if start is None else max(now, start)
    else:
        date = self._moment("logical_date", logical_date)
    if run_id is not None and not exist_ok:  # A caller's transaction would hear no later refusal.
        with suppress(NotFound):
            raise run_exists(dag_id, run_id, (await self.get_run(dag_id, run_id)).state)
    is_given = logical_date is not ...
    command = await session.new_trigger(
        dag_id, conf, run_id, date, self._actor, date_is_given=is_given
    )
    command.run_after, command.partition_key = start, partition_key
    command.must_be_new = run_id is not None and not exist_ok
    return command


def _start(self: Operations, run_after: When | timedelta, now: float) -> float:
    if not isinstance(run_after, timedelta):
        return self._given_moment("run_after", run_after)
    if (start := round(now + run_after.total_seconds(), 6)) > LAST_DATE:
        raise InvalidInput(f"run_after is {run_after}. Give a span that ends before the year 9000.")
    return start


def _quiet_time(debounce: timedelta | float, key: str | None) -> float:
    if key is None:
        raise InvalidInput("debounce joins the triggers of one key. Give a key too.")
    try:
        seconds = to_seconds(debounce)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidInput(f"debounce: {error}") from None
    if not 0 <= seconds <= LONGEST_DEBOUNCE:
        raise InvalidInput(f"debounce is {debounce}. Give from 0 seconds to a year.")
    return seconds


@operation(role=VIEWER, about=a_dag)
async def get_run(self: Operations, dag_id: str, run_id: str) -> Run:
    name = require_name("DAG id", dag_id), require_name("run id", run_id)
    row = await stored.find_run(self.session.db, *name)
    run: Run | None = await Run._shown(self, row) if row else None
    if run is None:
        dag = await self.session.dag(dag_id)
        if self.session.settings.db.startswith("postgres"):
            from runtime.operations.in_transaction import just_committed

            run = await just_committed(self, dag, run_id)
    if run is None:
        raise unknown_run(dag_id, run_id)
    await self.session.vault.mask_readable()  # For its `details`.
    return run


@operation(role=VIEWER, about=a_dag)
async def find_run(self: Operations, dag_id: str, run_id: str = LATEST) -> Run:
    """As `get_run`, but `latest` means the newest run, unless a run has that very id."""
    try:
        return await self.get_run(dag_id, run_id)
    except NotFound:
        if run_id != LATEST:
            raise
    for newest in await self.list_runs(dag_id, limit=1):
        return await self.get_run(dag_id, newest.run_id)
    raise NotFound(f"DAG {dag_id!r} has no runs yet. Start one with `runtime dags trigger`.")


@operation(role=VIEWER, about=their_dags)
async def list_runs(
    self: Operations,
    dag_id: str | None = None,
    *,
    state: str | None = None,
    kind: str | None = None,
    since: When | None = None,
    until: When | None = None,
    backfill_id: int | None = None,
    key: str | None = None,
    partition_key: str | None = None,
    limit: int = PAGE,
    after: str | None = None,
) -> Page[RunView]:
    """Runs, newest first. `since` and `until` bound the logical date, and are included.

    For one DAG with partitions, they bound the partition's date.
    """
    require_choice("run state", state, RUN_STATES)
    require_choice("kind of run", kind, KINDS)
    first, last = await self._span(dag_id, since, until)
    dag = await self.session.dag(dag_id) if dag_id and (since or until) else None
    rows = await listings.runs(
        self.session.db,
        self._scope,
        one_more(limit),
        number_after(after),
        dag_id=dag_id,
        state=state,
        kind=kind,
        backfill=backfill_id,
        user_key=None if key is None else require_name("key", key),
        partition_key=None if partition_key is None else require_key(partition_key),
        dated_by=dag.date_column if dag else "logical_date",
        since=first,
        until=last,
    )
    if dag_id is not None and not rows:
        await self.session.dag(dag_id)
    await self.session.vault.mask_readable()
    rows = await without_hidden_parents(self.session.db, self._scope, rows)
    return page_of(rows, limit, RunView.of, lambda row: row.id)


@operation(role=OPERATOR, about=a_dag)
async def cancel(
    self: Operations, dag_id: str, run_id: str, *, revision: str | None = None
) -> None:
    """Stop a run's tasks. Its teardowns still run; cancel again to stop those under way."""
    name = require_name("DAG id", dag_id), require_name("run id", run_id)
    await self._submit(Cancel(*name, revision))


@operation(role=VIEWER, about=a_dag)
async def preview_cancel(self: Operations, dag_id: str, run_id: str) -> list[TaskSummary]:
    """The unfinished tasks that cancelling the run would stop.

    If the run is stopping already, those are its teardowns that have begun.
    """
    summary = await self.run_summary(dag_id, run_id)
    spec = await self.get_spec(dag_id, summary.run.version)
    teardowns = {task.task_id for task in spec.tasks if task.is_teardown}

    def is_stopped(task: TaskSummary) -> bool:
        unfinished = (task.counts or {task.state: 1}).keys() - FINISHED
        if task.task_id in teardowns:
            return summary.run.is_stopping and bool(unfinished - {NONE})
        return bool(unfinished)

    return list(filter(is_stopped, summary.tasks)) if summary.run.ended_at is None else []


@operation(role=OPERATOR, about=a_dag)
async def upgrade(
    self: Operations,
    dag_id: str,
    run_id: str,
    *,
    dry_run: bool = False,
    revision: str | None = None,
) -> Move:
    """Move a live run to the DAG's newest version, graph and code together, and say what changes.

    What has finished stays. Given the `revision` of a dry run's answer, it raises `Changed`
    unless that is still the same.
    """
    name = require_name("DAG id", dag_id), require_name("run id", run_id)
    await self.session.dag(dag_id)
    return await self._submit(Upgrade(*name, dry_run, revision))


@operation(role=ADMIN, about=a_dag)
async def delete_run(self: Operations, dag_id: str, run_id: str) -> None:
    """Delete a run that has ended, with its tasks, values and logs. No schedule repeats it."""
    from runtime.lineage.staleness import built_on_stale
    from runtime.stores.care import delete_run_history
    from runtime.stores.queries.steps import is_awaited

    session, run = self.session, await self.get_run(dag_id, run_id)
    parent = run._row.decode_detail().parent
    if parent and await is_awaited(
        session.db, parent.run, parent.task_id, parent.map_index, run_id
    ):
        raise Conflict(
            f"The task {parent.task_id!r} of the run {parent.run_id!r} has yet to read the end of "
            f"{run_id!r}, and would start it again. Wait for that task, or cancel its run."
        )
    built_on = await built_on_stale(session.db, run._row.id)
    if not await delete_run_history(session.db, run._row.id, built_on):
        raise Conflict(
            f"The run {run_id!r} of {dag_id!r} is under way, or its callbacks are. "
            "Cancel it or wait for it, and then delete it."
        )
    await self._submit(RunDeleted(dag_id, run_id))
    await session.values.sweep(session.db)
