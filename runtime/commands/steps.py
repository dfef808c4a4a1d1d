"""The command that answers one `durable.receive`."""

from __future__ import annotations

from runtime.commands import Command, SendSignal
from runtime.commands.revisions import revision_of
from runtime.stores.tables.steps import StepRow


class Answer(Command[None]):
    """Send the signal, if the call still waits for it and nothing else could take it."""

    run: int
    revision: str
    signal: SendSignal


def receive_revision(row: StepRow) -> str:
    """Each call is another question, as is the same call after a clear or in the next try."""
    return revision_of((row.run, row.task_id, row.map_index, row.key, row.started_at, row.due_at))
