"""Serves a runtime's API and pages on its own loop, for `runtime serve`."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from runtime.errors import NotRunning, OperationError
from runtime.executors.remote.open_connections import OpenConnections
from runtime.operations.tokens import local_address
from runtime.stores.queries.reader import patiently
from runtime.stores.servers import record_server
from runtime.web.app import App
from runtime.web.responses import as_error

if TYPE_CHECKING:
    from runtime.embedded import Runtime

EXECUTION = "/execution"
BACKLOG = 2048
SHARE_OF_DESCRIPTORS = 1 / 2
LAST_REQUESTS = 2  # Seconds that requests under way get at a stop.
CUT_OFF = "The server stopped before it had an answer. The request may still take effect."


class Server(uvicorn.Server):
    """Uvicorn's server, with signals left to the command."""

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals belong to whoever started the runtime."""
        yield


@contextlib.asynccontextmanager
async def serving(rt: Runtime) -> AsyncIterator[str]:
    """Serve a started runtime at its `host` and `port` settings, and yield a sign-in link."""
    with _listen(rt.settings.host, rt.settings.port) as listener:
        services = rt.supervisor.services
        port = listener.getsockname()[1]
        services.base_url = services.base_url or local_address(rt.settings.host, port)
        await patiently(record_server, rt.session.db, services.base_url)
        link = await patiently(rt.create_sign_in_link, services.base_url)
        app = App(rt, "tokens")
        async with running(_Site(rt, app), listener):
            try:
                yield link
            finally:
                app.feed.close()


@contextlib.asynccontextmanager
async def running(app: ASGIApp, listener: socket.socket) -> AsyncIterator[None]:
    """Run an application on a socket that is listening already."""
    connections = OpenConnections(SHARE_OF_DESCRIPTORS)
    config = uvicorn.Config(
        partial(_noting_waits, connections, partial(_answer_if_cut_off, app)),
        http=_protocol_counted_in(connections),
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=LAST_REQUESTS,
    )
    server = Server(config)
    task = asyncio.create_task(server.serve([listener]), name="runtime web server")
    owner = asyncio.current_task()

    def interrupt_owner(_: object) -> None:
        if owner and server.started and not server.should_exit:
            owner.cancel()  # It then awaits the task below, and so raises its error.

    task.add_done_callback(interrupt_owner)
    try:
        while not server.started and not task.done():
            await asyncio.sleep(0)
        if task.done():
            task.result()
        yield
    finally:
        server.should_exit = True
        await asyncio.shield(task)


def _protocol_counted_in(connections: OpenConnections) -> type[asyncio.Protocol]:
    class Counted(HttpToolsProtocol):
        """Uvicorn itself limits neither the time for a request nor the open connections."""

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self.app_state = {"connection": transport}
            connections.add(transport)

        def connection_lost(self, exc: Exception | None) -> None:
            connections.remove(self.transport)
            super().connection_lost(exc)

    return Counted


async def _noting_waits(
    connections: OpenConnections, app: ASGIApp, scope: Scope, receive: Receive, send: Send
) -> None:
    connection, has_body, is_answered = scope["state"].pop("connection"), False, False

    async def receiving() -> Message:
        nonlocal has_body
        if has_body or is_answered:  # It only listens for the client's leaving.
            return await receive()
        message = await connections.wait_for(connection, receive())
        has_body = not message.get("more_body")
        return message

    async def sending(message: Message) -> None:
        nonlocal is_answered
        await connections.wait_for(connection, send(message))
        is_answered = message["type"] == "http.response.body" and not message.get("more_body")
        if is_answered:  # Now, as the next request may begin before the application returns.
            connections.idle(connection)

    connections.busy(connection)
    await app(scope, receiving, sending)


async def _answer_if_cut_off(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """At a stop, uvicorn cancels what is still under way, and would call that an error of ours."""
    has_begun = False

    async def sending(message: Message) -> None:
        nonlocal has_begun
        has_begun = True
        await send(message)

    try:
        await app(scope, receive, sending)
    except asyncio.CancelledError:
        if not has_begun:
            await as_error(NotRunning(CUT_OFF), is_trusted=True)(scope, receive, send)


class _Site:
    """Workers have an API of their own, with a token for each attempt in place of a user's."""

    def __init__(self, rt: Runtime, app: App) -> None:
        self._rt, self._app = rt, app
        self._prefix = unquote(urlsplit(rt.settings.base_url or "").path).rstrip("/")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A proxy may pass the prefix of `base_url` on, or strip it.
        for mount in (self._prefix + EXECUTION, EXECUTION):
            if scope["path"].startswith(f"{mount}/"):
                await self._execution({**scope, "root_path": mount}, receive, send)
                return
        scope["root_path"] = self._prefix
        await self._app(scope, receive, send)

    @cached_property
    def _execution(self) -> ASGIApp:
        from runtime.executors.remote.api import create_app

        return create_app(self._rt)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise OperationError(
            f"Cannot listen on {host} port {port}: {cause}. Choose another --host or --port."
        ) from None
    # Connections inherit this. Without it, a body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
