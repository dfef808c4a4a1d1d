"""Operations of a `Run` on durable tasks: their records, streams, questions and children."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, get_args

from runtime.commands import SendSignal
from runtime.commands.revisions import changed
from runtime.commands.steps import Answer, receive_revision
from runtime.errors import Conflict, InvalidInput, unknown_run
from runtime.operations.about import a_dag, require_on_dag
from runtime.operations.base import (
    LARGEST_SHOWN,
    PAGE,
    TOO_LARGE,
    number_after,
    one_more,
    page_of,
    require_choice,
    require_count,
)
from runtime.operations.declaring import OPERATOR, VIEWER, operation
from runtime.queries import steps
from runtime.queries.records import Page, RunView, when
from runtime.queries.results import require_whole_stream
from runtime.queries.steps import ChildView, EmittedView, ReceiveView, StepView
from runtime.sdk import codec
from runtime.sdk.masking import mask_value
from runtime.sdk.steps import Kind
from runtime.states import FINISHED
from runtime.stores.background import wait_at_most
from runtime.stores.queries.reader import PatientReader
from runtime.stores.queries.runs import runs_by_key
from runtime.stores.queries.steps import open_receives, progress
from runtime.stores.tables.steps import StepRow

if TYPE_CHECKING:
    from runtime.operations.run import Run

HEARTBEAT = 15.0


@operation(role=VIEWER, about=a_dag)
async def list_steps(
    self: Run,
    task_id: str,
    map_index: int = -1,
    *,
    kind: str | None = None,
    whole: bool = False,
    limit: int = PAGE,
    after: str | None = None,
) -> Page[StepView]:
    """A task's durable calls in the order of their ends, then those that wait.

    Results are masked, and those over 1 MiB are given only with `whole`.
    """
    require_choice("kind of step", kind, get_args(Kind))
    is_over = (await self.task(task_id, map_index)).state in FINISHED
    rows = await steps.listing(
        self._operations.session.db,
        (self._row.id, task_id, map_index),
        one_more(limit),
        after,
        kind=kind,
        largest=None if whole else LARGEST_SHOWN,
        in_place=codec.encode(TOO_LARGE),
    )
    secrets = await self._learn_secrets()
    return page_of(
        rows, limit, lambda row: StepView.of(row, secrets, is_over=is_over), steps.step_marker
    )


@operation(role=VIEWER, about=a_dag)
async def list_children(
    self: Run,
    task_id: str | None = None,
    map_index: int | None = None,
    *,
    limit: int = PAGE,
    after: str | None = None,
) -> Page[ChildView]:
    """The runs that this run's tasks started, oldest first."""
    if task_id is not None:
        await self._task(task_id)
    db, place = self._operations.session.db, {"task_id": task_id, "map_index": map_index}
    scope, start = self._operations._scope, number_after(after)
    rows = await steps.children(db, scope, one_more(limit), start, run=self._row.id, **place)
    page = page_of(rows, limit, lambda row: row, lambda row: row.child)
    runs = {run.id: run for run in await runs_by_key(db, [row.child for row in page])}
    await self._learn_secrets()
    found = (row for row in page if row.child in runs)
    views = [ChildView(row.task_id, row.map_index, RunView.of(runs[row.child])) for row in found]
    return Page(views, page.next)


@operation(role=VIEWER, about=a_dag)
async def list_questions(self: Run, task_id: str, map_index: int = -1) -> list[ReceiveView]:
    """The `durable.receive` calls that a task waits in now."""
    await self.task(task_id, map_index)
    db, place = self._operations.session.db, {"task_id": task_id, "map_index": map_index}
    rows = await open_receives(db, self._row.id, **place)
    secrets = await self._learn_secrets() if rows else None
    return await steps.questions(db, rows, secrets, LARGEST_SHOWN)


@operation(role=OPERATOR, about=a_dag)
async def answer(
    self: Run,
    task_id: str,
    payload: Any = None,
    *,
    name: str | None = None,
    map_index: int = -1,
    revision: str | None = None,
) -> None:
    """Send the signal that a task's `durable.receive` waits for now. The first answer stands.

    Unlike a plain signal, it is never kept for a later call. Give `name` if the task waits for
    several, and the call's `revision` to be sure that it is still the one that was shown.
    """
    await self.task(task_id, map_index)
    session, key = self._operations.session, self._row.id
    rows = await open_receives(session.db, key, task_id=task_id, map_index=map_index, name=name)
    waiting = {receive_revision(row): row.name for row in rows}
    if revision is not None and revision not in waiting:
        raise changed(revision, None, "The question")
    if not waiting:
        what = "a signal" if name is None else f"the signal {name!r}"
        raise Conflict(f"Task {task_id!r} is not waiting for {what}. See `runtime tasks why`.")
    if revision is None and len(names := sorted(set(waiting.values()))) > 1:
        raise InvalidInput(f"Task {task_id!r} waits for {' or '.join(names)}. Name the signal.")
    revision = revision or next(iter(waiting))
    encoded = session.encode("payload", payload)
    signal = SendSignal(waiting[revision], encoded, self.dag_id, self.run_id)
    await self._operations._submit(Answer(key, revision, signal))


@operation(role=VIEWER, about=a_dag)
async def stream(
    self: Run, task_id: str, map_index: int = -1, *, after: int = 0
) -> AsyncIterator[Any]:
    """What a task emits, in order and once, until it has ended. `after` values are left out.

    After the last value, raises `RunFailed` if the task failed, was cancelled or could not run.
    """
    left_out = require_count("after", after, least=0)
    async with aclosing(_to_the_end(self, task_id, map_index, 0)) as parts:
        async for rows in parts:
            for row in rows[left_out:]:
                yield codec.decode(row.value)
            left_out = max(left_out - len(rows), 0)


@operation(role=VIEWER, about=a_dag)
async def stream_events(
    self: Run, task_id: str, map_index: int = -1, *, after: str | None = None
) -> AsyncIterator[EmittedView]:
    """As `stream`, but masked, as JSON can hold them, and with ids that outlast a clear."""
    position = number_after(after) or 0
    async with aclosing(_to_the_end(self, task_id, map_index, position)) as parts:
        async for rows in parts:
            for event in await events_of(self, rows):
                yield event


async def _to_the_end(
    run: Run, task_id: str, map_index: int, after: int
) -> AsyncGenerator[list[StepRow]]:
    await run.task(task_id, map_index)
    async with aclosing(follow(run, task_id, map_index, after, asyncio.Event())) as parts:
        async for rows, ended_as in parts:
            yield rows
            if ended_as:
                require_whole_stream(run._row, await run.task(task_id, map_index), ended_as)


async def events_of(run: Run, rows: list[StepRow]) -> list[EmittedView]:
    secrets = await run._learn_secrets() if rows else None
    values = (mask_value(codec.readable(row.value), beside=secrets) for row in rows)
    return [
        EmittedView(str(row.position), when(row.started_at), value)
        for row, value in zip(rows, values, strict=True)
    ]


async def follow(
    run: Run, task_id: str, map_index: int, after: int, news: asyncio.Event
) -> AsyncGenerator[tuple[list[StepRow], str | None]]:
    """The rows after a position, in parts. The last comes with the state that the task ended in.

    A part also comes, perhaps empty, when `news` is set and after each `HEARTBEAT`.
    """
    operations, key = run._operations, run._row.id
    instance = key, task_id, map_index
    with operations.streams.reader(instance, news):
        while True:
            news.clear()
            await require_on_dag(operations, VIEWER, run.dag_id)  # It may have left the project.
            db = PatientReader(operations.session.db)
            present = (await progress(db, task_id, map_index, [key])).get(key)
            if present is None:
                raise unknown_run(run.dag_id, run.run_id)
            rows = (
                await steps.emitted(db, instance, after, PAGE) if present.position > after else []
            )
            after = rows[-1].position if rows else after
            has_more = present.position > after
            yield rows, None if has_more else present.ended_as
            if not has_more:
                if present.ended_as:
                    return
                await wait_at_most(HEARTBEAT, news)
