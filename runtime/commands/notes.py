"""The command that writes a note, and what a note may hold."""

from __future__ import annotations

from runtime.commands import Command
from runtime.errors import InvalidInput
from runtime.stores.tables.runs import UserNote

LONGEST_NOTE = 1000  # As in Airflow. A clear may copy one to each instance of a mapped task.


class SetNote(Command[UserNote | None]):
    """Write the note of a run or of one of its task instances or, with no text, remove it."""

    dag_id: str
    run_id: str
    task_id: str | None
    map_index: int
    text: str | None
    revision: str | None = None


def note_text(text: object) -> str | None:
    """As it is stored. A blank one is no note."""
    if text is None:
        return None
    if not isinstance(text, str):
        raise InvalidInput(f"The note is of the type {type(text).__name__}. Give a text.")
    if len(text) > LONGEST_NOTE:
        problem = f"The note has {len(text):,} characters."
        raise InvalidInput(f"{problem} Shorten it to {LONGEST_NOTE:,}, or link to the rest.")
    if text != text.encode(errors="replace").decode():
        raise InvalidInput("The note is not valid Unicode. Give it in UTF-8.")
    return text if text.strip() else None
