"""`airflow tasks`, and `airflow dags clear`."""

from __future__ import annotations

import os
from argparse import Namespace
from functools import partial
from typing import Any

from runtime.cli import output
from runtime.cli.airflow.dags import chosen_dags, matching
from runtime.cli.airflow.folder import dags_folder, loaded_here, store_to_read
from runtime.cli.airflow.line import Line, ToStore
from runtime.cli.airflow.parsing import (
    BUNDLE,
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
from runtime.commands import Touched
from runtime.errors import InvalidInput
from runtime.operations.as_airflow import calls, dags, runs
from runtime.operations.as_airflow.values import Json, state_of

TASK_ID, RUN = argument("task_id"), argument("logical_date_or_run_id")
MAP_INDEX = argument("--map-index", type=int, default=-1)
ONLY = flag("-f --only-failed"), flag("-r --only-running")
LISTED = 100


@command("tasks list", DAG_ID, SUBDIR, BUNDLE)
async def list_tasks(line: Line, given: Namespace) -> None:
    """List a DAG's tasks."""
    given.local = False
    report = await loaded_here(line, given) if isinstance(line, ToStore) else None
    specs = [dag.spec for dag in report.dags if dag.spec.dag_id == given.dag_id] if report else []
    ids = [t.task_id for t in specs[0].tasks] if specs else await _task_ids(line, given.dag_id)
    output.say("\n".join(sorted(ids)))


async def _task_ids(line: Line, dag_id: str) -> list[str]:
    return [task["task_id"] for task in await line.call(dags.tasks, line.major, dag_id)]


@command("tasks state", DAG_ID, TASK_ID, RUN, MAP_INDEX, SUBDIR, BUNDLE)
async def state(line: Line, given: Namespace) -> None:
    """Print a task instance's state."""
    run = given.logical_date_or_run_id
    task = await line.call(calls.get_instance, given.dag_id, run, given.task_id, given.map_index)
    output.say(str(state_of(task.state)))


@command("tasks states-for-dag-run", DAG_ID, RUN, OUTPUT)
async def states(line: Line, given: Namespace) -> None:
    """List the states of a run's task instances."""
    run, tasks = await line.call(calls.list_instances, given.dag_id, given.logical_date_or_run_id)
    is_2, has_mapped = line.major == 2, any(task.map_index >= 0 for task in tasks)
    date = iso(runs.execution_date(run) if is_2 else run.logical_date)
    rows: list[Json] = [
        {"dag_id": run.dag_id, "execution_date" if is_2 else "logical_date": date}
        | {"task_id": task.task_id, "state": state_of(task.state) or (None if is_2 else "")}
        | {"start_date": iso(task.started_at), "end_date": iso(task.ended_at)}
        | ({"map_index": "" if task.map_index < 0 else str(task.map_index)} if has_mapped else {})
        for task in tasks
    ]
    print_rows(rows, given.output)


@command(
    "tasks clear",
    *(DAG_ID, argument("-t --task-regex"), START, END, *ONLY, YES, SUBDIR, BUNDLE),
    *(flag("-u --upstream"), flag("-d --downstream"), flag("-R --dag-regex")),
    *(flag("-x --exclude-subdags"), flag("-X --exclude-parentdag")),  # There are none.
)
async def clear(line: Line, given: Namespace) -> None:
    """Run tasks again; with no dates, in every run."""
    chosen: dict[str, list[str] | None] = {}
    for dag_id in await chosen_dags(line, given.dag_id, given.dag_regex):
        pattern = given.task_regex
        chosen[dag_id] = matching(pattern, await _task_ids(line, dag_id)) if pattern else None
    span = {"since": given.start_date, "until": given.end_date}
    await _clear(line, given, chosen, **span, upstream=given.upstream, downstream=given.downstream)


@command(
    "dags clear",
    *(DAG_ID, argument("--run-id"), argument("--partition-key"), *ONLY, YES),
    *(argument("--partition-date-start"), argument("--partition-date-end")),
)
async def clear_run(line: Line, given: Namespace) -> None:
    """Run the tasks of a run again, or those of some partitions."""
    dates = given.partition_date_start, given.partition_date_end
    if sum(map(bool, (given.run_id, given.partition_key, any(dates)))) != 1:
        raise InvalidInput(
            "Give one of --run-id, --partition-key and a span of --partition-date-start and -end."
        )
    chosen = {"run_id": given.run_id or None, "partition_key": given.partition_key or None}
    await _clear(line, given, {given.dag_id: None}, **chosen, partition_dates=dates)


async def _clear(
    line: Line, given: Namespace, chosen: dict[str, list[str] | None], **options: Any
) -> None:
    options |= {"only_failed": given.only_failed, "only_running": given.only_running}

    async def cleared(*, dry_run: bool) -> list[Touched]:
        found: list[Touched] = []
        for dag_id, ids in chosen.items():
            found += await line.call(runs.clear, dag_id, tasks=ids, dry_run=dry_run, **options)
        return found

    if not given.yes:
        found = await cleared(dry_run=True)
        if not found:
            return output.say("Nothing to clear.")
        listed = "\n".join(f"{t.dag_id}.{t.task_id} {t.run_id} [{t.state}]" for t in found[:LISTED])
        question = f"You are about to clear these {len(found)} tasks:\n{listed}\n\nAre you sure?"
        if not is_agreed(f"{question} [y/n]", yes=False):
            return output.say("Cancelled, nothing was cleared.")
    count = len(await cleared(dry_run=False))
    output.note(f"Cleared {output.counted(count, 'task instance')}.")


@command(
    "tasks test",
    *(DAG_ID, TASK_ID, argument("logical_date_or_run_id", nargs="?"), MAP_INDEX, SUBDIR, BUNDLE),
    *(argument("-t --task-params", metavar="JSON"), argument("--env-vars", metavar="JSON")),
    *(flag("-m --post-mortem"), flag("-n --dry-run", help="Only render its templates.")),
)
def test(given: Namespace) -> int:
    """Run one task in this process, and store nothing."""
    from runtime.cli.trying import render_task, test_task

    options = _tried(given) | {"conf": given.task_params}
    variables = object_argument("--env-vars", given.env_vars)
    os.environ.update({"AIRFLOW_TEST_MODE": "True"} | {k: str(v) for k, v in variables.items()})
    run = render_task if given.dry_run else partial(test_task, post_mortem=given.post_mortem)
    return run(dags_folder(given.subdir), given.dag_id, given.task_id, **options)


@command("tasks render", DAG_ID, TASK_ID, RUN, MAP_INDEX, SUBDIR, BUNDLE)
def render(given: Namespace) -> int:
    """Show a task's templated fields as they are rendered."""
    from runtime.cli.trying import render_task

    return render_task(dags_folder(given.subdir), given.dag_id, given.task_id, **_tried(given))


def _tried(given: Namespace) -> dict[str, Any]:
    """A word that is no date names a stored run, whose context the task then has."""
    from runtime.sdk.support.dates import to_moment

    word, index = given.logical_date_or_run_id, given.map_index
    options = {"db": store_to_read(given), "map_index": None if index < 0 else index}
    try:
        to_moment(word or "2000-01-01", "UTC")
    except ValueError:
        return options | {"from_run": word, "edited": True}
    return options | {"logical_date": word}
