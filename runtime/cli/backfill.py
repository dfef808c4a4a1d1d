"""`runtime backfill`: run a DAG for a span of past dates, and watch it go."""

from __future__ import annotations

import asyncio
import sys
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter
from msgspec.structs import asdict

from runtime.cli import output, tables
from runtime.cli.listing import FIRST_PAGE, Listing, Paging
from runtime.cli.options import BackfillId, Cascade, Conf, Db, DryRun, Json, connected
from runtime.cli.reading import object_argument
from runtime.cli.runs import note_if_unattended
from runtime.client import Client
from runtime.commands import BackfillPlan
from runtime.lineage.records import CascadedPlan, DownstreamBackfill
from runtime.queries.records import BackfillView, when
from runtime.states import FAILED, QUEUED, RUNNING, SUCCESS

BAR = 30
FAILURES_NAMED = 3
LOOK_INTERVAL = 0.25

app = App(
    name="backfill",
    help="""Run a DAG for a span of past dates.

For example:
  runtime backfill create orders 2025-01-01 2025-01-31 --dry-run
  runtime backfill create orders 2025-01-01 2025-01-31 --redo failed
  runtime backfill list
""",
)

BACKFILLS = Listing[BackfillView](
    {
        "id": lambda backfill: backfill.id,
        "dag": lambda backfill: backfill.dag_id or f"(repair: {backfill.target or 'everything'})",
        "state": lambda backfill: backfill.state,
        "since": lambda backfill: backfill.since,
        "until": lambda backfill: backfill.until,
        "runs": lambda backfill: output.tally(backfill.runs),
    },
    "No backfills.",
)


@app.command
async def create(
    dag_id: str,
    /,
    since: Annotated[str | None, Parameter(alias="--from-date")] = None,
    until: Annotated[str | None, Parameter(alias="--to-date")] = None,
    *,
    partition_key: list[str] | None = None,
    max_active_runs: int = 16,
    reverse: bool = False,
    redo: Literal["none", "failed", "all"] = "none",
    conf: Conf = None,
    cascade: Cascade = False,
    dry_run: DryRun = False,
    wait: Annotated[bool | None, Parameter(negative="--no-wait")] = None,
    db: Db = None,
    as_json: Json = False,
) -> int:
    """Run a DAG for each of its logical dates in a span, both ends included.

    Parameters
    ----------
    since
        The first logical date. With no time zone, it is in the DAG's.
    until
        The last logical date. A date with no time means its midnight.
    partition_key
        In place of a span: a partition to run. Repeat it for more.
    max_active_runs
        How many of its runs may be under way at once.
    reverse
        Begin with the latest date.
    redo
        Which of the dates that have a finished run to run again.
    wait
        Show progress to the end, and exit 1 unless all succeed. The default if a scheduler runs.
    """
    values = object_argument("--conf", conf)
    async with connected(db) as client:
        start = partial(client.backfill, dag_id, since, until, max_active_runs=max_active_runs)
        plan = await start(
            partition_keys=partition_key,
            reverse=reverse,
            redo=redo,
            conf=values,
            cascade=cascade,
            dry_run=dry_run,
        )
        if plan.id is None:
            _print_plan(plan, as_json)
            return 0
        tell = output.note if as_json else output.say
        tell("\n".join([f"Backfill {plan.id}: {_summary(plan)}.", *map(_told, plan.downstream)]))
        is_unattended = await note_if_unattended(client)
        waits = not is_unattended if wait is None else wait
        return await _report(client, plan.id, waits, as_json, plan.downstream)


@app.command(name="list")
async def list_backfills(
    dag_id: str | None = None, /, *, db: Db = None, paging: Paging = FIRST_PAGE
) -> None:
    """List backfills, newest first."""
    async with connected(db) as client:
        await BACKFILLS.show(partial(client.list_backfills, dag_id), paging)


@app.command
async def show(
    backfill_id: BackfillId, /, *, wait: bool = False, db: Db = None, as_json: Json = False
) -> int:
    """Show how far a backfill has come.

    Parameters
    ----------
    wait
        Show progress to the end, and exit 1 unless all its runs succeed.
    """
    async with connected(db) as client:
        return await _report(client, backfill_id, wait, as_json)


@app.command
async def cancel(backfill_id: BackfillId, /, *, db: Db = None) -> None:
    """Cancel a backfill's unfinished runs, and those of the backfills that it cascaded to."""
    async with connected(db) as client:
        await client.cancel_backfill(backfill_id)
        backfill = await client.get_backfill(backfill_id)
        if backfill.state in (SUCCESS, FAILED):
            output.say(f"Nothing was cancelled: the backfill had ended ({backfill.state}).")
            return
        output.say(f"Cancelled backfill {backfill_id}.")
        for other in [await client.get_backfill(key) for key in backfill.downstream]:
            if other.state not in (SUCCESS, FAILED):
                output.say(f"Cancelled backfill {other.id} of {other.dag_id}, which waited for it.")


def _summary(plan: BackfillPlan) -> str:
    actions = Counter(f"to {date.action}" for date in plan.dates)
    return output.tally(actions) or "the schedule has no logical date in that span"


def _told(other: DownstreamBackfill) -> str:
    if other.plan is None:
        return f"Downstream, {other.dag_id} gets no backfill. {other.refusal}"
    name = "" if other.plan.id is None else f" in backfill {other.plan.id}"
    return f"Downstream, {other.dag_id}{name}: {_summary(other.plan)}."


def _as_json(plan: BackfillPlan) -> dict[str, Any]:
    dates = [
        {"logical_date": when(d.logical_date), "action": d.action}
        | ({"partition_key": d.partition_key} if d.partition_key else {})
        for d in plan.dates
    ]
    return {"id": plan.id, "dates": dates}


def _downstream_json(others: Sequence[DownstreamBackfill]) -> dict[str, Any]:
    plans = [asdict(other) | {"plan": other.plan and _as_json(other.plan)} for other in others]
    return {"downstream": plans} if plans else {}


def _print_plan(plan: CascadedPlan, as_json: bool) -> None:
    if as_json:
        return output.print_json(_as_json(plan) | _downstream_json(plan.downstream))
    if rows := [[d.partition_key or when(d.logical_date), d.action] for d in plan.dates]:
        heading = "partition" if plan.dates[0].partition_key else "logical date"
        output.print_table([heading, "action"], rows)
    output.say("\n".join([f"Nothing was started: {_summary(plan)}.", *map(_told, plan.downstream)]))


async def _report(
    client: Client,
    backfill_id: int,
    wait: bool,
    as_json: bool,
    downstream: Sequence[DownstreamBackfill] = (),
) -> int:
    backfill = await (follow(client, backfill_id) if wait else client.get_backfill(backfill_id))
    if as_json:
        output.print_json(asdict(backfill) | _downstream_json(downstream))
    else:
        await print_backfill(client, backfill)
    return 1 if wait and backfill.state != SUCCESS else 0


async def print_backfill(client: Client, backfill: BackfillView) -> None:
    output.print_fields({name: of(backfill) for name, of in BACKFILLS.columns.items()})
    for run in await client.list_runs(
        backfill.dag_id or None, state=FAILED, backfill_id=backfill.id, limit=FAILURES_NAMED
    ):
        output.say(tables.ending(run))


async def follow(client: Client, backfill_id: int) -> BackfillView:
    """A terminal gets one line that is drawn again; anything else, a line for each change."""
    is_terminal, drawn = sys.stderr.isatty(), ""
    try:
        while True:
            backfill = await client.get_backfill(backfill_id)
            if (bar := _bar(backfill.runs)) != drawn:
                output.write(sys.stderr, f"\r{bar}\x1b[K" if is_terminal else f"{bar}\n")
                drawn = bar
            if backfill.state != RUNNING:
                return backfill
            await asyncio.sleep(LOOK_INTERVAL)
    except asyncio.CancelledError:
        output.note(f"\nThe backfill goes on. To stop it: runtime backfill cancel {backfill_id}")
        raise
    finally:
        if is_terminal and drawn:
            output.note("")


def _bar(runs: dict[str, int]) -> str:
    total = sum(runs.values())
    done = total - runs.get(QUEUED, 0) - runs.get(RUNNING, 0)
    filled = BAR * done // total if total else BAR
    return f"[{'#' * filled:-<{BAR}}] {done:,}/{total:,}  {output.tally(runs)}"
