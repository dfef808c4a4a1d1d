"""`runtime schedules`: set, list and delete stored schedules."""

from __future__ import annotations

from functools import partial

from cyclopts import App

from runtime.cli import output
from runtime.cli.listing import FIRST_PAGE, Listing, Paging
from runtime.cli.options import Conf, Db, Json, connected, connected_to_show
from runtime.cli.reading import object_argument
from runtime.cli.runs import note_if_unattended
from runtime.queries.schedules import ScheduleView

app = App(
    name="schedules",
    help="""Give a DAG any number of schedules, each with its own conf and key.

For example:
  runtime schedules set digest:42 digest '0 8 * * *' --timezone Europe/Berlin --key 42
  runtime schedules list digest
""",
)

SCHEDULES = Listing[ScheduleView](
    {
        "schedule": lambda each: each.schedule_id,
        "dag": lambda each: each.dag_id,
        "cron": lambda each: each.cron,
        "time zone": lambda each: each.timezone,
        "key": lambda each: each.key,
        "next run": lambda each: each.next_run_after,
        "why no run": lambda each: each.why,
    },
    "No stored schedules.",
)


@app.command(name="list")
async def list_schedules(
    dag_id: str | None = None,
    /,
    *,
    key: str | None = None,
    db: Db = None,
    paging: Paging = FIRST_PAGE,
) -> None:
    """List the stored schedules, or those of one DAG.

    Parameters
    ----------
    key
        Only those with this key.
    """
    async with connected_to_show(db) as client:
        await SCHEDULES.show(partial(client.list_schedules, dag_id, key=key), paging)


@app.command
async def show(schedule_id: str, /, *, db: Db = None, as_json: Json = False) -> None:
    """Show a stored schedule, with its conf and its last run."""
    async with connected_to_show(db) as client:
        schedule = await client.get_schedule(schedule_id)
    if as_json:
        return output.print_json(schedule)
    fields = {heading: of(schedule) for heading, of in SCHEDULES.columns.items()}
    output.print_fields(fields | {"conf": schedule.conf, "last run": schedule.last_run_id})


@app.command(name="set")
async def set_schedule(
    schedule_id: str,
    dag_id: str,
    cron: str,
    /,
    *,
    timezone: str | None = None,
    conf: Conf = None,
    key: str | None = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Make a stored schedule, or replace the one with this id.

    Parameters
    ----------
    timezone
        The zone that the expression is read in; by default the DAG's.
    key
        The key of its runs.
    """
    values = object_argument("--conf", conf)
    async with connected_to_show(db) as client:
        schedule = await client.set_schedule(
            schedule_id, dag_id, cron, timezone=timezone, conf=values, key=key
        )
        await note_if_unattended(client)
    if as_json:
        return output.print_json(schedule)
    output.say(f"Set {schedule_id}.")
    output.print_fields({"next run": schedule.next_run_after, "why no run": schedule.why})


@app.command
async def delete(schedule_id: str, /, *, db: Db = None) -> None:
    """Delete a stored schedule. The runs that it has made go on."""
    async with connected(db) as client:
        await client.delete_schedule(schedule_id)
    output.say(f"Deleted {schedule_id}.")
