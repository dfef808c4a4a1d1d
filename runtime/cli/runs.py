"""`runtime runs`: list, show, wait for, cancel, clear, mark and upgrade runs."""

from __future__ import annotations

from functools import partial
from typing import Annotated, Literal

from cyclopts import App, Parameter
from msgspec.structs import asdict

from runtime.cli import output, tables
from runtime.cli.listing import FIRST_PAGE, Listing, Paging
from runtime.cli.options import (
    BackfillId,
    Db,
    DryRun,
    Json,
    Since,
    Until,
    connected,
    connected_to_show,
)
from runtime.cli.versions import print_move, with_commit
from runtime.client import Client
from runtime.errors import InvalidInput, OperationError
from runtime.operations.run import Run
from runtime.operations.runs import LATEST
from runtime.queries.records import RunView
from runtime.queries.steps import ChildView
from runtime.states import CANCELLED, SUCCESS

WhichRun = Annotated[str, Parameter(help="The run's id, or `latest`.")]

app = App(
    name="runs",
    help="""List, wait for, cancel, clear, mark and upgrade runs.

For example:
  runtime runs list orders --state failed
  runtime runs show orders latest
  runtime runs clear orders --since 2025-01-01 --only-failed --dry-run
""",
)

for _name in ("clear", "mark", "note"):
    app.command(f"runtime.cli.edits:{_name}_runs", name=_name)

RUNS = Listing[RunView](
    {
        "dag": lambda run: run.dag_id,
        "run": lambda run: run.run_id,
        "state": lambda run: run.state,
        "logical date": lambda run: run.partition_key or run.logical_date,
        "started": lambda run: run.started_at,
        "took": lambda run: output.elapsed(run.started_at, run.ended_at),
        "note": lambda run: run.user_note and run.user_note.text,
    },
    "No runs.",
)

CHILDREN = Listing[ChildView](
    {
        "started by": lambda child: tables.label(child.task_id, child.map_index),
        "dag": lambda child: child.run.dag_id,
        "run": lambda child: child.run.run_id,
        "state": lambda child: child.run.state,
        "started": lambda child: child.run.started_at,
        "took": lambda child: output.elapsed(child.run.started_at, child.run.ended_at),
    },
    "The run has started no others.",
)


@app.command(name="list")
async def list_runs(
    dag_id: str | None = None,
    /,
    *,
    state: Literal["queued", "running", "success", "failed", "cancelled"] | None = None,
    kind: Literal["manual", "scheduled", "backfill", "asset_triggered"] | None = None,
    since: Since = None,
    until: Until = None,
    backfill: BackfillId | None = None,
    key: str | None = None,
    partition_key: str | None = None,
    db: Db = None,
    paging: Paging = FIRST_PAGE,
) -> None:
    """List runs, newest first.

    Parameters
    ----------
    dag_id
        Only this DAG's.
    backfill
        Only those of the backfill with this id.
    key
        Only those with this key.
    partition_key
        Only those for this partition.
    """
    async with connected_to_show(db) as client:
        fetch = partial(client.list_runs, dag_id, state=state, kind=kind, backfill_id=backfill)
        fetch = partial(fetch, since=since, until=until, key=key, partition_key=partition_key)
        await RUNS.show(fetch, paging)


@app.command
async def show(
    dag_id: str, run_id: WhichRun = LATEST, /, *, db: Db = None, as_json: Json = False
) -> None:
    """Show a run and its tasks."""
    async with connected_to_show(db) as client:
        run = await client.find_run(dag_id, run_id)
        view, tasks = run.details, await run.tasks()
        events = (await client.list_starting_events(dag_id, view.run_id)).items
        version = await client.get_version(dag_id, view.version)
        started = await run.list_children()
    if as_json:
        return output.print_json(
            asdict(view) | {"commit": version.commit, "tasks": tasks, "asset_events": events}
        )
    fields = {heading: of(view) for heading, of in RUNS.columns.items() if heading != "note"}
    fields |= {
        "kind": view.kind,
        "key": view.key,
        "schedule": view.schedule_id,
        "due": None if view.started_at else view.run_after,
        "version": with_commit(version),
        "held": list(view.held),
        "conf": view.conf,
        "note": tables.signed(view.user_note),
    }
    if by := view.parent:
        fields["started by"] = f"{by.dag_id} {by.run_id} {tables.label(by.task_id, by.map_index)}"
    if events:
        fields["started by"] = ", ".join(dict.fromkeys(event.uri for event in events))
    output.print_fields(fields | {"failed at": view.failed_task_id, "error": view.error})
    output.say()
    tables.print_run_tasks(tasks)
    if started.items:
        output.say()
        CHILDREN.print_rows(started.items)
    if started.next:
        output.note("It started more. See `runtime runs children`.")


@app.command
async def children(
    dag_id: str, run_id: WhichRun = LATEST, /, *, db: Db = None, paging: Paging = FIRST_PAGE
) -> None:
    """List the runs that a run's tasks started."""
    async with connected_to_show(db) as client:
        await CHILDREN.show((await client.find_run(dag_id, run_id)).list_children, paging)


@app.command
async def wait(
    dag_id: str,
    run_id: WhichRun = LATEST,
    /,
    *,
    timeout: Annotated[float | None, Parameter(metavar="SECONDS")] = None,
    db: Db = None,
    as_json: Json = False,
) -> int:
    """Wait for a run to end. Exits 0 if it succeeds, and 1 if it fails or is cancelled.

    Parameters
    ----------
    timeout
        Give up after this long, and exit 2. The run goes on.
    """
    if timeout is not None and not 0 <= timeout < float("inf"):
        raise InvalidInput(f"--timeout is {timeout}. Give a number of seconds, from zero up.")
    async with connected_to_show(db) as client:
        run = await client.find_run(dag_id, run_id)
        if run.details.ended_at is None:
            await note_if_unattended(client)
        return await await_ending(run, timeout, as_json)


@app.command
async def cancel(dag_id: str, run_id: WhichRun, /, *, db: Db = None) -> None:
    """Stop a run's tasks. Its teardowns still run; cancel again to stop those."""
    async with connected(db) as client:
        run = await client.find_run(dag_id, run_id)
        had_ended = run.details.ended_at is not None
        await run.cancel()
    if had_ended or (run.details.ended_at and run.state != CANCELLED):
        output.say(f"Nothing was cancelled: {run.run_id} had ended ({run.state}).")
    else:
        output.say(f"{'Cancelled' if run.details.ended_at else 'Cancelling'} {run.run_id}.")


@app.command
async def upgrade(
    dag_id: str,
    run_id: WhichRun,
    /,
    *,
    dry_run: DryRun = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Move a live run to the newest version, graph and code together. What has finished stays."""
    async with connected(db) as client:
        run = await client.find_run(dag_id, run_id)
        move = await client.upgrade(dag_id, run.run_id, dry_run=dry_run)
    return output.print_json(move) if as_json else print_move(move, dry_run)


async def await_ending(run: Run, timeout: float | None, as_json: bool) -> int:
    try:
        await run.wait(timeout)
    except TimeoutError as error:
        raise OperationError(f"{error} It goes on.") from None
    if as_json:
        output.print_json(run.details)
    else:
        output.say(tables.ending(run.details))
    return 0 if run.state == SUCCESS else 1


async def note_if_unattended(client: Client) -> bool:
    """Say so, and return True, if nothing would run the work that was just asked for."""
    is_unattended = await client.leader() is None
    if is_unattended:
        output.note("No scheduler is running on this database. The work waits for `runtime serve`.")
    return is_unattended
