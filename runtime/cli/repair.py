"""`runtime lineage stale` and `repair`: what is out of date, and running just that again."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated

from cyclopts import Parameter
from msgspec.structs import asdict

from runtime.cli import output
from runtime.cli.backfill import follow, print_backfill
from runtime.cli.options import Db, DryRun, Json, connected
from runtime.cli.runs import note_if_unattended
from runtime.commands.repairs import AT_ONCE
from runtime.lineage.records import RepairPlan, StaleRun
from runtime.operations.repairs import LISTED
from runtime.states import SUCCESS

Target = Annotated[
    str | None,
    Parameter(help="A DAG, dag.task, project:name, or an asset's URI. By default, everything."),
]
RunId = Annotated[str | None, Parameter(help="Only this run of the target.")]


async def stale(
    target: Target = None,
    /,
    run_id: RunId = None,
    *,
    limit: int = LISTED,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List the runs that consumed something which has been done again since, and why.

    Parameters
    ----------
    limit
        List at most this many.
    """
    async with connected(db) as client:
        found = await client.stale(target, run_id, limit=limit)
    if as_json:
        return output.print_json(found)
    _print_runs(found.runs)
    more = f" The first {limit:,} are listed." if found.total > limit else ""
    output.say(f"{_count(found.total)} stale.{more}" if found.total else "Nothing is stale.")
    if found.under_way:
        output.say("Still under way, and stale once ended:")
        _print_runs(found.under_way)
    _note_unrecorded(found.unrecorded_before)


async def repair(
    target: Target = None,
    /,
    run_id: RunId = None,
    *,
    max_active_runs: int = AT_ONCE,
    dry_run: DryRun = False,
    wait: Annotated[bool | None, Parameter(negative="--no-wait")] = None,
    db: Db = None,
    as_json: Json = False,
) -> int:
    """Run again exactly what is stale, in the order of its dependencies.

    Parameters
    ----------
    max_active_runs
        How many of its runs of each DAG may be under way at once.
    wait
        Show progress to the end, and exit 1 unless all succeed. The default if a scheduler runs.
    """
    async with connected(db) as client:
        plan = await client.repair(target, run_id, max_active_runs=max_active_runs, dry_run=dry_run)
        if not as_json:
            _print_plan(plan, dry_run)
        status = int(not dry_run and any(run.blocked and not run.repair_id for run in plan.left))
        if plan.id is None:
            if as_json:
                output.print_json(plan)
            return status
        is_unattended = await note_if_unattended(client)
        waits = not is_unattended if wait is None else wait
        progress = await (follow(client, plan.id) if waits else client.get_backfill(plan.id))
        if as_json:
            output.print_json(asdict(plan) | {"progress": progress})
        else:
            await print_backfill(client, progress)
        return 1 if waits and progress.state != SUCCESS else status


def _print_plan(plan: RepairPlan, dry_run: bool) -> None:
    if dry_run:
        _print_runs(plan.runs)
    if plan.id is not None:
        output.say(f"Repair {plan.id}: {_count(len(plan.runs))} to be run again.")
    elif dry_run and plan.runs:
        output.say(f"Nothing was started: {_count(len(plan.runs))} to be run again.")
    else:
        output.say("Nothing can be repaired now." if plan.left else "Nothing is stale.")
    if plan.left:
        output.say("Left out:")
        _print_runs(plan.left)
    _note_unrecorded(plan.unrecorded_before)


def _print_runs(runs: list[StaleRun]) -> None:
    for run in runs:
        key = f" (partition {run.partition_key})" if run.partition_key else ""
        notes = [*run.reasons, run.blocked, run.repair_id and f"Repair {run.repair_id} has it."]
        output.say("\n  ".join([f"{run.dag_id} {run.run_id}{key}", *map(str, filter(None, notes))]))


def _count(runs: int) -> str:
    return "1 run is" if runs == 1 else f"{runs:,} runs are"


def _note_unrecorded(before: datetime | None) -> None:
    if before:
        output.note(
            f"Runs that were adopted or stored by {before:%Y-%m-%d %H:%M} UTC have no record of "
            "what they consumed, and are never listed. A clear with --cascade reaches them."
        )
