"""A task's stream as server-sent events."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Annotated, Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from runtime.errors import OperationError
from runtime.operations.about import require_on_dag
from runtime.operations.base import number_after
from runtime.operations.declaring import VIEWER
from runtime.operations.run import Run
from runtime.operations.steps import events_of, follow
from runtime.stores.errors import StoreError
from runtime.web.event_stream import EventStream
from runtime.web.responses import encode
from runtime.web.routing import Call

END = "-end"


async def stream(
    call: Call,
    dag_id: str,
    run_id: str,
    task_id: str,
    map_index: int = -1,
    after: str | None = None,
) -> Annotated[Response, Any]:
    """Server-sent events with what a task emits, as JSON, and then an event `end` with its state.

    It goes on from the id in the `Last-Event-ID` header or, without that, in `after`.
    """
    run = await call.operations.get_run(dag_id, run_id)
    await run.task(task_id, map_index)
    last = call.request.headers.get("last-event-id")
    position = number_after((last or after or "0").removesuffix(END)) or 0
    if last and last.endswith(END):
        return Response(status_code=204)  # Only this keeps a browser from connecting again.
    return EventStream(call, _events(call, run, task_id, map_index, position))


async def _events(
    call: Call, run: Run, task_id: str, map_index: int, position: int
) -> AsyncIterator[bytes]:
    feed, news = call.app.feed, asyncio.Event()
    # A revoked token, or a runtime that has stopped, cuts the stream short with no `end`.
    with feed.told_of_closing(news), contextlib.suppress(HTTPException, OperationError, StoreError):
        async with contextlib.aclosing(follow(run, task_id, map_index, position, news)) as parts:
            async for rows, state in parts:
                if feed.is_closed:
                    return
                await require_on_dag(await call.readmitted(), VIEWER, run.dag_id)
                position = rows[-1].position if rows else position
                events = [
                    b"id: %b\ndata: %b\n\n" % (event.id.encode(), encode(event.value))
                    for event in await events_of(run, rows)
                ]
                if state:
                    head = f"id: {position}{END}\nevent: end\ndata: ".encode()
                    events.append(head + encode({"state": state}) + b"\n\n")
                yield b"".join(events) or b":\n\n"
