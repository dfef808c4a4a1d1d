"""`runtime lineage`: what depends on what, what a change would break, and why a task failed."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

from runtime.cli import output, repair, tables
from runtime.cli.check import scan
from runtime.cli.options import Airflow, CommandClient, Db, Json, connected, load_settings
from runtime.client import Client
from runtime.commands import Deploy
from runtime.commands.load_report import LoadError, LoadReport
from runtime.errors import InvalidInput
from runtime.lineage.drawing import Drawing, describe
from runtime.lineage.problems import say_unread
from runtime.lineage.records import Cause, Impact, Lineage
from runtime.lineage.sql_prefetch import read_ahead

Target = Annotated[str, Parameter(help="A DAG, dag.task, project:name, or an asset's URI.")]
Depth = Annotated[int | None, Parameter(help="Follow at most this many edges.")]
AsOf = Annotated[
    str | None,
    Parameter(metavar="ISO|VERSION", help="Answer for a past time, or a version of the DAG."),
]
OwnTasks = Annotated[bool, Parameter(help="Also all the tasks inside the target.")]
Format = Annotated[
    Literal["tree", "mermaid", "dot"], Parameter(name="--format", help="How to draw it.")
]

app = App(
    name="lineage",
    help="""See what depends on what, across DAGs.

For example:
  runtime lineage upstream report.build
  runtime lineage impact s3://lake/orders --as-of 2025-01-31
  runtime lineage cause report
  runtime lineage diff dags
  runtime lineage repair --dry-run
""",
)
app.command(repair.stale)
app.command(repair.repair)


@app.command
async def upstream(
    target: Target,
    /,
    *,
    depth: Depth = None,
    as_of: AsOf = None,
    own_tasks: OwnTasks = False,
    form: Format = "tree",
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Show what the target depends on."""
    async with connected(db) as client:
        found = await client.upstream(target, depth=depth, as_of=as_of, own_tasks=own_tasks)
    _draw(found, form, as_json)


@app.command
async def downstream(
    target: Target,
    /,
    *,
    depth: Depth = None,
    as_of: AsOf = None,
    own_tasks: OwnTasks = False,
    form: Format = "tree",
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Show what depends on the target."""
    async with connected(db) as client:
        found = await client.downstream(target, depth=depth, as_of=as_of, own_tasks=own_tasks)
    _draw(found, form, as_json)


@app.command
async def impact(
    target: Target,
    /,
    *,
    depth: Depth = None,
    as_of: AsOf = None,
    form: Format = "tree",
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List all that the target affects, by project, with owners and next runs."""
    async with connected(db) as client:
        if form != "tree":
            return _draw(await client.downstream(target, depth=depth, as_of=as_of), form, as_json)
        found = await client.impact(target, depth=depth, as_of=as_of)
    (output.print_json if as_json else _print_impact)(found)


@app.command
async def cause(
    target: Target,
    /,
    run_id: str | None = None,
    *,
    depth: Depth = None,
    as_of: AsOf = None,
    form: Format = "tree",
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Follow a failed or waiting DAG or task to the first real failures, in any DAG.

    Parameters
    ----------
    run_id
        By default the oldest run under way or, if there is none, the newest.
    """
    async with connected(db) as client:
        found = await client.cause(target, run_id, depth=depth, as_of=as_of)
    _draw(found, form, as_json)
    if form == "tree" and not as_json:
        for root in found.roots:
            output.say(f"\nCause: {describe(root)}")
            for text in filter(None, (root.traceback or root.error, root.note)):
                output.say("\n".join(f"  {line}" for line in text.splitlines()))
        if not found.roots and len(found.steps) > 1:
            output.say("\nThese wait for one another. Mark one of them, or cancel its run.")


@app.command
async def diff(
    path: Path = Path("dags"), /, *, airflow: Airflow = None, db: Db = None, as_json: Json = False
) -> int:
    """Show what deploying a folder or file would break. Nothing is changed.

    Exits 1 if it would break something, and 2 if a file does not load.
    """
    async with CommandClient(
        settings=load_settings(db=db, airflow=airflow), create=False
    ) as client:
        found = await client.lineage_diff(await _load(path, client))
    if as_json:
        output.print_json(found)
    else:
        for sign, edges in (("-", found.removed), ("+", found.added)):
            for edge in edges:
                output.say(f"{sign} {edge.upstream} -> {edge.downstream} ({edge.kind})")
        for dag_id in found.removed_dags:
            output.say(f"- DAG {dag_id}")
        for problem in found.unread:
            output.note(problem.message)
        for problem in found.breaks:
            output.say(f"Breaks: {problem.message}")
        output.say(f"{output.counted(len(found.breaks), 'new problem')}.")
    return 1 if found.breaks else 0


@app.command
async def rebuild(
    path: Path | None = None, /, *, airflow: Airflow = None, db: Db = None, as_json: Json = False
) -> None:
    """Derive the lineage table again from the stored versions. It is safe to repeat.

    Parameters
    ----------
    path
        A folder or file whose DAGs are stored first, but for those that a scheduler has loaded.
    """
    settings = load_settings(db=db, airflow=airflow)
    async with CommandClient(settings=settings, create=path is not None) as client:
        if path is not None:
            found = await _load(path, client)
            await read_ahead(client.session.db, found)
            _refuse(await client.session.submit(Deploy(found)))
        done = await client.rebuild_lineage()
    if as_json:
        return output.print_json(done)
    rows, versions = output.counted(done.rows, "row"), output.counted(done.versions, "version")
    output.say(f"{rows} from {versions}. {done.changed_dags:,} of {done.dags:,} DAGs changed.")
    if done.kept_versions:
        gone = output.counted(done.kept_versions, "version")
        output.note(f"Kept the rows of {gone} that had been cleaned or deleted.")


async def _load(path: Path, client: Client) -> LoadReport:
    found = await scan(path, client.settings, client.session.vault, client.session.db)
    _refuse(found.errors)
    return found


def _refuse(errors: list[LoadError]) -> None:
    if errors:
        places = "\n".join(map(tables.located, errors))
        raise InvalidInput(f"Some files do not load. Fix them first.\n{places}")


def _draw(found: Lineage | Cause, form: str, as_json: bool) -> None:
    if as_json and form != "tree":
        raise InvalidInput(f"Give --json or --format {form}, but not both.")
    if as_json:
        return output.print_json(found)
    drawing = Drawing.of(found)
    lines = {"tree": drawing.tree, "mermaid": drawing.mermaid, "dot": drawing.dot}[form]()
    output.say("\n".join(lines))
    if isinstance(found, Lineage):
        _note_unread({node.id: node.unread_sql for node in found.nodes if node.unread_sql})


def _print_impact(found: Impact) -> None:
    rows = [
        (project, dag.dag_id, ", ".join(dag.tasks), ", ".join(dag.owners), next_run)
        for project, dags in found.projects.items()
        for dag in dags
        for next_run in ["paused" if dag.paused else dag.next_run_after]
    ]
    if rows:
        output.print_table(["project", "dag", "tasks", "owners", "next run"], rows)
    for uri in found.assets:
        output.say(f"asset {uri}")
    if not rows and not found.assets:
        output.say(f"Nothing depends on {found.target}.")
    _note_unread(found.unread_sql)


def _note_unread(reasons: dict[str, str]) -> None:
    for _, message in say_unread(reasons, str):
        output.note(message)
