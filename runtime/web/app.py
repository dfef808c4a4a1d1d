"""The ASGI application: finds the route, checks the role, calls the handler and answers."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from runtime.operations import Operations
from runtime.operations.run import Run
from runtime.principal import Principal
from runtime.sdk.support import tracing
from runtime.web.access import Access, Auth
from runtime.web.airflow.forms import ROOT, as_airflow_error
from runtime.web.api import EVERY_ROUTE
from runtime.web.changes import Feed
from runtime.web.metrics import CommitMetrics
from runtime.web.oidc.flow import SignInFlow
from runtime.web.pages import page
from runtime.web.parameters import RUN_NAME
from runtime.web.responses import GUARDS, as_error, as_json, hide_secrets
from runtime.web.routing import Call, Route, Router, segments_of
from runtime.web.sharing import Shared

BODY_MARGIN = 64 * 1024


class App:
    """It needs no lifespan, which a mounted app never gets: the host starts the runtime."""

    def __init__(self, operations: Operations, auth: Auth) -> None:
        self.operations = operations
        self.access = Access(operations, auth)
        has_provider = operations.settings.oidc_issuer and self.access.uses_tokens
        self._sign_in = SignInFlow(operations, self.access) if has_provider else None
        self.feed = Feed(operations)
        self.commit_metrics = CommitMetrics.of(operations)
        self._learning: Shared[None] = Shared()
        self._router = Router()
        self._router.add(EVERY_ROUTE)
        # JSON can take twice the room of the stored form, which the setting bounds.
        self._body_limit = 2 * operations.settings.max_conf_size + BODY_MARGIN

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        if scope["type"] != "http":
            return
        response = await self._respond(Request(scope, receive))
        response.headers.setdefault("cache-control", "no-store")
        response.raw_headers += GUARDS
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        user, is_airflows = None, False
        try:
            segments = segments_of(request.scope)
            if not segments or segments[0] not in self._router.below:
                return await self._page(request, segments)
            is_airflows = segments[0] == ROOT
            route, path = self._router.find(request.method, segments)
            user = await self.access.admit(request, route.need, takes_basic=is_airflows)
            arguments = await route.signature.read(request, path, self._body_limit)
            if user and route.prefix:
                await self._learning.read(None, self.operations.session.vault.mask_all)
            call = Call(self, request, route.need, user, self._acting_as(user))
            if route.method == "GET":
                return await self._read(route, call, arguments)
            with tracing.within(tracing.parent_in(request.headers)):
                return await _answer(route, call, arguments)
        except Exception as error:
            if is_airflows:
                return as_airflow_error(request, error, is_trusted=user is not None)
            return as_error(error, is_trusted=user is not None)

    async def _page(self, request: Request, segments: list[str]) -> Response:
        flow = self._sign_in
        step = await flow.answer(request, segments) if flow else None
        return step or await page(request.scope, segments, flow.offer(request) if flow else {})

    def _acting_as(self, user: Principal | None) -> Operations:
        return self.operations.acting_as(user) if user else self.operations

    async def _read(self, route: Route, call: Call, arguments: dict[str, Any]) -> Response:
        """The stream of changes paces itself by what reads cost."""
        began = time.process_time()
        answer = _answer(route, call, arguments)
        response = await (_unless_left(call.request, answer) if route.stops_if_left else answer)
        self.feed.work += time.process_time() - began
        return response


async def _unless_left(request: Request, answer: Awaitable[Response]) -> Response:
    async def leaving() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    answering, left = asyncio.ensure_future(answer), asyncio.ensure_future(leaving())
    try:
        await asyncio.wait([answering, left], return_when=asyncio.FIRST_COMPLETED)
        return answering.result() if answering.done() else Response(status_code=204)
    finally:
        answering.cancel()
        left.cancel()


async def _answer(route: Route, call: Call, arguments: dict[str, Any]) -> Response:
    subject: object = call if route.signature.subject is Call else call.operations
    if route.signature.subject is Run:
        subject = await call.operations.get_run(*(arguments.pop(name) for name in RUN_NAME))
    result = await route.handler(subject, **arguments)
    if route.answer:
        result = route.answer(result)
    if route.signature.result is type(None):
        return Response(status_code=204)
    return result if isinstance(result, Response) else as_json(hide_secrets(result))
