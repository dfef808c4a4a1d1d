"""`airflow db`, `airflow jobs check` and `airflow version`."""

from __future__ import annotations

import asyncio
import socket
import time
from argparse import Namespace

from runtime.cli import output
from runtime.cli.airflow.line import Line, open_line
from runtime.cli.airflow.parsing import YES, argument, command, flag
from runtime.cli.airflow.printing import is_agreed
from runtime.cli.options import load_settings
from runtime.errors import InvalidInput, NotRunning
from runtime.operations import Operations
from runtime.operations.as_airflow import calls
from runtime.operations.as_airflow.values import VERSIONS
from runtime.processes.child_socket import is_child_of_task
from runtime.stores.errors import NoStore, OlderStore, StoreError
from runtime.stores.tables.commands import AUDIT
from runtime.stores.tables.dags import VERSION
from runtime.stores.tables.events import ASSET_EVENT
from runtime.stores.tables.runs import ATTEMPT, RUN
from runtime.stores.tables.steps import STATE

TABLES = {
    "dag_run": RUN.name,
    "task_instance_history": ATTEMPT.name,
    "log": AUDIT.name,
    "asset_event": ASSET_EVENT.name,
    "dataset_event": ASSET_EVENT.name,
    "dag_version": VERSION.name,
    "task_state_store": STATE,
}
WITH_THEIR_RUN = ("task_instance", "xcom")
NOT_KEPT = (
    "job dag import_error sla_miss task_fail task_reschedule _xcom_archive "
    "callback callback_request celery_taskmeta celery_tasksetmeta trigger deadline session "
    "revoked_token connection_test_request partitioned_asset_key_log"
)
"""Airflow's tables of which no old rows pile up here."""


@command(
    "jobs check",
    argument("--job-type", choices=("SchedulerJob", "TriggererJob", "DagProcessorJob")),
    *(argument("--hostname"), flag("--local")),
    *(argument("--limit", type=int, default=1), flag("--allow-multiple")),
)
async def check_jobs(line: Line, given: Namespace) -> None:
    """Exit 1 unless a scheduler leads. It is all three kinds of job."""
    if given.hostname and given.local:
        raise InvalidInput("You can't use --hostname and --local at the same time")
    host = socket.gethostname() if given.local else given.hostname
    leader = await line.call(Operations.leader)
    if not leader or leader.holder != "runtime" or host not in (None, leader.host):
        raise NotRunning("No alive jobs found.")
    output.say("Found one alive job.")


@command(
    "db check",
    argument("--retry", type=int, default=0),
    argument("--retry-delay", type=int, default=1),
)
def check(given: Namespace) -> None:
    """Exit 1 unless the database can be reached."""
    _reach(given, given.retry, given.retry_delay)
    output.note("Connection successful.")


@command("db check-migrations", argument("-t --migration-wait-timeout", type=int, default=60))
def check_migrations(given: Namespace) -> None:
    """Wait until the database has been made and migrated."""
    _reach(given, given.migration_wait_timeout, 1, must_exist=True)


def _reach(given: Namespace, retries: int, delay: int, must_exist: bool = False) -> None:
    async def attempt() -> None:
        async with open_line(given.db) as line:
            await line.call(Operations.leader)

    for left in range(max(retries, 0), -1, -1):
        try:
            return asyncio.run(attempt())
        except StoreError as error:
            if isinstance(error, NoStore | OlderStore) and not must_exist:
                return None  # Scripts check before they migrate.
            if not left:
                raise
            output.note(f"{error} {left} retries remain. Will retry in {delay} seconds")
            time.sleep(max(delay, 0))


@command("db migrate")
def migrate(given: Namespace) -> None:
    """Make the database, or bring it to this version's format."""
    from runtime.cli import db

    if is_child_of_task() and given.db is None:
        return output.say("The database is in use, and so in the newest format already.")
    asyncio.run(db.migrate(db=given.db))


init, upgrade = migrate._replace(name="db init"), migrate._replace(name="db upgrade")


@command(
    "db clean",
    *(argument("--clean-before-timestamp", required=True), argument("-t --tables")),
    *(flag("--dry-run"), YES, flag("--skip-archive", help="No archive is ever made.")),
    flag("--error-on-cleanup-failure", help="A failure always exits 1."),
)
async def clean(line: Line, given: Namespace) -> None:
    """Delete old history, as `runtime db clean` does."""
    before = given.clean_before_timestamp
    tables = None if given.tables is None else _our_tables(given.tables)
    counts = await line.call(calls.clean, before, tables, dry_run=True)
    theirs = {table: name for name, table in reversed(TABLES.items())}
    for table, count in counts.items():
        output.say(f"Found {count} rows meeting deletion criteria in {theirs.get(table, table)}.")
    if given.dry_run or not counts:
        return output.say("Nothing was deleted.")
    if not given.skip_archive:
        output.note("No archive is kept of these rows. `runtime db backup` makes a copy.")
    question = f"Delete this history from before {before}? Enter 'delete rows' to proceed."
    if not is_agreed(question, given.yes, ("delete rows",)):
        raise InvalidInput("User did not confirm; exiting.")
    counts = await line.call(calls.clean, before, tables, dry_run=False)
    output.say(f"Deleted {output.counted(sum(counts.values()), 'row')}.")


def _our_tables(listed: str) -> list[str]:
    names = [name.strip() for name in listed.split(",")]
    for name in names:
        if name in WITH_THEIR_RUN and "dag_run" not in names:
            raise InvalidInput(
                f"Cleaning {name} by itself is not supported, as a cleared task would find its "
                "inputs gone. Add dag_run to --tables, or leave it out."
            )
        if name not in (*TABLES, *WITH_THEIR_RUN, *NOT_KEPT.split()):
            choices = ", ".join([*TABLES, *WITH_THEIR_RUN])
            raise InvalidInput(f"There is no table {name!r} to clean. Choose among {choices}.")
    return [TABLES[name] for name in names if name in TABLES]


@command("version")
def version(given: Namespace) -> None:
    """Print the version of Airflow whose command this stands for."""

    async def major() -> int:
        async with open_line(given.db) as line:
            return line.major

    try:
        output.say(VERSIONS[asyncio.run(major())])
    except StoreError:
        output.say(VERSIONS[load_settings().airflow or 3])
