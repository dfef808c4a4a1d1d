"""A response of server-sent events, which lasts only as long as its reader may read."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator

import anyio
from starlette.exceptions import HTTPException
from starlette.responses import StreamingResponse
from starlette.types import Send

from runtime.errors import OperationError
from runtime.stores.errors import StoreError
from runtime.web.routing import Call

LOOK_AGAIN = 2.0


class EventStream(StreamingResponse):
    """Ends a quiet stream too, after a sign-out, an expiry or a revocation in any process."""

    def __init__(self, call: Call, events: AsyncIterator[bytes]) -> None:
        headers = {"x-accel-buffering": "no"}  # Or nginx holds the events back.
        body = events if call.request.method == "GET" else ()
        super().__init__(body, headers=headers, media_type="text/event-stream")
        self._call = call

    async def stream_response(self, send: Send) -> None:
        with anyio.CancelScope() as streaming:
            watch = asyncio.create_task(self._watch(streaming))
            try:
                await super().stream_response(send)
            finally:
                watch.cancel()
        if streaming.cancelled_caught:
            await send({"type": "http.response.body", "body": b""})

    async def _watch(self, streaming: anyio.CancelScope) -> None:
        """A host's `auth` function may be costly, and is asked only before each event."""
        call, access = self._call, self._call.app.access
        if access.uses_tokens:
            with contextlib.suppress(HTTPException, OperationError):
                while True:
                    await asyncio.sleep(LOOK_AGAIN)
                    with contextlib.suppress(StoreError):  # Nothing is sent meanwhile.
                        await access.admit(call.request, call.need)
            streaming.cancel()
