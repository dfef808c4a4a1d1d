"""Sends the marks, clears and pauses that task code asks for, as an operator's are sent."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from runtime.commands import Clear, Mark, Selection, SetPaused
from runtime.commands.notes import SetNote, note_text
from runtime.sdk.masking import mask, secrets_of
from runtime.sdk.protocol import (
    CallOperation,
    ClearTasks,
    MarkTasks,
    PauseDag,
    RequestFailed,
    WriteNote,
)
from runtime.sdk.support.tracing import within
from runtime.sdk.workloads import RunInfo
from runtime.stores.queries import runs, xcoms
from runtime.stores.queries.reader import PatientReader

if TYPE_CHECKING:
    from runtime.session.session import Session


def actor_of(run: RunInfo) -> str:
    """Who the audit trail says did what a task asked for."""
    return f"{run.dag_id} {run.run_id}"


def note_from(run: RunInfo, text: str | None) -> str | None:
    """It may go on another run, where the secrets of the writer's conf are not known."""
    return note_text(text and mask(text, secrets_of(run.conf)))


async def mark(session: Session, ask: MarkTasks, caller: RunInfo, _: object) -> bool:
    selection = Selection(ask.dag_id, ask.run_id)
    if ask.task_id is not None:
        selection.task_ids = (ask.task_id,)
        selection.map_index = ask.map_index if ask.map_index >= 0 else None
    plan = await session.submit(Mark([selection], ask.state, actor=actor_of(caller)))
    return bool(plan.touched)


async def clear(session: Session, ask: ClearTasks, caller: RunInfo, _: object) -> None:
    """In few selections, since the leader reads the run for each."""
    db, indexes = PatientReader(session.db), defaultdict(set)
    for dag_id, run_id, task_id, index in ask.instances:
        indexes[dag_id, run_id, task_id].add(index)
    chosen: dict[tuple[str, str, int | None], list[str]] = defaultdict(list)
    for (dag_id, run_id, task_id), wanted in indexes.items():
        is_whole = -1 in wanted
        if not is_whole and (run := await runs.find_run(db, dag_id, run_id)):
            is_whole = len(wanted) == await xcoms.map_length(db, run.id, task_id)
        for each in [None] if is_whole else sorted(wanted):
            chosen[dag_id, run_id, each].append(task_id)
    selections = [
        Selection(dag_id, run_id, task_ids=tuple(task_ids), map_index=index)
        for (dag_id, run_id, index), task_ids in chosen.items()
    ]
    await session.submit(Clear(selections, actor=actor_of(caller)))


async def note(session: Session, ask: WriteNote, caller: RunInfo, _: object) -> None:
    place = ask.dag_id, ask.run_id, ask.task_id, ask.map_index
    await session.submit(SetNote(*place, note_from(caller, ask.text), actor=actor_of(caller)))


async def pause(session: Session, ask: PauseDag, caller: RunInfo, _: object) -> None:
    await session.submit(SetPaused(ask.dag_id, ask.paused, actor=actor_of(caller)))


async def call_operation(session: Session, ask: CallOperation, run: RunInfo, _: object) -> bytes:
    if session.call_operation is None:
        raise RequestFailed("The `airflow` command needs a task that a scheduler runs.")
    with within(run.trace):
        return await session.call_operation(actor_of(run), ask)
