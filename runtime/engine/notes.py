"""Writes notes. Each is in its run's or instance's row, which the core owns while it is live."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

from msgspec import msgpack

from runtime.commands.notes import SetNote
from runtime.commands.revisions import note_revision, require_revision
from runtime.engine.handlers import Audit, handles
from runtime.errors import Conflict, NotFound, suggestion, unknown_run
from runtime.sdk.masking import mask, secrets_of
from runtime.states import FINISHED, NONE
from runtime.stores.queries.reader import row_with
from runtime.stores.queries.runs import find_run
from runtime.stores.tables.runs import EXPANSION, RUN, TASK, RunRow, TaskRow, UserNote

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

Noted = TypeVar("Noted", RunRow, TaskRow)


def new_note(engine: Engine, run: RunRow, text: str | None, author: str) -> UserNote | None:
    """No two have the same time, so that the time tells one version of a note from another."""
    if text is None:
        return None
    return UserNote(mask(text, secrets_of(run.conf)), author, engine.core.new_id() / 1e6)


@handles(SetNote, reads_store=True, revives_runs=True)
async def set_note(engine: Engine, command: SetNote) -> UserNote | None:
    if (run := await find_run(engine.db, command.dag_id, command.run_id)) is None:
        raise unknown_run(command.dag_id, command.run_id)
    task = None if command.task_id is None else await _instance(engine, run, command)
    old = (task or run).decode_detail().user_note
    require_revision(command.revision, note_revision(old), "The note")
    if (note := new_note(engine, run, command.text, command.actor)) is None and old is None:
        return None
    if task:
        _write_to_task(engine, task, note)
    else:
        _write_to_run(engine, run, note)
    about = task.task_id + f"[{task.map_index}]" * (task.map_index >= 0) if task else None
    action = "set note" if note else "delete note"
    engine.inbox.audit(command, Audit(action, run.dag_id, run.run_id, about))
    return note


async def _instance(engine: Engine, run: RunRow, command: SetNote) -> TaskRow:
    """Its row, which is made if nothing has happened to it yet."""
    task_id, index = command.task_id or "", command.map_index
    tasks = (await engine.catalog.dag_index(engine.core.dags[run.dag_id], run.version)).tasks
    if task_id not in tasks:
        remedy = suggestion(task_id, tasks, "See `runtime tasks list`.")
        raise NotFound(f"DAG {run.dag_id!r} has no task {task_id!r} in this run. {remedy}")
    if row := await row_with(engine.db, TASK, run=run.id, task_id=task_id, map_index=index):
        return row
    if run.started_at is None:  # It takes the newest version as it begins, with other tasks.
        raise Conflict(f"Run {run.run_id!r} has not begun, so it has no tasks yet. Note the run.")
    if tasks[task_id].spec.expand is None:
        if index >= 0:
            raise NotFound(f"Task {task_id!r} is not mapped. Leave out the map index.")
    elif not (expansion := await row_with(engine.db, EXPANSION, run=run.id, task_id=task_id)):
        raise Conflict(f"Task {task_id!r} is mapped, and has no instances yet. Note the run.")
    elif not 0 <= index < expansion.length:
        remedy = f"Give an index from 0 to {expansion.length - 1}."
        raise NotFound(f"Task {task_id!r} is mapped. {remedy}")
    return TaskRow(run.id, task_id, index, NONE, 0, None, None, None)


def _write_to_run(engine: Engine, row: RunRow, note: UserNote | None) -> None:
    if run := engine.core.runs.live.get(row.id):
        run.ensure_detail().user_note = note
        engine.core.changes.runs[run.key] = run
    else:
        engine.core.changes.put(RUN, _with_note(row, note))


def _write_to_task(engine: Engine, row: TaskRow, note: UserNote | None) -> None:
    if (run := engine.core.runs.live.get(row.run)) and row.state not in FINISHED:
        instance = run.task(run.dag_index.tasks[row.task_id]).instance(row.map_index)
        instance.ensure_detail().user_note = note
        engine.core.changes.instances[instance.key] = instance
    else:
        engine.core.changes.put(TASK, _with_note(row, note))


def _with_note(row: Noted, note: UserNote | None) -> Noted:
    detail = row.decode_detail()
    detail.user_note = note
    row.detail = msgpack.encode(detail)
    return row
