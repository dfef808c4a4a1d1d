"""Operations on the notes of runs and task instances. They are read as each one's `user_note`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runtime.commands.notes import SetNote, note_text
from runtime.errors import InvalidInput, require_name
from runtime.operations.about import a_dag
from runtime.operations.base import require_count
from runtime.operations.declaring import OPERATOR, operation
from runtime.queries.records import NoteView

if TYPE_CHECKING:
    from runtime.operations import Operations


@operation(role=OPERATOR, about=a_dag)
async def set_note(
    self: Operations,
    dag_id: str,
    run_id: str,
    text: str | None,
    *,
    task_id: str | None = None,
    map_index: int = -1,
    revision: str | None = None,
) -> NoteView | None:
    """Write the note of a run or, with `task_id`, of a task instance. No text removes it.

    Given the `revision` of the note that was shown, or "" if none was, it raises `Changed`
    unless that is still so.
    """
    name = require_name("DAG id", dag_id), require_name("run id", run_id)
    if task_id is not None:
        require_name("task id", task_id)
    if require_count("map_index", map_index, least=-1) >= 0 and task_id is None:
        raise InvalidInput("A map index needs the task that it belongs to. Name the task.")
    await self.session.dag(dag_id)
    command = SetNote(*name, task_id, map_index, note_text(text), revision)
    return NoteView.of(await self._submit(command))
