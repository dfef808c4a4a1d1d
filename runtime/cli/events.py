"""`runtime signals` and `runtime assets`: tell the runtime of what happened outside it."""

from __future__ import annotations

import contextlib
import json
from datetime import timedelta
from functools import partial
from typing import Annotated

from cyclopts import App, Parameter

from runtime.cli import output
from runtime.cli.listing import FIRST_PAGE, Listing, Paging
from runtime.cli.options import Db, Json, connected, connected_to_show
from runtime.cli.reading import json_argument, object_argument
from runtime.errors import NotFound
from runtime.operations.runs import LATEST
from runtime.queries.freshness import Freshness
from runtime.queries.records import AssetEventView, SignalView
from runtime.states import QUEUED, RUNNING

signals = App(
    name="signals",
    help="""Send and list named signals.

For example:
  runtime signals send export_ready '{"rows": 120}'
  runtime signals send paid --dag-id orders --run-id mon
""",
)
assets = App(
    name="assets",
    help="""Record and list changes to assets.

For example:
  runtime assets emit s3://lake/orders --extra '{"rows": 120}'
  runtime assets events s3://lake/orders
""",
)

SIGNALS = Listing[SignalView](
    {
        "name": lambda signal: signal.name,
        "dag": lambda signal: signal.dag_id,
        "run": lambda signal: signal.run_id,
        "sent": lambda signal: signal.sent_at,
        "by": lambda signal: signal.actor,
        "payload": lambda signal: json.dumps(signal.payload, ensure_ascii=False),
    },
    "No signals.",
)
ASSET_EVENTS = Listing[AssetEventView](
    {
        "asset": lambda event: event.uri,
        "at": lambda event: event.at,
        "dag": lambda event: event.dag_id,
        "run": lambda event: event.run_id,
        "task": lambda event: event.task_id,
        "started": lambda event: ", ".join(f"{r.dag_id} {r.run_id}" for r in event.started) or None,
        "extra": lambda event: event.extra or None,
    },
    "No asset events.",
)
FRESHNESS = Listing[Freshness](
    {
        "asset": lambda asset: asset.uri,
        "state": lambda asset: "stale" if asset.is_stale else "fresh",
        "updated": lambda asset: asset.updated_at or "never",
        "within": lambda asset: timedelta(seconds=asset.fresh_within),
        "stale at": lambda asset: asset.stale_at,
        "cause": lambda asset: " ".join(cause.text for cause in asset.causes),
    },
    "No such assets.",
)


@signals.command
async def send(
    name: str,
    /,
    payload: Annotated[str | None, Parameter(metavar="JSON")] = None,
    *,
    dag_id: str | None = None,
    run_id: str | None = None,
    db: Db = None,
) -> None:
    """Send a signal. It is kept, so it may arrive before a task waits for it.

    Parameters
    ----------
    payload
        What the waiting task gets: any JSON value, or @FILE that holds one.
    dag_id
        With --run-id, send it to that run alone.
    """
    value = None if payload is None else json_argument("The payload", payload)
    async with connected(db) as client:
        if dag_id and run_id == LATEST:  # Any other may be of a run that is yet to come.
            run_id = (await client.find_run(dag_id, run_id)).run_id
        woken = await client.signal(name, value, dag_id=dag_id, run_id=run_id)
        has_ended = False
        if woken == 0 and dag_id and run_id:
            with contextlib.suppress(NotFound):
                has_ended = (await client.get_run(dag_id, run_id)).state not in (QUEUED, RUNNING)
    output.say(f"Sent {name}.")
    if has_ended:
        output.note("The run has ended, so nothing waits for it. It is kept in case of a clear.")
    elif woken == 0:
        output.note("No task waits for it now. It is kept for one that does later.")


@signals.command(name="list")
async def list_signals(
    name: str | None = None, /, *, db: Db = None, paging: Paging = FIRST_PAGE
) -> None:
    """List the signals that were sent, or those with one name."""
    async with connected_to_show(db) as client:
        await SIGNALS.show(partial(client.list_signals, name), paging)


@assets.command
async def emit(
    uri: str,
    /,
    *,
    extra: Annotated[str | None, Parameter(metavar="JSON")] = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Record that an asset has changed, which starts the DAGs that are scheduled on it.

    Parameters
    ----------
    extra
        Data for those runs: a JSON object, or @FILE that holds one.
    """
    data = object_argument("--extra", extra)
    async with connected(db) as client:
        event = await client.emit_asset_event(uri, data)
    return output.print_json(event) if as_json else output.say(f"Recorded a change to {event.uri}.")


@assets.command
async def events(uri: str | None = None, /, *, db: Db = None, paging: Paging = FIRST_PAGE) -> None:
    """List changes to assets, or to one, newest first."""
    async with connected_to_show(db) as client:
        await ASSET_EVENTS.show(partial(client.list_asset_events, uri), paging)


@assets.command
async def freshness(*, stale: bool = False, db: Db = None, paging: Paging = FIRST_PAGE) -> None:
    """List the assets that have a fresh_within, and why any is too old.

    Parameters
    ----------
    stale
        Only those that are too old.
    """
    async with connected_to_show(db) as client:
        await FRESHNESS.show(partial(client.list_freshness, only_stale=stale), paging)
