"""A task that waits without a slot, as it is shown."""

from __future__ import annotations

import contextlib
import re
from datetime import datetime
from typing import Any

from msgspec import Struct

from runtime.commands.revisions import question_revision
from runtime.queries.outline import params_schema
from runtime.queries.records import when
from runtime.sdk import codec
from runtime.sdk.masking import MASK, mask
from runtime.sdk.questions import Form
from runtime.sdk.steps import WAITS
from runtime.states import DEFERRED
from runtime.stores.tables.runs import RunRow, TaskRow
from runtime.syntax import parse_literal
from runtime.triggers.descriptions import describe
from runtime.triggers.signal import ApprovalTrigger, SignalTrigger

SIGNAL_TRIGGER = f"{SignalTrigger.__module__}.{SignalTrigger.__name__}"
APPROVAL_TRIGGER = f"{ApprovalTrigger.__module__}.{ApprovalTrigger.__name__}"
FORM_IN_WORDS = re.compile(  # How format 1 ends the body of a question with options or fields.
    r"To choose (one|some) of the options (\[.*\]), send the signal \S+ with "
    r'\{"chosen_options": \[\.\.\.\], "params_input": (\{.*\})\}\.$'
)


class QuestionView(Struct):
    """What may be answered, and by whom: with nobody and no group assigned, by any operator."""

    options: tuple[str, ...]
    defaults: tuple[str, ...]
    multiple: bool
    params: dict[str, Any]  # Its fields, as JSON Schema.
    assigned: tuple[str, ...]
    assigned_groups: tuple[str, ...]
    revision: str

    @classmethod
    def of(cls, task: TaskRow, form: Form) -> QuestionView:
        return cls(
            options=form.options,
            defaults=form.defaults,
            multiple=form.multiple,
            params=params_schema(form.params),
            assigned=form.assigned,
            assigned_groups=form.assigned_groups,
            revision=question_revision(task),
        )


class WaitView(Struct):
    """A sensor between checks has no `trigger`. An approval has a `subject` and a `question`."""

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
    question: QuestionView | None = None
    receives: list[str] = []  # The signals that its `durable.receive` calls wait for.

    @classmethod
    def of(cls, run: RunRow, task: TaskRow) -> WaitView:
        detail = task.decode_detail()
        name = run.dag_id, run.run_id, task.task_id, task.map_index
        view = cls(*name, task.state, when(detail.deferred_at or task.started_at))
        if detail.deferred:
            view.trigger, view.wake_at = detail.deferred.trigger.classpath, when(detail.wake_at)
            arguments = codec.readable(detail.deferred.trigger.kwargs)
            view.awaits = mask(describe(view.trigger, arguments))
        if view.trigger == WAITS:
            view.receives = arguments.get("signals", [])
            view.signal = next(iter(view.receives), None)
        if view.trigger in (SIGNAL_TRIGGER, APPROVAL_TRIGGER):
            view.signal = arguments["name"]
            if view.trigger == APPROVAL_TRIGGER:
                view.subject, view.body = mask(arguments["subject"]), mask(arguments["body"])
                view.question = QuestionView.of(task, Form.of(_with_form(arguments).get("form")))
        return view


def question_of(task: TaskRow) -> dict[str, Any] | None:
    """The arguments of the `ApprovalTrigger` that the task waits for, if it does."""
    waiting = task.decode_detail().deferred if task.state == DEFERRED else None
    if waiting is None or waiting.trigger.classpath != APPROVAL_TRIGGER:
        return None
    return _with_form(codec.readable(waiting.trigger.kwargs))


def _with_form(arguments: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has a question's options only in its text, and not what its fields allow.

    If no answer can be checked against what is there, the question `is_partial`.
    """
    found = None if arguments.get("form") else FORM_IN_WORDS.search(arguments["body"])
    if not found:
        return arguments
    with contextlib.suppress(ValueError, SyntaxError):
        form = Form(tuple(map(str, parse_literal(found[2]))), multiple=found[1] == "some")
        is_partial = found[3] != "{}" or MASK in found[2]
        return arguments | {"form": form.stored(), "is_partial": is_partial}
    return arguments | {"is_partial": True}
