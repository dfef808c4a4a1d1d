"""Clearing, marking and noting runs, and what `runtime tasks` shares with those commands."""

from __future__ import annotations

from collections.abc import Coroutine
from functools import partial
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from runtime.cli import output, tables
from runtime.cli.options import Cascade, Db, DryRun, Json, KeepVersion, Since, Until, Yes, connected
from runtime.cli.reading import confirm
from runtime.cli.runs import WhichRun, note_if_unattended
from runtime.cli.versions import print_move
from runtime.client import Client
from runtime.errors import InvalidInput
from runtime.operations.base import PAGE
from runtime.operations.edits import Edited
from runtime.states import RunState

WhichRuns = Annotated[
    str,
    Parameter(name="RUN_ID...", help="Run ids, or `latest`. Or give --state, --since or --until."),
]
InState = Annotated[RunState | None, Parameter(help="The runs that are in this state.")]
OnlyFailed = Annotated[bool, Parameter(help="Only tasks that failed, or that a failure blocked.")]
Note = Annotated[str | None, Parameter(help="Leave this note on what is changed.")]
NoteText = Annotated[str | None, Parameter(help="The new note. Without it, the note is printed.")]
Remove = Annotated[bool, Parameter(help="Remove the note.")]


async def clear_runs(
    dag_id: str,
    /,
    *run_ids: WhichRuns,
    state: InState = None,
    since: Since = None,
    until: Until = None,
    only_failed: OnlyFailed = False,
    cascade: Cascade = False,
    keep_version: KeepVersion = False,
    note: Note = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    db: Db = None,
    as_json: Json = False,
) -> int:
    """Run the tasks of runs again. For a state or a span of dates it asks first."""
    async with connected(db) as client:
        chosen = await _chosen(client, dag_id, run_ids, run_state=state, since=since, until=until)
        change = partial(client.clear, **chosen, cascade=cascade, note=note)
        change = partial(change, only_failed=only_failed, keep_version=keep_version)
        return await edit(client, change, not (run_ids or yes), dry_run, as_json)


async def mark_runs(
    dag_id: str,
    /,
    *run_ids: WhichRuns,
    new_state: Annotated[Literal["success", "failed"], Parameter(name="--as")],
    state: InState = None,
    since: Since = None,
    until: Until = None,
    note: Note = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    db: Db = None,
    as_json: Json = False,
) -> int:
    """Set the state of runs by hand. For a state or a span of dates it asks first.

    For example:
      runtime runs mark orders --state failed --since 2025-01-01 --as success --note "Sent by hand"

    Parameters
    ----------
    new_state
        What they become. To fail a run leaves its finished tasks as they are.
    """
    async with connected(db) as client:
        chosen = await _chosen(client, dag_id, run_ids, run_state=state, since=since, until=until)
        change = partial(client.mark, **chosen, state=new_state, note=note)
        return await edit(client, change, not (run_ids or yes), dry_run, as_json, new_state)


async def note_runs(
    dag_id: str,
    run_id: WhichRun,
    text: NoteText = None,
    /,
    *,
    remove: Remove = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Print, write or remove a run's note."""
    async with connected(db) as client:
        await note_on(client, (dag_id, run_id, None, -1), text, remove, as_json)


async def note_on(
    client: Client,
    place: tuple[str, str, str | None, int],
    text: str | None,
    remove: bool,
    as_json: bool,
) -> None:
    if remove and text is not None:
        raise InvalidInput("Give a new text or --remove, not both.")
    dag_id, run_id, task_id, index = place
    run = await client.find_run(dag_id, run_id)
    if remove or text is not None:
        note = await client.set_note(dag_id, run.run_id, text, task_id=task_id, map_index=index)
    else:
        note = (run.details if task_id is None else await run.task(task_id, index)).user_note
    if as_json:
        return output.print_json(note)
    output.say(tables.signed(note) or ("Removed the note." if remove else "There is no note."))


async def _chosen(
    client: Client, dag_id: str, run_ids: tuple[str, ...], **filters: str | None
) -> dict[str, Any]:
    if bool(run_ids) == any(filters.values()):
        raise InvalidInput("Say which runs: give either run ids, or --state, --since or --until.")
    if not run_ids:
        return {"dag_id": dag_id, **filters}
    names = [(await client.find_run(dag_id, run_id)).run_id for run_id in run_ids]
    if len(names) == 1:
        return {"dag_id": dag_id, "run_id": names[0]}
    return {"runs": [(dag_id, name) for name in names]}


async def edit(
    client: Client,
    change: partial[Coroutine[Any, Any, Edited]],
    asks: bool,
    dry_run: bool,
    as_json: bool,
    state: str | None = None,
) -> int:
    """A clear or, with a state, a mark. It returns 1 if it has left runs out."""
    verb, done = ("mark", "Marked") if state else ("clear", "Cleared")
    how, revision = f" as {state}" if state else "", None
    if asks and not dry_run:
        revision = (planned := await change(dry_run=True)).revision
        if planned.runs:
            _warn(planned, replaces_notes=bool(change.keywords.get("note")))
            confirm(f"{verb.title()}{how} {_extent(planned, least=1)}?", yes=False)
    edited = await change(dry_run=dry_run, revision=revision)
    if as_json:
        output.print_json(edited)
    else:
        _print_touched(edited, in_full=dry_run)
        output.say(f"{f'Would {verb}' if dry_run else done}{how} {_extent(edited, least=2)}.")
        for move in edited.moves[: None if dry_run else PAGE]:
            print_move(move, dry_run)
    _print_refused(edited)
    if edited and not (dry_run or state):
        await note_if_unattended(client)
    return int(bool(edited.refused) and not dry_run)


def _extent(edited: Edited, *, least: int) -> str:
    """The runs are counted if they are at least so many, or all that there is to count."""
    tasks, count = output.counted(len(edited), "task instance"), len(edited.runs)
    is_told = count >= least or (count and not edited)
    return f"{tasks} in {output.counted(count, 'run')}" if is_told else tasks


def _warn(planned: Edited, *, replaces_notes: bool) -> None:
    if moves := len(planned.moves):
        output.note(f"This moves {output.counted(moves, 'run')} to the newest version.")
    if replaces_notes and planned.notes:
        output.note(f"This replaces {output.counted(planned.notes, 'note')}.")
    _print_refused(planned)


def _print_refused(edited: Edited) -> None:
    if edited.refused:
        output.note(f"It leaves out {output.counted(len(edited.refused), 'run')}:")
    for each in edited.refused:
        output.note(f"  {each.reason}")


def _print_touched(touched: Edited, *, in_full: bool) -> None:
    if shown := touched if in_full else touched[:PAGE]:
        rows = ([t.dag_id, t.run_id, tables.label(t.task_id, t.map_index), t.state] for t in shown)
        output.print_table(["dag", "run", "task", "was"], rows)
