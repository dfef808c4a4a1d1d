"""`runtime db` and `runtime audit`: care of the store, and its record of who asked for what."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter
from msgspec.structs import replace

from runtime.cli import output
from runtime.cli.listing import FIRST_PAGE, Listing, Paging
from runtime.cli.options import (
    CommandClient,
    Db,
    DryRun,
    Json,
    Search,
    Yes,
    connected,
    load_settings,
)
from runtime.cli.reading import confirm
from runtime.client import Client
from runtime.errors import InvalidInput
from runtime.queries.records import AuditView
from runtime.stores import care

app = App(
    name="db",
    help="""Clean, back up, copy and migrate the database.

For example:
  runtime db clean --before 2025-01-01 --dry-run
  runtime db backup monday.db
  runtime db copy postgresql://app@db/runtime
""",
)

AUDIT = Listing[AuditView](
    {
        "at": lambda entry: entry.at,
        "who": lambda entry: entry.actor,
        "action": lambda entry: entry.action,
        "dag": lambda entry: entry.dag_id,
        "run": lambda entry: entry.run_id,
        "detail": lambda entry: entry.detail,
    },
    "Nobody has asked for anything.",
)


async def audit(
    dag_id: str | None = None,
    /,
    *,
    search: Search = None,
    db: Db = None,
    paging: Paging = FIRST_PAGE,
) -> None:
    """See who asked for what, newest first.

    For example:
      runtime audit orders --limit 10
    """
    async with connected(db) as client:
        await AUDIT.show(partial(client.list_audit, dag_id, search=search), paging)


@app.command
async def clean(
    *,
    before: Annotated[str, Parameter(alias="--clean-before-timestamp", metavar="ISO")],
    tables: Annotated[
        list[str] | None,
        Parameter(consume_multiple=True, help=f"Only some of: {', '.join(care.CLEANABLE)}."),
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Delete old history, in small batches, beside a running scheduler.

    Live runs stay, and so does what schedules and remaining runs need.

    Parameters
    ----------
    before
        Delete what ended before this time.
    """
    chosen = tables and [name.strip().lower() for word in tables for name in word.split(",")]
    if chosen == []:
        raise InvalidInput("--tables names no table. Name some, or leave it out to clean all.")
    async with connected(db) as client:
        delete = partial(client.clean, before, tables=chosen)
        counts = await delete(dry_run=True) if dry_run or not yes else {}
        if not dry_run and (yes or counts):
            rows = ", ".join(f"{count:,} of {table}" for table, count in counts.items())
            confirm(f"Delete these rows from {client.session.db.name}: {rows}?", yes)
            counts = await delete()
    _print_counts(counts, "Would delete" if dry_run else "Deleted", as_json)


@app.command
async def backup(file: Path, /, *, db: Db = None) -> None:
    """Write a SQLite database to a new file, while it is in use."""
    async with connected(db) as client:
        await care.backup(client.session.db, file)
        output.say(f"Wrote {file}.")
        _note_key(client, "A restored backup needs it too.")


@app.command
async def copy(
    target: str, /, *, schema: str | None = None, db: Db = None, as_json: Json = False
) -> None:
    """Copy a SQLite database to an empty PostgreSQL one. Stop the scheduler first.

    Parameters
    ----------
    target
        The PostgreSQL URL.
    schema
        The schema to put the tables in; by default the db_schema setting.
    """
    settings = load_settings(db=db, db_schema=schema)
    if target.startswith("sqlite:"):
        raise InvalidInput("Copying goes to PostgreSQL. For a SQLite file use `runtime db backup`.")
    source = CommandClient(settings=replace(settings, db_schema=None), create=False)
    async with source, CommandClient(target, settings=settings) as new:
        _print_counts(await care.copy(source.session.db, new.session.db), "Copied", as_json)
        _note_key(source, "Give it to the copy in RUNTIME_SECRET_KEY.")


@app.command
async def migrate(*, db: Db = None) -> None:
    """Make the database, or bring it to this version's format."""
    settings = load_settings(db=db)
    before, after = await care.migrate(settings.db, settings.db_schema)
    if before is None:
        output.say(f"Made a database in format {after}.")
    elif before == after:
        output.say(f"The database is in format {after} already.")
    else:
        output.say(f"Migrated the database from format {before} to {after}.")


@app.command
async def rotate_key(*, db: Db = None) -> None:
    """Encrypt all secrets with the first of the keys in RUNTIME_SECRET_KEY=new,old."""
    async with connected(db) as client:
        count = await client.session.vault.rotate()
    output.say(f"Encrypted {output.counted(count, 'secret')} with the first key.")


def _note_key(client: Client, remedy: str) -> None:
    file = client.session.db.key_file
    place = "the secret_key setting" if client.settings.secret_key else file
    if client.settings.secret_key or (file and file.exists()):
        output.note(f"The key to variables and connections stays in {place}. {remedy}")


def _print_counts(counts: dict[str, int], verb: str, as_json: bool) -> None:
    if as_json:
        return output.print_json(counts)
    if rows := [[table, f"{count:,}"] for table, count in counts.items() if count]:
        output.print_table(["table", "rows"], rows)
    output.say(f"{verb} {output.counted(sum(counts.values()), 'row')}.")
