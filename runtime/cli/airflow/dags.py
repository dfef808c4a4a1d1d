"""`airflow dags`."""

from __future__ import annotations

import json
import re
from argparse import Namespace

from runtime.cli import output
from runtime.cli.airflow.folder import dags_folder, loaded_here, store_to_read
from runtime.cli.airflow.line import Line
from runtime.cli.airflow.parsing import (
    BUNDLE,
    CONF,
    DAG_ID,
    END,
    OUTPUT,
    START,
    SUBDIR,
    YES,
    argument,
    command,
    flag,
)
from runtime.cli.airflow.printing import is_agreed, iso, print_rows
from runtime.cli.reading import object_argument
from runtime.commands.load_report import FoundDag
from runtime.errors import InvalidInput, NotFound
from runtime.operations import Operations
from runtime.operations.as_airflow import calls, dags, runs
from runtime.operations.as_airflow.values import STATES_OF_RUNS, Json, state_of
from runtime.queries.records import DagView
from runtime.sdk.masking import mask
from runtime.stores.tables.dags import DagRow

LOCAL = flag("-l --local", help="Load the files, also if a scheduler has.")
AS_REGEX = flag("--treat-dag-id-as-regex --treat-dag-as-regex")
COLUMNS = {
    2: "dag_id,fileloc,owners,is_paused",
    3: "dag_id,fileloc,owners,is_paused,bundle_name,bundle_version",
}
TRIGGERED = (
    "conf dag_id dag_run_id data_interval_start data_interval_end end_date external_trigger "
    "last_scheduling_decision logical_date run_type start_date state triggering_user_name"
)
TIMES = ("logical_date", "data_interval.start", "data_interval.end", "run_after")


def matching(pattern: str, names: list[str]) -> list[str]:
    try:
        return list(filter(re.compile(pattern).search, names))
    except re.error as error:
        raise InvalidInput(f"{pattern!r} is not a regular expression: {error}.") from None


async def chosen_dags(line: Line, dag_id: str, is_regex: bool) -> list[str]:
    if not is_regex:
        return [dag_id]
    every = [dag["dag_id"] for dag in await line.call(dags.describe_all, line.major)]
    if found := matching(dag_id, every):
        return found
    raise NotFound(f"No DAG matches {dag_id!r}.")


@command("dags list", OUTPUT, argument("--columns"), SUBDIR, BUNDLE, LOCAL)
async def list_dags(line: Line, given: Namespace) -> None:
    """List the DAGs."""
    forms, report = await line.call(dags.describe_all, line.major), await loaded_here(line, given)
    if report:
        paused = {form["dag_id"]: form["is_paused"] for form in forms}
        forms = [
            _unstored(line.major, dag) | {"is_paused": paused.get(dag.spec.dag_id)}
            for dag in sorted(report.dags, key=lambda dag: dag.spec.dag_id)
        ]
    if report.errors if report else await line.call(Operations.list_load_errors):
        advice = "For details, run `airflow dags list-import-errors`"
        output.note(f"Error: Failed to load all files. {advice}")
    columns = [name.strip() for name in (given.columns or COLUMNS[line.major]).split(",")]
    if unknown := [name for name in columns if forms and name not in forms[0]]:
        output.note(f"Error: Ignoring the following invalid columns: {unknown}.")
    rows = [{name: form[name] for name in columns if name in form} for form in forms]
    print_rows(rows, given.output)


def _unstored(major: int, dag: FoundDag) -> Json:
    spec = dag.spec
    row = DagRow(
        dag_id=spec.dag_id,
        version=0,
        origin="",
        file=dag.source.path,
        project=spec.project,
        schedule=spec.schedule.summary,
        tags="\n".join(spec.tags),
        owner=spec.owner,
        description=spec.description,
        created_at=0.0,
    )
    return dags.dag_form(major, DagView.of(row), spec)


@command("dags list-import-errors", OUTPUT, SUBDIR, BUNDLE, LOCAL)
async def list_import_errors(line: Line, given: Namespace) -> int:
    """List the files that do not load. Exits 1 if there are any."""
    report = await loaded_here(line, given)
    errors = report.errors if report else await line.call(Operations.list_load_errors)
    bundle = {} if line.major == 2 or given.local else {"bundle_name": dags.BUNDLE}
    rows = [bundle | {"filepath": each.file, "error": mask(each.message)} for each in errors]
    print_rows(rows, given.output)
    return int(bool(rows))


@command("dags details", DAG_ID, OUTPUT)
async def details(line: Line, given: Namespace) -> None:
    """Show a DAG."""
    form = await line.call(dags.describe, line.major, given.dag_id)
    pairs = [{"property_name": name, "property_value": value} for name, value in form.items()]
    print_rows(pairs if given.output in ("table", "plain") else [form], given.output)


@command(
    "dags list-runs",
    argument("dag_id", nargs="?"),
    argument("-d --dag-id", dest="named"),
    flag("--no-backfill"),
    argument("--state", choices=sorted(STATES_OF_RUNS)),
    *(START, END, OUTPUT),
)
async def list_runs(line: Line, given: Namespace) -> None:
    """List a DAG's runs, latest first."""
    if not (dag_id := given.dag_id or given.named):
        raise InvalidInput("Name the DAG.")
    states = [given.state] if given.state else []
    found = await line.call(calls.list_runs, dag_id, states, given.start_date, given.end_date)
    if line.major == 2:
        found.sort(key=runs.execution_date, reverse=True)
    rows = [
        {"dag_id": dag_id, "run_id": run.run_id, "state": state_of(run.state)}
        | (
            {"execution_date": iso(runs.execution_date(run))}
            if line.major == 2
            else {"run_after": iso(run.run_after), "logical_date": iso(run.logical_date)}
        )
        | {"start_date": iso(run.started_at), "end_date": iso(run.ended_at)}
        for run in found
        if not (given.no_backfill and run.kind == "backfill")
    ]
    print_rows(rows, given.output)


@command("dags state", DAG_ID, argument("logical_date_or_run_id"), SUBDIR)
async def state(line: Line, given: Namespace) -> None:
    """Print a run's state."""
    run = await line.call(calls.find_run, given.dag_id, given.logical_date_or_run_id)
    conf = f", {json.dumps(run.conf)}" if run and run.conf else ""
    output.say(f"{run and state_of(run.state)}{conf}")


@command(
    "dags next-execution",
    *(DAG_ID, SUBDIR, flag("--table")),
    argument("--field", choices=(*TIMES, "partition_key", "partition_date")),
    argument("-n --num-executions", type=int, default=1),
)
async def next_execution(line: Line, given: Namespace) -> None:
    """Print the logical dates of the next runs."""
    count = given.num_executions
    if count < 1 or (given.table and given.field):
        raise InvalidInput(
            "Give a positive --num-executions, and at most one of --table and --field."
        )
    if (await line.call(dags.describe, line.major, given.dag_id))["is_paused"]:
        output.note("[INFO] Please be reminded this DAG is PAUSED now.")
    coming = await line.call(dags.next_runs, given.dag_id, count)
    if len(coming) < count:
        output.note("[WARN] No following schedule can be found.")
    if given.table:
        return print_rows(coming, "table")
    values = (run.get(given.field or "logical_date") for run in coming)
    dates = [each if isinstance(each, str) else iso(each) or "None" for each in values]
    output.say("\n".join(dates + ["None"] * (len(coming) < count)))


@command("dags pause", DAG_ID, AS_REGEX, YES, OUTPUT, SUBDIR)
async def pause(line: Line, given: Namespace) -> None:
    """Pause a DAG, or those that match."""
    await _set_paused(line, given, True)


@command("dags unpause", DAG_ID, AS_REGEX, YES, OUTPUT, SUBDIR)
async def unpause(line: Line, given: Namespace) -> None:
    """Unpause a DAG, or those that match."""
    await _set_paused(line, given, False)


async def _set_paused(line: Line, given: Namespace, paused: bool) -> None:
    change, verb = (Operations.pause, "pause") if paused else (Operations.unpause, "unpause")
    try:
        ids = await line.call(change, "*", dry_run=True)
    except NotFound:
        ids = []
    is_regex = given.treat_dag_id_as_regex
    ids = (
        matching(given.dag_id, ids) if is_regex else [each for each in ids if each == given.dag_id]
    )
    if not ids:
        return output.say(f"No {'unpaused' if paused else 'paused'} DAGs were found")
    question = f"You are about to {verb} {len(ids)} DAGs:\n{','.join(ids)}\n\nAre you sure? [y/n]"
    if not is_agreed(question, given.yes or not is_regex):
        return output.say("Operation cancelled by user")
    for dag_id in ids:
        await line.call(change, dag_id)
    shown = paused if line.major == 2 else not paused  # Airflow 3 shows how each stood before.
    print_rows([{"dag_id": dag_id, "is_paused": shown} for dag_id in ids], given.output)


@command(
    "dags trigger",
    *(DAG_ID, CONF, OUTPUT, SUBDIR, argument("-r --run-id"), flag("--no-replace-microseconds")),
    argument("-l --logical-date -e --exec-date"),
)
async def trigger(line: Line, given: Namespace) -> None:
    """Start a run."""
    form = await line.call(
        runs.trigger,
        line.major,
        given.dag_id,
        run_id=given.run_id,
        conf=object_argument("--conf", given.conf),
        logical_date=given.logical_date,
        whole_seconds=not given.no_replace_microseconds,
        is_command=True,
    )
    print_rows([{name: form[name] for name in TRIGGERED.split() if name in form}], given.output)


@command("dags delete", DAG_ID, YES)
async def delete(line: Line, given: Namespace) -> None:
    """Delete a DAG with its history."""
    question = "This will drop all existing records related to the specified DAG. Proceed? (y/n)"
    if not is_agreed(question, given.yes):
        return output.say("Cancelled")
    await line.call(Operations.delete_dag, given.dag_id)
    output.say(f"Removed {given.dag_id}")


@command(
    "dags test",
    *(DAG_ID, argument("logical_date", nargs="?"), CONF, BUNDLE),
    argument("-S --subdir -f --dagfile-path"),
    argument("--mark-success-pattern"),
)
def test(given: Namespace) -> int:
    """Run a DAG once in this process, and store nothing."""
    from runtime.cli.trying import test_dag

    return test_dag(
        dags_folder(given.subdir),
        given.dag_id,
        logical_date=given.logical_date,
        conf=given.conf,
        mark_success=given.mark_success_pattern,
        db=store_to_read(given),
    )
