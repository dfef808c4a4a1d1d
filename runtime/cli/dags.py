"""`runtime dags`: list, show, trigger, pause and delete DAGs."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Annotated

from cyclopts import App, Parameter
from msgspec.structs import asdict

from runtime.cli import output, tables
from runtime.cli.listing import FIRST_PAGE, Listing, Paging
from runtime.cli.options import (
    Conf,
    Db,
    DryRun,
    Json,
    LogicalDate,
    RunId,
    Yes,
    connected,
    connected_to_show,
)
from runtime.cli.reading import confirm, trigger_arguments
from runtime.cli.runs import await_ending, note_if_unattended
from runtime.cli.versions import diff, versions, with_commit
from runtime.errors import NotFound
from runtime.queries.pending_keys import PendingKeyView
from runtime.queries.records import DagView, LoadErrorView
from runtime.sdk.masking import mask_value

app = App(
    name="dags",
    help="""List, trigger, pause and delete DAGs.

For example:
  runtime dags list --tag sales
  runtime dags trigger orders --conf '{"day": "mon"}' --wait
  runtime dags pause orders
  runtime dags unpause 'sales_*' --tag daily
""",
)

app.command("runtime.cli.trying:test_dag", name="test")
app.command(versions)
app.command(diff)


def _state(dag: DagView) -> str:
    return "retired" if dag.retired else "paused" if dag.paused else "active"


DAGS = Listing[DagView](
    {
        "dag": lambda dag: dag.dag_id,
        "project": lambda dag: dag.project,
        "state": _state,
        "schedule": lambda dag: output.shortened(dag.schedule, 40),
        "next run": lambda dag: None if dag.paused else dag.next_run_after,
        "tags": lambda dag: dag.tags,
    },
    "No DAGs. They are stored when `runtime serve` loads them.",
)


@app.command(name="list")
async def list_dags(
    *,
    search: str | None = None,
    tag: str | None = None,
    project: str | None = None,
    paused: bool = False,
    retired: bool = False,
    db: Db = None,
    paging: Paging = FIRST_PAGE,
) -> None:
    """List the DAGs.

    Parameters
    ----------
    search
        Only those with this text in their id.
    tag
        Only those with this tag.
    project
        Only those of this project.
    paused
        Only those that are paused.
    retired
        Those whose file is gone, instead of the others.
    """
    async with connected(db) as client:
        fetch = partial(client.list_dags, search=search, tag=tag, project=project)
        await DAGS.show(partial(fetch, paused=paused or None, retired=retired), paging)
        if errors := await client.list_load_errors():
            files = output.counted(len(errors), "file")
            output.note(f"{files} failed to load. See `runtime dags errors`.")


@app.command
async def show(
    dag_id: str, /, *, source: bool = False, db: Db = None, as_json: Json = False
) -> None:
    """Show a DAG and its tasks.

    Parameters
    ----------
    source
        Show the stored text of its file instead, with secrets masked.
    """
    async with connected_to_show(db) as client:
        dag, spec = await client.get_dag(dag_id), await client.get_spec(dag_id)
        version = await client.get_version(dag_id)
        text = mask_value(await client.get_source(dag_id)) if source else None
    if source:
        if text is None:
            raise NotFound(f"DAG {dag_id!r} was not defined in a file, so it has no source.")
        return output.print_json(text) if as_json else output.say(text.removesuffix("\n"))
    names = "task_id", "operator", "trigger_rule", "retries", "pool", "upstream"
    tasks = [{name: getattr(task, name) for name in names} for task in spec.tasks]
    if as_json:
        return output.print_json(
            asdict(dag) | {"commit": version.commit, "params": list(spec.params), "tasks": tasks}
        )
    output.print_fields(
        {
            "dag": dag.dag_id,
            "description": dag.description,
            "state": _state(dag),
            "why": dag.pause_reason,
            "project": dag.project,
            "owner": dag.owner,
            "tags": dag.tags,
            "file": dag.file,
            "version": with_commit(version),
            "schedule": dag.schedule,
            "time zone": spec.schedule.timezone,
            "next run": dag.next_run_after,
            "params": list(spec.params),
            "error": dag.error,
        }
    )
    output.say()
    headings = ["task", "operator", "rule", "retries", "pool", "after"]
    output.print_table(headings, [list(task.values()) for task in tasks])


@app.command
async def trigger(
    dag_id: str,
    /,
    *,
    conf: Conf = None,
    run_id: RunId = None,
    logical_date: LogicalDate = None,
    key: str | None = None,
    run_after: Annotated[str | None, Parameter(metavar="ISO")] = None,
    debounce: Annotated[float | None, Parameter(metavar="SECONDS")] = None,
    partition_key: str | None = None,
    wait: bool = False,
    db: Db = None,
    as_json: Json = False,
) -> int:
    """Start a run, and print its id.

    For example:
      runtime dags trigger orders --conf @monday.json --run-id mon

    Parameters
    ----------
    key
        Whom or what the run is for. Keys take turns, and the DAG may limit each.
    run_after
        Store the run now, and start it then.
    debounce
        Triggers of one key that come within this time of each other become one run.
    partition_key
        The partition that the run is for.
    wait
        Wait for its end, and exit 1 unless it succeeds.
    """
    arguments = trigger_arguments(conf, run_id, logical_date)
    async with connected(db) as client:
        is_old = False
        if run_id is not None:
            with suppress(NotFound):
                is_old = bool(await client.get_run(dag_id, run_id))
        run = await client.trigger(
            dag_id,
            key=key,
            run_after=run_after,
            debounce=debounce,
            partition_key=partition_key,
            **arguments,
        )
        if is_old:
            output.note(f"The run {run.run_id} exists already ({run.state}). None was started.")
        elif (view := run.details).run_after > view.created_at:
            output.note(f"It starts at {output.cell(view.run_after)}.")
        if not as_json:
            output.say(run.run_id)
        await note_if_unattended(client)
        if wait:
            return await await_ending(run, None, as_json)
    if as_json:
        output.print_json(run.details)
    return 0


PENDING_KEYS = Listing[PendingKeyView](
    {"partition": lambda pending: pending.key, "why": lambda pending: pending.why},
    "No partition is pending.",
)


@app.command
async def pending(dag_id: str, /, *, db: Db = None, paging: Paging = FIRST_PAGE) -> None:
    """List the partitions that have an input but no run, and what each waits for."""
    async with connected_to_show(db) as client:
        await PENDING_KEYS.show(partial(client.list_pending_keys, dag_id), paging)


Pattern = Annotated[str | None, Parameter(help="A DAG's id, or a pattern such as 'sales_*'.")]
Tag = Annotated[str | None, Parameter(help="Only the DAGs with this tag.")]


@app.command
async def pause(
    pattern: Pattern = None,
    /,
    *,
    tag: Tag = None,
    dry_run: DryRun = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Stop new scheduled runs. Runs under way finish, and manual triggers still run."""
    async with connected(db) as client:
        changed = await client.pause(pattern, tag=tag, dry_run=dry_run)
    _print_changed(changed, "Would pause" if dry_run else "Paused", as_json)


@app.command
async def unpause(
    pattern: Pattern = None,
    /,
    *,
    tag: Tag = None,
    dry_run: DryRun = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Let schedules start runs again."""
    async with connected(db) as client:
        for dag_id in await client.unpause(pattern, tag=tag, dry_run=True):
            if reason := (await client.get_dag(dag_id)).pause_reason:
                output.note(f"{dag_id}: {reason}")
        changed = await client.unpause(pattern, tag=tag, dry_run=dry_run)
    _print_changed(changed, "Would unpause" if dry_run else "Unpaused", as_json)


def _print_changed(dag_ids: list[str], verb: str, as_json: bool) -> None:
    if as_json:
        return output.print_json(dag_ids)
    output.say("\n".join(f"{verb} {dag_id}." for dag_id in dag_ids) or "Nothing to change.")


@app.command
async def delete(dag_id: str, /, *, force: bool = False, yes: Yes = False, db: Db = None) -> None:
    """Delete a DAG with all of its history. It comes back if its file is loaded again.

    Parameters
    ----------
    force
        Even if other DAGs depend on it.
    """
    async with connected(db) as client:
        await client.get_dag(dag_id)
        confirm(f"Delete DAG {dag_id} with all of its runs and logs?", yes)
        await client.delete_dag(dag_id, force=force)
    output.say(f"Deleted {dag_id}.")


class _Errors(Listing[LoadErrorView]):
    """Prints load errors, which are too long for a table."""

    def print_rows(self, items: list[LoadErrorView]) -> None:
        """A message is no use cut to a cell."""
        output.say("\n\n".join(map(tables.located, items)))


@app.command
async def errors(*, db: Db = None, paging: Paging = FIRST_PAGE) -> None:
    """List the files that failed to load, and why."""
    async with connected(db) as client:
        await _Errors({}, "No file failed to load.").show_list(
            await client.list_load_errors(), paging
        )
