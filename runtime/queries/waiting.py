"""A task that waits without a slot, as it is shown."""

from __future__ import annotations

from datetime import datetime

from msgspec import Struct

from runtime.queries.records import when
from runtime.sdk import codec
from runtime.sdk.masking import mask
from runtime.stores.tables.runs import RunRow, TaskRow
from runtime.triggers.descriptions import describe
from runtime.triggers.signal import ApprovalTrigger, SignalTrigger

SIGNAL_TRIGGER = f"{SignalTrigger.__module__}.{SignalTrigger.__name__}"
APPROVAL_TRIGGER = f"{ApprovalTrigger.__module__}.{ApprovalTrigger.__name__}"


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
        if view.trigger in (SIGNAL_TRIGGER, APPROVAL_TRIGGER):
            view.signal = arguments["name"]
            if view.trigger == APPROVAL_TRIGGER:
                view.subject, view.body = mask(arguments["subject"]), mask(arguments["body"])
        return view
