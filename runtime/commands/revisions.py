"""Revisions: a change names the state that a person was shown, and is refused if that has passed.

Whatever is shown carries a revision, and whatever acts takes one. Without one, it acts on what is.
"""

from __future__ import annotations

from collections.abc import Container
from hashlib import blake2b

from msgspec import msgpack

from runtime.commands import Touched
from runtime.errors import Changed
from runtime.stores.tables.events import SignalRow
from runtime.stores.tables.runs import Edit, RunRow, TaskRow, UserNote

ABSENT = ""
"""The revision of what does not exist. A change that names it creates, and never replaces."""


def revision_of(shown: object) -> str:
    """Of a preview, such as a dry run's list. Give it no secret, which could then be guessed."""
    if shown is None:
        return ABSENT
    return blake2b(msgpack.encode(shown), digest_size=8).hexdigest()


def run_revision(run: RunRow) -> str:
    """It changes when the run ends or is cancelled, cleared or marked, not as its tasks go on."""
    detail = run.decode_detail()
    return revision_of((run.id, run.ended_at, detail.verdict, detail.edited_by))


def edit_revision(
    run: RunRow, edit: Edit, touched: list[Touched], named: Container[tuple[str, str, int | None]]
) -> str:
    """Of what a clear or a mark does to a run. `named` has DAG ids, task ids and map indexes.

    A live run's tasks go on while a person reads the preview, and a busy one could never be
    confirmed if they all counted. So only the instances that were named one by one do.
    """
    if run.ended_at is None:
        touched = [
            each
            for each in touched
            if (each.dag_id, each.task_id, each.map_index) in named
            or (each.map_index < 0 and (each.dag_id, each.task_id, None) in named)
        ]
    return revision_of((run_revision(run), edit.to_version, touched))


def note_revision(note: UserNote | None) -> str:
    return revision_of(note and (note.author, note.at))


def backfill_revision(*, is_cancelled: bool, is_running: bool) -> str:
    return revision_of((is_cancelled, is_running))


def question_revision(task: TaskRow) -> str:
    """A question that is asked again is another, even in the same words."""
    detail = task.decode_detail()
    asked = detail.deferred and detail.deferred.trigger
    return revision_of((task.run, task.try_number, detail.deferred_at, asked))


def signal_revision(signal: SignalRow | None) -> str:
    return revision_of(signal and (signal.sent_at, signal.actor))


def require_revision(shown: str | None, present: str, thing: str) -> None:
    if shown is not None and shown != present:
        raise changed(shown, present, thing)


def changed(shown: str, present: str | None, thing: str) -> Changed:
    """`thing` begins the sentence."""
    if shown == ABSENT:
        return Changed(f"{thing} already exists, and was left as it is.")
    if present == ABSENT:
        return Changed(f"{thing} was deleted after it was shown. Nothing was done.")
    return Changed(f"{thing} changed after it was shown. Nothing was done: look at it again.")
