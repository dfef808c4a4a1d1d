"""Operations on tasks that wait without a slot: sensors, triggers and approvals."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING

from msgspec import Struct

from runtime.operations.base import PAGE, one_more, page_of
from runtime.operations.declaring import VIEWER, operation
from runtime.operations.events import APPROVAL_TRIGGER
from runtime.queries.instances import marker, unmark
from runtime.queries.records import Page, when
from runtime.sdk import codec
from runtime.sdk.masking import mask
from runtime.stores.queries.overview import waiting_tasks
from runtime.stores.queries.runs import runs_by_key
from runtime.stores.tables.runs import RunRow, TaskRow
from runtime.triggers.descriptions import describe

if TYPE_CHECKING:
    from runtime.operations import Operations

SIGNALS = (APPROVAL_TRIGGER, "runtime.triggers.signal.SignalTrigger")


class WaitView(Struct):
    """A sensor between checks has no `trigger`. An approval has a `subject`."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    state: str
    since: datetime | None
    trigger: str | None = None
    wake_at: datetime | None = None
    signal: str | None = None
    subject: str | None = None
    body: str | None = None
    awaits: str = "its next check"  # In words, to follow "It waits for".

    @classmethod
    def of(cls, run: RunRow, task: TaskRow) -> WaitView:
        notes = task.decode_detail()
        name = run.dag_id, run.run_id, task.task_id, task.map_index
        view = cls(*name, task.state, when(notes.deferred_at or task.started_at))
        if notes.deferred:
            view.trigger, view.wake_at = notes.deferred.trigger.classpath, when(notes.wake_at)
            arguments = codec.readable(notes.deferred.trigger.kwargs)
            view.awaits = mask(describe(view.trigger, arguments))
        if view.trigger in SIGNALS:
            view.signal = arguments["name"]
            if view.trigger == APPROVAL_TRIGGER:
                view.subject, view.body = mask(arguments["subject"]), mask(arguments["body"])
        return view


@operation(role=VIEWER)
async def list_waiting(
    self: Operations,
    dag_id: str | None = None,
    *,
    only_approvals: bool = False,
    limit: int = PAGE,
    after: str | None = None,
) -> Page[WaitView]:
    """Sensors between checks, deferred tasks and approvals. Older runs come first."""
    db, start = self.session.db, () if after is None else unmark(after, (int, str, int))
    holding = APPROVAL_TRIGGER.encode() if only_approvals else None
    tasks = await waiting_tasks(db, dag_id, holding, start, one_more(limit))
    runs = {row.id: row for row in await runs_by_key(db, list({task.run for task in tasks}))}
    return page_of(
        tasks,
        limit,
        lambda task: WaitView.of(runs[task.run], task),
        lambda task: marker(task.run, task.task_id, task.map_index),
    )
