"""`runtime tasks`: list, clear and mark task instances, read logs, and ask why one waits."""

from __future__ import annotations

from functools import partial
from typing import Annotated, Literal

from cyclopts import App, Parameter

from runtime.cli import output, tables
from runtime.cli.edits import Note, NoteText, OnlyFailed, Remove, edit, note_on
from runtime.cli.listing import FIRST_PAGE, Listing, Paging
from runtime.cli.options import (
    Cascade,
    Db,
    DryRun,
    Json,
    KeepVersion,
    MapIndex,
    Since,
    Until,
    Yes,
    connected,
)
from runtime.cli.runs import WhichRun
from runtime.errors import InvalidInput, NotFound
from runtime.operations.base import require_count
from runtime.operations.runs import LATEST
from runtime.queries.records import TaskView
from runtime.queries.waiting import WaitView

Upstream = Annotated[bool, Parameter(help="Also all the tasks before them.")]
Downstream = Annotated[bool, Parameter(help="Also all the tasks after them.")]

app = App(
    name="tasks",
    help="""List, clear and mark tasks, read logs, and ask why one waits.

For example:
  runtime tasks list orders latest --state failed
  runtime tasks logs orders latest fetch --map-index 3 -f
  runtime tasks clear orders latest fetch --downstream
  runtime tasks why orders latest total
""",
)

app.command("runtime.cli.trying:test_task", name="test")
app.command("runtime.cli.trying:render_task", name="render")
for _name in ("steps", "stream", "answer"):
    app.command(f"runtime.cli.steps:{_name}", name=_name)

TASKS = Listing[TaskView](
    {
        "task": lambda task: tables.label(task.task_id, task.map_index, task.rendered_map_index),
        "state": lambda task: task.state,
        "tries": lambda task: task.try_number,
        "started": lambda task: task.started_at,
        "took": lambda task: output.elapsed(task.started_at, task.ended_at),
        "detail": lambda task: task.error or task.note,
        "note": lambda task: task.user_note and task.user_note.text,
    },
    "No task instances.",
)

WAITS = Listing[WaitView](
    {
        "dag": lambda wait: wait.dag_id,
        "run": lambda wait: wait.run_id,
        "task": lambda wait: tables.label(wait.task_id, wait.map_index),
        "since": lambda wait: wait.since,
        "for": lambda wait: wait.subject or wait.signal or wait.wake_at or wait.awaits,
    },
    "Nothing is waiting.",
)


@app.command(name="list")
async def list_tasks(
    dag_id: str,
    run_id: WhichRun = LATEST,
    task_id: str | None = None,
    /,
    *,
    state: str | None = None,
    db: Db = None,
    paging: Paging = FIRST_PAGE,
) -> None:
    """List a run's task instances.

    Parameters
    ----------
    task_id
        Only the instances of this task.
    state
        Only those in this state, such as failed or running.
    """
    async with connected(db) as client:
        run = await client.find_run(dag_id, run_id)
        await TASKS.show(partial(run.list_tasks, task_id, state=state), paging)


@app.command
async def waiting(
    dag_id: str | None = None,
    /,
    *,
    approvals: bool = False,
    db: Db = None,
    paging: Paging = FIRST_PAGE,
) -> None:
    """List the sensors, deferred tasks and approvals that are waiting.

    Parameters
    ----------
    approvals
        Only those that wait for a person.
    """
    async with connected(db) as client:
        await WAITS.show(partial(client.list_waiting, dag_id, only_approvals=approvals), paging)


@app.command
async def clear(
    dag_id: str,
    /,
    *names: Annotated[str, Parameter(name="RUN_ID TASK_ID...")],
    map_index: MapIndex = None,
    since: Since = None,
    until: Until = None,
    upstream: Upstream = False,
    downstream: Downstream = False,
    only_failed: OnlyFailed = False,
    cascade: Cascade = False,
    keep_version: KeepVersion = False,
    from_step: str | None = None,
    note: Note = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    db: Db = None,
    as_json: Json = False,
) -> int:
    """Run tasks again. One that is running is cancelled first.

    For a span of dates, leave out the run id. It then asks first.

    For example:
      runtime tasks clear orders latest fetch --downstream
      runtime tasks clear orders fetch --since 2025-01-01 --only-failed

    Parameters
    ----------
    names
        The run's id or `latest`, then tasks or groups. With none, all tasks.
    from_step
        Keep what the task recorded before this step: a key, or a name for its first call.
    """
    is_span = since is not None or until is not None
    if not (is_span or names):
        raise InvalidInput("Say which runs to clear: give a run id, or --since or --until.")
    async with connected(db) as client:
        run_id = None if is_span else (await client.find_run(dag_id, names[0])).run_id
        task_ids = names if is_span else names[1:]
        change = partial(
            client.clear,
            dag_id,
            run_id,
            task_ids or None,
            map_index=map_index,
            since=since,
            until=until,
            upstream=upstream,
            downstream=downstream,
            only_failed=only_failed,
            cascade=cascade,
            keep_version=keep_version,
            from_step=from_step,
            note=note,
        )
        return await edit(client, change, is_span and not yes, dry_run, as_json)


@app.command
async def mark(
    dag_id: str,
    run_id: WhichRun,
    task_id: str,
    /,
    state: Literal["success", "failed"],
    *,
    map_index: MapIndex = None,
    upstream: Upstream = False,
    downstream: Downstream = False,
    note: Note = None,
    dry_run: DryRun = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Set a task's state by hand. A success lets the tasks that it had blocked run.

    For example:
      runtime tasks mark orders latest fetch success --map-index 3

    Parameters
    ----------
    task_id
        A task, or a group.
    """
    async with connected(db) as client:
        run = await client.find_run(dag_id, run_id)
        change = partial(client.mark, dag_id, run.run_id, task_id, state, map_index=map_index)
        change = partial(change, upstream=upstream, downstream=downstream, note=note)
        await edit(client, change, False, dry_run, as_json, state)


@app.command(name="note")
async def note_task(
    dag_id: str,
    run_id: WhichRun,
    task_id: str,
    text: NoteText = None,
    /,
    *,
    map_index: MapIndex = None,
    remove: Remove = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Print, write or remove a task instance's note."""
    index = -1 if map_index is None else map_index
    async with connected(db) as client:
        await note_on(client, (dag_id, run_id, task_id, index), text, remove, as_json)


@app.command
async def logs(
    dag_id: str,
    run_id: WhichRun,
    task_id: str,
    /,
    *,
    map_index: MapIndex = None,
    try_number: Annotated[int | None, Parameter(alias="--try")] = None,
    follow: Annotated[bool, Parameter(alias="-f")] = False,
    db: Db = None,
) -> None:
    """Print the log of a task's attempt.

    Parameters
    ----------
    try_number
        Which attempt; by default the latest.
    follow
        Go on printing until the attempt ends.
    """
    index = -1 if map_index is None else map_index
    async with connected(db) as client:
        run = await client.find_run(dag_id, run_id)
        task = await run.task(task_id, index)
        if try_number is not None:
            require_count("--try-number", try_number)
        if not follow and (try_number or 1) > task.try_number:
            attempts = output.counted(task.try_number, "attempt")
            raise NotFound(f"Task {task_id!r} has had {attempts}. Add -f to wait for the next.")
        if follow:
            async for text in run.follow_log(task_id, index, try_number):
                output.say(text, end="")
        elif text := await run.log(task_id, index, try_number):
            output.say(text, end="")
        else:
            output.note("The attempt has logged nothing.")


@app.command
async def why(
    dag_id: str,
    run_id: WhichRun = LATEST,
    task_id: str | None = None,
    /,
    *,
    map_index: MapIndex = None,
    partition_key: str | None = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Say what a run, one of its tasks, or a partition is waiting for.

    Parameters
    ----------
    partition_key
        In place of a run: a partition, which may have no run yet.
    """
    if partition_key is not None and (run_id != LATEST or task_id):
        raise InvalidInput("Ask about a partition or about a run. Leave out one of them.")
    if map_index is not None and task_id is None:
        raise InvalidInput("A map index needs the task that it belongs to. Name the task.")
    async with connected(db) as client:
        if partition_key is None:
            answer = await (await client.find_run(dag_id, run_id)).why(task_id, map_index)
        else:
            answer = await client.why_partition(dag_id, partition_key)
    return output.print_json({"why": answer}) if as_json else output.say(answer)
