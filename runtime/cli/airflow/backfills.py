"""Airflow 3's `backfill create`, which returns at once, and 2's `dags backfill`, which waits."""

from __future__ import annotations

import asyncio
from argparse import Namespace
from collections import Counter
from typing import Any

from runtime.cli import output
from runtime.cli.airflow.dags import AS_REGEX, chosen_dags
from runtime.cli.airflow.line import Line
from runtime.cli.airflow.parsing import (
    CONF,
    DAG_ID,
    END,
    START,
    SUBDIR,
    YES,
    argument,
    command,
    flag,
)
from runtime.cli.airflow.printing import is_agreed, iso, print_rows
from runtime.cli.reading import object_argument
from runtime.commands import BackfillDate
from runtime.errors import InvalidInput, NotRunning
from runtime.operations import Operations
from runtime.operations.as_airflow import calls, runs
from runtime.queries.records import when
from runtime.states import QUEUED, RUNNING, SUCCESS

REDO: dict[str, Any] = {"none": "none", "failed": "failed", "completed": "all"}
LONGEST_PAUSE = 2.0


@command(
    "backfill create",
    *(argument(name, required=True) for name in ("--dag-id", "--from-date", "--to-date")),
    *(argument("--dag-run-conf", metavar="JSON"), argument("--max-active-runs", type=int)),
    *(flag("--run-backwards"), flag("--run-on-latest-version"), flag("--dry-run")),
    argument("--reprocess-behavior", choices=list(REDO), default="none"),
)
async def create(line: Line, given: Namespace) -> int:
    """Queue a DAG's runs for a span of dates. Exits 1 if the span has no date of its schedule."""
    dates = await line.call(
        calls.backfill,
        given.dag_id,
        given.from_date,
        given.to_date,
        conf=object_argument("--dag-run-conf", given.dag_run_conf),
        redo=REDO[given.reprocess_behavior],
        reverse=given.run_backwards,
        max_active_runs=given.max_active_runs,
        dry_run=given.dry_run,
    )
    if given.dry_run:
        _print_plan(dates)
    return int(not dates and not given.dry_run)


@command(
    "dags backfill",
    *(DAG_ID, START, END, CONF, YES, SUBDIR, AS_REGEX, flag("-n --dry-run")),
    *(flag("--reset-dagruns"), flag("--rerun-failed-tasks"), flag("-B --run-backwards")),
    flag("--continue-on-failures", help="It always does."),
    flag("-x --donot-pickle", help="It never does."),
)
async def backfill(line: Line, given: Namespace) -> int:
    """Run a DAG for a span of dates, and wait. Exits 1 unless every run succeeds."""
    since, until = given.start_date or given.end_date, given.end_date or given.start_date
    if not since:
        raise InvalidInput("Provide a start_date and/or end_date")
    if not given.dry_run and not await line.call(Operations.leader):
        raise NotRunning(
            "No scheduler is running, so a backfill would wait. Start `runtime serve`."
        )
    options: dict[str, Any] = {
        "conf": object_argument("--conf", given.conf),
        "redo": "all" if given.reset_dagruns else "none",
        "reverse": given.run_backwards,
        "max_active_runs": None,
    }
    has_failed = False
    for dag_id in await chosen_dags(line, given.dag_id, given.treat_dag_id_as_regex):
        plan = await line.call(calls.backfill, dag_id, since, until, **options, dry_run=True)
        if given.dry_run:
            _print_plan(plan)
            continue
        redone = sum(date.action == "redo" for date in plan)
        question = f"You are about to clear {redone} runs of {dag_id}. Are you sure? [y/n]"
        if redone and not is_agreed(question, given.yes):
            output.say("Cancelled, nothing was cleared.")
            continue
        plan = await line.call(calls.backfill, dag_id, since, until, **options, dry_run=False)
        dates = {iso(when(date.logical_date)) for date in plan}
        if given.rerun_failed_tasks:
            for run in await line.call(calls.list_runs, dag_id, ["failed"], since, until):
                if iso(run.logical_date) in dates:
                    await line.call(runs.clear, dag_id, run_id=run.run_id, only_failed=True)
        has_failed |= not await _succeeds(line, dag_id, since, until, dates)
    return int(has_failed)


async def _succeeds(line: Line, dag_id: str, since: str, until: str, dates: set[str]) -> bool:
    pause, shown = 0.05, None
    while True:
        found = await line.call(calls.list_runs, dag_id, [], since, until)
        # Where a date has several runs, its newest counts.
        by_age = sorted(found, key=lambda run: run.created_at)
        ours = {iso(run.logical_date): run for run in by_age if iso(run.logical_date) in dates}
        counts = Counter[str](run.state for run in ours.values())
        if counts != shown:
            output.say(f"[backfill progress] {dag_id}: {output.tally(counts) or 'no runs'}")
        if not counts[QUEUED] + counts[RUNNING]:
            break
        await asyncio.sleep(pause)
        pause, shown = min(2 * pause, LONGEST_PAUSE), counts
    if failed := sorted(run.run_id for run in ours.values() if run.state != SUCCESS):
        names = output.shortened(", ".join(failed), 300)
        output.note(f"These runs failed: {names}. --rerun-failed-tasks tries them again.")
    return not failed


def _print_plan(dates: list[BackfillDate]) -> None:
    output.say("Runs to be attempted:")
    rows: list[dict[str, Any]] = [
        {"partition_key": date.partition_key, "partition_date": when(date.logical_date)}
        if date.partition_key
        else {"logical_date": when(date.logical_date)}
        for date in dates
        if date.action != "skip"
    ]
    print_rows(rows, "table")
