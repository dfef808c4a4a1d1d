"""`runtime signals`: tell waiting tasks of what happened outside."""

from __future__ import annotations

import contextlib
import json
from functools import partial
from typing import Annotated

from cyclopts import App, Parameter

from runtime.cli import output
from runtime.cli.listing import FIRST_PAGE, Listing, Paging
from runtime.cli.options import Db, connected, connected_to_show
from runtime.cli.reading import json_argument
from runtime.errors import NotFound
from runtime.operations.runs import LATEST
from runtime.queries.records import SignalView
from runtime.states import QUEUED, RUNNING

signals = App(
    name="signals",
    help="""Send and list named signals.

For example:
  runtime signals send export_ready '{"rows": 120}'
  runtime signals send paid --dag-id orders --run-id mon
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
